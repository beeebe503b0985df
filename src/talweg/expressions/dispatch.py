"""NumPy's and SciPy's functions, called on expressions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from talweg.expressions import arithmetic, atoms, constraints, shaping
from talweg.expressions.expression import VARIABLE, Expression
from talweg.expressions.nodes import written


def _log_add_exp(a: Any, b: Any) -> Expression:
    a, b = arithmetic.operands(a, "logaddexp", b)
    base, other = (b, a) if a.flags & VARIABLE else (a, b)
    return written(base + atoms.softplus(other - base), "logaddexp({}, {})", a, b)


def _comparison(relation: str) -> Callable[[Any, Any], Any]:
    return lambda left, right: constraints.compare(left, relation, right)


_SAME_NAME = "abs square sqrt exp log log1p sin cos tan arctan tanh erf gammaln xlogy"
_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: getattr(atoms, name) for name in [*_SAME_NAME.split(), "maximum", "minimum"]},
    "add": arithmetic.add,
    "subtract": arithmetic.subtract,
    "multiply": arithmetic.multiply,
    "divide": arithmetic.divide,
    "negative": arithmetic.negative,
    "power": arithmetic.power,
    "float_power": arithmetic.power,
    "matmul": arithmetic.matmul,
    "positive": lambda x: x,
    "reciprocal": lambda x: 1 / x,
    "absolute": atoms.abs,
    "fabs": atoms.abs,
    "fmax": atoms.maximum,
    "fmin": atoms.minimum,
    "expm1": lambda x: atoms.exp(x) - 1,
    "exp2": lambda x: 2.0**x,
    "log2": lambda x: atoms.log(x) / math.log(2),
    "log10": lambda x: atoms.log(x) / math.log(10),
    "cosh": lambda x: (atoms.exp(x) + atoms.exp(-x)) / 2,
    "sinh": lambda x: (atoms.exp(x) - atoms.exp(-x)) / 2,
    "hypot": lambda a, b: atoms.sqrt(a**2 + b**2),
    "logaddexp": _log_add_exp,
    "expit": atoms.sigmoid,
    "log_expit": lambda x: -atoms.softplus(-x),
    "entr": lambda x: -atoms.xlogy(x, x),
    "huber": lambda delta, r: atoms.huber(r, delta),
    "less_equal": _comparison("<="),
    "greater_equal": _comparison(">="),
    "less": _comparison("<"),
    "greater": _comparison(">"),
    "equal": _comparison("=="),
}


def _rearrange(function: Any, x: Expression, *args: Any, **options: Any) -> Expression:
    """Any NumPy function that only moves entries about."""
    positions = function(x.positions(), *args, **options)
    return shaping.rearranged(x, positions, function.__name__ + "({})")


def _average(x: Any, axis: Any = None, weights: Any = None) -> Expression:
    if weights is None:
        return shaping.mean(x, axis)
    x, weights = arithmetic.operands(x, "average", weights)
    if axis is not None and weights.ndim == 1 < x.ndim:
        weights = weights[(slice(None), *[None] * (x.ndim - 1 - axis % x.ndim))]
    return shaping.sum(weights * x, axis) / shaping.sum(weights, axis)


def _clip(x: Any, a_min: Any = None, a_max: Any = None) -> Expression:
    x = x if a_min is None else atoms.maximum(x, a_min)
    return x if a_max is None else atoms.minimum(x, a_max)


def _where(condition: Any, a: Any, b: Any) -> Expression:
    if isinstance(condition, constraints.Constraint | Expression):
        bool(condition)
    mask = np.asarray(condition, bool)
    return arithmetic.multiply(mask, a) + arithmetic.multiply(~mask, b)


def _outer(a: Any, b: Any) -> Expression:
    a, b = arithmetic.operands(a, "outer", b)
    return a.reshape(-1, 1) * b.reshape(1, -1)


def _inner(a: Any, b: Any) -> Expression:
    a, b = arithmetic.operands(a, "inner", b)
    return arithmetic.dot(a, b.T)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Expression:
    return atoms.norm(x, ord, axis, keepdims=keepdims)


_MOVES = "flip fliplr flipud roll repeat tile take swapaxes moveaxis expand_dims squeeze diagonal"
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{
        getattr(np, name): partial(_rearrange, getattr(np, name))
        for name in [*_MOVES.split(), "broadcast_to", "atleast_1d", "atleast_2d", "delete"]
    },
    **{join: partial(shaping.joined, join) for join in (np.hstack, np.vstack, np.column_stack)},
    **{
        getattr(np, name): getattr(shaping, name)
        for name in ("sum", "mean", "diff", "cumsum", "diag", "trace", "convolve", "transpose")
    },
    np.concatenate: shaping.concatenate,
    np.stack: shaping.stack,
    np.append: lambda a, values, axis=None: shaping.concatenate([a, values], axis),
    np.reshape: lambda x, shape, order="C": shaping.reshape(x, shape, order=order),
    np.ravel: Expression.ravel,
    np.max: atoms.max,
    np.amax: atoms.max,
    np.min: atoms.min,
    np.amin: atoms.min,
    np.average: _average,
    np.var: lambda x, axis=None: shaping.mean((x - x.mean(axis, keepdims=True)) ** 2, axis),
    np.clip: _clip,
    np.where: _where,
    np.dot: arithmetic.dot,
    np.inner: _inner,
    np.outer: _outer,
    np.count_nonzero: atoms.norm0,
    np.linalg.norm: _norm,
    np.linalg.matrix_rank: atoms.rank,
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x: x.size,
}


def _unknown(name: str) -> TypeError:
    return TypeError(
        f"`{name}` does not take talweg expressions. Write it with the atoms listed in the guide, "
        "or apply it to result[expression] after solving."
    )


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    name = ufunc.__name__
    if "out" in options:
        raise TypeError(
            "An array cannot hold an expression: write `a = a + expression`, not `a += expression`."
        )
    if method != "__call__" or name not in _UFUNCS:
        raise _unknown(name if method == "__call__" else f"{name}.{method}")
    return _UFUNCS[name](*inputs, **options)


def call_function(function: Any, args: Any, options: dict[str, Any]) -> Any:
    if function not in _FUNCTIONS:
        raise _unknown(f"{function.__module__}.{function.__name__}")
    return _FUNCTIONS[function](*args, **options)
