"""Check parameters, and see through the links that keep them in range."""

import math
from functools import partial
from typing import Any

import numpy as np

from talweg.arrays import Array, Shape
from talweg.errors import ModelError
from talweg.expressions import atoms, data, shaping
from talweg.expressions.expression import BLOCKS, PARAMETER, VARIABLE, Expression
from talweg.expressions.leaves import Constant, as_expression
from talweg.expressions.nodes import Apply, Combination
from talweg.functions.base import Function
from talweg.functions.elementary import Divide, Sigmoid, Times
from talweg.functions.losses import Exp, Softplus
from talweg.functions.special import Checked, Special, Within


def known(x: Expression) -> Array | None:
    """The value, if no solve can change it and it is in memory."""
    if x.flags & (VARIABLE | PARAMETER | BLOCKS):
        return None
    with np.errstate(divide="ignore"):  # What cannot happen has a log-probability of -inf.
        return data.dense(x.evaluate({}))


def require(holds: Any, values: Array, role: str, rule: str) -> None:
    """Refuse the first of `values` for which a rule does not hold."""
    if not np.all(holds):
        wrong = ~np.asarray(holds)
        first = np.unravel_index(wrong.argmax(), wrong.shape)
        where = f" at index {list(map(int, first))} ({wrong.sum()} such in all)" if first else ""
        value = np.broadcast_to(values, wrong.shape)[first]
        raise ModelError(f"{role} is {value:.6g}{where}, but {rule}.")


def positive(value: Any, role: str, *, zero: bool = False, upper: float = math.inf) -> Expression:
    x = as_expression(value, role)
    check = partial(_check_positive, role, zero, upper)
    if (values := known(x)) is not None:
        check(values)
    elif x.in_blocks and not x.flags & VARIABLE:
        return Apply(x.shape, partial(Checked, check), (x,), "{}")
    return x


def _check_positive(role: str, zero: bool, upper: float, values: Array) -> None:
    rule = "lie from 0 to 1" if upper == 1 else "be at least 0" if zero else "be positive"
    inside = ((values >= 0) if zero else (values > 0)) & (values <= upper)
    require(inside, values, role, f"has to {rule}")


def one_of(family: str, default: float | None = None, **ways: Any) -> tuple[str, Expression]:
    """The name and value of the one way in which a parameter was given, with a link undone."""
    given = [(name, value) for name, value in ways.items() if value is not None]
    if not given and default is not None:
        given = [(next(iter(ways)), default)]
    if len(given) != 1:
        names = ", ".join(f"`{name}`" for name in ways)
        raise ModelError(f"{family} takes exactly one of {names}.")
    ((name, value),) = given
    role = f"`{name}` of {family}"
    if name == "logit":
        return "p", atoms.sigmoid(as_expression(value, role))
    if name.startswith("log_"):
        return name.removeprefix("log_"), atoms.exp(as_expression(value, role))
    if name == "p":
        return name, positive(value, role, zero=True, upper=1.0)
    return name, positive(value, role, zero=name == "mu")


def _function(x: Expression) -> Function | None:
    return x.function(()) if type(x) is Apply and x.arity == len(x.args) else None


def _linked_log(x: Expression) -> Expression | None:
    """The logarithm, if the way in which `x` is built keeps it positive."""
    function = _function(x)
    if function == Exp():
        return x.args[0]
    if function == Sigmoid():
        return -atoms.softplus(-x.args[0])
    if function == Softplus() or ((values := known(x)) is not None and (values > 0).all()):
        return atoms.log(x)
    if function in (Times(), Divide()):
        left, right = map(_linked_log, x.args)
        if left is not None and right is not None:
            return left + right if function == Times() else left - right
    if type(x) is Combination and len(x.args) == 1 and x.coefficients[0] > 0:
        inner = _linked_log(x.args[0])
        return None if inner is None else inner + math.log(x.coefficients[0])
    return None


def log(x: Any) -> Any:
    if not isinstance(x, Expression):
        return np.log(x)
    if (linked := _linked_log(x)) is not None:
        return linked
    if _function(x) == Divide() and any(map(is_linked, x.args)):  # So the other is positive too.
        return log(x.args[0]) - log(x.args[1])
    return atoms.log(x)


def is_linked(x: Expression) -> bool:
    return _linked_log(x) is not None


def logit_of(p: Expression) -> Expression | None:
    """u, if p is written sigmoid(u) or 1 / (1 + exp(-u))."""
    if _function(p) == Sigmoid():
        return p.args[0]
    if _function(p) == Divide() and _is_one(p.args[0]):
        below = p.args[1]
        if type(below) is Combination and below.coefficients == (1.0, 1.0):
            for one, other in below.args, below.args[::-1]:
                if _is_one(one) and _function(other) == Exp():
                    return -other.args[0]
    return None


def logit(p: Expression) -> Any:
    linked = logit_of(p)
    return atoms.log(p) - atoms.log1p(-p) if linked is None else linked


def probit_of(p: Expression) -> Expression | None:
    return p.args[0] if _function(p) == Special("ndtr") else None


def _is_one(x: Expression) -> bool:
    return type(x) is Constant and not x.shape and x.value == 1


def within(x: Expression, upper: float) -> Expression:
    """`x`, but undefined outside its range, so that no fit can gain by leaving it."""
    if not x.flags & VARIABLE:
        return x
    return Apply(x.shape, partial(Within, upper), (x,), "{}")


def guarded(x: Expression) -> Expression:
    """A positive parameter, for a formula that does not take its logarithm."""
    return x if is_linked(x) else within(x, math.inf)


def take(x: Any, shape: Shape, rows: Array) -> Any:
    """Some entries of `x`, stretched to `shape`. Links stay outermost."""
    if not x.shape:
        return x
    if isinstance(x, np.ndarray):
        return np.broadcast_to(x, shape).ravel()[rows]
    if (linked := logit_of(x)) is not None:
        return atoms.sigmoid(take(linked, shape, rows))
    if (linked := probit_of(x)) is not None:
        return atoms.ndtr(take(linked, shape, rows))
    if x.flags & VARIABLE and (linked := _linked_log(x)) is not None:
        return atoms.exp(take(linked, shape, rows))
    return shaping.rearranged(x, take(x.positions(), shape, rows), "{}[...]")
