"""Linear maps that are applied without being written out."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, Shape
from talweg.errors import ModelError
from talweg.linear.maps import Entries, LinearMap


class Operator(LinearMap):
    """A SciPy `LinearOperator`. Like a data matrix, it takes a batch of vectors as rows."""

    def __init__(self, operator: Any) -> None:
        self.operator = operator
        self.shape = operator.shape

    def apply(self, x: Array) -> Array:
        return np.asarray(self.operator @ x.T, float).T

    def adjoint(self, y: Array) -> Array:
        try:
            rows = [self.operator.rmatvec(vector) for vector in np.atleast_2d(y)]
        except NotImplementedError:
            raise ModelError(
                f"The {self.shape} LinearOperator has no adjoint. Give it an `rmatvec` function."
            ) from None
        return np.asarray(rows, float).reshape(*y.shape[:-1], -1)


class AlongAxis(LinearMap):
    """A matrix applied along the middle axis of an array of shape (before, columns, after)."""

    def __init__(self, inner: LinearMap, before: int, after: int) -> None:
        self.inner, self.before, self.after = inner, before, after
        self.shape = (before * inner.shape[0] * after, before * inner.shape[1] * after)

    def _along(self, product: Any, vector: Array) -> Array:
        batch = vector.reshape(self.before, -1, self.after).swapaxes(1, 2)
        mapped = product(batch.reshape(self.before * self.after, -1))
        return mapped.reshape(self.before, self.after, -1).swapaxes(1, 2).ravel()

    def apply(self, x: Array) -> Array:
        return self._along(self.inner.apply, x)

    def adjoint(self, y: Array) -> Array:
        return self._along(self.inner.adjoint, y)

    def matrix(self) -> Any:
        inner = sp.kron(self.inner.matrix(), sp.eye_array(self.after), format="coo")
        return sp.kron(sp.eye_array(self.before), inner, format="csr")

    def stored_size(self) -> float:
        return self.before * self.after * self.inner.stored_size()


class CumulativeSum(LinearMap):
    def __init__(self, length: int) -> None:
        self.shape = (length, length)

    def apply(self, x: Array) -> Array:
        return x.cumsum(axis=-1)

    def adjoint(self, y: Array) -> Array:
        return y[..., ::-1].cumsum(axis=-1)[..., ::-1]


class Convolution(LinearMap):
    """The full convolution of an array of shape `source` with a kernel of as many axes."""

    def __init__(self, kernel: Array, source: Shape) -> None:
        self.kernel, self.source = kernel, source
        self.target = tuple(n + k - 1 for n, k in zip(source, kernel.shape, strict=True))
        self.shape = (math.prod(self.target), math.prod(source))

    def apply(self, x: Array) -> Array:
        from scipy.signal import convolve

        return convolve(x.reshape(self.source), self.kernel).ravel()

    def adjoint(self, y: Array) -> Array:
        from scipy.signal import correlate

        return correlate(y.reshape(self.target), self.kernel, mode="valid").ravel()

    def matrix(self) -> Any:
        taps = self.kernel.nonzero()
        corners = np.ravel_multi_index(np.indices(self.source, sparse=True), self.target).ravel()
        rows = np.add.outer(np.ravel_multi_index(taps, self.target), corners).ravel()
        columns = np.tile(np.arange(len(corners)), len(taps[0]))
        return Entries(rows, columns, self.kernel[taps].repeat(len(corners)), self.shape).matrix()

    def stored_size(self) -> float:
        return float(self.kernel.size) * self.shape[1]
