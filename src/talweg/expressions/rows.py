"""The part of a graph that works row by row on data held in blocks.

A node is *long* if it has a row for each row of such data. A node that is not, but has a long
argument, is a *total*. A `RowFormula` is a total or a long node with its data taken out, so that it
can travel to each block and be written again over that block's rows.
"""

import copy
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from talweg.arrays import Array, Shape
from talweg.errors import UnsupportedModelError
from talweg.expressions import data
from talweg.expressions.expression import Expression, in_order
from talweg.expressions.leaves import Constant, Variable
from talweg.expressions.nodes import Apply, Combination, Mapped, MatMul
from talweg.linear.maps import Selection
from talweg.linear.matrices import Dense
from talweg.linear.row_blocks import RowBlocks
from talweg.linear.sweeps import Sweeper


class NotByRows(UnsupportedModelError):
    """A graph cannot be worked out a block at a time. The message is the reason, as a clause."""


def row_blocks(
    readers: Sequence[Any],
    lengths: Sequence[int],
    shapes: Sequence[Shape],
    *,
    names: Sequence[str] | None = None,
) -> tuple[Expression, ...]:
    """Data too large for memory, as expressions: one for each array that a reader returns.

    `readers[i]()` returns a tuple of dense or sparse arrays of `lengths[i]` rows, and is called
    once in each pass. `shapes` has `(columns,)` for each matrix and `()` for each vector. Messages
    call the blocks by their `names`.
    """
    held = RowBlocks.from_readers(readers, lengths, shapes, names)
    return tuple(Constant(each, f"Array {i} of the readers") for i, each in enumerate(held))


def is_held(node: Expression) -> bool:
    return type(node) is Constant and isinstance(node.value, RowBlocks)


class PerRow(Expression):
    """A reduction of each row of a long matrix, which `build` writes once a block is at hand."""

    __slots__ = ("build",)

    def __init__(
        self, build: Callable[[Expression], Expression], x: Expression, keepdims: bool, name: str
    ) -> None:
        super().__init__((len(x), 1)[: 1 + keepdims], (x,), name + "({}, axis=1)")
        self.build = build

    @staticmethod
    def applies(x: Expression, axis: Any) -> bool:
        if not (x.in_blocks and x.ndim == 2 and axis in (1, -1)):
            return False
        with suppress(NotByRows):
            return id(x) in RowGraph([x]).long
        return False


class RowGraph:
    """`extra` tells which arrays, besides `RowBlocks`, are to be read by blocks."""

    def __init__(self, roots: list[Expression], extra: Callable[[Any], bool] | None = None) -> None:
        self.order = in_order(roots)
        constants = [node for node in self.order if type(node) is Constant]
        held = [n for n in constants if is_held(n) or (extra is not None and extra(n.value))]
        # Beside a matrix in blocks, a short vector such as its columns' scales is not row data.
        tall = [node.shape for node in held if node.ndim == 2 and len(node) > 1]
        counts, widest = {rows for rows, _ in tall}, max((width for _, width in tall), default=0)
        self.long = {id(node) for node in held if len(node) in counts or node.size > widest}
        self.totals: list[Expression] = []
        for node in self.order:
            places = [i for i, arg in enumerate(node.args) if id(arg) in self.long]
            if not places:
                continue
            if _is_total(node):
                self.totals.append(node)
            elif set(places) <= set(_row_places(node)):
                self.long.add(id(node))
            else:
                cause = f"`{node}`" if str(node) else "a reduction"
                raise NotByRows(f"{cause} mixes the rows of `{node.args[places[0]]}`")

    def known(
        self,
        values: Mapping[int, Array],
        sweeper: Callable[..., Sweeper],
        skip: int = 0,
        settled: Mapping[int, Any] | None = None,
    ) -> dict[int, Any]:
        """By id, the value of every node that is not long and has none of the flags to `skip`."""
        known = dict(settled or {})
        totals = set(map(id, self.totals))
        for node in self.order:
            if id(node) in self.long or id(node) in known or node.flags & skip:
                continue
            if id(node) in totals:
                columns = Columns()
                task = partial(_value, RowFormula(node, known, columns))
                rows = sweeper(columns.arrays, roles=columns.roles)
                known[id(node)] = rows.reduce(task, _combiner(node, known))
            elif is_held(node):
                known[id(node)] = Sweeper([node.compute()], roles=[f"`{node}`"]).collect(_rows)
            else:
                known[id(node)] = node.lookup(values, *[known[id(arg)] for arg in node.args])
        return known


def evaluate(root: Expression, values: Mapping[int, Array]) -> Any:
    """As `Expression.evaluate`. A long value of Dask arrays is one too, and not yet computed."""
    try:
        graph = RowGraph([root])
        known = graph.known(values, Sweeper)
        if id(root) in known:
            return known[id(root)]
        columns = Columns()
        task = partial(_value, RowFormula(root, known, columns))
    except NotByRows as reason:
        raise UnsupportedModelError(
            f"`{root}` cannot be evaluated by blocks, because {reason}. Evaluate its parts, such "
            "as result[A @ x], and work on those."
        ) from None
    rows = Sweeper(columns.arrays, roles=columns.roles, allows_nan=True)
    return rows.lazily(task, root.shape[1:]) if rows.graphs else rows.collect(task)


def _rows(_: int, array: Any) -> Array:
    return data.dense(array)


def _value(formula: "RowFormula", _: int, *arrays: Any) -> Array:
    return data.dense(formula.over(arrays).evaluate({}))


def _combiner(total: Expression, known: Mapping[int, Any]) -> Callable[[Any, Any], Any]:
    """A norm, a maximum or a log-sum-exp of all rows is the same function of the blocks' own."""
    if not isinstance(total, Apply):
        return operator.add
    return partial(_of_pair, total.function([known.get(id(arg)) for arg in total.args]))


def _of_pair(function: Any, left: Array, right: Array) -> Array:
    return function.value(np.append(left, right), np.zeros(1, int)).reshape(left.shape)


def _is_total(node: Expression) -> bool:
    if isinstance(node, Mapped):
        return type(node.linear) is Dense and node.size == 1
    if isinstance(node, Apply):
        return node.starts is not None and node.size == 1
    return isinstance(node, MatMul) and node.args[0].ndim == 1


def _row_places(node: Expression) -> list[int]:
    """Which arguments a long node reads row by row."""
    if isinstance(node, PerRow):
        return [0]
    if isinstance(node, MatMul):
        return [0] if node.args[0].ndim == 2 else []
    if isinstance(node, Mapped):
        linear, (arg,) = node.linear, node.args
        if type(linear) is not Selection or node.size != arg.size or len(node) != len(arg):
            return []
        in_place = linear.index is None or (linear.index == np.arange(node.size)).all()
        return [0] if in_place and np.all(linear.scale == 1) else []
    if isinstance(node, Combination) or (isinstance(node, Apply) and node.starts is None):
        alike = (arg.ndim == node.ndim and arg.shape[:1] == node.shape[:1] for arg in node.args)
        return [i for i, is_alike in enumerate(alike) if is_alike and node.shape]
    return []


class Columns:
    """The arrays that some formulas read, each listed once."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.roles: list[str] = []
        self._places: dict[Any, int] = {}

    def place(self, node: Expression, value: Any) -> int:
        if data.is_operator(value):
            raise NotByRows(f"the rows of `{node}` cannot be read")
        key = _identity(value)
        if key not in self._places:
            self._places[key] = len(self.arrays)
            self.arrays.append(value)
            role = f"{node.role}, {node}," if isinstance(node, Constant) else f"`{node}`"
            self.roles.append(role)
        return self._places[key]


def _identity(value: Any) -> Any:
    """Each `A @ x` in a model wraps `A` anew, but it is to be read once."""
    if isinstance(value, RowBlocks) and value.graphs and value.array is not None:
        return value.array.name
    if isinstance(value, np.ndarray):
        return value.ctypes.data, value.shape, value.strides, value.dtype
    return id(value)


class _Column(Expression):
    """Stands for one of the `Columns`."""

    __slots__ = ("place",)

    def __init__(self, node: Expression, place: int) -> None:
        super().__init__(node.shape, (), _literal(node))
        self.place = place


class RowFormula:
    """`known` has the values of the nodes that are not to be written again, by id."""

    def __init__(self, root: Expression, known: Mapping[int, Any], columns: Columns) -> None:
        order = in_order([root], lambda node: id(node) in known)
        self.is_total = _is_total(root)
        own = range(root.arity if isinstance(root, Apply) else len(root.args))
        by_rows = {id(root): list(own) if self.is_total else _row_places(root)}
        for node in reversed(order):
            for place in by_rows.get(id(node), ()):
                arg = node.args[place]
                if isinstance(arg, Variable):
                    raise NotByRows(f"`{arg}` has an unknown for each row")
                if arg.args and id(arg) not in known:
                    by_rows[id(arg)] = _row_places(arg)
                    if not by_rows[id(arg)]:
                        raise NotByRows(f"`{arg}` cannot be cut into the same rows")

        twins: dict[int, Expression] = {}
        leaves: dict[int, _Column] = {}

        def column(node: Expression) -> Expression:
            value = known[id(node)] if id(node) in known else node.compute()
            place = columns.place(node, value)
            return leaves.setdefault(place, _Column(node, place))

        def twin(node: Expression, is_by_rows: bool) -> Expression:
            if is_by_rows and (id(node) in known or not node.args):
                return column(node)
            is_long = id(node) in by_rows or (type(node) is Constant and id(node) not in known)
            if is_long and not is_by_rows:
                raise NotByRows(f"a sum over the rows of `{node}` is used within another")
            if id(node) in known and id(node) not in twins:
                twins[id(node)] = Constant(known[id(node)], f"`{node}`")
            return twins.get(id(node), node)

        #: The nodes that change with the number of rows, each after its arguments.
        self.steps: list[Expression] = []
        for node in order:
            if node.args and id(node) not in known:
                places = by_rows.get(id(node), ())
                args = tuple(twin(arg, i in places) for i, arg in enumerate(node.args))
                twins[id(node)] = rebuilt = _with(node, args, node.shape)
                rebuilt.notation = _literal(node), ()
                if id(node) in by_rows:
                    self.steps.append(rebuilt)
                    if isinstance(rebuilt, Mapped):  # The map of a sum is as long as the data.
                        rebuilt.linear = _resized(rebuilt.linear, 1)
        self.root = twins[id(root)] if root.args else column(root)
        self.leaves = list(leaves.values())

    def over(self, arrays: Sequence[Any], given: dict[int, Expression] | None = None) -> Expression:
        """The formula on a block of each of the `Columns`. Formulas may share what is `given`."""
        given = {} if given is None else given
        new: dict[int, Expression] = {}
        for leaf in self.leaves:
            if leaf.place not in given:
                given[leaf.place] = Constant.unchecked(arrays[leaf.place])
            new[id(leaf)] = given[leaf.place]
        count = arrays[0].shape[0]
        for node in self.steps:
            args = tuple(new.get(id(arg), arg) for arg in node.args)
            if isinstance(node, PerRow):
                new[id(node)] = node.build(*args)
                continue
            is_total = self.is_total and node is self.root
            new[id(node)] = twin = _with(
                node, args, node.shape if is_total else (count, *node.shape[1:])
            )
            if isinstance(twin, Mapped):
                twin.linear = _resized(twin.linear, args[0].size)
        return new[id(self.root)]


def _resized(linear: Any, size: int) -> Any:
    """The map of a sum or of a reshape, for another number of entries."""
    if isinstance(linear, Selection):
        return Selection(size)
    return Dense(np.full((1, size), linear.array[0, 0]))


def _with(node: Expression, args: tuple[Expression, ...], shape: Shape) -> Expression:
    twin = copy.copy(node)
    Expression.__init__(twin, shape, args, "")
    twin.notation = node.notation[0], ()
    return twin


def _literal(node: Expression) -> str:
    """The node's text as a template, which holds on to no data."""
    return str(node).replace("{", "{{").replace("}", "}}")
