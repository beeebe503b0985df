"""Rewrite a sum that was built in a loop as it would have been written on arrays.

Bringing a term to normal form costs about as much as bringing an array of thousands of them to it.
Like terms differ only in their numbers, and in which entries and variables they read.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from talweg.arrays import compact
from talweg.expressions import shaping
from talweg.expressions.expression import VARIABLE, Expression
from talweg.expressions.leaves import Constant, Symbol
from talweg.expressions.nodes import Apply, Combination, Concatenation, Mapped, MatMul, written
from talweg.linear.maps import Selection
from talweg.reformulate.surgery import with_parts

#: Fewer terms than this are left as they are, so that messages quote them as they were written.
_MANY_TERMS = 200
#: Terms that nest deeper than this, or keep falling into further kinds, come from a recurrence.
_DEEPEST, _MOST_TRIES = 40, 8


class _Unlike(Exception):
    """Some terms cannot be rolled together. Those with equal `kinds` perhaps can."""

    def __init__(self, kinds: Sequence[Hashable] = ()) -> None:
        self.kinds = kinds


def rolled(node: Expression, levels: int = 4) -> Expression:
    """The same value. Long sums and lists of numbers are sought a few `levels` down from it."""
    if type(node) is Combination and not node.shape:
        weights, terms = _summands(node)
        if len(terms) >= _MANY_TERMS:
            return _rolled_sum(node, weights, terms)
    elif type(node) is Concatenation and len(node.args) >= _MANY_TERMS:
        return _rolled_list(node)
    parts = {}
    for arg in node.args if levels else ():
        if arg.args and (twin := rolled(arg, levels - 1)) is not arg:
            parts[id(arg)] = twin
    return with_parts(node, parts) if parts else node


def _rolled_sum(total: Expression, weights: list[float], terms: list[Expression]) -> Expression:
    arrays, singles = _families(terms)
    if not arrays:
        return total
    sums = [shaping.sum(_times([weights[i] for i in members], each)) for members, each in arrays]
    coefficients = (1.0,) * len(sums) + tuple(weights[i] for i in singles)
    parts = (*sums, *(terms[i] for i in singles))
    return written(Combination((), parts, coefficients, ""), "{}", total)


def _rolled_list(entries: Expression) -> Expression:
    arrays, singles = _families(entries.args) if entries.size == len(entries.args) else ([], [])
    if not arrays:
        return entries
    joined = Concatenation((*(each for _, each in arrays), *(entries.args[i] for i in singles)))
    order = np.concatenate([*(members for members, _ in arrays), singles])
    return written(shaping.rearranged(joined, order.argsort(), ""), "{}", entries)


def _families(terms: Sequence[Expression]) -> tuple[list[tuple[list[int], Expression]], list[int]]:
    """Vectors of like terms, each with its terms' positions; and the positions of the rest."""
    arrays, singles, roller = [], [], _Roller()
    pending, allowance = [list(range(len(terms)))], _MOST_TRIES * len(terms)
    while pending:
        members = pending.pop()
        by_kind = defaultdict(list)
        if _MANY_TERMS <= len(members) <= allowance:
            allowance -= len(members)
            try:
                array = roller.array([terms[i] for i in members])
                arrays.append((members, array if array.shape else array + np.zeros(len(members))))
                continue
            except _Unlike as unlike:
                for member, kind in zip(members, unlike.kinds, strict=False):
                    by_kind[kind].append(member)
        pending += reversed(by_kind.values())
        singles += [] if by_kind else members
    return arrays, singles


def _summands(total: Expression) -> tuple[list[float], list[Expression]]:
    """Weights and terms. A sum that is used twice is opened only once, or they could multiply."""
    weights, terms, opened, pending, factors = [], [], set(), [total], [1.0]
    while pending:
        weight, node = factors.pop(), pending.pop()
        if type(node) is Combination and node.flags & VARIABLE and id(node) not in opened:
            opened.add(id(node))
            pending += node.args
            factors += [weight * coefficient for coefficient in node.coefficients]
        else:
            weights.append(weight)
            terms.append(node)
    return weights[::-1], terms[::-1]


def _times(factors: Sequence[float], array: Expression) -> Expression:
    scale = compact(np.array(factors))
    return array if isinstance(scale, float) and scale == 1 else array * scale


class _Roller:
    """It makes no object for each term, which would set the collector sweeping the whole graph."""

    def __init__(self) -> None:
        #: By the ids of the nodes, so that what the terms share stays shared, as in `r * r`.
        self.known: dict[tuple[int, ...], Expression] = {}

    def array(self, nodes: Sequence[Any], depth: int = 0) -> Expression:
        """A vector with an entry for each of these numbers; or the number, if they are all one."""
        key = tuple(map(id, nodes))
        if key not in self.known:
            if key.count(key[0]) == len(key) and not nodes[0].shape:
                return nodes[0]
            _require_equal([type(node) for node in nodes])
            _require_equal([node.shape for node in nodes])
            if nodes[0].shape or depth > _DEEPEST:
                raise _Unlike
            self.known[key] = self._joined(nodes, depth + 1)
        return self.known[key]

    def _joined(self, nodes: Sequence[Any], depth: int) -> Expression:
        first, kind = nodes[0], type(nodes[0])
        if kind is Constant:
            return _constant(nodes)
        if isinstance(first, Symbol):
            return Concatenation(tuple(nodes))
        if kind is Mapped:
            return _entries(nodes)
        if kind is MatMul:
            return _products(nodes)
        if kind not in (Combination, Apply):
            raise _Unlike
        _require_equal([len(node.args) for node in nodes])
        columns = [[node.args[i] for node in nodes] for i in range(len(first.args))]
        if kind is Combination:
            factors = [[node.coefficients[i] for node in nodes] for i in range(len(columns))]
            arrays = [self.array(column, depth) for column in columns]
            return sum(map(_times, factors, arrays))  # type: ignore[return-value]
        _require_equal([_function_of(node) for node in nodes])
        if first.starts is not None:
            raise _Unlike
        for column in columns[first.arity :]:
            _require_equal([float(n.value) if type(n) is Constant else id(n) for n in column])
        operands = tuple(self.array(column, depth) for column in columns[: first.arity])
        shape = max(operand.shape for operand in operands)
        # In a message, the first term stands for them all.
        return written(
            Apply(shape, first.make, operands, "", first.args[first.arity :]), "{}", first
        )


def _function_of(node: Apply) -> Hashable:
    make = node.make
    if type(make) is partial and not make.keywords:
        return id(make.func), *map(id, make.args)
    return id(make)


def _require_equal(kinds: list[Any]) -> None:
    if kinds.count(kinds[0]) < len(kinds):
        raise _Unlike(kinds)


def _constant(nodes: Sequence[Constant]) -> Constant:
    """Equal numbers stay one number, as the 1 in log(1 + exp(u)) would have been written."""
    if any(node.flags or type(node.value) is not np.ndarray for node in nodes):
        raise _Unlike  # The user may yet change what is borrowed.
    values = np.array([node.value for node in nodes])
    constant = Constant(values if values.ndim > 1 else compact(values), nodes[0].role)
    constant.flags = 0  # Nobody else holds it.
    return constant


def _entries(nodes: Sequence[Any]) -> Expression:
    """Entries of one array."""
    maps = [node.linear for node in nodes]
    _require_equal([type(each) for each in maps])
    _require_equal([id(node.args[0]) for node in nodes])
    if type(maps[0]) is not Selection or any(m.index is None or m.scale != 1 for m in maps):
        raise _Unlike
    positions = np.concatenate([each.index for each in maps])
    if not np.ptp(positions):
        return nodes[0]
    return shaping.rearranged(nodes[0].args[0], positions, "{}[...]")


def _products(nodes: Sequence[Any]) -> Expression:
    """Rows of data, each times the same vector."""
    _require_equal([type(node.args[0]) is Constant for node in nodes])
    side = int(type(nodes[0].args[0]) is not Constant)
    rows, vector = [node.args[side] for node in nodes], nodes[0].args[1 - side]
    _require_equal([type(row) for row in rows])
    _require_equal([id(node.args[1 - side]) for node in nodes])
    if type(rows[0]) is not Constant:
        raise _Unlike
    return MatMul((len(nodes),), _constant(rows), vector)
