"""The one test that awards `local` and `stationary`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Evaluation
from talweg.forms.optimality.asymptotes import is_blurred, is_in_a_pole
from talweg.forms.optimality.curvature import Curvature, curvature_on
from talweg.forms.optimality.face import Face, share
from talweg.forms.optimality.probes import Search
from talweg.forms.optimality.runaway import violation
from talweg.forms.optimality.terrain import ExpiredError, Terrain
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.results.certificate import Status

_MOST_MOVES = 40
#: Above this many variables, a last step that `tol` does not call for is not worth taking.
#: With constraints it costs a factorisation, and the solver has taken such steps already.
_LARGE, _LARGE_WITH_ROWS = 1000, 150
#: An objective this small is too near the end of the number range to be compared with anything.
_UNDERFLOW = 1e-240

PLATEAU = (
    "The objective levels off along some direction instead of turning upward, so this is a "
    "plateau or an asymptote and no minimum has been shown. Parameters may be running off towards "
    "a limit that no values attain: start elsewhere, add bounds, or simplify the model."
)
_BLURRED = (
    "The terms have grown so large that rounding error hides the objective's changes. "
    "Start elsewhere, or add bounds."
)
_POLE = (
    "The point is next to where the objective is undefined or infinite: a pole, perhaps. "
    "Add bounds that keep the variables away from it."
)


class Verdict(NamedTuple):
    """`local`; `stationary` if curvature could not be checked; else `limit`, with the reason."""

    status: Status
    multipliers: Array
    prices: Array
    stationarity: float
    violation: float
    complementarity: float
    #: A step from the given point to a feasible one that is lower. Take it whole and go on.
    escape: Array | None
    message: str
    #: What the verdict is about: the given point, or one that last short steps led to.
    point: Evaluation
    #: The Lagrangian's Hessian at that very point, if it was written out.
    hessian: Any = None

    def answer(self, point: Evaluation | None = None) -> LocalAnswer:
        """Always at the verdict's own point."""
        return LocalAnswer(
            self.status,
            self.point.x,
            float(self.point.value[0]),
            self.multipliers,
            self.prices,
            self.stationarity,
            self.violation,
            self.complementarity,
            self.message,
        )


class _Finding(NamedTuple):
    status: Status
    message: str = ""
    better: Evaluation | None = None


def judge(
    form: Smooth,
    point: Evaluation,
    multipliers: Array | None,
    tol: float,
    hessian: Any = None,
    *,
    expired: Callable[[], bool] = lambda: False,
) -> Verdict:
    """What can be shown about `point`, which is within the bounds.

    `multipliers` are a guess to refine, and `hessian` is the Lagrangian's exact one for them.
    No scale-free test accepts a point near a minimum at zero, or a singular one, so short
    finishing steps are taken here. A longer one is handed back as `escape`.
    """
    with np.errstate(all="ignore"):
        first = face = Face(form, point, multipliers, tol, hessian)
        for _ in range(_MOST_MOVES):
            try:
                finding = _examine(face, expired)
            except ExpiredError:
                finding = _Finding(Status.LIMIT, "Time ran out while the point was being checked.")
            if finding.better is None:
                return _verdict(face, finding, None)
            if finding.status == Status.LOCAL:  # The Hessian was seen to hold that far.
                face = Face(form, finding.better, face.weights[1:], tol, face.hessian)
                return _verdict(face, finding, None)._replace(hessian=None)
            if not _is_short(face, finding.better):
                break
            face = Face(form, finding.better, face.weights[1:], tol, None)
        assert finding.better is not None
        lowers = first.violation <= tol
        return _verdict(first, finding, finding.better.x - point.x if lowers else None)


def _verdict(face: Face, finding: _Finding, escape: Array | None) -> Verdict:
    prices = np.where(face.walls, face.slope, face.prices) if face.form.bounded else face.prices
    return Verdict(
        finding.status,
        face.weights[1:],
        prices,
        face.stationarity() if face.defined else np.inf,
        face.violation,
        face.complementarity,
        escape,
        finding.message,
        face.point,
        face.hessian,
    )


def _is_short(face: Face, better: Evaluation) -> bool:
    """Coordinates change by a small share of the point's size, or arrive at zero."""
    change = abs(better.x - face.x) / face.lengths
    size = abs(face.x / face.lengths).max()
    if abs(better.value[0] - face.point.value[0]) <= 1e-8 * face.energy:
        size = max(size, 1e-4)
    return bool(((change <= 0.02 * size) | (abs(better.x) <= 1e-3 * abs(face.x))).all())


def _examine(face: Face, expired: Callable[[], bool]) -> _Finding:
    if not face.defined:
        return _Finding(Status.LIMIT, "A value or a derivative is not finite at this point.")
    terrain = Terrain(face, expired)
    if face.violation > face.tol:
        return _regained(terrain)
    if face.count and not face.slope.any() and _is_constant(face):
        return _Finding(Status.LOCAL)
    if 0 < face.energy < _UNDERFLOW:
        # Either the point is all but zero, or it lies far out on a tail.
        zero = terrain.at(-face.x)
        arrived = zero is not None and zero.height <= 0 and (zero.point.x != face.x).any()
        return _Finding(Status.LIMIT, PLATEAU, zero.point if zero and arrived else None)
    if is_in_a_pole(terrain):
        return _Finding(Status.LIMIT, _POLE)
    if is_blurred(terrain):
        return _Finding(Status.LIMIT, _BLURRED)
    if face.count and (swept := _swept(face)) is not None:
        return _Finding(Status.LIMIT, "Some coordinates are all but zero.", swept)
    if (landing := face.landing()) is not None:
        landed = terrain.at(landing)
        if landed is not None and not landed.higher:
            return _Finding(Status.LIMIT, "A bound is all but met.", landed.point)
    curvature = curvature_on(face, face.tangent, face.held, expired)
    newton = curvature.newton(face.residual)
    gain = -0.5 * float(face.residual @ newton)
    if face.tangent is not None:
        values = face.point.value[1:][face.held_rows]
        newton = newton + face.tangent.restoring(values)
        gain += float(abs(values) @ abs(face.weights[1:][face.held_rows]))
    kink = face.kink()

    if kink:
        curvature.demote(lambda way: np.full(len(way), np.nan), face.residual)
    elif (radius := _test_radius(face, gain)) and not _is_steady(terrain, curvature, radius):
        curvature.demote(lambda way: terrain.model_error(radius * way) / radius, face.residual)
    elif curvature.complete and face.curved and not curvature.flat:
        finding = _regular(terrain, newton, gain)
        if finding is not None:
            return finding

    # Probes lie exactly on the constraints, so the point that they are compared with must too.
    rows = face.held_rows | (face.point.value[1:] > 0)
    if face.count and share(face.point.value[1:][rows], face.row_sizes[rows]) > 4e-12:
        restored = terrain.at(np.zeros(len(newton)))
        if restored is not None and (restored.point.x != face.x).any():
            return _Finding(Status.LIMIT, "The constraints are not met exactly.", restored.point)
        priced = abs(face.point.value[1:]) @ abs(face.weights[1:])
        if priced > face.tol * abs(face.point.value[0]) + 30 * face.noise:
            return _Finding(Status.LIMIT, "Constraints that carry a price cannot all be met here.")
    search = Search(terrain, curvature, smooth=not kink)
    found = search.descent(newton)
    if found is not None:
        return _Finding(Status.LIMIT, "A lower point lies nearby.", found.point)
    return _without_descent(search, kink)


def _is_constant(face: Face) -> bool:
    everything, objective = np.ones(len(face.x), bool), np.arange(face.count + 1) == 0
    return face.form.rows.feels(face.x, everything, objective) is False


def _swept(face: Face) -> Evaluation | None:
    """Specks that make up a row would pass for its scale, and hide a kink or a fork at zero."""
    sizes = abs(face.x)
    pulls = abs(face.slope) + abs(face.weights[1:]) @ face.steepness + face.diagonal * sizes
    specks = (sizes > 0) & (pulls > 0) & (pulls * sizes < 1e-3 * face.noise)
    specks &= (face.form.lower <= 0) & (face.form.upper >= 0)
    if not specks.any():
        return None
    is_made_up = (face.steepness @ (sizes * specks) > 1e-3 * face.row_sizes).any()
    empty = (face.row_sizes == 0) & (face.weights[1:] != 0)
    if not (is_made_up or empty.any()):
        return None
    point = face.form.rows.at(face.x * ~specks)
    # In x * y at y == 0, a speck of x makes up the gradient alone.
    if not (is_made_up or (abs(face.row_jacobian(point)).sum(axis=1) == 0)[empty].any()):
        return None
    is_level = abs(point.value[0] - face.point.value[0]) <= face.noise
    return point if is_level and violation(face.form, point) <= 1e-12 else None


def _test_radius(face: Face, gain: float) -> float:
    """Curvature proves a minimum only if it stays the same this far: well beyond the Newton step,
    and clear of the gradient's rounding error."""
    radius = max(8 * abs(2 * gain) ** 0.5, 1e4 * face.precision * face.energy**0.5)
    if ((face.diagonal * face.x**2 < 1e6 * face.noise) & (face.x != 0)).any():
        # Derivatives along a coordinate that the value barely feels may be all rounding error.
        radius = max(radius, (100 * face.noise) ** 0.5)
    return radius


def _is_steady(terrain: Terrain, curvature: Curvature, radius: float) -> bool:
    errors = curvature.components(terrain.model_error(radius * curvature.mixture()))
    return bool(abs(errors).max(initial=0.0) <= 0.1 * radius)


def _regular(terrain: Terrain, newton: Array, gain: float) -> _Finding | None:
    """There is a strict minimum about a Newton step away. Is that near enough?"""
    face = terrain.face
    # A zero stays one: as the start of another solve, a speck would pass for a tiny unit.
    newton = np.where((face.x == 0) & (abs(newton) <= 1e-20 * face.lengths), 0.0, newton)
    error = share(newton, abs(face.x))
    placed = error <= face.tol and gain <= face.tol * abs(face.point.value[0])
    near = placed or gain <= face.noise
    enough = 0.1 * face.tol if placed and face.form.rows.is_dear and not face.count else 0.0
    is_large = len(newton) > (_LARGE_WITH_ROWS if face.count else _LARGE)
    if near and (error <= max(enough, 1e-11) or is_large or face.hessian is None):
        return _Finding(Status.LOCAL)
    probe = terrain.at(newton)
    if near:
        return _Finding(Status.LOCAL, "", None if probe is None or probe.higher else probe.point)
    if probe is None or probe.height > (0.0 if gain > 30 * face.noise else probe.noise):
        return None
    if gain <= 30 * face.noise or probe.height < -0.1 * gain or face.count:
        return _Finding(Status.LIMIT, "The gradient is not yet zero.", probe.point)
    return None


def _regained(terrain: Terrain) -> _Finding:
    """A row whose terms all tend to zero looks violated until they are exactly zero."""
    face = terrain.face
    faint = abs(face.x) <= 1e-5 * face.lengths
    probe = terrain.at(-face.x * faint) or terrain.at(np.zeros(len(faint)))
    message = f"A constraint is violated by {face.violation:.1e} of its size."
    return _Finding(Status.LIMIT, message, probe and probe.point)


def _without_descent(search: Search, kink: str) -> _Finding:
    face = search.face
    balanced = face.stationarity() <= max(face.tol, 30 * (face.noise / face.unit) ** 0.5)
    if kink:
        message = f"The point is on a kink of {kink}, where derivatives cannot show a minimum."
        return _Finding(Status.STATIONARY if balanced else Status.LIMIT, message)
    if search.walker.cut_off:
        return _Finding(Status.LIMIT, _POLE)
    if search.plateau:
        return _Finding(Status.LIMIT, PLATEAU)
    if not balanced:
        return _Finding(
            Status.LIMIT,
            "The gradient is not zero, yet no step against it lowers the objective: the function "
            "may be noisy or not smooth here, or the constraints may have no multipliers.",
        )
    if not (search.complete and face.curved):
        return _Finding(Status.STATIONARY, "The curvature could not be checked in every direction.")
    return _Finding(Status.LOCAL)
