"""Which way a model pushes on each function with a kink, and kinks that need no new variables."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.functions.base import Pairwise, Sign, Slope
from talweg.functions.elementary import Identity, Times
from talweg.functions.piecewise import Abs, Max, Pinball, Pos
from talweg.functions.reductions import segment_lengths
from talweg.linear.maps import Selection
from talweg.reformulate.affine import Affine, Call, combine, concatenate, unwrap
from talweg.reformulate.curvature import Convexity, revised
from talweg.reformulate.model import Model

_SIDES = np.array([1.0, -1.0])


class Pressure(NamedTuple):
    """For each entry of a call, whether the model may gain by its being lower, or higher."""

    down: Array
    up: Array


def pressures(model: Model, convexity: Convexity, kinks: list[Call]) -> dict[Call, Pressure]:
    """For the model's `kinks`, and for every call that has one inside it."""
    marked, found = set(kinks), {}
    for each in model.calls:
        if each in marked or any(inner in found for arg in each.args for inner in arg.calls):
            found[each] = Pressure(np.zeros(each.size, bool), np.zeros(each.size, bool))

    def press(form: Affine, down: Array, up: Array) -> None:
        for inner in form.calls:
            if inner in found:
                entries = form.terms[inner].entries()
                for chosen, pair in (
                    (entries.values > 0, (down, up)),
                    (entries.values < 0, (up, down)),
                ):
                    rows, columns = entries.rows[chosen], entries.columns[chosen]
                    for own, outer in zip(found[inner], pair, strict=True):
                        own[columns[outer[rows]]] = True

    roots = [(model.objective, False)] + [(c.excess, c.is_equality) for c in model.conditions]
    for form, is_equality in roots:
        press(form, np.ones(form.size, bool), np.full(form.size, is_equality))
    for written, (down, up) in reversed(found.items()):
        each = written if up.any() else unfolded(written)
        for position, arg in enumerate(each.args):
            if any(inner in found for inner in arg.calls):
                pair = {1: (down, up), -1: (up, down), 0: (down | up,) * 2}
                press(
                    arg,
                    *(_spread(each, p, arg.size) for p in pair[_slope(convexity, each, position)]),
                )
    return found


def unfolded(each: Call) -> Call:
    """max(abs(u)) as the maximum of u and -u, which needs no variables for the abs."""
    wrapped = unwrap(each.args[0]) if isinstance(each.function, Max) else None
    if not (wrapped and isinstance(wrapped.function, Abs) and np.min(wrapped.scale) >= 0):
        return each
    assert each.starts is not None
    sides = [wrapped.inner.scaled(sign * wrapped.scale).shifted(wrapped.offset) for sign in (1, -1)]
    pairs = np.arange(2 * sides[0].size).reshape(2, -1).T.ravel()
    return Call(each.function, (concatenate(sides).take(pairs),), each.origin, 2 * each.starts)


def branched(model: Model) -> tuple[Model, Array]:
    """Write abs(u) <= v as u <= v and, after all other rows, -u <= v; likewise pos and pinball.

    Extra variables would be left free wherever such a row is slack. Also returns the row that each
    added one came from.
    """
    first, second, sources, taken = [], [], [np.zeros(0, int)], 0
    for condition in model.conditions:
        excess, pair = condition.excess, [condition]
        for each in [] if condition.is_equality else excess.calls:
            function, linear = each.function, excess.terms[each]
            if (
                isinstance(function, Abs | Pos | Pinball)
                and type(linear) is Selection
                and np.min(linear.scale) >= 0
            ):
                others = {source: m for source, m in excess.terms.items() if source is not each}
                rest, inner = (
                    Affine(others, excess.offset, excess.size),
                    each.args[0].mapped(linear),
                )
                slopes = (function.value(_SIDES) * _SIDES).tolist()
                forms = [combine([(1.0, rest), (slope, inner)], excess.size) for slope in slopes]
                pair = [condition._replace(excess=form) for form in forms]
                sources.append(taken + np.arange(excess.size))
                break
        first.append(pair[0])
        second += pair[1:]
        taken += excess.size
    return revised(model, model.objective, first + second), np.concatenate(sources)


def _spread(each: Call, flags: Array, size: int) -> Array:
    """From the entries of a call to those of an argument."""
    if each.starts is not None:
        return flags.repeat(segment_lengths(each.starts, size))
    return flags if len(flags) == size else np.full(size, flags.any())


def _slope(convexity: Convexity, each: Call, position: int) -> int:
    """1 if the call rises with this argument, -1 if it falls, and 0 if that is not known."""
    function = each.function
    if isinstance(function, Identity):
        return 1
    if isinstance(function, Times):
        return convexity.sign(each.args[1 - position])
    sign = convexity.sign(each.args[position])
    slope = function.facts_given(sign).slope
    if len(each.args) > 1:
        if not isinstance(function, Pairwise) or convexity.sign(each.args[1]) != Sign.NONNEGATIVE:
            return 0
        slope = function.second_slope if position else slope
    return {Slope.INCREASING: 1, Slope.DECREASING: -1, Slope.AWAY_FROM_ZERO: sign}.get(slope, 0)
