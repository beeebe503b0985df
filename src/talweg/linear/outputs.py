"""Designs and weights for fits with several outputs: multi-task and multinomial.

Rows run over samples and, within each, over its outputs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from talweg.arrays import Array, pick, spread
from talweg.linear.lengthy import dpotrf
from talweg.linear.matrices import Dense, Matrix, Sparse, side_by_side
from talweg.linear.threads import over_blocks


@dataclass(frozen=True, eq=False)
class Coupled:
    """Weights that ignore a shift of all a sample's outputs: diag(d) - outer(d, d) / sum(d).

    They multiply as an array of weights does. Their factors are constant within each sample.
    """

    diagonal: Array
    outputs: int
    __array_ufunc__ = None

    def _by_sample(self, values: Array) -> Array:
        return values.reshape(*values.shape[:-1], -1, self.outputs)

    @cached_property
    def shares(self) -> Array:
        diagonal = self._by_sample(self.diagonal)
        return diagonal / (diagonal @ np.ones(self.outputs) + 1e-300)[..., None]

    def centred(self, values: Array) -> Array:
        """`values` less each sample's weighted mean."""
        grouped = self._by_sample(values)
        means = np.einsum("...k,...k->...", grouped, self.shares)
        return (grouped - means[..., None]).reshape(values.shape)

    def square(self, values: Array, factors: Any) -> float:
        """values @ (factors * self * values), quickly but with cancellation."""
        weighted, ones = self.diagonal * values, np.ones(self.outputs)
        sums, totals = (self._by_sample(each) @ ones for each in (weighted, self.diagonal))
        means = sums / (totals + 1e-300) * pick(factors, slice(None, None, self.outputs))
        return float(weighted @ (factors * values) - sums @ means)

    def __mul__(self, values: Array) -> Array:
        return self.diagonal * self.centred(values)

    def __rmul__(self, factors: Any) -> "Coupled":
        return Coupled(factors * self.diagonal, self.outputs)

    def __getitem__(self, index: int) -> "Coupled":
        return Coupled(self.diagonal[index], self.outputs)


def diagonal_of(weights: Any) -> Any:
    """Plain weights that are no smaller."""
    return weights.diagonal if isinstance(weights, Coupled) else weights


def own_weights(weights: Any) -> Any:
    """Each row's weight on itself."""
    if isinstance(weights, Coupled):
        return weights.diagonal * (1 - weights.shares.ravel())
    return weights


class PerOutput(Matrix):
    """Coordinate t multiplies column `column[t]` of `data`, for the output `output[t]`."""

    def __init__(self, data: Matrix, outputs: int, column: Array, output: Array) -> None:
        self.data, self.outputs, self.column, self.output = data, outputs, column, output
        self.shape = (data.shape[0] * outputs, len(column))

    @staticmethod
    def of(data: Matrix, outputs: int) -> "PerOutput":
        """data @ W, for a matrix W in C order."""
        return PerOutput(data, outputs, *np.divmod(np.arange(data.shape[1] * outputs), outputs))

    @cached_property
    def is_complete(self) -> bool:
        """Whether the coordinates are those of `of`."""
        places = self.column * self.outputs + self.output
        return np.array_equal(places, np.arange(self.data.shape[1] * self.outputs))

    def apply(self, x: Array) -> Array:
        batch, (count, width) = x.shape[:-1], self.data.shape
        if self.is_complete and batch in ((), (1,)):
            return self.data.apply_to_columns(x.reshape(width, self.outputs)).reshape(*batch, -1)
        coefficients = np.zeros((*batch, self.outputs, width))
        coefficients[..., self.output, self.column] = x
        product = self.data.apply(coefficients.reshape(int(np.prod(batch)) * self.outputs, width))
        return product.reshape(*batch, self.outputs, count).swapaxes(-1, -2).reshape(*batch, -1)

    def adjoint(self, y: Array) -> Array:
        batch, (count, width) = y.shape[:-1], self.data.shape
        if self.is_complete and batch in ((), (1,)):
            return self.data.adjoint_to_columns(y.reshape(count, self.outputs)).reshape(*batch, -1)
        by_output = y.reshape(*batch, count, self.outputs).swapaxes(-1, -2).reshape(-1, count)
        product = self.data.adjoint(by_output).reshape(*batch, self.outputs, width)
        return product[..., self.output, self.column]

    def stored_size(self) -> float:
        return self.data.stored_size() * self.shape[1] / max(self.data.shape[1], 1)

    def select(self, index: Array) -> "PerOutput":
        used, column = np.unique(self.column[index], return_inverse=True)
        return PerOutput(self.data.select(used), self.outputs, column, self.output[index])

    def matrix(self) -> Any:
        chosen = sp.csc_array(self.data.matrix())[:, self.column]
        rows = chosen.indices * np.int64(self.outputs) + self.output.repeat(np.diff(chosen.indptr))
        return sp.csc_array((chosen.data, rows, chosen.indptr), self.shape)

    @cached_property
    def written_out(self) -> Sparse:
        return Sparse(self.matrix())

    def rows(self, block: slice) -> Array:
        return self.written_out.rows(block)

    def take_rows(self, index: Array | slice) -> Matrix:
        return self.written_out.take_rows(index)

    def transposed(self) -> Matrix:
        return self.written_out.transposed()

    def beside(self, others: "list[PerOutput]") -> "PerOutput":
        parts = [self, *others]
        firsts = np.cumsum([0] + [part.data.shape[1] for part in parts])
        column = np.concatenate([p.column + first for p, first in zip(parts, firsts, strict=False)])
        data = side_by_side([part.data for part in parts])
        return PerOutput(data, self.outputs, column, np.concatenate([p.output for p in parts]))

    @cached_property
    def _squared(self) -> "PerOutput":
        data = self.data
        squares = (
            Sparse(data.by_columns.power(2))
            if isinstance(data, Sparse)
            else Dense(data.matrix() ** 2)
        )
        return PerOutput(squares, self.outputs, self.column, self.output)

    def moments(self, weights: Any, centred: bool) -> tuple[Array, Array]:
        if centred:
            return self.written_out.moments(weights, centred)
        if isinstance(weights, float):
            return np.zeros(self.shape[1]), self.data.moments(weights, centred)[1][self.column]
        return np.zeros(self.shape[1]), self._squared.adjoint(
            spread(own_weights(weights), self.shape[0])
        )

    def gram(
        self, weights: Any, centre: Array | None = None, first: int = 0, single: bool = False
    ) -> Array:
        if centre is not None:
            return self.written_out.gram(weights, centre, first)
        diagonal = own_weights(weights)
        gram = self._coupling(weights) if isinstance(weights, Coupled) else None
        gram = np.zeros((self.shape[1],) * 2) if gram is None else np.negative(gram, out=gram)
        shared = self.data.gram(diagonal) if isinstance(diagonal, float) else None
        for output in range(self.outputs):
            mine = np.flatnonzero(self.output == output)
            if shared is not None:
                gram[np.ix_(mine, mine)] = shared[np.ix_(self.column[mine], self.column[mine])]
            elif len(mine):
                # Assigned, not added to the coupling, which would cancel.
                own = np.ascontiguousarray(diagonal[output :: self.outputs])
                gram[np.ix_(mine, mine)] = self.data.select(self.column[mine]).gram(own)
        return gram[first:]

    def rough_inverse(self, weights: Any, ridge: Array) -> Callable[[Array], Array] | None:
        """On tall data, a preconditioner: one Gram matrix, at mean weights, for every output."""
        count, width = self.data.shape
        if width > min(count / 10, 1000) or self.shape[1] < width * self.outputs:
            return None
        each = spread(own_weights(weights), self.shape[0]).reshape(count, -1)
        gram = self.data.gram(each @ np.full(self.outputs, 1 / self.outputs))
        diagonal = gram.diagonal() * (1 + 1e-9) + np.bincount(self.column, ridge) / self.outputs
        np.fill_diagonal(gram, np.where(diagonal > 0, diagonal, np.inf))
        factor, failed = dpotrf(gram)

        def solve(residual: Array) -> Array:
            arranged = np.empty((width, self.outputs))
            arranged[self.column, self.output] = residual
            return lapack.dpotrs(factor, arranged)[0][self.column, self.output]

        return None if failed else solve

    def _coupling(self, weights: Coupled) -> Array:
        """The Gram matrix under the weights outer(d, d) / sum(d)."""
        roots = np.sqrt(weights.shares * weights.diagonal.reshape(-1, self.outputs))
        if isinstance(self.data, Sparse):
            chosen = self.data.by_columns[:, self.column].astype(float)
            chosen.data *= roots[chosen.indices, self.output.repeat(np.diff(chosen.indptr))]
            return Sparse(chosen).gram(1.0)

        def product(block: slice) -> Array:
            rows = self.data.rows(block).take(self.column, axis=1)
            rows *= roots[block].take(self.output, axis=1)
            return rows.T @ rows

        count, width = len(roots), self.shape[1]
        return over_blocks(product, count, count * width**2 / 16, 1024)
