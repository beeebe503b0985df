"""Follow a curved valley far, to tell a curve of minima from a slope that never ends.

Two exponentials whose rates merge while their amplitudes grow are the usual example. The floor's
slope is then lost in rounding at any one point, and shows only over a long way.
"""

from dataclasses import replace

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Evaluation
from talweg.forms.optimality.curvature import curvature_on
from talweg.forms.optimality.face import Face
from talweg.forms.optimality.terrain import Probe, Terrain
from talweg.results.certificate import ROUNDING

#: The leading coordinate is multiplied, or divided, by each of these in turn.
_FACTORS = 2.0 ** np.array([1 / 64, 1 / 8, 1 / 2, 1, 2, 3, *range(4, 22, 2), *range(32, 300, 24)])
#: How many of those the level side has to last for.
_LEVEL = 4
#: A first rise of this many times the rounding error is not a gradual one.
_LEAP = 1e5
#: How often a stride that loses the floor is shortened, on each side: near the point, where
#: a curve of minima may simply end, and once the floor has lasted for a factor of a million.
_HALVINGS_NEAR, _HALVINGS_FAR = 3, 10


def follow(terrain: Terrain, direction: Array, far: bool) -> tuple[Probe | None, bool]:
    """A lower point on the floor; else whether it rises one way and stays level the other."""
    face = terrain.face
    felt = abs(direction) / face.lengths
    shares = np.where((felt > 1e-3 * felt.max()) & (face.x != 0), abs(direction / face.x), 0.0)
    lead = int(shares.argmax())
    if not shares[lead]:
        return None, False
    tangent = direction * (face.x[lead] / direction[lead])
    sides = []
    growth = _FACTORS if far else _FACTORS[_FACTORS < 2000]
    for factors in growth, 1 / growth:
        floor = _floor_points(terrain, tangent, lead, factors)
        best = min(floor, key=lambda probe: probe.height, default=None)
        if best is not None and best.lower:
            return best, False
        sides.append(floor)
    level = [len(floor) >= _LEVEL and not any(p.higher for p in floor[:8]) for floor in sides]
    return None, (level[0] and _climbs(sides[1])) or (level[1] and _climbs(sides[0]))


def _climbs(floor: list[Probe]) -> bool:
    """Gradually, that is. Where a curve of minima ends, the objective leaps."""
    risen = [probe for probe in floor if probe.higher]
    return len(risen) > 1 and risen[0].height < min(_LEAP * risen[0].noise, risen[1].height)


def _floor_points(terrain: Terrain, tangent: Array, lead: int, factors: Array) -> list[Probe]:
    face = terrain.face
    known, floor = {1.0: face.x}, list[Probe]()
    pending, halvings = list(factors[::-1]), 0
    while pending:
        factor = pending.pop()
        if floor and floor[-1].higher and len(known) > 2:  # A short step confirms the rise.
            before, last = list(known)[-2:]
            factor = last * (last / before) ** 0.25
        probe = None
        for x in _guesses(known, tangent, factor):
            x[lead] = factor * face.x[lead]
            if not face.form.lower[lead] <= x[lead] <= face.form.upper[lead]:
                return floor
            trial = terrain.at(np.zeros(len(x)), x)
            if trial is not None and (probe is None or trial.height < probe.height):
                probe = trial
        probe = _settled(terrain, probe, lead)
        leapt = probe is None or probe.height > _LEAP * probe.noise
        allowed = _HALVINGS_FAR if abs(np.log10(list(known)[-1])) > 6 else _HALVINGS_NEAR
        if halvings < allowed and leapt and not any(each.higher for each in floor):
            pending += [factor, (factor * list(known)[-1]) ** 0.5]
            halvings += 1
            continue
        if probe is None or (floor and floor[-1].lower and probe.height >= floor[-1].height):
            break
        known[factor] = probe.point.x
        floor.append(probe)
        if sum(each.higher for each in floor) > 1 or probe.noise > face.energy > 0:
            break
    return floor


def _guesses(known: dict[float, Array], tangent: Array, factor: float) -> list[Array]:
    """Coordinates in such valleys go as a + b * factor + c / factor, or as its logarithm."""
    last = np.array(list(known)[-3:])
    points = np.array([known[each] for each in last])
    if len(last) < 3:
        return [points[-1] + (factor - last[-1]) * tangent]
    nodes = last / factor
    weights = [
        np.prod((1 - np.delete(nodes, k)) / (node - np.delete(nodes, k))) * node
        for k, node in enumerate(nodes)
    ]
    stride = np.log(factor / last[-1]) / np.log(last[-1] / last[-2])
    return [weights @ points, points[-1] + stride * (points[-1] - points[-2])]


def _settled(terrain: Terrain, probe: Probe | None, lead: int) -> Probe | None:
    """Newton's method with the leading coordinate held; None unless it gets to the floor."""
    for _ in range(8):
        if probe is None or _is_level(terrain.face, probe):
            return probe
        face = _holding(terrain.face, probe.point, lead)
        if not face.defined:
            return probe if probe.height <= probe.noise else None
        probe = probe._replace(noise=max(terrain.face.noise, face.noise))
        if probe.height <= probe.noise:
            return probe
        curvature = curvature_on(face, face.tangent, face.held, terrain.expired)
        step = curvature.newton(face.residual)
        if -(face.residual @ step) < 0.01 * probe.height:
            return probe
        trials = (terrain.at(length * step, face.x) for length in (1, 0.3, 0.1))
        height = probe.height
        probe = next((p for p in trials if p is not None and p.height < height), None)
    return None


def _is_level(face: Face, probe: Probe) -> bool:
    """Far away, a probe's noise may be overstated: it rests on the judged point's curvature."""
    is_exact_fit = face.noise > 2 * ROUNDING * face.magnitude
    plain = max(face.noise, ROUNDING * probe.point.magnitudes()[0])
    return probe.height <= probe.noise and (is_exact_fit or probe.height <= 30 * plain)


def _holding(face: Face, point: Evaluation, lead: int) -> Face:
    lower, upper = face.form.lower.copy(), face.form.upper.copy()
    lower[lead] = upper[lead] = point.x[lead]
    form = replace(face.form, lower=lower, upper=upper)
    return Face(form, point, face.weights[1:], face.tol, None)
