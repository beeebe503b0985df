"""Derivatives along one coordinate from five values, at a step found by trial.

No formula for the step suits every function: a parameter may be 0, 1e-12 or 1e12, or sit at 1e9
with features of width 1. The third and fourth differences tell whether a step was a good one.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array

#: Where the five points lie, in steps: on both sides, or on one where the other is out of reach.
_STENCILS = ((0, 1, -1, 2, -2), (0, 1, 2, 3, 4), (0, -1, -2, -3, -4))
#: For each, the weights that give 12 times the first four derivatives, in units of the step.
_WEIGHTS = [
    (np.linalg.inv(np.vander(offsets, increasing=True)) * [[0], [12], [24], [72], [288]])[
        1:, 1:
    ].round()
    for offsets in _STENCILS
]
#: The first step to try, as a share of the coordinate.
_FIRST = 6e-4


class Slope(NamedTuple):
    """What five values say. Arrays have one entry for each row."""

    first: Array
    second: Array
    step: float
    #: The two nearest offsets, and the changes of the value there.
    offsets: tuple[float, float]
    changes: Array
    #: Over how many steps the function is like a parabola; zero if nothing changed.
    reach: float
    #: The size of the higher differences, and of rounding error in the values.
    roughness: float
    rounding: float
    #: By what factor a longer step would do better against rounding.
    shortfall: float
    kinked: bool = False
    #: The error in the values, if that is well above rounding and forced a longer step.
    noise: float = 0.0

    @property
    def error(self) -> float:
        return (self.rounding + self.roughness / self.reach**2) / self.step


class Line:
    """A function of the offset from `position`, which is never taken beyond the bounds."""

    def __init__(
        self,
        function: Callable[[float], Array],
        value: Array,
        position: float,
        lower: float,
        upper: float,
        hint: float,
    ) -> None:
        #: A step that served at another point, or zero.
        self.hint = hint
        self.function, self.value, self.position = function, value, position
        self.below, self.above = position - lower, upper - position
        self.longest = max(self.below, self.above) / 4
        self.shortest = max(64 * EPSILON * abs(position), 1e-150)
        self.size = float(abs(value).max())

    def slope(self) -> Slope:
        own, hint = _FIRST * abs(self.position), self.hint
        # What called for a short step may have been left behind.
        trials = [self._try(2 * hint if hint < own / 4 and hint else hint or own or _FIRST)]
        if 0 < 8 * own < hint and trials[0].shortfall < 1 / 64:
            # And so may what called for a long one.
            trials = [self._try(max(own, 8 * trials[0].shortfall * hint * (hint < 1e3 * own)))]
        if not _is_good(trials[0]):
            self._shorten(trials)
            if not _is_good(trials[-1]):
                self._lengthen(trials)
        valid = [trial for trial in trials if trial.reach >= 4]
        if valid:
            best = min(valid, key=lambda trial: trial.error)
            noise = max((t.roughness for t in trials if t.step < best.step), default=0.0)
            return best._replace(noise=noise) if 100 * best.rounding < noise < np.inf else best
        finite = [trial for trial in trials if trial.roughness < np.inf] or trials
        if not finite[0].reach:
            return finite[0]
        # Across a kink the differences shrink only as fast as the step; noise does not shrink.
        rates = [trial.roughness / trial.step for trial in finite[:2]]
        if len(rates) == 2 and 0.2 * rates[0] < rates[1] < 5 * rates[0]:
            return finite[1]._replace(kinked=True)
        return min(finite[:4], key=lambda t: t.roughness / t.step if t.reach else np.inf)

    def _shorten(self, trials: list[Slope]) -> None:
        """While higher differences show, and a shorter step tames them."""
        for _ in range(14):
            last = trials[-1]
            if last.reach >= 200 or last.roughness <= 100 * last.rounding:
                return
            if last.step <= 2 * self.shortest:
                return
            trials.append(self._try(last.step * (last.reach / 600 if last.reach > 2 else 1 / 128)))
            # Far too long a step looks the same at many lengths, and so does noise: go on a while.
            if last.reach > 4 and trials[-1].reach < last.reach:
                return

    def _lengthen(self, trials: list[Slope]) -> None:
        """While rounding shows, which may be of larger terms than the value reveals."""
        last, best = trials[0], 0.0
        if any(trial.reach >= 200 for trial in trials[1:]):
            return
        for _ in range(10 if last.reach else 7):
            if last.step * 2 > self.longest or last.roughness == np.inf:
                return
            noisy = last.roughness > 100 * last.rounding
            if noisy and last is not trials[0] and max(4, last.reach) < best:
                return
            best = max(best, last.reach)
            step = last.step * (32 if noisy else min(max(last.shortfall, 4), 32))
            step = last.step * 4096 if not last.reach else step
            trials.append(last := self._try(max(step, self.hint)))
            if _is_good(last):
                return

    def _try(self, step: float) -> Slope:
        # A power of two is added to the position without rounding, nearly always.
        step = min(max(step, self.shortest), self.longest)
        step = math.ldexp(0.5, math.frexp(step)[1])
        known: dict[int, Array] = {}
        for offsets, weights in zip(_STENCILS, _WEIGHTS, strict=True):
            if max(offsets) * step > self.above or -min(offsets) * step > self.below:
                continue
            if not all(np.isfinite(known[k]).all() for k in offsets if k in known):
                continue
            for k in offsets[1:]:
                if k not in known:
                    known[k] = self.function(k * step) - self.value
            changes = np.array([known[k] for k in offsets[1:]])
            differences = weights @ changes / 12
            first, second, third, fourth = abs(differences).max(axis=1).tolist()
            if not math.isfinite(first + second + third + fourth):
                continue
            rounding = EPSILON * (self.size + first + second)
            roughness = third + fourth + rounding + 5e-324
            if not self.hint / 8 <= step <= 8 * self.hint:
                # A wave can look smooth on a grid far coarser than itself, but not off the grid.
                part = 0.381966 * offsets[1]
                predicted = part ** np.arange(1, 5) / [1, 2, 6, 24] @ differences
                misfit = abs(self.function(part * step) - self.value - predicted).max()
                moved = EPSILON * abs(self.position) / step * first
                roughness = max(roughness, float(np.nan_to_num(misfit)) - moved)
            reach = min(max(math.sqrt(first / roughness), second / roughness), 1e9)
            shortfall = min(
                1e12 * rounding / (first + 5e-324), math.sqrt(1e9 * rounding / (second + 5e-324))
            )
            return Slope(
                differences[0] / step,
                differences[1] / step / step,
                step,
                (offsets[1] * step, offsets[2] * step),
                changes[:2],
                reach and max(reach, 1e-3),
                roughness,
                rounding,
                shortfall,
            )
        unknown = np.full((2, len(self.value)), np.nan)
        return Slope(unknown[0], unknown[1], step, (0.0, 0.0), unknown, 0.0, np.inf, 0.0, 0.0)


def _is_good(slope: Slope) -> bool:
    return slope.reach >= 200 and slope.shortfall <= 4
