"""A lower bound on a convex sum of smooth losses, from the length of its Newton step.

Let d be that length in the Hessian's norm. If no loss keeps less than 0.6 of its curvature within a
distance of 4 d, the function is higher all round that ellipsoid than at its centre. Being convex,
it then has its minimum inside, where it cannot have fallen by as much as d**2.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from talweg.arrays import Array, PerEntry
from talweg.interrupts import Watch

#: Moving by this share of its reach leaves exp and softplus 0.77 of their curvature, and log 0.64.
_SHORT = 0.25
#: A Hessian that inflates variances more than this has too few correct digits.
_ILL_CONDITIONED = 1e11
#: The directions that are tried in one pass over the data.
_COLUMNS = 50


def largest_fall(
    gradient: Array, hessian: Array, arguments: Iterable[tuple[Any, PerEntry]]
) -> float:
    """How far below its present value the function can go; inf if that cannot be shown.

    `arguments` has the Jacobian of each loss's argument, and its reach: the distance over which
    the curvature changes, which is one for exp and softplus, and the argument itself for log.
    """
    scale = np.sqrt(hessian.diagonal())
    try:
        root = np.linalg.inv(np.linalg.cholesky(hessian / scale / scale[:, None])).T
    except np.linalg.LinAlgError:
        return np.inf
    if not np.square(root).sum() < _ILL_CONDITIONED:
        return np.inf
    root = root / scale[:, None]
    length = float(np.linalg.norm(gradient @ root))
    for jacobian, reach in arguments:
        squares, watch = 0.0, Watch()
        for first in range(0, len(root), _COLUMNS):
            if first:
                watch()
            moves = jacobian @ root[:, first : first + _COLUMNS]
            squares += np.einsum("ij,ij->i", moves, moves)
        if not (4 * length * np.sqrt(squares) <= _SHORT * reach).all():
            return np.inf
    return length**2
