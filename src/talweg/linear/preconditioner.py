"""Rough inverses of a ridged fit's Hessian, and estimates of what they cost, in nanoseconds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag, lapack

from talweg.arrays import Array, spread
from talweg.linear import lengthy, score_plane
from talweg.linear.design import Design, is_constant
from talweg.linear.matrices import Dense, Matrix, Sparse
from talweg.linear.outputs import Coupled, PerOutput, diagonal_of, own_weights

Inverse = Callable[[Array], Array]

#: The most entries in the factors of all the outputs.
_MOST_FACTORED = 25e6
#: A pivot under this share of its diagonal entry is too small for a single-precision Gram matrix.
_SINGLE_PIVOT = 3e-5
#: Rows that estimate the columns' lengths well enough.
_ROWS_FOR_LENGTHS = 400
#: Rows for each direction in the plane of the scores, and the most such directions.
_ROWS_FOR_PLANE, _WIDEST_PLANE = 40, 400


@dataclass
class Preconditioner:
    """For coefficients in a table: a row for each column of `data`, and a column for each output.

    Unless `level` is zero, a last row belongs to a constant column of that value. It is eliminated
    by centring, which also keeps a Gram matrix accurate far from the origin.
    """

    data: Matrix
    level: float
    ridge: Array
    #: Whether Gram matrices are formed in single precision.
    single: bool = False

    @staticmethod
    def of(design: Design, ridge: Array) -> "Preconditioner | None":
        """None if the coordinates form no such table."""
        blocks, outputs, level = design.blocks, 1, float(design.intercept)
        if isinstance(blocks[0], PerOutput):
            outputs = blocks[0].outputs
            blocks = [
                block.data
                for block in blocks
                if isinstance(block, PerOutput) and block.outputs == outputs and block.is_complete
            ]
            if design.intercept or len(blocks) < len(design.blocks):
                return None
        if len(blocks) == 2 and blocks[1].shape[1] == 1 and not level:
            column = blocks[1].rows(slice(None))
            if column[0, 0] and (column == column[0, 0]).all():
                blocks, level = blocks[:1], float(column[0, 0])
        if len(blocks) > 1 or not isinstance(blocks[0], Dense | Sparse):
            return None
        return Preconditioner(blocks[0], level, ridge.reshape(-1, outputs), not design.is_sparse)

    def pass_cost(self) -> float:
        """One product with the data."""
        outputs = self.ridge.shape[1]
        if isinstance(self.data, Sparse):
            return self.data.stored_size() * (0.6 + 0.4 * outputs)
        return self.data.stored_size() * (0.4 + 0.08 * outputs)

    def factor_cost(self, rows: float) -> float:
        (count, width), outputs = self.data.shape, self.ridge.shape[1]
        if outputs * width**2 > _MOST_FACTORED:
            return np.inf
        each = 60 + width * (2 + width * (0.012 if self.single else 0.024))
        if isinstance(self.data, Sparse):
            each = min(each, self.data.gram_work() / count * 2 + 20)
        return rows * each + outputs * width**2 * (8 + 0.01 * width) + 1e5

    @cached_property
    def _is_even(self) -> bool:
        return bool((self.ridge == self.ridge[:, :1]).all())

    def balanced(self, x: Array) -> Array:
        """Less any shift of all the classes, which only the ridge sees and the optimum lacks."""
        outputs = self.ridge.shape[1]
        if not self._is_even:
            return x
        return x - (x.reshape(-1, outputs) @ np.full(outputs, 1 / outputs)).repeat(outputs)

    def stiffness(self, weights: Any) -> float:
        """A typical row's curvature along itself, in units of the ridge."""
        by_row, width = self._by_row(weights)[0], self.data.shape[1]
        squares = self.data.moments(by_row, bool(self.level))[1]
        return float((squares / self.ridge[:width, 0]).sum()) / len(by_row)

    def diagonal(self, weights: Any) -> Inverse:
        by_row, shares = self._by_row(weights)
        ridge = self.ridge[: self.data.shape[1]]
        is_wide = isinstance(self.data, Dense) and ridge.all() and len(by_row) < 2 * len(ridge)
        if isinstance(self.data, Sparse):
            centre, squares = self.data.moments(by_row, bool(self.level))
            # A ridge's equal eigenvalues are worth keeping together, and wide data has many.
            squares *= min(max(len(by_row) / len(centre) / 10, 0.2), 1.0)
        else:
            chosen, some = self._sample(by_row, _ROWS_FOR_LENGTHS // (8 if is_wide else 1))
            part = self.data if chosen is None else self.data.take_rows(chosen)
            centre, squares = part.moments(some, bool(self.level))
            if not is_wide and is_constant(centre, squares, by_row.sum()).any():
                centre, squares = self.data.moments(by_row, bool(self.level))
            elif self.level:
                centre = self.data.means(by_row)
        squares[is_constant(centre, squares, by_row.sum())] = 0.0
        if is_wide:
            # Any other scaling leaves the span of the rows, and only the ridge would bring it back.
            squares = ridge[:, 0] * np.mean(squares / ridge[:, 0])
        curvatures = squares[:, None] * shares + ridge
        scaling, totals = 1 / np.where(curvatures > 0, curvatures, np.inf), by_row.sum() * shares
        return self._with_level(lambda table: scaling * table, centre, totals, weights)

    def factored(self, weights: Any, rows: int, x: Array) -> Inverse | None:
        """At `x`, from the Gram matrix of about so many rows, which serves every output."""
        by_row, shares = self._by_row(weights)
        chosen, some = self._sample(by_row, rows)
        centre, gram = self._gram(chosen, some)
        flat = is_constant(centre, gram.diagonal(), by_row.sum())
        gram[flat] = gram[:, flat] = 0.0
        if flat.any() and rows < len(by_row):  # The sample may have missed a rare column.
            rare = self.data.select(flat.nonzero()[0])
            gram[flat, flat] = rare.moments(by_row, bool(self.level))[1]
            flat = is_constant(centre, gram.diagonal(), by_row.sum())
        is_diagonal = rows < len(by_row) / 2 and _is_noise(gram, some)
        if is_diagonal:
            gram = np.diag(gram.diagonal())
        if isinstance(weights, Coupled):  # A class's weight on itself is less than on a contrast.
            shares *= len(shares) / max(len(shares) - 1, 1)
        totals, factors = by_row.sum() * shares, []
        for output, share in enumerate(shares):
            hessian, ridge = share * gram, self.ridge[:, output]
            if self.level and ridge[-1]:  # A penalised constant takes up only part of the centre.
                rest = 1 / (1 / totals[output] + self.level**2 / ridge[-1])
                hessian += np.outer(rest * centre, centre)
            diagonal = hessian.diagonal() * (1 + 1e-12) + ridge[: len(centre)]
            np.fill_diagonal(
                hessian, np.where(flat & (ridge[: len(centre)] == 0), np.inf, diagonal)
            )
            factor, failed = lengthy.dpotrf(hessian.T, overwrite_a=True, clean=False)
            if self.single and (
                failed or (factor.diagonal() ** 2 < _SINGLE_PIVOT * diagonal).any()
            ):
                self.single = False
                return self.factored(weights, rows, x)
            if failed:
                return None
            factors.append(factor)

        def solve(table: Array) -> Array:
            pairs = zip(factors, table.T, strict=True)
            return np.column_stack([lapack.dpotrs(factor, column)[0] for factor, column in pairs])

        inverse = self._with_level(solve, centre, totals, weights)
        if not (isinstance(weights, Coupled) or (is_diagonal and len(shares) == 1)):
            return inverse
        return self._mended(inverse, x, weights, by_row, centre, gram, shares)

    def _mended(
        self,
        inverse: Inverse,
        x: Array,
        weights: Any,
        by_row: Array,
        centre: Array,
        gram: Array,
        shares: Array,
    ) -> Inverse:
        """With the true curvature in the plane of the scores, which that Gram matrix lacks."""
        ridge, width, outputs = self.ridge[:, 0], len(centre), len(shares)
        table = x.reshape(-1, outputs)[:width]
        suits = isinstance(self.data, Dense) and self._is_even and not ridge[width:].any()
        if not (suits and table.any()) or outputs**2 > min(_WIDEST_PLANE, len(by_row) / 10):
            return inverse
        chosen, some = self._sample(by_row, max(_ROWS_FOR_PLANE * outputs**2, 2000))
        part = self.data if chosen is None else self.data.take_rows(chosen)
        picked = slice(None) if chosen is None else chosen
        each = spread(diagonal_of(weights), len(by_row) * outputs).reshape(-1, outputs)[picked]
        each = (each * (some / (by_row[picked] + 1e-300))[:, None]).ravel()
        basis, scores = table, part.apply_to_columns(table) - centre @ table
        squares, pulls = table.T @ gram @ table, table.T @ (ridge[:width, None] * table)
        if self.level:
            basis = np.block([[table, np.zeros((width, 1))], [-centre @ table, np.ones(1)]])
            basis[-1] /= self.level
            scores = np.column_stack([scores, np.ones(len(scores))])
            squares, pulls = block_diag(squares, by_row.sum()), block_diag(pulls, 0.0)
        sampled = Coupled(each, outputs) if isinstance(weights, Coupled) else each
        assumed = [share * squares + pulls for share in shares]
        extra = score_plane.correction(basis, scores, sampled, ridge, assumed)
        if extra is None:
            return inverse

        def mended(gradient: Array) -> Array:
            step = extra(gradient.reshape(-1, outputs)).ravel()
            return inverse(gradient) + (self.balanced(step) if outputs > 1 else step)

        return mended

    def _by_row(self, weights: Any) -> tuple[Array, Array]:
        """Weights for the rows, and factors on them for the outputs."""
        count, outputs = self.data.shape[0], self.ridge.shape[1]
        table = spread(own_weights(weights), count * outputs).reshape(count, outputs)
        totals = np.ones(count) @ table
        return table @ np.ones(outputs), totals / totals.sum()

    def _sample(self, weights: Array, rows: int) -> tuple[Array | None, Array]:
        """Rows drawn in proportion to their weight, or None for all; and their new weights."""
        count = len(weights)
        if rows < count / 2 and isinstance(self.data, Dense):
            cumulative = np.cumsum(weights)
            marks = (np.arange(rows) + np.random.default_rng(0).random(rows)) / rows
            drawn = cumulative[:-1].searchsorted(marks * cumulative[-1])
            firsts = np.flatnonzero(np.diff(drawn, prepend=-1))
            return drawn[firsts], np.diff(firsts, append=rows) * (cumulative[-1] / rows)
        chosen = np.flatnonzero(weights > 1e-8 * weights.mean())
        return (chosen, weights[chosen]) if 0 < len(chosen) < count / 2 else (None, weights)

    def _gram(self, chosen: Array | None, weights: Array) -> tuple[Array, Array]:
        """The centre of these rows, and their Gram matrix about it. Few are copied at a time."""
        data, width = self.data, self.data.shape[1]
        count = len(weights)
        step = (
            count if chosen is None or isinstance(data, Sparse) else max(2**18 // width, 4 * width)
        )
        gram, centres, totals = np.zeros((width, width)), [], []
        for piece in (slice(first, first + step) for first in range(0, count, step)):
            part = data if chosen is None else data.take_rows(chosen[piece])
            centre = part.means(weights[piece]) if self.level else None
            gram += part.gram(weights[piece], centre, single=self.single)
            centres.append(np.zeros(width) if centre is None else centre)
            totals.append(weights[piece].sum())
        pieces = Dense(np.array(centres))
        centre = pieces.means(np.array(totals))
        return centre, gram + pieces.gram(np.array(totals), centre) if len(totals) > 1 else gram

    def _with_level(self, solve: Inverse, centre: Array, totals: Array, weights: Any) -> Inverse:
        """Extend an inverse for the centred columns to all the coordinates."""
        level, ridge = self.level, self.ridge
        curvatures = level**2 * totals + ridge[-1]
        shares = level * totals / curvatures

        def inverse(gradient: Array) -> Array:
            table = gradient.reshape(ridge.shape)
            if level:
                step = solve(table[:-1] - np.dot(centre[:, None], shares * table[-1:]))
                step = np.append(step, table[-1] / curvatures - shares * (centre @ step))
            else:
                step = solve(table).ravel()
            return self.balanced(step) if isinstance(weights, Coupled) else step

        return inverse


def _is_noise(gram: Array, weights: Array) -> bool:
    """Whether sampling alone explains the correlations, so that zeros estimate them better."""
    width, squares = len(gram), gram.diagonal()
    if width < 20 or not squares.all():
        return False
    roots, shares = np.sqrt(squares), weights / weights.sum()
    excess = (gram / roots / roots[:, None]) ** 2 / (shares @ shares)
    np.fill_diagonal(excess, 1.0)
    return bool(excess.mean() < 1.3 and excess.max() < 50)
