"""Eliminate a variable that is only held up from below, by letting it rest on its floors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, compact, spread
from talweg.expressions.expression import Expression
from talweg.expressions.leaves import Variable
from talweg.functions.losses import Square
from talweg.functions.piecewise import Abs, Max, Pinball, Pos
from talweg.linear.maps import Selection
from talweg.reformulate import affine
from talweg.reformulate.affine import Affine, Call, Source
from talweg.reformulate.curvature import coefficient_signs
from talweg.reformulate.model import Condition, Model
from talweg.reformulate.steps.point import Point
from talweg.reformulate.steps.step import (
    Solved,
    Step,
    Substitution,
    coefficients,
    is_nonnegative,
    solve_for,
)


class _Floor(NamedTuple):
    """variable[entries] >= value. `share` divides each entry's price among the rows behind it."""

    value: Affine
    entries: Array
    share: Callable[[Point, Array], None]


def eliminate_epigraph(model: Model, variable: Variable, uses: Sequence[Condition]) -> Step | None:
    """Replace h(t), with t >= f(x) and t >= g(x), by h(max(f(x), g(x))).

    This needs a model in which lowering t costs nothing and breaks no other constraint. The largest
    of u and -u is abs(u), and that of u and a lower bound of zero is pos(u).
    """
    lower, upper = model.limits(variable)
    if (upper < np.inf).any() or any(use.is_equality for use in uses):
        return None
    used, others = [], [model.objective]
    for use in uses:
        if _is_floor(use, variable):
            used.append(use)
        else:
            others.append(use.excess)
    if not used or any(use.is_equality and use.excess.calls for use in model.conditions):
        return None
    # The variable may also be inside the calls of conditions that do not hold it directly.
    direct = {use.first_row for use in uses}
    others += [each.excess for each in model.conditions if each.first_row not in direct]
    always_rises = _rises(model, variable, others, even=False)
    if not always_rises and not _rises(model, variable, others, even=True):
        return None
    if not always_rises and lower.min() < 0 and _only_squared(model, variable, others):
        lower = np.maximum(lower, 0.0)  # Below zero it would only cost more.
    bounded = np.isfinite(lower)
    if bounded.any() != bounded.all() or (lower == np.inf).any():
        return None
    if (floor := _highest(variable, used)) is None:
        return None
    if bounded.all():
        floor = _above(floor, lower, model, variable)
    if not (always_rises or lower.min() >= 0 or is_nonnegative(floor.value)):
        return None
    substitute = Substitution(model, variable, floor.value)
    after = model.without(
        variable, substitute(model.objective), substitute.conditions(model, used), model.box
    )

    def restore_multipliers(point: Point) -> None:
        floor.share(point, point.gradient(model, variable))

    name = "eliminate the epigraph variable"
    return Step(
        name, model, after, variable, floor.value, used, substitute.successors, restore_multipliers
    )


def _is_floor(condition: Condition, variable: Variable) -> bool:
    linear = condition.excess.terms[variable]
    if type(linear) is not Selection:
        return False
    largest = linear.scale if isinstance(linear.scale, float) else linear.scale.max()
    return largest < 0 and coefficients(condition, variable) is not None


def _rises(model: Model, variable: Variable, forms: list[Affine], *, even: bool) -> bool:
    """Whether no form falls as the variable rises; with `even`, as it rises from zero."""
    rising: dict[Source, bool] = {variable: True}

    def rises(form: Affine) -> bool:
        return all(
            rising[source] and -1 not in coefficient_signs(linear)
            for source, linear in form.terms.items()
            if source in rising
        )

    for call in model.calls:
        if any(source in rising for arg in call.args for source in arg.terms):
            allowed = isinstance(call.function, Max | Pos) or (even and _is_magnitude(call))
            rising[call] = allowed and rises(call.args[0])
    return all(map(rises, forms))


def _is_magnitude(call: Call) -> bool:
    """Whether the call is the square or the magnitude of a variable's entries."""
    argument = call.args[0]
    if not isinstance(call.function, Square | Abs) or argument.has_offset or argument.calls:
        return False
    return [type(linear) for linear in argument.terms.values()] == [Selection]


def _only_squared(model: Model, variable: Variable, forms: list[Affine]) -> bool:
    users = [call for call in model.calls if variable in call.args[0].terms]
    squared = all(isinstance(call.function, Square) for call in users)
    return squared and not any(variable in form.terms for form in forms)


def _highest(variable: Variable, used: list[Condition]) -> _Floor | None:
    """One floor for each entry in turn; None if some entry has none."""
    floor = None
    if len(used) == 2:  # Joining them would write their matrices out.
        floor = _folded(solve_for(variable, used[:1]), solve_for(variable, used[1:]), variable)
    if floor is None:
        solved = solve_for(variable, used)
        if (np.bincount(solved.entries, minlength=variable.size) == 2).all():
            order = np.argsort(solved.entries, kind="stable")
            floor = _folded(solved.take(order[::2]), solved.take(order[1::2]), variable)
        floor = floor or _plain(solved)
    counts = np.bincount(floor.entries, minlength=variable.size)
    if not counts.all():
        return None
    floor = _sorted(floor)
    return floor if counts.max() == 1 else _largest(floor, counts.cumsum() - counts, variable)


def _plain(solved: Solved) -> _Floor:
    def share(point: Point, prices: Array) -> None:
        point.multipliers[solved.rows] = np.maximum(prices, 0.0) / -solved.scale

    return _Floor(solved.value, solved.entries, share)


def _folded(first: Solved, second: Solved, origin: Expression) -> _Floor | None:
    """Two floors as one, if they are level + u and level + slope * u for a negative slope."""
    a, b = (Affine(each.value.terms, 0.0, each.value.size) for each in (first, second))
    if not np.array_equal(first.entries, second.entries) or a.calls or b.calls:
        return None
    found = affine.ratio(b, a)
    if isinstance(found, float) and found < 0:
        slope = found
    elif affine.same(a.scaled(-1.0), b):
        slope = -1.0
    else:
        return None
    shift = (first.value.offset - second.value.offset) / (1 - slope)
    level = compact(spread(first.value.offset - shift, a.size))
    function, factor = (Abs(), 1.0) if slope == -1 else (Pinball(1 / (1 - slope)), 1 - slope)
    kink = Call(function, (a.shifted(shift),), origin)

    def share(point: Point, prices: Array) -> None:
        on_second = np.clip((prices - point.slope(kink, factor * prices)) / (1 - slope), 0, prices)
        _plain(first).share(point, prices - on_second)
        _plain(second).share(point, on_second)

    return _Floor(Affine.of(kink).scaled(factor).shifted(level), first.entries, share)


def _sorted(floor: _Floor) -> _Floor:
    if (np.diff(floor.entries) >= 0).all():
        return floor
    order = np.argsort(floor.entries, kind="stable")

    def share(point: Point, prices: Array) -> None:
        floor.share(point, prices[np.argsort(order)])

    return _Floor(floor.value.take(order), floor.entries[order], share)


def _largest(floor: _Floor, starts: Array, origin: Expression) -> _Floor:
    largest = Call(Max(), (floor.value,), origin, starts)

    def share(point: Point, prices: Array) -> None:
        floor.share(point, point.slope(largest, prices))

    return _Floor(Affine.of(largest), floor.entries[starts], share)


def _above(floor: _Floor, lower: Array, model: Model, variable: Variable) -> _Floor:
    """The floor, raised to the variable's lower bound."""
    margin = floor.value.shifted(-compact(lower))
    if is_nonnegative(margin):
        return floor
    hinge = Call(Pos(), (margin,), variable)

    def share(point: Point, prices: Array) -> None:
        on_floor = np.clip(point.slope(hinge, prices), 0.0, prices)
        floor.share(point, on_floor)
        model.credit_bounds(variable, point.multipliers, prices - on_floor)

    return _Floor(Affine.of(hinge).shifted(compact(lower)), floor.entries, share)
