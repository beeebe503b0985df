"""Best-subset least squares with an intercept, against abess."""

from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.row import Peer, Row, Score


class Task(NamedTuple):
    design: np.ndarray
    response: np.ndarray
    size: int


def planted(count, width, size, correlation, signal_to_noise, seed=0):
    """Neighbouring columns have the given correlation, which falls geometrically with distance."""
    rng = np.random.default_rng(seed)
    design = rng.standard_normal((count, width))
    for j in range(1, width if correlation else 0):
        design[:, j] = correlation * design[:, j - 1] + np.sqrt(1 - correlation**2) * design[:, j]
    coefficients = rng.choice([-1, 1], size) * rng.uniform(1, 2, size)
    signal = design[:, rng.choice(width, size, replace=False)] @ coefficients
    noise = np.sqrt(signal.var() / signal_to_noise) * rng.standard_normal(count)
    return Task(design, signal + noise, size)


def modelled(task):
    import talweg as tw

    x, intercept = tw.Variable(task.design.shape[1]), tw.Variable()
    loss = tw.sum_squares(task.design @ x + intercept - task.response)
    result = tw.Problem(minimize=loss, subject_to=[tw.norm0(x) <= task.size]).solve()
    return {"x": result[x], "intercept": result[intercept], "status": result.status}


def abess(task, _, **settings):
    from abess import LinearRegression

    fit = LinearRegression(support_size=[task.size], **settings).fit(task.design, task.response)
    return {"x": fit.coef_, "intercept": fit.intercept_}


def score(task, answer):
    """Successes are millionths of the variance explained: talweg needs at least the peer's."""
    x = np.asarray(answer["x"])
    residual = task.design @ x + answer["intercept"] - task.response
    explained = 1 - np.mean(residual**2) / task.response.var()
    surplus = max(np.count_nonzero(x) - task.size, 0)
    return Score(violation=surplus, successes=round(1e6 * explained), note=f"R2 {explained:.4f}")


PEERS = [
    Peer("abess", "defaults", abess, tolerances=(0.0,)),
    Peer("abess", "no screening", partial(abess, important_search=0), tolerances=(0.0,)),
]


def row(correlation, signal_to_noise):
    data = partial(planted, 500, 5000, 20, correlation, signal_to_noise)
    return Row(data, modelled, PEERS, score, miniature=partial(planted, 50, 100, 3, 0.0, 10.0))


ROWS = {
    "best subset 500 x 5,000, k = 20": row(0.0, 10.0),
    "best subset, correlation 0.9": row(0.9, 10.0),
    "best subset, signal-to-noise 0.5": row(0.5, 0.5),
}
