"""A sum of squares and robust losses of nonlinear residuals, within bounds."""

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array, PerEntry
from talweg.derivatives.base import Differentiable, Evaluation
from talweg.forms.smooth import Smooth
from talweg.functions.robust import RobustLoss
from talweg.linear.gram_pattern import GramPattern
from talweg.linear.matrices import Dense

#: Under this many entries, a Gram matrix is one product; above, blocks are shared among threads.
_ONE_PRODUCT = 2**16
_NEARBY, _CLEAR = 1e-6, 1e-9
_FEW_COORDINATES, _WIDEST_SMALL = 30, 400


class RobustRows(NamedTuple):
    """Residuals that cost weights * scale**2 * loss(residual / scale)."""

    rows: slice
    loss: RobustLoss
    weights: PerEntry
    scale: PerEntry = 1.0


class Residuals(Differentiable):
    """Minimise the sum of the squares of `rows`, but for the `robust` ones, which come last.

    As a `Differentiable` it is that sum, in one row. `limits` holds the lower and upper bounds.
    If there are `l1` weights, l1 @ abs(x) is added.
    """

    def __init__(
        self,
        rows: Differentiable,
        limits: Array,
        robust: tuple[RobustRows, ...] = (),
        report: Callable[[float], float] = float,
        l1: Array | None = None,
    ) -> None:
        self.rows, self.limits, self.robust, self.l1 = rows, limits, robust, l1
        #: Half the gradient of the L1 term, where `limits` keep it from its kinks.
        self.tilt: PerEntry = 0.0
        #: The user's objective, which is an increasing function of the sum.
        self.report = report
        self.shape = (1, rows.shape[1])
        self.precision, self.is_dear = rows.precision, rows.is_dear
        self.bounded = bool(np.isfinite(limits).any())
        #: Known once there has been a sparse Jacobian.
        self.pattern: GramPattern | None = None
        self._sizes: tuple[Array, Array] | None = None

    def smooth(self) -> Smooth:
        return Smooth(self, np.zeros(0, bool), *self.limits)

    def around(self, point: "Misfit") -> "Residuals":
        """The same problem on the point's orthant, where an L1 term is linear.

        A coordinate at zero is given the side to which the losses pull it. The sum rises on the
        other side, so a minimum on the orthant is one of the whole problem.
        """
        if self.l1 is None:
            return self
        lower, upper = self.limits
        upward = (lower == 0) | ((point.linear.slope < 0) & (upper > 0))
        positive, kinked = np.where(point.x == 0, upward, point.x > 0), self.l1 > 0
        part = copy.copy(self)
        part.limits, part.bounded = self.limits.copy(), True
        part.limits[0, kinked & positive & (lower < 0)] = 0.0
        part.limits[1, kinked & ~positive & (upper > 0)] = 0.0
        part.tilt = np.where(positive, 0.5, -0.5) * self.l1
        return part

    def at(self, x: Array) -> "Misfit":
        return Misfit(self, x)

    def feels(self, x: Array, coordinates: Array, rows: Array) -> bool | None:
        return self.rows.feels(x, coordinates, np.arange(self.rows.shape[0]))

    def term_sizes(self, rows: Evaluation) -> Array:
        """The residuals' magnitudes. They are only a scale, so those of a point nearby serve."""
        known = self._sizes
        if known is None or np.count_nonzero(abs(rows.x - known[0]) > _NEARBY * abs(rows.x)):
            self._sizes = known = rows.x, rows.magnitudes()
        return known[1]

    def may_hide(self, point: "Misfit", fall: float) -> bool:
        """False if the latest magnitudes put `fall` far above rounding, which spares a pass."""
        if self._sizes is None:
            return True
        return not fall > _CLEAR * (point.total + abs(point.pulls).dot(self._sizes[1]))

    def hessian_cost(self) -> float:
        return self.rows.hessian_cost()

    @cached_property
    def has_hessian(self) -> bool:
        """Whether second derivatives are worth writing out."""
        return self.shape[1] <= _FEW_COORDINATES or self.hessian_cost() < np.inf

    def hessian_entries(self) -> float:
        full = float(self.shape[1]) ** 2
        return full if self.pattern is None else min(self.pattern.work, full)


class Misfit(Evaluation):
    """The sum at one point."""

    def __init__(self, form: Residuals, x: Array) -> None:
        self.form, self.x = form, x
        self.rows = form.rows.at(x)
        self.residuals = residuals = self.rows.value
        squared = residuals[: form.robust[0].rows.start] if form.robust else residuals
        self.total = float(squared.dot(squared))
        for rows, loss, weights, scale in form.robust:
            self.total += float(np.sum(weights * scale**2 * loss.value(residuals[rows] / scale)))
        if form.l1 is not None:
            self.total += float(form.l1.dot(abs(x)))
        self.value = np.array([self.total])

    def _by_row(self, read: Callable[[RobustLoss, Array], Array]) -> Array | None:
        """Something of each row's loss, times its weight; one for a square, or None if all are."""
        if not self.form.robust:
            return None
        numbers = np.ones(len(self.residuals))
        for rows, loss, weights, scale in self.form.robust:
            numbers[rows] = weights * read(loss, self.residuals[rows] / scale)
        return numbers

    @cached_property
    def weights(self) -> Array | None:
        """Those of the least squares that have this point's gradient; None if all are one."""
        return self._by_row(lambda loss, residuals: loss.weight(residuals))

    @cached_property
    def pulls(self) -> Array:
        """Half the derivative with respect to each residual."""
        return self.weights * self.residuals if self.form.robust else self.residuals

    @cached_property
    def linear(self) -> "Linearised":
        return Linearised(self)

    @cached_property
    def _bends(self) -> Array | None:
        return self._by_row(lambda loss, residuals: loss.bend(residuals))

    @cached_property
    def curvature(self) -> Any:
        """Half the exact Hessian."""
        linear = self.linear
        outer = linear.gram if self._bends is None else linear.weighted_gram(self._bends)
        return outer + self.rows.hessian(self.pulls)

    @cached_property
    def terms(self) -> float:
        """The size of what adds up to the sum, the residuals' own terms included."""
        return self.total + 2 * float(abs(self.pulls).dot(self.form.term_sizes(self.rows)))

    def gradient(self, weights: Array) -> Array:
        if "linear" not in vars(self):
            slope = self.rows.gradient(self.pulls)
        elif (walls := self.linear.walls) is None:
            slope = self.linear.slope
        else:  # Infinite slopes of both signs add up to nothing. Just inside, they have a sum.
            inward = np.where(self.x == self.form.limits[0], 1.0, -1.0)
            inside = self.form.at(self.x + walls * inward * (1e-14 * abs(self.x) + 1e-150))
            slope = np.where(walls, np.inf * inside.gradient(np.ones(1)), self.linear.slope)
        return 2 * weights[0] * (slope + self.form.tilt)

    def tangent(self, direction: Array) -> Array:
        return self.jacobian() @ direction

    def jacobian(self) -> Array:
        return self.gradient(np.ones(1))[None]

    def hessian(self, weights: Array) -> Any:
        return 2 * weights[0] * self.curvature

    def hessian_product(self, weights: Array) -> Callable[[Array], Array]:
        linear, bends = self.linear, self._bends
        inner = self.rows.hessian_product(self.pulls)

        def product(direction: Array) -> Array:
            change = linear.columns @ direction
            outer = linear.adjoint(change if bends is None else bends * change)
            return 2 * weights[0] * (outer + inner(direction))

        return product

    def magnitudes(self) -> Array:
        return np.array([self.terms])

    def kink(self) -> str:
        return self.rows.kink()


class Linearised:
    """The weighted linear least-squares problem that has a point's gradient."""

    def __init__(self, point: Misfit) -> None:
        form = point.form
        self.columns = columns = point.rows.jacobian()
        if form.pattern is None and not isinstance(columns, np.ndarray):
            form.pattern = GramPattern(columns)
        self.pattern = form.pattern
        self.weights = point.weights if form.robust else None
        #: Whether the Gram matrix is sparse, or may not be worth forming.
        self.is_large = self.pattern is not None or columns.shape[1] > _WIDEST_SMALL
        #: The diagonal of the Gram matrix.
        self.squares = self._squares()
        #: Coordinates at a bound where a residual is infinitely steep, as a root is at zero. They
        #: are given no slope here, and so stay where they are.
        self.walls: Array | None = None
        if form.bounded and not math.isfinite(self.squares.sum()):
            self._drop((point.x == form.limits).any(axis=0) & ~np.isfinite(self.squares))
        #: Half the gradient of the losses.
        self.slope = self.adjoint(point.pulls if form.robust else point.residuals)

    def _squares(self) -> Array:
        columns, weights = self.columns, self.weights
        if self.pattern is not None:
            return self.pattern.diagonal(columns, weights)
        if self.is_large:
            weights = np.ones(len(columns)) if weights is None else weights
            return np.einsum("ij,ij,i->j", columns, columns, weights)
        self.gram = self.weighted_gram(weights)
        return self.gram.diagonal()

    def _drop(self, walls: Array) -> None:
        if self.pattern is None:
            self.columns[:, walls] = 0.0
        else:
            self.columns.data[walls[self.pattern.columns]] = 0.0
        self.walls, self.squares = walls, self._squares()

    @cached_property
    def gram(self) -> Any:
        return self.weighted_gram(self.weights)

    def adjoint(self, vector: Array) -> Array:
        if self.pattern is None:
            return vector.dot(self.columns)
        return self.pattern.adjoint(self.columns, vector)

    def weighted_gram(self, weights: Array | None) -> Any:
        columns = self.columns
        if self.pattern is not None:
            return self.pattern.gram(columns, weights)
        if columns.size > _ONE_PRODUCT and (weights is None or weights.min() >= 0):
            return Dense(columns).gram(1.0 if weights is None else weights)
        return columns.T.dot(columns) if weights is None else (columns.T * weights).dot(columns)
