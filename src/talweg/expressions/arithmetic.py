"""The arithmetic operators, with NumPy's broadcasting."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Shape
from talweg.errors import ModelError
from talweg.expressions.expression import BLOCKS, NEW_AXIS, VARIABLE, Expression
from talweg.expressions.leaves import Constant, as_expression
from talweg.expressions.nodes import Apply, Combination, MatMul, atom
from talweg.functions.elementary import Divide, Power, Raise, Times
from talweg.linear.row_blocks import is_dask, is_large_file


def operands(
    left: Any, symbol: str, right: Any, *, infinite: bool = False
) -> tuple[Expression, Expression]:
    if not isinstance(left, Expression):
        left = as_expression(left, f"The left operand of `{symbol}`", infinite=infinite)
    if not isinstance(right, Expression):
        right = as_expression(right, f"The right operand of `{symbol}`", infinite=infinite)
    return left, right


def joint_shape(left: Expression, symbol: str, right: Expression) -> Shape:
    """The shape of an elementwise operation."""
    if left.shape == right.shape or not right.shape:
        return left.shape
    if not left.shape:
        return right.shape
    for row, column in (left, right), (right, left):
        if column.shape == (*row.shape, 1) and row.ndim == 1 < row.size:
            if column.flags & NEW_AXIS:
                break
            raise ModelError(
                f"In `{symbol}`, `{row}` has shape {row.shape} and `{column}` has shape "
                f"{column.shape}, which would broadcast to {(row.size, row.size)}. Flatten the "
                "column with `.ravel()`; or, to mean the square, index the other with `[None, :]`."
            )
    try:
        return np.broadcast_shapes(left.shape, right.shape)
    except ValueError:
        advice = "For a matrix product, use `@`." if symbol == "*" else "Check their lengths."
        raise ModelError(
            f"In `{symbol}`, `{left}` has shape {left.shape} and `{right}` has shape "
            f"{right.shape}, which do not broadcast. {advice}"
        ) from None


def pairwise(function: Any, left: Any, symbol: str, right: Any, template: str) -> Expression:
    left, right = operands(left, symbol, right)
    return Apply(joint_shape(left, symbol, right), function, (left, right), template)


def add(left: Any, right: Any) -> Expression:
    # Python's `sum` starts from zero.
    if type(left) is int and left == 0 and isinstance(right, Expression):
        return right
    left, right = operands(left, "+", right)
    return Combination(joint_shape(left, "+", right), (left, right), (1.0, 1.0), "{} + {}")


def subtract(left: Any, right: Any) -> Expression:
    left, right = operands(left, "-", right)
    return Combination(joint_shape(left, "-", right), (left, right), (1.0, -1.0), "{} - {}")


def negative(operand: Expression) -> Expression:
    return Combination(operand.shape, (operand,), (-1.0,), "-{}")


def _is_number(value: Any) -> bool:
    return isinstance(value, float | int) and math.isfinite(value)


def multiply(left: Any, right: Any) -> Expression:
    for number, other in (left, right), (right, left):
        if _is_number(number) and isinstance(other, Expression):
            return Combination(other.shape, (other,), (float(number),), f"{number:.6g} * {{}}")
        if isinstance(number, sp.spmatrix) and np.ndim(other):
            raise ModelError(
                "`*` is elementwise here, but a matrix product for SciPy's sparse matrices. "
                "Write `@` for the product, or convert with scipy.sparse.csr_array."
            )
    return pairwise(Times, left, "*", right, "{} * {}")


def divide(left: Any, right: Any) -> Expression:
    if _is_number(right) and right != 0 and isinstance(left, Expression):
        return Combination(left.shape, (left,), (1 / float(right),), f"{{}} / {right:.6g}")
    return pairwise(Divide, left, "/", right, "{} / {}")


def power(base: Any, exponent: Any) -> Expression:
    base, exponent = operands(base, "**", exponent)
    if exponent.shape or exponent.flags & VARIABLE:
        return pairwise(Raise, base, "**", exponent, "{}**{}")
    return Apply(base.shape, Power, (base,), "{}**{}", (exponent,))


def _is_transposed_design(left: Any, right: Any) -> bool:
    """Whether the product is x @ A.T, for tall data whose blocks are rows of A."""
    return (
        isinstance(left, Expression)
        and left.ndim == 1
        and not left.flags & BLOCKS
        and (is_dask(right) or is_large_file(right))
        and right.ndim == 2
        and len(left) == right.shape[0]
        and not right.shape[1] <= len(left)  # The length may be unknown.
    )


@atom
def matmul(left: Any, right: Any) -> Expression:
    """`left @ right`, also for data frames and `LinearOperator`s, whose own `@` would not defer."""
    if _is_transposed_design(left, right):
        return matmul(right.T, left)
    left, right = operands(left, "@", right)
    for side in left, right:
        if side.ndim not in (1, 2):
            advice = "Use `*` to scale by a number." if not side.shape else "Reshape it first."
            raise ModelError(
                f"`@` takes vectors and matrices, but `{side}` has shape {side.shape}. {advice}"
            )
    if left.shape[-1] != right.shape[0]:
        transposable = isinstance(left, Constant) and left.shape[0] == right.shape[0]
        raise ModelError(
            f"In `@`, `{left}` has shape {left.shape} and `{right}` has shape {right.shape}: "
            f"the inner lengths {left.shape[-1]} and {right.shape[0]} differ. "
            + ("Transpose the left operand." if transposable else "Make them equal.")
        )
    return MatMul(left.shape[:-1] + right.shape[1:], left, right)


def dot(left: Any, right: Any) -> Expression:
    left, right = operands(left, "dot", right)
    return matmul(left, right) if left.shape and right.shape else multiply(left, right)
