"""Branch and bound over subsets of columns, by orthogonal transformations only.

A node has chosen some columns and projected them out. It keeps the triangular factor of its
candidates, the most useful last, with the response as one more column. Its children choose the
last candidate; or drop it and choose the one before; and so on. Dropping a candidate frees a row,
whose entry of the response no descendant can fit: the sum of those squares is the bound. It needs
no limit on the coefficients, and dependent columns can only weaken it.
"""

import numpy as np

from talweg.arrays import Array
from talweg.kernels import helper, kernel

#: Columns of `counts`, which has a row for each depth.
WIDTH, HEIGHT, CHOSEN = range(3)
#: Columns of `sums`: the squares that cannot be fitted, and the chosen columns' cost, usage and
#: level of rounding.
LOST, SPENT, USED, FLOOR = range(4)
#: Entries of `goal`. A value is WEIGHT * squares + costs, if the squares are within the CEILING.
#: Only those under the CUTOFF matter: the BEST, less a SHARE of it and a SLACK.
WEIGHT, CEILING, CAPACITY, BEST, SHARE, SLACK, CUTOFF = range(7)


@helper
def _rotate(factor: Array, response: Array, row: int, column: int, first: int, end: int) -> None:
    """Zero factor[row, column] against the row above. Both are zero before column `first`."""
    upper, lower = factor[row - 1], factor[row]
    length = np.sqrt(upper[column] ** 2 + lower[column] ** 2)
    if lower[column] == 0 or length == 0:
        return
    cosine, sine = upper[column] / length, lower[column] / length
    for j in range(np.uint64(first), np.uint64(end)):
        upper[j], lower[j] = (
            cosine * upper[j] + sine * lower[j],
            cosine * lower[j] - sine * upper[j],
        )
    above, below = response[row - 1], response[row]
    response[row - 1], response[row] = cosine * above + sine * below, cosine * below - sine * above
    lower[column] = 0.0


@helper
def _measure(factor: Array, response: Array, height: int, width: int, work: Array) -> float:
    """Each candidate's square and product with the response, in `work`; the response's square."""
    squares, products, total = work[0], work[1], 0.0
    for j in range(np.uint64(width)):
        squares[j] = products[j] = 0.0
    for i in range(height):
        row, entry = factor[i], response[i]
        total += entry * entry
        for j in range(np.uint64(i), np.uint64(width)):
            squares[j] += row[j] * row[j]
            products[j] += row[j] * entry
    return total


@helper
def _reorder(
    factor: Array, response: Array, order: Array, height: int, width: int, work: Array
) -> None:
    """Put last the candidates whose loss hurts most; if they are dependent, those that fit most."""
    worth, line = work[1], work[0]
    independent = height == width
    for j in range(width):
        worth[j] = worth[j] ** 2 / (work[0, j] + 1e-30)
        independent = independent and abs(factor[j, j]) > 1e-10
    for j in range(width if independent else 0):
        for i in range(j, width):
            line[i] = 0.0
        line[j], coefficient, square = 1.0, 0.0, 0.0
        for i in range(j, width):  # Row j of the inverse.
            entry = line[i] / factor[i, i]
            coefficient, square = coefficient + entry * response[i], square + entry * entry
            for later in range(np.uint64(i + 1), np.uint64(width)):
                line[later] -= entry * factor[i, later]
        worth[j] = coefficient**2 / square
    for unsorted in range(1, width):
        j = unsorted
        while j > 0 and worth[j] < worth[j - 1]:
            worth[j], worth[j - 1] = worth[j - 1], worth[j]
            order[j], order[j - 1] = order[j - 1], order[j]
            for i in range(min(j + 1, height)):
                factor[i, j], factor[i, j - 1] = factor[i, j - 1], factor[i, j]
            if j < height:
                _rotate(factor, response, j, j - 1, j - 1, width)
            j -= 1


@kernel
def explore(
    factors: Array,
    responses: Array,
    orders: Array,
    counts: Array,
    sums: Array,
    items: Array,
    goal: Array,
    best: Array,
    depth: int,
    effort: float,
) -> int:
    """Go on for about `effort` multiplications, and return the depth; -1 when all is seen.

    `items` has rows of costs, usage and floors. The root is at depth zero, with CHOSEN at -1 until
    it has been looked at. `best` marks the best subset.
    """
    costs, usage, floors = items[0], items[1], items[2]
    cheapest, lightest, work = costs[0], usage[0], np.empty((2, len(costs)))
    for j in range(len(costs)):  # NumPy's own minimum takes numba half a second to compile.
        cheapest, lightest = min(cheapest, costs[j]), min(lightest, usage[j])
    weight, ceiling, capacity = goal[WEIGHT], goal[CEILING], goal[CAPACITY]
    is_new = counts[0, CHOSEN] < 0
    counts[0, CHOSEN] = 0
    while depth >= 0 and (is_new or effort > 0):
        factor, response, order = factors[depth], responses[depth], orders[depth]
        width, height = counts[depth, WIDTH], counts[depth, HEIGHT]
        lost, spent, used = sums[depth, LOST], sums[depth, SPENT], sums[depth, USED]
        effort -= 100 + 2 * width * height
        if is_new:  # Try every single addition. The children are then needed only for two or more.
            is_new, total = False, _measure(factor, response, height, width, work)
            for j in range(width):
                item, square, product = order[j], work[0, j], work[1, j]
                hope = lost + total * (1 - 1e-13) - product**2 / square
                if hope > ceiling or weight * hope + spent + costs[item] >= goal[BEST]:
                    continue
                floor = max(sums[depth, FLOOR], floors[item])
                if square <= floor**2 or used + usage[item] > capacity:
                    continue
                squares = lost
                for i in range(height):
                    squares += (response[i] - factor[i, j] * product / square) ** 2
                value = weight * squares + spent + costs[item]
                if squares <= ceiling and value < goal[BEST]:
                    goal[BEST], goal[CUTOFF] = value, value * (1 - goal[SHARE]) - goal[SLACK]
                    best[:] = False
                    best[item] = True
                    for level in range(1, depth + 1):
                        best[counts[level, CHOSEN]] = True
            deep = (
                used + 3 * lightest <= capacity
                and weight * lost + spent + 3 * cheapest < goal[CUTOFF]
            )
            if deep and 4 < width < min(2 * height + 8, 400):
                _reorder(factor, response, order, height, width, work)
                effort -= width * height**2
        for i in range(width, height):
            lost += response[i] ** 2
        height, last = min(height, width), width - 1
        hopeless = lost > ceiling or weight * lost + spent + 2 * cheapest >= goal[CUTOFF]
        if hopeless or last < 1 or height < 2 or used + 2 * lightest > capacity:
            depth -= 1
            continue
        counts[depth, WIDTH], counts[depth, HEIGHT], sums[depth, LOST] = last, height, lost
        item, square = order[last], 0.0
        for i in range(height):
            square += factor[i, last] ** 2
        spent, used = spent + costs[item], used + usage[item]
        floor = max(sums[depth, FLOOR], floors[item])
        too_dear = weight * lost + spent + cheapest >= goal[CUTOFF] or used + lightest > capacity
        if too_dear or square <= floor**2:
            continue
        depth, is_new = depth + 1, True
        _project(factor, response, factors[depth], responses[depth], height, last, work[0])
        for j in range(last):
            orders[depth, j] = order[j]
        counts[depth, WIDTH], counts[depth, HEIGHT], counts[depth, CHOSEN] = last, height - 1, item
        sums[depth, LOST], sums[depth, SPENT] = lost, spent
        sums[depth, USED], sums[depth, FLOOR] = used, floor
    return depth


@helper
def _project(
    factor: Array, response: Array, child: Array, rest: Array, height: int, last: int, carry: Array
) -> None:
    """Rotate column `last` into the top row, and leave the other rows in `child` and `rest`."""
    for j in range(np.uint64(last)):
        carry[j] = factor[height - 1, j]
    entry, fitted = factor[height - 1, last], response[height - 1]
    for i in range(height - 2, -1, -1):
        row, below = factor[i], child[i]
        length = np.sqrt(row[last] ** 2 + entry**2)
        cosine, sine = (row[last] / length, entry / length) if length > 0 else (1.0, 0.0)
        for j in range(np.uint64(last)):
            below[j] = cosine * carry[j] - sine * row[j]
            carry[j] = cosine * row[j] + sine * carry[j]
        rest[i] = cosine * fitted - sine * response[i]
        entry, fitted = length, cosine * response[i] + sine * fitted
