"""Columns, weights and responses, arranged as the coordinate-descent kernels read them."""

from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.linear.matrices import Matrix, Sparse
from talweg.linear.outputs import Coupled, PerOutput, diagonal_of

#: Sweeps over more entries than this wait on memory, which single precision halves.
_CACHE_ENTRIES = 1.5e6


class Layout:
    """With several outputs the kernels' rows go output by output, so that each is contiguous.

    Coupled weights add a row for each sample, which holds its outputs' weighted mean.
    """

    def __init__(self, matrix: Matrix, moments: Array, total_weight: float, coupled: bool) -> None:
        data = matrix.data if isinstance(matrix, PerOutput) else matrix
        self.count, self.outputs = data.shape[0], matrix.shape[0] // data.shape[0]
        if isinstance(data, Sparse):
            stored = data.by_columns
            starts, self.rows, self.values = stored.indptr, stored.indices, stored.data
        else:
            starts, self.rows = np.arange(data.shape[1] + 1) * self.count, np.zeros(0, np.int32)
            # A model's errors are relative to its step, and the next one mends them.
            single = data.stored_size() > _CACHE_ENTRIES and _suits_single(moments, total_weight)
            self.values = data.matrix().astype("f" if single else "d", "F", copy=False).ravel("F")
        #: For each coordinate: its first and last entries, its first row, and the first mean's.
        self.places = np.zeros((4, matrix.shape[1]), np.int64)
        column = matrix.column if isinstance(matrix, PerOutput) else slice(None)
        self.places[0], self.places[1] = starts[:-1][column], starts[1:][column]
        if isinstance(matrix, PerOutput):
            self.places[2], self.places[3] = matrix.output * self.count, coupled * matrix.shape[0]
        self.entries = float((self.places[1] - self.places[0]).sum())

    def _by_output(self, values: Array) -> Array:
        return values.reshape(self.count, self.outputs).T.ravel()

    def weights(self, weights: Any) -> Array:
        if isinstance(weights, Coupled):
            return np.append(self._by_output(weights.diagonal), self._by_output(weights.shares))
        return np.array([weights]) if isinstance(weights, float) else self._by_output(weights)

    def response(self, weights: Any, predictions: Array) -> Array:
        """What the kernels keep for these predictions."""
        response = self._by_output(diagonal_of(weights) * predictions)
        if not isinstance(weights, Coupled):
            return response
        return np.append(response, (predictions - weights.centred(predictions))[:: self.outputs])

    def weighted(self, weights: Any, response: Array) -> Array:
        """weights * predictions, from their `response`."""
        size = self.count * self.outputs
        weighted = response[:size].reshape(self.outputs, self.count).T.ravel()
        if isinstance(weights, Coupled):
            return weighted - weights.diagonal * response[size:].repeat(self.outputs)
        return weighted


def _suits_single(moments: Array, total_weight: float) -> bool:
    centre, squares = moments[:, moments[1] > 0]
    near = (total_weight * centre**2 <= 10 * squares).all()
    return bool(near and squares.min(initial=1.0) > 1e-40 and squares.max(initial=1.0) < 1e40)
