"""Prove that a form's constraints contradict each other, with no row to spare.

By Farkas's lemma, they do if some weights y >= 0 have rows.T @ y = 0 and offset @ y = 1.
Nonnegative least squares finds such weights on independent rows, and those are a minimal conflict.
"""

from typing import NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.forms.piecewise import MET, Piecewise
from talweg.linear.rounding import closest_point
from talweg.solvers.piecewise.decoupling import Decoupling

#: The search cannot be interrupted, so it is not begun if it may take more multiplications.
_MOST_WORK = 5e9
_ROUNDING = 64 * EPSILON


class Contradiction(NamedTuple):
    #: A weight for each of the form's rows.
    duals: Array
    #: A weight for each lower bound, and for each upper bound.
    at_bounds: Array


def contradiction(form: Piecewise) -> Contradiction | None:
    stated, limits = np.flatnonzero(form.stated), form.penalty.terms[2:4]
    sides, places = np.isfinite(limits).nonzero()
    count, width = len(stated) + len(places), form.rows.shape[1]
    if not len(stated) or float(count) * width * min(count, width) > _MOST_WORK:
        return None
    rows = np.column_stack(
        (form.rows.dense_rows(stated, np.ones(len(stated))), form.offset[stated])
    )
    reversible = np.flatnonzero(form.low[stated] < 0)
    bounds = np.zeros((len(places), width + 1))
    bounds[np.arange(len(places)), places], bounds[:, -1] = 1.0, -limits[sides, places]
    rows = np.vstack((rows, -rows[reversible], bounds * (2 * sides[:, None] - 1)))

    weights = _farkas_weights(rows.copy())
    if weights is None and form.free.any():
        weights = _centred_weights(rows, form.free, len(stated))
    if weights is None:
        return None
    forward, backward, bounding = np.split(weights, np.cumsum([len(stated), len(reversible)]))
    duals, at_bounds = np.zeros(len(form.offset)), np.zeros(limits.shape)
    duals[stated], at_bounds[sides, places] = forward, bounding
    duals[stated[reversible]] -= backward
    return Contradiction(duals, at_bounds)


def _centred_weights(rows: Array, free: Array, leading: int) -> Array | None:
    """Far-off means hide a conflict. A change of coordinates removes them and keeps the weights."""
    matrix, offset = np.array(rows[:, :-1], order="F"), rows[:, -1].copy()
    lengths = np.linalg.norm(matrix[:leading], axis=0)
    if not np.isfinite(lengths).all():
        return None
    change = Decoupling(matrix, offset, np.zeros(len(free)), free, leading, lengths)
    weights = _farkas_weights(np.column_stack((change.matrix, offset)))
    return weights if weights is not None and _proves(weights, rows, MET) else None


def _proves(weights: Array, rows: Array, margin: float) -> bool:
    total, sizes = weights @ rows, weights @ abs(rows)
    balanced = (abs(total[:-1]) <= _ROUNDING * sizes[:-1]).all()
    if not (balanced and total[-1] > margin * sizes[-1]):
        return False
    members = (weights[:, None] * rows)[weights > 0]
    x = closest_point(members[:, :-1], -members[:, -1])
    return bool(total[-1] > 2 * _ROUNDING * sizes[:-1] @ abs(x))


def _farkas_weights(rows: Array) -> Array | None:
    """For rows that end with their offsets. It overwrites them."""
    from scipy.optimize import nnls

    units, width = _equilibrate(rows), rows.shape[1] - 1
    wanted = np.eye(1, width + 1, width)[0]
    try:
        weights = nnls(rows.T, wanted)[0]
    except (RuntimeError, ValueError):  # It cycled, or the rows overflowed.
        return None
    members = np.flatnonzero(weights > 1e-11 * weights.max())
    rows, found = rows[members], weights[members]
    found += np.linalg.lstsq(rows.T, wanted - found @ rows)[0]
    if not ((found > 0).all() and _proves(found, rows, 1e-9)):
        return None

    weights[:] = 0.0
    weights[members] = found * units[members]
    return weights / weights.max()


def _equilibrate(rows: Array) -> Array:
    """Bring rows and columns to like sizes, in place. Returns the rows' factors."""
    units = np.ones(len(rows))
    for axis in 0, 1, 0, 1:
        lengths = np.linalg.norm(rows, axis=axis, keepdims=True)
        lengths[lengths == 0] = 1.0
        rows /= lengths
        if axis:
            units /= lengths[:, 0]
    return units
