"""Squares of design @ X - response, or of X - response: where one decomposition does the work."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array
from talweg.forms.low_rank.costs import Boxed
from talweg.forms.low_rank.fit import Fit, Point
from talweg.linear import algebra
from talweg.linear.low_rank import LowRank, Measuring, Reader, Sampling, dense
from talweg.linear.matrices import Matrix
from talweg.linear.operators import AlongAxis

#: A design is decomposed if it has at most this many entries.
_MOST_ENTRIES = 1e8


class _Rotation(Reader):
    """diag(values) @ basis.T @ X, or the same of X.T, for orthonormal columns of `basis`."""

    def __init__(self, squares: "Squares") -> None:
        self.squares, self.shape = squares, squares.fit.reader.shape

    def apply(self, matrix: LowRank | Array) -> Array:
        squares = self.squares
        return (squares.values[:, None] * squares.rotated(squares.turned(dense(matrix)))).ravel()

    def adjoint(self, rows: Array) -> Array:
        squares = self.squares
        scaled = squares.values[:, None] * rows.reshape(squares.target.shape)
        return squares.turned(squares.unrotated(scaled))

    def loads(self) -> Array:
        return (self.squares.values**2).repeat(self.squares.target.shape[1])


class Squares:
    """The fit as floor + sum_squares(diag(values) @ basis.T @ X - target) / 2.

    If `is_transposed`, X.T stands for X. Effects have been projected out.
    """

    def __init__(
        self,
        fit: Fit,
        rows: Array,
        scales: Array,
        roots: Array,
        design: Array | None,
        is_transposed: bool,
    ) -> None:
        """`rows` lays the fit's rows out as the response. Each has a scale, each sample a root."""
        self.fit, self.rows, self.is_transposed = fit, rows, is_transposed
        #: What each row is multiplied by, to cost half its square.
        self.factors = roots[:, None] / scales[rows]
        response = -fit.offset[rows] * self.factors
        self.basis: Array | None = None
        self.left: Array | None = None
        self.values, self.target, self.rest = roots, response, np.zeros((1, 1))
        if design is not None:
            design = design * roots[:, None]
            if fit.effects.shape[1]:
                unit = roots / np.linalg.norm(roots)
                design, response = (a - np.outer(unit, unit @ a) for a in (design, response))
            self.left, self.values, self.basis = _decomposed(design)
            self.target = self.left.T @ response
            self.rest = response - self.left @ self.target
        self.floor = fit.constant + float(np.vdot(self.rest, self.rest)) / 2
        self.is_denoising = (
            len(self.values) > 0 and np.ptp(self.values) <= 8 * EPSILON * self.values[0]
        )

    def turned(self, matrix: Array) -> Array:
        return matrix.T if self.is_transposed else matrix

    def rotated(self, matrix: Array) -> Array:
        return matrix if self.basis is None else self.basis.T @ matrix

    def unrotated(self, matrix: Array) -> Array:
        return matrix if self.basis is None else self.basis @ matrix

    def spectrum(self) -> tuple[Array, Array, Array]:
        left, values, right = np.linalg.svd(self.target, full_matrices=False)
        return left, values, right.T

    def point(self, left: Array, right: Array) -> Point:
        """The point whose fitted values are left @ right.T."""
        factors = LowRank(self.unrotated(left / self.values[:, None]), right)
        return self.completed(factors.transposed() if self.is_transposed else factors)

    def shrunk(self, threshold: Callable[[Array, float], float]) -> Point:
        """The minimiser with a nuclear norm, if `is_denoising`."""
        (left, values, right), scale = self.spectrum(), float(self.values[0])
        values = values - scale * threshold(values / scale, scale**-2)
        kept = values > 0
        return self.point(left[:, kept] * values[kept], right[:, kept])

    def completed(self, matrix: LowRank | Array) -> Point:
        """The matrix with its best effects."""
        fit, weights = self.fit, np.zeros(len(self.fit.offset))
        if not fit.effects.shape[1]:
            return Point(matrix, np.zeros(0))
        weights[self.rows] = self.factors**2
        pull = (weights * (fit.reader.apply(matrix) + fit.offset)) @ fit.effects
        return Point(matrix, -pull / (weights @ fit.effects.power(2)))

    def compressed(self) -> Fit:
        count = self.target.size
        blocks: Any = [(slice(0, count), Boxed(-np.inf, np.inf, np.ones(count)))]
        return Fit(
            _Rotation(self), sp.csr_array((count, 0)), -self.target.ravel(), blocks, self.floor
        )

    def duals(self, compressed: Array) -> Array:
        """The fit's duals, from those of its compression."""
        laid_out = compressed.reshape(self.target.shape)
        if self.left is not None:
            laid_out = self.left @ laid_out - self.rest
        duals = np.zeros(len(self.fit.offset))
        duals[self.rows] = laid_out * self.factors
        return duals


def _decomposed(design: Array) -> tuple[Array, Array, Array]:
    """A thin singular value decomposition, whose rank is decided with equilibrated columns."""
    lengths = np.linalg.norm(design, axis=0)
    lengths[lengths == 0] = 1.0
    left, values, right = np.linalg.svd(design / lengths, full_matrices=False)
    kept = values > max(design.shape) * EPSILON * values[0]
    core = values[kept, None] * right[kept] * lengths
    # With the long columns first, the small singular values keep their relative accuracy.
    order = np.argsort(-lengths)
    turn, values, right = np.linalg.svd(core[:, order], full_matrices=False)
    return left[:, kept] @ turn, values, right.T[np.argsort(order)]


def recognise(fit: Fit) -> Squares | None:
    """The fit as such squares, with a weight for each sample and perhaps an intercept."""
    (_, cost), reader, count = fit.blocks[0], fit.reader, len(fit.offset)
    if len(fit.blocks) > 1 or not isinstance(cost, Boxed):
        return None
    if cost.softness is None or not cost.is_two_sided:
        return None
    layouts: list[tuple[Array, Any, bool]] = []
    if isinstance(reader, Sampling):
        if count != reader.size or fit.effects.shape[1] or not reader.scales.all():
            return None
        rows = np.full(reader.shape, -1)
        rows.put(reader.places, np.arange(count))
        if rows.min() < 0:
            return None
        scales, layouts = reader.scales, [(rows, None, False), (rows.T, None, True)]
    else:
        assert isinstance(reader, Measuring)
        scale, core = algebra.split_scale(reader.maps[0])
        scales = np.broadcast_to(scale, count)
        if type(core) is not AlongAxis or not isinstance(core.inner, Matrix) or not scales.all():
            return None
        if np.prod(core.inner.shape, dtype=float) > _MOST_ENTRIES:
            return None
        if (core.before, core.after) == (1, reader.shape[1]):
            layouts = [(np.arange(count).reshape(-1, core.after), core.inner, False)]
        elif (core.before, core.after) == (reader.shape[0], 1):
            layouts = [(np.arange(count).reshape(core.before, -1).T, core.inner, True)]
    for rows, design, is_transposed in layouts:
        roots = (abs(scales) / np.sqrt(cost.softness))[rows]
        if (abs(roots - roots[:, :1]) <= 4 * EPSILON * roots).all() and _has_intercepts(
            fit, rows, scales
        ):
            matrix = None if design is None else np.asarray(dense(design.matrix()), float)
            return Squares(fit, rows, scales, roots[:, 0], matrix, is_transposed)
    return None


def _has_intercepts(fit: Fit, rows: Array, scales: Array) -> bool:
    """Whether the effects, if there are any, are one intercept for each output."""
    effects = fit.effects
    if not effects.shape[1]:
        return True
    if effects.shape[1] != rows.shape[1] or (np.diff(effects.indptr) != 1).any():
        return False
    columns, values = effects.indices[rows], (effects.data / scales)[rows]
    return bool((columns == columns[0]).all() and (values == values[0]).all() and values.all())
