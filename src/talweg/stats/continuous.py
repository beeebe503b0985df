"""Distributions of measurements and of proportions."""

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np

from talweg.expressions import atoms
from talweg.expressions.expression import VARIABLE, Expression
from talweg.expressions.leaves import as_expression
from talweg.functions.special import LogRising, scipy_special
from talweg.functions.special_tails import LaplaceLogCdf, LogBetaTail
from talweg.stats import links
from talweg.stats.distribution import Distribution

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def log_gamma(a: Any) -> Any:
    """Undefined unless a > 0, unlike gammaln: a fit must not find its way to a negative shape."""
    return atoms.gammaln(a + 1) - links.log(a)


def log_beta_tail(logit: Any, a: Any, b: Any, upper: bool) -> Any:
    varies = any(isinstance(each, Expression) and each.flags & VARIABLE for each in (a, b))
    return atoms.entrywise(partial(LogBetaTail, upper, varies), "log_betainc", logit, a, b)


class _LocationScale(Distribution):
    parameters: ClassVar[tuple[str, ...]] = "loc", "scale"

    def __init__(self, loc: Any = 0.0, scale: Any = None, *, log_scale: Any = None) -> None:
        self.loc = as_expression(loc, f"`loc` of {self.name}")
        self.scale = links.one_of(self.name, 1.0, scale=scale, log_scale=log_scale)[1]

    def _toward(self, y: Any, upper: bool) -> Any:
        """The standardised limit whose lower tail is, by symmetry, the one wanted."""
        return (self.loc - y if upper else y - self.loc) / links.guarded(self.scale)


class normal(_LocationScale):
    """The normal distribution with mean `loc` and standard deviation `scale`."""

    name = "normal"

    def _logpdf(self, y: Any) -> Any:
        return -0.5 * ((y - self.loc) / self.scale) ** 2 - (
            links.log(self.scale) + _LOG_ROOT_TWO_PI
        )

    def _log_tail(self, y: Any, upper: bool) -> Any:
        return atoms.log_ndtr(self._toward(y, upper))


class laplace(_LocationScale):
    """The density exp(-|y - loc| / scale) / (2 * scale)."""

    name = "laplace"

    def _logpdf(self, y: Any) -> Any:
        return -(abs(y - self.loc) / self.scale) - (links.log(self.scale) + math.log(2))

    def _log_tail(self, y: Any, upper: bool) -> Any:
        return atoms.entrywise(LaplaceLogCdf, "logcdf", self._toward(y, upper))


class student_t(_LocationScale):
    """Student's t with `df` degrees of freedom, shifted and scaled."""

    name = "student_t"
    parameters = "df", "loc", "scale"

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = None, *, log_scale: Any = None):
        super().__init__(loc, scale, log_scale=log_scale)
        self.df = links.positive(df, "`df` of student_t")

    def _logpdf(self, y: Any) -> Any:
        level = atoms.entrywise(LogRising, "log_rising", self.df / 2, 0.5) - _LOG_ROOT_TWO_PI
        spread = atoms.log1p((y - self.loc) ** 2 / (self.df * self.scale**2))
        return (level - links.log(self.scale)) - (self.df + 1) / 2 * spread

    def _log_tail(self, y: Any, upper: bool) -> Any:
        # This form of the incomplete beta function is smooth at the centre; the usual one is not.
        limit = self._toward(y, upper) / atoms.sqrt(self.df)
        return log_beta_tail(2 * np.arcsinh(limit), self.df / 2, self.df / 2, False)


class lognormal(normal):
    """The distribution whose logarithm is normal, with mean `mu` and standard deviation `sigma`.

    In SciPy it is lognorm(sigma, scale=exp(mu)).
    """

    name, support = "lognormal", "positive"

    def __init__(self, mu: Any = 0.0, sigma: Any = None, *, log_sigma: Any = None) -> None:
        self.loc = as_expression(mu, "`mu` of lognormal")
        self.scale = links.one_of(self.name, 1.0, sigma=sigma, log_sigma=log_sigma)[1]

    def _range(self) -> tuple[Any, Any]:
        return 0.0, math.inf

    def _logpdf(self, y: Any) -> Any:
        log_y = links.log(y)
        return super()._logpdf(log_y) - log_y

    def _log_tail(self, y: Any, upper: bool) -> Any:
        return super()._log_tail(links.log(y), upper)


class beta(Distribution):
    """The density proportional to y**(a - 1) * (1 - y)**(b - 1)."""

    name, support = "beta", "strictly between 0 and 1"
    parameters = "a", "b"

    def __init__(self, a: Any, b: Any) -> None:
        self.a, self.b = links.positive(a, "`a` of beta"), links.positive(b, "`b` of beta")

    def _range(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def _logpdf(self, y: Any) -> Any:
        a, b = self.a, self.b
        level = atoms.gammaln(a + b) - log_gamma(a) - log_gamma(b)
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) + level

    def _log_tail(self, y: Any, upper: bool) -> Any:
        return log_beta_tail(scipy_special().logit(y), self.a, self.b, upper)
