"""Linear least squares and ridge: one factorisation, then iterative refinement."""

from collections.abc import Iterator

import numpy as np

from talweg.arrays import EPSILON, Array, spread
from talweg.forms.composite import AS_WRITTEN, Composite, Point
from talweg.forms.duality import Balance, Survey
from talweg.linear.design import Design
from talweg.linear.matrices import Dense
from talweg.linear.normal_equations import NormalEquations, RowGram, factorise
from talweg.solvers import dense_squares, working_set
from talweg.solvers.driver import Driver

_MOST_REFINEMENTS = 10


def solve(
    form: Composite, level: float, driver: Driver, equations: NormalEquations | None = None
) -> Point:
    """Minimise a quadratic loss with no L1 terms and no bounds.

    Of many minimisers it finds the shortest, with the intercept measured in units of `level`.
    `equations` may be those of an earlier form that differed only in its response.
    """
    if equations is None and (found := dense_squares.solve(form, driver)):
        return found
    design, loss, penalty = form.design, form.loss, form.penalty
    weights = 2 * loss.curvature_weights
    response = loss.response(design.count)
    equations = equations or factorise(design, weights, penalty.l2)
    if equations.is_iterative and penalty.l2.any():
        # The minimiser is unique, and the engine knows how few steps the tolerance needs.
        return next(working_set.solve(form, AS_WRITTEN, None, driver))
    # The error of a fit with residuals grows as the condition number squared, unless the gradient
    # is summed in more than double precision. That is slow, so large data needs a stronger reason.
    compensate = equations.condition > (30 if design.stored_size() < 1e6 else 1e4)
    compensate &= all(isinstance(block, Dense) for block in design.blocks)

    x = equations.solve(response, -penalty.linear)
    previous = np.inf
    # Large, tall and well conditioned: the first solve is good to 1e-13, and passes are dear.
    is_settled = design.stored_size() > 1e6 and design.count > design.width and not design.is_sparse
    is_settled &= equations.full_rank and equations.condition < 30
    is_settled |= isinstance(equations, RowGram) and equations.ridged  # It refines by itself.
    for _ in range(0 if is_settled else _MOST_REFINEMENTS):
        if driver.out_of_time():
            break
        pull = -penalty.linear - penalty.l2 * x
        if compensate:
            step = equations.solve(None, pull - _exact_gradient(design, weights, response, x))
        else:
            step = equations.solve(response - design.apply(x), pull)
        size = float(abs(step).max())
        if not size < previous / 2:
            break
        x, previous = x + step, size
        if (abs(step) <= EPSILON**0.75 * abs(x)).all():
            break

    if level not in (1, -1) and not equations.full_rank:
        x = _shorten(equations, x, level)

    for survey in _surveys(form, x, equations):
        point = survey.points(1, *survey.certify(driver.tol, thorough=True))[0]
        if point.gap <= driver.tol or driver.out_of_time():
            break
    driver.record(point.objective, point.gap)
    return point


def _surveys(form: Composite, x: Array, equations: NormalEquations) -> Iterator[Survey]:
    """With ever dearer dual vectors."""
    loss, at = form.loss, (form, form.whole(), x[None], AS_WRITTEN)
    yield (plain := Survey(*at))
    slopes = None
    if isinstance(equations, RowGram) and equations.ridged:
        # Under a slight ridge the fit is so close that its own residuals are mostly rounding.
        residuals = equations.residuals(loss.response(form.design.count), -form.penalty.linear)
        slopes = np.where(
            equations.root > 0, loss.target - 2 * loss.scale * residuals, plain.slopes
        )
    yield Survey(
        *at, Balance.UNPENALISED, None if form.penalty.l2.any() else equations, None, slopes
    )


def _shorten(equations: NormalEquations, x: Array, level: float) -> Array:
    """From the shortest minimiser to the shortest with its last coordinate over `level`."""
    unit = np.eye(1, len(x), len(x) - 1)[0]
    unseen = unit - equations.solve(equations.design.apply(unit), equations.ridge * unit)
    if unseen[-1] < 1e-9:
        return x
    weighted = np.append(unseen[:-1], unseen[-1] * level**-2)
    return x - (weighted @ x) / (weighted @ unseen) * unseen


def _exact_gradient(design: Design, weights: Array | float, response: Array, x: Array) -> Array:
    from talweg.kernels.compensated import add_gradient

    high, low = np.zeros((2, design.width))
    weights, step = spread(weights, design.count), design.blocks[0].row_block()
    for start in range(0, design.count, step):
        block = slice(start, start + step)
        rows = np.array(design.rows(block), order="C")
        add_gradient(rows, x, response[block], weights[block], high, low)
    return high + low
