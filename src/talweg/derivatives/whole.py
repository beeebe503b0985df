"""Layers that are a function of a whole stretch of the state, rather than of each entry."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.derivatives.graph import Held, Spectral
from talweg.derivatives.part import Part, PartAt
from talweg.functions.base import evaluate
from talweg.linear.maps import Entries


class HeldPart(Part):
    def __init__(self, held: Held, start: int, width: int) -> None:
        self.held, self.read = held, slice(start, start + held.source.size)
        self.shape, self.has_corners = (held.size, width), bool(held.kink)

    def at(self, x: Array) -> PartAt:
        return _HeldAt(self, x)

    def values(self, points: Array) -> Array:
        return self.held.function(points[..., self.read])

    def jacobian_pattern(self) -> Any:
        return sp.csr_array(self.shape)

    def hessian_pattern(self) -> Any:
        return sp.csr_array((self.shape[1],) * 2)

    def gradient_work(self) -> float:
        return self.held.source.size

    jacobian_entries = hessian_entries = hessian_work = gradient_work


class _HeldAt(PartAt):
    def __init__(self, part: HeldPart, x: Array) -> None:
        self.part, self.x, self.value = part, x, part.values(x)
        self._kink = part.held.kink

    def gradient(self, weights: Array) -> Array:
        return np.zeros(len(self.x))

    def tangent(self, direction: Array) -> Array:
        return np.zeros(len(self.value))

    def term_sizes(self, sizes: Array) -> Array:
        return np.zeros(len(self.value))

    def jacobian(self) -> Any:
        return self.part.jacobian_pattern()

    def hessian(self, weights: Array) -> Any:
        return self.part.hessian_pattern()

    def hessian_product(self, weights: Array) -> Callable[[Array], Array]:
        return np.zeros_like

    def corners(self) -> Iterator[tuple[str, Any]]:
        if self._kink:
            yield self._kink, self.value


class SpectralPart(Part):
    def __init__(self, spectral: Spectral, start: int, width: int) -> None:
        self.function, self.shape = spectral.function, (1, width)
        self.read = np.arange(start, start + spectral.source.size)
        self.has_corners = not self.function.facts.smooth

    def at(self, x: Array) -> PartAt:
        return _SpectralAt(self, x)

    def placed(self, block: Array, rows: Array, height: int) -> Any:
        cells = rows.repeat(len(self.read)), np.tile(self.read, len(rows))
        return Entries(*cells, block.ravel(), (height, self.shape[1])).matrix()

    def jacobian_entries(self) -> float:
        return len(self.read)

    def hessian_entries(self) -> float:
        return float(len(self.read)) ** 2

    def jacobian_pattern(self) -> Any:
        return self.placed(np.ones(len(self.read)), np.zeros(1, int), 1)

    def hessian_pattern(self) -> Any:
        return self.placed(np.ones(len(self.read) ** 2), self.read, self.shape[1])

    def gradient_work(self) -> float:
        return float(sum(self.function.shape)) ** 3

    def hessian_work(self) -> float:
        return len(self.read) * self.gradient_work()


class _SpectralAt(PartAt):
    def __init__(self, part: SpectralPart, x: Array) -> None:
        self.part, self.x, self._part = part, x, part
        self.value = evaluate(part.function, [x[part.read]], None)

    @cached_property
    def _derivatives(self) -> tuple[Array, Callable[[Array], Array]]:
        u = self.x[self._part.read]
        if not np.isfinite(self.value[0]):
            return np.nan * u, lambda direction: np.nan * direction
        return self._part.function.derivatives(u)

    def _spread(self, own: Array) -> Array:
        return np.bincount(self._part.read, own, len(self.x))

    def gradient(self, weights: Array) -> Array:
        return self._spread(weights * self._derivatives[0])

    def tangent(self, direction: Array) -> Array:
        return self._derivatives[0][None] @ direction[self._part.read]

    def jacobian(self) -> Any:
        return self._part.placed(self._derivatives[0], np.zeros(1, int), 1)

    def hessian(self, weights: Array) -> Any:
        read, product = self._part.read, self._derivatives[1]
        block = weights * np.array([product(axis) for axis in np.eye(len(read))])
        return self._part.placed(block, read, len(self.x))

    def hessian_product(self, weights: Array) -> Callable[[Array], Array]:
        read, product = self._part.read, self._derivatives[1]
        return lambda direction: self._spread(weights * product(direction[read]))

    def term_sizes(self, sizes: Array) -> Array:
        return abs(self.value) + abs(self._derivatives[0]) @ sizes[self._part.read]

    def corners(self) -> Iterator[tuple[str, Any]]:
        if self._part.has_corners:
            gradient = self._derivatives[0]
            # The shift keeps entries that pass through zero from looking like jumps.
            yield self._part.function.name, gradient + 2 * abs(gradient).max()
