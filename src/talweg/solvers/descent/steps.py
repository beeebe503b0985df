"""Step rules: how far to go along a direction, on the path that bends at the bounds."""

import math
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.solvers.descent.point import Point, all_finite
from talweg.solvers.driver import Driver

#: Beyond these, squares and products overflow: an iterate that gets there has run away.
FARTHEST, LOWEST = 1e120, -1e250
_MOST_TRIALS = 60


class Move(NamedTuple):
    point: Point
    length: float


class Wolfe(NamedTuple):
    """What a line search asks of a step, as shares of what the first slope promises."""

    #: The least decrease. Far more than the usual 1e-4, which lets a step leap to a plateau.
    decrease: float = 0.1
    #: The steepest that the path may still fall, and may rise again.
    falling: float = 0.9
    rising: float = math.inf


class _Trial(NamedTuple):
    length: float
    #: Of the value, since the start of the search.
    change: float
    slope: float = math.nan
    point: Point | None = None


def has_run_away(point: Point) -> bool:
    return point.value < LOWEST or float(abs(point.x).max()) > FARTHEST


def prescribed_step(start: Point, step: Array, length: float) -> Move | None:
    """Exactly the length asked for, unless the objective or its gradient is undefined there."""
    shrink = 0.5
    for trial in range(_MOST_TRIALS):
        x = start.moved(length * step)
        if all_finite(x) and math.isfinite((evaluation := start.form.rows.at(x)).value[0]):
            point = Point(start.form, evaluation)
            if point.defined:
                return Move(point, length)
        length *= shrink
        if trial > 8:
            shrink *= 0.5
    return None


def line_search(
    start: Point, step: Array, slope: float, length: float, wolfe: Wolfe, driver: Driver
) -> Move | None:
    """A step that meets Wolfe's conditions, or else the best that lowers the objective enough.

    `length` is tried first. It may be wrong by hundreds of orders of magnitude, since the factor
    by which it is stretched or shrunk grows with each trial.
    """
    short, long = _Trial(0.0, 0.0, slope), None
    factor = 2.0
    for _ in range(_MOST_TRIALS):
        trial = _attempt(start, step, slope, length, wolfe, short.change)
        if trial.point is None:
            long = trial
        elif trial.slope < wolfe.falling * slope:
            if long is not None and wolfe.rising == math.inf and trial.slope > 0.9 * slope:
                return Move(trial.point, length)
            previous, short = short, trial
        elif trial.slope > -wolfe.rising * slope:
            long = trial
        else:
            return Move(trial.point, length)
        if driver.out_of_time():
            break
        if long is None:
            assert short.point is not None
            if factor > 16 and has_run_away(short.point):
                break
            length = _stretched(previous, short, factor)
        elif short.length == 0:
            length = min(max(_interpolated(short, long), 0.8 / factor**2), 1 / factor) * long.length
        elif long.length < 1.01 * short.length or (
            wolfe.rising == math.inf and short.slope > 0.9 * slope
        ):
            break
        elif long.length > 10 * short.length:
            length = math.sqrt(short.length) * math.sqrt(long.length)
        else:
            share = min(max(_interpolated(short, long), 0.1), 0.9)
            length = short.length + share * (long.length - short.length)
        factor = min(factor**1.5, 1e20)
    for best in short, long:
        if best and best.point and best.change <= 0 and (best.point.x != start.x).any():
            return Move(best.point, best.length)
    return None


def _attempt(
    start: Point, step: Array, slope: float, length: float, wolfe: Wolfe, best: float
) -> _Trial:
    """The trial has a point only if it is low enough and has a gradient."""
    form = start.form
    x = start.moved(step if length == 1 else length * step)
    if not all_finite(x):
        return _Trial(length, math.inf)
    evaluation = form.rows.at(x)
    change = float(evaluation.value[0]) - start.value
    if not math.isfinite(change):
        return _Trial(length, math.inf)
    promised = float(start.gradient.dot(x - start.x)) if form.bounded else length * slope
    lower = change <= wolfe.decrease * promised < 0 and change <= best
    if not lower and not start.hides(max(change, abs(promised))):
        return _Trial(length, change)
    point = Point(form, evaluation, start.last_noise)
    if not point.defined:
        return _Trial(length, math.inf)
    new_slope = float(point.gradient.dot(point.inward(step)))
    # Where rounding hides the decrease, the mean of the two slopes stands for it (Hager and Zhang).
    if not lower and new_slope > (2 * wolfe.decrease - 1) * slope:
        return _Trial(length, length * (slope + new_slope) / 2, new_slope)
    return _Trial(length, change if lower else min(change, 0.0), new_slope, point)


def _stretched(previous: _Trial, last: _Trial, factor: float) -> float:
    """Where the slope would vanish if it went on flattening as it has, within reason."""
    flattening = last.slope - previous.slope
    most = 2 * factor * last.length
    if not flattening > 0:
        return most
    estimate = last.length - last.slope / flattening * (last.length - previous.length)
    return min(max(estimate, 0.6 * factor * last.length), 25 * most)


def _interpolated(short: _Trial, long: _Trial) -> float:
    """The minimiser of a parabola through the two, as a share of the way from one to the other."""
    if long.slope > short.slope:
        return short.slope / (short.slope - long.slope)
    fall = -short.slope * (long.length - short.length)
    bend = long.change - short.change + fall
    return fall / (2 * bend) if 0 < bend < np.inf else 0.5
