"""Penalised least squares on large dense data, for any number of responses, from one Gram matrix.

The Gram matrix only proposes. A pass over the data then gives the certificate and the exact
gradient, from which the next proposal mends any rounding; so single precision will often do.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.linalg import LinAlgError, lapack

from talweg.arrays import Array, PerEntry, compact, spread
from talweg.forms.composite import Composite, Point
from talweg.forms.squares import Moments, Squares
from talweg.functions.penalty import UNSCALED
from talweg.interrupts import Overdue
from talweg.linear.design import Design
from talweg.linear.matrices import Dense
from talweg.linear.normal_equations import RowGram, cholesky
from talweg.linear.outputs import PerOutput
from talweg.linear.preconditioner import Preconditioner
from talweg.solvers.driver import Driver
from talweg.solvers.models.choice import GRAM_SIZE
from talweg.solvers.models.gram import GramModel

#: On fewer entries, with the responses counted, the other engines are as quick.
_LARGE = 2e5
_MOST_PASSES = 5
#: The worst condition numbers of a Gram matrix, in double and in single precision.
_WORST = 1e9, 1e6
#: A linear system counts as solved once a step is this share of the solution.
_SETTLED = 1e-11
#: An intercept's terms in a `Penalty`.
_FREE = [0.0, 0.0, -np.inf, np.inf, 0.0]

#: From coefficients and the loss's gradients there, to better coefficients: a row for each output.
Improve = Callable[[Array, Array], Array]


def pays(design: Design, support: int = 0, outputs: int = 1) -> bool:
    """Whether it beats a working set, which has found so many coefficients to be in use.

    That takes a few rounds of passes for each output, and is slow to copy columns out of rows.
    """
    data = design.blocks[0]
    if isinstance(data, PerOutput):
        outputs, data = data.outputs, data.data
        support //= outputs
    if not isinstance(data, Dense):
        return False
    reach = 60 if data.array.flags.f_contiguous else 200
    return data.shape[1] <= reach * outputs + 6 * support


def solve(form: Composite, driver: Driver) -> Point | None:
    """A certified point, or None if the form does not suit this engine or it fails."""
    loss, design, penalty = form.loss, form.design, form.penalty
    if design.stored_size() < _LARGE or not loss.is_quadratic or loss.has_target:
        return None
    table = Preconditioner.of(design, penalty.l2)
    if table is None or form.equalities or penalty.grouped or not np.all(loss.scale):
        return None
    outputs, width = table.ridge.shape[1], table.data.shape[1]
    terms = penalty.terms.reshape(len(penalty.terms), -1, outputs)
    weights = spread(loss.curvature_weights, design.count).reshape(-1, outputs)
    if (terms != terms[..., :1]).any() or (weights != weights[:, :1]).any():
        return None
    if table.level and (table.level != 1 or terms[:, width:, 0].ravel().tolist() != _FREE):
        return None
    each = Composite(
        Design([table.data], bool(table.level)),
        loss,
        penalty.with_terms(terms[..., 0].copy()),
        form.constant / outputs,
    )
    responses = loss.response(design.count).reshape(-1, outputs)
    points = solve_each(each, compact(weights[:, 0]), responses, driver)
    if points is None:
        return None
    point = points[0] if outputs == 1 else _joined(points)
    driver.record(point.objective, point.gap)
    return point


def _joined(points: list[Point]) -> Point:
    values = np.column_stack([point.values for point in points]).ravel()
    objective, bound = (sum(getattr(p, name) for p in points) for name in ("objective", "bound"))
    prices = [point.prices for point in points if point.prices is not None]
    joined = Point(np.arange(len(values)), values, objective, bound, max(p.gap for p in points))
    return joined._replace(prices=np.column_stack(prices).ravel()) if prices else joined


def solve_each(
    form: Composite, weights: PerEntry, responses: Array, driver: Driver
) -> list[Point] | None:
    """As `solve`, for the `Squares` with these fields: a point for each response."""
    matrix, penalty, outputs = form.design.blocks[0], form.penalty, responses.shape[1]
    (count, width), is_linear = matrix.shape, not (penalty.bounded or penalty.kinks.any())
    is_large = matrix.stored_size() * outputs >= _LARGE and len(form.design.blocks) == 1
    if not (isinstance(matrix, Dense) and is_large) or penalty.tilted:
        return None
    is_ridge = is_linear and penalty.l2[:width].all()
    if count < 2 * width and not (is_ridge and outputs > 1):
        return None
    if min(count, width) > GRAM_SIZE:
        return None
    if outputs == 1 and is_linear and not is_ridge:
        return None  # There would be nothing to gain.
    squares = Squares(form, weights, responses)
    with suppress(Overdue, LinAlgError):
        if count < width:
            return _on_wide(squares, driver)
        # A linear system is solved to more digits, and single precision then needs further passes.
        is_worth = width > (150 + 15 * outputs if is_linear else 30 * outputs)
        is_worth &= not penalty.unpenalised[:width].any()
        for single in (True, False) if is_worth else (False,):
            moments = squares.moments(single)
            if moments is None:
                continue
            with suppress(LinAlgError):
                improve = (_by_factor if is_linear else _by_active_set)(
                    form, moments, single, driver
                )
                x = improve(np.zeros((outputs, width)), -2 * moments.products)
                points = _refined(squares, improve, x, is_linear, driver)
                if points is not None or driver.out_of_time():
                    return points
    return None


def _refined(
    squares: Squares, improve: Improve, x: Array, is_linear: bool, driver: Driver
) -> list[Point] | None:
    ridge = squares.form.penalty.l2[: x.shape[1]]
    for _ in range(_MOST_PASSES):
        if driver.out_of_time() or not np.isfinite(x).all():
            break
        survey = squares.survey(x)
        bounds, gaps = survey.certify(driver.tol, thorough=False)
        if not (gaps <= driver.tol).all():
            bounds, gaps = survey.certify(driver.tol, thorough=True)
        gradient = survey.gradient[:, : x.shape[1]]
        # Under a ridge alone, the step to the minimiser is no longer than this.
        reach, size = (np.linalg.norm(each, axis=1) for each in (gradient + ridge * x, ridge * x))
        if (gaps <= driver.tol).all() and (not is_linear or (reach <= 100 * _SETTLED * size).all()):
            return survey.points(len(x), bounds, gaps)
        x, last = improve(x, gradient), x
        lengths = np.sqrt(squares.column_squares) if len(squares.each) >= x.shape[1] else 1.0
        step, size = (np.linalg.norm(lengths * values, axis=1) for values in (x - last, x))
        if (gaps <= driver.tol).all() and (step <= _SETTLED * size).all():
            return survey.points(len(x), bounds, gaps)
    return None


def _by_factor(form: Composite, moments: Moments, single: bool, driver: Driver) -> Improve:
    ridge = form.penalty.l2[: len(moments.gram)]
    hessian = 2 * moments.gram
    hessian[np.diag_indices(len(ridge))] += ridge
    factor = cholesky(hessian, _WORST[single])[0]
    return lambda x, gradient: x - lapack.dpotrs(factor, (gradient + ridge * x).T)[0].T


def _by_active_set(form: Composite, moments: Moments, single: bool, driver: Driver) -> Improve:
    design = Design(form.design.blocks, intercept=False)
    penalty = form.penalty.select(np.arange(design.width))
    model = GramModel(Composite(design, form.loss, penalty).whole(), driver)
    model.gram[: model.size, : model.size] = 2 * moments.gram
    # The most that any one column explains, which is in the objective's units.
    squares = np.where(moments.gram.diagonal() > 0, moments.gram.diagonal(), np.inf)
    share = 1e-30 if penalty.unpenalised.any() else 1e-20  # Those have to balance to rounding.
    thresholds = share * (moments.products**2 / squares).max(axis=1)

    def improve(x: Array, gradient: Array) -> Array:
        better = np.empty(x.shape)
        for output, threshold in enumerate(thresholds.tolist()):
            if len(x) > 1:
                model.forget_factor()
            model.anchor(x[output], gradient[output])
            better[output] = model.minimise(UNSCALED, threshold, 0.0)
        return better

    return improve


def _on_wide(squares: Squares, driver: Driver) -> list[Point] | None:
    design, weights = squares.form.design, 2 * squares.weights
    ridge, width = squares.form.penalty.l2, design.features
    equations = RowGram(design, weights, ridge)
    pulls = np.zeros((squares.responses.shape[1], design.width))
    start = equations.solve(squares.responses.T, pulls)[:, :width]

    def improve(x: Array, gradient: Array) -> Array:
        pulls[:, :width] = gradient + ridge[:width] * x
        return x - equations.solve(None, pulls)[:, :width]

    return _refined(squares, improve, start, True, driver)
