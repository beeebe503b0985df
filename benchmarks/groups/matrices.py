"""Matrix completion with a nuclear norm, against CVXPY with SCS and against soft-impute."""

from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.data import TABLES
from benchmarks.row import UNLIMITED, Peer, Row, Score, ladder


class Task(NamedTuple):
    shape: tuple[int, int]
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    #: Of the nuclear norm, beside half the squares. None asks for an exact fit.
    weight: float | None


def planted(side, rank, share, noise, weight):
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((side, rank)) @ rng.standard_normal((rank, side))
    seen = rng.random(truth.shape) < share
    values = truth[seen] + noise * rng.standard_normal(seen.sum())
    return Task(truth.shape, *seen.nonzero(), values, weight)


def movielens():
    with np.load(TABLES / "movielens.npz") as table:
        ratings = table["rating"] - table["rating"].mean()
        return Task(tuple(table["shape"].tolist()), table["row"], table["col"], ratings, 15.0)


def modelled(task):
    import talweg as tw

    X = tw.Variable(task.shape)
    seen, size = X[task.rows, task.columns], tw.nuclear_norm(X)
    if task.weight is None:
        problem = tw.Problem(size, subject_to=[seen == task.values])
    else:
        problem = tw.Problem(tw.sum_squares(seen - task.values) / 2 + task.weight * size)
    result = problem.solve()
    return {"X": result[X], "status": result.status}


def scs(task, tol):
    import cvxpy as cp

    X = cp.Variable(task.shape)
    seen, size = X[task.rows, task.columns], cp.normNuc(X)
    if task.weight is None:
        problem = cp.Problem(cp.Minimize(size), [seen == task.values])
    else:
        loss = cp.sum_squares(seen - task.values) / 2
        problem = cp.Problem(cp.Minimize(loss + task.weight * size))
    problem.solve(solver="SCS", eps_abs=tol, eps_rel=tol, max_iters=UNLIMITED)
    return {"X": X.value}


def soft_impute(task, tol):
    """Fill the gaps from the last estimate and threshold a full SVD, until little changes."""
    X = np.zeros(task.shape)
    for _ in range(UNLIMITED):
        filled = X.copy()
        filled[task.rows, task.columns] = task.values
        # LAPACK is faster on the tall side.
        right, values, left = np.linalg.svd(filled.T, full_matrices=False)
        rank = np.count_nonzero(values > task.weight)
        last, X = X, left[:rank].T * (values[:rank] - task.weight) @ right[:, :rank].T
        if np.linalg.norm(X - last) <= tol * np.linalg.norm(X):
            break
    return {"X": X}


def score(task, answer):
    X = np.array(answer["X"])
    misses = X[task.rows, task.columns] - task.values
    if task.weight is None:
        violation = np.linalg.norm(misses) / np.linalg.norm(task.values)
        return Score(objectives=np.linalg.norm(X, "nuc"), violation=violation)
    return Score(objectives=misses @ misses / 2 + task.weight * np.linalg.norm(X, "nuc"))


SCS = Peer("cvxpy", "SCS", scs, tolerances=ladder(-2, -9), environment=None)
SOFT_IMPUTE = Peer("numpy", "soft-impute, full SVD", soft_impute, tolerances=ladder(-3, -8))
SMALL = partial(planted, 12, 2, 0.6, 0.1, 1.0)
Completion = partial(Row, talweg=modelled, score=score, miniature=SMALL)

ROWS = {
    "matrix completion, 100 x 100": Completion(
        partial(planted, 100, 5, 0.4, 0.1, 2.0), peers=[SCS], patience=30.0
    ),
    "exact matrix completion, 100 x 100": Completion(
        partial(planted, 100, 5, 0.4, 0.0, None), peers=[SCS], patience=30.0
    ),
    "matrix completion, MovieLens": Completion(movielens, peers=[SOFT_IMPUTE], patience=120.0),
}
