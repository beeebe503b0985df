"""A solution as SciPy's `OptimizeResult`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from talweg.arrays import Array, as_dense
from talweg.bridges.scipy.functions import Function, Limited
from talweg.bridges.scipy.solving import Solution
from talweg.derivatives.base import Evaluation
from talweg.results.certificate import Status
from talweg.solvers.driver import Driver

#: SciPy's `status`, which is zero on success, and what has been shown.
_MEANINGS = {
    Status.OPTIMAL: (0, "A global minimum, proved by a bound."),
    Status.LOCAL: (0, "A local minimum."),
    Status.STATIONARY: (0, "A stationary point, which has not been shown to be a minimum."),
    Status.BEST_FOUND: (0, "The best point found."),
    Status.LIMIT: (1, "No minimum was reached."),
    Status.FAILED: (2, "There is no usable answer."),
    Status.INFEASIBLE: (3, "The constraints cannot all hold."),
    Status.UNBOUNDED: (4, "The objective is unbounded below."),
    Status.UNATTAINED: (5, "No point attains the objective's infimum."),
}
_STOPPED_BY_CALLBACK = 99
#: Up to this many unknowns, `hess_inv` is worked out whatever the method.
_FEW = 20


def report(
    solution: Solution,
    value: Array,
    objective: Function,
    constraints: Sequence[Limited],
    driver: Driver,
    asked_for_bfgs: bool,
) -> Any:
    """`value` is the objective at the answer, or at the start if there is no answer."""
    from scipy.optimize import OptimizeResult

    answer = solution.answer
    x = objective.region.start if answer.x is None else answer.x
    code, meaning = _MEANINGS[answer.status]
    result = OptimizeResult(
        x=x.copy(),
        fun=float(value[0]),
        success=code == 0,
        status=_STOPPED_BY_CALLBACK if code and driver.stopped else code,
        message=f"{meaning} {answer.message}".strip(),
        talweg_status=answer.status,
        method=solution.method,
        traced=solution.result is not None,
        nit=len(driver.history),
        jac=np.full(len(x), np.nan),
    )
    if np.isfinite(value[0]) and not driver.out_of_time():
        rows = solution.rows or objective.black_box()
        point, weights = rows.at(x), np.eye(1, rows.shape[0])[0]
        result.jac = point.gradient(weights).copy()
        affordable = len(x) <= _FEW or (asked_for_bfgs and rows.hessian_cost() < np.inf)
        if answer.status in (Status.OPTIMAL, Status.LOCAL) and affordable and not constraints:
            with suppress(np.linalg.LinAlgError):
                result.hess_inv = _inverse_hessian(point, weights)
    if constraints:
        result.update(_of_constraints(constraints, x, answer.multipliers))
    result.update(nfev=objective.calls, njev=objective.jacobian_calls)
    return result


def _inverse_hessian(point: Evaluation, weights: Array) -> Array:
    hessian: Any = point.hessian(weights)
    return np.linalg.inv(as_dense(hessian))


def _of_constraints(
    constraints: Sequence[Limited], x: Array, multipliers: Array | None
) -> dict[str, Any]:
    """`multipliers` as SLSQP gives them, and `v` as trust-constr does."""
    rows = np.concatenate([each.rows(each.function(x)) for each in constraints])
    equal = np.concatenate([each.is_equality for each in constraints])
    multipliers = np.full(len(rows), np.nan) if multipliers is None else multipliers
    own = np.split(multipliers, np.cumsum([len(each.entries) for each in constraints])[:-1])
    return {
        "maxcv": float(np.where(equal, abs(rows), rows).max(initial=0.0)),
        "multipliers": np.concatenate([multipliers[equal], multipliers[~equal]]),
        "v": [each.by_entry(part) for each, part in zip(constraints, own, strict=True)],
    }
