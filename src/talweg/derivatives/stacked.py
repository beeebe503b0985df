"""Several functions of the same coordinates, as one."""

from collections.abc import Callable, Sequence

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Differentiable, Evaluation


class Stacked(Differentiable):
    """The rows of several functions, one after another. Derivatives are dense."""

    def __init__(self, parts: Sequence[Differentiable]) -> None:
        self.parts = parts
        self.ends = np.cumsum([part.shape[0] for part in parts])
        self.shape = int(self.ends[-1]), parts[0].shape[1]
        self.precision = max(part.precision for part in parts)

    def at(self, x: Array) -> Evaluation:
        return _Stack([part.at(x) for part in self.parts], self.ends)

    def calls(self) -> int:
        return max(part.calls() for part in self.parts)

    def feels(self, x: Array, coordinates: Array, rows: Array) -> None:
        return None

    def hessian_cost(self) -> float:
        return max(part.hessian_cost() for part in self.parts)


class _Stack(Evaluation):
    def __init__(self, parts: list[Evaluation], ends: Array) -> None:
        self.parts, self.ends, self.x = parts, ends, parts[0].x
        self.value = np.concatenate([part.value for part in parts])

    def _weighted(self, weights: Array) -> list[tuple[Evaluation, Array]]:
        pairs = list(zip(self.parts, np.split(weights, self.ends[:-1]), strict=True))
        return [pair for pair in pairs if pair[1].any()] or pairs[:1]

    def gradient(self, weights: Array) -> Array:
        return np.sum([part.gradient(own) for part, own in self._weighted(weights)], axis=0)

    def tangent(self, direction: Array) -> Array:
        return np.concatenate([part.tangent(direction) for part in self.parts])

    def jacobian(self) -> Array:
        return np.vstack([part.jacobian() for part in self.parts])

    def hessian(self, weights: Array) -> Array:
        return np.sum([part.hessian(own) for part, own in self._weighted(weights)], axis=0)

    def hessian_product(self, weights: Array) -> Callable[[Array], Array]:
        products = [part.hessian_product(own) for part, own in self._weighted(weights)]
        return lambda way: np.sum([product(way) for product in products], axis=0)

    def magnitudes(self) -> Array:
        return np.concatenate([part.magnitudes() for part in self.parts])

    def kink(self) -> str:
        return next(filter(None, (part.kink() for part in self.parts)), "")
