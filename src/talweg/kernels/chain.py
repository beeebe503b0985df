"""Total variation on a chain: exact solutions, and their duality gap.

Minimise the sum of weights * (x + offset)**2 / 2 + l1 * |x|, and of edges * |diff(x)|, between
bounds. The dual of edge i is the sum of the gradients up to sample i. In `follow_string` and
`plain_gap`, `weights` and `edges` may hold one number for all.
"""

import math

import numpy as np
from numpy import uint64

from talweg.arrays import EPSILON, Array
from talweg.kernels import exact_kernel

#: The string may read each sample this many times on average.
_MOST_VISITS = 4
#: A jump under this share of the values beside it is rounding error.
_TIE = 2 * EPSILON


@exact_kernel
def follow_string(offset: Array, weights: Array, edges: Array, x: Array) -> bool:
    """Pull a string taut, a segment at a time; for positive weights, no L1 term and no bounds.

    It needs no memory, but looks ahead again after each knot. False if that proves too costly.
    """
    zero, one, last = uint64(0), uint64(1), uint64(len(x) - 1)
    by_weight, by_edge = uint64(len(weights) > 1), uint64(len(edges) > 1)
    start, dual, level, visits = zero, 0.0, math.nan, 0
    while start <= last:
        origin, mass, total = offset[start], 0.0, -dual
        floor, ceiling, at_floor, at_ceiling = -math.inf, math.inf, start, start
        i = start
        while True:
            weight, edge = weights[i * by_weight], edges[i * by_edge] if i < last else 0.0
            mass += weight
            total += weight * (origin - offset[i])
            share = 1.0 / mass
            low, high = (total - edge) * share, (total + edge) * share
            if (low > ceiling) | (high < floor) | (i == last):
                break
            at_floor = i if low >= floor else at_floor
            at_ceiling = i if high <= ceiling else at_ceiling
            floor = low if low > floor else floor
            ceiling = high if high < ceiling else ceiling
            i += one
        rises, falls = low > ceiling, high < floor
        end = at_ceiling if rises else at_floor if falls else last
        value = (ceiling if rises else floor if falls else low) - origin
        if not (abs(value - level) <= _TIE * abs(value) or (value - level) * dual < 0.0):
            level = value
        for j in range(start, end + one):
            x[j] = level
        visits += int(i - start)
        if visits > _MOST_VISITS * int(end) + len(x) // 16 + 4096:
            return False
        if end < last:
            dual = edges[end * by_edge] if rises else -edges[end * by_edge]
        start = end + one
    return True


@exact_kernel
def plain_gap(offset: Array, weights: Array, edges: Array, x: Array) -> tuple[float, float, float]:
    """For the models of `follow_string`: the objective, the gap and the size of their terms."""
    one, last = uint64(1), uint64(len(x) - 1)
    by_weight, by_edge = uint64(len(weights) > 1), uint64(len(edges) > 1)
    loss = variation = gap = terms = dual = 0.0
    for i in range(last + one):
        weight, miss = weights[i * by_weight], x[i] + offset[i]
        edge, jump = (edges[i * by_edge], x[i + one] - x[i]) if i < last else (0.0, 0.0)
        gradient = weight * miss
        loss += gradient * miss
        terms += abs(gradient * x[i])
        dual += gradient
        if (jump != 0.0) | (abs(dual) > edge):
            held = math.copysign(edge, jump if jump != 0.0 else dual)
            gap += (dual - held) ** 2 / weight
            variation += edge * abs(jump)
            terms += edge * abs(x[i]) * (jump != 0.0)
            dual = held
    return loss / 2 + variation, gap / 2, terms


@exact_kernel
def pass_messages(
    offset: Array, weights: Array, l1: Array, lower: Array, upper: Array, edges: Array, x: Array
) -> None:
    """Johnson's dynamic programme, in linear time. Bounds are finite; `edges` ends with zero.

    The derivative of the least cost so far is piecewise linear. Its knots lie in a two-ended queue,
    each with its change of slope and of intercept, but for the jump that L1 terms make at zero.
    Each sample adds two knots, and each knot is removed at most once.
    """
    count = len(x)
    knots, highs = np.empty((2 * count + 1, 3)), np.empty(count)
    head, tail = count, count
    left_slope = left = right_slope = right = jump = 0.0
    for i in range(count):
        weight, edge = weights[i], edges[i]
        left_slope, left = left_slope + weight, left + weight * offset[i] - l1[i]
        right_slope, right = right_slope + weight, right + weight * offset[i] + l1[i]
        jump += 2 * l1[i]

        reached = -math.inf
        while True:  # From the left, to where the derivative is -edge.
            at = knots[head, 0] if head < tail else math.inf
            at_zero = jump > 0.0 and at >= 0.0
            at = 0.0 if at_zero else at
            if at > upper[i] or at == math.inf:
                break
            if at > lower[i] and left_slope * at + left >= -edge:
                break
            if at_zero:
                left, jump = left + jump, 0.0
            else:
                left_slope, left, head = (
                    left_slope + knots[head, 1],
                    left + knots[head, 2],
                    head + 1,
                )
            reached = at
        flat = -math.inf if left >= -edge else math.inf
        low = min(max((-edge - left) / left_slope if left_slope > 0.0 else flat, reached), at)
        low = min(max(low, lower[i]), upper[i])

        reached = math.inf
        while True:  # From the right, to where it is edge.
            at = knots[tail - 1, 0] if head < tail else -math.inf
            at_zero = jump > 0.0 and at <= 0.0
            at = 0.0 if at_zero else at
            if at == -math.inf or (at < upper[i] and right_slope * at + right <= edge):
                break
            if at_zero:
                right, jump = right - jump, 0.0
            else:
                tail -= 1
                right_slope, right = right_slope - knots[tail, 1], right - knots[tail, 2]
            reached = at
        if head == tail and jump == 0.0:  # Both ends are on one piece.
            right_slope, right = left_slope, left
        flat = math.inf if right <= edge else -math.inf
        high = max(min((edge - right) / right_slope if right_slope > 0.0 else flat, reached), at)
        high = max(min(high, upper[i]), low)

        if low == high:  # All that is left is one jump, from -edge to edge.
            tail, jump = head, 0.0
            left_slope = left = right_slope = right = 0.0
        head, tail = head - 1, tail + 1
        knots[head, 0], knots[head, 1], knots[head, 2] = low, left_slope, left + edge
        knots[tail - 1, 0], knots[tail - 1, 1], knots[tail - 1, 2] = (
            high,
            -right_slope,
            edge - right,
        )
        left_slope, left, right_slope, right = 0.0, -edge, 0.0, edge
        x[i], highs[i] = low, high

    level = 0.0
    for i in range(count - 1, -1, -1):
        level = x[i] = min(max(level, x[i]), highs[i])


@exact_kernel
def chain_duals(least: Array, most: Array, edges: Array, x: Array) -> Array:
    """Duals that suit x, if any do, given the range of each sample's subgradients."""
    count = len(x)
    duals, highs = np.empty(count), np.empty(count)
    low = high = 0.0
    for i in range(count):
        jump = x[i + 1] - x[i] if i + 1 < count else 0.0
        floor, ceiling = edges[i] if jump > 0 else -edges[i], -edges[i] if jump < 0 else edges[i]
        low = duals[i] = min(max(low + least[i], floor), ceiling)
        high = highs[i] = min(max(high + most[i], floor), ceiling)
    for i in range(count - 1, 0, -1):
        wanted = duals[i] - min(max(0.0, least[i]), most[i])
        duals[i - 1] = min(max(wanted, duals[i - 1]), highs[i - 1])
    return duals


@exact_kernel
def summarise_blocks(offset: Array, weights: Array, edges: Array, length: int, out: Array) -> None:
    """For each whole block: its weight, its mean offset, and the room that its edges leave.

    If x is level in a block, the duals inside stray from the line between those at its ends by
    amounts that do not depend on the level. The room is the least of edge - |stray|.
    """
    by_weight, by_edge = uint64(len(weights) > 1), uint64(len(edges) > 1)
    for block in range(uint64(out.shape[1])):
        first, end = block * uint64(length), (block + uint64(1)) * uint64(length)
        origin, mass, total = offset[first], 0.0, 0.0
        for i in range(first, end):
            mass += weights[i * by_weight]
            total += weights[i * by_weight] * (offset[i] - origin)
        mean, stray, room = origin + total / mass, 0.0, math.inf
        for i in range(first, end - uint64(1)):
            stray += weights[i * by_weight] * (offset[i] - mean)
            spare = edges[i * by_edge] - abs(stray)
            room = spare if spare < room else room
        out[0, block], out[1, block], out[2, block] = mass, mean, room
