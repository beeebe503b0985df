"""Quick methods for some fits. They only propose points.

The working-set engine certifies each, and goes on from the last by Newton's method if need be.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solve_triangular

from talweg.arrays import Array, compact, spread
from talweg.forms.composite import Composite
from talweg.forms.squares import Squares
from talweg.functions.losses import SquaredHinge
from talweg.functions.weighted import Loss
from talweg.linear.design import Design
from talweg.linear.matrices import Dense, Sparse
from talweg.linear.normal_equations import triangular_root
from talweg.linear.outputs import PerOutput
from talweg.linear.preconditioner import Preconditioner
from talweg.solvers.driver import Driver
from talweg.solvers.dual_ascent import Ascent, Costs
from talweg.solvers.smooth_fit import Descent

#: On fewer entries Newton's method is quick, and gives more digits.
_LARGE = 1e5
#: The most rows whose Gram matrix is formed.
_MOST_ROWS = 5000
#: With fewer coefficients, Newton's steps along a path cost little more than others.
_NARROW = 150
#: Nanoseconds that are worth spending on an exact answer.
_NEGLIGIBLE = 1e7
#: On more entries, sweeps over all the columns cost more than the iterations that they save.
_MOST_SWEPT = 1e5
#: A weaker penalty than this share of the one that holds all at zero leaves too many in use.
_WEAKEST = 2.0**-7
#: The passes that dual ascent is allowed.
_MOST_SWEEPS = 500

#: From a start, a factor on the ridge and a tolerance, to a point that probably meets it, or None.
Improve = Callable[[Array, float, float], Array | None]


def likely_support(form: Composite) -> Array | None:
    """For a small lasso, a start with nearly the right zeros, from a few sweeps of descent."""
    design, loss, penalty, data = form.design, form.loss, form.penalty, form.design.blocks[0]
    is_small = design.count * design.width <= _MOST_SWEPT and data.shape[1] == design.features
    if not (is_small and loss.is_quadratic and type(data) is Dense):
        return None
    if penalty.grouped or penalty.bounded or penalty.tilted or form.equalities is not None:
        return None
    kinks = penalty.kinks[: design.features]
    if not np.count_nonzero(kinks):
        return None
    from talweg.kernels.coordinate_descent import sweep_down

    rows, weights, response = data.matrix(), 2 * loss.curvature_weights, loss.response(design.count)
    x, level = np.zeros(design.width), 0.0
    if design.intercept:
        centre, level = data.means(weights), Dense(response[:, None]).means(weights)[0]
        rows = np.subtract(rows, centre, order="F")
    if isinstance(weights, float):
        terms, residual = penalty.terms / weights, response - level
    else:
        roots = np.sqrt(weights)
        rows = np.multiply(rows, roots[:, None], order="F")
        terms, residual = penalty.terms, roots * (response - level)
    pulls = abs(residual @ rows) / terms[0, : len(kinks)]
    holding = np.maximum.reduce(pulls, where=kinks > 0, initial=0.0)
    if not 1 < holding < 1 / _WEAKEST:
        return None
    # From a strong penalty down, few features enter that would have to leave again.
    sweep_down(
        np.ascontiguousarray(rows.T), residual, terms, x[: len(kinks)], int(math.log2(holding))
    )
    if design.intercept:
        x[-1] = level - centre @ x[:-1]
    return x if math.isfinite(x @ x) else None


def _smooth_table(form: Composite) -> Preconditioner | None:
    """None unless the fit is large, and has no kinks or bounds."""
    penalty = form.penalty
    if form.design.stored_size() < _LARGE or form.equalities is not None or penalty.tilted:
        return None
    if penalty.bounded or penalty.grouped or penalty.kinks.any():
        return None
    return Preconditioner.of(form.design, penalty.l2)


def by_duals(form: Composite, driver: Driver) -> Iterator[tuple[Array, Array]]:
    """For a ridged squared hinge on wide sparse data: points, and slopes that may certify them."""
    loss, function = form.loss, form.loss.function
    table = _smooth_table(form) if isinstance(function, SquaredHinge) else None
    if table is None or not isinstance(table.data, Sparse) or table.ridge.shape[1] > 1:
        return
    count, width = table.data.shape
    weights = spread(loss.slope_weights, count)
    if count > 4 * width or loss.has_target or not (table.ridge[:width].all() and weights.any()):
        return
    constant = np.full((count, int(bool(table.level))), table.level)
    rows = sp.hstack([table.data.matrix().tocsr(), sp.csr_array(constant)], format="csr")
    # The duals are the loss's derivatives with respect to the predictions.
    scale, divisors = (np.where(weights != 0, each, np.inf) for each in (loss.scale, weights))
    low, high = np.where(weights < 0, -np.inf, 0.0), np.where(weights > 0, np.inf, 0.0)
    costs = Costs(loss.offset / scale, low, high, 0.5 / (scale * divisors), form.constant)
    anchored = np.arange(width, rows.shape[1])
    ascent = Ascent(rows, costs, form.penalty, anchored, (constant**2).sum(axis=0))
    for x, duals in ascent.proposals(_MOST_SWEEPS, driver.inner(driver.tol / 10)):
        yield x, duals / divisors


def descent_for(form: Composite, problems: int, driver: Driver) -> Improve | None:
    """A method for a fit without kinks or bounds, to be used on so many ridges, if one suits."""
    table = _smooth_table(form)
    if table is None:
        return None
    (count, width), is_dense = table.data.shape, isinstance(table.data, Dense)
    ridge = table.ridge[:width]
    is_wide = is_dense and 1.5 * count < width and count <= _MOST_ROWS
    if is_wide and ridge.all() and (ridge == ridge[:, :1]).all():
        return _OnRows(form, table, problems, driver).run
    # Newton's method checks many values in each pass, and for squares keeps an exact Gram matrix.
    is_narrow = table.ridge.size < _NARROW or (is_dense and form.loss.is_quadratic)
    is_quick = table.factor_cost(count) < 60 * table.pass_cost() + _NEGLIGIBLE
    if is_quick and form.loss.is_quadratic and table.ridge.shape[1] == 1:
        return None
    return None if problems > 1 and is_narrow else Descent(form, table, driver, problems).run


class _OnRows:
    """The ridge keeps wide data's coefficients in the span of its rows, so solve on that."""

    def __init__(
        self, form: Composite, table: Preconditioner, problems: int, driver: Driver
    ) -> None:
        self.form, self.table, self.problems, self.driver = form, table, problems, driver
        count, width = table.data.shape
        self.variances = 1 / table.ridge[:width, 0]
        self.cost = count**2 * (0.024 * width + 0.02 * count)

    @cached_property
    def reduced(self) -> tuple[Array, Descent]:
        """The root of the rows' Gram matrix, and the method on the design that it gives."""
        form, table = self.form, self.table
        (count, width), outputs = table.data.shape, table.ridge.shape[1]
        gram = table.data.transposed().gram(compact(self.variances))
        gram.flat[:: count + 1] += 1e-16 * gram.diagonal().max()  # For rows of zeros.
        root = triangular_root(gram, least_damping=1e-14)
        rows = Dense(root.T)
        block = PerOutput.of(rows, outputs) if outputs > 1 else rows
        design = Design([block, *form.design.blocks[1:]], form.design.intercept)
        ridge = np.vstack([np.ones((count, outputs)), table.ridge[width:]])
        small = Preconditioner(rows, table.level, ridge, single=True)
        return root, Descent(replace(form, design=design), small, self.driver, self.problems)

    def run(self, x: Array, factor: float, tol: float) -> Array | None:
        data, (count, width) = self.table.data, self.table.data.shape
        if self.problems == 1 and 50 * self.table.pass_cost() < self.cost < math.inf:
            direct = Descent(self.form, replace(self.table), self.driver, 1, self.cost)
            found, self.cost = direct.run(x, factor, tol), math.inf
            if not direct.is_outrun:
                return found
            x = x if found is None else found
        root, descent = self.reduced
        if not 0 < root.diagonal().min() < math.inf:
            return None
        x = x.reshape(self.table.ridge.shape)
        near = solve_triangular(root, data.apply_to_columns(x[:width]), "T", check_finite=False)
        found = descent.run(np.vstack([near, x[width:]]).ravel(), factor, tol / 10)
        if found is None:
            return None
        x = found.reshape(-1, self.table.ridge.shape[1])
        duals = solve_triangular(root, x[:count], check_finite=False)
        features = self.variances[:, None] * data.adjoint_to_columns(duals)
        return np.vstack([features, x[count:]]).ravel()


def condensed(form: Composite) -> Composite | None:
    """For several outputs on tall data: nearly the same sum of squares, on a few rows."""
    if not isinstance(form.design.blocks[0], PerOutput):
        return None
    loss, table = form.loss, Preconditioner.of(form.design, form.penalty.l2)
    if table is None or not loss.is_quadratic or loss.has_target or not np.all(loss.scale):
        return None
    (count, width), outputs = table.data.shape, table.ridge.shape[1]
    is_tall = count > 4 * (width + outputs) and table.data.stored_size() > _LARGE
    if outputs == 1 or not is_tall or table.factor_cost(count) > 30 * table.pass_cost():
        return None
    weights = spread(loss.curvature_weights, count * outputs).reshape(count, outputs)
    if (weights != weights[:, :1]).any():
        return None
    rows = Squares(
        replace(form, design=Design([table.data], bool(table.level))),
        compact(weights[:, 0]),
        loss.response(count * outputs).reshape(count, outputs),
    ).few_rows()
    if rows is None:
        return None
    columns, responses = rows
    columns[:, width:] *= table.level
    design = Design([PerOutput.of(Dense(columns), outputs)], intercept=False)
    return replace(form, design=design, loss=Loss(loss.function, 1.0, 1.0, -responses.ravel()))
