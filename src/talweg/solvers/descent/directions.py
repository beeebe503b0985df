"""What the loop asks of a direction, and those that need no model of the curvature."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.errors import ModelError
from talweg.forms.smooth import Smooth
from talweg.solvers.descent.point import Point
from talweg.solvers.descent.scales import coordinate_scales, first_length, is_lopsided
from talweg.solvers.descent.steps import Move, Wolfe
from talweg.solvers.driver import Driver


class Direction(ABC):
    """Proposes steps, and learns from where they led. One object serves one solve."""

    wolfe = Wolfe()
    #: How many iterations without progress show that it has stalled.
    patience = 30
    #: Whether it converges quadratically, so that going on to rounding error costs little.
    quadratic = False
    #: Whether the user prescribes the steps' lengths, which then say nothing about the objective.
    prescribed = False

    def __init__(self, form: Smooth, driver: Driver) -> None:
        self.form, self.driver = form, driver
        #: The multiple of the latest proposal that should come nearest to the minimum.
        self.length = 1.0
        #: How many iterations it gets if the user sets no limit.
        self.allowance = 20_000 + 20 * form.size

    @abstractmethod
    def propose(self, point: Point) -> Array:
        """A direction that does not leave the bounds at once."""

    @abstractmethod
    def learn(self, before: Point, move: Move) -> None: ...

    @abstractmethod
    def restart(self, point: Point) -> None:
        """Forget what was learnt, which has stopped helping or belongs to another place."""

    def predicted_fall(self, point: Point, slope: float) -> float:
        """About how far the minimum lies below the point, given the latest proposal's slope."""
        return -slope * self.length

    def hessian(self, point: Point) -> Any:
        """The Hessian at the point, if it happens to be known."""
        return None


class Held(NamedTuple):
    """The coordinates that are left free by the bounds, and the step of the others."""

    free: Array
    step: Array


def near_bounds(point: Point, inverse_curvature: Array) -> Held | None:
    """A coordinate is held if a Newton step in it alone would cross its bound.

    It then goes straight there, so that many can arrive at once and none can jam the others
    (after Bertsekas).
    """
    form = point.form
    target = point.x - inverse_curvature * point.gradient
    below = target < form.lower
    held = below | (target > form.upper)
    # A shade too far, so that rounding cannot leave it short of the bound.
    distance = (np.where(below, form.lower, form.upper) - point.x) * (1 + 4 * EPSILON)
    step = np.where(held, distance, 0.0)
    if point.pinned is not None:
        held |= point.pinned
    return Held(~held, step) if np.count_nonzero(held) else None


def completed(point: Point, step: Array, held: Held | None) -> Array:
    """A step in the free coordinates, joined with that of the held ones."""
    return point.inward(step if held is None else np.where(held.free, step, held.step))


class Scaled(Direction):
    """A direction that begins from a diagonal D, which it measures when progress is slow."""

    def __init__(self, form: Smooth, driver: Driver) -> None:
        super().__init__(form, driver)
        self.scales = self.diagonal = np.ones(form.size)
        #: The factor that turns `diagonal` into an inverse curvature; zero until it is known.
        self.gain = 0.0
        self.age, self.review, self.is_scaled = 0, 25, False

    def forget(self) -> None:
        self.gain = 0.0

    def rescale(self, point: Point) -> None:
        """Measure the coordinates' scales again, and begin afresh if they have changed."""
        scales = coordinate_scales(point, self.scales, self.driver)
        ratios = scales / self.scales
        if ratios.max() > 2 * ratios.min():
            self.scales, self.diagonal, self.is_scaled = scales, scales * scales, True
            self.forget()

    def grow_older(self, point: Point) -> None:
        """Count an iteration. The scales are measured again whenever the count has doubled."""
        self.age += 1
        if self.age >= self.review:
            self.review *= 2
            self.rescale(point)

    def known_gain(self, point: Point) -> float:
        if not self.gain:
            if not self.age and is_lopsided(point.gradient):
                self.age = 1
                self.rescale(point)
            self.gain = first_length(point, -self.diagonal * point.gradient)
        return self.gain

    def restart(self, point: Point) -> None:
        self.rescale(point)
        self.forget()


class Steepest(Scaled):
    """The gradient, with momentum. It is scaled only after a line search has long been slow."""

    def __init__(self, form: Smooth, driver: Driver, momentum: float) -> None:
        super().__init__(form, driver)
        self.momentum = momentum
        self.velocity: Array | None = None
        self.allowance, self.patience, self.review = 100_000, 200, 100

    def weighted(self, point: Point) -> Array:
        """D @ gradient."""
        return self.diagonal * point.gradient

    def propose(self, point: Point) -> Array:
        weighted = self.weighted(point)
        step = -weighted
        if self.momentum and self.velocity is not None:
            carried = point.inward(self.momentum * self.velocity + step)
            if self.prescribed or carried.dot(point.gradient) < 0.1 * step.dot(point.gradient):
                step = carried
        self.velocity = step = point.inward(step)
        self.length = self.gain = self.gain or first_length(point, step)
        return step

    def learn(self, before: Point, move: Move) -> None:
        """The next length is the one that would have been exact for this step."""
        assert self.velocity is not None
        step, change = move.point.change_since(before)
        curvature = step.dot(change)
        exact = -move.length * step.dot(before.gradient) / curvature
        if self.momentum:
            exact = step.dot(step / self.diagonal) / curvature
        self.gain = float(exact) if 0 < exact < np.inf else max(2 * move.length, self.gain)
        self.grow_older(move.point)

    def predicted_fall(self, point: Point, slope: float) -> float:
        if self.momentum:
            slope = -float(point.gradient.dot(self.weighted(point)))
        return -slope * self.length

    def forget(self) -> None:
        super().forget()
        self.velocity = None

    def rescale(self, point: Point) -> None:
        if not self.prescribed:
            super().rescale(point)


class Given(Steepest):
    """-D @ gradient, for the user's D."""

    def __init__(self, form: Smooth, driver: Driver, matrix: Any) -> None:
        super().__init__(form, driver, 0.0)
        self.varies = callable(matrix) and not hasattr(matrix, "shape")
        self.matrix = matrix if self.varies else self._checked(matrix)
        self.gain = 1.0

    def _checked(self, matrix: Any) -> Any:
        size = self.form.size
        if not (hasattr(matrix, "matvec") or hasattr(matrix, "nnz")):
            try:
                matrix = np.asarray(matrix, float)
            except (TypeError, ValueError):
                raise ModelError(f"The `matrix` of Descent is not numeric: {matrix!r}.") from None
        if matrix.shape not in ((), (size,), (size, size)):
            raise ModelError(
                f"The `matrix` of Descent has shape {matrix.shape}, but the problem has {size} "
                f"unknowns. Give it the shape {(size, size)}, or {(size,)} for a diagonal."
            )
        return matrix

    def weighted(self, point: Point) -> Array:
        matrix = self._checked(self.matrix(point.x.copy())) if self.varies else self.matrix
        gradient = point.gradient
        weighted = matrix @ gradient if len(matrix.shape) == 2 else matrix * gradient
        weighted = np.array(weighted, float).ravel()
        if point.pinned is not None:
            weighted[point.pinned] = 0.0
        slope = gradient.dot(weighted)
        if slope < 0 and self.varies:  # As an inverse Hessian may be, far from the minimum.
            weighted, slope = -weighted, -slope
        if not np.isfinite(weighted).all() or slope < 0 or (gradient.any() and not weighted.any()):
            raise ModelError(
                "The `matrix` of Descent has to be finite and positive definite, but "
                f"gradient @ matrix @ gradient is {slope:.3g}, so its direction does not lead down."
            )
        return weighted

    def learn(self, before: Point, move: Move) -> None:
        super().learn(before, move)
        if 0.5 < self.gain < 2:  # D may be an inverse Hessian, whose whole step is the best.
            self.gain = 1.0

    def rescale(self, point: Point) -> None:
        """The user's matrix stays as it is."""


class Conjugate(Scaled):
    """Polak and Ribière's directions, which restart by themselves when a step gains little."""

    wolfe = Wolfe(0.05, 0.1, 0.1)

    def __init__(self, form: Smooth, driver: Driver) -> None:
        super().__init__(form, driver)
        self.previous: Array | None = None
        self.carry = self.fall = 0.0
        self.patience = 50 + min(form.size, 200)

    def propose(self, point: Point) -> Array:
        self.length = self.known_gain(point)
        step = -self.diagonal * point.gradient
        if self.previous is not None and self.carry > 0:
            carried = point.inward(step + self.carry * self.previous)
            slope = carried.dot(point.gradient)
            if slope < 0.1 * step.dot(point.gradient):
                step = carried
        self.previous = step
        return step

    def learn(self, before: Point, move: Move) -> None:
        old, new = before.gradient, move.point.gradient
        self.carry = float((self.diagonal * new).dot(new - old) / (self.diagonal * old).dot(old))
        self.gain = move.length
        self.grow_older(move.point)

    def forget(self) -> None:
        super().forget()
        self.previous = None
