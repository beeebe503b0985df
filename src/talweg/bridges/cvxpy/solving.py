"""Solve a CVXPY problem, and leave the answer where CVXPY's own solvers would."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.reductions import Solution

from talweg.bridges.cvxpy.inverses import invertible_point
from talweg.bridges.cvxpy.translation import Translation
from talweg.errors import ModelError, NoValueError
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import Expression
from talweg.expressions.leaves import Variable
from talweg.results.certificate import Status
from talweg.results.result import Result

#: CVXPY has no word for the other statuses, and the nearest would claim too much.
_STATUSES = {
    Status.OPTIMAL: cp.OPTIMAL,
    Status.INFEASIBLE: cp.INFEASIBLE,
    Status.UNBOUNDED: cp.UNBOUNDED,
    Status.LIMIT: cp.USER_LIMIT,
}
_CVXPY_SPELLINGS = {
    "parameters": "Set each parameter's `.value`",
    "start": "Set each variable's `.value`, and pass warm_start=True",
    "solver": "Leave it out, or name one of talweg's routes with `route`",
}
#: A CVXPY problem is immutable but for its parameters' values, so one translation serves it.
_translations: WeakKeyDictionary[Any, Translation] = WeakKeyDictionary()


def register() -> None:
    cp.Problem.register_solve("talweg", solve)


def solve(
    problem: Any,
    *,
    route: str | None = None,
    warm_start: bool = False,
    verbose: bool = False,
    **options: Any,
) -> Any:
    """Fill in values, dual values and the status, and return the objective's value.

    `route` is the `method` of `talweg.Problem.solve`, a keyword that CVXPY keeps for itself, and
    `options` are its others. talweg's result is left in `problem.solution.attr["talweg"]`.
    """
    for name in options.keys() & _CVXPY_SPELLINGS.keys():
        raise ModelError(f'`{name}` is no option of method="talweg". {_CVXPY_SPELLINGS[name]}.')
    if problem not in _translations:
        _translations[problem] = Translation(problem)
    translation = _translations[problem]
    start = _current_point(translation) if warm_start else None
    result = translation.problem.solve(
        method=route, parameters=translation.values(), start=start, **options
    )
    if verbose:
        print(result)
    problem.unpack(_solution(translation, result, options))
    for dual, constraint in translation.duals:
        dual.save_value(_dual_value(result, constraint, dual.shape))
    return problem.value


def _current_point(translation: Translation) -> dict[Variable, Any]:
    return {
        ours: theirs.value
        for theirs, ours in translation.variables
        if isinstance(ours, Variable) and theirs.value is not None
    }


def _solution(translation: Translation, result: Result, options: dict[str, Any]) -> Any:
    status, attributes = _STATUSES.get(result.status), {"talweg": result}
    if status in (cp.INFEASIBLE, cp.UNBOUNDED):
        is_high = (status == cp.INFEASIBLE) != translation.problem.maximizes
        return Solution(status, math.inf if is_high else -math.inf, {}, {}, attributes)
    if status is not None:
        with suppress(NoValueError):  # A limit can come before the first point.
            point = invertible_point(translation, result, options)
            values = {x.id: _value(point, x, ours) for x, ours in translation.variables}
            return Solution(status, result.objective, values, {}, attributes)
    raise cp.SolverError(f"talweg ended with status {result.status!r}. {result.message}".strip())


def _value(point: Callable[[Expression], Any], theirs: Any, ours: Any) -> Any:
    value = np.asarray(point(ours) if isinstance(ours, Expression) else ours)
    return sp.diags_array(value.diagonal()) if theirs.attributes["diag"] else value


def _dual_value(result: Result, constraint: Constraint, shape: tuple[int, ...]) -> Any:
    """The multiplier; for an infeasible problem, as in CVXPY, the weight in the proof of that."""
    try:
        if result.status != Status.INFEASIBLE:
            value = result.multiplier(constraint)
        elif constraint in result.conflict:
            value = result.conflict.weights(constraint)
        else:
            value = np.zeros(shape)
    except NoValueError:
        return None
    return np.reshape(value, shape) if shape else np.asarray(value).item()
