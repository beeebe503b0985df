"""Sums of squares on one dense design, for a batch of responses: each job takes one pass."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from talweg.arrays import Array, PerEntry, pick, spread
from talweg.forms.composite import AS_WRITTEN, Composite
from talweg.forms.duality import Sizes, Survey
from talweg.linear.design import is_constant
from talweg.linear.matrices import Dense
from talweg.linear.normal_equations import triangular_root
from talweg.linear.threads import over_blocks

#: Entries in a block of rows that is still in the cache when it is read again.
_BLOCK_ENTRIES = 2**16


class Moments(NamedTuple):
    """Weighted, and about the centres if there is an intercept."""

    gram: Array
    #: With the columns: a row for each response.
    products: Array
    #: Each response's own sum of squares.
    squares: Array


@dataclass
class Squares:
    """For each column y of `responses`: sum(weights * (design @ x - y)**2) + the form's penalty.

    The form's own loss is not read, and its design is one `Dense` block.
    """

    form: Composite
    weights: PerEntry
    responses: Array

    def __post_init__(self) -> None:
        self.matrix, self.intercept = self.form.design.blocks[0], self.form.design.intercept
        self.each = spread(self.weights, len(self.responses))
        self.total_weight = float(self.each.sum())
        self.response_means = self.each @ self.responses / self.total_weight * self.intercept

    @cached_property
    def centre(self) -> Array:
        """The columns' weighted means, if there is an intercept."""
        return self.matrix.means(self.each) if self.intercept else np.zeros(self.matrix.shape[1])

    @cached_property
    def column_squares(self) -> Array:
        """About the origin."""
        return self.matrix.moments(self.weights, centred=False)[1]

    def moments(self, single: bool) -> Moments | None:
        """In single precision if asked. None if the numbers are out of range, or not finite."""
        matrix, (count, width) = self.matrix, self.matrix.shape
        size, kind = width + self.responses.shape[1], np.float32 if single else np.float64
        # A sample's centre is near enough to keep the correction to the true one from cancelling.
        sample = slice(None, None, 1 + count // 200)
        shift = matrix.take_rows(sample).means(self.each[sample]) * self.intercept
        heaviest = self.each.max()
        roots = np.sqrt(self.each / heaviest).astype(kind)[:, None]

        def product(block: slice) -> Array:
            rows, out = matrix.rows(block), np.zeros((size + 1, size))
            table: Array = np.empty((len(rows), size), kind, "F" if rows.strides[0] == 8 else "C")
            with np.errstate(all="ignore"):
                np.subtract(rows, shift, out=table[:, :width])
                np.subtract(self.responses[block], self.response_means, out=table[:, width:])
                if self.intercept:
                    out[-1, :width] = np.dot(self.each[block], rows)
                if not isinstance(self.weights, float):
                    table *= roots[block]
                out[:-1] = table.T @ table
            return out

        block = max(_BLOCK_ENTRIES // size, 512, 2 * size)
        sums = over_blocks(product, count, count * size * (1 + size / 16), block)
        self.centre = sums[-1, :width] / self.total_weight
        squares, moved = sums.diagonal(), self.centre - shift
        if not np.isfinite(sums.sum()) or (single and 0 < squares.max() < 1e-20):
            return None
        gram = heaviest * sums[:width, :width] - np.outer(self.total_weight * moved, moved)
        self.column_squares = gram.diagonal() + self.total_weight * self.centre**2
        flat = is_constant(self.centre, gram.diagonal(), self.total_weight)
        gram[flat] = gram[:, flat] = 0.0
        return Moments(gram, heaviest * sums[width:-1, :width] * ~flat, heaviest * squares[width:])

    def few_rows(self) -> tuple[Array, Array] | None:
        """A design, with the intercept's column, and responses that give nearly the same sums."""
        moments = self.moments(single=False)
        if moments is None:
            return None
        root = triangular_root(moments.gram)
        safe = root + np.diag(root.diagonal() == 0)
        explained = solve_triangular(safe, moments.products.T, "T", check_finite=False)
        rest = np.sqrt((moments.squares - (explained**2).sum(axis=0)).clip(0.0))
        scale, width = self.total_weight**0.5, len(root)
        columns = np.zeros((width + 2, width + self.intercept))
        columns[:width, :width] = root
        columns[-1] = scale * np.append(self.centre, 1.0)[: columns.shape[1]]
        return columns, np.vstack([explained, rest, scale * self.response_means])

    def survey(self, coefficients: Array) -> "SquaresSurvey":
        """At a row of coefficients for each response, and the intercepts that suit them."""
        matrix, (count, width) = self.matrix, self.matrix.shape
        intercepts = self.response_means - coefficients @ self.centre
        columns = np.ascontiguousarray(coefficients.T)

        def sums_of(block: slice) -> Array:
            rows, out = matrix.rows(block), np.empty((len(coefficients), width + 2))
            with np.errstate(all="ignore"):
                residuals = rows @ columns
                residuals += intercepts
                residuals -= self.responses[block]
                out[:, -2] = self.each[block] @ residuals
                weights = pick(self.weights, (block, None))
                weighted = weights * residuals
                out[:, :-2] = weighted.T @ rows
                out[:, -1] = np.einsum("ij,ij->j", weighted, residuals)
            return out

        is_by_rows = isinstance(matrix, Dense) and not matrix.array.flags.f_contiguous
        block = max(_BLOCK_ENTRIES // width, 64 if is_by_rows else 1024, 4 * len(coefficients))
        sums = over_blocks(sums_of, count, count * width * (2 + len(coefficients) / 4), block)
        x = np.column_stack([coefficients, intercepts]) if self.intercept else coefficients
        return SquaresSurvey(self, x, sums[:, :-2], sums[:, -2] * self.intercept, sums[:, -1])


class SquaresSurvey(Survey):
    """The same certificate, from the residuals' products with the columns, sums and squares."""

    def __init__(
        self, squares: Squares, x: Array, products: Array, sums: Array, loss: Array
    ) -> None:
        form, self.squares = squares.form, squares
        self.form, self.part, self.x, self.multipliers = form, form.whole(), x, None
        self.strength = AS_WRITTEN.part(np.zeros(len(x), int))
        self.loss_value, self.penalty_value = loss, form.penalty.value(x, self.strength)
        self.objective = loss + self.penalty_value + form.constant
        # The dual vector is twice the residuals, less their mean, which balances the intercept.
        self.mean_loss = sums**2 / squares.total_weight
        self.gradient = np.zeros(x.shape)
        self.gradient[:, : products.shape[1]] = 2 * (products - np.outer(sums, squares.centre))

    def _rows_gap(self, scale: Array) -> Any:
        return (1 - scale[:, 0]) ** 2 * (self.loss_value - self.mean_loss) + self.mean_loss

    def _sizes(self, coordinates: Array) -> Sizes:
        squares, residuals = self.squares, np.sqrt(self.loss_value)
        columns = np.sqrt(np.append(squares.column_squares, squares.total_weight))[coordinates]
        offset = np.sqrt(
            np.einsum("i,ij,ij->j", squares.each, squares.responses, squares.responses)
        )
        return Sizes(columns, 2 * residuals, offset, residuals, np.array(2.0), self.loss_value)
