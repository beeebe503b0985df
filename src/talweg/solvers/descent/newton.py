"""Newton's direction, from the Hessian itself or from products with it."""

from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.forms.smooth import Smooth
from talweg.solvers.descent.directions import Direction, Scaled, completed, near_bounds
from talweg.solvers.descent.point import OBJECTIVE, Point, all_finite
from talweg.solvers.descent.steps import Move, Wolfe
from talweg.solvers.descent.systems import System, Truncated, system_for
from talweg.solvers.driver import Driver

#: Shifts are relative to each row's own curvature: the first to try, and the least that counts.
_FIRST_SHIFT, _LEAST_SHIFT = 1e-3, 1e-15


class Factored(Direction):
    """Solves (Hessian + shift * metric) @ step = -gradient.

    The shift is zero where that works. It rises when the matrix is not positive definite or the
    line search cuts a step short, and falls when whole steps are taken, like the inverse of a
    trust region's radius. The metric is a diagonal in the Hessian's units, so that the path does
    not depend on the units of any coordinate.
    """

    wolfe = Wolfe(0.2, 0.25)
    patience, quadratic = 4, True

    def __init__(self, form: Smooth, driver: Driver) -> None:
        super().__init__(form, driver)
        self.allowance = 2000 + 4 * form.size
        self.system: System | None = None
        self.point: Point | None = None
        self.matrix: Any = None
        self.metric: Array | None = None
        self.recent: Array | float = 0.0
        self.shift, self.last_needed = 0.0, _FIRST_SHIFT

    def hessian(self, point: Point) -> Any:
        return self.matrix if point is self.point else None

    def propose(self, point: Point) -> Array:
        if point is not self.point:
            self.point, self.matrix, self.metric = point, point.evaluation.hessian(OBJECTIVE), None
            self.system = self.system or system_for(self.matrix, self.driver)
            self.system.load(self.matrix)
        assert self.system is not None
        # Turning a negative entry over mends its own coordinate without slowing the others.
        diagonal, target = abs(self.system.diagonal), -point.gradient
        held, free = None, None
        if self.form.bounded and (held := near_bounds(point, 1 / diagonal)):
            free, target = held.free, target * held.free
        while True:
            shifted = diagonal + self.shift * self._metric(point) if self.shift else diagonal
            shifted = shifted if free is None else np.where(free, shifted, 1.0)
            step = self.system.solve(shifted, free, target)
            if step is not None and all_finite(step):
                return completed(point, step, held)
            if self.shift > 1e30 or self.driver.out_of_time():
                return -point.gradient / self._metric(point)
            self.shift = self.last_needed = 4 * self.shift or self.last_needed / 4 + _LEAST_SHIFT

    def step_at(self, point: Point) -> Array | None:
        """The step that the latest Hessian gives from another point's gradient, bounds aside."""
        assert self.system is not None
        free = None if point.pinned is None else ~point.pinned
        diagonal = self.system.diagonal
        diagonal = diagonal if free is None else np.where(free, diagonal, 1.0)
        return self.system.solve(diagonal, free, -point.gradient)

    def _metric(self, point: Point) -> Array:
        """A curvature for each coordinate that is at least as large as its row suggests."""
        if self.metric is not None:
            return self.metric
        assert self.system is not None
        metric = abs(self.system.diagonal)
        if point.magnitude:  # This curvature would stop a step before it used up its share.
            metric = metric + point.gradient * (point.gradient * (len(metric) / point.magnitude))
        if not 0 < metric.min() <= metric.max() < np.inf:
            guess = np.where(point.x, abs(point.gradient / point.x), point.gradient**2)
            for other in guess, 1.0:
                metric = np.where((metric > 0) & (metric < np.inf), metric, other)
        # At an inflection a coordinate only seems flat, so its recent curvature counts too.
        self.recent = metric = np.clip(self.recent / 2, metric, 1e3 * metric)
        # One that curves only together with others takes its curvature from them.
        for _ in range(2):
            root = np.sqrt(metric)
            metric = np.maximum(metric, root * self.system.row_sums(1 / root))
        self.metric = metric
        return self.metric

    def learn(self, before: Point, move: Move) -> None:
        if self.prescribed:
            self.shift = 0.0
        elif move.length < (0.6 if self.shift else 0.1):
            # This much more curvature along the step would have made it the right length.
            step = move.point.x - before.x
            metric_length = step.dot(self._metric(before) * step)
            extra = (move.length - 1) * step.dot(before.gradient) / metric_length
            self.shift += min(extra, 1 + 3 * self.shift) if extra > 0 else 0.0
        elif self.shift:
            step = move.point.x - before.x
            damped = self.shift * step.dot(self._metric(before) * step)
            matters = damped > -0.1 * move.length * step.dot(before.gradient)
            self.shift = self.shift / (4 * max(move.length, 1.0)) if matters else 0.0

    def restart(self, point: Point) -> None:
        self.shift = 0.0


class MatrixFree(Scaled):
    """Newton's equations, solved roughly by conjugate gradients on products with the Hessian."""

    wolfe = Wolfe(0.1, 0.5)
    patience = 8

    def __init__(self, form: Smooth, driver: Driver) -> None:
        super().__init__(form, driver)
        self.allowance = 2000 + 4 * form.size
        self.truncated, self.review, self.damping = Truncated(driver), 1, 0.0

    def propose(self, point: Point) -> Array:
        self.grow_older(point)
        scaling = self.known_gain(point) * self.diagonal
        held = near_bounds(point, scaling) if self.form.bounded else None
        multiply = point.evaluation.hessian_product(OBJECTIVE)
        ridge = self.damping / self.diagonal

        def product(vector: Array) -> Array:
            image = multiply(vector) + ridge * vector
            return image if held is None else np.where(held.free, image, 0.0)

        target = -point.gradient if held is None else -point.gradient * held.free
        step = self.truncated.solve(product, scaling, target)
        return completed(point, step, held)

    def learn(self, before: Point, move: Move) -> None:
        step, change = move.point.change_since(before)
        gain = step.dot(change) / change.dot(self.diagonal * change)
        if 0 < gain < np.inf:
            self.gain = float(gain)
        if move.length < 0.3 and not self.prescribed:
            extra = (move.length - 1) * step.dot(before.gradient) / step.dot(step / self.diagonal)
            self.damping += float(extra) if 0 < extra < np.inf else 0.0
        else:
            self.damping /= 4 * max(move.length, 1.0)

    def forget(self) -> None:
        super().forget()
        self.damping = 0.0
