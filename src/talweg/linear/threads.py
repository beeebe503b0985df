"""Spread blocks of linear algebra over threads.

BLAS divides a tall Gram product badly, and its threads slow small factorisations down. So during
a solve BLAS runs on one thread, and blocks are shared among as many threads as BLAS was allowed.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from itertools import repeat
from typing import Any

from talweg.arrays import Array
from talweg.interrupts import Watch

#: Multiplications that make waking another thread worthwhile.
WORTH_SHARING = 3_000_000
#: Work that the time limit may cut short.
_LONG = 100_000_000


@cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  SciPy's own BLAS has to be loaded to be found.
    from threadpoolctl import ThreadpoolController

    # SCS brings a BLAS built without threads, which would read as a limit of one.
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if getattr(library, "threading_layer", "") != "disabled"]


def _set_threads(counts: Iterable[int], *, shared: bool) -> None:
    """MKL and OpenMP keep a setting for each thread. Other libraries have one that is `shared`."""
    for library, count in zip(_blas_libraries(), counts, strict=False):
        if (
            shared
            or library.internal_api == "mkl"
            or getattr(library, "threading_layer", "") == "openmp"
        ):
            # From threadpoolctl 3.8, OpenBLAS's public setter obeys only the first thread that
            # calls it: another could not restore the setting, nor the user's other threads set it.
            getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


class _Depth(threading.local):
    """How many solves this thread is inside."""

    solves = 0


class _Threads:
    """The context of a solve. Solves may overlap; the last one out restores BLAS's settings."""

    def __init__(self) -> None:
        self.saved: list[int] = []
        self.own = _Depth()
        self.reset()

    def reset(self) -> None:
        """Forget every thread but this one."""
        self.lock, self.solving = threading.Lock(), min(self.own.solves, 1)
        limit = partial(_set_threads, repeat(1), shared=False)
        self.pool = ThreadPoolExecutor(thread_name_prefix="talweg", initializer=limit)
        if self.saved and not self.solving:
            _set_threads(self.saved, shared=True)
            self.saved = []

    def __enter__(self) -> None:
        if not self.own.solves:
            with self.lock:
                if not self.solving:
                    self.saved = [library.get_num_threads() for library in _blas_libraries()]
                _set_threads(repeat(1), shared=not self.solving)
                self.solving += 1
        self.own.solves += 1

    def __exit__(self, *_: object) -> None:
        self.own.solves -= 1
        if not self.own.solves:
            with self.lock:
                self.solving -= 1
                _set_threads(self.saved, shared=not self.solving)
                self.saved = self.saved if self.solving else []


own_threads = _Threads()
if hasattr(os, "register_at_fork"):  # A forked child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=own_threads.reset)


_is_alone = ContextVar("is_alone", default=False)


@contextmanager
def alone() -> Iterator[None]:
    """Within this, a thread shares no work out: every other has a block of its own."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def over_blocks(
    task: Callable[[slice], Array | None], length: int, work: float, block: int | None = None
) -> Any:
    """Run `task` on consecutive slices of `range(length)`, and add up what it returns.

    `work` counts the multiplications in all; `block` limits a slice's length. Each thread takes a
    fixed share, so that the sum is the same on every run.
    """
    workers = max(1, min(min(own_threads.saved, default=1), int(2 * work / WORTH_SHARING), length))
    if workers > 1 and _is_alone.get():
        workers = 1
    if workers == 1 and (block is None or length <= block):
        return task(slice(0, length))
    share = -(-length // workers)
    step = share if block is None else -(-share // -(-share // block))
    abandoned, watch = False, Watch()

    def run_share(first: int) -> Array | None:
        total = None
        last = min(first + share, length)
        for start in range(first, last, step):
            if abandoned:
                break
            if work > _LONG:
                watch()
            total = _accumulate(total, task(slice(start, min(start + step, last))))
        return total

    others = [_submitted(partial(run_share, first)) for first in range(share, length, share)]
    try:
        total = run_share(0)
        for other in others:
            total = _accumulate(total, other())
        return total
    finally:
        abandoned = True  # After Ctrl-C, the other threads stop at their next block.


def _submitted(task: Callable[[], Array | None]) -> Callable[[], Array | None]:
    """Start a task under this thread's `np.errstate`, and return the way to wait for it."""
    try:
        return own_threads.pool.submit(copy_context().run, task).result
    except RuntimeError:  # Pools close when the main thread ends, though others may still solve.
        return task


def _accumulate(total: Array | None, part: Array | None) -> Array | None:
    if total is None:
        return part
    total += part
    return total
