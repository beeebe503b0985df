"""LU factors of a square part of a sparse matrix whose pattern stays the same."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from talweg.arrays import Array
from talweg.linear.lengthy import splu

#: A band is factored as one if it stores at most this many times the part's entries.
_BAND_WASTE = 60

#: Solves with the part, or if the flag is set with its transpose, for one or several columns.
Solve = Callable[[Array, bool], Array]


class SquarePart:
    """The rows from `first` on, in the given `columns`, which are listed along any band."""

    def __init__(self, matrix: Any, first: int, columns: Array) -> None:
        self.size = size = len(columns)
        place = np.full(matrix.shape[1], -1)
        place[columns] = np.arange(size)
        rows = np.arange(-first, size).repeat(np.diff(matrix.indptr))
        self._taken = np.flatnonzero((rows >= 0) & (place[matrix.indices] >= 0))
        self._rows, self._columns = rows[self._taken], place[matrix.indices[self._taken]]
        counts = np.maximum(np.bincount(self._rows, minlength=size), 1)
        self._order = np.argsort(np.bincount(self._rows, self._columns, size) / counts)
        self._rank = np.argsort(self._order)
        offsets = self._rank[self._rows] - self._columns
        self._below, self._above = int(offsets.max(initial=0)), -int(offsets.min(initial=0))
        self._height = 2 * self._below + self._above + 1
        self._cells = self._columns * self._height + self._below + self._above + offsets

    def factor(self, matrix: Any, lengths: Array) -> Solve | None:
        """None if it is singular. `lengths`, one for each column, keep units out of the pivots."""
        values = matrix.data[self._taken]
        norms = np.bincount(self._rows, abs(values) * lengths[self._columns], self.size)
        if not (norms.all() and np.isfinite(norms.sum())):
            return None
        values /= norms[self._rows]
        is_band = self._height * self.size <= _BAND_WASTE * len(values)
        inner = self._banded(values) if is_band else self._general(values)
        if inner is None:
            return None

        def solve(side: Array, transposed: bool) -> Array:
            if transposed:
                return (inner(side, True)[self._rank].T / norms).T
            return inner((side.T / norms).T[self._order], False)

        return solve

    def _banded(self, values: Array) -> Solve | None:
        below, above, band = self._below, self._above, np.zeros((self.size, self._height))
        band.ravel()[self._cells] = values
        factors, pivots, singular = lapack.dgbtrf(band.T, below, above, overwrite_ab=True)

        def solve(side: Array, transposed: bool) -> Array:
            return lapack.dgbtrs(factors, below, above, side, pivots, trans=transposed)[0]

        return None if singular else solve

    def _general(self, values: Array) -> Solve | None:
        places = self._rank[self._rows], self._columns
        try:
            factors = splu(sp.csc_array((values, places), shape=(self.size, self.size)))
        except RuntimeError:
            return None
        return lambda side, transposed: factors.solve(side, "T" if transposed else "N")
