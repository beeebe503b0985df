"""How long a search goes on."""

import math

from talweg.solvers.driver import Driver

#: With no more items than this, branch and bound always runs to its end.
ALWAYS = 32


def aside(driver: Driver, tol: float | None = None) -> Driver:
    """A driver for an inner solve, which shares the clock and the random numbers only."""
    inner = driver.inner(tol)
    inner.random = driver.random
    return inner


def deadline(driver: Driver) -> float:
    """When branch and bound has to end, so that the rest of a path gets its share of the time."""
    if driver.time_limit is None:
        return math.inf
    return driver.elapsed() + driver.time_left() / max(driver.problems - driver.finished, 1)


def subsets_up_to(items: int, most: int) -> float:
    """About how many subsets there are of at most `most` items."""
    most = min(most, items // 2)
    logarithm = math.lgamma(items + 1) - math.lgamma(most + 1) - math.lgamma(items - most + 1)
    return math.exp(min(logarithm, 700.0))
