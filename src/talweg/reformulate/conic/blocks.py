"""A large data matrix inside a cone program: left where it lies, and copied once, at the end."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, PerEntry, pick
from talweg.forms.entries import canonical


class Block(NamedTuple):
    """scale * (matrix @ z[start:]), added to `rows`, which are distinct."""

    #: A NumPy array, or a SciPy CSC array without repeated entries.
    matrix: Any
    scale: PerEntry
    rows: Array
    start: int
    #: For each row of the matrix, how many entries it has.
    lengths: Array

    @staticmethod
    def of(matrix: Any, scale: PerEntry, first_row: int, start: int) -> "Block":
        height = matrix.shape[0]
        if sp.issparse(matrix):
            matrix = canonical(sp.csc_array(matrix, dtype=float))
            lengths = np.bincount(matrix.indices, minlength=height)
        elif matrix.all():
            lengths = np.full(height, matrix.shape[1])
        else:
            lengths = np.count_nonzero(matrix, axis=1)
        return Block(matrix, scale, np.arange(first_row, first_row + height), start, lengths)

    def at(self, z: Array) -> Array:
        return self.scale * (self.matrix @ z[self.start : self.start + self.matrix.shape[1]])

    def scaled(self, scale: PerEntry) -> "Block":
        return self._replace(scale=self.scale * scale)

    def counts(self) -> Array:
        return self.lengths * (self.scale != 0)

    def _by_column(self, index: type[np.signedinteger]) -> tuple[Array, Array, Array]:
        """Values, rows and column pointers."""
        matrix, rows = self.matrix, self.rows.astype(index)
        if sp.issparse(matrix):
            values = matrix.data * pick(self.scale, matrix.indices)
            return values, rows.take(matrix.indices), matrix.indptr
        height, width = matrix.shape
        values = np.multiply(matrix.T, self.scale, order="C").ravel()
        return values, np.tile(rows, width), np.arange(width + 1) * height

    def entries(self) -> tuple[Array, Array, Array]:
        """Rows, columns and values."""
        values, rows, pointers = self._by_column(np.intp)
        columns = (self.start + np.arange(self.matrix.shape[1])).repeat(np.diff(pointers))
        kept = slice(None) if values.all() else values != 0
        return rows[kept], columns[kept], values[kept]

    def compressed(self, shape: tuple[int, int]) -> Any:
        index = np.int32 if max(*shape, self.matrix.size) < 2**31 else np.int64
        values, rows, own = self._by_column(index)
        pointers = own[(np.arange(shape[1] + 1) - self.start).clip(0, len(own) - 1)]
        matrix = sp.csc_array((values, rows, pointers.astype(index)), shape)
        matrix.sort_indices()
        return matrix
