"""What every solver shares: the tolerance, limits, history and the progress bar."""

import math
import threading
import time
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.results.certificate import Iterate

#: Unless asked for, a bar appears only after this many seconds, and only where someone can see it.
_QUIET_SECONDS = 1.5


@cache
def _bar() -> Any:
    """tqdm's own would leave a thread running, and fix multiprocessing's start method."""
    from tqdm.auto import tqdm

    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())
    return bar


class Driver:
    """Solvers return to Python every fraction of a second and ask `out_of_time`.

    That is also what lets Ctrl-C through.
    """

    def __init__(
        self,
        tol: float,
        time_limit: float | None = None,
        max_iter: int | None = None,
        progress: bool | None = None,
        problems: int = 1,
        *,
        seed: int | None = None,
        callback: Callable[[Iterate, Array | None], Any] | None = None,
    ) -> None:
        self.tol, self.time_limit, self.max_iter = tol, time_limit, max_iter
        self.progress, self.problems = progress, problems
        self.started = time.perf_counter()
        self.history: list[Iterate] = []
        self.finished = 0
        #: The callback sees each iteration, and ends the solve by returning True.
        self.seed, self.callback, self.stopped = seed, callback, False
        #: The last point recorded, which is the answer if a long step has to be given up.
        self.latest: Array | None = None
        self._bar: Any = None

    @cached_property
    def random(self) -> np.random.Generator:
        """Without a seed the draws are still the same on every run."""
        return np.random.default_rng(self.seed or 0)

    def inner(self, tol: float | None = None, max_iter: int | None = None) -> "Driver":
        """A quiet driver for a solve within this one, which has the time that is left."""
        left = None if self.time_limit is None else max(self.time_left(), 0.0)
        return Driver(tol or self.tol, left, max_iter, progress=False, seed=self.seed)

    def elapsed(self) -> float:
        return time.perf_counter() - self.started

    def time_left(self) -> float:
        return math.inf if self.time_limit is None else self.time_limit - self.elapsed()

    def out_of_time(self) -> bool:
        return self.time_limit is not None and self.elapsed() >= self.time_limit

    def limit_reached(self) -> str:
        """The limit that the current problem has run into, or an empty string."""
        if self.stopped:
            return "the callback's request"
        if self.out_of_time():
            return f"time_limit={self.time_limit:g}"
        if self.max_iter is not None and len(self.history) >= self.max_iter:
            return f"max_iter={self.max_iter}"
        return ""

    def stop_message(self) -> str:
        """What to tell the user once a limit is reached."""
        advice = "" if self.stopped else " Raise the limit to go on."
        return f"Stopped at {self.limit_reached()}.{advice}"

    def record(self, objective: float, gap: float = math.nan, x: Array | None = None) -> None:
        """Count an iteration on the current problem. `x` is on the model's coordinates."""
        seconds = self.elapsed()
        if x is not None:
            self.latest = x
        self.history.append(Iterate(len(self.history) + 1, seconds, objective, gap))
        if self.callback is not None:
            try:
                answer = self.callback(self.history[-1], x)
            except StopIteration:
                answer = True
            self.stopped |= answer is True or answer is np.True_
        if self.progress or (self.progress is None and seconds > _QUIET_SECONDS):
            self._show(objective, gap)

    def next_problem(self) -> tuple[Iterate, ...]:
        """Close the current problem's history, and return it."""
        history, self.history = tuple(self.history), []
        self.finished += 1
        return history

    def _show(self, objective: float, gap: float) -> None:
        if self._bar is None:
            total = self.problems if self.problems > 1 else None
            unit = " values" if total else " iterations"
            hidden = False if self.progress else None  # None hides it from files and pipes.
            self._bar = _bar()(total=total, desc="talweg", unit=unit, disable=hidden, leave=False)
        self._bar.set_postfix_str(f"objective {objective:.8g}, gap {gap:.1e}", refresh=False)
        done = self.finished if self.problems > 1 else len(self.history)
        self._bar.update(max(done - self._bar.n, 0))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
