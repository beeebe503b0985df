"""Newton's method for a zero of the Lagrangian's gradient, whatever the curvature there.

A step is damped until the next Newton correction is shorter, which is Deuflhard's test.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.linear.lengthy import splu
from talweg.results.certificate import Status
from talweg.solvers.driver import Driver

_MOST_STEPS, _MOST_HALVINGS = 200, 30
#: A coordinate that has shrunk to this share of its largest value is probably zero.
_VANISHED = 1e-12
#: Added to an equilibrated matrix that is singular, as it is where stationary points form a line.
_SHIFT = 1e-10


class _Point:
    """The coordinates and the multipliers, end to end, and the conditions on them."""

    def __init__(self, form: Smooth, z: Array) -> None:
        self.form, self.z = form, z
        self.at, self.weights = form.rows.at(z[: form.size]), np.append(1.0, z[form.size :])
        self.gradient = self.at.gradient(self.weights)
        self.free = np.append(form.lower < form.upper, np.ones(len(self.weights) - 1, bool))
        self.residual = np.append(self.gradient, self.at.value[1:])[self.free]
        self.is_finite = bool(np.isfinite(self.at.value[0] + self.residual.sum()))

    def linearised(self) -> tuple[Any, Array]:
        """The matrix of Newton's system, and each residual's share of the terms that make it."""
        rows = sp.csr_array(self.at.jacobian())[1:]
        matrix = sp.csr_array(self.at.hessian(self.weights))
        if rows.shape[0]:
            matrix = sp.block_array([[matrix, rows.T], [rows, None]], format="csr")
        matrix = matrix[self.free]
        sizes = abs(matrix) @ abs(self.z) + abs(self.residual)
        return matrix[:, self.free], abs(self.residual) / np.where(sizes > 0, sizes, 1.0)

    def moved(self, step: Array) -> "_Point":
        z, size = self.z.copy(), self.form.size
        z[self.free] += step
        z[:size] = np.clip(z[:size], self.form.lower, self.form.upper)
        return _Point(self.form, z)


def _factorised(matrix: Any) -> tuple[Callable[[Array], Array], Array]:
    """A solver, and the scale of each unknown."""
    scales = np.ones(matrix.shape[0])
    for _ in range(8):
        largest = abs(matrix).max(axis=1).toarray()
        factors = sp.diags_array(np.where(largest > 0, largest, 1.0) ** -0.5)
        matrix, scales = factors @ matrix @ factors, factors @ scales
    try:
        factor = splu(matrix.tocsc())
        singular = abs(factor.U.diagonal()).min() < 100 * EPSILON
    except RuntimeError:
        singular = True
    if singular:
        factor = splu((matrix + _SHIFT * sp.eye_array(len(scales))).tocsc())
    return lambda right: scales * factor.solve(scales * right), scales


def _with_multipliers(point: _Point) -> _Point:
    """Those that balance the gradient best. With none, the rows' curvature is missed."""
    from scipy.sparse.linalg import lsqr

    size = point.form.size
    if len(point.z) == size:
        return point
    free = point.free[:size]
    columns = sp.csr_array(point.at.jacobian())[1:][:, free].T
    estimate = _Point(
        point.form, np.append(point.at.x, -lsqr(columns, point.gradient[free], iter_lim=50)[0])
    )
    return estimate if estimate.is_finite else point


def solve(form: Smooth, start: Array, driver: Driver) -> LocalAnswer:
    """The rows after the first have to be equalities. Bounds are kept, but do not hold a point."""
    point = _Point(form, np.append(start, np.zeros(len(form.is_equality))))
    if not point.is_finite:
        return LocalAnswer(Status.FAILED, None, None, message="The start has no finite gradient.")
    point = _with_multipliers(point)
    largest, settled = abs(point.z), False
    while True:
        matrix, shares = point.linearised()
        ended = driver.limit_reached() or len(driver.history) >= (driver.max_iter or _MOST_STEPS)
        if settled or ended or not shares.any() or not np.isfinite(matrix.data).all():
            break
        correction, scales = _factorised(matrix)
        step = -correction(point.residual)
        length = np.linalg.norm(step / scales)
        # A short residual can still hide a long step, if the matrix is badly conditioned.
        is_short = length <= driver.tol * np.linalg.norm(point.z[point.free] / scales)
        for share in 0.5 ** np.arange(_MOST_HALVINGS):
            trial = point.moved(share * step)
            rest = (
                np.linalg.norm(correction(trial.residual) / scales) if trial.is_finite else np.inf
            )
            if rest <= (1 - share / 4) * length:
                break
        else:
            settled = bool(is_short)
            break
        point, largest = trial, np.maximum(largest, abs(trial.z))
        settled = bool(is_short and shares.max() <= driver.tol and rest <= 1e-3 * length)
        if (vanished := (abs(point.z) < _VANISHED * largest) & (point.z != 0)).any():
            zeroed = point.moved(np.where(vanished, -point.z, 0.0)[point.free])
            point, settled = zeroed if zeroed.is_finite else point, False
            largest[vanished] = 0.0  # If it is not zero, the next step restores it for good.
        driver.record(float(point.at.value[0]), x=point.at.x)
    return _answer(point, shares, settled or not shares.any(), driver)


def _answer(point: _Point, shares: Array, settled: bool, driver: Driver) -> LocalAnswer:
    form, rows = point.form, len(point.weights) - 1
    stationarity, violation = (s.max(initial=0.0) for s in np.split(shares, [len(shares) - rows]))
    status, message = Status.STATIONARY, "A stationary point was asked for; it may be of any kind."
    if kink := point.at.kink():
        status, message = (
            Status.LIMIT,
            f"The point lies on a kink of `{kink}`, which has no gradient.",
        )
    elif not (settled and max(stationarity, violation) <= driver.tol):
        limit = driver.limit_reached()
        status = Status.LIMIT
        message = (
            f"Stopped at {limit}." if limit else "No stationary point was found from this start."
        )
    prices = np.where(form.lower == form.upper, point.gradient, 0.0)
    numbers = float(stationarity), float(violation), 0.0
    objective = float(point.at.value[0])
    return LocalAnswer(status, point.at.x, objective, point.weights[1:], prices, *numbers, message)
