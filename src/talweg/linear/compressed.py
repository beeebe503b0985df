"""Quick operations on CSR matrices.

SciPy checks each matrix that it makes, even a transpose, and on a few thousand entries that takes
longer than the arithmetic.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array


def with_entries(template: Any, data: Array) -> Any:
    """A matrix of the template's kind that shares its indices."""
    matrix = object.__new__(type(template))
    vars(matrix).update(vars(template), data=data)
    return matrix


def unchecked(kind: Any, data: Array, indices: Array, starts: Array, shape: tuple[int, int]) -> Any:
    """A compressed matrix from arrays that are known to be sound. Both indices have one type."""
    matrix = object.__new__(kind)
    vars(matrix).update(_BLANK, data=data, indices=indices, indptr=starts, _shape=shape)
    return matrix


_BLANK = {"maxprint": sp.csr_array((1, 1)).maxprint}


class QuickRows(sp.csr_array):  # type: ignore[misc]
    """A CSR array that skips the checks in what the local solvers do to it at every step."""

    @staticmethod
    def of(matrix: Any) -> "QuickRows":
        """The same matrix, with no entry stored twice."""
        if type(matrix) is np.ndarray:
            rows, columns = matrix.nonzero()
            starts = rows.searchsorted(np.arange(len(matrix) + 1))
            return unchecked(QuickRows, matrix[rows, columns], columns.copy(), starts, matrix.shape)
        quick = matrix if type(matrix) is QuickRows else QuickRows(matrix)
        if not quick.has_canonical_format:
            quick = quick.copy()
            quick.sum_duplicates()
        return quick

    def __abs__(self) -> Any:
        is_summed = self.has_canonical_format
        return with_entries(self, abs(self.data)) if is_summed else super().__abs__()

    def __rmatmul__(self, other: Any) -> Any:
        if type(other) is np.ndarray and other.shape == self.shape[:1]:
            return transposed(self) @ other
        return super().__rmatmul__(other)

    def __getitem__(self, key: Any) -> Any:
        """Quick for a run of rows, or a mask of them."""
        count, width = self.shape
        starts = self.indptr
        if type(key) is slice and len(run := range(count)[key]) and run.step == 1:
            entries: Any = slice(starts[run.start], starts[run.stop])
            starts = starts[run.start : run.stop + 1] - entries.start
            data, indices = self.data[entries].copy(), self.indices[entries].copy()
        elif type(key) is np.ndarray and key.dtype == bool and key.shape == (count,):
            lengths = starts[1:] - starts[:-1]
            entries = key.repeat(lengths)
            starts = np.append(0, lengths[key].cumsum()).astype(starts.dtype)
            data, indices = self.data[entries], self.indices[entries]
        else:
            return super().__getitem__(key)
        rows = unchecked(QuickRows, data, indices, starts, (len(starts) - 1, width))
        if self.has_canonical_format:
            rows.has_canonical_format = True
        return rows


def transposed(matrix: Any) -> Any:
    """Of a CSR or CSC array, on the same memory."""
    kind = sp.csc_array if matrix.format == "csr" else sp.csr_array
    return unchecked(kind, matrix.data, matrix.indices, matrix.indptr, matrix.shape[::-1])


def owners_of(matrix: Any) -> Array:
    """The row of each entry."""
    return np.arange(matrix.shape[0]).repeat(matrix.indptr[1:] - matrix.indptr[:-1])


def by_row(reduction: np.ufunc, matrix: Any, entries: Array) -> Array:
    """The sum or the maximum of each row's `entries`, which are laid out like `matrix.data`."""
    starts = matrix.indptr[:-1]
    filled = starts < matrix.indptr[1:]
    if filled.all():
        return reduction.reduceat(entries, starts)
    found = np.zeros(len(starts))
    found[filled] = reduction.reduceat(entries, starts[filled])
    return found
