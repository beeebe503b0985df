"""The lasso and logistic regression, against their specialists."""

from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.design_row import DesignRow
from benchmarks.peers.fits import PEERS
from benchmarks.task import Array, Model, Task

PATH = tuple(np.geomspace(1, 1 / 100, 100))


def gradient_at_zero(task: Task, target: Array, default: float = 0.0) -> Array:
    """Minus the loss's; zero coefficients predict `default`, or with an intercept, the mean."""
    return task.design.T @ (target - (target.mean(axis=0) if task.intercept else default))


LASSO = Model(
    "lasso",
    lambda lib, at: 0.5 * lib.sum_squares(at.residual) + at.mu * lib.norm1(at.x),
    mu_max=lambda task: abs(gradient_at_zero(task, task.response)).max(),
)
L1_LOGISTIC = Model(
    "l1 logistic",
    lambda lib, at: lib.sum(lib.softplus(-at.margin)) + at.mu * lib.norm1(at.x),
    mu_max=lambda task: abs(gradient_at_zero(task, task.response > 0, 0.5)).max(),
)
L2_LOGISTIC = Model(
    "l2 logistic",
    lambda lib, at: lib.sum(lib.softplus(-at.margin)) + at.mu * (0.5 * lib.sum_squares(at.x)),
)

wide = partial(data.dense, 1_000, 20_000, 100)
tall = partial(data.dense, 200_000, 200, 20)
scattered = partial(data.scattered, 20_000, 50_000, 500)
small = partial(data.dense, 100, 500, 10)
golub, alon = partial(data.genes, "golub_leukemia"), partial(data.genes, "alon_colon")

ROWS = {
    "wide lasso 1,000 x 20,000": DesignRow(LASSO, wide, PEERS, [1 / 50]),
    "wide lasso path 1,000 x 20,000": DesignRow(LASSO, wide, PEERS, PATH),
    "tall lasso 200,000 x 200": DesignRow(LASSO, tall, PEERS, [1 / 20]),
    "tall lasso path 200,000 x 200": DesignRow(LASSO, tall, PEERS, PATH),
    "sparse lasso 20,000 x 50,000": DesignRow(LASSO, scattered, PEERS, [1 / 20]),
    "sparse lasso path 20,000 x 50,000": DesignRow(LASSO, scattered, PEERS, PATH),
    "L1 logistic, 20 Newsgroups": DesignRow(L1_LOGISTIC, data.newsgroups, PEERS, [1 / 100]),
    "L2 logistic 100,000 x 100": DesignRow(
        L2_LOGISTIC, partial(data.two_classes, 100_000, 100, 20), PEERS, intercept=True
    ),
    "small lasso 100 x 500": DesignRow(LASSO, small, PEERS, [1 / 20]),
    "small lasso path 100 x 500": DesignRow(LASSO, small, PEERS, PATH),
    "lasso path, Golub genes": DesignRow(LASSO, golub, PEERS, PATH, intercept=True),
    "logistic path, Golub genes": DesignRow(L1_LOGISTIC, golub, PEERS, PATH, intercept=True),
    "lasso path, Alon genes": DesignRow(LASSO, alon, PEERS, PATH, intercept=True),
    "logistic path, Alon genes": DesignRow(L1_LOGISTIC, alon, PEERS, PATH, intercept=True),
}
