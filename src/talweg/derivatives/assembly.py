"""Jacobians and Hessians from the derivatives of formulas. The indices are worked out once.

Both are left.T @ local @ right. The outer maps are fixed, and `local` is made of bands: a diagonal,
a row or a column of derivatives, or a block where a design matrix has been multiplied in.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, spread
from talweg.linear.blocks import Blocks
from talweg.linear.maps import Entries, Selection
from talweg.linear.matrices import Dense
from talweg.linear.threads import over_blocks

#: A matrix is dense if it has no more columns than this, or this share of its cells are entries.
_NARROW, _FULL = 40, 0.3
#: More products than this are not listed; sparse matrices are multiplied instead.
MOST_LISTED = 2e7


def is_dense(shape: tuple[int, int], entries: float) -> bool:
    return shape[1] <= _NARROW or entries >= _FULL * shape[0] * shape[1]


class Side(NamedTuple):
    """An exit or a port: its place among the local rows or columns, and its design if any."""

    span: slice
    design: Dense | None = None
    #: About how many entries of the outer map each of its positions has.
    breadth: float = 1.0

    @property
    def length(self) -> int:
        return int(self.span.stop - self.span.start)

    @property
    def is_diagonal(self) -> bool:
        return self.design is None and self.length > 1


class Band(NamedTuple):
    row: Side
    column: Side

    @property
    def is_block(self) -> bool:
        return self.row.design is not None or self.column.design is not None

    @property
    def count(self) -> int:  # type: ignore[override]
        rows, columns = self.row.length, self.column.length
        return rows * columns if self.is_block else max(rows, columns)

    @property
    def products(self) -> float:
        return self.count * self.row.breadth * self.column.breadth

    def positions(self) -> tuple[Array, Array]:
        rows, columns = (np.arange(side.span.start, side.span.stop) for side in self)
        if self.is_block:
            return rows.repeat(len(columns)), np.tile(columns, len(rows))
        return rows.repeat(self.count // len(rows)), columns.repeat(self.count // len(columns))

    def block(self, values: Any) -> Array:
        """row.design.T @ diag(values) @ column.design, where there is at least one design."""
        (_, left, _), (_, right, _) = self
        if right is None:
            return Band(self.column, self.row).block(values).T
        values = spread(values, right.shape[0])
        if left is None:
            diagonal = self.row.is_diagonal
            return values[:, None] * right.matrix() if diagonal else right.adjoint(values)[None]

        def product(rows: slice) -> Array:
            return np.dot(left.rows(rows).T, values[rows, None] * right.rows(rows))

        work = len(values) * left.shape[1] * (1 + right.shape[1] / 16)
        return over_blocks(product, len(values), work, right.row_block())


class Pattern:
    """A sorted CSR pattern, or every cell, and the place in it of each listed entry."""

    def __init__(self, rows: Array, columns: Array, shape: tuple[int, int], dense: bool) -> None:
        self.shape, self.dense = shape, dense
        self.places = rows.astype(np.int64) * shape[1] + columns
        self.count = shape[0] * shape[1]
        if not dense:
            self.cells, self.places = np.unique(self.places, return_inverse=True)
            self.count = len(self.cells)
            pointers = np.searchsorted(self.cells, np.arange(shape[0] + 1) * shape[1])
            kind = np.int32 if max(self.count, shape[1]) < 2**31 else np.int64
            indices = (self.cells % shape[1]).astype(kind), pointers.astype(kind)
            self._template = sp.csr_array((np.ones(self.count), *indices), shape=shape)
            self._template.has_canonical_format = True

    def matrix(self, data: Array) -> Any:
        if self.dense:
            return data.reshape(self.shape)
        matrix = copy.copy(self._template)  # SciPy's constructor checks for twenty microseconds.
        matrix.data, matrix.indices, matrix.indptr = (
            data,
            matrix.indices.copy(),
            matrix.indptr.copy(),
        )
        return matrix

    def conformed(self, matrix: Any) -> Any:
        """A sparse matrix whose entries all lie in this pattern, stored in it."""
        listed = matrix.tocoo()
        cells = listed.row.astype(np.int64) * self.shape[1] + listed.col
        places = cells if self.dense else np.searchsorted(self.cells, cells)
        return self.matrix(np.bincount(places, listed.data, self.count).astype(float))


class Assembly:
    """fixed + left.T @ local @ right. If `symmetric`, the bands give one triangle of `local`."""

    def __init__(
        self,
        bands: Sequence[Band],
        left: Entries,
        right: Blocks,
        fixed: Entries,
        dense: bool,
        symmetric: bool = False,
    ) -> None:
        self._left, self._right, self._fixed = left, right, fixed
        self._singles = [i for i, band in enumerate(bands) if band.count == 1 and not band.is_block]
        self._others: list[tuple[int, slice, Band | None]] = []
        rows, columns = (
            [np.array([bands[i][side].span.start for i in self._singles], np.intp)]
            for side in (0, 1)
        )
        mirrored = [rows[0] != columns[0]]
        self._length = len(self._singles)
        for i, band in enumerate(bands):
            if band.count > 1 or band.is_block:
                span = slice(self._length, self._length + band.count)
                self._others.append((i, span, band if band.is_block else None))
                self._length = span.stop
                for listed, positions in zip((rows, columns), band.positions(), strict=True):
                    listed.append(positions)
                mirrored.append(np.full(band.count, band.row.span != band.column.span))
        row, column, number = np.concatenate(rows), np.concatenate(columns), np.arange(self._length)
        if symmetric:
            twice = np.concatenate(mirrored).nonzero()[0]
            number = np.concatenate([number, twice])
            row, column = np.concatenate([row, column[twice]]), np.concatenate([column, row[twice]])
        self._local = row, column, number
        self._scatter: Any = None
        if sum(band.products for band in bands) <= MOST_LISTED:
            self._list_products(dense)
        else:
            whole = self._product(np.ones(self._length), abs).tocoo()
            self._take_pattern(whole.row, whole.col, dense)

    def _take_pattern(self, rows: Array, columns: Array, dense: bool) -> None:
        fixed, count = self._fixed, len(rows)
        cells = np.concatenate([rows, fixed.rows]), np.concatenate([columns, fixed.columns])
        self.pattern = pattern = Pattern(*cells, fixed.shape, dense)
        self._base = None
        if fixed.values.any():
            self._base = np.bincount(pattern.places[count:], fixed.values, pattern.count)

    def _list_products(self, dense: bool) -> None:
        row, column, number = self._local
        first = self._right.entries().after(Selection(self._right.shape[0], column))
        second = self._left.after(Selection(self._left.shape[0], row[first.rows]))
        self._take_pattern(second.columns, first.columns[second.rows], dense)
        self._scatter = Entries(
            self.pattern.places[: len(second.rows)],
            number[first.rows[second.rows]],
            first.values[second.rows] * second.values,
            (self.pattern.count, self._length),
        )
        if len(second.rows) > 2000:
            self._scatter = sp.coo_array(
                (self._scatter.values, (self._scatter.rows, self._scatter.columns)),
                shape=self._scatter.shape,
            )

    def _product(self, numbers: Array, each: Any = lambda matrix: matrix) -> Any:
        row, column, number = self._local
        local = Entries(row, column, numbers[number], (self._left.shape[0], self._right.shape[0]))
        return each(self._left.matrix()).T @ (local.matrix() @ each(self._right.matrix()))

    def matrix(self, values: Sequence[Any]) -> Any:
        """From the derivatives for each band."""
        numbers = np.empty(self._length)
        if self._singles:
            numbers[: len(self._singles)] = [values[i] for i in self._singles]
        for i, span, band in self._others:
            numbers[span] = values[i] if band is None else band.block(values[i]).ravel()
        if self._scatter is None:
            return self.pattern.conformed(self._product(numbers) + self._fixed.matrix())
        listed = type(self._scatter) is Entries
        data = self._scatter.apply(numbers) if listed else (self._scatter @ numbers).reshape(-1)
        return self.pattern.matrix(data if self._base is None else data + self._base)
