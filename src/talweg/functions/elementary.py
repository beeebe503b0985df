"""Smooth functions of one or two numbers, other than the losses."""

from dataclasses import dataclass

import numpy as np

from talweg.arrays import Array
from talweg.functions.base import Curvature, Elementwise, Facts, Pairwise, Sign, Slope, convex


@dataclass(frozen=True)
class Power(Elementwise):
    """u**exponent. As in NumPy, a fractional power is defined for u >= 0 only."""

    exponent: float
    name = "power"

    def facts_given(self, sign: Sign) -> Facts:
        p = self.exponent
        even = p % 2 == 0
        if p > 0 and even:
            return convex(Slope.AWAY_FROM_ZERO)
        if 0 < p < 1:
            return Facts(Curvature.CONCAVE, Slope.INCREASING, Sign.NONNEGATIVE)
        if sign == Sign.NONNEGATIVE:
            return convex(Slope.INCREASING if p > 0 else Slope.DECREASING)
        if p % 1:  # Where the argument may be negative, the domain's edge spoils an increase.
            return convex(Slope.UNKNOWN if p > 0 else Slope.DECREASING)
        if sign == Sign.UNKNOWN:
            return Facts(sign=Sign(even))
        if even:
            return convex(Slope.INCREASING)
        return Facts(Curvature.CONCAVE, Slope.INCREASING if p > 0 else Slope.DECREASING, sign)

    def value(self, u: Array) -> Array:
        return u**self.exponent


class Identity(Elementwise):
    """u itself. It makes a long sum one term, and has that sum's curvature."""

    name = "identity"

    def value(self, u: Array) -> Array:
        return u


class Log(Elementwise):
    name = "log"
    facts = Facts(Curvature.CONCAVE, Slope.INCREASING)

    def value(self, u: Array) -> Array:
        return np.log(u)


class Log1p(Elementwise):
    name = "log1p"

    def value(self, u: Array) -> Array:
        return np.log1p(u)


class XLogX(Elementwise):
    name = "x * log(x)"
    facts = convex(Slope.UNKNOWN, Sign.UNKNOWN)

    def value(self, u: Array) -> Array:
        return XLogY().value(u, u)


class Sigmoid(Elementwise):
    name = "sigmoid"
    facts = Facts(slope=Slope.INCREASING, sign=Sign.NONNEGATIVE)

    def value(self, u: Array) -> Array:
        return np.exp(-np.logaddexp(0.0, -u))


@dataclass(frozen=True)
class Transcendental(Elementwise):
    """A function of NumPy's or scipy.special's, by its name there, with no convexity to offer."""

    ufunc: str
    name = "transcendental"

    def value(self, u: Array) -> Array:
        from scipy import special

        return getattr(np if hasattr(np, self.ufunc) else special, self.ufunc)(u)


class Times(Pairwise):
    name = "product"

    def value(self, u: Array, v: Array) -> Array:
        return u * v


class Divide(Pairwise):
    name = "quotient"

    def value(self, u: Array, v: Array) -> Array:
        return u / v


class Raise(Pairwise):
    """u**v, where the exponent is not one constant."""

    name = "power"

    def value(self, u: Array, v: Array) -> Array:
        return u**v


class XLogY(Pairwise):
    name = "xlogy"

    def value(self, u: Array, v: Array) -> Array:
        return u * np.log(np.where(u == 0, 1.0, v))


class SquareOver(Pairwise):
    """u**2 / v, and zero where u is zero."""

    name = "square over"
    facts = convex(Slope.AWAY_FROM_ZERO)
    second_slope, needs_positive_second = Slope.DECREASING, True

    def value(self, u: Array, v: Array) -> Array:
        return u * u / np.where(u == 0, 1.0, v)


class RelativeEntropy(Pairwise):
    """u * log(u / v), for u >= 0 and v >= 0."""

    name = "relative entropy"
    facts = convex(Slope.UNKNOWN, Sign.UNKNOWN)
    second_slope = Slope.DECREASING

    def value(self, u: Array, v: Array) -> Array:
        from scipy.special import rel_entr

        return rel_entr(u, v)
