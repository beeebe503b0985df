"""The loss of a whole data set, as a function of its predictions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.arrays import Array, PerEntry, compact, spread
from talweg.functions.losses import SmoothLoss, Square
from talweg.functions.softmax import Softmax

#: An offset whose exponential is zero, whatever is predicted.
RECEDED = -1e30


class Loss:
    """The sum of weights * (function(u) - target * u), where u = scale * predictions + offset.

    `target` holds the counts of a Poisson fit, or fractional labels. Methods take batches as rows.
    """

    def __init__(
        self,
        function: SmoothLoss,
        weights: PerEntry,
        scale: PerEntry,
        offset: PerEntry,
        target: PerEntry = 0.0,
    ) -> None:
        self.function, self.weights, self.target = function, weights, target
        self.scale, self.offset = scale, offset
        self.is_quadratic = isinstance(function, Square)
        self.has_target = not isinstance(target, float) or target != 0
        #: These turn the function's first and second derivatives into the predictions'.
        self.slope_weights = weights * scale
        squared = self.slope_weights * scale
        self.curvature_weights = squared if isinstance(squared, float) else compact(squared)

    def argument(self, predictions: Array) -> Array:
        """u, written over the predictions."""
        if not isinstance(self.scale, float) or self.scale != 1:
            predictions *= self.scale
        predictions += self.offset
        return predictions

    def total(self, terms: Array) -> Any:
        if isinstance(self.weights, float):
            return self.weights * np.add.reduce(terms, axis=-1)
        return terms @ self.weights

    def value(self, u: Array) -> Any:
        terms = self.function.value(u)
        return self.total(terms - self.target * u if self.has_target else terms)

    def magnitude(self, u: Array) -> Any:
        """The size of the terms that `value` adds up, which sets its rounding error."""
        return self.total(self.function.value(u) + abs(self.target * u))

    def dual(self, slopes: Array) -> Array:
        """The derivative with respect to the predictions, given the function's."""
        return self.slope_weights * (slopes - self.target if self.has_target else slopes)

    def response(self, count: int) -> Array:
        """For a quadratic loss, the predictions that minimise it."""
        scale = spread(self.scale, count)
        return (self.target / 2 - self.offset) / np.where(scale == 0, np.inf, scale)

    def contrast(self, u: Array) -> Array:
        """u, in the sense in which a row recedes as it goes to minus infinity."""
        return self.function.contrast(u, spread(self.target, u.shape[-1]))

    def without_rows(self, rows: Array) -> "Loss":
        """The limit as these rows recede."""
        if isinstance(self.function, Softmax):  # The sample stays, without those classes.
            offset = np.where(rows, RECEDED, self.offset)
            # With one class left it costs nothing, and only rounding would steer its coefficients.
            left = (offset != RECEDED).reshape(-1, self.function.outputs).sum(axis=1)
            weights = self.weights * (left > 1).repeat(self.function.outputs)
            return Loss(self.function, weights, self.scale, offset, self.target)
        kept = ~rows
        return Loss(
            self.function, self.weights * kept, self.scale * kept, self.offset * kept, self.target
        )

    def receding_rows(self, count: int) -> Array:
        """The rows whose term only approaches its infimum, as u goes to minus infinity."""
        matters = spread(self.curvature_weights, count) > 0
        return matters & self.function.recedes & (self.target == 0) & (self.offset != RECEDED)


class Stacked(SmoothLoss):
    """Different losses on consecutive rows."""

    name, model = "several losses", "a fit with several losses"

    def __init__(self, parts: list[tuple[SmoothLoss, int]]) -> None:
        self.functions, self.sizes = zip(*parts, strict=True)
        self.recedes = self._per_row([function.recedes for function in self.functions])  # type: ignore[misc,assignment]

    def _per_row(self, values: Any) -> Array:
        return np.repeat(values, self.sizes)

    def _each(self, method: Callable[[SmoothLoss, Array], PerEntry], u: Array) -> Array:
        pieces = np.split(u, np.cumsum(self.sizes)[:-1], axis=-1)
        pairs = zip(self.functions, pieces, strict=True)
        return np.concatenate([np.broadcast_to(method(f, v), v.shape) for f, v in pairs], axis=-1)

    def value(self, u: Array) -> Array:
        return self._each(lambda f, v: f.value(v), u)

    def derivatives(self, u: Array) -> tuple[Array, PerEntry]:
        first = self._each(lambda f, v: f.derivatives(v)[0], u)
        return first, self._each(lambda f, v: f.derivatives(v)[1], u)

    def safe_curvature(self, u: Array) -> PerEntry:
        return self._each(lambda f, v: f.safe_curvature(v), u)

    def slope_range(self) -> tuple[PerEntry, PerEntry]:
        low, high = zip(*(function.slope_range() for function in self.functions), strict=True)
        return self._per_row(low), self._per_row(high)

    def conjugate(self, v: Array) -> Array:
        return self._each(lambda f, piece: f.conjugate(piece), v)
