"""General convex models, against CVXPY."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import data, numeric
from benchmarks.design_row import DesignRow
from benchmarks.groups.fits import LASSO
from benchmarks.models import lower, solve_through_bridge
from benchmarks.peers.modelling import CVXPY_LOWERING, cvxpy
from benchmarks.task import Model, Point


def overuse(at: Point) -> float:
    terms = at.task.design @ abs(at.x) + at.task.response
    return float(max((at.residual / terms).max(), -at.x.min(), at.x.max() - 1))


def radius(at: Point) -> float:
    return 0.3 * np.sqrt(at.x.size)


LP = Model(
    "packing",
    lambda lib, at: at.task.costs @ at.x,
    lambda lib, at: [at.prediction <= at.task.response, at.x >= 0, at.x <= 1],
    overuse,
)
LOOPED_LP = replace(
    LP,
    constraints=lambda lib, at: [
        row @ at.x <= stock for row, stock in zip(at.task.design, at.task.response, strict=True)
    ],
)
QP = replace(
    LP, objective=lambda lib, at: at.task.costs @ at.x + lib.sum_squares(at.x[1:] - at.x[:-1])
)
SECOND_ORDER = replace(
    LP,
    constraints=lambda lib, at: [*LP.constraints(lib, at), lib.norm2(at.x) <= radius(at)],
    violation=lambda at: max(overuse(at), float(numeric.norm2(at.x)) / radius(at) - 1),
)
CONSTRAINED_LASSO = replace(
    LASSO,
    constraints=lambda lib, at: [lib.sum(at.x) == 0, at.x >= -1, lib.norm2(at.x) <= radius(at)],
)
MEAN_VARIANCE = Model(
    "mean-variance",
    lambda lib, at: at.mu * lib.quad_form(at.x, at.task.design) - at.task.response @ at.x,
    lambda lib, at: [lib.sum(at.x) == 1, at.x >= 0],
    lambda at: max(abs(at.x.sum() - 1), -at.x.min()),
)

small, mid_sized = partial(data.packing, 20, 10), partial(data.packing, 2_000, 1_000, 5)
Lowering = partial(DesignRow, peers=CVXPY_LOWERING, talweg=lower)
LP_PEERS, QP_PEERS = cvxpy("HiGHS", "Clarabel"), cvxpy("Clarabel", "PIQP")
EVERY_QP_SOLVER = cvxpy("HiGHS", "SCS", "OSQP", "Clarabel", "PIQP")
# Over this range the objective stays clear of zero, where a relative error would mean nothing.
AVERSIONS = tuple(np.geomspace(0.1, 5, 50))

ROWS = {
    "build and lower, vectorised 1,000 x 500": Lowering(
        CONSTRAINED_LASSO, partial(data.dense, 1_000, 500, 20), mus=[1 / 20]
    ),
    "build and lower, 10,000 constraints in a loop": Lowering(
        LOOPED_LP, partial(data.packing, 10_000, 20)
    ),
    "small LP 20 x 10": DesignRow(LP, small, LP_PEERS),
    "small QP 20 x 10": DesignRow(QP, small, QP_PEERS),
    "small second-order 20 x 10": DesignRow(SECOND_ORDER, small, cvxpy("Clarabel")),
    "LP 2,000 x 1,000": DesignRow(LP, mid_sized, LP_PEERS),
    "QP 2,000 x 1,000": DesignRow(QP, mid_sized, QP_PEERS),
    "second-order 2,000 x 1,000": DesignRow(SECOND_ORDER, mid_sized, cvxpy("Clarabel")),
    "frontier, 500 assets, 50 points": DesignRow(
        MEAN_VARIANCE, partial(data.assets, 500), EVERY_QP_SOLVER, AVERSIONS
    ),
    "lasso through the bridge 500 x 2,000": DesignRow(
        LASSO,
        partial(data.dense, 500, 2_000, 50),
        cvxpy("OSQP", "Clarabel"),
        [1 / 20],
        talweg=solve_through_bridge,
    ),
}
