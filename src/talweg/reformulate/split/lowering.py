"""From a model to the split form, with the way back for multipliers."""

from collections.abc import Callable
from functools import partial

import numpy as np

from talweg.arrays import Array, PerEntry, compact, spread
from talweg.expressions.leaves import Variable
from talweg.forms.split.form import Split
from talweg.forms.split.terms import Ball, Cost, Lengths, Rows, Term
from talweg.forms.split.variation import Variation
from talweg.functions.base import Function
from talweg.functions.losses import Huber, Square, SquaredHinge
from talweg.functions.piecewise import Abs, Pinball, Pos
from talweg.functions.reductions import Norm
from talweg.linear import algebra
from talweg.linear.maps import LinearMap, Selection
from talweg.reformulate.affine import Affine, Call, weights_of
from talweg.reformulate.model import Box, Condition, Declined, Model
from talweg.reformulate.split.stencils import as_variation, merged

#: Rows that are cropped or masked away are kept, at no cost, unless they outnumber the rest so.
_MOST_CROPPED = 4


def unit_cost(function: Function) -> Cost | None:
    """The function as a `Cost`, if it is one."""
    if isinstance(function, Huber):
        return Cost(0.0, 1.0, -function.delta, function.delta)
    if isinstance(function, Pinball):
        return Cost(0.0, 0.0, function.quantile - 1.0, function.quantile)
    return _UNIT_COSTS.get(type(function))


_UNIT_COSTS: dict[type, Cost] = {
    Square: Cost(0.0, 0.5, -np.inf, np.inf),
    SquaredHinge: Cost(0.0, 0.5, 0.0, np.inf),
    Abs: Cost(0.0, 0.0, -1.0, 1.0),
    Pos: Cost(0.0, 0.0, 0.0, 1.0),
}


def _tidy(values: PerEntry) -> PerEntry:
    return compact(np.atleast_1d(values))


def _weighted(unit: Cost, weights: PerEntry, scale: PerEntry, offset: PerEntry) -> Cost:
    """weights * unit(scale * u + offset) as a cost of u, where weights and scale are not zero."""
    factor = np.multiply(weights, scale)
    used = factor != 0
    with np.errstate(all="ignore"):
        ends = unit.low * factor, unit.high * factor
        centre, give = -np.divide(offset, scale), unit.give / (factor * scale)
    parts = centre, give, np.minimum(*ends), np.maximum(*ends)
    return Cost(*(_tidy(part if used.all() else np.where(used, part, 0.0)) for part in parts))


def _peeled(linear: LinearMap) -> tuple[PerEntry, Array | None, LinearMap]:
    """A map as scale * (core @ x)[index], with no entry of the index repeated."""
    first, *rest = algebra.factors_of(linear)
    if type(first) is not Selection:
        return 1.0, None, linear
    if first.index is not None and (
        (rest and first.shape[1] > _MOST_CROPPED * first.shape[0])
        or np.bincount(first.index).max() > 1
    ):
        return first.scale, None, algebra.split_scale(linear)[1]
    core = algebra.chain(tuple(rest)) if rest else Selection(first.shape[1])
    return first.scale, first.index, core


def _placed(values: PerEntry, index: Array | None, size: int) -> PerEntry:
    if index is None or not np.any(values):
        return values if index is None else 0.0
    whole = np.zeros(size)
    whole[index] = values
    return compact(whole)


class Lowering:
    def __init__(self, model: Model) -> None:
        self.model, self.size = model, model.layout.size
        self.constant = float(np.sum(model.objective.offset))
        self.terms: list[Term] = []
        #: For the terms that are constraints: their rows' multipliers, given their duals.
        self.priced: dict[Term, tuple[Condition, Callable[[Array], PerEntry]]] = {}
        #: For those that are calls: the slope of the objective in their arguments, likewise.
        self.sloped: dict[Term, tuple[Call, Callable[[Array], PerEntry]]] = {}
        #: The slopes of the coordinates' cost, if its kinks only stand in for their bounds.
        self.linear_cost: Array | None = None
        tilt = np.zeros(0)
        for source, linear in model.objective.terms.items():
            if isinstance(source, Call):
                self._add_call(source, compact(weights_of(linear)))
            else:
                row = self._flat(Affine({source: linear}, 0.0, 1)).adjoint(np.ones(1))
                tilt = tilt + row if len(tilt) else row
        self.box = model.box
        for condition in model.conditions:
            self._add_condition(condition)
        limits = (-np.inf, np.inf) if self.box is None else map(compact, self.box.limits)
        lower, upper = limits
        if np.any(lower > upper) or np.any(lower == np.inf) or np.any(upper == -np.inf):
            raise Declined("some bounds contradict each other")
        cost = self._tilted(self._take_cost(), tilt, lower, upper)
        self.form = Split(self.size, cost, lower, upper, tuple(self.terms), self.constant)

    def _flat(self, argument: Affine) -> LinearMap:
        """The argument's map of the flat coordinates."""
        layout, parts = self.model.layout, []
        for variable, linear in argument.terms.items():
            assert isinstance(variable, Variable)
            index = None if variable.size == self.size else layout.positions(variable)
            parts.append(algebra.compose(linear, Selection(self.size, index)))
        return algebra.add(parts)

    def _add_call(self, call: Call, weights: PerEntry) -> None:
        if np.min(weights) < 0:
            raise Declined(f"`{call.origin}` has a negative weight")
        if not np.any(weights):
            return
        argument, unit = call.args[0], unit_cost(call.function)
        linear, is_centred = self._flat(argument), not argument.has_offset
        scale, index, core = _peeled(linear)
        if unit is None:
            assert call.starts is not None
            width = argument.size // call.size
            regular = width * call.size == argument.size and (np.diff(call.starts) == width).all()
            if not (is_centred and regular and self._add_variation(linear, weights, width)):
                centre = -_tidy(argument.offset)
                self.terms.append(Lengths(linear, centre, call.starts, weights))
                self.sloped[self.terms[-1]] = call, np.copy
            return
        is_kink = isinstance(call.function, Abs) and type(core) is not Selection
        if is_kink and is_centred and self._add_variation(linear, weights, 1):
            return
        if not np.all(scale):  # Masked rows are constant.
            masked = (spread(scale, call.size) == 0) * weights
            self.constant += float(masked @ call.value(spread(argument.offset, call.size)))
        cost = _weighted(unit, weights, scale, argument.offset)
        if np.any(cost.low < cost.high):
            self.terms.append(Rows(core, Cost(*(_placed(p, index, core.shape[0]) for p in cost))))
            self.sloped[self.terms[-1]] = call, partial(_unpeeled, scale, index)

    def _add_variation(self, linear: LinearMap, weights: PerEntry, width: int) -> bool:
        scale, core = algebra.split_scale(linear)
        if isinstance(scale, float):
            linear, weights = core, abs(scale) * weights
        if (new := as_variation(linear, weights, width)) is None:
            return False
        for k, term in enumerate(self.terms):
            if isinstance(term, Variation) and (both := merged(term, new)):
                self.terms[k] = both
                return True
        self.terms.append(new)
        return True

    def _add_condition(self, condition: Condition) -> None:
        excess = condition.excess
        if excess.calls:
            self._add_ball(condition)
            return
        scale, index, core = _peeled(self._flat(excess))
        scales, offsets = spread(scale, excess.size), spread(excess.offset, excess.size)
        idle = offsets[scales == 0]
        if (abs(idle) if condition.is_equality else idle).max(initial=0) > 0:
            raise Declined(f"a row of `{condition.constraint}` cannot hold")
        if type(core) is Selection and core.is_identity:  # Bounds, some of them masked away.
            rows = scales.nonzero()[0]
            places = rows if index is None else index[rows]
            if self.box is None:
                self.box = Box.declared(np.repeat([[-np.inf], [np.inf]], self.size, axis=1))
            elif self.box is self.model.box:
                self.box = Box(*map(np.copy, self.box))
            numbers = scales[rows], offsets[rows], condition.is_equality
            self.box.tighten(places, condition.first_row + rows, *numbers)
            return
        unit = Cost(0.0, 0.0, -np.inf if condition.is_equality else 0.0, np.inf)
        cost = _weighted(unit, 1.0, scale, excess.offset)
        placed = Cost(*(_placed(part, index, core.shape[0]) for part in cost))
        self.terms.append(Rows(core, placed, is_constraint=True))
        self.priced[self.terms[-1]] = condition, partial(_unpeeled, scale, index)

    def _add_ball(self, condition: Condition) -> None:
        """A limit on a length, or on a weighted sum of squares."""
        excess = condition.excess
        (call,) = excess.calls
        weights, limit = compact(weights_of(excess.terms[call])), -float(np.sum(excess.offset))
        if np.min(weights) < 0 or not np.any(weights) or limit <= 0:
            raise Declined(f"`{condition.constraint}` has no interior, or is not convex")
        squared = call.function != Norm(2.0)
        argument = call.args[0].scaled(weights**0.5 if squared else weights)
        radius = limit**0.5 if squared else limit
        self.terms.append(Ball(self._flat(argument), -_tidy(argument.offset), radius))
        slope = 2 * radius if squared else 1.0
        self.priced[self.terms[-1]] = condition, lambda duals: float(np.linalg.norm(duals)) / slope

    def _take_cost(self) -> Cost:
        """Remove the term that is best handled exactly, as a cost on the coordinates."""
        direct = [
            term
            for term in self.terms
            if isinstance(term, Rows) and type(term.linear) is Selection and term.linear.is_identity
        ]
        if not direct:
            return Cost()
        chosen = max(direct, key=lambda term: np.mean(term.cost.give > 0))
        self.terms.remove(chosen)
        return chosen.cost

    def _tilted(self, cost: Cost, tilt: Array, lower: PerEntry, upper: PerEntry) -> Cost:
        """A square plus a linear term is another square. By itself, that is a hinge at a bound."""
        if not tilt.any():
            return cost
        if not np.any(cost.low < cost.high):
            wall = np.where(tilt > 0, lower, np.where(tilt < 0, upper, 0.0))
            if np.isfinite(wall).all():
                self.constant += float(tilt @ wall)
                self.linear_cost = tilt
                return Cost(wall, 0.0, np.minimum(tilt, 0.0), np.maximum(tilt, 0.0))
        if np.any((tilt != 0) & ((cost.low > -np.inf) | (cost.high < np.inf))):
            raise Declined("a linear term has neither a square to join nor a bound to stop it")
        self.constant += float(tilt @ (cost.centre - cost.give * tilt / 2))
        return cost._replace(centre=cost.centre - cost.give * tilt)

    def multipliers(self, x: Array, duals: list[Array]) -> Array:
        multipliers = np.zeros(self.model.layout.row_count)
        for term, own in zip(self.terms, duals, strict=True):
            if term in self.priced:
                condition, read = self.priced[term]
                multipliers[condition.first_row :][: condition.excess.size] = read(own)
        if self.box is not None and len(multipliers):
            prices = self.form.multipliers_of_bounds(x, duals, self.linear_cost)
            self.box.add_multipliers(multipliers, prices)
        return multipliers

    def slopes(self, duals: list[Array]) -> dict[Call, Array]:
        known = [
            (*self.sloped[t], d) for t, d in zip(self.terms, duals, strict=True) if t in self.sloped
        ]
        return {call: np.asarray(read(own)) for call, read, own in known}


def _unpeeled(scale: PerEntry, index: Array | None, duals: Array) -> Array:
    """The duals of a core's rows, as those of scale * core[index]."""
    return (duals if index is None else duals[index]) / np.where(scale == 0, np.inf, scale)
