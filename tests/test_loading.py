"""What a new process imports, and that it may do so from several threads."""

import subprocess
import sys

START = """
import sys
import numpy as np
import talweg as tw
A = np.random.default_rng(0).standard_normal((30, 5))
"""


def printed(program):
    command = [sys.executable, "-c", START + program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert not done.stderr
    return done.stdout.split()


def test_a_lasso_loads_no_other_engine():
    modules = printed("""
x = tw.Variable(5)
assert tw.Problem(tw.sum_squares(A @ x - 1) + tw.norm1(x)).solve().status == "optimal"
print(*sys.modules)
""")
    unneeded = "solvers.conic solvers.blockwise routes.local derivatives.layers continuum stats"
    assert "talweg.solvers.working_set" in modules
    assert not {f"talweg.{name}" for name in unneeded.split()} & set(modules)


def test_threads_may_be_the_first_to_use_different_routes():
    statuses = printed("""
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
def solve(k):
    x = tw.Variable(5, start=0.1)
    goals = tw.sum(tw.sin(A @ x)), tw.sum_squares(tw.tanh(A @ x) - 0.5), tw.sum(tw.exp(A @ x))
    return tw.Problem(goals[k % 3] + tw.norm2(x - 3) ** 3).solve().status
print(*ThreadPoolExecutor(6).map(solve, range(6)))
""")
    assert statuses == ["local", "local", "optimal"] * 2
