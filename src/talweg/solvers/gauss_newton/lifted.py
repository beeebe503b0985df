"""Bock's Gauss-Newton steps, which mend the equations as they fit.

States that begin at the observations stay near them. So the steps see none of the false minima
that appear when an oscillation drifts out of phase, and zero rates are a good enough start.
"""

import numpy as np

from talweg.arrays import Array
from talweg.forms.implicit import Implicit
from talweg.solvers.driver import Driver

_MOST_STEPS = 25
#: Relative to the states' sizes: the longest step, and one short enough to end on.
_LONGEST, _ARRIVED = 1.0, 1e-7


def lifted_fit(form: Implicit, x: Array, limits: Array, driver: Driver) -> tuple[Array, bool]:
    """All the coordinates, and whether they came to rest. `limits` are those of the free ones."""
    split, count, last = form.split, form.shape[0], np.inf
    for _ in range(_MOST_STEPS):
        point = form.rows.at(x)
        linear = form.linearised(point)
        if linear.solve is None or driver.limit_reached():
            break
        step = np.zeros(len(x))
        step[split.states] = linear.correction(point)
        residuals = (point.value + linear.jacobian @ step)[:count]
        columns = (linear.jacobian @ linear.tangents)[:count]
        if not np.isfinite(residuals.sum() + columns.sum()):
            break
        step += linear.tangents @ _bounded_fit(columns, -residuals, limits - x[split.free])
        lengths = split.lengths(x)
        size = float((abs(step[split.states]) / np.where(lengths > 0, lengths, np.inf)).max())
        x = x + step * (_LONGEST / max(size, _LONGEST))
        x[split.free] = np.clip(x[split.free], *limits)
        driver.record(float(point.value[:count] @ point.value[:count]), x=x[split.free])
        # Large residuals make the last steps slow, and a trust region takes those better.
        if size <= _ARRIVED or 0.3 * last < size <= 1e-3:
            return x, True
        last = size
    return x, False


def _bounded_fit(columns: Array, target: Array, room: Array) -> Array:
    norms = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    norms[norms == 0] = 1.0
    change = np.linalg.lstsq(columns / norms, target, rcond=1e-7)[0] / norms
    if ((room[0] <= change) & (change <= room[1])).all():
        return change
    from scipy.optimize import lsq_linear

    norms /= (size := np.linalg.norm(target))
    scaled = columns / (norms * size)
    return lsq_linear(scaled, target / size, tuple(room * norms), method="bvls").x / norms
