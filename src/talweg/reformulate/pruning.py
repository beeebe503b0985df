"""Some entries of a normal form, written with only the rows of data and calls that they read.

`Affine.take` leaves the calls whole, so a few rows of a network would cost as much as all of them.
"""

import numpy as np

from talweg.arrays import Array, pick
from talweg.functions.base import Elementwise, Entrywise
from talweg.functions.products import MatrixProduct
from talweg.linear import algebra
from talweg.linear.maps import Entries, LinearMap, Selection, ranges
from talweg.linear.matrices import Matrix
from talweg.linear.operators import AlongAxis
from talweg.reformulate import affine
from talweg.reformulate.affine import Affine, Call

#: Calls nested deeper than this come from a recurrence, and are left whole.
_DEEPEST = 40


class Pruning:
    """It remembers its work, so that calls which were shared still are."""

    def __init__(self) -> None:
        self._known: dict[tuple[Call, bytes], Affine] = {}

    def form(self, form: Affine, index: Array) -> Affine:
        parts = [Affine({}, pick(form.offset, index), len(index))]
        for source, whole in form.terms.items():
            linear, columns = _rows(whole, index)
            if isinstance(source, Call) and columns is not None:
                parts.append(self.call(source, columns).mapped(linear))
            else:
                parts.append(Affine.of(source).take(columns).mapped(linear))
        return affine.combine([(1.0, part) for part in parts], len(index))

    def call(self, call: Call, index: Array) -> Affine:
        if not len(index):
            return Affine({}, 0.0, 0)
        key = call, index.tobytes()
        if key not in self._known:
            self._known[key] = self._pruned(call, index)
        return self._known[key]

    def _pruned(self, call: Call, index: Array) -> Affine:
        function, origin, first = call.function, call.origin, call.args[0]
        if len(index) == call.size or call.depth > _DEEPEST:
            return Affine.of(call).take(index)
        if isinstance(function, Elementwise | Entrywise):
            return affine.call(function, origin, *(self.form(arg, index) for arg in call.args))
        if call.starts is not None:
            following = call.starts[np.minimum(index + 1, call.size - 1)]
            lengths = np.where(index + 1 < call.size, following, first.size) - call.starts[index]
            argument = self.form(first, ranges(call.starts[index], lengths))
            return Affine.of(Call(function, (argument,), origin, lengths.cumsum() - lengths))
        if isinstance(function, MatrixProduct):
            rows, places = _runs(index, function.columns)
            left = self.form(first, _entries(rows, function.inner))
            smaller = MatrixProduct(len(rows), function.inner, function.columns)
            return affine.call(smaller, origin, left, call.args[1]).take(places)
        return Affine.of(call).take(index)


def _runs(index: Array, length: int) -> tuple[Array, Array | None]:
    """The runs of `length` entries that hold `index`, and its places in them unless that is all."""
    runs, run = np.unique(index // length, return_inverse=True)
    places = run * length + index % length
    return runs, None if np.array_equal(places, np.arange(len(runs) * length)) else places


def _entries(runs: Array, length: int) -> Array:
    return (runs[:, None] * length + np.arange(length)).ravel()


def _rows(linear: LinearMap, index: Array) -> tuple[LinearMap, Array | None]:
    """Some rows of a map, on the columns that they use; and those, or None for all."""
    chosen = Selection(linear.shape[0], index)
    if isinstance(linear, Selection | Entries):
        listed = algebra.compose(chosen, linear).entries()
        columns, places = np.unique(listed.columns, return_inverse=True)
        if not len(columns):
            return listed, None
        if np.array_equal(listed.rows, places) and len(places) == len(columns) == len(index):
            scale = np.empty(len(index))
            scale[places] = listed.values
            return Selection(len(index), None, scale), columns
        shape = len(index), len(columns)
        return Entries(listed.rows, places, listed.values, shape).simplified(), columns
    if isinstance(linear, AlongAxis):
        inner, after = linear.inner, linear.after
        if linear.before > 1:
            runs, kept = _runs(index, inner.shape[0] * after)
            part, used = AlongAxis(inner, len(runs), after), _entries(runs, inner.shape[1] * after)
            return algebra.compose(Selection(part.shape[0], kept), part), used
        if isinstance(inner, Matrix):
            runs, kept = _runs(index, after)
            part = AlongAxis(inner.take_rows(runs), 1, after)
            return algebra.compose(Selection(part.shape[0], kept), part), None
    if isinstance(linear, algebra.Chain):
        outer, read = _rows(linear.factors[0], index)
        rest = algebra.chain(linear.factors[1:])
        inner, read = (rest, None) if read is None else _rows(rest, read)
        return algebra.compose(outer, inner), read
    if isinstance(linear, algebra.Sum):
        parts = [_rows(part, index) for part in linear.parts]
        listed_columns = [columns for _, columns in parts if columns is not None]
        if len(listed_columns) < len(parts):
            width = linear.shape[1]
            return algebra.add([algebra.compose(m, Selection(width, c)) for m, c in parts]), None
        union = np.unique(np.concatenate(listed_columns))
        widened = (Selection(len(union), np.searchsorted(union, c)) for c in listed_columns)
        return algebra.add(
            [algebra.compose(m, w) for (m, _), w in zip(parts, widened, strict=True)]
        ), union
    return algebra.compose(chosen, linear), None
