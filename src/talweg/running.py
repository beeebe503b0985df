"""What surrounds every solve, whichever function the user called."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from talweg.errors import ConvergenceWarning, ModelError
from talweg.linear.threads import own_threads
from talweg.results.certificate import UNFINISHED
from talweg.results.result import Result
from talweg.solvers.driver import Driver


@contextmanager
def driving(
    tol: float,
    time_limit: float | None,
    max_iter: int | None,
    progress: bool | None,
    seed: int | None,
) -> Iterator[Driver]:
    """Check the options, and provide a driver for the length of the solve."""
    if not 0 < tol < math.inf:
        raise ModelError(f"`tol` has to be a positive number, not {tol}.")
    if time_limit is not None and not time_limit >= 0:
        raise ModelError(f"`time_limit` has to be a number of seconds or None, not {time_limit}.")
    if max_iter is not None and not max_iter >= 1:
        raise ModelError(f"`max_iter` has to be at least 1 or None, not {max_iter}.")
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise ModelError(f"`seed` has to be a whole number, at least 0, or None, not {seed!r}.")
    driver = Driver(tol, time_limit, max_iter, progress, seed=seed)
    # Solvers test for infinities and NaN where those matter; NumPy's warnings would be noise.
    with own_threads, np.errstate(all="ignore"):
        try:
            yield driver
        finally:
            driver.close()


def warn_unfinished(results: list[Result]) -> None:
    """Call it from the function that the user called, so that the warning names their line."""
    unfinished = [r for r in results if r.status in UNFINISHED]
    if unfinished:
        share = f" for {len(unfinished)} of {len(results)} values" if len(results) > 1 else ""
        first = unfinished[0]
        warnings.warn(f"Status {first.status!r}{share}. {first.message}", ConvergenceWarning, 3)
