"""A linear map as a few strands: scale * x[index], which entrywise formulas can absorb."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, PerEntry, compact
from talweg.linear.algebra import Sum
from talweg.linear.maps import Entries, LinearMap, Selection
from talweg.linear.matrices import Dense


class Strand(NamedTuple):
    scale: PerEntry
    #: None for every entry in order; one position if all rows read the same entry.
    positions: Array | None


def strands(linear: LinearMap, most: int) -> list[Strand] | None:
    """The map as a sum of at most `most` strands, if each row has the same number of entries."""
    rows, columns = linear.shape
    if type(linear) is Selection:
        return [_strand(linear.scale, linear.index, columns)]
    if type(linear) is Sum and len(linear.parts) <= most:
        chosen = [part for part in linear.parts if type(part) is Selection]
        if len(chosen) == len(linear.parts):
            return [_strand(part.scale, part.index, columns) for part in chosen]
    if type(linear) is Dense and rows == 1 and columns <= most:
        linear = linear.entries()
    if type(linear) is not Entries:
        return None
    count, extra = divmod(len(linear.values), rows)
    if extra or count > most:
        return None
    index, values = linear.columns.reshape(count, rows), linear.values.reshape(count, rows)
    if rows > 1 and (linear.rows.reshape(count, rows) != np.arange(rows)).any():
        order = np.argsort(linear.rows, kind="stable").reshape(rows, count).T
        if (linear.rows[order] != np.arange(rows)).any():
            return None
        index, values = linear.columns[order], linear.values[order]
    return [_strand(values[k], index[k], columns) for k in range(count)]


def _strand(scale: PerEntry, index: Array | None, columns: int) -> Strand:
    scale = scale if isinstance(scale, float) else compact(scale)
    if index is None or columns == 1:
        return Strand(scale, None)
    first, last = index[0], index[-1]
    if first == last and (len(index) == 1 or not index.strides[0] or (index == first).all()):
        return Strand(scale, index[:1])
    if len(index) == columns == last + 1 and first == 0 and (index == np.arange(columns)).all():
        return Strand(scale, None)
    return Strand(scale, index)


def restricted(linear: LinearMap) -> tuple[LinearMap, Array | None]:
    """The map on the columns that have entries, and those columns; None if that is all of them."""
    if type(linear) is Selection or type(linear) is Entries:
        listed = linear.entries()
        used = np.bincount(listed.columns, minlength=linear.shape[1]) > 0
        if not used.all():
            columns, shape = (used.cumsum() - 1)[listed.columns], (linear.shape[0], int(used.sum()))
            return Entries(listed.rows, columns, listed.values, shape), used.nonzero()[0]
    return linear, None
