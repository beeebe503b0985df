"""Smooth functions of one or two numbers, other than the losses."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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
        return _raised(u, self.exponent)

    @property
    def steep(self) -> bool:
        return 0 < self.exponent < 2

    def derivative(self, u: Array, value: Array) -> Any:
        p = self.exponent
        return p * value / u if p < 0 else p * _raised(u, p - 1)

    def second_derivative(self, u: Array, value: Array) -> Any:
        p = self.exponent
        return p * (p - 1) * (value / u / u if p < 0 else _raised(u, p - 2))


def _raised(u: Array, exponent: float) -> Array:
    """NumPy's power is slower than a few products; of a negative number, some fifty times."""
    if exponent in (3, 4):
        square = u * u
        return square * (u if exponent == 3 else square)
    if exponent in (-2, -3, -4):
        return _raised(u**-1.0, -exponent)
    return u**exponent


@dataclass(frozen=True)
class Root(Power):
    """The outer power of a norm, whose subgradient at zero is taken as zero."""

    name = "norm"

    def derivative(self, u: Array, value: Array) -> Any:
        return self.exponent * value / np.where(u == 0, 1.0, u)

    def second_derivative(self, u: Array, value: Array) -> Any:
        return (self.exponent - 1) * self.derivative(u, value) / np.where(u == 0, 1.0, u)


class Identity(Elementwise):
    """u itself. It makes a long sum one term, and has that sum's curvature."""

    name = "identity"

    def value(self, u: Array) -> Array:
        return u

    def derivative(self, u: Array, value: Array) -> Any:
        return 1.0

    def second_derivative(self, u: Array, value: Array) -> Any:
        return 0.0


class Log(Elementwise):
    name = "log"
    facts = Facts(Curvature.CONCAVE, Slope.INCREASING)

    def value(self, u: Array) -> Array:
        return np.log(u)

    def derivative(self, u: Array, value: Array) -> Any:
        return 1 / u

    def second_derivative(self, u: Array, value: Array) -> Any:
        return -1 / (u * u)


class Log1p(Elementwise):
    name = "log1p"

    def value(self, u: Array) -> Array:
        return np.log1p(u)

    def derivative(self, u: Array, value: Array) -> Any:
        return 1 / (1 + u)

    def second_derivative(self, u: Array, value: Array) -> Any:
        return -1 / (1 + u) ** 2


class XLogX(Elementwise):
    name = "x * log(x)"
    facts = convex(Slope.UNKNOWN, Sign.UNKNOWN)
    steep = True

    def value(self, u: Array) -> Array:
        return XLogY().value(u, u)

    def derivative(self, u: Array, value: Array) -> Any:
        return 1 + np.log(u)

    def second_derivative(self, u: Array, value: Array) -> Any:
        return 1 / u


class Sigmoid(Elementwise):
    name = "sigmoid"
    facts = Facts(slope=Slope.INCREASING, sign=Sign.NONNEGATIVE)

    def value(self, u: Array) -> Array:
        return np.exp(np.minimum(u, 0.0)) / (1 + np.exp(-abs(u)))

    def derivative(self, u: Array, value: Array) -> Any:
        return self.value(abs(u)) * self.value(-abs(u))

    def second_derivative(self, u: Array, value: Array) -> Any:
        return self.derivative(u, value) * np.tanh(-u / 2)


@dataclass(frozen=True)
class Transcendental(Elementwise):
    """A function of NumPy's or scipy.special's, by its name there, with no convexity to offer."""

    ufunc: str
    name = "transcendental"

    def value(self, u: Array) -> Array:
        from scipy import special

        return getattr(np if hasattr(np, self.ufunc) else special, self.ufunc)(u)

    def derivative(self, u: Array, value: Array) -> Any:
        return _DERIVATIVES[self.ufunc][0](u, value)

    def second_derivative(self, u: Array, value: Array) -> Any:
        return _DERIVATIVES[self.ufunc][1](u, value)


def _polygamma(order: int, u: Array) -> Any:
    from scipy import special

    return special.zeta(2, u) if order else special.psi(u)


def _erf_slope(u: Array) -> Array:
    return 2 / math.sqrt(math.pi) * np.exp(-u * u)


_Rule = Callable[[Array, Array], Any]
#: The first and second derivatives, from the argument and the value.
_DERIVATIVES: dict[str, tuple[_Rule, _Rule]] = {
    "sin": (lambda u, y: np.cos(u), lambda u, y: -y),
    "cos": (lambda u, y: -np.sin(u), lambda u, y: -y),
    "tan": (lambda u, y: 1 + y * y, lambda u, y: 2 * y * (1 + y * y)),
    "arctan": (lambda u, y: 1 / (1 + u * u), lambda u, y: -2 * u / (1 + u * u) ** 2),
    "tanh": (lambda u, y: 1 / np.cosh(u) ** 2, lambda u, y: -2 * y / np.cosh(u) ** 2),
    "erf": (lambda u, y: _erf_slope(u), lambda u, y: -2 * u * _erf_slope(u)),
    "gammaln": (lambda u, y: _polygamma(0, u), lambda u, y: _polygamma(1, u)),
}


class Times(Pairwise):
    name = "product"

    def value(self, u: Array, v: Array) -> Array:
        return u * v

    def partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        return v, u

    def second_partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        return 0.0, 1.0, 0.0


class Divide(Pairwise):
    name = "quotient"

    def value(self, u: Array, v: Array) -> Array:
        return u / v

    def partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        return 1 / v, -u / v**2

    def second_partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        return 0.0, -1 / v**2, 2 * u / v**3


class Raise(Pairwise):
    """u**v, where the exponent is not one constant."""

    name = "power"
    steep = True

    def value(self, u: Array, v: Array) -> Array:
        return u**v

    def partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        return v * u ** (v - 1), u**v * _log_or_zero(u)

    def second_partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        log = _log_or_zero(u)
        return v * (v - 1) * u ** (v - 2), u ** (v - 1) * (1 + v * log), u**v * log * log


def _log_or_zero(u: Array) -> Array:
    """The logarithm as a factor of a positive power of u, which wins at zero."""
    return np.log(np.where(u == 0, 1.0, u))


class XLogY(Pairwise):
    name = "xlogy"

    def value(self, u: Array, v: Array) -> Array:
        return u * np.log(np.where(u == 0, 1.0, v))

    def partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        return np.log(v), u / v

    def second_partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        return 0.0, 1 / v, -u / v**2


class SquareOver(Pairwise):
    """u**2 / v, and zero where u is zero."""

    name = "square over"
    facts = convex(Slope.AWAY_FROM_ZERO)
    second_slope, needs_positive_second = Slope.DECREASING, True

    def value(self, u: Array, v: Array) -> Array:
        return u * u / np.where(u == 0, 1.0, v)

    def partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        return 2 * u / v, -((u / v) ** 2)

    def second_partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        return 2 / v, -2 * u / v**2, 2 * u * u / v**3


class RelativeEntropy(Pairwise):
    """u * log(u / v), for u >= 0 and v >= 0."""

    name = "relative entropy"
    facts = convex(Slope.UNKNOWN, Sign.UNKNOWN)
    second_slope = Slope.DECREASING
    steep = True

    def value(self, u: Array, v: Array) -> Array:
        from scipy.special import rel_entr

        return rel_entr(u, v)

    def partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        return 1 + np.log(u / v), -u / v

    def second_partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        return 1 / u, -1 / v, u / v**2


class LogAddExp(Pairwise):
    name = "logaddexp"

    def value(self, u: Array, v: Array) -> Array:
        return np.maximum(u, v) + np.log1p(np.exp(-abs(u - v)))

    def partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        odds = np.exp(np.minimum(u - v, 709.0))
        rest = 1 / (1 + odds)
        return odds * rest, rest

    def second_partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        odds = np.exp(-abs(u - v))
        bend = odds / (1 + odds) ** 2
        return bend, -bend, bend
