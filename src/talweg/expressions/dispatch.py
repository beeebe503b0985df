"""NumPy's and SciPy's functions, called on expressions."""

import math
from collections.abc import Callable
from functools import cache, partial
from types import FrameType
from typing import Any

import numpy as np

from talweg.expressions import arithmetic, atoms, constraints, data, products, shaping
from talweg.expressions.expression import VARIABLE, Expression
from talweg.expressions.nodes import Concatenation, written
from talweg.functions import special
from talweg.functions.special_tails import LogBetaTail, LogGammaTail


def _log_add_exp(a: Any, b: Any) -> Expression:
    a, b = arithmetic.operands(a, "logaddexp", b)
    base, other = (b, a) if a.flags & VARIABLE else (a, b)
    return written(base + atoms.softplus(other - base), "logaddexp({}, {})", a, b)


def _log_beta(a: Any, b: Any) -> Expression:
    a, b = arithmetic.operands(a, "betaln", b)
    logs = atoms.gammaln(a) + atoms.gammaln(b) - atoms.gammaln(a + b)
    return written(logs, "betaln({}, {})", a, b)


def _logit(p: Any) -> Any:
    return np.log(p) - np.log1p(-p)


def _incomplete(tail: Any, link: Any, upper: bool, *args: Any) -> Expression:
    """A regularised incomplete gamma or beta function, with SciPy's order of arguments."""
    *shapes, x = args
    varies = any(isinstance(each, Expression) and each.flags & VARIABLE for each in shapes)
    if not isinstance(x, Expression):  # At an end of the range, take the nearest finite link.
        with np.errstate(divide="ignore"):
            x = np.clip(link(shaping.fixed_array(x, f"The limit of the {tail.name}")), -1e5, 1e5)
    else:
        x = link(x)
    return atoms.exp(atoms.entrywise(partial(tail, upper, varies), tail.name, x, *shapes))


def _comparison(relation: str) -> Callable[[Any, Any], Any]:
    return lambda left, right: constraints.compare(left, relation, right)


#: Along the axis of a list, these give the right answer whatever the shape of its members.
_ENTRYWISE = "_wrapreduction", "_mean"
COSH = "cosh({})"
_SAME_NAME = "abs square sqrt exp log log1p sin cos tan arctan tanh erf gammaln xlogy expm1"


@cache
def _ufuncs() -> dict[str, Callable[..., Any]]:
    return {
        **{name: getattr(atoms, name) for name in [*_SAME_NAME.split(), "maximum", "minimum"]},
        "add": arithmetic.add,
        "subtract": arithmetic.subtract,
        "multiply": arithmetic.multiply,
        "divide": arithmetic.divide,
        "negative": arithmetic.negative,
        "power": arithmetic.power,
        "float_power": arithmetic.power,
        "matmul": arithmetic.matmul,
        "matvec": arithmetic.matmul,
        "vecmat": arithmetic.matmul,
        "vecdot": lambda a, b, axis=-1: shaping.sum(a * b, axis),
        "conjugate": lambda x: x,
        "add.reduce": lambda x, axis=0, keepdims=False: x.sum(axis, keepdims),
        "add.accumulate": lambda x, axis=0: x.cumsum(axis),
        "maximum.reduce": lambda x, axis=0, keepdims=False: x.max(axis, keepdims),
        "minimum.reduce": lambda x, axis=0, keepdims=False: x.min(axis, keepdims),
        "logaddexp.reduce": lambda x, axis=0: atoms.log_sum_exp(x, axis),
        "positive": lambda x: x,
        "reciprocal": lambda x: 1 / x,
        "absolute": atoms.abs,
        "fabs": atoms.abs,
        "fmax": atoms.maximum,
        "fmin": atoms.minimum,
        **{name: atoms.of_special(name) for name in special.RULES},
        "arctan2": partial(atoms.entrywise, special.Arctan2, "arctan2"),
        "betaln": _log_beta,
        "beta": lambda a, b: atoms.exp(_log_beta(a, b)),
        "gammainc": partial(_incomplete, LogGammaTail, np.log, False),
        "gammaincc": partial(_incomplete, LogGammaTail, np.log, True),
        "betainc": partial(_incomplete, LogBetaTail, _logit, False),
        "betaincc": partial(_incomplete, LogBetaTail, _logit, True),
        "logit": _logit,
        "rel_entr": lambda x, y: x * atoms.log(x / y),
        "multiply.reduce": lambda x, axis=0, keepdims=False: products.prod(x, axis, keepdims),
        **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
        **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
        "exp2": lambda x: 2.0**x,
        "log2": lambda x: atoms.log(x) / math.log(2),
        "log10": lambda x: atoms.log(x) / math.log(10),
        "cosh": lambda x: written((atoms.exp(x) + atoms.exp(-x)) / 2, COSH, x),
        "hypot": lambda a, b: atoms.sqrt(a**2 + b**2),
        "logaddexp": _log_add_exp,
        "expit": atoms.sigmoid,
        "log_expit": lambda x: -atoms.softplus(-x),
        "entr": lambda x: -atoms.xlogy(x, x),
        "xlog1py": lambda x, y: atoms.xlogy(x, 1 + y),
        "huber": lambda delta, r: atoms.huber(r, delta),
        "less_equal": _comparison("<="),
        "greater_equal": _comparison(">="),
        "less": _comparison("<"),
        "greater": _comparison(">"),
        "equal": _comparison("=="),
    }


def _rearrange(function: Any, x: Expression, *args: Any, **options: Any) -> Any:
    """Any NumPy function that only moves entries about."""
    positions = function(x.positions(), *args, **options)
    template = function.__name__ + "({})"
    if isinstance(positions, list | tuple):
        return [shaping.rearranged(x, part, template) for part in positions]
    return shaping.rearranged(x, positions, template)


def _triangle(function: Any, x: Expression, k: int = 0) -> Expression:
    return _where(function(np.ones(x.shape, bool), k), x, 0.0)


def _like(function: Any, x: Expression, *args: Any, **options: Any) -> Any:
    """Any NumPy function that only reads the shape."""
    return function(np.broadcast_to(0.0, x.shape), *args, **options)


def _variance(x: Expression, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    squares = atoms.sum_squares(x - x.mean(axis, keepdims=True), axis, keepdims=keepdims)
    return squares / (x.size // squares.size - ddof)


def _polynomial(coefficients: Any, x: Any) -> Expression:
    coefficients, x = arithmetic.operands(coefficients, "polyval", x)
    return x[..., None] ** np.arange(len(coefficients))[::-1] @ coefficients


def _average(x: Any, axis: Any = None, weights: Any = None) -> Expression:
    if weights is None:
        return shaping.mean(x, axis)
    x, weights = arithmetic.operands(x, "average", weights)
    if axis is not None and weights.ndim == 1 < x.ndim:
        weights = weights[(slice(None), *[None] * (x.ndim - 1 - axis % x.ndim))]
    return shaping.sum(weights * x, axis) / shaping.sum(weights, axis)


def _clip(
    x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Expression:
    limits = [(atoms.maximum, limit, -math.inf) for limit in (a_min, min)]
    limits += [(atoms.minimum, limit, math.inf) for limit in (a_max, max)]
    for clamp, limit, absent in limits:
        if limit is not None and not (isinstance(limit, float) and limit == absent):
            x = clamp(x, limit)
    return x


def _where(condition: Any, a: Any, b: Any) -> Expression:
    if isinstance(condition, constraints.Constraint | Expression):
        bool(condition)
    data.require_in_memory(condition, "The condition of where")
    a, b = arithmetic.operands(a, "where", b)
    arithmetic.joint_shape(a, "where", b)
    # Entries are picked, not multiplied by a mask: the others may well be undefined.
    positions = np.where(condition, a.positions(), a.size + b.positions())
    picked = shaping.rearranged(Concatenation((a, b)), positions, "where(...)")
    return written(picked, f"where({data.describe(np.asarray(condition))}, {{}}, {{}})", a, b)


def _outer(a: Any, b: Any) -> Expression:
    a, b = arithmetic.operands(a, "outer", b)
    return a.reshape(-1, 1) * b.reshape(1, -1)


def _inner(a: Any, b: Any) -> Expression:
    a, b = arithmetic.operands(a, "inner", b)
    return arithmetic.dot(a, b.T)


def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Expression:
    y = np.moveaxis(y, axis, -1)
    if x is not None:
        dx = np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    return shaping.sum((y[..., 1:] + y[..., :-1]) * dx, -1) / 2


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Expression:
    return atoms.norm(x, ord, axis, keepdims=keepdims)


_MOVES = """
    array_split atleast_1d atleast_2d broadcast_to copy delete diagonal expand_dims flip fliplr
    flipud hsplit matrix_transpose moveaxis real repeat roll rot90 split squeeze swapaxes take
    take_along_axis tile vsplit
"""
_SHAPE_ONLY = "shape ndim size zeros_like ones_like full_like"


@cache
def _functions() -> dict[Any, Callable[..., Any]]:
    return {
        **{getattr(np, name): partial(_rearrange, getattr(np, name)) for name in _MOVES.split()},
        **{getattr(np, name): partial(_like, getattr(np, name)) for name in _SHAPE_ONLY.split()},
        **{triangle: partial(_triangle, triangle) for triangle in (np.triu, np.tril)},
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
        np.var: _variance,
        np.std: lambda *args, **options: atoms.sqrt(_variance(*args, **options)),
        np.polyval: _polynomial,
        np.vdot: lambda a, b: arithmetic.matmul(np.ravel(a), np.ravel(b)),
        np.clip: _clip,
        np.where: _where,
        np.dot: arithmetic.dot,
        np.inner: _inner,
        np.outer: _outer,
        np.prod: products.prod,
        np.cumprod: products.cumprod,
        np.cross: products.cross,
        np.kron: products.kron,
        np.einsum: products.einsum,
        np.trapezoid: _trapezoid,
        np.count_nonzero: atoms.norm0,
        np.linalg.norm: _norm,
        np.linalg.matrix_rank: atoms.rank,
    }


def _unknown(name: str) -> TypeError:
    return TypeError(
        f"`{name}` does not take talweg expressions. Write it with the atoms listed in the guide, "
        "or apply it to result[expression] after solving."
    )


def refuse_opaque(array: Expression, caller: FrameType) -> None:
    """Stop a library that has no way to defer to us from taking an array for one number.

    NumPy does not look for expressions inside a list, so numpy.sum([x, y]) would be `x + y`.
    """
    if "array_api_compat" in str(caller.f_globals.get("__name__")) and caller.f_back:
        caller = caller.f_back  # SciPy's wrapper of numpy.asarray.
    module, name = str(caller.f_globals.get("__name__")), caller.f_code.co_name
    is_product = name in ("dot", "matvec", "matmat", "__matmul__")
    if is_product and module.startswith(("pandas.", "scipy.sparse.linalg.")):
        raise TypeError(
            f"The product of a data frame or a LinearOperator cannot take `{array}`. "
            f"Write tw.matmul(data, {array})."
        )
    is_reduction = module.startswith("numpy.") and "axis" in caller.f_code.co_varnames
    if is_reduction and not (name in _ENTRYWISE and caller.f_locals["axis"] == 0):
        raise TypeError(
            f"NumPy takes `{array}` in a list for one number, but it has shape {array.shape}. "
            "Join the list first, with tw.stack, or use talweg's function, as in tw.sum([x, y])."
        )


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    if "out" in options:
        raise TypeError(
            "An array cannot hold an expression: write `a = a + expression`, not `a += expression`."
        )
    if name not in _ufuncs():
        raise _unknown(name)
    return _ufuncs()[name](*inputs, **options)


def call_function(function: Any, args: Any, options: dict[str, Any]) -> Any:
    if function not in _functions():
        raise _unknown(f"{function.__module__}.{function.__name__}")
    return _functions()[function](*args, **options)
