"""Decide whether a logistic or Poisson fit has a minimiser at all.

It has none just when some unpenalised direction lowers the argument of some receding rows and
changes no other row: the data is separable, or partly so. Near a true minimiser a Newton step
barely moves any row, which proves that no such direction exists; along one, each step lowers the
separated rows by about one.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, spread
from talweg.forms.composite import Composite, Restriction
from talweg.forms.duality import Survey
from talweg.functions.weighted import RECEDED, Loss
from talweg.linear.design import Design
from talweg.linear.matrices import Dense
from talweg.linear.normal_equations import factorise
from talweg.linear.outputs import Coupled, PerOutput

DRIFTING = -0.5
#: Below this argument a row weighs too little for Newton's method to notice it.
SATURATED = -20.0
#: A row moves if its change is this share of the largest, and holds still under the square of it.
MOVES = 1e-5
#: Limits on the linear program that settles doubtful cases.
_MOST_ENTRIES, _MOST_SECONDS = 5e5, 5.0


class Separation(NamedTuple):
    #: Along this the objective falls for ever. None if one seems to exist but fails the check.
    direction: Array | None
    rows: Array


def _drifting(survey: Survey) -> Array:
    return survey.form.loss.contrast(np.broadcast_to(survey.drift, survey.u.shape)) < DRIFTING


def is_drifting(survey: Survey, receding: Array) -> Array:
    """For each point of the batch, whether the existence of a minimiser is still in doubt."""
    return np.asarray((_drifting(survey) & receding).any(axis=-1))


def separated_rows(form: Composite, direction: Array) -> Array:
    """The rows that recede along a direction from `find_direction`."""
    change = form.loss.contrast(form.loss.scale * form.design.apply(direction))
    return change < MOVES * change.min()


def _with_rows(design: Design, weights: Array, rows: Array) -> tuple[Design, Array]:
    """The design and its weights, with further rows below that are scaled to count as much."""
    data = design.rows(slice(None))
    lengths = np.linalg.norm(data, axis=0)
    shares = np.linalg.norm(rows / np.where(lengths > 0, lengths, np.inf), axis=1)
    stacked = np.vstack([data, rows / np.where(shares > 0, shares, 1.0)[:, None]])
    heaviest = np.full(len(rows), weights.max() or 1.0)
    return Design([Dense(stacked)], intercept=False), np.append(weights, heaviest)


def find_direction(survey: Survey, index: int, receding: Array) -> Separation | None:
    form, part, x = survey.form, survey.part, survey.x[index]
    drifting = _drifting(survey)[index] & receding
    has_underflowed = survey.loss_value[index] < 1e-250  # Then there are no slopes to drift by.
    if survey.full_rank and not (drifting.any() or has_underflowed):
        return None
    penalty = part.penalty
    usable = penalty.unconfined & penalty.interior(x) & (penalty.linear == 0)
    coupled = isinstance(survey.curvatures, Coupled)
    if part.equalities is not None and coupled:
        usable &= ~part.equalities.matrix.any(axis=0)
    saturated = receding & (form.loss.contrast(survey.u[index]) < SATURATED)
    if not ((drifting | saturated).any() and usable.any()):
        return None
    part, centre = _centred(part)
    heading = np.append(x[:-1], x[-1] + centre @ x[: len(centre)])
    found = _verified(form, part, heading, usable, drifting | saturated)
    if found is None and saturated.any() and not coupled:
        # With dependent columns the iterates also wander, which can hide where they are heading.
        proposal = _by_linear_program(form, part, usable, receding)
        if proposal is not None and proposal[1].any():
            found = _verified(form, part, proposal[0], usable, proposal[1])
            if found is None:
                return Separation(None, proposal[1])
    if found is None:
        return None
    direction, rows = found
    direction[-1] -= centre @ direction[part.features[: len(centre)]]
    if coupled and form.equalities is None:
        _remove_shifts(form, direction)
    return Separation(direction / abs(direction).max(), rows)


def _remove_shifts(form: Composite, direction: Array) -> None:
    """Moving a column alike for all classes changes nothing, and can dwarf the part that does."""
    penalty, first = form.penalty, 0
    free = penalty.unpenalised & np.isinf(penalty.lower) & np.isinf(penalty.upper)
    free &= penalty.linear == 0
    for block in form.design.blocks:
        own = slice(first, first := first + block.shape[1])
        if isinstance(block, PerOutput):
            is_whole = np.bincount(block.column, free[own]) == block.outputs
            shifts = is_whole * np.bincount(block.column, direction[own]) / block.outputs
            direction[own] -= shifts[block.column]


def _centred(part: Restriction) -> tuple[Restriction, Array]:
    """Far from the origin, rounding in the predictions would hide which rows hold still."""
    design = part.design
    if not design.intercept or design.stored_size() < design.count * design.features / 2:
        return part, np.zeros(0)
    rows = design.matrix().rows(slice(None))
    centre = np.median(rows[:101], axis=0)  # Unlike a mean, it keeps indicators sparse.
    return part._replace(design=Design([Dense(rows - centre)], intercept=True)), centre


def rows_that_matter(loss: Loss, count: int) -> Array:
    return (spread(loss.curvature_weights, count) > 0) & (loss.offset != RECEDED)


def _verified(
    form: Composite, part: Restriction, heading: Array, usable: Array, falling: Array
) -> tuple[Array, Array] | None:
    """The part of `heading` that only `falling` rows can see, if it lowers them all."""
    penalty, scale, usable = part.penalty, form.loss.scale, usable.copy()
    while falling.any() and usable.any():
        chosen = np.flatnonzero(usable)
        seen = design = part.design.select(chosen[chosen < part.design.features])
        held = rows_that_matter(form.loss, form.design.count) & ~falling
        weights = form.loss.function.like(held * spread(scale, len(held)) ** 2)
        if part.equalities is not None and not isinstance(weights, Coupled):
            seen, weights = _with_rows(design, weights, part.equalities.matrix[:, chosen])
        equations = factorise(seen, weights)
        if equations.full_rank and held.any():
            return None
        direction = heading[chosen]
        for _ in range(3):
            direction = direction - equations.solve(seen.apply(direction), np.zeros(len(chosen)))
        change = form.loss.contrast(scale * design.apply(direction))
        largest = abs(change[falling]).max()
        limit = np.where(direction > 0, penalty.upper[chosen], penalty.lower[chosen])
        lengths = seen.column_norms(1.0) * abs(direction)
        blocked = np.isfinite(limit) & (lengths > MOVES**2 * lengths.max())
        # Along a direction that no row can see, rounding alone would seem to lower some.
        is_seen = largest > MOVES**2 * np.abs(scale).max() * lengths.max()
        separated = falling & (change < -MOVES * largest) & is_seen
        if blocked.any():
            usable[chosen[blocked]] = False
        elif (separated != falling).any():
            falling = separated
        elif abs(change[held]).max(initial=0.0) > MOVES**2 * largest:
            return None
        else:
            ray = np.zeros(form.design.width)
            ray[part.coordinates[chosen]] = np.where(np.isfinite(limit), 0.0, direction)
            return ray, falling
    return None


def _by_linear_program(
    form: Composite, part: Restriction, usable: Array, receding: Array
) -> tuple[Array, Array] | None:
    """A direction that lowers as many receding rows as any can, and those rows."""
    from scipy.optimize import linprog

    chosen = np.flatnonzero(usable)
    design = part.design.select(chosen[chosen < part.design.features])
    if design.count * design.width > 20 * _MOST_ENTRIES:
        return None
    rows = np.sign(spread(form.loss.scale, design.count))[:, None] * design.rows(slice(None))
    if np.count_nonzero(rows) > _MOST_ENTRIES:
        return None
    units = 1 / np.where(rows.any(axis=0), abs(rows).max(axis=0), 1.0)
    fixed = rows[rows_that_matter(form.loss, form.design.count) & ~receding]
    if part.equalities is not None:
        fixed = np.vstack([fixed, part.equalities.matrix[:, chosen]])
    count, penalty = int(receding.sum()), part.penalty
    ends = np.column_stack([penalty.lower[chosen], penalty.upper[chosen]])
    solution = linprog(
        np.append(np.zeros(len(chosen)), -np.ones(count)),
        sp.hstack([sp.csr_array(rows[receding] * units), sp.eye_array(count)]),
        np.zeros(count),
        sp.hstack([sp.csr_array(fixed * units), sp.csr_array((len(fixed), count))]),
        np.zeros(len(fixed)),
        np.vstack([np.where(np.isinf(ends), ends, 0.0), np.tile([0.0, 1.0], (count, 1))]),
        options={"time_limit": _MOST_SECONDS},
    )
    if solution.x is None:
        return None
    heading, falling = np.zeros(len(usable)), np.zeros(len(receding), bool)
    heading[chosen], falling[receding] = (
        solution.x[: len(chosen)] * units,
        solution.x[len(chosen) :] > 0.5,
    )
    return heading, falling
