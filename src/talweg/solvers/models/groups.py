"""The model for group penalties."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from scipy.linalg import lapack

from talweg.arrays import Array, PerEntry
from talweg.forms.composite import Restriction
from talweg.functions.groups import GroupPenalty
from talweg.functions.penalty import Penalty, Strength
from talweg.linear.matrices import Dense
from talweg.linear.normal_equations import triangular_root
from talweg.linear.outputs import PerOutput
from talweg.linear.threads import over_blocks
from talweg.solvers.driver import Driver
from talweg.solvers.models.choice import gram_cost
from talweg.solvers.models.columns import ColumnModel

#: The most groups whose lengths are solved for at once, and the most times for one model.
_MOST_RESCALED, _MOST_RESCALINGS = 2000, 6


class GroupModel(ColumnModel):
    """Descends a group at a time; if `compress`, on a square root of the Gram matrix."""

    _SWEEPS_PER_TURN = 20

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

    def set_curvature(self, weights: PerEntry, sample: Array | None = None) -> None:
        super().set_curvature(weights, sample)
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

    def _minimise(self, x: Array, strength: Strength, threshold: float, reduction: float) -> None:
        """The duality gap is of first order only in the groups' lengths.

        So on a large model the sweeps stop at half the digits, and the lengths are solved exactly.
        """
        matrix, penalty = self.matrix, self.part.penalty
        plain = not (reduction or penalty.bounded or self.part.equalities)
        wide = matrix.stored_size() > max(1e5, self.units * matrix.shape[0] / 2)
        if plain and wide and not isinstance(matrix, PerOutput):
            coarse = (threshold * abs(penalty.value(self.x, strength))) ** 0.5 / 20
            super()._minimise(x, strength, max(coarse, threshold), 0.0)
            for _ in range(_MOST_RESCALINGS):
                used = np.logical_or.reduceat(x != 0, self.groups[0, :-1])
                exact = self._rescale(x, strength, used.nonzero()[0])
                if exact is None or self.exhausted:
                    break
                if not self._sweep(x, strength, (~used).nonzero()[0]) > threshold / 100 and exact:
                    return
            self.factors = []  # It is still the same value of the path.
        super()._minimise(x, strength, threshold, reduction)

    def _rescale(self, x: Array, strength: Strength, used: Array) -> bool | None:
        """Minimise over a factor for each group in `used`, none below zero.

        Returns whether none reached zero, or None if their predictions are dependent.
        """
        from talweg.kernels.coordinate_descent import group_predictions

        if not 0 < len(used) < min(self.matrix.shape[0], _MOST_RESCALED):
            return None
        firsts, penalty = self.groups[0], self.part.penalty
        predictions = np.zeros((len(used), self.matrix.shape[0]))
        ends = np.array([firsts[used], firsts[used + 1]])
        layout = self.layout
        group_predictions(
            layout.places, layout.rows, layout.values, np.ones(1), x, ends, predictions
        )

        def by_group(values: Array) -> Array:
            return np.add.reduceat(values[: self.size], firsts[:-1])[used]

        centre = None if self.shift is None else by_group(self.shift * x)
        ridge = by_group(strength.l2 * penalty.l2 * self.x**2)
        slope = by_group(self.slope * x) + predictions @ self.response + ridge
        slope += by_group(strength.l1 * penalty.kink_slopes(self.x) * self.x)
        if centre is not None:
            slope -= centre * self.response_sum
        hessian = Dense(predictions.T).gram(self.weights, centre)
        hessian.flat[:: len(used) + 1] += ridge
        _, step, failed = lapack.dposv(hessian.T, -slope, overwrite_a=True)
        if failed:
            return None
        lowest = step.min()
        changes = np.zeros(self.units)
        changes[used] = step = step / max(1.0, -lowest)
        x += changes.repeat(np.diff(firsts)) * x
        self.response += self.weights * (step @ predictions)
        if centre is not None:
            self.response_sum += self.total_weight * float(step @ centre)
        return bool(lowest > -1)

    def _preconditioner(
        self, penalty: Penalty, x: Array, strength: Strength, moving: Array
    ) -> Callable[[Array], Array] | None:
        """The Hessian's own factor: where sweeps are slow, so are plain conjugate gradients."""
        assert isinstance(penalty, GroupPenalty)
        chosen = moving.nonzero()[0]
        matrix = self.matrix.select(chosen)
        if not len(chosen) or gram_cost(matrix) > 200 * self.matrix.stored_size() + 1e6:
            return None
        gram = matrix.gram(self.weights, None if self.shift is None else self.shift[chosen])
        root = triangular_root(gram + penalty.hessian_matrix(x, strength, chosen))

        def solve(residual: Array) -> Array:
            step = np.zeros(len(residual))
            step[chosen] = lapack.dpotrs(root, residual[chosen])[0]
            return step

        return solve if root.diagonal().all() else None

    def _units_with(self, flags: Array) -> Array:
        return np.logical_or.reduceat(flags, self.groups[0, :-1]).nonzero()[0]

    def _kernel(self) -> tuple[Any, ...]:
        from talweg.kernels.coordinate_descent import fill_group_grams, sweep_groups

        if self.grams is None:
            self.grams = np.empty(self.groups[1, -1])
            data, kernel = self._data(), cast(Any, fill_group_grams)

            def fill(share: slice) -> None:
                groups = self.groups[:, share.start : share.stop + 1].copy()
                kernel(*data, groups, self.grams, self._zero_response())

            over_blocks(fill, self.units, self.layout.entries * len(self.grams) / self.size)
        return sweep_groups, self.groups, self.grams, self.scratch
