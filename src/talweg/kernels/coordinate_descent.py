"""Coordinate descent on the columns themselves, for supports too large for a Gram matrix."""

import math

from numpy import uint64

from talweg.arrays import Array
from talweg.kernels import kernel


@kernel
def sweep(
    starts: Array,
    rows: Array,
    data: Array,
    weights: Array,
    moments: Array,
    total_weight: float,
    gradient: Array,
    terms: Array,
    l1_factor: float,
    l2_factor: float,
    visit: Array,
    x: Array,
    response: Array,
    response_sum: float,
) -> tuple[float, float]:
    """Update each coordinate in `visit` once. Returns the progress and the new `response_sum`.

    The columns are CSC, or dense when `rows` is empty, and count as centred on `moments[0]`, with
    curvatures `moments[1]`. `gradient` belongs to the model's anchor, and `response` is
    weights * (columns @ (x - anchor)).
    """
    dense, uniform = len(rows) == 0, len(weights) == 1
    progress = 0.0
    for signed in visit:
        j = uint64(signed)
        start, stop = uint64(starts[j]), uint64(starts[j + uint64(1)])
        slope = 0.0
        if dense:
            for k in range(stop - start):
                slope += data[start + k] * response[k]
        else:
            for k in range(start, stop):
                slope += data[k] * response[uint64(rows[k])]
        l1, curvature = l1_factor * terms[0, j], moments[1, j] + l2_factor * terms[1, j]
        pull = moments[1, j] * x[j] - gradient[j]
        if moments[1, j] > 0.0:
            pull -= slope - moments[0, j] * response_sum
        target = 0.0
        if abs(pull) > l1 * (1 + 1e-12 * (x[j] == 0.0)):
            target = (pull - math.copysign(l1, pull)) / curvature
        elif l1 == 0.0 and curvature == 0.0:
            target = x[j]
        target = min(max(target, terms[2, j]), terms[3, j])
        if target == x[j] or not abs(target) < math.inf:
            continue
        progress += curvature * (target - x[j]) ** 2
        change = target - x[j]
        x[j] = target
        response_sum += change * moments[0, j] * total_weight
        if uniform:
            change *= weights[0]
        if dense:
            for k in range(stop - start):
                response[k] += change * data[start + k] * (1.0 if uniform else weights[k])
        else:
            for k in range(start, stop):
                row = uint64(rows[k])
                response[row] += change * data[k] * (1.0 if uniform else weights[row])
    return progress, response_sum
