"""The best piecewise constant fit, by dynamic programming with functional pruning.

The least cost of the samples so far, as a function of the last level, is a run of parabolas: each
belongs to one start of the last segment. A start that is best at no level is never best again.
"""

import numpy as np

from talweg.arrays import Array
from talweg.kernels import helper, kernel

#: A piece is BASE + WEIGHT * (level - MEAN)**2, from LEFT to RIGHT.
LEFT, RIGHT, WEIGHT, MEAN, BASE, START = range(6)


@helper
def _open(pieces: Array, count: int, left: float, right: float, cost: float, start: int) -> int:
    """Add the piece of a segment that starts now."""
    piece = pieces[count]
    piece[LEFT], piece[RIGHT], piece[BASE], piece[START] = left, right, cost, start
    piece[WEIGHT] = piece[MEAN] = 0.0
    return count + 1


@kernel
def advance(
    samples: Array,
    prices: Array,
    counted: Array,
    fewer: Array,
    costs: Array,
    starts: Array,
    pieces: Array,
    count: int,
    position: int,
    effort: int,
) -> tuple[int, int]:
    """Go on from `position` until the effort or the room in `pieces` runs out.

    `samples` has rows of values, weights and two bounds. costs[t] becomes the least cost of the
    first t samples, and starts[t] the start of their last segment. A segment that starts at t pays
    prices[t], and follows fewer[t] if that jump is `counted`, or else costs[t]. Returns the number
    of pieces and the position.
    """
    old, new = pieces[0], pieces[1]
    while position < len(prices) and effort > 0 and 2 * count + 2 <= len(old):
        value, weight = samples[0, position], samples[1, position]
        lower, upper = samples[2, position], samples[3, position]
        entry = prices[position] + (fewer[position] if counted[position] else costs[position])
        made, edge = 0, lower
        for i in range(count):
            piece = old[i]
            if piece[BASE] >= entry:
                continue
            reach = np.sqrt((entry - piece[BASE]) / piece[WEIGHT]) if piece[WEIGHT] else np.inf
            left = max(piece[LEFT], piece[MEAN] - reach, lower)
            right = min(piece[RIGHT], piece[MEAN] + reach, upper)
            if left > right:
                continue
            if left > edge and entry < np.inf:
                made = _open(new, made, edge, left, entry, position)
            for field in range(6):
                new[made, field] = piece[field]
            new[made, LEFT], new[made, RIGHT] = left, right
            made, edge = made + 1, right
        if (edge < upper or made == 0) and entry < np.inf:
            made = _open(new, made, edge, upper, entry, position)
        least, start = np.inf, 0
        for i in range(made):
            piece = new[i]
            if weight > 0:
                share, miss = weight / (piece[WEIGHT] + weight), value - piece[MEAN]
                piece[BASE] += piece[WEIGHT] * share * miss**2
                piece[MEAN] += share * miss
                piece[WEIGHT] += weight
            away = min(max(piece[MEAN], piece[LEFT]), piece[RIGHT]) - piece[MEAN]
            cost = piece[BASE] + piece[WEIGHT] * away**2
            if cost < least:
                least, start = cost, int(piece[START])
            for field in range(6):
                old[i, field] = piece[field]
        count, position, effort = made, position + 1, effort - made - 1
        costs[position], starts[position] = least, start
    return count, position


@kernel
def advance_absolute(
    samples: Array,
    prices: Array,
    counted: Array,
    fewer: Array,
    costs: Array,
    starts: Array,
    states: Array,
    position: int,
    end: int,
) -> None:
    """`advance` for absolute distances, where the best level is a sample's value or a bound.

    `states` has rows of those levels, of the least cost at each, and of its segment's start.
    """
    levels, running, begun = states[0], states[1], states[2]
    for t in range(position, end):
        value, weight, lower, upper = samples[0, t], samples[1, t], samples[2, t], samples[3, t]
        entry = prices[t] + (fewer[t] if counted[t] else costs[t])
        for i in range(np.uint64(len(levels))):
            level, cost = levels[i], running[i]
            begun[i] = t if entry <= cost else begun[i]
            cost = min(cost, entry) + weight * abs(value - level)
            running[i] = cost if lower <= level <= upper else np.inf
        least, best = np.inf, 0
        for j in range(len(levels)):
            if running[j] < least:
                least, best = running[j], j
        costs[t + 1], starts[t + 1] = least, int(begun[best])


@kernel
def trace(starts: Array, counted: Array, jumps: Array) -> None:
    """Mark the start of each segment. Row k of `starts` is for at most k counted jumps."""
    layer, end = len(starts) - 1, len(jumps)
    while end > 0:
        end = starts[layer, end]
        jumps[end] = True
        layer -= counted[end]
