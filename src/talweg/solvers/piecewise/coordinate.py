"""Dual coordinate ascent, for sparse rows under a ridge, where no Gram matrix is affordable.

A free column, such as the intercept's, puts an equality on the duals, and that stalls a method
that moves one at a time. It gets an augmented Lagrangian instead: a ridge around an anchor that
follows the coordinate after every sweep, and so exerts no force once they agree.
"""

from collections.abc import Iterator

import numpy as np

from talweg.arrays import Array
from talweg.forms.piecewise import Piecewise
from talweg.solvers.driver import Driver
from talweg.solvers.piecewise.balance import balanced
from talweg.solvers.piecewise.stages import Proposal

_MOST_FREE = 20
#: The free columns' share of a typical row's squared length.
_FREE_SHARE = 0.03
#: After each sweep, this share of its rows is swept so many times more.
_STUBBORN_SHARE, _REVISITS = 0.015, 20
#: So many sweeps without halving the gap mean that the method has stalled.
_PATIENCE = 2000


def applies(form: Piecewise) -> bool:
    """Whether every coordinate has just a ridge, apart from a few that are free."""
    penalty = form.penalty
    plain = not (form.peaks or penalty.bounded or penalty.l1.any())
    return plain and penalty.ridged and int(form.free.sum()) <= _MOST_FREE


class Ascent:
    """Works on x * sqrt(ridge), so that a sweep touches one vector."""

    def __init__(self, form: Piecewise) -> None:
        from talweg.kernels.dual_coordinate import scale_columns

        self.form, count = form, form.rows.shape[0]
        everything = np.arange(count), np.ones(count)
        self.rows = rows = form.rows.sparse_rows(*everything)
        self.free = np.flatnonzero(form.free)
        self.scales = np.where(form.free, np.inf, form.penalty.l2) ** -0.5
        sample = rows.data[::16] * self.scales[rows.indices[::16]]
        total = 16 * (sample @ sample) or 1.0
        free_columns = form.rows.take_columns(self.free).dense_rows(*everything)
        squares = len(self.free) * (free_columns**2).sum(axis=0)
        self.scales[self.free] = (_FREE_SHARE * total / (squares + (squares == 0))) ** 0.5
        lengths = np.empty(count)
        scale_columns(rows.indptr, rows.indices, rows.data, self.scales, lengths)
        self.numbers = np.column_stack((form.offset, form.low, form.high, lengths))
        self.x, self.y = -self.scales * form.penalty.linear, np.zeros(count)
        self.presses, self.random = np.empty(count), np.random.default_rng(0)

    def proposals(self, most_passes: float, driver: Driver) -> Iterator[Proposal]:
        """Each answer that seems to meet the tolerance, and the last one whatever its gap."""
        form, x, free = self.form, self.x, self.free
        everything = np.flatnonzero(form.high > form.low)
        visit, margin, anchor = everything.copy(), np.inf, np.zeros(len(free))
        passes, aim, review, best, idle = 0.0, driver.tol, 0.1, np.inf, 0
        while passes < most_passes and idle < _PATIENCE:
            share = len(visit) / len(everything)
            passes += share + 0.02
            kept, margin, gap = self._sweep(visit, margin)
            visit = visit[:kept]
            if 0 < kept < 0.6 * len(everything):
                self._revisit(visit)
            anchor, x[free] = x[free], 2 * x[free] - anchor
            objective = form.offset @ self.y - (x @ x - x[free] @ x[free]) / 2 + form.constant + gap
            gap /= abs(objective) or 1.0
            driver.record(objective, gap)
            best, idle = (gap, 0) if gap < best / 2 else (best, idle + 1)
            if driver.limit_reached() or not np.isfinite(gap):
                break
            if gap <= aim:
                yield self._proposal()
                visit, aim = everything.copy(), gap / 2
            elif gap <= review and share < 1:  # A dropped row may have come back into play.
                visit, review = everything.copy(), gap / 30
        yield self._proposal()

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

    def _proposal(self) -> Proposal:
        return Proposal(self.scales * self.x, balanced(self.form, self.y))
