"""Choose units for the rows, the coordinates and the objective, whatever units they came in.

The logarithms of the scales minimise the squared logarithms of the scaled data (Curtis and Reid).
Unlike equilibration by norms, that has one solution, so equivalent models become the same program.
Scales are powers of two, which change no digits.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from talweg.arrays import Array
from talweg.interrupts import Watch
from talweg.solvers.conic.program import Program

#: The weight of a limit or a cost, against one for an entry of the matrix.
_SIDE_WEIGHT = 0.25
#: Data this many binary orders from one is more likely noise, or a stand-in for infinity.
_OUTLIER = 8.0
_FAR = 1e6
_DENSE_SIZE = 220
#: From this many entries, the time limit may fall while units are being worked out.
_MANY_ENTRIES = 200_000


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


class _Links(NamedTuple):
    """Each datum joins two nodes, and is scaled by 2 ** (power * level[plus] - level[minus]).

    The nodes are the coordinates, the rows, the objective, and last the constant one that
    multiplies the limits, whose level is zero.
    """

    plus: Array
    minus: Array
    powers: Array
    logs: Array
    size: int

    def misfit(self, levels: Array) -> Array:
        return self.logs + self.powers * levels[self.plus] - levels[self.minus]

    def fit(self, weights: Array, watch: Callable[[], None]) -> Array:
        """The levels with the least weighted squares of misfit."""
        plus, minus, powers, logs, size = self
        heavy = weights * powers
        right = np.bincount(minus, weights * logs, size) - np.bincount(plus, heavy * logs, size)
        degrees = np.bincount(plus, heavy * powers, size) + np.bincount(minus, weights, size)
        diagonal = degrees * (1 + 1e-10) + 1e-12  # Settles the levels that nothing ties down.
        diagonal[-1] = 1e30
        if size <= _DENSE_SIZE or (size <= 2 * _DENSE_SIZE and size * size <= 8 * len(logs)):
            half = np.bincount(plus * size + minus, heavy, size * size).reshape(size, size)
            normal = np.negative(half + half.T, dtype=float)
            normal.flat[:: size + 1] = diagonal
            return lapack.dposv(normal, right)[1]

        # Conjugate gradients. Few limits may resist moving all levels together, which would
        # converge slowly, so the preconditioner solves for that move as well.
        links = sp.coo_array((heavy, (plus, minus)), (size, size))
        back, common = links.T, np.ones(size)
        common[-2], common[-1] = powers.max(initial=1.0), 0.0

        def product(levels: Array) -> Array:
            return diagonal * levels - links @ levels - back @ levels

        stiffness = common @ product(common)

        def precondition(residual: Array) -> Array:
            return residual / diagonal + common * (common @ residual / stiffness)

        levels, residual = np.zeros(size), right.astype(float)
        direction = step = precondition(residual)
        energy = residual @ step
        for _ in range(200):
            if abs(step).max() < 0.02:
                break
            watch()
            image = product(direction)
            length = energy / (direction @ image)
            levels += length * direction
            residual -= length * image
            step = precondition(residual)
            previous, energy = energy, residual @ step
            direction = step + energy / previous * direction
        return levels


def natural_units(program: Program) -> Units:
    """Units in which the data is as near to one as it can be."""
    rows, columns, values, (height, width) = program.entries
    watch: Callable[[], None] = Watch() if len(values) > _MANY_ENTRIES else lambda: None
    groups = width + _row_groups(program)
    objective, one = width + height, width + height + 1
    every = bent = np.arange(width)
    if program.curvature is None:
        bent, bends = every[:0], values[:0]
    else:
        _, bent, bends, _ = program.curvature.where(
            program.curvature.rows == program.curvature.columns
        )
    data = bends, values, program.linear, program.low, program.high, program.lower, program.upper
    logs = np.log2(abs(np.concatenate(data)))
    plus = np.concatenate((bent, columns, every, np.full(2 * (height + width), one)))
    goal = np.full(width, objective)
    minus = np.concatenate((goal[bent], groups[rows], goal, groups, groups, every, every))
    powers, weights = np.ones(len(logs)), np.full(len(logs), _SIDE_WEIGHT)
    powers[: len(bent)] = 2.0
    weights[len(bent) : len(bent) + len(values)] = 1.0
    real = np.isfinite(logs).nonzero()[0]
    links, weights = (
        _Links(plus[real], minus[real], powers[real], logs[real], one + 1),
        weights[real],
    )

    levels = links.fit(weights, watch)
    for _ in range(3):
        watch()
        misfit = links.misfit(levels)
        # A few odd entries of the matrix are outvoted; an odd limit or cost has fewer rivals.
        odd = weights[abs(misfit) > _OUTLIER]
        if len(odd) <= len(weights) / 50 and odd.min(initial=1.0) == 1:
            break
        # Tiny data may be noise and a huge bound may mean infinity, but huge data always matters.
        # Limits are also tiny beside one that keeps the point away from the origin.
        forcing = np.concatenate(
            (program.low > 0, program.high < 0, program.lower > 0, program.upper < 0)
        )
        first = len(logs) - len(forcing)
        limit = real >= first
        forcing = limit & forcing[np.maximum(real - first, 0)]
        least = misfit[forcing].max(initial=0.0)
        doubt = np.minimum(misfit - limit * least, 0.0)
        loose = (real >= len(logs) - 2 * width) & ~forcing
        doubt[loose] = misfit[loose] - least
        levels, previous = links.fit(weights / (1 + (2 * doubt / _OUTLIER) ** 4), watch), levels
        if abs(levels - previous).max() < 2:
            break
    scales = np.exp2(np.rint(levels))
    return Units(1 / scales[groups], scales[:width], float(1 / scales[objective]))


def without_far_limits(program: Program, units: Units) -> Program | None:
    """Drop any limits far beyond those that keep the point from the origin.

    They are usually safeguards, and a vertex on one has lost the digits that matter.
    """
    scaled, flat = units.apply(program), program.flat
    reach = np.concatenate((scaled.low[:flat], -scaled.high[:flat], scaled.lower, -scaled.upper))
    needed = max(reach.max(initial=0.0), abs(scaled.high[flat:]).max(initial=0.0))
    far = np.isfinite(reach) & (reach < -_FAR * needed)
    if not (needed and far.any()):
        return None
    low, high, lower, upper = (
        side.copy() for side in (program.low, program.high, program.lower, program.upper)
    )
    parts = np.split(far, [flat, 2 * flat, 2 * flat + program.width])
    for side, dropped, sign in zip((low, high, lower, upper), parts, (-1, 1, -1, 1), strict=True):
        side[dropped.nonzero()] = sign * np.inf
    sides, box = (low, high), (lower, upper)
    return Program(program.curvature, program.linear, program.entries, sides, box, program.curved)


def units_at(program: Program, units: Units, x: Array) -> Units:
    """Units in which a trial point, the terms of its rows and its objective are all near one."""
    sizes = abs(x) / units.columns
    notable = sizes[sizes > 1e-9 * sizes.max()]
    typical = float(np.median(notable)) if len(notable) else 1.0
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
