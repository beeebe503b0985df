"""The model for large supports."""

from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.arrays import EPSILON, Array, PerEntry, spread
from talweg.forms.composite import Restriction
from talweg.functions.penalty import Penalty, Strength
from talweg.linear.conjugate_gradients import centred_product, conjugate_gradient, jacobi_diagonal
from talweg.linear.matrices import Dense, Matrix
from talweg.linear.normal_equations import row_inverse, triangular_root
from talweg.linear.outputs import Coupled, PerOutput
from talweg.solvers.driver import Driver
from talweg.solvers.models.base import QuadraticModel
from talweg.solvers.models.layout import Layout

#: A sweep's progress, as a share of curvature * x**2, that rounding alone can cause.
_ROUNDING = (8 * EPSILON) ** 2
_MOST_FAILURES = 20
#: The features' values, and the `response` and `response_sum` that go with them.
_State = tuple[Array, Array, float]


class ColumnModel(QuadraticModel):
    """Works on the columns: coordinate descent, and conjugate gradients where that is slow."""

    #: Sweeps after which conjugate gradients take a turn on the coordinates that are moving.
    _SWEEPS_PER_TURN = 60

    def __init__(self, part: Restriction, driver: Driver, budget: float) -> None:
        """It gives up on a model that takes more than `budget` multiplications."""
        super().__init__(part, driver)
        penalty = part.penalty
        self.smooth = not (penalty.bounded or penalty.kinks.any())
        self.budget, self.work = budget, 0.0
        #: How many solves in a row have used all their sweeps.
        self.failures = 0
        self.earlier: _State
        #: A preconditioner that outlasts changes of curvature.
        self.inverse: Callable[[Array], Array] | None = None
        #: With no sweeps, the last step: it moves the anchor only if the model is used again.
        self.pending: Array | None = None
        self._layout: Layout | None = None
        #: The sweeps that the last model took.
        self.sweeps = 0
        #: The most products that conjugate gradients have needed, or are expected to.
        self.products = 4
        #: How many coordinates, or groups of them, a sweep can visit.
        self.units = self.size

    def _use(self, matrix: Matrix, weights: PerEntry, centred: bool) -> None:
        """Sweep over these columns."""
        if matrix is not self.matrix:
            self.matrix, self._layout = matrix, None
        self.weights, self.moments = weights, np.array(matrix.moments(weights, centred))
        #: What the sweeps take off each column.
        self.shift = self.moments[0] if centred else None
        self._arrays: tuple[Any, ...] | None = None

    def set_curvature(self, weights: PerEntry, sample: Array | None = None) -> None:
        """Only a smooth model on sparse data takes a `sample`."""
        design = self.part.design
        matrix = design.blocks[0] if sample is None else design.blocks[0].take_rows(sample)
        self._use(matrix, weights, design.intercept)
        if design.intercept:
            self.total_weight = float(spread(weights, matrix.shape[0]).sum()) or np.inf
            self._note_centre(*self.moments)
            self.moments[1, self.flat] = 0.0
        self._anchor(np.zeros(self.size))

    def curvatures(self) -> Array:
        return self.moments[1]

    def stiffen(self, rows: Array) -> None:
        """From here on, the columns are those of a square root of the Hessian."""
        gram, slope = self.matrix.gram(self.weights, self.shift), self._current_slope()
        flat = self.moments[1] == 0
        gram[flat] = gram[:, flat] = 0.0
        self._use(Dense(np.hstack([triangular_root(gram).T, rows.T]).copy().T), 1.0, centred=False)
        self._anchor(slope)

    def _current_slope(self) -> Array:
        if self.pending is not None:
            self.slope += centred_product(self.matrix, self.weights, self.shift, self.pending)
            self.pending = None
        if self.response is None:
            return self.slope
        weighted = self.layout.weighted(self.weights, self.response)
        return self.slope + self.matrix.adjoint(weighted) - self.moments[0] * self.response_sum

    @property
    def layout(self) -> Layout:
        if self._layout is None:
            coupled = isinstance(self.weights, Coupled)
            self._layout = Layout(self.matrix, self.moments, self.total_weight, coupled)
        return self._layout

    def _zero_response(self) -> Array:
        means = self.layout.count * isinstance(self.weights, Coupled)
        return np.zeros(self.matrix.shape[0] + means)

    def _anchor(self, slope: Array) -> None:
        self.slope, self.response_sum = slope, 0.0
        self.response: Any = None  # Made by the first sweep.
        self.pending = None
        self.factors: list[float] = []

    def _move(self, x: Array, step: Array) -> None:
        x += step
        if self.smooth:
            self.pending = step
        else:
            self.response += self.layout.response(self.weights, self.matrix.apply(step))
            self.response_sum = 0.0 if self.shift is None else float(self.response.sum())

    def _minimise(self, x: Array, strength: Strength, threshold: float, reduction: float) -> None:
        self.work = 0.0
        if self.smooth:
            self._conjugate_gradients(x, strength, threshold, reduction)
            return
        everything = visit = np.arange(self.units)
        lowest, turn, run, shuffler = np.inf, np.inf, self.sweeps // 5, None
        if self.response is None:
            self.response = self._zero_response()
        self._predict(x, strength.l1)
        last = x.copy(), self.response.copy(), self.response_sum
        for sweeps in range(1, 25 * self._SWEEPS_PER_TURN):
            progress, self.sweeps = self._sweep(x, strength, visit), min(sweeps, 50)
            if sweeps == 1:
                turn = progress
                rounding = _ROUNDING * (self.moments[1] @ (x * x))
                threshold = max(threshold, reduction * progress, rounding)
            if self.exhausted:
                return
            if not (progress > threshold or visit is not everything):
                self.failures = 0
                return
            run, lowest = run + 1, min(lowest, progress)
            if progress > 1.3 * lowest and visit is not everything:
                # Columns that all point one way make cyclic sweeps spiral; shuffled ones do not.
                run, lowest, shuffler = 0, progress, shuffler or np.random.default_rng(0)
            if sweeps % self._SWEEPS_PER_TURN == 0:
                if progress > 1e-3 * turn:
                    self._conjugate_gradients(x, strength, threshold, 1e-4)
                    run = 0
                turn = progress
            # Momentum between sweeps takes the square root of their number.
            last = self._extrapolate(x, last, run / (run + 10) * (sweeps > 1))
            if not progress > 30 * threshold or sweeps % 4 == 0:
                visit = everything
            elif visit is everything:
                visit = self._units_with((x != 0) | (last[0] != 0))
            if shuffler:
                shuffler.shuffle(visit)
        self._sweep(x, strength, everything)
        self.failures += 1

    def _units_with(self, flags: Array) -> Array:
        return flags.nonzero()[0]

    @property
    def exhausted(self) -> bool:
        # Each update of a multiplier is a solve, so one that never converges would cost minutes.
        is_hopeless = self.part.equalities is not None and self.failures >= _MOST_FAILURES
        return self.work > self.budget or is_hopeless or super().exhausted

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
        self.work += 2 * self.layout.entries * len(visit) / self.units
        sweep, *extras = self._kernel()
        progress, self.response_sum = sweep(
            *self._data(),
            self.slope,
            self.terms,
            *strength,
            visit,
            x,
            self.response,
            self.response_sum,
            *extras,
        )
        return progress

    def _data(self) -> tuple[Any, ...]:
        if self._arrays is None:
            layout, total_weight = self.layout, 0.0 if self.shift is None else self.total_weight
            columns = layout.places, layout.rows, layout.values
            self._arrays = *columns, layout.weights(self.weights), self.moments, total_weight
        return self._arrays

    def _kernel(self) -> tuple[Any, ...]:
        """The compiled sweep, and any further arguments that it takes."""
        from talweg.kernels.coordinate_descent import sweep

        return (sweep,)

    def _preconditioner(
        self, penalty: Penalty, x: Array, strength: Strength, moving: Array
    ) -> Callable[[Array], Array] | None:
        """One that is worth more than the diagonal, if there is one."""
        matrix, ridge = self.matrix, strength.l2 * penalty.l2
        if not self.smooth:
            return None
        if isinstance(matrix, PerOutput):
            self.inverse = self.inverse or matrix.rough_inverse(self.weights, ridge)
            return self.inverse
        # The rows' Gram matrix costs about one product for every forty rows.
        if isinstance(matrix, Dense) and ridge.any() and matrix.shape[0] < 40 * self.products:
            return (
                row_inverse(self.part.design, self.weights, ridge)
                if matrix.shape[0] < self.size
                else None
            )
        return None

    def _conjugate_gradients(
        self, x: Array, strength: Strength, threshold: float, reduction: float
    ) -> None:
        penalty, slope = self.part.penalty.select(np.arange(self.size)), self._current_slope()
        diagonal, bend = penalty.hessian(x, strength)
        curvature = (
            jacobi_diagonal(self.moments[1], diagonal)
            if self.smooth
            else self.moments[1] + diagonal
        )

        calls: list[int] = []

        def product(direction: Array) -> Array:
            self.work += 2 * self.matrix.stored_size() / getattr(self.matrix, "outputs", 1)
            calls.append(1)
            if self.exhausted:
                return np.zeros(len(direction))
            return centred_product(self.matrix, self.weights, self.shift, direction)

        pull = -(slope + strength.l2 * penalty.l2 * x + strength.l1 * penalty.kink_slopes(x))
        scaling = np.where(penalty.interior(x) & (curvature > 0), 1 / curvature, 0.0)
        inverse = self._preconditioner(penalty, x, strength, scaling > 0)
        step = conjugate_gradient(
            lambda d: product(d) + bend(d),
            pull,
            inverse or scaling.__mul__,
            threshold,
            reduction,
            250,
        )
        if self.smooth:
            self.products = max(self.products, len(calls))
            self._move(x, step)
            return
        # Coordinates stop at the kinks they meet; shorten the step until it still descends.
        low = np.where((x > 0) & (penalty.l1 > 0), np.maximum(penalty.lower, 0), penalty.lower)
        high = np.where((x < 0) & (penalty.l1 > 0), np.minimum(penalty.upper, 0), penalty.upper)
        allowed = penalty.value(x, strength)
        allowed += 8 * EPSILON * abs(allowed)
        for length in () if self.exhausted else 0.25 ** np.arange(8):
            target = np.clip(x + length * step, low, high)
            change = target - x
            rise = change @ (slope - penalty.linear + product(change) / 2)
            if rise + penalty.value(target, strength) <= allowed:
                self._move(x, change)
                x[:] = target
                return
