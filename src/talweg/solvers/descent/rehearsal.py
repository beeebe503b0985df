"""Most of the way to the minimum of a long sum, on a sample of its terms."""

from talweg.arrays import Array
from talweg.forms.smooth import Smooth
from talweg.solvers.descent.newton import Factored
from talweg.solvers.descent.point import Point, first_point
from talweg.solvers.descent.steps import line_search
from talweg.solvers.driver import Driver

_MOST_STEPS = 40
#: Falls, as shares of the objective's terms: one that is far below the error of sampling, and
#: the most that such error explains.
_NEGLIGIBLE, _SAMPLING_ERROR = 1e-8, 0.01


def rehearsed(form: Smooth, sample: Smooth, start: Array, driver: Driver) -> Point | None:
    """The sample's minimum as a point of `form`, if it is strict and the other terms agree."""
    point, newton = first_point(sample, start), Factored(sample, driver)
    for _ in range(_MOST_STEPS if point.defined else 0):
        step = newton.propose(point)
        slope = float(point.gradient.dot(step))
        if not newton.shift and -slope <= _NEGLIGIBLE * point.magnitude:
            whole = Point(form, form.rows.at(point.x))
            # A coordinate that few terms feel may have been led far astray.
            agrees = whole.defined and newton.fall_at(whole) <= _SAMPLING_ERROR * point.magnitude
            return whole if agrees else None
        move = line_search(point, step, slope, 1.0, newton.wolfe, driver) if slope < 0 else None
        if move is None or driver.out_of_time():
            break
        newton.learn(point, move)
        point = move.point
    return None
