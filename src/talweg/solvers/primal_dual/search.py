"""Follow the path, finish, and ask the judge; set out again from a saddle or a dead end."""

from collections.abc import Callable

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Evaluation
from talweg.forms.optimality import Verdict, judge, ran_off, violation
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.results.certificate import UNFINISHED, Status
from talweg.solvers.driver import Driver
from talweg.solvers.primal_dual.finish import finish
from talweg.solvers.primal_dual.interior import Path, Stop
from talweg.solvers.primal_dual.launch import launched
from talweg.solvers.primal_dual.program import Program

#: How far inside its bounds a start is put: one from the user, and one near a KKT point.
_COLD, _WARM = 1e-2, 1e-4
#: The scaled KKT errors at which a finish is tried.
_ACCURACIES = 1e-5, 1e-8, 1e-10, 1e-12, 1e-15
#: The size of the random move, in the variables' lengths, after each dead end in turn.
_KICKS = 1e-2, 0.3, 1.0
_MOST_ESCAPES = 30
#: Growth of a variable, after which a run that ends badly is checked for a ray.
_FAR = 1e6

#: For a form that stands for another problem, whose minima are the ones that count.
Judge = Callable[[Evaluation, Array, Driver], Verdict]

_INFEASIBLE = "No feasible point was found: no step lowered the constraints' violation further."


def solve(
    form: Smooth,
    start: Array,
    driver: Driver,
    own_judge: Judge | None = None,
    *,
    nearby: bool = False,
) -> LocalAnswer:
    """A local minimum. If it ends `failed` with a point, that is the least infeasible one found.

    A start that is `nearby` is all but a minimum, and is disturbed as little as can be.
    """
    with np.errstate(all="ignore"):
        return _Search(form, start, driver, own_judge).run(nearby)


class _Search:
    def __init__(self, form: Smooth, start: Array, driver: Driver, own_judge: Judge | None) -> None:
        self.form, self.driver, self.own_judge = form, driver, own_judge
        self.start = form.rows.at(np.clip(start, form.lower, form.upper))
        self.program = Program(form, self.start, driver.out_of_time)

    def run(self, nearby: bool) -> LocalAnswer:
        program, point, push = self.program, self.start, _WARM if nearby else _COLD
        if not (np.isfinite(point.value[0]) and np.isfinite(program.values(point)).all()):
            cause = "The objective or a constraint is not finite at the start. Give another start."
            return LocalAnswer(Status.FAILED, None, None, message=cause)
        point = point if nearby else launched(program, point, self.driver)
        kicks, fallback, steps = list(_KICKS), None, 0
        for _ in range(_MOST_ESCAPES):
            path = Path(program, point, push, self.driver)
            stop, answer, escape = self._descend(path)
            if answer.status not in UNFINISHED or stop in (
                Stop.LIMIT,
                Stop.DIVERGED,
            ):
                return answer
            fallback = min(
                fallback or answer, answer, key=lambda each: shortfall(each, self.driver.tol)
            )
            assert answer.x is not None
            if (
                steps := steps + path.steps
            ) > 1.5 * path.allowance and self.driver.max_iter is None:
                break
            if escape is not None:
                # The noise breaks every symmetry at once, where the escape may break only one.
                size = min(program.reach(escape), 1.0) / 100
                point, push = self._shaken(answer.x, escape, size), _WARM
            elif kicks and (answer.status == Status.FAILED or len(kicks) == len(_KICKS)):
                point, push = self._shaken(answer.x, 0.0, kicks.pop(0)), _COLD
            else:
                break
            program.rescale(point, point.jacobian())
        assert fallback is not None
        if fallback.status == Status.FAILED and not self.driver.limit_reached():
            # A path leaves a feasible set that has no inside, and may never come back to it.
            answer = self._from_judge(self.start)
            if answer.status != Status.LIMIT or violation(self.form, self.start) <= self.driver.tol:
                return answer
        return fallback

    def _descend(self, path: Path) -> tuple[Stop, LocalAnswer, Array | None]:
        """Go along the path until the judge accepts a point or knows an escape from it."""
        for accuracy in _ACCURACIES:
            stop = path.advance(accuracy)
            if stop not in (Stop.CONVERGED, Stop.STALLED):
                break
            if finished := finish(path, persist=accuracy <= _ACCURACIES[3] or stop == Stop.STALLED):
                verdict = self._judge(*finished)
                if verdict.status != Status.LIMIT or verdict.escape is not None:
                    self.driver.record(float(verdict.point.value[0]), x=verdict.point.x)
                    return stop, verdict.answer(), verdict.escape
            if stop == Stop.STALLED:
                break
            path.refresh()
        point = path.now.point
        if stop != Stop.LIMIT and self.program.growth(point.x) > _FAR:
            # Far out, rounding in the rows can stall a run before it is seen to diverge.
            answer = ran_off(self.form, self.start.x, point)
            if stop == Stop.DIVERGED or answer.status == Status.UNBOUNDED:
                return stop, answer, None
        last = LocalAnswer(
            Status.LIMIT, point.x, float(point.value[0]), violation=violation(self.form, point)
        )
        if self.driver.limit_reached():
            return Stop.LIMIT, last._replace(message=self.driver.stop_message()), None
        # Even a violated row may lack only the sweeping out of rounding errors.
        verdict = self._judge(point, path.multipliers)
        answer = verdict.answer()
        if answer.status == Status.LIMIT:
            allowed = self.driver.tol * (1 if stop == Stop.INFEASIBLE else 1e3)
            if last.violation > allowed and stop != Stop.CONVERGED:
                return stop, last._replace(status=Status.FAILED, message=_INFEASIBLE), None
            answer = answer._replace(message=f"The steps stopped making progress. {answer.message}")
        return stop, answer, verdict.escape

    def _from_judge(self, point: Evaluation) -> LocalAnswer:
        """Take the judge's own steps, which keep to the feasible set."""
        for _ in range(_MOST_ESCAPES):
            verdict = self._judge(point, np.zeros(len(self.program.void)))
            if verdict.escape is None or self.driver.limit_reached():
                break
            point = self.program.at(point.x + verdict.escape)
        return verdict.answer()

    def _judge(self, point: Evaluation, multipliers: Array) -> Verdict:
        driver = self.driver
        if self.own_judge is not None:
            return self.own_judge(point, multipliers, driver)
        return judge(self.form, point, multipliers, driver.tol, expired=driver.out_of_time)

    def _shaken(self, x: Array, step: Array | float, size: float) -> Evaluation:
        """The point after `step` and a random move, both shortened until it is in the domain."""
        program = self.program
        move = step + size * program.scales.variables * self.driver.random.uniform(-1, 1, len(x))
        for share in 0.25 ** np.arange(12):
            moved = program.at(x + share * move)
            if np.isfinite(moved.value[0] + program.values(moved).sum()):
                return moved
        return program.at(x)


def shortfall(answer: LocalAnswer, tol: float) -> tuple[float, float]:
    """Sorts unfinished answers: the least infeasible first, and then the lowest."""
    if answer.objective is None:
        return np.inf, np.inf
    return max(answer.violation, tol), answer.objective
