"""Where the curved cones lie among the rows, and tests of membership in them and their duals."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from talweg.arrays import Array
from talweg.forms.conic import Cones
from talweg.results.certificate import ROUNDING


@lru_cache(maxsize=32)
def triangle(side: int) -> tuple[Array, Array, Array]:
    """The row, column and factor of each packed entry of a symmetric matrix."""
    columns, rows = np.tril_indices(side)
    return rows, columns, np.where(rows == columns, 1.0, np.sqrt(2))


def unpack(packed: Array, side: int) -> Array:
    rows, columns, factors = triangle(side)
    matrix = np.empty((side, side))
    matrix[rows, columns] = matrix[columns, rows] = packed / factors
    return matrix


def pack(matrix: Array) -> Array:
    rows, columns, factors = triangle(len(matrix))
    return matrix[rows, columns] * factors


def congruence(left: Array, right: Array) -> Array:
    """Row k takes a packed matrix S to left[:, k] @ S @ right[:, k]."""
    rows, columns, factors = triangle(len(left))
    return ((left[rows] * right[columns] + left[columns] * right[rows]) * (factors / 2)[:, None]).T


def is_semidefinite(matrix: Array) -> bool:
    """To rounding error, after scaling to a unit diagonal so that units do not matter."""
    lengths = np.sqrt(abs(matrix.diagonal())) + 1e-150
    unit = matrix / lengths / lengths[:, None]
    if not np.isfinite(unit).all():
        return False
    values = np.linalg.eigvalsh(unit)
    return bool(values[0] >= -ROUNDING * values[-1])


class Curved:
    """The cones after the nonnegative one. Vectors here hold only their rows."""

    def __init__(self, cones: Cones) -> None:
        self.cones = cones
        self.lengths = np.array(cones.second_order, np.intp)
        #: The first row of each second-order cone; the other rows; and the cone of each of those.
        self.heads = self.tails = self.owners = self.lengths
        self.round = end = sum(cones.second_order)
        if end:
            self.heads = self.lengths.cumsum() - self.lengths
            self.owners = np.arange(len(self.lengths)).repeat(self.lengths - 1)
            self.tails = np.arange(1, len(self.owners) + 1) + self.owners
        #: The first row of each triple.
        self.exponential = np.arange(end, end := end + 3 * cones.exponential, 3)
        self.power = np.arange(end, end := end + 3 * len(cones.power), 3)
        self.exponents = np.array(cones.power)
        self.matrices = [
            (slice(end, end := end + side * (side + 1) // 2), side) for side in cones.semidefinite
        ]
        self.size = end

    def labels(self) -> Array:
        """For each row, the first row of its cone."""
        triples = [3] * (len(self.exponential) + len(self.power))
        packed = [rows.stop - rows.start for rows, _ in self.matrices]
        lengths = np.array([*self.cones.second_order, *triples, *packed], np.intp)
        return (lengths.cumsum() - lengths).repeat(lengths)

    def radii(self, vector: Array) -> Array:
        """The norm of each second-order cone's tail."""
        return np.sqrt(np.bincount(self.owners, vector[self.tails] ** 2, len(self.heads)))

    @staticmethod
    def triples(vector: Array, first: Array) -> Iterator[Array]:
        return (vector[first + k] for k in range(3))

    def power_reach(self, u: Array, v: Array) -> Array:
        """The largest |w| with (u, v, w) in the dual power cone."""
        a = self.exponents
        return (u / a) ** a * (v / (1 - a)) ** (1 - a)

    def into_dual(self, duals: Array) -> Array:
        """A nearby point of the dual cone. One that is already there does not move."""
        z = duals.copy()
        if self.round:
            z[self.heads] = np.maximum(z[self.heads], self.radii(z))
        if len(first := self.exponential):
            u, v, w = self.triples(z, first)
            w = np.maximum(w, 0.0)
            u = np.minimum(u, 0.0) * (w > 0)
            least = np.where(u < 0, u - u * np.log(-u / w), 0.0)
            z[first], z[first + 1], z[first + 2] = u, np.maximum(v, least), w
        if len(first := self.power):
            u, v, w = self.triples(z, first)
            u, v = np.maximum(u, 0.0), np.maximum(v, 0.0)
            reach = self.power_reach(u, v)
            z[first], z[first + 1], z[first + 2] = u, v, np.clip(w, -reach, reach)
        for rows, side in self.matrices:
            if not is_semidefinite(matrix := unpack(z[rows], side)):
                values, vectors = np.linalg.eigh(matrix)
                z[rows] = pack((vectors * np.maximum(values, 0.0)) @ vectors.T)
        return z

    def magnitudes(self, duals: Array) -> Array:
        """For each dual, the size to whose rounding its cone's membership is known."""
        sizes = abs(duals)
        if self.round:
            sizes[: self.round] = sizes[self.heads].repeat(self.lengths)
        if len(first := self.exponential):
            sizes[first + 1] += sizes[first]
        for rows, side in self.matrices:
            lengths = np.sqrt(unpack(sizes[rows], side).diagonal())
            sizes[rows] = pack(np.outer(lengths, lengths))
        return sizes

    def contains(self, slacks: Array, errors: Array) -> bool:
        """Whether `slacks` is in the cone, if each entry may be off by its error."""
        s = np.where(abs(slacks) <= errors, 0.0, slacks)
        high, least = np.where(s == 0, 0.0, s + errors), np.maximum(abs(s) - errors, 0.0)
        inside = [high[self.heads] >= self.radii(least)]
        x, y, _ = self.triples(s, self.exponential)
        z = high[self.exponential + 2]
        below = x - errors[self.exponential] <= np.where(y > 0, y * np.log(z / y), 0.0)
        inside += [y >= 0, z >= 0, below]
        x, y, _ = self.triples(high, self.power)
        mean = x**self.exponents * y ** (1 - self.exponents)
        inside += [mean >= least[self.power + 2]]
        return all(part.all() for part in inside) and all(
            is_semidefinite(unpack(s[rows], side)) for rows, side in self.matrices
        )
