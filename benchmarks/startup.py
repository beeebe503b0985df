"""Whole-process time to import the library and solve one small model, on each route."""

import compileall
import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

from benchmarks.data import ROOT
from benchmarks.large_models import MODELS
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
ROUTE = """
from benchmarks.large_models import MODELS
method, build = MODELS[{!r}]
result = build(rng, 0.01).solve(method=method)
assert result.status not in ("limit", "failed"), result.message
"""


def process_seconds(python: str, script: str, cache: str) -> float:
    command, environment = [python, "-c", DATA + script], os.environ | {"NUMBA_CACHE_DIR": cache}
    start = time.perf_counter()
    subprocess.run(command, env=environment, cwd=ROOT, check=True, capture_output=True, text=True)
    return time.perf_counter() - start


def measure(python: str, script: str, repeats: int) -> tuple[float, float] | str:
    """Seconds with an empty compilation cache, and the best after that; else the error."""
    try:
        with TemporaryDirectory() as cache:
            first, *later = (process_seconds(python, script, cache) for _ in range(1 + repeats))
            return first, min(later, default=first)
    except subprocess.CalledProcessError as error:
        return "failed: " + (error.stderr.splitlines() or [f"exit code {error.returncode}"])[-1]
    except FileNotFoundError as missing:
        return f"failed: {missing}"


def cell(times: tuple[float, float] | str, warm: bool) -> str:
    return times if isinstance(times, str) else duration(times[warm])


def against_peers() -> str:
    ours, lines = measure(sys.executable, TALWEG, REPEATS), []
    for work, library, module, warm in [
        ("first lasso, empty cache", "skglm", "skglm", False),
        ("import and fit, later process", "scikit-learn", "sklearn.linear_model", True),
    ]:
        theirs = measure(PEER_PYTHON, PEER.format(module), REPEATS * warm)
        has_failed = isinstance(ours, str) or isinstance(theirs, str)
        ratio = "" if has_failed else f"{theirs[warm] / ours[warm]:.2f}x"
        lines.append([work, cell(ours, warm), f"{library} {cell(theirs, warm)}", ratio])
    return table(["Work", "talweg", "Peer", "Speed-up"], lines)


def by_route(wanted: list[str]) -> str:
    """Each route's first large model, at a hundredth of its lengths."""
    lines = {}
    for name, (route, _) in MODELS.items():
        if route not in lines and (route in wanted or not wanted):
            times = measure(sys.executable, ROUTE.format(name), 2)
            lines[route] = [route, cell(times, False), cell(times, True)]
    return table(["Route", "Empty cache", "Later process"], list(lines.values()))


def main() -> None:
    """Any arguments name the only routes to time."""
    compileall.compile_dir(ROOT / "src", quiet=1)  # As installing does, and did for the peers.
    routes = sys.argv[1:]
    print(*([] if routes else [against_peers()]), by_route(routes), machine(), sep="\n\n")


if __name__ == "__main__":
    main()
