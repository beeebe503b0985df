"""Walk down a problem as it was written, keep what is convex, and replace the rest.

The walk passes through sums and weights, so those may be parameters of the relaxed problem too.
"""

import copy
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from talweg.expressions.constraints import Constraint
from talweg.expressions.data import dense, is_operator
from talweg.expressions.expression import BORROWED, PARAMETER, VARIABLE, Expression, in_order
from talweg.expressions.leaves import Variable
from talweg.expressions.nodes import Combination, Concatenation, Mapped, linear_map
from talweg.functions.base import Curvature
from talweg.functions.losses import Square
from talweg.reformulate.affine import Affine, calls_under, combine
from talweg.reformulate.curvature import Convexity, coefficient_signs
from talweg.reformulate.model import Model
from talweg.reformulate.normalise import Forms, broadcast
from talweg.reformulate.regroup import is_quadratic
from talweg.reformulate.relaxation.intervals import Intervals
from talweg.reformulate.relaxation.lifting import BELOW, BOTH, Lifting, side_under
from talweg.reformulate.surgery import is_linear, with_parts

_CHANGING = PARAMETER | BORROWED


def signs_of(value: Any) -> set[int]:
    """The signs among some weights. Zero counts as positive."""
    if is_operator(value) and value.ndim == 2:
        return coefficient_signs(linear_map(value)) or {1}
    return {sign for sign in (1, -1) if (sign * dense(value) > 0).any()} or {1}


class _Curvatures(Convexity):
    def is_fit(self, form: Affine, side: int) -> bool:
        """Whether `form` is convex, for `BELOW`; concave, for `ABOVE`; or affine."""
        if side == BOTH or not form.calls:
            return not form.calls
        for each in calls_under([form], self.shapes):
            self.shapes[each] = self._shape(each)
        form = form if side == BELOW else form.scaled(-1.0)
        return not self._breach(self._regrouped(form), Curvature.CONVEX)


class Rewriting:
    """The relaxed `objective` and `constraints`, and what their validity rests on."""

    def __init__(
        self,
        model: Model,
        forms: Forms,
        objective: Expression,
        new_variable: Callable[..., Variable],
    ) -> None:
        self._model, self._forms, self._new_variable = model, forms, new_variable
        self._curvatures = _Curvatures(model)
        #: Weights that may change, each with the signs that were relied on.
        self.weights: list[tuple[Expression, set[int]]] = []
        #: Expressions that may change, and whose values went into an envelope.
        self.frozen: list[Expression] = []
        self._sides: dict[int, int] = {}
        #: For each node that is opened, the arguments that the walk went into.
        self._opened: dict[int, set[int]] = {}
        self._spared: set[tuple[int, int]] = set()
        constraints = model.layout.constraints
        self._ask(objective, int(model.sense))
        for constraint in constraints:
            self._ask(constraint.excess, BOTH if constraint.is_equality else BELOW)
        self._order = in_order([objective, *(constraint.excess for constraint in constraints)])
        unfit = {id(node) for node in reversed(self._order) if self._visit(node)}
        self._new: dict[int, Expression] = {}
        for node in self._order:
            if id(node) in unfit:
                self._new[id(node)] = self._replacement(node)
            elif any(key in self._new for key in self._opened.get(id(node), ())):
                self._new[id(node)] = self._reassembled(node)
        self.objective = self._new.get(id(objective), objective)
        self.constraints = [restated(constraint, self._new) for constraint in constraints]
        self.changes: list[str] = []
        self.doubts: list[str] = []
        if unfit:
            self.constraints += self._lifting.constraints
            self.changes, self.doubts = self._lifting.changes, self._lifting.doubts
            self.frozen += self._bounds()
        self.frozen = [node for node in self.frozen if node.flags & _CHANGING]

    @cached_property
    def _intervals(self) -> Intervals:
        return Intervals(self._model)

    @cached_property
    def _lifting(self) -> Lifting:
        # Only a graph without functions is affine at all values of its parameters.
        originals: dict[int, Expression] = {}
        curved: set[int] = set()
        for node in self._order:
            if not node.flags & VARIABLE:
                continue
            if not is_linear(node) or any(id(arg) in curved for arg in node.args):
                curved.add(id(node))
            elif id(node) in self._forms and node.notation[0]:
                originals.setdefault(id(self._forms[id(node)]), node)
        return Lifting(self._intervals, originals, self._forms, self._new_variable)

    def _bounds(self) -> Iterator[Expression]:
        """Everything from which a variable's bound was read."""
        model = self._model
        for variable in model.layout.variables:
            yield from (each for each in (variable.lower, variable.upper) if each is not None)
        others = {each.constraint.key for each in model.conditions} - self._intervals.used.keys()
        yield from (each.excess for each in model.layout.constraints if each.key not in others)

    def _ask(self, node: Expression, side: int) -> None:
        self._sides[id(node)] = side if self._sides.get(id(node), side) == side else BOTH

    def _visit(self, node: Expression) -> bool:
        """Pass on to its arguments what is asked of a node. True if it has to be replaced."""
        if id(node) not in self._sides or not node.flags & VARIABLE:
            return False
        side, form, linear = self._sides[id(node)], self._forms.get(id(node)), is_linear(node)
        if form is not None:
            # A weight that is zero for now may hide a term that is not convex.
            hides = (
                linear
                and node.flags & PARAMETER
                and not all(coefficient_signs(form.terms[each]) for each in form.calls)
            )
            if not hides and self._curvatures.is_fit(form, side):
                return False
            if not linear:
                return True
            if isinstance(node, Combination) and side != BOTH:
                self._spare_quadratic(node, side)
        self._opened[id(node)] = opened = set()
        for place, arg in enumerate(node.args):
            if arg.flags & VARIABLE and (id(node), place) not in self._spared:
                inner = self._forms.get(id(arg))
                if inner is None or inner.calls:
                    self._ask(arg, side_under(side, self._weights(node, place)))
                    opened.add(id(arg))
        return False

    def _weights(self, node: Expression, place: int) -> set[int]:
        """The signs with which an argument enters a linear node."""
        if isinstance(node, Combination):
            return {-1 if node.coefficients[place] < 0 else 1}
        if isinstance(node, Mapped):
            return coefficient_signs(node.linear)
        if isinstance(node, Concatenation):
            return {1}
        weight = node.args[1 - place]
        signs = signs_of(self._forms[id(weight)])
        if weight.flags & _CHANGING:
            self.weights.append((weight, signs))
        return signs

    def _spare_quadratic(self, root: Combination, side: int) -> None:
        """Keep a sum's squares and products as they are, if they are convex together."""
        parts: dict[tuple[int, int], Affine] = {}
        pending = [(1.0, root)]
        while pending:
            scale, node = pending.pop()
            for place, (weight, arg) in enumerate(zip(node.coefficients, node.args, strict=True)):
                if id(arg) not in self._forms and isinstance(arg, Combination):
                    pending.append((scale * weight, arg))
                elif arg.flags & VARIABLE and _is_quadratic(self._forms[id(arg)]):
                    form = broadcast(arg, self._forms, root.shape, root.size)
                    parts[id(node), place] = form.scaled(scale * weight)
        products = {
            key for key, form in parts.items() if any(c.function != Square() for c in form.calls)
        }
        if not products:
            return
        fit = {key for key, form in parts.items() if self._curvatures.is_fit(form, side)}
        for chosen in set(parts), products | fit:
            together = [(1.0, form) for key, form in parts.items() if key in chosen]
            if self._curvatures.is_fit(combine(together, root.size), side):
                self._spared |= chosen
                return

    def _replacement(self, node: Expression) -> Expression:
        self.frozen.append(node)
        return self._lifting.estimate(self._forms[id(node)], self._sides[id(node)], node.shape)

    def _reassembled(self, node: Expression) -> Expression:
        parts = {key: self._new[key] for key in self._opened[id(node)] if key in self._new}
        twin = with_parts(node, parts)
        template, operands = node.notation
        if list(map(id, operands)) == list(map(id, node.args)):
            return twin
        # An atom such as norm0 prints as one function, which its last node no longer is.
        inner = twin.args[0]
        if template.startswith("norm0(") and inner.notation[0] == "abs({})":
            twin.notation = template.replace("norm0", "norm1"), inner.args
        elif (named := re.match(r"norm[01]|sum_squares", template)) and isinstance(node, Mapped):
            twin.notation = "sum" + template[named.end() :], (inner,)
        else:
            twin.notation = "relaxed({})", (node,)
        return twin


def _is_quadratic(form: Affine) -> bool:
    return bool(form.calls) and all(map(is_quadratic, form.calls))


def restated(constraint: Constraint, new: dict[int, Expression]) -> Constraint:
    """The constraint with the `new` nodes, by id. It answers to the old one in `multiplier`."""
    if id(constraint.excess) not in new:
        return constraint
    twin = copy.copy(constraint)
    excess = new[id(constraint.excess)]
    assert isinstance(excess, Combination)
    twin.excess = excess
    sides = twin.excess.args
    twin.left, twin.right = sides if constraint.excess.args[0] is constraint.left else sides[::-1]
    return twin
