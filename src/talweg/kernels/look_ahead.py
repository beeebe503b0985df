"""A step's predictions and the gradient at its end, from one reading of dense rows."""

import math

from numpy import uint64

from talweg.arrays import Array
from talweg.kernels import helper, kernel


@helper
def _pull(row: int, prediction: float, terms: Array, u: Array, shape: Array, out: Array) -> float:
    """Record a row's change and its slope, and return its weight in the gradient."""
    if row >= len(u):
        return 0.0
    change = terms[row, 0] * prediction
    saturation, steepness, low, high = shape[0], shape[1], shape[2], shape[3]
    if steepness:
        slope = min(max(steepness * (u[row] + change), low), high)
    else:
        odds = math.exp(min(u[row] + change, 700.0))
        slope = odds / (1.0 + saturation * odds)
    out[0, row], out[1, row] = change, slope
    return float(terms[row, 1] * (slope - terms[row, 2]))


@kernel
def look_ahead(
    data: Array, step: Array, terms: Array, u: Array, shape: Array, out: Array, gradient: Array
) -> None:
    """`step` and `gradient` end with the entry of a column of ones.

    A row of `terms` has a scale, a weight and a target. Four distant rows are read at once, while
    the last four are added to the gradient, so that memory is never idle.
    """
    last, quarter, level = len(data) - 1, (len(data) + 3) // 4, step[-1]
    pull_a = pull_b = pull_c = pull_d = 0.0
    old_a = old_b = old_c = old_d = uint64(0)
    for first in range(quarter + 1):
        a, b = uint64(min(first, last)), uint64(min(first + quarter, last))
        c, d = uint64(min(first + 2 * quarter, last)), uint64(min(first + 3 * quarter, last))
        sum_a = sum_b = sum_c = sum_d = level
        for j in range(uint64(data.shape[1])):
            sum_a += data[a, j] * step[j]
            sum_b += data[b, j] * step[j]
            sum_c += data[c, j] * step[j]
            sum_d += data[d, j] * step[j]
            gradient[j] += (
                pull_a * data[old_a, j]
                + pull_b * data[old_b, j]
                + pull_c * data[old_c, j]
                + pull_d * data[old_d, j]
            )
        gradient[-1] += pull_a + pull_b + pull_c + pull_d
        if first < quarter:
            old_a, old_b, old_c, old_d = a, b, c, d
            pull_a = _pull(first, sum_a, terms, u, shape, out)
            pull_b = _pull(first + quarter, sum_b, terms, u, shape, out)
            pull_c = _pull(first + 2 * quarter, sum_c, terms, u, shape, out)
            pull_d = _pull(first + 3 * quarter, sum_d, terms, u, shape, out)
