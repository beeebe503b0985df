"""A `Piecewise` form as the interior point sees it: one scaled matrix, and nothing but rows."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg as la
from scipy.linalg import blas

from talweg.arrays import EPSILON, Array
from talweg.forms.piecewise import Piecewise
from talweg.linear.matrices import Dense, Matrix, Sparse, as_matrix
from talweg.linear.normal_equations import cholesky, triangular_factor

#: Free columns are made orthonormal when their Gram matrix has a condition number over this.
_FAIR_CONDITION = 1e5
#: A column is explained by others when no more than this share of its length is left.
_DEPENDENT = 128 * EPSILON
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
    its dual is of order one. The free coordinates are changed so that they have already explained
    what they can of the other columns and of the offset: with an intercept, that is centring.
    """

    def __init__(self, form: Piecewise, start: Array | None = None) -> None:
        """`start` has to be close to the solution, or else left out."""
        self.form = form
        penalty, (_, width) = form.penalty, form.rows.shape
        self.kept = np.flatnonzero(form.high > form.low)
        self.count = len(self.kept)
        weights = form.weights[self.kept]
        self.units = np.where(weights > 0, weights, 1.0)
        # The rows that say how long a column is: the losses', which come first, or the margins.
        self.leading = int(np.count_nonzero(weights)) or self.count
        write = form.rows.dense_rows if is_dense(form) else form.rows.sparse_rows
        rows = write(self.kept, self.units)
        offset = self.units * form.offset[self.kept]
        raw_size = abs(offset[: self.leading]).mean()

        self.columns, self.linear = np.arange(width), penalty.linear.copy()
        self.basis, self.constant = np.zeros(0, int), form.constant
        #: The length of each of the form's own columns.
        self.lengths = lengths = self._leading_lengths(rows)
        if isinstance(rows, np.ndarray) and form.free.any():
            rows = self._decouple(rows, offset)
            lengths = self._leading_lengths(rows)
        self.penalty = penalty.select(self.columns)
        self.penalty.linear[:] = self.linear[self.columns]
        self.linear = self.penalty.linear
        self.ridge = self.penalty.l2
        self.start = np.zeros(len(self.columns)) if start is None else self._own_point(start)
        distances = abs(offset if start is None else offset + rows @ self.start)[: self.leading]
        #: How far a row typically is from its kink, at the start.
        self.size = max(
            distances.mean() if start is None else np.median(distances), 1e-9 * raw_size
        )

        if not weights.any():
            factor = self._margin_unit(lengths)
            self._rescale(rows, offset, slice(None), np.full(self.count, factor))
            lengths, self.size = lengths * factor, self.size * factor
        elif self.leading < self.count:
            rest = slice(self.leading, None)
            self._rescale(rows, offset, rest, _constraint_units(as_matrix(rows[rest]), lengths))
        self.matrix = as_matrix(rows)
        #: The force that duals of order one exert on each coordinate.
        self.forces = lengths + self.penalty.l1 + abs(self.linear)
        if not self.forces.all():
            whole = _lengths(self.matrix)
            self.forces = np.where(self.forces > 0, self.forces, np.where(whole > 0, whole, 1.0))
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

    def apply(self, x: Array) -> Array:
        product, pins = self.matrix.apply(x), self.pins
        return np.append(product, pins.factors * x[pins.places]) if len(pins.places) else product

    def adjoint(self, y: Array) -> Array:
        return self.matrix.adjoint(y[: self.count]) + self.pinned(y[self.count :])

    def pinned(self, values: Array) -> Array:
        """The adjoint of the pins alone."""
        return np.bincount(self.pins.places, self.pins.factors * values, len(self.columns))

    def restore(self, x: Array, y: Array) -> tuple[Array, Array]:
        """The form's own point and duals."""
        form = self.form
        point, duals = np.zeros(form.rows.shape[1]), np.zeros(form.rows.shape[0])
        point[self.columns] = x
        if len(self.basis):
            own = point[self.basis] - self.explained @ np.append(point[self.others], 1.0)
            point[self.basis] = la.solve_triangular(self.factor, own, check_finite=False)
        y, low, high = y[: self.count], self.low[: self.count], self.high[: self.count]
        inside = np.where(y <= low, form.low[self.kept], y * self.units)
        duals[self.kept] = np.where(y >= high, form.high[self.kept], inside)
        return point, duals

    def _own_point(self, point: Array) -> Array:
        x = point.copy()
        if len(self.basis):
            x[self.basis] = self.factor @ point[self.basis]
            x[self.basis] += self.explained @ np.append(point[self.others], 1.0)
        return x[self.columns]

    def _leading_lengths(self, rows: Any) -> Array:
        return _lengths(as_matrix(rows if self.leading == self.count else rows[: self.leading]))

    def _decouple(self, rows: Array, offset: Array) -> Array:
        """Project the free columns out of the others, and drop those that add nothing."""
        free, top = np.flatnonzero(self.form.free), slice(self.leading)
        chosen, self.factor, gram = _independent(_columns(rows, free)[top])
        self.basis = free[chosen]
        self.others = np.delete(self.columns, self.basis)
        basis = _columns(rows, self.basis)
        if gram is None:
            rows[:, self.basis] = basis = _divided(basis, self.factor)
            self.linear[self.basis] = _divided(self.linear[None, self.basis], self.factor)[0]
            gram = basis[top].T @ basis[top]
        others = _columns(rows, self.others)
        before = self.lengths[self.others]
        products = np.column_stack((basis[top].T @ others[top], offset[top] @ basis[top]))
        self.explained = np.linalg.solve(gram, products)
        offset -= basis @ self.explained[:, -1]
        self.constant -= self.linear[self.basis] @ self.explained[:, -1]
        if not len(self.others):
            return rows

        shares = self.explained[:, :-1]
        below = slice(self.leading, None)
        self.linear[self.others] -= self.linear[self.basis] @ shares
        for block in range(0, len(self.others), 16):
            part = slice(block, block + 16)
            rows[:, self.others[part]] -= np.dot(shares[:, part].T, basis.T).T
        # What is left of a dependent column is rounding error, which must not pass for data.
        left = self._leading_lengths(rows)[self.others]
        dependent = (left <= _DEPENDENT * before) | self.form.free[self.others]
        spent = self.others[dependent]
        share_errors = np.outer(gram.diagonal() ** -0.5, _DEPENDENT * before[dependent])
        rows[top, spent] = 0.0
        rows[below, spent] *= abs(rows[below, spent]) > abs(basis[below]) @ share_errors
        self.linear[spent] *= abs(self.linear[spent]) > abs(self.linear[self.basis]) @ share_errors
        idle = spent[self.form.free[spent]]
        if (constraints := rows[below, idle]).any():  # Those that a constraint needs have to stay.
            norms = np.linalg.norm(constraints, axis=1, keepdims=True)
            idle = np.delete(idle, _independent(constraints / (norms + (norms == 0)))[0])
        self.columns = np.delete(self.columns, idle)
        return _columns(rows, self.columns)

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
        places = np.concatenate([np.flatnonzero(present) for present, *_ in kinds])
        numbers = [np.array(np.broadcast_arrays(*rest))[:, present] for present, *rest in kinds]
        return Pins(places, *np.hstack(numbers))


def _columns(rows: Array, index: Array) -> Array:
    """The chosen columns; a view, if they are consecutive."""
    if len(index) and (np.diff(index) == 1).all():
        return rows[:, index[0] : index[-1] + 1]
    return rows[:, index]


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


def _independent(columns: Array) -> tuple[Array, Array, Array | None]:
    """Columns that span the rest, and the triangular factor that makes them orthonormal.

    If they need none, that is the identity, and their Gram matrix comes with it.
    """
    count, width = columns.shape
    if width <= count:
        gram = Dense(columns).gram(1.0)
        try:
            cholesky(gram, _FAIR_CONDITION)
        except la.LinAlgError:
            pass
        else:
            return np.arange(width), np.eye(width), gram
    factor = triangular_factor(lambda block: columns[block], count, width)
    lengths = np.linalg.norm(factor, axis=0)
    lengths[lengths == 0] = 1.0
    factor, order = la.qr(factor / lengths, mode="r", pivoting=True, check_finite=False)
    rank = np.count_nonzero(abs(factor.diagonal()) > _DEPENDENT)
    return order[:rank], factor[:rank, :rank] * lengths[order[:rank]], None


def _divided(rows: Array, factor: Array) -> Array:
    """rows @ inv(factor). Only by substitution is the error a rounding of the rows themselves."""
    return blas.dtrsm(1.0, factor, rows, side=1) if len(factor) else rows
