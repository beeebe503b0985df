"""The algebra of an interior point's slacks and duals, on half-lines and second-order cones.

On half-lines every product is entrywise. On cones it is Jordan's, taken after Nesterov and Todd's
scaling W, which maps the duals to where its inverse maps the slacks.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array


class HalfLines:
    """Every slack and every dual is positive."""

    def __init__(self, size: int) -> None:
        #: The unit of `product`, and how many cones there are.
        self.unit, self.count = np.ones(size), size

    def clipped(self, vector: Array, low: float, high: float) -> Array:
        """With its eigenvalues kept between these."""
        return vector.clip(low, high)

    def fall(self, vector: Array, step: Array) -> float:
        """One over the length of the step at which it leaves a cone."""
        return float((-step / vector).max())

    def scale(self, slacks: Array, duals: Array) -> None:
        """Take the scaling at this pair, for the methods below."""
        #: The inverse square of W is diag(weights) + bends.T @ bends.
        self.weights, self.slacks = duals / slacks, slacks
        self.bends: Any = None

    def product(self, slacks: Array, duals: Array) -> Array:
        return slacks * duals

    def dual_step(self, change: Array, slack_step: Array) -> Array:
        """The step that, beside the slacks', changes the `product` so much to first order."""
        return change / self.slacks - self.weights * slack_step


class Cones(HalfLines):
    """Second-order cones of these lengths. A half-line is one of length one."""

    def __init__(self, lengths: Array) -> None:
        self.count, self.owners = len(lengths), np.arange(len(lengths)).repeat(lengths)
        self.heads = (lengths.cumsum() - lengths)[self.owners]
        self.unit = (self.heads == np.arange(len(self.heads))).astype(float)
        self.tails, self.signs = 1 - self.unit, 2 * self.unit - 1
        self.is_long = (lengths > 1)[self.owners]
        self.starts = np.append(0, lengths[lengths > 1].cumsum())

    def _total(self, terms: Array) -> Array:
        return np.bincount(self.owners, terms)[self.owners]

    def _radius(self, vector: Array) -> Array:
        return np.sqrt(self._total(self.tails * vector * vector))

    def _length(self, vector: Array) -> Array:
        head, radius = vector[self.heads], self._radius(vector)
        return np.sqrt((head - radius) * (head + radius))

    def clipped(self, vector: Array, low: float, high: float) -> Array:
        head, radius = vector[self.heads], self._radius(vector)
        most, least = (head + radius).clip(low, high), (head - radius).clip(low, high)
        direction = self.tails * vector / (radius + 1e-300)
        return ((most + least) * self.unit + (most - least) * direction) / 2

    def fall(self, vector: Array, step: Array) -> float:
        length = self._length(vector)
        vector = vector / length
        head = self._total(self.signs * vector * step)
        tail = step - (head + step[self.heads]) / (vector[self.heads] + 1) * vector
        return float(((self._radius(tail) - head) / length).max())

    def scale(self, slacks: Array, duals: Array) -> None:
        primal, dual = self._length(slacks), self._length(duals)
        cosine = self._total(slacks * duals) / (primal * dual)
        middle = (slacks / primal + self.signs * duals / dual) / np.sqrt(2 + 2 * cosine)
        self.axis = (middle + self.unit) / np.sqrt(2 + 2 * middle[self.heads])
        self.stretch, self.volume = np.sqrt(primal / dual), primal * dual
        self.point = self._scaled(duals)
        self.weights = np.where(self.is_long, -self.signs, 1.0) * dual / primal
        values = (2**0.5 * self.signs * middle / self.stretch)[self.is_long]
        shape = len(self.starts) - 1, len(slacks)
        self.bends = sp.csr_array((values, self.is_long.nonzero()[0], self.starts), shape)

    def _scaled(self, vector: Array) -> Array:
        reflected = 2 * self.axis * self._total(self.axis * vector) - self.signs * vector
        return self.stretch * reflected

    def _unscaled(self, vector: Array) -> Array:
        axis = self.signs * self.axis
        return (2 * axis * self._total(axis * vector) - self.signs * vector) / self.stretch

    def product(self, slacks: Array, duals: Array) -> Array:
        left, right = self._unscaled(slacks), self._scaled(duals)
        crossed = left[self.heads] * right + right[self.heads] * left
        return self.unit * self._total(left * right) + self.tails * crossed

    def dual_step(self, change: Array, slack_step: Array) -> Array:
        point = self.point
        head = self._total(self.signs * point * change) / self.volume
        quotient = self.unit * head + self.tails * (change - head * point) / point[self.heads]
        return self._unscaled(quotient - self._unscaled(slack_step))
