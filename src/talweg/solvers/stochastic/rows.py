"""A fit's data, coefficients and penalty, laid out for the compiled steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array, PerEntry
from talweg.functions.groups import GroupPenalty
from talweg.functions.penalty import Penalty
from talweg.kernels import stochastic as kernels
from talweg.linear.design import Design
from talweg.linear.matrices import Dense, Matrix, Sparse
from talweg.linear.outputs import PerOutput

#: About how many entries of the data the kernel reads before it returns to Python.
_ENTRIES_PER_CALL = 2e7


class Slope(NamedTuple):
    """A loss's derivative, as the kernel knows it: one of its kinds, and that kind's numbers."""

    kind: int
    shape: tuple[float, ...] = (0.0,)


def penalty_table(penalty: Penalty, slots: Array, size: int, order: Any = "F") -> tuple[Array, Any]:
    """The kernel's `table` and `groups`, with the penalty's coordinates in these slots."""
    table = np.zeros((size, kernels.GROUP + 1), order=order)
    table[:, kernels.BOOST] = 1.0
    fields = kernels.L1, kernels.L2, kernels.LOWER, kernels.UPPER, kernels.DRIFT
    for field, values in zip(fields, penalty.terms, strict=False):
        table[slots, field] = values
    if not isinstance(penalty, GroupPenalty):
        return table, None
    table[slots, kernels.GROUP] = penalty.weights
    inside = penalty.weights > 0
    _, group, sizes = np.unique(penalty.labels[inside], return_inverse=True, return_counts=True)
    group_of = np.full(size, -1)
    group_of[slots[inside]] = group
    members = slots[inside][np.argsort(group, kind="stable")]
    return table, (group_of, members, np.append(0, sizes.cumsum()))


@dataclass
class Spread:
    """The columns' weighted means and sums of squares about them, over all the rows added."""

    mass: float = 0.0
    centre: Any = None
    squares: Any = 0.0

    def add(self, rows: "Rows", weights: Array) -> "Spread":
        total = float(weights.sum())
        if self.centre is None:  # Any row is near enough to the mean for little to cancel.
            heaviest = int(weights.argmax())
            self.centre = rows.matrix.rows(slice(heaviest, heaviest + 1))[0].copy()
        stored, sums, squares = out = np.zeros((3, rows.width))
        kernels.column_sums(*rows.arrays, weights, self.centre, out)
        if rows.is_sparse:
            zeros = np.where(rows.is_full, 0.0, np.maximum(total - stored, 0.0))
            sums, squares = sums - zeros * self.centre, squares + zeros * self.centre**2
        self.mass += total
        shift = sums / (self.mass or 1.0)
        self.centre = self.centre + shift
        self.squares = np.maximum(self.squares + squares - sums * shift, 0.0)
        return self

    def about(self, centred: Array) -> tuple[Array, Array]:
        """An origin, which is the mean in the `centred` columns, and the sums of squares there."""
        origin = np.where(centred, self.centre, 0.0)
        squares = self.squares + self.mass * (self.centre - origin) ** 2
        return origin, np.where(squares > self.mass * (64 * EPSILON * origin) ** 2, squares, 0.0)


class Rows:
    """Arrays "by slot" have a row for each output, and a column for each column and the intercept.

    Data that is not stored by rows is copied.
    """

    def __init__(self, design: Design, penalty: Penalty) -> None:
        matrix, output, column = _grid(design, penalty)
        self.count, self.width = matrix.shape
        self.outputs = design.count // self.count
        self.shape = self.outputs, self.width + 1
        #: The slot of each of the form's coordinates.
        self.slots = output * (self.width + 1) + column
        self.has_intercept = bool((column == self.width).any())
        self.is_sparse = isinstance(matrix, Sparse)
        self.matrix: Matrix = matrix
        if isinstance(matrix, Sparse):
            stored = sp.csr_array(matrix.stored)
            if not stored.has_canonical_format:
                stored = stored.copy()
                stored.sum_duplicates()
            self.matrix = Sparse(stored)
            self.arrays: tuple[Array, Any, Any] = stored.data, stored.indptr, stored.indices
            # A few rows usually show that no column is full, which saves counting them all.
            few = stored[:: 1 + self.count // 64]
            self.is_full = np.bincount(few.indices, minlength=self.width) == few.shape[0]
            if self.is_full.any():
                self.is_full = self.matrix.column_sizes == self.count
        else:
            whole = isinstance(matrix, Dense) and matrix.columns is None
            array = matrix.array if whole else matrix.rows(slice(None))  # type: ignore[attr-defined]
            array = np.ascontiguousarray(array, np.float32 if array.dtype == "f4" else float)
            self.matrix = Dense(array)
            self.arrays, self.is_full = (array.ravel(), None, None), np.ones(self.width, bool)
        self.row_size = 1 + len(self.arrays[0]) / self.count
        # Sparse steps jump between slots, and dense ones sweep along each field.
        layout = "C" if self.is_sparse else "F"
        size = self.outputs * (self.width + 1)
        self.table, self.groups = penalty_table(penalty, self.slots, size, layout)
        self.ridge = self.by_slot(penalty.l2)
        self.is_used = self.by_slot(np.ones(len(self.slots))) > 0

    def by_slot(self, values: Array) -> Array:
        placed = np.zeros(self.shape)
        placed.ravel()[self.slots] = values
        return placed

    def heaviest(self, values: Array) -> Array:
        """For each row, the largest of its outputs' values."""
        return values if self.outputs == 1 else values.reshape(self.count, -1).max(axis=1)

    def lengths(self, metric: Array, origin: Array) -> Array:
        """The rows' squared lengths, in the largest of the outputs' metrics."""
        largest, lengths = metric.max(axis=0), np.empty(self.count)
        kernels.row_lengths(*self.arrays, largest, origin, lengths)
        return lengths + largest[-1]

    def visits(self, weights: Array) -> Array:
        """For each column and the intercept, the weight of the rows whose steps move it."""
        visits = np.full(self.width + 1, weights.sum())
        if self.is_sparse:
            labels, size = np.arange(self.width), self.width
            if self.groups is not None:
                group = self.groups[0].reshape(self.shape)[:, :-1].max(axis=0)
                labels, size = np.where(group < 0, labels, size + group), size + len(self.groups[2])
            sums = np.zeros(size)
            kernels.label_sums(*self.arrays[1:], weights, labels, sums)
            visits[:-1] = np.where(self.is_full, visits[:-1], sums[labels])
        return visits

    def run(
        self,
        x: Array,
        gradient: Array,
        origin: Array,
        steps: Array,
        frequencies: Array,
        terms: Array,
        slope: Slope,
        order: Array,
        batch: int,
        interrupted: Callable[[], bool],
        *,
        fades: Sequence[float] = (1.0,),
        averages: bool = True,
        renews: bool = False,
        moments: Array | None = None,
        betas: tuple[float, float] = (0.0, 0.0),
    ) -> tuple[Array, Array]:
        """Step through `order` from `x`, and return the last point and the mean of those passed.

        `gradient` is added to that of every batch. The intercepts are taken at `origin`, `steps`
        are by slot, and a row moves each column with the probability in `frequencies`. Equal
        stretches of `order` take their steps times the `fades`.
        """
        table, values, drift = self.table, self.by_slot(x), self.by_slot(gradient)
        values[:, -1] += values[:, :-1] @ origin
        drift[:, :-1] -= drift[:, -1:] * origin
        chances = frequencies if batch == 1 else -np.expm1(batch * np.log1p(-frequencies))
        boosts = 1 / np.where(chances > 0, chances, 1.0)
        table[:, kernels.VALUE], table[:, kernels.DRIFT] = values.ravel(), drift.ravel()
        table[:, kernels.BOOST] = np.tile(boosts, self.outputs)
        table[:, kernels.CENTRE] = np.tile(np.append(origin, 0.0), self.outputs)
        # Adding a point to the mean should cost less than the steps between two such points.
        stride = 1 + int(8 * self.width / (self.row_size * batch)) if averages else len(order)
        length = batch * (
            1 + int(_ENTRIES_PER_CALL / ((self.row_size + 50) * self.outputs * batch))
        )
        total, added, steps = np.zeros(len(table)), 0, (steps * self.is_used).ravel()
        loss = terms, self.outputs, slope.kind, np.array(slope.shape, float)
        rule = batch, renews, moments, np.array(betas, float), stride, total
        length = min(length, batch * -(-len(order) // (batch * len(fades))))
        for first in range(0, len(order), length):
            part, fade = order[first : first + length], fades[first * len(fades) // len(order)]
            table[:, kernels.STEP] = fade * steps
            added += kernels.take_steps(*self.arrays, table, self.groups, *loss, part, *rule)  # type: ignore[arg-type]
            if interrupted():
                break
        points = np.stack([table[:, kernels.VALUE], total / added]).reshape(2, *self.shape)
        points[..., -1] -= points[..., :-1] @ origin
        last, mean = points.reshape(2, -1)[:, self.slots]
        return last, mean

    def new_terms(self) -> Array:
        terms = np.zeros((self.count * self.outputs, kernels.LIMIT + 1))
        terms[:, kernels.SCALE], terms[:, kernels.LIMIT] = 1.0, np.inf
        return terms


def _grid(design: Design, penalty: Penalty) -> tuple[Matrix, Array, Array]:
    """The data that the outputs share, and each coordinate's output and column in it."""
    *leading, last = design.blocks
    if leading and isinstance(last, PerOutput) and last.data.shape[1] == 1:
        own, shared = slice(design.width - last.shape[1], None), Design(leading, False).matrix()
        free = penalty.unpenalised[own] & (penalty.upper[own] - penalty.lower[own] == np.inf)
        free &= (penalty.lower[own] == -penalty.upper[own]) & (last.shape[1] == last.outputs)
        alike = isinstance(shared, PerOutput) and shared.outputs == last.outputs
        if alike and free.all() and (last.data.rows(slice(None)) == 1).all():
            assert isinstance(shared, PerOutput)
            column = np.append(shared.column, last.column + shared.data.shape[1])
            return shared.data, np.append(shared.output, last.output), column
    matrix = design.matrix()
    if isinstance(matrix, PerOutput):
        return matrix.data, matrix.output, matrix.column
    return matrix, np.zeros(design.width, int), np.arange(design.width)


def inverse(values: Array) -> Array:
    """1 / values, and zero for zero."""
    return 1 / np.where(values > 0, values, np.inf)


def least_penalty(
    penalty: Penalty, x: Array, gradient: PerEntry = 0.0, curvatures: PerEntry = 0.0
) -> Array:
    """Each coordinate's minimiser, if the rows add this parabola at `x`; `x`, if there is none."""
    slopes = penalty.linear + gradient - curvatures * x
    excess = np.maximum(abs(slopes) - penalty.l1, 0.0)
    best = np.where(excess > 0, -np.sign(slopes) * excess / (penalty.l2 + curvatures), 0.0)
    best = np.clip(best, penalty.lower, penalty.upper)
    return np.where(np.isfinite(best), best, x)
