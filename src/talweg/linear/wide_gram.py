"""The Gram matrix of wide data, and its eigenvalues, without writing it out."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.linear.pencils import Metric, Pencil


class WideGram:
    """data.T @ middle @ data, where `middle` is symmetric."""

    def __init__(self, data: Array, middle: Any) -> None:
        self.data, self.middle, self.shape = data, middle, (data.shape[1],) * 2

    def __matmul__(self, columns: Array) -> Array:
        return self.data.T @ (self.middle @ (self.data @ columns))

    def __mul__(self, scale: float) -> "WideGram":
        return WideGram(self.data, self.middle * scale)

    def __abs__(self) -> "WideGram":
        """The sizes of each entry's terms."""
        return WideGram(abs(self.data), abs(self.middle))


class WidePencil(Pencil):
    """Its eigenvectors are those of a small matrix on the span of the data's rows, or null."""

    def __init__(self, matrix: WideGram, metric: Metric) -> None:
        super().__init__(matrix, metric)
        self.can_factor = False

    @cached_property
    def size(self) -> float:
        sums = self._absolute @ np.ones(self.side)
        return float((sums / self.metric.matrix.diagonal()).max()) or 1.0

    def lowest(self, count: int, expired: Callable[[], Any]) -> tuple[Array, Array] | None:
        data, metric = self.matrix.data, self.metric
        extra = np.random.default_rng(0).standard_normal((self.side, count))
        basis = metric.basis(np.hstack([metric.solve(data.T), extra])[:, : self.side])
        seen, plain = data @ basis, Metric(sp.eye_array(basis.shape[1], format="csr"))
        small = seen.T @ (self.matrix.middle @ seen)
        self._reduced = basis, Pencil((small + small.T) / 2, plain)
        pairs = self._reduced[1].lowest(count, expired)
        return pairs and (pairs[0], basis @ pairs[1])

    def is_above(
        self, values: Array, vectors: Array, margin: float, expired: Callable[[], Any]
    ) -> bool:
        """For eigenpairs from `lowest`."""
        basis, small = self._reduced
        return small.is_above(values, basis.T @ self.metric.times(vectors), margin, expired)


def pencil_of(matrix: Any, metric: Metric) -> Pencil:
    return (WidePencil if isinstance(matrix, WideGram) else Pencil)(matrix, metric)
