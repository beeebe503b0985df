"""The five kinds of inner node. Every operator and atom is built from them."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ParamSpec

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, Shape
from talweg.expressions.data import dense, is_operator
from talweg.expressions.expression import BLOCKS, NEW_AXIS, PARAMETER, VARIABLE, Expression
from talweg.functions.base import Elementwise, Entrywise, Function, OfArray, Reduction
from talweg.functions.elementary import Divide, Times
from talweg.functions.piecewise import Nonzero
from talweg.linear.maps import LinearMap
from talweg.linear.matrices import as_matrix
from talweg.linear.operators import Operator
from talweg.linear.row_blocks import RowBlocks, is_large_file

P = ParamSpec("P")


class Combination(Expression):
    """The sum of coefficient * arg, with broadcasting."""

    __slots__ = ("coefficients",)

    def __init__(
        self,
        shape: Shape,
        args: tuple[Expression, ...],
        coefficients: tuple[float, ...],
        template: str,
    ) -> None:
        super().__init__(shape, args, template)
        self.coefficients = coefficients

    def compute(self, *args: Any) -> Any:
        if len(args) == 1 and sp.issparse(args[0]):
            return self.coefficients[0] * args[0]
        return sum(c * dense(arg) for c, arg in zip(self.coefficients, args, strict=True))


class MatMul(Expression):
    __slots__ = ()

    def __init__(self, shape: Shape, left: Expression, right: Expression) -> None:
        super().__init__(shape, (left, right), "{} @ {}")
        self.flags &= ~NEW_AXIS

    def compute(self, *args: Any) -> Any:
        left, right = args
        if self.args[0].flags & VARIABLE or (isinstance(left, np.ndarray) and is_operator(right)):
            return linear_map(right, transposed=True).apply(dense(left)).reshape(self.shape)
        if is_large_file(left) and left.ndim == 2 and len(left) > left.shape[1]:
            return RowBlocks.from_array(left).apply(dense(right))  # It releases the file's pages.
        return linear_map(left).apply(dense(right).T).T.reshape(self.shape)


def linear_map(value: Any, *, transposed: bool = False) -> LinearMap:
    """Data as a map that takes batches. A vector is one row, on whichever side it stands."""
    if is_operator(value):
        return Operator(value.T if transposed else value)
    if value.ndim == 1:
        return as_matrix(dense(value)[None])
    return as_matrix(value.T if transposed else value)


class Mapped(Expression):
    """A fixed linear map of the argument's entries, taken in C order."""

    __slots__ = ("linear",)

    def __init__(self, shape: Shape, arg: Expression, linear: LinearMap, template: str) -> None:
        super().__init__(shape, (arg,), template)
        self.linear = linear

    def compute(self, *args: Any) -> Any:
        return self.linear.apply(dense(args[0]).ravel()).reshape(self.shape)


class Concatenation(Expression):
    """The entries of the arguments, one after another, as a vector."""

    __slots__ = ()

    def __init__(self, args: tuple[Expression, ...]) -> None:
        super().__init__((sum(arg.size for arg in args),), args, "")

    def compute(self, *args: Any) -> Any:
        return np.concatenate([dense(arg).ravel() for arg in args])


class Apply(Expression):
    """A function of the first `arity` arguments.

    The others are settings, such as Huber's delta, from whose values `make` builds the function:
    they may be parameters. A reduction's segments begin at `starts`.
    """

    __slots__ = ("arity", "make", "starts")

    def __init__(
        self,
        shape: Shape,
        make: Callable[..., Function],
        operands: tuple[Expression, ...],
        template: str,
        settings: tuple[Expression, ...] = (),
        starts: Array | None = None,
    ) -> None:
        super().__init__(shape, operands + settings, template)
        self.make, self.arity, self.starts = make, len(operands), starts

    def function(self, args: Any) -> Function:
        return self.make(*map(float, args[self.arity :]))

    def lookup(self, values: Mapping[int, Array], *args: Any) -> Any:
        if self.make is Nonzero and self.flags & VARIABLE and self.args[0].args:
            from talweg.expressions.rounding import beyond_rounding

            args = (beyond_rounding(self.args[0], values),)
        return self.compute(*args)

    def compute(self, *args: Any) -> Any:
        function = self.function(args)
        if isinstance(function, Times | Divide) and self.ndim == 2:  # Sparse data stays sparse.
            swapped = isinstance(function, Times) and sp.issparse(args[1])
            matrix, factor = args[::-1] if swapped else args
            if sp.issparse(matrix) and matrix.shape == self.shape and not sp.issparse(factor):
                return sp.csr_array(matrix.multiply(function.value(np.ones(()), dense(factor))))
        operands = [dense(arg) for arg in args[: self.arity]]
        if isinstance(function, Reduction):
            assert self.starts is not None
            return function.value(operands[0].ravel(), self.starts).reshape(self.shape)
        if isinstance(function, OfArray):
            return np.float64(function.value(operands[0].ravel()))
        assert isinstance(function, Elementwise | Entrywise)
        return function.value(*operands)


def written(node: Expression, template: str, *operands: Expression) -> Expression:
    """Make a node just built print as the user wrote it, not as it is defined."""
    node.notation = (template, operands)
    return node


def atom(build: Callable[P, Expression]) -> Callable[P, Any]:
    """Give numbers for numbers, so that one model function serves data and variables alike."""

    @wraps(build)
    def atom_or_value(*args: P.args, **options: P.kwargs) -> Any:
        node = build(*args, **options)
        if node.flags & (VARIABLE | PARAMETER) or any(isinstance(a, Expression) for a in args):
            return node
        if node.flags & BLOCKS and node.shape:
            return node.evaluate({})
        return dense(node.evaluate({}))[()]

    return atom_or_value
