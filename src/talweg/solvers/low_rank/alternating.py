"""Fit a matrix of a given rank by turns: each factor, with the effects, while the other is held.

Every loss is replaced by weighted squares that lie above it, so a turn is a least-squares problem.
A ridge on the factors, which is a nuclear norm, starts large and fades: that steers the search
past the poor minima and runaway factors of plain alternating least squares.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.forms.low_rank.costs import Boxed, Cost, Curved
from talweg.forms.low_rank.fit import Fit, Point
from talweg.linear.low_rank import LowRank, Sampling, reciprocal

_MOST_SWEEPS = 400


def _squares_above(cost: Cost, u: Array, blur: float) -> tuple[Array, Array]:
    """The slopes and curvatures of squares that touch the cost at u, its kinks being rounded."""
    if isinstance(cost, Curved):
        return cost.slopes(u), cost.weights * cost.loss.safe_curvature(u)
    if not isinstance(cost, Boxed):
        curvature = cost.high / max(float(np.linalg.norm(u)), blur)
        return curvature * u, np.full(len(u), curvature)
    if cost.softness is not None:
        reach = np.maximum(cost.high, -cost.low)
        return cost.slopes(u), reciprocal(
            np.maximum(cost.softness, abs(u) / np.maximum(reach, 1e-300))
        )
    curvatures = (cost.high - cost.low) / 2 / np.maximum(abs(u), blur)
    return (cost.high + cost.low) / 2 + curvatures * u, curvatures


class Alternation:
    """`weight` is that of a nuclear norm. `report` sees each sweep, and may end the search."""

    def __init__(self, fit: Fit, weight: float, report: Callable[[Point, float], bool]) -> None:
        self.fit, self.weight, self.report = fit, weight, report
        self.random = np.random.default_rng(0)
        self.squared_effects = fit.effects.power(2)
        self.finest = 1e-15 * float(abs(fit.offset).mean()) or 1e-150
        self.blur = self.finest
        #: What each sweep leaves of the extra ridge, and of the width over which kinks are rounded.
        self.fading = 0.7

    def value(self, point: Point, ridge: float | None = None) -> float:
        assert isinstance(point.matrix, LowRank)
        squares = sum(float(np.vdot(factor, factor)) for factor in point.matrix)
        return self.fit.value(self.fit.rows(point)) + (ridge or self.weight) * squares / 2

    def slopes(self, point: Point) -> tuple[Array, Array]:
        u = self.fit.rows(point)
        parts = [_squares_above(cost, part, self.blur) for cost, part in self.fit.parts(u)]
        slopes, curvatures = map(np.concatenate, zip(*parts, strict=True))
        return slopes, curvatures

    def grown(self, point: Point, count: int, tol: float) -> Point:
        """The best found with `count` more directions, begun along the gradient's leading ones."""
        assert isinstance(point.matrix, LowRank)
        self.blur = max(float(np.median(abs(self.fit.rows(point)))), self.finest)
        if not count:
            return self.refined(point, tol)
        slopes, curvatures = self.slopes(point)
        left, values, right = self._leading(self.fit.reader.adjoint(slopes), count)
        move = self.fit.reader.apply(LowRank(left * values, right))
        roots = np.sqrt(values * (values @ values) / (curvatures @ move**2 or 1.0))
        matrix = LowRank(
            np.hstack([point.matrix.left, -left * roots]),
            np.hstack([point.matrix.right, right * roots]),
        )
        return self.refined(Point(matrix, point.effects), tol, values[-1] / 2)

    def _leading(self, matrix: Any, count: int) -> tuple[Array, Array, Array]:
        basis = self.random.standard_normal((matrix.shape[0], count + 5))
        for _ in range(4):
            basis = np.linalg.qr(matrix @ (matrix.T @ basis))[0]
        right, values, turn = np.linalg.svd(matrix.T @ basis, full_matrices=False)
        return basis @ turn[:count].T, values[:count], right[:, :count]

    def refined(self, point: Point, tol: float, extra: float = 0.0) -> Point:
        """Sweep until one gains less than `tol` of what is left to gain."""
        best, least, floor = point, self.value(point), self.fit.dual_value(0 * self.fit.offset)
        last, faint, quiet = least, 1e-3 * extra, 0
        for _ in range(_MOST_SWEEPS):
            for side in (0, 1):
                point = self._turn(point, side, max(self.weight, extra))
            point = _balanced(point)
            if (value := self.value(point)) <= least:
                best, least = point, value
            quiet = 0 if extra > self.weight or last - value > tol * (value - floor) else quiet + 1
            if self.report(point, value) or quiet > (8 if self.fit.kinks.any() else 1):
                break
            last, extra = (
                min(value, last) if quiet else value,
                extra * self.fading * (extra > faint),
            )
            self.blur = max(self.blur * self.fading, self.finest)
        return best

    def _turn(self, point: Point, side: int, ridge: float) -> Point:
        """A few conjugate-gradient steps on the squares, then a step back if the fit got worse."""
        fit, matrix = self.fit, point.matrix
        assert isinstance(matrix, LowRank)
        own, held, cut = matrix[side], matrix[1 - side], matrix[side].size
        slopes, curvatures = self.slopes(point)

        def as_point(flat: Array) -> Point:
            factors = LowRank(flat[:cut].reshape(own.shape), held)
            return Point(factors.transposed() if side else factors, flat[cut:])

        def gradient(rows: Array, flat: Array) -> Array:
            pull = fit.reader.adjoint(rows)
            factor = ((pull.T if side else pull) @ held).ravel() + ridge * flat[:cut]
            return np.concatenate([factor, rows @ fit.effects]) if len(flat) > cut else factor

        def product(flat: Array) -> Array:
            moved = as_point(flat)
            return gradient(
                curvatures * (fit.reader.apply(moved.matrix) + fit.effects @ moved.effects), flat
            )

        inverses = np.linalg.inv(self._blocks(side, held, curvatures, ridge))
        diagonal = reciprocal(curvatures @ self.squared_effects)

        def precondition(flat: Array) -> Array:
            factor = inverses @ flat[:cut].reshape(*own.shape, 1)
            return np.concatenate([factor.ravel(), diagonal * flat[cut:]])

        flat = np.concatenate([own.ravel(), point.effects])
        step = _few_steps(product, precondition, -gradient(slopes, flat))
        if any(isinstance(cost, Curved) for _, cost in fit.blocks):
            before = self.value(point, ridge)
            halvings = (
                h for h in range(40) if self.value(as_point(flat + step / 2**h), ridge) <= before
            )
            step /= 2 ** next(halvings, np.inf)
        return as_point(flat + step)

    def _blocks(self, side: int, held: Array, curvatures: Array, ridge: float) -> Array:
        """The Hessian's block for each row of the factor; for other maps, one rough block."""
        reader = self.fit.reader
        if isinstance(reader, Sampling):
            from talweg.kernels.factors import grams

            weights = reader.placed(curvatures * reader.scales**2)
            lines = weights.tocsc() if side else weights
            starts, others = lines.indptr.astype(np.intp), lines.indices.astype(np.intp)
            blocks = grams(starts, others, lines.data, np.ascontiguousarray(held))
        else:
            probe = reader.apply(self.random.standard_normal(reader.shape))
            blocks = (curvatures @ probe**2 / np.prod(reader.shape) * held.T @ held)[None]
        # A line with fewer entries than the rank has a singular block.
        diagonal, places = np.einsum("ikk->ik", blocks), np.arange(held.shape[1])
        padding = ridge + 1e-10 * diagonal + 1e-30 * diagonal.max(initial=0.0)
        blocks[:, places, places] += np.where(padding > 0, padding, 1.0)
        return blocks


def _few_steps(
    product: Callable[[Array], Array], precondition: Callable[[Array], Array], residual: Array
) -> Array:
    solution, direction = np.zeros(len(residual)), precondition(residual)
    first = size = residual @ direction
    for _ in range(12):
        image = product(direction)
        if not (curvature := direction @ image) > 0:
            break
        solution += size / curvature * direction
        residual = residual - size / curvature * image
        scaled = precondition(residual)
        size, last = residual @ scaled, size
        if size <= 1e-3 * first:
            break
        direction = scaled + size / last * direction
    return solution


def _balanced(point: Point) -> Point:
    """The same matrix, with each factor its singular vectors times the roots of the values."""
    assert isinstance(point.matrix, LowRank)
    (left, first), (right, second) = map(np.linalg.qr, point.matrix)
    before, values, after = np.linalg.svd(first @ second.T)
    roots = np.sqrt(values)
    return Point(LowRank(left @ (before * roots), right @ (after.T * roots)), point.effects)
