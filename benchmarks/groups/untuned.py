"""Estimators on awkward data: correlated, badly scaled, single precision, CSR, weighted, weak."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from benchmarks.row import UNLIMITED, Peer, Row, Score, ladder


class Task(NamedTuple):
    name: str
    options: dict
    X: Any
    y: Any
    weights: Any


def design(kind, count, width, rng):
    """Dense designs are in C order, and sparse ones CSR."""
    if kind == "text":  # Sixty words a row by Zipf's law, in rows of unit length.
        chances = 1 / (np.arange(width) + 10)
        words = rng.choice(width, 60 * count, p=chances / chances.sum())
        places = np.arange(count).repeat(60), words
        X = sparse.csr_matrix((rng.exponential(size=len(words)), places), (count, width))
        return sparse.csr_matrix(X.multiply(np.asarray(X.power(2).sum(axis=1)) ** -0.5))
    if kind == "indicators":  # Ten factors, of few levels to many.
        shares = np.geomspace(1, 300, 10)
        sizes = 2 + ((width - 20) * shares / shares.sum()).astype(int)
        codes = (sizes * rng.random((count, 10)) ** 2).astype(int) + sizes.cumsum() - sizes
        places = np.arange(count).repeat(10), codes.ravel()
        return sparse.csr_matrix((np.ones(codes.size), places), (count, width))
    X = rng.standard_normal((count, width))
    if kind == "scaled":
        X += 0.7 * rng.standard_normal((count, 1)) + rng.normal(0, 3, width)
        return X * 10 ** rng.uniform(-2, 2, width)
    if kind != "independent":  # Five factors explain nine tenths of each column.
        X = 0.3 * X + rng.standard_normal((count, 5)) @ rng.normal(0, 5**-0.5, (5, width))
    return X.astype(np.float32) if kind == "float32" else X


def task(name, options, kind, count, width, outputs):
    rng = np.random.default_rng(1)
    X = design(kind, count, width, rng)
    used = rng.random((width, 1)) < (0.3 if sparse.issparse(X) else 30 / width)
    truth = used * rng.standard_normal((width, outputs))
    signal = X @ (truth / X.std(axis=0)[:, None] if kind == "scaled" else truth)
    signal = (signal - signal.mean(axis=0)) / signal.std(axis=0)
    if name == "PoissonRegressor":
        y = rng.poisson(np.exp(0.7 * signal[:, 0])).astype(float)
    elif name in ("LogisticRegression", "LinearSVC"):
        scores = 2 * signal if outputs > 1 else np.c_[np.full(count, 0.5), 2 * signal]
        y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    else:
        y = np.squeeze(signal + 1 + 0.5 * rng.standard_normal(signal.shape)).astype(X.dtype)
    weights = rng.uniform(0.2, 2, count) if kind in ("scaled", "indicators") else None
    return Task(name, options, X, y, weights)


def fitted(make, task, **options):
    model = make(**task.options, **options).fit(task.X, task.y, task.weights)
    found = {"coef": model.coef_, "intercept": model.intercept_}
    return found | ({"status": model.status_} if hasattr(model, "status_") else {})


def ours(task):
    from talweg import estimators

    return fitted(getattr(estimators, task.name), task)


def scikit_learn(task, tol, **setting):
    from sklearn import linear_model, svm

    make = getattr(svm if task.name == "LinearSVC" else linear_model, task.name)
    if tol:
        setting |= {"tol": tol} | (
            {} if task.name == "LinearRegression" else {"max_iter": UNLIMITED}
        )
    with warnings.catch_warnings(action="ignore"):
        return fitted(make, task, **setting)


def score(task, answer):
    w, c = (np.asarray(answer[name], float) for name in ("coef", "intercept"))
    y, e = task.y, task.X @ w.T + c
    weights = np.ones(len(y)) if task.weights is None else task.weights
    alpha, ridge = task.options.get("alpha", 0), np.sum(w * w) / 2
    match task.name:
        case "LinearRegression" | "Ridge":
            value = np.sum(weights @ (e - y) ** 2) / 2 + alpha * ridge
        case "Lasso":
            value = np.sum(weights @ (e - y) ** 2) / weights.sum() / 2 + alpha * abs(w).sum()
        case "PoissonRegressor":
            deviances = np.exp(e) - y * e + special.xlogy(y, y) - y
            value = weights @ deviances / weights.sum() + alpha * ridge
        case "LogisticRegression":
            e = e if e.shape[1] > 1 else np.c_[np.zeros(len(y)), e]
            losses = special.logsumexp(e, axis=1) - e[np.arange(len(y)), y]
            value = task.options["C"] * weights @ losses + ridge
        case "LinearSVC":
            losses = np.maximum(1 - (2 * y - 1) * e[:, 0], 0) ** 2
            value = task.options["C"] * weights @ losses + ridge + c @ c / 2
    return Score(objectives=[value])


def row(name, options, kind, count, width, outputs=1):
    is_sparse = kind in ("text", "indicators")
    is_tall = count > 4 * width and not is_sparse
    newton = [{"solver": "newton-cholesky"}] if is_tall else []
    settings = {
        "Lasso": [{"precompute": True}] * is_tall,
        "LogisticRegression": newton or [{"solver": "newton-cg"}],
        "PoissonRegressor": newton,
    }.get(name, [])
    is_direct = name in ("LinearRegression", "Ridge") and not is_sparse
    peers = [
        Peer(
            "scikit-learn",
            ", ".join(f"{key}={value}" for key, value in setting.items()) or "default",
            partial(scikit_learn, **setting),
            tolerances=(0.0,) if is_direct else ladder(-2, -8),
        )
        for setting in [*settings, {}]
    ]
    given = ", ".join(f"{key}={value:g}" for key, value in options.items())
    shape = f"{count:,} x {width:,}" + f" x {outputs}" * (outputs > 1)
    data, miniature = (
        partial(task, name, options, kind, *size, outputs) for size in [(count, width), (200, 60)]
    )
    return f"{name}({given}), {kind} {shape}", Row(data, ours, peers, score, miniature=miniature)


ROWS = dict(
    [
        row("LinearRegression", {}, "indicators", 100_000, 1_000),
        row("Ridge", {"alpha": 1}, "scaled", 50_000, 100),
        row("Ridge", {"alpha": 1}, "float32", 50_000, 100),
        row("Ridge", {"alpha": 1}, "correlated", 50_000, 100, 50),
        row("Ridge", {"alpha": 1}, "text", 20_000, 30_000),
        row("Lasso", {"alpha": 1e-3}, "correlated", 500_000, 100),
        row("Lasso", {"alpha": 1e-2}, "correlated", 50_000, 100, 10),
        row("Lasso", {"alpha": 2e-2}, "float32", 500, 5_000),
        row("Lasso", {"alpha": 3e-4}, "independent", 5_000, 1_000),
        row("LogisticRegression", {"C": 1}, "scaled", 50_000, 100),
        row("LogisticRegression", {"C": 1}, "independent", 5_000, 1_000),
        row("LogisticRegression", {"C": 100}, "correlated", 500, 5_000),
        row("LogisticRegression", {"C": 100}, "text", 20_000, 30_000),
        row("LogisticRegression", {"C": 1}, "indicators", 100_000, 3_000),
        row("LogisticRegression", {"C": 1}, "correlated", 20_000, 100, 10),
        row("LogisticRegression", {"C": 1}, "text", 10_000, 20_000, 10),
        row("PoissonRegressor", {"alpha": 1e-4}, "float32", 500_000, 100),
        row("LinearSVC", {"C": 1}, "independent", 5_000, 1_000),
        row("LinearSVC", {"C": 1}, "text", 20_000, 30_000),
    ]
)
