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

    def can_mend(self, x: Array, lower: Array, upper: Array) -> bool:
        """Whether a short step within the bounds meets every row. Slacks are worked out anew."""
        x = np.where(self.is_slack, 0.0, x)
        slacks = self.matrix[:, self.is_slack]
        x[self.is_slack] = -self.residual(x) @ slacks / (slacks * slacks).sum(axis=0)
        x = np.clip(x, lower, upper)
        room = np.minimum(np.minimum(x - lower, upper - x), abs(x))
        sizes = abs(self.matrix) @ abs(x) + abs(self.target) + 1e-300
        moves = self.matrix * room / sizes[:, None]
        least = np.linalg.eigvalsh(moves @ moves.T)[0]
        return bool(least > 1e-13 + 4 * np.sum((self.residual(x) / sizes) ** 2))

    def violation(self, x: Array) -> Array:
        """The worst row's residual, as a share of its terms."""
        sizes = abs(x) @ abs(self.matrix.T) + abs(self.target)
        return np.max(abs(self.residual(x)) / (sizes + 1e-300), axis=-1)
