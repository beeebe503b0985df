"""Predict a path's next solution from its last two, and run small paths in compiled code."""

import numpy as np

from talweg.arrays import Array
from talweg.forms.composite import Restriction
from talweg.functions.penalty import Penalty
from talweg.functions.weighted import Loss

#: The most entries, and coordinates, of a working set whose path runs in compiled code.
_COMPILED_ENTRIES, _COMPILED_SIZE = 1e5, 1000


def shares(strengths: Array) -> Array:
    """Each step of a path as a multiple of the last, or zero where that is too far to guess."""
    multiples = np.zeros(len(strengths))
    if len(strengths) < 3:
        return multiples
    steps = np.diff(np.log(strengths))
    close = (steps[1:] < 0) & (steps[1:] > np.maximum(2 * steps[:-1], -0.3))
    multiples[2:] = np.where(close, steps[1:] / steps[:-1], 0.0)
    return multiples


def predict(penalty: Penalty, last: Array, earlier: Array, share: float) -> Array:
    """Continue the line through the last two solutions, which saves a Newton step."""
    guess = last + share * (last - earlier)
    return np.clip(guess * (guess * last > 0), penalty.lower, penalty.upper)


def follow(
    loss: Loss, part: Restriction, solutions: Array, first: int, factors: Array, threshold: float
) -> int:
    """Fill the rows of `solutions` from `first` on, as far as that is quick; return how far."""
    design, saturation = part.design, loss.function.saturation
    small = design.count * design.width < _COMPILED_ENTRIES and design.width < _COMPILED_SIZE
    plain = not (part.equalities or part.penalty.grouped)
    if first == len(solutions) or saturation is None or not (small and plain):
        return first
    from talweg.kernels.active_set import follow_path

    size, rows = design.width, np.empty((4, design.count))
    rows[0], rows[1], rows[2], rows[3] = loss.weights, loss.scale, loss.offset, loss.target
    return follow_path(
        np.array(design.rows(slice(None)).T, order="C"),
        rows,
        saturation,
        part.penalty.terms,
        factors,
        threshold,
        solutions,
        first,
        np.empty((size, size)),
        np.empty((size, size)),
        np.empty(size, np.intp),
        np.empty(size, bool),
        np.empty((6, size)),
        np.ones((5, design.count)),
    )
