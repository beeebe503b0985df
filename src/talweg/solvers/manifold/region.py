"""The Riemannian trust region, with truncated conjugate gradients on Hessian products."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.solvers.driver import Driver
from talweg.solvers.manifold.point import Point
from talweg.solvers.manifold.preconditioner import Preconditioner

_MOST_STEPS = 1000
#: A Newton step that gains less than this share of the objective's terms is the last.
_LAST_GAIN = 1e-14
#: Below this share of its terms the objective may be noise, and the gradient judges a step.
_FAINT_GAIN = 1e-9
#: After a step that gains less than this share, the preconditioner is as good as it was.
_SETTLED = 1e-3
#: An objective that grows or shrinks by this factor has run off, or has reached zero.
_FAR = 1e40
_LARGE = 1000


class Step(NamedTuple):
    move: Array
    #: The fall in the quadratic model, and the step's length in the preconditioner's norm.
    gain: float
    length: float
    #: Whether the residual became as small as was asked.
    solved: bool
    #: The direction of negative curvature that ended it, if one did.
    downhill: Array | None = None


def truncated_newton(
    point: Point,
    target: Array,
    precondition: Callable[[Array], Array],
    radius: float,
    reduction: float,
    driver: Driver,
    shift: float = 0.0,
) -> Step:
    """Steihaug's method on (Hessian + shift * norm) @ move = target."""
    move, residual = np.zeros(len(target)), target.copy()
    direction, weighted = precondition(residual), residual.copy()
    first = size = float(residual @ direction)
    # The preconditioner's inner products of the move and the direction follow recurrences.
    square, cross, reach, gain = 0.0, 0.0, size, 0.0
    for _ in range(min(20 + 3 * len(target), 5000)):
        if not size > reduction**2 * first:
            return Step(move, gain, square**0.5, bool(np.isfinite(size) and first > 0))
        if driver.out_of_time():
            break
        image = point.hessian(direction)
        if shift:
            image += shift * weighted
        curvature = float(direction @ image)
        if not np.isfinite(curvature):
            break
        length = size / curvature if curvature > 0 else np.inf
        if curvature <= 0 or square + length * (2 * cross + length * reach) >= radius * radius:
            if radius == np.inf:
                return Step(move, gain, square**0.5, False, direction)
            length = ((cross * cross + reach * (radius * radius - square)) ** 0.5 - cross) / reach
            gain += length * (size - length * curvature / 2)
            return Step(move + length * direction, gain, radius, False)
        move += length * direction
        square, gain = square + length * (2 * cross + length * reach), gain + length * size / 2
        residual -= length * image
        scaled = precondition(residual)
        previous, size = size, float(residual @ scaled)
        ratio = size / previous
        cross, reach = ratio * (cross + length * reach), size + ratio * ratio * reach
        direction = scaled + ratio * direction
        if shift:
            weighted = residual + ratio * weighted
    return Step(move, gain, square**0.5, False)


class Descent(NamedTuple):
    point: Point
    #: Whether the gradient vanishes there.
    arrived: bool
    #: The last step, if the steps shrank only linearly, as they do towards a singular Hessian.
    creep: Array | None = None


def descend(point: Point, preconditioner: Preconditioner, driver: Driver) -> Descent:
    radius, growth, first, moved = 0.0, 4.0, 0.0, True
    point = _iterated_inversely(point, preconditioner, driver)
    first_size, gain, creep = point.size, np.inf, None
    # Large problems stop at the tolerance; small ones can afford every digit.
    accuracy = min(driver.tol, 1e-6) if len(point.state) > _LARGE else 0.0
    for _ in range(_MOST_STEPS):
        if driver.limit_reached() or point.value < -_FAR * (first_size or 1.0):
            break
        if not np.isfinite(point.gradient).all():
            break
        if is_balanced(point, max(1e-13, accuracy * (gain <= accuracy * point.size))):
            return Descent(point, True, creep)
        if point.size < first_size / _FAR:  # Every term is all but zero.
            return Descent(point, True, creep)
        if moved:
            precondition = preconditioner.at(point, renew=gain > _SETTLED * point.size)
            slope = abs(float(point.gradient @ precondition(point.gradient))) ** 0.5
        if not slope > 0:
            return Descent(point, not point.gradient.any(), creep)
        radius, first = radius or slope, max(first, slope)
        # Superlinear convergence, but no more accuracy than the last step needs.
        needed = 1e-2 * (_LAST_GAIN * point.size) ** 0.5 / slope
        reduction = min(0.1, max((slope / first) ** 0.5, needed))
        step = truncated_newton(point, -point.gradient, precondition, radius, reduction, driver)
        if not (step.gain > 0 and np.isfinite(step.move).all()):
            break
        is_last = step.gain <= (_LAST_GAIN if step.solved else EPSILON / 10) * point.size
        trial, agreement, share = _tried(point, step, precondition, slope, shortens=not is_last)
        if not agreement >= 0.25:
            radius, growth = share * step.length / 2, 2.0
        elif share < 1:
            radius, growth = share * step.length, 2.0
        elif agreement > 0.7:
            radius = max(radius, growth * step.length)
        if moved := agreement > 0.1:
            if step.gain > 100 * _LAST_GAIN * point.size:
                creep = step.move if step.gain > 0.03 * gain else None
            point, gain = trial, step.gain
        _record(point, driver)
        if is_last:
            arrived = (step.solved or slope**2 <= 1e-10 * point.terms) and _is_level(point)
            if arrived or not (step.solved and moved):
                return Descent(point, arrived, creep)
    return Descent(point, False)


def _is_level(point: Point) -> bool:
    """Whether the frames' gradients are negligible. Beside a pole, Newton steps are short too."""
    form = point.form

    def length(covector: Array) -> float:
        parts = zip(form.frames, form.blocks(covector), strict=True)
        return sum(float(np.vdot(part, frame.metric.solve(part))) for frame, part in parts) ** 0.5

    if (slope := length(point.gradient)) <= 1e-6 * point.size:
        return True
    rounding = point.state * np.random.default_rng(0).uniform(-1e-11, 1e-11, len(point.state))
    return slope <= 1e-6 * point.terms + length(point.bend(rounding))


def _tried(
    point: Point, step: Step, precondition: Callable[[Array], Array], slope: float, shortens: bool
) -> tuple[Point, float, float]:
    """The point that a share of the step leads to, its fall over the model's, and that share.

    Shortening a step costs far less than finding another.
    """
    rate = -float(point.gradient @ step.move)
    for share in (1.0, 0.5, 0.2) if shortens else (1.0,):
        trial = point.moved(share * step.move)
        gain, fall = share * (rate - share * (rate - step.gain)), point.value - trial.value
        agreement = fall / gain if np.isfinite(fall) and gain > 0 else -np.inf
        change = max(gain, -fall)
        is_faint = change <= 1e-6 * point.size or not shortens
        if -np.inf < agreement <= 0.1 and is_faint and change <= _FAINT_GAIN * point.terms:
            gradient = point.projected(trial.gradient.copy())
            agreement = float(float(gradient @ precondition(gradient)) < 0.5 * slope**2)
        if agreement > 0.1:
            break
    return trial, agreement, share


def _iterated_inversely(point: Point, preconditioner: Preconditioner, driver: Driver) -> Point:
    """Far from a minimum the quadratic model is poor, but a step of inverse iteration is not.

    That is what a whole preconditioned gradient step is, where a trace term has been factorised.
    """
    while preconditioner.inverts(point) and not driver.limit_reached():
        step = preconditioner.at(point)(-point.gradient)
        if not (np.isfinite(step).all() and -point.gradient @ step > _SETTLED * point.size):
            break
        trial = point.moved(step)
        if not trial.value < point.value:
            break
        fall, point = point.value - trial.value, trial
        _record(point, driver)
        if fall < 0.03 * point.size:
            break
    return point


def _record(point: Point, driver: Driver) -> None:
    x = point.form.coordinates(point.state) if driver.callback else None
    driver.record(point.value + point.form.constant, x=x)


def is_balanced(point: Point, share: float) -> bool:
    """Whether the normals hold all but this share of each frame's gradient, and none is left."""
    form = point.form
    parts = zip(form.frames, form.blocks(point.gradient), form.blocks(point.slopes), strict=True)
    balanced = all(
        np.linalg.norm(left * frame.units) <= share * np.linalg.norm(whole * frame.units)
        for frame, left, whole in parts
    )
    return balanced and not point.gradient[form.spans[-1]].any()
