"""Spread blocks of linear algebra over threads.

BLAS divides a tall Gram product badly, and its threads slow small factorisations down. So during
a solve BLAS runs on one thread, and blocks are shared among as many threads as BLAS was allowed.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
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

    return ThreadpoolController().select(user_api="blas").lib_controllers


class _Threads:
    """The context of a solve. Solves may overlap; the last one out restores BLAS's settings."""

    def __init__(self) -> None:
        self.saved: list[int] = []
        self.reset()

    def reset(self) -> None:
        self._restore()
        self.lock = threading.Lock()
        self.solves = 0
        self.pool = ThreadPoolExecutor(thread_name_prefix="talweg")

    def _restore(self) -> None:
        for position, count in enumerate(self.saved):
            _blas_libraries()[position].set_num_threads(count)
        self.saved = []

    def __enter__(self) -> None:
        with self.lock:
            self.solves += 1
            if self.solves == 1:
                self.saved = [library.get_num_threads() for library in _blas_libraries()]
                for library in _blas_libraries():
                    library.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.solves -= 1
            if self.solves == 0:
                self._restore()


own_threads = _Threads()
if hasattr(os, "register_at_fork"):  # A forked child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=own_threads.reset)


def over_blocks(
    task: Callable[[slice], Array | None], length: int, work: float, block: int | None = None
) -> Any:
    """Run `task` on consecutive slices of `range(length)`, and add up what it returns.

    `work` counts the multiplications in all; `block` limits a slice's length. Each thread takes a
    fixed share, so that the sum is the same on every run.
    """
    workers = max(1, min(min(own_threads.saved, default=1), int(2 * work / WORTH_SHARING), length))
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

    others = [own_threads.pool.submit(run_share, first) for first in range(share, length, share)]
    try:
        total = run_share(0)
        for other in others:
            total = _accumulate(total, other.result())
        return total
    finally:
        abandoned = True  # After Ctrl-C, the other threads stop at their next block.


def _accumulate(total: Array | None, part: Array | None) -> Array | None:
    if total is None:
        return part
    total += part
    return total
