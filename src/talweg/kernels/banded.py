"""Weighted least squares on banded rows, by Givens rotations without square roots (Gentleman).

A Cholesky factor would square the condition number, which for differences of order k on a stretch
of L points is already L**k. Rotations also bear weights of any spread.

Row i has the entries `rows[i]` from column `firsts[i]` on, and `firsts` ascends. The factor is
U.T @ diag(pivots) @ U with a unit triangle U, whose row j is `upper[j]` from column j on. Arrays by
column are padded by one band. `band` is a tuple as long as a row, or empty: numba takes its length
for a constant, and unrolls the loops.
"""

import numpy as np
from numpy import uint64

from talweg.arrays import Array
from talweg.kernels import kernel


@kernel
def rotate_rows(
    band: tuple[int, ...],
    rows: Array,
    firsts: Array,
    weights: Array,
    pivots: Array,
    upper: Array,
    turns: Array,
    leftover: Array,
) -> None:
    """Fold the rows into a factor that starts as a positive diagonal, keeping the rotations."""
    width = uint64(len(band) if len(band) else rows.shape[1])
    row = np.empty(rows.shape[1])
    for i in range(uint64(len(firsts))):
        weight, first = weights[i], uint64(firsts[i])
        for k in range(width):
            row[k] = rows[i, k]
        for k in range(width):
            j, entry = first + k, row[k]
            pivot = pivots[j] + weight * entry * entry
            inverse = 1.0 / pivot
            cosine, sine = pivots[j] * inverse, weight * entry * inverse
            pivots[j] = pivot
            weight *= cosine
            turns[i, k, 0], turns[i, k, 1], turns[i, k, 2] = entry, cosine, sine
            for step in range(uint64(1), width - k):
                kept, added = upper[j, step], row[k + step]
                row[k + step] = added - entry * kept
                upper[j, step] = cosine * kept + sine * added
        leftover[i] = weight


@kernel
def solve_rotated(
    band: tuple[int, ...],
    firsts: Array,
    pivots: Array,
    upper: Array,
    turns: Array,
    leftover: Array,
    force: Array,
    u: Array,
    x: Array,
    y: Array,
) -> None:
    """diagonal * x + rows.T @ y = force and y = weights * (rows @ x + u). `force` is overwritten.

    y comes from undoing the rotations: a stiff row's weight would magnify the rounding in x.
    """
    width = uint64(len(band) if len(band) else upper.shape[1])
    one, count, size = uint64(1), uint64(len(firsts)), uint64(len(x)) - width
    # Each recurrence waits on its own last result, so those by row and by column run side by side.
    x[:] = 0.0
    i = uint64(0)
    for j in range(size):
        while i < count and uint64(firsts[i]) == j:
            value = u[i]
            for k in range(width):
                kept = x[j + k]
                x[j + k] = turns[i, k, 1] * kept + turns[i, k, 2] * value
                value -= turns[i, k, 0] * kept
            y[i] = leftover[i] * value
            i += one
        own = force[j]
        for step in range(one, width):
            force[j + step] -= upper[j, step] * own
        x[j] = own / pivots[j] - x[j]
    for back in range(size):
        j = size - one - back  # type: ignore[assignment]
        own = x[j]
        for step in range(one, width):
            own -= upper[j, width - step] * x[j + width - step]
        x[j] = own
        while i > 0 and uint64(firsts[i - one]) == j:
            i -= one
            value = y[i]
            for turn in range(width):
                k = width - one - turn  # type: ignore[assignment]
                kept = force[j + k]
                force[j + k] = turns[i, k, 1] * kept - turns[i, k, 0] * value
                value += turns[i, k, 2] * kept
            y[i] = value
