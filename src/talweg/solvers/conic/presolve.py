"""Turn one-entry rows into bounds and opposite rows into ranges, and map the duals back.

An equality written as two inequalities has no interior, which interior-point methods need.
"""

from collections.abc import Iterator

import numpy as np

from talweg.arrays import Array
from talweg.forms.conic_certificate import Judge
from talweg.solvers.conic.program import Program


class Presolved:
    """Each limit of the program, on a coordinate or a row, is the tightest that the form gives.

    Limits are numbered so that 2k is the upper one of quantity k and 2k + 1 is minus its lower one.
    The quantities are the coordinates, then the distinct rows, then zero for the empty rows.
    """

    def __init__(self, judge: Judge) -> None:
        form, flat = judge.form, judge.flat
        rows, columns, values, (height, width) = judge.entries
        self.height, self.width, self.flat = height, width, flat

        # Row i says: factors[i] * (quantity number quantities[i]) <= offset[i].
        counts = np.bincount(rows, minlength=height)[:flat]
        quantities, factors = np.empty(height, np.intp), np.ones(height)
        quantities[rows], factors[rows] = columns, values
        general = (counts > 1).nonzero()[0]
        kept, groups, factors[general] = self._distinct(judge, general)
        quantities[general] = width + groups
        last, empty = width + len(kept), counts == 0
        quantities[:flat][empty] = last

        sources = np.concatenate((np.arange(flat), np.arange(form.cones.zero)))
        factors = factors[sources]
        slots = 2 * quantities[sources] + (factors < 0)
        limits = form.offset[sources] / abs(factors)
        slots[flat:] ^= 1  # An equality also limits its quantity from the other side.
        limits[flat:] *= -1

        tightest = np.full(2 * last + 2, np.inf)
        tightest[: 2 * width : 2], tightest[1 : 2 * width : 2] = form.upper, -form.lower
        tightest[-2:] = 0.0
        np.minimum.at(tightest, slots, limits)
        binding = (limits == tightest[slots]).nonzero()[0]
        owners = np.full(len(tightest), -1)
        owners[slots[binding]] = binding
        #: The limits that come from rows; those rows; and their factors.
        self.slots = (owners >= 0).nonzero()[0]
        owners = owners[self.slots]
        self.sources, self.factors = sources[owners], factors[owners]

        high, low = tightest[::2], -tightest[1::2]
        self.crossed = (low > high).nonzero()[0]
        low = np.minimum(low, high)  # Crossed limits that prove nothing differ only by rounding.
        offsets = form.offset[flat:]
        self.program = Program(
            judge.curvature,
            form.linear,
            judge.entries.take_rows(np.concatenate((kept, np.arange(flat, height)))),
            (np.concatenate((low[width:-1], offsets)), np.concatenate((high[width:-1], offsets))),
            (low[:width], high[:width]),
            judge.curved,
        )

    @staticmethod
    def _distinct(judge: Judge, chosen: Array) -> tuple[Array, Array, Array]:
        """One row for each set that agree up to sign; each row's set; and its sign in that set.

        Rows are compared by a hash. A collision could only cost a failed certificate.
        """
        if len(chosen) < 2:
            return chosen, np.arange(len(chosen)), np.ones(len(chosen))
        rows, columns, values, (height, width) = judge.entries
        mantissas, exponents = np.frexp(values)  # So that small entries count as much as large.
        salt = np.sin(np.arange(1.0, width + 1) ** 2)
        hashes = np.bincount(rows, mantissas * (exponents + 1100.5) * salt[columns], height)[chosen]
        order = abs(hashes).argsort(kind="stable")
        ordered = abs(hashes)[order]
        leaders = np.empty(len(chosen), np.intp)
        leaders[order] = order[ordered.searchsorted(ordered)]
        leads = leaders == np.arange(len(chosen))
        signs = np.where(hashes == hashes[leaders], 1.0, -1.0)
        return chosen[leads], (leads.cumsum() - 1)[leaders], signs

    def _spread(self, loads: Array) -> Array:
        """Duals of the form's rows, from a nonnegative load on each limit."""
        signed = np.where(self.slots & 1, -1.0, 1.0) * loads[self.slots] / self.factors
        return np.bincount(self.sources, signed, self.height).astype(float, copy=False)

    def duals(self, duals: Array, prices: Array) -> Array:
        """Duals of the form's rows, from those of the program's rows and box."""
        ranges = self.program.flat
        pushes = np.concatenate((-prices, duals[:ranges], [0.0]))
        loads = np.empty(2 * len(pushes))
        loads[::2], loads[1::2] = pushes, -pushes
        spread = self._spread(np.maximum(loads, 0.0))
        spread[self.flat :] = duals[ranges:]
        return spread

    def contradictions(self) -> Iterator[Array]:
        """For each quantity whose limits cross, the duals that add them up."""
        zero = self.width + self.program.flat
        for quantity in self.crossed:
            for sides in ([0], [1]) if quantity == zero else ([0, 1],):
                loads = np.zeros(2 * zero + 2)
                loads[2 * quantity + np.array(sides)] = 1.0
                yield self._spread(loads)
