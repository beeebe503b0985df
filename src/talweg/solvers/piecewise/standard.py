"""A `Piecewise` form as the interior point sees it: one scaled matrix, and nothing but rows."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.forms.piecewise import Piecewise
from talweg.linear.matrices import Matrix, Sparse, as_matrix
from talweg.solvers.piecewise.decoupling import Decoupling

#: A bound is left out if reaching it would move the rows this many times their own size.
_REMOTE = 1e6


def is_dense(form: Piecewise) -> bool:
    """Whether the rows are better written out in full."""
    count, width = form.rows.shape
    return count * width <= max(6 * form.rows.stored_size(), 2e5)


class Pins(NamedTuple):
    """Rows factor * (x[place] - knot), with their boxes: the L1 terms and the bounds."""

    places: Array
    factors: Array
    knots: Array
    low: Array
    high: Array


class Standard:
    """Minimise ridge @ x**2 / 2 + linear @ x + the cost of the rows apply(x) + offset.

    The rows are those of `matrix`, then `pins`. Each is scaled to the objective's units, so that
    its dual is of order one. On dense data the free coordinates are those of a `Decoupling`.
    """

    def __init__(self, form: Piecewise, start: Array | None = None) -> None:
        """`start` has to be close to the solution, or else left out."""
        self.form, self.kept = form, np.flatnonzero(form.high > form.low)
        self.count, weights = len(self.kept), form.weights[self.kept]
        self.units = np.where(weights > 0, weights, 1.0)
        #: The rows that say how long a column is: the losses', which come first, or the margins.
        self.leading = int(np.count_nonzero(weights)) or self.count
        write = form.rows.dense_rows if is_dense(form) else form.rows.sparse_rows
        rows, offset = write(self.kept, self.units), self.units * form.offset[self.kept]
        raw_size = abs(offset[: self.leading]).mean()
        #: The length of each of the form's own columns.
        self.lengths = self._leading_lengths(rows)

        self.penalty, self.constant = form.penalty, form.constant
        self.change: Decoupling | None = None
        if isinstance(rows, np.ndarray) and form.free.any():
            rows = self._decouple(rows, offset)
            start = None if start is None or self.change is None else self.change.apply(start)
        self.linear, self.ridge = self.penalty.linear, self.penalty.l2
        self.start = np.zeros(len(self.linear)) if start is None else start
        lengths = self.lengths if self.change is None else self._leading_lengths(rows)
        distances = abs(offset if start is None else offset + rows @ start)[: self.leading]
        typical = distances.mean() if start is None else np.median(distances)
        #: How far a row typically is from its kink, at the start.
        self.size = max(typical, 1e-9 * raw_size)

        if not weights.any():
            factor = self._margin_unit(lengths)
            self._rescale(rows, offset, slice(None), np.full(self.count, factor))
            lengths, self.size, raw_size = lengths * factor, self.size * factor, raw_size * factor
        elif self.leading < self.count:
            rest = slice(self.leading, None)
            self._rescale(rows, offset, rest, _constraint_units(as_matrix(rows[rest]), lengths))
        self.matrix = as_matrix(rows)
        #: The force that duals of order one exert on each coordinate.
        self.forces = lengths + self.penalty.l1 + abs(self.linear)
        if not self.forces.all():
            whole = _lengths(self.matrix)
            self.forces = np.where(self.forces > 0, self.forces, np.where(whole > 0, whole, 1.0))
        self._add_pins(offset, raw_size)

    def _decouple(self, rows: Array, offset: Array) -> Array:
        terms, free = self.penalty.terms.copy(), self.form.free
        self.change = change = Decoupling(rows, offset, terms[4], free, self.leading, self.lengths)
        self.penalty = self.penalty.with_terms(terms).select(change.needed)
        self.constant += change.constant
        return change.matrix

    def _add_pins(self, offset: Array, raw_size: float) -> None:
        self._append(self._pins(), offset)
        # Meeting the constraints and bounds will move the other rows about this far.
        u, root = self.apply(self.start) + self.offset, self.leading**0.5
        excess = np.where(self.low == -np.inf, abs(u), u * (self.high == np.inf))
        self.size = max(self.size, excess[self.leading :].max(initial=0.0) / root) or 1.0
        # A barrier would draw an undetermined coordinate out to where such a bound lies, and all
        # accuracy with it. The certificate still holds the answer to every bound.
        remote = u[self.count :] < -_REMOTE * root * max(self.size, raw_size)
        if (remote := remote & (self.pins.low == 0)).any():
            self._append(Pins(*(each[~remote] for each in self.pins)), offset)

    def _append(self, pins: Pins, offset: Array) -> None:
        form, self.pins = self.form, pins
        self.offset = np.concatenate((offset, -pins.factors * pins.knots))
        self.low = np.concatenate((form.low[self.kept] / self.units, pins.low))
        self.high = np.concatenate((form.high[self.kept] / self.units, pins.high))

    @cached_property
    def row_gram(self) -> Array:
        """Of the rows, over the columns that have a ridge and in its units."""
        return self.matrix.transposed().gram(1 / np.where(self.ridge > 0, self.ridge, np.inf))

    def apply(self, x: Array) -> Array:
        product, pins = self.matrix.apply(x), self.pins
        return np.append(product, pins.factors * x[pins.places]) if len(pins.places) else product

    def adjoint(self, y: Array) -> Array:
        return self.matrix.adjoint(y[: self.count]) + self.pinned(y[self.count :])

    def pinned(self, values: Array) -> Array:
        """The adjoint of the pins alone."""
        return np.bincount(self.pins.places, self.pins.factors * values, len(self.linear))

    def restore(self, x: Array, y: Array) -> tuple[Array, Array]:
        """The form's own point and duals."""
        form = self.form
        point = x.copy() if self.change is None else self.change.invert(x)
        duals = np.zeros(len(form.offset))
        y, low, high = y[: self.count], self.low[: self.count], self.high[: self.count]
        inside = np.where(y <= low, form.low[self.kept], y * self.units)
        duals[self.kept] = np.where(y >= high, form.high[self.kept], inside)
        return point, duals

    def _leading_lengths(self, rows: Any) -> Array:
        return _lengths(as_matrix(rows if self.leading == self.count else rows[: self.leading]))

    def _margin_unit(self, lengths: Array) -> float:
        """With no loss to set the multipliers' size, the one that would balance the penalty."""
        entries = lengths / self.count**0.5
        forces = (self.penalty.l1 + self.ridge * self.size / entries) / lengths
        forces = forces[(forces > 0) & (lengths > 0)]
        return float(np.median(forces)) if len(forces) else 1.0

    def _rescale(self, rows: Any, offset: Array, part: slice, factors: Array) -> None:
        if isinstance(rows, np.ndarray):
            rows[part] *= factors[:, None]
        else:
            rows.data[rows.indptr[part][0] :] *= factors.repeat(np.diff(rows.indptr)[part])
        offset[part] *= factors
        self.units[part] *= factors

    def _pins(self) -> Pins:
        (l1, _, lower, upper, _), forces = self.penalty.terms, self.forces
        fixed = lower == upper
        kinds: list[tuple[Any, ...]] = [
            ((l1 > 0) & ~fixed, 2 * l1, 0.0, -0.5, 0.5),
            (np.isfinite(lower), -forces, lower, np.where(fixed, -np.inf, 0.0), np.inf),
            (np.isfinite(upper) & ~fixed, forces, upper, 0.0, np.inf),
        ]
        kinds = [kind for kind in kinds if np.count_nonzero(kind[0])]
        if not kinds:
            return Pins(np.zeros(0, np.intp), *np.zeros((4, 0)))
        places = np.concatenate([np.flatnonzero(present) for present, *_ in kinds])
        numbers = [np.array(np.broadcast_arrays(*rest))[:, present] for present, *rest in kinds]
        return Pins(places, *np.hstack(numbers))


def _lengths(matrix: Matrix) -> Array:
    if isinstance(matrix, Sparse):
        return np.sqrt(matrix.moments(1.0, centred=False)[1])
    rows = matrix.matrix()
    return np.sqrt(np.einsum("ij,ij->j", rows, rows))


def _constraint_units(constraints: Matrix, lengths: Array) -> Array:
    """Scales that make each row as long as a column of the losses, in that column's units."""
    by_column = constraints.transposed()
    norms = by_column.moments(np.where(lengths > 0, lengths, np.inf) ** -2.0, centred=False)[1]
    norms = np.sqrt(np.where(norms > 0, norms, _lengths(by_column) ** 2))
    return 1 / np.where(norms > 0, norms, 1.0)
