"""Test a symmetric matrix for being positive semidefinite, and take its square root."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from talweg.arrays import EPSILON, Array
from talweg.linear.lengthy import decomposed, splu

#: The longest side of a sparse matrix that is treated as dense.
_DENSE_SIDE = 600


def _balanced(matrix: Any) -> tuple[Any, Array, Array] | None:
    """The nonzero rows and columns, scaled to a unit diagonal; their positions; their scales."""
    diagonal = matrix.diagonal()
    if (diagonal < 0).any() or abs(matrix[np.flatnonzero(diagonal == 0)]).sum() > 0:
        return None
    kept = np.flatnonzero(diagonal)
    lengths = np.sqrt(diagonal[kept])
    if sp.issparse(matrix) and len(kept) > _DENSE_SIDE:
        inverse = sp.diags_array(1 / lengths)
        return (inverse @ matrix[kept][:, kept] @ inverse).tocsc(), kept, lengths
    block = matrix[kept][:, kept].toarray() if sp.issparse(matrix) else matrix[np.ix_(kept, kept)]
    return block / lengths / lengths[:, None], kept, lengths


def square_root(matrix: Any) -> Any | None:
    """R with R.T @ R = matrix to rounding error, or None if that is not positive semidefinite."""
    balanced = _balanced(matrix)
    if balanced is None:
        return None
    unit, kept, lengths = balanced
    if not len(kept):
        return np.zeros((1, matrix.shape[0]))
    rounding = 16 * EPSILON * (len(kept) ** 0.5 + abs(unit).sum(axis=0).max())
    root = (_sparse_root if sp.issparse(unit) else _dense_root)(unit, rounding)
    if root is None:
        return None
    if isinstance(root, np.ndarray) and len(kept) == matrix.shape[0]:
        return root * lengths
    placed = sp.csr_array((lengths, (np.arange(len(kept)), kept)), (len(kept), matrix.shape[0]))
    return root @ placed


def _dense_root(unit: Array, rounding: float) -> Array | None:
    factor, pivots, rank, _ = lapack.dpstrf(unit, tol=rounding)
    root = np.empty((rank, len(unit)))
    root[:, pivots - 1] = np.triu(factor[:rank])
    rest = pivots[rank:] - 1
    if not len(rest) or (
        abs(unit[np.ix_(rest, rest)] - root[:, rest].T @ root[:, rest]).max(initial=0)
        <= 4 * rounding
    ):
        return root
    # Pivoting can magnify rounding; eigenvalues cannot.
    values, vectors = decomposed(np.linalg.eigh, unit)
    if values[0] < -rounding:
        return None
    return (vectors * np.sqrt(np.maximum(values, 0.0)))[:, values > rounding].T


def symmetric_lu(matrix: Any, *, definite: bool = True) -> Any:
    """SuperLU's factors of a sparse symmetric matrix, with no pivoting off the diagonal."""
    try:
        lu = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    except RuntimeError:
        raise np.linalg.LinAlgError("A pivot is zero.") from None
    if (definite and (lu.U.diagonal() <= 0).any()) or (lu.perm_r != lu.perm_c).any():
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    return lu


def _sparse_root(unit: Any, rounding: float) -> Any | None:
    try:
        lu = symmetric_lu(unit + rounding * sp.eye_array(unit.shape[0]))
    except np.linalg.LinAlgError:
        return None
    return sp.csr_array(sp.diags_array(lu.U.diagonal() ** -0.5) @ lu.U)[:, lu.perm_c]
