"""The linear algebra of the constraints that hold with equality, some of which may be redundant."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr, solve_triangular

from talweg.arrays import Array, PerEntry
from talweg.linear.ldl import SparseLDL


def scaled(matrix: Any, rows: Array, columns: Array) -> Any:
    """diag(rows) @ matrix @ diag(columns), for a dense or CSR matrix."""
    if isinstance(matrix, np.ndarray):
        return matrix * columns * rows[:, None]
    data = matrix.data * columns[matrix.indices] * np.repeat(rows, np.diff(matrix.indptr))
    return sp.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def largest(matrix: Any, axis: int) -> Array:
    """The largest magnitude in each column (axis 0) or row (axis 1)."""
    if isinstance(matrix, np.ndarray):
        return abs(matrix).max(axis=axis, initial=0.0)
    if not matrix.nnz:
        return np.zeros(matrix.shape[1 - axis])
    return abs(matrix).max(axis=axis).toarray().ravel()


def reciprocal(sizes: Array) -> Array:
    """1 / sizes, and 1 where there is nothing to scale."""
    return 1 / np.where(sizes > 1e-300, sizes, 1.0)


class Saddle:
    """Solves [[top, rows'], [rows, 0]] by refining on the factors of a regularised matrix."""

    def __init__(self, top: Any, rows: Any, shift: PerEntry, slack: float) -> None:
        count, size = rows.shape
        self.size, self.count = size, count
        self.matrix = sp.block_array([[top, rows.T], [rows, None]], format="csr") if count else top
        diagonal = np.concatenate([np.full(size, shift), np.full(count, -slack)])
        self.factors = SparseLDL(sp.triu(self.matrix + sp.diags_array(diagonal), format="csc"))

    def solve(self, top: Array | None, bottom: Array | None, passes: int = 3) -> Array:
        target = np.zeros(self.size + self.count)
        target[: self.size] = 0.0 if top is None else top
        target[self.size :] = 0.0 if bottom is None else bottom
        solution = self.factors.solve(target)
        for _ in range(passes):
            correction = self.factors.solve(target - self.matrix @ solution)
            solution += correction
            if abs(correction).max() <= 1e-10 * abs(solution).max():
                break
        return solution


class Tangent:
    """Least-squares solves with a Jacobian. A coordinate whose length is zero is held."""

    def __init__(self, jacobian: Any, lengths: Array, precision: float) -> None:
        self.lengths, self.count = lengths, jacobian.shape[0]
        rows = scaled(jacobian, np.ones(self.count), lengths)
        self.row_scales = reciprocal(largest(rows, 1))
        #: The Jacobian with columns in units of `lengths`, and rows of size one.
        self.rows = scaled(rows, self.row_scales, np.ones(len(lengths)))
        self._saddle = None
        if isinstance(jacobian, np.ndarray):
            left, values, right = np.linalg.svd(self.rows, full_matrices=False)
            rank = np.count_nonzero(values > max(1e-10, 100 * precision))
            self._span = right[:rank] * (lengths > 0)
            self._inverse = (self._span.T / values[:rank]) @ left[:, :rank].T
        else:
            self._saddle = Saddle(sp.eye_array(len(lengths), format="csr"), self.rows, 0.0, 1e-12)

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
