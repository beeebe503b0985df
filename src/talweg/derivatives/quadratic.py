"""A layer that is a large dense quadratic form: each derivative reads half its matrix once."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import blas

from talweg.arrays import Array
from talweg.derivatives.part import Part, PartAt


class QuadraticPart(Part):
    has_corners = False

    def __init__(self, matrix: Array, start: int, width: int) -> None:
        self.matrix = np.asfortranarray(matrix.T if matrix.flags.c_contiguous else matrix)
        self.read, self.shape = slice(start, start + len(matrix)), (1, width)

    def at(self, x: Array) -> PartAt:
        return _QuadraticAt(self, x)

    def times(self, factor: float, state: Array) -> Array:
        product = np.zeros(len(state))
        product[self.read] = blas.dsymv(factor, self.matrix, state[self.read])
        return product

    def placed(self, block: Array, first_row: int, height: int) -> Any:
        rows, columns = np.indices(block.shape).reshape(2, -1)
        cells = rows + first_row, columns + self.read.start
        return sp.csr_array((block.ravel(), cells), shape=(height, self.shape[1]))

    def jacobian_entries(self) -> float:
        return len(self.matrix)

    def jacobian_pattern(self) -> Any:
        return self.placed(np.ones((1, len(self.matrix))), 0, 1)

    def hessian_pattern(self) -> Any:
        return self.placed(np.ones(self.matrix.shape), self.read.start, self.shape[1])

    def hessian_entries(self) -> float:
        return self.matrix.size

    gradient_work = hessian_entries

    def hessian_work(self) -> float:
        return 10.0 * self.matrix.size


class _QuadraticAt(PartAt):
    def __init__(self, part: QuadraticPart, x: Array) -> None:
        self.part, self.x, self._part = part, x, part
        self._slopes = part.times(2.0, x)
        self.value = self.tangent(x) / 2

    def gradient(self, weights: Array) -> Array:
        return weights * self._slopes

    def tangent(self, direction: Array) -> Array:
        return self._slopes[None, self._part.read] @ direction[self._part.read]

    def term_sizes(self, sizes: Array) -> Array:
        read = self._part.read
        return sizes[None, read] @ (abs(self._part.matrix) @ abs(self.x[read]))

    def jacobian(self) -> Any:
        return self._part.placed(self._slopes[None, self._part.read], 0, 1)

    def hessian(self, weights: Array) -> Any:
        part = self._part
        return part.placed(2 * weights * part.matrix, part.read.start, len(self.x))

    def hessian_product(self, weights: Array) -> Callable[[Array], Array]:
        return lambda direction: self._part.times(2 * float(weights[0]), direction)

    def corners(self) -> Iterator[tuple[str, Any]]:
        return iter(())
