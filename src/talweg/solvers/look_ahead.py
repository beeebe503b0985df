"""On large dense rows, a step and the gradient at its end take one pass instead of two."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, spread
from talweg.functions.weighted import Loss
from talweg.linear.matrices import Dense
from talweg.linear.preconditioner import Preconditioner
from talweg.linear.threads import over_blocks
from talweg.loading import importing

#: Fewer entries stay in the cache between passes, and on shorter rows the loss takes the time.
_LARGE, _NARROW = 2e6, 32
#: The relative error that is allowed in the change of the slopes.
_BENT = 0.02


class Ahead(NamedTuple):
    """At the end of a step: the change in the loss's argument, its slopes and its gradient."""

    change: Array
    slopes: Array
    gradient: Array

    def is_straight(self, loss: Loss, start: Array, length: float, slopes: Array) -> bool:
        """Whether `slopes`, at this multiple of the step, lie on the line from `start` to here."""
        moved = slopes - start
        error = moved - length * (self.slopes - start)
        # The start's own error is multiplied by 1 - length, and must not grow.
        return length < 2 and loss.total(error * error) < _BENT**2 * loss.total(moved * moved)


class LookAhead:
    def __init__(self, rows: Array, level: float, loss: Loss) -> None:
        self.rows, self.level, function = rows, level, loss.function
        terms = loss.scale, loss.slope_weights, loss.target
        self.terms = np.column_stack([spread(term, len(rows)) for term in terms])
        self.shape = np.array(
            [function.saturation or 0.0, function.steepness or 0.0, *function.slope_range()]
        )

    @staticmethod
    def of(table: Preconditioner, loss: Loss) -> "LookAhead | None":
        data, function = table.data, loss.function
        if not isinstance(data, Dense) or data.columns is not None or table.ridge.shape[1] > 1:
            return None
        rows = data.array
        pays = rows.size >= _LARGE and rows.shape[1] >= _NARROW and rows.flags.c_contiguous
        is_known = function.saturation is not None or function.steepness is not None
        suits = pays and is_known and rows.dtype in (np.float32, np.float64)
        return LookAhead(np.asarray(rows), table.level, loss) if suits else None

    def __call__(self, u: Array, step: Array) -> Ahead:
        with importing:
            from talweg.kernels.look_ahead import look_ahead

        rows, width, found = self.rows, self.rows.shape[1], np.empty((2, len(u)))
        padded = np.append(step[:width], self.level * step[-1])

        def gradient_of(block: slice) -> Array:
            out, gradient = np.empty((2, len(u[block]))), np.zeros(width + 1)
            look_ahead(rows[block], padded, self.terms[block], u[block], self.shape, out, gradient)
            found[:, block] = out
            return gradient

        gradient = over_blocks(gradient_of, len(u), 2 * rows.size)
        gradient[-1] *= self.level
        return Ahead(found[0], found[1], gradient[: len(step)])
