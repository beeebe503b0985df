"""Let Ctrl-C and the time limit through steps that are long by themselves.

Solvers look at the clock between steps. A step on large data can outlast any patience, so it either
calls a `Watch` between its blocks, or is a library's and runs `detached`.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

#: How long after the time limit a step may end.
GRACE_SECONDS = 0.5
#: A step is given this long in any case, so that a late solver can still certify its point.
_BRIEF_SECONDS = 0.3
_POLL_SECONDS = 0.05

_deadline = ContextVar("deadline", default=math.inf)


class Overdue(Exception):
    """A long step was given up at the time limit."""


@contextmanager
def enforced(seconds: float) -> Iterator[None]:
    """Within this, long steps raise `Overdue` once `seconds` have passed. The caller catches it."""
    token = _deadline.set(min(time.perf_counter() + seconds + GRACE_SECONDS, _deadline.get()))
    try:
        yield
    finally:
        _deadline.reset(token)


def until_overdue(items: Iterator[T], seconds_left: Callable[[], float]) -> Iterator[T]:
    """The items, until a long step in making one is given up."""
    while True:
        try:
            if (seconds := seconds_left()) == math.inf:
                item = next(items)
            else:
                with enforced(seconds):
                    item = next(items)
        except (Overdue, StopIteration):
            return
        yield item


class Watch:
    """Made as a step begins, and called between its parts, from any thread."""

    def __init__(self) -> None:
        self.end = max(_deadline.get(), time.perf_counter() + _BRIEF_SECONDS)

    def __call__(self) -> None:
        if time.perf_counter() > self.end:
            raise Overdue


def detached(function: Callable[..., T], *args: Any, **options: Any) -> T:
    """Call a function that releases Python's lock, from a thread for which we need not wait.

    If it is given up, it runs on to its end, and what it writes to must not be used again.
    """
    return in_thread(partial(function, *args, **options))


def in_thread(task: Callable[[], T], afterwards: Callable[[], Any] = lambda: None) -> T:
    """The result of `task`, as soon as there is one. Its thread then goes on to `afterwards`."""
    watch, future = Watch(), Future[T]()

    def run() -> None:
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)
        afterwards()

    threading.Thread(target=copy_context().run, args=(run,), name="talweg", daemon=True).start()
    while not wait([future], _POLL_SECONDS).done:
        watch()
    return future.result()
