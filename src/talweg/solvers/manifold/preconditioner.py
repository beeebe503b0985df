"""An approximate inverse of the Hessian. Its norm shapes the trust region, so units drop out."""

from collections.abc import Callable

import numpy as np
import scipy.linalg as la

from talweg.arrays import EPSILON, Array
from talweg.linear.pencils import Solve
from talweg.solvers.manifold.point import Point
from talweg.solvers.manifold.shifts import Shift, across, shifts_at

#: Up to this many free coordinates have their curvatures computed one by one.
_FEW_FREE = 40
#: A dense factorisation costs about this share of its side in products with one column.
_FACTOR_COST = 0.25


class Preconditioner:
    """It keeps factorisations from point to point, and renews them when they have been paid for."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self._kept: dict[int, tuple[int, list[Shift]]] = {}
        self._products = 0

    def inverts(self, point: Point) -> bool:
        """Whether every frame has a factorised trace term here."""
        frames = range(len(point.form.frames))
        return all(self._shifts(point, i, renew=False) for i in frames)

    def at(self, point: Point, *, renew: bool = True) -> Callable[[Array], Array]:
        """From projected covectors to tangent steps."""
        form = point.form
        parts = [self._of_frame(point, i, renew) for i in range(len(form.frames))]
        diagonal = self._free_curvatures(point)

        def apply(covector: Array) -> Array:
            self._products += 1
            blocks = zip(parts, form.blocks(covector), strict=True)
            steps = [part(block).ravel() for part, block in blocks]
            return np.concatenate([*steps, covector[form.spans[-1]] / diagonal])

        return apply

    def _of_frame(self, point: Point, i: int, renew: bool) -> Solve:
        frame, y, normals = point.form.frames[i], point.blocks[i], point.normals[i]
        if not (shifts := self._shifts(point, i, renew)):
            curvature = self._typical_curvature(point, i)
            return lambda covector: frame.metric.solve(covector) / curvature
        trace = point.form.traces[i]
        assert trace is not None
        shares = None if trace.weights is None else np.linalg.inv(2 * trace.weights)
        solve, typical = across(point, i, shifts)
        stiffness = self._turning_stiffness(point, i, typical)

        def apply(covector: Array) -> Array:
            turn = y.T @ covector if point.turns[i] else None
            step = solve(covector if turn is None else covector - normals @ turn)
            step = step / 2 if shares is None else step @ shares
            return step if turn is None else step + y @ ((turn - turn.T) / (2 * stiffness))

        return apply

    def _turning_stiffness(self, point: Point, i: int, typical: float) -> float:
        """The curvature along a random rotation of the columns."""
        form, count = point.form, point.blocks[i].shape[1]
        if not point.turns[i] or count == 1:
            return typical
        turn, step = self._random.standard_normal((count, count)), np.zeros(len(point.state))
        form.blocks(step)[i][:] = point.blocks[i] @ (turn - turn.T)
        image = point.blocks[i].T @ form.blocks(point.bend(step))[i]
        return max(float(la.norm(image - image.T) / la.norm(turn - turn.T)) / 2, 1e-3 * typical)

    def _typical_curvature(self, point: Point, i: int) -> float:
        form, frame = point.form, point.form.frames[i]
        step = np.zeros(len(point.state))
        move = form.blocks(step)[i]
        move[:] = self._random.standard_normal(frame.shape) * frame.units
        image, slopes = form.blocks(point.bend(step))[i], form.blocks(point.gradient)[i]
        bend = np.vdot(image, frame.metric.solve(image)) / np.vdot(move, frame.metric.times(move))
        slope = np.vdot(slopes, frame.metric.solve(slopes)) / frame.shape[1]
        return float(np.sqrt(bend + slope)) or point.size or 1.0

    def _shifts(self, point: Point, i: int, renew: bool) -> list[Shift]:
        frame, trace = point.form.frames[i], point.form.traces[i]
        side, count = frame.shape
        if trace is None or not trace.pencil.can_factor or side < 4 * count:
            return []
        cost = 0.0 if trace.pencil.is_sparse or side < 300 else _FACTOR_COST * side / count
        since, shifts = self._kept.get(i, (0, None))
        if self._products - since >= max(cost, shifts is not None) and (renew or shifts is None):
            _, shifts = self._kept[i] = self._products, shifts_at(point, i)
        return shifts or []

    def _free_curvatures(self, point: Point) -> Array:
        span, count = point.form.spans[-1], len(point.form.free)
        if not count:
            return np.ones(0)
        few = count <= _FEW_FREE
        probes = np.eye(count) if few else self._random.choice([-1.0, 1.0], (4, count))
        images, step = np.empty(probes.shape), np.zeros(len(point.state))
        for probe, image in zip(probes, images, strict=True):
            step[span] = probe
            image[:] = point.bend(step)[span]
        curvatures = abs(images.diagonal()) if few else np.sqrt((images**2).mean(axis=0))
        # Where the objective is straight, a step may change it by about its own size.
        energy = max(point.size, float(abs(point.slopes) @ abs(point.state))) or 1.0
        curvatures = np.maximum(curvatures, point.slopes[span] ** 2 / (4 * energy))
        lengths = np.where(point.state[span] == 0, 1.0, abs(point.state[span]))
        return np.where(curvatures > 0, curvatures, EPSILON**0.5 * energy / lengths**2)
