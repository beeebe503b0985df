"""Models that count nonzeros: what each costs, and least squares on a subset of columns."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array, PerEntry, spread
from talweg.linear.design import is_constant
from talweg.linear.matrices import Dense, Matrix
from talweg.linear.threads import over_blocks
from talweg.results.certificate import MOST_CANCELLATION, ROUNDING

#: A column is dependent on others if they leave less than this share of it.
DEPENDENT = 256 * EPSILON
#: The entries in a block of rows.
_BLOCK = 2**21


class Budget(NamedTuple):
    """Active items add their `costs` to the objective, and need usage @ active <= capacity."""

    costs: Array
    usage: Array
    capacity: Array

    def allows(self, active: Array) -> bool:
        return bool((self.usage @ active <= self.capacity).all())

    def room_for(self, active: Array) -> Array:
        """Which other items could each be added."""
        left = self.capacity - self.usage @ active
        return ~active & (self.usage <= left[:, None]).all(axis=0)

    def most_items(self) -> int:
        """No more than this many are ever active together."""
        totals = np.sort(self.usage).cumsum(axis=1)
        return int((totals <= self.capacity[:, None]).sum(axis=1).min(initial=len(self.costs)))

    def most_gainful(self, gains: Array) -> Array:
        """The best items, if their gains add up and the budget is plain."""
        active = gains > self.costs
        for usage, capacity in zip(self.usage, self.capacity, strict=True):
            rivals = (active & (usage > 0)).nonzero()[0]
            if (most := int(capacity / usage.max())) < len(rivals):
                active[rivals[np.argpartition((self.costs - gains)[rivals], most)[most:]]] = False
        return active

    def is_plain(self) -> bool:
        """Whether it has no limit, or one on the plain number of some of the items."""
        is_even = np.isin(self.usage, [0, self.usage.max(initial=0)]).all()
        return len(self.usage) <= 1 and bool(is_even)


class SubsetFit(NamedTuple):
    """The least squares on the columns `support`, and the whole objective there."""

    support: Array
    coefficients: Array
    residual: Array
    squares: float
    value: float


@dataclass(frozen=True)
class Subsets:
    """Minimise squares + costs @ (x != 0), subject to usage @ (x != 0) <= capacity.

    The squares are weights @ (matrix @ x + intercept - response)**2 + ridge @ x**2. If there is a
    `ceiling`, they are limited to that and are no part of the objective. Solvers see the columns
    centred, weighted and scaled to length one, so that nothing depends on their units.
    """

    matrix: Matrix
    weights: PerEntry
    response: Array
    intercept: bool
    ridge: Array
    costs: Array
    usage: Array
    capacity: float
    ceiling: float | None = None

    @cached_property
    def free(self) -> Array:
        return (self.costs == 0) & (self.usage == 0)

    @cached_property
    def _roots(self) -> Array:
        return np.sqrt(spread(self.weights, len(self.response)))

    @cached_property
    def _moments(self) -> tuple[Array, Array, Array]:
        """Each column's centre; and about that, its square and its product with the target."""
        matrix, weights, target = self.matrix, self._roots**2, self._roots * self.target
        array = matrix.array if type(matrix) is Dense and matrix.columns is None else None
        if array is not None and array.size > 1e5 and array.dtype == float and array.flags.forc:
            shift = array[weights.argmax()] * self.intercept
            sums = _scan(array, shift, weights, target)
            means = sums[0] / (weights.sum() or 1.0) * self.intercept
            centre, squares, products = shift + means, sums[1] - means * sums[0], sums[2]
        else:
            centre, squares = matrix.moments(self.weights, self.intercept)
            products = matrix.adjoint(target) - centre * target.sum()
        squares[is_constant(centre, squares, float(weights.sum()))] = 0.0
        return centre, squares, products

    @cached_property
    def correlations(self) -> Array:
        """The products of the scaled columns with the target."""
        return self._moments[2] * self.scales

    @cached_property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self._moments).all())

    @cached_property
    def scales(self) -> Array:
        """One over each column's length; zero for a column that cannot help."""
        squares = self._moments[1]
        return 1 / np.sqrt(np.where(squares > 0, squares + self.ridge, np.inf))

    @cached_property
    def shrinkage(self) -> Array:
        """The ridge on the scaled columns."""
        return self.ridge * self.scales**2

    @cached_property
    def floors(self) -> Array:
        """What rounding may leave of each scaled column. Centring does not reduce it."""
        distance = abs(self._moments[0]) * np.linalg.norm(self._roots) * self.scales
        return DEPENDENT + 4 * EPSILON * distance

    @cached_property
    def _level(self) -> float:
        weights = self._roots**2
        return float(weights @ self.response / (weights.sum() or 1.0)) if self.intercept else 0.0

    @cached_property
    def target(self) -> Array:
        return self._centred(self._roots * (self.response - self._level))

    @cached_property
    def noise(self) -> float:
        """The length of a residual that rounding alone can leave."""
        return ROUNDING * float(np.linalg.norm(self._roots * self.response))

    def rounding(self, fit: SubsetFit) -> float:
        """The error of its squares. Coefficients that cancel excuse only so much of it."""
        terms = abs(fit.coefficients) @ self.floors[fit.support] * ROUNDING / DEPENDENT
        noise = self.noise + min(float(terms), MOST_CANCELLATION * self.noise)
        return noise * (2 * math.sqrt(fit.squares) + noise)

    def _centred(self, columns: Array) -> Array:
        """Remove what the rounding of a mean has left along the intercept's column."""
        if not self.intercept:
            return columns
        roots = self._roots
        return columns - np.multiply.outer(roots, roots @ columns / (roots @ roots or 1.0))

    def columns(self, index: Array, rows: slice = slice(None)) -> Array:
        """Scaled columns, without their ridge."""
        chosen = self.matrix if rows == slice(None) else self.matrix.take_rows(rows)
        block = chosen.select(index).rows(slice(None)) - self._moments[0][index]
        block *= self.scales[index]
        if not isinstance(self.weights, float) or self.weights != 1:
            block *= self._roots[rows, None]
        return block

    def blocks(self, index: Array) -> Iterator[Array]:
        """The same columns and then the target, some rows at a time."""
        count, height = len(self.target), max(2 * len(index), _BLOCK // (len(index) + 1))
        for first in range(0, count, height):
            rows = slice(first, first + height) if count > height else slice(None)
            yield np.column_stack([self.columns(index, rows), self.target[rows]])

    def limited_to(self, cost: float) -> "Subsets":
        """For a form with a ceiling: the least squares at this cost. It shares what is cached."""
        twin = copy.copy(self)
        vars(twin).update(costs=0 * self.costs, usage=self.costs, capacity=cost, ceiling=None)
        return twin

    def products(self, vectors: Array) -> Array:
        """Those of every scaled column with each row of `vectors`."""
        weighted = vectors * self._roots
        products = self.matrix.adjoint(weighted)
        if self.intercept:
            products -= np.multiply.outer(weighted.sum(axis=-1), self._moments[0])
        return products * self.scales

    def fit(self, support: Array) -> SubsetFit:
        from scipy.linalg import lstsq

        columns, target = self._centred(self.columns(support)), self.target
        if self.ridge[support].any():
            columns = np.vstack([columns, np.diag(np.sqrt(self.shrinkage[support]))])
            target = np.append(target, np.zeros(len(support)))
        coefficients = np.zeros(len(support))
        if len(support):
            cutoff = DEPENDENT / 64
            coefficients = lstsq(columns, target, cutoff, False, False, False, "gelsy")[0]
        residual = target - columns @ coefficients
        squares, value = float(residual @ residual), float(self.costs[support].sum())
        if self.ceiling is None:
            value += squares
        elif squares > self.ceiling:
            value = math.inf
        return SubsetFit(support, coefficients, residual[: len(self.target)], squares, value)

    def squares_at(self, solution: Array) -> float:
        x = solution[: len(self.costs)]
        used = x.nonzero()[0]
        predictions = self.matrix.select(used).apply(x[used]) if len(used) else 0.0
        residual = predictions + solution[len(x) :].sum() - self.response
        return float(np.sum(self.weights * residual**2) + self.ridge[used] @ x[used] ** 2)

    def solution(self, fit: SubsetFit) -> Array:
        """The coefficients in the user's units, then any intercept."""
        x = np.zeros(len(self.costs))
        x[fit.support] = fit.coefficients * self.scales[fit.support]
        return np.append(x, self._level - self._moments[0] @ x) if self.intercept else x


def _scan(array: Array, shift: Array, weights: Array, target: Array) -> Array:
    from talweg.kernels.moments import by_columns, by_rows

    def share(part: slice) -> Array:
        sums = np.zeros((3, len(shift)))
        if array.flags.c_contiguous:
            by_rows(array[part], shift, weights[part], target[part], sums)
        else:
            by_columns(array.T[part], shift[part], weights, target, sums[:, part])
        return sums

    return over_blocks(share, array.shape[not array.flags.c_contiguous], array.size)
