"""Functions of a matrix's singular values or eigenvalues."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from talweg.arrays import EPSILON, Array, PerEntry
from talweg.functions.base import Curvature, Facts, OfArray, Sign, Slope, convex
from talweg.linear.lengthy import decomposed


@dataclass(frozen=True)
class OfMatrix(OfArray):
    """Its derivatives are those of a sum over the eigenvalues of a symmetric matrix.

    For singular values that matrix is [[0, X], [X.T, 0]], which has them with both signs.
    """

    shape: tuple[int, int]
    of_singular_values: ClassVar[bool] = True

    def eigenvalue_derivatives(self, eigenvalues: Array) -> tuple[Array, PerEntry]:
        """The first and second derivatives with respect to each, in increasing order."""
        return np.zeros(len(eigenvalues)), 0.0

    def _symmetric(self, u: Array) -> Array:
        matrix, (rows, columns) = u.reshape(self.shape), self.shape
        if self.of_singular_values:
            return np.block(
                [[np.zeros((rows, rows)), matrix], [matrix.T, np.zeros((columns,) * 2)]]
            )
        return (matrix + matrix.T) / 2

    def _flat(self, symmetric: Array) -> Array:
        """The adjoint of `_symmetric`."""
        rows = self.shape[0]
        return (2 * symmetric[:rows, rows:] if self.of_singular_values else symmetric).ravel()

    def derivatives(self, u: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The gradient, and multiplication by the Hessian."""
        values, vectors = decomposed(np.linalg.eigh, self._symmetric(u))
        rounding = len(values) * EPSILON * abs(values).max()
        if self.of_singular_values:
            values[abs(values) <= rounding] = 0.0
        first, second = self.eigenvalue_derivatives(values)
        gaps = values[:, None] - values
        close = abs(gaps) <= 1e-8 * abs(values)
        divided = np.where(close, second, (first[:, None] - first) / np.where(close, 1.0, gaps))

        def product(direction: Array) -> Array:
            turned = vectors.T @ self._symmetric(direction) @ vectors
            return self._flat(vectors @ (divided * turned) @ vectors.T)

        return self._flat(vectors * first @ vectors.T), product


def _of_largest(eigenvalues: Array) -> tuple[Array, PerEntry]:
    return np.eye(1, len(eigenvalues), len(eigenvalues) - 1)[0], 0.0


class NuclearNorm(OfMatrix):
    name = "nuclear_norm"
    facts = convex(Slope.UNKNOWN, smooth=False)

    def value(self, u: Array) -> float:
        return float(np.linalg.norm(u.reshape(self.shape), "nuc"))

    def eigenvalue_derivatives(self, eigenvalues: Array) -> tuple[Array, PerEntry]:
        return np.sign(eigenvalues) / 2, 0.0


class SpectralNorm(OfMatrix):
    name = "spectral norm"
    facts = convex(Slope.UNKNOWN, smooth=False)

    def value(self, u: Array) -> float:
        return float(np.linalg.norm(u.reshape(self.shape), 2))

    def eigenvalue_derivatives(self, eigenvalues: Array) -> tuple[Array, PerEntry]:
        return _of_largest(eigenvalues)


class Rank(OfMatrix):
    name = "rank"
    facts = Facts(sign=Sign.NONNEGATIVE, smooth=False)

    def value(self, u: Array) -> float:
        return float(np.linalg.matrix_rank(u.reshape(self.shape)))


class LogDet(OfMatrix):
    """Defined for symmetric positive definite matrices."""

    name = "log_det"
    facts = Facts(Curvature.CONCAVE)
    of_singular_values = False

    def value(self, u: Array) -> float:
        matrix = u.reshape(self.shape)
        eigenvalues = np.linalg.eigvalsh((matrix + matrix.T) / 2)
        return float(np.log(eigenvalues).sum()) if eigenvalues[0] > 0 else -np.inf

    def eigenvalue_derivatives(self, eigenvalues: Array) -> tuple[Array, PerEntry]:
        return 1 / eigenvalues, -1 / eigenvalues**2


class LambdaMax(OfMatrix):
    """The largest eigenvalue. Defined for symmetric matrices."""

    name = "lambda_max"
    facts = convex(Slope.UNKNOWN, Sign.UNKNOWN, smooth=False)
    of_singular_values = False

    def value(self, u: Array) -> float:
        matrix = u.reshape(self.shape)
        return float(np.linalg.eigvalsh((matrix + matrix.T) / 2)[-1])

    def eigenvalue_derivatives(self, eigenvalues: Array) -> tuple[Array, PerEntry]:
        return _of_largest(eigenvalues)
