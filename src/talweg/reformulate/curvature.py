"""Show a model convex by the rules of composition, or point to where they break down."""

import copy
from functools import reduce
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, spread
from talweg.expressions.leaves import Variable
from talweg.functions.base import Curvature, Function, Pairwise, Sign, Slope
from talweg.functions.elementary import Identity, Times
from talweg.functions.reductions import Norm
from talweg.linear.algebra import Chain
from talweg.linear.maps import Entries, LinearMap, Selection
from talweg.linear.matrices import Matrix
from talweg.linear.operators import AlongAxis, CumulativeSum
from talweg.reformulate.affine import Affine, Call, Source
from talweg.reformulate.model import Condition, Model
from talweg.reformulate.quadratic import MOST_ENTRIES, QuadraticForm
from talweg.reformulate.regroup import regrouped

#: Terms are gathered inside calls nested no deeper than this, which bounds the recursion.
_DEEPEST = 16
_FEW_ROWS, _FIRST = 4, np.zeros(1, np.intp)


class Shape(NamedTuple):
    """What is known of a call."""

    curvature: Curvature
    sign: Sign
    smooth: bool
    #: Why the curvature is unknown.
    reason: str = ""
    #: What was found out about the first argument.
    argument_sign: Sign = Sign.UNKNOWN


def _signs(values: np.ndarray | float) -> set[int]:
    if isinstance(values, float):
        least = most = values
    else:
        least, most = values.min(initial=0), values.max(initial=0)
    return {sign for sign, present in ((1, most > 0), (-1, least < 0)) if present}


def coefficient_signs(linear: LinearMap) -> set[int]:
    """The signs among a map's entries; both, if it is too large to write out and see."""
    if type(linear) is Selection:
        return _signs(linear.scale)
    if type(linear) is Entries:
        return _signs(linear.values)
    if type(linear) is CumulativeSum:
        return {1}
    if type(linear) is AlongAxis:
        return coefficient_signs(linear.inner)
    if type(linear) is Chain:
        each = map(coefficient_signs, linear.factors)
        signs = reduce(lambda a, b: {i * j for i in a for j in b}, each)
        if len(signs) < 2:
            return signs
    if not isinstance(linear, Matrix) and linear.stored_size() > MOST_ENTRIES:
        return {1, -1}
    matrix = linear.matrix()
    return _signs(matrix if isinstance(matrix, np.ndarray) else matrix.tocsr().data)


def stays_off_zero(each: Call) -> bool:
    """Whether a call is a norm that a constant entry keeps from its kink, as in sqrt(1 + u**2)."""
    argument = each.args[0]
    listed = all(type(linear) in (Entries, Selection) for linear in argument.terms.values())
    if each.function != Norm(2.0) or each.starts is None or not (listed and argument.has_offset):
        return False
    constant = spread(argument.offset, argument.size) != 0
    for linear in argument.terms.values():
        constant[linear.entries().rows] = False
    return bool(np.logical_or.reduceat(constant, each.starts).all())


def revised(model: Model, objective: Affine, conditions: list[Condition]) -> Model:
    """A model with the same variables and bounds."""
    twin = copy.copy(model)
    vars(twin).pop("calls", None)
    twin.objective, twin.conditions, twin._derived = objective, conditions, {}
    return twin


class Convexity:
    """The shape of each call in a model. `obstacle` is empty if the model is shown convex."""

    def __init__(self, model: Model) -> None:
        self.shapes: dict[Call, Shape] = {}
        self._successors: dict[Call, Call] = {}
        self._constants: dict[Call, Array | None] = {}
        self.obstacle = self._judge(model)
        if self.obstacle:
            conditions = [c._replace(excess=self._regrouped(c.excess)) for c in model.conditions]
            self.obstacle = self._judge(
                revised(model, self._regrouped(model.objective), conditions)
            )
        self.smooth = all(shape.smooth for shape in self.shapes.values())

    def _judge(self, model: Model) -> str:
        #: The model as it was judged: terms that are convex only together have been gathered.
        self.model = model
        known, self.shapes = self.shapes, {}
        for each in model.calls:
            self.shapes[each] = known.get(each) or self._shape(each)
        return self._obstacle()

    def _regrouped(self, form: Affine) -> Affine:
        """`form` with its terms gathered, if that is needed and gives it a curvature."""
        if not self._breach(form, Curvature.CONVEX):
            return form
        form = self._folded(form)
        mended = Affine({self._mended(s): m for s, m in form.terms.items()}, form.offset, form.size)
        lasting = [c for c in mended.calls if not isinstance(c.function, Times | QuadraticForm)]
        beyond_help = any(
            self.shapes[c].reason and coefficient_signs(mended.terms[c]) for c in lasting
        )
        if beyond_help or self._is_curved(mended):
            return mended
        # Rows are gathered one at a time, which is slow, and the first usually speaks for all.
        if mended.size > _FEW_ROWS and not self._is_curved(self._gathered(mended.take(_FIRST))):
            return mended
        gathered = self._gathered(mended)
        return gathered if self._is_curved(gathered) else mended

    def _gathered(self, form: Affine) -> Affine:
        gathered = regrouped(form)
        for each in gathered.calls:
            if each not in self.shapes:
                self.shapes[each] = self._shape(each)
        return gathered

    def _folded(self, form: Affine) -> Affine:
        """`form` with a number for each call in which no variable has any weight."""
        terms, offset = dict(form.terms), form.offset
        for each in form.calls:
            if each.depth > _DEEPEST:
                continue
            if each not in self._constants:
                self._constants[each] = self._constant(each)
            if (value := self._constants[each]) is not None:
                offset = offset + terms.pop(each).apply(value)
        return Affine(terms, offset, form.size)

    def _constant(self, each: Call) -> Array | None:
        args = [self._folded(arg) for arg in each.args]
        if any(coefficient_signs(linear) for arg in args for linear in arg.terms.values()):
            return None
        with np.errstate(all="ignore"):
            value = each.value(*(spread(arg.offset, arg.size) for arg in args))
        return value if np.isfinite(value).all() else None

    def _is_curved(self, form: Affine) -> bool:
        return not (self._breach(form, Curvature.CONVEX) and self._breach(form, Curvature.CONCAVE))

    def _mended(self, source: Source) -> Source:
        """A call of unknown curvature, with its arguments regrouped."""
        if not (
            isinstance(source, Call) and 1 < source.depth <= _DEEPEST and self.shapes[source].reason
        ):
            return source
        if source not in self._successors:
            args = tuple(map(self._regrouped, source.args))
            successor = Call(source.function, args, source.origin, source.starts)
            self._successors[source], self.shapes[successor] = successor, self._shape(successor)
        return self._successors[source]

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
        function, argument = each.function, each.args[0]
        # Finding a sign takes a pass over the data, so it is done only where it can matter.
        signed = each.depth > 1 or type(function).facts_given is not Function.facts_given
        sign = self.sign(argument) if signed else Sign.UNKNOWN
        facts = function.facts_given(sign)
        if isinstance(function, Identity):
            if not self._breach(argument, Curvature.CONCAVE):
                return Shape(Curvature.CONCAVE, sign, smooth=True)
            reason = self._breach(argument, Curvature.CONVEX)
            return Shape(Curvature.UNKNOWN if reason else Curvature.CONVEX, sign, True, reason)
        if facts.curvature == Curvature.UNKNOWN:
            reason = f"`{each.origin}` is not known to be convex or concave"
            if function.facts_given(Sign.NONNEGATIVE).curvature != Curvature.UNKNOWN:
                reason += " (it would be with a lower bound of 0 on its argument's variables)"
        else:
            reason = self._composition(each, facts.curvature, argument, facts.slope, sign)
        if isinstance(function, Pairwise) and facts.curvature != Curvature.UNKNOWN:
            second = each.args[1]
            if function.needs_positive_second and self.sign(second) != Sign.NONNEGATIVE:
                reason = (
                    f"`{each.origin}` is convex only where its denominator is positive "
                    "(give that a lower bound of 0)"
                )
                return Shape(Curvature.UNKNOWN, Sign.UNKNOWN, facts.smooth, reason)
            slope = function.second_slope
            reason = reason or self._composition(each, facts.curvature, second, slope, Sign.UNKNOWN)
        curvature = Curvature.UNKNOWN if reason else facts.curvature
        return Shape(
            curvature, facts.sign, facts.smooth or stays_off_zero(each), reason[:600], sign
        )

    def _composition(
        self, each: Call, curvature: Curvature, argument: Affine, slope: Slope, sign: Sign
    ) -> str:
        """Why a function of this curvature and slope need not keep it at `argument`."""
        if each.depth == 1 or not argument.calls:
            return ""
        directions = {Slope.INCREASING: 1, Slope.DECREASING: -1, Slope.AWAY_FROM_ZERO: sign}
        name, wanted = curvature.name.lower(), directions.get(slope, 0) * curvature
        if not wanted:
            return (
                f"`{each.origin}` is {name} only of an affine argument, "
                f"and `{argument.calls[0].origin}` is not affine"
            )
        if inner := self._breach(argument, wanted):
            needed = Curvature(wanted).name.lower()
            return f"`{each.origin}` is {name} only of a {needed} argument, and there {inner}"
        return ""
