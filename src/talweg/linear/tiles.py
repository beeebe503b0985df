"""A matrix pieced together from the user's own matrices, each with a scale on its rows."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, PerEntry, pick, spread
from talweg.linear.maps import LinearMap
from talweg.linear.matrices import Dense, Matrix, Sparse
from talweg.linear.threads import over_blocks


class Tile(NamedTuple):
    """diag(scale) @ matrix, lying in the given `columns`."""

    scale: PerEntry
    matrix: Matrix
    columns: Array


class Tiled(LinearMap):
    """Bands of rows, one under another. A band's tiles lie in distinct columns."""

    def __init__(self, bands: list[list[Tile]], width: int) -> None:
        self.bands, self.spans, count = bands, [], 0
        for band in bands:
            self.spans.append(slice(count, count + band[0].matrix.shape[0]))
            count = self.spans[-1].stop
        self.shape = (count, width)
        self._placed = [(s, t) for s, band in zip(self.spans, bands, strict=True) for t in band]

    def stored_size(self) -> float:
        return sum(tile.matrix.stored_size() for _, tile in self._placed)

    def apply(self, x: Array) -> Array:
        product = np.zeros(self.shape[0])
        for span, (scale, matrix, columns) in self._placed:
            product[span] += scale * matrix.apply(x[columns])
        return product

    def adjoint(self, y: Array) -> Array:
        product = np.zeros(self.shape[1])
        for span, (scale, matrix, columns) in self._placed:
            product[columns] += matrix.adjoint(scale * y[span])
        return product

    def magnitudes(self, x: Array, y: Array) -> tuple[Array, Array]:
        """|M| @ |x| and |M|.T @ |y|, which set the rounding error of the two products."""
        by_row, by_column = np.zeros(self.shape[0]), np.zeros(self.shape[1])
        for span, (scale, matrix, columns) in self._placed:
            right, left = _magnitudes(matrix, abs(x[columns]), abs(scale * y[span]))
            by_row[span] += np.abs(scale) * right
            by_column[columns] += left
        return by_row, by_column

    def take_rows(self, index: Array) -> "Tiled":
        """The rows in `index`, which increases."""
        bands, ones = [], np.ones(len(index))
        for span, band in zip(self.spans, self.bands, strict=True):
            parts = [(*_rows_of(tile, span, index, ones), tile.columns) for tile in band]
            bands.append([Tile(scale, matrix, columns) for _, matrix, scale, columns in parts])
        return Tiled([band for band in bands if band[0].matrix.shape[0]], self.shape[1])

    def take_columns(self, index: Array) -> "Tiled":
        """The columns in `index`, which increases."""
        bands: list[list[Tile]] = [[] for _ in self.bands]
        for kept, band in zip(bands, self.bands, strict=True):
            for scale, matrix, columns in band:
                local = np.flatnonzero(np.isin(columns, index))
                if len(local) or not kept:  # Even an empty band has to say how tall it is.
                    places = np.searchsorted(index, columns[local])
                    kept.append(Tile(scale, _some_columns(matrix, local), places))
        return Tiled(bands, len(index))

    def dense_rows(self, index: Array, factors: Array) -> Array:
        """The rows in `index`, which increases, each times its factor, in Fortran order."""
        out = np.zeros((len(index), self.shape[1]), order="F")
        for span, tile in self._placed:
            chosen, matrix, scale = _rows_of(tile, span, index, factors)
            _write(matrix, scale, out[chosen], tile.columns)
        return out

    def sparse_rows(self, index: Array, factors: Array) -> Any:
        """As `dense_rows`, in CSR. Only the values are sure to be a copy."""
        stacked = []
        for span, band in zip(self.spans, self.bands, strict=True):
            parts, columns = [], np.concatenate([tile.columns for tile in band])
            for tile in band:
                _, matrix, scale = _rows_of(tile, span, index, factors)
                part = sp.csr_array(matrix.matrix())
                data = scale.repeat(np.diff(part.indptr))
                data *= part.data[: len(data)]
                parts.append(
                    sp.csr_array((data, part.indices[: len(data)], part.indptr), part.shape)
                )
            joined = parts[0] if len(parts) == 1 else sp.hstack(parts, format="csr")
            indices = joined.indices
            if (columns != np.arange(len(columns))).any():
                indices = columns.astype(indices.dtype)[indices]
            shape = joined.shape[0], self.shape[1]
            stacked.append(sp.csr_array((joined.data, indices, joined.indptr), shape))
        return stacked[0] if len(stacked) == 1 else sp.vstack(stacked, format="csr")


def _rows_of(tile: Tile, span: slice, index: Array, factors: Array) -> tuple[slice, Matrix, Array]:
    """Which entries of `index` fall in the tile, those rows of its matrix, and their scales."""
    chosen = slice(*np.searchsorted(index, (span.start, span.stop)))
    local, matrix = index[chosen] - span.start, tile.matrix
    if len(local) < matrix.shape[0]:
        matrix = matrix.take_rows(local)
    return chosen, matrix, spread(pick(tile.scale, local), len(local)) * factors[chosen]


def _some_columns(matrix: Matrix, index: Array) -> Matrix:
    return matrix.select(index) if len(index) else Dense(np.zeros((matrix.shape[0], 0)))


def _write(matrix: Matrix, scale: Array, out: Array, columns: Array) -> None:
    consecutive = len(columns) and (np.diff(columns) == 1).all()

    def fill(block: slice) -> None:
        if consecutive:
            place = out[block, columns[0] : columns[-1] + 1]
            np.multiply(matrix.rows(block).T, scale[block], out=place.T)
        else:
            out[block, columns] = matrix.rows(block) * scale[block, None]

    over_blocks(fill, len(out), 2 * matrix.stored_size(), matrix.row_block())


def _magnitudes(matrix: Matrix, x: Array, y: Array) -> tuple[Array, Array]:
    if isinstance(matrix, Sparse):
        stored = matrix.stored
        if stored.data.min(initial=0) < 0:
            parts = abs(stored.data), stored.indices, stored.indptr
            matrix = Sparse(type(stored)(parts, shape=stored.shape))
        return matrix.apply(x), matrix.adjoint(y)
    right = np.empty(len(y))

    def multiply(block: slice) -> Array:
        rows = abs(matrix.rows(block))
        right[block] = np.dot(rows, x)
        return np.dot(y[block], rows)

    return right, over_blocks(multiply, len(y), 2 * matrix.stored_size(), matrix.row_block())
