"""How hard a sparse symmetric matrix is to factorise, seen from its pattern alone."""

from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.linear.maps import LinearMap

#: Elimination makes a dense block about as large as its widest front. Beyond this it is too slow.
_WIDEST_FRONT = 700


def banded_order(matrix: Any) -> Array:
    """The rows of a CSR matrix in an order that keeps entries near the diagonal."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    return reverse_cuthill_mckee(matrix, symmetric_mode=True)


def banded_places(matrix: Any) -> Array:
    """The place of each row in `banded_order`."""
    return np.argsort(banded_order(matrix))


def fills_in(matrix: Any) -> bool:
    """Whether factors would take seconds or more. `matrix` is CSR, with its whole diagonal."""
    size = matrix.shape[0]
    if size <= _WIDEST_FRONT:
        return False
    # A row is in the front from the elimination of its first neighbour until its own.
    first = np.minimum.reduceat(banded_places(matrix)[matrix.indices], matrix.indptr[:-1])
    return bool((np.bincount(first, minlength=size) - 1).cumsum().max() > _WIDEST_FRONT)


def is_stencil(linear: LinearMap) -> bool:
    """Whether a wide map joins each coordinate to a few near ones, with both signs."""
    rows, columns = linear.shape
    if columns < 200 or not 1.5 * rows <= linear.stored_size() <= 40 * rows:
        return False
    listed = linear.entries()
    first, last = np.full(rows, columns), np.zeros(rows, np.intp)
    np.minimum.at(first, listed.rows, listed.columns)
    np.maximum.at(last, listed.rows, listed.columns)
    return bool(
        np.median(last - first) <= columns / 8 and listed.values.min() < 0 < listed.values.max()
    )
