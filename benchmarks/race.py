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

from benchmarks import numeric
from benchmarks.data import ROOT
from benchmarks.row import Peer
from benchmarks.rows import ROWS
from benchmarks.task import Array, Task
from benchmarks.worker import SLOW_SECONDS

ACCURACY = 1e-6  # Relative to the best objective that any side found, at every `mu`.
ALLOWED_VIOLATION = 1e-6
#: Only a point this feasible sets the best objective: a violation buys one too low to match.
REFERENCE_VIOLATION = 1e-8
PAUSE_SECONDS = 0.25  # Lets the last side's spinning BLAS threads go to sleep.
TALWEG_CAP = 30.0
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
        code = self.processes.pop(python).wait()
        return {"error": f"the worker exited with code {code}", "exited": True}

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
    objectives: Array | None = None  # Empty where the work is not to solve.
    violation: float = 0.0
    support: int = 0  # At the last `mu`.
    status: str = ""
    version: str = ""
    fault: str = ""  # Why the time does not count.


class Race:
    def __init__(self, row: str, task: Task, folder: Path, workers: Workers) -> None:
        self.row, self.task, self.folder, self.workers = row, task, folder, workers
        self.best = np.full(len(task.mus), np.inf)

    def run(self, entry: Entry, cap: float = LONGEST_CAP, repeat: bool = False) -> None:
        peer = entry.peer
        environment = peer.environment if peer else None
        if repeat:
            time.sleep(PAUSE_SECONDS)
        deadline = time.perf_counter() + cap
        reply = self.workers.ask(
            str(ROOT / environment / "bin" / "python") if environment else sys.executable,
            folder=str(self.folder),
            row=self.row,
            peer=ROWS[self.row].peers.index(peer) if peer else None,
            tol=entry.tol,
            cap=cap,
            repeat=repeat,
        )
        if "capped" in reply or ("exited" in reply and time.perf_counter() > deadline):
            entry.fault = f"> {cap:.3g} s"
        elif "error" in reply:
            entry.fault = f"failed: {reply['error'][:120]}"
        else:
            entry.seconds, entry.status = reply["seconds"], reply["status"]
            entry.version = reply["version"]
            with np.load(self.folder / "fit.npz") as fit:
                self.score(entry, **fit)

    def score(self, entry: Entry, coefficients: Array | None = None, intercepts: Any = 0.0) -> None:
        task = self.task
        if coefficients is None:
            entry.objectives = np.empty(0)
        elif coefficients.shape != (len(task.mus), *task.shape):
            entry.fault = f"failed: coefficients of shape {coefficients.shape}"
        else:
            points = task.points(coefficients, intercepts)
            entry.objectives = np.array([task.model.objective(numeric, at) for at in points])
            violations = np.array([task.model.violation(at) for at in points])
            entry.violation, entry.support = violations.max(), np.count_nonzero(coefficients[-1])
            sound = np.where(violations <= REFERENCE_VIOLATION, entry.objectives, np.inf)
            self.best = np.fmin(self.best, sound)

    def excess(self, entry: Entry) -> float:
        if entry.objectives is None or not len(entry.objectives):
            return np.inf if entry.objectives is None else 0.0
        if np.isinf(self.best).any():
            return np.inf
        return float(np.max((entry.objectives - self.best) / abs(self.best)))

    def shortfall(self, entry: Entry) -> str:
        """Why the entry's answer is not good enough; empty if it is."""
        if not entry.violation <= ALLOWED_VIOLATION:
            return f"infeasible by {entry.violation:.0e}"
        return "" if self.excess(entry) <= ACCURACY else f"off by {self.excess(entry):.0e}"

    def is_settled(self, entry: Entry) -> bool:
        return bool(entry.fault) or not self.shortfall(entry)

    def tighten(self, entry: Entry, cap: float) -> None:
        """Walk on down the peer's ladder, and time it at the first tolerance that suffices."""
        assert entry.peer
        for tol in [tol for tol in entry.peer.tolerances if tol < entry.tol]:
            entry.tol = tol
            self.run(entry, cap)
            if not entry.fault and self.is_settled(entry) and entry.seconds < SLOW_SECONDS:
                self.run(entry, repeat=True)
            if self.is_settled(entry):
                return
        entry.fault = f"{self.shortfall(entry)} after {entry.seconds:.2g} s"


def race(row: str, task: Task, workers: Workers, alone: bool = False) -> tuple[Entry, list[Entry]]:
    """Time talweg and, unless `alone`, those of the row's peers that can express the task."""
    ours = Entry(None)
    peers = [] if alone else ROWS[row].peers
    theirs = [Entry(peer, tol=np.inf) for peer in peers if peer.applies(task)]
    with TemporaryDirectory() as scratch:
        task.save(Path(scratch))
        contest = Race(row, task, Path(scratch), workers)
        contest.run(ours, TALWEG_CAP, repeat=True)
        if theirs and (first := theirs[0].peer) and len(first.tolerances) > 1:
            # One tight fit, so that the best objective never rests on talweg's word alone.
            contest.run(Entry(first, first.tolerances[-1]))
        # A later side may lower the best objective, which sends earlier ones down their ladders.
        while pending := [entry for entry in theirs if not contest.is_settled(entry)]:
            times = [entry.seconds for entry in theirs if not entry.fault and entry not in pending]
            cap = HOPELESS_RATIO * min(times, default=np.inf)
            contest.tighten(pending[0], float(np.clip(cap, SHORTEST_CAP, LONGEST_CAP)))
    ours.fault = ours.fault or contest.shortfall(ours)
    return ours, theirs
