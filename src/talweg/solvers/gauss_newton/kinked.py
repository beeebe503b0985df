"""Gauss-Newton for absolute, quantile and minimax fits: each step solves a linear program.

Those steps find the residuals that lie at the kink. Newton's method then finishes along it.
"""

import math

import numpy as np

from talweg.arrays import Array, as_dense
from talweg.derivatives.base import Differentiable, Evaluation
from talweg.forms.deviations import Absolute, Deviations, Minorant, MinorantAt
from talweg.forms.optimality import judge
from talweg.forms.residuals import Residuals, RobustRows
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.functions.robust import SoftL1Loss
from talweg.results.certificate import ROUNDING, Status
from talweg.solvers import gauss_newton, piecewise
from talweg.solvers.driver import Driver

_MOST_STEPS, _MOST_NEWTON_STEPS = 200, 8
#: The share of the objective that a step may promise for the point to be worth judging.
_NEAR, _SETTLED = 1e-2, 1e-12
_STALLED = "The steps stopped making progress before a minimum could be shown."


def solve(
    form: Deviations, start: Array, driver: Driver, sample: Differentiable | None = None
) -> LocalAnswer:
    """`sample` holds some of the rows."""
    point = form.rows.at(start)
    if not np.isfinite(point.value).all():
        return LocalAnswer(Status.FAILED, None, None, message=gauss_newton.UNDEFINED)
    if driver.max_iter is None:
        smoothed = form.rows.at(_smoothed_fit(form, sample or form.rows, start, driver))
        point = smoothed if form.total(smoothed.value) < form.total(point.value) else point
    total, reach, before = form.total(point.value), 1.0, None
    columns = as_dense(point.jacobian())
    lengths = np.zeros(len(start))
    for _ in range(driver.max_iter or _MOST_STEPS):
        if driver.limit_reached() or not np.isfinite(columns.sum()):
            break
        if total <= _noise(form, point):  # An exact fit, and so one of least squares too.
            answer = gauss_newton.solve(Residuals(form.rows, form.limits), point.x, driver)
            if answer.x is None:
                break
            return answer._replace(
                objective=form.total(form.rows.at(answer.x).value) + form.constant
            )
        # At a reach of one, each coordinate alone may move the residuals by their own size.
        lengths = np.maximum(lengths, np.linalg.norm(columns, axis=0))
        widths = reach * np.linalg.norm(point.value) / np.where(lengths > 0, lengths, np.inf)
        room = np.clip(form.limits - point.x, -widths, widths)
        step, duals = _linear_step(form, columns, point.value, room, driver)
        promise = total - form.total(point.value + columns @ step)
        if not math.isfinite(promise):
            break
        trial = form.rows.at(_moved(form, point.x, step))
        if total - promise / 2 < form.total(trial.value) < math.inf and promise > _SETTLED * total:
            # A straight step leaves a curved kink. Knowing by how much, a second one keeps to it.
            bent = _linear_step(form, columns, trial.value - columns @ step, room, driver)[0]
            other = form.rows.at(_moved(form, point.x, bent))
            trial = other if form.total(other.value) < form.total(trial.value) else trial
        gain = (total - form.total(trial.value)) / promise if promise > 0 else 0.0
        settled = promise <= _SETTLED * total + _noise(form, point)
        if gain > 1e-4:
            point, total, columns = trial, form.total(trial.value), as_dense(trial.jacobian())
        driver.record(total + form.constant, x=point.x)
        inside = form.inside(duals).tolist()
        if settled or (inside == before and promise < _NEAR * total):
            point, finished = _finish(form, point, columns, duals, driver)
            if finished is not None:
                return finished
            if settled and not form.total(point.value) < total * (1 - _SETTLED):
                break
            total, columns = form.total(point.value), as_dense(point.jacobian())
        before = inside
        used = reach * np.max(abs(step) / widths, initial=0.0, where=widths > 0)
        reach = max(reach, 2.5 * used) if gain > 0.75 else reach if gain > 0.25 else used / 4
    message = driver.stop_message() if driver.limit_reached() else _STALLED
    return LocalAnswer(Status.LIMIT, point.x, total + form.constant, message=message)


def _smoothed_fit(form: Deviations, rows: Differentiable, x: Array, driver: Driver) -> Array:
    """Far from the answer, steps on a smooth likeness of the loss are cheaper and surer."""
    if not isinstance(form, Absolute):
        return gauss_newton.rough_fit(Residuals(rows, form.limits), x, driver).x
    before = math.inf
    while 0 < (scale := float(np.median(abs(rows.at(x).value)))) < before / 3:
        block = RobustRows(slice(0, rows.shape[0]), SoftL1Loss(), 1.0, scale)
        x, before = (
            gauss_newton.rough_fit(Residuals(rows, form.limits, (block,)), x, driver).x,
            scale,
        )
    return x


def _noise(form: Deviations, point: Evaluation) -> float:
    terms = point.magnitudes()
    return ROUNDING * max(form.total(terms), form.total(-terms))


def _moved(form: Deviations, x: Array, step: Array) -> Array:
    lower, upper = form.limits
    return np.where(step <= lower - x, lower, np.where(step >= upper - x, upper, x + step))


def _linear_step(
    form: Deviations, columns: Array, residuals: Array, room: Array, driver: Driver
) -> tuple[Array, Array]:
    inner = driver.inner(1e-10)
    answer = piecewise.solve(form.linearised(columns, residuals, room), inner)
    return answer.x[: room.shape[1]], form.duals(answer.duals)


def _finish(
    form: Deviations, point: Evaluation, columns: Array, duals: Array, driver: Driver
) -> tuple[Evaluation, LocalAnswer | None]:
    """A point that is no worse, and the answer if the duals' kink holds a minimum."""
    lower, upper = form.limits
    free = (lower < point.x) & (point.x < upper)
    minorant = Minorant(form.rows, duals, *form.ties(duals, columns[:, free]))
    reached, multipliers = _along_kink(form, MinorantAt(minorant, point), free, columns)
    noise = _noise(form, point)
    if not form.total(reached.rows.value) <= form.total(point.value) + noise:
        return point, None
    if not _touches(form, reached, multipliers):
        return reached.rows, None
    # Far off, the minorant may level out or fall where the objective has long since risen.
    near = np.outer([-0.1, 0.1], abs(reached.rows.value).max() / abs(columns).max(axis=0))
    near = reached.x + np.nan_to_num(near, posinf=np.inf, neginf=-np.inf)
    box = np.maximum(near[0], lower), np.minimum(near[1], upper)
    smooth = Smooth(minorant, np.ones(len(multipliers), bool), *box)
    verdict = judge(smooth, reached, multipliers, driver.tol, expired=driver.out_of_time)
    assert isinstance(verdict.point, MinorantAt)
    shown = verdict.status != Status.LIMIT and (verdict.point.x != near).all()
    if shown and _touches(form, verdict.point, verdict.multipliers):
        objective = form.total(verdict.point.rows.value) + form.constant
        return point, verdict.answer()._replace(
            objective=objective, multipliers=None, violation=0.0
        )
    if verdict.escape is not None:
        escaped = form.rows.at(_moved(form, reached.x, verdict.escape))
        if form.total(escaped.value) < form.total(reached.rows.value):
            return escaped, None
    return reached.rows, None


def _touches(form: Deviations, point: MinorantAt, multipliers: Array) -> bool:
    """Whether the minorant meets the objective, and leaving the kink costs more than it gains."""
    minorant, residuals = point.minorant, point.rows.value
    duals = minorant.spread(np.append(1.0, multipliers))
    inside = np.isin(minorant.index, form.inside(duals)).all()
    gap = form.total(residuals) - duals @ residuals
    return bool(inside and gap <= _noise(form, point.rows))


def _along_kink(
    form: Deviations, point: MinorantAt, free: Array, columns: Array
) -> tuple[MinorantAt, Array]:
    """Newton's method on the optimality conditions, for as long as its steps shrink."""
    minorant, count = point.minorant, len(point.value) - 1
    multipliers, before = np.zeros(count), math.inf
    lengths = np.linalg.norm(columns[:, free], axis=0)
    lengths[lengths == 0] = 1.0
    for _ in range(_MOST_NEWTON_STEPS if free.any() else 0):
        jacobian = point.jacobian()[:, free] / lengths
        if not np.isfinite(jacobian.sum()):
            break
        slope, normals = jacobian[0], jacobian[1:]
        change = np.linalg.lstsq(normals, -point.value[1:])[0]
        if count < len(lengths):
            hessian = point.hessian(np.append(1.0, multipliers))[free][:, free]
            hessian = np.nan_to_num(hessian / lengths / lengths[:, None])
            tangents = np.linalg.svd(normals)[2][count:].T
            force = (slope + hessian @ change) @ tangents
            change -= tangents @ np.linalg.lstsq(tangents.T @ hessian @ tangents, force)[0]
            slope = slope + hessian @ change
        multipliers = np.linalg.lstsq(normals.T, -slope)[0]
        size = float(np.linalg.norm(change))
        if not ROUNDING * np.linalg.norm(lengths * point.x[free]) < size < before / 2:
            break
        step = np.zeros(len(free))
        step[free] = change / lengths
        point, before = minorant.at(_moved(form, point.x, step)), size
    return point, multipliers
