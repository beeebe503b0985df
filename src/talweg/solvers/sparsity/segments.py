"""The Potts model: a piecewise constant fit that pays for its jumps, or has only so many."""

from collections.abc import Callable

import numpy as np

from talweg.arrays import Array
from talweg.solvers.driver import Driver

#: The pieces that the kernel handles before it returns.
_EFFORT = 5_000_000


def best_jumps(
    samples: Array,
    absolute: bool,
    prices: Array,
    counted: Array,
    most: int,
    driver: Driver,
    report: Callable[[float], None],
) -> tuple[Array | None, bool]:
    """Which samples start a segment, with at most `most` of those `counted`; whether that is best.

    `samples` has rows of values, weights and two bounds. Distances are squared, or `absolute`.
    There are no jumps if the bounds need more than `most`, or if time ran out before any answer.
    """
    from talweg.kernels.segments import trace

    layer = _absolute_layer if absolute else _squared_layer
    values, weights = samples[:2]
    samples = samples.copy()
    samples[[0, 2, 3]] -= values[weights.argmax()]  # Running means are more accurate near zero.
    size, uncounted = len(prices), np.zeros(len(prices), bool)
    jumps, starts = uncounted.copy(), np.zeros((1, size + 1), np.int32)
    if layer(samples, prices, uncounted, np.zeros(size + 1), starts[0], driver) is None:
        return None, False
    trace(starts, uncounted, jumps)
    if np.count_nonzero(jumps & counted) <= most:
        return jumps, True
    starts, fewer = np.zeros((most + 1, size + 1), np.int32), np.full(size + 1, np.inf)
    done = 0
    while done <= most and not driver.limit_reached():
        if (costs := layer(samples, prices, counted, fewer, starts[done], driver)) is None:
            break
        fewer, done = costs, done + 1
        report(fewer[-1])
    if fewer[-1] == np.inf:
        return None, done > most
    jumps[:] = False
    trace(starts[:done], counted, jumps)
    return jumps, done > most


def _squared_layer(
    samples: Array, prices: Array, counted: Array, fewer: Array, starts: Array, driver: Driver
) -> Array | None:
    """The least cost of each beginning of the data, with one more counted jump than `fewer`."""
    from talweg.kernels.segments import advance

    costs, pieces, count, position = np.zeros(len(fewer)), np.empty((2, 64, 6)), 0, 0
    while True:
        count, position = advance(
            samples, prices, counted, fewer, costs, starts, pieces, count, position, _EFFORT
        )
        if position == len(prices):
            return costs
        if driver.out_of_time():
            return None
        if 2 * count + 2 > pieces.shape[1]:
            pieces = np.concatenate([pieces, pieces], axis=1)


def _absolute_layer(
    samples: Array, prices: Array, counted: Array, fewer: Array, starts: Array, driver: Driver
) -> Array | None:
    from talweg.kernels.segments import advance_absolute

    choices = np.unique(samples[[0, 2, 3]])
    choices = choices[np.isfinite(choices)]
    states = np.array([choices, np.full(len(choices), np.inf), 0 * choices])
    costs, step = np.zeros(len(fewer)), 1 + 10 * _EFFORT // len(choices)
    for position in range(0, len(prices), step):
        if position and driver.out_of_time():
            return None
        end = min(position + step, len(prices))
        advance_absolute(samples, prices, counted, fewer, costs, starts, states, position, end)
    return costs


def levels(samples: Array, absolute: bool, jumps: Array) -> Array:
    """The fit: on each segment, copies of one number."""
    values, weights, lower, upper = samples
    starts = jumps.nonzero()[0]
    lengths, totals = np.diff(starts, append=len(jumps)), np.add.reduceat(weights, starts)
    centres = np.zeros(len(starts))
    if absolute:  # Weighted medians.
        order = np.lexsort((values, jumps.cumsum()))
        shares = (weights[order] / np.where(totals > 0, totals, np.inf).repeat(lengths)).cumsum()
        middles = np.searchsorted(shares, np.append(0.0, shares)[starts] + 0.5)
        centres = values[order[np.clip(middles, starts, starts + lengths - 1)]]
    for _ in range(0 if absolute else 2):  # The second pass removes the first's rounding.
        sums = np.add.reduceat(weights * (values - centres.repeat(lengths)), starts)
        centres += sums / np.where(totals > 0, totals, np.inf)
    limits = np.maximum.reduceat(lower, starts), np.minimum.reduceat(upper, starts)
    return np.clip(centres, *limits).repeat(lengths)
