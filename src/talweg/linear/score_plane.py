"""Mend a preconditioner along the coefficients themselves.

A row's curvature depends on its scores. So one Gram matrix at mean weights is about right in the
directions that are uncorrelated with the scores, and wrong in the few that they span.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from talweg.arrays import Array
from talweg.linear.matrices import Dense
from talweg.linear.outputs import Coupled, PerOutput

#: A combination of the scores this much shorter than the longest is only rounding.
_NEGLIGIBLE = 1e-10
#: The share of the assumed curvature that is kept, in case the sample shows none.
_KEPT = 1e-3


def correction(
    basis: Array, scores: Array, weights: Any, ridge: Array, assumed: list[Array]
) -> Callable[[Array], Array] | None:
    """What to add to an inverse that has the curvatures `assumed` on `basis`, for each output.

    `scores` are the predictions of the basis on a sample of rows, which has these `weights`.
    """
    outputs, mean = len(assumed), np.mean(assumed, axis=0)
    if not np.isfinite(mean).all():
        return None
    values, vectors = np.linalg.eigh(mean)
    is_kept = values > _NEGLIGIBLE * values[-1]
    whiten = vectors[:, is_kept] / np.sqrt(values[is_kept])
    basis, design, size = basis @ whiten, Dense(scores @ whiten), whiten.shape[1]
    old = block_diag(*(whiten.T @ each @ whiten for each in assumed))
    output, column = np.divmod(np.arange(outputs * size), size)
    new = PerOutput(design, outputs, column, output).gram(weights) + _KEPT * old
    new += np.kron(np.eye(outputs), basis.T @ (ridge[:, None] * basis))
    if isinstance(weights, Coupled):  # A shift of all the classes is removed later.
        new += np.kron(np.full((outputs, outputs), 1 / outputs), np.eye(size))
    try:
        change = np.linalg.inv(new) - np.linalg.inv(old)
    except np.linalg.LinAlgError:
        return None
    return lambda table: basis @ (change @ (table.T @ basis).ravel()).reshape(outputs, size).T
