"""A few rows that stand in for many, where the loss is squared."""

from collections.abc import Sequence

import numpy as np

from talweg.linear.design import Design
from talweg.regression.data import Data
from talweg.solvers.compression import centred_factor

#: The relative error allowed in a condensed sum of squares.
_ALLOWED = 1e-8


def condensed(data: Data) -> Data:
    """A few rows with the same weight, means and covariances, and so the same squared loss."""
    y = data.y if data.offset is None else data.y - data.offset
    factor, centre, _ = centred_factor(Design([data.matrix], True), data.shares, y, _ALLOWED)
    count = len(factor) + 1
    # Append a row of zeros, and reflect its axis onto the constant vector, to centre each column.
    sums = factor.sum(axis=0)
    rows = centre + np.vstack([count**0.5 * factor - sums / (count**0.5 - 1), sums])
    return Data(rows[:, :-1], rows[:, -1], np.full(count, data.total_weight / count))


def joined(parts: Sequence[Data]) -> Data:
    """Condensed parts, one above another."""
    X, y, weights = (
        np.concatenate([vars(p)[name] for p in parts]) for name in ("X", "y", "weights")
    )
    return Data(X, y, weights)


def merged(first: Data, second: Data) -> Data:
    return condensed(joined([first, second]))
