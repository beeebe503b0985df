"""What the models share: each eliminates the intercept, by centring the columns."""

from abc import ABC, abstractmethod

import numpy as np

from talweg.arrays import Array, PerEntry, spread
from talweg.forms.composite import Restriction
from talweg.functions.penalty import Strength
from talweg.linear.design import is_constant
from talweg.linear.matrices import Matrix
from talweg.solvers.driver import Driver


class QuadraticModel(ABC):
    def __init__(self, part: Restriction, driver: Driver) -> None:
        self.driver = driver
        self._move_to(part)
        self.centre: Array | None = None
        self.total_weight = 0.0
        #: The features' gradient at the anchor. Adding to it tilts the model.
        self.slope: Array

    def _move_to(self, part: Restriction) -> None:
        self.part, self.matrix, self.size = part, part.design.blocks[0], part.design.features
        self.terms = part.penalty.terms

    @abstractmethod
    def set_curvature(self, weights: PerEntry, sample: Array | None = None) -> None:
        """Take the loss's second derivative for each prediction, or for a `sample` of them."""

    def _anchor(self, slope: Array) -> None:
        self.slope = slope

    @abstractmethod
    def _minimise(self, x: Array, strength: Strength, threshold: float, reduction: float) -> None:
        """Improve the features' values in place."""

    @abstractmethod
    def stiffen(self, rows: Array) -> None:
        """Add |rows @ (features - their present values)|**2 / 2 to the model."""

    @abstractmethod
    def curvatures(self) -> Array:
        """The Hessian's diagonal."""

    def anchor(self, x: Array, gradient: Array) -> None:
        """Expand the model about `x`, where the loss has this gradient."""
        self.x = x.copy()
        slope = gradient[: self.size].copy()
        if self.centre is not None:
            slope -= self.centre * gradient[-1]
            if len(self.flat):
                slope[self.flat] = 0.0
            self.level = x[-1] + self.centre @ x[:-1] - gradient[-1] / self.total_weight
        if self.part.penalty.tilted:
            slope += self.part.penalty.linear[: self.size]
        self._anchor(slope)

    def minimise(self, strength: Strength, threshold: float, reduction: float) -> Array:
        """The model's minimiser, from the last one; the array is reused by the next call.

        It is sought until a sweep's progress, in the objective's units, is under `threshold` or
        under `reduction` times the first sweep's.
        """
        features = self.x[: self.size]
        if self.size:
            self._minimise(features, strength, threshold, reduction)
        if self.centre is not None:
            self.x[-1] = self.level - self.centre @ features
        return self.x

    @property
    def exhausted(self) -> bool:
        """Whether to stop solving with this model."""
        return self.driver.out_of_time()

    def _centre_on(self, matrix: Matrix, weights: PerEntry) -> Array | None:
        if not self.part.design.intercept:
            return None
        each = spread(weights, matrix.shape[0])
        self.total_weight = each.sum() or np.inf
        return matrix.adjoint(each) / self.total_weight

    def _note_centre(self, centre: Array, squares: Array) -> None:
        self.centre = centre
        #: The columns that the intercept already explains.
        self.flat = is_constant(centre, squares, self.total_weight).nonzero()[0]
