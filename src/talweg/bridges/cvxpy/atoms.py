"""CVXPY's atoms in talweg's terms.

A rule takes the CVXPY node and its arguments, each an expression or plain data. It need not get
axes of length one right. Rules go by exact class name: CVXPY exports few of the classes, and a
subclass is often another function (`log1p` derives from `log`).
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from talweg.errors import UnsupportedModelError
from talweg.expressions import arithmetic, atoms, shaping
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import VARIABLE, Expression
from talweg.expressions.leaves import Variable, as_expression
from talweg.functions.elementary import RelativeEntropy, SquareOver


class Constrained(NamedTuple):
    """An atom that brings constraints, or variables, of its own."""

    expression: Expression
    constraints: list[Constraint]
    #: Whether it equals the atom only once optimised over new variables, in a convex problem.
    is_epigraph: bool = True
    #: A matrix that CVXPY inverts to evaluate the atom.
    inverted: Any = None


Rule = Callable[..., Expression | Constrained]


def unsupported(what: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"talweg has no counterpart of {what}. Rewrite that part, or use one of CVXPY's solvers."
    )


def varies(value: Any) -> bool:
    return isinstance(value, Expression) and bool(value.flags & VARIABLE)


def semidefinite(x: Expression) -> Constraint:
    """As in CVXPY, a condition on the symmetric part alone."""
    if x.ndim > 2:
        raise unsupported("CVXPY's `PSD` on a stack of matrices")
    return atoms.lambda_min((x + x.T) / 2) >= 0


def relative_entropy(x: Any, y: Any) -> Expression:
    if varies(x) and varies(y):
        return arithmetic.pairwise(RelativeEntropy, x, "rel_entr", y, "rel_entr({}, {})")
    return arithmetic.subtract(atoms.xlogy(x, x), atoms.xlogy(x, y))


def _plain(function: Callable[..., Any]) -> Rule:
    return lambda node, *args: function(*args)


def _folded(function: Callable[..., Any]) -> Rule:
    return lambda node, *args: reduce(function, args)


def _along_axis(function: Callable[..., Any]) -> Rule:
    return lambda node, x: function(x, node.axis)


def _joined(join: Callable[..., Any], parts: Any, *options: Any) -> Expression:
    return shaping.joined(join, [part for part in parts if 0 not in np.shape(part)], *options)


def _product(node: Any, left: Any, right: Any) -> Expression:
    if not all(arg.shape for arg in node.args):
        return arithmetic.multiply(left, right)
    if node.ndim > 2:
        raise unsupported("CVXPY's `matmul` of stacks of matrices")
    return arithmetic.matmul(left, right)


def _kron(node: Any, *factors: Any) -> Expression:
    left, right = (as_expression(factor, "A factor of kron") for factor in factors)
    return left[:, None, :, None] * right[None, :, None, :]


def _convolve(node: Any, kernel: Any, x: Any) -> Expression:
    if isinstance(kernel, Expression):
        raise unsupported("CVXPY's `convolve` with a parameter for its kernel")
    return shaping.convolve(x.ravel(), np.ravel(kernel))


def _power(node: Any, x: Any, p: Any) -> Expression | Constrained:
    """CVXPY confines x to x >= 0 unless p is 0, 1, 2, 4, 8...; NumPy only if p is a fraction."""
    if not varies(x):
        return arithmetic.power(x, p)
    if isinstance(p, Expression):
        raise unsupported("CVXPY's `power` with a parameter for its exponent")
    if p < 0 and p % 1 == 0:
        return atoms.sqrt(x) ** (2 * p)
    if p <= 1 or math.log2(p) % 1 == 0:
        return x**p
    return Constrained(atoms.pos(x) ** p, [x >= 0] if node.args[0].is_concave() else [], False)


def _pnorm(node: Any, x: Expression) -> Expression:
    p = float(node.original_p)
    if p == 2:
        return atoms.norm2(x, node.axis)
    if p < 1 or np.size(node.axis) > 1:
        raise unsupported(f"CVXPY's `pnorm` with p = {p:g} and axis = {node.axis}")
    return atoms.norm(x.ravel() if node.axis is None else x, p, node.axis)


def _quad_over_lin(node: Any, x: Any, y: Any) -> Expression | Constrained:
    axis = getattr(node, "axis", None)
    if not varies(y):  # As in every `sum_squares`.
        squares = atoms.sum_squares(x, axis)
        return squares if isinstance(y, float) and y == 1 else arithmetic.divide(squares, y)
    denominator = Variable(lower=0)
    quotient = arithmetic.pairwise(SquareOver, atoms.norm2(x, axis), "/", denominator, "{}**2 / {}")
    return Constrained(quotient, [denominator <= y])


def _matrix_frac(node: Any, x: Any, matrix: Any) -> Constrained:
    """By the Schur complement: the trace of a bound on x.T @ inv(matrix) @ x."""
    x = as_expression(x, "The argument of matrix_frac").reshape(matrix.shape[0], -1)
    bound = Variable((x.shape[1], x.shape[1]))
    rows = [shaping.concatenate(row, axis=1) for row in ([matrix, x], [x.T, bound])]
    schur = semidefinite(shaping.concatenate(rows))
    return Constrained(shaping.trace(bound), [schur], inverted=matrix)


def _geo_mean(node: Any, x: Expression) -> Constrained:
    """t * log(t / mean) <= 0 says 0 <= t <= mean."""
    if getattr(node, "axis", None) is not None or len(node.w) != x.size:
        raise unsupported("CVXPY's `geo_mean` along an axis, or with a zero weight")
    mean = Variable(lower=0)
    entropies = relative_entropy(mean, x.ravel("F"))
    return Constrained(mean, [shaping.sum(entropies * np.array(node.w, float)) <= 0])


def _lambda_max(node: Any, x: Expression) -> Expression:
    if x.ndim > 2:
        raise unsupported("CVXPY's `lambda_max` of a stack of matrices")
    return atoms.lambda_max(x)


def _sum_largest(node: Any, x: Expression) -> Constrained:
    axis = getattr(node, "axis", None)
    threshold = Variable(shaping.segments(x, axis, keepdims=axis is not None)[2])
    excess = shaping.sum(atoms.pos(x - threshold), axis, keepdims=axis is not None)
    return Constrained(excess + float(min(node.k, x.size // threshold.size)) * threshold, [])


_SAME = ("conj", "real", "Promote", "broadcast_to")  # The caller broadcasts.
_WRAPS = ("nonneg", "nonpos", "psd", "nsd", "symmetric", "hermitian", "skew_symmetric")

RULES: dict[str, Rule] = {
    **dict.fromkeys([*_SAME, *(f"{kind}_wrap" for kind in _WRAPS)], lambda node, x: x),
    # Affine.
    "AddExpression": _folded(arithmetic.add),
    "NegExpression": _plain(arithmetic.negative),
    "multiply": _plain(arithmetic.multiply),
    "DivExpression": _plain(arithmetic.divide),
    "MulExpression": _product,
    "index": lambda node, x: x[node.get_data()[-1]],
    "special_index": lambda node, x: x[node.key],
    "reshape": lambda node, x: x.reshape(node.shape, order=node.order),
    "transpose": lambda node, x: shaping.transpose(x, node.axes),
    "Hstack": lambda node, *parts: _joined(np.hstack, parts),
    "Vstack": lambda node, *parts: _joined(np.vstack, parts),
    "Concatenate": lambda node, *parts: _joined(np.concatenate, parts, node.axis),
    "Sum": _along_axis(shaping.sum),
    "cumsum": _along_axis(shaping.cumsum),
    "Trace": lambda node, x: shaping.sum(x[(..., *np.diag_indices(x.shape[-1]))], -1),
    "diag_vec": lambda node, x: shaping.diag(x.ravel(), node.k),
    "diag_mat": lambda node, x: shaping.diag(x, node.k),
    "upper_tri": lambda node, x: x[(..., *np.triu_indices(x.shape[-1], 1))],
    "kron": _kron,
    "conv": _convolve,
    "convolve": _convolve,
    # Elementwise.
    "abs": _plain(atoms.abs),
    "exp": _plain(atoms.exp),
    "log": _plain(atoms.log),
    "log1p": _plain(atoms.log1p),
    "logistic": _plain(atoms.softplus),
    "entr": lambda node, x: -atoms.xlogy(x, x),
    "rel_entr": _plain(relative_entropy),
    "kl_div": lambda node, x, y: relative_entropy(x, y) - x + y,
    "HuberAtom": lambda node, x, delta: 2 * atoms.huber(x, delta),
    "maximum": _folded(atoms.maximum),
    "minimum": _folded(atoms.minimum),
    "Power": _power,
    "PowerApprox": _power,
    # Reductions.
    "max": _along_axis(atoms.max),
    "min": _along_axis(atoms.min),
    "log_sum_exp": _along_axis(atoms.log_sum_exp),
    "norm1": _along_axis(atoms.norm1),
    "norm_inf": _along_axis(atoms.norm_inf),
    "Pnorm": _pnorm,
    "PnormApprox": _pnorm,
    "QuadForm": _plain(atoms.quad_form),
    "quad_over_lin": _quad_over_lin,
    "sum_largest": _sum_largest,
    "GeoMean": _geo_mean,
    "GeoMeanApprox": _geo_mean,
    # Of a matrix.
    "normNuc": _plain(atoms.nuclear_norm),
    "sigma_max": lambda node, x: atoms.norm(x, 2),
    "log_det": _plain(atoms.log_det),
    "lambda_max": _lambda_max,
    "MatrixFrac": _matrix_frac,
    "tr_inv": lambda node, x: _matrix_frac(node, np.eye(x.shape[0]), x),
}
# Earlier releases of CVXPY name these classes as it names their functions.
RULES |= {
    "huber": RULES["HuberAtom"],
    "power": _power,
    "geo_mean": _geo_mean,
    "trace": RULES["Trace"],
}

#: Attributes that hold a further argument, which CVXPY keeps out of `args`.
SETTINGS = {"HuberAtom": "M", "huber": "M", "Power": "p", "PowerApprox": "p", "power": "p"}
#: Atoms whose arguments broadcast against each other.
BROADCASTING = frozenset(
    ["AddExpression", "multiply", "DivExpression", "maximum", "minimum", "rel_entr", "kl_div"]
)
