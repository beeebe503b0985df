"""Quick methods for large fits without kinks or bounds. They only propose points.

The working-set engine certifies each, and goes on from the last by Newton's method if need be.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from talweg.arrays import Array, compact
from talweg.forms.composite import Composite
from talweg.linear import lengthy
from talweg.linear.design import Design
from talweg.linear.matrices import Dense
from talweg.linear.outputs import PerOutput
from talweg.linear.preconditioner import Preconditioner
from talweg.solvers.driver import Driver
from talweg.solvers.smooth_fit import Descent

#: On fewer entries Newton's method is quick, and gives more digits.
_LARGE = 1e5
#: The most rows whose Gram matrix is formed.
_MOST_ROWS = 5000


def propose(form: Composite, x: Array, l2_factor: float, driver: Driver) -> Array | None:
    """A point that is probably within the tolerance, or None if no method suits the form."""
    penalty = form.penalty
    if form.design.stored_size() < _LARGE or penalty.bounded or penalty.tilted:
        return None
    if form.equalities is not None or penalty.grouped or penalty.kinks.any():
        return None
    table = Preconditioner.of(form.design, l2_factor * penalty.l2)
    return None if table is None else _by_descent(form, table, x, driver)


def _by_descent(form: Composite, table: Preconditioner, x: Array, driver: Driver) -> Array | None:
    count, width = table.data.shape
    ridge = table.ridge[:width]
    is_wide = isinstance(table.data, Dense) and 1.5 * count < width and count <= _MOST_ROWS
    if not (is_wide and ridge.all() and (ridge == ridge[:, :1]).all()):
        return Descent(form, table, driver).run(x, math.inf)[0]
    cost = count**2 * (0.024 * width + 0.02 * count)
    if cost > 50 * table.pass_cost():
        found, is_done = Descent(form, table, driver).run(x, cost)
        if is_done or found is None or driver.out_of_time():
            return found
        x = found
    return _on_rows(form, table, x, driver)


def _on_rows(form: Composite, table: Preconditioner, x: Array, driver: Driver) -> Array | None:
    """The ridge keeps wide data's coefficients in the span of its rows, so solve on that."""
    data, (count, width), outputs = table.data, table.data.shape, table.ridge.shape[1]
    variances = 1 / table.ridge[:width, 0]
    gram = data.transposed().gram(compact(variances))
    diagonal = gram.diagonal()
    np.fill_diagonal(gram, diagonal * (1 + 1e-13) + 1e-16 * diagonal.max())
    root, failed = lengthy.dpotrf(gram.T, overwrite_a=True)
    if failed:
        return None
    block = PerOutput.of(Dense(root.T), outputs) if outputs > 1 else Dense(root.T)
    design = Design([block, *form.design.blocks[1:]], form.design.intercept)
    ridge = np.vstack([np.ones((count, outputs)), table.ridge[width:]])
    x = x.reshape(-1, outputs)
    near = solve_triangular(root, data.apply_to_columns(x[:width]), "T", check_finite=False)
    descent = Descent(
        replace(form, design=design), Preconditioner(Dense(root.T), table.level, ridge), driver
    )
    found = descent.run(np.vstack([near, x[width:]]).ravel(), math.inf)[0]
    if found is None:
        return None
    found = found.reshape(-1, outputs)
    duals = solve_triangular(root, found[:count], check_finite=False)
    return np.vstack([variances[:, None] * data.adjoint_to_columns(duals), found[count:]]).ravel()
