"""Eliminate a variable that equalities define: a copy, a residual or a slack."""

from collections.abc import Sequence

import numpy as np

from talweg.arrays import Array, compact, spread
from talweg.expressions.leaves import Variable
from talweg.linear.maps import Selection
from talweg.reformulate.model import Box, Condition, Model, is_bound
from talweg.reformulate.steps.point import Point
from talweg.reformulate.steps.step import (
    Solved,
    Step,
    Substitution,
    coefficients,
    depends,
    solve_for,
)


def eliminate_slack(model: Model, variable: Variable, uses: Sequence[Condition]) -> Step | None:
    """Replace c(x) + s == 0 and s >= 0 by c(x) <= 0, where s has at most a linear cost besides."""
    if not uses or not all(use.is_equality for use in uses) or _one_side(model, variable) is None:
        return None
    if sum(use.excess.size for use in uses) != variable.size:
        return None
    if any(depends(call, variable) for call in model.calls):
        return None
    return _eliminate("eliminate the slack", model, variable, uses)


def eliminate_definition(
    model: Model, variable: Variable, uses: Sequence[Condition]
) -> Step | None:
    """Replace f(y) and y == g(x) by f(g(x)). Bounds on y pass to x, or become g(x) >= lower."""
    return _eliminate("substitute for", model, variable, uses)


def _eliminate(
    name: str, model: Model, variable: Variable, uses: Sequence[Condition]
) -> Step | None:
    if not (used := _definition(variable, uses)):
        return None
    solved = solve_for(variable, used)
    solved = solved.take(np.argsort(solved.entries))
    limits = model.limits(variable)
    box, carried, side = model.box, [], 1.0
    if np.isfinite(limits).any():
        assert box is not None
        # The equalities' rows stay, and now stand for side * (value - limit).
        if is_bound(solved.value):
            box = _with_bounds(model, box, solved, limits)
        elif (only := _one_side(model, variable)) is not None:
            side = 1.0 if only else -1.0
            carried = [_inequality(each, variable, limits[only], side) for each in used]
        else:
            return None
    substitute = Substitution(model, variable, solved.value)
    conditions = substitute.conditions(model, used) + carried
    after = model.without(variable, substitute(model.objective), conditions, box)

    def restore_multipliers(point: Point) -> None:
        pressure = side * point.multipliers[solved.rows]
        point.multipliers[solved.rows] = 0.0
        gradient = point.gradient(model, variable)
        point.multipliers[solved.rows] = -(gradient + pressure) / solved.scale + 0.0
        model.credit_bounds(variable, point.multipliers, -pressure)

    return Step(
        name, model, after, variable, solved.value, used, substitute.successors, restore_multipliers
    )


def _definition(variable: Variable, uses: Sequence[Condition]) -> list[Condition]:
    """Equalities that give each entry of the variable once: one of them, or else all together."""
    found = [
        (use, linear.positions())
        for use in uses
        if use.is_equality and (linear := coefficients(use, variable)) is not None
    ]
    whole = [[each] for each in found if len(each[1]) == variable.size]
    for group in *whole, found:
        given = [entries for _, entries in group]
        if sum(map(len, given)) == variable.size and np.bincount(np.concatenate(given)).max() == 1:
            return [use for use, _ in group]
    return []


def _one_side(model: Model, variable: Variable) -> int | None:
    """0 if every entry has a lower bound and none an upper one; 1 for the reverse."""
    limits = model.limits(variable)
    for side, absent in enumerate((np.inf, -np.inf)):
        if np.isfinite(limits[side]).all() and (limits[1 - side] == absent).all():
            return side
    return None


def _inequality(equality: Condition, variable: Variable, limit: Array, side: float) -> Condition:
    value, entries, _, _ = solve_for(variable, [equality])
    excess = value.shifted(-compact(limit[entries])).scaled(side)
    return equality._replace(excess=excess, is_equality=False)


def _with_bounds(model: Model, box: Box, copy: Solved, limits: Array) -> Box:
    """The box, tightened so that a multiple of a variable, plus a constant, is within `limits`."""
    value = copy.value
    ((source, linear),) = value.terms.items()
    assert isinstance(source, Variable)
    assert isinstance(linear, Selection)
    places, scale = model.layout.positions(source, linear.index), spread(linear.scale, value.size)
    ends = (limits - value.offset) / scale + 0.0
    ends = np.where(scale > 0, ends, ends[::-1])
    box = Box(*(part.copy() for part in box))
    for side, tighter in enumerate((np.maximum, np.minimum)):
        before = box.limits[side, places]
        tighter.at(box.limits[side], places, ends[side])
        sets = (ends[side] == box.limits[side, places]) & (ends[side] != before)
        box.rows[side, places[sets]], box.scales[side, places[sets]] = copy.rows[sets], scale[sets]
    return box
