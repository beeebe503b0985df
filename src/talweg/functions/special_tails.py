"""Logarithms of tail probabilities, accurate where the probabilities themselves underflow."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.functions.base import Elementwise, Entrywise
from talweg.functions.special import scipy_special, trigamma

_HALF = math.log(0.5)


def log_complement(log_probability: Any) -> Any:
    """log(1 - exp(log_probability))."""
    near_one = np.log(-np.expm1(np.maximum(log_probability, _HALF)))
    return np.where(
        log_probability > _HALF, near_one, np.log1p(-np.exp(np.minimum(log_probability, _HALF)))
    )


class LaplaceLogCdf(Elementwise):
    name = "Laplace logcdf"

    def value(self, u: Array) -> Array:
        return np.where(u < 0, u + _HALF, np.log1p(-np.exp(-abs(u)) / 2))

    def derivative(self, u: Array, value: Array) -> Any:
        tail = np.exp(-np.maximum(u, 0.0))
        return tail / (2 - tail)

    def second_derivative(self, u: Array, value: Array) -> Any:
        slope = self.derivative(u, value)
        return np.where(u < 0, 0.0, -slope * (1 + slope))


class LogCdfOfHazard(Elementwise):
    """log(1 - exp(-exp(u))), where u is the logarithm of the cumulative hazard."""

    name = "Weibull logcdf"

    def value(self, u: Array) -> Array:
        return np.where(u < -40, u, log_complement(-np.exp(np.clip(u, -40.0, 700.0))))

    def derivative(self, u: Array, value: Array) -> Any:
        return 1 / scipy_special().exprel(np.exp(u))

    def second_derivative(self, u: Array, value: Array) -> Any:
        slope, hazard = self.derivative(u, value), np.exp(np.minimum(u, 700.0))
        return slope * np.where(hazard < 1e-4, -hazard * (0.5 + hazard / 12), 1 - hazard - slope)


class LogBetween(Entrywise):
    """The log-probability of an interval, from logcdf and logsf at each end: whichever are the
    smaller probabilities are subtracted.
    """

    name = "log-probability of an interval"

    def value(self, cdf_low: Array, cdf_high: Array, sf_low: Array, sf_high: Array) -> Array:
        left = cdf_high < sf_low
        gap = np.where(left, cdf_low - cdf_high, sf_high - sf_low)
        return np.minimum(cdf_high, sf_low) + log_complement(gap)

    def partials(self, cdf_low: Array, cdf_high: Array, sf_low: Array, sf_high: Array) -> Any:
        left = 1.0 * (cdf_high < sf_low)
        odds = 1 / np.expm1(np.where(left, cdf_high - cdf_low, sf_low - sf_high))
        return -left * odds, left * (1 + odds), (1 - left) * (1 + odds), (left - 1) * odds

    def second_partials(self, *ends: Array) -> tuple[Any, ...]:
        slopes = self.partials(*ends)
        left, right = slopes[0] * slopes[1], slopes[2] * slopes[3]
        zero = np.zeros_like(left)
        return left, -left, left, zero, zero, right, zero, zero, -right, right


# The exp-sinh rule on (0, inf), which copes with tails of very different lengths.
_GRID = np.arange(-3.8, 2.7, 1 / 16)
_NODES = np.exp(np.pi / 2 * np.sinh(_GRID))
_WEIGHTS = _NODES * np.cosh(_GRID) * np.pi / 32
_BLOCK = 512
#: Below this, SciPy's probability is about to underflow.
_TINY = 1e-280


@dataclass(frozen=True)
class _LogTail(Entrywise):
    """The log-probability that a variable is below s, or above it: a function of (s, *shapes).

    The density is log-concave in s, and an exponential family in the shapes. So the derivatives in
    the shapes are the mean and covariance, over the tail, of their statistics, less those over the
    whole line. They are found by quadrature, and only if `shapes_vary`.
    """

    upper: bool
    shapes_vary: bool

    @abstractmethod
    def _probability(self, upper: bool, s: Array, *shapes: Array) -> Array: ...

    @abstractmethod
    def _density(self, s: Array, *shapes: Array) -> tuple[Array, Array, Array]:
        """The log-density, its slope, and minus its second derivative."""

    @abstractmethod
    def _scores(self, s: Array, *shapes: Array) -> list[Array]:
        """The log-density's derivative in each shape."""

    @abstractmethod
    def _information(self, *shapes: Array) -> list[list[Array]]:
        """Minus its second derivatives in the shapes, which do not depend on s."""

    @abstractmethod
    def _changes(self, s: Array, step: Array, *shapes: Array) -> tuple[Array, list[Array]]:
        """How the log-density and the scores change from s to s + step."""

    def value(self, *args: Array) -> Array:
        probability = np.asarray(self._probability(self.upper, *args))
        value = np.array(np.log(np.maximum(probability, _TINY)))
        if (large := probability > 0.9).any():
            value[large] = np.log1p(-self._probability(not self.upper, *_chosen(args, large)))
        if (small := probability <= _TINY).any():
            value[small] = self._outer_tail(_chosen(args, small))[1]
        return value

    def partials(self, *args: Array) -> tuple[Any, ...]:
        value = self.value(*args)
        return self._hazard(value, args), *self._in_shapes(value, args)[0]

    def second_partials(self, *args: Array) -> tuple[Any, ...]:
        value = self.value(*args)
        hazard, (first, second) = self._hazard(value, args), self._in_shapes(value, args)
        entries = [hazard * (self._density(*args)[1] - hazard)]
        for i, score in enumerate(self._scores(*args)):
            entries += [hazard * (score - first[i]), *second[i][: i + 1]]
        return tuple(entries)

    def _hazard(self, value: Array, args: tuple[Array, ...]) -> Array:
        return np.exp(self._density(*args)[0] - value) * (-1 if self.upper else 1)

    def _in_shapes(self, value: Array, args: tuple[Array, ...]) -> tuple[Any, Any]:
        count = len(args) - 1
        if not self.shapes_vary:
            return np.zeros((count, *value.shape)), np.zeros((count, count, *value.shape))
        flat = _chosen(args, np.ones(value.shape, bool))
        upper, log_tail, first, second = self._outer_tail(flat)
        second -= np.array(self._information(*flat[1:]))
        # Where the other tail was integrated, the two probabilities add up to one.
        other = upper != self.upper
        odds = np.exp(log_tail[other] - value.ravel()[other])
        outer = first[:, None, other] * first[:, other]
        second[..., other] = -odds * (second[..., other] + (1 + odds) * outer)
        first[:, other] *= -odds
        return first.reshape(count, *value.shape), second.reshape(count, count, *value.shape)

    def _outer_tail(self, args: list[Array]) -> tuple[Array, Array, Array, Array]:
        """The tail that leads away from the mode: whether it is the upper one, its
        log-probability, and the mean and covariance of the scores in it.
        """
        level, slope, bend = self._density(*args)
        length = np.where(slope < 0, 1.0, -1.0) / (abs(slope) + np.sqrt(bend))
        size, count = len(level), len(args) - 1
        masses, spreads = np.empty(size), np.empty((count, count, size))
        means = np.array(self._scores(*args))
        for start in range(0, size, _BLOCK):
            rows = slice(start, start + _BLOCK)
            s, *shapes = (each[rows, None] for each in args)
            fall, moves = self._changes(s, length[rows, None] * _NODES, *shapes)
            shares = np.exp(fall) * _WEIGHTS
            masses[rows] = shares.sum(axis=1)
            weighted = np.array(moves) * (shares / masses[rows, None])
            shift = weighted.sum(axis=-1)
            means[:, rows] += shift
            spreads[..., rows] = np.einsum("irn,jrn->ijr", weighted, moves) - shift[:, None] * shift
        return slope < 0, level + np.log(masses * abs(length)), means, spreads


def _chosen(args: tuple[Array, ...], mask: Array) -> list[Array]:
    return [np.broadcast_to(each, mask.shape)[mask] for each in args]


class LogGammaTail(_LogTail):
    """Of the logarithm of a gamma variable with shape a and scale one."""

    name = "incomplete gamma function"

    def _probability(self, upper: bool, s: Array, *shapes: Array) -> Array:
        special, x = scipy_special(), np.exp(s)
        if not upper:  # Where x underflows, the series has one term.
            leading = np.exp(self._density(s, *shapes)[0]) / shapes[0]
            return np.where(x < _TINY, leading, special.gammainc(*shapes, x))
        return special.gammaincc(*shapes, x)

    def _density(self, s: Array, *shapes: Array) -> tuple[Array, Array, Array]:
        (a,), x = shapes, np.exp(s)
        return a * s - x - scipy_special().gammaln(a), a - x, x

    def _scores(self, s: Array, *shapes: Array) -> list[Array]:
        return [s - scipy_special().psi(*shapes)]

    def _information(self, *shapes: Array) -> list[list[Array]]:
        return [[trigamma(*shapes)]]

    def _changes(self, s: Array, step: Array, *shapes: Array) -> tuple[Array, list[Array]]:
        return shapes[0] * step - np.exp(s) * np.expm1(np.minimum(step, 600.0)), [step]


class LogBetaTail(_LogTail):
    """Of the logit of a beta variable with shapes a and b."""

    name = "incomplete beta function"

    def _probability(self, upper: bool, s: Array, *shapes: Array) -> Array:
        special, (a, b) = scipy_special(), shapes[::-1] if upper else shapes
        s, a, b = np.broadcast_arrays(-s if upper else s, a, b)
        # Near one, only the distance from one is known accurately.
        near_one, probability = s > 7, np.array(special.betainc(a, b, special.expit(s)))
        probability[near_one] = special.betaincc(
            b[near_one], a[near_one], special.expit(-s[near_one])
        )
        return probability

    def _density(self, s: Array, *shapes: Array) -> tuple[Array, Array, Array]:
        (a, b), (log_x, log_rest) = shapes, _logs(s)
        x, rest = np.exp(log_x), np.exp(log_rest)
        level = a * log_x + b * log_rest - scipy_special().betaln(a, b)
        return level, a * rest - b * x, (a + b) * x * rest

    def _scores(self, s: Array, *shapes: Array) -> list[Array]:
        psi = scipy_special().psi
        return [
            log - psi(own) + psi(sum(shapes)) for log, own in zip(_logs(s), shapes, strict=True)
        ]

    def _information(self, *shapes: Array) -> list[list[Array]]:
        (a, b), joint = shapes, trigamma(sum(shapes))
        return [[trigamma(a) - joint, -joint], [-joint, trigamma(b) - joint]]

    def _changes(self, s: Array, step: Array, *shapes: Array) -> tuple[Array, list[Array]]:
        moves = [after - before for after, before in zip(_logs(s + step), _logs(s), strict=True)]
        return shapes[0] * moves[0] + shapes[1] * moves[1], moves


def _logs(logit: Array) -> tuple[Array, Array]:
    """log(x) and log(1 - x)."""
    shared = np.log1p(np.exp(-abs(logit)))
    return np.minimum(logit, 0.0) - shared, np.minimum(-logit, 0.0) - shared
