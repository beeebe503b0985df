"""The product of two matrices that both vary."""

from dataclasses import dataclass

import numpy as np

from talweg.arrays import Array
from talweg.functions.base import OfPair


@dataclass(frozen=True)
class MatrixProduct(OfPair):
    name = "matrix product"
    rows: int
    inner: int
    columns: int

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def factors(self, u: Array, v: Array) -> tuple[Array, Array]:
        return u.reshape(self.rows, self.inner), v.reshape(self.inner, self.columns)

    def value(self, u: Array, v: Array) -> Array:
        left, right = self.factors(u, v)
        return (left @ right).ravel()

    def places(self, entries: Array) -> tuple[Array, Array]:
        """Where the factors of these entries' terms lie in each argument, a row for each entry."""
        steps = np.arange(self.inner)
        row, column = np.divmod(entries[:, None], self.columns)
        return row * self.inner + steps, steps * self.columns + column
