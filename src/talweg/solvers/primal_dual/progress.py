"""Notice runs of steps that lower no error and lead nowhere."""

import math

from talweg.arrays import Array
from talweg.solvers.primal_dual.program import Program

_WINDOW = 20


class Progress:
    def __init__(self, program: Program, x: Array) -> None:
        self.program, self.origin, self.failures = program, x, 0
        #: The reach of each step since `origin`.
        self.moves: list[float] = []
        self.least = self.earlier = math.inf

    def is_stuck(self, x: Array, error: float) -> bool:
        self.least = min(self.least, error)
        still = len(self.moves) >= 4 and max(self.moves[-4:]) < 1e-12
        if len(self.moves) < _WINDOW and not still:
            return False
        travelled = self.program.reach(x - self.origin) > max(0.1 * sum(self.moves), 1e-6)
        stuck = not (travelled or self.least < 0.5 * self.earlier)
        self.origin, self.moves, self.earlier = x, [], self.least
        self.failures += stuck
        return stuck
