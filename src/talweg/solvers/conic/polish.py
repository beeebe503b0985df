"""Guess the active constraints from a library's point, and solve the KKT equations on them.

That puts coordinates exactly on their bounds and leaves only rounding error in the rest. A wrong
guess shows as a violated limit or a multiplier of the wrong sign, and is corrected.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.solvers.conic.faces import Faces
from talweg.solvers.conic.program import Program
from talweg.solvers.conic.saddle import Combinations, Saddle

_STEPS = 10
#: A violation or a wrong sign below this share of the largest value does not change the guess.
_NOISE = 1e-14


class Polished(NamedTuple):
    x: Array
    duals: Array
    #: Newton's last step, if the steps had stopped shrinking without becoming small.
    drift: Array | None = None
    #: Whether the pair bears out the guess of the active constraints.
    settled: bool = False


def _largest(values: Array) -> float:
    return float(np.maximum.reduce(abs(values), initial=0.0))


def polish(
    program: Program,
    x: Array,
    duals: Array,
    damping: float,
    stop: Callable[[], bool],
    guesses: int = 8,
) -> Polished | None:
    """A better pair, unless Newton's method breaks down. The certificate still has to judge it."""
    flat, width = program.flat, program.width
    faces = None
    if program.curved.size:
        faces = Faces(program.curved, (program.high - program.matrix @ x)[flat:], duals[flat:])
    # Coordinates and rows are treated alike, as quantities between limits with a push on each.
    low = np.concatenate((program.lower, program.low[:flat]))
    high = np.concatenate((program.upper, program.high[:flat]))
    equal = low == high

    def state(x: Array, duals: Array) -> tuple[Array, Array]:
        values = np.concatenate((x, (program.matrix @ x)[:flat]))
        return values, np.concatenate((-program.gradient(x, duals), duals[:flat]))

    values, pushes = state(x, duals)
    at_high = equal | (pushes > np.maximum(high - values, 0.0))
    at_low = ~equal & (-pushes > np.maximum(values - low, 0.0))
    polished, fewest = None, math.inf
    for _ in range(guesses):
        active, targets = at_high | at_low, np.where(at_high, high, low)
        start = np.where(active[:width], targets[:width], x)
        free, tight = (~active[:width]).nonzero()[0], active[width:].nonzero()[0]
        system = _Equations(program, free, tight, targets[width:][tight], damping)
        if faces is None:
            trial = system.solve(start, duals)
        else:
            trial = system.newton(start, duals, faces, stop)
        if trial is None:
            break
        values, pushes = state(trial.x, trial.duals)
        beyond, against = _NOISE * _largest(trial.x), _NOISE * _largest(pushes)
        above, below = ~active & (values - high > beyond), ~active & (low - values > beyond)
        leaving = ~equal & active & (np.where(at_high, pushes, -pushes) < -against)
        changes = int(np.count_nonzero(above | below | leaving))
        if changes <= fewest:
            polished, fewest = trial._replace(settled=not changes), changes
        if not changes or changes > 2 * fewest + 10 or stop():
            break
        at_high, at_low = (at_high & ~leaving) | above, (at_low & ~leaving) | below
    return polished


class _Equations(NamedTuple):
    """Stationarity on the `free` coordinates, with the `tight` rows at their `targets`."""

    program: Program
    free: Array
    tight: Array
    targets: Array
    damping: float

    def solve(self, x: Array, start: Array) -> Polished | None:
        """With no curved cones they are linear, so one factorisation serves every step."""
        program, free, tight, targets, damping = self
        rows = program.matrix[tight]
        saddle = Saddle(program.quadratic, rows, len(tight), free, damping)
        duals = np.zeros(program.height)
        duals[tight] = start[tight]
        previous = math.inf
        for _ in range(_STEPS):
            step, change = saddle.solve(-program.gradient(x, duals)[free], targets - rows @ x)
            x[free] += step
            duals[tight] += change
            size = math.sqrt(step @ step + change @ change)
            if not EPSILON * math.sqrt(x @ x + duals @ duals) < size < 0.8 * previous:
                break
            previous = size
        return Polished(x, duals) if math.isfinite(size) else None

    def newton(
        self, x: Array, start: Array, faces: Faces, stop: Callable[[], bool]
    ) -> Polished | None:
        program, free, tight, targets, damping = self
        flat, count = program.flat, len(tight)
        multipliers = np.concatenate((start[tight], faces.multipliers(start[flat:])))
        hard, size, step = len(multipliers), math.inf, np.zeros(len(free))
        last = 0.0
        for taken in range(_STEPS + 1):
            image = program.matrix @ x
            combinations = Combinations(program.height)
            combinations.add((tight, 1.0))
            slacks = (program.high - image)[flat:]
            values = faces.linearise(slacks, multipliers[count:], flat, combinations)
            mix = combinations.operator()
            padding = np.zeros(combinations.height - hard)
            duals = np.concatenate((multipliers, padding)) @ mix
            gradient = program.gradient(x, duals)
            if not math.isfinite(gradient.sum() + values.sum()):
                return None
            scale = _largest(x) + _largest(multipliers)
            # The next step would shrink at least as the last one did.
            if size <= 1e-13 * scale or (
                size <= 1e-10 * scale and size**2 <= EPSILON * scale * last
            ):
                return Polished(x, duals)
            if taken == _STEPS:
                break
            if size > 1e-5 * scale:  # Near the end the old factors do as well.
                if stop():
                    return None
                saddle = Saddle(program.quadratic, mix @ program.matrix, hard, free, damping)
            right = np.concatenate((targets - image[tight], -values))
            step, change = saddle.solve(-gradient[free], right)
            x[free] += step
            multipliers += change[:hard]
            last, size = size if taken else 0.0, _largest(step) + _largest(change[:hard])
        drift = np.zeros(program.width)
        drift[free] = step
        return Polished(x, duals, drift if _largest(step) > 1e-6 * _largest(x) else None)
