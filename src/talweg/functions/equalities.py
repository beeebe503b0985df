"""A few linear equalities among the coordinates of a fit."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Array


class Equalities(NamedTuple):
    """matrix @ x == target. An inequality has a slack coordinate. Methods take batches as rows."""

    matrix: Array
    target: Array
    is_slack: Array

    def select(self, coordinates: Array) -> "Equalities":
        return Equalities(
            self.matrix.take(coordinates, axis=1), self.target, self.is_slack[coordinates]
        )

    def residual(self, x: Array) -> Array:
        return x @ self.matrix.T - self.target

    def violation(self, x: Array) -> Array:
        """The worst row's residual, as a share of its terms."""
        sizes = abs(x) @ abs(self.matrix.T) + abs(self.target)
        return np.max(abs(self.residual(x)) / (sizes + 1e-300), axis=-1)
