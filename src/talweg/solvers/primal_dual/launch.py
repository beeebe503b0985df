"""Improve a start that says too little: one that is mostly zeros, or a chain that begins flat."""

import numpy as np

from talweg.derivatives.base import Evaluation
from talweg.solvers.driver import Driver
from talweg.solvers.primal_dual.program import Program
from talweg.solvers.primal_dual.scales import row_lengths

#: Fewer zeros than this are likely to be meant.
_MANY_BLANKS = 20
_PASSES = 3


def launched(program: Program, point: Evaluation, driver: Driver) -> Evaluation:
    """Zeros say little about scales, so the move is made again on those that it has revealed."""
    best = point
    for _ in range(_PASSES):
        moved, before = _bent(program, point, driver), program.scales.variables
        if moved is point:
            moved = _filled_in(program, point)
        if moved is point:
            break
        best = moved
        program.rescale(moved, moved.jacobian(), afresh=True)
        if np.mean(abs(np.log10(program.scales.variables / before))) < 1 or driver.out_of_time():
            break
    return best


def _filled_in(program: Program, point: Evaluation) -> Evaluation:
    """Let the equalities give values to variables left at zero, such as a system's states."""
    form, scales = program.form, program.scales
    blank = (point.x == 0) & (form.lower < 0) & (form.upper > 0)
    values = np.where(form.is_equality, point.value[1:], 0.0)
    if np.count_nonzero(blank) < _MANY_BLANKS or not values.any():
        return point
    absent = np.concatenate([~blank, ~form.is_equality])
    if not (system := program.least_squares(point, point.jacobian(), absent)):
        return point
    step = system.solve(np.zeros(form.size), -values, rough=True)[0]
    for share in 1.0, 0.5, 0.1:
        moved = program.at(point.x + share * step)
        left = np.where(form.is_equality, moved.value[1:], 0.0)
        closer = np.linalg.norm(left / scales.rows) < np.linalg.norm(values / scales.rows)
        if closer and np.isfinite(moved.value[0] + program.values(moved).sum()):
            return moved
    return point


def _bent(program: Program, point: Evaluation, driver: Driver) -> Evaluation:
    """Meet violated rows that have no gradient, through their curvature.

    The move minimises the objective's linear model on the rows' quadratic one, so it is as smooth
    as that curvature makes it. A random move would leave a fine grid jagged.
    """
    scales, equal, jacobian = program.scales, program.form.is_equality, point.jacobian()
    values = program.values(point)
    excess = np.where(equal, values, np.maximum(values, 0.0))
    slopes = row_lengths(jacobian, np.where(program.fixed, 0.0, scales.variables))[1:]
    blind = slopes < 1e-8 * abs(excess)
    if not blind.any():
        return point
    weights = np.concatenate([[0.0], np.where(blind, -scales.objective / excess, 0.0)])
    hessian, nothing = point.hessian(weights), np.zeros(len(point.x))
    system = program.system(hessian, jacobian)
    absent = np.concatenate([program.fixed, blind | ~equal])
    system.load(hessian, jacobian, nothing, 0 * values, absent, scales)
    if not system.convexify(1e-8):
        return point
    noise = driver.random.uniform(-1e-3, 1e-3, len(nothing)) * scales.objective / scales.variables
    gradient = np.eye(1, len(weights))[0] @ jacobian
    base = point.x + system.solve(nothing, -values, rough=True)[0]
    way = system.solve(noise - gradient, 0 * values, rough=True)[0]
    way /= program.reach(way)

    # Bisection on the logarithm of the length, since no scale is known yet. Where the rows have
    # moved, the square law of their curvature gives a better guess than the middle.
    low, high, power = -15.0, 15.0, 0.0
    for trial in range(20):
        moved = program.at(base + 10.0**power * way)
        left = float(np.mean(program.values(moved)[blind] / excess[blind]))
        if abs(left) < 0.02:
            break
        low, high = (power, high) if left > 0 else (low, power)
        power = power - np.log10(1 - left) / 2 if trial < 8 else low
        power = power if low < power < high else (low + high) / 2
    return moved if abs(left) < 0.5 and np.isfinite(moved.value[0]) else point
