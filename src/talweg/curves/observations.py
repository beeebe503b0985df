"""The data of a curve fit, and the weighting that makes its residuals comparable."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from talweg.arrays import Array, PerEntry, Shape, compact
from talweg.curves.curve import numbers
from talweg.errors import ModelError
from talweg.expressions.data import require_in_memory


def predictors(x: Any, role: str = "`x`") -> Any:
    """Numbers become checked doubles, in the container that they came in. Others are untouched."""
    require_in_memory(x, role)
    if isinstance(x, Mapping) or hasattr(x, "columns"):
        names = x.columns if hasattr(x, "columns") else list(x)
        columns = {name: predictors(x[name], f"Predictor `{name}`") for name in names}
        if isinstance(x, Mapping):
            return columns
        # A data frame stays one, with integers converted so that their powers cannot overflow.
        numeric = [name for name, c in columns.items() if getattr(c, "dtype", None) == np.float64]
        return x.astype(dict.fromkeys(numeric, float)) if hasattr(x, "astype") else x
    if isinstance(x, tuple | list) and len(x) and (np.ndim(x[0]) or np.ndim(x[-1])):
        parts = tuple(predictors(part, f"Predictor {i}") for i, part in enumerate(x))
        alike = {(getattr(part, "dtype", None), np.shape(part)) for part in parts}
        return np.array(parts) if len(alike) == 1 and np.ndim(parts[0]) else parts
    if not (hasattr(x, "__array__") or isinstance(x, tuple | list | range | int | float)):
        return x
    array = np.asarray(x)
    is_text = array.dtype == object and array.size and isinstance(array.flat[0], str)
    return array if is_text or array.dtype.kind not in "fiuO" else numbers(x, role)


class Observations:
    """Weighted residuals are `mixing @ (prediction - y)[used]`, or `scale *` that."""

    def __init__(self, y: Any, sigma: Any, weights: Any) -> None:
        self.y = np.atleast_1d(numbers(y, "`y`"))
        self.scale: PerEntry = 1.0
        self.mixing: Array | None = None
        self.used: Array | None = None
        if sigma is not None and weights is not None:
            raise ModelError("Give `sigma` or `weights`, not both: weights are 1 / sigma**2.")
        if weights is not None:
            self._take_weights(self._for_each(numbers(weights, "`weights`"), "weights"))
        elif sigma is not None:
            self._take_sigma(numbers(sigma, "`sigma`"))
        self.count = self.y.size if self.used is None else len(self.used)

    def _for_each(self, values: Array, name: str) -> Array:
        if values.size != 1 and values.squeeze().shape != self.y.squeeze().shape:
            raise ModelError(
                f"`{name}` has shape {values.shape}, but `y` has shape {self.y.shape}. "
                "Give one number, or one for each point."
            )
        return values.ravel()

    def _take_weights(self, weights: Array) -> None:
        if weights.min() < 0 or not weights.any():
            raise ModelError("`weights` may not be negative, nor all be zero.")
        if not weights.all():
            self.used = weights.nonzero()[0]
        self.scale = np.sqrt(weights[weights > 0]) if len(weights) > 1 else weights.item() ** 0.5

    def _take_sigma(self, sigma: Array) -> None:
        if sigma.shape == (self.y.size,) * 2 and sigma.size > 1:
            self.mixing = _inverse_root(sigma)
            return
        sigma = self._for_each(sigma, "sigma")
        if not sigma.min() > 0:
            raise ModelError(
                f"`sigma` is {sigma.min():g} at index {sigma.argmin()}, but a standard deviation "
                "has to be positive. Drop that point, or give it the size of its likely error."
            )
        self.scale = 1 / sigma if len(sigma) > 1 else 1 / sigma.item()

    def check_shape(self, shape: Shape) -> None:
        long_axes = tuple(length for length in shape if length != 1)
        if shape and long_axes != self.y.squeeze().shape:
            raise ModelError(
                f"The model's prediction has shape {shape}, but `y` has shape {self.y.shape}. "
                "Check that `x` and `y` have the same number of points, and that the model takes "
                "`x` first."
            )

    def residuals(self, prediction: Any) -> Any:
        """y less the prediction, flat and weighted, for numbers and for expressions alike."""
        flat = prediction.ravel() if prediction.ndim > 1 else prediction
        return self.weighted(self.y.ravel() - flat)

    def weighted(self, values: Any) -> Any:
        if self.mixing is not None:
            return self.mixing @ values
        if self.used is not None:
            values = values[self.used]
        return values if isinstance(self.scale, float) and self.scale == 1 else self.scale * values

    def common_sigma(self) -> float | None:
        """The standard deviation that was given for every point, if they have the same."""
        scale = self.scale if isinstance(self.scale, float) else compact(self.scale)
        return 1 / scale if isinstance(scale, float) and self.mixing is None else None

    def spread(self) -> float:
        """The chi-square of the best constant."""
        y, ones = self.weighted(self.y.ravel()), self.weighted(np.ones(self.y.size))
        centred = y - ones * (y.dot(ones) / ones.dot(ones))
        return float(centred.dot(centred))


def _inverse_root(covariance: Array) -> Array:
    from scipy.linalg import lapack

    factor, failed = lapack.dpotrf(covariance, lower=True)
    sizes = np.sqrt(abs(covariance.diagonal()))
    if failed or (abs(covariance - covariance.T) > 1e-10 * sizes * sizes[:, None]).any():
        raise ModelError("`sigma` is a matrix, so it has to be symmetric and positive definite.")
    return lapack.dtrtri(factor, lower=True)[0]
