"""Passes over arrays that share their rows: a task for each block, and a reduction in order."""

import math
import operator
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Shape
from talweg.errors import ModelError
from talweg.linear import cluster
from talweg.linear.pages import mapped_bytes, release
from talweg.linear.recipes import Step, as_block, follow, leaves, together
from talweg.linear.row_blocks import RowBlocks, fields
from talweg.linear.threads import alone, own_threads
from talweg.results.traffic import Traffic

#: The entries in a block of an array that has no blocks of its own.
BLOCK_ENTRIES = 2**21
#: A larger block is worked on in pieces, which bounds the memory of its temporaries.
_MOST_ENTRIES, _MOST_ROWS = 2**23, 2**18


class Block(NamedTuple):
    """Rows `first` up to `last` of every array. The recipe gives a tuple of them."""

    name: str
    first: int
    last: int
    recipe: Step


class Report(NamedTuple):
    """What a task made of some blocks, and the bytes that it read and returned."""

    summary: Any
    read: int
    returned: int


class Job(NamedTuple):
    """What every block of one pass is to do."""

    task: Callable[..., Any]
    combine: Callable[[Any, Any], Any]
    #: Of one row of each array, and what the array is called.
    shapes: list[Shape]
    roles: list[str]
    looks_for_nan: bool

    def merge(self, left: Report, right: Report) -> Report:
        with own_threads, np.errstate(all="ignore"):
            summary = self.combine(left.summary, right.summary)
        return Report(summary, left.read + right.read, left.returned + right.returned)

    def run(self, block: Block, supplied: dict[Any, Any]) -> Report:
        with _worked_on(block, supplied):
            arrays = self.read(block, supplied)
            count = block.last - block.first
            entries = sum(array.size for array in arrays)
            pieces = math.ceil(max(entries / _MOST_ENTRIES, count / _MOST_ROWS))
            summary = None
            for first, last in pairwise(_even_edges(count, pieces)):
                piece = [_doubles(a if last - first == count else a[first:last]) for a in arrays]
                for array, role in zip(piece, self.roles, strict=True):
                    if self.looks_for_nan:
                        _check_finite(array, role, block, first)
                found = self.task(block.first + first, *piece)
                summary = self.combine(summary, found) if first else found
            return Report(summary, sum(map(_bytes, arrays)), _pickled_size(summary))

    def read(self, block: Block, supplied: dict[Any, Any]) -> list[Any]:
        arrays = list(map(as_block, follow(block.recipe, supplied)))
        for array, shape, role in zip(arrays, self.shapes, self.roles, strict=True):
            if array.shape != (expected := (block.last - block.first, *shape)):
                raise ModelError(
                    f"{role} has shape {array.shape} here, but was declared as {expected}. "
                    "Correct the lengths or chunks; if the data has changed, write the model again."
                )
            if array.dtype.kind not in "fiub":
                raise ModelError(f"{role} holds {array.dtype} values. Convert them to numbers.")
        return arrays


class Sweeper:
    """Its blocks are those of the widest array that has its own; the others are cut to fit.

    `arrays` are `RowBlocks`, or arrays in memory. `watch` is called often during a pass, and may
    raise an exception to abandon it. `roles` name the arrays in messages.
    """

    def __init__(
        self,
        arrays: Sequence[Any],
        traffic: Traffic | None = None,
        watch: Callable[[], None] = lambda: None,
        roles: Sequence[str] | None = None,
        allows_nan: bool = False,
    ) -> None:
        held = [each if isinstance(each, RowBlocks) else _stored(each) for each in arrays]
        self.traffic, self.watch = traffic or Traffic(), watch
        self.shapes = [each.shape[1:] for each in held]
        self.roles = list(roles or (f"The array {each}" for each in held))
        leader = max(held, key=lambda a: (not a.is_stored, a.array is None, math.prod(a.shape)))
        self.count, self.client = leader.shape[0], leader.client
        if any(each.shape[0] != self.count for each in held):
            raise ModelError(f"Arrays of shapes {[a.shape for a in held]} differ in their rows.")
        edges = leader.edges
        if leader.is_stored:
            # A few columns of a mapped file bring in the pages of all.
            entries = sum(max(each.array.size, mapped_bytes(each.array) // 8) for each in held)
            edges = _even_edges(self.count, math.ceil(entries / BLOCK_ENTRIES))
        tasks: dict[Any, Any] = {}
        self.blocks = [
            Block(
                f"block {i}" + (f" ({leader.names[i]})" if leader.names else ""),
                first,
                last,
                Step(together, *(each.between(first, last, tasks) for each in held)),
            )
            for i, (first, last) in enumerate(pairwise(edges))
            if first < last
        ]
        self.spans = [(block.first, block.last) for block in self.blocks]
        graphs = {id(graph): graph for each in held for graph in each.graphs}
        self.graphs = (*graphs.values(), tasks) if graphs else ()
        self._checked = allows_nan

    @cached_property
    def _dask(self) -> cluster.Scheduled | None:
        client = cluster.active_client() if self.client is None else self.client or None
        if client is None and not self.graphs:
            return None
        return cluster.Scheduled(self.blocks, self.graphs, client)

    def close(self) -> None:
        """Free what was placed on a cluster. A later pass looks for a client afresh."""
        vars(self).pop("_dask", None)

    def reduce(
        self,
        task: Callable[..., Any],
        combine: Callable[[Any, Any], Any] = operator.add,
        share: float = 1.0,
    ) -> Any:
        """Combine task(first row, *arrays) in order, over all the blocks or a `share` of them.

        The arrays are doubles, which the task must not change. The first pass refuses NaN.
        """
        total = len(self.blocks)
        chosen = _even_edges(total, math.ceil(share * total))[:-1]
        job = Job(task, combine, self.shapes, self.roles, not self._checked)
        self.watch()
        with own_threads:
            if self._dask is None:
                report = _on_threads(job, [self.blocks[i] for i in chosen], self.watch)
            else:
                report = self._dask.run(job, chosen, self.watch, self.traffic)
        self._checked |= len(chosen) == total
        self.traffic.passes += sum(self.spans[i][1] - self.spans[i][0] for i in chosen) / self.count
        self.traffic.bytes_read += report.read
        self.traffic.bytes_returned += report.returned
        return report.summary

    def mapped(
        self,
        function: Callable[..., tuple[Any, ...]],
        shapes: Sequence[Shape],
        lengths: Sequence[int] | None = None,
    ) -> tuple[RowBlocks, ...]:
        """The arrays that function(first row, *arrays) makes of each block, whenever it is read.

        If it drops rows, `lengths` says how many it leaves of each of `spans`.
        """
        steps = [Step(_mapped, function, b.first, *b.recipe.args) for b in self.blocks]
        lengths = [last - first for first, last in self.spans] if lengths is None else lengths
        names = [block.name.partition(" (")[2][:-1] for block in self.blocks]
        where = {"graphs": self.graphs, "client": self.client}
        return fields(steps, lengths, shapes, names=names if any(names) else None, **where)

    def lazily(self, task: Callable[..., Any], shape: Shape) -> Any:
        """The Dask array whose rows, each of this `shape`, are task(first row, *arrays)."""
        job = Job(partial(_listed, task), operator.add, self.shapes, self.roles, False)
        return cluster.as_array(partial(_stacked, job), self.blocks, self.graphs, shape)

    def collect(self, task: Callable[..., Any]) -> Any:
        """As `lazily`, but in memory."""
        return np.concatenate(self.reduce(partial(_listed, task)))


def _stored(array: Any) -> RowBlocks:
    return RowBlocks.from_array(as_block(array))


def _mapped(function: Callable[..., Any], first: int, *arrays: Any) -> Any:
    return function(first, *map(as_block, arrays))


def _listed(task: Callable[..., Any], *args: Any) -> list[Any]:
    return [np.array(task(*args))]


def _stacked(job: Job, block: Block, supplied: dict[Any, Any]) -> Any:
    return np.concatenate(job.run(block, supplied).summary)


def _even_edges(count: int, parts: int) -> list[int]:
    parts = min(max(parts, 1), count)
    return [count * i // parts for i in range(parts + 1)]


def _on_threads(job: Job, blocks: list[Block], watch: Callable[[], None]) -> Report:
    """One block for each thread is in memory at a time."""
    workers = min(own_threads.saved, default=1)
    pool = ThreadPoolExecutor(workers, "talweg-blocks")
    waiting = deque(blocks)
    running: deque[Future[Report]] = deque()
    total = None
    try:
        while waiting or running:
            while waiting and len(running) < 2 * workers:
                running.append(pool.submit(job.run, waiting.popleft(), {}))
            watch()
            if wait([running[0]], cluster.POLL_SECONDS).done:
                report = running.popleft().result()
                total = report if total is None else job.merge(total, report)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    assert total is not None
    return total


class _Located(ModelError):
    """Its message already says in which block the fault lies."""


@contextmanager
def _worked_on(block: Block, supplied: dict[Any, Any]) -> Iterator[None]:
    try:
        with own_threads, alone(), np.errstate(all="ignore"):
            yield
    except _Located as error:
        raise ModelError(str(error)) from None
    except ModelError as error:
        place = f"In {block.name}, which holds rows {block.first} to {block.last - 1}"
        raise type(error)(f"{place}: {error}") from None
    finally:
        for leaf in (*leaves(block.recipe), *supplied.values()):
            release(leaf)


def _doubles(array: Any) -> Any:
    if sp.issparse(array):
        return array.astype(float, copy=False)
    return array.astype(float, "K", copy=not (array.flags.forc and array.flags.aligned))


def _check_finite(array: Any, role: str, block: Block, skipped: int) -> None:
    stored = array.data if sp.issparse(array) else array
    flat = stored.ravel("K")
    if math.isfinite(np.vdot(flat, flat)) or not (bad := ~np.isfinite(stored)).any():
        return
    first = int(bad.argmax())
    if stored is array:
        row, *column = np.unravel_index(first, array.shape)
    else:
        row, *column = (axis[first] for axis in array.tocoo().coords)
    what = "NaN" if np.isnan(stored.flat[first]) else "an infinite value"
    raise _Located(
        f"{role} holds {what} in {block.name}, row {skipped + row}"
        + "".join(f", column {j}" for j in column)
        + f" (row {block.first + skipped + row} of the whole). Drop or fill such entries first."
    )


def _bytes(array: Any) -> int:
    parts = (array.data, array.indices, array.indptr) if sp.issparse(array) else (array,)
    return sum(part.nbytes for part in parts)


def _pickled_size(value: Any) -> int:
    """Arrays are measured without being copied."""
    buffers: list[pickle.PickleBuffer] = []
    try:
        size = len(pickle.dumps(value, 5, buffer_callback=buffers.append))
    except (pickle.PicklingError, AttributeError, TypeError):
        return 0
    return size + sum(buffer.raw().nbytes for buffer in buffers)
