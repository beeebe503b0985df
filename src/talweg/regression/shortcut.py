"""Hand the commonest models straight to their engine.

On small data, writing expressions and recognising them takes as long as the solve. The engine and
the certificate are those that the `Problem` would reach, and it takes over from any doubt.
"""

import math
from typing import Any

import numpy as np

from talweg.arrays import Array, PerEntry, compact
from talweg.expressions.data import is_finite
from talweg.forms.composite import AS_WRITTEN, Composite, Point
from talweg.functions.losses import Exp, Softplus, Square, SquaredHinge
from talweg.functions.penalty import Penalty
from talweg.functions.weighted import Loss
from talweg.linear.design import Design
from talweg.linear.matrices import Dense, side_by_side
from talweg.linear.normal_equations import factorise
from talweg.regression import results, terms
from talweg.regression.data import Data
from talweg.regression.formulation import WEIGHTLESS_UNIT
from talweg.regression.results import Fit, Start
from talweg.regression.specification import Specification, check_number
from talweg.results.certificate import Certificate, Status
from talweg.running import driving
from talweg.solvers import dense_squares, least_squares, working_set


def applies(model: Specification, data: Data) -> bool:
    if model.classifies:
        known = model.loss in ("logistic", "squared_hinge") and data.class_count == 2
    else:
        known = model.loss == "squared" or (model.loss == "poisson" and data.y.min() >= 0)
    return bool(
        known
        and model.penalty in ("none", "l1", "l2", "elasticnet")
        and not (model.is_restricted or model.standardize or model.time_limit is not None)
        # A row of no weight might overflow.
        and (data.weights is None or model.loss == "squared" or data.weights.all())
        and (data.offset is None or data.offset.ndim == 1)
        and data.X.dtype.kind in "fiub"
    )


def fit(
    model: Specification, data: Data, alpha: float, start: Start, factorised: dict[float, Any]
) -> Fit | None:
    """The fit, if it is proved optimal. Outputs of one design share `factorised`, by alpha."""
    with driving(model.tol, None, model.max_iter, model.progress, None) as driver:
        form, unit = _form(model, data, alpha)
        is_linear = form.loss.is_quadratic and not np.count_nonzero(form.penalty.l1)
        if is_linear and not factorised and (found := dense_squares.solve(form, driver)):
            method, point = "least-squares", found
        elif is_linear:
            if alpha not in factorised:
                if not is_finite(data.X):
                    return None
                factorised.clear()
                weights = 2 * form.loss.curvature_weights
                factorised[alpha] = factorise(form.design, weights, form.penalty.l2)
            level = WEIGHTLESS_UNIT if form.design.intercept else 1.0
            method, point = (
                "least-squares",
                least_squares.solve(form, level, driver, factorised[alpha]),
            )
        else:
            x = None
            if start is not None and start[0].shape == (data.width,):
                x = np.append(start[0], start[1] / unit)[: form.design.width]
            method, point = "working-set", next(working_set.solve(form, AS_WRITTEN, x, driver))
    if point.direction is not None or not (
        point.gap <= model.tol and math.isfinite(point.objective)
    ):
        return None
    return _fit_at(point.dense(data.width + 1), point, alpha, unit, method, len(driver.history))


def fit_outputs(model: Specification, data: Data, alpha: Any) -> Fit | None:
    """All the outputs from the same passes over the design, if they are proved optimal."""
    if model.loss != "squared" or np.ndim(alpha) or data.offset is not None or data.y.ndim != 2:
        return None
    first = data.output(0)
    if not applies(model, first):
        return None
    check_number(alpha, "alpha")
    form, _ = _form(model, first, alpha)
    is_linear = not form.penalty.l1.any()
    if not (is_linear or dense_squares.pays(form.design, outputs=data.y.shape[1])):
        return None
    with driving(model.tol, None, model.max_iter, model.progress, None) as driver:
        points = dense_squares.solve_each(form, form.loss.weights, data.y, driver)
    if points is None:
        return None
    method = "least-squares" if is_linear else "working-set"
    fits = [_fit_at(point.dense(data.width + 1), point, alpha, 1.0, method, 1) for point in points]
    return results.side_by_side(fits)


def _fit_at(x: Array, point: Point, alpha: float, unit: float, method: str, steps: int) -> Fit:
    evidence = Status.OPTIMAL, point.objective, Certificate("duality gap", point.bound, point.gap)
    return Fit(x[:-1], x[-1] * unit, float(alpha), *evidence, "", method, steps)


def _form(model: Specification, data: Data, alpha: float) -> tuple[Composite, float]:
    """The form, whose last coordinate is any intercept, and that coordinate's unit."""
    weights = np.zeros(data.width + model.intercept)
    if model.penalty != "none":
        weights[: data.width] = alpha * terms.factors_of(model, data.width)
    design, unit = Design([data.matrix], model.intercept), 1.0
    if model.intercept and model.intercept_scaling is not None and weights.any():
        weights[-1], unit = alpha, float(model.intercept_scaling)
        blocks = [data.matrix, Dense(np.full((data.count, 1), unit))]
        design = Design(blocks if design.is_large else [side_by_side(blocks)], intercept=False)
    share, rows = terms.l1_share(model), np.zeros((5, len(weights)))
    rows[0], rows[1], rows[2], rows[3] = share * weights, (1 - share) * weights, -np.inf, np.inf
    penalty = Penalty(rows, ridged=bool(np.count_nonzero(rows[1])), bounded=False, tilted=False)
    loss, constant = _loss(model, data)
    return Composite(design, loss, penalty, constant), unit


def _loss(model: Specification, data: Data) -> tuple[Loss, float]:
    """`terms.row_losses`, as a loss and a constant."""
    y, shares = data.y, data.shares
    offset: PerEntry = 0.0 if data.offset is None else data.offset
    if model.loss == "squared":
        return Loss(Square(), shares / 2, 1.0, offset - y), 0.0
    if model.loss == "poisson":
        constant = float(np.sum(shares * terms.poisson_constants(y)))
        return Loss(Exp(), shares, 1.0, offset, compact(y)), constant
    signs: Array = 1 - 2 * y
    if model.loss == "logistic":
        return Loss(Softplus(), shares, signs, signs * offset), 0.0
    return Loss(SquaredHinge(), shares, signs, 1 + signs * offset), 0.0
