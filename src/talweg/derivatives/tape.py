"""Straight-line programs of NumPy operations on numbered registers.

A register is wide, with an entry for each row, or holds one number. Repeated operations are shared
and those on constants done at once. Long data is run in blocks that stay in the processor's cache.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from talweg.arrays import PerEntry

Registers = dict[int, Any]

#: Rows in a block: enough to hide Python's overhead, and few enough to stay in cache.
BLOCK = 16384
#: About what the points of a search keep for each row, and the most that glibc adapts to.
_BYTES_EACH, _MOST_BYTES = 256, 32_000_000


class Tape:
    def __init__(self, size: int) -> None:
        self.size = size
        count = -(-size // BLOCK)
        self.blocks = [slice(size * i // count, size * (i + 1) // count) for i in range(count)]
        if count > 1:
            # glibc returns freed memory to the system unless it has seen so large a block freed.
            # Every evaluation would then fault its pages in again. This one is never touched.
            np.empty(min(_BYTES_EACH * size, _MOST_BYTES), np.uint8)
        self.wide: list[bool] = []
        self.constants: Registers = {}
        self.steps: dict[int, tuple[Callable[..., Any], tuple[int, ...]]] = {}
        #: The registers that are worth their memory, however long the data.
        self.costly: set[int] = set()
        #: Whether single numbers are gathered outside products, which changes their rounding.
        self.gathers = False
        self._known: dict[Any, int] = {}
        self.one, self.minus_one = self.constant(1.0), self.constant(-1.0)

    def __getstate__(self) -> dict[str, Any]:
        # Arrays are known by their addresses, which mean nothing in another process.
        known = {key: at for key, at in self._known.items() if type(key) is not tuple or key[1:]}
        return vars(self) | {"_known": known}

    def register(self, wide: bool) -> int:
        self.wide.append(wide)
        return len(self.wide) - 1

    def constant(self, value: PerEntry) -> int:
        is_number = isinstance(value, float)
        key = value if is_number else (id(value),)
        if key not in self._known:
            self._known[key] = register = self.register(not is_number)
            self.constants[register] = np.float64(value) if is_number else value
        return self._known[key]

    def emit(self, function: Callable[..., Any], *args: int, sums: bool = False) -> int:
        """The register of function(*args). One that `sums` over the rows is not wide."""
        key = function, args
        if (register := self._known.get(key)) is None:
            wide = not sums and any(map(self.wide.__getitem__, args))
            self._known[key] = register = self.register(wide)
            self.steps[register] = key
        return register

    def call(self, function: Callable[..., Any], *args: int) -> int:
        """As `emit`, for an operation that takes longer than arithmetic does."""
        register = self.emit(function, *args)
        self.costly.add(register)
        return register

    def times(self, a: int, b: int) -> int:
        if a == self.one or b == self.one:
            return b if a == self.one else a
        if a in self.constants and b in self.constants:
            return self.constant(self.constants[a] * self.constants[b])
        if self.gathers and (self.wide[a] or self.wide[b]):
            (first, a), (second, b) = self._factors(a), self._factors(b)
            return self._product(self.times(first, second), self._product(a, b))
        return self._product(a, b)

    def _product(self, a: int, b: int) -> int:
        if a == self.one or b == self.one:
            return b if a == self.one else a
        return self.emit(operator.mul, min(a, b), max(a, b))

    def _factors(self, register: int) -> tuple[int, int]:
        """A single number and a wide register, or one, whose product it is."""
        if not self.wide[register]:
            return register, self.one
        function, args = self.steps.get(register, (None, ()))
        if self.gathers and function is operator.mul and self.wide[args[0]] != self.wide[args[1]]:
            return args[self.wide[args[0]]], args[self.wide[args[1]]]
        return self.one, register

    def size_of(self, register: int) -> int:
        """The absolute value."""
        if self.gathers and self.one not in (factors := self._factors(register)):
            return self._product(*map(self.size_of, factors))
        function, args = self.steps.get(register, (None, ()))
        is_square = function is operator.mul and args[0] == args[1]
        if is_square or function is np.exp or register == self.one:
            return register
        if register in self.constants and not self.wide[register]:
            return self.constant(abs(float(self.constants[register])))
        return self.emit(abs, register)

    def plus(self, total: int | None, term: int, scale: int | None = None) -> int:
        """total + scale * term, where no total stands for zero."""
        if total is not None and scale == self.minus_one:
            return self.emit(operator.sub, total, term)
        term = term if scale is None else self.times(scale, term)
        if self.gathers and total is not None and self.wide[total] and self.wide[term]:
            (first, a), (second, b) = self._factors(total), self._factors(term)
            if first == second:
                return self._product(first, self.emit(operator.add, a, b))
            if second == self.minus_one:
                return self.emit(operator.sub, total, b)
        return term if total is None else self.emit(operator.add, total, term)

    def summed(self, wide: int, other: int) -> int:
        """The sum of wide * other over the rows of a block."""
        (first, a), (second, b) = self._factors(wide), self._factors(other)
        if b == self.one:
            total = self.emit(np.add.reduce, a, sums=True)
        else:
            total = self.emit(inner, min(a, b), max(a, b), sums=True)
        return self.times(total, self.times(first, second))


def inner(wide: Any, other: Any) -> Any:
    """The sum of wide * other. A wide register may hold one number, as a constant slope."""
    if type(wide) is type(other) is np.ndarray and wide.shape == other.shape:
        return wide.dot(other)
    return np.sum(wide) * np.sum(other)


def _times_strong_zero(a: Any, b: Any) -> Any:
    return np.where((a == 0) | (b == 0), 0.0, a * b)[()]


_STRONG_ZERO: dict[Any, Any] = {
    operator.mul: _times_strong_zero,
    inner: lambda a, b: _times_strong_zero(a, b).sum(),
}


class Routine:
    """The steps that compute `outputs` from the `inputs` and from what was `kept` before.

    With `sums`, outputs that are not wide are sums over the rows, and add up over blocks.
    """

    def __init__(
        self,
        tape: Tape,
        inputs: Sequence[int],
        outputs: Sequence[int],
        kept: frozenset[int] = frozenset(),
        sums: bool = False,
    ) -> None:
        self.tape, self.inputs, self.outputs, self.sums = tape, inputs, outputs, sums
        needed, pending = set(), list(outputs)
        while pending:
            if (register := pending.pop()) not in needed and register not in kept:
                needed.add(register)
                if register in tape.steps:
                    pending += tape.steps[register][1]
        self.constants = {each: tape.constants[each] for each in needed if each in tape.constants}
        computed = sorted(needed & tape.steps.keys())
        self.length = len(computed)
        self._passing: list[int] = []
        if len(tape.blocks) > 1:
            self._passing = [
                each for each in computed if tape.wide[each] and each not in tape.costly
            ]
        self.kept = kept.union(inputs, needed).difference(self._passing)
        self._steps = self._scheduled(computed)

    def _scheduled(self, computed: list[int]) -> list[tuple[Any, int, int, Any]]:
        """Each step's function, result, first argument, and second or further arguments."""
        steps = self.tape.steps
        freed: dict[int, list[int]] = {}
        if self._passing:
            last_use = {arg: each for each in computed for arg in steps[each][1]}
            for register in set(self._passing).difference(self.outputs):
                freed.setdefault(last_use[register], []).append(register)
        scheduled: list[tuple[Any, int, int, Any]] = []
        for register in computed:
            function, (first, *rest) = steps[register]
            scheduled.append((function, register, first, rest[0] if len(rest) == 1 else rest))
            if register in freed:  # The allocator then hands out memory that is still in cache.
                scheduled += [(type, each, each, []) for each in freed[register]]
        return scheduled

    def run(
        self,
        state: list[Registers],
        inputs: Sequence[Any],
        strong: bool = False,
        homes: Sequence[Any] = (),
    ) -> list[Any]:
        """`state` has registers for each block. If zeros are `strong`, 0 * inf is 0.

        `homes` offers an array for each output. Those that are put together from blocks use it.
        """
        tape, steps = self.tape, self._steps
        if strong:
            steps = [(_STRONG_ZERO.get(step[0], step[0]), *step[1:]) for step in steps]
        if len(state) == 1:
            registers = state[0]
            registers.update(self.constants)
            registers.update(zip(self.inputs, inputs, strict=True))
            _execute(steps, registers)
            return [registers[each] for each in self.outputs]
        given = [*self.constants.items(), *zip(self.inputs, inputs, strict=True)]
        wide = [each for each in dict.fromkeys(self.outputs) if tape.wide[each]]
        whole = {each: tape.constants[each] for each in wide if each in tape.constants}
        wide = [each for each in wide if each not in whole]
        offered = dict(zip(self.outputs, homes, strict=False))
        results = {each: offered[each] if homes else np.empty(tape.size) for each in wide}
        numbers = {each: 0.0 for each in self.outputs if not tape.wide[each]}
        for block, registers in zip(tape.blocks, state, strict=True):
            registers.update((each, v[block] if tape.wide[each] else v) for each, v in given)
            _execute(steps, registers)
            for each, result in results.items():
                result[block] = registers[each]
            for each, total in numbers.items():
                numbers[each] = total + registers[each] if self.sums else registers[each]
            registers.update(dict.fromkeys(self._passing))
        whole |= results | numbers
        return [whole[each] for each in self.outputs]


def _execute(steps: list[tuple[Any, int, int, Any]], registers: Registers) -> None:
    for function, result, first, rest in steps:
        if type(rest) is int:
            registers[result] = function(registers[first], registers[rest])
        elif not rest:
            registers[result] = function(registers[first])
        else:
            registers[result] = function(registers[first], *[registers[each] for each in rest])
