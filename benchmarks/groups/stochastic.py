"""The variance-reduced method, against scikit-learn's SAGA."""

from functools import partial

import numpy as np

from benchmarks import data, models
from benchmarks.design_row import DesignRow
from benchmarks.groups.fits import L1_LOGISTIC, L2_LOGISTIC
from benchmarks.peers.fits import RowMajorSklearnPeer, sklearn_logistic
from benchmarks.row import UNLIMITED, ladder
from benchmarks.task import Fit, Model, Task

RIDGE = Model("ridge", lambda lib, at: lib.sum_squares(at.residual) + at.mu * lib.sum_squares(at.x))


def variance_reduced(task: Task) -> Fit:
    problem, x, c, _ = models.build(task)
    result = problem.solve(method="stochastic")
    return Fit(result[x][None], result[c] if task.intercept else 0.0, models.outcome([result]))


def sklearn_saga(task: Task, tol: float) -> Fit:
    if task.model is not RIDGE:
        return sklearn_logistic(task, tol, "saga")
    from sklearn.linear_model import Ridge

    options = {"solver": "saga", "tol": tol, "max_iter": UNLIMITED, "random_state": 0}
    model = Ridge(task.mus[0], fit_intercept=task.intercept, copy_X=False, **options)
    model.fit(task.design, task.response)
    return Fit(model.coef_[None], model.intercept_)


def by_rows(sample, classes: bool) -> data.Sample:
    """Both sides get the data stored by rows, which is how they read it."""
    design, response = sample()
    design = design.tocsr() if hasattr(design, "tocsr") else np.ascontiguousarray(design)
    return design, np.where(response > 0, 1.0, -1.0) if classes else response


PEERS = [RowMajorSklearnPeer("saga", sklearn_saga, tolerances=ladder(-1, -8))]
row = partial(DesignRow, peers=PEERS, talweg=variance_reduced)
dense = partial(data.two_classes, 50_000, 100, 20)
scattered = partial(by_rows, partial(data.scattered, 50_000, 20_000, 2_000), classes=True)
# scikit-learn takes minutes over an L1 penalty on the larger one.
smaller = partial(by_rows, partial(data.scattered, 10_000, 5_000, 500), classes=True)
responses = partial(by_rows, partial(data.dense, 50_000, 100, 20), classes=False)

ROWS = {
    "stochastic L2 logistic 50,000 x 100": row(L2_LOGISTIC, dense, intercept=True),
    "stochastic L1 logistic 50,000 x 100": row(L1_LOGISTIC, dense, mus=[1 / 100], intercept=True),
    "stochastic ridge 50,000 x 100": row(RIDGE, responses),
    "stochastic sparse L2 logistic 50,000 x 20,000": row(L2_LOGISTIC, scattered),
    "stochastic sparse L1 logistic 10,000 x 5,000": row(L1_LOGISTIC, smaller, mus=[1 / 5]),
    "stochastic L2 logistic, 20 Newsgroups": row(L2_LOGISTIC, data.newsgroups),
    "stochastic L1 logistic, 20 Newsgroups": row(L1_LOGISTIC, data.newsgroups, mus=[1 / 20]),
}
