"""Probability distributions whose parameters are numbers or any expressions.

`tw.sum(tw.stats.normal(A @ x, sigma).logpdf(y))` is a log-likelihood, with all its constants.
"""

from talweg.stats.continuous import beta, laplace, lognormal, normal, student_t
from talweg.stats.discrete import bernoulli, binomial, negative_binomial, point_mass, poisson
from talweg.stats.distribution import Distribution
from talweg.stats.lifetimes import exponential, gamma, weibull
from talweg.stats.mixtures import mixture

__all__ = [
    "Distribution",
    "bernoulli",
    "beta",
    "binomial",
    "exponential",
    "gamma",
    "laplace",
    "lognormal",
    "mixture",
    "negative_binomial",
    "normal",
    "point_mass",
    "poisson",
    "student_t",
    "weibull",
]
