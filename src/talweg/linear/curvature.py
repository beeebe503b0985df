"""The Gram matrix of rows that come in parts: added up, or kept as a triangular factor."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg as la

from talweg.arrays import EPSILON, Array, PerEntry, spread
from talweg.linear.design import Design
from talweg.linear.matrices import Dense, Matrix
from talweg.linear.normal_equations import cholesky, triangular_factor, weighted_rows
from talweg.linear.outputs import PerOutput

#: Under this share of the largest, an eigenvalue of a Gram matrix may be only rounding error.
_FAINT = 1e-13
#: Up to this many columns are multiplied with the main matrix, rather than joined to a copy of it.
_BORDER = 8
#: Up to this width, and from this many entries, a compiled loop is faster than BLAS.
_NARROW, _COMPILED_ENTRIES = 128, 2**17


class Root(NamedTuple):
    """`factor`.T @ `factor` is a Gram matrix, less the directions that rounding error hides."""

    factor: Array
    #: The transpose of a generalised inverse of `factor`, or None if that is triangular.
    inverse: Array | None = None

    @property
    def full_rank(self) -> bool:
        return len(self.factor) == self.factor.shape[1]

    def residual(self, gradient: Array) -> Array:
        """The r with factor.T @ r == gradient."""
        if self.inverse is not None:
            return self.inverse @ gradient
        return np.asarray(la.solve_triangular(self.factor, gradient, trans="T", check_finite=False))

    def solve(self, gradient: Array) -> Array:
        if self.inverse is not None:
            return self.residual(gradient) @ self.inverse
        return np.asarray(la.cho_solve((self.factor, False), gradient, check_finite=False))


class Curvature(NamedTuple):
    """A.T @ diag(weights) @ A. If `is_factor`, `matrix` is a factor of it instead.

    A factor costs several times as much, and does not square the condition number.
    """

    matrix: Array
    is_factor: bool
    rows: int

    @staticmethod
    def of(design: Design, weights: Any, is_factor: bool) -> "Curvature":
        if not is_factor:
            return Curvature(_gram(design, weights), False, design.count)
        factor = triangular_factor(weighted_rows(design, weights), design.count, design.width)
        return Curvature(factor, True, design.count)

    def merged(self, other: "Curvature") -> "Curvature":
        if self.is_factor:
            matrix = upper_factor(np.vstack([self.matrix, other.matrix]))
        else:
            matrix = self.matrix + other.matrix
        return Curvature(matrix, self.is_factor, self.rows + other.rows)

    def with_rows(self, rows: Array) -> "Curvature":
        return self.merged(Curvature(rows if self.is_factor else rows.T @ rows, self.is_factor, 0))

    def select(self, columns: Array) -> "Curvature":
        matrix = self.matrix[:, columns]
        return self._replace(matrix=matrix if self.is_factor else matrix[columns])

    def apply(self, x: Array) -> Array:
        return self.matrix @ x @ self.matrix if self.is_factor else self.matrix @ x

    def lengths(self) -> Array:
        if self.is_factor:
            return np.asarray(np.linalg.norm(self.matrix, axis=0))
        return np.asarray(np.sqrt(np.maximum(self.matrix.diagonal(), 0.0)))

    def root(self, ridge: Array | None = None, blur: PerEntry = 0.0) -> Root:
        """With a ridge added. `blur` is the error that each column of a factor had beforehand."""
        if ridge is not None and ridge.any():
            if self.is_factor:
                return self.with_rows(np.diag(np.sqrt(ridge))).root()
            return self._replace(matrix=self.matrix + np.diag(ridge)).root()
        lengths = self.lengths()
        if not self.is_factor:
            with suppress(la.LinAlgError):
                return Root(cholesky(self.matrix, 0.1 / _FAINT)[0])
        present = lengths > 0
        if not present.any():
            return Root(*np.zeros((2, 0, len(lengths))))
        if self.is_factor:
            # On data with few distinct values, QR's errors add up over a block's rows.
            share = EPSILON * (8 + 2 * len(lengths) ** 0.5 + min(self.rows, 2**16) / 4)
            units = np.where(present, share * lengths + blur, 1.0)
            _, values, basis = la.svd(self.matrix / units, full_matrices=False, check_finite=False)
            kept = values > max(1.0, share * values[0])
        else:
            units = np.where(present, lengths, 1.0)
            squares, vectors = la.eigh(self.matrix / units / units[:, None], check_finite=False)
            values, basis, kept = np.sqrt(abs(squares)), vectors.T, squares > _FAINT * squares[-1]
        values, basis = values[kept, None], basis[kept] * present
        return Root(values * basis * units, basis / values / units)


def upper_factor(rows: Array) -> Array:
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _main_gram(matrix: Matrix, weights: Any) -> Array:
    count, width = matrix.shape
    is_worth_compiling = width <= _NARROW and count * width >= _COMPILED_ENTRIES
    if is_worth_compiling and isinstance(matrix, Dense) and isinstance(weights, np.ndarray):
        from talweg.kernels.gram import weighted_gram

        return weighted_gram(matrix.matrix(), weights)
    return matrix.gram(weights)


def _gram(design: Design, weights: Any) -> Array:
    main, *others = design.blocks
    width = main.shape[1]
    if isinstance(main, PerOutput) or design.features - width > _BORDER:
        main, others, width = design.matrix(), [], design.features
    gram = np.empty((design.width, design.width))
    gram[:width, :width] = _main_gram(main, weights)
    if width < design.width:
        ones = np.ones((int(design.intercept), design.count))
        border = np.vstack([*(block.rows(slice(None)).T for block in others), ones])
        weighted = border * spread(weights, design.count)
        gram[width:, :width] = [main.adjoint(column) for column in weighted]
        gram[:width, width:] = gram[width:, :width].T
        gram[width:, width:] = weighted @ border.T
    return gram
