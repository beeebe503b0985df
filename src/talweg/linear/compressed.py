"""Reductions of a CSR matrix's entries. SciPy's own spend most of their time making matrices."""

from typing import Any

import numpy as np

from talweg.arrays import Array


def by_row(reduction: np.ufunc, matrix: Any, entries: Array) -> Array:
    """The sum or the maximum of each row's `entries`, which are laid out like `matrix.data`."""
    starts = matrix.indptr[:-1]
    filled = starts < matrix.indptr[1:]
    if filled.all():
        return reduction.reduceat(entries, starts)
    found = np.zeros(len(starts))
    found[filled] = reduction.reduceat(entries, starts[filled])
    return found
