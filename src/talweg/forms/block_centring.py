"""Take columns that lie far from the origin back to it, so that their products lose no digits."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, spread
from talweg.forms.block_rows import by_output, rows_of, with_data
from talweg.forms.blockwise import SmoothRows
from talweg.functions.softmax import Softmax
from talweg.linear.design import Design
from talweg.linear.matrices import Dense, Matrix, Sparse
from talweg.linear.outputs import PerOutput

#: The rows from which a typical value of each column is taken.
_PROBES = 63


def probe(design: Design, weights: Array) -> Array:
    """A few rows, evenly spaced by weight."""
    cumulative = np.cumsum(weights)
    marks = (np.arange(_PROBES) + 0.5) / _PROBES
    index = np.minimum(cumulative.searchsorted(marks * cumulative[-1]), len(weights) - 1)
    return rows_of(design, index).rows(slice(None))


def far_centres(rows: Array) -> Array:
    """The median of each column that is far from the origin for its spread; otherwise zero.

    Unlike a mean, a median leaves a constant column exactly zero and an indicator sparse.
    """
    centre = np.partition(rows, len(rows) // 2, axis=0)[len(rows) // 2]
    return np.where(abs(centre) > 3 * abs(rows - centre).mean(axis=0), centre, 0.0)


def shifted(design: Design, centre: Array, along: Array | None = None) -> Design:
    """With `centre` taken from each row of the features, times that row's entry in `along`."""
    blocks, end = [], 0
    for block in design.blocks:
        start, end = end, end + block.shape[1]
        shift = centre[start:end]
        blocks.append(_shifted(block, shift, along) if shift.any() else block)
    return Design(blocks, design.intercept)


def _shifted(matrix: Matrix, shift: Array, along: Array | None) -> Matrix:
    if isinstance(matrix, PerOutput):  # The outputs of one column share its centre.
        shared = np.zeros(matrix.data.shape[1])
        shared[matrix.column] = shift
        return with_data(matrix, _shifted(matrix.data, shared, along))
    if isinstance(matrix, Dense):
        return Dense(matrix.matrix() - (shift if along is None else np.outer(along, shift)))
    column = sp.csr_array(np.ones((matrix.shape[0], 1)) if along is None else along[:, None])
    return Sparse(sp.csr_array(matrix.matrix()) - column @ sp.csr_array(shift[None]))


class Centring(NamedTuple):
    """A change of coordinates that takes a multiple of an intercept's column from each other one.

    That column is mostly plus or minus `level`, but the change is exact whatever it holds.
    """

    centre: Array
    #: For each coefficient, the intercept of its output.
    intercepts: Array
    level: float = 1.0

    def applied(self, rows: SmoothRows) -> SmoothRows:
        if not self.centre.any():
            return rows
        matrix = rows.design.select(self.intercepts[:1]).matrix()
        column = (matrix.data if isinstance(matrix, PerOutput) else matrix).rows(slice(None))
        along = None if (column == self.level).all() else column[:, 0] / self.level
        return rows._replace(design=shifted(rows.design, self.centre, along))

    def moved(self, x: Array, sign: float) -> Array:
        """To the centred coordinates, or with a negative sign back from them."""
        return x + sign / self.level * np.bincount(self.intercepts, self.centre * x, len(x))


def centring_of(rows: SmoothRows, free: Array) -> Centring:
    """As a sample of the rows suggests. Only a `free` coordinate can be an intercept."""
    design, width = rows.design, rows.design.width
    weights = spread(rows.loss.curvature_weights, design.count)
    columns, outputs = np.arange(width), np.zeros(width, int)
    if isinstance(rows.loss.function, Softmax):
        matrix = by_output(design)
        design, weights = Design([matrix.data], False), weights[:: matrix.outputs]
        columns, outputs = matrix.column, matrix.output
    few = probe(design, weights)
    levels = np.partition(abs(few), len(few) // 2, axis=0)[len(few) // 2]
    usable = np.bincount(columns, free, len(levels)) == outputs.max() + 1
    candidates = np.flatnonzero(usable & (levels > 0) & ((abs(few) == levels).mean(axis=0) > 0.7))
    if not len(candidates):
        return Centring(np.zeros(width), np.zeros(width, int))
    agreement = (abs(design.select(candidates).rows(slice(None))) == levels[candidates]).sum(axis=0)
    pivot = candidates[agreement.argmax()]
    few = few[abs(few[:, pivot]) == levels[pivot]]
    centre = far_centres(few * np.sign(few[:, [pivot]]))
    centre[pivot] = 0.0
    own = np.flatnonzero(columns == pivot)
    return Centring(centre[columns], own[np.argsort(outputs[own])][outputs], levels[pivot])
