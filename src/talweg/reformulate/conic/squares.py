"""Functions that are a square plus something linear. They get no cone of their own.

In the objective their squares become its quadratic part. Elsewhere, the squares in one row share
one cone, which is smaller and more accurate than a cone for each.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.functions.losses import Huber, Square, SquaredHinge
from talweg.reformulate.conic.flatten import Batch
from talweg.reformulate.conic.magnitudes import Magnitudes
from talweg.reformulate.conic.program import Program
from talweg.reformulate.conic.rows import Rows, stacked
from talweg.reformulate.conic.tall import shortened


def _squared_hinge(program: Program, batch: Batch, u: Rows) -> Rows:
    excess = program.new(u.size, lambda z: np.maximum(u.at(z), 0.0))
    program.nonnegative.append(excess - u)
    return excess


def _huber(program: Program, batch: Batch, u: Rows) -> Rows:
    """The least inner**2 / 2 + delta * |u - inner|. The batch's own columns are the second term."""
    assert isinstance(batch.function, Huber)
    delta, u = batch.function.delta, program.short(u)
    inner = program.new(u.size, lambda z: np.clip(u.at(z), -delta, delta))
    outer = (u - inner) * float(delta)
    linear = program.define(batch.columns, lambda z: delta * np.maximum(abs(u.at(z)) - delta, 0))
    program.nonnegative += [linear - outer, linear + outer]
    return inner * 0.5**0.5


#: Each gives the rows that are squared.
BASES: dict[type, Callable[[Program, Batch, Rows], Rows]] = {
    Square: lambda program, batch, u: u,
    SquaredHinge: _squared_hinge,
    Huber: _huber,
}


class Squares:
    """The columns that stand for squares, and the objective's quadratic part."""

    def __init__(self, program: Program, magnitudes: Magnitudes) -> None:
        self.program, self.magnitudes = program, magnitudes
        self._bases: list[Rows] = []
        #: For each column of the flattened model: its row among the bases, or -1.
        self._row = np.full(program.width, -1)
        #: Whether the column is nothing but that row's square.
        self._pure = np.zeros(program.width, bool)
        #: Rows, columns and values of the objective's second derivative.
        self.hessian: list[tuple[Array, Array, Array]] = []

    def add(self, batch: Batch, u: Rows) -> None:
        self._row[batch.columns] = sum(base.size for base in self._bases) + np.arange(u.size)
        self._pure[batch.columns] = not isinstance(batch.function, Huber)
        self._bases.append(BASES[type(batch.function)](self.program, batch, u))

    def _split(self, u: Rows) -> tuple[Rows, Rows] | None:
        """The entries of `u` that hold squares, and what is left without the squares."""
        if not self._bases or not (squared := self._row[u.columns] >= 0).any():
            return None
        self._bases = [stacked(self._bases)]
        return u.only(squared), u.without(self._pure[u.columns])

    def in_cones(self, u: Rows) -> Rows:
        """`u`, with one new coordinate for the squares in each row, whose weights share a sign."""
        if (split := self._split(u)) is None:
            return u
        squares, rest = split
        owners = squares.counts.nonzero()[0]
        squares = squares[owners]
        order = np.argsort(squares.rows, kind="stable")
        rows, columns, weights = squares.rows[order], squares.columns[order], squares.values[order]
        distinct, repeats = np.unique(self._row[columns], return_inverse=True)
        body = self._bases[0][distinct]
        if len(repeats) > len(distinct):
            body = self.program.short(body)
        body = body[repeats] * np.sqrt(abs(weights))
        total = self.program.new(len(owners), lambda z: np.bincount(rows, body.at(z) ** 2))
        cone = shortened(body) if len(owners) == 1 else body
        lengths = squares.counts if cone is body else np.array([cone.size])
        size = np.sqrt(np.bincount(rows, abs(weights) * self.magnitudes.columns[columns]))
        self.program.rotated(total / size, Rows.constant(size, len(size)), cone, lengths)
        return rest + (total * np.sign(np.bincount(rows, weights))).added_into(owners, u.size)

    def in_objective(self, objective: Rows) -> Rows:
        """Move the objective's squares into `hessian`, and return the rest."""
        if (split := self._split(objective)) is None:
            return objective
        squares, rest = split
        weights = np.bincount(self._row[squares.columns], squares.values)
        chosen = weights.nonzero()[0]
        bases, weights = self._bases[0][chosen], weights[chosen]
        if bases.blocks and len(long := np.flatnonzero(~_is_simple(bases))):
            short = np.flatnonzero(_is_simple(bases))
            fewer = shortened(bases[long] * np.sqrt(weights[long]))
            if fewer.size < len(long):
                bases = stacked([bases[short], fewer])
                weights = np.append(weights[short], np.ones(fewer.size))
        columns, scales = self._coordinates(bases)
        self.hessian.append((columns, columns, 2 * weights * scales**2))
        return rest

    def add_form(self, matrix: Any, u: Rows) -> None:
        """Add u @ matrix @ u to the objective."""
        columns, scales = self._coordinates(u)
        if isinstance(matrix, np.ndarray):
            values = (matrix * (2 * scales) * scales[:, None]).ravel()
            self.hessian.append((columns.repeat(u.size), np.tile(columns, u.size), values))
        else:
            listed = matrix.tocoo()
            values = 2 * listed.data * scales[listed.row] * scales[listed.col]
            self.hessian.append((columns[listed.row], columns[listed.col], values))

    def _coordinates(self, u: Rows) -> tuple[Array, Array]:
        """Each row as a multiple of one coordinate, which is a new one unless it is that already.

        Multiplying out (A @ x - b)**2 would square the condition number, fill in a sparse A, and
        leave a small objective as the difference of large terms.
        """
        columns, scales = np.zeros(u.size, np.intp), np.zeros(u.size)
        simple = _is_simple(u)
        if simple.any():
            places = np.flatnonzero(simple)
            direct = u[places].listed()
            columns[places[direct.rows]], scales[places[direct.rows]] = (
                direct.columns,
                direct.values,
            )
        if not simple.all():
            others = np.flatnonzero(~simple)
            columns[others], scales[others] = self.program.named(u[others]).columns, 1.0
        return columns, scales


def _is_simple(u: Rows) -> Array:
    """Which rows are a multiple of one coordinate."""
    return (u.counts == 1) & (u.offset == 0)
