"""Two ways to minimise a weighted least-squares model plus a `Penalty`, on a working set.

Both eliminate the intercept by centring the columns, so they see the features alone.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import lapack

from talweg.arrays import Array, PerEntry, spread
from talweg.forms.composite import Restriction
from talweg.functions.penalty import Strength
from talweg.linear.design import is_constant
from talweg.linear.matrices import Matrix, Sparse
from talweg.linear.normal_equations import centred_product, conjugate_gradient
from talweg.solvers.driver import Driver

#: The factor's first size. It grows with the support, which is smaller than the working set.
_FIRST_FACTOR = 104
#: Resumptions of the kernel on one model, after which the caller looks at the true gap.
_MOST_CALLS = 200
#: The features' values, and the `response` and `response_sum` that go with them.
_State = tuple[Array, Array, float]


def _copy_principal(matrix: Array, index: Array, out: Array) -> None:
    """A principal submatrix, a few rows at a time. If `index` ascends, `out` may be `matrix`."""
    for start in range(0, len(index), 64):
        rows = matrix.take(index[start : start + 64], axis=0)
        out[start : start + len(rows), : len(index)] = rows.take(index, axis=1)


class QuadraticModel(ABC):
    def __init__(self, part: Restriction, driver: Driver) -> None:
        self.driver = driver
        self._move_to(part)
        self.centre: Array | None = None
        self.total_weight = 0.0

    def _move_to(self, part: Restriction) -> None:
        self.part, self.matrix, self.size = part, part.design.blocks[0], part.design.features
        self.terms = part.penalty.terms

    @abstractmethod
    def set_curvature(self, weights: PerEntry) -> None:
        """Take the loss's second derivative with respect to each prediction."""

    @abstractmethod
    def _anchor(self, slope: Array) -> None: ...

    @abstractmethod
    def _minimise(self, x: Array, strength: Strength, threshold: float, reduction: float) -> None:
        """Improve the features' values in place."""

    def anchor(self, x: Array, gradient: Array) -> None:
        """Expand the model about `x`, where the loss has this gradient."""
        self.x = x.copy()
        slope = gradient[: self.size].copy()
        if self.centre is not None:
            slope -= self.centre * gradient[-1]
            if len(self.flat):
                slope[self.flat] = 0.0
            self.level = x[-1] + self.centre @ x[:-1] - gradient[-1] / self.total_weight
        if self.part.penalty.tilted:
            slope += self.part.penalty.linear[: self.size]
        self._anchor(slope)

    def minimise(self, strength: Strength, threshold: float, reduction: float) -> Array:
        """The model's minimiser, from the last one; the array is reused by the next call.

        It is sought until a sweep's progress, in the objective's units, is under `threshold` or
        under `reduction` times the first sweep's.
        """
        features = self.x[: self.size]
        if self.size:
            self._minimise(features, strength, threshold, reduction)
        if self.centre is not None:
            self.x[-1] = self.level - self.centre @ features
        return self.x

    @property
    def exhausted(self) -> bool:
        """Whether to stop solving with this model."""
        return self.driver.out_of_time()

    def _note_centre(self, centre: Array, squares: Array) -> None:
        self.centre = centre
        #: The columns that the intercept already explains.
        self.flat = is_constant(centre, squares, self.total_weight).nonzero()[0]


class GramModel(QuadraticModel):
    """Works on the Gram matrix, and finishes exactly. It can follow a changing working set."""

    def __init__(self, part: Restriction, driver: Driver) -> None:
        super().__init__(part, driver)
        self.gram, self.order = np.empty((0, 0)), np.empty(0, np.intp)
        self.factor = np.empty((_FIRST_FACTOR, _FIRST_FACTOR))
        self.count = 0
        self.l2_factor = 0.0
        self._reserve(0)

    def _reserve(self, kept: int) -> None:
        """Make room for the working set, keeping the leading entries."""
        if self.size < len(self.gram):
            return
        room = self.size + (min(self.size // 2, 128) if kept else 0) + 1
        gram, order = self.gram[:kept, :kept], self.order[: self.count]
        self.gram, self.order = np.empty((room, room)), np.empty(room, np.intp)
        self.factored, self.scratch = np.zeros(room, bool), np.empty((5, room))
        if kept:
            self.gram[:kept, :kept], self.order[: self.count], self.factored[order] = (
                gram,
                order,
                True,
            )

    def _forget_factor(self) -> None:
        self.count = 0
        self.factored.fill(False)

    def set_curvature(self, weights: PerEntry, sample: Array | None = None) -> None:
        """With a `sample` of rows, which `weights` then belong to, the Gram matrix is estimated."""
        self.weights, matrix = weights, self.matrix
        if sample is not None:
            matrix = matrix.take_rows(sample)
        self._forget_factor()
        self._fill(matrix, weights, 0)

    def _fill(self, matrix: Matrix, weights: PerEntry, first: int) -> None:
        size, gram, centre = self.size, self.gram, None
        if self.part.design.intercept:
            weights_each = spread(weights, matrix.shape[0])
            self.total_weight = weights_each.sum() or np.inf
            centre = matrix.adjoint(weights_each) / self.total_weight
        if first < size:
            gram[first:size, :size] = matrix.gram(weights, centre, first)
            gram[:first, first:size] = gram[first:size, :first].T
        if centre is not None:
            self._note_centre(centre, gram.diagonal()[:size])
            if len(self.flat):
                gram[self.flat] = gram[:, self.flat] = 0.0

    def follow(self, part: Restriction, kept: Array) -> None:
        """Keeping the curvature, move to a set that begins with these positions of the last."""
        if len(kept) < self.size:
            places = np.full(self.size, -1)
            places[kept] = np.arange(len(kept))
            order = places[self.order[: self.count]]
            self._forget_factor()
            if (order >= 0).all():
                self.count = len(order)
                self.order[: self.count], self.factored[order] = order, True
            _copy_principal(self.gram, kept, self.gram)
        self._move_to(part)
        self._reserve(len(kept))
        self._fill(self.matrix, self.weights, len(kept))

    def _anchor(self, slope: Array) -> None:
        self.slope = slope

    def _minimise(self, x: Array, strength: Strength, threshold: float, reduction: float) -> None:
        from talweg.kernels import active_set

        if strength.l2 != self.l2_factor and self.part.penalty.ridged:
            self._forget_factor()
        self.l2_factor = strength.l2
        descent_work = 0.0
        for _ in range(_MOST_CALLS):
            state, self.count, descent_work, threshold = active_set.minimise(
                self.gram,
                self.slope,
                x,
                self.terms,
                *strength,
                self.factor,
                self.order,
                self.factored,
                self.scratch,
                self.count,
                descent_work,
                threshold,
                reduction,
            )
            reduction = 0.0
            if state == active_set.CONVERGED or self.driver.out_of_time():
                return
            if state == active_set.NEEDS_FACTOR and not self._refactor(active_set.DAMPING):
                return

    def _refactor(self, damping: float) -> bool:
        penalty, size = self.part.penalty, self.size
        curvature = self.gram.diagonal()[:size] + self.l2_factor * penalty.l2[:size]
        moving = np.flatnonzero(penalty.interior(self.x)[:size] & (curvature > 0))
        # The largest come first: those least likely to leave are the dearest to remove.
        moving = moving[np.argsort(-(self.x[moving] ** 2) * curvature[moving])]
        self._forget_factor()
        if len(moving) > len(self.factor):
            self.factor = np.empty((len(moving) * 9 // 8 + 32,) * 2)
        while damping < 1:
            hessian = np.empty((len(moving), len(moving)))
            _copy_principal(self.gram, moving, hessian)
            np.fill_diagonal(hessian, curvature[moving] * (1 + damping))
            lower, failed = lapack.dpotrf(hessian.T, lower=True, overwrite_a=True, clean=False)
            if not failed:
                self.count = len(moving)
                self.factor[: self.count, : self.count] = lower.T
                self.order[: self.count], self.factored[moving] = moving, True
                return True
            damping *= 100
        return False


class ColumnModel(QuadraticModel):
    """Works on the columns: coordinate descent, and conjugate gradients where that is slow."""

    #: Sweeps after which conjugate gradients take a turn on the coordinates that are moving.
    _SWEEPS_PER_TURN = 60

    def __init__(self, part: Restriction, driver: Driver, budget: float) -> None:
        """It gives up on a model that takes more than `budget` multiplications."""
        super().__init__(part, driver)
        penalty = part.penalty
        self.smooth = not (penalty.bounded or penalty.l1.any())
        self.budget, self.work = budget, 0.0
        self.earlier: _State
        if self.smooth:
            return
        if isinstance(self.matrix, Sparse):
            stored = self.matrix.by_columns
            self.columns = stored.indptr, stored.indices, stored.data
        else:
            starts = np.arange(self.size + 1) * self.matrix.shape[0]
            self.columns = starts, np.zeros(0, starts.dtype), self.matrix.matrix().ravel("F")

    def set_curvature(self, weights: PerEntry) -> None:
        self.weights, intercept = weights, self.part.design.intercept
        self.moments = np.array(self.matrix.moments(weights, intercept))
        if intercept:
            self.total_weight = float(spread(weights, self.matrix.shape[0]).sum()) or np.inf
            self._note_centre(*self.moments)
            self.moments[1, self.flat] = 0.0

    def _anchor(self, slope: Array) -> None:
        self.slope = slope
        self.response, self.response_sum = np.zeros(self.matrix.shape[0]), 0.0
        self.factors: list[float] = []

    def _shift(self, x: Array, step: Array) -> None:
        x += step
        self.response += self.weights * self.matrix.apply(step)
        self.response_sum = float(self.response.sum())

    def _minimise(self, x: Array, strength: Strength, threshold: float, reduction: float) -> None:
        self.work = 0.0
        if self.smooth:
            self._conjugate_gradients(x, strength, threshold, reduction)
            return
        everything = visit = np.arange(self.size)
        lowest, run, shuffler = np.inf, 0, None
        self._predict(x, strength.l1)
        last = x.copy(), self.response.copy(), self.response_sum
        for sweeps in range(1, 25 * self._SWEEPS_PER_TURN):
            progress = self._sweep(x, strength, visit)
            if sweeps == 1:
                threshold = max(threshold, reduction * progress)
            if self.exhausted or not (progress > threshold or visit is not everything):
                return
            run, lowest = run + 1, min(lowest, progress)
            if progress > 1.3 * lowest and visit is not everything:
                # Columns that all point one way make cyclic sweeps spiral; shuffled ones do not.
                run, lowest, shuffler = 0, progress, shuffler or np.random.default_rng(0)
            if sweeps % self._SWEEPS_PER_TURN == 0:
                self._conjugate_gradients(x, strength, threshold, 1e-4)
                run = 0
            # Momentum between sweeps takes the square root of their number.
            last = self._extrapolate(x, last, run / (run + 10))
            if not progress > 30 * threshold or sweeps % 4 == 0:
                visit = everything
            elif visit is everything:
                visit = np.flatnonzero((x != 0) | (last[0] != 0))
            if shuffler:
                shuffler.shuffle(visit)
        self._sweep(x, strength, everything)

    @property
    def exhausted(self) -> bool:
        return self.work > self.budget or super().exhausted

    def _extrapolate(self, x: Array, earlier: _State, share: float) -> _State:
        """Move on by `share` of the way from `earlier`, and return the state before that."""
        state = x.copy(), self.response.copy(), self.response_sum
        for now, before in (x, earlier[0]), (self.response, earlier[1]):
            before -= now
            before *= share
            now -= before
        self.response_sum += share * (self.response_sum - earlier[2])
        return state

    def _predict(self, x: Array, l1_factor: float) -> None:
        """Along a path, solutions are piecewise linear in the L1 weight."""
        if len(self.factors) > 1 and self.factors[-2] != self.factors[-1]:
            share = (l1_factor - self.factors[-1]) / (self.factors[-1] - self.factors[-2])
            self.earlier = self._extrapolate(x, self.earlier, min(share, 2.0))
        else:
            self.earlier = x.copy(), self.response.copy(), self.response_sum
        self.factors.append(l1_factor)

    def _sweep(self, x: Array, strength: Strength, visit: Array) -> float:
        from talweg.kernels.coordinate_descent import sweep

        self.work += 2 * len(self.columns[2]) * len(visit) / self.size
        progress, self.response_sum = sweep(
            *self.columns,
            np.atleast_1d(self.weights),
            self.moments,
            0.0 if self.centre is None else self.total_weight,
            self.slope,
            self.terms,
            *strength,
            visit,
            x,
            self.response,
            self.response_sum,
        )
        return progress

    def _conjugate_gradients(
        self, x: Array, strength: Strength, threshold: float, reduction: float
    ) -> None:
        penalty = self.part.penalty.select(np.arange(self.size))
        ridge = strength.l2 * penalty.l2
        curvature = self.moments[1] + ridge
        moving = penalty.interior(x) & (curvature > 0)
        slope = self.slope + self.matrix.adjoint(self.response)
        slope -= self.moments[0] * self.response_sum

        def product(direction: Array) -> Array:
            self.work += 2 * self.matrix.stored_size()
            if self.exhausted:
                return np.zeros(len(direction))
            image = centred_product(self.matrix, self.weights, self.centre, direction)
            return image + ridge * direction

        pull = -(slope + ridge * x + strength.l1 * penalty.l1 * np.sign(x))
        scaling = np.where(moving, 1 / curvature, 0.0)
        step = conjugate_gradient(product, pull, scaling, threshold, reduction, 250)
        if self.smooth:
            self._shift(x, step)
            return
        # Coordinates stop at the kinks they meet; shorten the step until it still descends.
        low = np.where((x > 0) & (penalty.l1 > 0), np.maximum(penalty.lower, 0), penalty.lower)
        high = np.where((x < 0) & (penalty.l1 > 0), np.minimum(penalty.upper, 0), penalty.upper)
        for length in () if self.exhausted else 0.25 ** np.arange(8):
            target = np.clip(x + length * step, low, high)
            change = target - x
            if change @ product(change) / 2 < change @ pull:
                self._shift(x, change)
                x[:] = target
                return
