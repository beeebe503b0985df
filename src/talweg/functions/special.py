"""Special functions of one or two numbers, with their derivatives."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.functions.base import Elementwise, Pairwise, Sign, Slope, convex
from talweg.functions.elementary import Identity, Transcendental

_ROOT_PI = math.sqrt(math.pi)


def scipy_special() -> Any:
    from scipy import special

    return special


class LogDensity(Identity):
    """Marks each entry as one observation's log-probability. The normal form drops it."""


@dataclass(frozen=True)
class Checked(Identity):
    """Passes on data that is not known until a solve, after showing it to `check`."""

    check: Callable[[Array], None]

    def value(self, u: Array) -> Array:
        self.check(u)
        return u


def _bell(u: Array) -> Array:
    return np.exp(-u * u / 2) / math.sqrt(2 * math.pi)


def _mills(u: Array) -> Array:
    """The normal density over the distribution function."""
    return math.sqrt(2 / math.pi) / scipy_special().erfcx(-u / math.sqrt(2))


def _mills_slope(u: Array) -> Array:
    ratio, v = _mills(u), 1 / np.minimum(u, -1.0) ** 2
    # Far in the tail u + ratio cancels, and the asymptotic series takes over.
    return np.where(u < -60, -1 + v * (1 - v * (6 - v * (50 - 518 * v))), -ratio * (u + ratio))


def _erfcx_slopes(u: Array, y: Array) -> tuple[Array, Array]:
    w = -math.sqrt(2) * u
    ratio, slope = _mills(w), _mills_slope(w)
    first = np.where(u > 1, math.sqrt(2) * y * slope / ratio, 2 * u * y - 2 / _ROOT_PI)
    v = 1 / np.maximum(u, 1.0) ** 2
    series = 2 * v**1.5 / _ROOT_PI * (1 - v * (3 - v * (11.25 - 52.5 * v)))
    return first, np.where(u > 30, series, 2 * y + 2 * u * first)


def trigamma(u: Any) -> Any:
    return scipy_special().zeta(2, u)


def _bessel(kind: str, order: int) -> tuple["_Rule", "_Rule"]:
    return (
        lambda u, y: getattr(scipy_special(), kind)(order, u, 1),
        lambda u, y: getattr(scipy_special(), kind)(order, u, 2),
    )


_Rule = Callable[[Array, Array], Any]
#: The first and second derivatives, from the argument u and the value y.
RULES: dict[str, tuple[_Rule, _Rule]] = {
    "sinh": (lambda u, y: np.cosh(u), lambda u, y: y),
    "arcsin": (
        lambda u, y: ((1 - u) * (1 + u)) ** -0.5,
        lambda u, y: u * ((1 - u) * (1 + u)) ** -1.5,
    ),
    "arccos": (
        lambda u, y: -(((1 - u) * (1 + u)) ** -0.5),
        lambda u, y: -u * ((1 - u) * (1 + u)) ** -1.5,
    ),
    "arcsinh": (lambda u, y: 1 / np.hypot(1, u), lambda u, y: -u / np.hypot(1, u) ** 3),
    "arccosh": (
        lambda u, y: ((u - 1) * (u + 1)) ** -0.5,
        lambda u, y: -u * ((u - 1) * (u + 1)) ** -1.5,
    ),
    "arctanh": (
        lambda u, y: 1 / ((1 - u) * (1 + u)),
        lambda u, y: 2 * u / ((1 - u) * (1 + u)) ** 2,
    ),
    "cbrt": (lambda u, y: 1 / (3 * y * y), lambda u, y: -2 / (9 * y * y * u)),
    "erfc": (
        lambda u, y: -2 / _ROOT_PI * np.exp(-u * u),
        lambda u, y: 4 / _ROOT_PI * u * np.exp(-u * u),
    ),
    "erfcx": (lambda u, y: _erfcx_slopes(u, y)[0], lambda u, y: _erfcx_slopes(u, y)[1]),
    "ndtr": (lambda u, y: _bell(u), lambda u, y: -u * _bell(u)),
    "log_ndtr": (lambda u, y: _mills(u), lambda u, y: _mills_slope(u)),
    "ndtri": (lambda u, y: 1 / _bell(y), lambda u, y: y / _bell(y) ** 2),
    "psi": (lambda u, y: trigamma(u), lambda u, y: -2 * scipy_special().zeta(3, u)),
    "gamma": (
        lambda u, y: y * scipy_special().psi(u),
        lambda u, y: y * (scipy_special().psi(u) ** 2 + trigamma(u)),
    ),
    "j0": _bessel("jvp", 0),
    "j1": _bessel("jvp", 1),
    "i0": _bessel("ivp", 0),
    "i1": _bessel("ivp", 1),
}


@dataclass(frozen=True)
class Special(Transcendental):
    """One of `RULES`."""

    @property
    def steep(self) -> bool:
        return self.ufunc in ("arcsin", "arccos", "arccosh", "cbrt")

    def value(self, u: Array) -> Array:
        return scipy_special().i0(u) if self.ufunc == "i0" else super().value(u)

    def derivative(self, u: Array, value: Array) -> Any:
        return RULES[self.ufunc][0](u, value)

    def second_derivative(self, u: Array, value: Array) -> Any:
        return RULES[self.ufunc][1](u, value)


class Expm1(Elementwise):
    name = "expm1"
    facts = convex(Slope.INCREASING, Sign.UNKNOWN)

    def value(self, u: Array) -> Array:
        return np.expm1(u)

    def derivative(self, u: Array, value: Array) -> Any:
        return np.exp(u)

    def second_derivative(self, u: Array, value: Array) -> Any:
        return np.exp(u)


class Arctan2(Pairwise):
    name = "arctan2"

    def value(self, u: Array, v: Array) -> Array:
        return np.arctan2(u, v)

    def partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        square = u * u + v * v
        return v / square, -u / square

    def second_partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        across, along = self.partials(u, v)
        return 2 * across * along, along * along - across * across, -2 * across * along


@dataclass(frozen=True)
class Within(Elementwise):
    """u from zero to `upper`, and undefined elsewhere: a parameter's range, where no logarithm
    would keep it there.
    """

    upper: float
    name = "a parameter's range"

    def value(self, u: Array) -> Array:
        return np.where((u >= 0) & (u <= self.upper), u, np.nan)

    def derivative(self, u: Array, value: Array) -> Any:
        return np.ones_like(u)

    def second_derivative(self, u: Array, value: Array) -> Any:
        return np.zeros_like(u)


#: From here on, Stirling's series is exact to rounding.
_LARGE = 30.0
#: The series for log gamma(u) - (u - 1/2) log(u) + u - log(2 pi) / 2, in odd powers of 1 / u.
_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188


def _stirling(u: Array, order: int) -> Array:
    total, square = np.zeros_like(u), 1 / (u * u)
    for i in reversed(range(len(_STIRLING))):
        total = total * square + _STIRLING[i] * math.prod(-2 * i - 1 - j for j in range(order))
    return total / u ** (order + 1)


class LogRising(Pairwise):
    """log(gamma(u + v) / gamma(u)) - v * log(u), for u > 0.

    It vanishes as u grows, where the difference of log-gammas would be all rounding error. That is
    the limit in which Student's t is normal and the negative binomial is Poisson.
    """

    name = "log-gamma ratio"

    def value(self, u: Array, v: Array) -> Array:
        gammaln, far = scipy_special().gammaln, np.maximum(u, _LARGE)
        series = (far + v) * _log1p_less(v / far) + v * v / far - np.log1p(v / far) / 2
        series = series + _stirling(far + v, 0) - _stirling(far, 0)
        return np.where(u < _LARGE, gammaln(u + v) - gammaln(u) - v * np.log(u), series)

    def partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        psi, far = scipy_special().psi, np.maximum(u, _LARGE)
        series = _log1p_less(v / far) + v / (2 * far * (far + v))
        series = series + _stirling(far + v, 1) - _stirling(far, 1)
        return np.where(u < _LARGE, psi(u + v) - psi(u) - v / u, series), psi(u + v) - np.log(u)

    def second_partials(self, u: Array, v: Array) -> tuple[Any, ...]:
        far, joint = np.maximum(u, _LARGE), trigamma(u + v)
        series = v * (v - (2 * far + v) / (2 * (far + v))) / (far * far * (far + v))
        series = series + _stirling(far + v, 2) - _stirling(far, 2)
        return np.where(u < _LARGE, joint - trigamma(u) + v / u**2, series), joint - 1 / u, joint


def _log1p_less(u: Array) -> Array:
    """log(1 + u) - u, for u >= 0."""
    w = u / (2 + u)
    square, series = w * w, 0.0
    for power in range(15, 1, -2):
        series = (series + 1 / power) * square
    return np.where(u < 0.2, w * (2 * series - u), np.log1p(u) - u)
