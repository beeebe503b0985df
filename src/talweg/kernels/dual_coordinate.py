"""Coordinate ascent on duals in boxes, one for each row of a CSR matrix."""

import math

from numpy import uint64

from talweg.arrays import Array
from talweg.kernels import kernel

#: Steps go this far past the best point on their line, as in successive over-relaxation.
_OVERSHOOT = 1.4


@kernel
def scale_columns(starts: Array, columns: Array, data: Array, scales: Array, out: Array) -> None:
    """Multiply the entries by their columns' scales, and put each row's squared length in `out`."""
    for row in range(len(out)):
        total = 0.0
        for k in range(uint64(starts[row]), uint64(starts[row + 1])):
            data[k] *= scales[uint64(columns[k])]
            total += data[k] ** 2
        out[row] = total


@kernel
def sweep(
    starts: Array,
    columns: Array,
    data: Array,
    numbers: Array,
    visit: Array,
    margin: float,
    x: Array,
    y: Array,
    presses: Array,
) -> tuple[int, float, float]:
    """Update each dual in `visit` once, keeping x = anchor - matrix.T @ y.

    Each row has an offset, a low, a high, a squared length and a softness in `numbers`. Rows that
    press their dual against an end by more than `margin` are dropped, and the rest move to the
    front of `visit`; `presses` gets how hard each pressed, if its dual could move. Returns how many
    they are, the largest of those presses, and the sum of the rows' gaps.
    """
    kept, largest, gap = 0, 0.0, 0.0
    for signed in visit:
        row = uint64(signed)
        entries = range(uint64(starts[row]), uint64(starts[row + uint64(1)]))
        u, low, high, square = numbers[row, 0], numbers[row, 1], numbers[row, 2], numbers[row, 3]
        softness = numbers[row, 4]
        u -= softness * y[row]
        for k in entries:
            u += data[k] * x[uint64(columns[k])]
        room = high - y[row] if u > 0.0 else y[row] - low
        press = abs(u) / math.sqrt(square + softness)
        if room == 0.0 and press > margin:
            continue
        visit[kept] = signed
        presses[kept] = press if room > 0.0 else 0.0
        kept += 1
        if room == 0.0 or u == 0.0:
            continue
        moved = min(max(y[row] + u / (square / _OVERSHOOT + softness), low), high)
        largest = max(largest, press)
        room = min(room, abs(u) / softness)
        gap += (abs(u) - softness * room / 2) * room if room < math.inf else abs(u * moved)
        change, y[row] = moved - y[row], moved
        for k in entries:
            x[uint64(columns[k])] -= change * data[k]
    return kept, largest, gap
