"""What fitted coefficients say about new rows."""

from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.regression.specification import CLASSIFYING


def scores(X: Any, coefficients: Array, intercept: Any, offset: Any = None) -> Array:
    """The linear predictor. For two classes it is positive where the second is preferred."""
    linear = np.asarray(X @ coefficients) + intercept
    if offset is None:
        return linear
    offset = np.asarray(offset, float)
    if offset.shape != linear.shape or not np.isfinite(offset).all():
        raise ModelError(f"The offset has to be finite and of shape {linear.shape}.")
    return linear + offset


def labels(linear: Array) -> Array:
    """The number of the class that each row's scores prefer."""
    return linear.argmax(axis=1) if linear.ndim == 2 else (linear > 0).astype(int)


def log_probabilities(linear: Array) -> Array:
    """Under the logistic loss; a column for each class."""
    if linear.ndim == 1:
        return -np.logaddexp(0.0, np.column_stack([linear, -linear]))
    shifted = linear - linear.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def probabilities(linear: Array) -> Array:
    return np.exp(log_probabilities(linear))


def predict(loss: Any, X: Any, coefficients: Array, intercept: Any, offset: Any = None) -> Array:
    """The fitted response, or for a loss that classifies, the numbers of the classes."""
    linear = scores(X, coefficients, intercept, offset)
    if loss in CLASSIFYING:
        return labels(linear)
    return np.exp(linear) if loss == "poisson" else linear
