"""Decide whether a logistic or Poisson fit has a minimiser at all.

It has none just when some unpenalised direction lowers the argument of some receding rows and
changes no other row: the data is separable, or partly so. Near a true minimiser a Newton step
barely moves any row, which proves that no such direction exists; along one, each step lowers the
separated rows by about one.
"""

import numpy as np

from talweg.arrays import Array, spread
from talweg.forms.duality import Survey
from talweg.linear.normal_equations import factorise

_DRIFTING = -0.5
#: Below this argument a row weighs too little for Newton's method to notice it.
_SATURATED = -20.0
#: Below this offset a row has already receded.
_GONE = -1e6
#: A row moves if its change is this share of the largest, and holds still under the square of it.
_MOVES = 1e-5


def _drifting(survey: Survey) -> Array:
    return survey.form.loss.contrast(np.broadcast_to(survey.drift, survey.u.shape)) < _DRIFTING


def is_drifting(survey: Survey, receding: Array) -> Array:
    """For each point of the batch, whether the existence of a minimiser is still in doubt."""
    return np.asarray((_drifting(survey) & receding).any(axis=-1))


def find_direction(survey: Survey, index: int, receding: Array) -> tuple[Array, Array] | None:
    """A direction in which the objective falls for ever, and the rows that it separates."""
    form, part, x, u = survey.form, survey.part, survey.x[index], survey.u[index]
    drifting = _drifting(survey)[index]
    if survey.full_rank and not (drifting & receding).any():
        return None
    penalty, scale = part.penalty, form.loss.scale
    usable = penalty.unpenalised & penalty.interior(x) & (penalty.linear == 0)
    usable &= np.isinf(penalty.lower) | np.isinf(penalty.upper)
    if part.equalities is not None:
        usable &= ~part.equalities.matrix.any(axis=0)
    matters = (spread(form.loss.curvature_weights, len(u)) > 0) & (form.loss.offset > _GONE)
    falling = receding & (drifting | (form.loss.contrast(u) < _SATURATED))
    while falling.any() and usable.any():
        chosen = np.flatnonzero(usable)
        design = part.design.select(chosen[chosen < part.design.features])
        # The part of x that the other rows cannot see is where the iterates have been heading.
        held = matters & ~falling
        equations = factorise(design, form.loss.function.like(held * spread(scale, len(u)) ** 2))
        if equations.full_rank and held.any():
            return None
        direction = x[chosen]
        for _ in range(3):
            direction = direction - equations.solve(design.apply(direction), np.zeros(len(chosen)))
        change = form.loss.contrast(scale * design.apply(direction))
        largest = abs(change[falling]).max()
        limit = np.where(direction > 0, penalty.upper[chosen], penalty.lower[chosen])
        lengths = design.column_norms(1.0) * abs(direction)
        blocked = np.isfinite(limit) & (lengths > _MOVES**2 * lengths.max())
        separated = falling & (change < -_MOVES * largest)
        if blocked.any():
            usable[chosen[blocked]] = False
        elif (separated != falling).any():
            falling = separated
        elif abs(change[held]).max(initial=0.0) > _MOVES**2 * largest:
            return None
        else:
            ray = np.zeros(form.design.width)
            ray[part.coordinates[chosen]] = np.where(np.isfinite(limit), 0.0, direction)
            return ray / abs(ray).max(), falling
    return None
