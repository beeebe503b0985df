"""Replace many dense rows by a few with the same length: |A @ x - b| = |R @ x - c|."""

import numpy as np
from scipy.linalg import lapack

from talweg.arrays import Array
from talweg.linear.lengthy import dpotrf
from talweg.linear.threads import own_threads
from talweg.reformulate.conic.blocks import Block
from talweg.reformulate.conic.rows import Rows

#: Rows are worth replacing if there are this many for each column, and this share is nonzero.
_TALL, _DENSE = 2, 0.25
#: The squared length changes by about rounding / this**2 of itself: 1e-10 at worst.
_LEAST_RCOND = 1e-3


def shortened(u: Rows) -> Rows:
    """Rows with the Euclidean length of `u` at every point; `u`, if no fewer would be accurate."""
    if not u.blocks:
        return u
    spans = [block.start + np.arange(block.matrix.shape[1]) for block in u.blocks]
    columns = np.unique(np.concatenate([u.columns, *spans]))
    if u.size < _TALL * len(columns) or u.counts.sum() < _DENSE * u.size * len(columns):
        return u
    with own_threads:
        return _triangular(u, columns)


def _triangular(u: Rows, columns: Array) -> Rows:
    matrix = _written_out(u, columns)
    gram = matrix.T @ matrix
    lengths = np.sqrt(gram.diagonal())
    if not (lengths.all() and np.isfinite(lengths).all()):
        return u
    factor, failed = dpotrf(gram / lengths / lengths[:, None])
    if failed or lapack.dtrcon(factor)[0] < _LEAST_RCOND:
        return u
    factor *= lengths
    # Expanding about the least-squares point leaves no terms that cancel.
    centre = -lapack.dpotrs(factor, u.offset @ matrix)[0]
    residual = matrix @ centre + u.offset
    slope = lapack.dtrtrs(factor, residual @ matrix, trans=1)[0]
    rest = np.sqrt(max(residual @ residual - slope @ slope, 0.0))
    offset = np.append(slope - factor @ centre, rest)
    if columns[-1] - columns[0] < len(columns) and not len(u.columns):
        return Rows(u.rows, u.columns, u.values, offset, [Block.of(factor, 1.0, 0, columns[0])])
    i, j = factor.nonzero()
    return Rows(i, columns[j], factor[i, j], offset)


def _written_out(u: Rows, columns: Array) -> Array:
    first, *others = u.blocks
    whole = isinstance(first.matrix, np.ndarray) and np.array_equal(first.rows, np.arange(u.size))
    if whole and not others and not len(u.values):
        return first.matrix * np.reshape(first.scale, (-1, 1))
    matrix = np.zeros((u.size, len(columns)))
    np.add.at(matrix, (u.rows, columns.searchsorted(u.columns)), u.values)
    for block in u.blocks:
        values = block.matrix if isinstance(block.matrix, np.ndarray) else block.matrix.toarray()
        left = columns.searchsorted(block.start)
        span = slice(left, left + values.shape[1])
        matrix[block.rows, span] += values * np.reshape(block.scale, (-1, 1))
    return matrix
