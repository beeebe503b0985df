"""A layer that multiplies two matrices of the state, so that BLAS does the work."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.derivatives.part import Part, PartAt
from talweg.functions.products import MatrixProduct


class ProductPart(Part):
    has_corners = False

    def __init__(self, function: MatrixProduct, left: int, right: int, width: int) -> None:
        self.function, self.shape = function, (function.size, width)
        self.left = slice(left, left + function.rows * function.inner)
        self.right = slice(right, right + function.inner * function.columns)

    def at(self, x: Array) -> PartAt:
        return _ProductAt(self, x)

    def factors(self, state: Array) -> tuple[Array, Array]:
        return self.function.factors(state[self.left], state[self.right])

    @cached_property
    def _terms(self) -> tuple[Array, Array, Array]:
        """For each product of two numbers: its row, and the places of its factors."""
        rows = np.arange(self.shape[0])
        left, right = self.function.places(rows)
        rows = rows.repeat(self.function.inner)
        return rows, left.ravel() + self.left.start, right.ravel() + self.right.start

    def jacobian_at(self, x: Array) -> Any:
        rows, left, right = self._terms
        cells = np.tile(rows, 2), np.r_[left, right]
        return sp.csr_array((np.r_[x[right], x[left]], cells), shape=self.shape)

    def hessian_for(self, weights: Array) -> Any:
        rows, left, right = self._terms
        cells = np.r_[left, right], np.r_[right, left]
        return sp.csr_array((np.tile(weights[rows], 2), cells), shape=(self.shape[1],) * 2)

    def jacobian_pattern(self) -> Any:
        return self.jacobian_at(np.ones(self.shape[1]))

    def hessian_pattern(self) -> Any:
        return self.hessian_for(np.ones(self.shape[0]))

    def jacobian_entries(self) -> float:
        return 2.0 * self.function.size * self.function.inner

    hessian_entries = jacobian_entries

    def gradient_work(self) -> float:
        return self.jacobian_entries() / 8 + self.shape[0]

    def hessian_work(self) -> float:
        return 20 * self.hessian_entries()


class _ProductAt(PartAt):
    def __init__(self, part: ProductPart, x: Array) -> None:
        self.part, self.x, self._part = part, x, part
        self.value = part.function.value(x[part.left], x[part.right])

    def _pulled_back(self, weights: Array, state: Array) -> Array:
        part, total = self._part, np.zeros(len(state))
        left, right = part.factors(state)
        weights = weights.reshape(len(left), -1)
        total[part.left] = (weights @ right.T).ravel()
        total[part.right] = (left.T @ weights).ravel()
        return total

    def gradient(self, weights: Array) -> Array:
        return self._pulled_back(weights, self.x)

    def _change(self, point: Array, direction: Array) -> Array:
        (left, right), (left_move, right_move) = map(self._part.factors, (point, direction))
        return (left_move @ right + left @ right_move).ravel()

    def tangent(self, direction: Array) -> Array:
        return self._change(self.x, direction)

    def term_sizes(self, sizes: Array) -> Array:
        return self._change(abs(self.x), sizes)

    def jacobian(self) -> Any:
        return self._part.jacobian_at(self.x)

    def hessian(self, weights: Array) -> Any:
        return self._part.hessian_for(weights)

    def hessian_product(self, weights: Array) -> Callable[[Array], Array]:
        return lambda direction: self._pulled_back(weights, direction)

    def corners(self) -> Iterator[tuple[str, Any]]:
        return iter(())
