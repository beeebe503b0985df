"""From a guess of which rows lie at their kinks, to the exact solution with those rows there."""

import numpy as np
import scipy.linalg as la

from talweg.arrays import EPSILON, Array
from talweg.functions.penalty import UNSCALED
from talweg.linear.lengthy import decomposed
from talweg.solvers.piecewise.interior import InteriorPoint

#: A guess is wrong if it leaves a dual, a row or a force this far from where it should be.
_TOLERANCE = 1e-8
_NOISE = 16 * EPSILON
#: The finish may always take this many multiplications, or else those of a few Newton steps.
_AFFORDABLE = 2e8


class _PseudoInverse:
    def __init__(self, matrix: Array, scale: float) -> None:
        """Singular values count as zero if they are rounding error beside `scale`."""
        left, values, right = decomposed(np.linalg.svd, matrix, full_matrices=False)
        kept = values > 8 * EPSILON * max(matrix.shape) ** 0.5 * scale
        self.left, self.values, self.right = left[:, kept], values[kept], right[kept]

    def apply(self, y: Array) -> Array:
        return (y @ self.left / self.values) @ self.right

    def adjoint(self, x: Array) -> Array:
        return self.left @ (self.right @ x / self.values)


def snapped(iterate: InteriorPoint) -> tuple[Array, Array]:
    """The point with coordinates put on the knots they are heading for, and which the rest are."""
    pins, x = iterate.problem.pins, iterate.x.copy()
    held = iterate.heading[iterate.problem.count :] == 0
    x[pins.places[held]] = pins.knots[held]
    return x, np.delete(np.arange(len(x)), pins.places[held])


def is_affordable(iterate: InteriorPoint) -> bool:
    matrix = iterate.problem.matrix
    active = int(np.count_nonzero(iterate.heading[: matrix.shape[0]] == 0))
    shape = active, len(snapped(iterate)[1])
    area, side = float(shape[0]) * shape[1], min(matrix.shape)
    step = matrix.stored_size() * side + side**3 / 3
    fits = area <= max(2 * matrix.stored_size(), side**2, 1e6)
    return bool(fits and area * min(shape) <= max(_AFFORDABLE, 3 * step))


def finish(iterate: InteriorPoint) -> tuple[Array, Array] | None:
    """The form's point and duals that the iterate's heading implies, unless they contradict it.

    Where either is not unique, it moves as little as it can, and so stays inside its limits.
    """
    problem, heading = iterate.problem, iterate.heading
    x, moving = snapped(iterate)
    y = np.where(heading == 0, iterate.y, np.where(heading > 0, problem.high, problem.low))
    active = np.flatnonzero(heading[: problem.count] == 0)
    rows = problem.matrix.take_rows(active)
    # Duals with little room move little. Equalities, which have endless room, must not dominate.
    roots = np.minimum(iterate.room[:, active].min(axis=0), 1 + abs(y[active]))
    try:
        equations = _Equations(rows.select(moving).rows(slice(None)), roots, problem.ridge[moving])
    except la.LinAlgError:
        return None
    settled = y.copy()
    settled[active] = 0.0
    pull = problem.linear + problem.adjoint(settled)
    for _ in range(3):
        imbalance = (pull + problem.ridge * x + rows.adjoint(y[active]))[moving]
        dx, dy = equations.solve(imbalance, rows.apply(x) + problem.offset[active])
        x[moving] += dx
        y[active] += dy

    u = problem.apply(x) + problem.offset
    over = np.where(heading == 0, abs(u), -heading * u).max() / problem.size
    outside = np.maximum(problem.low - y, y - problem.high).max()
    imbalance = problem.penalty.imbalance(x, problem.matrix.adjoint(y[: problem.count]), UNSCALED)
    unbalanced = abs(imbalance / problem.forces).max(initial=0.0) / max(abs(y).max(), 1.0)
    if not np.max((over, outside, unbalanced)) <= _TOLERANCE:
        return None
    # A zero has no size to be rounded against, so rounding error in its place would fail any check.
    x[abs(x) <= _NOISE * abs(iterate.x)] = 0.0
    y[abs(y) <= _NOISE * abs(y).max()] = 0.0
    x, y = problem.restore(x, y)
    effects = abs(x) * problem.lengths
    x[(effects > 0) & (effects <= _NOISE * effects.max())] = 0.0
    return x, y


class _Equations:
    """ridge * dx + A.T @ dy = -imbalance and A @ dx = -u, with dy / roots as short as can be."""

    def __init__(self, matrix: Array, roots: Array, ridge: Array) -> None:
        matrix = matrix * roots[:, None]
        self.roots, self.ridged = roots, ridge > 0
        lengths = np.linalg.norm(matrix, axis=0)
        self.units = np.where(self.ridged, np.sqrt(ridge), np.where(lengths > 0, lengths, 1.0))
        matrix /= self.units
        self.curved = matrix[:, self.ridged]
        self.flat = _PseudoInverse(matrix[:, ~self.ridged], np.count_nonzero(~self.ridged) ** 0.5)
        # What the flat coordinates can do costs nothing, so the curved ones see only the rest.
        unexplained = self.curved - self.flat.left @ (self.flat.left.T @ self.curved)
        self.rest = _PseudoInverse(unexplained, float(np.linalg.norm(self.curved)))

    def solve(self, imbalance: Array, u: Array) -> tuple[Array, Array]:
        imbalance, u, flat = imbalance / self.units, u * self.roots, self.flat
        dy = -flat.adjoint(imbalance[~self.ridged])
        pull = imbalance[self.ridged] + dy @ self.curved
        miss = u - self.curved @ pull
        push = self.rest.apply(miss - flat.left @ (miss @ flat.left))
        dx = np.empty(len(imbalance))
        dx[self.ridged] = -pull - push
        dx[~self.ridged] = -flat.apply(u + self.curved @ dx[self.ridged])
        return dx / self.units, (dy + self.rest.adjoint(push)) * self.roots
