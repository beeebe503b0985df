"""Who reads the pieces of a table: threads of this process, or the workers of a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from typing import Any, Protocol, TypeVar

Item = TypeVar("Item")
Report = TypeVar("Report")

#: Each thread holds a piece in memory, in several forms.
_MOST_THREADS = 4


class Workers(Protocol):
    def map(
        self, task: Callable[[Item], tuple[Any, Report]], items: Iterable[Item]
    ) -> Iterator[tuple[Any, Report]]:
        """Each task's two results, in order. On a cluster the first stays there, as a future."""


class Threads:
    def map(
        self, task: Callable[[Item], tuple[Any, Report]], items: Iterable[Item]
    ) -> Iterator[tuple[Any, Report]]:
        count = min(os.cpu_count() or 1, _MOST_THREADS)
        pool = ThreadPoolExecutor(count)
        try:
            for future in _ahead((pool.submit(task, item) for item in items), 2 * count):
                yield future.result()
        finally:
            pool.shutdown(cancel_futures=True)


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client = client

    def map(
        self, task: Callable[[Item], tuple[Any, Report]], items: Iterable[Item]
    ) -> Iterator[tuple[Any, Report]]:
        def submit(item: Item) -> list[Any]:
            both = self.client.submit(task, item, pure=False)
            return [self.client.submit(itemgetter(at), both, pure=False) for at in (0, 1)]

        threads = sum(self.client.nthreads().values())
        for kept, report in _ahead(map(submit, items), 4 * max(threads, 2)):
            yield kept, report.result()


def _ahead(started: Iterator[Item], count: int) -> Iterator[Item]:
    """The same items, each yielded only once `count` more have been drawn."""
    waiting: deque[Item] = deque()
    for each in started:
        waiting.append(each)
        if len(waiting) > count:
            yield waiting.popleft()
    yield from waiting
