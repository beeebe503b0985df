"""What may honestly be said when a solver's iterates run off."""

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Evaluation
from talweg.forms.optimality.face import share
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.results.certificate import Status

#: A ray is followed until it is this much longer than the way that the solver came.
_HORIZON = 1e60


def ran_off(form: Smooth, start: Array, point: Evaluation) -> LocalAnswer:
    """`unbounded` if a feasible ray from `point` falls without slackening; else `limit`.

    For a solver that gives up on growing iterates. `point` is its last with finite values.
    """
    with np.errstate(all="ignore"):
        travel = point.x - start
        growth = abs(travel) / np.where(start != 0, abs(start), 1.0)
        leading = np.where(growth >= 1e-3 * growth.max(), travel, 0.0)
        for way in (leading, travel):
            ray = np.where(np.isfinite(np.where(way > 0, form.upper, form.lower)), 0.0, way)
            if ray.any() and np.isfinite(ray).all() and _falls_forever(form, point, ray):
                message = "The objective falls without limit along `direction`."
                direction = ray / abs(ray).max()
                return LocalAnswer(
                    Status.UNBOUNDED, None, -np.inf, message=message, direction=direction
                )
        excess = violation(form, point)
    message = (
        "The iterates run off while the objective keeps falling, but no ray to minus infinity "
        "was found: it may level off towards a value that no point attains, or fall along a "
        "curve or into a pole. Add bounds, or start elsewhere."
    )
    objective = float(point.value[0])
    return LocalAnswer(Status.LIMIT, point.x, objective, violation=excess, message=message)


def violation(form: Smooth, point: Evaluation) -> float:
    """The worst constraint row's excess, relative to its terms."""
    values = point.value[1:]
    excess = np.where(form.is_equality, values, np.maximum(values, 0.0))
    return share(excess, np.nan_to_num(point.magnitudes()[1:])) if len(values) else 0.0


def _falls_forever(form: Smooth, point: Evaluation, ray: Array) -> bool:
    """Each tenfold stretch must gain as much as the last, which -log(x) just does."""
    if not violation(form, point) <= 1e-9:
        return False
    height, drop, length, seen = float(point.value[0]), 0.0, 1.0, 0
    while length < _HORIZON and np.isfinite(x := point.x + length * ray).all():
        trial = form.rows.at(x)
        value = float(trial.value[0])
        if value == -np.inf:
            # An overflow continues a fall that was under way; a pole does not.
            return seen > 0 or height < -1e30
        if np.isnan(value) and height < -1e250:
            return True
        if not (value < height and height - value >= 0.999 * drop):
            return False
        if not violation(form, trial) <= 1e-12:
            return False
        height, drop, length, seen = value, height - value, 10 * length, seen + 1
    return seen > 1
