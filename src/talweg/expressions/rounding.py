"""The value of an expression without its rounding error, for counting its nonzeros.

No array of doubles has wavelet coefficients that are exactly zero, nor second differences.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.expressions.data import dense, is_operator
from talweg.expressions.expression import VARIABLE, Expression, in_order
from talweg.expressions.nodes import Apply, Combination, Concatenation, Mapped, MatMul
from talweg.functions.elementary import Divide, Times
from talweg.linear.rounding import term_sizes, without_rounding


def beyond_rounding(root: Expression, values: Mapping[int, Array]) -> Any:
    """The value, with zero wherever terms cancel to within their rounding error."""
    known: dict[int, Any] = {}
    sizes: dict[int, Any] = {}

    def cleaned(node: Expression) -> Any:
        value = known[id(node)]
        return without_rounding(value, sizes[id(node)]) if id(node) in sizes else value

    def size(node: Expression) -> Any:
        return sizes[id(node)] if id(node) in sizes else abs(known[id(node)])

    for node in in_order([root]):
        is_linear = not isinstance(node, Apply) or node.make in (Times, Divide)
        args = [known[id(arg)] if is_linear else cleaned(arg) for arg in node.args]
        known[id(node)] = value = node.lookup(values, *args)
        if not (node.flags & VARIABLE and node.args and is_linear):
            continue
        if any(map(is_operator, args)):
            total: Any = np.full(node.shape, abs(value).max())
        elif isinstance(node, Mapped):
            total = term_sizes(node.linear, dense(size(node.args[0])).ravel()).reshape(node.shape)
        elif isinstance(node, Combination):
            pairs = zip(node.coefficients, node.args, strict=True)
            total = sum(abs(factor) * dense(size(arg)) for factor, arg in pairs)
        else:
            assert isinstance(node, Apply | MatMul | Concatenation)
            total = node.compute(*map(size, node.args))
        known[id(node)], sizes[id(node)] = dense(value), dense(total)
    return cleaned(root)
