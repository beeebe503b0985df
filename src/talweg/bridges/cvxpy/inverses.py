"""Keep the matrices that CVXPY inverts away from singular ones.

The best matrix in `matrix_frac(x, P)` often has low rank. CVXPY recomputes the objective from the
variables' values with a plain inverse, which there raises an error or gives any number at all.
"""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from talweg.arrays import Array
from talweg.bridges.cvxpy.atoms import semidefinite
from talweg.bridges.cvxpy.translation import Translation
from talweg.expressions.expression import Expression
from talweg.results.certificate import Status
from talweg.results.result import Result

#: A matrix with a unit diagonal and no smaller eigenvalue has an inverse that can be trusted.
_INVERTIBLE = 1e-10
#: The shares of its diagonal that a matrix may be asked to stay above.
_MARGINS = 1e-2, 1e-6


def invertible_point(
    translation: Translation, result: Result, options: dict[str, Any]
) -> Callable[[Expression], Any]:
    """The values of affine expressions at `result`, or as near it as CVXPY can evaluate."""
    matrices = [(each, result[each]) for each in translation.inverted]
    if result.status != Status.OPTIMAL or all(_is_invertible(value) for _, value in matrices):
        return result.__getitem__
    for margin in _MARGINS:
        floors = [semidefinite(each - np.diag(margin * _diagonal(at))) for each, at in matrices]
        inside = translation.restricted(floors).solve(parameters=translation.values(), **options)
        if inside.status == Status.OPTIMAL:
            break
    else:
        raise cp.SolverError(
            f"The optimum is {result.objective:.10g}, at a singular matrix, where CVXPY cannot "
            "evaluate `matrix_frac` or `tr_inv`. Solve talweg.from_cvxpy(problem) instead."
        )
    # The model is convex, so a share of the way there costs at most that share of the difference.
    allowed = (options.get("tol", 1e-6) - result.certificate.gap) / 10
    loss = abs(inside.objective - result.objective)
    share = min(allowed * (abs(result.objective) or loss) / loss, 1.0) if loss else 1.0
    return lambda each: result[each] + share * (inside[each] - result[each])


def _diagonal(matrix: Array) -> Array:
    """With the largest entry in the place of any that is zero to rounding."""
    diagonal = matrix.diagonal()
    return np.where(diagonal > 1e-15 * diagonal.max(), diagonal, diagonal.max() or 1.0)


def _is_invertible(matrix: Array) -> bool:
    if not (matrix.diagonal() > 0).all():
        return False
    lengths = np.sqrt(matrix.diagonal())
    return bool(np.linalg.eigvalsh(matrix / lengths / lengths[:, None])[0] > _INVERTIBLE)
