"""Recognise piecewise-linear losses and linear constraints as rows, each with a box of slopes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, PerEntry, spread
from talweg.forms.piecewise import Peak, Piecewise
from talweg.functions.penalty import Penalty
from talweg.functions.piecewise import Abs, Max, Pinball, Pos
from talweg.functions.reductions import Norm
from talweg.linear.matrices import Dense
from talweg.linear.tiles import Tile, Tiled
from talweg.reformulate import affine
from talweg.reformulate.affine import Affine, Call, weights_of
from talweg.reformulate.design import blocks_of
from talweg.reformulate.model import Condition, Declined, Model
from talweg.reformulate.terms import Terms

#: More constraints than this, written one by one, are stacked into a single band of rows.
_MOST_BANDS = 8


class Share(NamedTuple):
    """A band adds factor * clip(its duals, low, high) to the slopes at `call`'s argument."""

    call: Call
    factor: PerEntry = 1.0
    low: PerEntry = -np.inf
    high: PerEntry = np.inf


class Band(NamedTuple):
    argument: Affine
    low: PerEntry
    high: PerEntry
    shares: tuple[Share, ...] = ()


class Maximum(NamedTuple):
    """weight * the largest entry of `bands`, which is at least `floor`."""

    weight: float
    bands: list[Band]
    floor: float


class Kinks:
    """A model's bands, found without touching its data. Making this declines any other model."""

    def __init__(self, model: Model) -> None:
        self.terms = terms = model.remember(Terms)
        self.conditions = model.conditions
        self.check()
        if terms.groups is not None:
            raise Declined("there is a group penalty")
        for condition in self.conditions:
            if condition.excess.calls or not condition.excess.terms:
                raise Declined(f"`{condition.constraint}` is not a linear constraint")
        self.sums: list[Band] = []
        self.maxima: list[Maximum] = []
        for call, weights in terms.others:
            self._add(call, weights)

    def check(self) -> None:
        """Decline the kinds of objective that belong to other engines."""
        if losses := self.terms.losses:
            raise Declined(f"the loss {losses[0].function.name} is not piecewise linear")
        if not self.terms.others and not self._is_hard_margin():
            raise Declined("there is neither a piecewise-linear loss nor a margin to maximise")

    def _is_hard_margin(self) -> bool:
        """Whether a penalty alone is minimised, and mostly under inequalities."""
        terms = self.terms
        surplus = sum(c.excess.size * (-1 if c.is_equality else 1) for c in self.conditions)
        return surplus > 0 and not terms.linear and bool(terms.separable[:2].any())

    def _add(self, call: Call, weights: Array) -> None:
        function, argument = call.function, call.args[0]
        linear = not argument.calls
        if isinstance(function, Pos) and linear:
            self._add_hinge(call, weights)
        elif isinstance(function, Abs | Pinball) and linear:
            high = function.quantile if isinstance(function, Pinball) else 1.0
            low = high - 1 if isinstance(function, Pinball) else -1.0
            self.sums.append(Band(argument, low * weights, high * weights, (Share(call),)))
        elif isinstance(function, Pos) and np.max(argument.offset) <= 0:
            self.sums += _both_sides(call, weights)  # At most one of the two can be positive.
        elif function == Norm(np.inf) and linear and call.size == 1:
            sides = [Band(argument.scaled(s), 0.0, np.inf, (Share(call, s),)) for s in (1.0, -1.0)]
            self.maxima.append(Maximum(weights[0], sides, 0.0))
        elif isinstance(function, Max) and linear and call.size == 1:
            band = Band(argument, 0.0, np.inf, (Share(call),))
            self.maxima.append(Maximum(weights[0], [band], -np.inf))
        elif isinstance(function, Max) and call.size == 1:
            floor = float(np.max(argument.offset))
            self.maxima.append(Maximum(weights[0], _both_sides(call, np.inf), floor))
        else:
            raise Declined(f"`{call.origin}` is not a piecewise-linear loss of linear predictions")

    def _add_hinge(self, call: Call, weights: Array) -> None:
        """pos(r) and pos(-r) are the two halves of one box, so they share their rows."""
        argument = call.args[0]
        for i, band in enumerate(self.sums[:_MOST_BANDS]):
            if band.argument.size == argument.size and not np.any(band.low):
                ratio = affine.ratio(argument, band.argument)
                if isinstance(ratio, float) and ratio < 0:
                    shares = [share._replace(low=0.0) for share in band.shares]
                    shares.append(Share(call, 1 / ratio, high=0.0))
                    self.sums[i] = band._replace(low=ratio * weights, shares=tuple(shares))
                    return
        self.sums.append(Band(argument, 0.0, weights, (Share(call),)))


def _both_sides(call: Call, high: PerEntry) -> list[Band]:
    """For an argument scale * |r| + offset, the bands with r and with -r in place of |r|."""
    argument = call.args[0]
    wrapped = affine.unwrap(argument)
    if not (
        wrapped
        and isinstance(wrapped.function, Abs)
        and not wrapped.inner.calls
        and np.min(wrapped.scale) >= 0
    ):
        raise Declined(f"`{call.origin}` is not a piecewise-linear loss of linear predictions")
    (inner,) = argument.calls
    bands = []
    for scale in wrapped.scale, -wrapped.scale:
        whole = wrapped.inner is inner.args[0]
        shares = (Share(call), Share(inner, scale)) if whole else (Share(call),)
        bands.append(Band(wrapped.inner.scaled(scale).shifted(wrapped.offset), 0.0, high, shares))
    return bands


@dataclass(frozen=True)
class Lowered:
    """The form's coordinates are the model's, then a level for each maximum.

    Its last rows are the model's `constraint_rows`.
    """

    form: Piecewise
    bands: list[Band]
    constraint_rows: Array

    def multipliers(self, duals: Array, count: int) -> Array:
        multipliers = np.zeros(count)
        multipliers[self.constraint_rows] = duals[len(duals) - len(self.constraint_rows) :]
        return multipliers

    def slopes(self, duals: Array) -> dict[Call, Array]:
        return slopes_of(self.bands, self.form.rows.spans, duals)


def slopes_of(bands: list[Band], spans: list[slice], duals: Array) -> dict[Call, Array]:
    slopes: dict[Call, Array] = {}
    for band, span in zip(bands, spans, strict=True):
        for call, factor, low, high in band.shares:
            slopes[call] = slopes.get(call, 0.0) + factor * np.clip(duals[span], low, high)
    return slopes


def lower(kinks: Kinks) -> Lowered:
    terms, layout = kinks.terms, kinks.terms.layout
    separable = np.hstack([terms.separable, np.zeros((5, len(kinks.maxima)))])
    separable[4] = 0.0
    for variable, linear in terms.linear:
        separable[4, layout.span(variable)] += weights_of(linear)

    def tiles_of(band: Band) -> list[Tile]:
        return [Tile(*block) for block in blocks_of(band.argument, layout)]

    bands, peaks = list(kinks.sums), []
    tiles = [tiles_of(band) for band in bands]
    for level, (weight, sides, floor) in enumerate(kinks.maxima, layout.size):
        separable[2:, level] = -np.inf, np.inf, weight
        first = sum(band.argument.size for band in bands)
        under = Tile(-1.0, Dense(np.ones((sides[0].argument.size, 1))), np.array([level]))
        tiles += [[*tiles_of(band), under] for band in sides]
        bands += sides
        peaks.append(Peak(level, slice(first, sum(band.argument.size for band in bands)), floor))
    constraints = constraint_bands(kinks.conditions)
    tiles += map(tiles_of, constraints)
    bands += constraints

    columns = zip(*((band.argument.offset, band.low, band.high) for band in bands), strict=True)
    sizes = [band.argument.size for band in bands]
    offset, low, high = (np.concatenate(list(map(spread, each, sizes))) for each in columns)
    penalty = Penalty(
        separable,
        ridged=bool(separable[1].any()),
        bounded=bool(np.isfinite(separable[2:4]).any()),
        tilted=bool(separable[4].any()),
    )
    rows = Tiled(tiles, separable.shape[1])
    form = Piecewise(rows, offset, low, high, penalty, terms.constant, tuple(peaks))
    return Lowered(form, bands, constraint_rows(kinks.conditions))


def constraint_rows(conditions: list[Condition]) -> Array:
    stated = [each.first_row + np.arange(each.excess.size) for each in conditions]
    return np.concatenate([np.zeros(0, int), *stated])


def constraint_bands(conditions: list[Condition]) -> list[Band]:
    bands = [Band(each.excess, -np.inf if each.is_equality else 0.0, np.inf) for each in conditions]
    if len(bands) <= _MOST_BANDS:
        return bands
    low = np.concatenate([spread(band.low, band.argument.size) for band in bands])
    return [Band(affine.concatenate([band.argument for band in bands]), low, np.inf)]
