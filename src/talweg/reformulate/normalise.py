"""Bring expressions to normal form in one pass, and redo only what a parameter touches."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from talweg.arrays import Array, Shape
from talweg.errors import ModelError
from talweg.expressions import data
from talweg.expressions.expression import (
    BLOCKS,
    BORROWED,
    PARAMETER,
    VARIABLE,
    Expression,
    in_order,
)
from talweg.expressions.leaves import Constant, Parameter, Symbol, Variable
from talweg.expressions.nodes import Apply, Combination, Concatenation, Mapped, MatMul, linear_map
from talweg.functions.elementary import Divide, Times
from talweg.functions.products import MatrixProduct
from talweg.linear.maps import repeated
from talweg.linear.matrices import Dense
from talweg.linear.operators import AlongAxis
from talweg.reformulate import affine, idioms
from talweg.reformulate.affine import Affine
from talweg.reformulate.products import matrix_product, narrowed
from talweg.reformulate.quadratic import expand_product, quadratic_form

#: By a node's id: an `Affine` if it depends on a variable, and otherwise its value.
Forms = dict[int, Any]


class Analysis:
    """The order of work for some expressions, and the results that no solve can change."""

    def __init__(self, roots: list[Expression]) -> None:
        order = in_order(roots)
        self.variables = list({n.key: n for n in order if type(n) is Variable}.values())
        bounds = [b for v in self.variables for b in (v.lower, v.upper) if b is not None]
        if bounds:
            roots = roots + bounds
            order = in_order(roots)
        self.parameters = {n.key: n for n in order if type(n) is Parameter}

        # A sum inside a sum is read in place by the outer one: else n terms would cost n**2.
        uses = Counter([id(arg) for node in order for arg in node.args] + [id(r) for r in roots])
        self.inlined = {
            id(arg)
            for node in order
            if type(node) is Combination
            for arg in node.args
            if type(arg) is Combination and arg.flags & VARIABLE and uses[id(arg)] == 1
        }
        self.order = order
        self.changing = [node for node in order if node.flags & (PARAMETER | BORROWED)]
        #: Borrowed design matrices. A pass to look for NaN would cost as much as a solver's step,
        #: so `run` leaves it to `check_designs`, and a solver that would meet any NaN may skip it.
        self.designs = {
            id(arg): arg
            for node in self.changing
            if type(node) is MatMul and node.flags & VARIABLE
            for arg in node.args
            if type(arg) is Constant and arg.flags & BORROWED and len(set(arg.shape)) == 2
        }
        self._settled: Forms | None = None

    def check(self, parameter: Any) -> None:
        if not isinstance(parameter, Parameter) or parameter.key not in self.parameters:
            known = ", ".join(p.name for p in self.parameters.values()) or "none"
            raise ModelError(
                f"`{parameter}` is not a parameter of this problem, whose parameters are: {known}. "
                "Pass the tw.Parameter object that the model was written with."
            )

    def values(self, parameters: Mapping[Parameter, Any] | None) -> dict[int, Array]:
        if not isinstance(parameters, Mapping | None):
            raise ModelError("`parameters` is a dictionary, such as {mu: 0.3}.")
        values = {}
        for parameter, value in (parameters or {}).items():
            self.check(parameter)
            values[parameter.key] = parameter.fit(value, f"The value of `{parameter.name}`")
        return values

    def check_designs(self) -> None:
        for node in self.designs.values():
            data.check_finite(node.value, node.role)

    def run(self, values: Mapping[int, Array]) -> Forms:
        """The normal form of every node, for these parameter values and the data as it now is."""
        if self._settled is None:
            forms = self.update({}, self.order, values)
            self._settled = dict(forms)
            for node in self.changing:
                self._settled.pop(id(node), None)
            return forms
        return self.update(self._settled, self.changing, values)

    def update(self, known: Forms, nodes: list[Expression], values: Mapping[int, Array]) -> Forms:
        forms = dict(known)
        for node in nodes:
            if not node.flags & VARIABLE:
                forms[id(node)] = _evaluate(node, forms, values, id(node) not in self.designs)
            elif type(node) is not Combination:
                forms[id(node)] = _RULES[type(node)](node, forms)
            elif id(node) not in self.inlined:
                forms[id(node)] = self._combination(node, forms)
        return forms

    def _combination(self, root: Combination, forms: Forms) -> Affine:
        parts = []
        pending: list[tuple[float, Any]] = [(1.0, root)]
        while pending:
            scale, node = pending.pop()
            if node is root or id(node) in self.inlined:
                pairs = zip(node.coefficients[::-1], node.args[::-1], strict=True)
                pending += [(scale * coefficient, arg) for coefficient, arg in pairs]
            else:
                parts.append((scale, broadcast(node, forms, root.shape, root.size)))
        return affine.bundled(affine.combine(parts, root.size), root)

    def dependents(self, parameter: Parameter) -> tuple[list[Expression], bool]:
        """The nodes that depend on a parameter, and whether all of them do so affinely."""
        found: dict[int, Expression] = {}
        is_affine = True
        for node in self.changing:
            touched = [id(arg) in found for arg in node.args]
            if any(touched) or (isinstance(node, Symbol) and node.key == parameter.key):
                found[id(node)] = node
                if isinstance(node, MatMul) or (isinstance(node, Apply) and node.make is Times):
                    other = node.args[touched[0]]
                    is_affine &= not all(touched) and not (
                        other.flags & VARIABLE and node.args[touched[1]].flags & VARIABLE
                    )
                elif isinstance(node, Apply):
                    is_affine &= node.make is Divide and not touched[1]
        return list(found.values()), is_affine


def _evaluate(node: Expression, forms: Forms, values: Mapping[int, Array], check: bool) -> Any:
    value = node.lookup(values, *[forms[id(arg)] for arg in node.args])
    if type(node) is Constant:
        if node.flags & BLOCKS:
            value.matrix()  # It refuses: only `Problem` solves by blocks.
        if check and node.flags & BORROWED:
            data.check_finite(value, node.role, infinite=node.infinite)
    elif type(node) is not Parameter and not data.is_finite(value):
        passed_on = type(node) in (
            Combination,
            Concatenation,
            Mapped,
        )  # From a bound that allows it.
        data.check_finite(value, f"The value of `{node}`", infinite=passed_on)
    return value


def broadcast(node: Expression, forms: Forms, shape: Shape, size: int) -> Affine:
    """The normal form of `node`, stretched to `shape`."""
    form = forms[id(node)]
    if type(form) is Affine:
        if form.size == size:
            return form
        if form.size == 1:
            return form.take(repeated(0, size))
        return form.take(np.broadcast_to(node.positions(), shape).ravel())
    value = data.dense(form)
    if value.size == 1:
        return Affine({}, value.item(), size)
    stretched = value if value.size == size else np.broadcast_to(value, shape)
    return Affine({}, stretched.ravel(), size)


def _apply(node: Apply, forms: Forms) -> Affine:
    function = node.function([forms[id(arg)] for arg in node.args])
    if node.arity == 1:
        args = [forms[id(node.args[0])]]
    else:
        args = [broadcast(arg, forms, node.shape, node.size) for arg in node.args]
    if not any(arg.terms for arg in args):  # The variables have dropped out, as in x**0.
        values = [np.broadcast_to(arg.offset, arg.size) for arg in args]
        value = affine.Call(function, tuple(args), node, node.starts).value(*values)
        return Affine({}, value, node.size)
    return idioms.apply(function, args, node.starts, node)


def _matmul(node: MatMul, forms: Forms) -> Affine:
    left, right = node.args
    a, b = forms[id(left)], forms[id(right)]
    if type(a) is not Affine:
        matrix, count = linear_map(a), right.size // right.shape[0]
        return b.mapped(matrix if count == 1 else AlongAxis(matrix, 1, count))
    if type(b) is not Affine:
        matrix, count = linear_map(b, transposed=True), left.size // left.shape[-1]
        return a.mapped(matrix if count == 1 else AlongAxis(matrix, count, 1))
    inner = left.shape[-1]
    if node.size == 1:
        return _quadratic(node, forms) or _inner_product(a, b, node)
    return matrix_product(MatrixProduct(left.size // inner, inner, right.size // inner), a, b, node)


def _inner_product(a: Affine, b: Affine, node: MatMul) -> Affine:
    products = idioms.times(a, b, node)
    unrecognised = any(type(each.function) is Times for each in products.calls)
    expanded = expand_product(a, b, node) if unrecognised else None
    return expanded or products.mapped(Dense(np.ones((1, a.size))))


def _quadratic(node: MatMul, forms: Forms) -> Affine | None:
    """Recognise u @ M @ u, however it is bracketed and scaled."""
    for product, other in node.args, node.args[::-1]:
        scale, product = _unscaled(product)
        if type(product) is not MatMul:
            continue
        inner, matrix = (forms[id(arg)] for arg in product.args)
        if type(inner) is not Affine:
            inner, matrix = matrix, inner
        vector = forms[id(other)]
        if type(matrix) is Affine or data.is_operator(matrix) or matrix.shape != (vector.size,) * 2:
            continue
        weight = affine.ratio(inner, vector)
        if weight is None:  # A scale on a sum over an axis is folded into its map, out of sight.
            top, first = _unscaled(next(a for a in product.args if a.flags & VARIABLE))
            bottom, second = _unscaled(other)
            weight = top / bottom if first is second and bottom else None
        if isinstance(weight, float):
            return quadratic_form(vector, matrix, node).scaled(scale * weight)
    return None


def _unscaled(node: Expression) -> tuple[float, Expression]:
    scale = 1.0
    while type(node) is Combination and len(node.args) == 1:
        scale, node = scale * node.coefficients[0], node.args[0]
    return scale, node


def _concatenation(node: Concatenation, forms: Forms) -> Affine:
    return affine.concatenate([broadcast(arg, forms, arg.shape, arg.size) for arg in node.args])


_RULES: dict[type, Any] = {
    Variable: lambda node, forms: Affine.of(node),
    Mapped: lambda node, forms: narrowed(forms[id(node.args[0])].mapped(node.linear)),
    Apply: _apply,
    MatMul: _matmul,
    Concatenation: _concatenation,
}
