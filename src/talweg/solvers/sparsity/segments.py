"""The Potts model: a piecewise constant fit that pays for its jumps, or has only so many."""

from collections.abc import Callable

import numpy as np

from talweg.arrays import Array
from talweg.solvers.driver import Driver

#: The pieces that the kernel handles before it returns.
_EFFORT = 5_000_000


def best_jumps(
    samples: Array,
    prices: Array,
    counted: Array,
    most: int,
    driver: Driver,
    report: Callable[[float], None],
) -> tuple[Array | None, bool]:
    """Which samples start a segment, with at most `most` of those `counted`; whether that is best.

    `samples` has rows of values, weights and two bounds. There are no jumps if the bounds need
    more than `most`, or if time ran out before any answer.
    """
    from talweg.kernels.segments import trace

    values, weights = samples[:2]
    samples = samples.copy()
    samples[[0, 2, 3]] -= values[weights.argmax()]  # Running means are more accurate near zero.
    size, uncounted = len(prices), np.zeros(len(prices), bool)
    jumps, starts = uncounted.copy(), np.zeros((1, size + 1), np.int32)
    if _layer(samples, prices, uncounted, np.zeros(size + 1), starts[0], driver) is None:
        return None, False
    trace(starts, uncounted, jumps)
    if np.count_nonzero(jumps & counted) <= most:
        return jumps, True
    starts, fewer = np.zeros((most + 1, size + 1), np.int32), np.full(size + 1, np.inf)
    done = 0
    while done <= most and not driver.limit_reached():
        if (costs := _layer(samples, prices, counted, fewer, starts[done], driver)) is None:
            break
        fewer, done = costs, done + 1
        report(fewer[-1])
    if fewer[-1] == np.inf:
        return None, done > most
    jumps[:] = False
    trace(starts[:done], counted, jumps)
    return jumps, done > most


def _layer(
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


def levels(samples: Array, jumps: Array) -> Array:
    """The fit: on each segment, copies of one number."""
    values, weights, lower, upper = samples
    starts = jumps.nonzero()[0]
    lengths, totals = np.diff(starts, append=len(jumps)), np.add.reduceat(weights, starts)
    means = np.zeros(len(starts))
    for _ in range(2):  # The second pass removes the first's rounding.
        sums = np.add.reduceat(weights * (values - means.repeat(lengths)), starts)
        means += sums / np.where(totals > 0, totals, np.inf)
    limits = np.maximum.reduceat(lower, starts), np.minimum.reduceat(upper, starts)
    return np.clip(means, *limits).repeat(lengths)
