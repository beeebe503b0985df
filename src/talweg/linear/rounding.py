"""Which entries of a product are zero, as far as rounding error lets one tell."""

from functools import reduce

import numpy as np

from talweg.arrays import Array
from talweg.linear.algebra import Chain, Sum
from talweg.linear.maps import Entries, LinearMap, Selection
from talweg.linear.matrices import Matrix
from talweg.results.certificate import ROUNDING

#: A map with at most this many entries in a row is written out to find its terms.
_SHORT_ROW = 3


def term_sizes(linear: LinearMap, sizes: Array) -> Array:
    """abs(linear) @ sizes. A fast transform spreads its error, so there all entries share one."""
    if isinstance(linear, Chain):
        return reduce(lambda inner, each: term_sizes(each, inner), linear.factors[::-1], sizes)
    if isinstance(linear, Sum):
        return reduce(np.add, (term_sizes(part, sizes) for part in linear.parts))
    if isinstance(linear, Selection):
        return abs(linear.apply(sizes))
    if isinstance(linear, Entries):
        return Entries(linear.rows, linear.columns, abs(linear.values), linear.shape).apply(sizes)
    if isinstance(linear, Matrix):
        used = sizes.nonzero()[0]
        return abs(linear.select(used).matrix()) @ sizes[used]
    if linear.stored_size() <= _SHORT_ROW * linear.shape[0]:
        return abs(linear.matrix()) @ sizes
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(sizes))
    largest = max(abs(linear.apply(each)).max() for each in (sizes, signs * sizes))
    return np.full(linear.shape[0], largest)


def without_rounding(values: Array, sizes: Array) -> Array:
    """The values, with zero for those that are lost in the rounding of terms of these sizes."""
    return np.where((abs(values) <= ROUNDING * sizes) & np.isfinite(values), 0.0, values)


def closest_point(rows: Array, targets: Array) -> Array:
    """The least x that comes closest to rows @ x == targets, for the rows of a seeming conflict.

    If its terms are far larger than the targets, the conflict may be only their rounding.
    """
    lengths = np.hypot.reduce(rows, axis=0, initial=0.0)
    lengths[lengths == 0] = 1.0
    # The rows are dependent to about the fourteenth digit, which must not count as a way out.
    return np.linalg.lstsq(rows / lengths, targets, rcond=1e-12)[0] / lengths
