"""Recognise total variation, whether it was written with `tv`, `diff` or slices."""

import numpy as np

from talweg.arrays import Array, PerEntry, compact
from talweg.forms.split.variation import Variation
from talweg.linear.algebra import leaves_of
from talweg.linear.gradient import Gradient, Stencil
from talweg.linear.maps import Entries, LinearMap, Selection
from talweg.linear.matrices import Sparse

_MOST_DIRECTIONS, _MOST_CHANNELS = 13, 256


def is_light(linear: LinearMap) -> bool:
    """Whether the map is made of indexing, differences and sparse matrices."""
    return all(isinstance(m, Selection | Entries | Gradient | Sparse) for m in leaves_of(linear))


def as_variation(linear: LinearMap, radii: PerEntry, width: int) -> Variation | None:
    """The sum of radii * lengths of runs of `width` rows, if those are a point's differences."""
    if type(linear) is Gradient:
        count = len(linear.axes)
        stencil = Stencil(linear.strides(), np.ones(count), linear.live())
        if width == 1:
            each = [radii if isinstance(radii, float) else radii[a::count] for a in range(count)]
            return Variation(stencil, each, 0)
        if width % count == 0 and (channels := width // count) <= _MOST_CHANNELS:
            own = radii if isinstance(radii, float) else radii.repeat(channels)
            return Variation(stencil, [own], channels)
    if not is_light(linear) or linear.stored_size() > 4 * linear.shape[0]:
        return None
    matrix = Sparse(linear.entries().matrix()).matrix().tocsr()
    matrix.eliminate_zeros()
    matrix.sort_indices()
    counts = np.diff(matrix.indptr)
    rows = counts.nonzero()[0]
    if not len(rows) or (counts[rows] != 2).any() or (matrix.data[::2] != -matrix.data[1::2]).any():
        return None
    points, scales = matrix.indices[::2], abs(matrix.data[::2])
    reach = matrix.indices[1::2] - points
    strides = np.bincount(reach).nonzero()[0]
    if len(strides) > _MOST_DIRECTIONS:
        return None
    directions = np.searchsorted(strides, reach)
    live = np.zeros((len(strides), linear.shape[1]), bool)
    live[directions, points] = True
    if np.count_nonzero(live) < len(rows):
        return None
    weights = scales * (radii if isinstance(radii, float) else radii[rows // width])
    if width > 1:
        return _isotropic(strides, live, directions, points, rows // width, weights)
    table = np.zeros(live.shape)
    table[directions, points] = weights
    stencil = Stencil(strides, np.ones(len(strides)), live)
    return Variation(stencil, [_where_live(*pair) for pair in zip(table, live, strict=True)], 0)


def _where_live(values: Array, live: Array) -> PerEntry:
    common = compact(values[live])
    return common if isinstance(common, float) else values


def _isotropic(
    strides: Array, live: Array, directions: Array, points: Array, groups: Array, weights: Array
) -> Variation | None:
    """If each group starts from one point, and all weight the directions in one proportion."""
    if not weights.all():
        return None
    table = np.zeros(live.shape)
    table[directions, points] = weights
    complete = live.all(axis=0)
    same_group, same_point = np.diff(groups) == 0, np.diff(points) == 0
    used = np.asarray(live.any(axis=0))
    if not complete.any() or (same_group != same_point).any():
        return None
    if np.count_nonzero(used) != np.count_nonzero(~same_group) + 1:
        return None
    scales = table[:, complete.argmax()] / table[:, complete.argmax()].max()
    table /= scales[:, None]
    radii = table.max(axis=0)
    if (live & (table < (1 - 1e-15) * radii)).any():
        return None
    return Variation(Stencil(strides, scales, live), [_where_live(radii, used)], 1)


def merged(first: Variation, second: Variation) -> Variation | None:
    """The sum of two variations as one, if it is one."""
    a, b = first.linear, second.linear
    alike = np.array_equal(a.strides, b.strides) and np.array_equal(a.scales, b.scales)
    in_second = b.live.any(axis=0)
    if alike and first.channels == second.channels < 2 and not (a.live & in_second).any():
        radii = [compact(row) for row in np.where(in_second, second.radii, first.radii)]
        return Variation(Stencil(a.strides, a.scales, a.live | b.live), radii, first.channels)
    if first.channels or second.channels:
        return None
    parts = [(a.strides, b.strides), (a.scales, b.scales), (a.live, b.live)]
    radii = [compact(row) for row in (*first.radii, *second.radii)]
    return Variation(Stencil(*map(np.concatenate, parts)), radii, 0)
