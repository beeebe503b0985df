"""Jacobians and Hessians from the derivatives of formulas. The indices are worked out once.

Both are left.T @ local @ right. The outer maps are fixed, and `local` is made of bands: a diagonal,
a row or a column of derivatives, or a block where a design matrix has been multiplied in.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, spread
from talweg.derivatives.pattern import Pattern
from talweg.interrupts import Watch
from talweg.linear.maps import Entries, Selection
from talweg.linear.matrices import Dense
from talweg.linear.threads import over_blocks

#: More products than this are not listed; sparse matrices are multiplied instead.
MOST_LISTED = 2e7
#: SciPy adds up more products than this faster than NumPy does.
_FEW_PRODUCTS = 2000
#: Placing this many takes long enough for the time limit to fall meanwhile.
_MANY_PRODUCTS = 2_000_000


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
    def size(self) -> int:
        rows, columns = self.row.length, self.column.length
        return rows * columns if self.is_block else max(rows, columns)

    @property
    def products(self) -> float:
        return self.size * self.row.breadth * self.column.breadth

    def positions(self) -> tuple[Array, Array]:
        rows, columns = (np.arange(side.span.start, side.span.stop) for side in self)
        if self.is_block:
            return rows.repeat(len(columns)), np.tile(columns, len(rows))
        return rows.repeat(self.size // len(rows)), columns.repeat(self.size // len(columns))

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


class Assembly:
    """fixed + left.T @ local @ right. If `symmetric`, the bands give one triangle of `local`."""

    def __init__(
        self,
        bands: Sequence[Band],
        left: Entries,
        right: Entries,
        fixed: Entries,
        dense: bool,
        symmetric: bool = False,
    ) -> None:
        self._left, self._right = left, right
        is_long = sum(band.products for band in bands) > _MANY_PRODUCTS
        watch: Callable[[], None] = Watch() if is_long else lambda: None
        self._singles = [i for i, band in enumerate(bands) if band.size == 1 and not band.is_block]
        corners = [[side.span.start for side in bands[i]] for i in self._singles]
        positions = [tuple(np.array(corners, np.intp).reshape(-1, 2).T)]
        self._others: list[tuple[int, slice, Band | None]] = []
        self._length = len(self._singles)
        for i, band in enumerate(bands):
            if band.size > 1 or band.is_block:
                span = slice(self._length, self._length + band.size)
                self._others.append((i, span, band if band.is_block else None))
                self._length = span.stop
                positions.append(band.positions())
        # A symmetric matrix is put together as a half plus its transpose.
        self._shares = [0.5 if symmetric and b.row.span == b.column.span else 1.0 for b in bands]
        local = tuple(map(np.concatenate, zip(*positions, strict=True)))
        self._local = None
        watch()
        if sum(band.products for band in bands) <= MOST_LISTED:
            rows, columns, numbers, factors = _products(local[0], local[1], left, right)
        else:
            self._local = local
            rows, columns = self._product(np.ones(self._length), abs).tocoo().coords
        watch()
        count = len(rows)
        cells = np.concatenate([rows, fixed.rows]), np.concatenate([columns, fixed.columns])
        self.pattern = pattern = Pattern(*cells, fixed.shape, dense, symmetric)
        watch()
        self._base = None
        if fixed.values.any():
            self._base = np.bincount(pattern.places[count:], fixed.values, pattern.count)
        if self._local is None:
            scatter = Entries(
                pattern.places[:count], numbers, factors, (pattern.count, self._length)
            )
            self._scatter = scatter.apply
            if count > _FEW_PRODUCTS and pattern.count > 1:
                listed = factors, (scatter.rows, numbers)
                self._scatter = sp.coo_array(listed, shape=scatter.shape).__matmul__

    def _product(self, numbers: Array, each: Any = lambda matrix: matrix) -> Any:
        assert self._local is not None
        rows, columns = self._local
        local = Entries(rows, columns, numbers, (self._left.shape[0], self._right.shape[0]))
        return each(self._left.matrix()).T @ (local.matrix() @ each(self._right.matrix()))

    def matrix(self, values: Sequence[Any]) -> Any:
        """From the derivatives for each band."""
        numbers, shares = np.empty(self._length), self._shares
        if self._singles:
            numbers[: len(self._singles)] = [shares[i] * values[i] for i in self._singles]
        for i, span, band in self._others:
            own = values[i] if band is None else band.block(values[i]).ravel()
            np.multiply(own, shares[i], out=numbers[span])
        if self._local is None:
            data = self._scatter(numbers)
        else:
            data = self.pattern.data_of(self._product(numbers))
        return self.pattern.matrix(data if self._base is None else data + self._base)


def _products(
    rows: Array, columns: Array, left: Entries, right: Entries
) -> tuple[Array, Array, Array, Array]:
    """Each term of the sandwich: its row and column, its entry of `local`, and its factor."""
    numbers = np.arange(len(rows))
    chosen, columns, factors = _entries_in_rows(right, columns)
    numbers = numbers[chosen]
    chosen, rows, further = _entries_in_rows(left, rows[chosen])
    return rows, columns[chosen], numbers[chosen], factors[chosen] * further


def _entries_in_rows(matrix: Entries, rows: Array) -> tuple[Array | slice, Array, Array]:
    """The entries in each of `rows`: which of those they are in, their columns and their values."""
    count = matrix.shape[0]
    if len(matrix.rows) == count and (matrix.rows == np.arange(count)).all():
        return slice(None), matrix.columns[rows], matrix.values[rows]
    found = matrix.after(Selection(count, rows))
    return found.rows, found.columns, found.values
