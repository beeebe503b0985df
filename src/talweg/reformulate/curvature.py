"""Show a model convex by the rules of composition, or point to where they break down."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from talweg.expressions.leaves import Variable
from talweg.functions.base import Curvature, Sign, Slope
from talweg.functions.elementary import Identity
from talweg.linear.algebra import factors_of
from talweg.linear.maps import LinearMap, Selection
from talweg.reformulate.affine import Affine, Call
from talweg.reformulate.model import Model


class Shape(NamedTuple):
    """What is known of a call."""

    curvature: Curvature
    sign: Sign
    smooth: bool
    #: Why the curvature is unknown.
    reason: str = ""


def _signs(values: np.ndarray | float) -> set[int]:
    return {sign for sign in (1, -1) if np.any(sign * np.asarray(values) > 0)}


def coefficient_signs(linear: LinearMap) -> set[int]:
    """The signs among a map's entries."""
    if type(linear) is Selection:
        return _signs(linear.scale)
    each = [_signs(factor.entries().values) for factor in factors_of(linear)]
    signs = reduce(lambda a, b: {i * j for i in a for j in b}, each)
    return signs if len(signs) < 2 or len(each) == 1 else _signs(linear.entries().values)


class Convexity:
    """The shape of each call in a model. `obstacle` is empty if the model is shown convex."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.shapes: dict[Call, Shape] = {}
        for each in model.calls:
            self.shapes[each] = self._shape(each)
        self.smooth = all(shape.smooth for shape in self.shapes.values())
        self.obstacle = self._obstacle()

    def _obstacle(self) -> str:
        model = self.model
        if reason := self._breach(model.objective, Curvature.CONVEX, model.sense):
            goal, need = ("minimised", "convex") if model.sense > 0 else ("maximised", "concave")
            return f"the objective is {goal}, so it has to be {need}, but {reason}"
        for excess, is_equality, _, constraint in model.conditions:
            if is_equality and excess.calls:
                return (
                    f"`{constraint}` is an equality, but `{excess.calls[0].origin}` is not affine"
                )
            if reason := self._breach(excess, Curvature.CONVEX):
                need = "the smaller side minus the larger has to be convex"
                return f"in `{constraint}`, {need}, but {reason}"
        return ""

    def _breach(self, form: Affine, wanted: int, sense: float = 1.0) -> str:
        """Why `form` is not shown to have the `wanted` curvature; empty if it is."""
        for each in form.calls:
            shape, signs = self.shapes[each], coefficient_signs(form.terms[each])
            if signs and shape.reason:
                return shape.reason
            if any(sign * shape.curvature != wanted for sign in signs):
                weight = "negative" if -wanted * shape.curvature * sense < 0 else "positive"
                return (
                    f"`{each.origin}` is {shape.curvature.name.lower()} and has a {weight} weight"
                )
        return ""

    def sign(self, form: Affine) -> Sign:
        signs = _signs(form.offset)
        for source, linear in form.terms.items():
            inner = (
                self.shapes[source].sign
                if isinstance(source, Call)
                else self._bounded(source, linear)
            )
            if inner == Sign.UNKNOWN:
                return Sign.UNKNOWN
            signs |= {inner * sign for sign in coefficient_signs(linear)}
        return Sign.UNKNOWN if len(signs) > 1 else Sign(signs.pop() if signs else 1)

    def _bounded(self, variable: Variable, linear: LinearMap) -> Sign:
        if self.model.box is None:
            return Sign.UNKNOWN
        index = linear.index if isinstance(linear, Selection) else None
        lower, upper = self.model.box.limits[:, self.model.layout.positions(variable, index)]
        return Sign(1 if lower.min() >= 0 else -1 if upper.max() <= 0 else 0)

    def _shape(self, each: Call) -> Shape:
        argument = each.args[0]
        sign = self.sign(argument)
        facts = each.function.facts_given(sign)
        reason = ""
        if isinstance(each.function, Identity):
            if not self._breach(argument, Curvature.CONCAVE):
                return Shape(Curvature.CONCAVE, sign, smooth=True)
            reason = self._breach(argument, Curvature.CONVEX)
            return Shape(Curvature.UNKNOWN if reason else Curvature.CONVEX, sign, True, reason)
        if facts.curvature == Curvature.UNKNOWN:
            reason = f"`{each.origin}` is not known to be convex or concave"
            if each.function.facts_given(Sign.NONNEGATIVE).curvature != Curvature.UNKNOWN:
                reason += " (it would be with a lower bound of 0 on its argument's variables)"
        elif argument.calls:
            directions = {Slope.INCREASING: 1, Slope.DECREASING: -1, Slope.AWAY_FROM_ZERO: sign}
            direction = directions.get(facts.slope, 0)
            name, wanted = facts.curvature.name.lower(), direction * facts.curvature
            if not direction:
                reason = (
                    f"`{each.origin}` is {name} only of an affine argument, "
                    f"and `{argument.calls[0].origin}` is not affine"
                )
            elif inner := self._breach(argument, wanted):
                needed = Curvature(wanted).name.lower()
                reason = f"`{each.origin}` is {name} only of a {needed} argument, and there {inner}"
        curvature = Curvature.UNKNOWN if reason else facts.curvature
        return Shape(curvature, facts.sign, facts.smooth, reason[:600])
