"""Squares of design @ X - response, or of X - response: where one decomposition does the work."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array, PerEntry, as_dense, spread
from talweg.forms.low_rank.costs import Boxed
from talweg.forms.low_rank.fit import Fit, Point
from talweg.linear import algebra
from talweg.linear.lengthy import decomposed
from talweg.linear.low_rank import LowRank, Measuring, Reader, Sampling
from talweg.linear.maps import LinearMap, Selection
from talweg.linear.matrices import Matrix
from talweg.linear.operators import AlongAxis

#: A design is decomposed if it has at most this many entries.
_MOST_ENTRIES = 1e8


class _Layout(NamedTuple):
    #: The fit's rows, as samples by outputs.
    rows: Array
    is_transposed: bool
    #: The root of each sample's weight, and the factor on each row.
    roots: Array
    scales: Array
    #: Which samples have an intercept.
    intercepts: Array


class _Rotation(Reader):
    """diag(values) @ basis.T @ X, or the same of X.T, for orthonormal columns of `basis`."""

    def __init__(self, squares: "Squares") -> None:
        self.squares, self.shape = squares, squares.fit.reader.shape

    def apply(self, matrix: LowRank | Array) -> Array:
        squares = self.squares
        return (squares.values[:, None] * squares.rotated(squares.turned(as_dense(matrix)))).ravel()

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

    def __init__(self, fit: Fit, layout: _Layout, design: Array | None) -> None:
        rows, self.is_transposed, roots, scales, intercepts = layout
        self.fit, self.rows = fit, rows
        #: What each row is multiplied by, to cost half its square.
        self.factors = roots[:, None] / scales[rows]
        response = -fit.offset[rows] * self.factors
        self.basis: Array | None = None
        self.left: Array | None = None
        self.values, self.target, self.rest = roots, response, np.zeros((1, 1))
        if design is not None:
            design = design * roots[:, None]
            if intercepts.any():
                unit = roots * intercepts / np.linalg.norm(roots[intercepts])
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
        left, values, right = decomposed(np.linalg.svd, self.target, full_matrices=False)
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
    left, values, right = decomposed(np.linalg.svd, design / lengths, full_matrices=False)
    kept = values > max(design.shape) * EPSILON * values[0]
    core = values[kept, None] * right[kept] * lengths
    # With the long columns first, the small singular values keep their relative accuracy.
    order = np.argsort(-lengths)
    turn, values, right = decomposed(np.linalg.svd, core[:, order], full_matrices=False)
    return left[:, kept] @ turn, values, right.T[np.argsort(order)]


def recognise(fit: Fit) -> Squares | None:
    """The fit as such squares, with a weight for each sample, and perhaps an intercept or ridge."""
    softness = []
    for _, cost in fit.blocks:
        if not isinstance(cost, Boxed) or cost.softness is None or not cost.is_two_sided:
            return None
        softness.append(cost.softness)
    shape = fit.reader.shape
    for is_transposed in sorted((False, True), key=lambda side: shape[side]):
        bands = [_band(fit, number, is_transposed) for number in range(len(fit.blocks))]
        if any(band is None for band in bands):
            continue
        layouts, scalings, designs = zip(*filter(None, bands), strict=True)
        rows, scales = np.vstack(layouts), np.concatenate(scalings)
        roots = (abs(scales) / np.sqrt(np.concatenate(softness)))[rows]
        intercepts = _intercepts(fit, rows, scales)
        if intercepts is None or (abs(roots - roots[:, :1]) > 4 * EPSILON * roots).any():
            continue
        design, width = None, shape[is_transposed]
        if designs != (None,) or intercepts.any():
            if len(rows) * width > _MOST_ENTRIES:
                continue
            design = np.vstack(
                [np.eye(width) if d is None else as_dense(d.matrix()) for d in designs]
            )
        return Squares(fit, _Layout(rows, is_transposed, roots[:, 0], scales, intercepts), design)
    return None


def _band(fit: Fit, number: int, is_transposed: bool) -> tuple[Array, Array, Matrix | None] | None:
    """A block's rows laid out as samples by outputs, their scales, and its design if it has one."""
    reader, span = fit.reader, fit.blocks[number][0]
    (height, width), numbers = reader.shape, np.arange(span.start, span.stop)
    design = None
    if isinstance(reader, Sampling):
        scale: PerEntry = reader.scales[span]
        core: LinearMap = Selection(height * width, reader.places[span])
    else:
        assert isinstance(reader, Measuring)
        scale, core = algebra.split_scale(reader.maps[number])
    if type(core) is Selection and len(numbers) == height * width:
        rows = np.full(reader.shape, -1)
        rows.put(core.positions(), numbers)
    elif type(core) is AlongAxis and isinstance(core.inner, Matrix):
        design = core.inner
        if (core.before, core.after) != ((height, 1) if is_transposed else (1, width)):
            return None
        rows = numbers.reshape((height, -1) if is_transposed else (-1, width))
    else:
        return None
    if rows.min() < 0 or not np.all(scale):
        return None
    return rows.T if is_transposed else rows, spread(scale, len(numbers)), design


def _intercepts(fit: Fit, rows: Array, scales: Array) -> Array | None:
    """Which samples have the effects, if those are one intercept for each output or none at all."""
    effects = fit.effects
    counts = np.diff(effects.indptr)[rows]
    present = counts[:, 0] > 0
    if not effects.shape[1]:
        return present
    if effects.shape[1] != rows.shape[1] or (counts != present[:, None]).any() or not present.any():
        return None
    slots = effects.indptr[rows[present]]
    columns, values = effects.indices[slots], effects.data[slots] / scales[rows[present]]
    alike = (columns == columns[0]).all() and (values == values[0]).all() and values.all()
    return present if alike and len(np.unique(columns[0])) == rows.shape[1] else None
