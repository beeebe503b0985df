"""Second-order cones that stand for t * s >= u @ u, with a constant s that lowering chose.

Their first two rows are t + s and t - s. If s is far too large, both the duals' price for it and
their room for u are lost in rounding, and that error, being no part of the user's data, must not
be allowed for. So they are worked out from the rows' sum and difference, which are exact.
"""

import numpy as np

from talweg.arrays import Array
from talweg.forms.cones import Curved


class Rotated:
    """Those with a constant in their first row. Vectors here hold all the rows of a form."""

    def __init__(self, curved: Curved, offset: Array) -> None:
        flat = len(offset) - curved.size
        chosen = (curved.lengths > 1) & (offset[flat + curved.heads] != 0)
        self.heads = heads = flat + curved.heads[chosen]
        #: The offsets of the first two rows, and those of the others with zeros there.
        self.first, self.second, self.others = offset[heads], offset[heads + 1], offset
        #: The size of each offset, less the constant that two rows share.
        self.data = abs(offset)
        if not len(heads):
            return
        in_body = chosen[curved.owners] & (curved.tails > curved.heads[curved.owners] + 1)
        self.body = flat + curved.tails[in_body]
        self.owners = (chosen.cumsum() - 1)[curved.owners[in_body]]
        self.others = offset.copy()
        for rows in heads, heads + 1:
            self.others[rows] = 0.0
            self.data[rows] = abs(abs(self.first) - abs(self.second))

    def _room(self, duals: Array) -> tuple[Array, Array]:
        """Two factors whose product is at least the squared length of the body's duals."""
        head, neck = duals[self.heads], abs(duals[self.heads + 1])
        squares = np.bincount(self.owners, duals[self.body] ** 2, len(head))
        wide = head + neck
        return wide, np.maximum(head - neck, squares / np.where(wide > 0, wide, 1.0))

    def priced(self, duals: Array) -> float:
        """offset @ duals, with the duals moved by a rounding error to lie truly in their cones."""
        total = self.others @ duals
        if len(self.heads):
            wide, narrow = self._room(duals)
            second = np.where(duals[self.heads + 1] < 0, -self.second, self.second)
            total += ((self.first + second) @ wide + (self.first - second) @ narrow) / 2
        return float(total)

    def narrow(self, magnitudes: Array, duals: Array) -> None:
        """Cut the magnitudes of the body's duals down to the most that those can be."""
        if len(self.heads):
            wide, narrow = self._room(duals)
            magnitudes[self.body] = np.sqrt(wide * narrow)[self.owners]
