"""Gram matrices of sparse matrices that share one pattern, with the bookkeeping done once."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.linear.compressed import with_entries
from talweg.linear.maps import ranges

#: Longer rows than this, on average over the entries, are quicker by a general product.
_SHORT_ROWS = 8
#: Under this many entries, SciPy takes longer to start a product than NumPy takes to do it.
_SHORT_LIST = 10_000


class GramPattern:
    """For CSR arrays with the pattern of `matrix`."""

    def __init__(self, matrix: Any) -> None:
        self.counts = np.diff(matrix.indptr).astype(np.intp)
        self.columns, self.width = matrix.indices.astype(np.intp), matrix.shape[1]
        self.owners = np.arange(len(self.counts)).repeat(self.counts)
        #: The multiplications in one Gram matrix.
        self.work = float(self.counts @ self.counts)
        self.template = None
        if self.work <= _SHORT_ROWS * len(self.columns):
            self._list_products(matrix.indptr.astype(np.intp))

    def _list_products(self, starts: Array) -> None:
        width, partners = self.width, self.counts[self.owners]
        self.left = np.arange(len(self.columns)).repeat(partners)
        self.right = ranges(starts[self.owners], partners)
        places = self.columns[self.left] * width + self.columns[self.right]
        listed = np.concatenate([places, np.arange(width) * (width + 1)])
        stored, slots = np.unique(listed, return_inverse=True)
        self.slots = slots[: len(places)]
        pointers = np.searchsorted(stored, np.arange(width + 1) * width)
        self.template = sp.csr_array((np.ones(len(stored)), stored % width, pointers), (width,) * 2)

    def adjoint(self, matrix: Any, vector: Array) -> Array:
        if len(self.columns) > _SHORT_LIST:
            return vector @ matrix
        return np.bincount(self.columns, matrix.data * vector[self.owners], self.width)

    def _weighted(self, matrix: Any, weights: Array | None) -> Array:
        return matrix.data if weights is None else matrix.data * weights[self.owners]

    def diagonal(self, matrix: Any, weights: Array | None) -> Array:
        return np.bincount(self.columns, self._weighted(matrix, weights) * matrix.data, self.width)

    def gram(self, matrix: Any, weights: Array | None) -> Any:
        """matrix.T @ diag(weights) @ matrix, as a CSR array."""
        weighted = self._weighted(matrix, weights)
        if self.template is None:
            scaled = sp.csr_array((weighted, matrix.indices, matrix.indptr), matrix.shape)
            return (matrix.T @ scaled).tocsr()
        products = weighted.take(self.left) * matrix.data.take(self.right)
        return with_entries(
            self.template, np.bincount(self.slots, products, len(self.template.data))
        )

    def structure(self, matrix: Any) -> Any:
        """A matrix with an entry wherever some Gram matrix may have one."""
        if self.template is not None:
            return self.template
        ones = sp.csr_array(
            (np.ones(len(self.columns)), matrix.indices, matrix.indptr), matrix.shape
        )
        return self.gram(ones, None)
