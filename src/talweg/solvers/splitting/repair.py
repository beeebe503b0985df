"""Turn duals that nearly balance into duals that do, and so prove a bound.

Under a blur or a mask, an iterate's duals leave a small pull on coordinates that have no cost to
answer it. Removing that by one linear solve pushes some duals out of their domains, and scaling
them all back is charged on the whole objective. So the pull is first worked off within the
domains: by solving the dual of the problem with x tethered to the iterate, while the tether
slackens to nothing. That sends each change to the duals that can take it most cheaply.
"""

import math

import numpy as np

from talweg.arrays import Array
from talweg.forms.split.terms import range_excess, range_room
from talweg.linear.conjugate_gradients import conjugate_gradient
from talweg.solvers.driver import Driver
from talweg.solvers.splitting.iteration import Iteration

#: The tether's first stiffness, as a share of the iteration's; its last, over the accuracy wanted.
_FIRST_TETHER, _LAST_TETHER = 1e-2, 1e-7
#: More momentum would ring for longer than the tether takes to slacken.
_MOST_MOMENTUM = 0.94
#: Seconds past the time limit that may be spent on a bound for the last point.
GRACE = 0.4


class Repair:
    """Works on a copy of the iteration's duals."""

    def __init__(self, method: Iteration, driver: Driver) -> None:
        self.method, self.form, self.driver = method, method.form, driver
        self.duals = [own.copy() for own in method.duals]
        self.low, self.high = self.form.slope_range(method.x)
        self.weights = 1 / (len(self.duals) * method.norms**2)

    def _unbalanced(self, duals: list[Array]) -> Array:
        """The slope that the coordinates would need beyond those that they have."""
        wanted = self.form.pull(duals)
        wanted *= -1
        if np.any(self.low) or np.any(self.high):
            wanted -= np.clip(wanted, self.low, self.high)
        return wanted

    def slacken(self, accuracy: float, steps: int) -> float:
        """Take accelerated dual steps; return the imbalance left, relative to the weakest term."""
        from talweg.kernels.splitting import extrapolate

        method, count = self.method, len(self.duals)
        forces = method.norms * [abs(own).max() for own in self.duals]
        unit = min(forces[forces > 0], default=1.0)
        moving, size = [own.copy() for own in self.duals], math.inf
        tethers = np.geomspace(_FIRST_TETHER, _LAST_TETHER * accuracy, steps)
        for k, tether in enumerate(method.stiffness.sum() * tethers):
            method.descend(moving, 1 / tether, 0.0, 0.0)
            method.ascend(moving, np.full(count, tether / count), 1.0)
            self.duals, moving = moving, self.duals
            if (steps - k) % 3 == 1:  # The tether holds whatever the duals leave unbalanced.
                size = tether * abs(method.ahead - method.x).max() / unit
            if size <= accuracy or self.driver.time_left() < -GRACE:
                break
            for old, new in zip(moving, self.duals, strict=True):
                extrapolate(old, new, min(k / (k + 3), _MOST_MOMENTUM))
        return size

    def balance(self, steps: int) -> None:
        """Remove the rest by conjugate gradients, then scale the duals back into their domains."""
        form, duals = self.form, self.duals
        target = self._unbalanced(duals)
        small = 30 * abs(target).max()
        slopes = -form.pull(duals) - target
        absorbs = range_room(slopes, self.low, self.high, small)
        parts = [
            (term, weight * term.room(own, small / term.norm))
            for term, own, weight in zip(form.terms, duals, self.weights, strict=True)
        ]

        def product(direction: Array) -> Array:
            if self.driver.time_left() < -GRACE:
                return np.zeros(form.size)  # No curvature ends the iteration.
            changes = [room * term.linear.apply(direction) for term, room in parts]
            return form.pull(changes) + absorbs * direction

        threshold = (form.pull_rounding(duals) / 2) ** 2
        direction = conjugate_gradient(product, target, np.copy, threshold, 0.0, steps)
        for own, (term, room) in zip(duals, parts, strict=True):
            own += room * term.linear.apply(direction)
        slopes += absorbs * direction
        excesses = [term.excess(own) for term, own in zip(form.terms, duals, strict=True)]
        excess = max(1.0, range_excess(slopes, self.low, self.high), *excesses)
        for own in duals:
            own /= excess
