"""Groups, constrained forms, robust losses and SVMs, against their specialists or else CVXPY."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks import data, numeric
from benchmarks.data import GROUP_SIZE
from benchmarks.design_row import DesignRow
from benchmarks.groups.fits import LASSO, PATH, gradient_at_zero
from benchmarks.peers.family import HINGE, SKLEARN_MULTINOMIAL, SPGL1, adelie, skglm, statsmodels
from benchmarks.peers.modelling import cvxpy
from benchmarks.task import Model, Point, Task

L1_SHARE = 0.5  # Of the sparse-group penalty.
QUANTILE = 0.9


def group_penalty(lib: Any, at: Point) -> Any:
    return lib.group_norm(at.x, np.arange(at.x.size) // GROUP_SIZE)


def sparse_group_penalty(lib: Any, at: Point) -> Any:
    return L1_SHARE * lib.norm1(at.x) + (1 - L1_SHARE) * group_penalty(lib, at)


def steepest_group(task: Task, size: int) -> float:
    return float(numeric.norm2(gradient_at_zero(task, task.response).reshape(-1, size), 1).max())


def multinomial_loss(lib: Any, at: Point) -> Any:
    return lib.sum(lib.log_sum_exp(at.prediction, axis=1)) - lib.sum(at.margin)


GROUP_LASSO = Model(
    "group lasso",
    lambda lib, at: 0.5 * lib.sum_squares(at.residual) + at.mu * group_penalty(lib, at),
    mu_max=lambda task: steepest_group(task, GROUP_SIZE) / np.sqrt(GROUP_SIZE),
)
SPARSE_GROUP = Model(
    "sparse-group lasso",
    lambda lib, at: 0.5 * lib.sum_squares(at.residual) + at.mu * sparse_group_penalty(lib, at),
    mu_max=GROUP_LASSO.mu_max,
)
L2_MULTINOMIAL = Model(
    "l2 multinomial",
    lambda lib, at: multinomial_loss(lib, at) + at.mu * (0.5 * lib.sum_squares(at.x)),
)
GROUPED_MULTINOMIAL = Model(
    "grouped multinomial",
    lambda lib, at: multinomial_loss(lib, at) + at.mu * lib.sum(lib.norm2(at.x, axis=1)),
    mu_max=lambda task: steepest_group(task, task.shape[1]),
)
LAD = Model("least absolute deviations", lambda lib, at: lib.norm1(at.residual))
UPPER_QUANTILE = Model("quantile", lambda lib, at: lib.sum(lib.pinball(-at.residual, QUANTILE)))
MINIMAX = Model("minimax", lambda lib, at: lib.norm_inf(at.residual))
# With no intercept, because the peers would penalise it.
SVM = Model(
    "hinge",
    lambda lib, at: lib.sum(lib.pos(1 - at.margin)) + at.mu * (0.5 * lib.sum_squares(at.x)),
)
SUM_TO_ZERO = replace(
    LASSO,
    name="sum-to-zero lasso",
    constraints=lambda lib, at: [lib.sum(at.x) == 0],
    violation=lambda at: abs(at.x.sum()) / numeric.norm1(at.x),
)
BOUNDED_RESIDUAL = Model(
    "residual-constrained L1",
    lambda lib, at: lib.norm1(at.x),
    lambda lib, at: [lib.norm2(at.residual) <= at.mu],
    lambda at: float(numeric.norm2(at.residual)) / at.mu - 1,
    mu_max=lambda task: float(numeric.norm2(task.response)),
)

grouped = partial(data.dense, 1_000, 10_000, 10, GROUP_SIZE)
tall = partial(data.heavy_tailed, 20_000, 50)
wide = partial(data.dense, 500, 2_000, 50)
GROUP_PEERS = adelie(alpha=1) + skglm("subdiff")

ROWS = {
    "group lasso 1,000 x 10,000": DesignRow(GROUP_LASSO, grouped, GROUP_PEERS, [1 / 20]),
    "group lasso path 1,000 x 10,000": DesignRow(GROUP_LASSO, grouped, GROUP_PEERS, PATH),
    "sparse-group lasso 1,000 x 10,000": DesignRow(
        SPARSE_GROUP, grouped, skglm("fixpoint", L1_SHARE), [1 / 20]
    ),
    "L2 multinomial 20,000 x 100 x 5": DesignRow(
        L2_MULTINOMIAL,
        partial(data.many_classes, 20_000, 100, 20, 5),
        SKLEARN_MULTINOMIAL + adelie(alpha=0),
        intercept=True,
    ),
    "grouped multinomial 1,000 x 5,000 x 5": DesignRow(
        GROUPED_MULTINOMIAL,
        partial(data.many_classes, 1_000, 5_000, 20, 5),
        adelie(alpha=1),
        [1 / 5],
        intercept=True,
    ),
    "LAD 20,000 x 50": DesignRow(LAD, tall, statsmodels(0.5), intercept=True),
    "quantile 20,000 x 50": DesignRow(UPPER_QUANTILE, tall, statsmodels(QUANTILE), intercept=True),
    "LAD, diamonds": DesignRow(LAD, data.diamonds, statsmodels(0.5), intercept=True),
    "quantile, diamonds": DesignRow(
        UPPER_QUANTILE, data.diamonds, statsmodels(QUANTILE), intercept=True
    ),
    "minimax 20,000 x 50": DesignRow(
        MINIMAX, partial(data.dense, 20_000, 50, 50), cvxpy("HiGHS", "Clarabel"), intercept=True
    ),
    "hinge SVM 20,000 x 50": DesignRow(SVM, partial(data.two_classes, 20_000, 50, 20), HINGE),
    "hinge SVM, 20 Newsgroups": DesignRow(SVM, data.newsgroups, HINGE),
    "sum-to-zero lasso 500 x 2,000": DesignRow(
        SUM_TO_ZERO, wide, cvxpy("OSQP", "Clarabel"), [1 / 20]
    ),
    # CVXPY goes first so that SPGL1's time does not cap it: both are of interest.
    "residual-constrained L1 500 x 2,000": DesignRow(
        BOUNDED_RESIDUAL, wide, cvxpy("Clarabel") + SPGL1, [0.3]
    ),
}
