"""Neighbourhoods: where a chain looks next."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.forms.smooth import Smooth
from talweg.solvers.exploration import Region

#: The kinds of move, and the share of each.
NUDGE, LEAP, BORROW, SHAKE, FOLLOW = range(5)
_SHARES = np.array([0.2, 0.3, 0.1, 0.1, 0.3])
#: An accepted leap of this many stride lengths has crossed a barrier.
_HOP = 8.0


class Moves(ABC):
    """Proposals are drawn for a stage of several steps, and learnt from when it ends."""

    #: How many stages have passed since a chain last crossed between basins.
    calm_stages = 0

    def prepare(self, points: Array, steps: int) -> None:  # noqa: B027
        """Begin a stage from these points."""

    @abstractmethod
    def propose(self, points: Array, step: int) -> Array:
        """A new array with a neighbour of each point, within the bounds."""

    def learn(self, accepted: Array) -> None:  # noqa: B027
        """`accepted` has a row for each step of the stage, and a column for each chain."""

    def is_frozen(self, point: Array, precision: float) -> bool:
        return False


class GivenMoves(Moves):
    def __init__(
        self, neighbour: Callable[..., Any], form: Smooth, random: np.random.Generator
    ) -> None:
        self.neighbour, self.form, self.random = neighbour, form, random

    def propose(self, points: Array, step: int) -> Array:
        proposals = points.copy()
        for proposal in proposals:
            given = self.neighbour(proposal.copy(), self.random)
            drawn = np.asarray(given)
            if drawn.dtype.kind not in "biuf" or drawn.size != proposal.size:
                raise ModelError(
                    f"`neighbour` has to return {proposal.size} real numbers, as many as it is "
                    f"given, but returned {given!r}."
                )
            drawn = drawn.ravel()
            if ((self.form.lower <= drawn) & (drawn <= self.form.upper)).all():
                proposal[:] = drawn
        return proposals


class AdaptiveMoves(Moves):
    """A mixture of moves, since each suits some landscapes and none suits all.

    A nudge moves one coordinate by its stride, which is tuned so that about half are accepted. A
    leap moves one by anything up to the region's width. A shake moves all by their strides. The
    others use the difference between two chains, which knows the direction of a narrow valley and
    the spacing of basins: borrowing it for one coordinate, or following it in all.
    """

    def __init__(self, form: Smooth, region: Region, random: np.random.Generator) -> None:
        self.form, self.region, self.random = form, region, random
        self.width = width = region.width
        self.free = np.flatnonzero(width > 0)
        self.strides = width / 4
        self.shake = self.follow = 1 / np.sqrt(len(self.free))

    def prepare(self, points: Array, steps: int) -> None:
        random, (chains, size) = self.random, points.shape
        count = steps * chains
        kinds = np.searchsorted(np.cumsum(_SHARES[:-1]), random.random(count))
        if chains < 4:
            kinds = np.array([NUDGE, LEAP, LEAP, SHAKE, NUDGE])[kinds]
        self.kinds = kinds
        places = self.places = self.free[random.integers(len(self.free), size=count)]
        first, second = random.integers(chains, size=(2, count))
        strides, uniform = self.strides[places], random.random(count)
        lengths = strides * random.standard_normal(count)
        # Leaps favour no scale between a stride and the width, except that many are wide.
        leaps = self.width[places] * (strides / self.width[places]) ** (uniform**2)
        lengths = np.where(kinds == LEAP, lengths / strides * leaps / 2, lengths)
        lengths = np.where(kinds == BORROW, points[first, places] - points[second, places], lengths)
        self.is_far = (kinds == LEAP) & (abs(lengths) > _HOP * strides)

        shifts = np.zeros((count, size))
        shifts[np.arange(count), places] = lengths
        if self.form.is_equality.any():
            # One coordinate cannot move alone on a constraint: another often has to give way.
            (some,) = np.nonzero(random.random(count) < 0.5)
            partners = self.free[random.integers(len(self.free), size=len(some))]
            shares = lengths[some] / self.width[places[some]]
            shifts[some, partners] -= shares * self.width[partners]
        (some,) = np.nonzero(kinds == SHAKE)
        shifts[some] = (random.random((len(some), size)) - 0.5) * (3 * self.shake * self.strides)
        (some,) = np.nonzero(kinds == FOLLOW)
        factors = np.where(uniform[some] < 0.1, 1.0, 2 * self.follow * uniform[some])
        shifts[some] = factors[:, None] * (points[first[some]] - points[second[some]])
        self.shifts = shifts.reshape(steps, chains, size)
        # Arrays of one shape combine faster than a row does with many.
        self.lower, self.upper = (
            np.tile(side, (chains, 1)) for side in (self.form.lower, self.form.upper)
        )

    def propose(self, points: Array, step: int) -> Array:
        moved = points + self.shifts[step]
        if not self.form.bounded:
            return moved
        # Reflect at the bounds. What would cross the opposite one stops there.
        inside = np.minimum(np.maximum(moved, self.lower), self.upper)
        inside += inside - moved
        return np.minimum(np.maximum(inside, self.lower, out=inside), self.upper, out=inside)

    def learn(self, accepted: Array) -> None:
        accepted = accepted.ravel()
        nudged = self.kinds == NUDGE
        places, size = self.places[nudged], len(self.width)
        surplus = accepted[nudged] - 0.45
        shared = surplus.sum() / (len(surplus) + 2)
        # A coordinate with few trials of its own leans on the others'.
        own = (np.bincount(places, surplus, size) + 4 * shared) / (
            np.bincount(places, minlength=size) + 4
        )
        self.strides = np.clip(self.strides * np.exp(3 * own), 1e-30 * self.width, self.width)
        self.shake = min(self.shake * _correction(accepted[self.kinds == SHAKE]), 2.0)
        self.follow = np.clip(self.follow * _correction(accepted[self.kinds == FOLLOW]), 0.02, 1)
        is_calm = self.is_far.any() and not accepted[self.is_far].any()
        self.calm_stages = self.calm_stages + 1 if is_calm else 0

    def is_frozen(self, point: Array, precision: float) -> bool:
        shares = self.strides[self.free] / self.region.sizes(point)[self.free]
        # Coordinates that the objective ignores never freeze, so the others get a limit too.
        return bool(shares.max() <= precision or np.median(shares) <= precision**2)


def _correction(accepted: Array) -> float:
    """The factor on a move's length that brings its acceptance towards a quarter."""
    return float(np.exp(2 * (accepted - 0.25).sum() / (len(accepted) + 4)))
