"""A sample of a tall fit's rows, on which most of the way to the answer costs little."""

import numpy as np

from talweg.arrays import Array, pick
from talweg.reformulate.smooth.residuals import Block, SumOfLosses

#: A sample has at least this many rows, and this many for each coordinate.
_FEWEST_ROWS, _ROWS_EACH = 2_000, 200
#: Sampling pays if it leaves at most one row in this many.
_THINNING = 8


def sample_of(rows: int, size: int) -> Array | None:
    """Some of so many `rows`, if there are far more than `size` coordinates need."""
    count = max(_FEWEST_ROWS, _ROWS_EACH * size)
    if rows < _THINNING * count:
        return None
    # One row from each stretch covers sorted data evenly, and cannot lock on to a period.
    edges = np.arange(count + 1) * rows // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def sampled(losses: SumOfLosses, size: int) -> SumOfLosses | None:
    """None if no block is long enough."""
    blocks, thinned = list(losses.blocks), False
    for position, (residuals, loss, weights, scale, _) in enumerate(blocks):
        if (index := sample_of(residuals.size, size)) is not None:
            heavier = pick(weights, index) * (residuals.size / len(index))
            blocks[position] = Block(residuals.take(index), loss, heavier, pick(scale, index))
            thinned = True
    return losses._replace(blocks=blocks) if thinned else None
