"""Run a library in a process of its own, which a time limit or Ctrl-C can end at once.

PIQP has no callback, and Clarabel has none until its first iteration is over. Both hold Python's
lock, so a thread would not do. Starting a process takes about half a second.
"""

import math
import pickle
import queue
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO, Any

from talweg.interrupts import GRACE_SECONDS
from talweg.solvers.conic.backends import OUT_OF_TIME, Backend, Effort
from talweg.solvers.conic.program import Claim, Program, Proposal

#: The arguments are this process's import path, so that the other finds the same packages.
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_POLL_SECONDS = 0.1


def run_apart(backend: Backend, program: Program, effort: Effort) -> Proposal:
    """What `backend` proposes. Where no process can be started, it runs in this one."""
    deadline = time.time() + effort.seconds  # The one clock that both processes share.
    if getattr(sys, "frozen", False) or not sys.executable:
        return backend(program, effort)
    command, pipe = [sys.executable, "-c", _START, *map(str, sys.path)], subprocess.PIPE
    try:
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    except OSError:
        return backend(program, effort)
    messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
    job = backend, program, effort.accuracy, effort.iterations, deadline
    courier = threading.Thread(target=_exchange, args=(process, job, messages), daemon=True)
    try:
        courier.start()
        proposal = _awaited(messages, effort, deadline)
    finally:
        process.kill()
        process.wait()
        courier.join()
    if proposal is None:
        return backend(program, effort._replace(seconds=max(deadline - time.time(), 0.0)))
    return proposal


def _awaited(messages: queue.SimpleQueue[Any], effort: Effort, deadline: float) -> Proposal | None:
    """None if the process ended before it began on the job."""
    begun = False
    while time.time() < deadline + GRACE_SECONDS:
        with suppress(queue.Empty):
            message = messages.get(timeout=_POLL_SECONDS)
            if isinstance(message, Proposal):
                return message
            if message is None:
                return Proposal(Claim.UNFINISHED, "its process died") if begun else None
            if begun and effort.report(*message):
                return Proposal(Claim.UNFINISHED, "Stopped")
            begun = True
    return Proposal(Claim.UNFINISHED, OUT_OF_TIME)


def _exchange(process: Any, job: tuple[Any, ...], messages: queue.SimpleQueue[Any]) -> None:
    """Send the job, and pass on what comes back. These pipes lead only to our own process."""
    with suppress(OSError, EOFError, pickle.PickleError), process.stdout, process.stdin:
        _send(job, process.stdin)
        while True:
            messages.put(pickle.load(process.stdout))
    messages.put(None)


def _send(message: Any, stream: IO[bytes]) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def serve() -> None:
    """The other process. It sends word that it has begun, each iteration, and the proposal."""
    import signal

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # What Ctrl-C does is for the first to decide.
    backend, program, accuracy, iterations, deadline = pickle.load(sys.stdin.buffer)

    def report(objective: float, gap: float) -> bool:
        _send((objective, gap), sys.stdout.buffer)
        return False

    report(math.nan, math.nan)
    effort = Effort(accuracy, max(deadline - time.time(), 0.0), iterations, report)
    _send(backend(program, effort), sys.stdout.buffer)
