"""How soon each route stops, what long loops cost, and whether solving again takes more memory.

Each large model is first solved at a small size, so that its kernels are compiled.
"""

import argparse
import gc
import os
import pickle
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
    build(np.random.default_rng(0), 0.03).solve(method=method, max_iter=5)
    problem = build(np.random.default_rng(0), 1.0)
    began = time.perf_counter()
    result = problem.solve(method=method, time_limit=seconds)
    late = time.perf_counter() - began - seconds
    if late < 0 and result.status != "limit":
        return [method, description, "finished first", "", result.status]
    # A timer of the system's, since a thread of ours could be kept waiting for Python's lock.
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    began = time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        problem.solve(method=method)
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


def cold() -> list[str]:
    began = time.perf_counter()
    result = MODELS["Total variation, 10 million samples"][1](
        np.random.default_rng(0), 0.01
    ).solve()
    return [f"{time.perf_counter() - began:.2f}", result.status]


def apart(function, *args, **environment) -> list[str]:
    """Each measurement has a process of its own, clear of what the last left running."""
    command = [sys.executable, "-m", "benchmarks.stress", "--child"]
    job, environment = pickle.dumps((function.__name__, args)), os.environ | environment
    done = subprocess.run(command, input=job, env=environment, stdout=subprocess.PIPE, check=True)
    return done.stdout.decode().rstrip("\n").split("\t")


def together() -> list[list[str]]:
    """Two processes that start with one empty cache, and then a third."""
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: apart(cold, NUMBA_CACHE_DIR=cache), range(2))
        third = apart(cold, NUMBA_CACHE_DIR=cache)
    return [["Cold", *first], ["Cold, at the same time", *second], ["Afterwards", *third]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="only the rows that contain this")
    parser.add_argument("--seconds", type=float, default=0.5, help="when to stop each route")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        warnings.simplefilter("ignore", tw.ConvergenceWarning)
        name, args = pickle.load(sys.stdin.buffer)
        print(*globals()[name](*args), sep="\t")
        return

    def show(header: list[str], lines: list[list[str]]) -> None:
        if lines:
            print(f"\n{table(header, lines)}", flush=True)

    def chosen(names) -> list[str]:
        return [name for name in names if options.rows in name]

    print(machine())
    names = [name for name, (method, _) in MODELS.items() if chosen([method, name])]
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
