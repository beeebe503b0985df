"""Notice a fit that has run off towards a limit that no parameters attain.

Two decays may merge, with ever larger amplitudes of opposite sign. Far enough along, rounding
hides the remaining fall, and nothing near the point tells it from a valley of equally good fits.
Two signs together do: parameters have grown enormously, and the model, which tells its parameters
apart at other points, cannot at this one.
"""

import numpy as np

from talweg.arrays import Array
from talweg.forms.residuals import Misfit
from talweg.linear.normal_equations import triangular_factor
from talweg.results.certificate import ROUNDING
from talweg.solvers.gauss_newton.systems import DenseSystem

#: Some coordinate has grown by this factor, and the columns' independence has fallen by it.
_FAR = 1e4


def has_run_off(start: Array, point: Misfit) -> bool:
    form = point.form
    if not np.count_nonzero(abs(point.x) > _FAR * abs(start)) or point.linear.is_large:
        return False
    free = np.flatnonzero((point.x != form.limits).all(axis=0))
    grown = (abs(point.x) > _FAR * abs(start)) & (start != 0)
    if not grown[free].any() or point.total <= ROUNDING**1.5 * form.at(start).total:
        return False
    if not form.has_hessian or DenseSystem(point.curvature).solver(None, free):
        return False
    # The start too may be special, with two rates equal, so both points are moved unevenly.
    factors = 1 + 0.05 * np.sin(1 + np.arange(len(start)))
    moved = (np.clip(x * factors, *form.limits) for x in (start, point.x))
    usual = max(_independence(form.at(x), free) for x in moved)
    return usual > 1e3 * form.precision and usual > _FAR * _independence(point, free)


def _independence(point: Misfit, free: Array) -> float:
    """The least singular value of the free columns, each of length one."""
    columns = point.linear.columns[:, free]
    columns = columns / np.linalg.norm(columns, axis=0)
    if len(columns) < len(free) or not np.isfinite(columns.sum()):
        return 0.0
    factor = triangular_factor(columns.__getitem__, *columns.shape)
    return float(np.linalg.svd(factor, compute_uv=False)[-1])
