"""Minimise a quadratic, given by its Gram matrix, plus an elastic net inside a box.

Coordinate descent finds which coordinates move; Newton's method then solves for them exactly. Its
Cholesky factor R (upper, R'R = Hessian on `order[:count]`) is updated as coordinates enter and
leave, and is kept between calls.
"""

import math

from numpy import uint64

from talweg.arrays import Array
from talweg.kernels import helper, kernel

CONVERGED, PAUSED, NEEDS_FACTOR = 0, 1, 2
#: Added to the diagonal, relatively. Along dependent columns the step becomes long instead of
#: infinite, and ends at the first kink, which drops one of them.
DAMPING = 1e-12
#: Multiplications between returns to Python, which handles Ctrl-C and time limits.
_WORK_PER_CALL = 2e8
#: From this many moving coordinates, LAPACK factors faster than updates can.
_LAPACK_SIZE = 160
#: Newton steps without a new low in progress, after which only rounding is left to chase.
_PATIENCE = 40


@helper
def _add_row(target: Array, scale: float, matrix: Array, row: int, start: int, stop: int) -> None:
    for i in range(uint64(start), uint64(stop)):
        target[i] += scale * matrix[uint64(row), i]


@helper
def _dot_row(vector: Array, matrix: Array, row: int, length: int) -> float:
    total = 0.0
    for i in range(uint64(length)):
        total += vector[i] * matrix[uint64(row), i]
    return total


@helper
def _solve_transposed(factor: Array, count: int, vector: Array) -> None:
    for i in range(count):
        vector[i] /= factor[i, i]
        _add_row(vector, -vector[i], factor, i, i + 1, count)


@helper
def _remove(factor: Array, order: Array, count: int, position: int) -> None:
    """Delete one column of the factor, and rotate it back to triangular."""
    last = uint64(count - 1)
    one = uint64(1)
    for row in range(uint64(count)):
        for i in range(row - one if row > uint64(position) else uint64(position), last):
            factor[row, i] = factor[row, i + one]
    for row in range(uint64(position), last):
        order[row] = order[row + one]
        above, below = factor[row, row], factor[row + one, row]
        length = math.sqrt(above * above + below * below)
        cosine, sine = above / length, below / length
        for i in range(row, last):
            above, below = factor[row, i], factor[row + one, i]
            factor[row, i] = cosine * above + sine * below
            factor[row + one, i] = cosine * below - sine * above


@kernel
def minimise(
    gram: Array,
    gradient: Array,
    x: Array,
    terms: Array,
    l1_factor: float,
    l2_factor: float,
    factor: Array,
    order: Array,
    factored: Array,
    scratch: Array,
    count: int,
    descent_work: float,
    threshold: float,
    reduction: float,
) -> tuple[int, int, float, float]:
    """Improve `x`, keeping `gradient` in step; return a state and the three values to resume with.

    The rows of `terms` are l1, l2, lower and upper. `factored` flags `order[:count]`. It stops when
    a sweep's progress (the sum of curvature * step**2) is under `threshold`, or under `reduction`
    times the first sweep's.
    """
    size = len(x)
    step, residual, origin, l1, l2 = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    lower, upper = terms[2], terms[3]
    for j in range(size):
        l1[j], l2[j] = l1_factor * terms[0, j], l2_factor * terms[1, j]
        origin[j], residual[j] = x[j], gradient[j]
    work = 0.0
    lowest = math.inf
    run = 0.0
    patience = _PATIENCE
    after_newton = False
    # A factor left by the last call predicts better than a sweep, which would let too many enter.
    predicting = count > 0 and descent_work == 0.0
    while True:
        progress = 0.0
        entering = moving = flips = 0
        for j in range(size):
            curvature = gram[j, j] + l2[j]
            pull = gram[j, j] * x[j] - gradient[j]
            target = 0.0
            if abs(pull) > l1[j] * (1 + DAMPING * (x[j] == 0.0)):
                target = (pull - math.copysign(l1[j], pull)) / curvature
            elif l1[j] == 0.0 and curvature == 0.0:
                target = x[j]
            target = min(max(target, lower[j]), upper[j])
            change = target - x[j]
            if change != 0.0 and abs(target) < math.inf:
                progress += curvature * change * change
                if not (predicting or (after_newton and factored[j])):
                    flips += (target == 0.0) != (origin[j] == 0.0)
                    x[j] = target
                    _add_row(gradient, change, gram, j, 0, size)
                    descent_work += size
            if lower[j] < x[j] < upper[j] and (x[j] != 0.0 or l1[j] == 0.0) and curvature > 0.0:
                moving += 1
                entering += not factored[j]
        work += size * (8.0 + moving)
        threshold = max(threshold, reduction * progress)
        reduction = 0.0
        changes = 2 * entering + count - moving
        if after_newton:
            patience -= 1 if changes else _PATIENCE // 2
            if progress < lowest / 2:
                lowest, patience = progress, _PATIENCE
        if not progress > threshold or patience <= 0:
            return CONVERGED, count, 0.0, threshold

        if work > _WORK_PER_CALL:
            return PAUSED, count, descent_work, threshold

        # Descend until that has cost as much as the Newton step would. Each coordinate that is
        # still flipping between zero and not stands for several that Newton's method must drop.
        refactor = moving >= _LAPACK_SIZE and changes > moving / 4
        cost = moving * moving * ((moving / 12 if refactor else changes / 4) + 12 * flips)
        descend = descent_work < cost and (refactor or not (predicting or after_newton))
        predicting = after_newton = False
        run = run + 1 if descend else 0.0
        if descend:
            # Momentum between sweeps takes the square root of their number. It starts afresh
            # where it would undo more than the sweep gained.
            momentum, rise = (run - 1) / (run + 5), 0.0
            for j in range(size):
                change = momentum * (x[j] - origin[j])
                slope = gradient[j] + momentum * (gradient[j] - residual[j]) / 2
                rise += change * (slope + l2[j] * (x[j] + change / 2))
                rise += l1[j] * (abs(x[j] + change) - abs(x[j]))
            if rise > progress / 2:
                momentum = run = 0.0
            for j in range(size):
                x[j], origin[j] = x[j] + momentum * (x[j] - origin[j]), x[j]
                gradient[j], residual[j] = (
                    gradient[j] + momentum * (gradient[j] - residual[j]),
                    gradient[j],
                )
            continue
        if refactor or moving > len(factor):
            return NEEDS_FACTOR, count, 0.0, threshold
        descent_work = 0.0

        for position in range(count - 1, -1, -1):
            j = order[position]
            if not (lower[j] < x[j] < upper[j] and (x[j] != 0.0 or l1[j] == 0.0)):
                _remove(factor, order, count, position)
                factored[j] = False
                count -= 1
        for j in range(size):
            curvature = gram[j, j] + l2[j]
            inside = lower[j] < x[j] < upper[j] and (x[j] != 0.0 or l1[j] == 0.0)
            if inside and curvature > 0.0 and not factored[j]:
                for i in range(count):
                    step[i] = gram[j, order[i]]
                _solve_transposed(factor, count, step)
                pivot = curvature
                for i in range(count):
                    factor[i, count] = step[i]
                    pivot -= step[i] * step[i]
                factor[count, count] = math.sqrt(max(pivot, 0.0) + DAMPING * curvature)
                order[count] = j
                factored[j] = True
                count += 1
            origin[j] = x[j]
            residual[j] = gradient[j] + l2[j] * x[j] + math.copysign(l1[j], x[j])

        # Walk towards the Newton point. A coordinate that meets a kink stops there and leaves.
        remaining = 1.0
        while not after_newton:
            for i in range(count):
                step[i] = -remaining * residual[order[i]]
            _solve_transposed(factor, count, step)
            for i in range(count - 1, -1, -1):
                total = step[i]
                for k in range(uint64(i + 1), uint64(count)):
                    total -= factor[uint64(i), k] * step[k]
                step[i] = total / factor[i, i]
            length, blocker, kink = 1.0, -1, 0.0
            for i in range(count):
                j = order[i]
                end = upper[j] if step[i] > 0.0 else lower[j]
                if l1[j] > 0.0 and origin[j] * step[i] < 0.0 and abs(x[j]) <= abs(end - x[j]):
                    end = 0.0
                if abs(end - x[j]) < length * abs(step[i]):
                    length, blocker, kink = abs((end - x[j]) / step[i]), i, end
            for i in range(count):
                j = order[i]
                x[j] = min(max(x[j] + length * step[i], lower[j]), upper[j])
            work += 2.0 * count * count
            after_newton = blocker < 0 or work > 4 * _WORK_PER_CALL
            if blocker >= 0:
                x[order[blocker]] = kink
                factored[order[blocker]] = False
                _remove(factor, order, count, blocker)
                count -= 1
                remaining *= 1.0 - length
        for j in range(size):
            if x[j] != origin[j]:
                _add_row(gradient, x[j] - origin[j], gram, j, 0, size)
                origin[j] = x[j]


@kernel
def follow_path(
    columns: Array,
    rows: Array,
    saturation: float,
    terms: Array,
    factors: Array,
    threshold: float,
    solutions: Array,
    first: int,
    gram: Array,
    factor: Array,
    order: Array,
    factored: Array,
    scratch: Array,
    work: Array,
) -> int:
    """Fill `solutions[first:]` by full Newton steps, each row from those before; return how far.

    On small data a step takes less time than Python needs to start one, so this runs the easy
    stretches of a path, and stops where a step would need a line search. The loss's slope is
    exp(u) / (1 + saturation * exp(u)); `rows` holds its weights, scale, offset and target, and
    `factors` the L1 and L2 factors. `columns` has one row for each coordinate.
    """
    size, count = columns.shape
    u, slopes, curvatures, trial, weighted = work[0], work[1], work[2], work[3], work[4]
    gradient = scratch[5]
    for row in range(first, len(solutions)):
        x = solutions[row]
        share = factors[2, row]
        for j in range(size):
            last = solutions[row - 1, j]
            guess = last + share * (last - solutions[max(row - 2, 0), j])
            x[j] = min(max(guess if guess * last > 0.0 else 0.0, terms[2, j]), terms[3, j])
        for steps in range(_PATIENCE):
            for i in range(uint64(count)):
                trial[i] = 0.0
            for j in range(size):
                if x[j] != 0.0:
                    _add_row(trial, x[j], columns, j, 0, count)
            decrement = remaining = 0.0
            for i in range(uint64(count)):
                argument = rows[1, i] * trial[i] + rows[2, i]
                growth = math.exp(argument)
                complement = 1.0 / (1.0 + saturation * growth)
                change, slope = argument - u[i], growth * complement
                decrement += rows[0, i] * curvatures[i] * change * change
                error = slope - slopes[i] - curvatures[i] * change
                remaining += rows[0, i] * error * error / curvatures[i]
                u[i], slopes[i], curvatures[i] = argument, slope, slope * complement
                trial[i] = rows[0, i] * rows[1, i] * (slope - rows[3, i])
            if steps and not (remaining <= decrement / 8 or remaining <= threshold):
                return row

            # Only the coordinates that move, or nearly do, get their rows of the Gram matrix.
            active = joining = 0
            for j in range(size):
                gradient[j] = terms[4, j] + _dot_row(trial, columns, j, count)
                pull = max(gradient[j] * (terms[2, j] < 0.0), -gradient[j] * (terms[3, j] > 0.0))
                l1 = factors[0, row] * terms[0, j]
                factored[j], gram[j, j] = False, 0.0
                if x[j] != 0.0 or pull > 0.98 * l1:
                    joining += x[j] == 0.0 and pull > l1 * (1 + 1e-9)
                    order[active] = j
                    active += 1
                else:
                    gradient[j] = 0.0
            if steps and remaining <= threshold and not joining:
                break
            if steps == _PATIENCE - 1:
                return row
            for a in range(active):
                j = order[a]
                for i in range(uint64(count)):
                    weighted[i] = rows[0, i] * rows[1, i] ** 2 * curvatures[i] * columns[j, i]
                for k in range(uint64(size)):
                    gram[j, k] = 0.0
                for b in range(a + 1):
                    gram[j, order[b]] = gram[order[b], j] = _dot_row(
                        weighted, columns, order[b], count
                    )
            l1, l2 = factors[0, row], factors[1, row]
            minimise(
                gram,
                gradient,
                x,
                terms,
                l1,
                l2,
                factor,
                order,
                factored,
                scratch,
                active - active,  # A literal zero would compile `minimise` a second time.
                0.0,
                threshold / 4,
                0.0,
            )
    return len(solutions)
