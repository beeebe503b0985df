"""All that a search needs to know of each column, in one pass over a dense matrix."""

import numpy as np

from talweg.arrays import Array
from talweg.kernels import kernel


@kernel
def by_rows(array: Array, shift: Array, weights: Array, target: Array, sums: Array) -> None:
    """Add to `sums`: weights @ d, weights @ d**2 and target @ d, for d = array - shift."""
    totals, squares, products = sums[0], sums[1], sums[2]
    for i in range(len(array)):
        row, weight, entry = array[i], weights[i], target[i]
        for j in range(np.uint64(len(shift))):
            value = row[j] - shift[j]
            totals[j] += weight * value
            squares[j] += weight * value * value
            products[j] += entry * value


@kernel
def by_columns(array: Array, shift: Array, weights: Array, target: Array, sums: Array) -> None:
    """The same, given the transpose."""
    for j in range(len(array)):
        column, total, square, product = array[j], 0.0, 0.0, 0.0
        for i in range(np.uint64(len(weights))):
            value = column[i] - shift[j]
            total += weights[i] * value
            square += weights[i] * value * value
            product += target[i] * value
        sums[0, j], sums[1, j], sums[2, j] = total, square, product
