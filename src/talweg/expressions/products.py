"""NumPy's products of arrays, written with `*`, indexing and sums."""

from typing import Any

import numpy as np

from talweg.errors import ModelError
from talweg.expressions import arithmetic, shaping
from talweg.expressions.expression import Expression
from talweg.expressions.nodes import written


def prod(x: Expression, axis: Any = None, keepdims: bool = False) -> Expression:
    """By halves, so that the graph's depth is logarithmic; factors may be zero or negative."""
    order, length, shape = shaping.segments(x, axis, keepdims)
    places = np.arange(x.size) if order is None else order
    factors = shaping.rearranged(x, places.reshape(-1, length), "{}")
    while (length := factors.shape[1]) > 1:
        half = length // 2
        pairs = factors[:, :half] * factors[:, half : 2 * half]
        factors = shaping.concatenate([pairs, factors[:, -1:]], 1) if length % 2 else pairs
    return written(factors.reshape(shape), shaping.call_template("prod", axis), x)


def cumprod(x: Any, axis: int | None = None) -> Expression:
    running = x.ravel() if axis is None else np.moveaxis(x, axis, 0)
    reach = 1
    while reach < len(running):
        running = shaping.concatenate([running[:reach], running[reach:] * running[:-reach]])
        reach *= 2
    return running if axis is None else np.moveaxis(running, 0, axis)


def cross(a: Any, b: Any) -> Expression:
    a, b = arithmetic.operands(a, "cross", b)
    if a.shape[-1:] != (3,) or b.shape[-1:] != (3,):
        raise ModelError(f"cross takes vectors of three entries, not shapes {a.shape}, {b.shape}.")
    after, before = [1, 2, 0], [2, 0, 1]
    return a[..., after] * b[..., before] - a[..., before] * b[..., after]


def kron(a: Any, b: Any) -> Expression:
    a, b = arithmetic.operands(a, "kron", b)
    left = np.kron(a.positions(), np.ones(b.shape, np.intp))
    right = np.kron(np.ones(a.shape, np.intp), b.positions())
    products = shaping.rearranged(a, left, "") * shaping.rearranged(b, right, "")
    return written(products, "kron({}, {})", a, b)


def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Expression:
    """Multiplies from the left, summing over each index once no later operand has it."""
    if not isinstance(subscripts, str) or "." in subscripts:
        raise ModelError(
            "einsum of expressions takes a string that names every axis, without '...'."
        )
    arrays = [shaping.argument(each, "einsum") for each in operands]
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        output = "".join(sorted(c for c in inputs if c != "," and inputs.count(c) == 1))
    try:
        np.einsum_path(subscripts, *(np.broadcast_to(0.0, each.shape) for each in arrays))
    except ValueError as error:
        raise ModelError(f"In einsum({subscripts!r}): {error}") from None
    labels = inputs.split(",")
    kept, product = labels[0], arrays[0]
    for position, (own, array) in enumerate(zip(labels, arrays, strict=True)):
        axes = "".join(dict.fromkeys(kept + own))
        factor = _aligned(own, array, axes)
        product = _aligned(kept, product, axes) * factor if position else factor
        needed = output + "".join(labels[position + 1 :])
        kept = "".join(letter for letter in axes if letter in needed)
        if summed := tuple(i for i, letter in enumerate(axes) if letter not in needed):
            product = shaping.sum(product, summed)
    return _aligned(kept, product, output)


def _aligned(own: str, x: Expression, axes: str) -> Expression:
    """`x`, whose axes are named `own`, with one axis for each of `axes`."""
    present = "".join(letter for letter in axes if letter in own)
    places = np.einsum(f"{own}->{present}", x.positions())
    absent = [i for i, letter in enumerate(axes) if letter not in own]
    return shaping.rearranged(x, np.expand_dims(places, absent), "{}")
