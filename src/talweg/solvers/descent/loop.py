"""The descent loop. It decides when to ask the judge, and only the judge awards a minimum."""

import itertools
import math

import numpy as np

from talweg.arrays import Array
from talweg.forms.optimality import judge, ran_off
from talweg.forms.optimality.face import Face
from talweg.forms.optimality.verdict import PLATEAU, Verdict
from talweg.forms.smooth import Expansion, LocalAnswer, Smooth
from talweg.results.certificate import Status
from talweg.solvers.descent.choice import Stage, direction_of, hessian_fits, stages
from talweg.solvers.descent.point import OBJECTIVE, Point, first_point
from talweg.solvers.descent.progress import FINEST, Progress
from talweg.solvers.descent.rehearsal import rehearsed
from talweg.solvers.descent.settings import DescentMethod, Newton, Rated
from talweg.solvers.descent.steps import LOWEST, Move, has_run_away, line_search, prescribed_step
from talweg.solvers.driver import Driver

#: A prescribed rate has diverged once the objective has risen by this many times its first size.
_DIVERGENCE = 1e30
#: How often the judge may find a lower point before the method is given up.
_MOST_ESCAPES = 40
#: Up to this many unknowns, iterations are cheap enough to go on to rounding error.
_SMALL = 50
#: If the minimum of a sample needs more steps than this, it was a false lead.
_STEPS_AFTER_SAMPLE = 30


def solve(form: Smooth, start: Array, method: DescentMethod | None, driver: Driver) -> LocalAnswer:
    """Minimise a form whose only constraints are bounds. Nothing is evaluated outside them."""
    return descend(form, start, method, driver)[0]


def descend(
    form: Smooth,
    start: Array,
    method: DescentMethod | None,
    driver: Driver,
    sample: Smooth | None = None,
) -> tuple[LocalAnswer, DescentMethod]:
    """The answer, and the method that gave it. `sample` imitates `form` with fewer terms."""
    plan = stages(form) if method is None else [Stage(method)]
    if sample and hessian_fits(form) and (found := rehearsed(form, sample, start, driver)):
        run = _Run(Newton(), near := found[0], near, driver)
        run.direction = found[1]
        # Here a Hessian is dear, and the judge's finishing step needs no new one.
        run.progress.level, run.progress.gained = min(1e-15, driver.tol**2), abs(near.value)
        answer = run.iterate(_STEPS_AFTER_SAMPLE)
        if answer.status != Status.LIMIT or driver.limit_reached():
            return answer, Newton()
    first = first_point(form, start)
    if not first.defined:
        what = "gradient is not finite" if math.isfinite(first.value) else f"value is {first.value}"
        message = f"The objective's {what} at the start. Give a start at which it is defined."
        return LocalAnswer(Status.FAILED, None, None, message=message), plan[0].method
    return _in_stages(plan, first, driver)


def _in_stages(
    plan: list[Stage], first: Point, driver: Driver
) -> tuple[LocalAnswer, DescentMethod]:
    """The first answer that is not `limit`, or else the lowest."""
    best = _Run(plan[0].method, first, first, driver)
    answer = best.iterate(plan[0].iterations)
    for method, iterations, afresh in plan[1:]:
        if answer.status != Status.LIMIT or driver.limit_reached():
            break
        if best.is_final and not afresh:
            continue
        run = _Run(method, first, first if afresh else best.point, driver)
        other, rise = run.iterate(iterations), run.point.value - best.point.value
        # A second look at the same plateau does not overrule the verdict on the first.
        if answer.message == PLATEAU and best.point.hides(abs(rise)):
            continue
        if other.status != Status.LIMIT or rise <= 0:
            best, answer = run, other
        elif driver.limit_reached():
            answer = best.stopped()
    return answer, best.method


class _Run:
    """One method's iterations. Its functions return an answer when the solve is over."""

    def __init__(self, method: DescentMethod, first: Point, point: Point, driver: Driver) -> None:
        self.form, self.first, self.point, self.driver = point.form, first, point, driver
        self.method = method
        self.direction = direction = direction_of(method, self.form, driver)
        #: The settings, if they prescribe the steps' lengths.
        self.rated = method if isinstance(method, Rated) and method.prescribed else None
        level, patience = 1e-2 * driver.tol**2, direction.patience
        if direction.quadratic or self.form.size <= _SMALL:
            level = min(level, FINEST)
        if self.rated is not None:  # Momentum or a high early rate may climb for a long time.
            patience, direction.allowance, direction.prescribed = 2000, 100_000, True
        self.progress = Progress(level, patience, direction.quadratic)
        self.steps = self.escapes = 0
        self.milestone, self.next_milestone = point, 64
        #: False if the method was merely slow, and another might go on from `point`.
        self.is_final = True

    def iterate(self, iterations: int | None) -> LocalAnswer:
        direction, driver, progress = self.direction, self.driver, self.progress
        if iterations is None and driver.max_iter is None:
            iterations = direction.allowance
        for _ in itertools.count() if iterations is None else range(iterations):
            point, limit = self.point, driver.limit_reached()
            if limit and (driver.stopped or driver.out_of_time()):
                return self.stopped()
            step = direction.propose(point)
            slope = float(point.gradient.dot(step))
            fall = direction.predicted_fall(point, slope)
            stalled = progress.stalled(point.value, fall)
            if not 0 < fall < math.inf or progress.settled(point, step, direction.length, fall):
                answer = self._review()
            elif limit:
                return self.stopped()
            elif not stalled and (move := self._move(step, slope)):
                direction.learn(point, move)
                progress.gained -= slope * move.length
                answer = self._arrive(move)
            elif self.rated is not None and fall > point.noise:
                return self._unsuitable_rate()
            else:
                answer = self._review()
            if answer is not None:
                return answer
            if self.escapes > _MOST_ESCAPES:
                break
        return self._give_up()

    def _move(self, step: Array, slope: float) -> Move | None:
        if self.rated is not None:
            return prescribed_step(self.point, step, self.rated.rate(self.steps))
        length, wolfe = self.direction.length, self.direction.wolfe
        return line_search(self.point, step, slope, length, wolfe, self.driver)

    def _arrive(self, move: Move) -> LocalAnswer | None:
        """Count an iteration, and see whether the iterates have run away."""
        point, first = move.point, self.first
        self.point, self.steps = point, self.steps + 1
        self.driver.record(point.value, x=point.x)
        if self.rated is not None and point.value > first.value:
            size = first.magnitude + self.rated.rate(0) * first.gradient.dot(first.gradient)
            if point.value - first.value > _DIVERGENCE * size or has_run_away(point):
                return self._unsuitable_rate()
        elif point.value < LOWEST or (not self.steps % 8 and has_run_away(point)):
            return ran_off(self.form, first.x, point.evaluation)
        elif self.steps == self.next_milestone and not (self.rated and self.driver.max_iter):
            # Steps of a bounded length would never reach the end of the numbers.
            ray = ran_off(self.form, self.milestone.x, point.evaluation)
            self.milestone, self.next_milestone = point, 2 * self.steps
            return ray if ray.status == Status.UNBOUNDED else None
        return None

    def _review(self) -> LocalAnswer | None:
        """Ask the judge. If it finds a lower point, as it does at a saddle, go on from there."""
        point, driver = self.point, self.driver
        if driver.out_of_time():
            return self.stopped()
        if has_run_away(point) and self.steps:
            return ran_off(self.form, self.first.x, point.evaluation)
        hessian = self.direction.hessian(point)
        verdict = judge(
            self.form, point.evaluation, None, driver.tol, hessian, expired=driver.out_of_time
        )
        if verdict.status != Status.LIMIT:
            return verdict.answer()._replace(expansion=self._expansion(verdict))
        if verdict.escape is None:
            return self._unless_unbounded(verdict.answer())
        if driver.limit_reached():
            return self.stopped()
        self.escapes += 1
        self.progress.tighten()
        move = prescribed_step(point, verdict.escape, 1.0)
        if move is None:
            return verdict.answer()
        self.direction.restart(move.point)
        return self._arrive(move)

    def _expansion(self, verdict: Verdict) -> Expansion | None:
        """Only inside the bounds is a `local` point sure to be clear of kinks."""
        form, point = self.form, verdict.point
        if not (form.rows.is_dear and isinstance(verdict.hessian, np.ndarray)):
            return None
        if (
            verdict.status != Status.LOCAL
            or ((point.x <= form.lower) | (point.x >= form.upper)).any()
        ):
            return None
        return Expansion(point.x, float(point.value[0]), point.gradient(OBJECTIVE), verdict.hessian)

    def _give_up(self) -> LocalAnswer:
        self.is_final = False
        if self.driver.limit_reached():
            return self.stopped()
        if self.escapes > _MOST_ESCAPES:
            cause = (
                "The method stalls although lower points lie nearby: the objective may be noisy, "
                "not smooth, or fall for ever into a pole or along a curve."
            )
        else:
            # A fixed rate only creeps towards a singular minimum, so the judge has to finish.
            if self.rated is not None and (answer := self._review()):
                return answer
            cause = (
                f"The objective was still improving after {self.steps:,} iterations, and may have "
                "no best point. Set a higher max_iter to go on."
            )
        return self._unless_unbounded(self._unfinished(cause))

    def _unless_unbounded(self, answer: LocalAnswer) -> LocalAnswer:
        ray = ran_off(self.form, self.first.x, self.point.evaluation)
        return ray if ray.status == Status.UNBOUNDED else answer

    def stopped(self) -> LocalAnswer:
        cause = self.driver.stop_message()
        if self.rated is not None and self.point.value > self.first.value:
            cause += " The objective is worse than at the start: the learning_rate may diverge."
        return self._unfinished(cause)

    def _unsuitable_rate(self) -> LocalAnswer:
        assert self.rated is not None
        rate, first = self.rated.rate(max(self.steps - 1, 0)), self.first
        mend = "or leave it out for a line search."
        if self.point.value > first.value + first.magnitude:
            message = (
                f"The iterates diverged: after {self.steps:,} steps the objective is far worse "
                f"than at the start. Lower the learning_rate from {rate:g}, {mend}"
            )
            return LocalAnswer(Status.FAILED, None, None, message=message)
        size = "small" if rate < 0.01 * self.direction.length else "large"
        return self._unfinished(
            f"The iterates do not converge: a learning_rate of {rate:g} is too {size}. "
            f"Change it, {mend}"
        )

    def _unfinished(self, message: str) -> LocalAnswer:
        point, driver, stationarity = self.point, self.driver, math.inf
        if not (driver.stopped or driver.out_of_time()):
            hessian = self.direction.hessian(point)
            stationarity = Face(
                self.form, point.evaluation, None, driver.tol, hessian
            ).stationarity()
        return LocalAnswer(
            Status.LIMIT, point.x, point.value, stationarity=stationarity, message=message
        )
