"""Variables, parameters and constants."""

import itertools
import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from talweg import expressions as ex
from talweg.arrays import Array, Shape
from talweg.errors import ModelError, NoValueError
from talweg.expressions import data
from talweg.expressions.expression import BLOCKS, BORROWED, PARAMETER, VARIABLE, Expression
from talweg.linear.row_blocks import RowBlocks

_SERIAL_BITS = 40
_serials = itertools.count(1)


def new_key() -> int:
    """An identity that survives pickling and differs between processes."""
    return int.from_bytes(os.urandom(8)) << _SERIAL_BITS | next(_serials)


class Constant(Expression):
    """The user's data. `role` says where it was written, for messages."""

    __slots__ = ("infinite", "role", "value")

    def __init__(self, value: Any, role: str, *, infinite: bool = False) -> None:
        self.value, borrowed = data.take(value, role, infinite=infinite)
        super().__init__(self.value.shape, (), "")
        self.role, self.infinite = role, infinite
        self.flags = BORROWED if borrowed else 0
        if type(self.value) is RowBlocks:
            self.flags |= BLOCKS

    @staticmethod
    def unchecked(value: Any) -> "Constant":
        """Of an array of doubles that has been checked already, and is not to be copied."""
        node = Constant.__new__(Constant)
        Expression.__init__(node, value.shape, (), "")
        node.value, node.role, node.infinite = value, "The block", False
        return node

    def compute(self, *args: Any) -> Any:
        return self.value


class Symbol(Expression):
    """A named leaf, whose value is looked up by `key`."""

    __slots__ = ("key", "name")

    def __init__(self, shape: Shape, name: str | None, prefix: str) -> None:
        super().__init__(shape, (), "")
        self.key = new_key()
        self.name = f"{prefix}{self.serial}" if name is None else str(name)

    @property
    def serial(self) -> int:
        """Its place in the order in which this process made symbols."""
        return self.key % 2**_SERIAL_BITS

    def __hash__(self) -> int:
        return hash(self.key)

    def fit(self, value: Any, role: str) -> Array:
        """A private copy of `value`, checked and broadcast to this symbol's shape."""
        taken = data.take(value, role, copy=True)[0]
        if taken.shape == self.shape:
            return taken
        self._check_shape(taken.shape, role)
        return np.broadcast_to(taken, self.shape).copy()

    def _check_shape(self, shape: Shape, role: str) -> None:
        trailing = zip(reversed(shape), reversed(self.shape), strict=False)
        if len(shape) > self.ndim or any(given not in (1, needed) for given, needed in trailing):
            raise ModelError(
                f"{role} has shape {shape}, but `{self.name}` has shape {self.shape}. "
                "Give one number, or one for each entry."
            )


class Variable(Symbol):
    """An unknown array. It holds no solution: read that with `result[variable]`.

    `lower` and `upper` are bounds, which may be infinite in places, and `start` is a first guess.
    """

    __slots__ = ("_lower", "_start", "_upper")

    def __init__(
        self,
        shape: int | Shape = (),
        *,
        name: str | None = None,
        lower: Any = None,
        upper: Any = None,
        start: Any = None,
    ) -> None:
        super().__init__(as_shape(shape), name, "var")
        self.flags = VARIABLE
        self._lower = None if lower is None else self._bound(lower, "lower")
        self._upper = None if upper is None else self._bound(upper, "upper")
        self._start = None if start is None else self.fit(start, f"The start of `{self.name}`")

    @property
    def lower(self) -> Expression | None:
        return self._lower

    @property
    def upper(self) -> Expression | None:
        return self._upper

    @property
    def start(self) -> Array | None:
        return None if self._start is None else self._start.copy()

    @property
    def value(self) -> NoReturn:
        raise AttributeError(f"A variable holds no solution. Read it with result[{self.name}].")

    def _bound(self, value: Any, side: str) -> Expression:
        role = f"The {side} bound of `{self.name}`"
        bound = as_expression(value, role, infinite=True)
        if bound.flags & VARIABLE:
            raise ModelError(f"{role}, `{bound}`, depends on a variable. Make it a constraint.")
        self._check_shape(bound.shape, role)
        return bound

    def lookup(self, values: Mapping[int, Array], *args: Any) -> Any:
        try:
            return values[self.key]
        except KeyError:
            raise NoValueError(f"`{self.name}` is not a variable of the solved problem.") from None


class Parameter(Symbol):
    """Data that changes between solves: `problem.solve(parameters={parameter: value})`."""

    __slots__ = ("_value",)

    def __init__(self, value: Any, *, name: str | None = None) -> None:
        role = "The value of a parameter" if name is None else f"The value of `{name}`"
        self._value = data.take(value, role, copy=True)[0]
        super().__init__(self._value.shape, name, "param")
        self.flags = PARAMETER

    @property
    def value(self) -> Any:
        """The value used when a solve gives no other."""
        if data.is_operator(self._value):
            return self._value
        return self._value.copy() if self.shape else self._value[()]

    @value.setter
    def value(self, value: Any) -> None:
        raise AttributeError(
            f"A parameter is immutable. Write problem.solve(parameters={{{self.name}: value}})."
        )

    def lookup(self, values: Mapping[int, Array], *args: Any) -> Any:
        return values.get(self.key, self._value)


def as_shape(shape: Any) -> Shape:
    if type(shape) is int and shape > 0:
        return (shape,)
    try:
        lengths = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        raise ModelError(f"A shape is an integer or a tuple of integers, not {shape!r}.") from None
    if lengths and min(lengths) < 1:
        raise ModelError(f"A variable of shape {lengths} is empty. Give lengths of at least 1.")
    return lengths


def as_expression(value: Any, role: str, *, infinite: bool = False) -> Expression:
    """Wrap data; stack a list or object array that holds expressions."""
    if isinstance(value, Expression):
        return value
    if isinstance(value, np.ndarray) and value.dtype == object:
        _check_entries_are_scalars(value, role)
        value = value.tolist()
    elif isinstance(value, Iterator):
        value = list(value)
    if isinstance(value, list | tuple) and _holds_expression(value):
        return ex.shaping.stack(value)
    if isinstance(value, ex.constraints.Constraint):
        raise ModelError(f"{role}, `{value}`, is a constraint. Put it in `subject_to`.")
    return value if isinstance(value, Expression) else Constant(value, role, infinite=infinite)


def _check_entries_are_scalars(array: Array, role: str) -> None:
    # NumPy takes an expression for one number, so `A.dot(x)` has multiplied each entry by all of x.
    for entry in array.flat if array.ndim else ():
        if isinstance(entry, Expression) and entry.shape:
            raise ModelError(
                f"{role} is a NumPy array whose entries, such as `{entry}`, are themselves arrays. "
                "Write `A @ x` in place of `A.dot(x)`, and tw.stack in place of numpy.array."
            )


def _holds_expression(items: list[Any] | tuple[Any, ...]) -> bool:
    return any(
        isinstance(item, Expression) or (isinstance(item, list | tuple) and _holds_expression(item))
        for item in items
    )
