"""The normal form of an expression: an affine function of variables and of nonlinear calls.

Everything here is flat, in C order, and numeric: parameters have their values.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from talweg.arrays import Array, PerEntry, compact, pick, spread
from talweg.expressions.expression import Expression
from talweg.expressions.leaves import Variable
from talweg.functions.base import Elementwise, Function, OfArray, OfPair, evaluate
from talweg.functions.elementary import Identity
from talweg.linear import algebra
from talweg.linear.maps import Entries, LinearMap, Selection, assemble
from talweg.linear.matrices import Dense

#: More calls of one function than this, in one sum or array, are stacked into a single call.
_MANY_CALLS, _LONG = 8, 32
#: Calls nested deeper than this come from a recurrence. They are neither stacked nor compared.
_SHALLOW = 8


class Call:
    """function(*args). A reduction's segments begin at `starts`; `origin` is for messages."""

    __slots__ = ("args", "depth", "function", "origin", "size", "starts")

    def __init__(
        self,
        function: Function,
        args: "tuple[Affine, ...]",
        origin: Expression,
        starts: Array | None = None,
    ) -> None:
        self.function, self.args, self.origin, self.starts = function, args, origin, starts
        self.depth: int = 1
        for arg in args:
            for source in arg.terms:
                if type(source) is Call and source.depth >= self.depth:
                    self.depth = source.depth + 1
        if starts is not None:
            self.size = len(starts)
        elif isinstance(function, OfPair):
            self.size = function.size
        else:
            self.size = 1 if isinstance(function, OfArray) else args[0].size

    def value(self, *args: Array) -> Array:
        return evaluate(self.function, args, self.starts)


Source: TypeAlias = Variable | Call


class Affine:
    """offset + the sum of terms[source] @ source."""

    __slots__ = ("offset", "size", "terms")

    def __init__(self, terms: dict[Source, LinearMap], offset: PerEntry, size: int) -> None:
        self.terms, self.offset, self.size = terms, offset, size

    @staticmethod
    def of(source: Source) -> "Affine":
        return Affine({source: Selection(source.size)}, 0.0, source.size)

    @property
    def has_offset(self) -> bool:
        return self.offset != 0 if isinstance(self.offset, float) else bool(self.offset.any())

    @property
    def calls(self) -> list[Call]:
        return [source for source in self.terms if type(source) is Call]

    def mapped(self, linear: LinearMap) -> "Affine":
        terms = {source: algebra.compose(linear, inner) for source, inner in self.terms.items()}
        if len(terms) > _MANY_CALLS:
            terms = {s: m for s, m in terms.items() if type(m) is not Entries or len(m.values)}
        offset = self.offset
        if isinstance(offset, float) and offset == 0:
            return Affine(terms, 0.0, linear.shape[0])
        if type(linear) is Selection:
            offset = linear.scale * (offset if linear.index is None else pick(offset, linear.index))
        else:
            offset = linear.apply(spread(offset, self.size))
        return Affine(terms, offset, linear.shape[0])

    def scaled(self, scale: PerEntry) -> "Affine":
        return self.mapped(Selection(self.size, None, scale))

    def shifted(self, offset: PerEntry) -> "Affine":
        return Affine(self.terms, self.offset + offset, self.size)

    def take(self, index: Array | None) -> "Affine":
        return self if index is None else self.mapped(Selection(self.size, index))


def call(function: Function, origin: Expression, *args: Affine) -> Affine:
    return Affine.of(Call(function, args, origin))


class Wrapped(NamedTuple):
    """scale * function(inner) + offset."""

    function: Function
    inner: Affine
    scale: PerEntry
    offset: PerEntry


def unwrap(a: Affine) -> Wrapped | None:
    """The form as one elementwise function, scaled and shifted, if it is that."""
    if len(a.terms) != 1:
        return None
    ((source, linear),) = a.terms.items()
    if (
        type(source) is Call
        and type(linear) is Selection
        and isinstance(source.function, Elementwise)
    ):
        return Wrapped(source.function, source.args[0].take(linear.index), linear.scale, a.offset)
    return None


def bundled(form: Affine, origin: Expression) -> Affine:
    """The form as a single call, if it is the growing state of a nonlinear recurrence.

    Otherwise each step would carry a term for every step before it.
    """
    if len(form.terms) > _MANY_CALLS and sum(c.depth > _SHALLOW for c in form.calls) > _MANY_CALLS:
        return call(Identity(), origin, form)
    return form


def weights_of(linear: LinearMap) -> Array:
    """The one row of a map."""
    if type(linear) is Dense:
        return np.ascontiguousarray(linear.matrix()[0])
    return linear.adjoint(np.ones(1))


def common_weight(linear: LinearMap) -> float | None:
    """The one number in a row that was never written out, if the map is such a row."""
    return float(linear.array[0, 0]) if algebra.is_uniform(linear) else None


def combine(parts: Iterable[tuple[float, Affine]], size: int) -> Affine:
    """The sum of coefficient * part, in time linear in the number of parts."""
    maps: dict[Source, list[LinearMap]] = defaultdict(list)
    offset: PerEntry = 0.0
    for coefficient, part in parts:
        if not isinstance(part.offset, float) or part.offset != 0:
            offset = offset + coefficient * part.offset
        for source, linear in part.terms.items():
            maps[source].append(linear if coefficient == 1 else algebra.scaled(coefficient, linear))
    if len(maps) > _MANY_CALLS:
        placed = {source: [(0, linear) for linear in listed] for source, listed in maps.items()}
        return Affine(_assembled(placed, size), offset, size)
    return Affine({source: algebra.add(listed) for source, listed in maps.items()}, offset, size)


def concatenate(parts: list[Affine]) -> Affine:
    if len(parts) == 1:
        return parts[0]
    placed: dict[Source, list[tuple[int, LinearMap]]] = defaultdict(list)
    size = 0
    for part in parts:
        for source, linear in part.terms.items():
            placed[source].append((size, linear))
        size += part.size
    terms = _assembled(placed, size)
    offset = np.concatenate([spread(part.offset, part.size) for part in parts])
    return Affine(terms, offset if offset.any() else 0.0, size)


def _assembled(
    placed: dict[Source, list[tuple[int, LinearMap]]], size: int
) -> dict[Source, LinearMap]:
    """One map for each source, from pieces that each begin at a row.

    A model written in a loop makes one call for each turn. Stacking them gives what the vectorised
    spelling would have given.
    """
    # Calls of one depth cannot contain each other, so stacking them repeats nothing.
    alike: dict[tuple[Function, int], list[Call]] = defaultdict(list)
    for source in placed:
        if (
            type(source) is Call
            and source.depth <= _SHALLOW
            and not isinstance(source.function, OfArray | OfPair)
        ):
            alike[source.function, source.depth].append(source)
    terms: dict[Source, LinearMap] = {}
    for calls in alike.values():
        # A sum of long vectors, such as a spectrum's peaks, is one entrywise formula as it stands.
        is_long = size >= max(_LONG, len(calls)) and all(each.size == size for each in calls)
        if len(calls) > _MANY_CALLS and not is_long:
            blocks, column = [], 0
            for each in calls:
                blocks += [(row, column, linear) for row, linear in placed.pop(each)]
                column += each.size
            terms[stack(calls)] = assemble(blocks, (size, column)).simplified()
    for source, pieces in placed.items():
        if all(linear.shape[0] == size for _, linear in pieces):
            terms[source] = algebra.add([linear for _, linear in pieces])
        else:
            blocks = [(row, 0, linear) for row, linear in pieces]
            terms[source] = assemble(blocks, (size, source.size)).simplified()
    return terms


def stack(calls: list[Call]) -> Call:
    """One call whose value is those of `calls`, which share a function, end to end."""
    first = calls[0]
    args = tuple(concatenate([each.args[i] for each in calls]) for i in range(len(first.args)))
    starts = None
    if first.starts is not None:
        shifts = np.cumsum([0] + [each.args[0].size for each in calls])
        starts = np.concatenate(
            [np.asarray(c.starts) + by for c, by in zip(calls, shifts, strict=False)]
        )
    return Call(first.function, args, first.origin, starts)


def ratio(a: Affine, b: Affine) -> PerEntry | None:
    """The w with a = w * b, entry by entry, if the two are visibly built so."""
    if a is b:
        return 1.0
    if len(a.terms) != len(b.terms) or not a.terms:
        return None
    pairs = []
    unshared = (source for source in b.terms if source not in a.terms)
    for source, linear in a.terms.items():
        twin = source if source in b.terms else next(unshared)
        if source not in b.terms and not _same_call(source, twin):
            return None
        if (matched := _coefficients(linear, b.terms[twin])) is None:
            return None
        pairs += matched
    pairs.append((spread(a.offset, a.size), spread(b.offset, a.size)))
    top, bottom = (np.concatenate(side).reshape(-1, a.size) for side in zip(*pairs, strict=True))
    first = (bottom != 0).argmax(axis=0), np.arange(a.size)
    w = top[first] / np.where(bottom[first] == 0, np.inf, bottom[first])
    return compact(w) if (abs(top - w * bottom) <= 1e-15 * abs(top)).all() else None


def _coefficients(left: LinearMap, right: LinearMap) -> list[tuple[Array, Array]] | None:
    """Each map's row scales on the parts that they share, if they share them all."""
    size = left.shape[0]
    if size == 1:
        return [(weights_of(left), weights_of(right))]
    if isinstance(left, Entries) and isinstance(right, Entries):  # They hold their own signs.
        negated = right.rows, right.columns, -right.values
        if algebra.same((left.rows, left.columns, left.values), negated):
            return [(-np.ones(size), np.ones(size))]
    pairs, others = [], algebra.parts_of(right)
    for scale, core in algebra.parts_of(left):
        match = next((i for i, other in enumerate(others) if algebra.same(core, other[1])), None)
        if match is None:
            return None
        pairs.append((spread(scale, size), spread(others.pop(match)[0], size)))
    return None if others else pairs


def same(a: Affine, b: Affine) -> bool:
    w = ratio(a, b) if a.size == b.size else None
    return isinstance(w, float) and w == 1


def _same_call(a: Source, b: Source) -> bool:
    if not (type(a) is Call and type(b) is Call and a.depth == b.depth <= _SHALLOW):
        return False
    alike = a.function == b.function and algebra.same(a.starts, b.starts)
    return alike and all(map(same, a.args, b.args))


def calls_under(forms: Sequence[Affine], known: Container[Call] = ()) -> list[Call]:
    """The calls in `forms` that are not `known`, each after those in its arguments."""
    pending = [(each, False) for form in reversed(forms) for each in reversed(form.calls)]
    ordered: dict[Call, None] = {}
    while pending:
        each, ready = pending.pop()
        if ready:
            ordered[each] = None
        elif each not in ordered and each not in known:
            pending.append((each, True))
            pending += [(inner, False) for arg in each.args for inner in arg.calls]
    return list(ordered)
