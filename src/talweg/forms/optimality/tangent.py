"""The linear algebra of the constraints that hold with equality, some of which may be redundant."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr, solve_triangular

from talweg.arrays import Array, PerEntry
from talweg.linear.compressed import by_row, owners_of, transposed, unchecked, with_entries
from talweg.linear.ldl import SparseLDL
from talweg.linear.lengthy import decomposed


def scaled(matrix: Any, rows: Array, columns: Array) -> Any:
    """diag(rows) @ matrix @ diag(columns), for a dense or CSR matrix."""
    if isinstance(matrix, np.ndarray):
        return matrix * columns * rows[:, None]
    data = matrix.data * columns.take(matrix.indices)
    data *= rows.repeat(matrix.indptr[1:] - matrix.indptr[:-1])
    return with_entries(matrix, data)


def largest(matrix: Any, axis: int) -> Array:
    """The largest magnitude in each column (axis 0) or row (axis 1)."""
    if isinstance(matrix, np.ndarray):
        return abs(matrix).max(axis=axis, initial=0.0)
    if axis:
        return by_row(np.maximum, matrix, abs(matrix.data))
    found = np.zeros(matrix.shape[1])
    np.maximum.at(found, matrix.indices, abs(matrix.data))
    return found


def reciprocal(sizes: Array) -> Array:
    """1 / sizes, and 1 where there is nothing to scale."""
    return 1 / np.where(sizes > 1e-300, sizes, 1.0)


class Saddle:
    """Solves [[top, rows'], [rows, 0]] by refining on the factors of a regularised matrix.

    The diagonal of `top` is given apart, and no `top` stands for one that has nothing else.
    """

    def __init__(self, diagonal: Array, top: Any, rows: Any) -> None:
        count, size = rows.shape
        self.size, self.count = size, count
        # The rows of the lower triangle, each ending at the diagonal, are the upper one's columns.
        owners, columns, values = size + owners_of(rows), rows.indices, rows.data
        if top is not None:
            owners = np.concatenate([owners_of(top), owners])
            columns, values = np.append(top.indices, columns), np.append(top.data, values)
        kept = np.flatnonzero((columns < owners) & (values != 0))
        owners = owners[kept]
        ends = (np.bincount(owners, minlength=size + count) + 1).cumsum()
        places, last = np.arange(len(kept)) + owners, ends - 1
        indices, data = np.empty(ends[-1], int), np.empty(ends[-1])
        indices[places], indices[last] = columns[kept], np.arange(size + count)
        self._diagonal = np.concatenate([diagonal, np.zeros(count)])
        data[places] = values[kept]
        self._upper = unchecked(
            sp.csc_matrix, data, indices, np.append(0, ends), (len(ends), len(ends))
        )
        self._lower, self._last = transposed(self._upper), last
        self._factors: Any = None

    def factorise(self, shift: PerEntry, slack: float) -> SparseLDL:
        """A later call keeps the first one's ordering."""
        data, regularised = self._upper.data, self._diagonal.copy()
        regularised[: self.size] += shift
        regularised[self.size :] = -slack
        data[self._last] = regularised
        if self._factors is None:
            self._factors = SparseLDL(self._upper)
        else:
            self._factors.refactor(self._upper)
        data[self._last] = 0.0
        return self._factors

    def _times(self, vector: Array) -> Array:
        return self._upper @ vector + self._lower @ vector + self._diagonal * vector

    def solve(self, top: Array | None, bottom: Array | None, passes: int = 3) -> Array:
        target = np.zeros(self.size + self.count)
        target[: self.size] = 0.0 if top is None else top
        target[self.size :] = 0.0 if bottom is None else bottom
        solution = self._factors.solve(target)
        for _ in range(passes):
            correction = self._factors.solve(target - self._times(solution))
            solution += correction
            if abs(correction).max() <= 1e-10 * abs(solution).max():
                break
        return solution


class Tangent:
    """Least-squares solves with a Jacobian. A coordinate whose length is zero is held."""

    def __init__(
        self, jacobian: Any, lengths: Array, precision: float, sizes: PerEntry = 0.0
    ) -> None:
        """A row is dropped if what is left of it is mere rounding in terms of these `sizes`."""
        self.lengths, self.count = lengths, jacobian.shape[0]
        rows = scaled(jacobian, np.ones(self.count), lengths)
        peaks = largest(rows, 1)
        self.row_scales = reciprocal(peaks) * (peaks >= 1e-14 * sizes)
        #: The Jacobian with columns in units of `lengths`, and rows of size one.
        self.rows = scaled(rows, self.row_scales, np.ones(len(lengths)))
        self._saddle = None
        if isinstance(jacobian, np.ndarray):
            left, values, right = decomposed(np.linalg.svd, self.rows, full_matrices=False)
            rank = np.count_nonzero(values > max(1e-10, 100 * precision))
            self._span = right[:rank] * (lengths > 0)
            self._inverse = (self._span.T / values[:rank]) @ left[:, :rank].T
        else:
            self._saddle = Saddle(np.ones(len(lengths)), None, self.rows)
            self._saddle.factorise(0.0, 1e-12)

    def restoring(self, values: Array) -> Array:
        """The shortest step that changes the rows by -values."""
        target = -values * self.row_scales
        if self._saddle is None:
            return self.lengths * (self._inverse @ target)
        return self.lengths * self._saddle.solve(None, target)[: len(self.lengths)]

    def multipliers(self, gradient: Array) -> Array:
        """The shortest multipliers that cancel as much of `gradient` as can be."""
        target = -gradient * self.lengths
        if self._saddle is None:
            return self.row_scales * (target @ self._inverse)
        return self.row_scales * self._saddle.solve(target, None)[len(self.lengths) :]

    def project(self, vector: Array) -> Array:
        """The nearest vector that changes no row. Both are in units of `lengths`."""
        if self._saddle is None:
            return vector - (self._span @ vector) @ self._span
        return self._saddle.solve(vector, None)[: len(self.lengths)]

    def basis(self) -> Array:
        """Columns that span the steps which change no row, for a dense Jacobian.

        Each moves one coordinate and those that must follow it: a rotated basis would mix a
        coordinate that the objective barely feels with others that hide it.
        """
        free, rank = np.flatnonzero(self.lengths), len(self._span)
        basis = np.zeros((len(self.lengths), len(free) - rank))
        if rank and basis.size:
            triangle, order = qr(self._span[:, free], mode="r", pivoting=True, check_finite=False)
            following = solve_triangular(triangle[:, :rank], triangle[:, rank:], check_finite=False)
            free = free[order]
            basis[free[:rank]] = np.where(abs(following) > 1e-14, -following, 0.0)
        basis[free[rank:], np.arange(basis.shape[1])] = 1.0
        return basis * self.lengths[:, None]
