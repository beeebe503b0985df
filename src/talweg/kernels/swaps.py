"""Local search over subsets of columns, on a swept Gram matrix.

The tableau starts as the Gram matrix of the columns and, last, the response. Once the columns
`inside` are swept, its last row holds their coefficients and the others' products with the
residual, and every addition, removal and swap can be priced without a solve.
"""

import numpy as np

from talweg.arrays import Array
from talweg.kernels import helper, kernel

#: A Gram matrix cannot tell a column from a dependent one if less of its square than this is left.
LEAST_PIVOT = 1e-11


@helper
def _sweep(tableau: Array, inside: Array, pivot: int) -> None:
    """Move one column in or out."""
    size, row = np.uint64(len(tableau)), tableau[pivot]
    inverse = 1.0 / row[pivot]
    signed = -inverse if inside[pivot] else inverse
    for i in range(len(tableau)):
        if i != pivot:
            other, entry = tableau[i], row[i]
            factor = entry * inverse
            for j in range(size):
                other[j] -= factor * row[j]
            other[pivot] = entry * signed
    for j in range(size):
        row[j] *= signed
    row[pivot] = -inverse
    inside[pivot] = not inside[pivot]


@helper
def _total(values: Array, inside: Array) -> float:
    total = 0.0
    for j in range(len(inside)):
        if inside[j]:
            total += values[j]
    return total


@kernel
def enter(tableau: Array, inside: Array, columns: Array) -> None:
    for j in columns:
        if tableau[j, j] > LEAST_PIVOT:
            _sweep(tableau, inside, j)


@kernel
def descend(
    tableau: Array, inside: Array, costs: Array, usage: Array, capacity: float, moves: int
) -> bool:
    """Make the best single change, or else the best swap, until none helps; False if cut short."""
    size = len(inside)
    last, pivots = tableau[size], np.empty(size)
    for _ in range(moves):
        room = capacity - _total(usage, inside)
        best, leaving, entering = -1e-10 * abs(last[size]) - 1e-15, -1, -1
        for j in range(size):
            pivots[j] = pivot = tableau[j, j]
            if inside[j]:
                change = -(last[j] ** 2) / pivot - costs[j]
                if change < best:
                    best, leaving, entering = change, j, -1
            elif pivot > LEAST_PIVOT and usage[j] <= room:
                change = costs[j] - last[j] ** 2 / pivot
                if change < best:
                    best, leaving, entering = change, -1, j
        for i in range(size if leaving < 0 and entering < 0 else 0):
            if not inside[i]:
                continue
            row, inverse = tableau[i], -1.0 / pivots[i]
            loss = last[i] ** 2 * inverse - costs[i]
            for j in range(size):
                pivot = pivots[j] + row[j] ** 2 * inverse
                product = last[j] + row[j] * last[i] * inverse
                if (loss + costs[j] - best) * pivot < product**2 and (
                    not inside[j] and pivot > LEAST_PIVOT and usage[j] - usage[i] <= room
                ):
                    best, leaving, entering = loss + costs[j] - product**2 / pivot, i, j
        if leaving < 0 and entering < 0:
            return True
        for j in leaving, entering:
            if j >= 0:
                _sweep(tableau, inside, j)
    return False


@kernel
def shake(
    tableau: Array, inside: Array, costs: Array, usage: Array, capacity: float, draws: Array
) -> None:
    """For each row of uniform `draws`: bar some members, descend, and keep the result if better."""
    size = len(inside)
    trial, members, barred = np.empty_like(tableau), np.empty_like(inside), np.empty_like(costs)
    source, copy = tableau.reshape(-1), trial.reshape(-1)
    for row in draws:
        for j in range(np.uint64(len(source))):
            copy[j] = source[j]
        for j in range(size):
            members[j], barred[j] = inside[j], costs[j]
        for draw in row[2 : 3 + int(row[0] * (len(row) - 2))]:
            j = int(draw * size)
            if row[1] < 0.25:  # Columns may help only together, so some are let in at no cost.
                barred[j] = 0.0
                continue
            count = 0  # NumPy's own count takes numba half a second to compile.
            for j in range(size):
                count += members[j]
            rank = int(draw * count)
            for j in range(size):
                rank -= members[j]
                if rank < 0:
                    barred[j] = np.inf
                    _sweep(trial, members, j)
                    break
        descend(trial, members, barred, usage, capacity, size)
        descend(trial, members, costs, usage, capacity, size)
        value = tableau[size, size] + _total(costs, inside)
        if trial[size, size] + _total(costs, members) < value * (1 - 1e-9) - 1e-15:
            for j in range(np.uint64(len(source))):
                source[j] = copy[j]
            for j in range(size):
                inside[j] = members[j]
