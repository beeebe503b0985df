"""What a block of rows u costs: the most that y @ u - conjugate(y) can be, over its duals y."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from talweg.arrays import EPSILON, Array, PerEntry
from talweg.functions.losses import SmoothLoss


class Cost(ABC):
    #: The duals lie between these.
    low: PerEntry
    high: PerEntry

    @abstractmethod
    def value(self, u: Array) -> float:
        """A broken constraint costs nothing here: see `excess`."""

    @abstractmethod
    def slopes(self, u: Array) -> Array:
        """A subgradient, with zeros for constraints."""

    @abstractmethod
    def conjugate(self, y: Array) -> float: ...

    @abstractmethod
    def dual_step(self, y: Array, u: Array, stiffness: Array) -> Array:
        """The z that maximises z @ u - conjugate(z) - sum(stiffness * (z - y)**2) / 2."""

    def excess(self, u: Array) -> Array:
        """What has to be taken from u to meet the constraints."""
        return np.zeros(len(u))

    def violation(self, u: Array, sizes: Array) -> float:
        return float((abs(self.excess(u)) / np.where(sizes > 0, sizes, 1.0)).max())


@dataclass(frozen=True, eq=False)
class Boxed(Cost):
    """The conjugate is softness * y**2 / 2 on a box that holds zero.

    With softness that gives squares, Huber's loss and the squared hinge. Without, it gives abs,
    pos and pinball, or a constraint where the box has no end.
    """

    low: PerEntry
    high: PerEntry
    softness: Array | None = None

    @property
    def is_two_sided(self) -> bool:
        return bool(np.isinf(self.low).all() and np.isinf(self.high).all())

    def slopes(self, u: Array) -> Array:
        if self.softness is not None:
            return np.clip(u / self.softness, self.low, self.high)
        ends = np.where(u > 0, self.high, self.low)
        return np.where(np.isinf(ends) | (u == 0), 0.0, ends)

    def value(self, u: Array) -> float:
        slopes = self.slopes(u)
        return float(slopes @ u) - self.conjugate(slopes)

    def conjugate(self, y: Array) -> float:
        return 0.0 if self.softness is None else float(y @ (self.softness * y)) / 2

    def dual_step(self, y: Array, u: Array, stiffness: Array) -> Array:
        total = stiffness if self.softness is None else stiffness + self.softness
        return np.minimum(np.maximum((stiffness * y + u) / total, self.low), self.high)

    def excess(self, u: Array) -> Array:
        if self.softness is not None:
            return super().excess(u)
        return np.where(np.isinf(np.where(u > 0, self.high, self.low)), u, 0.0)


@dataclass(frozen=True, eq=False)
class Curved(Cost):
    """weights * loss(u) + tilt * u, for any smooth loss."""

    loss: SmoothLoss
    weights: Array
    tilt: Array
    low: PerEntry
    high: PerEntry

    def value(self, u: Array) -> float:
        return float(self.weights @ self.loss.value(u) + self.tilt @ u)

    def slopes(self, u: Array) -> Array:
        return self.weights * self.loss.derivatives(u)[0] + self.tilt

    def conjugate(self, y: Array) -> float:
        slopes = np.clip((y - self.tilt) / self.weights, *self.loss.slope_range())
        return float(self.weights @ self.loss.conjugate(slopes))

    def dual_step(self, y: Array, u: Array, stiffness: Array) -> Array:
        """z = slopes(p), where p + stiffness * (slopes(p) - y) = u; by bracketed Newton steps."""
        other = u - stiffness * (self.slopes(u) - y)
        lower, upper, point = np.minimum(u, other), np.maximum(u, other), u
        for _ in range(60):
            first, second = self.loss.derivatives(point)
            slopes, curvature = self.weights * first + self.tilt, self.weights * second
            miss = point - u + stiffness * (slopes - y)
            step = miss / (1 + stiffness * curvature)
            # The loss fixes the units of its argument, and the last step is taken to first order.
            if abs(step).max() < 1e-4:
                break
            lower, upper = np.where(miss < 0, point, lower), np.where(miss < 0, upper, point)
            reach = 2 + abs(point)
            point = point - np.clip(np.nan_to_num(step, nan=np.inf), -reach, reach)
            point = np.where((lower <= point) & (point <= upper), point, (lower + upper) / 2)
        return np.clip(slopes - curvature * step, self.low, self.high)


@dataclass(frozen=True, eq=False)
class Ball(Cost):
    """norm2(u) <= radius. If the box is finite, rows can be moved into the ball at its prices."""

    radius: float
    low: PerEntry = -np.inf
    high: PerEntry = np.inf

    def _duals(self, pull: Array, stiffness: PerEntry) -> tuple[Array, float]:
        """The duals, and the softness of the squares that would give the same."""

        def duals(softness: float) -> Array:
            return np.clip(pull / (stiffness + softness), self.low, self.high)

        if np.linalg.norm(pull) <= self.radius * (1 + 8 * EPSILON):
            return np.zeros(len(pull)), np.inf
        guess = float(np.mean(stiffness) or self.radius / np.max(self.high) or 1.0)
        softness = _crossing(lambda s: s * float(np.linalg.norm(duals(s))) / self.radius - 1, guess)
        return duals(softness), softness

    def softness(self, u: Array) -> float:
        return self._duals(u, 0.0)[1]

    def slopes(self, u: Array) -> Array:
        return np.zeros(len(u)) if np.isinf(self.high).all() else self._duals(u, 0.0)[0]

    def value(self, u: Array) -> float:
        slopes = self.slopes(u)
        return float(slopes @ u) - self.conjugate(slopes)

    def conjugate(self, y: Array) -> float:
        return self.radius * float(np.linalg.norm(y))

    def dual_step(self, y: Array, u: Array, stiffness: Array) -> Array:
        return self._duals(stiffness * y + u, stiffness)[0]

    def excess(self, u: Array) -> Array:
        length = float(np.linalg.norm(u))
        if length <= self.radius or not np.isinf(self.high).all():
            return super().excess(u)
        return u * (1 - self.radius / length)

    def violation(self, u: Array, sizes: Array) -> float:
        return float(np.linalg.norm(self.excess(u))) / self.radius


@dataclass(frozen=True, eq=False)
class Length(Cost):
    """high * norm2(u), where low is -high."""

    low: float
    high: float

    def value(self, u: Array) -> float:
        return self.high * float(np.linalg.norm(u))

    def slopes(self, u: Array) -> Array:
        return self.high * u / (np.linalg.norm(u) or 1.0)

    def conjugate(self, y: Array) -> float:
        return 0.0 if np.linalg.norm(y) <= self.high * (1 + 8 * EPSILON) else np.inf

    def dual_step(self, y: Array, u: Array, stiffness: Array) -> Array:
        pull = stiffness * y + u
        if np.linalg.norm(pull / stiffness) <= self.high:
            return pull / stiffness
        softness = _crossing(
            lambda s: self.high / float(np.linalg.norm(pull / (stiffness + s))) - 1,
            float(stiffness.mean()),
        )
        return self.slopes(pull / (stiffness + softness))


def _crossing(rising: Callable[[float], float], guess: float) -> float:
    """The positive number at which a rising function is zero."""
    from scipy.optimize import brentq

    factor = 0.1 if rising(guess) > 0 else 10.0
    for _ in range(100):
        if (rising(guess * factor) > 0) == (factor > 1):
            return float(
                brentq(rising, guess, guess * factor, xtol=EPSILON * guess / 10, disp=False)
            )
        guess *= factor
    return guess
