"""Distributions of waiting times."""

import math
from functools import partial
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.expressions import atoms
from talweg.expressions.expression import VARIABLE
from talweg.expressions.leaves import as_expression
from talweg.functions.special_tails import LogCdfOfHazard, LogGammaTail
from talweg.stats import links
from talweg.stats.continuous import log_gamma
from talweg.stats.distribution import Distribution


class exponential(Distribution):
    """The waiting time with mean `scale`, or 1 / `rate`."""

    name, support = "exponential", "at least 0"
    parameters = ("rate",)

    def __init__(
        self, scale: Any = None, *, rate: Any = None, log_scale: Any = None, log_rate: Any = None
    ) -> None:
        ways = {"scale": scale, "rate": rate, "log_scale": log_scale, "log_rate": log_rate}
        way, value = links.one_of(self.name, 1.0, **ways)
        self.rate = value if way == "rate" else 1 / value

    def _range(self) -> tuple[Any, Any]:
        return 0.0, math.inf

    def _has_density(self, y: Array) -> Any:
        return (y >= 0) & (y < math.inf)

    def _logpdf(self, y: Any) -> Any:
        if not isinstance(y, np.ndarray):
            y = links.within(y, math.inf)
        return links.log(self.rate) - y * self.rate

    def _log_tail(self, y: Any, upper: bool) -> Any:
        if upper:
            return -y * links.guarded(self.rate)
        return atoms.entrywise(LogCdfOfHazard, "logcdf", links.log(y) + links.log(self.rate))

    def _right_censored(self, y: Array, observed: Array) -> Any:
        return observed * links.log(self.rate) - y * self.rate


class _Shaped(Distribution):
    """A family with a shape, a scale, and an origin `loc`."""

    parameters = "shape", "scale", "loc"
    support = "above `loc`, which is 0 unless given"

    def __init__(self, shape: Any, scale: Any, loc: Any) -> None:
        self.shape = links.positive(shape, f"`shape` of {self.name}")
        self.scale, self.loc = scale, as_expression(loc, f"`loc` of {self.name}")

    def _range(self) -> tuple[Any, Any]:
        origin = links.known(self.loc)
        return -math.inf if origin is None else origin, math.inf

    def _elapsed(self, y: Any) -> Any:
        origin = links.known(self.loc)
        return y - (self.loc if origin is None else origin)


class weibull(_Shaped):
    """The survival function exp(-((y - loc) / scale)**shape): SciPy's weibull_min."""

    name = "weibull"

    def __init__(self, shape: Any, scale: Any = None, *, log_scale: Any = None, loc: Any = 0.0):
        super().__init__(
            shape, links.one_of(self.name, 1.0, scale=scale, log_scale=log_scale)[1], loc
        )

    def _logpdf(self, y: Any) -> Any:
        return self._right_censored(y, 1.0)

    def _log_tail(self, y: Any, upper: bool) -> Any:
        log_age = links.log(self._elapsed(y)) - links.log(self.scale)
        log_hazard = links.guarded(self.shape) * log_age
        if upper:
            return -atoms.exp(log_hazard)
        return atoms.entrywise(LogCdfOfHazard, "logcdf", log_hazard)

    def _right_censored(self, y: Array, observed: Any) -> Any:
        shape, log_time = self.shape, links.log(self._elapsed(y))
        log_age = log_time - links.log(self.scale)
        log_rate = observed * (links.log(shape) - log_time) + shape * (observed * log_age)
        return log_rate - atoms.exp((links.guarded(shape) if shape.shape else shape) * log_age)


class gamma(_Shaped):
    """Give the `scale`, the `rate` or the `mean`, or the logarithm of one of them."""

    name = "gamma"

    def __init__(
        self,
        shape: Any,
        scale: Any = None,
        *,
        rate: Any = None,
        mean: Any = None,
        log_scale: Any = None,
        log_rate: Any = None,
        log_mean: Any = None,
        loc: Any = 0.0,
    ) -> None:
        logs = {"log_scale": log_scale, "log_rate": log_rate, "log_mean": log_mean}
        way, value = links.one_of(self.name, 1.0, scale=scale, rate=rate, mean=mean, **logs)
        super().__init__(shape, value, loc)
        if way != "scale":
            self.scale = 1 / value if way == "rate" else value / self.shape

    def _logpdf(self, y: Any) -> Any:
        time, log_scale = self._elapsed(y), links.log(self.scale)
        log_time = links.log(time)
        growth = self.shape * (log_time - log_scale) - log_gamma(self.shape) - log_time
        return growth - time * atoms.exp(-log_scale)

    def _log_tail(self, y: Any, upper: bool) -> Any:
        tail = partial(LogGammaTail, upper, bool(self.shape.flags & VARIABLE))
        log_time = links.log(self._elapsed(y)) - links.log(self.scale)
        return atoms.entrywise(tail, "log_gammainc", log_time, self.shape)
