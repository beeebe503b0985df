"""What one pass learns of a piecewise-linear loss over blocks, and the bound that follows.

A row costs at least any line through its kink whose slope is in its box. So a few rows kept whole,
with such lines for the others, make a small problem whose minimum is a bound on the whole one's.
The bound is exact once the lines are those that the rows lie on at the solution.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.forms.block_rows import one_above_another
from talweg.forms.blockwise import KinkedRows
from talweg.forms.piecewise import Piecewise
from talweg.functions.penalty import Penalty
from talweg.linear.matrices import Dense
from talweg.linear.tiles import Tile, Tiled
from talweg.results.certificate import ROUNDING

#: The rows that a block gives at least to the first sample.
_FROM_EACH_BLOCK = 8
#: The share of the budget that is drawn without regard to any distance.
_ANYWHERE = 0.05


class Drawn(NamedTuple):
    """Some rows of a block, each with the slope of its line and the chance that it had."""

    matrix: Any
    offset: Array
    low: Array
    high: Array
    lines: Array
    chances: Array


class Screened(NamedTuple):
    """Sums over all the rows, and the rows that were drawn."""

    cost: float
    constant: float
    #: The lines add up to tilt @ x + level.
    tilt: Array
    level: float
    #: The sums of the magnitudes of each column and of the offsets, weighted by the boxes' widths.
    forces: Array
    offsets: float
    rows: int
    drawn: list[Drawn]

    def merged(self, other: "Screened") -> "Screened":
        return Screened(*(a + b for a, b in zip(self, other, strict=True)))  # type: ignore[operator]


class View(NamedTuple):
    """How each row stands at the point `x`."""

    x: Array
    forces: Array
    #: Earlier changes of the point, scaled. Rows with leverage give themselves away in them.
    moves: tuple[Array, ...]
    #: A row is tied with its kink if it is within this, times its reach.
    blur: float
    #: The slope of a tied row is its box's width times row @ lean / reach, clipped to the box.
    lean: Array

    def reach(self, rows: Tiled) -> Array:
        """How far a typical change of the point moves each row. Rows of rare features move most."""
        reach = _reach(rows, self.forces)
        for move in self.moves:
            reach = np.fmax(reach, abs(rows.apply(move)))
        return np.maximum(reach, 1e-300)

    def distances(self, u: Array, reach: Array) -> Array:
        """From the kinks: zero for the rows that are tied."""
        distances = abs(u) / reach
        return np.where(distances <= self.blur, 0.0, distances)

    def lines(self, block: KinkedRows, u: Array, reach: Array, tied: Array) -> Array:
        lines = np.where(u > 0, block.high, block.low)
        if tied.any():
            leaning = (block.high - block.low) * block.rows.apply(self.lean) / reach
            lines[tied] = np.clip(leaning, block.low, block.high)[tied]
        return lines


def _reach(rows: Tiled, forces: Array) -> Array:
    """Weighted by the boxes' widths, these add up to one over the rows that gave the `forces`."""
    units = 1 / np.where(forces > 0, forces * np.count_nonzero(forces), np.inf)
    return rows.magnitudes(units, np.zeros(rows.shape[0]))[0]


class Odds(NamedTuple):
    """Certainty within `limit` of a kink, then chances that fall as a power of the distance."""

    limit: float
    decay: float
    #: Tied rows can be most of the data, so their chance is this factor on their importance.
    for_ties: float
    budget: float

    def chances(self, distances: Array, importance: Array) -> Array:
        near = np.where(distances > 0, (self.limit / distances) ** self.decay, 0.0)
        factors = np.where(distances > 0, _ANYWHERE * self.budget, self.for_ties)
        return np.minimum(np.maximum(near, factors * importance), 1.0) * (importance > 0)


@dataclass(frozen=True)
class FirstDraw:
    """A sample at this rate. Every line is zero."""

    rate: float

    def __call__(self, index: int, block: KinkedRows) -> Screened:
        (count, width), weights = block.rows.shape, block.high - block.low
        forces = block.rows.magnitudes(np.zeros(width), weights)[1]
        budget = max(self.rate * count, _FROM_EACH_BLOCK)
        chances = np.minimum(budget * weights * _reach(block.rows, forces), 1.0)
        drawn = _drawn(block, np.zeros(count), chances, [abs(index), 0])
        offsets = float(weights @ abs(block.offset))
        return Screened(np.nan, block.constant, np.zeros(width), 0.0, forces, offsets, count, drawn)


@dataclass(frozen=True)
class Screen:
    view: View
    odds: Odds
    seed: int

    def __call__(self, index: int, block: KinkedRows) -> Screened:
        rows, offset, low, high, constant = block
        with np.errstate(all="ignore"):
            u, reach = rows.apply(self.view.x) + offset, self.view.reach(rows)
            distances = self.view.distances(u, reach)
            lines = self.view.lines(block, u, reach, distances == 0)
            chances = self.odds.chances(distances, (high - low) * reach)
            # The odds were set on a sample, which may have missed a crowd.
            chances *= min(1.0, 3 * self.odds.budget / (chances.sum() or 1.0))
            drawn = _drawn(block, lines, chances, [abs(index), self.seed])
            cost, tilt = float(np.where(u > 0, high, low) @ u), rows.adjoint(lines)
            return Screened(cost, constant, tilt, float(lines @ offset), 0 * tilt, 0.0, 0, drawn)


@dataclass(frozen=True)
class Rise:
    """The slope of the rows' cost far along a ray, and the size of its terms."""

    ray: Array

    def __call__(self, index: int, block: KinkedRows) -> Array:
        rows, _, low, high, _ = block
        u, sizes = rows.apply(self.ray), rows.magnitudes(abs(self.ray), np.zeros(rows.shape[0]))[0]
        return np.array([np.where(u > 0, high, low) @ u, (high - low) @ sizes])


def _drawn(block: KinkedRows, lines: Array, chances: Array, seed: list[int]) -> list[Drawn]:
    rows, offset, low, high, _ = block
    if not chances.any():  # A problem needs some row, and this one costs nothing.
        nothing = np.zeros((1, rows.shape[1]))
        return [Drawn(nothing, *np.array([[1.0], [-1.0], [0.0], [0.0], [1.0]]))]
    drawn = np.random.default_rng(seed).random(len(chances)) < chances
    drawn[chances.argmax()] |= not drawn.any()
    index = np.flatnonzero(drawn)
    is_dense = all(isinstance(tile.matrix, Dense) for band in rows.bands for tile in band)
    matrix = (rows.dense_rows if is_dense else rows.sparse_rows)(index, np.ones(len(index)))
    return [Drawn(matrix, *(each[index] for each in (offset, low, high, lines, chances)))]


def joined(parts: list[Drawn]) -> Drawn:
    """Its matrix is a `Tiled`."""
    matrices, *numbers = zip(*parts, strict=True)
    matrix = one_above_another(list(matrices))
    rows = Tiled([[Tile(1.0, matrix, np.arange(matrix.shape[1]))]], matrix.shape[1])
    return Drawn(rows, *map(np.concatenate, numbers))


@dataclass(frozen=True)
class Reduced(Piecewise):
    """Its linear term is a sum over many rows, and carries their rounding error `slack`."""

    slack: Array | float = 0.0

    def _forgiven(self, x: Array, gradient: Array, slack: Array) -> Array:
        slack, penalty = slack + self.slack, self.penalty
        gradient = super()._forgiven(x, gradient, slack)
        # Scaling the duals leaves the lines as they are, so it cannot mend the least excess.
        inside = np.clip(gradient, -penalty.linear - penalty.l1, penalty.l1 - penalty.linear)
        return np.where(abs(inside - gradient) <= slack, inside, gradient)


def reduced(
    rest: Piecewise, first: Screened, screened: Screened, drawn: Drawn, chances: Array | float
) -> Reduced:
    """All the lines, and what the drawn rows cost beyond theirs, over their `chances`.

    With chances of one it is a bound. With the true ones it has the curvature of the whole.
    """
    terms, penalty = rest.penalty.terms.copy(), rest.penalty
    terms[4] += screened.tilt
    return Reduced(
        Tiled([*drawn.matrix.bands, *rest.rows.bands], len(screened.tilt)),
        np.append(drawn.offset, rest.offset),
        np.append((drawn.low - drawn.lines) / chances, rest.low),
        np.append((drawn.high - drawn.lines) / chances, rest.high),
        Penalty(terms, ridged=penalty.ridged, bounded=penalty.bounded, tilted=True),
        rest.constant + screened.constant + screened.level,
        slack=(ROUNDING + EPSILON * first.rows**0.5) * first.forces,
    )
