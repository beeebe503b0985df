"""The terms of a split form. Each is the most that duals @ (map @ x) - conjugate(duals) can be."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, PerEntry, pick
from talweg.functions.reductions import segment_lengths
from talweg.linear.algebra import leaves_of
from talweg.linear.maps import LinearMap
from talweg.linear.operators import Operator, spectral_norm
from talweg.results.certificate import ROUNDING


def packed(values: PerEntry) -> Array:
    """Settings as the kernels take them."""
    from talweg.kernels.splitting import CHUNK

    return (
        np.full(CHUNK, values)
        if isinstance(values, float)
        else np.require(values, float, ["C", "W"])
    )


class Cost(NamedTuple):
    """For each u, the most that y * (u - centre) - give * y**2 / 2 can be, for low <= y <= high.

    That is a square if the range is infinite, a kink if there is no give, a Huber loss with both
    finite, and a constraint with neither. The range always holds zero.
    """

    centre: PerEntry = 0.0
    give: PerEntry = 0.0
    low: PerEntry = 0.0
    high: PerEntry = 0.0


class Measure(NamedTuple):
    """A term at a point x, and its duals' account of it."""

    value: float
    #: duals @ (map @ x) - conjugate(duals), which is no more than the value.
    minorant: float
    #: For a constraint: its worst relative violation, and all violations priced at the duals.
    violation: float = 0.0
    priced: float = 0.0


class Term(ABC):
    linear: LinearMap
    #: Where map @ x costs nothing.
    centre: PerEntry = 0.0
    is_constraint = False

    @cached_property
    def norm(self) -> float:
        """No less than the map's largest singular value."""
        return spectral_norm(self.linear) or 1.0

    @cached_property
    def rounding(self) -> float:
        """The relative error in applying the map."""
        single = any(type(m) is Operator and m.is_single_precision for m in leaves_of(self.linear))
        return float(np.finfo(np.float32).eps) if single else ROUNDING

    def add_adjoint(self, out: Array, duals: Array) -> None:
        out += self.linear.adjoint(duals)

    @abstractmethod
    def ascend(self, duals: Array, x: Array, step: float, relaxation: float) -> None:
        """Take a proximal step on the duals, in place."""

    @abstractmethod
    def measure(self, duals: Array, x: Array) -> Measure: ...

    def excess(self, duals: Array) -> float:
        """The duals over this number, if it is above one, lie in the conjugate's domain."""
        return 0.0

    def room(self, duals: Array, small: float) -> PerEntry:
        """One where a change below `small` can be undone by scaling all duals, and else zero."""
        return 1.0

    def typical_dual(self) -> float:
        """About the length of the duals at a solution; NaN if the term does not tell."""
        return np.nan


def range_excess(duals: Array, low: PerEntry, high: PerEntry) -> float:
    """The least factor on the range that makes it hold the duals."""
    with np.errstate(all="ignore"):
        return float(np.fmax.reduce(abs(duals) / abs(np.where(duals > 0, high, low)), initial=0.0))


def range_room(duals: Array, low: PerEntry, high: PerEntry, small: float) -> Array:
    return np.logical_and((low < 0) | (duals > small), (high > 0) | (duals < -small))


class Rows(Term):
    """A cost on each entry of map @ x."""

    def __init__(self, linear: LinearMap, cost: Cost, *, is_constraint: bool = False) -> None:
        self.linear, self.cost, self.is_constraint = linear, cost, is_constraint
        self.centre = cost.centre
        self._packed = tuple(map(packed, cost))

    def ascend(self, duals: Array, x: Array, step: float, relaxation: float) -> None:
        from talweg.kernels.splitting import ascend_rows

        ascend_rows(duals, packed(self.linear.apply(x)), self._packed, step, relaxation)

    def measure(self, duals: Array, x: Array) -> Measure:
        centre, give, low, high = self.cost
        miss = self.linear.apply(x) - centre
        linear = float(duals @ miss)
        if self.is_constraint:
            broken = abs(miss) * (np.where(miss > 0, high, low) != 0)
            worst = np.max(broken / np.maximum(self._sizes(x, miss), 5e-324))
            return Measure(0.0, linear, float(worst), float(abs(duals) @ broken))
        with np.errstate(all="ignore"):
            slopes = np.fmin(np.fmax(miss / give, low), high)
        value = slopes @ (miss - give / 2 * slopes)
        return Measure(float(value), linear - float(duals @ (give * duals)) / 2)

    def _sizes(self, x: Array, miss: Array) -> Array:
        """No more than |a| @ |x| + |b| for each row, as no signs on x can make a @ x exceed it."""
        random, sizes = np.random.default_rng(0), abs(miss + self.cost.centre)
        for _ in range(3):
            sizes = np.maximum(sizes, abs(self.linear.apply(x * random.choice([-1, 1], len(x)))))
        return sizes + np.abs(self.cost.centre)

    def excess(self, duals: Array) -> float:
        return range_excess(duals, self.cost.low, self.cost.high)

    def room(self, duals: Array, small: float) -> PerEntry:
        return range_room(duals, self.cost.low, self.cost.high, small)

    def typical_dual(self) -> float:
        widths = np.maximum(-self.cost.low, self.cost.high)
        return float(np.sqrt(np.mean(widths**2) * self.linear.shape[0]))


class Lengths(Term):
    """The sum of radius * length over the segments of map @ x - centre that begin at `starts`."""

    def __init__(self, linear: LinearMap, centre: PerEntry, starts: Array, radii: PerEntry) -> None:
        self.linear, self.centre, self.starts, self.radii = linear, centre, starts, radii
        self.counts = segment_lengths(starts, linear.shape[0])

    def _lengths(self, rows: Array) -> Array:
        return np.sqrt(np.add.reduceat(rows * rows, self.starts))

    def _project(self, duals: Array) -> Array:
        with np.errstate(all="ignore"):
            return duals * np.fmin(self.radii / self._lengths(duals), 1.0).repeat(self.counts)

    def ascend(self, duals: Array, x: Array, step: float, relaxation: float) -> None:
        moved = duals + step * (self.linear.apply(x) - self.centre)
        duals += relaxation * (self._project(moved) - duals)

    def measure(self, duals: Array, x: Array) -> Measure:
        miss = self.linear.apply(x) - self.centre
        return Measure(float(np.sum(self.radii * self._lengths(miss))), float(duals @ miss))

    def excess(self, duals: Array) -> float:
        return range_excess(self._lengths(duals), 0.0, self.radii)

    def room(self, duals: Array, small: float) -> PerEntry:
        return 1.0 * (pick(self.radii, np.arange(len(self.starts)).repeat(self.counts)) > 0)

    def typical_dual(self) -> float:
        return float(np.sqrt(np.mean(np.square(self.radii)) * len(self.starts)))


class Ball(Term):
    """The constraint that map @ x lies within `radius` of `centre`."""

    is_constraint = True

    def __init__(self, linear: LinearMap, centre: PerEntry, radius: float) -> None:
        self.linear, self.centre, self.radius = linear, centre, radius

    def ascend(self, duals: Array, x: Array, step: float, relaxation: float) -> None:
        moved = duals + step * (self.linear.apply(x) - self.centre)
        length, cut = float(np.linalg.norm(moved)), step * self.radius
        duals += relaxation * (moved * (1 - cut / max(length, cut)) - duals)

    def measure(self, duals: Array, x: Array) -> Measure:
        miss, price = self.linear.apply(x) - self.centre, float(np.linalg.norm(duals))
        beyond = max(float(np.linalg.norm(miss)) - self.radius, 0.0)
        linear = float(duals @ miss) - self.radius * price
        return Measure(0.0, linear, beyond / self.radius, beyond * price)
