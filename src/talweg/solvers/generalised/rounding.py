"""Choose the last bits of a solution so that rows at their kinks are there exactly."""

import math

import numpy as np
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array
from talweg.forms.generalised import Generalised


def fused(form: Generalised, x: Array, held: Array) -> Array:
    """Coordinates joined by held differences take one value: that of a held pin, if any."""
    from scipy.sparse.csgraph import connected_components

    rows, ends, entries = form.kinks.short_rows(2)
    ends = ends[held[rows] & (entries[:, 0] == -entries[:, 1]) & (form.offset[rows] == 0)]
    labels, values = np.arange(len(x)), x.copy()
    if len(ends):
        graph = sp.csr_array((np.ones(len(ends)), tuple(ends.T)), (len(x), len(x)))
        labels = connected_components(graph, directed=False)[1]
        values[labels] = x
    rows, columns, entries = form.kinks.short_rows(1)
    pinned = held[rows]
    values[labels[columns[pinned, 0]]] = 0.0 - form.offset[rows[pinned]] / entries[pinned, 0]
    return values[labels]


def on_lattice(form: Generalised, x: Array, held: Array) -> Array | None:
    """For evenly spaced differences of a high order, a spline whose values are exact.

    Rounding each value by itself leaves a difference in every row, which a large weight makes
    costly. Here all values are multiples of one unit, and are summed from their differences.
    """
    for part, span in zip(form.kinks.parts, form.kinks.spans, strict=True):
        part = sp.csr_array(part) if isinstance(part, np.ndarray) else part
        order = _order_of(part)
        if order > 1 and not form.offset[span].any():
            covered = slice(part.indices[0], part.indices[-1] + 1)
            x = x.copy()
            x[covered] = _spline(x[covered], order, held[span])
            return x
    return None


def _order_of(part: sp.csr_array) -> int:
    """k if the rows are multiples of consecutive differences of order k, and otherwise zero."""
    if not part.nnz:
        return 0
    count, length = part.shape[0], int(part.indptr[1])
    if not 2 < length <= 12 or (np.diff(part.indptr) != length).any():
        return 0
    columns, entries = part.indices.reshape(count, -1), part.data.reshape(count, -1)
    stencil = np.array([(-1) ** k * math.comb(length - 1, k) for k in range(length)])
    firsts = columns[0, 0] + np.arange(count)
    in_place = (columns[:, 0] == firsts).all() and (columns[:, -1] == firsts + length - 1).all()
    return length - 1 if in_place and (entries == entries[:, :1] * stencil).all() else 0


def _spline(x: Array, order: int, held: Array) -> Array:
    # The unit leaves room for the stencil's products, so that they too are exact.
    unit = 2.0 ** (math.frexp(abs(x).max())[1] + order - 1) * EPSILON
    top = np.diff(x / unit, order - 1)
    starts = np.append(0, np.flatnonzero(~held) + 1)
    lengths = np.diff(starts, append=len(top))
    values = np.rint(np.add.reduceat(top, starts) / lengths).repeat(lengths)
    for level in reversed(range(order - 1)):
        values = np.append(0.0, values.cumsum())
        values += np.rint((np.diff(x / unit, level) - values).mean())
    return values * unit
