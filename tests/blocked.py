"""Fits built twice from the same numbers: in memory, and over blocks that count their passes."""

import pickle
from functools import reduce
from itertools import pairwise

import numpy as np

from talweg.arrays import pick, spread
from talweg.forms.blockwise import BlockComposite, BlockPiecewise, KinkedRows, SmoothRows
from talweg.forms.composite import Composite
from talweg.forms.piecewise import Piecewise
from talweg.functions.groups import GroupPenalty
from talweg.functions.penalty import Penalty
from talweg.functions.weighted import Loss
from talweg.linear.design import Design
from talweg.linear.matrices import Dense, as_matrix
from talweg.linear.tiles import Tile, Tiled


class Blocks:
    """A sweep that pickles its task, as a cluster would."""

    def __init__(self, blocks):
        self.blocks, self.passes = blocks, 0

    def __call__(self, task, combine):
        self.passes += 1
        task, combine = pickle.loads(pickle.dumps((task, combine)))
        return reduce(combine, (task(index, block) for index, block in enumerate(self.blocks)))


def uneven(count, parts=7):
    ends = (np.linspace(0, 1, parts + 1) ** 2 * count).astype(int)
    return [slice(start, end) for start, end in pairwise(np.unique(ends))]


def penalty_on(width, intercept=True, l1=0.0, l2=0.0, lower=-np.inf, upper=np.inf, groups=None):
    """With `groups`, a label for each feature, `l1` is the weight on each group."""
    terms = np.zeros((5 if groups is None else 7, width + intercept))
    terms[2], terms[3] = -np.inf, np.inf
    for row, values in zip(
        (0 if groups is None else 5, 1, 2, 3), (l1, l2, lower, upper), strict=True
    ):
        terms[row, :width] = values
    if groups is not None:
        terms[6], terms[6, :width] = -1, groups
    flags = {"ridged": terms[1].any(), "bounded": np.isfinite(terms[2:4]).any(), "tilted": False}
    return (Penalty if groups is None else GroupPenalty)(terms, **flags)


def smooth_pair(A, loss, penalty, equalities=None, parts=7):
    count, width = A.shape
    intercept = len(penalty.l1) > width
    blocks = []
    for span in uneven(count, parts):
        ones = [Dense(np.ones((span.stop - span.start, 1)))] * intercept
        numbers = (
            pick(each, span) for each in (loss.weights, loss.scale, loss.offset, loss.target)
        )
        design = Design([as_matrix(A[span]), *ones], intercept=False)
        blocks.append(SmoothRows(design, Loss(loss.function, *numbers)))
    return (
        Composite(Design([as_matrix(A)], intercept), loss, penalty, 0.0, equalities),
        BlockComposite(Blocks(blocks), count, False, loss.is_quadratic, penalty, 0.0, equalities),
    )


def kinked_pair(A, scale, offset, low, high, penalty, parts=7):
    (count, width), size = A.shape, len(penalty.l1)

    def rows(span):
        data, factors = as_matrix(A[span]), pick(scale, span)
        band = [Tile(factors, data, np.arange(width))]
        band += [Tile(factors, Dense(np.ones((data.shape[0], 1))), np.array([width]))] * (
            size - width
        )
        return Tiled([band], size), *(spread(each, count)[span] for each in (offset, low, high))

    rest = Piecewise(Tiled([], size), *np.zeros((3, 0)), penalty)
    blocks = Blocks([KinkedRows(*rows(span)) for span in uneven(count, parts)])
    return Piecewise(*rows(slice(None)), penalty), BlockPiecewise(blocks, count, rest)
