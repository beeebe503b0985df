"""Guess how large each coordinate is at the solution, so that a cone's constants suit the units.

u**2 <= t is the cone (t / s) * s >= u**2 for any s, but a solver resolves it only if s is near |u|.
"""

from functools import cached_property

import numpy as np

from talweg.arrays import Array, PerEntry
from talweg.functions.base import Function
from talweg.functions.elementary import Log, Power, XLogX
from talweg.functions.losses import Exp, Huber, Softplus, Square, SquaredHinge
from talweg.functions.reductions import LogSumExp
from talweg.functions.special import Expm1
from talweg.functions.spectral import LogDet
from talweg.reformulate.conic.flatten import Batch
from talweg.reformulate.conic.rows import Rows, stacked
from talweg.reformulate.quadratic import QuadraticForm

#: The most links in a chain of inferences; only a recurrence has more.
_ROUNDS = 12


def _degree(function: Function) -> float | None:
    """The d with |function(u)| about |u|**d, if there is one."""
    if isinstance(function, Power):
        return function.exponent
    if isinstance(function, Square | SquaredHinge | Huber):
        return 2.0
    return None if isinstance(function, Exp | Expm1 | Log | LogDet | QuadraticForm) else 1.0


class Magnitudes:
    """Assumes that the terms of a row are alike in size, starting from the rows' constants.

    Every step is homogeneous, so the guesses change with the units as the solution does.
    """

    def __init__(
        self,
        constraints: list[Rows],
        objective: Rows,
        batches: list[Batch],
        limits: Array,
        width: int,
        near: Array | None,
    ) -> None:
        self._constraints, self.objective, self.batches = constraints, objective, batches
        self.limits, self.width = limits, width
        #: The user's coordinates at a rough solution, which are better evidence than any guess.
        self.near = near

    @property
    def consulted(self) -> bool:
        return "columns" in vars(self)

    @cached_property
    def constraints(self) -> Rows:
        return stacked(self._constraints).listed()

    def of_rows(self, u: Rows) -> Array:
        """Positive sizes for rows over the flattened model's columns."""
        return _positive(_sizes(u.listed(), self.columns))

    @cached_property
    def columns(self) -> Array:
        known = np.zeros(self.width)
        if self.near is not None:
            self._measure(known, self.near)
        rows = stacked([self.constraints, *(arg for each in self.batches for arg in each.args)])
        rows = rows.listed()
        self._spread(rows, known)
        # A bound may be a loose safeguard, and an objective's terms need not balance: both wait.
        bounds = np.where(np.isfinite(self.limits), abs(self.limits), 0.0).max(axis=0)
        if _fill(known, np.arange(len(bounds)), bounds):
            self._spread(rows, known)
        if _infer(self.objective, _sizes(self.objective - self.objective.offset, known), known):
            self._spread(rows, known)
        for batch in self.batches:  # The least of x * log(x) is near one in any units.
            if isinstance(batch.function, XLogX):
                _infer(batch.args[0].listed(), np.ones(batch.args[0].size), known)
        if not known[: len(bounds)].all():
            with np.errstate(all="ignore"):  # What overflows is left unknown.
                _fill(known, np.arange(len(bounds)), self._balanced(len(bounds)))
            self._spread(rows, known)
        _fill(known, np.arange(len(bounds)), np.ones(len(bounds)))
        self._spread(rows, known)
        return _positive(known)

    def _balanced(self, count: int) -> Array:
        """Where each coordinate's powers in the objective have grown to match its linear term.

        One that has no such term takes the typical value of the others', or else the constant.
        """
        objective = self.objective
        weights = abs(np.bincount(objective.columns, objective.values, self.width))
        slopes = weights[:count].copy()
        # For each degree, the coefficients of the columns' terms, outermost calls first.
        growth: dict[float, Array] = {1.0: weights}
        for batch in reversed(self.batches):
            inner = _degree(batch.function)
            u = batch.args[0].listed()
            if isinstance(batch.function, QuadraticForm):
                inner, u = 2.0, u * np.sqrt(abs(batch.function.matrix.diagonal()))
            for outer, costs in list(growth.items()) if inner else ():
                if (own := costs[batch.columns]).any():
                    degree = outer * (inner or 1.0)
                    terms = own[batch.owners[u.rows]] * abs(u.values) ** degree
                    added: Array = np.bincount(u.columns, terms, self.width)
                    growth[degree] = growth.get(degree, 0.0) + added
        powers = [(degree, costs[:count]) for degree, costs in growth.items() if degree != 1]
        sizes = np.full(count, np.inf)
        for degree, costs in powers:
            sizes = np.fmin(sizes, _root(slopes, costs, degree - 1))
        values = (slopes * np.where(sizes < np.inf, sizes, 0.0))[sizes < np.inf]
        typical = np.exp(np.log(values).mean()) if len(values) else abs(objective.offset[0]) or 1.0
        rest = np.full(count, np.inf)
        for degree, costs in powers:
            rest = np.fmin(rest, _root(typical, costs, degree))
        return np.where(sizes < np.inf, sizes, rest)

    def _measure(self, known: Array, x: Array) -> None:
        z = np.zeros(self.width)
        z[: len(x)] = x
        for batch in self.batches:
            z[batch.columns] = batch.value(z)
        known[:] = np.where(np.isfinite(z), abs(z), 0.0)
        # An entry that happens to vanish says nothing about its units.
        for columns in [np.arange(len(x)), *(batch.columns for batch in self.batches)]:
            known[columns] = np.maximum(known[columns], 1e-3 * known[columns].mean())

    def _spread(self, rows: Rows, known: Array) -> None:
        for _ in range(_ROUNDS):
            if known.all():
                return
            sizes, first = _sizes(rows, known), self.constraints.size
            learnt = _infer(self.constraints, sizes[:first], known)
            for batch in self.batches:
                for arg in batch.args:
                    learnt |= _through(batch, sizes[first : first + arg.size], known)
                    first += arg.size
            if not (_infer(rows, sizes, known) or learnt):
                return


def _through(batch: Batch, sizes: Array, known: Array) -> bool:
    """Pass sizes from a call's argument to its value, and back into `sizes`."""
    function, degree = batch.function, _degree(batch.function)
    if isinstance(function, Exp | Expm1 | Softplus | LogSumExp):  # Exponents have no units.
        sizes[:] = np.maximum(sizes, 1.0)
    if degree is None:
        values = np.zeros(len(batch.columns))
        if isinstance(function, QuadraticForm):
            diagonal = abs(function.matrix.diagonal())
            values += diagonal @ sizes**2
            implied = known[batch.columns] / np.where(diagonal > 0, diagonal * len(sizes), np.inf)
            sizes[:] = np.where(sizes > 0, sizes, np.sqrt(implied))
        elif isinstance(function, Log):
            values += 1.0
        return _fill(known, batch.columns, values)
    largest = np.maximum.reduceat(sizes, batch.lengths.cumsum() - batch.lengths)
    learnt = _fill(known, batch.columns, _power(largest, degree))
    implied = _power(known[batch.columns], 1 / degree).repeat(batch.lengths)
    sizes[:] = np.where(sizes > 0, sizes, implied)
    return learnt


def _power(sizes: Array, exponent: float) -> Array:
    return np.where(sizes > 0, _positive(sizes) ** exponent, 0.0)


def _root(top: PerEntry, bottom: Array, degree: float) -> Array:
    """Infinite wherever either number is missing."""
    ratio = top / np.where(bottom > 0, bottom, np.inf)
    return np.where(ratio > 0, _positive(ratio) ** (1 / degree), np.inf)


def _sizes(u: Rows, known: Array) -> Array:
    terms = u.values * known[u.columns]
    return np.hypot(np.sqrt(np.bincount(u.rows, terms * terms, u.size)), u.offset)


def _infer(u: Rows, sizes: Array, known: Array) -> bool:
    """Give each unknown column the geometric mean of what its rows of known size suggest."""
    telling = (sizes > 0)[u.rows] & (known == 0)[u.columns]
    rows, columns = u.rows[telling], u.columns[telling]
    if not len(rows):
        return False
    logs = np.log(sizes[rows] / (abs(u.values[telling]) * np.sqrt(u.counts[rows])))
    counts = np.bincount(columns)
    found = counts.nonzero()[0]
    return _fill(known, found, np.exp(np.bincount(columns, logs)[found] / counts[found]))


def _fill(known: Array, columns: Array, sizes: Array) -> bool:
    new = (known[columns] == 0) & (sizes > 0) & (sizes < np.inf)
    known[columns[new]] = sizes[new]
    return bool(new.any())


def _positive(sizes: Array) -> Array:
    return np.where((sizes > 0) & (sizes < np.inf), sizes, 1.0)
