"""The row-by-row arithmetic of an interior-point step, for a dual variable in a box.

`room` holds each dual's distance to its lower end, then to its upper end, and `slack` the matching
negative and positive parts of the row. An end that is infinite has a slack of zero.
"""

import math

from numpy import uint64

from talweg.arrays import Array
from talweg.kernels import kernel


@kernel
def slack_steps(
    room: Array, slack: Array, target: Array, dual_step: Array, out: Array
) -> tuple[float, float, float]:
    """Newton's step of the slacks towards room * slack = target.

    Returns the terms that it adds to the sum of those products: the one in the slacks' step
    length, the one in the duals', and the one in both.
    """
    in_primal = in_dual = in_both = 0.0
    for side in range(2):
        sign = 1.0 - 2.0 * side
        for i in range(uint64(len(dual_step))):
            move, own, space = sign * dual_step[i], slack[side, i], room[side, i]
            step = (target[side, i] - own * move) / space - own
            out[side, i] = step
            in_primal += step * (space if space < math.inf else 0.0)
            in_dual += own * move
            in_both += step * move
    return in_primal, in_dual, in_both


@kernel
def longest_steps(
    room: Array, slack: Array, dual_step: Array, slack_step: Array
) -> tuple[float, float]:
    """The step lengths at which the first slack, and the first room, reach zero."""
    primal = dual = 1e300
    for side in range(2):
        sign = 1.0 - 2.0 * side
        for i in range(uint64(len(dual_step))):
            if slack[side, i] + primal * slack_step[side, i] < 0.0:
                primal = -slack[side, i] / slack_step[side, i]
            if room[side, i] + dual * sign * dual_step[i] < 0.0:
                dual = -sign * room[side, i] / dual_step[i]
    return primal, dual


@kernel
def correct(
    room: Array,
    dual_step: Array,
    slack_step: Array,
    centre: float,
    u: Array,
    target: Array,
    shifted: Array,
) -> None:
    """Mehrotra's `target` for the products after a predictor step, and `u` as that shifts it."""
    for i in range(uint64(len(u))):
        below = centre - dual_step[i] * slack_step[0, i]
        above = centre + dual_step[i] * slack_step[1, i]
        target[0, i], target[1, i] = below, above
        shifted[i] = u[i] + below / room[0, i] - above / room[1, i]


@kernel
def advance(
    room: Array,
    slack: Array,
    dual_step: Array,
    slack_step: Array,
    primal: float,
    dual: float,
    resistance: Array,
) -> float:
    """Take the step, and set `resistance` to the sum of slack / room. Returns sum(room * slack)."""
    total = 0.0
    for i in range(uint64(len(dual_step))):
        below, above = room[0, i] + dual * dual_step[i], room[1, i] - dual * dual_step[i]
        negative = slack[0, i] + primal * slack_step[0, i]
        positive = slack[1, i] + primal * slack_step[1, i]
        room[0, i], room[1, i], slack[0, i], slack[1, i] = below, above, negative, positive
        resistance[i] = negative / below + positive / above
        total += negative * (below if below < math.inf else 0.0)
        total += positive * (above if above < math.inf else 0.0)
    return total
