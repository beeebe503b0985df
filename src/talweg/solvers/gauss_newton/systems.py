"""Solve (curvature + a diagonal) @ step = force, on the coordinates that are free to move."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from talweg.arrays import EPSILON, Array
from talweg.forms.residuals import Linearised
from talweg.linear.lengthy import dpotrf
from talweg.linear.normal_equations import triangular_factor

Solve = Callable[[Array], Array]

#: A Cholesky pivot under this share of its diagonal entry has lost too many digits.
_WEAK_PIVOT = 1e-11
#: With unit columns, singular values under this are rounding error.
_NO_RANK = 64 * EPSILON
#: Wider Jacobians are damped a little instead of being decomposed.
_WIDEST_DECOMPOSED = 120


class System(ABC):
    """Half the Hessian of a quadratic model."""

    @abstractmethod
    def solver(self, shift: Array | None, free: Array | None) -> Solve | None:
        """None if the shifted matrix is not positive definite. `free` lists coordinates."""

    @abstractmethod
    def product(self, step: Array) -> Array: ...

    def energy(self, step: Array) -> float:
        return float(step.dot(self.product(step)))


class DenseSystem(System):
    def __init__(self, matrix: Array) -> None:
        self.matrix, self.diagonal = matrix, matrix.diagonal()

    def product(self, step: Array) -> Array:
        return self.matrix.dot(step)

    def solver(self, shift: Array | None, free: Array | None) -> Solve | None:
        if free is None:
            return self._solver(shift, None)
        solve = self._solver(shift, free) if len(free) else np.copy
        if solve is None:
            return None

        def padded(force: Array) -> Array:
            step = np.zeros(len(force))
            step[free] = solve(force[free])
            return step

        return padded

    def _solver(self, shift: Array | None, free: Array | None) -> Solve | None:
        matrix, diagonal = self.matrix, self.diagonal
        if shift is not None:
            matrix, diagonal = matrix.copy(), diagonal + shift
            matrix.ravel()[:: len(matrix) + 1] = diagonal
        if free is not None:
            matrix, diagonal = matrix.take(free, 0).take(free, 1), diagonal[free]
        factor, failed = dpotrf(matrix)
        if failed or not (factor.diagonal() ** 2 / diagonal).min() > _WEAK_PIVOT:
            return None
        return lambda force: lapack.dpotrs(factor, force)[0]


class DenseGram(DenseSystem):
    """J.T @ J. Where that has lost its digits, the steps come from a QR factorisation of J."""

    def __init__(self, linear: Linearised) -> None:
        self.matrix, self.diagonal, self.linear = linear.gram, linear.squares, linear

    def _solver(self, shift: Array | None, free: Array | None) -> Solve | None:
        if solve := super()._solver(shift, free):
            return solve
        diagonal = self.diagonal if shift is None else self.diagonal + shift
        if len(diagonal) > _WIDEST_DECOMPOSED:
            return super()._solver(floored(shift, diagonal, 4 * _WEAK_PIVOT), free)
        stacked = self._root if shift is None else np.vstack([self._root, np.diag(np.sqrt(shift))])
        lengths = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        if free is not None:
            stacked, lengths = stacked[:, free], lengths[free]
        _, singular, directions, failed = lapack.dgesvd(stacked / lengths, full_matrices=0)
        if failed:
            return None
        kept = singular > _NO_RANK * len(singular) ** 0.5
        half = directions[kept] / singular[kept, None] / lengths
        return lambda force: half.dot(force).dot(half)

    @cached_property
    def _root(self) -> Array:
        columns, weights = self.linear.columns, self.linear.weights
        if weights is not None:
            columns = columns * np.sqrt(weights)[:, None]
        return triangular_factor(columns.__getitem__, *columns.shape)

    def energy(self, step: Array) -> float:
        if "_root" not in vars(self):
            return super().energy(step)
        image = self._root.dot(step)
        return float(image.dot(image))


def floored(shift: Array | None, diagonal: Array, share: float = 1e-14) -> Array:
    """A shift that makes a semidefinite matrix safe to factor."""
    floor = np.where(diagonal > 0, share * diagonal, 1.0)
    return floor if shift is None else shift + floor
