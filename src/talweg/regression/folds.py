"""Divide rows into folds, and stand a few rows in for many where the loss is squared."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.linear.design import Design
from talweg.regression.data import Data
from talweg.regression.specification import Specification
from talweg.solvers.compression import centred_factor

#: The rows to fit, and the rows to score.
Split = tuple[Array, Array]
#: The relative error allowed in a condensed sum of squares.
_ALLOWED = 1e-8


def splits(folds: Any, data: Data, stratify: bool, seed: int | None) -> list[Split]:
    """A number of folds is dealt at random, with each class spread evenly among them."""
    rows = np.arange(data.count)
    if not isinstance(folds, Integral):
        found = [(rows[train], rows[test]) for train, test in folds]
    elif 2 <= int(folds) <= data.count:
        order = np.random.default_rng(seed).permutation(data.count)
        if stratify:
            order = order[np.argsort(data.y[order], kind="stable")]
        dealt = np.empty(data.count, int)
        dealt[order] = rows % int(folds)
        found = [(rows[dealt != fold], rows[dealt == fold]) for fold in range(int(folds))]
    else:
        raise ModelError(
            f"{data.count} rows cannot make {folds} folds. Choose from 2 to that many."
        )
    weights = np.ones(data.count) if data.weights is None else data.weights
    if not found or not all(weights[part].any() for split in found for part in split):
        raise ModelError("Every fold needs rows of positive weight, both to fit and to score.")
    return found


def can_condense(model: Specification, data: Data, found: Sequence[Split]) -> bool:
    """Whether the folds are tall, and each is fitted to exactly the rows of the others."""
    tall = data.count > max(2 * len(found) * (data.width + 2), 1000)
    cheap = data.width**2 < 1000 * data.matrix.stored_size() / data.count
    if model.loss != "squared" or model.classifies or not (tall and cheap):
        return False
    covers = [*found, [test for _, test in found]]
    return all((np.bincount(np.concatenate(c), minlength=data.count) == 1).all() for c in covers)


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
