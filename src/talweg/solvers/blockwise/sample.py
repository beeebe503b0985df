"""The first pass of a fit: a weighted sample of the rows, which gives a start and a scale.

Rows of a rare class, far from the others, or with a rare value in some column, are the more likely to be drawn.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import LinAlgError

from talweg.arrays import Array, spread
from talweg.forms import block_rows
from talweg.forms.block_duality import centred
from talweg.forms.blockwise import BlockComposite, SmoothRows
from talweg.forms.composite import AS_WRITTEN, Composite
from talweg.forms.duality import FEASIBLE
from talweg.functions.penalty import Penalty, Strength
from talweg.functions.softmax import Softmax
from talweg.functions.weighted import Loss
from talweg.linear.curvature import Curvature
from talweg.linear.design import Design
from talweg.linear.matrices import Dense, Matrix
from talweg.linear.normal_equations import cholesky
from talweg.solvers import working_set
from talweg.solvers.blockwise import small
from talweg.solvers.driver import Driver

#: A sample holds about this share of the rows, and no more than this many entries.
_SHARE, _MOST_ENTRIES = 1 / 25, 4e6
#: The rows that a block gives at least, and those that it gives for each rare value.
_FROM_EACH_BLOCK, _FOR_EACH_RARITY = 8, 4
#: A Gram matrix with a greater condition number would slow Newton's method.
_WORST_CONDITION = 1e11


class _Drawn(NamedTuple):
    parts: list[SmoothRows]
    #: The value of each column that is constant, and otherwise NaN.
    levels: Array

    def merged(self, other: "_Drawn") -> "_Drawn":
        levels = np.where(self.levels == other.levels, self.levels, np.nan)
        return _Drawn(self.parts + other.parts, levels)


@dataclass(frozen=True)
class _Draw:
    rate: float

    def __call__(self, index: int, rows: SmoothRows) -> _Drawn:
        random = np.random.default_rng(abs(index))
        with np.errstate(all="ignore"):
            drawn = [self._from(piece, random) for piece in block_rows.pieces(rows)]
        return reduce(_Drawn.merged, drawn)

    def _from(self, rows: SmoothRows, random: np.random.Generator) -> _Drawn:
        design, loss, _ = rows
        count = design.count
        budget = max(self.rate * count, _FROM_EACH_BLOCK)
        levels, rarity = zip(*map(_rarities, design.blocks), strict=True)
        rare = _FOR_EACH_RARITY * sum(rarity)
        weights = spread(loss.weights, count)
        pulls = loss.scale * (loss.function.derivatives(np.zeros(count))[0] - loss.target)
        unusual = weights * abs(pulls - weights @ pulls / (weights.sum() or 1.0))
        remote = weights * _remoteness(design, weights, random)
        chances = sum(budget / 3 * _shares(each, weights) for each in (weights, unusual, remote))
        chances += rare * min(1.0, (budget + 4 * _FOR_EACH_RARITY) / (np.sum(rare) or 1.0))
        drawn = random.random(count) < chances
        drawn[chances.argmax()] |= not drawn.any()
        index = np.flatnonzero(drawn)
        design, loss, _ = block_rows.taken(rows, index, loss.function)
        weights = weights[index] / np.where(chances[index] > 0, np.minimum(chances[index], 1), 1.0)
        loss = Loss(loss.function, weights, loss.scale, loss.offset, loss.target)
        ones = np.ones(int(design.intercept))
        return _Drawn([SmoothRows(design, loss)], np.concatenate([*levels, ones]))


def _shares(sizes: Array, otherwise: Array) -> Array:
    sizes = sizes if 0 < sizes.sum() < np.inf else otherwise
    return np.asarray(sizes / (sizes.sum() or 1.0))


def _remoteness(design: Design, weights: Array, random: np.random.Generator) -> Array:
    """About each row's squared distance from the middle, as a random projection sees it."""
    few = block_rows.probe(design, weights)
    middle = np.median(few, axis=0)
    spreads = abs(few - middle).mean(axis=0)
    direction = random.choice([-1.0, 1.0], design.width) / np.where(spreads, spreads, np.inf)
    return np.asarray((design.apply(direction) - direction @ middle) ** 2)


def _rarities(matrix: Matrix) -> tuple[Array, Any]:
    """The columns' levels, and each row's share of the exceptions in nearly constant columns."""
    if isinstance(matrix, Dense):
        data = matrix.matrix()
        few = data[:: max(len(data) // 100, 1)]
        usual = np.partition(few, len(few) // 2, axis=0)[len(few) // 2]
        quiet = np.flatnonzero((few != usual).mean(axis=0) < 0.05)
        exceptions = data[:, quiet] != usual[quiet]
        counts = np.count_nonzero(exceptions, axis=0)
        levels = np.full(len(usual), np.nan)
        levels[quiet] = np.where(counts == 0, usual[quiet], np.nan)
        return levels, exceptions @ (1 / np.maximum(counts, 1)) if counts.any() else 0.0
    data = sp.csr_array(matrix.matrix())
    least, most = (each.toarray().ravel() for each in (data.min(axis=0), data.max(axis=0)))
    pattern = data != 0
    return np.where(least == most, least, np.nan), pattern @ (1 / np.maximum(pattern.sum(0), 1))


def sample_size(count: int, width: int) -> float:
    return min(max(_SHARE * count, 1000, 20 * width), _MOST_ENTRIES / width)


class Sample:
    """With a free intercept, the fit is found with `centre` taken from every row."""

    def __init__(self, form: BlockComposite) -> None:
        self.form, width = form, len(form.penalty.l1)
        rate = sample_size(form.count, width) / max(form.count, 1)
        parts, self.levels = form.sweep(_Draw(rate), _Drawn.merged)
        rows = block_rows.stacked(parts)
        self.intercept = small.intercept_among(form, abs(self.levels) > 0)
        self.centre = np.zeros(width)
        if self.intercept is not None:
            weights = spread(rows.loss.curvature_weights, rows.design.count)
            self.centre = block_rows.far_centres(block_rows.probe(rows.design, weights))
            self.centre[np.isfinite(self.levels)] = 0.0
        self.rows = centred(rows, self.centre)
        self.design, self.loss, _ = self.rows
        self.lengths = self.design.column_norms(self.loss.curvature_weights)
        scales = abs(spread(self.loss.scale, self.design.count))
        #: The most that a unit of each coefficient adds to the argument of any row.
        self.peaks = _column_maxima(abs(self.design.blocks[0].matrix()) * scales[:, None])
        self.recedes = bool(np.any(self.loss.function.recedes))
        self.is_coupled = any(isinstance(part.loss.function, Softmax) for part in parts)
        self.is_ill_conditioned = not self.is_coupled and self._is_ill_conditioned()

    def _is_ill_conditioned(self) -> bool:
        """Whether some columns are nearly dependent, but not exactly."""
        weights = self.loss.curvature_weights
        gram = Curvature.of(self.design, weights, is_factor=False)
        with suppress(LinAlgError):
            cholesky(gram.matrix, _WORST_CONDITION)
            return False
        factor = Curvature.of(self.design, weights, is_factor=True).root().factor
        values = np.linalg.svd(factor / np.where(self.lengths, self.lengths, 1.0), compute_uv=False)
        return bool(len(values) and values[-1] ** 2 * _WORST_CONDITION < values[0] ** 2)

    def moved(self, x: Array, sign: float) -> Array:
        """To the centred coordinates, or with a negative sign back from them."""
        x = x.copy()
        if self.intercept is not None:
            x[self.intercept] += sign * (self.centre @ x) / self.levels[self.intercept]
        return x

    def objective(self, x: Array, penalty: Penalty, strength: Strength) -> float:
        loss = self.loss.value(self.loss.argument(self.design.apply(x)))
        return float(loss + penalty.value(x[None], strength)[0])

    def origin(self, penalty: Penalty, driver: Driver) -> Array:
        """The feasible point that moves the arguments least."""
        x, equalities = np.clip(0.0, penalty.lower, penalty.upper), self.form.equalities
        if equalities is None or equalities.violation(x) <= FEASIBLE:
            return np.asarray(x)
        terms = penalty.terms[:5] * np.array([[0], [0], [1], [1], [0]])
        box = Penalty(terms, ridged=False, bounded=penalty.bounded, tilted=False)
        form = Composite(*small.squares(np.diag(self.peaks), 0 * x, 1.0), box, 0.0, equalities)
        inner = small.inner_driver(driver, 1e-6)
        return next(working_set.solve(form, AS_WRITTEN, None, inner)).dense(len(x))

    def fits(self, penalty: Penalty, strengths: Strength, driver: Driver) -> list[Array]:
        width = self.design.width
        if self.is_coupled:  # Its rows were drawn one by one, and not by whole samples.
            return [np.clip(np.zeros(width), penalty.lower, penalty.upper)] * len(strengths.l1)
        if self.recedes:
            # A sample may be separable where the data is not. This ridge weighs far less than a row.
            terms, squares = penalty.terms.copy(), self.design.blocks[0].matrix() ** 2
            weights = spread(self.loss.curvature_weights, self.design.count)
            ridge = weights @ squares**2 / np.maximum(np.ones(len(weights)) @ squares, 1e-300)
            terms[1] += np.where(np.isfinite(ridge), ridge, 0.0) / 3000 / strengths.l2.max()
            penalty = type(penalty)(
                terms, ridged=True, bounded=penalty.bounded, tilted=penalty.tilted
            )
        form = Composite(self.design, self.loss, penalty, 0.0, self.form.equalities)
        inner, found = small.inner_driver(driver, 1e-3), []
        inner.max_iter = 20
        for point in working_set.solve(form, strengths, None, inner):
            found.append(point.dense(width))
            inner.next_problem()
        return found


def _column_maxima(matrix: Any) -> Array:
    most = matrix.max(axis=0)
    return np.asarray(most.toarray().ravel() if sp.issparse(most) else most)
