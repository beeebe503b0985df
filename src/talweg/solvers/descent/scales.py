"""The units of a problem, read from its curvature, for methods that see only gradients."""

import numpy as np

from talweg.arrays import Array
from talweg.solvers.descent.point import OBJECTIVE, Point
from talweg.solvers.driver import Driver

#: Curvatures within this factor of the median count as equal: the estimate is no better than that.
_ALIKE = 8.0
_MOST_ROUNDS, _PROBES = 10, 2


def coordinate_scales(point: Point, known: Array, driver: Driver) -> Array:
    """Scales s for which the rows of s * Hessian * s have similar lengths, improving on `known`.

    Lengths are estimated by products with random vectors. Each round halves the logarithm of
    the imbalance, so a problem that is already balanced takes only one.
    """
    product = point.evaluation.hessian_product(OBJECTIVE)
    random, scales = np.random.default_rng(0), known
    for _ in range(_MOST_ROUNDS):
        lengths = np.zeros(len(scales))
        for _ in range(_PROBES):
            probe = random.uniform(0.5, 1.5, len(scales)) * random.choice([-1.0, 1.0], len(scales))
            if point.pinned is not None:
                probe[point.pinned] = 0.0
            lengths += abs(scales * product(scales * probe))
        usable = (lengths > 0) & (lengths < np.inf)
        if point.pinned is not None:
            usable &= ~point.pinned
        if not usable.any() or driver.out_of_time():
            break
        imbalance = np.where(usable, lengths / np.median(lengths[usable]), 1.0)
        excess = imbalance / np.clip(imbalance, 1 / _ALIKE, _ALIKE)
        scales = scales / np.sqrt(np.where(excess == 1, 1.0, excess * np.sqrt(imbalance / excess)))
        if 0.25 < excess.min() and excess.max() < 4:
            break
    return scales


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
