"""Products and sums of linear maps: worked out when that is cheap, lazy over the user's data."""

from functools import reduce
from typing import Any, TypeGuard

import numpy as np

from talweg.arrays import Array, PerEntry, pick
from talweg.linear.maps import (
    VERY_LONG,
    Entries,
    LinearMap,
    Selection,
    assemble,
    is_repeated,
    repeated,
)
from talweg.linear.matrices import Dense, Matrix, as_matrix

#: A lazy map of more pieces is written out, so that a recurrence cannot nest without end.
_MOST_PIECES = 32
#: A row that is broadcast, as in x - mean(x), is copied only up to this many entries.
_MOST_COPIED = 2**16
#: Lists of so few entries multiply in less time than SciPy takes to make a matrix.
_FEW_ENTRIES = 2000


class Chain(LinearMap):
    """factors[0] @ factors[1] @ ..."""

    def __init__(self, factors: tuple[LinearMap, ...]) -> None:
        self.factors = factors
        self.shape = (factors[0].shape[0], factors[-1].shape[1])
        self.pieces = sum(factor.pieces for factor in factors)

    def apply(self, x: Array) -> Array:
        return reduce(lambda vector, factor: factor.apply(vector), reversed(self.factors), x)

    def adjoint(self, y: Array) -> Array:
        return reduce(lambda vector, factor: factor.adjoint(vector), self.factors, y)

    def matrix(self) -> Any:
        if self.shape[0] == 1:
            return super().matrix()
        parts = [factor.matrix() for factor in self.factors]
        return reduce(lambda product, part: product @ part, parts)

    def entries(self) -> Entries:
        mixing = sum(type(factor) is not Selection for factor in self.factors)
        largest = max(factor.stored_size() for factor in self.factors)
        if mixing > 1 or self.shape[0] == 1 or largest > _FEW_ENTRIES:
            return super().entries()
        *outer, last = (factor.entries() for factor in self.factors)
        return reduce(Entries.after, reversed(outer), last)

    def stored_size(self) -> float:
        size = self.factors[0].stored_size()
        for factor in self.factors[1:]:
            per_row = factor.stored_size() / factor.shape[0]
            size = min(size * per_row, float(self.shape[0]) * factor.shape[1])
        return size


class Sum(LinearMap):
    def __init__(self, parts: list[LinearMap]) -> None:
        self.parts = parts
        self.shape = parts[0].shape
        self.pieces = sum(part.pieces for part in parts)

    def apply(self, x: Array) -> Array:
        return reduce(np.add, (part.apply(x) for part in self.parts))

    def adjoint(self, y: Array) -> Array:
        return reduce(np.add, (part.adjoint(y) for part in self.parts))

    def matrix(self) -> Any:
        if any(isinstance(part, Dense) for part in self.parts):
            return np.asarray(sum(part.matrix() for part in self.parts))
        return assemble([(0, 0, part) for part in self.parts], self.shape).matrix()

    def stored_size(self) -> float:
        return min(sum(part.stored_size() for part in self.parts), super().stored_size())


def factors_of(linear: LinearMap) -> tuple[LinearMap, ...]:
    return linear.factors if isinstance(linear, Chain) else (linear,)


def leaves_of(linear: LinearMap) -> list[LinearMap]:
    """The maps of which a product or sum is made, at any depth."""
    if not isinstance(linear, Chain | Sum):
        return [linear]
    parts = linear.factors if isinstance(linear, Chain) else linear.parts
    return [leaf for part in parts for leaf in leaves_of(part)]


def chain(factors: tuple[LinearMap, ...]) -> LinearMap:
    return factors[0] if len(factors) == 1 else _bounded(Chain(factors))


def _bounded(linear: LinearMap) -> LinearMap:
    return linear if linear.pieces <= _MOST_PIECES else as_matrix(linear.matrix())


def compose(outer: LinearMap, inner: LinearMap) -> LinearMap:
    """outer @ inner."""
    if type(inner) is Selection and inner.is_identity:
        return outer
    if type(outer) is Selection and outer.is_identity:
        return inner
    before, after = factors_of(outer), factors_of(inner)
    joint = _multiply(before[-1], after[0])
    return chain(before + after if joint is None else (*before[:-1], *joint, *after[1:]))


def _multiply(outer: LinearMap, inner: LinearMap) -> tuple[LinearMap, ...] | None:
    """Simpler factors with the same product, if there are any."""
    shape = (outer.shape[0], inner.shape[1])
    if type(outer) is Dense and shape[0] == 1:
        if type(inner) is Selection and inner.index is None:
            return (_row_times(outer, inner.scale),)
        if isinstance(inner, Selection | Entries):
            inner = inner.entries()
            values = inner.values * outer.matrix()[0, inner.rows]
            return (Entries(np.zeros(len(values), int), inner.columns, values, shape).simplified(),)
    if type(inner) is Selection:
        if type(outer) is Selection:
            if outer.index is None:
                return (Selection(shape[1], inner.index, outer.scale * inner.scale),)
            if inner.shape[0] == 1:  # A broadcast number stays one, whatever its length.
                index = repeated(inner.positions()[0], shape[0])
                scale = float(np.ravel(inner.scale)[0])
                return (Selection(shape[1], index, outer.scale * scale),)
            index = outer.index if inner.index is None else inner.index[outer.index]
            return (Selection(shape[1], index, outer.scale * pick(inner.scale, outer.index)),)
        if type(outer) is Entries:
            columns = outer.columns if inner.index is None else inner.index[outer.columns]
            values = outer.values * pick(inner.scale, outer.columns)
            return (Entries(outer.rows, columns, values, shape),)
    elif type(inner) is Entries:
        if isinstance(outer, Selection | Entries):
            return (inner.after(outer).simplified(),)
    elif type(outer) is Selection and type(inner) is Sum:
        if all(map(_is_long_broadcast, inner.parts)):
            return (add([compose(outer, part) for part in inner.parts]),)
    elif type(outer) is Selection and isinstance(inner, Matrix):
        if inner.shape[0] == 1 < shape[0] and shape[0] * inner.stored_size() > _MOST_COPIED:
            return None
        if outer.index is not None:
            rows = inner.take_rows(outer.index)
            return factors_of(compose(Selection(shape[0], None, outer.scale), rows))
        if shape[0] == 1 and type(inner) is Dense:
            return (_row_times(inner, outer.scale),)
    return None


def is_uniform(linear: LinearMap) -> TypeGuard[Dense]:
    """Whether it is one very long row, stored as a single number."""
    is_row = type(linear) is Dense and linear.shape[0] == 1 and linear.shape[1] >= VERY_LONG
    return is_row and isinstance(linear, Dense) and not linear.array.strides[1]


def _row_times(row: Dense, scale: PerEntry) -> Dense:
    if is_uniform(row) and np.size(scale) == 1:
        return Dense(np.broadcast_to(row.array[0, 0] * scale, row.shape))
    return Dense(row.matrix() * scale)


def scaled(scale: PerEntry, linear: LinearMap) -> LinearMap:
    """diag(scale) @ linear."""
    if type(linear) is Dense and linear.shape[0] == 1:
        return _row_times(linear, scale)
    return compose(Selection(linear.shape[0], None, scale), linear)


def add(parts: list[LinearMap]) -> LinearMap:
    """The sum of maps of one shape."""
    if len(parts) == 1:
        return parts[0]
    first = parts[0]
    if isinstance(first, Selection):
        alike = [p for p in parts if isinstance(p, Selection) and same(p.index, first.index)]
        if len(alike) == len(parts):
            return Selection(first.shape[1], first.index, sum(part.scale for part in alike))
    flat = [each for part in parts for each in (part.parts if type(part) is Sum else [part])]
    if len(flat) <= _MOST_PIECES // 2 and all(map(_is_long_broadcast, flat)):
        return Sum(flat)  # As in b[0] + b[1] * t: listing its entries would cost more than a fit.
    if len(parts) > _MOST_PIECES or all(type(part) in (Selection, Entries) for part in parts):
        return assemble([(0, 0, part) for part in parts], first.shape).simplified()
    return _bounded(Sum(parts))


def _is_long_broadcast(linear: LinearMap) -> bool:
    return type(linear) is Selection and linear.index is not None and is_repeated(linear.index)


def split_scale(linear: LinearMap) -> tuple[PerEntry, LinearMap]:
    """Write a map as diag(scale) @ core."""
    first, *others = factors_of(linear)
    if type(first) is not Selection:
        return 1.0, linear
    if first.index is None and others:
        return first.scale, chain(tuple(others))
    return first.scale, chain((Selection(first.shape[1], first.index), *others))


def parts_of(linear: LinearMap) -> list[tuple[PerEntry, LinearMap]]:
    """A map as a sum of diag(scale) @ core."""
    scale, core = split_scale(linear)
    if type(core) is not Sum:
        return [(scale, core)]
    return [(scale * inner, piece) for part in core.parts for inner, piece in parts_of(part)]


def same(a: Any, b: Any) -> bool:
    """Whether maps, or their parts, are built alike from equal numbers. Others may be equal too."""
    if a is b:
        return True
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        is_long = a.size > 1000  # Else comparing addresses takes longer than comparing numbers.
        return (is_long and a.__array_interface__ == b.__array_interface__) or np.array_equal(a, b)
    if type(a) is not type(b):
        return False
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, LinearMap):
        cached = vars(type(a))
        return all(
            same(part, vars(b)[name]) for name, part in vars(a).items() if name not in cached
        )
    if hasattr(a, "indptr"):
        return all(same(getattr(a, n), getattr(b, n)) for n in ("indptr", "indices", "data"))
    return bool(a == b)
