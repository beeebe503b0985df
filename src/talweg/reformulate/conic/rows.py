"""Affine functions of a cone program's coordinates, as bare index arrays."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, PerEntry, pick, spread
from talweg.linear.compressed import unchecked
from talweg.linear.maps import ranges
from talweg.reformulate.conic.blocks import Block

_NO_INDEX = np.zeros(0, np.intp)
#: Up to this many entries, sorting them costs less than the checks in SciPy's conversion.
_FEW_ENTRIES = 1024


class Rows:
    """Row i is offset[i], plus each values[k] * z[columns[k]] with rows[k] == i, plus `blocks`.

    Blocks never touch the columns of calls, so passes over those need only read the entries.
    """

    __array_ufunc__ = None  # So that `array * rows` comes here.

    def __init__(
        self,
        rows: Array,
        columns: Array,
        values: Array,
        offset: Array,
        blocks: Sequence[Block] = (),
    ) -> None:
        self.rows, self.columns, self.values, self.offset = rows, columns, values, offset
        self.blocks, self.size = blocks, len(offset)

    @staticmethod
    def of(columns: Array) -> "Rows":
        size = len(columns)
        return Rows(np.arange(size), columns, np.ones(size), np.zeros(size))

    @staticmethod
    def constant(values: PerEntry, size: int) -> "Rows":
        return Rows(_NO_INDEX, _NO_INDEX, np.zeros(0), spread(values, size))

    @staticmethod
    def from_matrix(matrix: Any, offset: Array) -> "Rows":
        listed = sp.coo_array(matrix)
        return Rows(listed.row.astype(np.intp), listed.col.astype(np.intp), listed.data, offset)

    def at(self, z: Array) -> Array:
        values = np.bincount(self.rows, self.values * z[self.columns], self.size) + self.offset
        for block in self.blocks:
            values[block.rows] += block.at(z)
        return values

    def __add__(self, other: "Rows | PerEntry") -> "Rows":
        if not isinstance(other, Rows):
            return Rows(self.rows, self.columns, self.values, self.offset + other, self.blocks)
        blocks = [*self.blocks, *other.blocks]
        return _joined([self, other], [self.rows, other.rows], self.offset + other.offset, blocks)

    def __neg__(self) -> "Rows":
        blocks = [block.scaled(-1.0) for block in self.blocks]
        return Rows(self.rows, self.columns, -self.values, -self.offset, blocks)

    def __sub__(self, other: "Rows | PerEntry") -> "Rows":
        return self + -other

    def __mul__(self, scale: PerEntry) -> "Rows":
        values = self.values * pick(scale, self.rows)
        blocks = [block.scaled(pick(scale, block.rows)) for block in self.blocks]
        return Rows(self.rows, self.columns, values, self.offset * scale, blocks)

    __rmul__ = __mul__

    def __truediv__(self, scale: PerEntry) -> "Rows":
        return self * (1 / scale)

    @cached_property
    def counts(self) -> Array:
        """The number of entries in each row."""
        counts = np.bincount(self.rows, minlength=self.size)
        for block in self.blocks:
            counts[block.rows] += block.counts()
        return counts

    def listed(self) -> "Rows":
        """The same rows, with their blocks written out as entries."""
        if not self.blocks:
            return self
        parts = [(self.rows, self.columns, self.values), *(b.entries() for b in self.blocks)]
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        return Rows(rows, columns, values, self.offset)

    def __getitem__(self, index: Array) -> "Rows":
        if len(index) == self.size and (index == np.arange(self.size)).all():
            return self
        if self.blocks:
            return self._with_whole_blocks(index) or self.listed()[index]
        counts = self.counts[index]
        starts = (self.counts.cumsum() - self.counts)[index]
        chosen = np.argsort(self.rows, kind="stable")[ranges(starts, counts)]
        rows = np.arange(len(index)).repeat(counts)
        return Rows(rows, self.columns[chosen], self.values[chosen], self.offset[index])

    def _with_whole_blocks(self, index: Array) -> "Rows | None":
        """The chosen rows, if none is repeated and each block is wholly in or out."""
        places = np.full(self.size, -1)
        places[index] = np.arange(len(index))
        moved = [block._replace(rows=places[block.rows]) for block in self.blocks]
        blocks = [block for block in moved if block.rows.max() >= 0]
        if np.count_nonzero(places >= 0) < len(index) or any(b.rows.min() < 0 for b in blocks):
            return None
        light = Rows(self.rows, self.columns, self.values, self.offset)[index]
        return Rows(light.rows, light.columns, light.values, light.offset, blocks)

    def only(self, mask: Array) -> "Rows":
        """Nothing but the entries in the mask."""
        return Rows(self.rows[mask], self.columns[mask], self.values[mask], np.zeros(self.size))

    def without(self, mask: Array) -> "Rows":
        """Everything but the entries in the mask."""
        kept = self.only(~mask)
        return Rows(kept.rows, kept.columns, kept.values, self.offset, self.blocks)

    def added_into(self, targets: Array, size: int) -> "Rows":
        """`size` rows, with row i of these added to row targets[i]."""
        flat, offset = self.listed(), np.bincount(targets, self.offset, size)
        return Rows(targets[flat.rows], flat.columns, flat.values, offset)

    def matrix(self, width: int) -> Any:
        """A CSC array, with repeats added up and no stored zeros."""
        shape = (self.size, width)
        parts = [compressed(self.rows, self.columns, self.values, shape)]
        parts += [block.compressed(shape) for block in self.blocks]
        while len(parts) > 1:  # Merging the two smallest keeps the work near one pass.
            parts.sort(key=lambda part: -part.nnz)
            parts.append(parts.pop() + parts.pop())
        return parts[0]


def compressed(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Any:
    """Entries as a CSC array, with repeats added up and no stored zeros."""
    index = np.int32 if max(*shape, len(values)) < 2**31 else np.int64
    if len(values) > _FEW_ENTRIES:
        matrix = sp.csc_array((values, (rows.astype(index), columns.astype(index))), shape)
        matrix.eliminate_zeros()
        return matrix
    keys = columns.astype(np.int64) * shape[0] + rows
    order = keys.argsort()
    keys, values = keys[order], values[order]
    if (repeated := keys[1:] == keys[:-1]).any():
        firsts = np.flatnonzero(np.append(True, ~repeated))
        keys, values = keys[firsts], np.add.reduceat(values, firsts)
    keys, values = keys[values != 0], values[values != 0]
    pointers = keys.searchsorted(np.arange(shape[1] + 1) * shape[0])
    places = (keys % shape[0]).astype(index), pointers.astype(index)
    return unchecked(sp.csc_array, values, *places, (int(shape[0]), int(shape[1])))


def _joined(parts: Sequence[Rows], rows: list[Array], offset: Array, blocks: list[Block]) -> Rows:
    columns = np.concatenate([part.columns for part in parts])
    values = np.concatenate([part.values for part in parts])
    return Rows(np.concatenate(rows), columns, values, offset, blocks)


def stacked(parts: Sequence[Rows]) -> Rows:
    """One part after another."""
    if len(parts) <= 1:
        return parts[0] if parts else Rows.constant(0.0, 0)
    rows, blocks, start = [], [], 0
    for part in parts:
        rows.append(part.rows + start if start else part.rows)
        blocks += [block._replace(rows=block.rows + start) for block in part.blocks]
        start += part.size
    return _joined(parts, rows, np.concatenate([part.offset for part in parts]), blocks)


def placed(parts: Sequence[tuple[Array, Rows]], size: int) -> Rows:
    """`size` rows, each part at its own positions and zero elsewhere."""
    offset, blocks = np.zeros(size), []
    for positions, part in parts:
        offset[positions] = part.offset
        blocks += [block._replace(rows=positions[block.rows]) for block in part.blocks]
    rows = [positions[part.rows] for positions, part in parts]
    return _joined([part for _, part in parts], rows, offset, blocks)
