"""Loops over the listed entries of a matrix, whose factors have one row for each of its lines.

Line i holds the entries from starts[i] to starts[i + 1], at the positions `others`.
"""

import numpy as np

from talweg.arrays import Array
from talweg.kernels import kernel


@kernel
def sample(starts: Array, others: Array, own: Array, other: Array) -> Array:
    """The listed entries of own @ other.T."""
    values = np.empty(len(others))
    for line in range(len(starts) - 1):
        first = own[line]
        for entry in range(starts[line], starts[line + 1]):
            second, total = other[others[entry]], 0.0
            for k in range(np.uint64(len(first))):
                total += first[k] * second[k]
            values[entry] = total
    return values


@kernel
def grams(starts: Array, others: Array, weights: Array, other: Array) -> Array:
    """For each line, the weighted Gram matrix of the rows of `other` that it meets."""
    rank = other.shape[1]
    result = np.zeros((len(starts) - 1, rank, rank))
    for line in range(len(starts) - 1):
        for entry in range(starts[line], starts[line + 1]):
            row = other[others[entry]]
            for j in range(rank):
                target, factor = result[line, j], weights[entry] * row[j]
                for k in range(np.uint64(rank)):
                    target[k] += factor * row[k]
    return result
