"""The energy that chains move on, and the best feasible point that any of them has seen."""

import numpy as np

from talweg.arrays import Array
from talweg.solvers.exploration import Sampler


def spread(values: Array) -> float:
    """About a standard deviation, but blind to huge and to undefined values. Zero if all agree."""
    ordered = np.sort(values[np.isfinite(values)], axis=None)
    if not len(ordered):
        return 0.0
    quarter = len(ordered) // 4
    between_quartiles = (ordered[-1 - quarter] - ordered[quarter]) / 1.35
    return float(between_quartiles or np.mean(ordered - ordered[0]))


class Landscape:
    """Gives each point's objective and infeasibility. Where the model is undefined, they are inf.

    The infeasibility sums the constraints' excesses, each in the unit of its row's spread.
    """

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.form = sampler, sampler.form
        self.constraints = len(self.form.is_equality)
        self.row_weights: Array | None = None
        self.best: Array | None = None
        self.lowest = np.inf

    def measure(self, points: Array) -> tuple[Array, Array | None]:
        values = self.sampler.values(points)
        objectives, infeasibilities = values[:, 0], None
        if self.constraints:
            if self.row_weights is None:
                sizes = [spread(row) or spread(np.append(row, 0)) or 1.0 for row in values.T[1:]]
                self.row_weights = 1 / np.array(sizes)
            rows = values[:, 1:]
            excesses = np.where(self.form.is_equality, abs(rows), np.maximum(rows, 0))
            infeasibilities = excesses @ self.row_weights
            is_defined = np.isfinite(values).all(axis=1)
            infeasibilities[~is_defined] = np.inf
            objectives = np.where(is_defined, objectives, np.inf)
            feasible = np.where(infeasibilities == 0, objectives, np.inf)
        else:
            feasible = objectives = np.where(np.isfinite(objectives), objectives, np.inf)
        if feasible[least := feasible.argmin()] < self.lowest:
            self.best, self.lowest = points[least].copy(), float(feasible[least])
        return objectives, infeasibilities
