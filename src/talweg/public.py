"""The names that `import talweg` offers."""

from typing import TYPE_CHECKING, Any

from talweg.errors import ConvergenceWarning, ModelError, NoValueError, UnsupportedModelError
from talweg.explanation import Explanation
from talweg.expressions.arithmetic import matmul
from talweg.expressions.atoms import (
    abs,
    arctan,
    cos,
    erf,
    exp,
    gammaln,
    group_norm,
    huber,
    lambda_max,
    lambda_min,
    log,
    log1p,
    log_det,
    log_sum_exp,
    max,
    maximum,
    min,
    minimum,
    norm,
    norm0,
    norm1,
    norm2,
    norm_inf,
    nuclear_norm,
    pinball,
    pos,
    quad_form,
    rank,
    sigmoid,
    sin,
    softplus,
    sqrt,
    square,
    sum_squares,
    tan,
    tanh,
    tv,
    xlogy,
)
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import Expression
from talweg.expressions.fields import Function, Interval, Known, integral
from talweg.expressions.leaves import Parameter, Variable
from talweg.expressions.rows import row_blocks
from talweg.expressions.shaping import (
    concatenate,
    convolve,
    cumsum,
    diag,
    diff,
    mean,
    reshape,
    stack,
    sum,
    trace,
    wavelet,
)
from talweg.loading import load
from talweg.problem import Problem
from talweg.results.certificate import Certificate, Status
from talweg.results.conflict import Conflict
from talweg.results.path import Path
from talweg.results.result import Result

#: The modules of the names that most programs do without.
_ON_DEMAND = {
    "from_cvxpy": "bridges.cvxpy",
    "minimize": "bridges.scipy",
    "CurveFit": "curves",
    "curve_fit": "curves",
    "Derivatives": "differentiation",
    "derivative": "expressions.calculus",
    "euler_lagrange": "expressions.calculus",
    "smooth_loss": "expressions.extending",
    "Relaxation": "relaxation.problem",
}

if TYPE_CHECKING:
    from talweg import methods, stats, transforms
    from talweg.bridges.cvxpy import from_cvxpy
    from talweg.bridges.scipy import minimize
    from talweg.curves import CurveFit, curve_fit
    from talweg.differentiation import Derivatives
    from talweg.expressions.calculus import derivative, euler_lagrange
    from talweg.expressions.extending import smooth_loss
    from talweg.relaxation.problem import Relaxation
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'talweg' has no attribute {name!r}")
        return getattr(load(_ON_DEMAND[name]), name) if name in _ON_DEMAND else load(name)


__all__ = [
    "Certificate",
    "Conflict",
    "Constraint",
    "ConvergenceWarning",
    "CurveFit",
    "Derivatives",
    "Explanation",
    "Expression",
    "Function",
    "Interval",
    "Known",
    "ModelError",
    "NoValueError",
    "Parameter",
    "Path",
    "Problem",
    "Relaxation",
    "Result",
    "Status",
    "UnsupportedModelError",
    "Variable",
    "abs",
    "arctan",
    "concatenate",
    "convolve",
    "cos",
    "cumsum",
    "curve_fit",
    "derivative",
    "diag",
    "diff",
    "erf",
    "euler_lagrange",
    "exp",
    "from_cvxpy",
    "gammaln",
    "group_norm",
    "huber",
    "integral",
    "lambda_max",
    "lambda_min",
    "log",
    "log1p",
    "log_det",
    "log_sum_exp",
    "matmul",
    "max",
    "maximum",
    "mean",
    "methods",
    "min",
    "minimize",
    "minimum",
    "norm",
    "norm0",
    "norm1",
    "norm2",
    "norm_inf",
    "nuclear_norm",
    "pinball",
    "pos",
    "quad_form",
    "rank",
    "reshape",
    "row_blocks",
    "sigmoid",
    "sin",
    "smooth_loss",
    "softplus",
    "sqrt",
    "square",
    "stack",
    "stats",
    "sum",
    "sum_squares",
    "tan",
    "tanh",
    "trace",
    "transforms",
    "tv",
    "wavelet",
    "xlogy",
]
