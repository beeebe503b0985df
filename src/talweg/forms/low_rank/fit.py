"""The rows of a low-rank model: u = reader(matrix) + effects @ z + offset, in blocks with costs.

The effects z are every unknown outside the matrix. They are free: their penalties are rows too.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array, as_dense, spread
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

    def centred(self, freedom: Array) -> Point:
        """The zero matrix, with the effects that take most out of the offset."""
        matrix, effects = self.origin()
        if len(effects) and self.offset.any():
            # A likelihood's best rows are not at zero, so only the others are centred.
            roots = np.sqrt(freedom * self._marked(lambda cost: not isinstance(cost, Curved)))
            system, units = self._equilibrated(roots)
            effects = units * _least_squares(system, -roots * self.offset)
        return Point(matrix, effects)

    def _equilibrated(self, roots: Array) -> tuple[Any, Array]:
        """The effects with weighted rows and unit columns, and the factors on those columns."""
        weighted = self.effects.multiply(roots[:, None]).tocsr()
        units = reciprocal(np.sqrt(weighted.power(2).sum(axis=0)))
        return weighted.multiply(units).tocsr(), units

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

    def violation(self, point: Point, u: Array) -> float:
        """The worst, relative to the sizes of each row's terms."""
        if not self.excess(u).any():
            return 0.0
        sizes = self.reader.magnitudes(as_dense(point.matrix)) + abs(self.offset)
        sizes += abs(self.effects) @ abs(point.effects)
        return float(max(cost.violation(*own) for cost, *own in self.parts(u, sizes)))

    def rounding(self, u: Array, y: Array) -> float:
        """The error in the value at u, or the dual value at y; at a perfect fit, what is left."""
        errors = ROUNDING * self.sizes(u)
        # An entry of a product of factors is only as accurate as a typical one.
        lengths = self._row_lengths
        floors = errors + lengths * np.mean(errors * reciprocal(lengths))
        left = sum(cost.value(part) for cost, part in self.parts(floors) if type(cost) is Boxed)
        return float(abs(y) @ errors + left + ROUNDING * abs(self.constant))

    @cached_property
    def _row_lengths(self) -> Array:
        return np.sqrt(self.reader.loads())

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
        return self._marked(lambda cost: type(cost) is Boxed and cost.softness is None)

    def _marked(self, test: Callable[[Cost], bool]) -> Array:
        """Whether each row's cost passes the test."""
        return np.concatenate([np.full(len(u), test(cost)) for cost, u in self.parts(self.offset)])

    def recession(self) -> Array:
        """A move of each effect that alone lowers its rows' costs for ever, by at least 1 a row."""
        moves = np.zeros(self.effects.shape[1])
        fades = self._marked(lambda cost: isinstance(cost, Curved) and cost.loss.recedes)
        if not len(moves) or not fades.any():
            return moves
        (low, high), entries = self.box, self.effects.tocoo()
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
        (low, high), effects = self.box, self.effects
        typical = np.sqrt(freedom * np.mean(y * y * reciprocal(freedom)))
        room = np.minimum(np.minimum(y - low, high - y), typical) * reciprocal(typical)
        roots = np.sqrt(freedom * room)
        system, units = self._equilibrated(roots)
        allowed = ROUNDING * (abs(effects).T @ (abs(y) + typical))
        for _ in range(4):
            pull = effects.T @ y
            if (abs(pull) <= allowed).all():
                return y
            y = np.clip(y - roots * _least_squares(system.T, units * pull), low, high)
        return np.zeros(len(y))


def _least_squares(system: Any, target: Array) -> Array:
    from scipy.sparse.linalg import lsqr

    size = np.linalg.norm(target) or 1.0
    return np.asarray(size * lsqr(system, target / size, atol=1e-9, btol=1e-9, iter_lim=300)[0])
