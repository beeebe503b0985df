"""A twice differentiable function, as the solvers see it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.arrays import EPSILON, Array


class Evaluation(ABC):
    """A function at one point. Derivatives are computed on request.

    Outside the function's domain, values and derivatives are NaN or infinite; nothing is raised.
    """

    x: Array
    #: One entry for each row.
    value: Array

    @abstractmethod
    def gradient(self, weights: Array) -> Array:
        """The gradient of weights @ rows."""

    @abstractmethod
    def tangent(self, direction: Array) -> Array:
        """The rate of change of each row along `direction`."""

    @abstractmethod
    def jacobian(self) -> Any:
        """A new dense array, or a CSR array whose sorted pattern is the same at every point."""

    @abstractmethod
    def hessian(self, weights: Array) -> Any:
        """The Hessian of weights @ rows, stored like `jacobian`: both triangles, whole diagonal."""

    @abstractmethod
    def hessian_product(self, weights: Array) -> Callable[[Array], Array]:
        """Multiplication by the Hessian of weights @ rows, which is never written out."""

    @abstractmethod
    def magnitudes(self) -> Array:
        """For each row, the size of the terms that add up to it: the scale of its rounding."""

    def hessian_diagonal(self, weights: Array) -> Array | None:
        """The diagonal of `hessian`, if it comes much cheaper than the whole."""
        return None

    def kink(self) -> str:
        """The name of a function that has no derivative at or very near this point, if any."""
        return ""


class Differentiable(ABC):
    """A function from `shape[1]` numbers to `shape[0]` rows. It is safe to share among threads."""

    shape: tuple[int, int]
    #: The relative error of first derivatives: larger if they come from finite differences.
    precision: float = EPSILON
    #: Whether it runs over so much data that every evaluation counts.
    is_dear = False

    def calls(self) -> int:
        """How often a Python function of the user's has been called so far."""
        return 0

    @abstractmethod
    def at(self, x: Array) -> Evaluation:
        """The value at `x`, which must not be changed afterwards, and the way to derivatives."""

    def values(self, points: Array) -> Array:
        """The value at each row of `points`, one row each."""
        return np.array([self.at(x).value for x in points])

    def feels(self, x: Array, coordinates: Array, rows: Array) -> bool | None:
        """Whether the chosen rows are computed from the chosen coordinates; None if unknown."""
        if not np.isnan(self.at(np.where(coordinates, np.nan, x)).value[rows]).any():
            return False
        # A column of zeros passes NaN on as well, but it also turns infinity into NaN.
        return not np.isnan(self.at(np.where(coordinates, np.inf, x)).value[rows]).any() or None

    def hessian_cost(self) -> float:
        """About how many gradients' work one written-out Hessian takes; inf if it cannot fit."""
        return float(self.shape[1])

    def hessian_entries(self) -> float:
        """About how many entries `hessian` stores. Asking does not build it."""
        return float(self.shape[1]) ** 2
