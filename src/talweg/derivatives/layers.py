"""The chain rule across levels.

The variables and the intermediates lie end to end in one state vector. Each layer reads the part
before its own rows, and the last layer's rows are the function's.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.derivatives.assembly import MOST_LISTED
from talweg.derivatives.base import Differentiable
from talweg.derivatives.graph import (
    Held,
    Intermediate,
    Multiplied,
    Quadratic,
    Rows,
    Spectral,
    Stored,
)
from talweg.derivatives.level import Level
from talweg.derivatives.part import Part, PartAt, cost_of
from talweg.derivatives.pattern import Pattern, is_dense
from talweg.derivatives.product import ProductPart
from talweg.derivatives.quadratic import QuadraticPart
from talweg.derivatives.whole import HeldPart, SpectralPart

#: With no more variables than this, matrices are built a column at a time, from products.
_FEW = 16
#: With some variables, a Hessian is presumed full if its layers' own cost this many gradients.
_SOME, _COSTLY = 2000, 20


def compiled(
    rows: Sequence[Rows],
    intermediates: Sequence[Intermediate],
    variables: Mapping[Hashable, int],
    width: int,
) -> Differentiable:
    """`variables` says where each begins among the `width` coordinates."""
    starts, layers, length = dict(variables), list[Part](), width
    ordered = sorted(intermediates, key=lambda each: (each.level, type(each) is Stored))
    for _, grouped in groupby(ordered, lambda each: each.level if type(each) is Stored else each):
        group = list(grouped)
        if isinstance(first := group[0], Held):
            layers.append(HeldPart(first, starts[first.source], length))
        elif isinstance(first, Spectral):
            layers.append(SpectralPart(first, starts[first.source], length))
        elif isinstance(first, Quadratic):
            layers.append(QuadraticPart(first.matrix, starts[first.source], length))
        elif isinstance(first, Multiplied):
            factors = starts[first.left], starts[first.right]
            layers.append(ProductPart(first.function, *factors, length))
        else:
            layers.append(
                Level([each.rows for each in group if type(each) is Stored], starts, length)
            )
        for each in group:
            starts[each], length = length, length + each.size
    last = Level(rows, starts, length)
    return Layers([*layers, last]) if layers else last


class Layers(Part):
    def __init__(self, layers: list[Part]) -> None:
        self.layers = layers
        self.shape = layers[-1].shape[0], layers[0].shape[1]
        self.has_corners = any(layer.has_corners for layer in layers)
        self.is_dear = any(layer.is_dear for layer in layers)
        #: For each layer: the part of the state that it reads, and the rows that it writes.
        self.spans = [(slice(0, n), slice(n, n + m)) for m, n in (each.shape for each in layers)]
        self.length = self.spans[-1][1].stop
        self.by_columns = self.shape[1] <= _FEW

    def at(self, x: Array) -> "LayersAt":
        return LayersAt(self, x)

    def values(self, points: Array) -> Array:
        if len(points) > 1 and len(points) * self.length > 2**22:
            return np.concatenate([self.values(half) for half in np.array_split(points, 2)])
        state = np.empty((len(points), self.length))
        state[:, : self.shape[1]] = points
        for layer, (read, written) in zip(self.layers, self.spans, strict=True):
            state[:, written] = layer.values(state[:, read])
        return state[:, written]

    def chained(self, jacobians: Sequence[Any], dense: bool) -> Any:
        """The derivative of the whole state, from that of each layer."""
        width = self.shape[1]
        if dense:
            total = np.eye(self.length, width)
            for jacobian, (read, written) in zip(jacobians, self.spans, strict=True):
                total[written] = jacobian @ total[read]
            return total
        total = sp.eye_array(width, format="csr")
        for jacobian in jacobians:
            total = sp.vstack([total, sp.csr_array(jacobian) @ total], format="csr")
        return total

    @cached_property
    def _jacobian_patterns(self) -> list[Any]:
        return [layer.jacobian_pattern() for layer in self.layers]

    @cached_property
    def _reach(self) -> Array:
        """For each entry of the state, at most how many variables it depends on."""
        reach = np.full(self.length, float(self.shape[1]))
        reach[: self.shape[1]] = 1
        if not self.by_columns and all(x.jacobian_entries() <= MOST_LISTED for x in self.layers):
            for pattern, (read, written) in zip(self._jacobian_patterns, self.spans, strict=True):
                reach[written] = np.minimum(pattern @ reach[read], self.shape[1])
        return reach

    @cached_property
    def chain_is_dense(self) -> bool:
        width = self.shape[1]
        return is_dense((self.length, width), self._reach.sum())

    @cached_property
    def _chain_pattern(self) -> Any:
        return self.chained(self._jacobian_patterns, dense=False)

    def jacobian_entries(self) -> float:
        return float(self._reach[self.spans[-1][1]].sum())

    def jacobian_pattern(self) -> Any:
        return self._chain_pattern[self.spans[-1][1]]

    def hessian_pattern(self) -> Any:
        patterns = [layer.hessian_pattern() for layer in self.layers]
        return self.sandwich(patterns, self._chain_pattern) + sp.eye_array(self.shape[1])

    def sandwich(self, hessians: Sequence[Any], chain: Any) -> Any:
        """The sum of the layers' Hessians, each carried back to the variables."""
        total: Any = 0
        for hessian, (read, _) in zip(hessians, self.spans, strict=True):
            hessian = sp.csr_array(hessian) if sp.issparse(chain) else hessian
            total = chain[read].T @ (hessian @ chain[read]) + total
        return total

    @cached_property
    def jacobian_cells(self) -> Pattern:
        return _cells(self.jacobian_pattern())

    @cached_property
    def hessian_cells(self) -> Pattern:
        return _cells(self.hessian_pattern())

    @cached_property
    def hessian_products(self) -> float:
        """How many multiplications the sandwich takes; inf if products are used instead."""
        if self.by_columns or any(layer.hessian_entries() > MOST_LISTED for layer in self.layers):
            return np.inf
        total = 0.0
        for layer, (read, _) in zip(self.layers, self.spans, strict=True):
            pattern, reach = layer.hessian_pattern(), self._reach[read]
            total += reach @ (pattern @ reach)
        return total

    @cached_property
    def _products_at_most(self) -> float:
        """As `hessian_products`, unless counting them would take longer than a solve does."""
        if self.by_columns:
            return np.inf
        own = sum(layer.hessian_work() for layer in self.layers)
        costly = own > _COSTLY * self.gradient_work() and self.shape[1] <= _SOME
        return np.inf if costly else self.hessian_products

    def hessian_entries(self) -> float:
        return min(float(self.shape[1]) ** 2, self._products_at_most)

    def gradient_work(self) -> float:
        return sum(layer.gradient_work() + layer.shape[1] for layer in self.layers)

    def hessian_work(self) -> float:
        if self._products_at_most == np.inf:
            return 2 * self.shape[1] * self.gradient_work()
        own = sum(layer.hessian_work() + 1e6 for layer in self.layers)
        return own + self.hessian_products * (0.1 if self.chain_is_dense else 10)

    def hessian_cost(self) -> float:
        return cost_of(self)


def _cells(pattern: Any) -> Pattern:
    listed = pattern.tocoo()
    return Pattern(listed.row, listed.col, listed.shape, is_dense(listed.shape, listed.nnz))


def _stored(matrix: Any, pattern: Pattern) -> Any:
    return pattern.matrix(pattern.data_of(matrix))


class LayersAt(PartAt):
    def __init__(self, layers: Layers, x: Array) -> None:
        self.part, self.x = layers, x
        self._layers = layers
        state = self._state(x)
        self._steps: list[tuple[PartAt, slice, slice]] = []
        for layer, (read, written) in zip(layers.layers, layers.spans, strict=True):
            self._steps.append((layer.at(state[read]), read, written))
            state[written] = self._steps[-1][0].value
        self._rows = written
        self.value = state[written]

    def _state(self, x: Array) -> Array:
        state = np.zeros(self._layers.length)
        state[: len(x)] = x
        return state

    def _forward(self, direction: Array, layers: int | None = None) -> Array:
        state = self._state(direction)
        for point, read, written in self._steps[:layers]:
            state[written] = point.tangent(state[read])
        return state

    def _backward(self, state: Array) -> Array:
        for point, read, written in reversed(self._steps):
            if state[written].any():
                state[read] += point.gradient(state[written])
        return state

    def _weights(self, weights: Array) -> Array:
        state = np.zeros(self._layers.length)
        state[self._rows] = weights
        return self._backward(state)

    def gradient(self, weights: Array) -> Array:
        return self._weights(weights)[: len(self.x)].copy()

    def tangent(self, direction: Array) -> Array:
        return self._forward(direction)[self._rows]

    @cached_property
    def _chain(self) -> Any:
        layers = self._layers
        return layers.chained(
            [point.jacobian() for point, _, _ in self._steps], layers.chain_is_dense
        )

    def jacobian(self) -> Any:
        layers = self._layers
        if layers.by_columns:
            return np.array([self.tangent(axis) for axis in np.eye(len(self.x))]).T
        if layers.shape[0] == 1:
            return self.gradient(np.ones(1))[None]
        rows = self._chain[self._rows]
        return rows.copy() if layers.chain_is_dense else _stored(rows, layers.jacobian_cells)

    def hessian(self, weights: Array) -> Any:
        layers, width = self._layers, len(self.x)
        if layers.hessian_products == np.inf:
            product = self.hessian_product(weights)
            columns = np.array([product(np.eye(1, width, i)[0]) for i in range(width)])
            return (columns + columns.T) / 2
        state = self._weights(weights)
        hessians = [point.hessian(state[written]) for point, _, written in self._steps]
        total = layers.sandwich(hessians, self._chain)
        return total if layers.chain_is_dense else _stored(total, layers.hessian_cells)

    def hessian_product(self, weights: Array) -> Callable[[Array], Array]:
        state = self._weights(weights)
        own = [
            (point.hessian_product(state[written]), read) for point, read, written in self._steps
        ]

        def product(direction: Array) -> Array:
            moves, forces = self._forward(direction, -1), np.zeros(len(state))
            for multiply, read in own:
                forces[read] += multiply(moves[read])
            return self._backward(forces)[: len(direction)].copy()

        return product

    def term_sizes(self, sizes: Array) -> Array:
        state = self._state(sizes)
        for point, read, written in self._steps:
            state[written] = point.term_sizes(state[read])
        return state[self._rows]

    def corners(self) -> Iterator[tuple[str, Any]]:
        for point, _, _ in self._steps:
            yield from point.corners()
