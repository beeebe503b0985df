"""A function that can only be called, with the user's derivatives or finite differences."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array
from talweg.derivatives.base import Differentiable, Evaluation
from talweg.derivatives.differences import Line, Slope

#: The most calls, of the function or of its Jacobian, to spend on one written-out Hessian.
_MOST_VALUES, _MOST_JACOBIANS = 15_000, 300
#: How many Jacobians by forward differences may follow a careful one.
_SHORTCUTS = 8
#: A point keeps this many second differences, for Hessians with other weights.
_MOST_KEPT = 2_000_000
#: With no more coordinates than this, it is not worth asking whether second differences are needed.
_FEW = 5
_OUT_OF_RANGE = re.compile(r"^math (range|domain) error$|^\(34, |^expected a \w+ input, got")


class BlackBox(Differentiable):
    """`function(x)` gives `shape[0]` numbers. It is given copies, and none beyond the bounds.

    Optional: `jacobian(x)`, `hessian(x, weights)` and `product(x, weights, direction)`.
    """

    def __init__(
        self,
        function: Callable[[Array], Any],
        shape: tuple[int, int],
        lower: Array,
        upper: Array,
        start: Array,
        jacobian: Callable[[Array], Any] | None = None,
        hessian: Callable[[Array, Array], Any] | None = None,
        product: Callable[[Array, Array, Array], Any] | None = None,
    ) -> None:
        self.function, self.shape, self.start = function, shape, start
        self.lower, self.upper = lower, upper
        self.jacobian, self.hessian, self.product = jacobian, hessian, product
        self.precision = 1e-11 if jacobian is None else 16 * EPSILON
        # These are hints from the last differences, so threads may overwrite each other's.
        self.steps, self.terms = np.zeros(shape[1]), np.zeros(shape[0])
        self.places, self.previous, self.shortcuts = start.astype(float), start, 0
        self._calls = 0

    def calls(self) -> int:
        return self._calls

    def call(self, x: Array) -> Array:
        inside = np.minimum(np.maximum(x, self.lower), self.upper)
        if not np.isfinite(inside).all():
            return np.full(self.shape[0], np.nan)
        return self._called(inside, x)

    def _called(self, inside: Array, x: Array) -> Array:
        self._calls += 1
        try:
            return np.array(self.function(inside), float).reshape(self.shape[0])
        except (OverflowError, ValueError) as error:
            # Where NumPy gives infinity or NaN, Python's own arithmetic raises these.
            if not _OUT_OF_RANGE.search(str(error)) or np.array_equal(x, self.start):
                raise
            return np.full(self.shape[0], np.nan)

    def at(self, x: Array) -> Evaluation:
        return _Sample(self, x)

    def values(self, points: Array) -> Array:
        inside = np.minimum(np.maximum(points, self.lower), self.upper)
        values = np.full((len(points), self.shape[0]), np.nan)
        for i in np.flatnonzero(np.isfinite(inside).all(axis=1)).tolist():
            values[i] = self._called(inside[i], points[i])
        return values

    def feels(self, x: Array, coordinates: Array, rows: Array) -> None:
        return None

    def hessian_cost(self) -> float:
        size = self.shape[1]
        if self.hessian is not None:
            return 2.0
        if self.jacobian is not None:
            return 4.0 * size if size <= _MOST_JACOBIANS else np.inf
        return max(size, 30.0) if size**2 <= _MOST_VALUES else np.inf

    def jacobian_holds_at(self, x: Array) -> bool:
        """False if the given Jacobian clearly differs from the values along one mixed direction."""
        typical = np.where(x != 0, abs(x), abs(x).max() or 1.0)
        above, below = np.minimum(self.upper - x, typical), np.minimum(x - self.lower, typical)
        way = np.where(above >= below, above, -below) * (1 + np.sin(np.arange(len(x))) / 2) / 1.5
        point = self.at(x)
        line = Line(lambda length: self.call(x + length * way), point.value, 1.0, 1.0, 2.0, 0.0)
        found, jacobian = line.slope(), point.jacobian()
        if found.reach < 30:
            return True
        allowed = 1e-5 * (abs(jacobian) @ abs(way) + abs(found.second))
        allowed += 30 * found.roughness / found.step
        return not (abs(jacobian @ way - found.first) > allowed).any()

    def slopes(
        self, function: Callable[[Array], Array], x: Array, value: Array
    ) -> dict[int, Slope]:
        """Differences of `function` along each coordinate that is free to move."""
        slopes, nearby = {}, abs(x - self.places) <= 1e4 * self.steps
        for i in np.flatnonzero(self.lower < self.upper).tolist():

            def along(offset: float, i: int = i) -> Array:
                moved = x.copy()
                moved[i] += offset
                return function(moved)

            numbers = x[i], self.lower[i], self.upper[i], self.steps[i] * nearby[i]
            slopes[i] = slope = Line(along, value, *map(float, numbers)).slope()
            if slope.reach >= 4:
                self.steps[i], self.places[i] = slope.step, x[i]
        return slopes


class _Sample(Evaluation):
    def __init__(self, box: BlackBox, x: Array) -> None:
        self.box, self.x, self.value = box, x, box.call(x)
        #: The size of the terms behind the value: as last seen, until differences are taken here.
        self.terms = box.terms
        self._mixed: dict[int, Array] = {}

    @cached_property
    def _slopes(self) -> dict[int, Slope]:
        slopes = self.box.slopes(self.box.call, self.x, self.value)
        terms, sizes = np.zeros(len(self.value)), np.maximum(abs(self.x), abs(self.box.start))
        for i, slope in slopes.items():
            # The value may be a small difference of terms as large as its change over this length.
            length = slope.step * min(slope.reach, 1e3)
            length = min(length, sizes[i] or length) if slope.noise else length
            terms = np.fmax(terms, abs(slope.first) * length + abs(slope.second) * length * length)
        clean = all(slope.reach >= 200 and not slope.noise for slope in slopes.values())
        self.box.shortcuts = _SHORTCUTS if clean else 0
        self.terms = self.box.terms = terms
        return slopes

    def _given_jacobian(self, x: Array) -> Array:
        box = self.box
        assert box.jacobian is not None
        given = box.jacobian(np.minimum(np.maximum(x, box.lower), box.upper))
        return np.array(given.toarray() if sp.issparse(given) else given, float).reshape(box.shape)

    @cached_property
    def _jacobian(self) -> Array:
        if not np.isfinite(self.value).all():
            return np.full(self.box.shape, np.nan)
        if self.box.jacobian is not None:
            return self._given_jacobian(self.x)
        box = self.box
        previous, box.previous = box.previous, self.x
        # While the point moves in long strides, seven digits of the slope are plenty.
        if (
            box.shortcuts
            and "_slopes" not in vars(self)
            and (abs(self.x - previous) > 8 * box.steps).any()
        ):
            box.shortcuts -= 1
            if (jacobian := self._forward_differences()) is not None:
                return jacobian
        return self._careful_jacobian()

    def _careful_jacobian(self) -> Array:
        jacobian = np.zeros(self.box.shape, order="F")
        for i, slope in self._slopes.items():
            jacobian[:, i] = slope.first
        return jacobian

    def _forward_differences(self) -> Array | None:
        """None unless the steps that served before evidently still do."""
        box, x = self.box, self.x
        free = np.flatnonzero(box.lower < box.upper)
        steps = np.maximum(box.steps / 8192, 1e-12 * abs(x))
        targets = np.maximum(np.where(x + steps <= box.upper, x + steps, x - steps), box.lower)
        changes = np.zeros(box.shape, order="F")
        for i in free.tolist():
            moved = x.copy()
            moved[i] = targets[i]
            changes[:, i] = box.call(moved)
        changes[:, free] -= self.value[:, None]
        if not 1e6 * EPSILON * abs(self.value).max() < abs(changes).max() < np.inf:
            return None
        return changes / np.where(targets != x, targets - x, 1.0)

    def gradient(self, weights: Array) -> Array:
        return weights @ self._jacobian

    def tangent(self, direction: Array) -> Array:
        return self._jacobian @ direction

    def jacobian(self) -> Array:
        return self._jacobian.copy("K")

    def hessian(self, weights: Array) -> Array:
        box, x = self.box, self.x
        hessian = np.zeros((len(x), len(x)))
        if not weights.any():
            return hessian
        if box.hessian is not None:
            given = box.hessian(x.copy(), weights.copy())
            return np.array(
                given
                if isinstance(given, np.ndarray | list) or np.isscalar(given)
                else given @ np.eye(len(x)),
                float,
            ).reshape(hessian.shape)
        if box.product is not None:
            return np.array([*map(self.hessian_product(weights), np.eye(len(x)))])
        if box.jacobian is None:
            return self._second_differences(weights)
        slopes = box.slopes(lambda y: weights @ self._given_jacobian(y), x, self.gradient(weights))
        for i, slope in slopes.items():
            hessian[i] = slope.first
        return (hessian + hessian.T) / 2

    def _second_differences(self, weights: Array) -> Array:
        self._jacobian = self._careful_jacobian()
        hessian, free = np.zeros((len(self.x), len(self.x))), list(self._slopes)
        for done in range(1, 0 if self._is_affine else len(free)):
            if (estimates := self._mixed.get(done)) is None:
                estimates = self._mixed_with_earlier(done)
                if len(free) ** 2 * len(weights) <= _MOST_KEPT:
                    self._mixed[done] = estimates
            first, second = estimates @ weights
            mean = np.where(np.isfinite(second), (first + second) / 2, first)
            hessian[free[done], free[:done]] = np.where(np.isfinite(first), mean, second)
        hessian += hessian.T
        hessian[free, free] = [weights @ slope.second for slope in self._slopes.values()]
        return hessian

    @cached_property
    def _stencils(self) -> tuple[Array, Array, Array]:
        """The free coordinates; and for each side, their offsets and the changes there."""
        slopes = self._slopes.values()
        offsets = np.array([slope.offsets for slope in slopes]).reshape(-1, 2)
        changes = np.array([slope.changes for slope in slopes]).reshape(-1, 2, len(self.value))
        return np.array(list(self._slopes), int), offsets.T, changes.swapaxes(0, 1)

    def _mixed_with_earlier(self, done: int) -> Array:
        """From each side, every row's second derivatives in one coordinate and each before it."""
        free, offsets, changes = self._stencils
        corners = np.tile(self.x, (2, done, 1))
        corners[:, :, free[done]] += offsets[:, done, None]
        corners[:, np.arange(done), free[:done]] += offsets[:, :done]
        values = self.box.values(corners.reshape(-1, len(self.x))).reshape(changes[:, :done].shape)
        mixed = values - self.value - changes[:, done, None] - changes[:, :done]
        return mixed / offsets[:, done, None, None] / offsets[:, :done, None]

    @cached_property
    def _is_affine(self) -> bool:
        """Whether irregular moves of all the coordinates add up, as in a linear constraint."""
        free, offsets, changes = self._stencils
        if len(free) <= _FEW:
            return False
        shares = np.random.default_rng(0).uniform(0.3, 0.9, offsets.shape)
        corners = np.tile(self.x, (2, 1))
        corners[:, free] += shares * offsets
        parts = ((corners - self.x)[:, free] / offsets)[:, :, None] * changes
        errors = abs(self.box.values(corners) - self.value - parts.sum(axis=1))
        # Terms that cancel hide their rounding error, but not more than the slopes' own.
        moves = abs(parts).sum(axis=1)
        terms = moves + np.minimum(abs(self._jacobian) @ abs(self.x), 1e3 * moves)
        return bool((errors <= 16 * EPSILON * (abs(self.value) + terms)).all())

    def hessian_product(self, weights: Array) -> Callable[[Array], Array]:
        box, x, product = self.box, self.x, self.box.product
        if product is not None:
            return lambda way: np.array(product(x.copy(), weights.copy(), way.copy()), float)
        if box.hessian is not None:
            given = box.hessian(x.copy(), weights.copy())
            return lambda way: np.asarray(given @ way, float).ravel()
        if box.jacobian is None:
            self._jacobian = self._careful_jacobian()
        gradient = self._gradient_at(x, weights)
        typical = np.maximum(abs(x), np.minimum(abs(box.start), np.median(abs(x))))
        reach = box.steps / 30 if box.jacobian is None else 1e-7 * typical
        reach = np.where(reach > 0, reach, reach.max() or 1e-7)
        reach = np.minimum(reach, (box.upper - box.lower) / 2)

        def times(way: Array) -> Array:
            way = way * (reach > 0)
            if not way.any():
                return np.zeros(len(x))
            length = float((reach * abs(way)).sum() / (way @ way))
            length = min(length, 100 * (reach[way != 0] / abs(way[way != 0])).min())
            fits = (box.lower <= x + length * way) & (x + length * way <= box.upper)
            image = np.zeros(len(x))
            for signed, part in ((length, way * fits), (-length, way * ~fits)):
                if part.any():
                    image += (self._gradient_at(x + signed * part, weights) - gradient) / signed
            return image

        return times

    def _gradient_at(self, x: Array, weights: Array) -> Array:
        if self.box.jacobian is not None:
            return weights @ self._given_jacobian(x)
        # The same stencils at every point, so that their errors cancel.
        gradient = np.zeros(len(x))
        for i, slope in self._slopes.items():
            ends = np.array([x, x])
            ends[:, i] += slope.offsets
            rise = self.box.call(ends[0]) - self.box.call(ends[1])
            gradient[i] = weights @ rise / (slope.offsets[0] - slope.offsets[1])
        return gradient

    def hessian_diagonal(self, weights: Array) -> Array | None:
        if self.box.jacobian is not None:
            return None
        diagonal = np.zeros(len(self.x))
        diagonal[list(self._slopes)] = [weights @ slope.second for slope in self._slopes.values()]
        return diagonal

    def magnitudes(self) -> Array:
        if self.box.jacobian is not None and "_jacobian" in vars(self):
            return abs(self.value) + np.nan_to_num(abs(self._jacobian) @ abs(self.x), posinf=0.0)
        return abs(self.value) + self.terms

    def kink(self) -> str:
        if self.box.jacobian is not None:
            return ""
        sizes = np.maximum(abs(self.x), abs(self.box.start))
        scale = abs(self.value).max() + max(
            (abs(slope.second).max() * sizes[i] ** 2 for i, slope in self._slopes.items()),
            default=0,
        )
        rough = any(slope.kinked or slope.noise > 1e-4 * scale for slope in self._slopes.values())
        return "the function, or in its noise" if rough else ""
