"""The symmetric matrix [[H, J.T], [J, 0]] plus a diagonal, stored and factored dense or sparse."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from talweg.arrays import Array
from talweg.linear.compressed import transposed, unchecked
from talweg.linear.ldl import SparseLDL
from talweg.linear.lengthy import splu

#: Up to this order LAPACK wins whatever the pattern; above it, from this share of nonzeros.
_SMALL, _FULL = 120, 0.15
#: A band is factored as one if it stores at most this many times the matrix's entries.
_BAND_WASTE = 20

Solve = Callable[[Array], Array]


def is_dense(hessian: Any, jacobian: Any) -> bool:
    order = sum(jacobian.shape)
    return bool(order <= _SMALL or hessian.size + 2 * jacobian.size >= _FULL * order**2)


class DenseSaddle:
    """Factored with Bunch and Kaufman's pivoting. Row 0 of each Jacobian is left out."""

    #: What must be added to the diagonal of the variables, and taken from that of the rows.
    regularisation = 0.0, 1e-11

    def __init__(self, jacobian: Any) -> None:
        self.variables, order = jacobian.shape[1], sum(jacobian.shape) - 1
        self.matrix = np.zeros((order, order))
        self._work = int(lapack.dsytrf_lwork(order)[0])

    def fill(self, hessian: Any, jacobian: Any, scales: Array) -> None:
        matrix, count = self.matrix, self.variables
        if hessian is None:
            matrix[:count, :count] = 0.0
        else:
            matrix[:count, :count] = hessian if type(hessian) is np.ndarray else hessian.toarray()
        rows = (jacobian if type(jacobian) is np.ndarray else jacobian.toarray())[1:]
        matrix[count:, :count], matrix[:count, count:] = rows, rows.T
        matrix *= scales
        matrix *= scales[:, None]

    def factor(self, diagonal: Array, regularised: Array) -> int:
        """Factor with the `regularised` diagonal; count negative eigenvalues, -1 if singular."""
        entries = self.matrix.reshape(-1)[:: len(diagonal) + 1]
        entries[:] = regularised
        self._factor, self._pivots, singular = lapack.dsytrf(self.matrix.T, lwork=self._work)
        entries[:] = diagonal
        if singular:
            return -1
        # Each pivot of two rows has one eigenvalue of each sign.
        single = self._pivots > 0
        paired = len(single) - np.count_nonzero(single)
        return int(paired // 2 + np.count_nonzero(single & (self._factor.diagonal() < 0)))

    def solve(self, side: Array) -> Array:
        return lapack.dsytrs(self._factor, self._pivots, side)[0]

    def times(self, vector: Array) -> Array:
        return self.matrix @ vector

    def pivoted(self, shift: Array) -> Solve | None:
        return None


class SparseSaddle:
    """Factored by qdldl, which orders the pattern once and never pivots.

    That needs a diagonal without zeros. Rounding errors grow as the product of the two
    regularisations shrinks, so only their ratio is free. A chain of rows is ill-conditioned in
    proportion to its length, so the rows get less as they grow many.
    """

    def __init__(self, hessian: Any, jacobian: Any) -> None:
        count, rows = jacobian.shape[1], jacobian.shape[0] - 1
        balance = float(np.clip(rows / 30, 1.0, 1e3))
        self.regularisation = 2e-8 * balance, 2e-8 / balance
        starts, columns = _pattern(hessian)
        owners = np.arange(count).repeat(np.diff(starts))
        self._lower = np.flatnonzero(columns <= owners)
        row_starts, row_columns = _pattern(jacobian)
        self._skipped = row_starts[1]
        # The rows of the lower triangle, each ending at the diagonal, are the upper one's columns.
        lengths = np.append(
            np.bincount(owners[self._lower], minlength=count), np.diff(row_starts)[1:] + 1
        )
        ends = lengths.cumsum()
        self._diagonal, self._owners = ends - 1, np.arange(count + rows).repeat(lengths)
        self._indices = self._owners.copy()
        self._indices[: len(self._lower)] = columns[self._lower]
        self._coupling = np.flatnonzero(self._indices >= count)
        self._coupling = np.delete(self._coupling, self._diagonal[count:] - len(self._lower))
        self._indices[self._coupling] = row_columns[self._skipped :]
        parts = np.zeros(ends[-1]), self._indices, np.append(0, ends)
        self.upper = unchecked(sp.csc_matrix, *parts, (count + rows, count + rows))
        self._transposed = transposed(self.upper)
        self._factors: Any = None
        self._band: tuple[Array, int] | None = None

    def fill(self, hessian: Any, jacobian: Any, scales: Array) -> None:
        data = self.upper.data
        data[: len(self._lower)] = 0.0 if hessian is None else _stored(hessian).take(self._lower)
        data[self._coupling] = _stored(jacobian)[self._skipped :]
        data *= scales.take(self._indices)
        data *= scales.take(self._owners)

    def factor(self, diagonal: Array, regularised: Array) -> int:
        data, self._entries = self.upper.data, diagonal
        data[self._diagonal] = regularised
        try:
            if self._factors is None:
                self._factors = SparseLDL(self.upper)
            else:
                self._factors.refactor(self.upper)
        except np.linalg.LinAlgError:
            return -1
        finally:
            data[self._diagonal] = 0.0
        return self._factors.negatives()

    def solve(self, side: Array) -> Array:
        return self._factors.solve(side)

    def times(self, vector: Array) -> Array:
        return self.upper @ vector + self._transposed @ vector + self._entries * vector

    def pivoted(self, shift: Array) -> Solve | None:
        """An LU factorisation with pivoting: slower and blind to inertia, but stable as it is."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        if self._band is None:
            pattern = sp.csr_array((np.ones(self.upper.nnz), self.upper.indices, self.upper.indptr))
            position = np.argsort(reverse_cuthill_mckee(pattern))
            self._band = position, int(abs(position[self._indices] - position[self._owners]).max())
        position, width = self._band
        if (3 * width + 1) * len(shift) <= _BAND_WASTE * self.upper.nnz:
            return self._banded(position, width, self._entries + shift)
        whole = sp.csc_array(self.upper + self._transposed + sp.diags_array(self._entries + shift))
        # A long row would fill the factors if it became a pivot early, so it is made to look small.
        weights = np.where(np.diff(whole.indptr) > 10 * len(shift) ** 0.5, 2.0**-30, 1.0)
        whole.data *= weights[whole.indices]
        try:
            factors = splu(whole, diag_pivot_thresh=0.1)
        except RuntimeError:
            return None
        return lambda side: factors.solve(weights * side)

    def _banded(self, position: Array, width: int, diagonal: Array) -> Solve | None:
        rows, columns = position[self._indices], position[self._owners]
        band = np.zeros((3 * width + 1, len(position)), order="F")
        band[2 * width + rows - columns, columns] = self.upper.data
        band[2 * width + columns - rows, rows] = self.upper.data
        band[2 * width, position] = diagonal
        band, pivots, singular = lapack.dgbtrf(band, width, width, overwrite_ab=True)

        def solve(side: Array) -> Array:
            ordered = np.empty_like(side)
            ordered[position] = side
            return lapack.dgbtrs(band, width, width, ordered, pivots)[0][position]

        return None if singular else solve


def _pattern(matrix: Any) -> tuple[Array, Array]:
    if sp.issparse(matrix):
        return matrix.indptr, matrix.indices
    rows, columns = matrix.shape
    return np.arange(rows + 1) * columns, np.tile(np.arange(columns), rows)


def _stored(matrix: Any) -> Array:
    return matrix.ravel() if type(matrix) is np.ndarray else matrix.data
