"""Shifted inverses of a trace term's matrix, which precondition the steps of a frame.

Across its span, a column whose eigenvalue is s has the Hessian A - s. So the best shift differs
from column to column, and where factors are cheap a few shifts share the columns among them.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from talweg.arrays import Array
from talweg.linear.pencils import Solve, definite_solver, symmetric_solver
from talweg.solvers.manifold.point import Point

_MOST_TRIES = 12
#: The distances of further shifts below the highest eigenvalue, as shares of their range.
_DEPTHS = 1 / 5, 1 / 30, 1 / 200


class Shift(NamedTuple):
    solve: Solve
    #: How many eigenvalues lie below the shift.
    negatives: int
    #: It serves the columns from this one on, in the order of their eigenvalues.
    first: int


def shifts_at(point: Point, i: int) -> list[Shift]:
    """In rising order. The first lies below the spectrum; there are none if that fails."""
    form, y = point.form, point.blocks[i]
    trace, count = form.traces[i], y.shape[1]
    assert trace is not None
    pencil, metric = trace.pencil, trace.metric
    weights = np.ones(1) if trace.weights is None else np.linalg.eigvalsh(trace.weights)
    if weights[0] <= 1e-6 * weights[-1]:
        return []
    # A function of the rows' lengths, as of a density, acts on each column as a potential.
    others = form.blocks(point.slopes - point.trace_slopes)[i] / (2 * weights.mean())
    potential = np.einsum("ij,ij->i", others, y) / np.einsum("ij,ij->i", y, y)
    potential = np.nan_to_num(potential, posinf=0.0, neginf=0.0)
    unexplained = others - potential[:, None] * y
    if la.norm(unexplained) > 0.3 * la.norm(others):
        potential, unexplained = np.zeros(len(y)), others
    image = trace.matrix @ y + potential[:, None] * y
    small = y.T @ image
    values, residual = np.linalg.eigvalsh(small), image - point.normals[i] @ small
    errors = [np.vdot(each, metric.solve(each)) for each in (residual, unexplained)]
    error, width = (sum(errors) / count) ** 0.5, values[-1] - values[0]
    margin, largest = 0.1 * width + error, abs(values).max()
    if metric.is_diagonal:  # At a rough point, Gershgorin's bound is far nearer.
        floor = float((pencil.floors + potential / metric.matrix.diagonal()).min())
        margin = min(margin, values[0] - floor + 1e-6 * largest)
    margin = max(margin, 1e-7 * largest)
    for _ in range(_MOST_TRIES if margin > 0 else 0):
        if solve := definite_solver(pencil.shifted(values[0] - margin, potential)):
            break
        margin *= 4
    else:
        return []
    shifts = [Shift(solve, 0, 0)]
    if pencil.is_sparse and not point.turns[i] and trace.weights is None:
        for depth in (width * share for share in _DEPTHS):
            first = int(np.searchsorted(values, values[-1] - 2.3 * depth))
            if depth <= max(error / 2, 1e-7 * largest) or first <= shifts[-1].first:
                continue
            if factors := symmetric_solver(pencil.shifted(values[-1] - depth, potential)):
                shifts.append(Shift(*factors, first))
    return shifts


def across(point: Point, i: int, shifts: list[Shift]) -> tuple[Solve, float]:
    """The shifted inverses on the complement of a frame's span, and a typical curvature."""
    normals, usable, typical = point.normals[i], list[tuple[Shift, Array]](), 0.0
    for shift in shifts:
        solved = shift.solve(normals)
        values, vectors = np.linalg.eigh(normals.T @ solved)
        # By Haynsworth's formula, this says whether the complement has no negative curvature.
        if usable and np.count_nonzero(values < 0) != shift.negatives:
            break
        usable.append((shift, solved @ ((vectors / values) @ vectors.T)))
        typical = typical or float(np.mean(1 / values))
    turn = np.linalg.eigh(point.pressures[i])[1] if len(usable) > 1 else None
    ends = [shift.first for shift, _ in usable[1:]] + [normals.shape[1]]

    def apply(covector: Array) -> Array:
        # Columns are kept contiguous, which is how the factors take them.
        rows = np.ascontiguousarray(covector.T) if turn is None else turn.T @ covector.T
        steps = np.empty(rows.shape)
        for (shift, oblique), end in zip(usable, ends, strict=True):
            solved = shift.solve(rows[shift.first : end].T).T
            steps[shift.first : end] = solved - (solved @ normals) @ oblique.T
        return steps.T if turn is None else steps.T @ turn.T

    return apply, typical
