"""Matrices one above another, each a NumPy array or a CSR array."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.linear.maps import LinearMap


class RowStack(LinearMap):
    def __init__(self, parts: list[Any], width: int) -> None:
        self.parts = parts
        ends = np.cumsum([0] + [part.shape[0] for part in parts]).tolist()
        self.spans = [slice(*pair) for pair in pairwise(ends)]
        self.shape = (ends[-1], width)

    def apply(self, x: Array) -> Array:
        if self._is_identity:
            return x
        products = [part @ x for part in self.parts]
        return products[0] if len(products) == 1 else np.concatenate([np.zeros(0), *products])

    def adjoint(self, y: Array) -> Array:
        if self._is_identity:
            return y
        products = [part @ y[span] for part, span in zip(self._transposes, self.spans, strict=True)]
        return sum(products[1:], products[0]) if products else np.zeros(self.shape[1])

    def exact_apply(self, x: Array) -> Array:
        """The product, with the sparse rows summed in doubled precision."""
        from talweg.kernels.compensated import set_product

        product = np.empty(self.shape[0])
        for part, span in zip(self.parts, self.spans, strict=True):
            if sp.issparse(part):
                set_product(*_arrays(part), x, product[span])
            else:
                product[span] = part @ x
        return product

    def exact_adjoint(self, y: Array) -> Array:
        """The adjoint, with the sparse rows' share summed in doubled precision."""
        from talweg.kernels.compensated import add_adjoint

        high, low = np.zeros((2, self.shape[1]))
        for part, span in zip(self.parts, self.spans, strict=True):
            if sp.issparse(part):
                add_adjoint(*_arrays(part), y[span], high, low)
            else:
                low += y[span] @ part
        return high + low

    @cached_property
    def _is_identity(self) -> bool:
        count, width = self.shape
        if count != width or len(self.parts) != 1 or not sp.issparse(only := self.parts[0]):
            return False
        return bool(only.nnz == count and (only.diagonal() == 1).all())

    @cached_property
    def _transposes(self) -> list[Any]:
        return [part.T for part in self.parts]

    def matrix(self) -> Any:
        if len(self.parts) == 1:
            return sp.csr_array(self.parts[0])
        parts = [sp.csr_array(part) for part in self.parts]
        return sp.vstack(parts, format="csr") if parts else sp.csr_array(self.shape)

    def stored_size(self) -> float:
        return sum(part.size for part in self.parts)

    @cached_property
    def absolute(self) -> "RowStack":
        return RowStack([abs(part) for part in self.parts], self.shape[1])

    @cached_property
    def squared(self) -> "RowStack":
        parts = [part.power(2) if sp.issparse(part) else part * part for part in self.parts]
        return RowStack(parts, self.shape[1])

    @cached_property
    def counts(self) -> Array:
        """How many entries each row stores."""
        counts = [
            np.diff(part.indptr) if sp.issparse(part) else np.full(len(part), part.shape[1])
            for part in self.parts
        ]
        return np.concatenate([np.zeros(0, int), *counts])

    def short_rows(self, count: int) -> tuple[Array, Array, Array]:
        """The sparse rows of just `count` entries: their numbers, columns and entries."""
        found = [(np.zeros(0, int), np.zeros((0, count), int), np.zeros((0, count)))]
        for part, span in zip(self.parts, self.spans, strict=True):
            if sp.issparse(part):
                rows = np.flatnonzero(self.counts[span] == count)
                places = part.indptr[rows][:, None] + np.arange(count)
                found.append((rows + span.start, part.indices[places], part.data[places]))
        numbers, columns, entries = map(np.concatenate, zip(*found, strict=True))
        return numbers, columns, entries


def _arrays(matrix: Any) -> tuple[Array, Array, Array]:
    return np.asarray(matrix.indptr, np.intp), np.asarray(matrix.indices, np.intp), matrix.data


def scale_rows(matrix: Any, scales: Array) -> Any:
    if not sp.issparse(matrix):
        return matrix * scales[:, None]
    entries = matrix.data * scales.repeat(np.diff(matrix.indptr))
    return sp.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)
