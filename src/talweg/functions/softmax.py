"""The multinomial loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from talweg.arrays import Array, PerEntry
from talweg.functions.losses import SmoothLoss, x_log_x
from talweg.linear.outputs import Coupled

#: On more entries than this, it is worth checking whether all are small enough to need no shift.
_LONG, _SAFE = 10_000, 100.0


@dataclass(frozen=True)
class Softmax(SmoothLoss):
    """The log-sum-exp of each run of `outputs` entries, shared evenly among them."""

    outputs: int
    name, model = "log_sum_exp", "multinomial regression"
    recedes = True

    def _exponentials(self, u: Array) -> tuple[Array, Array, PerEntry]:
        """exp(u - shift) by sample, their sums, and the shifts, which keep those in range."""
        grouped = u.reshape(*u.shape[:-1], -1, self.outputs)
        if u.size > _LONG and u.min() > -_SAFE and u.max() < _SAFE:
            exponentials = np.exp(grouped)
            return exponentials, exponentials @ np.ones(self.outputs), 0.0
        # NumPy reduces a short last axis slowly.
        largest = np.ascontiguousarray(grouped.swapaxes(-1, -2)).max(axis=-2)
        exponentials = np.exp(grouped - largest[..., None])
        return exponentials, exponentials @ np.ones(self.outputs), largest

    def value(self, u: Array) -> Array:
        _, sums, largest = self._exponentials(u)
        return ((largest + np.log(sums)) / self.outputs).repeat(self.outputs, axis=-1)

    def derivatives(self, u: Array) -> tuple[Array, Any]:
        exponentials, sums, _ = self._exponentials(u)
        probabilities = (exponentials / sums[..., None]).reshape(u.shape)
        return probabilities.copy(), Coupled(probabilities, self.outputs)

    def safe_curvature(self, u: Array) -> PerEntry:
        return 0.5

    def slope_range(self) -> tuple[PerEntry, PerEntry]:
        return 0.0, 1.0

    def conjugate(self, v: Array) -> Array:
        sums = v.reshape(*v.shape[:-1], -1, self.outputs) @ np.ones(self.outputs)
        return np.where(abs(sums - 1).repeat(self.outputs, axis=-1) < 1e-12, x_log_x(v), np.inf)

    def like(self, curvatures: Array) -> Any:
        return Coupled(curvatures, self.outputs)

    def contrast(self, u: Array, target: Array) -> Array:
        grouped = u.reshape(*u.shape[:-1], -1, self.outputs)
        observed = np.einsum("...k,...k->...", grouped, target.reshape(-1, self.outputs))
        return (grouped - observed[..., None]).reshape(u.shape)
