"""The best subset of columns for least squares, proved by branch and bound."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import qr

from talweg.arrays import Array
from talweg.forms.sparsity import Budget, SubsetFit, Subsets
from talweg.linear.lengthy import decomposed
from talweg.solvers.driver import Driver
from talweg.solvers.sparsity.effort import ALWAYS, deadline, subsets_up_to
from talweg.solvers.sparsity.swaps import without_idle

#: Multiplications: between returns to Python, and in all for a tree that nobody has asked for.
_ROUND, _UNASKED = 2e8, 2e9
#: Where columns outnumber rows, bounds are weak, and only so many subsets can ever be visited.
_HOPELESS = 1e13
#: Beyond this many columns, bounds seldom prune enough for a tree that nobody has asked for.
_WIDEST = 200
#: The most entries in the factors along one branch.
_MOST_ENTRIES = 1e8

Report = Callable[[SubsetFit, float], None]


def prove(
    form: Subsets, best: SubsetFit, asked: bool, share: float, driver: Driver, report: Report
) -> tuple[SubsetFit, float]:
    """The best fit and a lower bound, which ends within `share` of it if the tree is finished."""
    usable = (form.scales > 0) & (form.usage <= form.capacity)
    counted, free = (usable & ~form.free).nonzero()[0], (usable & form.free).nonzero()[0]
    empty = form.fit(free)
    best = min(empty, best, key=lambda each: each.value)
    if not len(counted) or not (most := _most_columns(form, counted, best.value)):
        return best, best.value
    bound = min(best.value, float(form.costs[counted].min()))
    if most == 1 and not len(free) and len(counted) > _WIDEST and form.ceiling is None:
        gains = form.correlations[counted] ** 2 - form.costs[counted]
        best = min(best, form.fit(counted[[gains.argmax()]]), key=lambda each: each.value)
        return best, best.value
    effort = _effort(form, len(counted), len(free), most, asked, driver)
    if not effort or best.value - bound <= form.rounding(best) * (form.ceiling is None):
        return best, bound
    tree = _Tree(form, counted, free, share, driver, report)
    tree.effort, step = effort, float(form.costs[counted].min())
    is_small = len(counted) <= ALWAYS
    # Small subsets are few. Seeing them first gives a bound, and may give a far better answer.
    for size in range(1, most if form.ceiling is not None else 0):
        if (size + 1) * step >= best.value or (
            is_small and subsets_up_to(len(counted), size) > 1e6
        ):
            break
        best, reached = tree.search(best, size, (size + 0.5) * step)
        if reached < (size + 0.5) * step * (1 - share) and reached < best.value * (1 - share):
            return best, bound
        bound = min(best.value, (size + (0.5 if np.ptp(form.costs[counted]) else 1)) * step)
    best, reached = tree.search(best, _most_columns(form, counted, best.value), math.inf)
    return best, max(bound, reached)


def _most_columns(form: Subsets, counted: Array, value: float) -> int:
    """How many counted columns a subset can have, if it is to cost less than `value`."""
    limits = np.array([form.capacity, np.nextafter(value, -1.0)])
    rows = np.array([form.usage[counted], form.costs[counted]])
    most = Budget(rows[1], rows, limits).most_items()
    return most if form.ridge.any() else min(most, len(form.target))


def _effort(form: Subsets, width: int, free: int, most: int, asked: bool, driver: Driver) -> float:
    """The multiplications that the tree is worth; zero if it has no hope."""
    rows = len(form.target) + int(np.count_nonzero(form.ridge))
    height = min(rows, width + free)
    if height * max((most + 1) * width, width + free) > _MOST_ENTRIES:
        return 0.0
    factoring = rows * height * (width + free)
    if factoring > _UNASKED * driver.time_left() > 0 and factoring > _ROUND:
        return 0.0
    if asked or width <= ALWAYS:
        return math.inf
    visits = subsets_up_to(width, most)
    has_bounds = len(form.target) > width + free or (form.ridge.any() and width <= _WIDEST)
    if driver.time_limit is not None:
        return math.inf if has_bounds or width <= _WIDEST or visits <= _HOPELESS else 0.0
    if factoring <= 10 * _UNASKED and visits * min(height, 20) <= _UNASKED:
        return 5 * _UNASKED
    if width <= (_WIDEST if has_bounds else 2 * ALWAYS):
        return _UNASKED
    return float(has_bounds and factoring <= _UNASKED)  # Just the root, for its bound.


def _triangle(rows: Array) -> Array:
    return np.asarray(decomposed(np.linalg.qr, rows, mode="r"))


class _Tree:
    """The triangular factor of the counted columns, once the free ones are projected out."""

    def __init__(
        self,
        form: Subsets,
        counted: Array,
        free: Array,
        share: float,
        driver: Driver,
        report: Report,
    ) -> None:
        self.form, self.free, self.share = form, free, share
        self.driver, self.report, self.effort = driver, report, math.inf
        self.deadline = deadline(driver)
        self.counted = counted[np.argsort(abs(form.correlations[counted]))]
        index = np.concatenate([free, self.counted])
        ridged = form.shrinkage[index].nonzero()[0]
        factor = np.zeros((len(ridged), len(index) + 1))
        factor[np.arange(len(ridged)), ridged] = np.sqrt(form.shrinkage[index[ridged]])
        for block in form.blocks(index):
            factor = _triangle(np.vstack([factor, block]))
        if len(free):
            basis, triangle, order = qr(factor[:, : len(free)], pivoting=True)
            pivots = abs(triangle.diagonal())
            rank = np.count_nonzero(
                pivots > np.maximum.accumulate(form.floors[free[order]])[: len(pivots)]
            )
            rest = basis[:, rank:].T @ factor[:, len(free) :]
            factor = _triangle(np.vstack([rest, np.zeros(rest.shape[1])]))
        self.factor = factor

    def search(self, best: SubsetFit, most: int, below: float) -> tuple[SubsetFit, float]:
        """Look at the subsets of at most `most` columns whose values are `below` this."""
        from talweg.kernels import subset_tree as kernel

        form, counted, driver = self.form, self.counted, self.driver
        width, depths = len(counted), most + 1
        height = min(len(self.factor), width)
        factors, responses = np.zeros((depths, height, width)), np.zeros((depths, height))
        factors[0], responses[0] = self.factor[:height, :-1], self.factor[:height, -1]
        orders = np.tile(np.arange(width), (depths, 1))
        counts, sums = np.zeros((depths, 3), np.intp), np.zeros((depths, 4))
        counts[0] = width, height, -1
        sums[0, kernel.LOST] = np.sum(self.factor[height:, -1] ** 2)
        sums[0, kernel.FLOOR] = form.floors[self.free].max(initial=0.0)
        items = np.array([form.costs[counted], form.usage[counted], form.floors[counted]])
        weight, ceiling = (1.0, math.inf) if form.ceiling is None else (0.0, form.ceiling)
        value, slack = min(best.value, below), weight * form.noise**2
        cutoff = value * (1 - self.share) - slack
        goal = np.array([weight, ceiling, form.capacity, value, self.share, slack, cutoff])
        marked, depth = np.zeros(width, bool), 0
        while True:
            state = factors, responses, orders, counts, sums, items, goal, marked
            depth = kernel.explore(*state, depth, min(self.effort, _ROUND))
            if goal[kernel.BEST] < value:
                value = goal[kernel.BEST]
                fit = without_idle(form, form.fit(np.union1d(counted[marked], self.free)))
                best = min(best, fit, key=lambda each: each.value)
            open_nodes = weight * sums[: depth + 1, kernel.LOST] + sums[: depth + 1, kernel.SPENT]
            bound = (open_nodes + 2 * items[0].min()).min(initial=goal[kernel.CUTOFF])
            if depth < 0:
                return best, float(bound)
            self.report(best, bound)
            self.effort -= _ROUND
            if self.effort <= 0 or driver.limit_reached() or driver.elapsed() >= self.deadline:
                return best, float(bound)
