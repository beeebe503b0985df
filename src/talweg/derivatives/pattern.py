"""Where the entries of a Jacobian or a Hessian are stored."""

from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.linear.compressed import QuickRows, unchecked, with_entries

#: A matrix is dense if it has no more columns than this, or this share of its cells are entries.
_NARROW, _FULL = 40, 0.3
#: A symmetric one is sparse after all if it has more columns than this, and this share or less.
_WIDE, _THIN = 150, 0.05


def is_dense(shape: tuple[int, int], entries: float) -> bool:
    return shape[1] <= _NARROW or entries >= _FULL * shape[0] * shape[1]


class Pattern:
    """Every cell, or a sorted CSR pattern. The listed entries lie at `places` among `count`.

    If it is `symmetric`, the data is that of a half, and the matrix is that plus its transpose.
    """

    def __init__(
        self,
        rows: Array,
        columns: Array,
        shape: tuple[int, int],
        dense: bool,
        symmetric: bool = False,
    ) -> None:
        if dense and symmetric and shape[1] > _WIDE:
            # Entries that were counted as many may fall on few cells, as a spline's do.
            filled = np.zeros(shape, bool)
            filled[rows, columns] = True
            dense = bool(np.count_nonzero(filled) >= _THIN * filled.size)
        self.shape, self.dense, self.symmetric = shape, dense, symmetric
        self.places, self.count = self._cells_of(rows, columns), shape[0] * shape[1]
        if dense:
            return
        # The cells come in a few increasing runs, which a stable sort merely merges.
        order = self.places.argsort(kind="stable")
        cells = self.places[order]
        is_new = np.ones(len(cells), bool)
        np.not_equal(cells[1:], cells[:-1], out=is_new[1:])
        self._cells = cells[is_new]
        self.places[order] = is_new.cumsum(out=cells)
        self.places -= 1
        self.count = len(self._cells)
        rows, columns = np.divmod(self._cells, shape[1])
        kind = np.int32 if 2 * max(self.count, shape[1]) < 2**31 else np.int64
        pointers = np.append(0, np.bincount(rows, minlength=shape[0]).cumsum())
        numbered = (
            np.arange(1, self.count + 1, dtype=kind),
            columns.astype(kind),
            pointers.astype(kind),
        )
        self._template = unchecked(QuickRows, *numbered, shape)
        if symmetric:
            self._template = self._template.maximum(self._template.T)
            self._sources = self._template.data - np.intp(1)
            self._diagonal = (rows == columns).nonzero()[0]
        self._template.has_canonical_format = True

    def _cells_of(self, rows: Array, columns: Array) -> Array:
        if self.symmetric and not self.dense:
            cells = np.maximum(rows, columns, dtype=np.int64)
            cells *= self.shape[1] - 1
            cells += rows  # With the columns, that adds the larger and the smaller once each.
            return np.add(cells, columns, out=cells)
        return rows.astype(np.int64, copy=False) * self.shape[1] + columns

    def data_of(self, matrix: Any) -> Array:
        """The data for a sparse matrix whose entries all lie in this pattern."""
        listed = matrix.tocoo()
        cells = self._cells_of(listed.row, listed.col)
        places = cells if self.dense else np.searchsorted(self._cells, cells)
        return np.bincount(places, listed.data, self.count).astype(float)

    def matrix(self, data: Array) -> Any:
        """It takes `data` over."""
        if self.dense:
            matrix = data.reshape(self.shape)
            return matrix + matrix.T if self.symmetric else matrix
        if self.symmetric:
            data[self._diagonal] *= 2
            data = data.take(self._sources)
        sparse = with_entries(self._template, data)
        sparse.indices, sparse.indptr = sparse.indices.copy(), sparse.indptr.copy()
        return sparse
