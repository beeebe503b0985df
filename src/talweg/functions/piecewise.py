"""Functions with kinks or jumps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.functions.base import Elementwise, Facts, Pairwise, Reduction, Sign, Slope, convex


class _Straight(Elementwise):
    """Linear on each side of zero."""

    def second_derivative(self, u: Array, value: Array) -> Any:
        return 0.0


class Abs(_Straight):
    name = "abs"
    facts = convex(Slope.AWAY_FROM_ZERO, smooth=False)

    def value(self, u: Array) -> Array:
        return abs(u)

    def derivative(self, u: Array, value: Array) -> Any:
        return np.sign(u)


class Pos(_Straight):
    name = "pos"
    facts = convex(Slope.INCREASING, smooth=False)

    def value(self, u: Array) -> Array:
        return np.maximum(u, 0.0)

    def derivative(self, u: Array, value: Array) -> Any:
        return np.sign(value)


@dataclass(frozen=True)
class Pinball(_Straight):
    """q * u for u >= 0, else (q - 1) * u."""

    quantile: float
    name = "pinball"
    facts = convex(Slope.AWAY_FROM_ZERO, smooth=False)

    def __post_init__(self) -> None:
        if not 0 <= self.quantile <= 1:
            raise ModelError(f"pinball needs a quantile from 0 to 1, not {self.quantile}.")

    def value(self, u: Array) -> Array:
        return np.maximum(self.quantile * u, (self.quantile - 1) * u)

    def derivative(self, u: Array, value: Array) -> Any:
        return (u > 0) * self.quantile + (u < 0) * (self.quantile - 1)


class Nonzero(_Straight):
    name = "norm0"
    facts = Facts(slope=Slope.AWAY_FROM_ZERO, sign=Sign.NONNEGATIVE, smooth=False)

    def value(self, u: Array) -> Array:
        return np.asarray(u != 0, float)

    def derivative(self, u: Array, value: Array) -> Any:
        return np.where(u == 0, np.nan, 0.0)


class Maximum(Pairwise):
    name = "maximum"
    facts = Facts(smooth=False)

    def value(self, u: Array, v: Array) -> Array:
        return np.maximum(u, v)

    def partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        return 1.0 * (u >= v), 1.0 * (u < v)

    def second_partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        return 0.0, 0.0, 0.0


class Max(Reduction):
    name = "max"

    def facts_given(self, sign: Sign) -> Facts:
        return convex(Slope.INCREASING, sign, smooth=False)

    def value(self, u: Array, starts: Array) -> Array:
        return np.maximum.reduceat(u, starts)
