"""Cholesky factors of sparse matrices that can be arranged as a band with a border.

The shape covers chains, grids, and many small fits that share a few parameters.
"""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from talweg.arrays import Array
from talweg.linear.ordering import banded_order
from talweg.solvers.gauss_newton.systems import Solve, System, floored

#: A band this narrow is not worth reordering.
_NARROW = 8
#: A coordinate belongs to the border if it has this many times the median's neighbours.
_CROWDED = 8


class Arrangement:
    """An order of the coordinates that leaves a band of `width`, and then a border."""

    def __init__(self, structure: Any) -> None:
        size = structure.shape[0]
        self.order: Array | slice = slice(None)
        self.places: Array | slice = slice(None)
        self.inner = size
        self.width = _width(structure)
        if self.width > _NARROW:
            degrees = np.diff(structure.indptr)
            crowded = degrees > _CROWDED * max(np.median(degrees), 1)
            plain = np.flatnonzero(~crowded)
            plain = plain[banded_order(structure[plain][:, plain])]
            self.order, self.inner = np.concatenate([plain, np.flatnonzero(crowded)]), len(plain)
            self.width = _width(structure[plain][:, plain])
            self.places = np.argsort(self.order)
        #: The length of a row of the factor.
        self.side = self.width + 1 + size - self.inner
        self._known: tuple[Any, ...] = (None,)

    def storage(self, matrix: Any) -> tuple[Array, Array]:
        """The band's lower half as LAPACK stores it, and the border's rows."""
        size, inner, depth = matrix.shape[0], self.inner, self.width + 1
        if not np.may_share_memory(self._known[0], matrix.indices):
            places = np.arange(size)[self.places]
            rows, columns = places.repeat(np.diff(matrix.indptr)), places[matrix.indices]
            kept = np.flatnonzero((rows >= inner) | ((rows >= columns) & (rows - columns < depth)))
            rows, columns = rows[kept], columns[kept]
            in_border = inner * depth + (rows - inner) * size + columns
            slots = np.where(rows < inner, columns * depth + rows - columns, in_border)
            self._known = matrix.indices, kept, slots
        _, kept, slots = self._known
        flat = np.zeros(inner * depth + (size - inner) * size)
        flat[slots] = matrix.data[kept]
        band, border = flat[: inner * depth], flat[inner * depth :]
        return band.reshape(inner, depth).T, border.reshape(-1, size)


def _width(matrix: Any) -> int:
    rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    return int(abs(rows - matrix.indices).max(initial=0))


class Banded(System):
    def __init__(self, matrix: Any, arrangement: Arrangement, squares: Array) -> None:
        self.matrix, self.arrangement, self.squares = matrix, arrangement, squares
        self.band, self.border = arrangement.storage(matrix)

    def product(self, step: Array) -> Array:
        return self.matrix @ step

    def solver(self, shift: Array | None, free: Array | None) -> Solve | None:
        order, places, inner = self.arrangement.order, self.arrangement.places, self.band.shape[1]
        shift = _held(floored(shift, self.squares), free)[order]
        if len(self.band) == 2 and not len(self.border):  # A chain has far quicker routines.
            *factors, failed = lapack.dpttrf(self.band[0] + shift, self.band[1, :-1])
            return (
                None
                if failed
                else masked(lambda f: lapack.dpttrs(*factors, f[order])[0][places], free)
            )
        band = self.band.copy("F")
        band[0] += shift[:inner]
        factor, failed = lapack.dpbtrf(band, lower=1, overwrite_ab=1)
        if failed:
            return None
        if not len(self.border):
            return masked(lambda f: lapack.dpbtrs(factor, f[order], lower=1)[0][places], free)
        coupling = lapack.dtbtrs(factor, self.border[:, :inner].T, uplo="L")[0]
        corner = self.border[:, inner:] + np.diag(shift[inner:]) - coupling.T @ coupling
        corner, failed = lapack.dpotrf(corner)

        def solve(force: Array) -> Array:
            force = force[order]
            head = lapack.dtbtrs(factor, force[:inner], uplo="L")[0]
            tail = lapack.dpotrs(corner, force[inner:] - head @ coupling)[0]
            head = lapack.dtbtrs(factor, head - coupling @ tail, uplo="L", trans="T")[0]
            return np.concatenate([head, tail])[places]

        return None if failed else masked(solve, free)


def _held(shift: Array, free: Array | None) -> Array:
    """A shift so large on the other coordinates that they do not move."""
    if free is None:
        return shift
    stiff = shift * 1e60
    stiff[free] = shift[free]
    return stiff


def masked(solve: Solve, free: Array | None) -> Solve:
    def restricted(force: Array) -> Array:
        step = np.zeros(len(force))
        step[free] = solve(force)[free]
        return step

    return solve if free is None else restricted
