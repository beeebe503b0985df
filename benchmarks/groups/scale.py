"""Data in blocks: the memory and passes that 4 GB takes, and races with dask-glm."""

import json
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from benchmarks import large_table
from benchmarks.data import ROOT
from benchmarks.row import Peer, Row, Score

MOST_BYTES = 1e9


class TableRow(Row):
    """Its task is the folder of the large table, which is written only once."""

    def save(self, task, folder):
        (folder / "table.txt").write_text(str(task))

    def load(self, folder):
        return Path((folder / "table.txt").read_text())


def in_fresh_process(job, folder):
    command = [sys.executable, "-m", "benchmarks.large_table", job, str(folder)]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def score_on_table(is_logistic, most_passes, folder, answer):
    """The error is the largest miss of the optimality conditions, over the gradient at zero.

    It is infinite if a process took too much memory, or the fit too many passes.
    """
    design, response, signs = large_table.mapped(folder)
    chosen = slice(None, None, 11)  # Of a path, ten fits from the first to the last.
    x, intercepts, alphas = (
        answer[name][chosen] for name in ("coefficients", "intercepts", "alphas")
    )
    x, intercepts = np.vstack([x, 0 * x[0]]), np.append(intercepts, 0.0)
    gradients = np.zeros((large_table.WIDTH + 1, len(x)))
    for first in range(0, len(design), 20_000):
        rows = slice(first, first + 20_000)
        scores, y = (
            design[rows] @ x.T + intercepts,
            (signs if is_logistic else response)[rows, None],
        )
        slopes = (-y * expit(-y * scores) if is_logistic else scores - y) / len(design)
        gradients += np.vstack([design[rows].T @ slopes, slopes.sum(axis=0)])
    slopes, x = gradients[:-1, :-1], x[:-1].T
    misses = np.where(x == 0, (abs(slopes) - alphas).clip(0), abs(slopes + alphas * np.sign(x)))
    error = max(misses.max(), abs(gradients[-1, :-1]).max()) / abs(gradients[:-1, -1]).max()
    peaks, passes = answer["peaks"], answer.get("passes", 0)
    notes = [f"{passes:.3g} passes"] * bool(passes)
    notes.append(f"peak memory {' and '.join(f'{peak / 1e6:.0f}' for peak in peaks)} MB")
    is_within = peaks.max() < MOST_BYTES and passes <= most_passes
    return Score(error=error if is_within else np.inf, note=", ".join(notes))


def table_row(job, is_logistic=False, most_passes=np.inf):
    # An objective within 1e-6 leaves a gradient of about the square root of that.
    score = partial(score_on_table, is_logistic, most_passes)
    run = partial(in_fresh_process, job)
    return TableRow(large_table.folder, run, [], score, accuracy=1e-3, patience=240.0)


class Glm(NamedTuple):
    """The sum of a family's losses, plus a penalty. The design's last column holds ones."""

    family: str
    design: Any
    response: Any
    l1: float = 0.0
    l2: float = 0.0

    def in_dask(self):
        import dask.array as da

        rows = len(self.response) // 8
        design = da.from_array(self.design, (rows, -1), name=False).persist()
        response = da.from_array(self.response, rows, name=False).persist()
        return self._replace(design=design, response=response)


def glm(family, correlation, count=1_000_000, is_hard=False, **penalty):
    """In a hard one, each column is mostly like the last, and the signal is strong."""
    rng, design, score = large_table.draw(0, count, 40, correlation)
    if is_hard:
        design, score = design.cumsum(axis=1) / np.arange(1, 41) ** 0.5, 4 * score
    design[:, -1] = 1.0
    if family == "Logistic":
        response = score - 0.5 + rng.logistic(size=count) > 0
    else:
        response = rng.poisson(np.exp(score)) if family == "Poisson" else rng.normal(score)
    weights = {name: count * weight for name, weight in penalty.items()}
    return Glm(family, design, response.astype(float), **weights)


class GlmRow(Row):
    """Every side is given the same persisted Dask arrays, and Dask's threads."""

    def load(self, folder):
        return self().in_dask()


class ClusterRow(GlmRow):
    """On two worker processes, which last as long as the side's own process does."""

    def load(self, folder):
        from distributed import wait

        _cluster()
        task = super().load(folder)
        wait([task.design, task.response])
        return task


_cluster = cache(large_table.local_cluster)


def objective(task, x):
    """Of numbers, or of a variable."""
    scores, y = task.design @ x, task.response
    if task.family == "Normal":
        loss = np.sum((scores - y) ** 2)
    else:
        loss = np.sum(
            (np.exp(scores) if task.family == "Poisson" else np.logaddexp(0, scores)) - scores * y
        )
    loss += task.l1 * np.sum(abs(x)) if task.l1 else 0
    return loss + (task.l2 / 2 * np.sum(x**2) if task.l2 else 0)


def modelled(task):
    import talweg as tw

    x = tw.Variable(task.design.shape[1])
    result = tw.Problem(minimize=objective(task, x)).solve()
    return {"x": result[x], "status": result.status, "passes": result.traffic.passes}


def dask_glm(solver, task, tol):
    """Its tests of convergence are absolute and cost a step, so the ladder counts steps instead."""
    from dask_glm import algorithms, families

    options = {"family": getattr(families, task.family), "normalize": False}
    if task.l1 or task.l2:
        options |= {"regularizer": "l1" if task.l1 else "l2", "lamduh": task.l1 or task.l2}
    if solver == "admm":
        # Of the size of a block's curvature. The default, 1, takes thousands of steps.
        options |= {"rho": len(task.response) / 8 / 10, "abstol": 0.0, "reltol": 0.0}
    steps = round(1 / tol) - (solver == "newton")  # Which takes one more than it is allowed.
    fit = getattr(algorithms, solver)
    with _threads().limit(limits=1):  # As Dask advises, since its own threads fill the cores.
        return {"x": fit(task.design, task.response, max_iter=steps, tol=0.0, **options)}


@cache
def _threads():
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def peer(solver, steps, applies=lambda task: True):
    fit, tolerances = partial(dask_glm, solver), tuple(1 / count for count in steps)
    setting = f"{solver}, 1/tol steps"
    return Peer("dask-glm", setting, fit, applies, tolerances, environment=".venv-dask")


def score_glm(task, answer):
    note = f"{answer['passes']:.3g} passes" if "passes" in answer else ""
    return Score(objectives=[objective(task, answer["x"])], note=note)


PEERS = [
    peer("newton", (1, 2, 3, 4, 5, 6, 7, 8), lambda task: not (task.l1 or task.l2)),
    peer("lbfgs", (2, 3, 4, 5, 6, 8, 10, 14, 20, 28, 40, 60), lambda task: not task.l1),
    peer("proximal_grad", (15, 30, 50, 80, 130, 200), lambda task: task.l1 > 0),
    peer("admm", (4, 8, 16, 32), lambda task: task.l1 > 0),
]


def glm_row(*model, kind=GlmRow, **options):
    data = partial(glm, *model, **options)
    small = lambda: data(count=8000).in_dask()  # noqa: E731
    return kind(data, modelled, PEERS, score_glm, miniature=small)


ROWS = {
    "Dask logistic, 1,000,000 x 40": glm_row("Logistic", 0.5),
    "Dask ridge logistic, independent columns": glm_row("Logistic", 0.0, l2=1e-3),
    "Dask ridge logistic, chained columns": glm_row("Logistic", 0.0, is_hard=True, l2=1e-5),
    "Dask L1 logistic, 200,000 x 40": glm_row("Logistic", 0.5, count=200_000, l1=3e-3),
    "Dask Poisson": glm_row("Poisson", 0.5),
    "Dask lasso, 200,000 x 40": glm_row("Normal", 0.5, count=200_000, l1=2e-2),
    "4 GB memory map, lasso path of 100": table_row("lasso_path", most_passes=3),
    "4 GB memory map, logistic": table_row("logistic", is_logistic=True, most_passes=10),
    "4 GB of Parquet, talweg fit --cv 5": table_row("command"),
    "4 GB of Parquet, talweg fit --cv 5 --scheduler": table_row("command_on_cluster"),
    # Last, since its clusters stay.
    "Dask logistic on two workers": glm_row("Logistic", 0.5, kind=ClusterRow),
}
