"""`--scheduler`: a connection to a Dask cluster that is already running."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata

from talweg.cli.terminal import note
from talweg.errors import ModelError
from talweg.tables.workers import Cluster, Threads, Workers

_CONNECTING_SECONDS = 3


@contextmanager
def workers_at(address: str | None) -> Iterator[Workers]:
    """While it lasts, every pass over the rows runs on the cluster too."""
    if address is None:
        yield Threads()
        return
    try:
        from distributed import Client, KilledWorker
        from distributed.client import FutureCancelledError
        from distributed.comm import CommClosedError
    except ImportError:
        raise ModelError("--scheduler needs Dask. Install talweg's `dask` extra.") from None
    try:
        client = Client(address, timeout=_CONNECTING_SECONDS)
    except (OSError, ValueError, TypeError) as fault:
        cause = str(fault.__cause__ or fault).rpartition("Error: ")[2]
        raise ModelError(
            f"No Dask scheduler answers at {address} ({cause}). Check "
            "that it is running, and give its address as tcp://HOST:PORT."
        ) from None
    with client:
        versions = client.run(metadata.version, "talweg", on_error="return")
        if odd := [name for name, each in versions.items() if each != metadata.version("talweg")]:
            raise ModelError(
                f"The worker {odd[0]} does not have talweg {metadata.version('talweg')}. Install "
                "it on the scheduler and on every worker."
            )
        if not versions:
            note("The cluster has no workers yet. Waiting for some.")
        try:
            yield Cluster(client)
        except (KilledWorker, FutureCancelledError, CommClosedError) as fault:
            raise ModelError(f"The cluster at {address} could not finish: {fault}") from None
