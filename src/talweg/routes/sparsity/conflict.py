"""Thin out the constraints that no support satisfies, until each one is needed."""

import copy
import math
from contextlib import suppress

import numpy as np

from talweg.arrays import Array
from talweg.forms.sparsity import Budget
from talweg.reformulate.affine import Affine
from talweg.reformulate.curvature import revised
from talweg.reformulate.model import limits
from talweg.reformulate.sparsity.counts import Counts
from talweg.results.conflict import Conflict
from talweg.routes.conflicts import conflict_of
from talweg.routes.sparsity.refits import Refits
from talweg.solvers.driver import Driver
from talweg.solvers.sparsity.effort import aside
from talweg.solvers.sparsity.supports import Stopped, SupportSearch, Trial

#: The work of refits after which the conflict is left as it is.
_PATIENCE = 20_000.0


def least_conflict(counts: Counts, driver: Driver) -> tuple[Conflict, bool]:
    """For a model that is proved infeasible: a conflict, and whether it is known to be minimal."""
    model, rows = counts.model, counts.model.layout.row_count
    # The members are the constraint rows, then the lower bounds, then the upper ones.
    kept = np.append(np.zeros(rows, bool), np.isfinite(limits(model)))
    for each in model.conditions:
        kept[each.first_row : each.first_row + each.excess.size] = True
    kept[counts.limit_rows[~counts.binds]] = False
    inner, work_left = aside(driver), _PATIENCE
    blocks = [kept.nonzero()[0]]
    with suppress(Stopped):
        while blocks:
            fewer = kept.copy()
            fewer[blocks[-1]] = False
            is_spare, work = _is_infeasible(counts, fewer, inner, work_left)
            block, work_left = blocks.pop(), work_left - work
            if is_spare:
                kept = fewer
            elif len(block) > 1:
                blocks += np.array_split(block, 2)
    weights = kept.astype(float)
    return conflict_of(model, weights[:rows], weights[rows:].reshape(2, -1)), not blocks


def _is_infeasible(
    counts: Counts, kept: Array, driver: Driver, most_work: float
) -> tuple[bool, float]:
    """With only the `kept` members; and the work that it took to find out."""
    conditions = []
    for each in counts.rest.conditions:
        if len(own := kept[each.first_row : each.first_row + each.excess.size].nonzero()[0]):
            conditions.append(each._replace(excess=each.excess.take(own)))
    fewer = copy.copy(counts)
    fewer.rest = rest = revised(counts.rest, Affine({}, 0.0, 1), conditions)
    if rest.box is not None:
        sides = kept[rest.layout.row_count :].reshape(2, -1)
        rest.box = rest.box._replace(limits=np.where(sides, rest.box.limits, [[-np.inf], [np.inf]]))
    (costs, usage, capacity), applies = counts.budget, kept[counts.limit_rows[counts.binds]]
    budget = Budget(0 * costs, usage[applies], capacity[applies])
    refits = Refits(fewer, None, driver)

    def refit(allowed: Array, near: Trial | None) -> Trial:
        if refits.work > most_work:
            raise Stopped
        return refits(allowed, near)

    search = SupportSearch(budget, refit, driver, lambda _: None)
    search.branch_and_bound(math.inf, 0.0)
    if driver.out_of_time() or refits.work > most_work:
        raise Stopped
    return search.bound == math.inf, refits.work
