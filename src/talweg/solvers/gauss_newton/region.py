"""The step that minimises a quadratic model within a trust region and within bounds."""

import math
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.solvers.gauss_newton.systems import Solve, System

#: A step counts as reaching the region's edge between these multiples of the radius.
_SHORTEST, _LONGEST = 0.6, 1.3
_MOST_FACTORISATIONS, _MOST_PINNINGS = 12, 4


class Step(NamedTuple):
    change: Array
    #: In the region's norm.
    length: float
    #: The fall in the model.
    promise: float
    #: The multiplier of the region.
    damping: float
    #: Whether it reaches the model's minimum within the bounds.
    is_full: bool
    #: The inverse of the damped model's curvature, on the coordinates that were free.
    solve: Solve


class Subproblem:
    """Minimise 2 * slope @ step + step @ system @ step. Lengths are sqrt(metric @ step**2)."""

    def __init__(self, system: System, slope: Array, metric: Array, room: Array | None) -> None:
        """`room` holds, as two rows, the steps that reach the lower and the upper bounds."""
        self.system, self.slope, self.metric, self.room = system, slope, metric, room

    def length(self, change: Array) -> float:
        return math.sqrt((self.metric * change).dot(change))

    def promise(self, change: Array) -> float:
        return -2 * float(self.slope.dot(change)) - self.system.energy(change)

    def step(self, radius: float, damping: float) -> Step | None:
        """`damping` is a first guess. There is no step if the model is not convex."""
        if self.room is None:
            return self._free_step(radius, damping, None)
        down, up = self.room
        held = ((down == 0) & (self.slope >= 0)) | ((up == 0) & (self.slope <= 0))
        step = self._free_step(radius, damping, _others(held))
        if step is None or not ((step.change < down) | (step.change > up)).any():
            return step
        return self._bent(step, held, down, up)

    def _free_step(self, radius: float, damping: float, free: Array | None) -> Step | None:
        """Newton's method on 1 / length, as a function of the damping, which is nearly linear."""
        metric, force, step, too_little = self.metric, -self.slope, None, 0.0
        for _ in range(_MOST_FACTORISATIONS):
            solve = self.system.solver(damping * metric if damping else None, free)
            if solve is None:
                return None
            change = solve(force)
            stretched = metric * change
            square = float(stretched.dot(change))
            length = math.sqrt(square)
            promise = float(force.dot(change)) + damping * square
            step = Step(change, length, promise, damping, not damping, solve)
            if not length > 0 or (
                length <= _LONGEST * radius and (not damping or length >= _SHORTEST * radius)
            ):
                break
            if length > radius:
                too_little = damping
            shrinkage = float(stretched.dot(solve(stretched))) / square
            if not 0 < shrinkage < math.inf:
                break
            damping = max(damping + (length / radius - 1) / shrinkage, too_little)
        assert step is not None
        if step.length > _LONGEST * radius:
            change = step.change * (radius / step.length)
            return Step(change, radius, self.promise(change), damping, False, step.solve)
        return step

    def _bent(self, step: Step, held: Array, down: Array, up: Array) -> Step:
        """Pin the coordinates that cross their bounds, solve for the rest, and keep the best."""
        shift = step.damping * self.metric if step.damping else None
        wanted, solve, candidates = step.change, step.solve, []
        for _ in range(_MOST_PINNINGS):
            change = np.clip(wanted, down, up)
            crossing = change != wanted
            candidates.append((change, solve))
            if not crossing.any():
                break
            if len(candidates) == 1:  # Up to the first bound on its way, the model surely falls.
                shares = np.where(crossing, change / wanted, np.inf)
                first = shares.min()
                candidates.append((np.where(shares == first, change, first * wanted), solve))
            held = held | crossing
            pinned = np.where(held, change, 0.0)
            if (narrower := self.system.solver(shift, _others(held))) is None:
                break
            solve = narrower
            wanted = pinned - solve(self.slope + self.system.product(pinned))
        steps = [
            Step(change, self.length(change), self.promise(change), step.damping, False, solve)
            for change, solve in candidates
        ]
        near = [each for each in steps if each.length <= 2 * step.length]
        best = max(reversed(near or steps), key=lambda each: each.promise)
        return best._replace(is_full=step.is_full and best is steps[-1] and not crossing.any())


def _others(held: Array) -> Array | None:
    return np.flatnonzero(~held) if held.any() else None
