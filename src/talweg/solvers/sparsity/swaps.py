"""A good subset of columns for least squares, by additions, removals and swaps.

Passes over the data are the main cost. So the search runs on a pool of promising columns, and a
pass only chooses the next pool.
"""

import math
from collections.abc import Callable

import numpy as np

from talweg.arrays import Array
from talweg.forms.sparsity import SubsetFit, Subsets
from talweg.solvers.driver import Driver
from talweg.solvers.sparsity.effort import aside

#: The fewest outside columns in a pool.
_POOL = 80
#: The multiplications that a kernel makes before it returns.
_EFFORT = 200_000_000
#: The multiplications after which a support that has stopped growing is left as it is.
_POLISH = 1e9
#: Swaps are priced for all columns while that takes no more products than this.
_MOST_PRODUCTS = 20_000_000
#: The restarts on each pool, and the most members that one of them bars.
_SHAKES, _BARRED = 16, 4

Report = Callable[[SubsetFit], None]


def search(
    form: Subsets, start: Array, driver: Driver, report: Report, effort: float = _POLISH
) -> SubsetFit:
    """From the columns `start`, which need not be within the capacity."""
    if form.ceiling is not None:
        return _sparsest(form, start, driver, report)
    best = form.fit(_trimmed(form, start))
    known: dict[int, Array] = {}
    # The residual alone picks the pool while the support is still changing wholesale.
    thorough = len(start) > 0
    while not driver.limit_reached():
        pool, before = _pool(form, best, known if thorough else None), best
        is_whole = len(pool) == np.count_nonzero(form.scales)
        support = _search_pool(form, pool, len(best.support), thorough or is_whole, driver)
        fit = best if np.array_equal(support, best.support) else form.fit(support)
        best = fit if fit.value < best.value - form.rounding(best) else best
        report(best)
        is_growing = len(best.support) > 1.1 * len(before.support)
        effort -= len(pool) ** 3 * thorough
        if (thorough or is_whole) and (best is before or (effort < 0 and not is_growing)):
            break
        thorough |= not is_growing
    return without_idle(form, best)


def without_idle(form: Subsets, fit: SubsetFit) -> SubsetFit:
    """Drop the columns whose coefficients are only rounding error, as in a perfect fit."""
    small = abs(fit.coefficients) <= 1e-9 * abs(fit.coefficients).max(initial=0.0)
    if not (idle := small & ~form.free[fit.support]).any():
        return fit
    fewer = form.fit(fit.support[~idle])
    return fewer if fewer.value <= fit.value + form.rounding(fit) else fit


def _trimmed(form: Subsets, support: Array) -> Array:
    """With the free columns, and without the least useful of those that exceed the capacity."""
    support = np.union1d(support, form.free.nonzero()[0])
    support = support[form.scales[support] > 0]
    if form.usage[support].sum() <= form.capacity:
        return support
    if len(support) <= len(form.target):
        worth = abs(form.fit(support).coefficients)
    else:
        worth = abs(form.correlations[support])
    ranked = support[np.argsort(-worth)]
    usage = form.usage[ranked]
    return np.sort(ranked[(usage.cumsum() <= form.capacity) | (usage == 0)])


def _pool(form: Subsets, fit: SubsetFit, known: dict[int, Array] | None) -> Array:
    """The support, then the columns that promise most: by their exact worth, if given `known`."""
    support, outside = fit.support, form.scales > 0
    outside[support] = False
    others, count = outside.nonzero()[0], max(_POOL, len(support))
    if len(others) > count:
        if not len(support):
            worth = form.correlations**2
        elif known is None or not 0 < len(support) * len(outside) <= _MOST_PRODUCTS:
            worth = form.products(fit.residual) ** 2
        else:
            worth = _worth(form, fit, known)
        worth = np.where(form.usage <= form.capacity, worth - form.costs, -np.inf)
        others = others[np.argpartition(-worth[others], count)[:count]]
    return np.concatenate([support, others])


def _worth(form: Subsets, fit: SubsetFit, known: dict[int, Array]) -> Array:
    """What each column gains by its best swap, or by joining. `known` keeps rows of the Gram."""
    from talweg.kernels.swaps import LEAST_PIVOT

    support = fit.support
    for left in known.keys() - set(support.tolist()):
        del known[left]
    new = np.array([j for j in support.tolist() if j not in known], int)
    products = form.products(np.vstack([form.columns(new).T, fit.residual]))
    known.update(zip(new.tolist(), products, strict=False))
    gram, slopes = np.array([known[j] for j in support.tolist()]), products[-1]
    inverse = np.linalg.inv(gram[:, support] + np.diag(form.shrinkage[support] + LEAST_PIVOT))
    shares = inverse @ gram
    pivots = np.maximum(1 - np.einsum("ij,ij->j", shares, gram), LEAST_PIVOT)
    room = form.capacity - form.usage[support].sum()
    worth = np.where(form.usage <= room, slopes**2 / pivots, -np.inf)
    roots = np.sqrt(abs(inverse.diagonal()))
    for i in (~form.free[support]).nonzero()[0]:
        share, held = shares[i] / roots[i], fit.coefficients[i] / roots[i]
        gain = (slopes + share * held) ** 2 / (pivots + share**2)
        np.maximum(worth, gain + (form.costs[support[i]] - held**2), out=worth)
    return worth


def _search_pool(form: Subsets, pool: Array, members: int, shakes: bool, driver: Driver) -> Array:
    """The best subset found, starting from the first `members` of the pool."""
    from talweg.kernels.swaps import descend, enter, shake

    size, length = len(pool), float(np.linalg.norm(form.target))
    if not (size and length):
        return pool[:members]
    tableau = np.diag(np.append(form.shrinkage[pool], 0.0))
    for block in form.blocks(pool):
        block[:, -1] /= length
        tableau += block.T @ block
    inside, moves = np.zeros(size, bool), 1 + _EFFORT // size**2
    state = tableau, inside, form.costs[pool] / length**2, form.usage[pool], form.capacity
    for first in range(0, members, moves):
        enter(tableau, inside, np.arange(first, min(first + moves, members)))
        if driver.out_of_time():
            return pool[:members]
    for _ in range(1 + 4 * size // moves):
        if descend(*state, min(moves, 4 * size)) or driver.out_of_time():
            break
    if shakes:
        shake(*state, driver.random.random((min(_SHAKES, moves // 100), 2 + _BARRED)))
    return np.sort(pool[inside])


def _sparsest(form: Subsets, start: Array, driver: Driver, report: Report) -> SubsetFit:
    """Allow more and more columns until the squares are under the ceiling, then fewer and fewer."""
    costs = form.costs
    step, total = costs[costs > 0].min(), costs.sum()

    def within(capacity: float, support: Array) -> SubsetFit:
        found = search(
            form.limited_to(capacity), support, aside(driver), lambda _: None, _POLISH / 100
        )
        fit = without_idle(form, form.fit(found.support))
        report(min(fit, best, key=lambda each: each.value))
        return fit

    best, capacity = without_idle(form, form.fit(_trimmed(form, start))), 0.0
    trial = form.fit(form.free.nonzero()[0])
    while trial.value == math.inf and capacity < min(total, best.value):
        if driver.limit_reached():
            return best
        capacity = max(capacity + step, 1.3 * capacity)
        trial = within(capacity, trial.support)
    best = min(trial, best, key=lambda each: each.value)
    while step <= best.value < math.inf and not driver.limit_reached():
        if (trial := within(best.value - step / 2, best.support)).value >= best.value:
            break
        best = trial
    return best
