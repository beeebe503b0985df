"""The method: find each peer's loosest sufficient tolerance, then time one side at a time."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.data import ROOT
from benchmarks.row import Peer, Score
from benchmarks.rows import ROWS
from benchmarks.worker import SLOW_SECONDS

ALLOWED_VIOLATION = 1e-6
#: Only a point this feasible sets the best objective: a violation buys one too low to match.
REFERENCE_VIOLATION = 1e-8
PAUSE_SECONDS = 0.25  # Lets the last side's spinning BLAS threads go to sleep.
TALWEG_CAP = 30.0
LONGEST_CAP = 120.0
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
    score: Score | None = None
    status: str = ""
    version: str = ""
    fault: str = ""  # Why the time does not count.
    is_at_its_best: bool = False  # No tolerance gives it as many successes as another side.


class Race:
    def __init__(self, name: str, task: Any, folder: Path, workers: Workers) -> None:
        self.name, self.row, self.task = name, ROWS[name], task
        self.folder, self.workers = folder, workers
        self.best: Any = np.inf  # For each objective.
        self.most_successes = 0

    def run(self, entry: Entry, cap: float = LONGEST_CAP, repeat: bool = False) -> None:
        peer = entry.peer
        environment = peer.environment if peer else None
        if repeat:
            time.sleep(PAUSE_SECONDS)
        deadline = time.perf_counter() + cap
        reply = self.workers.ask(
            str(ROOT / environment / "bin" / "python") if environment else sys.executable,
            folder=str(self.folder),
            row=self.name,
            peer=self.row.peers.index(peer) if peer else None,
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
                self.score(entry, dict(fit))

    def score(self, entry: Entry, answer: dict[str, Any]) -> None:
        try:
            with np.errstate(all="ignore"):
                score = entry.score = self.row.score(self.task, answer)
        except (KeyError, ValueError) as error:  # An array is missing, or of the wrong shape.
            entry.fault = f"failed: {error}"
            return
        is_sound = np.asarray(score.violation) <= REFERENCE_VIOLATION
        self.best = np.fmin(self.best, np.where(is_sound, score.objectives, np.inf))
        self.most_successes = max(self.most_successes, score.successes)

    def excess(self, score: Score) -> float:
        if np.isinf(self.best).any():
            return np.inf
        gaps = np.asarray(score.objectives) - self.best
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = np.where(gaps == 0, 0.0, gaps / np.maximum(abs(self.best), score.unit))
        return float(np.max(np.append(shares, score.error)))

    def inaccuracy(self, entry: Entry) -> str:
        """Why the entry's answer is not good enough; empty if it is."""
        if entry.score is None:
            return "off by inf"
        if not (violation := np.max(entry.score.violation)) <= ALLOWED_VIOLATION:
            return f"infeasible by {violation:.0e}"
        excess = self.excess(entry.score)
        return "" if excess <= self.row.accuracy else f"off by {excess:.0e}"

    def shortfall(self, entry: Entry) -> str:
        """The same, or that another side had more successes."""
        if entry.score and not entry.is_at_its_best:
            behind = self.most_successes - entry.score.successes
            return self.inaccuracy(entry) or f"{behind} fewer successes" * (behind > 0)
        return self.inaccuracy(entry)

    def is_settled(self, entry: Entry) -> bool:
        return bool(entry.fault) or not self.shortfall(entry)

    def tighten(self, entry: Entry, cap: float) -> None:
        """Walk on down the peer's ladder, and time it at the first tolerance that suffices."""
        assert entry.peer
        accurate = [] if self.inaccuracy(entry) else [replace(entry)]
        for tol in [tol for tol in entry.peer.tolerances if tol < entry.tol]:
            entry.tol = tol
            self.run(entry, cap)
            if not entry.fault and self.is_settled(entry) and entry.seconds < SLOW_SECONDS:
                self.run(entry, repeat=True)
            if entry.fault:
                break
            if self.is_settled(entry):
                return
            if not self.inaccuracy(entry):
                accurate.append(replace(entry))
        if accurate:  # It lacks only successes, which the table shows beside its time.
            best = max(accurate, key=lambda rung: rung.score.successes)
            vars(entry).update(vars(best), is_at_its_best=True)
            if entry.seconds < SLOW_SECONDS:
                self.run(entry, repeat=True)
        elif not entry.fault:
            entry.fault = f"{self.shortfall(entry)} after {entry.seconds:.2g} s"


def race(name: str, task: Any, workers: Workers, alone: bool = False) -> tuple[Entry, list[Entry]]:
    """Time talweg and, unless `alone`, those of the row's peers that can express the task."""
    row, ours = ROWS[name], Entry(None)
    peers = [] if alone else row.peers
    theirs = [Entry(peer, tol=np.inf) for peer in peers if peer.applies(task)]
    with TemporaryDirectory() as scratch:
        row.save(task, Path(scratch))
        contest = Race(name, task, Path(scratch), workers)
        contest.run(ours, max(TALWEG_CAP, row.patience), repeat=True)
        if theirs and (first := theirs[0].peer) and len(first.tolerances) > 1:
            # One tight fit, so that the best objective never rests on talweg's word alone.
            contest.run(Entry(first, first.tolerances[-1]))
        # A later side may lower the best objective, which sends earlier ones down their ladders.
        while pending := [entry for entry in theirs if not contest.is_settled(entry)]:
            times = [entry.seconds for entry in theirs if not entry.fault and entry not in pending]
            cap = min(HOPELESS_RATIO * min(times, default=np.inf), LONGEST_CAP)
            contest.tighten(pending[0], max(cap, row.patience))
    ours.fault = ours.fault or contest.shortfall(ours)
    return ours, theirs
