"""The model for group penalties."""

from typing import Any

import numpy as np

from talweg.arrays import Array, PerEntry
from talweg.forms.composite import Restriction
from talweg.functions.groups import GroupPenalty
from talweg.linear.matrices import Dense
from talweg.solvers.driver import Driver
from talweg.solvers.models.columns import ColumnModel


class GroupModel(ColumnModel):
    """Descends a group at a time; if `compress`, on a square root of the Gram matrix."""

    _SWEEPS_PER_TURN = 30

    def __init__(self, part: Restriction, driver: Driver, compress: bool) -> None:
        super().__init__(part, driver, budget=np.inf)
        assert isinstance(part.penalty, GroupPenalty)
        self.compress = compress
        starts = part.penalty.starts
        firsts = np.append(starts[starts < self.size], self.size)
        sizes = np.diff(firsts)
        self.groups = np.array([firsts, np.append(0, np.cumsum(sizes**2))])
        self.units = len(sizes)
        self.scratch = np.empty((3, sizes.max(initial=0)))
        self.grams: Array | None = None

    def set_curvature(self, weights: PerEntry) -> None:
        super().set_curvature(weights)
        self.grams = None
        if self.size and (self.compress or (self.shift is not None and self._is_far_from_origin())):
            self.stiffen(np.zeros((0, self.size)))

    def _is_far_from_origin(self) -> bool:
        """Whether centring during the sweeps would lose too many digits, and can be avoided."""
        centre, squares = self.moments
        far = (self.total_weight * centre**2 > 1e6 * squares) & (squares > 0)
        return bool(far.any()) and (isinstance(self.matrix, Dense) or self.size < 5000)

    def stiffen(self, rows: Array) -> None:
        super().stiffen(rows)
        self.grams = None

    def _units_with(self, flags: Array) -> Array:
        return np.logical_or.reduceat(flags, self.groups[0, :-1]).nonzero()[0]

    def _kernel(self) -> tuple[Any, ...]:
        from talweg.kernels.coordinate_descent import fill_group_grams, sweep_groups

        if self.grams is None:
            self.grams = np.empty(self.groups[1, -1])
            fill: Any = fill_group_grams
            fill(*self._data(), self.groups, self.grams, self._zero_response())
        return sweep_groups, self.groups, self.grams, self.scratch
