"""Sums of absolute or pinball losses of nonlinear residuals, and their largest magnitude.

Either objective is the most that duals @ residuals can be, over a box or an L1 ball of duals. So
any such duals give a smooth function that lies below it, and a minimum of that function at a point
where the two touch is a minimum of the objective.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import scipy.linalg as la

from talweg.arrays import Array, as_dense
from talweg.derivatives.base import Differentiable, Evaluation
from talweg.forms.piecewise import Peak, Piecewise
from talweg.functions.penalty import Penalty
from talweg.linear.matrices import Dense
from talweg.linear.tiles import Tile, Tiled

#: A dual is inside its set if it is this share of the set's width from the edge.
_INSIDE = 1e-7


class Deviations(ABC):
    """Minimise `total` of the `rows`, within `limits`: the lower and upper bounds."""

    def __init__(self, rows: Differentiable, limits: Array, constant: float) -> None:
        self.rows, self.limits, self.constant = rows, limits, constant

    @abstractmethod
    def total(self, residuals: Array) -> float: ...

    @abstractmethod
    def linearised(self, columns: Array, residuals: Array, room: Array) -> Piecewise:
        """The problem of the best step between the two rows of `room`."""

    @abstractmethod
    def duals(self, of_linearised: Array) -> Array:
        """One for each residual."""

    @abstractmethod
    def slack(self, duals: Array) -> Array:
        """How far inside its set each dual is, as a share of the width."""

    @abstractmethod
    def ties(self, duals: Array, columns: Array) -> tuple[Array, Array]:
        """The rows at the kink, and independent combinations of them that are zero along it."""

    def inside(self, duals: Array) -> Array:
        return np.flatnonzero(self.slack(duals) > _INSIDE)


class Absolute(Deviations):
    """The sum of max(low * residual, high * residual), where low < 0 < high."""

    def __init__(
        self, rows: Differentiable, limits: Array, low: Array, high: Array, constant: float = 0.0
    ) -> None:
        super().__init__(rows, limits, constant)
        self.low, self.high = low, high

    def total(self, residuals: Array) -> float:
        return float(np.maximum(self.low * residuals, self.high * residuals).sum())

    def linearised(self, columns: Array, residuals: Array, room: Array) -> Piecewise:
        width = columns.shape[1]
        rows = Tiled([[Tile(1.0, Dense(columns), np.arange(width))]], width)
        return Piecewise(rows, residuals, self.low, self.high, _box(room, np.zeros(width)))

    def duals(self, of_linearised: Array) -> Array:
        return of_linearised

    def slack(self, duals: Array) -> Array:
        return np.minimum(duals - self.low, self.high - duals) / (self.high - self.low)

    def ties(self, duals: Array, columns: Array) -> tuple[Array, Array]:
        inside = self.inside(duals)
        index = inside[_independent(columns[inside] * self.slack(duals)[inside, None])]
        return np.sort(index), np.eye(len(index))


class Largest(Deviations):
    """The largest magnitude of a residual."""

    def total(self, residuals: Array) -> float:
        return float(abs(residuals).max())

    def linearised(self, columns: Array, residuals: Array, room: Array) -> Piecewise:
        count, width = columns.shape
        level = Tile(-1.0, Dense(np.ones((count, 1))), np.array([width]))
        sides = [[Tile(sign, Dense(columns), np.arange(width)), level] for sign in (1.0, -1.0)]
        return Piecewise(
            Tiled(sides, width + 1),
            np.concatenate([residuals, -residuals]),
            np.zeros(2 * count),
            np.full(2 * count, np.inf),
            _box(np.column_stack([room, (-np.inf, np.inf)]), np.eye(width + 1)[width]),
            peaks=(Peak(width, slice(0, 2 * count), 0.0),),
        )

    def duals(self, of_linearised: Array) -> Array:
        duals = np.subtract(*of_linearised.reshape(2, -1))
        return duals / (abs(duals).sum() or 1.0)

    def slack(self, duals: Array) -> Array:
        return abs(duals) * (abs(duals).sum() <= 1 + 1e-9)

    def ties(self, duals: Array, columns: Array) -> tuple[Array, Array]:
        inside = self.inside(duals)
        if len(inside) < 2:
            return inside, np.zeros((0, len(inside)))
        inside = inside[np.argsort(-abs(duals[inside]))]
        signed = np.sign(duals[inside, None]) * columns[inside]
        index = inside[np.append(0, 1 + _independent(signed[1:] - signed[0]))]
        differences = np.eye(len(index))[1:] - np.eye(1, len(index))
        return index, differences * np.sign(duals[index])


def _box(room: Array, linear: Array) -> Penalty:
    terms = np.vstack([np.zeros((2, len(linear))), room, linear])
    return Penalty(terms, ridged=False, bounded=True, tilted=bool(linear.any()))


def _independent(rows: Array) -> Array:
    """The positions of a largest independent set of rows."""
    if not rows.size:
        return np.zeros(0, np.intp)
    lengths = np.linalg.norm(rows, axis=0)
    factor, order = la.qr((rows / np.where(lengths > 0, lengths, 1.0)).T, mode="r", pivoting=True)
    return order[: np.count_nonzero(abs(factor.diagonal()) > 1e-13)]


class Minorant(Differentiable):
    """Row 0 is duals @ residuals. The later rows are ties @ residuals[index]."""

    def __init__(self, rows: Differentiable, duals: Array, index: Array, ties: Array) -> None:
        self.rows, self.duals, self.index, self.ties = rows, duals, index, ties
        self.shape, self.precision = (1 + len(ties), rows.shape[1]), rows.precision

    def at(self, x: Array) -> "MinorantAt":
        return MinorantAt(self, self.rows.at(x))

    def combined(self, values: Array) -> Array:
        return np.concatenate([[self.duals @ values], self.ties @ values[self.index]])

    def spread(self, weights: Array) -> Array:
        """The residuals' weights in weights @ rows."""
        spread = weights[0] * self.duals
        spread[self.index] += weights[1:] @ self.ties
        return spread

    def hessian_cost(self) -> float:
        return self.rows.hessian_cost()


class MinorantAt(Evaluation):
    def __init__(self, minorant: Minorant, rows: Evaluation) -> None:
        self.minorant, self.rows, self.x = minorant, rows, rows.x
        self.value = minorant.combined(rows.value)

    def gradient(self, weights: Array) -> Array:
        return self.rows.gradient(self.minorant.spread(weights))

    def tangent(self, direction: Array) -> Array:
        return self.minorant.combined(self.rows.tangent(direction))

    def jacobian(self) -> Array:
        return self.minorant.combined(as_dense(self.rows.jacobian()))

    def hessian(self, weights: Array) -> Array:
        return as_dense(self.rows.hessian(self.minorant.spread(weights)))

    def hessian_product(self, weights: Array) -> Callable[[Array], Array]:
        return self.rows.hessian_product(self.minorant.spread(weights))

    def magnitudes(self) -> Array:
        minorant, terms = self.minorant, self.rows.magnitudes()
        return np.append(abs(minorant.duals) @ terms, abs(minorant.ties) @ terms[minorant.index])

    def kink(self) -> str:
        return self.rows.kink()
