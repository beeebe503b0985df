"""A matrix as the list of its entries, which costs far less to rearrange than a SciPy array."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array

#: Up to this many cells, dense products beat the overhead of sparse ones.
_SMALL = 20_000


def canonical(matrix: Any) -> Any:
    """A compressed array with sorted indices and no repeats. The given one is never changed."""
    if not matrix.has_canonical_format:
        matrix = matrix.copy()  # It may share the user's arrays.
        matrix.sum_duplicates()
    return matrix


class Entries(NamedTuple):
    """No position appears twice."""

    rows: Array
    columns: Array
    values: Array
    shape: tuple[int, int]

    @classmethod
    def of(cls, matrix: Any) -> "Entries":
        """The nonzeros of a CSC array, column by column."""
        matrix = canonical(matrix)
        starts = matrix.indptr
        columns = np.arange(len(starts) - 1).repeat(starts[1:] - starts[:-1])
        entries = cls(matrix.indices.astype(np.intp), columns, matrix.data, matrix.shape)
        full = np.count_nonzero(matrix.data) == len(columns)
        return entries if full else entries.where(matrix.data != 0)

    def where(self, kept: Array) -> "Entries":
        return Entries(self.rows[kept], self.columns[kept], self.values[kept], self.shape)

    def take_rows(self, chosen: Array) -> "Entries":
        """The chosen rows, which are distinct, in the order given."""
        places = np.full(self.shape[0], -1)
        places[chosen] = np.arange(len(chosen))
        rows = places[self.rows]
        kept = rows >= 0
        shape = len(chosen), self.shape[1]
        return Entries(rows[kept], self.columns[kept], self.values[kept], shape)

    def scaled(self, rows: Array, columns: Array) -> "Entries":
        values = self.values * rows[self.rows] * columns[self.columns]
        return Entries(self.rows, self.columns, values, self.shape)

    def starts(self) -> Array:
        """Where each column begins, if the entries go column by column."""
        return self.columns.searchsorted(np.arange(self.shape[1] + 1))

    def dense(self) -> Array:
        matrix = np.zeros(self.shape)
        matrix[self.rows, self.columns] = self.values
        return matrix

    def sparse(self) -> Any:
        return sp.csc_array((self.values, (self.rows, self.columns)), self.shape)

    def operator(self) -> Any:
        """A NumPy or SciPy array, whichever multiplies faster."""
        cells = self.shape[0] * self.shape[1]
        return self.dense() if cells <= max(_SMALL, 4 * len(self.values)) else self.sparse()
