"""A primal-dual interior-point method for the standard form, with an active-set finish."""

from talweg.solvers.primal_dual.search import shortfall, solve

__all__ = ["shortfall", "solve"]
