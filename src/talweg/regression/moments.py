"""Weighted means and sums of squares, which can be put together from those of blocks of rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from talweg.arrays import Array, PerEntry
from talweg.linear.design import is_constant
from talweg.linear.matrices import Matrix


@dataclass(frozen=True)
class Moments:
    """For each column: its mean, and the mean square of its distance from that."""

    weight: float
    means: Array
    variances: Array

    @classmethod
    def of(cls, columns: Matrix, shares: PerEntry, weight: float) -> Self:
        return cls(weight, *columns.moments(shares, True))

    def __add__(self, other: Self) -> Self:
        weight = self.weight + other.weight
        own, theirs, step = self.weight / weight, other.weight / weight, other.means - self.means
        variances = own * self.variances + theirs * other.variances + own * theirs * step**2
        return type(self)(weight, self.means + theirs * step, variances)

    @property
    def is_constant(self) -> Array:
        return is_constant(self.means, self.variances, 1.0)

    @property
    def mean_squares(self) -> Array:
        return self.variances + self.means**2

    def scales(self, centred: bool) -> Array:
        """Each column's standard deviation, or root mean square; one where that is zero."""
        squares = self.variances if centred else self.mean_squares
        return np.sqrt(np.where(self.is_constant if centred else squares == 0, 1.0, squares))
