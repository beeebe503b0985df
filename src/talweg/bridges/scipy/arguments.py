"""SciPy's many ways to write a start, bounds, a method, options and a callback."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg import routes
from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.expressions import data
from talweg.solvers.method import Method

#: None stands for talweg's own choice.
_SCIPY_METHODS: dict[str, str | None] = {
    "bfgs": "bfgs",
    "l-bfgs-b": "lbfgs",
    "cg": "conjugate-gradient",
    **dict.fromkeys(["newton-cg", "tnc", "dogleg"], "newton"),
    **dict.fromkeys(["trust-ncg", "trust-exact", "trust-krylov"], "newton"),
    **dict.fromkeys(["nelder-mead", "powell", "cobyla", "cobyqa", "slsqp", "trust-constr"]),
}
#: Settings of SciPy's own algorithms, which have nothing to act on here.
_WITHOUT_EFFECT = """
    accuracy adaptive barrier_tol c1 c2 catol direc eps eta f_target factorization_method fatol
    feasibility_tol final_tr_radius finite_diff_rel_step ftol gtol hess_inv0 inexact
    initial_barrier_parameter initial_barrier_tolerance initial_constr_penalty initial_simplex
    initial_tr_radius initial_trust_radius iprint max_trust_radius maxCGit maxcor maxls mesg_num
    minfev norm offset rescale rhobeg scale sparse_jacobian stepmx subproblem_maxiter verbose
    workers xatol xrtol xtol
"""
#: SciPy's users ask for 1e-15 to mean "as well as you can", which is what the finish does anyway.
_TIGHTEST = 1e-8


class Options(NamedTuple):
    tol: float
    time_limit: float | None
    max_iter: int | None
    max_calls: float
    seed: int | None
    display: bool
    keep_iterates: bool
    trace: bool


def warn(message: str, depth: int = 4) -> None:
    from scipy.optimize import OptimizeWarning

    warnings.warn(message, OptimizeWarning, depth)


def read_options(tol: float | None, given: dict[str, Any]) -> Options:
    tol = given.pop("tol", tol)
    steps, time_limit = given.pop("maxiter", None), given.pop("time_limit", None)
    options = Options(
        1e-6 if tol is None else _TIGHTEST if 0 <= tol < _TIGHTEST else tol,
        0.0 if steps == 0 else time_limit,
        None if steps in (None, 0, np.inf) else int(steps),
        min(given.pop(name, None) or np.inf for name in ("maxfev", "maxfun")),
        given.pop("seed", None),
        bool(given.pop("disp", False)),
        bool(given.pop("return_all", False)),
        bool(given.pop("trace", True)),
    )
    if unknown := sorted(set(given) - set(_WITHOUT_EFFECT.split())):
        warn(f"Unknown solver options: {', '.join(unknown)}")
    return options


def read_method(method: Any, constrained: bool) -> Method | str | None:
    if isinstance(method, str):
        name = method.lower()
        if name in _SCIPY_METHODS:
            # SciPy would ignore constraints that its method cannot handle.
            return None if constrained else _SCIPY_METHODS[name]
        method = name
    try:
        routes.check(method)
    except ModelError as error:
        raise ModelError(f"{error} SciPy's names, such as 'L-BFGS-B', work too.") from None
    return method


def read_start(x0: Any) -> Array:
    start = data.take(x0, "`x0`", copy=True)[0]
    if start.ndim > 1:
        raise ModelError(f"`x0` must have one dimension, not shape {start.shape}. Use `.ravel()`.")
    return np.atleast_1d(start)


def read_limits(lower: Any, upper: Any, size: int, role: str) -> tuple[Array, Array]:
    try:
        lower, upper = (np.array(np.broadcast_to(side, size), float) for side in (lower, upper))
    except (TypeError, ValueError):
        raise ModelError(
            f"{role} need one number on each side, or one for each of {size} entries."
        ) from None
    if (empty := ~((lower <= upper) & (lower < np.inf) & (upper > -np.inf))).any():
        i = int(empty.argmax())
        raise ModelError(
            f"{role} leave no value for entry {i}: they are {lower[i]:g} and {upper[i]:g}. "
            "Put the lower one first, and write an absent one as infinite."
        )
    return lower, upper


def read_bounds(bounds: Any, size: int) -> tuple[Array, Array]:
    if bounds is None:
        return np.full(size, -np.inf), np.full(size, np.inf)
    if hasattr(bounds, "lb"):
        return read_limits(bounds.lb, bounds.ub, size, "`bounds`")
    try:
        pairs = [(low, high) for low, high in bounds] or [(None, None)]
    except (TypeError, ValueError):
        raise ModelError(
            "`bounds` is a scipy.optimize.Bounds, or a (lower, upper) pair for each entry of `x0`."
        ) from None
    lower = np.hstack([-np.inf if low is None else low for low, _ in pairs])
    upper = np.hstack([np.inf if high is None else high for _, high in pairs])
    return read_limits(lower, upper, size, "`bounds`")


def read_callback(callback: Any) -> Callable[[Any], Any] | None:
    """The callback as a function of an `OptimizeResult`, whichever signature it has."""
    if callback is None:
        return None
    if not callable(callback):
        raise ModelError(f"`callback` has to be a function, not {callback!r}.")
    try:
        signature = inspect.signature(callback)
    except ValueError:
        return lambda state: callback(state.x)
    if set(signature.parameters) == {"intermediate_result"}:
        return lambda state: callback(intermediate_result=state)
    try:
        signature.bind(None)
    except TypeError:
        return lambda state: callback(state.x, state)
    return lambda state: callback(state.x)
