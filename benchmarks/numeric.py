"""The atoms that the models use, in plain NumPy: no side's own arithmetic scores an answer."""

import numpy as np
from scipy import special

from benchmarks.task import Array

sum = np.sum
log_sum_exp = special.logsumexp


def sum_squares(x: Array) -> float:
    return float(np.sum(x**2))


def norm1(x: Array) -> float:
    return float(np.abs(x).sum())


def norm2(x: Array, axis: int | None = None) -> Array:
    return np.sqrt(np.sum(x**2, axis))


def norm_inf(x: Array) -> float:
    return float(np.abs(x).max())


def group_norm(x: Array, groups: Array) -> float:
    return float(np.sqrt(np.bincount(groups) * np.bincount(groups, x**2)).sum())


def quad_form(x: Array, matrix: Array) -> float:
    return float(x @ matrix @ x)


def pos(x: Array) -> Array:
    return np.maximum(x, 0)


def softplus(x: Array) -> Array:
    return np.logaddexp(0, x)


def pinball(x: Array, q: float) -> Array:
    return np.maximum(q * x, (q - 1) * x)
