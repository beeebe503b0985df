"""Linear atoms: indexing, reshaping, joining, sums, differences and convolution."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from talweg.arrays import Array, Shape
from talweg.errors import ModelError
from talweg.expressions import data
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import NEW_AXIS, PARAMETER, VARIABLE, Expression
from talweg.expressions.leaves import as_expression
from talweg.expressions.nodes import Concatenation, Mapped, atom, written
from talweg.expressions.rows import PerRow
from talweg.linear.difference import Difference, listed_differences
from talweg.linear.maps import VERY_LONG, Entries, LinearMap, Selection
from talweg.linear.matrices import Dense
from talweg.linear.operators import AlongAxis, Convolution, CumulativeSum
from talweg.linear.wavelets import Wavelet


def argument(value: Any, name: str) -> Expression:
    if isinstance(value, Expression):
        return value
    return as_expression(value, f"The argument of {name}")


def fixed_array(value: Any, role: str) -> Array:
    """Data that shapes the graph, and so can be neither a parameter nor borrowed."""
    return data.dense(data.take(value, role, copy=True)[0])


def call_template(name: str, axis: Any) -> str:
    return f"{name}({{}})" if axis is None else f"{name}({{}}, axis={axis})"


def rearranged(x: Expression, positions: Array, template: str) -> Expression:
    """The entries of `x` at these flat positions."""
    if not positions.size:
        raise ModelError(f"`{template.format(x)}` is empty: `{x}` has shape {x.shape}.")
    return Mapped(positions.shape, x, Selection(x.size, positions.ravel()), template)


def index(x: Expression, key: Any) -> Expression:
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, Expression | Constraint) for part in parts):
        raise ModelError(f"An index of `{x}` has to be data: it cannot depend on an expression.")
    for part in parts:
        if type(part) not in (int, slice):
            data.require_in_memory(part, "An index")
    template = f"{{}}[{', '.join(map(_index_text, parts))}]"
    try:
        positions = np.asarray(x.positions()[key])
    except IndexError as error:
        raise IndexError(f"`{template.format(x)}`, on shape {x.shape}: {error}") from None
    node = rearranged(x, positions, template)
    if any(part is None for part in parts):
        node.flags |= NEW_AXIS
    return node


def _index_text(part: Any) -> str:
    if isinstance(part, slice):
        ends = (part.start, part.stop) if part.step is None else (part.start, part.stop, part.step)
        return ":".join("" if end is None else str(end) for end in ends)
    if isinstance(part, int | np.integer) or part is None:
        return str(part)
    return "..." if part is Ellipsis else data.describe(np.asarray(part))


@atom
def reshape(x: Any, shape: int | Shape, *, order: str = "C") -> Expression:
    """The same entries in another shape; in C order unless `order="F"`."""
    x = argument(x, "reshape")
    try:
        positions = x.positions().reshape(shape, order=order)
    except ValueError as error:
        raise ModelError(f"`{x}` has shape {x.shape}: {error}.") from None
    template = f"reshape({{}}, {positions.shape})"
    if order == "C":
        return Mapped(positions.shape, x, Selection(x.size), template)
    return rearranged(x, positions, template)


def transpose(x: Expression, axes: Any = None) -> Expression:
    if x.ndim < 2:
        return x
    template = "{}.T" if axes is None else f"transpose({{}}, {tuple(axes)})"
    return rearranged(x, x.positions().transpose(axes), template)


def joined(join: Any, parts: Iterable[Any], *options: Any, **keywords: Any) -> Expression:
    """Join expressions as the NumPy function `join` would join arrays."""
    name = join.__name__
    args = tuple(as_expression(part, f"Part {i} of {name}") for i, part in enumerate(parts))
    if not args:
        raise ModelError(f"{name} was given an empty list. Give it at least one array.")
    flat = Concatenation(args)
    starts = np.cumsum([0] + [arg.size for arg in args]).tolist()
    everywhere = flat.positions()
    blocks = [everywhere[starts[i] : starts[i + 1]].reshape(a.shape) for i, a in enumerate(args)]
    try:
        positions = join(blocks, *options, **keywords)
    except ValueError as error:
        shapes = ", ".join(str(arg.shape) for arg in args[:6])
        raise ModelError(f"Cannot {name} parts of shapes {shapes}: {error}.") from None
    if np.array_equal(positions.ravel(), everywhere):
        node: Expression = Mapped(positions.shape, flat, Selection(flat.size), "")
    else:
        node = rearranged(flat, positions, "")
    shown = args[:4]
    more = ", ..." if len(args) > len(shown) else ""
    return written(node, f"{name}([{', '.join(['{}'] * len(shown))}{more}])", *shown)


@atom
def concatenate(parts: Iterable[Any], axis: int | None = 0) -> Expression:
    """Join along an existing axis. Scalars count as vectors of one entry."""

    def concatenate(blocks: list[Array]) -> Array:
        return np.concatenate([np.atleast_1d(block) for block in blocks], axis)

    return joined(concatenate, parts)


@atom
def stack(parts: Iterable[Any], axis: int = 0) -> Expression:
    """Join along a new axis."""
    return joined(np.stack, parts, axis)


def _axes(x: Expression, axis: Any) -> tuple[int, ...]:
    try:
        return normalize_axis_tuple(axis, x.ndim)
    except (TypeError, ValueError):
        raise ModelError(f"`{x}` has shape {x.shape}, so it has no axis {axis}.") from None


def segments(x: Expression, axis: Any, keepdims: bool) -> tuple[Array | None, int, Shape]:
    """For a reduction: the order that makes its segments consecutive, their length, its shape."""
    if axis is None:
        return None, x.size, (1,) * x.ndim if keepdims else ()
    axes = _axes(x, axis)
    if x.ndim == len(axes) == 1:
        return segments(x, None, keepdims)
    kept = [a for a in range(x.ndim) if a not in axes]
    shape = tuple(x.shape[a] if a in kept else 1 for a in range(x.ndim) if keepdims or a in kept)
    order = x.positions().transpose([*kept, *axes]).ravel()
    return order, math.prod(x.shape[a] for a in axes), shape


def total(x: Expression, axis: Any, keepdims: bool, name: str, average: bool = False) -> Expression:
    if PerRow.applies(x, axis):
        build = partial(total, axis=1, keepdims=keepdims, name=name, average=average)
        return PerRow(build, x, keepdims, name)
    order, length, shape = segments(x, axis, keepdims)
    weight = 1 / length if average else 1.0
    is_lazy = order is None and x.size >= VERY_LONG
    weights = np.broadcast_to(weight, x.size) if is_lazy else np.full(x.size, weight)
    if order is None or length == x.size:
        linear: LinearMap = Dense(weights[None])
    else:
        linear = Entries(np.arange(x.size) // length, order, weights, (x.size // length, x.size))
    return Mapped(shape, x, linear, call_template(name, axis))


@atom
def sum(x: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    """The sum of the entries, or along `axis`."""
    return total(argument(x, "sum"), axis, keepdims, "sum")


@atom
def mean(x: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    """The mean of the entries, or along `axis`."""
    return total(argument(x, "mean"), axis, keepdims, "mean", average=True)


@atom
def diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Expression:
    """Differences of neighbours, taken `n` times, after any values are put at the ends."""
    x = argument(x, "diff")
    (axis,) = _axes(x, axis)
    if prepend is not None or append is not None:
        edge = np.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), np.intp)
        parts = [argument(part, "diff") for part in (prepend, x, append) if part is not None]
        x = concatenate([p if p.shape else rearranged(p, edge, "{}") for p in parts], axis)
    if not 0 <= n < x.shape[axis]:
        raise ModelError(
            f"diff of order {n} needs more entries than `{x}` has, {x.shape[axis]}. "
            "Expressions cannot be empty: for so short a signal, leave the term out."
        )
    shape = (*x.shape[:axis], x.shape[axis] - n, *x.shape[axis + 1 :])
    is_lazy = x.ndim == 1 and x.size >= VERY_LONG
    linear = Difference(x.size, n) if is_lazy else listed_differences(x.positions(), n, axis)
    return Mapped(shape, x, linear, "diff({})" if n == 1 else f"diff({{}}, {n})")


@atom
def cumsum(x: Any, axis: int | None = None) -> Expression:
    """Running sums along `axis`, or of all the entries."""
    x = argument(x, "cumsum")
    shape = (x.size,) if axis is None else x.shape
    along = 0 if axis is None else _axes(x, axis)[0]
    before, after = math.prod(shape[:along]), math.prod(shape[along + 1 :])
    linear = AlongAxis(CumulativeSum(shape[along]), before, after)
    return Mapped(shape, x, linear, call_template("cumsum", axis))


@atom
def diag(x: Any, k: int = 0) -> Expression:
    """Diagonal `k` of a matrix, or the matrix with a vector there."""
    x = argument(x, "diag")
    if x.ndim == 2:
        return rearranged(x, np.diag(x.positions(), k), "diag({})")
    if x.ndim != 1:
        raise ModelError(f"diag takes a vector or a matrix, but `{x}` has shape {x.shape}.")
    side = x.size + abs(k)
    places = x.positions() * (side + 1) + (k if k >= 0 else -k * side)
    linear = Entries(places, x.positions(), np.ones(x.size), (side * side, x.size))
    return Mapped((side, side), x, linear, "diag({})")


def matrix_argument(value: Any, name: str, *, square: bool = False) -> Expression:
    x = argument(value, name)
    if x.ndim != 2 or (square and x.shape[0] != x.shape[1]):
        kind = "a square matrix" if square else "a matrix"
        raise ModelError(f"{name} takes {kind}, but `{x}` has shape {x.shape}.")
    return x


@atom
def trace(x: Any) -> Expression:
    """The sum of a matrix's diagonal."""
    x = matrix_argument(x, "trace")
    return written(sum(diag(x)), "trace({})", x)


@atom
def convolve(a: Any, v: Any, mode: str = "full") -> Expression:
    """The convolution of an expression with a fixed kernel that has as many axes, in either order.

    `mode` is "full", "same" or "valid", as in NumPy.
    """
    if isinstance(v, Expression) and v.flags & (VARIABLE | PARAMETER):
        a, v = v, a
    x, kernel = argument(a, "convolve"), fixed_array(v, "The kernel of convolve")
    if kernel.ndim != x.ndim or not x.ndim:
        raise ModelError(
            f"convolve needs as many axes in the kernel, {kernel.shape}, as in `{x}`, {x.shape}."
        )
    linear = Convolution(kernel, x.shape)
    full = Mapped(linear.target, x, linear, "")
    pairs = [sorted(pair) for pair in zip(x.shape, kernel.shape, strict=True)]
    crops = {
        "full": [slice(None)],
        "same": [slice((short - 1) // 2, (short - 1) // 2 + long) for short, long in pairs],
        "valid": [slice(short - 1, long) for short, long in pairs],
    }
    if mode not in crops:
        raise ModelError(f"The mode of convolve is 'full', 'same' or 'valid', not {mode!r}.")
    return written(full[tuple(crops[mode])], f"convolve({{}}, {data.describe(kernel)})", x)


def image_axes(x: Expression, name: str, axes: Any, channel_axis: Any) -> tuple[int, ...]:
    """The axes that a transform runs along: `axes`, or else all but the channels'."""
    if not x.shape:
        raise ModelError(f"{name} takes an array, but `{x}` is a scalar.")
    channels = () if channel_axis is None else _axes(x, channel_axis)
    others = tuple(axis for axis in range(x.ndim) if axis not in channels)
    chosen = others if axes is None else tuple(sorted(_axes(x, axes)))
    if not chosen or len(channels) > 1 or not set(chosen) <= set(others):
        raise ModelError(
            f"{name} of shape {x.shape} needs at least one axis to run along, and at most one "
            f"other as `channel_axis`; it got axes={axes} and channel_axis={channel_axis}."
        )
    return chosen


@atom
def wavelet(
    x: Any,
    name: str = "haar",
    level: int | None = None,
    *,
    axes: Any = None,
    channel_axis: int | None = None,
) -> Expression:
    """The periodic wavelet transform, laid out as by `pywt.coeffs_to_array`.

    `name` is one of PyWavelets' discrete wavelets, and `level` defaults to the deepest useful one.
    It runs along `axes`: by default, all but `channel_axis`. Each of those is padded with zeros
    to a multiple of 2**level.
    """
    x = argument(x, "wavelet")
    linear = Wavelet(x.shape, name, level, image_axes(x, "wavelet", axes, channel_axis))
    return Mapped(linear.target, x, linear, f"wavelet({{}}, {name!r}, {linear.level})")
