"""The point on the segment between two fits at which a goal is met."""

import math

import numpy as np

from talweg.arrays import EPSILON
from talweg.forms.trade_off.curve import Fit
from talweg.forms.trade_off.goals import Goal

_MOST_STEPS = 200


def on_chord(goal: Goal, low: Fit, high: Fit) -> Fit:
    """`low` and `high` are on either side of the goal. This makes no pass over the data."""
    # Measured from the nearer end, a tiny budget or level is not the difference of large numbers.
    near, far = sorted((low, high), key=lambda fit: abs(goal.miss(fit)))
    used = np.flatnonzero((near.x != 0) | (far.x != 0))
    penalty, x, step = goal.curve.form.penalty.select(used), near.x[used], (far.x - near.x)[used]
    change = far.u - near.u

    def at(share: float) -> Fit:
        values, u = x + share * step, near.u + share * change
        weight = near.weight + share * (far.weight - near.weight)
        return Fit(weight, values, u, *goal.curve.measure(penalty, values, u))

    # Regula falsi, with the Illinois rule: an end that stays twice has its miss halved.
    shares, misses = [0.0, 1.0], [goal.miss(near), goal.miss(far)]
    share, last_side = math.inf, None
    for _ in range(_MOST_STEPS):
        previous = share
        share = shares[0] + (shares[1] - shares[0]) * misses[0] / (misses[0] - misses[1])
        miss = goal.miss(fit := at(share))
        if miss == 0 or abs(share - previous) <= 4 * EPSILON * share:
            break
        side = int((miss > 0) == (misses[1] > 0))
        if side == last_side:
            misses[1 - side] /= 2
        shares[side], misses[side], last_side = share, miss, side
    whole = np.zeros(len(near.x))
    whole[used] = np.clip(fit.x, penalty.lower, penalty.upper)
    return fit._replace(x=whole)
