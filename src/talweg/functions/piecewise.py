"""Functions with kinks or jumps."""

from dataclasses import dataclass

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.functions.base import Elementwise, Facts, Pairwise, Reduction, Sign, Slope, convex


class Abs(Elementwise):
    name = "abs"
    facts = convex(Slope.AWAY_FROM_ZERO, smooth=False)

    def value(self, u: Array) -> Array:
        return abs(u)


class Pos(Elementwise):
    name = "pos"
    facts = convex(Slope.INCREASING, smooth=False)

    def value(self, u: Array) -> Array:
        return np.maximum(u, 0.0)


@dataclass(frozen=True)
class Pinball(Elementwise):
    """q * u for u >= 0, else (q - 1) * u."""

    quantile: float
    name = "pinball"
    facts = convex(Slope.AWAY_FROM_ZERO, smooth=False)

    def __post_init__(self) -> None:
        if not 0 <= self.quantile <= 1:
            raise ModelError(f"pinball needs a quantile from 0 to 1, not {self.quantile}.")

    def value(self, u: Array) -> Array:
        return np.maximum(self.quantile * u, (self.quantile - 1) * u)


class Nonzero(Elementwise):
    name = "norm0"
    facts = Facts(slope=Slope.AWAY_FROM_ZERO, sign=Sign.NONNEGATIVE, smooth=False)

    def value(self, u: Array) -> Array:
        return np.asarray(u != 0, float)


class Maximum(Pairwise):
    name = "maximum"

    def value(self, u: Array, v: Array) -> Array:
        return np.maximum(u, v)


class Max(Reduction):
    name = "max"

    def facts_given(self, sign: Sign) -> Facts:
        return convex(Slope.INCREASING, sign, smooth=False)

    def value(self, u: Array, starts: Array) -> Array:
        return np.maximum.reduceat(u, starts)
