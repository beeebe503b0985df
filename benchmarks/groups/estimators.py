"""Each estimator against its namesake in scikit-learn, `fit` against `fit`, on the same arrays."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.row import UNLIMITED, Peer, Row, Score, ladder

FOLDS, VALUES = 5, 100


class Task(NamedTuple):
    name: str
    X: Any
    y: Any
    options: dict


def task(name, count, width):
    """Neighbouring columns have correlation 0.5, and a few of them matter."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((count, width))
    for column in range(1, width):
        X[:, column] = 0.5 * X[:, column - 1] + 0.75**0.5 * X[:, column]
    used = rng.choice(width, min(20, width // 2), replace=False)
    signal = X[:, used] @ rng.standard_normal(len(used))
    signal /= signal.std()
    y = signal + 0.5 * rng.standard_normal(count) + 1
    if name == "PoissonRegressor":
        y = rng.poisson(np.exp(signal / 2)).astype(float)
    elif name in ("LogisticRegression", "LinearSVC"):
        y = np.where(y > 1.2, 1, -1)
    options = {
        "Lasso": {"alpha": 0.02},
        "ElasticNet": {"alpha": 0.04},
        "PoissonRegressor": {"alpha": 1e-3},
        "QuantileRegressor": {"alpha": 1e-3, "quantile": 0.8},
        "LassoCV": {"eps": 1e-2 if count < width else 1e-3},
        "ElasticNetCV": {"eps": 1e-2 if count < width else 1e-3},
    }
    return Task(name, X, y, options.get(name, {}))


def answer(model):
    found = {"coef": np.ravel(model.coef_), "intercept": float(np.ravel(model.intercept_)[0])}
    if hasattr(model, "mse_path_"):
        found |= {"alphas": model.alphas_, "errors": model.mse_path_, "alpha": model.alpha_}
    return found


def ours(task):
    from talweg import estimators

    model = getattr(estimators, task.name)(**task.options).fit(task.X, task.y)
    return answer(model) | {"status": model.status_}


def scikit_learn(task, tol, **setting):
    from sklearn import linear_model, svm

    make = getattr(svm if task.name == "LinearSVC" else linear_model, task.name)
    limits = {"tol": tol, "max_iter": UNLIMITED} if tol else {}
    with warnings.catch_warnings(action="ignore"):
        return answer(make(**task.options, **limits, **setting).fit(task.X, task.y))


def adelie(task, tol, threads):
    """What its `cv_grpnet` does, but on scikit-learn's folds and grid, and with the final fit."""
    import adelie as ad

    X, y = np.asfortranarray(task.X), task.y
    largest = abs((y - y.mean()) @ X).max() / len(y)
    alphas = largest * np.geomspace(1, task.options["eps"], VALUES)
    design = ad.matrix.dense(X, n_threads=threads)

    def path(weights, values):
        glm = ad.glm.gaussian(y, weights=weights / weights.sum())
        options = {"n_threads": threads, "early_exit": False, "progress_bar": False}
        return ad.grpnet(design, glm, lmda_path=values, tol=tol, max_iters=10**8, **options)

    errors = np.empty((VALUES, FOLDS))
    for fold, rows in enumerate(np.array_split(np.arange(len(y)), FOLDS)):
        weights = np.ones(len(y))
        weights[rows] = 0
        state = path(weights, alphas)
        used = np.unique(state.betas.indices)
        fitted = X[rows[0] : rows[-1] + 1, used] @ state.betas[:, used].toarray().T
        errors[:, fold] = np.mean((fitted + state.intercepts - y[rows, None]) ** 2, axis=0)
    best = errors.mean(axis=1).argmin()
    state = path(np.ones(len(y)), alphas[: best + 1])
    fit = {"coef": state.betas[-1].toarray().ravel(), "intercept": float(state.intercepts[-1])}
    return fit | {"alphas": alphas, "errors": errors, "alpha": alphas[best]}


def score(task, answer):
    """A cross-validation's final fit is set against a converged one at the alpha that it chose."""
    value = objective(task, answer)
    if "alpha" in answer:
        chosen = {"alpha": float(answer["alpha"])}
        single = task._replace(name=task.name.removesuffix("CV"), options=chosen)
        value /= objective(single, scikit_learn(single, 1e-10))
    return Score(objectives=[value])


def objective(task, answer):
    w, c = np.asarray(answer["coef"]), float(answer["intercept"])
    e, y, alpha = task.X @ w + c, task.y, float(answer.get("alpha", task.options.get("alpha", 1)))
    match task.name.removesuffix("CV"):
        case "LinearRegression":
            value = np.sum((e - y) ** 2)
        case "Ridge":
            value = np.sum((e - y) ** 2) + alpha * w @ w
        case "Lasso":
            value = np.mean((e - y) ** 2) / 2 + alpha * abs(w).sum()
        case "ElasticNet":
            value = np.mean((e - y) ** 2) / 2 + alpha * (abs(w).sum() / 2 + w @ w / 4)
        case "LogisticRegression":
            value = np.logaddexp(0, -y * e).sum() + w @ w / 2
        case "LinearSVC":
            value = np.sum(np.maximum(1 - y * e, 0) ** 2) + (w @ w + c * c) / 2
        case "PoissonRegressor":
            value = (
                np.mean(np.exp(e) - y * e + y * np.log(np.maximum(y, 1)) - y) + alpha * w @ w / 2
            )
        case "QuantileRegressor":
            share = task.options["quantile"]
            value = (
                np.mean(np.maximum(share * (y - e), (share - 1) * (y - e))) + alpha * abs(w).sum()
            )
    return value


def row(name, count, width, *settings):
    tolerances = (
        (0.0,) if name in ("LinearRegression", "Ridge", "QuantileRegressor") else ladder(-2, -8)
    )
    peers = [
        Peer(
            "scikit-learn",
            ", ".join(f"{key}={value}" for key, value in setting.items()) or "default",
            partial(scikit_learn, **setting),
            tolerances=tolerances,
        )
        for setting in settings or [{}]
    ]
    if name == "LassoCV" and count * width > 1e5:
        options = {"tolerances": ladder(-6, -12), "environment": ".venv-adelie"}
        peers.insert(
            int(count > width), Peer("adelie", "2 threads", partial(adelie, threads=2), **options)
        )
    title = f"{name}, {count:,} x {width:,}"
    miniature = partial(task, name, 60, 8)
    return title, Row(
        partial(task, name, count, width),
        ours,
        peers,
        score,
        miniature=miniature,
        patience=3.0 if "CV" in name else 1.0,
    )


LARGE = [
    ("LinearRegression", 50_000, 200),
    ("Ridge", 50_000, 200),
    ("Lasso", 1_000, 10_000),
    ("ElasticNet", 50_000, 200),
    ("LogisticRegression", 50_000, 200),
    ("PoissonRegressor", 50_000, 200),
    ("LinearSVC", 50_000, 200),
    ("QuantileRegressor", 2_000, 30),
    ("LassoCV", 300, 5_000),
    ("LassoCV", 50_000, 200),
    ("ElasticNetCV", 50_000, 200),
]
SMALL = [(name, 200, 10) for name in dict.fromkeys(name for name, _, _ in LARGE)]
ROWS = dict(row(*each) for each in LARGE + SMALL)
