"""A linear map made of others, each placed with its first entry at a row and a column."""

from functools import cached_property
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.linear.maps import Entries, LinearMap, Selection, assemble
from talweg.linear.matrices import Dense, Matrix

Piece = tuple[int, int, LinearMap]

#: Applying a piece with fewer entries takes longer to start than to do, so such pieces are merged.
_SMALL = 512
#: A batch is multiplied by a dense copy of a map with no more cells, or products, than this.
_FEW_CELLS, _FEW_PRODUCTS = 4096, 200_000


class Blocks(LinearMap):
    """Pieces that overlap add up. `apply` may return a view of its argument."""

    def __init__(self, pieces: list[Piece], shape: tuple[int, int]) -> None:
        self.shape = shape
        small = [piece for piece in pieces if piece[2].stored_size() < _SMALL]
        if len(small) > 1:
            large = [piece for piece in pieces if piece[2].stored_size() >= _SMALL]
            merged = assemble(small, shape).simplified()
            if type(merged) is Selection and np.all(merged.scale == 1):
                merged = Selection(shape[1], merged.index)
            pieces = [(0, 0, merged), *large]
        self.placed = pieces = list(map(_narrowed, pieces))
        self._spans = [
            (slice(row, row + linear.shape[0]), slice(column, column + linear.shape[1]), linear)
            for row, column, linear in pieces
        ]
        self._only = pieces[0][2] if len(pieces) == 1 and pieces[0][2].shape == shape else None

    def apply(self, x: Array) -> Array:
        if self._only is not None:
            return self._only.apply(x)
        total = np.zeros(self.shape[0])
        for rows, columns, linear in self._spans:
            total[rows] += linear.apply(x[columns])
        return total

    def adjoint(self, y: Array) -> Array:
        if self._only is not None:
            return self._only.adjoint(y)
        total = np.zeros(self.shape[1])
        for rows, columns, linear in self._spans:
            total[columns] += linear.adjoint(y[rows])
        return total

    def apply_to_rows(self, batch: Array) -> Array:
        if isinstance(self._only, Selection):
            index, scale = self._only.index, self._only.scale
            # Gathered in columns, each run of them is one piece of memory.
            chosen = batch if index is None else batch.T.take(index, axis=0).T
            return chosen if isinstance(scale, float) and scale == 1 else chosen * scale
        cells = self.shape[0] * self.shape[1]
        is_small = cells <= _FEW_CELLS or cells * len(batch) <= _FEW_PRODUCTS
        # A dense product would spread an infinity to the rows that do not depend on it.
        if is_small and np.isfinite(batch).all():
            return batch.dot(self._dense.T)
        if self.stored_size() > _FEW_CELLS**2:
            return np.array([self.apply(x) for x in batch])
        return (self._sparse @ batch.T).T

    def term_sizes(self, sizes: Array) -> Array:
        total = np.zeros(self.shape[0])
        for rows, columns, linear in self._spans:
            total[rows] += term_sizes(linear, sizes[columns])
        return total

    @cached_property
    def _entries(self) -> Entries:
        return assemble(self.placed, self.shape)

    @cached_property
    def _sparse(self) -> Any:
        return self._entries.matrix()

    @cached_property
    def _dense(self) -> Array:
        return self._sparse.toarray()

    def entries(self) -> Entries:
        return self._entries

    def matrix(self) -> Any:
        return self._sparse

    def stored_size(self) -> float:
        return sum(linear.stored_size() for _, _, linear in self.placed)


def _narrowed(piece: Piece) -> Piece:
    """A selection of consecutive entries needs no index."""
    row, column, linear = piece
    if (
        type(linear) is Selection
        and linear.index is not None
        and len(index := linear.index) >= _SMALL
    ):
        first = int(index[0])
        if index[-1] - first == len(index) - 1 and (np.diff(index) == 1).all():
            return row, column + first, Selection(len(index), None, linear.scale)
    return piece


def term_sizes(linear: LinearMap, sizes: Array) -> Array:
    """|linear| @ sizes; for a map known only by its action, |linear @ sizes|."""
    if type(linear) is Entries:
        return np.bincount(linear.rows, abs(linear.values) * sizes[linear.columns], linear.shape[0])
    if type(linear) is Dense and linear.shape[0] > (block := linear.row_block()):
        starts = range(0, linear.shape[0], block)
        return np.concatenate([abs(linear.rows(slice(i, i + block))) @ sizes for i in starts])
    return abs(linear.matrix()) @ sizes if isinstance(linear, Matrix) else abs(linear.apply(sizes))
