"""Repair a dual vector on the user's own data: only one that balances the free columns bounds."""

import numpy as np

from talweg.arrays import Array
from talweg.forms.piecewise import Piecewise
from talweg.linear.lengthy import decomposed

#: The repair uses the rows with most room: this many entries, or a few rows for each column.
_ENTRIES = 1_000_000


def balanced(form: Piecewise, duals: Array) -> Array:
    """The duals, moved in proportion to their room until they balance the free columns."""
    free, y = np.flatnonzero(form.free), np.clip(duals, form.low, form.high)
    room = np.minimum(np.minimum(y - form.low, form.high - y), np.where(form.hard, abs(y), np.inf))
    rows = np.flatnonzero(room > 0)
    if not (len(free) and len(rows) and np.isfinite(y).all()):
        return y
    rows = np.sort(rows[np.argsort(-room[rows])[: max(_ENTRIES // len(free), 3 * len(free))]])
    columns, roots = form.rows.take_columns(free), np.sqrt(room[rows])
    block = columns.dense_rows(rows, roots)
    lengths = np.linalg.norm(block, axis=0)
    lengths[lengths == 0] = 1.0
    if not np.isfinite(lengths).all():
        return y
    inverse = decomposed(np.linalg.pinv, block / lengths, rcond=1e-14)
    for _ in range(3):
        imbalance = columns.adjoint(y) + form.penalty.linear[free]
        y[rows] -= roots * (imbalance / lengths @ inverse)
        y = np.clip(y, form.low, form.high)
    return y
