"""Preconditioned L-BFGS, for a large fit without kinks or bounds.

A step takes one or two passes over the data, and its line search none. Newton's method would take
a Gram matrix, which pays only when the steps are slow; so one is formed, as a preconditioner, once
they have cost about as much.
"""

import math
from collections import deque
from typing import Any

import numpy as np

from talweg.arrays import Array, spread
from talweg.forms.composite import Composite
from talweg.functions.losses import SquaredHinge
from talweg.functions.softmax import Softmax
from talweg.linear.matrices import Dense
from talweg.linear.outputs import Coupled, diagonal_of
from talweg.linear.preconditioner import Inverse, Preconditioner
from talweg.solvers.driver import Driver
from talweg.solvers.look_ahead import LookAhead

_MOST_PAIRS, _MOST_STEPS = 60, 3000
#: The steps that are still needed after a new Gram matrix, typically.
_STEPS_AFTER = 4
#: A line search ends when this share of the first slope is left.
_FLAT = 0.1
#: A lead-in starts near this stiffness, weakens the ridge by this ratio, and stops at this gap.
_FIRST_STIFFNESS, _RATIO, _ROUGH = 2.0, 4.0, 0.1
#: Below this argument a logistic or Poisson row may be on its way to infinity.
_SATURATED = -30.0


class Descent:
    """Of the form it reads the design, the loss and the constant; the ridge is the table's."""

    def __init__(
        self,
        form: Composite,
        table: Preconditioner,
        driver: Driver,
        problems: int,
        rival_cost: float = math.inf,
    ) -> None:
        """It stops early, and `is_outrun`, if another method at `rival_cost` would be quicker."""
        self.rival_cost, self.is_outrun = rival_cost, False
        #: Along a path, how many values are expected to share a factor.
        self.problems = min(problems, 5)
        self.form, self.loss, self.table, self.driver = form, form.loss, table, driver
        self.unit_ridge = table.ridge
        count, width, size = *table.data.shape, table.ridge.size
        self.look_ahead = LookAhead.of(table, form.loss)
        passes = 1.3 if self.look_ahead else 2
        self.step_cost = passes * table.pass_cost() + 10 * (form.design.count + 2 * size) + 1e5
        #: The rows of the next Gram matrix.
        self.rows = (
            count if not isinstance(table.data, Dense) else min(max(25 * width, 1500), count)
        )
        self.may_recede = np.any(self.loss.function.recedes) and not table.ridge[:width].all()
        # As many pairs as add a third to a step. For squares, one gives conjugate gradients.
        memory = int(min(self.step_cost / (12 * size + 3e4), _MOST_PAIRS))
        memory = max(memory, 5) if memory > 15 or not self.loss.is_quadratic else 1
        self.pairs: deque[tuple[Array, Array, float]] = deque(maxlen=memory)
        #: How far each step since the last preconditioner lowered the objective.
        self.falls: list[float] = []
        self.factors, self.scaling = 0, 1.0
        self.inverse: Inverse
        #: The steps since the last factor.
        self.age = 0

    def run(self, x: Array, factor: float, tol: float) -> Array | None:
        """The last point, under the ridge times `factor`; None if it is no good as a start."""
        if self.is_outrun:
            return None
        for stronger in self._lead_in(x, factor):
            found = self._minimise(x, stronger, _ROUGH)
            if found is None or self.is_outrun:
                return found
            x = found
        return self._minimise(x, factor, tol)

    def _lead_in(self, x: Array, factor: float) -> Array:
        """Under a slight ridge, steps on separable data are cut short by rows that cross a hinge.

        The solutions under stronger ridges have nearly the same rows at the hinge.
        """
        count, width = self.table.data.shape
        is_hinge = isinstance(self.loss.function, SquaredHinge) and self.unit_ridge[:width].all()
        if not is_hinge or count > 4 * width or x[:width].any():
            return np.zeros(0)
        self.table.ridge = factor * self.unit_ridge
        excess = self.table.stiffness(2 * self.loss.curvature_weights) / _FIRST_STIFFNESS
        stages = int(math.log(excess, _RATIO)) if 1 < excess < math.inf else 0
        return factor * _RATIO ** np.arange(stages, 0, -1)

    def _minimise(self, x: Array, factor: float, tol: float) -> Array | None:
        self.table.ridge = factor * self.unit_ridge
        self.ridge = ridge = self.table.ridge.ravel()
        loss, design, rival_cost = self.loss, self.form.design, self.rival_cost
        variances = 1 / np.where(ridge > 0, ridge, np.inf)
        if isinstance(loss.function, Softmax):
            x = self.table.balanced(x)
        u = loss.argument(design.apply(x))
        slopes, curvatures = loss.function.derivatives(u)
        gradient = design.adjoint(loss.dual(slopes)) + ridge * x
        objective = self._objective(x, u)
        if not math.isfinite(objective + gradient.sum()):
            return None
        self.pairs.clear()
        self.falls = []
        # Along a path, a factor serves the next ridge nearly as well.
        is_cheap = self.table.factor_cost(self.rows) < 2 * self.step_cost
        if not (self.factors or (is_cheap and self._factor(x, u, curvatures))):
            self.inverse = self.table.diagonal(self._weights(u, curvatures))
        # The best multiple of a direction changes slowly, and a look ahead should end near it.
        measured_at, reach = objective, 1.0
        if isinstance(curvatures, Coupled):  # Newton's method would see how the classes interact.
            rival_cost = min(rival_cost, 0.3 * len(u) / curvatures.outputs * len(x) ** 2)
        for steps in range(_MOST_STEPS):
            direction = self._direction(gradient)
            slope = float(gradient @ direction)
            if not -slope > 1e-26 * abs(objective) or self.driver.out_of_time():
                break
            # The ridge's share of the duality gap. The coefficients get more digits than it needs.
            gap = float(gradient @ (variances * gradient)) / 2
            excess = max(2 * gap, -1e4 * slope) / (tol * abs(objective) or 1.0)
            rate = self._rate(-slope / 2)
            is_proved = gap < 0.1 * tol * abs(objective) and rate < 0.5 and excess * rate < 1
            if is_proved or (rate < 0.05 and excess * rate < 0.3):
                return x + direction  # The certificate will make this step's passes.
            if excess <= 1:
                break
            left = math.log(excess) / -math.log(rate) if 0 < rate < 1 else math.inf
            if min(left, 1.5 * steps) * self.step_cost > rival_cost:
                self.is_outrun = True
                break
            if self._is_worth_factoring(left, abs(objective)) and self._factor(x, u, curvatures):
                direction = self._direction(gradient)
                slope, reach = float(gradient @ direction), 1.0
            elif not self.factors and self.age > 5 and 0 < 2 * objective < measured_at:
                # A loss that has fallen so far has lost much of its curvature too.
                self.inverse = self.table.diagonal(self._weights(u, curvatures))
                measured_at, self.age = objective, 0
                self._rescale()
                while len(self.pairs) > 2 and np.any(loss.function.recedes):
                    self.pairs.popleft()  # It remembers curvature that has faded from every row.
            direction, slope = reach * direction, reach * slope
            ahead, earlier = self.look_ahead and self.look_ahead(u, direction), slopes
            change = ahead.change if ahead else loss.scale * design.apply(direction)
            found = self._line_search(x, direction, u, change, slope, curvatures)
            if found is None:
                break
            length, u, slopes, curvatures = found
            if self.may_recede and u.min() < _SATURATED:
                return None  # Newton's steps show whether there is a minimiser.
            step = length * direction
            end, x, previous = x + direction, x + step, gradient
            if ahead and ahead.is_straight(loss, earlier, length, slopes):
                gradient = gradient + length * (ahead.gradient + ridge * end - gradient)
            else:
                gradient = design.adjoint(loss.dual(slopes)) + ridge * x
            self._remember(step, gradient - previous)
            self.falls.append(-slope * length / 2)
            self.age += 1
            reach = min(max(reach * length, 1.0), 5.0) if len(self.falls) > 1 else 1.0
            if self.falls[-1] > 0.01 * abs(objective):
                objective = self._objective(x, u)
            else:
                objective -= self.falls[-1]
        return x

    def _objective(self, x: Array, u: Array) -> float:
        return float(self.loss.value(u) + x @ (self.ridge * x) / 2 + self.form.constant)

    def _rate(self, coming: float) -> float:
        """The factor by which the falls are shrinking, or one if that is not known."""
        span = min(len(self.falls), 1 + len(self.falls) // 3)
        return float((coming / self.falls[-span]) ** (1 / span)) if span else 1.0

    def _is_worth_factoring(self, steps_left: float, objective: float) -> bool:
        cost = self.table.factor_cost(self.rows) / self.step_cost
        if cost < 0.6 and self.falls and self.falls[-1] > 1e-3 * objective:
            return True  # The curvature has moved.
        # One Gram matrix for all the classes gains little from being renewed.
        wait = cost * 2.0**self.factors if self.table.ridge.shape[1] > 1 else cost
        if not self.factors and isinstance(self.table.data, Dense):
            wait = max(cost / 2, 3)
        is_slow = steps_left * self.problems > cost + _STEPS_AFTER * self.problems
        return self.age >= wait and bool(self.falls) and is_slow

    def _weights(self, u: Array, curvatures: Any) -> Any:
        """A loss with straight pieces may have no curvature at all, far from its minimum."""
        diagonal = diagonal_of(curvatures)
        if np.ndim(diagonal) and np.count_nonzero(diagonal) < len(u):
            share = 1e-10 if self.falls and diagonal.any() else 1.0
            safe = self.loss.function.safe_curvature(u)
            curvatures = self.loss.function.like(diagonal + share * (safe - diagonal))
        return self.loss.curvature_weights * curvatures

    def _factor(self, x: Array, u: Array, curvatures: Any) -> bool:
        inverse = self.table.factored(self._weights(u, curvatures), self.rows, x)
        self.factors += 1
        count = self.table.data.shape[0]
        affordable = self.step_cost / 2 / self.table.factor_cost(count) * count
        self.rows, self.age = int(min(max(2 * self.rows, affordable), count)), 0
        if inverse is not None:
            self.inverse, self.scaling = inverse, 1.0
            self.pairs.clear()
            self.falls = []
        return inverse is not None

    def _remember(self, step: Array, turn: Array) -> None:
        curvature = float(step @ turn)
        if curvature > 0:
            self.pairs.append((step, turn, curvature))
        if len(self.falls) < 3 or len(self.falls) % 4 == 0:
            self._rescale()

    def _rescale(self) -> None:
        """Match the preconditioner to the curvature that the last step met."""
        if self.pairs:
            _, turn, curvature = self.pairs[-1]
            self.scaling = curvature / float(turn @ self.inverse(turn))

    def _direction(self, gradient: Array) -> Array:
        rest, shares = -gradient, []
        for step, turn, curvature in reversed(self.pairs):
            shares.append(step @ rest / curvature)
            rest -= shares[-1] * turn
        direction = self.scaling * self.inverse(rest)
        for step, turn, curvature in self.pairs:
            direction += (shares.pop() - turn @ direction / curvature) * step
        return direction

    def _line_search(
        self, x: Array, direction: Array, u: Array, change: Array, slope: float, curvatures: Any
    ) -> tuple[float, Array, Array, Any] | None:
        """Newton's method on the slope, within a bracket: a length, and the loss's state there."""
        loss, pull = self.loss, self.ridge * direction
        ridge_slope, ridge_curvature = x @ pull, direction @ pull
        weighted = loss.weights * change
        ridge_slope -= weighted @ spread(loss.target, len(u)) if loss.has_target else 0.0
        curvature: Any
        now: Any
        low, high, length, now, moved = 0.0, math.inf, 0.0, slope, math.inf
        for _ in range(60):
            if isinstance(curvatures, Coupled):
                curvature = curvatures.square(change, loss.weights) + ridge_curvature
            else:
                curvature = weighted @ (curvatures * change) + ridge_curvature
            newton = length - now / curvature if curvature > 0 else math.nan
            if high == math.inf:
                newton = min(newton, 10 * max(low, 1.0)) if newton > low else 2 * max(low, 0.5)
            elif not low < newton < high or abs(newton - length) > moved / 2:
                newton = (low + high) / 2 if low else high / 4
            length, moved = newton, abs(newton - length)
            trial = u + length * change
            slopes, curvatures = loss.function.derivatives(trial)
            now = weighted @ slopes + ridge_slope + length * ridge_curvature
            if abs(now) <= -_FLAT * slope:
                return length, trial, slopes, curvatures
            low, high = (length, high) if now < 0 else (low, length)
        return None
