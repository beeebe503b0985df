"""The cheap tests that tell the loop when to ask for a verdict."""

import math

from talweg.arrays import Array
from talweg.solvers.descent.point import Point

#: A fall this small a share of the objective leaves the point right to about ten digits.
FINEST = 1e-19


class Progress:
    """Watches the fall that each proposal predicts, against what the steps so far have gained."""

    def __init__(self, level: float, patience: int, quadratic: bool) -> None:
        self.level, self.patience, self.quadratic = level, patience, quadratic
        self.gained, self.last_fall = 0.0, math.inf
        self.idle, self.least_value, self.least_fall = 0, math.inf, math.inf

    def stalled(self, value: float, fall: float) -> bool:
        """Near the end rounding hides the changes of the value, but not those of the gradient."""
        self.idle += 1
        if value + 1e-15 * abs(value) < self.least_value:
            self.idle, self.least_value = 0, value
        if fall < 0.8 * self.least_fall:
            self.idle, self.least_fall = 0, fall
        return self.idle >= self.patience

    def settled(self, point: Point, step: Array, length: float, fall: float) -> bool:
        """A constant in the objective must not hasten this, nor a minimum of zero delay it."""
        size, level = abs(point.value), self.level
        previous, self.last_fall = self.last_fall, fall
        if fall > 1e6 * level * max(size, self.gained):
            return False
        moves, places = length * abs(step), abs(point.x)
        if (moves <= math.sqrt(level) * places).all():
            return True
        if 1e-3 * size < fall <= 1e-9 * level * self.gained:
            return True
        # A small fall hides a long way at a singular minimum, where Newton's method slows down,
        # and in a coordinate that matters little to the objective.
        if self.quadratic and (fall > 1e-3 * previous or (moves > 1e-5 * places).any()):
            level *= 1e-12
        return fall <= level * min(size, self.gained)

    def tighten(self) -> None:
        """After a refusal. The early steps may have gained too much to be a yardstick."""
        self.level, self.gained = max(1e-2 * self.level, 1e-6 * FINEST), 0.0
        self.idle, self.least_value, self.least_fall = 0, math.inf, math.inf
