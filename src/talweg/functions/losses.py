"""Smooth convex functions of one number. Any of them is a loss for the working-set engine."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from talweg.arrays import Array, PerEntry
from talweg.errors import ModelError
from talweg.functions.base import Elementwise, Slope, convex

_TINY = np.finfo(float).tiny


class SmoothLoss(Elementwise):
    #: What a statistician calls a fit with this loss.
    model: ClassVar[str]
    #: Whether the loss falls towards zero, never reaching it, as its argument goes to -inf.
    recedes: ClassVar[bool] = False
    #: If the derivative is exp(u) / (1 + s * exp(u)), that s: small paths then run compiled.
    saturation: ClassVar[float | None] = None
    #: If the derivative is s * u, clipped to `slope_range`, that s. With this or a `saturation`,
    #: SGD and Adam run compiled.
    steepness: ClassVar[float | None] = None

    @abstractmethod
    def derivatives(self, u: Array) -> tuple[Array, PerEntry]:
        """The first and second derivatives."""

    @abstractmethod
    def safe_curvature(self, u: Array) -> PerEntry:
        """A positive second derivative to lean on where the true one misleads Newton's method."""

    @abstractmethod
    def slope_range(self) -> tuple[PerEntry, PerEntry]:
        """The closure of the first derivative's range, which is the conjugate's domain."""

    @abstractmethod
    def conjugate(self, v: Array) -> Array:
        """The supremum over u of u * v - value(u), for v in `slope_range`."""

    def derivative(self, u: Array, value: Array) -> Any:
        return self.derivatives(u)[0]

    def second_derivative(self, u: Array, value: Array) -> Any:
        return self.derivatives(u)[1]

    def like(self, curvatures: Array) -> Any:
        """Curvatures of the kind that `derivatives` gives, with this diagonal."""
        return curvatures

    def contrast(self, u: Array, target: Array) -> Array:
        """What the loss sees of `u`, or of a change in it."""
        return u


class Square(SmoothLoss):
    name, model = "square", "least squares"
    facts = convex(Slope.AWAY_FROM_ZERO)
    steepness = 2.0

    def value(self, u: Array) -> Array:
        return u * u

    def derivatives(self, u: Array) -> tuple[Array, PerEntry]:
        return u + u, 2.0

    def safe_curvature(self, u: Array) -> PerEntry:
        return 2.0

    def slope_range(self) -> tuple[PerEntry, PerEntry]:
        return -np.inf, np.inf

    def conjugate(self, v: Array) -> Array:
        return v * v / 4


class Softplus(SmoothLoss):
    """log(1 + exp(u))."""

    name, model = "softplus", "logistic regression"
    facts = convex(Slope.INCREASING)
    recedes, saturation = True, 1.0

    def value(self, u: Array) -> Array:
        return np.maximum(u, 0.0) + np.log1p(np.exp(-abs(u)))

    def derivatives(self, u: Array) -> tuple[Array, PerEntry]:
        odds = np.exp(np.minimum(u, 700.0))
        complement = 1 / (1 + odds)
        probability = odds * complement
        return probability, probability * complement

    def safe_curvature(self, u: Array) -> PerEntry:
        # When every row is far on its right side, the whole loss is that much smaller.
        return 0.5 * np.exp(np.clip(u.max(), -600.0, 0.0)) / np.maximum(abs(u), 2.0)

    def slope_range(self) -> tuple[PerEntry, PerEntry]:
        return 0.0, 1.0

    def conjugate(self, v: Array) -> Array:
        # log1p keeps the second term accurate for tiny v.
        return x_log_x(v) + (1 - v) * np.log1p(-np.minimum(v, 1 - 2**-53))


class Exp(SmoothLoss):
    name, model = "exp", "Poisson regression"
    facts = convex(Slope.INCREASING)
    recedes, saturation = True, 0.0

    def value(self, u: Array) -> Array:
        return np.exp(u)

    def derivative(self, u: Array, value: Array) -> Any:
        return value

    def second_derivative(self, u: Array, value: Array) -> Any:
        return value

    def derivatives(self, u: Array) -> tuple[Array, PerEntry]:
        mean = np.exp(u)
        return mean, mean

    def safe_curvature(self, u: Array) -> PerEntry:
        mean = np.exp(u)
        return np.maximum(mean, mean.mean())

    def slope_range(self) -> tuple[PerEntry, PerEntry]:
        return 0.0, np.inf

    def conjugate(self, v: Array) -> Array:
        return x_log_x(v) - v


@dataclass(frozen=True)
class Huber(SmoothLoss):
    """u**2 / 2 for |u| <= delta, continued linearly beyond."""

    delta: float
    name, model = "huber", "Huber regression"
    facts = convex(Slope.AWAY_FROM_ZERO)
    steepness = 1.0

    def __post_init__(self) -> None:
        if not self.delta > 0:
            raise ModelError(f"huber needs delta > 0, not {self.delta}. For delta = 0, use abs.")

    def value(self, u: Array) -> Array:
        slope = np.clip(u, -self.delta, self.delta)
        return slope * (u - slope / 2)  # Never squares u, so an outlier cannot overflow.

    def derivatives(self, u: Array) -> tuple[Array, PerEntry]:
        slope = np.clip(u, -self.delta, self.delta)
        return slope, (slope == u).astype(float)

    def safe_curvature(self, u: Array) -> PerEntry:
        return self.delta / np.maximum(abs(u), self.delta)

    def slope_range(self) -> tuple[PerEntry, PerEntry]:
        return -self.delta, self.delta

    def conjugate(self, v: Array) -> Array:
        return v * v / 2


class SquaredHinge(SmoothLoss):
    """max(u, 0)**2."""

    name, model = "squared hinge", "squared-hinge classification"
    facts = convex(Slope.INCREASING)
    steepness = 2.0

    def value(self, u: Array) -> Array:
        return np.maximum(u, 0.0) ** 2

    def derivatives(self, u: Array) -> tuple[Array, PerEntry]:
        return 2 * np.maximum(u, 0.0), 2.0 * (u > 0)

    def safe_curvature(self, u: Array) -> PerEntry:
        return 2.0

    def slope_range(self) -> tuple[PerEntry, PerEntry]:
        return 0.0, np.inf

    def conjugate(self, v: Array) -> Array:
        return v * v / 4


def x_log_x(v: Array) -> Array:
    """v * log(v) for v >= 0, and zero at zero."""
    return v * np.log(np.maximum(v, _TINY))
