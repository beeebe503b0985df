"""An iterate: the objective and its gradient at a point within the bounds."""

from functools import cached_property

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Evaluation
from talweg.forms.smooth import Smooth

#: The weights that pick the objective from the rows of a form without constraints.
OBJECTIVE = np.ones(1)
#: Values that differ by less than this share of their terms are compared by their slopes instead.
_INDISTINCT = 1e-12


class Point:
    """Making one computes the gradient, so a trial that fails on its value never becomes one."""

    def __init__(self, form: Smooth, evaluation: Evaluation, last_noise: float = np.inf) -> None:
        self.form, self.evaluation = form, evaluation
        #: The `noise` of the latest iterate that had to work it out.
        self.last_noise = last_noise
        self.x, self.value = evaluation.x, float(evaluation.value[0])
        gradient = evaluation.gradient(OBJECTIVE)
        #: The coordinates that the gradient presses against a bound; None if there are none.
        self.pinned: Array | None = None
        self.full_gradient = gradient
        if form.bounded:
            pinned = (self.x == form.lower) & (gradient > 0)
            pinned |= (self.x == form.upper) & (gradient < 0)
            if np.count_nonzero(pinned):
                self.pinned, gradient = pinned, np.where(pinned, 0.0, gradient)
        #: Zero where pinned. There the full gradient may be infinite, as that of sqrt(x) at 0.
        self.gradient = gradient
        self.defined = all_finite(gradient) and self.value - self.value == 0

    @cached_property
    def magnitude(self) -> float:
        """The size of the objective's terms."""
        terms = float(self.evaluation.magnitudes()[0])
        return terms if abs(self.value) < terms < np.inf else abs(self.value)

    @property
    def noise(self) -> float:
        self.last_noise = _INDISTINCT * self.magnitude
        return self.last_noise

    def hides(self, difference: float) -> bool:
        """Whether rounding could. Finding out costs a pass, which a clear difference is spared."""
        rough = max(self.last_noise, _INDISTINCT * abs(self.value))
        return difference <= 1e4 * rough and difference <= self.noise

    def moved(self, step: Array) -> Array:
        """x + step, stopped coordinate by coordinate at the bounds."""
        x = self.x + step
        if self.form.bounded:
            np.minimum(np.maximum(x, self.form.lower, out=x), self.form.upper, out=x)
        return x

    def inward(self, step: Array) -> Array:
        """The step without the entries that would leave the bounds at once."""
        if not self.form.bounded:
            return step
        blocked = self.x == np.where(step < 0, self.form.lower, self.form.upper)
        return np.where(blocked, 0.0, step)

    def change_since(self, before: "Point") -> tuple[Array, Array]:
        """The step from `before`, and the gradient's change in the coordinates that were free."""
        step, change = self.x - before.x, self.full_gradient - before.full_gradient
        if self.form.bounded:
            change[(step == 0) & ((self.x == self.form.lower) | (self.x == self.form.upper))] = 0.0
        return step, change


def first_point(form: Smooth, start: Array) -> Point:
    """The start, moved a little if it has a value but no gradient, as sqrt(x) has none at 0."""
    x = np.clip(np.asarray(start, float), form.lower, form.upper)
    point = Point(form, form.rows.at(x))
    if point.defined or not np.isfinite(point.value):
        return point
    room = form.upper - form.lower
    size = np.where(x, abs(x), np.where(room < np.inf, room, 1.0))
    nudge = np.where(np.isfinite(point.gradient), 0.0, size)
    for share in 1e-8, -1e-8, 1e-3, -1e-3:
        inward = np.where(
            x == form.upper, -abs(share), np.where(x == form.lower, abs(share), share)
        )
        near = Point(form, form.rows.at(point.moved(inward * nudge)))
        if near.defined:
            return near
    return point


def all_finite(vector: Array) -> bool:
    """A product is the quickest pass; only if it overflows does each entry need a look."""
    return bool(vector.dot(vector) < np.inf or np.isfinite(vector).all())
