"""Solves do not disturb each other, across threads and processes, nor the program around them."""

import gc
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import talweg as tw
from benchmarks.large_models import MODELS
from talweg.kernels import kernel
from talweg.linear import threads

pytestmark = [
    pytest.mark.filterwarnings("ignore::talweg.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]
#: Only a solve that hangs takes this long.
PATIENCE = 300
can_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="This system does not fork.")


def jobs():
    """A small problem for each route, never solved before."""
    return [(name, build(np.random.default_rng(0), 0.01)) for name, build in MODELS.values()]


def answer(job):
    method, problem = job
    result = problem.solve(method=method, max_iter=5, progress=False)
    return result.status, result.method, result.objective


@cache
def expected():
    return [(*rest, pytest.approx(value, rel=1e-9)) for *rest, value in map(answer, jobs())]


def blas_threads():
    libraries = [each for each in threadpool_info() if each.get("threading_layer") != "disabled"]
    return [library["num_threads"] for library in libraries]


def test_threads_share_problems_on_every_route():
    truth, interval = expected(), sys.getswitchinterval()
    with threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        before = blas_threads()
        sys.setswitchinterval(1e-5)
        try:
            answers = list(pool.map(answer, [job for job in jobs() for _ in range(3)]))
        finally:
            sys.setswitchinterval(interval)
        assert blas_threads() == before
    assert answers == [each for each in truth for _ in range(3)]


class HeldSolve(threading.Thread):
    """A solve in another thread, which waits in its callback until it is released."""

    def __enter__(self):
        self.inside, self.released = threading.Event(), threading.Event()
        self.start()
        assert self.inside.wait(PATIENCE)
        return self

    def run(self):
        def wait(_):
            self.inside.set()
            self.released.wait()

        tw.Problem(tw.cos(tw.Variable(start=1))).solve(callback=wait)

    def __exit__(self, *_):
        self.released.set()
        self.join()


def test_the_last_of_overlapping_solves_restores_blas():
    with threadpool_limits(2):
        before = blas_threads()
        with HeldSolve() as first, HeldSolve():
            first.__exit__()
            assert min(blas_threads()) == 1
        assert blas_threads() == before


def test_a_setting_for_each_thread_is_restored_in_each(monkeypatch):
    class Library(threading.local):
        internal_api, count = "mkl", 4

        def get_num_threads(self):
            return self.count

        def set_num_threads(self, count):
            self.count = count

    library = Library()
    monkeypatch.setattr(threads, "_blas_libraries", lambda: [library])
    with HeldSolve():
        with threads.own_threads:
            assert library.count == 1
        assert library.count == 4


def test_numpy_is_as_quiet_in_our_threads_as_in_the_one_that_solves():
    with threadpool_limits(2), threads.own_threads, np.errstate(all="ignore"):
        assert threads.over_blocks(lambda _: np.ones(1) / 0, 2, 1e9) == np.inf


def test_a_solve_does_not_keep_other_threads_from_limiting_blas():
    def limited():
        with threadpool_limits(3):
            return min(blas_threads())

    answer(jobs()[0])
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == 3


def shared_sum(_=None):
    with threads.own_threads:
        return threads.over_blocks(lambda rows: np.arange(100)[rows].sum(keepdims=True), 100, 1e9)


@can_fork
def test_a_child_forked_during_a_solve_can_solve():
    truth, problems = expected(), jobs()
    with threadpool_limits(2):
        before = blas_threads()
        shared_sum()  # The pool has threads now, which the child will not have.
        with HeldSolve(), threads.own_threads.lock:
            pool = multiprocessing.get_context("fork").Pool(1)
    with pool:
        assert pool.apply_async(blas_threads).get(PATIENCE) == before
        assert pool.apply_async(shared_sum).get(PATIENCE) == 4950
        assert pool.map_async(answer, problems).get(PATIENCE) == truth


@can_fork
def test_a_child_forked_inside_a_solve_finishes_it():
    def fork(_):
        children.append(children[0] if children else os.fork())

    children = []
    with threadpool_limits(2):
        before = blas_threads()
        tw.Problem(tw.cos(tw.Variable(start=1))).solve(callback=fork)
        if not children[0]:
            with threads.own_threads:
                is_limited = min(blas_threads()) == 1
            os._exit(0 if is_limited and blas_threads() == before else 1)
    assert os.waitpid(children[0], 0)[1] == 0


def filled_program(_=None):
    """Its factors are dense enough for Clarabel to want threads of its own."""
    rng, x = np.random.default_rng(0), tw.Variable(400)
    limits = rng.standard_normal((500, 400)) @ x <= 1
    return answer(("conic", tw.Problem(tw.norm2(x - 1), subject_to=limits)))


@can_fork
def test_a_child_does_not_wait_for_the_threads_of_a_library():
    *verdict, objective = filled_program()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(filled_program).get(PATIENCE) == (
            *verdict,
            pytest.approx(objective),
        )


def test_a_spawned_process_solves_pickled_problems():
    truth = expected()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map_async(answer, jobs()).get(PATIENCE) == truth


def surroundings():
    return {
        "blas": blas_threads(),
        "filters": list(warnings.filters),
        "showwarning": warnings.showwarning,
        "errors": (np.geterr(), np.geterrcall()),
        "printing": np.get_printoptions(),
        "signals": {number: signal.getsignal(number) for number in signal.valid_signals()},
        "environment": dict(os.environ),
        "random": (random.getstate(), str(np.random.get_state())),  # noqa: NPY002
        "interpreter": (gc.isenabled(), gc.get_threshold(), sys.getrecursionlimit()),
    }


def test_nothing_is_left_changed():
    expected()  # Libraries add filters for their own warnings as they are imported.
    times = np.linspace(0, 1, 20)
    with threadpool_limits(2), np.errstate(over="raise", invalid="raise", divide="raise"):
        before = surroundings()
        for job in jobs():
            answer(job)
        tw.minimize(
            lambda v: float(np.cos(v).sum()), [1.0, 2.0], method="annealing", bounds=[(0, 6)] * 2
        )
        tw.curve_fit(lambda t, a, k: a * np.exp(-k * t), times, 2 ** (1 - times), [1, 1])
        with pytest.raises(ZeroDivisionError):
            tw.Problem(tw.cos(tw.Variable(start=1))).solve(callback=lambda _: 1 / 0)
        assert surroundings() == before


def test_the_progress_bar_leaves_nothing_behind():
    program = """
import multiprocessing, threading, talweg as tw
tw.Problem(tw.cos(tw.Variable(start=1))).solve(progress=True)
assert threading.active_count() == 1
multiprocessing.set_start_method("spawn")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, "talweg" in done.stderr) == (0, True), done.stderr


def test_solving_again_keeps_nothing():
    x, weight = tw.Variable(3, start=1), tw.Parameter(1.0)
    problems = [
        tw.Problem(tw.sum_squares(x - 2) + weight * tw.norm1(x)),
        tw.Problem(tw.norm2(x - weight) + tw.norm_inf(x), subject_to=tw.sum(x) == 1),
        tw.Problem(tw.sum(tw.cos(x) + weight * x**4)),
    ]
    counts = []
    for weights in np.linspace(1, 2, 60).reshape(2, -1):
        for problem in problems:
            for value in weights:
                problem.solve(parameters={weight: value})
        gc.collect()
        counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < 20


#: A kernel that compiles sooner than any route's. The stress benchmark tries those.
PROGRAM = """
import sys
from talweg.kernels import kernel

@kernel
def doubled(number):
    return 2 * number

print(doubled({"float": 1.25, "int": 3}[sys.argv[1]]))
"""


def run_together(folder, *kinds, **environment):
    """What each process prints."""
    command, environment = [sys.executable, "-W", "error", "program.py"], os.environ | environment
    options = {"cwd": folder, "env": environment, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([*command, kind], **options) for kind in kinds]
    return [float(process.communicate(timeout=PATIENCE)[0]) for process in processes]


def test_two_cold_processes_compile_into_one_cache(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    for _ in "cold", "warm":
        assert run_together(tmp_path, "float", "int", NUMBA_CACHE_DIR=str(tmp_path)) == [2.5, 6]
        assert list(tmp_path.rglob("*.nbc"))


def test_a_cache_that_is_crossed_or_damaged_is_mended(tmp_path, monkeypatch):
    def doubled():
        """A kernel that has compiled nothing yet, as in a new process."""
        return kernel(_doubled)(np.float64(1.25)), kernel(_doubled)(3)

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert doubled() == (2.5, 6)
    first, second = sorted(tmp_path.rglob("*.nbc"))
    first.write_bytes(second.read_bytes())
    assert doubled() == (2.5, 6)
    assert first.read_bytes() != second.read_bytes()
    for damaged in first, *tmp_path.rglob("*.nbi"):
        damaged.write_bytes(damaged.read_bytes()[:40])
        assert doubled() == (2.5, 6)


def _doubled(number):
    return 2 * number


def test_an_installation_with_nowhere_to_write(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # A file in a folder's place stops even the superuser, whom permissions do not.
    (blocked := tmp_path / "__pycache__").touch()
    caches = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert run_together(tmp_path, "float", **caches) == [2.5]
    assert not list(tmp_path.rglob("*.nb?"))
