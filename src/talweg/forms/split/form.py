"""The split form and its certificate."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, PerEntry
from talweg.forms.split.terms import Cost, Term, packed
from talweg.forms.split.variation import Variation
from talweg.results.certificate import ROUNDING, relative_gap

#: Below this evenness, coordinates are in different units.
UNEVEN = 1e-5
#: An allowance for rounding is looked into if it is more than this share of the objective.
_NEGLIGIBLE = 1e-10
#: The factor on a size that was estimated with random signs.
_MARGIN = 100.0


class Survey(NamedTuple):
    """What a point and some duals show."""

    objective: float
    #: Minus infinity if the duals leave a pull on a coordinate that nothing stops.
    bound: float
    #: What the bound would be if the duals could be balanced at no cost. It proves nothing.
    hoped: float
    rounding: float
    violation: float
    #: The constraints' violations, priced at their duals.
    priced: float

    def gap(self, bound: float) -> float:
        difference = abs(self.objective - bound) + self.priced
        return float(relative_gap(difference, self.objective, self.rounding))


@dataclass(frozen=True)
class Split:
    """Minimise constant + cost(x) + the sum of the terms, for lower <= x <= upper."""

    size: int
    cost: Cost
    lower: PerEntry
    upper: PerEntry
    terms: tuple[Term, ...]
    constant: float

    @cached_property
    def pixels(self) -> tuple[Array, ...]:
        """The cost and the bounds, as the kernels take them."""
        return tuple(map(packed, (*self.cost, self.lower, self.upper)))

    @cached_property
    def has_cost(self) -> Array:
        return np.broadcast_to(self.cost.low < self.cost.high, self.size)

    @cached_property
    def hull(self) -> tuple[float, float]:
        """Limits that hold some solution, whatever the bounds.

        Clipping x to the range of the data lengthens no difference and raises no cost. A margin
        keeps the limits from taking up, at no cost, a pull that belongs in the multipliers.
        """
        if not all(isinstance(term, Variation) for term in self.terms):
            return -np.inf, np.inf
        centres = np.broadcast_to(self.cost.centre, self.size)[self.has_cost]
        ends = [centres.min(initial=np.inf), centres.max(initial=-np.inf)]
        finite = [e for e in (*ends, np.max(self.lower), np.min(self.upper)) if np.isfinite(e)]
        low, high = float(min(finite, default=0.0)), float(max(finite, default=0.0))
        return low - (high - low) / 16, high + (high - low) / 16

    def pull(self, duals: list[Array]) -> Array:
        """The sum of each map's adjoint at its duals."""
        pull = np.zeros(self.size)
        for term, own in zip(self.terms, duals, strict=True):
            term.add_adjoint(pull, own)
        return pull

    def slope_range(self, x: Array) -> tuple[PerEntry, PerEntry]:
        """The slopes with which the cost, and the bounds that x touches, can answer a pull."""
        at_lower, at_upper = x <= self.lower, x >= self.upper
        return (
            np.where(at_lower, -np.inf, self.cost.low) if at_lower.any() else self.cost.low,
            np.where(at_upper, np.inf, self.cost.high) if at_upper.any() else self.cost.high,
        )

    def flattened(self, x: Array, duals: list[Array]) -> Array:
        """x with the level regions that the duals of a total variation show; without one, zero.

        Ripples there cost in proportion to their size, and the iteration is slow to remove them.
        """
        for term, own in zip(self.terms, duals, strict=True):
            if isinstance(term, Variation):
                at_kink = (x == self.cost.centre) & (self.cost.give == 0) & self.has_cost
                pinned = at_kink | (x <= self.lower) | (x >= self.upper)
                return np.clip(term.flattened(own, x, pinned), self.lower, self.upper)
        return np.clip(np.zeros(self.size), self.lower, self.upper)

    def survey(self, x: Array, duals: list[Array], pull: Array | None = None) -> Survey:
        """For x within its bounds, and duals within their domains.

        The bound is the least that the Lagrangian can be. It is summed from x outwards, so that
        data far from the origin does not cancel.
        """
        from talweg.kernels.splitting import measure_pixels

        pull = self.pull(duals) if pull is None else pull
        value, minimum, hoped, stray = measure_pixels(x, pull, self.pixels, *self.hull)
        pairs = list(zip(self.terms, duals, strict=True))
        measures = [term.measure(own, x) for term, own in pairs]
        value += sum(each.value for each in measures)
        dual = self.constant + sum(each.minorant for each in measures)
        forces = sum(term.norm * np.linalg.norm(own) for term, own in pairs)
        rounding = ROUNDING * (forces * np.linalg.norm(x) + value + abs(self.constant))
        if rounding > _NEGLIGIBLE * abs(self.constant + value):
            felt = _MARGIN * self._forces(duals) @ abs(x) + value + abs(self.constant)
            rounding = min(rounding, ROUNDING * felt)
        balanced = not stray or self._is_rounding(stray, duals)
        return Survey(
            self.constant + value,
            dual + minimum if balanced else -np.inf,
            dual + hoped,
            float(rounding),
            max((each.violation for each in measures), default=0.0),
            sum(each.priced for each in measures),
        )

    def _is_rounding(self, stray: float, duals: list[Array]) -> bool:
        """Norms alone would let rows or coordinates in large units excuse the pull on the rest."""
        if not stray <= self.pull_rounding(duals):
            return False
        error = max(term.rounding for term in self.terms) * _MARGIN * self._forces(duals).max()
        return bool(stray <= error * min(1.0, self.evenness / UNEVEN))

    def _forces(self, duals: list[Array]) -> Array:
        """About the size of the terms in each entry of the pull: with random signs, few cancel."""
        random = np.random.default_rng(0)
        return abs(self.pull([own * random.standard_normal(own.shape) for own in duals]))

    @cached_property
    def evenness(self) -> float:
        """About the least share of its map's longest column that a coordinate has in some term."""
        random, shares = np.random.default_rng(0), np.zeros(self.size)
        for linear in (term.linear for term in self.terms):
            probes = (linear.adjoint(random.standard_normal(linear.shape[0])) for _ in range(4))
            lengths = reduce(np.maximum, map(np.abs, probes))
            shares = np.maximum(shares, lengths / (lengths.max() or 1.0))
        return float(shares.min(initial=1.0, where=shares > 0))

    def pull_rounding(self, duals: list[Array]) -> float:
        """The rounding error in an entry of the pull."""
        pairs = zip(self.terms, duals, strict=True)
        return float(sum(t.rounding * t.norm * max(own.max(), -own.min()) for t, own in pairs))

    def multipliers_of_bounds(self, x: Array, duals: list[Array], slopes: Array | None) -> Array:
        """The price of each bound that x touches, positive at a lower bound.

        `slopes` are the cost's, if they are known.
        """
        centre, give, low, high = self.cost
        wanted, miss = -self.pull(duals), x - centre
        if slopes is None:
            with np.errstate(all="ignore"):
                at_kink = (miss == 0) & (give == 0)
                slopes = np.clip(np.where(at_kink, wanted, miss / give), low, high)
        least, most = np.where(x >= self.upper, -np.inf, 0), np.where(x <= self.lower, np.inf, 0)
        return np.clip(slopes - wanted, least, most)
