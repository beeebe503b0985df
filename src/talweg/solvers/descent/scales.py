"""The units of a problem, read from its curvature, for methods that see only gradients."""

import numpy as np

from talweg.arrays import Array
from talweg.solvers.descent.point import OBJECTIVE, Point
from talweg.solvers.driver import Driver

#: A row this much longer or shorter than the median is out of balance. Short needs more evidence,
#: since a product may be small by cancellation.
_TOO_LONG, _TOO_SHORT = 8.0, 1 / 32
_MOST_ROUNDS, _PROBES = 12, 3


def coordinate_scales(point: Point, scales: Array, driver: Driver) -> Array:
    """Better `scales`, for which the rows of scales * Hessian * scales have similar lengths.

    Lengths are estimated by products with random vectors. Only coordinates that are clearly out of
    balance are changed, so a balanced problem takes one round and is spared the estimate's noise.
    Each round halves the logarithm of an imbalance.
    """
    product, size = point.evaluation.hessian_product(OBJECTIVE), len(scales)
    random, smooth = np.random.default_rng(0), np.isfinite(point.full_gradient)
    unbalanced, calm_rounds = np.zeros(size, bool), 0
    for _ in range(_MOST_ROUNDS):
        lengths = np.zeros(size)
        for _ in range(_PROBES):
            draws = random.uniform(-1.0, 1.0, size)
            probe = (draws + np.copysign(0.5, draws)) * smooth
            lengths += abs(scales * product(scales * probe))
        usable = (lengths > 0) & (lengths < np.inf) & smooth
        if not usable.any() or driver.out_of_time():
            break
        imbalance = np.where(usable, lengths / np.median(lengths[usable]), 1.0)
        outliers = (imbalance > _TOO_LONG) | (imbalance < _TOO_SHORT)
        unbalanced |= outliers
        calm_rounds += not outliers.any()
        scales = np.where(unbalanced, scales / np.sqrt(imbalance), scales)
        if calm_rounds == 3 or not unbalanced.any():
            break
    return scales


def is_lopsided(gradient: Array) -> bool:
    """Whether its entries differ so much that the units are worth measuring before any step."""
    sizes = abs(gradient[gradient != 0])
    return bool(len(sizes) and sizes.max() > 1e5 * sizes.min())


def first_length(point: Point, step: Array) -> float:
    """A multiple of `step` to try when nothing is known: the most cautious of three guesses.

    It goes a third as far as the point is from the origin, or as far as uses up the objective,
    or, if one of those says nothing, as far as the curvature allows.
    """
    longest = abs(step).max()
    if not longest > 0:
        return 1.0
    unit = step / longest
    slope = -point.gradient.dot(unit)
    guesses = [abs(point.x).max() / 3, 2 * point.magnitude / slope]
    if not all(guesses):
        guesses.append(slope / abs(unit.dot(point.evaluation.hessian_product(OBJECTIVE)(unit))))
    return float(min((guess for guess in guesses if 0 < guess < np.inf), default=1.0) / longest)
