"""Put a first mesh's pieces where data or observations call for them, or an integrator did."""

from collections.abc import Mapping

import numpy as np

from talweg.arrays import Array
from talweg.continuum.lifting import Lifting, Points
from talweg.continuum.marching import Trajectory
from talweg.continuum.meshes import Mesh
from talweg.continuum.survey import Meshes, Survey
from talweg.expressions.expression import CONTINUOUS, VARIABLE, Expression, in_order
from talweg.expressions.fields import Interval, Sample, domain_of

#: Solutions of initial value problems are smooth, so a high degree pays.
_DEGREE = 6
#: Observations ask for no more pieces than this, however many they are.
_MOST_OBSERVED = 400
#: A piece is about as accurate as so many of the integrator's steps.
_STEPS_EACH = 8
#: Until a function has moved by this share of its size, the integrator is only finding its feet.
_STIRRED = 0.03
#: Known terms are looked at in so many places, for a gap of this share of their range.
_SAMPLES, _MISSED = 2**14, 0.3


def observed_meshes(survey: Survey, meshes: Meshes) -> Meshes:
    """Whoever took the observations knew the time scales. No piece is wider than in `meshes`."""
    samples = [node.shares for node in in_order([survey.objective]) if type(node) is Sample]
    ((key, mesh),), times = meshes.items(), np.unique(np.concatenate([0.0, *samples], axis=None))
    if survey.intervals[key].degree is None:
        mesh = Mesh(mesh.edges, max(mesh.count, _DEGREE), mesh.radau)
    # A near neighbour would make a sliver, unless it is as near to the first end.
    times = times[np.diff(times, prepend=0.0) > np.minimum(0.1 * times, 0.2 / len(times))]
    times = times[times < 0.99][:: -(-len(times) // _MOST_OBSERVED) or 1]
    return {key: _through(times, survey.intervals[key].breaks, mesh, mesh.widths.max())}


def forced_meshes(survey: Survey, meshes: Meshes, values: Mapping[int, Array]) -> Meshes:
    """Cut pieces until their points see the known terms. Halving alone would miss a short pulse."""
    if len(meshes) > 1 or not (terms := _known_terms(survey)):
        return meshes
    ((key, mesh),), fine = meshes.items(), (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    lifting, points = Lifting(meshes, {}), Points({key: fine}, _SAMPLES)
    rows = np.vstack([lifting.at(t, points).evaluate(values).reshape(-1, _SAMPLES) for t in terms])
    rows = rows[np.isfinite(rows).all(axis=1)]
    for _ in range(_SAMPLES.bit_length()):
        seen, missed = mesh.quadrature()[0], np.zeros(_SAMPLES, bool)
        for row in rows:
            drawn = np.interp(fine, seen, np.interp(seen, fine, row))
            missed |= abs(row - drawn) > _MISSED * np.ptp(row) + 1e-12 * abs(row)
        misses = np.bincount(mesh.edges.searchsorted(fine[missed]) - 1, minlength=len(mesh.widths))
        if not (cut := (misses > 0) & (mesh.widths > 4 / _SAMPLES)).any():
            break
        mesh = mesh.split(1 + cut)
    return meshes if mesh is meshes[key] else {key: mesh}


def _known_terms(survey: Survey) -> list[Expression]:
    """The largest parts of the problem that vary with the coordinate, but with no unknown."""
    roots = [survey.objective, *(each.excess for each in survey.constraints)]
    parts = (arg for node in in_order(roots) if node.flags & VARIABLE for arg in node.args)
    known = (each for each in parts if each.flags & (CONTINUOUS | VARIABLE) == CONTINUOUS)
    return [each for each in known if type(each) is not Interval and domain_of(each)]


def marched_meshes(survey: Survey, meshes: Meshes, trajectory: Trajectory, fixed: bool) -> Meshes:
    """If the mesh is `fixed`, its pieces are only moved."""
    ((key, mesh),), shares = meshes.items(), trajectory.shares
    values = np.vstack(list(trajectory.values.values()))
    first = values[:, :1]
    sizes = np.where(first == 0, abs(values).max(axis=1, keepdims=True), abs(first))
    moved = abs(values - first) > _STIRRED * sizes
    shares, breaks = shares[max(moved.any(axis=0).argmax(), 1) :], survey.intervals[key].breaks
    if not fixed:
        steps = _through(shares[:-2:_STEPS_EACH], breaks, mesh, mesh.widths.max())
        # The given mesh's edges stay wherever its pieces are the shorter.
        wide = steps.widths[steps.edges.searchsorted(mesh.edges[1:-1]) - 1] > 2 * mesh.widths[1:]
        places = np.concatenate([steps.edges, mesh.edges[1:-1][wide]])
        return {key: _through(places, breaks, mesh, mesh.widths.max())}
    shares = np.unique(np.concatenate([[0.0, 1.0], shares]))
    effort = np.linspace(0, 3, len(shares)) + shares
    ends = np.unique(np.concatenate([[0.0, 1.0], breaks]))
    marks = np.interp(ends, shares, effort)
    parts = np.maximum(np.diff(np.rint(len(mesh.widths) * marks / 4)), 1).astype(int)
    edges = np.interp(Mesh(marks, mesh.count, mesh.radau).split(parts).edges, effort, shares)
    edges[np.append(0, parts.cumsum())] = ends
    return {key: Mesh(edges, mesh.count, mesh.radau)}


def _through(places: Array, breaks: Array, like: Mesh, widest: float) -> Mesh:
    ends = np.concatenate([[0.0, 1.0], breaks])
    places = places[(abs(places[:, None] - ends) > 1e-6 * ends).all(axis=1)]
    mesh = Mesh(np.unique(np.concatenate([ends, places])), like.count, like.radau)
    return mesh.split(np.ceil(mesh.widths / (1.3 * widest)).astype(int))
