"""From any start to a local minimum: past saddles, and over both signs of each determinant."""

from collections.abc import Callable
from itertools import compress, product
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.forms.optimality import Verdict
from talweg.forms.optimality.verdict import PLATEAU
from talweg.forms.orthogonal import OnManifold
from talweg.results.certificate import ROUNDING, Status
from talweg.solvers.driver import Driver
from talweg.solvers.manifold.point import Point
from talweg.solvers.manifold.preconditioner import Preconditioner
from talweg.solvers.manifold.region import Descent, descend, truncated_newton

_MOST_ESCAPES = 30
#: Curvature below this share of the typical is flat: only values can tell what happens along it.
_FLAT = 1e-7
#: The angle by which a point is moved along a flat direction.
_KICK = 0.1
#: With up to this many square frames, every combination of signs is tried.
_FEW_SQUARES = 3


class Found(NamedTuple):
    point: Point
    status: Status
    message: str = ""


def placed(
    form: OnManifold, x: Array, random: np.random.Generator, tries: int = 20
) -> Point | None:
    """A point near `x` at which the objective is defined. NaN in a frame stands for any value."""
    turns = (True,) * len(form.frames)
    for attempt in range(tries):
        state = form.state(x)
        for frame, block in zip(form.frames, form.blocks(state), strict=True):
            if attempt:  # Logarithms and roots are the usual trouble, so half are positive.
                block[:] = (random.random(frame.shape) - 0.5 * (attempt % 2 == 0)) * frame.units
            block[:] = frame.nearest(block, random)
        point = Point(form, state, turns)
        if np.isfinite(point.value) and (tries == 1 or np.isfinite(point.slopes).all()):
            return point
    return None


class Search:
    """`judge` is the general test of a point, given where it is affordable, for hard cases."""

    def __init__(
        self, form: OnManifold, driver: Driver, judge: Callable[[Array], Verdict] | None
    ) -> None:
        self.form, self.driver, self.judge = form, driver, judge
        self.preconditioner = Preconditioner(driver.random)

    def minimum(self, start: Point) -> Found:
        best = self._from(start)
        squares = [i for i, frame in enumerate(self.form.frames) if frame.is_square]
        tries: list[tuple[Point | None, list[int]]]
        if len(squares) <= _FEW_SQUARES:
            flips = [list(compress(squares, c)) for c in product((0, 1), repeat=len(squares))][1:]
            tries = [(origin, flip) for flip in flips for origin in (best.point, start)]
        else:
            tries = [(None, [i]) for i in squares]
        for origin, flip in tries:
            if self.driver.limit_reached():
                break
            mirrored = _mirrored(origin or best.point, flip)
            if np.isfinite(mirrored.value):
                other = self._from(mirrored)
                lower = other.point.value < best.point.value - ROUNDING * best.point.terms
                best = other if lower else best
        if squares and self.driver.limit_reached():
            return Found(best.point, Status.LIMIT)
        return best

    def _from(self, point: Point) -> Found:
        for _ in range(_MOST_ESCAPES):
            point, arrived, creep = self._descended(point)
            if self.driver.limit_reached():
                return Found(point, Status.LIMIT)
            found, lower = self._examined(point, arrived, creep)
            if self.judge and lower is None and found.status != Status.LOCAL and arrived:
                found, lower = self._judged(point)
            if lower is None:
                return found
            point = lower
        return Found(point, Status.LIMIT, "Lower points kept appearing.")

    def _descended(self, point: Point) -> Descent:
        return descend(self._without_idle_turns(point), self.preconditioner, self.driver)

    def _without_idle_turns(self, point: Point) -> Point:
        """Rotations that the objective does not feel would only make the Hessian singular."""
        turns = point.feels_turns()
        if not all(turns):  # A stationary point feels none, so look beside it too.
            random, step = self.driver.random, np.zeros(len(point.state))
            for frame, block in zip(self.form.frames, self.form.blocks(step), strict=True):
                block[:] = 0.3 * frame.nearest(block, random)
            turns = tuple(map(max, turns, point.moved(step).feels_turns()))
        return point if turns == point.turns else Point(self.form, point.state, turns)

    def _judged(self, point: Point) -> tuple[Found, Point | None]:
        assert self.judge is not None
        form, x = self.form, self.form.coordinates(point.state)
        verdict = self.judge(x)
        end = verdict.point.x if verdict.escape is None else x + verdict.escape
        there = Point(form, form.restored(form.state(end)), point.turns)
        return Found(there, verdict.status, verdict.message), (
            None if verdict.escape is None else there
        )

    def _examined(
        self, point: Point, arrived: bool, creep: Array | None
    ) -> tuple[Found, Point | None]:
        """Solve with the Hessian for a random right side.

        While conjugate gradients meet only positive curvature, the residual cannot shrink along a
        direction of negative curvature. So if all of it shrinks, there is no such direction.
        """
        if not arrived:
            return Found(point, Status.LIMIT, "The gradient is not yet zero."), None
        if (whole := self._without_idle_turns(point)).turns != point.turns:
            return Found(point, Status.LIMIT), whole
        if point.rest is not None and (kink := point.rest.kink()):
            return Found(point, Status.LIMIT, f"The point is on a kink of {kink}."), None
        precondition, random = self.preconditioner.at(point, renew=False), self.driver.random
        noise = random.standard_normal(len(point.state))
        for frame, block in zip(self.form.frames, self.form.blocks(noise), strict=True):
            block /= frame.units
        free = self.form.spans[-1]
        noise = point.projected(noise)
        # Give each block, and each free coordinate, a like share in the preconditioner's norm.
        shares = noise * precondition(noise)
        for span in self.form.spans[:-1]:
            noise[span] /= np.sqrt(abs(shares[span].mean())) or 1.0
        noise[free] *= abs(noise[free]) / np.sqrt(shares[free])
        reduction = 1e-2 / len(noise) ** 0.5
        step = truncated_newton(point, noise, precondition, np.inf, reduction, self.driver, _FLAT)
        # The solution leans towards the flattest directions.
        is_flat = 2 * step.gain < 100 * _FLAT * step.length**2
        way = step.move if step.downhill is None else step.downhill
        if (step.downhill is not None or is_flat) and (lower := self._lower_along(point, way)):
            return Found(point, Status.LIMIT), lower
        if len(self.form.free) and not self._holds_free(point, precondition(noise)):
            return Found(point, Status.LIMIT, PLATEAU), None
        flats = [] if creep is None else [creep]
        for flat in [*flats, way, -way] if is_flat else flats:
            if lower := self._lower_beyond(point, flat):
                return Found(point, Status.LIMIT), lower
        if step.solved and not self.driver.limit_reached():
            return Found(point, Status.LOCAL), None
        status = Status.LIMIT if self.driver.limit_reached() else Status.STATIONARY
        return Found(point, status, "The curvature could not be checked in every direction."), None

    def _turning(self, way: Array) -> float:
        """About the largest angle by which a step turns a column."""
        blocks = zip(self.form.frames, self.form.blocks(way), strict=True)
        return max(float((b * f.metric.times(b)).sum(axis=0).max()) for f, b in blocks) ** 0.5

    def _holds_free(self, point: Point, way: Array) -> bool:
        """Whether moving the free coordinates raises the objective as its curvature says.

        Unlike a frame they can run along an asymptote, where the gradient fades but does not turn.
        """
        free, step = self.form.spans[-1], np.zeros(len(way))
        step[free] = point.state[free]
        rise = 1e-9 * (point.terms + 1e-3 * abs(float(step @ point.bend(step))))
        step[free] = way[free]
        if not (curvature := float(step @ point.bend(step))) > 0:
            return False
        step *= (2 * rise / curvature) ** 0.5
        rises = [point.moved(sign * step).value - point.value for sign in (1, -1)]
        return all(0.5 * rise <= each <= 2 * rise for each in rises)

    def _lower_beyond(self, point: Point, way: Array) -> Point | None:
        """Descend again from along a flat direction: a valley may fall where no line does."""
        beside = point.moved(way * (_KICK / (self._turning(way) or np.inf)))
        if not np.isfinite(beside.value):
            return None
        end = self._descended(beside).point
        return end if end.value < point.value - 1e-9 * max(point.terms, end.terms) else None

    def _lower_along(self, point: Point, way: Array) -> Point | None:
        way = way / (self._turning(way) or 1.0)
        enough = point.value - 1e3 * ROUNDING * point.terms
        for length in 4.0 ** -np.arange(10):
            trials = [point.moved(sign * length * way) for sign in (1, -1)]
            if lower := [each for each in trials if -np.inf < each.value < enough]:
                return min(lower, key=lambda each: each.value)
        return None


def _mirrored(point: Point, frames: list[int]) -> Point:
    """The point with these frames reflected, each along the direction that costs least."""
    state = point.state.copy()
    for i in frames:
        block = point.form.blocks(state)[i]
        axis = np.linalg.eigh(np.nan_to_num(point.pressures[i]))[1][:, -1]
        block -= 2 * np.outer(block @ axis, axis)
    return Point(point.form, state, (True,) * len(point.turns))
