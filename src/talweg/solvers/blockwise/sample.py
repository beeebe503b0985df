"""The first pass of a fit: a weighted sample of the rows, which gives a start and a scale.

A row is more likely to be drawn if its class is rare, or it is remote or has some rare value.
Where classes are nearly separable, few such rows are near the boundary, so it is drawn again.
"""

import operator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import LinAlgError

from talweg.arrays import Array, PerEntry, spread
from talweg.forms import block_rows
from talweg.forms.block_centring import centring_of, probe
from talweg.forms.blockwise import BlockComposite, Interrupted, SmoothRows
from talweg.forms.composite import AS_WRITTEN, Composite
from talweg.forms.duality import FEASIBLE
from talweg.forms.recession import SATURATED
from talweg.functions.penalty import Penalty, Strength
from talweg.functions.softmax import Softmax
from talweg.functions.weighted import Loss
from talweg.linear.curvature import Curvature
from talweg.linear.design import Design
from talweg.linear.matrices import Dense, Matrix
from talweg.linear.normal_equations import cholesky
from talweg.linear.outputs import diagonal_of
from talweg.solvers import working_set
from talweg.solvers.blockwise import small
from talweg.solvers.driver import Driver

#: A sample holds about this share of the rows, and no more than this many entries.
_SHARE, _MOST_ENTRIES = 1 / 25, 4e6
#: The rows that a block gives at least, and those that it gives for each rare value.
_FROM_EACH_BLOCK, _FOR_EACH_RARITY = 8, 4
#: A Gram matrix with a greater condition number would slow Newton's method.
_WORST_CONDITION = 1e11
#: Rows are drawn again, at most so often, while a fit leaves under this share of them informative.
_MOST_REDRAWS, _INFORMATIVE = 3, 0.2


@dataclass(frozen=True)
class _Draw:
    rate: float
    #: The point whose worst fitted rows are favoured.
    at: Array

    def __call__(self, index: int, rows: SmoothRows) -> list[SmoothRows]:
        random = np.random.default_rng(abs(index))
        with np.errstate(all="ignore"):
            return [self._from(piece, random) for piece in block_rows.pieces(rows)]

    def _from(self, rows: SmoothRows, random: np.random.Generator) -> SmoothRows:
        design, loss, _ = rows
        weights = spread(loss.weights, design.count)
        u = loss.argument(design.apply(self.at)) if self.at.any() else np.zeros(design.count)
        pulls = loss.scale * (loss.function.derivatives(u)[0] - loss.target)
        outputs = 1
        if isinstance(loss.function, Softmax):  # A sample's outputs are drawn together.
            matrix = block_rows.by_output(design)
            design, outputs = Design([matrix.data], False), matrix.outputs
        shares, pulls = weights[::outputs], pulls.reshape(-1, outputs)
        distances = abs(pulls - shares @ pulls / (shares.sum() or 1.0))
        unusual = shares * (distances @ (1 / (shares @ distances + 1e-300)))
        remote = shares * _remoteness(design, shares, random)
        budget = max(self.rate * design.count, _FROM_EACH_BLOCK)
        chances = (
            budget
            / 3
            * (_shares(shares, shares) + _shares(unusual, shares) + _shares(remote, shares))
        )
        rare = _FOR_EACH_RARITY * sum(map(_rarity, design.blocks))
        chances += rare * min(1.0, (budget + 4 * _FOR_EACH_RARITY) / (np.sum(rare) or 1.0))

        drawn = random.random(design.count) < chances
        drawn[np.argmax(chances)] |= not drawn.any()
        index = np.flatnonzero(drawn.repeat(outputs))
        chances = np.clip(chances[index // outputs], 1e-300, 1.0)
        few, loss, _ = block_rows.taken(rows, index, loss.function)
        loss = Loss(loss.function, weights[index] / chances, loss.scale, loss.offset, loss.target)
        return SmoothRows(few, loss)


def _shares(sizes: Array, otherwise: Array) -> Array:
    sizes = sizes if 0 < sizes.sum() < np.inf else otherwise
    return np.asarray(sizes / (sizes.sum() or 1.0))


def _remoteness(design: Design, weights: Array, random: np.random.Generator) -> Array:
    """About each row's squared distance from the middle, as a random projection sees it."""
    few = probe(design, weights)
    middle = np.median(few, axis=0)
    spreads = abs(few - middle).mean(axis=0)
    direction = random.choice([-1.0, 1.0], design.width) / np.where(spreads, spreads, np.inf)
    return np.asarray((design.apply(direction) - direction @ middle) ** 2)


def _rarity(matrix: Matrix) -> Any:
    """Each row's share of the exceptions in the columns that are nearly constant."""
    if isinstance(matrix, Dense):
        data = matrix.matrix()
        few = data[:: max(len(data) // 100, 1)]
        usual = np.partition(few, len(few) // 2, axis=0)[len(few) // 2]
        quiet = np.flatnonzero((few != usual).mean(axis=0) < 0.05)
        if not len(quiet):
            return 0.0
        exceptions = data[:, quiet] != usual[quiet]
    else:
        exceptions = sp.csr_array(matrix.matrix()) != 0
    counts = exceptions.sum(axis=0)
    return exceptions @ (1 / np.maximum(counts, 1)) if counts.any() else 0.0


class Sample:
    """Its rows are centred, and so are the coordinates of every fit that starts from it."""

    def __init__(self, form: BlockComposite) -> None:
        self.form, width = form, len(form.penalty.l1)
        size = min(max(_SHARE * form.count, 1000, 20 * width), _MOST_ENTRIES / width)
        self.rate = size / max(form.count, 1)
        rows = self._drawn(np.zeros(width))
        self.is_coupled = isinstance(rows.loss.function, Softmax)
        self.centring = centring_of(rows, small.free_coordinates(form))
        self.rows = self.centring.applied(rows)
        self.design, self.loss, _ = self.rows
        self.lengths = self.design.column_norms(self.loss.curvature_weights)
        #: The most that a unit of each coefficient adds to the argument of any row.
        self.peaks = _peaks(self.design.blocks[0].matrix(), self.loss.scale)
        self.recedes = bool(np.any(self.loss.function.recedes))
        #: Whether some fit leaves few of these rows with any curvature.
        self.is_saturated = False
        self.is_ill_conditioned = not self.is_coupled and self._is_ill_conditioned()

    def _drawn(self, at: Array) -> SmoothRows:
        parts = self.form.sweep(_Draw(self.rate, at), operator.add)
        return block_rows.stacked([part for part in parts if np.any(part.loss.weights)] or parts)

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

    def objective(self, x: Array, penalty: Penalty, strength: Strength) -> float:
        loss = self.loss.value(self.loss.argument(self.design.apply(x)))
        return float(loss + penalty.value(x[None], strength)[0])

    def origin(self, penalty: Penalty, driver: Driver) -> Array:
        """A feasible point near zero, unless large offsets would leave the loss flat there."""
        x, design, loss = self._least_feasible(penalty, driver), self.design, self.loss
        u = loss.argument(design.apply(x))
        free = np.flatnonzero(small.free_coordinates(self.form, tilted=True))
        if self.recedes and not self.is_coupled and len(free) and abs(u).max() > -SATURATED:
            columns = design.select(free)
            root = Curvature.of(columns, loss.curvature_weights, is_factor=True).root()
            x[free] -= root.solve(columns.adjoint(loss.slope_weights * u))
        return x

    def _least_feasible(self, penalty: Penalty, driver: Driver) -> Array:
        x, equalities = np.clip(0.0, penalty.lower, penalty.upper), self.form.equalities
        if equalities is None or equalities.violation(x) <= FEASIBLE:
            return np.asarray(x)
        terms = penalty.terms[:5] * np.array([[0], [0], [1], [1], [0]])
        box = Penalty(terms, ridged=False, bounded=penalty.bounded, tilted=False)
        form = Composite(*small.squares(np.diag(self.peaks), 0 * x, 1.0), box, 0.0, equalities)
        inner = small.inner_driver(driver, 1e-6)
        return next(working_set.solve(form, AS_WRITTEN, None, inner)).dense(len(x))

    def fits(self, penalty: Penalty, strengths: Strength, driver: Driver) -> list[Array]:
        return self._fits(self.rows, penalty, strengths, self.origin(penalty, driver), driver)

    def refined(
        self, starts: list[Array], penalty: Penalty, strengths: Strength, driver: Driver
    ) -> list[Array]:
        """The `fits`, with those that saturate most rows made again on the rows that they do not.

        Each such draw saves several of Newton's steps, which only double the coefficients.
        """
        rows, at, starts = self.rows, np.zeros_like(starts[0]), list(starts)
        is_bounded = np.isfinite(self.loss.function.slope_range()[1]).any()
        with suppress(Interrupted):
            for draws in range(1, 1 + _MOST_REDRAWS * (self.recedes and bool(is_bounded))):
                least, first = _INFORMATIVE * _informative(rows, at), len(starts)
                while first and _informative(rows, starts[first - 1]) < least:
                    first -= 1
                if first == len(starts):
                    break
                self.is_saturated = True
                at, weakest = starts[-1], strengths.part(slice(first, None))
                rows = self.centring.applied(self._drawn(self.centring.moved(at, -1.0)))
                starts[first:] = self._fits(rows, penalty, weakest, starts[first], driver, draws)
        return starts

    def bends(self, x: Array, step: Array) -> tuple[float, float]:
        """How far the loss rises above its tangent over a step: truly, and if it were quadratic."""
        design, loss, _ = self.rows
        u, change = loss.argument(design.apply(x)), loss.scale * design.apply(step)
        slopes, curvatures = loss.function.derivatives(u)
        rises = loss.function.value(u + change) - loss.function.value(u) - slopes * change
        return float(loss.total(rises)), float(loss.total(curvatures * change**2)) / 2

    def corrected(
        self, x: Array, gradient: Array, penalty: Penalty, strength: Strength, driver: Driver
    ) -> Array:
        """The fit on these rows, tilted so as to have the `gradient` of all the rows at `x`."""
        design, loss, _ = self.rows
        slopes = loss.function.derivatives(loss.argument(design.apply(x)))[0]
        tilted = small.tilted(penalty, gradient - design.adjoint(loss.dual(slopes)))
        return self._fits(self.rows, tilted, strength, x, driver, draws=1, tol=1e-6)[0]

    @cached_property
    def _ridge(self) -> Array:
        """A sample may be separable where the data is not. This ridge is far under a row's."""
        squares = self.design.blocks[0].matrix() ** 2
        weights = spread(self.loss.curvature_weights, self.design.count)
        totals = np.maximum(np.ones(len(weights)) @ squares, 1e-300)
        squares *= squares
        ridge = weights @ squares / totals
        return np.where(np.isfinite(ridge), ridge, 0.0) / 3000

    def _fits(
        self,
        rows: SmoothRows,
        penalty: Penalty,
        strengths: Strength,
        start: Array,
        driver: Driver,
        draws: int = 0,
        tol: float = 1e-3,
    ) -> list[Array]:
        if self.recedes:
            terms = penalty.terms.copy()
            terms[1] += self._ridge / 1e3**draws / strengths.l2.max()
            penalty = type(penalty)(
                terms, ridged=True, bounded=penalty.bounded, tilted=penalty.tilted
            )
        form = Composite(rows.design, rows.loss, penalty, 0.0, self.form.equalities)
        inner, found = small.inner_driver(driver, tol), []
        inner.max_iter = 20
        for point in working_set.solve(form, strengths, start, inner):
            found.append(point.dense(len(start)))
            inner.next_problem()
        return found


def _informative(rows: SmoothRows, x: Array) -> float:
    """How many rows of equal curvature would estimate the whole curvature as well as these."""
    design, loss, _ = rows
    curvatures = diagonal_of(loss.function.derivatives(loss.argument(design.apply(x)))[1])
    shares = _shares(loss.curvature_weights * curvatures, np.ones(1))
    return float(1 / (shares @ shares))


def _peaks(matrix: Any, scale: PerEntry) -> Array:
    scales = abs(spread(scale, matrix.shape[0]))
    if sp.issparse(matrix):
        return np.asarray((abs(matrix) * scales[:, None]).max(axis=0).toarray().ravel())
    if (scales != 1).any():
        matrix = matrix * scales[:, None]
    return np.asarray(np.maximum(matrix.max(axis=0), -matrix.min(axis=0)))
