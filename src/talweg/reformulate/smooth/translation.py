"""From normal forms to the graph that is differentiated.

Indexing and short sums are pushed inside the calls, so that as much as possible is one entrywise
formula of the variables. The methods are generators that yield the generators whose results they
need, and `_finished` drives them: recurrences are too deep for recursion.
"""

from collections import defaultdict
from collections.abc import Generator, Hashable
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from talweg.arrays import Array, PerEntry, compact
from talweg.derivatives.graph import (
    Applied,
    Combined,
    Held,
    Intermediate,
    Multiplied,
    Node,
    Port,
    Quadratic,
    Rows,
    Spectral,
    Stored,
)
from talweg.functions.base import Elementwise, Entrywise, Reduction
from talweg.functions.elementary import Identity, Log, LogAddExp, Power, Root, SquareOver, Times
from talweg.functions.losses import Exp, Square
from talweg.functions.piecewise import Abs, Max, Maximum
from talweg.functions.products import MatrixProduct
from talweg.functions.reductions import Norm, segment_lengths
from talweg.functions.spectral import OfMatrix
from talweg.linear import algebra
from talweg.linear.maps import Entries, LinearMap, Selection
from talweg.linear.matrices import Dense, as_matrix
from talweg.reformulate.affine import Affine, Call, calls_under, weights_of
from talweg.reformulate.quadratic import QuadraticForm
from talweg.reformulate.smooth.strands import Strand, restricted, strands

T = TypeVar("T")
Work = Generator[Any, Any, T]
Terms = list[tuple[PerEntry, Node]]

#: Sums and segments of up to this many entries are written out, entry by entry.
_SHORT = 8
#: Over many variables, sums may be as long as the first number, given the second for each entry.
_MOST_STRANDS, _LONG_STRAND = 64, 16
#: Up to this many strands of a variable are ports of their own, which other terms can share.
_FEW_STRANDS = 3
#: Indexing is pushed into calls nested no deeper than this: stencils would multiply without end.
_SHALLOW = 8
#: The Hessian of a function of more ports than this takes too many steps; its argument is stored.
_MOST_PORTS = 24
_LONG_FORM = 300


def _finished(work: Work[T]) -> T:
    pending: list[Work[Any]] = [work]
    answer: Any = None
    while pending:
        try:
            pending.append(pending[-1].send(answer))
            answer = None
        except StopIteration as done:
            pending.pop()
            answer = done.value
    return answer


def _key(index: Array | None) -> Hashable:
    return None if index is None else index.tobytes()


def _row(weights: Array) -> Dense:
    return Dense(weights[None])


def _multiplied_out(linear: LinearMap) -> LinearMap:
    """y @ X @ w as one row, so that it does not read a tall X at every point."""
    if linear.shape[0] > 1:
        return linear
    factors = algebra.factors_of(linear)
    is_tall = any(type(each) is Dense and each.shape[0] > _LONG_FORM for each in factors)
    return _row(weights_of(linear)) if is_tall else linear


class Translation:
    def __init__(self) -> None:
        self.intermediates: list[Intermediate] = []
        self._known: dict[Hashable, Any] = {}

    def rows(self, form: Affine) -> Rows:
        return _finished(self._rows(form))

    def _keep(self, intermediate: T) -> T:
        assert isinstance(intermediate, Intermediate)
        self.intermediates.append(intermediate)
        return intermediate

    def _rows(self, form: Affine) -> Work[Rows]:
        rows = Rows(form.size)
        inline: Terms = []
        summed: dict[int, Terms] = defaultdict(list)
        variables = []
        for source, linear in form.terms.items():
            if type(source) is Call and _is_expanded(source):
                ((source, linear),) = _expanded(source).mapped(linear).terms.items()
            if type(source) is not Call:
                variables.append((source, linear))
            elif form.size == 1 < source.size:
                weights = weights_of(linear)
                # Entries without weight may be undefined, as under numpy.where.
                used = None if weights.all() or not _can_index(source) else weights.nonzero()[0]
                if len(weights := weights if used is None else weights[used]):
                    node = yield self._call(source, used)
                    scale = compact(weights) if node.size > 1 else float(weights.sum())
                    (summed[node.size] if node.size > 1 else inline).append((scale, node))
            elif (terms := (yield self._inlined(source, linear))) is not None:
                inline += terms
            else:
                linear, used = restricted(linear) if _can_index(source) else (linear, None)
                rows.exits.append(_exit(linear, (yield self._call(source, used))))
        rows.exits += [(_row(np.ones(size)), _sum(terms)) for size, terms in summed.items()]
        for source, linear in variables:
            # Parameters that every row shares are columns of the Jacobian, like those in formulas.
            split = strands(linear, _SHORT) if inline and form.size > 1 else None
            if split and all(_is_single(source, strand) for strand in split):
                inline += [(each.scale, self._entries(source, each.positions)) for each in split]
            else:
                rows.linear.append((_multiplied_out(linear), source))
        if inline:
            rows.exits.append(_exit(Selection(form.size), _sum(inline, form.offset)))
        else:
            rows.offset = form.offset
        return rows

    def _inlined(self, call: Call, linear: LinearMap) -> Work[Terms | None]:
        split = strands(linear, max(_SHORT, min(linear.shape[0] // _LONG_STRAND, _MOST_STRANDS)))
        if split is None or not (_can_index(call) or all(s.positions is None for s in split)):
            return None
        if len(split) > _SHORT and not _reads_many_variables(call):
            return None
        terms = []
        for scale, index in split:
            terms.append((scale, (yield self._call(call, index))))
        return terms

    def _node(self, form: Affine) -> Work[Node]:
        terms: Terms = []
        mixed: dict[Any, LinearMap] = {}
        for source, linear in form.terms.items():
            if type(source) is not Call:
                terms += self._read(source, linear)
            elif (inlined := (yield self._inlined(source, linear))) is not None:
                terms += inlined
            elif linear.shape[0] > source.size:
                terms += self._read((yield self._stored(source)), linear)
            else:
                mixed[source] = linear
        if mixed:
            stored = self._keep(Stored((yield self._rows(Affine(mixed, 0.0, form.size)))))
            terms.append((1.0, self._entries(stored, None)))
        return _sum(terms, form.offset)

    def _stored(self, call: Call) -> Work[Stored]:
        return self._store((yield self._call(call, None)), call.size)

    def _store(self, node: Node, size: int) -> Stored:
        if (node, size) not in self._known:
            rows = Rows(size, exits=[_exit(Selection(size), node)])
            self._known[node, size] = self._keep(Stored(rows))
        return self._known[node, size]

    def _read(self, source: Any, linear: LinearMap) -> Terms:
        """A linear map of a variable or an intermediate, as ports."""
        split = strands(linear, 4 * _SHORT)
        if split is not None and len(split) <= _SHORT:
            if len(split) <= _FEW_STRANDS or all(_is_single(source, each) for each in split):
                return [(each.scale, self._entries(source, each.positions)) for each in split]
        elif (
            split
            and type(linear) is Entries
            and linear.shape[0] > 1
            and all(_is_single(source, each) for each in split)
        ):
            # Stacking has written a design matrix out as entries.
            design = np.stack([np.broadcast_to(s.scale, linear.shape[0]) for s in split], axis=1)
            index = np.array([0 if each.positions is None else each.positions[0] for each in split])
            return [(1.0, Port(source, Selection(source.size, index), Dense(design)))]
        terms: Terms = []
        for scale, core in algebra.parts_of(linear):
            scale = scale if isinstance(scale, float) else compact(scale)
            if type(core) is Selection:
                terms += [(scale, node) for _, node in self._read(source, core)]
            else:
                terms.append((scale, self._port(source, core)))
        return terms

    def _port(self, source: Any, linear: LinearMap) -> Port:
        first, *rest = algebra.factors_of(linear)
        if type(first) is Selection and rest and type(rest[0]) is Dense:  # Some rows of a design.
            linear = algebra.compose(first, algebra.chain(tuple(rest)))
            first, *rest = algebra.factors_of(linear)
        ports = self._known.setdefault((source, linear.shape, type(first)), [])
        for other, port in ports[-_SHORT:]:
            if algebra.same(other, linear):
                return port
        if type(first) is Dense and first.shape[0] > 1:
            inner = algebra.chain(tuple(rest)) if rest else Selection(source.size)
            ports.append((linear, Port(source, inner, first)))
        else:
            ports.append((linear, Port(source, linear)))
        return ports[-1][1]

    def _entries(self, source: Any, index: Array | None) -> Port:
        key = source, _key(index)
        if key not in self._known:
            if source.size == 1 or (index is not None and len(index) == 1):
                self._known[key] = Port(source, None, index=0 if index is None else int(index[0]))
            else:
                self._known[key] = Port(source, Selection(source.size, index))
        return self._known[key]

    def _apply(self, function: Elementwise | Entrywise, *args: Node) -> Node:
        if type(function) is SquareOver:  # The denominator is often one number.
            return self._apply(
                Times(), self._apply(Square(), args[0]), self._apply(Power(-1.0), args[1])
            )
        args = tuple(
            self._entries(self._store(arg, arg.size), None) if len(arg.ports) > _MOST_PORTS else arg
            for arg in args
        )
        return args[0] if type(function) is Identity else Applied(function, *args)

    def _call(self, call: Call, index: Array | None) -> Work[Node]:
        """call[index]."""
        key = call, _key(index)
        if key not in self._known:
            function, args = call.function, []
            if isinstance(function, Elementwise | Entrywise):
                for arg in call.args:
                    args.append((yield self._node(arg.take(index))))
                self._known[key] = self._apply(function, *args)
            elif isinstance(function, Reduction):
                self._known[key] = yield self._reduction(call, index)
            else:
                self._known[key] = yield self._of_array(call)
        return self._known[key]

    def _reduction(self, call: Call, index: Array | None) -> Work[Node]:
        function, argument, starts = call.function, call.args[0], call.starts
        assert starts is not None
        order = function.order if isinstance(function, Norm) else 0.0
        if length := _short_length(call):
            parts = []
            for offset in range(length):
                rows = (starts if index is None else starts[index]) + offset
                parts.append((yield self._node(argument.take(rows))))
            if order:
                total = _sum([(1.0, self._power(part, order)) for part in parts])
                return self._apply(Root(1 / order), total)
            return reduce(
                partial(self._apply, Maximum() if type(function) is Max else LogAddExp()), parts
            )
        owners = np.arange(call.size).repeat(segment_lengths(starts, argument.size))

        def totals(node: Node) -> Port:
            ones = np.ones(len(owners))
            sums = Entries(owners, np.arange(len(owners)), ones, (call.size, len(owners)))
            rows = Rows(call.size, exits=[_exit(_row(ones) if call.size == 1 else sums, node)])
            return self._entries(self._keep(Stored(rows)), None)

        if order:
            return self._apply(
                Root(1 / order), totals(self._power((yield self._node(argument)), order))
            )
        stored = self._keep(Stored((yield self._rows(argument))))
        u = self._entries(stored, None)
        if type(function) is Max:
            shares = self._keep(Held(partial(_leaders, starts, owners), stored, len(owners), "max"))
            return totals(Applied(Times(), u, self._entries(shares, None)))
        largest = partial(np.maximum.reduceat, indices=starts, axis=-1)
        shift = self._keep(Held(largest, stored, call.size))
        shifted = _sum([(1.0, u), (-1.0, self._entries(shift, owners if call.size > 1 else None))])
        logarithm = Applied(Log(), totals(Applied(Exp(), shifted)))
        return _sum([(1.0, logarithm), (1.0, self._entries(shift, None))])

    def _power(self, node: Node, order: float) -> Node:
        if order == 2:
            return self._apply(Square(), node)
        return self._apply(Power(order), self._apply(Abs(), node))

    def _of_array(self, call: Call) -> Work[Node]:
        function, argument = call.function, call.args[0]
        if isinstance(function, OfMatrix):
            stored = self._keep(Stored((yield self._rows(argument))))
            return self._entries(self._keep(Spectral(function, stored)), None)
        if isinstance(function, MatrixProduct):
            left = self._keep(Stored((yield self._rows(argument))))
            right = self._keep(Stored((yield self._rows(call.args[1]))))
            return self._entries(self._keep(Multiplied(function, left, right)), None)
        if isinstance(function, QuadraticForm) and not _is_expanded(call):
            stored = self._keep(Stored((yield self._rows(argument))))
            return self._entries(self._keep(Quadratic(function.matrix, stored)), None)
        rows = yield self._rows(_expanded(call))
        return self._entries(self._keep(Stored(rows)), None)


def _is_expanded(call: Call) -> bool:
    """Quadratic forms are, except large dense ones of an argument that needs a layer anyway."""
    if not isinstance(call.function, QuadraticForm):
        return False
    matrix = call.function.matrix
    return not (call.depth > 1 and isinstance(matrix, np.ndarray) and len(matrix) > _LONG_FORM)


def _expanded(call: Call) -> Affine:
    """A quadratic form as the sum of u * (matrix @ u)."""
    assert isinstance(call.function, QuadraticForm)
    u = call.args[0]
    products = Call(Times(), (u, u.mapped(as_matrix(call.function.matrix))), call.origin)
    return Affine({products: _row(np.ones(u.size))}, 0.0, 1)


def _leaders(starts: Array, owners: Array, u: Array) -> Array:
    """Equal shares for the entries that set each segment's maximum."""
    leads = 1.0 * (u == np.maximum.reduceat(u, starts, axis=-1)[..., owners])
    return leads / np.add.reduceat(leads, starts, axis=-1)[..., owners]


def _short_length(call: Call) -> int:
    """The length of a reduction's segments, if they are all equally short; else zero."""
    length, extra = divmod(call.args[0].size, call.size)
    if call.starts is None or extra or length > _SHORT:
        return 0
    return length if (call.starts == length * np.arange(call.size)).all() else 0


def _can_index(call: Call) -> bool:
    entrywise = isinstance(call.function, Elementwise | Entrywise)
    return call.depth <= _SHALLOW and (entrywise or _short_length(call) > 0)


def _reads_many_variables(call: Call) -> bool:
    """Then each is a port as long as the whole call, and the Hessian pairs them all."""
    forms = (arg for each in calls_under([Affine.of(call)]) for arg in each.args)
    return len({s for form in forms for s in form.terms if type(s) is not Call}) > _SHORT


def _is_single(source: Any, strand: Strand) -> bool:
    return source.size == 1 if strand.positions is None else len(strand.positions) == 1


def _sum(terms: Terms, offset: PerEntry = 0.0) -> Node:
    offset = offset if isinstance(offset, float) else compact(offset)
    if len(terms) == 1 and isinstance(offset, float) and offset == 0:
        scale, node = terms[0]
        if isinstance(scale, float) and scale == 1:
            return node
    return Combined(terms, offset)


def _exit(linear: LinearMap, node: Node) -> tuple[LinearMap, Node]:
    """linear @ node, also where the node has turned out to be one number for every entry."""
    if node.size < linear.shape[1]:
        linear = Selection(
            1, np.zeros(linear.shape[0], np.intp), linear.apply(np.ones(linear.shape[1]))
        )
    return linear, node
