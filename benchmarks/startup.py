"""Whole-process time to import a library and fit one small lasso."""

import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

from benchmarks.data import ROOT
from benchmarks.report import duration, machine, table

REPEATS = 5
PEER_PYTHON = str(ROOT / ".venv-peers" / "bin" / "python")
DATA = """
import numpy as np
rng = np.random.default_rng(0)
A = rng.standard_normal((500, 100)).T
b = A[:, :10].sum(axis=1) + rng.standard_normal(100)
mu = np.abs(A.T @ b).max() / 20
"""
TALWEG = """
import talweg as tw
x = tw.Variable(500)
result = tw.Problem(minimize=0.5 * tw.sum_squares(A @ x - b) + mu * tw.norm1(x)).solve()
assert result.status == "optimal", result.status
"""
PEER = """
from {} import Lasso
Lasso(alpha=mu / 100, fit_intercept=False).fit(A, b)
"""


def process_seconds(python: str, script: str, cache: str) -> float:
    command, environment = [python, "-c", DATA + script], os.environ | {"NUMBA_CACHE_DIR": cache}
    start = time.perf_counter()
    subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    return time.perf_counter() - start


def measure(python: str, script: str, warm: bool) -> float | str:
    """Seconds with an empty compilation cache, or the best after filling it; else the error."""
    try:
        with TemporaryDirectory() as cache:
            first = process_seconds(python, script, cache)
            if not warm:
                return first
            return min(process_seconds(python, script, cache) for _ in range(REPEATS))
    except subprocess.CalledProcessError as error:
        return "failed: " + (error.stderr.splitlines() or [f"exit code {error.returncode}"])[-1]
    except FileNotFoundError as missing:
        return f"failed: {missing}"


def main() -> None:
    lines = []
    for work, library, module, warm in [
        ("first lasso, empty cache", "skglm", "skglm", False),
        ("import and fit, later process", "scikit-learn", "sklearn.linear_model", True),
    ]:
        ours = measure(sys.executable, TALWEG, warm)
        theirs = measure(PEER_PYTHON, PEER.format(module), warm)
        cells = [side if isinstance(side, str) else duration(side) for side in (ours, theirs)]
        ratio = "" if isinstance(ours, str) or isinstance(theirs, str) else f"{theirs / ours:.2f}x"
        lines.append([work, cells[0], f"{library} {cells[1]}", ratio])
    print(table(["Work", "talweg", "Peer", "Speed-up"], lines), machine(), sep="\n\n")


if __name__ == "__main__":
    main()
