"""Times fits inside one environment: a JSON request per line in, a JSON reply per line out."""

import faulthandler
import json
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.row import Peer
from benchmarks.rows import ROWS

LEAST_REPEATS = 3
LEAST_SECONDS = 0.5  # Tiny rows are repeated until this much time has passed.
SLOW_SECONDS = 5.0  # A fit that takes longer is timed once.
GRACE_SECONDS = 15  # Compiled code may ignore the alarm; this long after it, the worker exits.
WARM_UP_SECONDS = 120.0
NOWHERE = os.open(os.devnull, os.O_WRONLY)


@lru_cache(maxsize=1)
def prepare(folder: str, name: str, peer: Peer) -> Any:
    """The task as the peer likes it, after a fit that imports and compiles the library."""
    row = ROWS[name]
    task = row.load(Path(folder))
    with suppress(Exception):  # Not every miniature makes a problem, and any real fault will recur.
        timed(partial(row.warm_up, task, peer), WARM_UP_SECONDS)
    return row.arrange(task, peer)


def timed(run: Callable[[], Any], cap: float) -> tuple[float, Any]:
    signal.setitimer(signal.ITIMER_REAL, cap)
    faulthandler.dump_traceback_later(cap + GRACE_SECONDS, exit=True, file=NOWHERE)
    try:
        start = time.perf_counter()
        fit = run()
        seconds = time.perf_counter() - start
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        faulthandler.cancel_dump_traceback_later()
    if seconds >= cap:  # The library swallowed the alarm, and its answer may be partial.
        raise KeyboardInterrupt
    return seconds, fit


def answer(
    folder: str, row: str, peer: int | None, tol: float, cap: float, repeat: bool
) -> dict[str, Any]:
    """Fit with the row's peer at that index, or with talweg, and save the answer."""
    if peer is None:
        task = ROWS[row].load(Path(folder))
        library, run = "talweg", partial(ROWS[row].talweg, task)
        timed(run, cap)  # Warms the kernels.
    else:
        side = ROWS[row].peers[peer]
        library, run = side.library, partial(side.fit, prepare(folder, row, side), tol)
    seconds, fit = timed(run, cap)
    times, repeat = [seconds], repeat and seconds < SLOW_SECONDS
    while repeat and (len(times) < LEAST_REPEATS or sum(times) < LEAST_SECONDS):
        times.append(timed(run, cap)[0])
    arrays = dict(ROWS[row].named(fit))
    status = str(arrays.pop("status", ""))
    np.savez(Path(folder) / "fit.npz", **arrays)
    return {"seconds": min(times), "status": status, "version": version(library)}


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints must not be taken for a reply.
    warnings.simplefilter("ignore")  # Loose tolerances warn; the harness scores every answer.
    # The time cap arrives as Ctrl-C, the one interruption that libraries look out for.
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.unraisablehook = lambda _: None  # LIBLINEAR's print callback would report it as a fault.
    for line in sys.stdin:
        try:
            reply = answer(**json.loads(line))
        except KeyboardInterrupt:
            reply = {"capped": True}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
