"""Linear maps between flat vectors, and the light explicit ones that indexing and sums make."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, PerEntry, pick, spread

_LONG = 2000
#: From this many entries, writing out a vector of equal weights costs more than it simplifies.
VERY_LONG = 2**19


class LinearMap(ABC):
    """A matrix of the given `shape`, known by its action."""

    shape: tuple[int, int]
    #: How many maps one application runs.
    pieces = 1

    @abstractmethod
    def apply(self, x: Array) -> Array:
        """M @ x."""

    @abstractmethod
    def adjoint(self, y: Array) -> Array:
        """M.T @ y."""

    def matrix(self) -> Any:
        """The map written out, as a NumPy array or a SciPy sparse array."""
        rows, columns = self.shape
        if rows < columns:
            return np.array([self.adjoint(np.eye(1, rows, i)[0]) for i in range(rows)])
        return np.array([self.apply(np.eye(1, columns, j)[0]) for j in range(columns)]).T

    def entries(self) -> "Entries":
        """The map written out, as a list of entries."""
        matrix = self.matrix()
        if isinstance(matrix, np.ndarray):
            rows, columns = matrix.nonzero()
            return Entries(rows, columns, matrix[rows, columns].astype(float), self.shape)
        listed = matrix.tocsr().tocoo()
        rows, columns = listed.row.astype(np.intp), listed.col.astype(np.intp)
        return Entries(rows, columns, listed.data.astype(float), self.shape)

    def stored_size(self) -> float:
        """About how many entries `matrix()` holds."""
        return float(self.shape[0]) * self.shape[1]


class Selection(LinearMap):
    """y = scale * x[index]: indexing, broadcasting and scaling. No index means all of x."""

    def __init__(self, columns: int, index: Array | None = None, scale: PerEntry = 1.0) -> None:
        self.shape = (columns if index is None else len(index), columns)
        self.index = index
        self.scale = scale
        self.is_identity = index is None and isinstance(scale, float) and scale == 1.0

    def positions(self) -> Array:
        return np.arange(self.shape[1]) if self.index is None else self.index

    def apply(self, x: Array) -> Array:
        if self.index is not None and is_repeated(self.index) and x.ndim == 1:
            return spread(self.scale * x[self.index[0]], self.shape[0])
        chosen = x if self.index is None else x[self.index]
        return chosen if isinstance(self.scale, float) and self.scale == 1 else self.scale * chosen

    def adjoint(self, y: Array) -> Array:
        if self.index is None:
            return self.scale * y
        is_plain = isinstance(self.scale, float) and self.scale == 1
        return np.bincount(self.index, y if is_plain else self.scale * y, self.shape[1])

    def matrix(self) -> Any:
        return self.entries().matrix()

    def entries(self) -> "Entries":
        rows = self.shape[0]
        return Entries(np.arange(rows), self.positions(), spread(self.scale, rows), self.shape)

    def stored_size(self) -> float:
        return self.shape[0]


def repeated(value: Any, count: int) -> Array:
    """One value, `count` times over. A long one takes no memory, and `is_repeated` knows it."""
    return np.broadcast_to(value, count) if count > _LONG else np.full(count, value)


def is_repeated(index: Array) -> bool:
    return len(index) > _LONG and not index.strides[0]


class Entries(LinearMap):
    """A list of entries; repeats add up. Far cheaper to make than a SciPy sparse array."""

    def __init__(self, rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> None:
        self.rows, self.columns, self.values, self.shape = rows, columns, values, shape

    @cached_property
    def _listed(self) -> tuple[Any, Any] | None:
        """SciPy's map and its adjoint, which need no temporaries, if there are enough entries."""
        if len(self.values) < 10 * _LONG or min(self.shape) == 1:
            return None
        listed = sp.coo_array((self.values, (self.rows, self.columns)), self.shape, dtype=float)
        return listed, listed.T

    def apply(self, x: Array) -> Array:
        if self._listed and x.ndim == 1:
            return self._listed[0] @ x
        sums = np.bincount(self.rows, self.values * x[self.columns], self.shape[0])
        return sums.astype(float, copy=False)

    def adjoint(self, y: Array) -> Array:
        if self._listed and y.ndim == 1:
            return self._listed[1] @ y
        sums = np.bincount(self.columns, self.values * y[self.rows], self.shape[1])
        return sums.astype(float, copy=False)

    def matrix(self) -> Any:
        return sp.csr_array((self.values, (self.rows, self.columns)), shape=self.shape)

    def entries(self) -> "Entries":
        return self

    def stored_size(self) -> float:
        return len(self.values)

    @cached_property
    def _by_row(self) -> tuple[Array, Array, Array]:
        counts = np.bincount(self.rows, minlength=self.shape[0])
        return np.argsort(self.rows, kind="stable"), np.cumsum(counts) - counts, counts

    def after(self, outer: "Selection | Entries") -> "Entries":
        """The product outer @ self, at a cost proportional to its entries."""
        shape = (outer.shape[0], self.shape[1])
        if isinstance(outer, Selection) and outer.index is None:
            values = self.values * pick(outer.scale, self.rows)
            return Entries(self.rows, self.columns, values, shape)
        outer = outer.entries()
        order, starts, counts = self._by_row
        repeats = counts[outer.columns]
        chosen = order[ranges(starts[outer.columns], repeats)]
        values = outer.values.repeat(repeats) * self.values[chosen]
        return Entries(outer.rows.repeat(repeats), self.columns[chosen], values, shape)

    def simplified(self) -> "Selection | Entries":
        """The same map as a `Selection` if it is one, or with repeats added up if they abound."""
        count, (rows, columns) = len(self.values), self.shape
        if count == rows and (count == 1 or (self.rows == np.arange(rows)).all()):
            return Selection(columns, self.columns, self.values)
        return self if count <= rows * columns else LinearMap.entries(self)


def ranges(starts: Array, lengths: Array) -> Array:
    """The concatenation of range(start, start + length) for each pair."""
    ends = lengths.cumsum()
    return (starts - ends + lengths).repeat(lengths) + np.arange(ends[-1] if len(ends) else 0)


def assemble(blocks: list[tuple[int, int, LinearMap]], shape: tuple[int, int]) -> Entries:
    """The sum of maps, each placed with its first entry at (row, column)."""
    if not blocks:
        return Entries(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0), shape)
    listed = [block.entries() for _, _, block in blocks]
    counts = [len(entries.values) for entries in listed]
    if len(blocks) == 1:
        (row, column, _), (only,) = blocks[0], listed
        return Entries(only.rows + row, only.columns + column, only.values, shape)
    rows = np.concatenate([entries.rows for entries in listed], dtype=np.intp)
    columns = np.concatenate([entries.columns for entries in listed], dtype=np.intp)
    for side, positions in enumerate((rows, columns)):
        if any(corners := [block[side] for block in blocks]):
            positions += np.array(corners).repeat(counts)
    return Entries(rows, columns, np.concatenate([entries.values for entries in listed]), shape)
