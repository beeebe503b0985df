"""A fit with a nuclear norm, as a penalty or a ball; and its duality gap.

For duals y that balance the effects, let G be the reader's adjoint of y. No point does better than

    offset @ y - conjugate(y) - radius * max(spectral norm of G - weight, 0)

Without a ball, y is scaled down until that norm is at most the weight.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array, as_dense
from talweg.forms.low_rank.fit import Fit, Point
from talweg.linear.low_rank import LowRank, Sampling, reciprocal, spectral_norm_bound
from talweg.results.certificate import ROUNDING, relative_gap


class Answer(NamedTuple):
    point: Point
    duals: Array
    objective: float
    bound: float
    gap: float
    violation: float
    #: The multiplier of the limit on the nuclear norm.
    pressure: float = 0.0

    @property
    def error(self) -> float:
        return max(self.gap, self.violation) if np.isfinite(self.objective + self.gap) else np.inf


@dataclass(frozen=True, eq=False)
class Nuclear:
    fit: Fit
    weight: float
    radius: float = np.inf

    @cached_property
    def loads(self) -> Array:
        """The reader's loads. A row on the effects alone counts as much as their other rows."""
        loads, squares = self.fit.reader.loads(), self.fit.effects.power(2)
        if not loads.all():
            columns = squares.T @ reciprocal(loads)
            loads = np.where(loads > 0, loads, squares @ reciprocal(columns))
        return np.where(loads > 0, loads, loads.max() or 1.0)

    def threshold(self, values: Array, step: float) -> float:
        """What a proximal step takes off singular values, which are in falling order."""
        least = step * self.weight
        if self.radius == np.inf:
            return least
        return max(
            least, float(((values.cumsum() - self.radius) / np.arange(1, len(values) + 1)).max())
        )

    def estimate(self, point: Point, u: Array, duals: Array, spectral_norm: float) -> Answer:
        """What `certify` might say, cheaply, given an estimate of G's norm."""
        assert isinstance(point.matrix, LowRank)
        answer = self._answer(point, u, point.matrix.nuclear_norm(), duals, spectral_norm)
        excess, sizes = np.linalg.norm(self.fit.excess(u)), np.linalg.norm(self.fit.sizes(u))
        return answer._replace(violation=float(excess / (sizes or 1.0)))

    def certify(self, point: Point, duals: Array) -> Answer:
        fit = self.fit
        point = self._mended(point, duals)
        if isinstance(point.matrix, LowRank):
            size = point.matrix.nuclear_norm()
        else:
            size = float(np.linalg.norm(point.matrix, "nuc"))
        duals = fit.balanced(duals, 1 / self.loads)
        spectral_norm = spectral_norm_bound(fit.reader.adjoint(duals))
        u = fit.rows(point)
        answer = self._answer(point, u, size, duals, spectral_norm)
        outside = (size - self.radius) / (size + self.radius) if size > self.radius else 0.0
        return answer._replace(violation=max(fit.violation(point, u), outside))

    def _answer(self, point: Point, u: Array, size: float, duals: Array, norm: float) -> Answer:
        fit, pressure = self.fit, max(norm - self.weight, 0.0)
        objective = fit.value(u) + self.weight * size
        if self.radius < np.inf:
            bound = fit.dual_value(duals) - self.radius * pressure
        else:
            duals, pressure = duals * (self.weight / norm) if pressure else duals, 0.0
            bound = fit.dual_value(duals)
        if (floor := fit.dual_value(0 * duals)) > bound:
            duals, bound, pressure = 0 * duals, floor, 0.0
        priced = abs(duals) @ abs(fit.excess(u)) + pressure * max(size - self.radius, 0.0)
        rounding = fit.rounding(u, duals) + ROUNDING * (self.weight + pressure) * size
        gap = float(relative_gap(abs(objective - bound) + priced, objective, rounding))
        return Answer(point, duals, objective, min(bound, objective), gap, 0.0, pressure)

    def at_kinks(self, duals: Array) -> Array:
        """The rows that the duals say are zero."""
        low, high = self.fit.box
        return np.flatnonzero(self.fit.kinks & (low < duals) & (duals < high))

    def roughness(self, matrix: LowRank, u: Array, duals: Array) -> float:
        """How far rows are from their kinks. Below one, moving them there keeps the rank."""
        rows = self.at_kinks(duals)
        distance = float(np.linalg.norm(u[rows] / np.sqrt(self.loads[rows])))
        shape = self.fit.reader.shape
        largest = LowRank(matrix.left[:, :1], matrix.right[:, :1]).nuclear_norm()
        # NumPy ignores singular values below max(shape) * EPSILON of the largest.
        allowed = max(*shape, 8) * EPSILON * largest * max(min(shape) ** 0.25 / 3, 0.5)
        return distance / allowed if allowed else np.inf if distance else 0.0

    def _mended(self, point: Point, duals: Array) -> Point:
        """The point within its bounds; and on its kinks, if that costs no rank."""
        fit, reader, matrix = self.fit, self.fit.reader, point.matrix
        if isinstance(reader, Sampling) and isinstance(matrix, LowRank) and not len(point.effects):
            rows = self.at_kinks(duals)
            if len(rows) and self.roughness(matrix, fit.rows(point), duals) <= 1:
                matrix = matrix.toarray()
                matrix.put(reader.places[rows], -fit.offset[rows] / reader.scales[rows] + 0.0)
        return Point(matrix if fit.limits is None else fit.clipped(as_dense(matrix)), point.effects)
