"""Piecewise-linear losses, for methods that need only a subgradient."""

from dataclasses import dataclass

import numpy as np

from talweg.arrays import Array, PerEntry
from talweg.functions.base import Slope, convex
from talweg.functions.losses import SmoothLoss


@dataclass(frozen=True)
class Kinked(SmoothLoss):
    """Zero for |u| <= flat, with the slope `low` to the left of that and `high` to the right."""

    low: float
    high: float
    flat: float = 0.0
    name, model = "kinked", "a fit with a piecewise-linear loss"
    facts = convex(Slope.AWAY_FROM_ZERO, smooth=False)
    steepness = np.inf

    def value(self, u: Array) -> Array:
        return self.derivatives(u)[0] * (u - np.sign(u) * self.flat)

    def derivatives(self, u: Array) -> tuple[Array, PerEntry]:
        return self.high * (u > self.flat) + self.low * (u < -self.flat), 0.0

    def safe_curvature(self, u: Array) -> PerEntry:
        """That of the mean loss, if the kink were spread over the typical argument."""
        sizes = abs(u[u != 0])
        typical = max(float(np.median(sizes)), self.flat) if len(sizes) else np.inf
        return (self.high - self.low) / (2 * typical)

    def slope_range(self) -> tuple[PerEntry, PerEntry]:
        return self.low, self.high

    def conjugate(self, v: Array) -> Array:
        return self.flat * abs(v)
