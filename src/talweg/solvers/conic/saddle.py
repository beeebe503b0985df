"""The one linear system behind both the polish and the repair of duals."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from talweg.arrays import Array
from talweg.forms.entries import Entries

_DENSE_SIZE = 200


def _dense(matrix: Any) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


class Saddle:
    """Factors of [[P + d, C.T], [C, -softness - d]], on the `free` coordinates.

    The small `damping` d keeps it nonsingular. Each solve is then a proximal step, so repeating it
    converges to a solution near the start even when rows are dependent or the optimum is a face.
    """

    def __init__(
        self, quadratic: Any, rows: Any, softness: Array | float, free: Array, damping: float
    ) -> None:
        self.count = count = len(free)
        size = count + rows.shape[0]
        diagonal = np.full(size, damping)
        diagonal[count:] = -damping - softness
        rows = rows[:, free]
        block = None if quadratic is None else quadratic[free][:, free]
        self._sparse = None
        # The size of a SciPy array is its number of nonzeros.
        filled = 2 * rows.size + (0 if block is None else block.size)
        if size <= _DENSE_SIZE or size * size <= 8 * filled:
            matrix = np.zeros((size, size), order="F")
            if block is not None:
                matrix[:count, :count] = _dense(block)
            matrix[count:, :count] = _dense(rows)
            matrix[:count, count:] = matrix[count:, :count].T
            matrix.flat[:: size + 1] += diagonal
            if size:
                self._factors = lapack.dgetrf(matrix, overwrite_a=True)[:2]
            return

        from scipy.sparse.linalg import splu

        side = sp.coo_array(rows)
        every = np.arange(size)
        parts = [
            (diagonal, every, every),
            (side.data, side.row + count, side.col),
            (side.data, side.col, side.row + count),
        ]
        if block is not None:
            block = sp.coo_array(block)
            parts.append((block.data, block.row, block.col))
        values, i, j = map(np.concatenate, zip(*parts, strict=True))
        matrix = sp.csc_array((values, (i, j)), (size, size))
        try:
            if damping >= 1e-10:  # Quasi-definite enough for any order of pivots.
                self._sparse = splu(matrix, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
            else:
                self._sparse = splu(matrix, "COLAMD", 0.1)
        except RuntimeError:
            raise np.linalg.LinAlgError("A pivot is zero.") from None

    def solve(self, top: Array, bottom: Array) -> tuple[Array, Array]:
        right = np.concatenate((top, bottom))
        if self._sparse is not None:
            right = self._sparse.solve(right)
        elif len(right):
            right = lapack.dgetrs(*self._factors, right)[0]
        return right[: self.count], right[self.count :]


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

    def put(self, rows: Array, places: Array, values: Array | float) -> None:
        filled = np.full(len(rows), values) if isinstance(values, float) else values
        self._parts.append((rows, places, filled))

    def operator(self) -> Any:
        rows, places, values = map(np.concatenate, zip(*self._parts, strict=True))
        return Entries(rows, places, values, (self.height, self.width)).operator()
