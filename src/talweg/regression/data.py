"""The rows that a model is fitted to."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from talweg.arrays import Array, PerEntry
from talweg.errors import ModelError
from talweg.expressions.data import check_finite
from talweg.linear.matrices import Matrix, as_matrix
from talweg.linear.row_blocks import is_dask
from talweg.regression.moments import Moments

Summary = TypeVar("Summary")


@dataclass(frozen=True, eq=False)
class Data:
    """A design, dense or sparse, and a response; classes are numbered from zero.

    The design is borrowed, and is checked for NaN only as it is solved.
    """

    X: Any
    #: A vector, or for separate fits a column for each.
    y: Array
    weights: Array | None = None
    #: Added to each row's score. With more than two classes, it has a column for each.
    offset: Array | None = None
    #: The number of classes, if some may be missing from these rows.
    classes: int | None = None

    def __post_init__(self) -> None:
        if any(map(is_dask, (self.X, self.y, self.weights, self.offset))):
            raise ModelError(
                "Dask arrays are never collected unasked. Call .compute() if they fit."
            )
        X: Any = self.X if sp.issparse(self.X) else np.asarray(self.X)
        if X.ndim != 2 or 0 in X.shape:
            raise ModelError(f"X has shape {X.shape}, but needs at least one row and one column.")
        if sp.issparse(X) and X.format not in ("csr", "csc"):
            X = X.tocsc()
        y, weights, offset = (
            None if values is None else _for_each_row(values, name, X.shape[0])
            for name, values in [("y", self.y), ("weights", self.weights), ("offset", self.offset)]
        )
        vars(self).update(X=X, y=y, weights=weights, offset=offset)
        if self.y.ndim > 2:
            raise ModelError(f"y has shape {self.y.shape}. Give a vector, or a column an output.")
        if weights is not None and (weights.ndim != 1 or weights.min() < 0 or not weights.any()):
            raise ModelError(
                "Give one weight for each row, none negative; weights cannot all be zero."
            )

    @property
    def count(self) -> int:
        return self.X.shape[0]

    @property
    def width(self) -> int:
        return self.X.shape[1]

    @cached_property
    def total_weight(self) -> float:
        return float(self.count if self.weights is None else self.weights.sum())

    @cached_property
    def shares(self) -> PerEntry:
        """The weights, scaled to sum to one."""
        return (1.0 if self.weights is None else self.weights) / self.total_weight

    @cached_property
    def class_count(self) -> int:
        if self.y.min() < 0 or (self.y != self.y.round()).any():
            raise ModelError(
                "Number the classes from 0, as np.unique(y, return_inverse=True) does."
            )
        return self.classes or max(2, int(self.y.max()) + 1)

    @cached_property
    def matrix(self) -> Matrix:
        return as_matrix(self.X)

    def scales(self, centred: bool) -> Array:
        moments = self.matrix.moments(self.shares, centred)
        return Moments(self.total_weight, *moments).scales(centred)

    @property
    def response(self) -> Moments:
        columns = as_matrix(self.y.reshape(self.count, -1))
        return Moments.of(columns, self.shares, self.total_weight)

    @property
    def class_totals(self) -> Array:
        """The weight of each class."""
        return np.bincount(self.y.astype(int), self.weights, self.class_count)

    def reduce(
        self,
        task: Callable[["Data"], Summary],
        combine: Callable[[Summary, Summary], Summary] = operator.add,
    ) -> Summary:
        """What `task` makes of the rows. If they are in blocks, its results are combined."""
        return task(self)

    def standardised(self, scales: Array) -> Self:
        """With each column divided by its scale."""
        X = self.X @ sp.diags_array(1 / scales) if sp.issparse(self.X) else self.X / scales
        return replace(self, X=X)

    def take(self, rows: Array) -> Self:
        """Some rows. A run of consecutive ones is not copied."""
        is_run = len(rows) and rows[0] >= 0 and (np.diff(rows) == 1).all()
        index = slice(rows[0], rows[-1] + 1) if is_run else rows
        weights, offset = (None if v is None else v[index] for v in (self.weights, self.offset))
        if not (is_run or sp.issparse(self.X)) and self.X.flags.f_contiguous:
            X = self.X.T.take(rows, axis=1).T  # Reads, and leaves, the columns in order.
        else:
            X = self.X[index]
        return replace(self, X=X, y=self.y[index], weights=weights, offset=offset)

    def reweighted(self, factors: Array) -> Self:
        return replace(self, weights=factors if self.weights is None else factors * self.weights)

    def weighted_by_class(self, factors: Array) -> Self:
        return self.reweighted(factors[self.y.astype(int)])

    def output(self, column: int) -> Self:
        return replace(self, y=self.y[:, column], offset=self._offset_of(column))

    def against_rest(self, label: int) -> Self:
        return replace(self, y=self.y == label, offset=self._offset_of(label), classes=2)

    def _offset_of(self, column: int) -> Array | None:
        offset = self.offset
        return offset[:, column] if offset is not None and offset.ndim == 2 else offset

    def singular_values(self, centred: bool) -> Array:
        """Those of the weighted design, largest first, to within 1e-8 of the largest."""
        weights = 1.0 if self.weights is None else self.weights
        centre = self.matrix.means(weights) if centred else None
        if self.count >= self.width:
            gram = self.matrix.gram(weights, centre)
        else:
            rows = self.matrix.rows(slice(None)) - (0.0 if centre is None else centre)
            gram = as_matrix(rows.T * np.sqrt(weights)).gram(1.0)
        return np.sqrt(np.maximum(lapack.dsyevd(gram, compute_v=False)[0][::-1], 0.0))


def _for_each_row(values: Any, name: str, count: int) -> Array:
    array = np.asarray(values, float)
    if array.shape[:1] != (count,):
        raise ModelError(f"X has {count} rows, but {name} has shape {array.shape}.")
    check_finite(array, name)
    return array
