"""Most of the way to the minimum of a long sum, on a sample of its terms."""

from talweg.arrays import Array
from talweg.forms.smooth import Smooth
from talweg.solvers.descent.newton import Factored
from talweg.solvers.descent.point import Point, first_point
from talweg.solvers.descent.steps import Move, line_search
from talweg.solvers.driver import Driver

_MOST_STEPS = 40
#: Falls, as shares of the objective's terms: one that is far below the error of sampling, and
#: the most that such error explains.
_NEGLIGIBLE, _SAMPLING_ERROR = 1e-8, 0.01
#: An old Hessian serves again if its last step left no more than this share of the fall.
_FAST = 2e-3


class Thrifty(Factored):
    """Newton's method near a minimum, which keeps a Hessian for as long as it converges fast."""

    def __init__(self, form: Smooth, rehearsal: Factored) -> None:
        super().__init__(form, rehearsal.driver)
        self.rehearsal: Factored | None = rehearsal
        self.last_fall = 0.0

    def propose(self, point: Point) -> Array:
        source, self.rehearsal = self.rehearsal or self, None
        may_keep = source is not self or (self.last_fall and not self.shift)
        step = source.step_at(point) if may_keep and point is not self.point else None
        if step is not None:
            is_fast = source is not self or -step.dot(point.gradient) <= _FAST * self.last_fall
            step = step if is_fast and (point.moved(step) == point.x + step).all() else None
        step = super().propose(point) if step is None else step
        self.last_fall = 0.0 if self.system is None else -float(step.dot(point.gradient))
        return step

    def learn(self, before: Point, move: Move) -> None:
        if before is self.point:
            super().learn(before, move)
        if move.length != 1:
            self.last_fall = 0.0

    def restart(self, point: Point) -> None:
        super().restart(point)
        self.last_fall = 0.0


def rehearsed(
    form: Smooth, sample: Smooth, start: Array, driver: Driver
) -> tuple[Point, Thrifty] | None:
    """The sample's minimum as a point of `form`, if it is strict and the other terms agree."""
    point, newton = first_point(sample, start), Factored(sample, driver)
    for _ in range(_MOST_STEPS if point.defined else 0):
        step = newton.propose(point)
        slope = float(point.gradient.dot(step))
        if not newton.shift and -slope <= _NEGLIGIBLE * point.magnitude:
            whole = Point(form, form.rows.at(point.x))
            # A coordinate that few terms feel may have been led far astray.
            onward = newton.step_at(whole) if whole.defined else None
            if onward is None or -onward.dot(whole.gradient) > _SAMPLING_ERROR * point.magnitude:
                return None
            return whole, Thrifty(form, newton)
        move = line_search(point, step, slope, 1.0, newton.wolfe, driver) if slope < 0 else None
        if move is None or driver.out_of_time():
            break
        newton.learn(point, move)
        point = move.point
    return None
