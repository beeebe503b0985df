"""Passes as Dask graphs, for whichever scheduler is active. Dask is imported at first use.

Every task can be run again from its inputs, which is how `distributed` survives a lost worker.
"""

import pickle
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from copy import deepcopy
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Shape
from talweg.linear.recipes import Remote, leaves
from talweg.results.traffic import Traffic

#: How often a pass looks at the clock.
POLL_SECONDS = 0.05
#: How many summaries one task combines.
_FAN_IN = 4
#: Data goes to a cluster in messages of about this size.
_MESSAGE_BYTES = 2**22

Graph = dict[Any, Any]


def active_client() -> Any:
    """The `distributed` client on which Dask would compute, if any.

    A worker that waited for other tasks could wait for ever, so within a task there is none.
    """
    if "distributed" not in sys.modules:
        return None
    import dask.base
    import distributed.worker

    if hasattr(distributed.worker.thread_state, "key"):
        return None
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if isinstance(owner, distributed.Client) else None


class Scheduled:
    """The blocks of a `Sweeper`, as keys of a graph."""

    def __init__(self, blocks: Sequence[Any], graphs: Iterable[Mapping[Any, Any]], client: Any):
        self.client = client
        self.graph, self.inputs = _with_blocks(blocks, graphs)
        if client is not None:
            self._place(blocks)

    def _place(self, blocks: Sequence[Any]) -> None:
        """Send the data that the graph itself holds once, and not with every pass."""
        from dask.sizeof import sizeof
        from dask.task_spec import DataNode

        sizes = {
            keys[0]: sum(map(sizeof, leaves(block.recipe)))
            for keys, block in zip(self.inputs, blocks, strict=True)
        }
        for key, node in self.graph.items():
            value = node.value if isinstance(node, DataNode) else node
            if isinstance(value, np.ndarray) or sp.issparse(value) or hasattr(value, "iloc"):
                sizes[key] = sizeof(value)
        messages: list[list[Any]] = []
        room = 0
        for key, size in sizes.items():
            if size > room or not messages:
                messages.append([])
                room = _MESSAGE_BYTES
            messages[-1].append(key)
            room -= size
        for keys in messages:
            futures = self.client.get({key: self.graph[key] for key in keys}, keys, sync=False)
            self.graph.update(zip(keys, futures, strict=True))

    def run(self, job: Any, chosen: list[int], watch: Callable[[], None], traffic: Traffic) -> Any:
        """The job's report on the chosen blocks, combined in a tree."""
        import cloudpickle
        from dask.optimization import cull
        from dask.task_spec import DataNode

        token, payload = uuid.uuid4().hex, cloudpickle.dumps(job)
        orders = f"talweg-job-{token}"
        graph = self.graph | {orders: DataNode(orders, payload)}
        level = [(f"talweg-block-{token}", i) for i in chosen]
        for key, i in zip(level, chosen, strict=True):
            graph[key] = (partial(_run, self.inputs[i][1:]), orders, *self.inputs[i])
        while len(level) > 1:
            groups = [level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN)]
            level = [(f"talweg-merge-{token}", len(graph) + i) for i in range(len(groups))]
            graph.update((k, (_merge, orders, *g)) for k, g in zip(level, groups, strict=True))
        graph = cull(graph, level)[0]
        if self.client is None:
            return _locally(graph, level[0], watch)
        traffic.bytes_sent += len(payload) * len(chosen)
        return _remotely(self.client.get(graph, level, sync=False)[0], watch)


def _with_blocks(
    blocks: Sequence[Any], graphs: Iterable[Mapping[Any, Any]]
) -> tuple[Graph, list[list[Any]]]:
    """One graph for all; and for each block its own key, then those that its recipe needs."""
    from dask.optimization import cull
    from dask.task_spec import DataNode

    graph: Graph = {}
    for each in graphs:
        graph.update(each)
    name, inputs = f"talweg-rows-{uuid.uuid4().hex}", []
    for i, block in enumerate(blocks):
        graph[name, i] = DataNode((name, i), _Sealed(block))
        needed = (leaf.key for leaf in leaves(block.recipe) if isinstance(leaf, Remote))
        inputs.append([(name, i), *dict.fromkeys(needed)])
    return cull(graph, inputs)[0], inputs


class _Sealed:
    """Dask looks for keys in tuples, and takes them apart to send them. It leaves this alone."""

    def __init__(self, block: Any) -> None:
        self.block = block


def _run(keys: list[Any], job: bytes, sealed: _Sealed, *chunks: Any) -> Any:
    # These bytes are the ones that `Scheduled.run` has just made.
    return pickle.loads(job).run(sealed.block, dict(zip(keys, chunks, strict=True)))


def _merge(job: bytes, *reports: Any) -> Any:
    # A combination may write over its arguments, which a task that is run again must find intact.
    return reduce(pickle.loads(job).merge, map(deepcopy, reports))


def _remotely(future: Any, watch: Callable[[], None]) -> Any:
    finished = threading.Event()
    future.add_done_callback(lambda _: finished.set())
    try:
        while not finished.wait(POLL_SECONDS):
            watch()
        return future.result()
    except BaseException:
        future.cancel()  # The scheduler then forgets whatever has not yet run.
        raise


def _locally(graph: Graph, key: Any, watch: Callable[[], None]) -> Any:
    import dask.base
    import dask.local
    import dask.threaded

    abandoned = threading.Event()

    def before_task(*_: Any) -> None:
        if abandoned.is_set():
            raise CancelledError

    is_serial = dask.base.get_scheduler() is dask.local.get_sync
    workers = 1 if is_serial else dask.config.get("num_workers", None) or dask.system.CPU_COUNT
    pool, conductor = ThreadPoolExecutor(workers, "talweg-blocks"), ThreadPoolExecutor(1)
    callbacks = [(None, None, before_task, None, None)]
    answer = conductor.submit(dask.threaded.get, graph, key, pool=pool, callbacks=callbacks)
    try:
        while not wait([answer], POLL_SECONDS).done:
            watch()
        return answer.result()
    finally:
        abandoned.set()
        for each in conductor, pool:
            each.shutdown(wait=False)


def as_array(
    rows_of: Callable[[Any, dict[Any, Any]], Any],
    blocks: Sequence[Any],
    graphs: Iterable[Mapping[Any, Any]],
    shape: Shape,
) -> Any:
    """The Dask array whose chunks are rows_of(block, the values of its keys)."""
    import dask.array

    graph, inputs = _with_blocks(blocks, graphs)
    name = f"talweg-values-{uuid.uuid4().hex}"
    for i, keys in enumerate(inputs):
        graph[(name, i, *[0] * len(shape))] = (partial(_chunk, rows_of, keys[1:]), *keys)
    chunks = tuple(block.last - block.first for block in blocks), *((size,) for size in shape)
    return dask.array.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks)))


def _chunk(rows_of: Any, keys: list[Any], sealed: _Sealed, *chunks: Any) -> Any:
    return rows_of(sealed.block, dict(zip(keys, chunks, strict=True)))
