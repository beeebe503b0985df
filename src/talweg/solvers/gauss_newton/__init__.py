"""The engine for nonlinear least squares: it proposes points, and the judge gives the status."""

import math

import numpy as np

from talweg.arrays import Array
from talweg.forms.optimality import judge
from talweg.forms.residuals import Misfit, Residuals
from talweg.forms.smooth import LocalAnswer
from talweg.results.certificate import Status
from talweg.solvers.driver import Driver
from talweg.solvers.gauss_newton.iteration import Iteration

#: The share of the sum that may be left to gain: where steps are cheap, and where they are not.
_CHEAP_ACCURACY, _COSTLY_ACCURACY = 1e-18, 1e-12
_CHEAP_ENTRIES = 50_000
#: Without `max_iter`, a search ends after this many steps, and this many more for each coordinate.
_MOST_STEPS, _STEPS_EACH = 500, 10
_MOST_ESCAPES = 20
_ROUGH_ACCURACY, _ROUGH_STEPS = 1e-6, 200
UNDEFINED = "The residuals or their derivatives are not finite at the start."
_DRIFTING = (
    "The objective kept falling slowly without reaching a minimum. Parameters may be running off "
    "towards a limit that no values attain: start elsewhere, add bounds, or simplify the model."
)


def solve(
    form: Residuals, start: Array, driver: Driver, sample: Residuals | None = None
) -> LocalAnswer:
    """`sample` is a cheap imitation of `form`, made of some of its rows."""
    # Steps on a sample are not iterations of the problem, so `max_iter` could not count them.
    if sample and not driver.max_iter and (warm := _from_sample(form, sample, start, driver)):
        answer = _descend(warm, driver)
        if _stands(answer, driver):
            return answer
    if (plain := _begun(form.at(start), driver)) is None:
        return LocalAnswer(Status.FAILED, None, None, message=UNDEFINED)
    answer = _descend(plain, driver)
    if _stands(answer, driver) or not plain.can_project:
        return answer
    # Poor amplitudes often lead the other parameters astray, so begin again with the best ones.
    plain.restart(form.at(start), project=True)
    other = _descend(plain, driver)
    assert answer.objective is not None
    assert other.objective is not None
    return other if other.status != Status.LIMIT or other.objective < answer.objective else answer


def _stands(answer: LocalAnswer, driver: Driver) -> bool:
    return answer.status != Status.LIMIT or bool(driver.limit_reached())


def _begun(point: Misfit, driver: Driver) -> Iteration | None:
    count, size = point.form.rows.shape
    accuracy = _CHEAP_ACCURACY if count * size < _CHEAP_ENTRIES else _COSTLY_ACCURACY
    return Iteration(point, accuracy, driver.out_of_time) if _is_defined(point) else None


def _descend(iteration: Iteration, driver: Driver) -> LocalAnswer:
    form = iteration.form
    steps = driver.max_iter or _MOST_STEPS + _STEPS_EACH * form.shape[1]
    for _ in range(_MOST_ESCAPES):
        while steps > 0 and not driver.limit_reached() and iteration.advance():
            driver.record(form.report(iteration.point.total), x=iteration.point.x)
            steps -= 1
        point = iteration.point
        if driver.limit_reached():
            return _unfinished(point, driver.stop_message())
        part = form.around(point)
        judged = point if part is form else part.at(point.x)
        verdict = judge(part.smooth(), judged, None, driver.tol, expired=driver.out_of_time)
        if verdict.escape is None:
            objective = form.report(float(verdict.point.value[0]))
            prices = verdict.prices * (verdict.point.x == form.limits).any(axis=0)
            return verdict.answer()._replace(objective=objective, prices=prices)
        escaped = form.at(np.clip(point.x + verdict.escape, *part.limits))
        if steps <= 0 or not _is_defined(escaped):
            break
        iteration.restart(escaped)
    return _unfinished(iteration.point, _DRIFTING)


def _unfinished(point: Misfit, message: str) -> LocalAnswer:
    return LocalAnswer(Status.LIMIT, point.x, point.form.report(point.total), message=message)


def _is_defined(point: Misfit) -> bool:
    return math.isfinite(point.total) and math.isfinite(point.linear.squares.sum())


def rough_fit(form: Residuals, start: Array, driver: Driver, steps: int = _ROUGH_STEPS) -> Misfit:
    """A good start for something else. Its steps are not counted, and nothing is shown of it."""
    point = form.at(start)
    if not _is_defined(point):
        return point
    iteration = Iteration(point, _ROUGH_ACCURACY, driver.out_of_time)
    for _ in range(steps):
        if not iteration.advance():
            break
    return iteration.point


def _from_sample(
    form: Residuals, sample: Residuals, start: Array, driver: Driver
) -> Iteration | None:
    """The sample's fit as a start on `form`, unless the other rows contradict it."""
    fitted = rough_fit(sample, start, driver)
    whole = form.at(fitted.x)
    if not math.isfinite(whole.total):
        return None
    # A feature that few rows show, such as a narrow peak, weighs differently in the two.
    shares = fitted.linear.squares / whole.linear.squares
    return None if ((shares < 0.5) | (shares > 2)).any() else _begun(whole, driver)
