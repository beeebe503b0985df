"""Proximal steps on batches of rows: SGD, Adam, SVRG and SAGA.

The data is flat. It is dense if `columns` is None, and otherwise compressed by rows. Each output
has a run of slots in `table`: one for each column, then one for an intercept. A step on sparse rows
visits only the slots that they touch, and makes up for that by the factor `BOOST` on everything
that does not come from the rows (Pedregosa, Leblond and Lacoste-Julien, 2017).
"""

import math
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.kernels import helper, kernel

#: The columns of `table`. `DRIFT` is the part of the gradient that needs no row.
VALUE, CENTRE, GRADIENT, STAMP, DRIFT, STEP, BOOST, L1, L2, LOWER, UPPER, GROUP = range(12)
#: The columns of `terms`. A row's slope is WEIGHT * (f(SCALE * prediction + OFFSET) - TARGET), less
#: `MEMORY` and within `LIMIT`. The share `CHANCE` of it goes to `DRIFT`, if the memory is renewed.
WEIGHT, SCALE, OFFSET, TARGET, MEMORY, CHANCE, LIMIT = range(7)
#: The kinds of f: a clipped line, exp(u) / (1 + s * exp(u)), the softmax, and its linearisation.
RAMP, ODDS, SOFTMAX, CONTRAST = range(4)

_index = np.uint64


@helper
def _span(starts: Any, row: int, width: int) -> tuple[Any, Any]:
    if starts is None:
        return _index(row * width), _index(width)
    return _index(starts[row]), _index(starts[row + 1] - starts[row])


@helper
def _column(columns: Any, first: Any, entry: Any) -> Any:
    if columns is None:
        return entry
    return _index(columns[first + entry])


@kernel
def column_sums(
    data: Array, starts: Any, columns: Any, weights: Array, centre: Array, out: Array
) -> None:
    """Over the stored entries: the weighted sums of the powers 0, 1 and 2 of entry - centre."""
    mass, sums, squares = out[0], out[1], out[2]
    for row in range(len(weights)):
        first, length = _span(starts, row, len(centre))
        weight = weights[row]
        for entry in range(length):
            j = _column(columns, first, entry)
            deviation = data[first + entry] - centre[j]
            mass[j] += weight
            sums[j] += weight * deviation
            squares[j] += weight * deviation * deviation


@kernel
def row_lengths(
    data: Array, starts: Any, columns: Any, metric: Array, centre: Array, out: Array
) -> None:
    """Each centred row's squared length in a diagonal metric."""
    for row in range(len(out)):
        first, length = _span(starts, row, len(centre))
        total = 0.0
        for entry in range(length):
            j = _column(columns, first, entry)
            deviation = data[first + entry] - centre[j]
            total += deviation * deviation * metric[j]
        out[row] = total


@kernel
def label_sums(starts: Array, columns: Array, weights: Array, labels: Array, out: Array) -> None:
    """For each label of columns, the weight of the sparse rows that touch it."""
    last = np.full(len(out), -1)
    for row in range(len(weights)):
        for entry in range(_index(starts[row]), _index(starts[row + 1])):
            label = _index(labels[_index(columns[entry])])
            if last[label] != row:
                last[label] = row
                out[label] += weights[row]


@helper
def _slopes(batch: Array, place: int, terms: Array, first: int, kind: int, shape: Array) -> None:
    """Turn one row's predictions into slopes."""
    u = batch[place]
    for k in range(len(u)):
        u[k] = terms[first + k, SCALE] * u[k] + terms[first + k, OFFSET]
    shift = total = 0.0
    if kind == SOFTMAX:
        shift = u[0]
        for k in range(len(u)):
            shift = max(shift, u[k])
        for k in range(len(u)):
            u[k] = math.exp(u[k] - shift)
            total += u[k]
    elif kind == CONTRAST:  # Here the targets are the probabilities.
        for k in range(len(u)):
            shift += terms[first + k, TARGET] * u[k]
    for k in range(len(u)):
        value, target = u[k], terms[first + k, TARGET]
        if kind == RAMP:
            steepness, low, high, flat = shape[0], shape[1], shape[2], shape[3]
            value = min(max(steepness * value, low), high) if abs(value) > flat else 0.0
        elif kind == ODDS:
            value = 1 / (shape[0] + math.exp(-value))
        elif kind == SOFTMAX:
            value /= total
        else:
            value, target = value - shift, 0.0
        slope = terms[first + k, WEIGHT] * (value - target) - terms[first + k, MEMORY]
        u[k] = min(max(slope, -terms[first + k, LIMIT]), terms[first + k, LIMIT])


@helper
def _move_by(table: Array, moments: Any, decays: Array, j: Any, gradient: float) -> float:
    """Step on one slot, apart from its group's term. Returns the length of step that was taken."""
    boost, step = table[j, BOOST], table[j, STEP]
    gradient += boost * table[j, DRIFT]
    if moments is not None:  # Two running means, and the weight that each has gathered.
        moments[j, 0] += (1 - decays[0]) * (gradient - moments[j, 0])
        moments[j, 1] += (1 - decays[1]) * (gradient * gradient - moments[j, 1])
        moments[j, 2] += (1 - decays[0]) * (1 - moments[j, 2])
        moments[j, 3] += (1 - decays[1]) * (1 - moments[j, 3])
        gradient = moments[j, 0] / moments[j, 2]
        step = step * math.sqrt(moments[j, 3] / moments[j, 1]) if moments[j, 1] > 0 else 0.0
    value, reach = table[j, VALUE] - step * gradient, step * boost
    threshold, shrinkage = reach * table[j, L1], 1 / (1 + reach * table[j, L2])
    value = (value - min(max(value, -threshold), threshold)) * shrinkage
    table[j, VALUE] = min(max(value, table[j, LOWER]), table[j, UPPER])
    return reach * shrinkage


@helper
def _move(table: Array, moments: Any, decays: Array, j: Any) -> float:
    """The same, by the gradient that a batch has added up."""
    gradient, table[j, GRADIENT] = table[j, GRADIENT], 0.0
    return _move_by(table, moments, decays, j, gradient)


@helper
def _shrink(table: Array, reaches: Array, members: Array, first: int, last: int) -> None:
    """A group's proximal map in a diagonal metric, by Newton's method on its new length."""
    length = 0.0
    for _ in range(30):
        squares = slope = 0.0
        for j in members[first:last]:
            if reaches[j] > 0:
                inverse = 1 / (length + reaches[j] * table[j, GROUP])
                squares += (table[j, VALUE] * inverse) ** 2
                slope += (table[j, VALUE] * inverse) ** 2 * inverse
        if not squares > 1 + 1e-14:
            break
        length += squares * (math.sqrt(squares) - 1) / slope
    for j in members[first:last]:
        if reaches[j] > 0:
            table[j, VALUE] *= length / (length + reaches[j] * table[j, GROUP])


@helper
def _move_all(table: Array, moments: Any, decays: Array, groups: Any, reaches: Array) -> None:
    for j in range(_index(len(table))):
        reaches[j] = _move(table, moments, decays, j)
    if groups is not None:
        _, members, edges = groups
        for group in range(len(edges) - 1):
            _shrink(table, reaches, members, edges[group], edges[group + 1])


@kernel
def step_all(table: Array, groups: Any) -> None:
    """One proximal step on every slot."""
    _move_all(table, None, np.zeros(2), groups, np.empty(len(table)))


@helper
def _move_once(
    table: Array, moments: Any, decays: Array, groups: Any, reaches: Array, j: Any, stamp: float
) -> None:
    """Step on a slot and the rest of its group, unless this batch already has."""
    if table[j, STAMP] == stamp:
        return
    if groups is not None:
        group_of, members, edges = groups
        if group_of[j] >= 0:
            first, last = edges[group_of[j]], edges[group_of[j] + 1]
            for member in members[first:last]:
                reaches[member] = _move(table, moments, decays, member)
                table[member, STAMP] = stamp
            _shrink(table, reaches, members, first, last)
            return
    _move(table, moments, decays, j)
    table[j, STAMP] = stamp


@helper
def _add_row(
    data: Array, columns: Any, first: Any, length: Any, table: Array, base: Any, to: int, by: float
) -> None:
    for entry in range(length):
        j = base + _column(columns, first, entry)
        table[j, to] += by * (data[first + entry] - table[j, CENTRE])


@kernel
def take_steps(
    data: Array,
    starts: Any,
    columns: Any,
    table: Array,
    groups: Any,
    terms: Array,
    outputs: int,
    kind: int,
    shape: Array,
    order: Array,
    batch: int,
    renews: bool,
    moments: Any,
    decays: Array,
    stride: int,
    total: Array,
) -> int:
    """A step for each `batch` of `order`. Every `stride` steps and at the end, the point is added
    to `total`; returns how often.
    """
    width = len(table) // outputs - 1
    slopes, reaches = np.empty((batch, outputs)), np.empty(len(table))
    table[:, STAMP] = -1.0
    added = waited = 0
    for begin in range(0, len(order), batch):
        size = min(batch, len(order) - begin)
        for place in range(size):
            row = order[begin + place]
            first, length = _span(starts, row, width)
            for k in range(outputs):
                base, prediction = _index(k * (width + 1)), 0.0
                for entry in range(length):
                    j = base + _column(columns, first, entry)
                    prediction += (data[first + entry] - table[j, CENTRE]) * table[j, VALUE]
                slopes[place, k] = prediction + table[base + _index(width), VALUE]
            _slopes(slopes, place, terms, row * outputs, kind, shape)
            for k in range(outputs):
                base, slope, term = _index(k * (width + 1)), slopes[place, k], row * outputs + k
                terms[term, MEMORY] += renews * slope
                if batch == 1 and groups is None:  # One sweep does it all.
                    change = slope * terms[term, CHANCE]
                    for entry in range(length):
                        j = base + _column(columns, first, entry)
                        centred = data[first + entry] - table[j, CENTRE]
                        _move_by(table, moments, decays, j, slope * centred)
                        table[j, DRIFT] += change * centred
                    _move_by(table, moments, decays, base + _index(width), slope)
                    table[base + _index(width), DRIFT] += change
                elif slope != 0:
                    _add_row(data, columns, first, length, table, base, GRADIENT, slope / batch)
                    table[base + _index(width), GRADIENT] += slope / batch
        if batch > 1 or groups is not None:
            if columns is None:
                _move_all(table, moments, decays, groups, reaches)
            for k in range(0 if columns is None else outputs):
                base, stamp = _index(k * (width + 1)), float(begin)
                for place in range(size):
                    first, length = _span(starts, order[begin + place], width)
                    for entry in range(length):
                        j = base + _column(columns, first, entry)
                        _move_once(table, moments, decays, groups, reaches, j, stamp)
                _move(table, moments, decays, base + _index(width))
            for place in range(size if renews else 0):
                row = order[begin + place]
                first, length = _span(starts, row, width)
                for k in range(outputs):
                    base = _index(k * (width + 1))
                    change = slopes[place, k] * terms[row * outputs + k, CHANCE]
                    _add_row(data, columns, first, length, table, base, DRIFT, change)
                    table[base + _index(width), DRIFT] += change
        waited += 1
        if waited == stride or begin + size == len(order):
            for j in range(_index(len(total))):
                total[j] += table[j, VALUE]
            added, waited = added + 1, 0
    return added
