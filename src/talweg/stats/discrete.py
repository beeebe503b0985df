"""Distributions of counts."""

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np

from talweg.arrays import Array
from talweg.expressions import atoms, shaping
from talweg.expressions.expression import Expression
from talweg.functions.special import LogRising, scipy_special
from talweg.functions.special_tails import LogGammaTail
from talweg.stats import links
from talweg.stats.continuous import log_beta_tail
from talweg.stats.distribution import Distribution


def _distinct(counts: Array) -> tuple[Array, Array]:
    """Few values that include all the counts, and where each count is among them."""
    if counts.max() < counts.size:
        return np.arange(counts.max() + 1), counts.astype(np.intp)
    return counts.ravel(), np.arange(counts.size).reshape(counts.shape)


def _log_factorial(counts: Any) -> Any:
    if isinstance(counts, Expression):
        return atoms.gammaln(counts + 1)
    values, places = _distinct(np.asarray(counts))
    return scipy_special().gammaln(values + 1)[places]


class _Counts(Distribution):
    discrete, support = True, "a whole number, at least 0"

    def _range(self) -> tuple[Any, Any]:
        return 0.0, math.inf


class binomial(_Counts):
    """The successes in `n` trials, each with probability `p`, or log-odds `logit`."""

    name, support = "binomial", "a whole number from 0 to `n`"
    parameters: ClassVar[tuple[str, ...]] = "n", "p"

    def __init__(self, n: Any, p: Any = None, *, logit: Any = None) -> None:
        self.n = shaping.fixed_array(n, "`n` of binomial")
        whole = (self.n >= 0) & (self.n == np.floor(self.n))
        links.require(whole, self.n, "`n` of binomial", "has to be a whole number, at least 0")
        self.p = links.one_of(self.name, p=p, logit=logit)[1]

    def _range(self) -> tuple[Any, Any]:
        return 0.0, self.n

    def _logpdf(self, y: Any) -> Any:
        n, p = self.n, self.p
        logit, probit, single = links.logit_of(p), links.probit_of(p), (n == 1).all()
        if single and logit is not None:
            return -atoms.softplus((1 - 2 * y) * logit)
        if single and probit is not None:
            return atoms.log_ndtr((2 * y - 1) * probit)
        orders = _log_factorial(n) - _log_factorial(y) - _log_factorial(n - y)
        if logit is not None:
            return orders + y * logit - n * atoms.softplus(logit)
        if probit is not None:
            return orders + y * atoms.log_ndtr(probit) + (n - y) * atoms.log_ndtr(-probit)
        mixed = isinstance(y, np.ndarray) and y.any() and (n - y).any()
        if mixed and p.size == 1 and links.known(p) is None:  # The logarithms keep p in range.
            return orders + y * atoms.log(p) + (n - y) * atoms.log1p(-p)
        p = links.within(p, 1.0)
        return orders + atoms.xlogy(y, p) + atoms.xlogy(n - y, 1 - p)

    def _log_tail(self, y: Any, upper: bool) -> Any:
        return log_beta_tail(links.logit(self.p), y + 1, self.n - y, not upper)


class bernoulli(binomial):
    """One with probability `p`, or log-odds `logit`; otherwise zero."""

    name, support = "bernoulli", "0 or 1"
    parameters = ("p",)

    def __init__(self, p: Any = None, *, logit: Any = None) -> None:
        super().__init__(1.0, p, logit=logit)


class poisson(_Counts):
    """Counts with mean `mu`, or exp(`log_mean`)."""

    name = "poisson"
    parameters = ("mu",)

    def __init__(self, mu: Any = None, *, log_mean: Any = None) -> None:
        self.mu = links.one_of(self.name, mu=mu, log_mean=log_mean)[1]

    def _logpdf(self, y: Any) -> Any:
        mu = self.mu
        if links.is_linked(mu):
            log_mean = links.log(mu)
            return y * log_mean - atoms.exp(log_mean) - _log_factorial(y)
        # A positive count's logarithm keeps its mean in range.
        if isinstance(y, np.ndarray) and (y.all() or (mu.size == 1 and y.any())):
            return y * links.log(mu) - mu - _log_factorial(y)
        mu = links.within(mu, math.inf)
        return atoms.xlogy(y, mu) - mu - _log_factorial(y)

    def _log_tail(self, y: Any, upper: bool) -> Any:
        tail = partial(LogGammaTail, not upper, False)
        return atoms.entrywise(tail, "log_gammainc", links.log(self.mu), y + 1)


class negative_binomial(_Counts):
    """The failures before `n` successes of probability `p`, as in SciPy's nbinom.

    For a regression give `mean` or `log_mean` instead of `p`. The variance is mean + mean**2 / n.
    """

    name = "negative_binomial"
    parameters = "n", "mean"

    def __init__(
        self, n: Any, p: Any = None, *, logit: Any = None, mean: Any = None, log_mean: Any = None
    ) -> None:
        self.n = links.positive(n, "`n` of negative_binomial")
        way, self.mean = links.one_of(self.name, p=p, logit=logit, mean=mean, log_mean=log_mean)
        if way == "p":
            if (p := links.known(self.mean)) is not None and links.logit_of(self.mean) is None:
                links.require((p > 0) & (p < 1), p, f"`p` of {self.name}", "cannot be 0 or 1")
            self.mean = atoms.exp(links.log(self.n) - links.logit(self.mean))

    def _logpdf(self, y: Any) -> Any:
        n, log_mean = self.n, links.log(self.mean)
        if n.shape or not y.shape or isinstance(y, Expression):
            rising = atoms.entrywise(LogRising, "log_rising", n, y)
        else:
            values, places = _distinct(y)
            rising = atoms.entrywise(LogRising, "log_rising", n, values)[places]
        excess = (n + y) * atoms.softplus(log_mean - links.log(n))
        return rising + y * log_mean - excess - _log_factorial(y)

    def _log_tail(self, y: Any, upper: bool) -> Any:
        return log_beta_tail(links.log(self.n) - links.log(self.mean), self.n, y + 1, upper)


class point_mass(_Counts):
    """Always the count `value`. In a mixture, it inflates that count."""

    name, support = "point_mass", "its `value`"
    parameters = ("value",)

    def __init__(self, value: Any = 0) -> None:
        self.value = shaping.fixed_array(value, "`value` of point_mass")
        whole = self.value == np.floor(self.value)
        links.require(whole, self.value, "`value` of point_mass", "has to be a whole number")

    def _range(self) -> tuple[Any, Any]:
        return self.value, self.value

    def _logpdf(self, y: Any) -> Any:
        return 0.0

    def _log_tail(self, y: Any, upper: bool) -> Any:
        raise AssertionError("Each tail has probability zero or one.")
