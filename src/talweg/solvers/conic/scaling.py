"""Choose units for the rows, the coordinates and the objective, whatever units they came in.

The logarithms of the scales minimise the squared logarithms of the scaled data (Curtis and Reid).
Unlike equilibration by norms, that has one solution, so equivalent models become the same program.
Scales are powers of two, which change no digits.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from talweg.arrays import Array
from talweg.solvers.conic.program import Program

#: The weight of a limit or a cost, against one for an entry of the matrix.
_SIDE_WEIGHT = 0.25
#: Data this many binary orders from one is more likely noise, or a stand-in for infinity.
_OUTLIER = 8.0
_DENSE_SIZE = 150


class Units(NamedTuple):
    """x = columns * (scaled x); rows and the objective are multiplied by theirs."""

    rows: Array
    columns: Array
    objective: float

    def apply(self, program: Program) -> Program:
        rows, columns, objective = self
        curvature = program.curvature
        return Program(
            None if curvature is None else curvature.scaled(objective * columns, columns),
            program.linear * (objective * columns),
            program.entries.scaled(rows, columns),
            (program.low * rows, program.high * rows),
            (program.lower / columns, program.upper / columns),
            program.curved,
        )


def given_units(program: Program) -> Units:
    return Units(np.ones(program.height), np.ones(program.width), 1.0)


def _row_groups(program: Program) -> Array:
    """The rows of one cone share the scale of the first."""
    groups = np.arange(program.height)
    if program.curved.size:
        groups[program.flat :] = program.flat + program.curved.labels()
    return groups


def natural_units(program: Program) -> Units:
    """Units in which the data is as near to one as it can be.

    Each datum links two nodes, and is scaled by 2 ** (level of one - level of the other). The nodes
    are the coordinates, the rows, the objective, and the constant one that multiplies the limits.
    """
    rows, columns, values, (height, width) = program.entries
    groups = width + _row_groups(program)
    objective, one = width + height, width + height + 1
    every, ones = np.arange(width), np.full(max(width, 2 * height, 2 * width), one)
    data = (values, program.linear, program.low, program.high, program.lower, program.upper)
    plus = np.concatenate((columns, every, ones[: 2 * height], ones[: 2 * width]))
    minus = np.concatenate((groups[rows], np.full(width, objective), groups, groups, every, every))
    logs = np.log2(abs(np.concatenate(data)))
    weights = np.full(len(logs), _SIDE_WEIGHT)
    weights[: len(values)] = 1.0
    twice = np.ones(len(logs))
    if program.curvature is not None:
        # A diagonal entry takes its coordinate's scale twice.
        diagonal = program.curvature.where(program.curvature.rows == program.curvature.columns)
        count = len(diagonal.rows)
        plus = np.concatenate((plus, diagonal.rows))
        minus = np.concatenate((minus, np.full(count, objective)))
        logs = np.concatenate((logs, np.log2(abs(diagonal.values))))
        weights = np.concatenate((weights, np.full(count, _SIDE_WEIGHT)))
        twice = np.concatenate((twice, np.full(count, 2.0)))
    real = np.isfinite(logs)
    plus, minus, logs, weights, twice = (v[real] for v in (plus, minus, logs, weights, twice))

    trust = weights
    for _ in range(3):
        levels = _fit(plus, minus, twice, logs, trust, one + 1)
        misfit = abs(logs + twice * levels[plus] - levels[minus])
        if np.maximum.reduce(misfit, initial=0.0) <= _OUTLIER:
            break
        trust = weights / (1 + (2 * misfit / _OUTLIER) ** 4)
    scales = np.exp2(np.rint(levels))
    return Units(1 / scales[groups], scales[:width], float(1 / scales[objective]))


def _fit(plus: Array, minus: Array, twice: Array, logs: Array, weights: Array, size: int) -> Array:
    """Minimise the weighted squares of logs + twice * levels[plus] - levels[minus].

    The last level is zero.
    """
    heavy = weights * twice
    right = np.bincount(minus, weights * logs, size) - np.bincount(plus, heavy * logs, size)
    diagonal = np.bincount(plus, heavy * twice, size) + np.bincount(minus, weights, size)
    diagonal = diagonal * (1 + 1e-10) + 1e-12  # Settles the levels that nothing ties down.
    diagonal[-1] = 1e30
    if size <= _DENSE_SIZE:
        links = np.bincount(plus * size + minus, heavy, size * size).reshape(size, size)
        normal = -1.0 * (links + links.T)
        normal.flat[:: size + 1] = diagonal
        return lapack.dposv(normal, right)[1]

    import scipy.sparse as sp

    links = sp.coo_array((heavy, (plus, minus)), (size, size))
    back = links.T
    levels, residual = np.zeros(size), right.astype(float)
    direction = residual / diagonal
    energy = residual @ direction
    for _ in range(200):  # Conjugate gradients, until every node is near the mean of its links.
        if abs(residual / diagonal).max() < 0.01:
            break
        image = diagonal * direction - links @ direction - back @ direction
        step = energy / (direction @ image)
        levels += step * direction
        residual -= step * image
        previous, energy = energy, residual @ (residual / diagonal)
        direction = residual / diagonal + energy / previous * direction
    return levels


def units_at(program: Program, units: Units, x: Array) -> Units:
    """Units in which a trial point, the terms of its rows and its objective are all near one."""
    sizes = abs(x) / units.columns
    typical = float(np.median(sizes[sizes > 1e-9 * sizes.max()])) if sizes.any() else 1.0
    columns = units.columns * np.maximum(sizes, typical)
    groups = _row_groups(program)
    largest = np.zeros(program.height)
    rows, places, values, _ = program.entries
    np.maximum.at(largest, groups[rows], abs(values) * columns[places])
    terms = abs(program.linear) @ abs(x)
    if program.curvature is not None:
        terms += abs(x @ (program.quadratic @ x))

    def rounded(scales: Array) -> Array:
        return np.exp2(np.rint(np.nan_to_num(np.log2(scales), posinf=0.0, neginf=0.0)))

    objective = float(rounded(np.array(1 / terms))) if terms else units.objective
    return Units(rounded(1 / largest[groups]), rounded(columns), objective)
