"""Hold the bounds and rows that seem active, and solve for the rest by Newton's method."""

import math
from typing import Any

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.derivatives.base import Evaluation
from talweg.solvers.primal_dual.interior import Path
from talweg.solvers.primal_dual.program import Program

_MOST_STEPS, _MOST_REVISIONS, _MOST_MISTAKES = 60, 4, 20
#: On their scales: a gap or dual that counts as negative, and a step that ends the search.
_NEGATIVE, _SETTLED = 1e-11, 1e-11
#: A step of more lengths than this has left the minimum that the path was approaching.
_TOO_FAR = 0.5
#: After a step this short the old factors are tried, and kept if their step is this much shorter.
_SHORT, _SHORTER = 1e-4, 1e-3


def finish(path: Path, *, persist: bool) -> tuple[Evaluation, Array] | None:
    """A point on its active bounds, with multipliers; None if no guess of those works out.

    It should `persist` when little more is to be learnt from the path.
    """
    for active in path.active_guesses()[: None if persist else 1]:
        if not persist and len(active) and np.array_equal(active, path.refuted):
            continue
        if finished := _finish(path, active, 4 if persist else 1):
            return finished
    return None


def _finish(path: Path, active: Array, patience: int) -> tuple[Evaluation, Array] | None:
    program, scales = path.program, path.program.scales
    bounds, rows, units = program.bounds, program.inequalities, program.gap_scales()
    point, weights, jacobian = path.now.point, path.weights.copy(), path.jacobian
    nothing = np.zeros(len(point.x)), np.zeros(len(weights) - 1)
    guess, system, revisions, last, revised = active, None, 0, math.inf, True
    # Equations that are harder than the path's come, as a rule, of a wrong guess.
    pivots = patience > 1 or not len(active) or program.is_sturdy
    for _ in range(_MOST_STEPS):
        if path.driver.out_of_time():
            return None
        if revised:
            held, idle, x = program.places[active[:bounds]], rows[~active[bounds:]], point.x.copy()
            absent = program.absent.copy()
            absent[held], absent[len(x) + idle], weights[1 + idle] = True, True, 0.0
            x[held] = program.limits[active[:bounds]]
            allowed = _TOO_FAR + 2 * program.reach(x - point.x)
            if (x != point.x).any():
                point = program.at(x)
                jacobian = point.jacobian()
        if not np.isfinite(values := program.values(point)).all():
            return None
        sides = np.where(absent[: len(x)], 0.0, -(weights @ jacobian)), -values
        reused = False
        if system and last <= _SHORT:
            move, change = system.solve(*sides, pivots=pivots)
            reused = program.reach(move) <= _SHORTER * last
        if not reused:
            hessian = point.hessian(weights)
            system = program.system(hessian, jacobian)
            system.load(hessian, jacobian, *nothing, absent, scales)
            # The least shift keeps flat directions still. A saddle is left for the judge to escape.
            shift = min(1e-12, last**2)
            if not system.factor(shift) and system.singular and not system.convexify(1e-10):
                return None
            move, change = system.solve(*sides, pivots=pivots)
        reach = program.reach(move)
        if not reach <= allowed:
            return None
        if not revised and reach > 0.95 * last:
            break
        x = point.x + move
        weights[1:] += change
        point = program.at(x)
        jacobian = point.jacobian()
        gaps = program.clearances(point)
        gaps[:bounds] = program.signs * (x[program.places] - program.limits)
        prices = program.signs * (weights @ jacobian)[program.places]
        duals = np.concatenate([prices, weights[1:][rows]])
        wrong = np.where(active, duals * units / scales.objective, gaps / units) < -_NEGATIVE
        if revised := bool(wrong.any()):
            revisions += 1
            # Revisions mend a few mistakes. Many are mended sooner by going on along the path.
            if max(revisions / _MOST_REVISIONS, wrong.sum() / _MOST_MISTAKES) > patience:
                path.refuted = guess
                return None
            active = active ^ wrong
        elif reach <= _SETTLED or EPSILON >= reach * (reach / last) ** (1 if reused else 2) > 0:
            break
        last = math.inf if revised else reach
    weights[1:][rows] = np.maximum(weights[1:][rows], 0.0)
    if not -np.inf < point.value[0] <= path.now.objective + 1e-2 * scales.total:
        return None
    return _without_dust(program, point, jacobian, ~absent[len(x) :]), weights[1:]


def _without_dust(program: Program, point: Evaluation, jacobian: Any, held: Array) -> Evaluation:
    """A row whose terms should all be zero is met only once rounding error is swept out of them."""
    faint = abs(point.x) <= 1e-13 * program.scales.variables
    if not point.x[faint].any():
        return point
    slopes = abs(jacobian[1:])
    for _ in range(3):
        sizes = point.magnitudes()[1:] + slopes @ abs(point.x)
        unmet = held & (abs(point.value[1:]) > 1e-9 * sizes)
        swept = faint & (unmet @ slopes > 0)
        if not point.x[swept].any():
            break
        point = program.at(np.where(swept, 0.0, point.x))
    return point
