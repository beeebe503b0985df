"""Nonlinear atoms. Each takes expressions or numbers, and returns the same kind."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from talweg.errors import ModelError
from talweg.expressions import shaping
from talweg.expressions.arithmetic import joint_shape, matmul, operands, pairwise
from talweg.expressions.expression import PARAMETER, VARIABLE, Expression
from talweg.expressions.leaves import as_expression
from talweg.expressions.nodes import Apply, Mapped, atom, written
from talweg.expressions.rows import PerRow
from talweg.expressions.shaping import argument, call_template, matrix_argument, total
from talweg.functions import elementary, losses, piecewise, reductions, special, spectral
from talweg.functions.base import Function
from talweg.linear.gradient import Gradient


def _each(make: Callable[..., Function], name: str, x: Any, **settings: Any) -> Expression:
    x = argument(x, name)
    if not settings:
        return Apply(x.shape, make, (x,), name + "({})")
    given = tuple(_setting(value, f"`{key}` of {name}") for key, value in settings.items())
    if not any(setting.flags & PARAMETER for setting in given):
        make(*(float(setting.evaluate({})) for setting in given))  # Refuse a bad one right here.
    return Apply(x.shape, make, (x,), name + "({}" + ", {}" * len(given) + ")", given)


def _setting(value: Any, role: str) -> Expression:
    setting = as_expression(value, role)
    if setting.shape or setting.flags & VARIABLE:
        raise ModelError(f"{role} has to be one number or a scalar parameter, not `{setting}`.")
    return setting


def elementwise(make: Callable[..., Function], name: str, doc: str) -> Callable[[Any], Any]:
    def function(x: Any) -> Expression:
        return _each(make, name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return atom(function)


def _transcendental(name: str, doc: str) -> Callable[[Any], Any]:
    return elementwise(partial(elementary.Transcendental, name), name, doc)


def of_special(name: str, doc: str = "") -> Callable[[Any], Any]:
    return elementwise(partial(special.Special, name), name, doc)


@atom
def entrywise(make: Callable[..., Function], name: str, *args: Any) -> Expression:
    """A function of the corresponding entries of its arguments, which broadcast."""
    given = tuple(argument(each, name) for each in args)
    shape = np.broadcast_shapes(*(joint_shape(given[0], name, each) for each in given))
    return Apply(shape, make, given, f"{name}({', '.join(['{}'] * len(given))})")


abs = elementwise(piecewise.Abs, "abs", "The magnitude of each entry.")
pos = elementwise(piecewise.Pos, "pos", "max(x, 0) for each entry.")
square = elementwise(losses.Square, "square", "The square of each entry.")
sqrt = elementwise(partial(elementary.Power, 0.5), "sqrt", "The square root of each entry.")
exp = elementwise(losses.Exp, "exp", "The exponential of each entry.")
log = elementwise(elementary.Log, "log", "The natural logarithm of each entry.")
log1p = elementwise(elementary.Log1p, "log1p", "log(1 + x) for each entry.")
sigmoid = elementwise(elementary.Sigmoid, "sigmoid", "1 / (1 + exp(-x)) for each entry.")
softplus = elementwise(losses.Softplus, "softplus", "log(1 + exp(x)) for each entry.")
sin = _transcendental("sin", "The sine of each entry.")
cos = _transcendental("cos", "The cosine of each entry.")
tan = _transcendental("tan", "The tangent of each entry.")
arctan = _transcendental("arctan", "The inverse tangent of each entry.")
tanh = _transcendental("tanh", "The hyperbolic tangent of each entry.")
erf = _transcendental("erf", "The error function of each entry.")
gammaln = _transcendental("gammaln", "log |gamma(x)| for each entry.")
expm1 = elementwise(special.Expm1, "expm1", "exp(x) - 1 for each entry, accurate near zero.")
ndtr = of_special("ndtr", "The standard normal distribution function of each entry.")
log_ndtr = of_special("log_ndtr", "log(ndtr(x)) for each entry, accurate far in the tails.")


@atom
def huber(r: Any, delta: Any = 1.0) -> Expression:
    """r**2 / 2 where |r| <= delta, and delta * (|r| - delta / 2) beyond."""
    return _each(losses.Huber, "huber", r, delta=delta)


@atom
def pinball(r: Any, q: Any) -> Expression:
    """The loss of quantile `q`, for r = observed - predicted: max(q * r, (q - 1) * r)."""
    return _each(piecewise.Pinball, "pinball", r, q=q)


@atom
def xlogy(x: Any, y: Any) -> Expression:
    """x * log(y), and zero where x is zero."""
    return pairwise(elementary.XLogY, x, "xlogy", y, "xlogy({}, {})")


@atom
def maximum(a: Any, b: Any) -> Expression:
    """The larger of each pair of entries."""
    return pairwise(piecewise.Maximum, a, "maximum", b, "maximum({}, {})")


@atom
def minimum(a: Any, b: Any) -> Expression:
    """The smaller of each pair of entries."""
    a, b = operands(a, "minimum", b)
    return written(-maximum(-a, -b), "minimum({}, {})", a, b)


def _reduce(
    make: Callable[..., Function],
    name: str,
    x: Any,
    axis: Any,
    keepdims: bool,
    settings: tuple[Expression, ...] = (),
) -> Expression:
    x = argument(x, name)
    if not settings and PerRow.applies(x, axis):
        return PerRow(partial(_reduce, make, name, axis=1, keepdims=keepdims), x, keepdims, name)
    order, length, shape = shaping.segments(x, axis, keepdims)
    arranged = x if order is None else shaping.rearranged(x, order, "")
    node = Apply(shape, make, (arranged,), "", settings, np.arange(0, x.size, length))
    return written(node, call_template(name, axis), x)


@atom
def max(x: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    """The largest entry, or the largest along `axis`."""
    return _reduce(piecewise.Max, "max", x, axis, keepdims)


@atom
def min(x: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    """The smallest entry, or the smallest along `axis`."""
    x = argument(x, "min")
    return written(-max(-x, axis, keepdims=keepdims), call_template("min", axis), x)


@atom
def log_sum_exp(x: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    """log(sum(exp(x))), without overflow."""
    return _reduce(reductions.LogSumExp, "log_sum_exp", x, axis, keepdims)


def _sum_of(make: Any, name: str, x: Any, axis: Any, keepdims: bool) -> Expression:
    x = argument(x, name)
    node = total(_each(make, make.name, x), axis, keepdims, name)
    return written(node, node.notation[0], x)


@atom
def sum_squares(x: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    """The sum of the squares of the entries."""
    return _sum_of(losses.Square, "sum_squares", x, axis, keepdims)


@atom
def norm0(x: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    """The number of nonzero entries."""
    return _sum_of(piecewise.Nonzero, "norm0", x, axis, keepdims)


@atom
def norm1(x: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    """The sum of the magnitudes of the entries."""
    return _sum_of(piecewise.Abs, "norm1", x, axis, keepdims)


@atom
def norm2(x: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    """The Euclidean length of the entries."""
    return _reduce(reductions.Norm, "norm2", x, axis, keepdims)


@atom
def norm_inf(x: Any, axis: Any = None, *, keepdims: bool = False) -> Expression:
    """The largest magnitude of an entry."""
    x = argument(x, "norm_inf")
    return written(max(abs(x), axis, keepdims=keepdims), call_template("norm_inf", axis), x)


@atom
def norm(x: Any, p: Any = None, axis: Any = None, *, keepdims: bool = False) -> Expression:
    """The `p`-norm, as in `numpy.linalg.norm`.

    So for a matrix and no `axis`, 1, 2 and inf are operator norms, and "fro" and "nuc" are allowed;
    `norm1`, `norm2` and `norm_inf` are the entrywise ones.
    """
    x = argument(x, "norm")
    if isinstance(p, Expression):
        return _reduce(reductions.Norm, "norm", x, axis, keepdims, (_setting(p, "`p` of norm"),))
    if p is None or p == "fro":
        return norm2(x, axis, keepdims=keepdims)
    if x.ndim > 1 if axis is None else np.size(axis) > 1:
        matrix = matrix_argument(x, f"norm with p={p} and no single axis")
        node = _matrix_norm(matrix if axis is None else matrix.transpose(axis), p)
        return node.reshape(1, 1) if keepdims else node
    named = {0: norm0, 1: norm1, 2: norm2, np.inf: norm_inf, "inf": norm_inf}
    if p in named:
        return named[p](x, axis, keepdims=keepdims)
    if isinstance(p, str):
        raise ModelError(f"norm of a vector takes a number or numpy.inf for `p`, not {p!r}.")
    reductions.Norm(p)
    return _reduce(partial(reductions.Norm, float(p)), f"norm{p:g}", x, axis, keepdims)


def _matrix_norm(x: Expression, p: Any) -> Expression:
    if p == "nuc":
        return nuclear_norm(x)
    if p == 2:
        return _of_matrix(spectral.SpectralNorm, "norm({}, 2)", x)
    if p in (1, np.inf, "inf"):
        return written(max(norm1(x, axis=0 if p == 1 else 1)), f"norm({{}}, {p})", x)
    raise ModelError(f"norm of a matrix takes p = 1, 2, inf, 'fro' or 'nuc', not {p!r}.")


@atom
def group_norm(x: Any, groups: Any, weights: Any = None) -> Expression:
    """The weighted sum of the Euclidean lengths of groups of entries.

    `groups` has one label for each entry of `x`. `weights` has one number for each label, in sorted
    order, and defaults to the square root of each group's size. If the labels count from zero and
    some are unused, `weights` may also be indexed by label.
    """
    x, labels = argument(x, "group_norm"), np.asarray(groups)
    if labels.shape not in (x.shape, (x.size,)):
        raise ModelError(
            f"`groups` has shape {labels.shape}, but `{x}` has shape {x.shape}. "
            "Give one label for each entry."
        )
    listed: Any = labels
    missing = np.flatnonzero((listed != listed) | (listed.dtype == object and listed == None))  # noqa: E711
    if len(missing):
        raise ModelError(f"`groups` has no label at index {missing[0]}. Give every entry a group.")
    names, group, sizes = np.unique(labels.ravel(), return_inverse=True, return_counts=True)
    weights = as_expression(np.sqrt(sizes) if weights is None else weights, "`weights`")
    numbered = names.dtype.kind in "iu" and 0 <= names[0] and names[-1] < weights.size
    if numbered and weights.ndim == 1 and weights.size > len(names):
        weights = weights[names]  # Some numbered groups are empty.
    if weights.shape not in ((), sizes.shape):
        raise ModelError(
            f"`weights` has shape {weights.shape}, but `groups` has {len(sizes)} labels. "
            "Give one weight for each label, in sorted order."
        )
    arranged = shaping.rearranged(x, np.argsort(group, kind="stable"), "")
    lengths = Apply(sizes.shape, reductions.Norm, (arranged,), "", (), sizes.cumsum() - sizes)
    written(lengths, "group_norm({})", x)
    return written(shaping.sum(weights * lengths), "group_norm({})", x)


@atom
def tv(
    x: Any, isotropic: bool = True, *, axes: Any = None, channel_axis: int | None = None
) -> Expression:
    """Total variation: forward differences, zero past the last entry.

    Isotropic total variation sums each point's gradient length; otherwise, their magnitudes.
    Differences run along `axes`: by default, all but `channel_axis`. An isotropic length spans the
    channels of `channel_axis`, so that colours change together; other axes are simply summed over.
    """
    x = argument(x, "tv")
    along = shaping.image_axes(x, "tv", axes, channel_axis)
    if x.ndim == 1 < x.size:
        return written(norm1(shaping.diff(x)), "tv({})", x)
    linear = Gradient(x.shape, along)
    gradient: Expression = Mapped((*x.shape, len(along)), x, linear, "gradient({})")
    width = len(along) if isotropic else 1
    if isotropic and channel_axis is not None:
        width *= x.shape[channel_axis]
        if (channel := channel_axis % x.ndim) < x.ndim - 1:
            order = np.moveaxis(gradient.positions(), channel, -2)
            gradient = shaping.rearranged(gradient, order, "{}")
    if width == 1:
        return written(norm1(gradient), "tv({})", x)
    starts = np.arange(0, gradient.size, width)
    lengths = Apply(starts.shape, reductions.Norm, (gradient,), "", (), starts)
    return written(shaping.sum(written(lengths, "tv({})", x)), "tv({})", x)


@atom
def quad_form(x: Any, matrix: Any) -> Expression:
    """x @ matrix @ x."""
    x, matrix = argument(x, "quad_form"), matrix_argument(matrix, "quad_form", square=True)
    vector = x if x.ndim == 1 else x.ravel()
    return written(matmul(vector, matmul(matrix, vector)), "quad_form({}, {})", x, matrix)


def _of_matrix(make: type[spectral.OfMatrix], template: str, x: Expression) -> Expression:
    return Apply((), partial(make, (x.shape[0], x.shape[1])), (x,), template)


@atom
def nuclear_norm(x: Any) -> Expression:
    """The sum of a matrix's singular values."""
    return _of_matrix(spectral.NuclearNorm, "nuclear_norm({})", matrix_argument(x, "nuclear_norm"))


@atom
def rank(x: Any) -> Expression:
    """The number of a matrix's nonzero singular values."""
    return _of_matrix(spectral.Rank, "rank({})", matrix_argument(x, "rank"))


@atom
def log_det(x: Any) -> Expression:
    """The logarithm of the determinant of a symmetric positive definite matrix."""
    return _of_matrix(spectral.LogDet, "log_det({})", matrix_argument(x, "log_det", square=True))


@atom
def lambda_max(x: Any) -> Expression:
    """The largest eigenvalue of a symmetric matrix. A model that uses it makes `x` symmetric."""
    x = matrix_argument(x, "lambda_max", square=True)
    return _of_matrix(spectral.LambdaMax, "lambda_max({})", x)


@atom
def lambda_min(x: Any) -> Expression:
    """The least eigenvalue of a symmetric matrix: `lambda_min(x) >= 0` makes `x` semidefinite."""
    x = matrix_argument(x, "lambda_min", square=True)
    return written(-lambda_max(-x), "lambda_min({})", x)
