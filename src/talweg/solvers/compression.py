"""Solve a path on tall least-squares data in one pass, on its triangular factor.

If R.T @ R is the Gram matrix of the design and the response, every coefficient vector has the same
loss on R's few rows as on the data. The certificate is charged for R's rounding error.
"""

from collections.abc import Iterator

import numpy as np
import scipy.linalg as la

from talweg.arrays import EPSILON, Array, PerEntry, spread
from talweg.forms.composite import Composite, Point
from talweg.functions.penalty import Strength
from talweg.functions.weighted import Loss
from talweg.linear.design import Design, is_constant
from talweg.linear.matrices import Dense
from talweg.linear.normal_equations import cholesky, triangular_factor
from talweg.linear.outputs import PerOutput
from talweg.solvers import working_set
from talweg.solvers.driver import Driver


def pays(form: Composite, problems: int) -> bool:
    """Whether one Gram product costs less than checking each of the problems on the data."""
    design = form.design
    tall = design.count > max(4 * design.width, 1000) and design.features > 0
    cheap = design.count * design.width**2 < 12 * problems * (
        design.stored_size() + 50 * design.count
    )
    single = not isinstance(design.blocks[0], PerOutput)
    return single and form.loss.is_quadratic and not form.loss.has_target and tall and cheap


def solve(
    form: Composite, strengths: Strength, start: Array | None, driver: Driver
) -> Iterator[Point]:
    """As `working_set.solve`."""
    design, loss = form.design, form.loss
    features, weights = design.features, loss.curvature_weights
    response = loss.response(design.count)
    factor, centre, error = centred_factor(design, weights, response, driver.tol / 100)
    ignored = spread(loss.weights * loss.offset**2, design.count)[
        spread(weights, design.count) == 0
    ]
    small = Composite(
        Design([Dense(factor[:, :features].copy())], intercept=False),
        Loss(loss.function, 1.0, 1.0, -factor[:, -1]),
        form.penalty.select(np.arange(features)),
        form.constant + float(ignored.sum()),
        form.equalities and form.equalities.select(np.arange(features)),
    )
    size = float(factor[:, -1] @ factor[:, -1])
    for point in working_set.solve(
        small, strengths, None if start is None else start[:features], driver
    ):
        allowance = error * min(size, abs(point.objective - small.constant))
        share = allowance / abs(point.objective) if allowance else 0.0
        point = point._replace(bound=point.bound - allowance, gap=point.gap + share)
        if design.intercept:
            intercept = centre[-1] - centre[point.coordinates] @ point.values
            point = point._replace(
                coordinates=design.with_intercept(point.coordinates),
                values=np.append(point.values, intercept),
                prices=None if point.prices is None else np.append(point.prices, 0.0),
            )
        yield point


def centred_factor(
    design: Design, weights: PerEntry, response: Array, allowed: float
) -> tuple[Array, Array, float]:
    """R for [features, response], their centres, and the relative error in any sum of squares."""
    matrix, each = design.matrix(), spread(weights, design.count)
    centre = np.zeros(design.features + 1)
    if design.intercept:
        centre = np.append(matrix.means(weights), each @ response / each.sum())
        response = response - centre[-1]
    gram = np.empty((len(centre), len(centre)))
    gram[:-1, :-1] = matrix.gram(weights, centre[:-1] if design.intercept else None)
    weighted = each * response
    gram[-1, :-1] = gram[:-1, -1] = matrix.adjoint(weighted) - centre[:-1] * weighted.sum()
    gram[-1, -1] = weighted @ response
    if not np.isfinite(gram).all():
        return gram, centre, 0.0  # The engine will meet that, and fail.
    present = np.flatnonzero(~is_constant(centre, gram.diagonal(), each.sum()))
    factor = np.zeros((max(len(present), 1), len(centre)))
    try:
        if len(present):
            worst = allowed / (8 * EPSILON)
            factor[:, present], condition = cholesky(gram[np.ix_(present, present)], worst)
            return factor, centre, 8 * EPSILON * condition
    except la.LinAlgError:
        # QR is exact for data within rounding of the user's, however dependent the columns.
        def read(block: slice) -> Array:
            rows = np.column_stack([matrix.rows(block) - centre[:-1], response[block]])
            return np.sqrt(each[block])[:, None] * rows[:, present]

        factor[:, present] = triangular_factor(read, design.count, len(present))
    return factor, centre, 0.0
