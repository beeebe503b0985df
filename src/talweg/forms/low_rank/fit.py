"""The rows of a low-rank model: u = reader(matrix) + effects @ z + offset, in blocks with costs.

The effects z are every unknown outside the matrix. They are free: their penalties are rows too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array, spread
from talweg.forms.low_rank.costs import Boxed, Cost, Curved
from talweg.linear.low_rank import LowRank, Reader, reciprocal
from talweg.results.certificate import ROUNDING


class Point(NamedTuple):
    matrix: LowRank | Array
    effects: Array


class Limits(NamedTuple):
    """Bounds on some distinct entries of the matrix. Rows state them too."""

    places: Array
    lower: Array
    upper: Array


@dataclass(frozen=True, eq=False)
class Fit:
    reader: Reader
    #: A sparse array, perhaps with no columns.
    effects: Any
    offset: Array
    blocks: list[tuple[slice, Cost]]
    constant: float = 0.0
    limits: Limits | None = None

    def parts(self, *vectors: Array) -> Iterator[Any]:
        """Each block's cost, followed by its part of each vector."""
        for span, cost in self.blocks:
            yield cost, *(vector[span] for vector in vectors)

    def rows(self, point: Point) -> Array:
        rows = self.reader.apply(point.matrix) + self.offset
        return rows + self.effects @ point.effects if len(point.effects) else rows

    def origin(self) -> Point:
        return Point(LowRank.zero(self.reader.shape), np.zeros(self.effects.shape[1]))

    def clipped(self, matrix: Array) -> Array:
        if self.limits is not None:
            places, lower, upper = self.limits
            matrix = matrix.copy()
            matrix.put(places, np.clip(matrix.take(places), lower, upper))
        return matrix

    def value(self, u: Array) -> float:
        return self.constant + float(sum(cost.value(part) for cost, part in self.parts(u)))

    def slopes(self, u: Array) -> Array:
        return np.concatenate([cost.slopes(part) for cost, part in self.parts(u)])

    def excess(self, u: Array) -> Array:
        return np.concatenate([cost.excess(part) for cost, part in self.parts(u)])

    def dual_step(self, y: Array, u: Array, stiffness: Array) -> Array:
        return np.concatenate([cost.dual_step(*own) for cost, *own in self.parts(y, u, stiffness)])

    def dual_value(self, y: Array) -> float:
        conjugate = float(sum(cost.conjugate(part) for cost, part in self.parts(y)))
        return self.constant + float(y @ self.offset) - conjugate

    def sizes(self, u: Array) -> Array:
        return abs(u - self.offset) + abs(self.offset)

    def violation(self, u: Array) -> float:
        return float(max(cost.violation(*own) for cost, *own in self.parts(u, self.sizes(u))))

    def rounding(self, u: Array, y: Array) -> float:
        """The error in the value at u, or the dual value at y; at a perfect fit, what is left."""
        errors = ROUNDING * self.sizes(u)
        # An entry of a product of factors is only as accurate as a typical one.
        floors = errors + errors.mean()
        left = sum(cost.value(part) for cost, part in self.parts(floors) if type(cost) is Boxed)
        return float(abs(y) @ errors + left + ROUNDING * abs(self.constant))

    @cached_property
    def box(self) -> tuple[Array, Array]:
        ends = [
            [spread(cost.low, len(u)), spread(cost.high, len(u))]
            for cost, u in self.parts(self.offset)
        ]
        low, high = np.hstack(ends)
        return low, high

    @cached_property
    def kinks(self) -> Array:
        """Which rows are zero wherever their duals are inside the box."""
        sharp = [
            np.full(len(u), type(cost) is Boxed and cost.softness is None)
            for cost, u in self.parts(self.offset)
        ]
        return np.concatenate(sharp)

    def recession(self) -> Array:
        """A move of each effect that alone lowers its rows' costs for ever, by at least 1 a row."""
        moves = np.zeros(self.effects.shape[1])
        recedes = [isinstance(cost, Curved) and cost.loss.recedes for _, cost in self.blocks]
        if not len(moves) or not any(recedes):
            return moves
        (low, high), entries = self.box, self.effects.tocoo()
        fades = np.repeat(recedes, [span.stop - span.start for span, _ in self.blocks])
        used = entries.data != 0
        rows, columns, values = entries.row[used], entries.col[used], entries.data[used]
        least = np.full(len(moves), np.inf)
        np.minimum.at(least, columns, abs(values))
        for sign in (1.0, -1.0):
            final_slopes = np.where(sign * values > 0, high[rows], low[rows])
            resisted = np.bincount(columns, (final_slopes != 0) | ~fades[rows], len(moves))
            moves += sign * (resisted == 0) / least
        return moves

    def balanced(self, y: Array, freedom: Array) -> Array:
        """Duals near y on which the effects have no pull; zero if none are found in the box.

        Each row moves in proportion to its `freedom`, and to its distance from the box's ends.
        """
        if not self.effects.shape[1]:
            return y
        from scipy.sparse.linalg import lsqr

        (low, high), effects = self.box, self.effects
        typical = np.sqrt(freedom * np.mean(y * y * reciprocal(freedom)))
        room = np.minimum(np.minimum(y - low, high - y), typical) * reciprocal(typical)
        roots = np.sqrt(freedom * room)
        weighted = effects.multiply(roots[:, None]).tocsr()
        units = reciprocal(np.sqrt(weighted.power(2).sum(axis=0)))
        system = weighted.multiply(units).T.tocsr()
        allowed = ROUNDING * (abs(effects).T @ (abs(y) + typical))
        for _ in range(4):
            pull = effects.T @ y
            if (abs(pull) <= allowed).all():
                return y
            # The part of the pull that rounding put outside the range cannot be removed.
            size = np.linalg.norm(units * pull) or 1.0
            move = lsqr(system, units * pull / size, atol=1e-8, btol=1e-8, iter_lim=300)[0]
            y = np.clip(y - size * roots * move, low, high)
        return np.zeros(len(y))
