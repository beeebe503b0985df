"""The points that a search ends at: finished locally, checked, and compared."""

from talweg.arrays import Array
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.results.certificate import Status
from talweg.solvers.driver import Driver
from talweg.solvers.exploration import (
    NOTHING,
    NOWHERE_DEFINED,
    VERIFIED,
    InnerDriver,
    LocalSolver,
    checked,
)

#: After this many descents in a row have failed, as on noise, only the best point gets another.
_MOST_FAILURES = 4


def is_lower(value: float, other: float) -> bool:
    """By more than rounding error."""
    return value < other - 1e-12 * abs(other)


def lowest(one: LocalAnswer, other: LocalAnswer) -> LocalAnswer:
    """Feasible points come first, and of two equally low ones, one that is verified."""
    for answer in one, other:
        if answer.status == Status.UNBOUNDED:
            return answer
    if Status.FAILED in (one.status, other.status):
        return min(one, other, key=lambda each: (each.status == Status.FAILED, each.violation))
    if other.status in VERIFIED and one.status not in VERIFIED:
        one, other = other, one
    assert one.objective is not None
    assert other.objective is not None
    # A point that is only nearly feasible can undercut the minimum next to it.
    margin = 10 * other.violation * abs(other.objective)
    return other if is_lower(other.objective + margin, one.objective) else one


class Findings:
    """Keeps the best answer. An infeasible one has the status `failed`."""

    def __init__(self, form: Smooth, driver: Driver, finish: LocalSolver | None) -> None:
        self.form, self.driver, self.finish = form, driver, finish
        self.best = NOTHING
        #: Whether a descent was spared or stopped early, and how many in a row verified nothing.
        self.cut_short, self.failures = False, 0

    def take(self, point: Array) -> LocalAnswer:
        """Weigh a point as it stands."""
        self.best = lowest(self.best, answer := checked(self.form, point, self.driver.tol))
        return answer

    def descend(self, point: Array, *, patient: bool = False) -> LocalAnswer:
        """The better of `point` and of where the finish leads from it."""
        answer = self.take(point)
        if self.failures >= _MOST_FAILURES and not patient:
            self.cut_short = True
        elif self.finish is not None and answer.x is not None and not self.driver.limit_reached():
            inner = InnerDriver.on_trial(self.driver, self.form)
            if patient:
                inner = InnerDriver(self.driver, self.form, most_calls=1_000 * (self.form.size + 5))
            finished = self.finish(self.form, point, inner)
            self.cut_short |= bool(inner.limit_reached())
            self.failures = 0 if finished.status in VERIFIED else self.failures + 1
            if finished.status not in (*VERIFIED, Status.UNBOUNDED):
                end = finished.x
                finished = NOTHING if end is None else self.take(end[: self.form.size])
            answer = lowest(answer, finished)
        self.best = lowest(self.best, answer)
        return answer

    def conclude(self, point: Array | None, objective: float) -> None:
        """Weigh the lowest feasible point seen on the way, and see the best descent through."""
        best = self.best
        if best.status == Status.UNBOUNDED:
            return
        is_usable = best.status != Status.FAILED
        if point is not None and (not is_usable or is_lower(objective, best.objective or 0.0)):
            self.descend(point, patient=True)
        elif best.x is not None and best.status not in VERIFIED and self.cut_short:
            self.descend(best.x, patient=True)

    def report(self, work: str) -> LocalAnswer:
        best, limit = self.best, self.driver.limit_reached()
        if best.status == Status.UNBOUNDED:
            return best
        if best.x is None:
            cause = f"Stopped at {limit}, before any usable point." if limit else NOWHERE_DEFINED
            return best._replace(message=cause)
        if limit:
            message = f"Stopped at {limit}, before the search was over. Raise the limit to go on."
            return best._replace(status=Status.LIMIT, message=message)
        if best.status == Status.FAILED:
            return NOTHING._replace(
                violation=best.violation,
                message=f"No feasible point was found: the least violation is {best.violation:.1e}."
                " The constraints may contradict each other; if not, give a feasible start.",
            )
        shown = "It is a local minimum, but a" if best.status == Status.LOCAL else "A"
        message = f"{work} {shown} lower point may exist."
        return best._replace(status=Status.BEST_FOUND, message=message)
