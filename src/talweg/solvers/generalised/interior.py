"""The interior point of `solvers/piecewise`, widened to smooth losses and structured rows."""

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.forms.generalised import Duals, Generalised
from talweg.functions.losses import Square
from talweg.solvers.driver import Driver
from talweg.solvers.generalised.systems import System
from talweg.solvers.piecewise.interior import Barrier
from talweg.solvers.piecewise.newton import Step

_MOST_WARM_UPS, _MOST_BALANCINGS = 60, 6


class Scaled:
    """A form whose rows are in the objective's units, with a quadratic model of its smooth loss.

    The kinks themselves are never scaled, since that would round their entries and so change the
    polynomials that high differences annihilate.
    """

    def __init__(self, form: Generalised, system: System) -> None:
        self.form, self.system = form, system
        self.is_quadratic = isinstance(form.smooth.function, Square)
        widths = form.high - form.low
        self.boxed = (widths > 0) & (widths < np.inf)
        #: A row without weight is given a box, but no entries.
        self.units = np.where(self.boxed, widths, 0.0)
        self.low = np.where(self.boxed, form.low / widths, np.where(widths > 0, form.low, -0.5))
        self.high = np.where(widths < np.inf, self.low + 1, np.inf)
        self._rescale()
        self.start, self.size = np.zeros(len(form.linear)), 1.0
        #: Where the loss is modelled.
        self.anchor = np.zeros(len(form.smooth.offset))
        self.lag = 0.0
        self._model()

    def _rescale(self) -> None:
        self._inverse_units = 1 / np.where(self.units > 0, self.units, np.inf)
        self.offset = self.units * self.form.offset
        self.softness = self.form.softness * self.units**2

    def apply(self, x: Array) -> Array:
        return self.units * self.form.kinks.exact_apply(x)

    def rows(self, x: Array) -> Array:
        return self.units * (self.form.kinks.exact_apply(x) + self.form.offset)

    def _model(self) -> None:
        smooth = self.form.smooth
        self._slopes, bends = smooth.function.derivatives(self.anchor)
        self._bends, self.curvatures = bends, smooth.weights * bends

    def follow(self, x: Array) -> None:
        """Move each row's model towards x. A far move is shortened, as a dual step would be."""
        if not self.is_quadratic:
            move = self.form.smooth.argument(x) - self.anchor
            distance = abs(move)
            self.lag = float(distance.max())
            self.anchor += np.where(distance > 1, np.sign(move) * (1 + np.log(distance)), move)
            self._model()

    def loss_slopes(self, x: Array) -> Array:
        fitted = self.form.smooth.argument(x)
        if self.is_quadratic:
            return 2 * fitted
        return self._slopes + self._bends * (fitted - self.anchor)

    def force(self, x: Array, y: Array) -> Array:
        """Minus the gradient of the Lagrangian."""
        form, smooth = self.form, self.form.smooth
        force = -form.linear
        force -= smooth.design.adjoint(smooth.weights * self.loss_slopes(x))
        force -= form.kinks.adjoint(self.units * y)
        return force

    def factor(self, weights: Array) -> None:
        self._weights = weights
        self.system.factor(weights * self.units * self.units, self.curvatures, self.firmness)

    def solve(self, force: Array, y: Array, u: Array) -> Step:
        """`force` already holds the share of the duals, since it serves two solves."""
        dx, dy = self.system.solve(force, u * self._inverse_units)
        dy *= self._inverse_units
        if self.system.is_orthogonal:  # Rounding in dx would swamp the change in a stiff row.
            return Step(dx, dy / self._weights - u, dy)
        return Step(dx, self.units * self.form.kinks.apply(dx), dy)

    def warm_up(self, start: Array | None, driver: Driver) -> None:
        """Find a start, and the size of a row's cost there, by reweighted least squares."""
        form, x = self.form, self.start if start is None else start
        if start is not None and not self.is_quadratic:
            self.anchor = np.clip(form.smooth.argument(x), -30.0, 30.0)
            self._model()
        y, inequalities = np.zeros(len(self.units)), form.hard & (self.low == 0)
        self._measure(x, self.rows(x))
        for _ in range(_MOST_WARM_UPS if start is None else 0):
            before, u = self.size, self.rows(x)
            weights = 1 / (self.size + abs(u) + self.softness)
            weights[self.low == -np.inf] = 1e3 / self.size
            weights[inequalities] = 1e-12 / self.size
            self.factor(weights)
            step = self.solve(self.force(x, y), y, u * ~inequalities)
            x = x + step.x
            self.follow(x)
            self._measure(x, u + step.u)
            if (0.1 < self.size / before < 10 and self.lag < 0.9) or driver.out_of_time():
                break
        self.start = x
        if inequalities.any():  # Meeting them will cost about this much.
            excess = np.maximum(self.rows(x)[inequalities], 0.0)
            self.size = max(self.size, float(excess @ excess) / self.size / len(y))
            self._scale_constraints()

    def _measure(self, x: Array, u: Array) -> None:
        """Set the `size` of a row's cost, and the `firmness` that the data give each coordinate."""
        form, smooth = self.form, self.form.smooth
        fitted = smooth.argument(x) if self.is_quadratic else self.anchor
        costs = u * u / (abs(u) + self.softness + 5e-324)
        total = smooth.weights @ smooth.function.value(fitted) + costs @ ~form.hard
        size = float(total / max(len(u), len(fitted)))
        self.size = size if size > 1e-250 else self.size
        is_data = (form.offset != 0) | (form.softness > 0)
        weights = self.boxed * self.units**2 / (self.size + self.softness)
        weights = np.where(np.isinf(self.high) & ~form.hard, 1 / form.softness, weights)
        firmness = smooth.design.squared.adjoint(self.curvatures)
        firmness = firmness + form.kinks.squared.adjoint(weights * is_data)
        if not firmness.any():
            firmness = form.kinks.squared.adjoint(weights)
        usual = np.median(firmness[firmness > 0]) if firmness.any() else 1.0
        self.firmness = np.where(firmness > 0, firmness, usual)
        self._scale_constraints()

    def _scale_constraints(self) -> None:
        """Scale rows with an endless box so that meeting them takes duals of order one."""
        if (endless := np.isinf(self.high)).any():
            give = self.form.kinks.squared.apply(1 / self.firmness) + self.form.softness
            units = np.sqrt(self.size / np.where(give > 0, give, 1.0))
            self.units = np.where(endless, units, self.units)
            self._rescale()

    def balanced(self, x: Array, y: Array, movable: Array) -> Duals:
        """The form's own duals, moved by the latest factors until their forces balance."""
        form, smooth = self.form, self.form.smooth
        inside = np.where(y <= self.low, form.low, y * self.units)
        coarse = np.where(y >= self.high, form.high, inside)
        fine, slopes = np.zeros(len(y)), self.loss_slopes(x)
        fixed, before = form.kinks.exact_adjoint(coarse) + form.linear, np.inf
        for _ in range(_MOST_BALANCINGS):
            pulls = form.kinks.adjoint(fine), smooth.design.adjoint(smooth.weights * slopes)
            force = -(fixed + pulls[0] + pulls[1])
            size = float(force**2 @ (1 / self.firmness))
            if not (EPSILON**2 * (fixed**2 @ (1 / self.firmness)) * 64 < size < before / 2):
                break
            dx, dy = self.system.solve(force, np.zeros(len(y)))
            fine, before = fine + dy * movable, size
            slopes = slopes + self._bends * smooth.design.apply(dx)
        return Duals(coarse, fine, slopes)


class Iterate(Barrier[Scaled]):
    def _linearised(self) -> tuple[Scaled, Array, Array]:
        problem = self.problem
        problem.follow(self.x)
        problem.factor(1 / (self.resistance + problem.softness))
        return problem, problem.force(self.x, self.y), self.u - problem.softness * self.y

    def _is_coupled(self) -> bool:
        return len(self.problem.anchor) > 0 or bool(self.problem.softness.any())

    def objective(self) -> float:
        """An estimate from the duals, which is exact in the limit."""
        form, problem = self.problem.form, self.problem
        smooth, slopes = form.smooth, self.y
        loss = smooth.weights @ smooth.function.value(smooth.argument(self.x))
        kinks = slopes @ self.u - (problem.softness * slopes) @ slopes / 2 + self.complementarity
        return float(loss + kinks + form.linear @ self.x + form.constant)
