"""Exact total variation on a chain, in linear time."""

import numpy as np

from talweg.arrays import EPSILON, Array, pick, spread
from talweg.forms.chain import Chain
from talweg.linear.maps import ranges

#: A chain this long is worth dividing into blocks of this many samples.
_LONG, _BLOCK = 20_000, 64
#: Blocks are given up after this many rounds, or once this share of them is open.
_MOST_ROUNDS, _MOST_OPEN = 5, 0.25


def solve(form: Chain) -> Array:
    from talweg.kernels.chain import follow_string

    if form.is_plain:
        x = np.empty(len(form.offset))
        if follow_string(*form.plain_arrays, x):
            return x
        if len(x) >= _LONG and by_blocks(form, x):
            return x
    return by_messages(form)


def by_blocks(form: Chain, out: Array) -> bool:
    """Where knots are few: take blocks for single samples, and open those that might hold a knot.

    Writes the solution to `out`, or returns False if too many have to be opened.
    """
    from talweg.kernels.chain import summarise_blocks

    count = len(form.offset)
    blocks = count // _BLOCK
    masses, means, rooms = summary = np.empty((3, blocks))
    summarise_blocks(*form.plain_arrays, _BLOCK, summary)
    edges = pick(form.edges, np.arange(blocks) * _BLOCK)
    cautious = rooms - (edges - rooms) / 2
    is_open = np.append(rooms <= 0, True)  # The last stands for the samples that are left over.
    sizes = np.append(np.full(blocks, _BLOCK), count % _BLOCK)
    for _ in range(_MOST_ROUNDS):
        if is_open.mean() > _MOST_OPEN:
            break
        pieces = np.where(is_open, sizes, 1)
        firsts = ranges(np.arange(blocks + 1) * _BLOCK, pieces)
        closed = np.flatnonzero(~is_open)
        places = pieces.cumsum()[closed] - 1
        offset, weights = form.offset[firsts], spread(pick(form.weights, firsts), len(firsts))
        offset[places], weights[places] = means[closed], masses[closed]
        x = by_messages(Chain(offset, weights, pick(form.edges, firsts[1:] - 1), 0.0, None, 0.0))
        duals = abs(np.append(0.0, (weights * (x + offset)).cumsum()))
        pressure = np.maximum(duals[places], duals[places + 1])
        if (pressure <= rooms[closed]).all():
            out[: blocks * _BLOCK].reshape(blocks, _BLOCK)[closed] = x[places, None]
            out[firsts] = x
            return True
        is_open[closed] = pressure > cautious[closed]
    return False


def by_messages(form: Chain) -> Array:
    from talweg.kernels.chain import pass_messages

    count, (least, most) = len(form.offset), form.hull
    weights, l1 = spread(form.weights, count), spread(form.l1, count)
    # Messages add numbers to the edges' weights and to the data, so neither should be larger than
    # it has to be. No dual can exceed the sum of all gradients.
    centre = 0.0 if least <= 0 <= most else min(least, most, key=abs)
    edges = np.minimum(form.closed_edges, 2 * (weights.sum() * (most - least) + l1.sum()))
    limits = np.repeat([[-np.inf], [np.inf]], count, axis=1) if form.limits is None else form.limits
    lower, upper = np.clip(limits, least, most)
    x = np.empty(count)
    pass_messages(form.offset + centre, weights, l1, lower - centre, upper - centre, edges, x)
    x = np.where(x == lower - centre, lower, np.where(x == upper - centre, upper, x + centre))
    return np.clip(_without_ties(x, lower, upper, most - least), lower, upper)


def _without_ties(x: Array, lower: Array, upper: Array, span: float) -> Array:
    """Where a dual just touches its limit, as on integer data, rounding can leave a false knot."""
    jumps = abs(np.diff(x))
    real = jumps > EPSILON * (2 * abs(x[1:]) + 64 * span)
    if np.count_nonzero(real) == np.count_nonzero(jumps):
        return x
    labels = np.append(0, real.cumsum())
    values, exact = np.empty(labels[-1] + 1), (x == 0) | (x == lower) | (x == upper)
    values[labels] = x
    values[labels[exact]] = x[exact]
    return values[labels]
