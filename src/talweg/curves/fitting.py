"""`curve_fit`: from a function and data to a `CurveFit`."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.curves.called import Called
from talweg.curves.curve import Setup, bind
from talweg.curves.losses import HUBER, Loss, loss_of, typical_size
from talweg.curves.observations import Observations, predictors
from talweg.curves.report import Summary
from talweg.curves.result import CurveFit
from talweg.curves.task import Task
from talweg.curves.traced import Traced, UntraceableError
from talweg.errors import ModelError
from talweg.expressions.leaves import Variable
from talweg.results.result import Result
from talweg.results.snapshot import Snapshot
from talweg.running import driving, warn_unfinished
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method

#: The scale of a robust loss is estimated afresh until it changes by less than this share.
_SCALE_CHANGE, _MOST_ROUNDS = 0.02, 30
#: As a share of the data: smaller residuals are rounding error, not outliers.
_LEAST_SCALE = 1e-12


def curve_fit(
    model: Callable[..., Any],
    x: Any,
    y: Any,
    start: Any = None,
    *,
    p0: Any = None,
    sigma: Any = None,
    weights: Any = None,
    absolute_sigma: bool = False,
    bounds: Any = None,
    fixed: Iterable[str] = (),
    loss: str | Callable[[Any], Any] = "squares",
    loss_scale: float | None = None,
    tol: float = 1e-6,
    method: Method | str | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    seed: int | None = None,
    progress: bool | None = None,
    callback: Callable[[Snapshot], Any] | None = None,
) -> CurveFit:
    """Fit `model(x, a, b, ...)`, or `model(x, parameters)`, to `y`. Print the result for a report.

    `start` is a sequence, a dictionary by name, or an earlier fit. `sigma` holds the standard
    deviations of `y`, or its covariance matrix; `weights` multiply the squared residuals. Unless
    `absolute_sigma` is set, they are relative, and the errors' size is estimated from the fit.
    `bounds` is (lower, upper), or a dictionary of such pairs; `fixed` names the parameters that
    keep their starts. `loss` is "squares", "huber", "soft_l1", "cauchy", "arctan", "absolute",
    "minimax" or a function of the residuals. `loss_scale` is the weighted residual beyond which a
    robust loss discounts a point; by default it is estimated. The rest are options of `solve`,
    but for `p0`, which is SciPy's name for `start`.
    """
    if (start is None) == (p0 is None):
        raise ModelError(
            "curve_fit needs the parameters' first values once: as `start`, or as `p0`."
        )
    start = p0 if start is None else start
    x, observations, chosen = predictors(x), Observations(y, sigma, weights), loss_of(loss)
    if loss_scale is not None and not (chosen.function and 0 < loss_scale < np.inf):
        raise ModelError(
            f"`loss_scale` is {loss_scale}, but has to be a positive number, given with one of the "
            'losses "huber", "soft_l1", "cauchy" and "arctan".'
        )
    if isinstance(start, CurveFit):
        start = start.parameters
    setup = bind(model, x, start, bounds, [fixed] if isinstance(fixed, str) else list(fixed))
    observations.check_shape(setup.prediction.shape)
    if (free := np.count_nonzero(np.less(*setup.limits))) > observations.count:
        raise ModelError(
            f"{observations.count} points cannot determine {free} parameters. "
            "Add data, or hold some parameters `fixed`."
        )
    task = Task(setup, _variables(setup), x, observations, absolute_sigma, method, callback)
    if loss_scale is None and absolute_sigma and chosen.function:
        loss_scale = chosen.tuning
    with driving(tol, time_limit, max_iter, progress, seed) as driver:
        try:
            found, traced = _fit(Traced(task), chosen, loss_scale, driver), True
        except UntraceableError:
            traced = False
        if not traced:
            found = _fit(Called(task), chosen, loss_scale, driver)
        result, prediction, loss_scale = found
        summary = _summary(task, chosen, loss_scale, traced, prediction)
    warn_unfinished([result])
    variables = {variable.name: variable for variable in task.variables}
    return CurveFit(**vars(result), variables=variables, summary=summary, _curve=setup.curve)


def _variables(setup: Setup) -> list[Variable]:
    variables = []
    for name, first, size, shape in setup.curve.slots:
        lower, upper = setup.limits[:, first : first + size].reshape(2, *shape)
        lower = lower if lower.max() > -np.inf else None
        upper = upper if upper.min() < np.inf else None
        variables.append(Variable(shape, name=name, lower=lower, upper=upper))
    return variables


def _fit(
    fitter: Traced | Called, loss: Loss, scale: float | None, driver: Driver
) -> tuple[Result, Array | None, float | None]:
    """The result, the prediction, and the scale of the loss.

    A scale that is not given comes from the residuals of Huber fits, starting from those of the
    start. Huber's loss never ignores a point, so these fits do not settle on a few of them.
    """
    task = fitter.task
    start, prediction = task.setup.start, task.setup.prediction
    if loss.function is not None and scale is None:
        weighted = task.observations.weighted(task.observations.y.ravel())
        size, floor = np.inf, _LEAST_SCALE * typical_size(weighted)
        for _ in range(_MOST_ROUNDS):
            before, size = size, typical_size(task.observations.residuals(prediction))
            size = max(size, floor)
            if not 0 < size < np.inf:  # An exact fit, or a start at which the model is undefined.
                size = before if before < np.inf else 1.0
                break
            if abs(size / before - 1) < _SCALE_CHANGE or driver.limit_reached():
                break
            result, fitted = fitter.fit(HUBER, HUBER.tuning * size, start, driver)
            if fitted is not None:
                start, prediction = task.flat(result), fitted
        scale = loss.tuning * size
    return *fitter.fit(loss, scale or 1.0, start, driver), scale


def _summary(
    task: Task, loss: Loss, scale: float | None, traced: bool, prediction: Array | None
) -> Summary:
    setup, observations = task.setup, task.observations
    name = getattr(setup.curve.function, "__name__", type(setup.curve.function).__name__)
    summary = Summary(
        f"{name.strip('<>')}(x, {', '.join(slot.name for slot in setup.curve.slots)})",
        loss.name,
        scale,
        traced,
        observations.count,
        setup.start,
        setup.limits,
        observations.common_sigma(),
        task.absolute_sigma,
        observations.spread(),
    )
    if prediction is None:
        return summary
    residuals = observations.y - (
        prediction.reshape(observations.y.shape) if prediction.ndim else prediction
    )
    weighted = observations.weighted(residuals.ravel())
    chi_square, freedom = float(weighted.dot(weighted)), summary.points - summary.free
    if task.absolute_sigma:
        noise = 1.0
    elif loss.is_squares:
        noise = (chi_square / freedom) ** 0.5 if freedom else np.nan
    else:
        noise = typical_size(weighted)
    return summary._replace(residuals=residuals, chi_square=chi_square, noise=noise)
