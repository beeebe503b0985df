"""Affine functions of a cone program's coordinates, as bare index arrays."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, PerEntry, pick, spread
from talweg.linear.maps import ranges

_NO_INDEX = np.zeros(0, np.intp)


class Rows:
    """Row i is offset[i] plus each values[k] * z[columns[k]] with rows[k] == i."""

    __array_ufunc__ = None  # So that `array * rows` comes here.

    def __init__(self, rows: Array, columns: Array, values: Array, offset: Array) -> None:
        self.rows, self.columns, self.values, self.offset = rows, columns, values, offset
        self.size = len(offset)

    @staticmethod
    def of(columns: Array) -> "Rows":
        size = len(columns)
        return Rows(np.arange(size), columns, np.ones(size), np.zeros(size))

    @staticmethod
    def constant(values: PerEntry, size: int) -> "Rows":
        return Rows(_NO_INDEX, _NO_INDEX, np.zeros(0), spread(values, size))

    def at(self, z: Array) -> Array:
        return np.bincount(self.rows, self.values * z[self.columns], self.size) + self.offset

    def __add__(self, other: "Rows | PerEntry") -> "Rows":
        if not isinstance(other, Rows):
            return Rows(self.rows, self.columns, self.values, self.offset + other)
        return _joined([self, other], [self.rows, other.rows], self.offset + other.offset)

    def __neg__(self) -> "Rows":
        return Rows(self.rows, self.columns, -self.values, -self.offset)

    def __sub__(self, other: "Rows | PerEntry") -> "Rows":
        return self + -other

    def __mul__(self, scale: PerEntry) -> "Rows":
        values = self.values * pick(scale, self.rows)
        return Rows(self.rows, self.columns, values, self.offset * scale)

    __rmul__ = __mul__

    def __truediv__(self, scale: PerEntry) -> "Rows":
        return self * (1 / scale)

    @cached_property
    def counts(self) -> Array:
        """The number of entries in each row."""
        return np.bincount(self.rows, minlength=self.size)

    def __getitem__(self, index: Array) -> "Rows":
        if len(index) == self.size and (index == np.arange(self.size)).all():
            return self
        counts = self.counts[index]
        starts = (self.counts.cumsum() - self.counts)[index]
        chosen = np.argsort(self.rows, kind="stable")[ranges(starts, counts)]
        rows = np.arange(len(index)).repeat(counts)
        return Rows(rows, self.columns[chosen], self.values[chosen], self.offset[index])

    def keeping(self, entries: Array) -> "Rows":
        """The same rows with only the entries in this mask."""
        return Rows(self.rows[entries], self.columns[entries], self.values[entries], self.offset)

    def added_into(self, targets: Array, size: int) -> "Rows":
        """`size` rows, with row i of these added to row targets[i]."""
        offset = np.bincount(targets, self.offset, size)
        return Rows(targets[self.rows], self.columns, self.values, offset)

    def matrix(self, width: int) -> Any:
        return sp.csr_array((self.values, (self.rows, self.columns)), (self.size, width))

    @staticmethod
    def from_matrix(matrix: Any, offset: Array) -> "Rows":
        listed = sp.coo_array(matrix)
        return Rows(listed.row.astype(np.intp), listed.col.astype(np.intp), listed.data, offset)


def _joined(parts: Sequence[Rows], rows: list[Array], offset: Array) -> Rows:
    columns, values = [part.columns for part in parts], [part.values for part in parts]
    return Rows(np.concatenate(rows), np.concatenate(columns), np.concatenate(values), offset)


def stacked(parts: Sequence[Rows]) -> Rows:
    """One part after another."""
    if len(parts) <= 1:
        return parts[0] if parts else Rows.constant(0.0, 0)
    rows, start = [], 0
    for part in parts:
        rows.append(part.rows + start if start else part.rows)
        start += part.size
    return _joined(parts, rows, np.concatenate([part.offset for part in parts]))


def placed(parts: Sequence[tuple[Array, Rows]], size: int) -> Rows:
    """`size` rows, each part at its own positions and zero elsewhere."""
    offset = np.zeros(size)
    for positions, part in parts:
        offset[positions] = part.offset
    return _joined([part for _, part in parts], [at[part.rows] for at, part in parts], offset)
