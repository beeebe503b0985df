"""A cone program under construction."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.forms.conic import Cones
from talweg.reformulate.conic.rows import Rows, placed

#: Rows with more entries than this, on average, are given a name before being used twice.
_SHORT_ROW = 4

#: The true value of some coordinates, from those defined before them.
Value = Callable[[Array], Array]


class Place(NamedTuple):
    """Some rows of one of a program's parts."""

    part: Rows
    rows: Array | slice = slice(None)


class Program:
    """Coordinates, each with the way to compute it from the user's, and the cones that bind them.

    Columns below `width` at the start are reserved; those never defined are left out at the end.
    """

    def __init__(self, unknowns: int, width: int) -> None:
        self.unknowns, self.width = unknowns, width
        self._definitions: list[tuple[Array, Value]] = []
        self.zero: list[Rows] = []
        self.nonnegative: list[Rows] = []
        self._second_order: list[Rows] = []
        self._exponential: list[Rows] = []
        self._power: list[Rows] = []
        self._semidefinite: list[Rows] = []
        self._lengths: list[int] = []
        self._exponents: list[float] = []
        self._sides: list[int] = []

    def define(self, columns: Array, value: Value) -> Rows:
        self._definitions.append((columns, value))
        return Rows.of(columns)

    def new(self, size: int, value: Value) -> Rows:
        self.width += size
        return self.define(np.arange(self.width - size, self.width), value)

    def named(self, u: Rows) -> Rows:
        """New coordinates that equal `u`."""
        name = self.new(u.size, u.at)
        self.zero.append(name - u)
        return name

    def short(self, u: Rows) -> Rows:
        """`u`, in a form that is cheap to repeat."""
        return self.named(u) if u.counts.sum() > _SHORT_ROW * u.size else u

    def second_order(self, heads: Sequence[Rows], body: Rows, lengths: Array) -> Place:
        """For each segment of `body`: heads[0] bounds the norm of the other heads and that.

        Gives the place of `body`.
        """
        sizes = lengths + len(heads)
        firsts = sizes.cumsum() - sizes
        shifts = (len(heads) * np.arange(1, len(lengths) + 1)).repeat(lengths)
        parts = [(firsts + i, head) for i, head in enumerate(heads)]
        parts.append((np.arange(body.size) + shifts, body))
        self._second_order.append(placed(parts, int(sizes.sum())))
        self._lengths += sizes.tolist()
        return Place(self._second_order[-1], parts[-1][0])

    def rotated(self, x: Rows, y: Rows, body: Rows, lengths: Array | None = None) -> None:
        """x * y >= the sum of squares of each segment of `body`, with x, y >= 0.

        Accuracy is lost in proportion to x / y or y / x, so the caller balances them.
        """
        lengths = np.ones(body.size, np.intp) if lengths is None else lengths
        self.second_order([x + y, x - y], 2.0 * body, lengths)

    def exponential(self, x: Rows, y: Rows, z: Rows) -> None:
        """y * exp(x / y) <= z."""
        self._exponential.append(_triples(x, y, z))

    def power(self, x: Rows, y: Rows, z: Rows, exponent: float) -> None:
        """x**exponent * y**(1 - exponent) >= |z|."""
        self._power.append(_triples(x, y, z))
        self._exponents += [exponent] * x.size

    def semidefinite(self, side: int, *parts: tuple[Array, Array, Rows]) -> None:
        """A symmetric matrix is semidefinite. Each part gives rows i <= columns j, and entries."""
        scaled = [
            (j * (j + 1) // 2 + i, entries * np.where(i == j, 1.0, np.sqrt(2)))
            for i, j, entries in parts
        ]
        self._semidefinite.append(placed(scaled, side * (side + 1) // 2))
        self._sides.append(side)

    def cones(self) -> Cones:
        return Cones(
            sum(part.size for part in self.zero),
            sum(part.size for part in self.nonnegative),
            tuple(self._lengths),
            sum(part.size for part in self._exponential) // 3,
            tuple(self._exponents),
            tuple(self._sides),
        )

    def parts(self) -> list[Rows]:
        """Everything that has to lie in a cone, in the order of `cones`."""
        curved = self._second_order + self._exponential + self._power + self._semidefinite
        return self.zero + self.nonnegative + curved

    def defined(self) -> Array:
        """Which columns are coordinates of the finished program."""
        mask = np.arange(self.width) < self.unknowns
        for columns, _ in self._definitions:
            mask[columns] = True
        return mask

    def complete(self, x: Array) -> Array:
        z = np.zeros(self.width)
        z[: self.unknowns] = x
        with np.errstate(all="ignore"):
            for columns, value in self._definitions:
                z[columns] = value(z)
        return z


def _triples(x: Rows, y: Rows, z: Rows) -> Rows:
    firsts = 3 * np.arange(x.size)
    return placed([(firsts, x), (firsts + 1, y), (firsts + 2, z)], 3 * x.size)
