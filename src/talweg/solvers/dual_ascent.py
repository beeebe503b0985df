"""Dual coordinate ascent, for sparse rows under a ridge, where no Gram matrix is affordable.

A free column, such as the intercept's, puts an equality on the duals, and that stalls a method
that moves one at a time. It gets an augmented Lagrangian instead: a ridge around an anchor that
follows the coordinate after every sweep, and so exerts no force once they agree.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array, PerEntry, spread
from talweg.functions.penalty import Penalty
from talweg.solvers.driver import Driver

#: The anchored columns' share of a typical row's squared length.
_ANCHORED_SHARE = 0.03
#: After each sweep, this share of its rows is swept so many times more.
_STUBBORN_SHARE, _REVISITS = 0.015, 20
#: So many sweeps without halving the gap mean that the method has stalled.
_PATIENCE = 2000


class Costs(NamedTuple):
    """A row costs the most of y * (row @ x + offset) - softness * y**2 / 2, for y in its box."""

    offset: Array
    low: Array
    high: Array
    softness: PerEntry = 0.0
    constant: float = 0.0


class Ascent:
    """Works on x * sqrt(ridge), so that a sweep touches one vector."""

    def __init__(
        self, rows: Any, costs: Costs, penalty: Penalty, anchored: Array, squares: Array
    ) -> None:
        """It writes over the CSR `rows`. `squares` are the `anchored` columns' squared lengths."""
        from talweg.kernels.dual_coordinate import scale_columns

        self.rows, self.costs, self.anchored, count = rows, costs, anchored, rows.shape[0]
        ridge = penalty.l2.copy()
        ridge[anchored] = np.inf
        sample = rows.data[::16] ** 2 / ridge[rows.indices[::16]]
        allowed = _ANCHORED_SHARE * (16 * sample.sum() or 1.0) / max(len(anchored), 1)
        ridge[anchored] = np.maximum((squares + (squares == 0)) / allowed, penalty.l2[anchored])
        #: The share of their ridge that is not their own, and so is centred on the anchor.
        self.borrowed = 1 - penalty.l2[anchored] / ridge[anchored]
        self.scales, lengths = ridge**-0.5, np.empty(count)
        scale_columns(rows.indptr, rows.indices, rows.data, self.scales, lengths)
        self.numbers = np.column_stack((*costs[:3], lengths, spread(costs.softness, count)))
        self.x, self.y = -self.scales * penalty.linear, np.zeros(count)
        self.presses, self.random = np.empty(count), np.random.default_rng(0)

    def proposals(self, most_passes: float, driver: Driver) -> Iterator[tuple[Array, Array]]:
        """Each point, with its duals, that seems to meet the tolerance; and then the last one."""
        costs, x, y, anchored = self.costs, self.x, self.y, self.anchored
        everything = np.flatnonzero(costs.high > costs.low)
        visit, margin, anchor = everything.copy(), np.inf, np.zeros(len(anchored))
        passes, aim, review, best, idle = 0.0, driver.tol, 0.1, np.inf, 0
        while passes < most_passes and idle < _PATIENCE:
            share = len(visit) / len(everything)
            passes += share + 0.02
            kept, margin, gap = self._sweep(visit, margin)
            visit = visit[:kept]
            if kept and (kept < 0.6 * len(everything) or idle > 1):
                self._revisit(visit)
            anchor, x[anchored] = x[anchored], x[anchored] + self.borrowed * (x[anchored] - anchor)
            squares = x @ x - self.borrowed @ x[anchored] ** 2 + y @ (costs.softness * y)
            objective = costs.offset @ y - squares / 2 + costs.constant + gap
            gap /= abs(objective) or 1.0
            driver.record(objective, gap)
            best, idle = (gap, 0) if gap < best / 2 else (best, idle + 1)
            if driver.limit_reached() or not np.isfinite(gap):
                break
            if gap <= aim:
                yield self.scales * x, y
                visit, aim = everything.copy(), gap / 2
            elif gap <= review and share < 1:  # A dropped row may have come back into play.
                visit, review = everything.copy(), gap / 30
        yield self.scales * x, y

    def _sweep(self, visit: Array, margin: float) -> tuple[int, float, float]:
        from talweg.kernels.dual_coordinate import sweep

        self.random.shuffle(visit)
        matrix = self.rows.indptr, self.rows.indices, self.rows.data
        return sweep(*matrix, self.numbers, visit, margin, self.x, self.y, self.presses)

    def _revisit(self, visited: Array) -> None:
        """Nearly equal rows undo each other's steps. They are few, and press hardest."""
        rest = int(len(visited) * (1 - _STUBBORN_SHARE))
        stubborn = visited[np.argpartition(self.presses[: len(visited)], rest)[rest:]]
        for _ in range(_REVISITS):
            self._sweep(stubborn, np.inf)
