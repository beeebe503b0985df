"""Hold a quadratic model to linear equalities, by the method of multipliers.

The model is stiffened along the equalities once. Each update of the multipliers then only tilts
it, so a factor and an active set carry over and an update costs about one triangular solve.
"""

import numpy as np

from talweg.arrays import Array
from talweg.forms.composite import Restriction
from talweg.functions.penalty import Strength
from talweg.solvers.models.base import QuadraticModel

_MOST_UPDATES = 40
#: A row starts as stiff as the loss is in one coordinate, since stiffer slows coordinate descent.
#: It may grow by this factor, beyond which the loss would drown in its rounding error.
_MOST_STIFFENING = 1e6
_MET = 1e-15


class Multipliers:
    def __init__(self, rows: int) -> None:
        self.values = self.trusted = np.zeros(rows)
        #: The model's point when its slope was last tilted; anchoring makes a new one.
        self.anchored: Array | None = None

    def attach(self, model: QuadraticModel) -> None:
        """Stiffen a model whose curvature has just been set."""
        equalities = model.part.equalities
        assert equalities is not None
        self.matrix, self.target = equalities.matrix[:, : model.size], equalities.target
        curvatures = model.curvatures() + model.part.penalty.l2[: model.size]
        give = self.matrix**2 / np.where(curvatures > 0, curvatures, np.inf)
        counts = np.count_nonzero(give, axis=1)
        ranked = np.sort(np.hstack([give, np.zeros((len(give), 1))]), axis=1)
        typical = ranked[np.arange(len(give)), model.size - np.maximum(counts - 1, 0) * 3 // 4]
        # A row that no curved coordinate enters has no scale but its own.
        sizes = (self.matrix**2).sum(axis=1) + self.target**2
        fallback = (curvatures.max(initial=0.0) or 1.0) / np.where(sizes > 0, sizes, 1.0)
        self.stiffness = np.where(typical > 0, 1 / typical, fallback)
        # Nor may a row be too soft to lift the cheapest coordinate off its kink.
        prices = model.part.penalty.kinks[: model.size] / abs(self.matrix)
        cheapest = np.fmin.reduce(prices, axis=1, initial=np.inf) / abs(self.target)
        self.stiffness = np.maximum(self.stiffness, np.where(np.isfinite(cheapest), cheapest, 0.0))
        self.growth = 1.0
        self._stiffen(model, self.stiffness)

    def _stiffen(self, model: QuadraticModel, stiffness: Array) -> None:
        if model.size:
            model.stiffen(np.sqrt(stiffness)[:, None] * self.matrix)

    def reported(self, part: Restriction, x: Array) -> Array:
        """The multipliers; an inequality's is never negative, and is zero where it has room."""
        assert part.equalities is not None
        rows, slacks = (part.equalities.matrix * part.equalities.is_slack).nonzero()
        values = self.values.copy()
        values[rows] = np.where(x[slacks] > 0, 0.0, np.maximum(values[rows], 0.0))
        return values

    def merit(self, part: Restriction, x: Array) -> float:
        """An exact penalty, for judging a step from a point that is not feasible."""
        assert part.equalities is not None
        return float(2 * abs(self.values) @ abs(part.equalities.residual(x)))

    def minimise(
        self, model: QuadraticModel, strength: Strength, threshold: float, reduction: float
    ) -> Array:
        """As `QuadraticModel.minimise`."""
        x = model.x[: model.size]  # The model improves this in place.
        if self.anchored is not model.x:
            # The model's slope holds matrix.T @ values, and moves as they would with x.
            self.anchored, self.values = model.x, np.zeros(len(self.target))
        base, previous = self.trusted, np.inf
        residual = self.matrix @ x - self.target
        met = False
        for update in range(4 if reduction else _MOST_UPDATES):
            wanted = base + self.stiffness * residual
            model.slope += (wanted - self.values) @ self.matrix
            # A solve need only be as good as the multipliers are.
            if update:
                model.minimise(strength, max(1e-14 * threshold, 1e-6 * previous), reduction)
            else:
                model.minimise(strength, threshold, reduction or 1e-5)
            residual = self.matrix @ x - self.target
            base = self.values = base + self.stiffness * residual
            error = float(self.stiffness @ residual**2)
            sizes = abs(self.matrix) @ abs(x) + abs(self.target)
            met = error <= threshold or bool((abs(residual) <= 1e-6 * sizes).all())
            exact = error <= 1e-12 * threshold or (abs(residual) <= _MET * sizes).all()
            exact = exact and previous <= 1e-6 * threshold
            slow = error > previous / 30
            if exact or (update > 2 and met and error > previous / 2) or model.exhausted:
                break
            if slow and update > 2:
                if self.growth >= _MOST_STIFFENING and error > previous * 0.99:
                    break  # The working set cannot meet them; the multipliers show what is missing.
                if self.growth < _MOST_STIFFENING:
                    self._stiffen(model, 30 * self.stiffness)
                    self.stiffness, self.growth = 31 * self.stiffness, 31 * self.growth
            previous = error
        if met or (reduction and error < previous / 2):
            self.trusted = self.values
        if not reduction:
            self._snap(model, x, threshold)
        return model.x

    def _snap(self, model: QuadraticModel, x: Array, threshold: float) -> None:
        """A coordinate that only the equalities hold at a kink approaches it, but never lands."""
        penalty, curvatures = model.part.penalty, model.curvatures()
        negligible = max(1e-8 * threshold, 1e-27 * (curvatures @ x**2))
        for ends in np.zeros(model.size), penalty.lower[: model.size], penalty.upper[: model.size]:
            near = (curvatures * (x - ends) ** 2 <= negligible) & (curvatures > 0)
            near &= (penalty.lower[: model.size] <= ends) & (ends <= penalty.upper[: model.size])
            x[near] = ends[near]
