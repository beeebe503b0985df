"""Matrices kept as two factors, and the linear maps that read them."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array, as_dense
from talweg.linear.lengthy import decomposed
from talweg.linear.maps import LinearMap

#: Entries are read from the factors if the matrix is larger than this, and they are this rare.
_SMALL, _RARE = 60_000, 0.08


class LowRank(NamedTuple):
    """left @ right.T."""

    left: Array
    right: Array

    @staticmethod
    def zero(shape: tuple[int, int]) -> "LowRank":
        return LowRank(np.zeros((shape[0], 0)), np.zeros((shape[1], 0)))

    @property
    def rank(self) -> int:
        return int(self.left.shape[1])

    def transposed(self) -> "LowRank":
        return LowRank(self.right, self.left)

    def toarray(self) -> Array:
        return self.left @ self.right.T

    def times(self, block: Array) -> Array:
        return self.left @ (self.right.T @ block)

    def nuclear_norm(self) -> float:
        """Exact if each factor has orthogonal columns, and otherwise too large."""
        return float(np.linalg.norm(self.left, axis=0) @ np.linalg.norm(self.right, axis=0))

    def distance(self, other: "LowRank") -> float:
        """In the Frobenius norm. Only the smaller factors are orthogonalised."""
        if len(self.left) > len(self.right):
            return self.transposed().distance(other.transposed())
        triangle = np.linalg.qr(np.hstack([self.left, -other.left])).R
        return float(np.linalg.norm(np.hstack([self.right, other.right]) @ triangle.T))


def spectral_norm_bound(matrix: Any) -> float:
    """The largest singular value, rounded up.

    An iterative estimate could miss the top of the spectrum, which at a solution is a cluster. So
    this finds every eigenvalue of the smaller Gram matrix, and adds the error of doing so.
    """
    largest = float(abs(matrix).max())
    if not 0 < largest < np.inf:
        return largest
    wide = (matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T) / largest
    gram = as_dense(wide @ wide.T)
    error = np.sqrt(sum(matrix.shape)) * EPSILON * np.trace(gram)
    return largest * float(np.sqrt(decomposed(np.linalg.eigvalsh, gram)[-1] + error))


class Reader(ABC):
    """A linear map from matrices of the given `shape` to rows."""

    shape: tuple[int, int]
    #: Whether `adjoint` gives sparse arrays, so that no matrix need be written out.
    is_sparse = False

    @abstractmethod
    def apply(self, matrix: LowRank | Array) -> Array: ...

    @abstractmethod
    def adjoint(self, rows: Array) -> Any: ...

    @abstractmethod
    def loads(self) -> Array:
        """Numbers whose roots, dividing the rows, leave a map of norm at most one."""

    def magnitudes(self, matrix: Array) -> Array:
        """At most abs(map) @ abs(matrix): with random signs, a row's terms seldom all cancel."""
        random, largest = np.random.default_rng(0), abs(self.apply(matrix))
        for _ in range(8):
            signs = random.choice([-1.0, 1.0], self.shape)
            largest = np.maximum(largest, abs(self.apply(signs * matrix)))
        return largest


class Sampling(Reader):
    """Each row is a multiple of one entry. Entries may be read many times."""

    def __init__(self, shape: tuple[int, int], places: Array, scales: Array) -> None:
        self.shape, self.places, self.scales = shape, places, scales
        self.size = shape[0] * shape[1]
        self.is_sparse = self.size > _SMALL and len(places) < _RARE * self.size

    @cached_property
    def _pattern(self) -> tuple[Array, Array, Array]:
        """The distinct entries, as the starts and columns of a CSR array; and each row's entry."""
        distinct, slots = np.unique(self.places, return_inverse=True)
        rows, columns = np.divmod(distinct, self.shape[1])
        return np.searchsorted(rows, np.arange(self.shape[0] + 1)), columns, slots

    def apply(self, matrix: LowRank | Array) -> Array:
        if not (self.is_sparse and isinstance(matrix, LowRank)):
            return self.scales * as_dense(matrix).take(self.places)
        from talweg.kernels.factors import sample

        starts, columns, slots = self._pattern
        return self.scales * sample(starts, columns, *map(np.ascontiguousarray, matrix))[slots]

    def adjoint(self, rows: Array) -> Any:
        if self.is_sparse:
            return self.placed(self.scales * rows)
        return np.bincount(self.places, self.scales * rows, self.size).reshape(self.shape)

    def magnitudes(self, matrix: Array) -> Array:
        return abs(self.apply(matrix))

    def placed(self, values: Array) -> Any:
        """A sparse array that adds each row's value to its entry."""
        starts, columns, slots = self._pattern
        return sp.csr_array((np.bincount(slots, values), columns, starts), shape=self.shape)

    def loads(self) -> Array:
        return self.scales**2 * np.bincount(self.places, self.scales != 0)[self.places]


class Measuring(Reader):
    """Any maps of the flattened matrix, one below another."""

    def __init__(self, shape: tuple[int, int], maps: list[LinearMap]) -> None:
        self.shape, self.maps = shape, maps
        self.cuts = np.cumsum([each.shape[0] for each in maps])[:-1]

    def apply(self, matrix: LowRank | Array) -> Array:
        flat = as_dense(matrix).ravel()
        return np.concatenate([each.apply(flat) for each in self.maps])

    def adjoint(self, rows: Array) -> Array:
        parts = zip(self.maps, np.split(rows, self.cuts), strict=True)
        return np.reshape(sum(each.adjoint(part) for each, part in parts), self.shape)

    def loads(self) -> Array:
        random = np.random.default_rng(0)
        probes = (self.apply(random.choice([-1.0, 1.0], self.shape)) for _ in range(32))
        lengths = np.asarray(sum(probe**2 for probe in probes))
        weights = reciprocal(lengths)
        start = random.standard_normal(self.shape)
        return lengths * top_eigenvalue(lambda x: self.adjoint(weights * self.apply(x)), start)


def reciprocal(values: Array) -> Array:
    """1 / values, and zero at zero."""
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values != 0)


def top_eigenvalue(product: Any, vector: Array) -> float:
    """Of a positive semidefinite map, with a margin. It sets step sizes, and proves nothing."""
    length = 0.0
    for _ in range(30):
        vector = product(vector / (np.linalg.norm(vector) or 1.0))
        length = float(np.linalg.norm(vector))
    return 1.05 * length
