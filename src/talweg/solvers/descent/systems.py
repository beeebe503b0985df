"""Newton's equations, in the storage that suits the Hessian. A sparse pattern is analysed once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from talweg.arrays import Array
from talweg.linear.conjugate_gradients import conjugate_gradient
from talweg.linear.ldl import SparseLDL
from talweg.linear.ordering import banded_places, fills_in
from talweg.solvers.descent.point import all_finite
from talweg.solvers.driver import Driver

#: A band is used if it is at most this wide, and holds at most this many times the entries.
_WIDEST_BAND, _MOST_PADDING = 128, 32


class System(ABC):
    """A symmetric matrix, whose diagonal each solve may replace."""

    diagonal: Array

    @abstractmethod
    def load(self, hessian: Any) -> None:
        """Entries that are not finite are read as zeros."""

    @abstractmethod
    def row_sums(self, scales: Array) -> Array:
        """abs(matrix) @ scales."""

    @abstractmethod
    def solve(self, diagonal: Array, free: Array | None, target: Array) -> Array | None:
        """Solve on the `free` coordinates; None if the matrix is not positive definite there.

        On the others, `diagonal` is one and `target` zero.
        """


def _finite(values: Array) -> Array:
    return values if all_finite(values.ravel("K")) else np.where(np.isfinite(values), values, 0.0)


def _strided(index: Array) -> Array | slice:
    """Evenly spaced positions as a slice, which reads without copying."""
    gaps = np.diff(index)
    if len(gaps) and 0 < gaps[0] == gaps.min() == gaps.max():
        return slice(index[0], index[-1] + 1, gaps[0])
    return index


class Dense(System):
    def load(self, hessian: Any) -> None:
        self.matrix = _finite(hessian if isinstance(hessian, np.ndarray) else hessian.toarray())
        self.diagonal = self.matrix.diagonal()

    def row_sums(self, scales: Array) -> Array:
        return abs(self.matrix).dot(scales)

    def solve(self, diagonal: Array, free: Array | None, target: Array) -> Array | None:
        matrix = self.matrix.copy() if free is None else self.matrix * free * free[:, None]
        matrix.flat[:: len(target) + 1] = diagonal
        _, solution, failure = lapack.dposv(matrix.T, target, lower=True, overwrite_a=True)
        return None if failure else solution


class Patterned(System):
    """A CSR matrix with a fixed pattern that includes the diagonal."""

    def __init__(self, rows: Array, columns: Array) -> None:
        self.rows, self.columns = rows, columns
        self.on_diagonal = _strided(np.flatnonzero(rows == columns))

    def load(self, hessian: Any) -> None:
        self.pattern, self.entries = hessian, _finite(hessian.data)
        self.diagonal = self.entries[self.on_diagonal]

    def row_sums(self, scales: Array) -> Array:
        terms = abs(self.entries) * scales.take(self.columns)
        return np.add.reduceat(terms, self.pattern.indptr[:-1])

    def modified(self, diagonal: Array, free: Array | None) -> Array:
        entries = self.entries.copy()
        if free is not None:
            entries *= free.take(self.rows) & free.take(self.columns)
        entries[self.on_diagonal] = diagonal
        return entries


class Banded(Patterned):
    """Coordinate i takes `places[i]` in the band, or stays where it is if `places` is None."""

    def __init__(self, rows: Array, columns: Array, places: Array | None, width: int) -> None:
        super().__init__(rows, columns)
        self.places, self.width = places, width
        self.order = None if places is None else np.argsort(places)
        row, column = (rows, columns) if places is None else (places[rows], places[columns])
        self.below = _strided(np.flatnonzero(row > column))
        row, column = row[self.below], column[self.below]
        self.ends = rows[self.below], columns[self.below]
        self.slots = _strided(column if width == 1 else column * (width + 1) + row - column)

    def solve(self, diagonal: Array, free: Array | None, target: Array) -> Array | None:
        size, couplings = len(target), self.entries[self.below]
        if free is not None:
            couplings = couplings * (free.take(self.ends[0]) & free.take(self.ends[1]))
        if self.order is not None:
            diagonal, target = diagonal.take(self.order), target.take(self.order)
        if self.width == 0:
            solution, failure = target / diagonal, not diagonal.min() > 0
        elif self.width == 1:
            band = np.zeros(size - 1)
            band[self.slots] = couplings
            _, _, solution, failure = lapack.dptsv(diagonal, band, target, overwrite_e=True)
        else:
            band = np.zeros((size, self.width + 1))
            band[:, 0], band.ravel()[self.slots] = diagonal, couplings
            _, solution, failure = lapack.dpbsv(band.T, target, lower=True, overwrite_ab=True)
        if failure:
            return None
        return solution if self.places is None else solution.take(self.places)


class Sparse(Patterned):
    """The ordering and the elimination tree are kept from the first factorisation."""

    def __init__(self, rows: Array, columns: Array) -> None:
        super().__init__(rows, columns)
        # By symmetry, the rows of the lower triangle are the columns of the upper one.
        self.triangle = np.flatnonzero(rows >= columns)
        starts = np.concatenate([[0], np.bincount(rows[self.triangle]).cumsum()])
        identity = (rows == columns)[self.triangle].astype(float)
        self.upper = sp.csc_array((identity, columns[self.triangle], starts))
        self.factors = SparseLDL(self.upper)

    def solve(self, diagonal: Array, free: Array | None, target: Array) -> Array | None:
        if not diagonal.min() > 0:
            return None
        self.upper.data[:] = self.modified(diagonal, free).take(self.triangle)
        self.factors.refactor(self.upper)
        return None if self.factors.negatives() else self.factors.solve(target)


class Iterative(Patterned):
    """A sparse matrix that would fill in too much to factorise."""

    def __init__(self, rows: Array, columns: Array, driver: Driver) -> None:
        super().__init__(rows, columns)
        self.truncated = Truncated(driver)

    def solve(self, diagonal: Array, free: Array | None, target: Array) -> Array | None:
        if not diagonal.min() > 0:
            return None
        matrix = self.pattern.copy()
        matrix.data = self.modified(diagonal, free)
        return self.truncated.solve(matrix.dot, 1 / diagonal, target)


class Truncated:
    """Conjugate gradients that stop at negative curvature, and are only as exact as is useful."""

    def __init__(self, driver: Driver) -> None:
        self.driver, self.largest = driver, 0.0

    def solve(self, product: Callable[[Array], Array], scaling: Array, target: Array) -> Array:
        def timed(vector: Array) -> Array:
            return np.zeros(len(vector)) if self.driver.out_of_time() else product(vector)

        size = float(target.dot(scaling * target))
        self.largest = max(self.largest, size)
        # The residual shrinks by the root of the gradient's own fall: convergence is superlinear.
        reduction = min(max((size / (self.largest or 1.0)) ** 0.5, 1e-8), 0.01)
        steps = 20 + 2 * len(target)
        step = conjugate_gradient(timed, target, scaling.__mul__, 0.0, reduction, steps)
        return step if step.any() else scaling * target


def system_for(hessian: Any, driver: Driver) -> System:
    size = hessian.shape[0]
    if isinstance(hessian, np.ndarray) or hessian.nnz > size * size / 4:
        return Dense()
    rows, columns = np.arange(size).repeat(np.diff(hessian.indptr)), hessian.indices.astype(np.intp)
    width, places = int((rows - columns).max()), None
    if width > 4:
        reordered = banded_places(hessian)
        if (narrower := int((reordered[rows] - reordered[columns]).max())) < width:
            width, places = narrower, reordered
    if width <= _WIDEST_BAND and size * width <= _MOST_PADDING * hessian.nnz:
        return Banded(rows, columns, places, width)
    return Iterative(rows, columns, driver) if fills_in(hessian) else Sparse(rows, columns)
