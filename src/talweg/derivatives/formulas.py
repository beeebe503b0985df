"""The chain rule, written onto a tape, for entrywise formulas of one size.

First derivatives go forward, with respect to each port. The Hessian is the sum, over the nonlinear
nodes, of weight * second derivative * the outer product of the arguments' first derivatives, where
the weights come from one sweep backward. On long data that sweep also gives the gradient.
"""

import math
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from talweg.derivatives.graph import Applied, Combined, Node, Port, in_order
from talweg.derivatives.tape import Registers, Routine, Tape
from talweg.functions.base import Elementwise
from talweg.functions.elementary import Divide, Power, Times
from talweg.functions.losses import Exp, Square

_ITEMS = [operator.itemgetter(i) for i in range(21)]
_RECIPROCAL = Power(-1.0)


class Stage(NamedTuple):
    """A routine, and the pair that each of its outputs belongs to."""

    routine: Routine
    pairs: list[tuple[Any, Any]]


class Formulas:
    """The `exits` have one size. Each order of derivative is written when it is first needed."""

    def __init__(self, exits: list[Node]) -> None:
        self.exits, self.nodes = exits, in_order(exits)
        self.size = exits[0].size
        self.ports = [node for node in self.nodes if type(node) is Port]
        self.applied = [node for node in self.nodes if type(node) is Applied]
        self._steep = any(node.function.steep for node in self.applied)
        self._tape = tape = Tape(self.size)
        self.is_long = len(tape.blocks) > 1
        self._value: dict[Node, int] = {}
        for node in self.nodes:
            self._value[node] = self._write_value(node)
        inputs, outputs = ([self._value[each] for each in side] for side in (self.ports, exits))
        self.values = Routine(tape, inputs, outputs)
        tape.gathers = self.is_long
        self._partials: dict[Node, list[int]] = {}
        self._slopes: dict[Node, dict[Port, int]] = {}
        self._stages: dict[object, Stage] = {}
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def new_state(self) -> list[Registers]:
        return [{} for _ in self._tape.blocks]

    def run(
        self, stage: Stage, state: list[Registers], inputs: list[Any], homes: Sequence[Any] = ()
    ) -> list[Any]:
        """`first` or `backward` has to have run on `state` before any later stage."""
        outputs = stage.routine.run(state, inputs, False, homes)
        if self._steep and math.isnan(sum([np.add.reduce(each, None) for each in outputs])):
            # As in (dose / scale)**power at a dose of zero: what cannot move has no derivative.
            return stage.routine.run(state, inputs, True, homes)
        return outputs

    def _stage(self, write: "Callable[[Formulas], Stage]") -> Stage:
        if write not in self._stages:
            with self._lock:
                if write not in self._stages:
                    self._stages[write] = write(self)
        return self._stages[write]

    @property
    def first(self) -> Stage:
        """The derivative for each pair of an exit's number and a port."""
        return self._stage(Formulas._write_first)

    @property
    def backward(self) -> Stage:
        """From weights on the exits, those on the ports; each pair starts with a port."""
        return self._stage(Formulas._write_backward)

    @property
    def second(self) -> Stage:
        """From weights on the exits, the second derivative for each unordered pair of ports."""
        return self._stage(Formulas._write_second)

    @property
    def magnitudes(self) -> Stage:
        """From the ports' magnitudes, the exits': a running bound on rounding error."""
        return self._stage(Formulas._write_magnitudes)

    @property
    def corners(self) -> Stage:
        """The derivatives of the functions that may have a kink; each pair starts with a name."""
        return self._stage(Formulas._write_corners)

    def _write_value(self, node: Node) -> int:
        tape = self._tape
        args = [self._value[each] for each in node.inputs]
        if type(node) is Applied:
            function = node.function
            if type(function) is Times or type(function) is Square:
                return tape.times(args[0], args[-1])
            return tape.call(np.exp if type(function) is Exp else function.value, *args)
        if type(node) is not Combined:
            return tape.register(node.size > 1)
        terms = [(tape.constant(scale), arg) for scale, arg in zip(node.scales, args, strict=True)]
        if not (terms and isinstance(node.offset, float) and node.offset == 0):
            terms.append((tape.one, tape.constant(node.offset)))
        # Single numbers are added up before they are broadcast.
        terms.sort(key=lambda term: tape.wide[term[0]] or tape.wide[term[1]])
        total = None
        for scale, arg in terms:
            total = tape.plus(total, arg, scale)
        assert total is not None
        return total

    def _write_partials(self, node: Node) -> list[int]:
        """The node's derivative with respect to each of its inputs."""
        tape, value = self._tape, self._value[node]
        if type(node) is Combined:
            return [tape.constant(scale) for scale in node.scales]
        assert type(node) is Applied
        function, args = node.function, [self._value[each] for each in node.inputs]
        if type(function) is Times:
            return args[::-1]
        if type(function) is Square:
            return [tape.times(tape.constant(2.0), args[0])]
        if function == _RECIPROCAL:
            return [tape.times(tape.minus_one, tape.times(value, value))]
        if type(function) is Divide:
            inverse = tape.call(_RECIPROCAL.value, args[1])
            return [inverse, tape.times(value, tape.times(tape.minus_one, inverse))]
        if type(function) is Exp:
            return [value]
        if isinstance(function, Elementwise):
            return [tape.call(function.derivative, args[0], value)]
        together = tape.call(function.partials, *args)
        return [self._item(together, i) for i in range(len(args))]

    def _item(self, together: int, position: int) -> int:
        return self._tape.emit(_ITEMS[position], together)

    def _bends(self, node: Applied) -> Iterator[tuple[int, int, int]]:
        """Each second derivative that may be nonzero, after the numbers of its two inputs."""
        tape, function = self._tape, node.function
        args, value = [self._value[each] for each in node.inputs], self._value[node]
        if type(function) is Times:
            yield 1, 0, tape.one
        elif type(function) is Square or type(function) is Exp:
            yield 0, 0, value if type(function) is Exp else tape.constant(2.0)
        elif function == _RECIPROCAL:
            yield 0, 0, tape.times(tape.times(tape.constant(-2.0), value), self._partials[node][0])
        elif type(function) is Divide:
            inverse, slope = self._partials[node]
            yield 1, 0, tape.times(tape.times(tape.minus_one, inverse), inverse)
            yield 1, 1, tape.times(tape.times(tape.constant(-2.0), inverse), slope)
        elif isinstance(function, Elementwise):
            yield 0, 0, tape.emit(function.second_derivative, args[0], value)
        else:
            together = tape.emit(function.second_partials, *args)
            pairs = [(i, j) for i in range(len(args)) for j in range(i + 1)]
            yield from ((i, j, self._item(together, k)) for k, (i, j) in enumerate(pairs))

    def _write_first(self) -> Stage:
        tape = self._tape
        for node in self.nodes:
            slopes = self._slopes[node] = {}
            if type(node) is Port:
                slopes[node] = tape.one
                continue
            self._partials[node] = self._write_partials(node)
            for each, partial in zip(node.inputs, self._partials[node], strict=True):
                for port, slope in self._slopes[each].items():
                    slopes[port] = tape.plus(slopes.get(port), slope, partial)
        pairs = [(i, port) for i, node in enumerate(self.exits) for port in self._slopes[node]]
        outputs = [self._slopes[self.exits[i]][port] for i, port in pairs]
        return Stage(Routine(tape, [], outputs, self.values.kept), pairs)

    def _kept(self) -> frozenset[int]:
        """What later stages find on a state, whichever way first derivatives were taken."""
        kept = self.first.routine.kept
        return self.values.kept | (kept & self._tape.costly) if self.is_long else kept

    def _write_weights(self, to_ports: bool) -> tuple[list[int], dict[Node, int]]:
        """Inputs for weights on the exits, and the weights that they put on the other nodes."""
        tape = self._tape
        inputs = [tape.register(self.size > 1) for _ in self.exits]
        weights = dict(zip(self.exits, inputs, strict=True))
        for node in reversed(self.nodes):
            if type(node) is Port or not node.ports:
                continue
            for each, partial in zip(node.inputs, self._partials[node], strict=True):
                product = tape.summed if each.size < node.size else tape.times
                if each.ports and (to_ports or type(each) is not Port):
                    weights[each] = tape.plus(weights.get(each), product(weights[node], partial))
        return inputs, weights

    def _write_backward(self) -> Stage:
        ports = list(dict.fromkeys(port for _, port in self.first.pairs))
        inputs, weights = self._write_weights(to_ports=True)
        outputs = [weights[port] for port in ports]
        routine = Routine(self._tape, inputs, outputs, self.values.kept, sums=True)
        return Stage(routine, [(port, None) for port in ports])

    def _write_second(self) -> Stage:
        tape, kept = self._tape, self._kept()
        inputs, weights = self._write_weights(to_ports=False)
        hessian: dict[tuple[Port, Port], int] = {}
        for node in reversed(self.nodes):
            if type(node) is Applied and node.ports:
                for i, j, bend in self._bends(node):
                    self._add_outer(hessian, node, i, j, tape.times(weights[node], bend))
        return Stage(Routine(tape, inputs, list(hessian.values()), kept, sums=True), list(hessian))

    def _add_outer(
        self, hessian: dict[tuple[Port, Port], int], node: Node, i: int, j: int, weight: int
    ) -> None:
        tape = self._tape
        for left, left_slope in self._slopes[node.inputs[i]].items():
            weighted = tape.times(weight, left_slope)
            for right, right_slope in self._slopes[node.inputs[j]].items():
                if i == j and right.serial > left.serial:
                    continue
                sums = node.size > 1 and left.size == right.size == 1
                term = (tape.summed if sums else tape.times)(weighted, right_slope)
                if i != j and left is right:
                    term = tape.times(tape.constant(2.0), term)
                pair = (left, right) if left.serial >= right.serial else (right, left)
                hessian[pair] = tape.plus(hessian.get(pair), term)

    def _write_magnitudes(self) -> Stage:
        tape, kept = self._tape, self._kept()
        inputs = [tape.register(port.size > 1) for port in self.ports]
        sizes: dict[Node, int] = dict(zip(self.ports, inputs, strict=True))
        for node in self.nodes:
            if type(node) is not Port:
                own = tape.constant(node.offset) if type(node) is Combined else self._value[node]
                total = tape.size_of(own)
                for each, partial in zip(node.inputs, self._partials[node], strict=True):
                    if each.ports:
                        total = tape.plus(total, sizes[each], tape.size_of(partial))
                sizes[node] = total
        return Stage(Routine(tape, inputs, [sizes[node] for node in self.exits], kept), [])

    def _write_corners(self) -> Stage:
        kept = self._kept()
        nodes = [node for node in self.applied if has_corner(node)]
        pairs = [(node.function.name, self._partials[node][0]) for node in nodes]
        return Stage(Routine(self._tape, [], [partial for _, partial in pairs], kept), pairs)


def has_corner(node: Applied) -> bool:
    return not node.function.facts.smooth or 0 < getattr(node.function, "exponent", 0) < 1
