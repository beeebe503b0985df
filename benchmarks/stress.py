"""How soon each route stops, what long loops cost, and whether solving again takes more memory.

Each large model is first solved at a small size, so that its kernels are compiled. Needs Linux.
"""

import argparse
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import talweg as tw
from benchmarks.large_models import MODELS
from benchmarks.report import machine, table

TERMS, SOLVES = 100_000, 10_000


def lateness(description: str, seconds: float) -> list[str]:
    """How long a solve goes on after its time limit and after Ctrl-C, both at `seconds`."""
    method, build = MODELS[description]
    problem = build(np.random.default_rng(0), 1.0)
    began = time.perf_counter()
    result = problem.solve(method=method, time_limit=seconds, progress=False)
    late = time.perf_counter() - began - seconds
    if late < 0 and result.status != "limit":
        return [method, description, "finished first", "", result.status]
    # A timer of the system's, since a thread of ours could be kept waiting for Python's lock.
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    began = time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        problem.solve(method=method, progress=False)
        signal.setitimer(signal.ITIMER_REAL, 0)
        deaf = "finished first"
    except KeyboardInterrupt:
        deaf = f"{time.perf_counter() - began - seconds:.2f}"
    return [method, description, f"{late:.2f}", deaf, result.status]


def loops() -> dict:
    rng, a, b = np.random.default_rng(0), tw.Variable(start=1), tw.Variable(start=1)
    times = rng.random(TERMS)
    pairs = np.column_stack([times, np.exp(-times) + rng.standard_normal(TERMS)]).tolist()
    return {
        "Squares": lambda: tw.Problem(sum((a * t + b - y) ** 2 for t, y in pairs)),
        "Absolute values": lambda: tw.Problem(sum(abs(a * t + b - y) for t, y in pairs)),
        "Nonlinear": lambda: tw.Problem(sum((a * tw.exp(-t * b) - y) ** 2 for t, y in pairs)),
        "Constraints": lambda: tw.Problem(a + 2 * b, subject_to=[a * t + b >= y for t, y in pairs]),
    }


def long_loop(name: str) -> list[str]:
    build, clock = loops()[name], [time.perf_counter()]
    problem = build()
    clock.append(time.perf_counter())
    status = problem.solve().status
    clock.append(time.perf_counter())
    str(problem)
    del problem
    clock.append(time.perf_counter())
    return [name, *(f"{seconds:.2f}" for seconds in np.diff(clock)), status]


def repeated() -> dict:
    rng, x, weight = np.random.default_rng(0), tw.Variable(5, start=1), tw.Parameter(1.0)
    A, b = rng.standard_normal((20, 5)), rng.standard_normal(20)
    problems = {
        "Lasso": tw.Problem(tw.sum_squares(A @ x - b) + weight * tw.norm1(x)),
        "Linear program": tw.Problem(tw.sum(x), subject_to=A @ x <= weight),
        "Nonconvex": tw.Problem(tw.sum(tw.cos(x) + weight * x**4)),
    }
    return {name: (problem, weight) for name, problem in problems.items()}


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def growth(name: str) -> list[str]:
    """Resident memory, which includes the libraries', after a tenth of the solves and after all."""
    (problem, weight), sizes = repeated()[name], []
    for values in np.split(np.linspace(1, 2, SOLVES), [SOLVES // 10]):
        for value in values:
            problem.solve(parameters={weight: value})
        sizes.append(resident_megabytes())
    return [name, *(f"{size:.1f}" for size in sizes)]


COLD = """
import talweg as tw
x = tw.Variable(3)
print(tw.Problem(tw.sum_squares(x - [0, 0, 9]) + 2 * tw.tv(x)).solve().status)
"""


def together() -> list[list[str]]:
    """Two processes that start with one empty cache, and then a third."""

    def run(name: str) -> list[str]:
        began, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
        status = subprocess.check_output([sys.executable, "-c", COLD], env=environment, text=True)
        return [name, f"{time.perf_counter() - began:.2f}", status]

    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(2) as pool:
        lines = list(pool.map(run, ["Cold", "Cold, at the same time"]))
        return [*lines, run("Afterwards")]


def apart(function, *args) -> list[str]:
    """Each measurement has a process of its own, clear of what the last left running."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        line = pool.apply(function, args)
    print(*line, sep=" | ", file=sys.stderr)
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="only the rows that contain this")
    parser.add_argument("--seconds", type=float, default=0.5, help="when to stop each route")
    options = parser.parse_args()
    warnings.simplefilter("ignore", tw.ConvergenceWarning)

    def show(header: list[str], lines: list[list[str]]) -> None:
        if lines:
            print(f"\n{table(header, lines)}", flush=True)

    def chosen(names) -> list[str]:
        return [name for name in names if options.rows in name]

    print(machine())
    names = [name for name, (method, _) in MODELS.items() if chosen([method, name])]
    for method, build in map(MODELS.get, names):
        build(np.random.default_rng(0), 0.02).solve(method=method, max_iter=5, progress=False)
    show(
        ["Route", "Model", "Seconds past `time_limit`", "Seconds after Ctrl-C", "Status"],
        [apart(lateness, name, options.seconds) for name in names],
    )
    show(
        [
            f"{TERMS:,} terms in a loop",
            "Seconds to build",
            "To solve",
            "To print and free",
            "Status",
        ],
        [apart(long_loop, name) for name in chosen(loops())],
    )
    show(
        ["Solved again", f"MB after {SOLVES // 10:,} solves", f"After {SOLVES:,}"],
        [apart(growth, name) for name in chosen(repeated())],
    )
    show(["Process", "Seconds to solve", "Status"], together() if chosen(["Cold"]) else [])


if __name__ == "__main__":
    main()
