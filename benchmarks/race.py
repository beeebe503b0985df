"""The method: find each peer's loosest sufficient tolerance, then time one side at a time."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.peers import PEERS, Peer
from benchmarks.rows import ROOT
from benchmarks.task import Array, Task

ACCURACY = 1e-6  # Relative to the best objective that any side found, at every penalty weight.
PAUSE_SECONDS = 0.25  # Lets the last side's spinning BLAS threads go to sleep.
LONGEST_CAP = 120.0
SHORTEST_CAP = 1.0
HOPELESS_RATIO = 2.5  # A fit that takes this many times the fastest peer's is stopped.


class Workers:
    """One process per interpreter, kept between rows so that each library compiles once."""

    def __init__(self) -> None:
        self.processes: dict[str, subprocess.Popen[str]] = {}

    def ask(self, python: str, **request: object) -> dict[str, Any]:
        try:
            if python not in self.processes:
                command, pipe = [python, "-m", "benchmarks.worker"], subprocess.PIPE
                self.processes[python] = subprocess.Popen(
                    command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True
                )
        except FileNotFoundError as missing:
            return {"error": str(missing)}
        process = self.processes[python]
        assert process.stdout
        print(json.dumps(request), file=process.stdin, flush=True)
        if reply := process.stdout.readline():
            return dict(json.loads(reply))
        return {"error": f"the worker exited with code {self.processes.pop(python).wait()}"}

    def close(self) -> None:
        for process in self.processes.values():
            process.kill()
            process.wait()


@dataclass(eq=False)
class Entry:
    """One side's latest fit on one row."""

    peer: Peer | None  # None is talweg.
    tol: float = 0.0
    seconds: float = np.inf
    objectives: Array | None = None
    support: int = 0  # At the last penalty weight.
    status: str = ""
    version: str = ""
    fault: str = ""  # Why the time does not count.


class Race:
    def __init__(self, task: Task, folder: Path, workers: Workers) -> None:
        self.task, self.folder, self.workers = task, folder, workers
        self.best = np.full(len(task.mus), np.inf)

    def run(self, entry: Entry, cap: float = LONGEST_CAP, repeat: bool = False) -> None:
        peer = entry.peer
        if repeat:
            time.sleep(PAUSE_SECONDS)
        reply = self.workers.ask(
            str(ROOT / peer.environment / "bin" / "python") if peer else sys.executable,
            folder=str(self.folder),
            peer=PEERS.index(peer) if peer else None,
            tol=entry.tol,
            cap=cap,
            repeat=repeat,
        )
        if "seconds" not in reply:
            entry.fault = f"> {cap:.2g} s" if "capped" in reply else f"failed: {reply['error']}"
            return
        entry.seconds, entry.status, entry.version = (
            reply["seconds"],
            reply["status"],
            reply["version"],
        )
        with np.load(self.folder / "fit.npz") as fit:
            coefficients, intercepts = fit["coefficients"], fit["intercepts"]
        if coefficients.shape != (len(self.task.mus), self.task.design.shape[1]):
            entry.fault = f"failed: coefficients of shape {coefficients.shape}"
            return
        entry.objectives = self.task.objectives(coefficients, intercepts)
        entry.support = int(np.count_nonzero(coefficients[-1]))
        self.best = np.fmin(self.best, entry.objectives)

    def excess(self, entry: Entry) -> float:
        if entry.objectives is None:
            return np.inf
        return float(np.max(entry.objectives / self.best - 1))

    def is_settled(self, entry: Entry) -> bool:
        return bool(entry.fault) or self.excess(entry) <= ACCURACY

    def tighten(self, entry: Entry, cap: float) -> None:
        """Walk on down the peer's ladder, and time it at the first tolerance that suffices."""
        assert entry.peer
        for tol in [tol for tol in entry.peer.tolerances if tol < entry.tol]:
            entry.tol = tol
            self.run(entry, cap)
            if not entry.fault and self.is_settled(entry):
                self.run(entry, repeat=True)
            if self.is_settled(entry):
                return
        entry.fault = f"off by {self.excess(entry):.0e}"


def race(task: Task, peers: list[Peer], workers: Workers) -> tuple[Entry, list[Entry]]:
    """Time talweg and those of the peers that can express the task."""
    ours = Entry(None)
    theirs = [Entry(peer, tol=np.inf) for peer in peers if peer.applies(task)]
    with TemporaryDirectory() as scratch:
        task.save(Path(scratch))
        contest = Race(task, Path(scratch), workers)
        contest.run(ours, repeat=True)
        if theirs and (first := theirs[0].peer):
            # One tight fit, so that the best objective never rests on talweg's word alone.
            contest.run(Entry(first, first.tolerances[-1]))
        # A later side may lower the best objective, which sends earlier ones down their ladders.
        while pending := [entry for entry in theirs if not contest.is_settled(entry)]:
            times = [entry.seconds for entry in theirs if not entry.fault and entry not in pending]
            cap = HOPELESS_RATIO * min(times, default=np.inf)
            contest.tighten(pending[0], float(np.clip(cap, SHORTEST_CAP, LONGEST_CAP)))
    if not contest.is_settled(ours):
        ours.fault = f"off by {contest.excess(ours):.0e}"
    return ours, theirs
