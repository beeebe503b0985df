"""The model for supports whose Gram matrix fits."""

import numpy as np

from talweg.arrays import Array, PerEntry
from talweg.forms.composite import Restriction
from talweg.functions.penalty import Strength
from talweg.linear.lengthy import dpotrf
from talweg.linear.matrices import Matrix
from talweg.solvers.driver import Driver
from talweg.solvers.models.base import QuadraticModel

#: The factor's first size. It grows with the support, which is smaller than the working set.
_FIRST_FACTOR = 104
#: Resumptions of the kernel on one model, after which the caller looks at the true gap.
_MOST_CALLS = 200


def _copy_principal(matrix: Array, index: Array, out: Array) -> None:
    """A principal submatrix, a few rows at a time. If `index` ascends, `out` may be `matrix`."""
    for start in range(0, len(index), 64):
        rows = matrix.take(index[start : start + 64], axis=0)
        out[start : start + len(rows), : len(index)] = rows.take(index, axis=1)


class GramModel(QuadraticModel):
    """Works on the Gram matrix, and finishes exactly. It can follow a changing working set."""

    def __init__(self, part: Restriction, driver: Driver) -> None:
        super().__init__(part, driver)
        self.gram, self.order = np.empty((0, 0)), np.empty(0, np.intp)
        self.factor = np.empty((_FIRST_FACTOR, _FIRST_FACTOR))
        self.count = 0
        self.l2_factor = 0.0
        self._reserve(0)

    def _reserve(self, kept: int) -> None:
        """Make room for the working set, keeping the leading entries."""
        if self.size < len(self.gram):
            return
        room = self.size + (min(self.size // 2, 128) if kept else 0) + 1
        gram, order = self.gram[:kept, :kept], self.order[: self.count]
        self.gram, self.order = np.empty((room, room)), np.empty(room, np.intp)
        self.factored, self.scratch = np.zeros(room, bool), np.empty((5, room))
        if kept:
            self.gram[:kept, :kept], self.order[: self.count], self.factored[order] = (
                gram,
                order,
                True,
            )

    def forget_factor(self) -> None:
        self.count = 0
        self.factored.fill(False)

    def set_curvature(self, weights: PerEntry, sample: Array | None = None) -> None:
        """With a `sample` of rows, which `weights` then belong to, the Gram matrix is estimated."""
        self.weights, matrix = weights, self.matrix
        if sample is not None:
            matrix = matrix.take_rows(sample)
        self.forget_factor()
        self._fill(matrix, weights, 0)

    def _fill(self, matrix: Matrix, weights: PerEntry, first: int) -> None:
        size, gram, centre = self.size, self.gram, self._centre_on(matrix, weights)
        if first < size:
            gram[first:size, :size] = matrix.gram(weights, centre, first)
            gram[:first, first:size] = gram[first:size, :first].T
        if centre is not None:
            self._note_centre(centre, gram.diagonal()[:size])
            if len(self.flat):
                gram[self.flat] = gram[:, self.flat] = 0.0

    def follow(self, part: Restriction, kept: Array) -> None:
        """Keeping the curvature, move to a set that begins with these positions of the last."""
        if len(kept) < self.size:
            places = np.full(self.size, -1)
            places[kept] = np.arange(len(kept))
            order = places[self.order[: self.count]]
            self.forget_factor()
            if (order >= 0).all():
                self.count = len(order)
                self.order[: self.count], self.factored[order] = order, True
            _copy_principal(self.gram, kept, self.gram)
        self._move_to(part)
        self._reserve(len(kept))
        self._fill(self.matrix, self.weights, len(kept))

    def stiffen(self, rows: Array) -> None:
        self.gram[: self.size, : self.size] += rows.T @ rows
        self.forget_factor()

    def curvatures(self) -> Array:
        return self.gram.diagonal()[: self.size]

    def _minimise(self, x: Array, strength: Strength, threshold: float, reduction: float) -> None:
        from talweg.kernels import active_set

        if strength.l2 != self.l2_factor and self.part.penalty.ridged:
            self.forget_factor()
        self.l2_factor = strength.l2
        descent_work = 0.0
        for _ in range(_MOST_CALLS):
            state, self.count, descent_work, threshold = active_set.minimise(
                self.gram,
                self.slope,
                x,
                self.terms,
                *strength,
                self.factor,
                self.order,
                self.factored,
                self.scratch,
                self.count,
                descent_work,
                threshold,
                reduction,
            )
            reduction = 0.0
            if state == active_set.CONVERGED or self.driver.out_of_time():
                return
            if state == active_set.NEEDS_FACTOR and not self._refactor(active_set.DAMPING):
                return

    def _refactor(self, damping: float) -> bool:
        penalty, size = self.part.penalty, self.size
        curvature = self.gram.diagonal()[:size] + self.l2_factor * penalty.l2[:size]
        moving = np.flatnonzero(penalty.interior(self.x)[:size] & (curvature > 0))
        # The largest come first: those least likely to leave are the dearest to remove.
        moving = moving[np.argsort(-(self.x[moving] ** 2) * curvature[moving])]
        self.forget_factor()
        if len(moving) > len(self.factor):
            self.factor = np.empty((len(moving) * 9 // 8 + 32,) * 2)
        while damping < 1:
            hessian = np.empty((len(moving), len(moving)))
            _copy_principal(self.gram, moving, hessian)
            np.fill_diagonal(hessian, curvature[moving] * (1 + damping))
            lower, failed = dpotrf(hessian.T, lower=True, overwrite_a=True, clean=False)
            if not failed:
                self.count = len(moving)
                self.factor[: self.count, : self.count] = lower.T
                self.order[: self.count], self.factored[moving] = moving, True
                return True
            damping *= 100
        return False
