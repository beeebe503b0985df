"""Losses that are a square near zero and give less weight to large residuals."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from talweg.arrays import Array


class RobustLoss(ABC):
    """A function of a residual, in units in which it is residual**2 near zero."""

    name: ClassVar[str]

    @abstractmethod
    def value(self, residual: Array) -> Array: ...

    @abstractmethod
    def weight(self, residual: Array) -> Array:
        """The first derivative, over that of the square. It is never negative."""

    @abstractmethod
    def bend(self, residual: Array) -> Array:
        """The second derivative, over that of the square."""


class HuberLoss(RobustLoss):
    name = "Huber"

    def value(self, residual: Array) -> Array:
        slope = np.clip(residual, -1.0, 1.0)
        return slope * (2 * residual - slope)

    def weight(self, residual: Array) -> Array:
        return 1 / np.maximum(abs(residual), 1.0)

    def bend(self, residual: Array) -> Array:
        return (abs(residual) <= 1).astype(float)


class OneSidedLoss(RobustLoss):
    """max(r, 0)**2."""

    name = "squared hinge"

    def value(self, residual: Array) -> Array:
        return np.maximum(residual, 0.0) ** 2

    def weight(self, residual: Array) -> Array:
        return (residual > 0).astype(float)

    def bend(self, residual: Array) -> Array:
        return self.weight(residual)


class SoftL1Loss(RobustLoss):
    """2 * (sqrt(1 + r**2) - 1)."""

    name = "soft L1"

    def value(self, residual: Array) -> Array:
        square = residual * residual
        return 2 * square / (np.sqrt(1 + square) + 1)

    def weight(self, residual: Array) -> Array:
        return 1 / np.sqrt(1 + residual * residual)

    def bend(self, residual: Array) -> Array:
        weight = self.weight(residual)
        return weight * weight * weight


class CauchyLoss(RobustLoss):
    """log(1 + r**2)."""

    name = "Cauchy"

    def value(self, residual: Array) -> Array:
        return np.log1p(residual * residual)

    def weight(self, residual: Array) -> Array:
        return 1 / (1 + residual * residual)

    def bend(self, residual: Array) -> Array:
        weight = self.weight(residual)
        return weight * (2 * weight - 1)


class ArctanLoss(RobustLoss):
    """arctan(r**2)."""

    name = "arctan"

    def value(self, residual: Array) -> Array:
        return np.arctan(residual * residual)

    def weight(self, residual: Array) -> Array:
        return 1 / (1 + (residual * residual) ** 2)

    def bend(self, residual: Array) -> Array:
        weight = self.weight(residual)
        return weight * (4 * weight - 3)


class WelschLoss(RobustLoss):
    """1 - exp(-r**2)."""

    name = "Welsch"

    def value(self, residual: Array) -> Array:
        return -np.expm1(-residual * residual)

    def weight(self, residual: Array) -> Array:
        return np.exp(-residual * residual)

    def bend(self, residual: Array) -> Array:
        return self.weight(residual) * (1 - 2 * residual * residual)


class GemanMcClureLoss(RobustLoss):
    """r**2 / (1 + r**2)."""

    name = "Geman-McClure"

    def value(self, residual: Array) -> Array:
        square = residual * residual
        return square / (1 + square)

    def weight(self, residual: Array) -> Array:
        return (1 + residual * residual) ** -2

    def bend(self, residual: Array) -> Array:
        share = 1 / (1 + residual * residual)
        return share * share * (4 * share - 3)
