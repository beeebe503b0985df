"""Variable projection: keep the parameters that enter linearly at their best values.

In a * exp(b * t) the valley of good fits curves through many powers of ten in `a`. With `a`
solved for at each `b`, there is no valley.
"""

import math

import numpy as np

from talweg.arrays import EPSILON, Array, PerEntry, as_dense
from talweg.forms.residuals import Misfit
from talweg.solvers.gauss_newton.systems import DenseGram


def linear_coordinates(point: Misfit) -> Array | None:
    """Coordinates in which the residuals are jointly linear, if some but not all are."""
    form = point.form
    if point.linear.is_large or form.l1 is not None or not form.has_hessian:
        return None
    # With irregular weights, no second derivative cancels by accident.
    weights = 2 + np.sin(np.arange(len(point.residuals)))
    hessian = point.rows.hessian(weights)
    noise: PerEntry = 0.0
    if form.precision > EPSILON:  # Finite differences give no exact zeros.
        reciprocals = np.where(point.x == 0, 0.0, 1 / abs(point.x))
        lengths = np.sqrt(point.linear.squares * weights.dot(weights) * form.precision)
        noise = np.outer(lengths, reciprocals) + np.outer(reciprocals, lengths)
    coupled = ~(abs(as_dense(hessian)) <= noise)
    usable = ~coupled.diagonal() & (point.linear.squares > 0)
    chosen = []
    for coordinate in np.flatnonzero(usable):
        if usable[coordinate]:
            chosen.append(coordinate)
            usable &= ~coupled[coordinate]
    return np.array(chosen) if 0 < len(chosen) < len(usable) else None


def refitted(point: Misfit, coordinates: Array) -> Misfit:
    """The point with its linear coordinates solved for, if that is better."""
    if not math.isfinite(point.total) or not math.isfinite(point.linear.squares.sum()):
        return point
    lower, upper = point.form.limits
    inside = (lower < point.x) & (point.x < upper)
    solve = DenseGram(point.linear).solver(None, coordinates[inside[coordinates]])
    if solve is None:
        return point
    other = point.form.at(np.clip(point.x - solve(point.linear.slope), lower, upper))
    return other if other.total < point.total else point


def have_crossed(before: Misfit, after: Misfit, coordinates: Array) -> bool:
    """Whether the linear columns have passed through dependence, as when two rates change places.

    The fit would be as good, but the parameters would no longer mean what the user meant.
    """
    if len(coordinates) < 2:
        return False
    overlap = before.linear.columns[:, coordinates].T @ after.linear.columns[:, coordinates]
    return bool(np.linalg.slogdet(overlap)[0] < 0)
