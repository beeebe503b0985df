"""Derivatives along a coordinate, and the Euler-Lagrange equation, as printable expressions."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from talweg.errors import ModelError
from talweg.expressions import atoms, shaping
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import CONTINUOUS, Expression, in_order
from talweg.expressions.fields import (
    Function,
    Integral,
    Interval,
    Known,
    Sample,
    Slope,
    checked_domain,
    domain_of,
    keys_of,
    named,
    unknown_of,
)
from talweg.expressions.leaves import Constant, as_expression
from talweg.expressions.nodes import Apply, Combination, Concatenation, Mapped, MatMul, written
from talweg.functions import elementary, losses, piecewise, reductions
from talweg.functions.base import Elementwise
from talweg.linear.maps import Entries

#: A rate of change; None is zero.
Rate = Expression | None
#: Polynomials of the default degree carry no more derivatives than this.
_HIGHEST_ORDER = 8


def derivative(field: Any, coordinate: Interval | None = None, order: int = 1) -> Expression:
    """The derivative of any expression along an Interval, which may be left out if it has one."""
    field = as_expression(field, "The argument of derivative")
    domain = domain_of(field)
    if coordinate is None and len(domain) == 1:
        coordinate = domain[0]
    if not isinstance(coordinate, Interval) or coordinate.key not in keys_of(domain):
        raise ModelError(
            f"`{field}` varies with {named(domain) or 'no tw.Interval'}, so it has no derivative "
            f"along {coordinate!r}. Pass the tw.Interval that it is defined on."
        )
    if not (isinstance(order, int | np.integer) and 1 <= order <= _HIGHEST_ORDER):
        raise ModelError(f"`order` is a whole number from 1 to {_HIGHEST_ORDER}, not {order!r}.")
    for _ in range(order):
        field = _or_zero(_along(field, coordinate), field)
    return field


def _along(field: Expression, axis: Interval) -> Rate:
    def seed(node: Expression) -> Rate:
        if axis.key not in keys_of(domain_of(node)):
            return None
        if unknown := unknown_of(node):
            function, orders = unknown
            raised = (n + (a.key == axis.key) for a, n in zip(function.domain, orders, strict=True))
            return Slope(function, tuple(raised))
        if type(node) is Known:
            raise ModelError(
                f"`{node}` is a Python function. Give its derivative as a tw.Known too."
            )
        if type(node) is Interval:
            return _number(1.0)
        if (inner := _along(node.args[0], axis)) is None:
            return None
        if type(node) is Sample:
            return Sample(inner, node.axes, node.shares, node.notation[0])
        assert type(node) is Integral
        return Integral(inner, node.axes)

    rate = _rate(field, seed)
    if rate is None or not _factored(rate)[1].args:
        return rate
    return written(Combination(rate.shape, (rate,), (1.0,), ""), f"d/d{axis.name}({{}})", field)


class Equation(Constraint):
    """`left == 0` at every point. It can also be imposed as a constraint."""

    __slots__ = ()

    def residual(self, result: Any) -> Any:
        """The left side at a solution, as a function that can be called at any points."""
        return result[self.left]


def euler_lagrange(functional: Any, function: Function | None = None) -> Equation:
    """The equation that makes `functional` stationary, for one function or for all of them.

    The functional is any scalar expression of integrals. Values at points do not enter.
    """
    functional = as_expression(functional, "The functional")
    nodes = in_order([functional])
    found = {known[0].key: known[0] for known in map(unknown_of, nodes) if known}
    if functional.size > 1 or domain_of(functional) or not any(type(n) is Integral for n in nodes):
        raise ModelError(f"`{functional}` is not a functional. Write it with tw.integral.")
    if not found or (function is not None and getattr(function, "key", None) not in found):
        raise ModelError(f"`{functional}` does not depend on {function or 'a tw.Function'!r}.")
    chosen = list(found.values()) if function is None else [function]
    sides = []
    for each in chosen:
        for unit in np.eye(each.size):
            vary = partial(_variation, each, Constant(unit.reshape(each.shape), "A unit"))
            sides.append(_or_zero(_rate(functional, vary), functional))
    left = (
        sides[0]
        if len(sides) == 1
        else shaping.stack([side.reshape(()) if side.shape else side for side in sides])
    )
    checked_domain(left, functional)
    return Equation(left, "==", _number(0.0))


def _variation(function: Function, unit: Expression, node: Expression) -> Rate:
    """What multiplies a change of one entry of `function` in an integral, after parts."""
    if type(node) is not Integral:
        return None
    integrand = node.args[0]
    used = {u[1] for u in map(unknown_of, in_order([integrand])) if u and u[0].key == function.key}
    if used and keys_of(node.axes) < keys_of(function.domain):
        if keys_of(domain_of(integrand)) == keys_of(node.axes):
            return None  # It runs along an edge.
        raise ModelError(f"Write `{node}` as one integral over {named(function.domain)}.")
    terms: list[tuple[float, Rate]] = []
    for orders in sorted(used):

        def seed(leaf: Expression, orders: tuple[int, ...] = orders) -> Rate:
            known = unknown_of(leaf)
            return unit if known and (known[0].key, known[1]) == (function.key, orders) else None

        term = _rate(integrand, seed)
        for axis, count in zip(function.domain, orders, strict=True):
            for _ in range(count):
                term = None if term is None else _along(term, axis)
        terms.append(((-1.0) ** sum(orders), term))
    total = _sum(terms)
    across = tuple(axis for axis in node.axes if axis.key not in keys_of(function.domain))
    return Integral(total, across) if total is not None and across else total


def _rate(root: Expression, seed: Callable[[Expression], Rate]) -> Rate:
    """The chain rule. `seed` gives the rates of leaves, integrals and values at points."""
    rates: dict[int, Rate] = {}
    for node in in_order([root], stop=lambda node: isinstance(node, Integral | Sample)):
        if not node.flags & CONTINUOUS:
            rate = None
        elif not node.args or isinstance(node, Integral | Sample):
            rate = seed(node)
        elif all(rates[id(arg)] is None for arg in node.args):
            rate = None
        else:
            rate = _chained(node, [rates[id(arg)] for arg in node.args])
        if rate is not None and rate.shape != node.shape:
            rate = rate + np.zeros(node.shape)
        rates[id(node)] = rate
    return rates[id(root)]


def _chained(node: Expression, rates: list[Rate]) -> Rate:
    args, first = node.args, rates[0]
    if type(node) is Combination:
        return _sum(list(zip(node.coefficients, rates, strict=True)))
    if type(node) is Concatenation:
        parts = tuple(map(_or_zero, rates, args))
        return written(Concatenation(parts), f"[{', '.join(['{}'] * len(parts))}]", *parts)
    if type(node) is Mapped:
        assert first is not None
        if type(first) is Constant:
            value = node.compute(first.value)
            return Constant(value, "A derivative") if value.any() else None
        template, operands = node.notation
        own = len(operands) == 1 and operands[0] is args[0]
        return Mapped(
            node.shape,
            first,
            node.linear,
            template if own else "sum({})" if not node.shape else "{}",
        )
    if type(node) is MatMul:
        left = None if first is None else first @ args[1]
        return _sum([(1.0, left), (1.0, None if rates[1] is None else args[0] @ rates[1])])
    assert type(node) is Apply
    if node.starts is not None:
        return _of_reduction(node, first)
    slopes = _partials(node)
    return _sum([(1.0, _times(slopes[i](), r)) for i, r in enumerate(rates) if r is not None])


def _partials(node: Apply) -> list[Callable[[], Any]]:
    """The derivative with respect to each argument, built only if that varies."""
    u, v = node.args[0], node.args[-1]
    if node.make is elementary.Power or node.make is elementary.Raise:
        if type(v) is Constant and not v.shape:
            p = float(v.value)
            return [lambda: _sum([(p, u if p == 2 else u ** (p - 1))]) if p else 0.0]
        return [lambda: v * u ** (v - 1), lambda: node * atoms.log(u)]
    if node.make is losses.Huber:
        return [lambda: atoms.minimum(atoms.maximum(u, -v), v)]
    rules: dict[Any, list[Callable[[], Any]]] = {
        elementary.Times: [lambda: v, lambda: u],
        elementary.Divide: [lambda: 1 / v, lambda: -(u / v**2)],
        elementary.XLogY: [lambda: atoms.log(v), lambda: u / v],
        elementary.Sigmoid: [lambda: node * (1 - node)],
        losses.Square: [lambda: 2 * u],
        losses.Softplus: [lambda: atoms.sigmoid(u)],
        piecewise.Abs: [lambda: u / node],
        piecewise.Pos: [lambda: node / u],
    }
    if node.make in rules:
        return rules[node.make]
    try:
        function = node.make()
        if function == elementary.Power(0.5):
            return [lambda: 0.5 * (1 / node)]
        if isinstance(function, Elementwise):  # Its rule is NumPy code, which builds expressions.
            slope = function.derivative(u, node)  # type: ignore[arg-type]
            return [lambda: slope]
    except TypeError:
        pass
    raise _no_formula(node)


def _of_reduction(node: Apply, rate: Rate) -> Rate:
    assert node.starts is not None
    u = node.args[0].ravel()
    owners = np.arange(node.size).repeat(reductions.segment_lengths(node.starts, u.size))
    each = node if node.size == 1 else node.ravel()[owners]
    if node.make is reductions.Norm and node.arity == len(node.args):
        slopes = u / each
    elif node.make is reductions.LogSumExp:
        slopes = atoms.exp(u - each)
    else:
        raise _no_formula(node)
    sums = Entries(owners, np.arange(u.size), np.ones(u.size), (node.size, u.size))
    return Mapped(node.shape, slopes * _or_zero(rate, u).ravel(), sums, "sum({})")


def _no_formula(node: Expression) -> ModelError:
    return ModelError(f"`{node}` has no derivative that can be written as an expression.")


def _number(value: float) -> Expression:
    return Constant(value, "A derivative")


def _or_zero(rate: Rate, like: Expression) -> Expression:
    return Constant(np.zeros(like.shape), "A derivative") if rate is None else rate


def _factored(term: Any) -> tuple[float, Expression]:
    """A term as a number times the rest."""
    factor, term = 1.0, as_expression(term, "A derivative")
    while type(term) is Combination and len(term.args) == 1 and term.notation[1] is term.args:
        factor, term = factor * term.coefficients[0], term.args[0]
    if type(term) is Constant and not term.shape:
        return factor * float(term.value), _ONE
    return factor, term


_ONE = _number(1.0)


def _times(left: Any, right: Any) -> Rate:
    (a, left), (b, right) = _factored(left), _factored(right)
    if left is _ONE or right is _ONE:
        return _sum([(a * b, right if left is _ONE else left)])
    for one, other in (left, right), (right, left):
        if (
            type(one) is Apply
            and one.make is elementary.Divide
            and _factored(one.args[0])[1] is _ONE
        ):
            return _sum([(a * b * _factored(one.args[0])[0], other / one.args[1])])
    return _sum([(a * b, left * right)])


def _sum(terms: list[tuple[float, Rate]]) -> Rate:
    """The sum of factor * term, written as a person would."""
    parts = []
    for outer, term in terms:
        if term is not None:
            inner, rest = _factored(term)
            if factor := outer * inner:
                size = abs(factor)
                scaled = _number(size) if rest is _ONE else rest if size == 1 else size * rest
                parts.append((factor > 0, scaled))
    if not parts:
        return None
    first = parts[0][1] if parts[0][0] else -parts[0][1]
    return reduce(
        lambda total, part: total + part[1] if part[0] else total - part[1], parts[1:], first
    )
