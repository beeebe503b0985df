"""The objective on the feasible set around a point, as probes see it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Evaluation
from talweg.forms.optimality.face import Face, share
from talweg.forms.optimality.tangent import Tangent
from talweg.results.certificate import ROUNDING


class ExpiredError(Exception):
    """The time limit passed during the probes."""


class Probe(NamedTuple):
    """A feasible point, its height above the one being judged, and the error in that height."""

    point: Evaluation
    height: float
    noise: float

    @property
    def lower(self) -> bool:
        return self.height < -self.noise

    @property
    def higher(self) -> bool:
        return self.height > 30 * self.noise


class Terrain:
    """Every probe is first brought back within the bounds and onto the constraints."""

    def __init__(self, face: Face, expired: Callable[[], bool]) -> None:
        self.face, self.form, self.expired = face, face.form, expired
        self.priced = np.flatnonzero(face.weights)
        self.level = self._merit(face.point)
        #: How many probes fell outside the objective's domain.
        self.undefined = 0

    def _merit(self, point: Evaluation) -> float:
        """The Lagrangian, so that what is left of a violation buys no descent."""
        return float(self.face.weights[self.priced] @ point.value[self.priced])

    def within_bounds(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.form.lower), self.form.upper)

    def moved(self, x: Array, step: Array) -> Array:
        """x + step within the bounds. What all but arrives at zero or a bound arrives exactly."""
        moved = x + step
        doubt = 1e-12 * abs(step)
        moved[abs(moved) <= doubt] = 0.0
        if self.form.bounded:
            lower, upper = self.form.lower, self.form.upper
            moved = np.where(
                moved <= lower + doubt, lower, np.where(moved >= upper - doubt, upper, moved)
            )
        return moved

    def at(self, step: Array, origin: Array | None = None) -> Probe | None:
        """None where the objective is undefined or the feasible set is not regained."""
        if self.expired():
            raise ExpiredError
        face = self.face
        x = self.moved(face.x if origin is None else origin, step)
        if not np.isfinite(x).all():
            return None
        point = self._restored(x) if face.count else self.form.rows.at(x)
        if point is None:
            return None
        if not np.isfinite(height := self._merit(point) - self.level):
            self.undefined += 1
            return None
        magnitude = float(abs(face.weights[self.priced]) @ point.magnitudes()[self.priced])
        noise = face.rounding(magnitude, float((face.diagonal * point.x) @ point.x))
        return Probe(point, height, max(face.noise, noise))

    def _restored(self, x: Array) -> Evaluation | None:
        """Gauss-Newton steps onto the held rows and any that become violated."""
        face, form = self.face, self.form
        rows, held, tangent = face.held_rows, face.held, face.tangent
        steepness, previous = face.steepness, np.inf
        for _ in range(12):
            point = form.rows.at(x)
            values = point.value[1:]
            if not (values < np.inf).all():
                return None
            sizes = point.magnitudes()[1:] + steepness @ abs(x)
            crossed = ~rows & (values > ROUNDING * sizes)
            rows = rows | crossed
            error = share(values[rows], sizes[rows])
            distance = share(values[rows], (steepness @ face.lengths + face.row_sizes)[rows])
            stalled = distance > 0.1 * previous
            if error <= ROUNDING or (stalled and error <= 1e-12):
                return point
            if distance > 2 * previous and not crossed.any():
                return None
            if tangent is None or stalled or crossed.any():
                jacobian = face.row_jacobian(point)[rows]
                if not np.isfinite(jacobian.sum()):
                    return None
                tangent = Tangent(
                    jacobian,
                    np.where(held, 0.0, face.lengths),
                    face.precision,
                    face.row_sizes[rows],
                )
            step = tangent.restoring(values[rows])
            blocked = (x + step < form.lower) | (x + step > form.upper)
            x, previous = self.moved(x, step), distance
            if blocked.any():
                held, tangent, previous = held | blocked, None, np.inf
        return None

    def slope(self, point: Evaluation) -> Array:
        """The gradient along the face at a nearby point, with that point's own multipliers."""
        face = self.face
        gradient = face.gradient_at(point)
        if face.tangent is not None:
            weights = face.weights.copy()
            weights[1:][face.held_rows] += face.tangent.multipliers(gradient)
            gradient = face.gradient_at(point, weights)
        return gradient

    def model_error(self, step: Array) -> Array:
        """The gradient after `step`, less what the quadratic model predicts."""
        face, form = self.face, self.form
        x = face.x + step
        if form.bounded:
            outside = (x < form.lower) | (x > form.upper)
            if outside.any():
                x = self.within_bounds(np.where(outside & (face.tangent is None), x - 2 * step, x))
        point = form.rows.at(x)
        if face.tangent is not None:
            x = self.within_bounds(x + face.tangent.restoring(point.value[1:][face.held_rows]))
            if not np.isfinite(x).all():
                return np.full(len(x), np.nan)
            point = form.rows.at(x)
        error = self.slope(point) - face.gradient - face.product(x - face.x)
        return face.reduced(error)
