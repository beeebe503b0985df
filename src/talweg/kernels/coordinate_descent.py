"""Coordinate descent on the columns themselves, for supports too large for a Gram matrix."""

import math

from numpy import uint64

from talweg.arrays import Array
from talweg.kernels import helper, kernel

#: Sweeps within one group, which cost little beside reading its columns.
_INNER_SWEEPS = 4


@helper
def _dot(places: Array, rows: Array, data: Array, weights: Array, j: int, vector: Array) -> float:
    start, stop = uint64(places[0, j]), uint64(places[1, j])
    first, means, total = uint64(places[2, j]), uint64(places[3, j]), 0.0
    if means:
        for k in range(stop - start):
            i = uint64(rows[start + k]) if len(rows) else k
            total += data[start + k] * (vector[first + i] - weights[first + i] * vector[means + i])
    elif len(rows):
        for k in range(start, stop):
            total += data[k] * vector[first + uint64(rows[k])]
    else:
        for k in range(stop - start):
            total += data[start + k] * vector[first + k]
    return total


@helper
def _add(
    places: Array, rows: Array, data: Array, weights: Array, j: int, scale: float, vector: Array
) -> None:
    start, stop, uniform = uint64(places[0, j]), uint64(places[1, j]), len(weights) == 1
    first = own = uint64(places[2, j])
    if uniform:
        scale *= weights[0]
    for _ in range(2 if places[3, j] else 1):  # The second time, to the means, by their shares.
        if len(rows):
            for k in range(start, stop):
                i = uint64(rows[k])
                vector[first + i] += scale * data[k] * (1.0 if uniform else weights[own + i])
        else:
            for k in range(stop - start):
                vector[first + k] += (
                    scale * data[start + k] * (1.0 if uniform else weights[own + k])
                )
        first = uint64(places[3, j])
        own += first


@helper
def _best(x: float, pull: float, curvature: float, l1: float, lower: float, upper: float) -> float:
    """The minimiser of curvature * t**2 / 2 - pull * t + l1 * |t|, or `x` if there is none."""
    target = 0.0
    if abs(pull) > l1 * (1 + 1e-12 * (x == 0.0)):
        target = (pull - math.copysign(l1, pull)) / curvature
    elif l1 == 0.0 and curvature == 0.0:
        target = x
    target = min(max(target, lower), upper)
    return target if abs(target) < math.inf else x


@kernel
def sweep(
    places: Array,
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

    The columns are a `Layout`'s, dense when `rows` is empty. They are centred on `moments[0]`, with
    curvatures `moments[1]`. `gradient` belongs to the model's anchor, and `response` is
    weights * (columns @ (x - anchor)).
    """
    progress = 0.0
    for j in visit:
        curvature = moments[1, j] + l2_factor * terms[1, j]
        pull = moments[1, j] * x[j] - gradient[j]
        if moments[1, j] > 0.0:
            pull -= _dot(places, rows, data, weights, j, response) - moments[0, j] * response_sum
        target = _best(x[j], pull, curvature, l1_factor * terms[0, j], terms[2, j], terms[3, j])
        change = target - x[j]
        if change != 0.0:
            x[j] = target
            progress += curvature * change * change
            response_sum += change * moments[0, j] * total_weight
            _add(places, rows, data, weights, j, change, response)
    return progress, response_sum


@kernel
def sweep_down(columns: Array, residual: Array, terms: Array, x: Array, halvings: int) -> None:
    """From zero, sweep once at each halving of the L1 weights, then a few times at their own.

    The loss is |residual - x @ columns|**2 / 2.
    Unlike `sweep` it knows only a plain array and no bounds, so a first fit compiles little more.
    """
    factor = 2.0**halvings
    for turn in range(halvings + 4):
        for j in range(uint64(len(x))):
            if halvings < turn < halvings + 3 and x[j] == 0.0:
                continue
            pull = square = 0.0
            for i in range(uint64(len(residual))):
                pull += columns[j, i] * residual[i]
                square += columns[j, i] * columns[j, i]
            pull += square * x[j]
            excess, change = abs(pull) - factor * terms[0, j], -x[j]
            if excess > 0.0:
                change += math.copysign(excess, pull) / (square + terms[1, j])
            if change != 0.0:
                x[j] += change
                for i in range(uint64(len(residual))):
                    residual[i] -= change * columns[j, i]
        if turn < halvings:
            factor /= 2


@kernel
def fill_group_grams(
    places: Array,
    rows: Array,
    data: Array,
    weights: Array,
    moments: Array,
    total_weight: float,
    groups: Array,
    grams: Array,
    work: Array,
) -> None:
    """Each group's centred Gram matrix, end to end. `work` is a response of zero.

    The rows of `groups` are each group's first coordinate, and its Gram matrix's first entry.
    """
    for group in range(groups.shape[1] - 1):
        first, size = groups[0, group], groups[0, group + 1] - groups[0, group]
        gram = grams[groups[1, group] :]
        for a in range(size):
            j = first + a
            gram[a * size + a] = moments[1, j]
            if a == 0:
                continue
            _add(places, rows, data, weights, j, 1.0, work)
            for b in range(a):
                product = _dot(places, rows, data, weights, first + b, work)
                product -= total_weight * moments[0, j] * moments[0, first + b]
                # Far from the origin that cancels; no true product can exceed this.
                limit = math.sqrt(moments[1, j] * moments[1, first + b])
                gram[a * size + b] = gram[b * size + a] = min(max(product, -limit), limit)
            if len(rows):
                for i in rows[places[0, j] : places[1, j]]:
                    work[places[2, j] + i] = work[places[3, j] + i] = 0.0
            else:
                for first_row in places[2, j], places[3, j]:
                    work[first_row : first_row + places[1, j] - places[0, j]] = 0.0


@kernel
def group_predictions(
    places: Array, rows: Array, data: Array, one: Array, x: Array, ends: Array, out: Array
) -> None:
    """Add to each row of `out` the predictions of the coordinates between a pair of `ends`."""
    for group in range(len(out)):
        for j in range(ends[0, group], ends[1, group]):
            _add(places, rows, data, one, j, x[j], out[group])


@kernel
def sweep_groups(
    places: Array,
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
    groups: Array,
    grams: Array,
    scratch: Array,
) -> tuple[float, float]:
    """As `sweep`, a group at a time.

    Within a group, coordinate descent treats its length as the ridge that touches it from above,
    and an exact search along the ray from zero follows. Neither depends on the columns' units.
    """
    pull, new, image = scratch[0], scratch[1], scratch[2]
    progress = 0.0
    for group in visit:
        first, size = groups[0, group], groups[0, group + 1] - groups[0, group]
        gram, weight = grams[groups[1, group] :], l1_factor * terms[5, first]
        length = excess = 0.0
        for a in range(size):
            j = first + a
            image[a] = 0.0
            for b in range(size):
                image[a] += gram[a * size + b] * x[first + b]
            pull[a], new[a] = image[a] - gradient[j], x[j]
            if moments[1, j] > 0.0:
                pull[a] -= (
                    _dot(places, rows, data, weights, j, response) - moments[0, j] * response_sum
                )
            length += x[j] * x[j]
            excess += (
                _best(0.0, pull[a], 1.0, l1_factor * terms[0, j], terms[2, j], terms[3, j]) ** 2
            )
        stays_zero = weight > 0.0 and math.sqrt(excess) <= weight * (1 + 1e-12)
        for _ in range(0 if stays_zero else _INNER_SWEEPS if size > 1 else 2):
            # From zero, the first pass only points the ray along the pull.
            fresh = weight > 0.0 and length == 0.0
            ridge = 0.0 if weight == 0.0 or fresh else weight / math.sqrt(length)
            for a in range(size):
                j = first + a
                own = gram[a * size + a]
                curvature = 1.0 if fresh else own + l2_factor * terms[1, j] + ridge
                force = pull[a] if fresh else pull[a] - image[a] + own * new[a]
                l1 = l1_factor * terms[0, j]
                target = _best(new[a], force, curvature, l1, terms[2, j], terms[3, j])
                for b in range(size):
                    image[b] += (target - new[a]) * gram[a * size + b]
                new[a] = target
            if weight == 0.0:
                break
            length = gain = bend = 0.0
            for a in range(size):
                j = first + a
                length += new[a] * new[a]
                gain += pull[a] * new[a] - l1_factor * terms[0, j] * abs(new[a])
                bend += new[a] * (image[a] + l2_factor * terms[1, j] * new[a])
            gain -= weight * math.sqrt(length)
            stretch = gain / bend if gain > 0.0 and bend > 0.0 else 0.0
            for a in range(size):
                new[a], image[a] = stretch * new[a], stretch * image[a]
            length *= stretch * stretch
        for a in range(size):
            j = first + a
            target = 0.0 if stays_zero else new[a]
            change = target - x[j]
            if change != 0.0:
                x[j] = target
                progress += (moments[1, j] + l2_factor * terms[1, j]) * change * change
                response_sum += change * moments[0, j] * total_weight
                _add(places, rows, data, weights, j, change, response)
    return progress, response_sum
