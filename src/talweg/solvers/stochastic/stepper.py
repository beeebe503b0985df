"""SGD and Adam on any objective that can be differentiated a batch at a time.

Without a learning rate, each coordinate has a length of step of its own, in its own units. At the
end of each stage that length grows if the coordinate has drifted further than a random walk would,
and shrinks if it has stayed much closer. Stages lengthen, so steps fade as the noise takes over.
"""

from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Differentiable
from talweg.functions.penalty import Penalty
from talweg.solvers.stochastic.averaging import TailAverage
from talweg.solvers.stochastic.settings import Stochastic

#: A stage has this many steps, and this share of all those before it.
_STAGE, _STAGE_SHARE = 10, 0.05
#: The squared distance, over that of a random walk, that leaves steps as they are; the gain of the
#: rule; and the largest step, as a share of the range that a coordinate has covered.
_STEADY, _GAIN, _LONGEST = 0.4, 0.25, 0.1
#: The number of last stages in which a point that runs away is noticed.
_WATCHED = 15


class Plane(NamedTuple):
    """normal @ x + offset <= 0, or == 0."""

    normal: Array
    offset: float
    is_equality: bool


class Stepper:
    def __init__(self, start: Array, settings: Stochastic, plane: Plane | None = None) -> None:
        self.x = self.previous = self.anchor = start
        self.settings, self.plane, self.average = settings, plane, TailAverage()
        self.count, self.stage_end, self.multiplier = 0, _STAGE, 0.0
        #: Running means of the gradient and its square; each coordinate's length of step; and the
        #: sum of the squares of its steps in this stage.
        self.mean, self.square, self.reach, self.travel = np.zeros((4, len(start)))
        #: How far from zero each coordinate has been, at the end of each stage.
        self.extents = [abs(start)]
        #: What a first step gains, in the objective's units.
        self.gain = 0.0

    @property
    def point(self) -> Array:
        return self.average.point if self.settings.average and self.count else self.x

    def step(
        self, batch: Differentiable, penalty: Penalty, rate: float | None, left: float = 1.0
    ) -> float:
        """One step, at a prescribed `rate` or an automatic one. Returns the batch's value.

        Automatic steps fade with the share of the run that is `left`.
        """
        here = batch.at(self.x)
        value, gradient = float(here.value[0]), here.gradient(np.ones(1))
        if not np.isfinite(value + gradient @ gradient):
            if rate is not None or self.x is self.previous:
                return np.nan
            self.x, self.reach = self.previous, self.reach / 2  # It has left the domain.
            return self.step(batch, penalty, rate, left)
        if self.plane is not None:
            gradient = gradient + self.multiplier * self.plane.normal
        felt = self._unbalanced(gradient, penalty)
        self.count += 1
        is_adam, (first, second) = self.settings.algorithm == "adam", self.settings.betas
        first = first if is_adam else 0.0
        if rate is None:
            second = min(second, 1 - 1 / (2 * self._stage()))
        self.mean += (gradient - self.mean) * ((1 - first) / (1 - first**self.count))
        self.square += (felt**2 - self.square) * ((1 - second) / (1 - second**self.count))
        sizes = np.sqrt(self.square + (penalty.kinks**2 if rate is None else 0.0))
        scales = 1 / np.where(sizes > 0, sizes, np.inf)
        if rate is None:
            self._begin(batch, penalty, value, gradient, scales)
            steps = self.reach * scales * min(2 * left, 1.0)
        else:
            steps = rate * (scales if is_adam else np.ones(len(scales)))
        self.previous, self.x = (
            self.x,
            self._constrained(self.x - steps * self.mean, steps, penalty),
        )
        self.average.add(self.x, 1.0)
        if rate is None:
            raw = steps * (felt + penalty.kink_slopes(self.previous))
            self.travel += np.where(self.x == self.previous, 0.0, raw**2)
            if self.count >= self.stage_end:
                self._end_stage()
        return value

    @property
    def is_running_away(self) -> bool:
        """Whether automatic steps are still carrying a coordinate off at a geometric rate."""
        earlier, now = self.extents[0], self.extents[-1]
        return self.count > 50 * _WATCHED and bool(((now > 1e4 * earlier) & (earlier > 0)).any())

    def _unbalanced(self, gradient: Array, penalty: Penalty) -> Array:
        """The gradient without the part that an active plane takes up, which moves nothing."""
        if self.plane is None or not self.multiplier:
            return gradient
        normal, is_free = self.plane.normal, penalty.interior(self.x) & (self.square > 0)
        response = np.where(is_free, normal * self.reach / np.sqrt(self.square), 0.0)
        if np.count_nonzero(response) < 2:
            return gradient
        return gradient - normal * (response @ gradient) / (response @ normal)

    def _stage(self) -> int:
        return _STAGE + int(_STAGE_SHARE * self.count)

    def _end_stage(self) -> None:
        drift = np.where(self.travel > 0, (self.x - self.anchor) ** 2 / self.travel, _STEADY)
        self.extents = [*self.extents[-_WATCHED:], np.maximum(self.extents[-1], abs(self.x))]
        wanted = self.reach * np.exp(_GAIN * (np.minimum(drift, 4.0) - _STEADY))
        self.reach = np.minimum(wanted, np.maximum(self.reach, _LONGEST * self.extents[-1]))
        self.anchor, self.travel[:] = self.x, 0.0
        self.stage_end = self.count + self._stage()

    def _begin(
        self, batch: Differentiable, penalty: Penalty, value: float, gradient: Array, scales: Array
    ) -> None:
        """Give a first length to each coordinate that has felt its first gradient."""
        new = (self.reach == 0) & (scales > 0)
        if not new.any():
            return
        # A start says how large a coordinate is, and so does a range.
        most = np.minimum(np.where(self.x == 0, np.inf, abs(self.x)), penalty.upper - penalty.lower)
        most = np.where(most > 0, most, np.inf)

        def gains(gain: float) -> float:
            moved = self.x - np.minimum(gain * scales, most) * gradient * scales
            return value - float(batch.at(np.clip(moved, penalty.lower, penalty.upper)).value[0])

        if not self.gain:  # Halve or double to where the decrease stops growing with the step.
            self.gain = size = float(batch.at(self.x).magnitudes()[0]) or 1.0

            def is_short(gain: float) -> bool:
                return 0 < 1.4 * gains(gain / 2) < gains(gain)

            was_short = is_short(self.gain)
            for _ in range(100 if was_short else 40):
                self.gain *= 2.0 if was_short else 0.5
                if is_short(self.gain) != was_short:
                    break
            else:  # At a kink, no step need gain anything.
                self.gain = size / (100 * len(self.x))
        self.reach[new] = np.minimum(self.gain * scales, most)[new] / 20

    def _constrained(self, target: Array, steps: Array, penalty: Penalty) -> Array:
        """The proximal point within the plane, by a search for the plane's multiplier."""
        if self.plane is None:
            return _proximal(target, steps, penalty)
        from scipy.optimize import brentq

        normal, offset, is_equality = self.plane
        known = self.multiplier

        def at(multiplier: float) -> Array:
            return _proximal(target - (multiplier - known) * steps * normal, steps, penalty)

        def excess(multiplier: float) -> float:
            return float(normal @ at(multiplier)) + offset

        near = known if is_equality else 0.0
        miss, response = excess(near), float(steps @ normal**2)
        if response > 0 and (miss > 0 or (is_equality and miss < 0)):
            far = near + miss / response
            for _ in range(200):
                if not excess(far) * miss > 0:
                    break
                far += (far - near) or np.sign(miss) * abs(near) * 1e-15
            else:
                return self.x
            near = brentq(excess, near, far, xtol=1e-15 * abs(far - near) + 1e-300, disp=False)
        self.mean += (near - known) * normal
        self.multiplier = near
        return at(near)


def _proximal(target: Array, steps: Array, penalty: Penalty) -> Array:
    if not penalty.kinks.any():
        return np.clip(target, penalty.lower, penalty.upper)
    from talweg.kernels import stochastic as kernels
    from talweg.solvers.stochastic.rows import penalty_table

    table: Any
    table, groups = penalty_table(penalty, np.arange(len(target)), len(target))
    table[:, kernels.VALUE], table[:, kernels.STEP] = target, steps
    kernels.step_all(table, groups)
    return table[:, kernels.VALUE].copy()
