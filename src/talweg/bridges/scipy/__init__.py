"""`minimize`, with the arguments and the result of `scipy.optimize.minimize`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.bridges.scipy import arguments
from talweg.bridges.scipy.functions import (
    Function,
    Limited,
    Region,
    read_constraints,
    read_objective,
)
from talweg.bridges.scipy.report import report
from talweg.bridges.scipy.solving import Solution, Traced, solve_untraced, undefined
from talweg.errors import UnsupportedModelError
from talweg.results.certificate import Iterate
from talweg.running import driving
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    method: Method | str | None = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: Mapping[str, Any] | None = None,
    **more_options: Any,
) -> Any:
    """Minimise `fun(x, *args)` from `x0`, and return a `scipy.optimize.OptimizeResult`.

    Functions written with NumPy are traced, which gives exact derivatives and lets talweg see their
    structure; the trace is checked against the function. Others are solved with `jac` and `hess`,
    or finite differences that stay within `bounds`. `method` is one of SciPy's names, one of
    talweg's, or an object from `tw.methods`. `options` may hold `maxiter`, `maxfev`, `time_limit`,
    `seed`, `disp`, `return_all` and `trace=False`. The result's `talweg_status` says what has been
    shown. This function also serves as the `method` of `scipy.optimize.minimize`.
    """
    settings = arguments.read_options(tol, {**(options or {}), **more_options})
    start = arguments.read_start(x0)
    lower, upper = arguments.read_bounds(bounds, len(start))
    region = Region(np.clip(start, lower, upper), lower, upper)
    watcher = arguments.read_callback(callback)
    iterates = [region.start.copy()] if settings.keep_iterates else None
    with driving(*settings[:3], None, settings.seed) as driver:
        objective = read_objective(fun, args, jac, hess, hessp, region)
        limited = read_constraints(constraints, region)
        chosen = arguments.read_method(method, bool(limited))
        watched = watcher is not None or iterates is not None
        if watched:
            driver.callback = _reporter(watcher, iterates, len(start))
        solution, value = _solve(objective, limited, chosen, driver, settings, watched)
        result = report(solution, value, objective, limited, driver, chosen == "bfgs")
    if iterates is not None:
        result.allvecs = iterates
    if settings.display:
        print(f"{result.message}\nObjective {result.fun:.10g} after {result.nit} iterations.")
    return result


def _solve(
    objective: Function,
    constraints: list[Limited],
    method: Method | str | None,
    driver: Driver,
    settings: arguments.Options,
    watched: bool,
) -> tuple[Solution, Array]:
    """The solution, and the objective's own value there."""
    start = objective.region.start
    searching = getattr(method, "route", method) in ("annealing", "multistart")
    model = Traced(objective, constraints) if settings.trace else None
    model = model if model and model.complete else None
    for function in objective, *(each.function for each in constraints):
        if not (searching or np.isfinite(function.at_start).all()):
            fault = (
                model and model.undefined_part()
            ) or f"The value of {function.role} is not finite"
            return undefined(fault), objective.at_start
    if model is not None and all(np.isfinite(each.traced(start)).all() for each in model.traces):
        try:
            solution = model.solve(method, driver, watched)
        except UnsupportedModelError:
            if method is not None:
                raise
        else:
            if (x := solution.answer.x) is None:
                return solution, objective.at_start
            if model.holds_at(x, value := objective(x)):
                return solution, value
    solution = solve_untraced(objective, constraints, start, method, driver, settings.max_calls)
    x = solution.answer.x
    return solution, objective.at_start if x is None else objective(x)


def _reporter(
    watcher: Callable[[Any], Any] | None,
    iterates: list[Array] | None,
    size: int,
) -> Callable[[Iterate, Array | None], Any]:
    from scipy.optimize import OptimizeResult

    def after_iteration(line: Iterate, x: Array | None) -> Any:
        stop = None
        if x is not None:
            x = x[:size]
            if iterates is not None:
                iterates.append(x.copy())
            if watcher is not None:
                stop = watcher(OptimizeResult(x=x.copy(), fun=line.objective, nit=line.iteration))
        return stop

    return after_iteration
