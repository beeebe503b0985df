"""Trend filtering against CVXPY with Clarabel, and total variation against passes over the data."""

from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.row import Peer, Row, Score, ladder

PASSES = 20


class Task(NamedTuple):
    signal: np.ndarray
    order: int
    weight: float


def noisy(count, order, weight):
    """A wave with a corner and a step."""
    t = np.linspace(0, 1, count)
    clean = np.sin(8 * t) + 3 * abs(t - 0.4) + (t > 0.7)
    return Task(clean + 0.3 * np.random.default_rng(0).standard_normal(count), order, weight)


def ours(task):
    import talweg as tw

    x = tw.Variable(len(task.signal))
    roughness = tw.norm1(tw.diff(x, task.order))
    problem = tw.Problem(minimize=0.5 * tw.sum_squares(x - task.signal) + task.weight * roughness)
    result = problem.solve()
    return {"x": result[x], "status": result.status}


def clarabel(task, tol):
    import cvxpy as cp

    x = cp.Variable(len(task.signal))
    roughness = cp.norm1(cp.diff(x, task.order))
    objective = 0.5 * cp.sum_squares(x - task.signal) + task.weight * roughness
    cp.Problem(cp.Minimize(objective)).solve(
        solver="CLARABEL", tol_gap_abs=tol, tol_gap_rel=tol, tol_feas=tol
    )
    return {"x": x.value}


def passes(task, tol):
    """A yardstick, which solves nothing: each pass reads the signal and writes a new array."""
    for _ in range(PASSES):
        task.signal.copy()
    return {}


def score(task, answer):
    x = np.asarray(answer["x"])
    miss = x - task.signal
    return Score([miss @ miss / 2 + task.weight * abs(np.diff(x, task.order)).sum()])


def score_beside_passes(task, answer):
    """The relative duality gap of total variation, since there is no other answer to compare."""
    if "x" not in answer:
        return Score(note=f"the peer is {PASSES} copies of the data")
    duals = np.clip((answer["x"] - task.signal).cumsum()[:-1], -task.weight, task.weight)
    forces = np.diff(duals, prepend=0.0, append=0.0)
    bound = -forces @ (task.signal + forces / 2)
    return Score(error=float(1 - bound / score(task, answer).objectives[0]))


def trend(count, order, weight):
    peer = Peer("cvxpy", "Clarabel", clarabel, tolerances=ladder(-5, -9), environment=None)
    miniature = partial(noisy, 50, order, 1.0)
    return Row(partial(noisy, count, order, weight), ours, [peer], score, miniature=miniature)


def variation(count, weight):
    peer = Peer("numpy", f"{PASSES} passes", passes, tolerances=(0.0,))
    return Row(partial(noisy, count, 1, weight), ours, [peer], score_beside_passes)


ROWS = {
    "trend filter, 1,000": trend(1000, 2, 10.0),
    "trend filter, 100,000, weight 50": trend(100_000, 2, 50.0),
    "trend filter, 100,000, weight 1,000": trend(100_000, 2, 1000.0),
    "quadratic trend filter, 100,000": trend(100_000, 3, 1000.0),
    "1-D total variation, 10 million, weight 1": variation(10**7, 1.0),
    "1-D total variation, 10 million, weight 30": variation(10**7, 30.0),
    "1-D total variation, 10 million, weight 1,000": variation(10**7, 1000.0),
}
