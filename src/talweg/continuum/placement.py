"""Put a first mesh's pieces where the observations lie, or where an integrator needed its steps."""

import numpy as np

from talweg.arrays import Array
from talweg.continuum.marching import Trajectory
from talweg.continuum.meshes import Mesh
from talweg.continuum.survey import Meshes, Survey
from talweg.expressions.expression import in_order
from talweg.expressions.fields import Sample

#: Observations ask for no more pieces than this, however many they are.
_MOST_OBSERVED = 40
#: A piece is about as accurate as so many of the integrator's steps.
_STEPS_EACH = 4
#: Until a function has moved by this share of its size, the integrator is only finding its feet.
_STIRRED = 0.03


def observed_meshes(survey: Survey, meshes: Meshes) -> Meshes:
    """Whoever took the observations knew the time scales. No piece is wider than in `meshes`."""
    samples = [node.shares for node in in_order([survey.objective]) if type(node) is Sample]
    if len(meshes) > 1 or not samples:
        return meshes
    ((key, mesh),), times = meshes.items(), np.unique(np.concatenate(samples, axis=None))
    # A near neighbour would make a sliver, unless it is as near to the first end.
    times = times[np.diff(times, prepend=0.0) > np.minimum(0.1 * times, 0.2 / len(times))]
    times = times[times < 0.99][:: -(-len(times) // _MOST_OBSERVED) or 1]
    return {key: _through(times, survey.intervals[key].breaks, mesh, mesh.widths.max())}


def marched_meshes(survey: Survey, meshes: Meshes, trajectory: Trajectory, fixed: bool) -> Meshes:
    """If the mesh is `fixed`, its pieces are only moved."""
    ((key, mesh),), shares = meshes.items(), trajectory.shares
    values = np.vstack(list(trajectory.values.values()))
    moved = abs(values - values[:, :1]) > _STIRRED * abs(values).max(axis=1, keepdims=True)
    shares, breaks = shares[max(moved.any(axis=0).argmax(), 1) :], survey.intervals[key].breaks
    if not fixed:
        return {key: _through(shares[:-2:_STEPS_EACH], breaks, mesh, mesh.widths.max())}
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
