"""Let each free intercept absorb the far-off means of the columns and constants beside it.

In (A + 1e9) @ x + c - b everything of interest lies in the last digits of the terms, where no
library resolves it and a small relative violation means nothing. Writing c = d - 1e9 * sum(x)
removes the cancellation once, in the data, and leaves the multipliers as they were. Where the
solution itself lies far off, as map coordinates do, moving the origin to it does the same.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array, as_dense
from talweg.forms.conic import Conic
from talweg.forms.conic_certificate import BALANCED
from talweg.reformulate.conic.rows import Rows

#: A column is far off if its variance is at most this share of its mean square.
_FAR = 1e-5
#: Only the fullest columns are tried, which bounds the cost of looking.
_MOST_INTERCEPTS = 64
#: Up to this many cells, dense products beat the overhead of sparse ones.
_SMALL = 20_000


class Centring(NamedTuple):
    """The user's x[intercepts] is the form's, less means @ x, plus levels."""

    intercepts: Array
    #: A SciPy CSR array over the user's coordinates. It is zero in the intercepts' columns.
    means: Any
    levels: Array
    #: The coordinates whose columns are a multiple of an intercept's, to rounding.
    parallel: Array

    def to_user(self, x: Array) -> Array:
        x = x.copy()
        x[self.intercepts] += self.levels - self.means @ x
        return x

    def from_user(self, x: Array) -> Array:
        x = x.copy()
        x[self.intercepts] -= self.levels
        x[self.intercepts] += self.means @ x
        return x

    def limits(self, limits: Array) -> Array:
        """The user's bounds, on the form's coordinates. One that has means has no bounds."""
        limits = limits.copy()
        limits[:, self.intercepts] -= self.levels
        return limits

    def applied(self, u: Rows, width: int) -> Rows:
        """The same rows, as functions of the form's coordinates."""
        matrix = u.matrix(width)
        weights = matrix[:, self.intercepts]
        if not weights.nnz:
            return u
        removed = sp.csr_array(weights @ self.means)
        removed.resize(matrix.shape)
        rest = Rows.from_matrix(matrix - removed, u.offset + weights @ self.levels)
        # What rounding leaves of a parallel column would be scaled up and fitted like data.
        noise = np.isin(rest.columns, self.parallel)
        if noise.any():
            sizes = abs(removed[rest.rows[noise], rest.columns[noise]])
            noise[noise] = abs(rest.values[noise]) <= BALANCED * sizes
        return rest.without(noise)


def find_centring(form: Conic, scalars: list[int]) -> Centring | None:
    """`scalars` are the coordinates that are whole variables, and may be weighted intercepts."""
    count = form.unknowns
    if not len(candidates := _candidates(form, scalars)):
        return None
    data = _with_offset(form)
    far = _far_off(data, candidates)
    taken, moved = np.zeros(len(form.offset), bool), np.zeros(count + 1, bool)
    found: dict[int, Array] = {}
    parallel: list[int] = []
    for k in np.flatnonzero(far.any(axis=1)):
        j = candidates[k]
        own = slice(*form.matrix.indptr[j : j + 2])
        rows, columns = form.matrix.indices[own], far[k].nonzero()[0]
        if moved[j] or taken[rows].any():
            continue
        ratios = as_dense(data[:, columns][rows]) / form.matrix.data[own, None]
        # One of the data, unlike their average, is subtracted without rounding.
        middles = np.partition(ratios, len(rows) // 2, axis=0)[len(rows) // 2]
        varying = np.ptp(ratios, axis=0) > 16 * EPSILON * abs(middles)
        kept = (varying | (columns < count)) & ~np.isin(columns, list(found))
        if (kept & varying).any():
            found[j] = np.bincount(columns[kept], middles[kept], count + 1)
            taken[rows] = moved[columns[kept]] = True
            parallel += columns[kept & ~varying].tolist()
    if not found:
        return None
    table = np.array(list(found.values()))
    means, levels = sp.csr_array(table[:, :count]), table[:, count]
    return Centring(np.array(list(found)), means, levels, np.array(parallel, np.intp))


def moved_origin(form: Conic, x: Array, centring: Centring | None) -> Centring | None:
    """`centring`, with the origin moved to the form's `x` wherever that cancels a constant."""
    count = form.unknowns
    matrix = form.matrix[:, :count].tocoo()
    terms, left = abs(matrix) @ abs(x), abs(form.offset - matrix @ x)
    cancels = ((left * left < _FAR * terms * terms) & (form.offset != 0))[matrix.row]
    cancels &= (matrix.data * x[matrix.col]) ** 2 > _FAR * terms[matrix.row] ** 2
    if not cancels.any():
        return None
    levels, everything = np.zeros(count), np.arange(count)
    levels[matrix.col[cancels]] = x[matrix.col[cancels]]
    if centring is None:
        return Centring(everything, sp.csr_array((count, count)), levels, everything[:0])
    means = sp.eye_array(count, format="csc")[:, centring.intercepts] @ centring.means
    return Centring(everything, sp.csr_array(means), centring.to_user(levels), centring.parallel)


def _candidates(form: Conic, scalars: list[int]) -> Array:
    """Free coordinates in several rows, with coefficients of one size unless they are scalars."""
    count = form.unknowns
    starts = form.matrix.indptr[: count + 1]
    lengths = starts[1:] - starts[:-1]
    free = (lengths > 2) & (form.lower[:count] == -np.inf) & (form.upper[:count] == np.inf)
    if form.quadratic is not None:
        free &= form.quadratic.indptr[:count] == form.quadratic.indptr[1 : count + 1]
    if not free.any():
        return free.nonzero()[0]
    sizes, filled = abs(form.matrix.data[: starts[-1]]), lengths > 0
    even, firsts = np.zeros(count, bool), starts[:-1][filled]
    even[filled] = np.maximum.reduceat(sizes, firsts) == np.minimum.reduceat(sizes, firsts)
    even[scalars] = True
    chosen = (free & even).nonzero()[0]
    return chosen[np.argsort(-lengths[chosen], kind="stable")[:_MOST_INTERCEPTS]]


def _with_offset(form: Conic) -> Any:
    """The user's columns and then the offset."""
    (height, width), count = form.matrix.shape, form.unknowns
    if height * width <= _SMALL:
        return np.column_stack((form.matrix.toarray()[:, :count], form.offset))
    return sp.hstack((form.matrix[:, :count], sp.csc_array(form.offset[:, None])), format="csc")


def _far_off(data: Any, candidates: Array) -> Array:
    """For each candidate, which other columns are nearly a multiple of it on its own rows."""
    inverses = data[:, candidates].T
    with np.errstate(all="ignore"):
        if isinstance(data, np.ndarray):
            lengths = (inverses != 0).sum(axis=1)
            inverses = np.where(inverses != 0, 1 / inverses, 0.0)
        else:
            lengths, inverses.data = np.diff(inverses.indptr), 1 / inverses.data
        sums, squares = as_dense(inverses @ data), as_dense((inverses * inverses) @ (data * data))
        far = (squares > 0) & (sums * sums > (1 - _FAR) * lengths[:, None] * squares)
    far[np.arange(len(candidates)), candidates] = False
    return far
