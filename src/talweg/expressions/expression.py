"""The base class of every node: Python's operators, NumPy's dispatch and evaluation."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from talweg import expressions as ex  # Operators build nodes that derive from this class.
from talweg.arrays import Array, Shape
from talweg.errors import UnsupportedModelError

if TYPE_CHECKING:
    from talweg.expressions.constraints import Constraint

# What a node depends on, as bits of `flags`.
VARIABLE, PARAMETER, BORROWED = 1, 2, 4
#: Set where a column was made on purpose, by `None` indexing, and so may broadcast against a row.
NEW_AXIS = 8
#: Set above a coordinate or an unknown function: the node has to be put on a mesh.
CONTINUOUS = 16
#: Set above data that is held in row blocks, and so is never in memory all at once.
BLOCKS = 32
#: Above such data, a longer node is not given a list of its entries' positions.
_MOST_POSITIONS = 2**24


def _entry_method(ufunc: np.ufunc) -> Callable[[Expression], Expression]:
    """NumPy applies a ufunc to an array of objects by calling each entry's method of that name."""

    def method(entry: Expression) -> Expression:
        if entry.shape:
            raise TypeError(
                f"`{entry}` has shape {entry.shape}, but was taken for one number. Write "
                f"numpy.{ufunc.__name__}(x) for the function, `A @ x` for `A.dot(x)`, tw.stack for "
                "numpy.array and tw.log_sum_exp for SciPy's logsumexp."
            )
        return ufunc(entry)

    return method


class Expression:
    """An array-valued function of variables and parameters. It behaves as a NumPy array does."""

    __slots__ = ("_positions", "args", "flags", "notation", "shape", "size")
    __array_priority__ = 1000
    __pandas_priority__ = 10000

    def __init__(self, shape: Shape, args: tuple[Expression, ...], template: str) -> None:
        self.shape, self.size, self.args = shape, math.prod(shape), args
        #: How the node prints: a template, and the expressions that fill it.
        self.notation = (template, args)
        self._positions: Array | None = None
        flags = 0
        for arg in args:
            flags |= arg.flags
        self.flags: int = flags

    def compute(self, *args: Any) -> Any:
        """This node's value, from the values of its arguments."""
        raise NotImplementedError

    def lookup(self, values: Mapping[int, Array], *args: Any) -> Any:
        """This node's value, given also those of variables and parameters, by key."""
        return self.compute(*args)

    def evaluate(self, values: Mapping[int, Array]) -> Any:
        if self.flags & BLOCKS:
            return ex.rows.evaluate(self, values)
        known: dict[int, Any] = {}
        for node in in_order([self]):
            known[id(node)] = node.lookup(values, *[known[id(arg)] for arg in node.args])
        return known[id(self)]

    def positions(self) -> Array:
        """Each entry's flat position. It is kept, so that indexing in a loop stays cheap."""
        if self._positions is None:
            if self.flags & BLOCKS and self.size > _MOST_POSITIONS:
                raise UnsupportedModelError(
                    f"`{self}` is held in row blocks, so it cannot be indexed, reshaped or summed "
                    "along an axis. Index or reshape the data before it enters the model."
                )
            self._positions = np.arange(self.size).reshape(self.shape)
        return self._positions

    @property
    def in_blocks(self) -> bool:
        """Whether it depends on data that is held in row blocks."""
        return bool(self.flags & BLOCKS)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Expression:
        return ex.shaping.transpose(self)

    def transpose(self, *axes: Any) -> Expression:
        return ex.shaping.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def reshape(self, *shape: Any, order: str = "C") -> Expression:
        return ex.shaping.reshape(self, shape[0] if len(shape) == 1 else shape, order=order)

    def ravel(self, order: str = "C") -> Expression:
        return ex.shaping.reshape(self, -1, order=order)

    flatten = ravel

    def squeeze(self, axis: Any = None) -> Expression:
        return self.reshape(self.positions().squeeze(axis).shape)

    def sum(self, axis: Any = None, keepdims: bool = False) -> Expression:
        return ex.shaping.sum(self, axis, keepdims=keepdims)

    def mean(self, axis: Any = None, keepdims: bool = False) -> Expression:
        return ex.shaping.mean(self, axis, keepdims=keepdims)

    def max(self, axis: Any = None, keepdims: bool = False) -> Expression:
        return ex.atoms.max(self, axis, keepdims=keepdims)

    def min(self, axis: Any = None, keepdims: bool = False) -> Expression:
        return ex.atoms.min(self, axis, keepdims=keepdims)

    def var(self, axis: Any = None, **options: Any) -> Expression:
        return ex.dispatch.call_function(np.var, (self, axis), options)

    def std(self, axis: Any = None, **options: Any) -> Expression:
        return ex.dispatch.call_function(np.std, (self, axis), options)

    def clip(self, min: Any = None, max: Any = None) -> Expression:
        return ex.dispatch.call_function(np.clip, (self, min, max), {})

    def trace(self) -> Expression:
        return ex.shaping.trace(self)

    def diagonal(self, offset: int = 0) -> Expression:
        return ex.dispatch.call_function(np.diagonal, (self, offset), {})

    def copy(self) -> Expression:
        return self

    def cumsum(self, axis: int | None = None) -> Expression:
        return ex.shaping.cumsum(self, axis)

    def dot(self, other: Any) -> Expression:
        return ex.arithmetic.dot(self, other)

    exp, log, log1p, sqrt = map(_entry_method, (np.exp, np.log, np.log1p, np.sqrt))
    sin, cos, tan, arctan, tanh = map(_entry_method, (np.sin, np.cos, np.tan, np.arctan, np.tanh))

    def __call__(self, *points: Any) -> Expression:
        """For a function of coordinates: its values at points, or along an edge."""
        return ex.fields.sample(self, points)

    def __getitem__(self, key: Any) -> Expression:
        return ex.shaping.index(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError(
            f"`{self}` cannot be assigned to. Fix entries with a constraint, such as x[0] == 1, "
            "or build the array with tw.concatenate or numpy.where."
        )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"`{self}` is a scalar: it has no length and no entries to loop over.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Expression]:
        return (self[i] for i in range(len(self)))

    def __add__(self, other: Any) -> Expression:
        return ex.arithmetic.add(self, other)

    def __radd__(self, other: Any) -> Expression:
        return ex.arithmetic.add(other, self)

    def __sub__(self, other: Any) -> Expression:
        return ex.arithmetic.subtract(self, other)

    def __rsub__(self, other: Any) -> Expression:
        return ex.arithmetic.subtract(other, self)

    def __mul__(self, other: Any) -> Expression:
        return ex.arithmetic.multiply(self, other)

    def __rmul__(self, other: Any) -> Expression:
        return ex.arithmetic.multiply(other, self)

    def __truediv__(self, other: Any) -> Expression:
        return ex.arithmetic.divide(self, other)

    def __rtruediv__(self, other: Any) -> Expression:
        return ex.arithmetic.divide(other, self)

    def __matmul__(self, other: Any) -> Expression:
        return ex.arithmetic.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Expression:
        return ex.arithmetic.matmul(other, self)

    def __pow__(self, other: Any) -> Expression:
        return ex.arithmetic.power(self, other)

    def __rpow__(self, other: Any) -> Expression:
        return ex.arithmetic.power(other, self)

    def __neg__(self) -> Expression:
        return ex.arithmetic.negative(self)

    def __pos__(self) -> Expression:
        return self

    def __abs__(self) -> Expression:
        return ex.atoms.abs(self)

    def __le__(self, other: Any) -> Constraint:
        return ex.constraints.compare(self, "<=", other)

    def __ge__(self, other: Any) -> Constraint:
        return ex.constraints.compare(self, ">=", other)

    def __lt__(self, other: Any) -> Constraint:
        return ex.constraints.compare(self, "<", other)

    def __gt__(self, other: Any) -> Constraint:
        return ex.constraints.compare(self, ">", other)

    def __eq__(self, other: Any) -> Constraint:  # type: ignore[override]
        return ex.constraints.compare(self, "==", other)

    def __ne__(self, other: Any) -> NoReturn:
        raise TypeError(f"`{self} != ...` cannot be a constraint. Use <=, >= or ==.")

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"`{self}` has no value until the problem is solved, so it is neither true nor false. "
            "Use tw.maximum, tw.minimum or abs for a case distinction."
        )

    def __float__(self) -> NoReturn:
        raise TypeError(
            f"`{self}` is not a number until the problem is solved. Use NumPy's or talweg's "
            "functions rather than those of `math`, and read values with result[expression]."
        )

    __int__ = __float__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        # To NumPy an expression is one opaque object. That is what makes `sparse @ x` defer to us.
        if dtype is not None and np.dtype(dtype) != object:
            self.__float__()
        if self.shape:
            ex.dispatch.refuse_opaque(self, sys._getframe(1))
        holder = np.empty((), object)
        holder[()] = self
        return holder

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return ex.dispatch.call_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return ex.dispatch.call_function(function, args, options)

    def __repr__(self) -> str:
        return ex.printing.text(self)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return ex.copying.reduced(self)

    def __copy__(self) -> Self:
        return ex.copying.shallow(self)


def in_order(
    roots: Iterable[Expression], stop: Callable[[Expression], bool] | None = None
) -> list[Expression]:
    """Every node under `roots`, once, after its arguments. A loop: graphs can be very deep.

    What lies under a node at which to `stop` is left out.
    """
    order: list[Expression] = []
    seen: set[int] = set()
    for root in roots:
        if id(root) in seen:
            continue
        seen.add(id(root))
        stack = [(root, iter(() if stop and stop(root) else root.args))]
        while stack:
            for arg in stack[-1][1]:
                if id(arg) not in seen:
                    seen.add(id(arg))
                    stack.append((arg, iter(() if stop and stop(arg) else arg.args)))
                    break
            else:
                order.append(stack.pop()[0])
    return order
