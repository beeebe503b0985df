"""The one linear system behind both the polish and the repair of duals."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from talweg.arrays import Array, as_dense
from talweg.forms.entries import Entries
from talweg.linear.lengthy import decomposed, splu

_DENSE_SIZE = 200
#: With this much damping the matrix is quasi-definite enough for any order of pivots.
_STABLE = 1e-10


Solve = Callable[[Array], Array]


class Saddle:
    """Factors of [[P + d, C.T], [C, -S - d]], on the `free` coordinates.

    S is diagonal: zero on the first `hard` rows, which are equations, and one on the others, which
    add their squares to P. The small `damping` d keeps the matrix nonsingular. Each solve is then a
    proximal step, so repeating it converges to a solution near the start even when rows are
    dependent or the optimum is a face.
    """

    def __init__(self, quadratic: Any, rows: Any, hard: int, free: Array, damping: float) -> None:
        count, rows = len(free), rows[:, free]
        block = None if quadratic is None else quadratic[free][:, free]
        self._count, self._soft, size = count, None, count + hard
        self._padding = np.zeros(0)
        # The size of a SciPy array is its number of nonzeros.
        filled = 2 * rows.size + (0 if block is None else block.size)
        if size * max(size, rows.shape[0]) <= max(_DENSE_SIZE**2, 4 * filled):
            rows, matrix = as_dense(rows), np.zeros((size, size), order="F")
            if hard < len(rows):
                self._soft = rows[hard:]
                matrix[:count, :count] = self._soft.T @ self._soft
            if block is not None:
                matrix[:count, :count] += as_dense(block)
            matrix[count:, :count], matrix[:count, count:] = rows[:hard], rows[:hard].T
            diagonal = matrix.reshape(-1, order="F")[:: size + 1]
            diagonal[:count] += damping
            diagonal[count:] = -damping
            self._solve = _dense_factors(matrix)
            return

        if block is None and count == hard == rows.shape[0] and (vertex := _vertex_factors(rows)):
            self._solve = vertex
            return

        side, every = sp.coo_array(rows), np.arange(count + rows.shape[0])
        parts = [
            (np.where(every < count, damping, -damping - (every >= size)), every, every),
            (side.data, side.row + count, side.col),
            (side.data, side.col, side.row + count),
        ]
        if block is not None:
            block = sp.coo_array(block)
            parts.append((block.data, block.row, block.col))
        values, i, j = map(np.concatenate, zip(*parts, strict=True))
        sparse = sp.csc_array((values, (i, j)), (len(every), len(every)))
        self._padding = np.zeros(len(every) - size)
        self._solve = _bordered(sparse, pivoting=damping < _STABLE)

    def solve(self, top: Array, bottom: Array) -> tuple[Array, Array]:
        """`bottom` is for the hard rows. Returns the steps of the coordinates and of all rows."""
        answer = self._solve(np.concatenate((top, bottom, self._padding)))
        step, change = answer[: self._count], answer[self._count :]
        return step, change if self._soft is None else np.concatenate((change, self._soft @ step))


def _dense_factors(matrix: Array) -> Solve:
    if not len(matrix):
        return lambda right: right
    factors, pivots, _ = decomposed(lapack.dgetrf, matrix, overwrite_a=True)
    return lambda right: lapack.dgetrs(factors, pivots, right)[0]


def _sparse_factors(matrix: Any, pivoting: bool) -> Solve:
    try:
        if pivoting:
            return splu(matrix, "COLAMD", 0.1).solve
        return splu(matrix, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}).solve
    except RuntimeError:
        return lambda right: right * np.nan  # A zero pivot, as the dense factors would show it.


def _vertex_factors(rows: Any) -> Solve | None:
    """As many independent equations as coordinates need no damping, and half the matrix."""
    try:
        factors, count = splu(sp.csc_array(rows)), rows.shape[0]
    except RuntimeError:
        return None
    pivots = abs(factors.U.diagonal())
    if not pivots.min() > _STABLE * pivots.max():
        return None
    return lambda right: np.append(factors.solve(right[count:]), factors.solve(right[:count], "T"))


def _bordered(matrix: Any, pivoting: bool) -> Solve:
    """Leave the fullest rows to a dense Schur complement: they make SuperLU's ordering crawl."""
    size, counts = matrix.shape[0], np.diff(matrix.indptr)
    order = np.argsort(-counts, kind="stable")
    full = int(np.count_nonzero(counts[order] >= np.maximum(np.arange(size), 50)))
    if not 0 < full < size or full * size > 20 * matrix.nnz:
        return _sparse_factors(matrix, pivoting)
    border, inner = order[:full], np.sort(order[full:])
    inside = _sparse_factors(matrix[:, inner][inner], pivoting)
    edge = matrix[:, border].toarray()
    coupling = edge[inner]
    response = inside(coupling)
    outside = _dense_factors(edge[border] - coupling.T @ response)

    def solve(right: Array) -> Array:
        answer, first = np.empty(size), inside(right[inner])
        answer[border] = outside(right[border] - first @ coupling)
        answer[inner] = first - response @ answer[border]
        return answer

    return solve


class Combinations:
    """A sparse matrix whose rows combine the rows of another, built a batch of rows at a time."""

    def __init__(self, width: int) -> None:
        self.width, self.height = width, 0
        self._parts: list[tuple[Array, Array, Array]] = []

    def add(self, *terms: tuple[Array, Array | float]) -> Array:
        """New rows, the k-th having values[k] at places[k] for each term. Returns their numbers."""
        rows = np.arange(self.height, self.height + len(terms[0][0]))
        self.height += len(rows)
        for places, values in terms:
            self.put(rows, places, values)
        return rows

    def add_block(self, first: int, block: Array) -> None:
        """New rows that hold a dense block, from the place `first` on."""
        height, width = block.shape
        rows = np.arange(self.height, self.height + height).repeat(width)
        self.height += height
        self.put(rows, np.tile(np.arange(first, first + width), height), block.ravel())

    def put(self, rows: Array, places: Array, values: Array | float) -> None:
        filled = np.full(len(rows), values) if isinstance(values, float) else values
        self._parts.append((rows, places, filled))

    def operator(self) -> Any:
        rows, places, values = map(np.concatenate, zip(*self._parts, strict=True))
        return Entries(rows, places, values, (self.height, self.width)).operator()
