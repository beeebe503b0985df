"""Give each nonconvex call a variable, and confine that between convex bounds on the call.

At any feasible point of the original, the calls' true values satisfy every constraint made here.
That is all that the proof of a bound needs.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from talweg.arrays import EPSILON, Array, Shape, compact, spread
from talweg.errors import UnsupportedModelError
from talweg.expressions import atoms
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import Expression
from talweg.expressions.leaves import Variable, as_expression
from talweg.expressions.nodes import Apply, Mapped, written
from talweg.functions.base import Curvature, Elementwise, Function, Sign
from talweg.functions.elementary import Power, SquareOver, Times
from talweg.functions.envelopes import Graph, outline
from talweg.functions.piecewise import Max, Nonzero, Pos
from talweg.functions.reductions import segment_lengths
from talweg.functions.spectral import Rank
from talweg.linear.maps import Selection
from talweg.reformulate import affine
from talweg.reformulate.affine import Affine, Call, Source, calls_under
from talweg.reformulate.curvature import coefficient_signs
from talweg.reformulate.idioms import segment_sums
from talweg.reformulate.normalise import Forms
from talweg.reformulate.quadratic import QuadraticForm
from talweg.reformulate.relaxation import counts
from talweg.reformulate.relaxation.expansions import along_axes
from talweg.reformulate.relaxation.intervals import Intervals
from talweg.reformulate.relaxation.repeats import Repeats

#: The side from which something is estimated. `BOTH` asks for an affine stand-in.
BELOW, ABOVE, BOTH = 1, -1, 0
_NAMES = {BELOW: "below", ABOVE: "above"}
#: A call with more entries than this gets 9 lines a side at most, and not 33.
_MANY_ENTRIES = 200


def side_under(side: int, signs: set[int]) -> int:
    """The side from which to estimate a term whose weights have these signs."""
    return BOTH if len(signs) > 1 else side * min(signs, default=1)


def shaped(expression: Expression, shape: Shape) -> Expression:
    if expression.shape == shape:
        return expression
    return Mapped(shape, expression, Selection(expression.size), "{}")


class Lifting:
    """The new variables and constraints, and a line of text for each change."""

    def __init__(
        self,
        intervals: Intervals,
        originals: dict[int, Expression],
        forms: Forms,
        new_variable: Callable[..., Variable],
    ) -> None:
        """`originals` holds affine expressions by the id of their normal form."""
        self._intervals, self._originals, self._new_variable = intervals, originals, new_variable
        self._forms, self._repeats = forms, Repeats()
        self._variables: dict[Call, Variable] = {}
        #: For each side that has been tried, which entries it confines.
        self._confined: dict[tuple[Call, int], Array] = {}
        self._affine: dict[Call, Expression] = {}
        self._drawn: dict[object, tuple[Array, Array, Array]] = {}
        self.constraints: list[Constraint] = []
        self.changes: list[str] = []
        self.doubts: list[str] = []

    def estimate(self, form: Affine, side: int, shape: Shape | None = None) -> Expression:
        """A convex expression below `form`, a concave one above it, or an affine stand-in."""
        shape = (form.size,) if shape is None else shape
        if id(form) in self._originals:
            return shaped(self._originals[id(form)], shape)
        parts: list[Any] = []
        for source, linear in form.terms.items():
            if type(linear) is Selection and linear.is_identity:
                parts.append(shaped(self._of_source(source, side), shape))
            elif signs := coefficient_signs(linear):
                inner = self._of_source(source, side_under(side, signs))
                parts.append(Mapped(shape, inner, linear, "linear({})"))
        if form.has_offset or not parts:
            parts.append(as_expression(spread(form.offset, form.size).reshape(shape), "An offset"))
        return reduce(add, parts)

    def _of_source(self, source: Source, side: int) -> Expression:
        if isinstance(source, Variable):
            return source
        for each in calls_under(source.args, self._affine):  # In a loop, as calls may be deep.
            self._stand_in(each)
        each = self._repeats.first(source)
        if isinstance(each.function, Nonzero | Rank) and side != ABOVE:
            return self._count(each, side)
        if side == BOTH:
            return self._stand_in(each)
        if self._curvature(each) == side:
            return self._applied(each)
        if (spelt := self._intervals.expansion(each)) is not None:
            return self._tightened(each, self.estimate(spelt, side), side)
        if not self._confine(each, side).all():
            raise self._refusal(each)
        return self._variables[each]

    def _tightened(self, each: Call, estimate: Expression, side: int) -> Expression:
        """Term by term, the convex part of a quadratic form is lost. Along its axes it is kept."""
        function = each.function
        if not isinstance(function, QuadraticForm) or self._curvature(each):
            return estimate
        widths = np.ptp(self._intervals.of(each.args[0]), axis=0)
        if len(widths) > _MANY_ENTRIES or not (np.isfinite(widths) & (widths > 0)).all():
            return estimate
        tighter = atoms.maximum if side == BELOW else atoms.minimum
        return tighter(estimate, self.estimate(along_axes(each, widths), side))

    def _stand_in(self, source: Call) -> Expression:
        each = self._repeats.first(source)
        if each not in self._affine:
            spelt = self._intervals.expansion(each)
            if isinstance(each.function, Nonzero | Rank):
                self._affine[each] = self._count(each, BOTH)
            elif spelt is not None and not self._curvature(each):
                self._affine[each] = self.estimate(spelt, BOTH)
            elif (self._confine(each, BELOW) | self._confine(each, ABOVE)).all():
                self._affine[each] = self._variables[each]
            else:
                raise self._refusal(each)
        self._affine[source] = self._affine[each]
        return self._affine[source]

    def _count(self, each: Call, side: int) -> Expression:
        replacement = self._replacement(each)
        self.changes.append(f"`{each.origin}` by {replacement.description}")
        if not replacement.is_bound:
            self.doubts.append(
                f"{replacement.description} may exceed `{each.origin}`, whose argument is unbounded"
            )
        if side == BELOW:
            return replacement.expression
        shape, most = _shape_of(each), self._intervals.of_source(each)[1]
        level = self._new_variable(
            shape, upper=_bound(most, shape) if replacement.is_bound else None
        )
        self.constraints.append(shaped(replacement.expression, level.shape) <= level)
        return level

    def _replacement(self, each: Call) -> counts.Replacement:
        function, (argument,), intervals = each.function, each.args, self._intervals
        if isinstance(function, Rank):
            largest = intervals.largest_singular_value(argument, function.shape)
            return counts.for_rank(self.estimate(argument, BOTH, function.shape), largest)
        u = self.estimate(argument, BOTH, _shape_of(each))
        return counts.for_nonzeros(u, intervals.of(argument), intervals.of_source(each)[0])

    def _curvature(self, each: Call) -> Curvature:
        """That of the function, over the range of its arguments."""
        function, (lower, upper) = each.function, self._intervals.of(each.args[-1])
        sign = Sign(1 if lower.min() >= 0 else -1 if upper.max() <= 0 else 0)
        if isinstance(function, SquareOver) and sign != Sign.NONNEGATIVE:
            return Curvature.UNKNOWN
        return function.facts_given(sign).curvature

    def _applied(self, each: Call) -> Expression:
        """The call's function, of affine stand-ins for its arguments."""
        function, args = each.function, [self.estimate(arg, BOTH) for arg in each.args]
        signed = isinstance(function, Power) and not function.facts_given(Sign.UNKNOWN).curvature
        if signed or isinstance(function, SquareOver):
            # The rules of composition read a sign only from a variable's bounds.
            lower, upper = self._intervals.of(each.args[-1])
            shape = args[-1].shape if each.size > 1 else ()
            copy = self._new_variable(shape, lower=_bound(lower, shape), upper=_bound(upper, shape))
            self.constraints.append(copy == args[-1])
            args[-1] = shaped(copy, args[-1].shape)
        template = f"{function.name}({', '.join(['{}'] * len(args))})"
        if isinstance(function, Power):
            template = f"power({{}}, {function.exponent:g})"
        make = partial(_given, function)
        return Apply((each.size,), make, tuple(args), template, (), each.starts)

    def _confine(self, each: Call, side: int) -> Array:
        """Bound the call's variable from one side. Says for which entries that could be done."""
        if (each, side) in self._confined:
            return self._confined[each, side]
        ends, function = self._intervals.of_source(each), each.function
        if each not in self._variables:
            lower, upper = ends * (1 + 4 * EPSILON * np.sign(ends) * [[-1], [1]])
            shape = _shape_of(each)
            self._variables[each] = self._new_variable(
                shape, lower=_bound(lower, shape), upper=_bound(upper, shape)
            )
        level, how = shaped(self._variables[each], (each.size,)), "its range"
        confined = np.isfinite(ends[int(side == ABOVE)])
        bound: Expression | None = None
        if self._curvature(each) == side:
            bound, how = self._applied(each), "itself"
        elif isinstance(function, Times):
            how = self._mccormick(each, side, level)
        elif isinstance(function, Elementwise) and outline(function):
            how = self._lines(each, function, side) or how
        elif confined.all() and (ceiling := self._ceiling(each)) is not None:
            bound, how = self.estimate(ceiling, side), "bounds on its parts"
        if bound is not None:
            self._hold(level, side, bound)
            confined = np.ones(each.size, bool)
        if confined.any():
            name = self._variables[each].name
            part = self._part(each).format(f"`{each.origin}`")
            self.changes.append(f"{part} by {name}, held from {_NAMES[side]} by {how}")
        self._confined[each, side] = confined
        return confined

    def _part(self, each: Call) -> str:
        """A template for naming the call, which may be only a part of what the user wrote."""
        form = self._forms.get(id(each.origin))
        whole = isinstance(form, Affine) and list(form.terms) == [each] and each.size == form.size
        return "{}" if whole else f"{each.function.name} in {{}}"

    def _hold(self, level: Expression, side: int, bound: Expression) -> None:
        self.constraints.append(level >= bound if side == BELOW else level <= bound)

    def _ceiling(self, each: Call) -> Affine | None:
        """For a convex function of several numbers: something no less, made of simpler calls."""
        if not isinstance(each.function, Max):
            return self._intervals.expansion(each)
        assert each.starts is not None
        floor, (u,) = self._intervals.of_source(each)[0], each.args
        if np.isinf(floor).any():
            return None
        above = u.shifted(-floor.repeat(segment_lengths(each.starts, u.size)))
        return segment_sums(affine.call(Pos(), each.origin, above), each.starts).shifted(floor)

    def _mccormick(self, each: Call, side: int, level: Expression) -> str:
        """(u - a) * (v - b) has a known sign at each corner (a, b) of the factors' ranges."""
        first, second = map(self._intervals.of, each.args)
        if np.isinf(first).any() or np.isinf(second).any():
            raise self._refusal(each)
        u, v = (self.estimate(arg, BOTH) for arg in each.args)
        a, b = first, second if side == BELOW else second[::-1]
        planes = u * b + v * a - (a * b + side * 4 * EPSILON * abs(a * b))
        self._hold(level, side, written(planes, f"mccormick({self._part(each)})", each.origin))
        return "McCormick's planes"

    def _lines(self, each: Call, function: Elementwise, side: int) -> str:
        ends, secant = self._intervals.of(each.args[0]), self._curvature(each) == -side
        levels = 1 if secant else 3 if each.size > _MANY_ENTRIES else 5
        # A model written in a loop asks for the same lines at each turn.
        key = function, side, ends.tobytes()
        if key not in self._drawn:
            self._drawn[key] = Graph(function, *ends).lines(side, levels)
        entries, slopes, intercepts = self._drawn[key]
        if not len(entries):
            return ""
        u, size = self.estimate(each.args[0], BOTH), each.size
        lines = Mapped(entries.shape, u, Selection(size, entries, slopes), "") + intercepts
        rows = Mapped(entries.shape, self._variables[each], Selection(size, entries), "{}")
        name = "secant" if secant else "envelope"
        self._hold(rows, side, written(lines, f"{name}({self._part(each)})", each.origin))
        return "its secant" if secant else "lines along its envelope"

    def _refusal(self, each: Call) -> UnsupportedModelError:
        ranges = [(arg, self._intervals.of(arg)) for arg in each.args]
        loose = [arg for arg, ends in ranges if np.isinf(ends).any()]
        names = {f"`{v.name}`": None for arg in loose for v in self._intervals.unbounded_in(arg)}
        function = each.function
        if names:
            cause = f"it has no convex bound while {', '.join(names)} may be arbitrarily large"
            mend = "Give finite `lower` and `upper` bounds"
        elif loose or outline(function) or self._intervals.expansion(each):
            cause = "it is unbounded within the variables' bounds, as near a division by zero"
            mend = "Tighten the bounds to keep away from that"
        else:
            cause, mend = "no convex bound on this function is built in", "Write it another way"
        return UnsupportedModelError(
            f"`{each.origin}` cannot be relaxed: {cause}. {mend}, or supply a replacement with "
            "relax(terms={term: replacement})."
        )


def _given(function: Function) -> Function:
    return function


def _shape_of(each: Call) -> Shape:
    return each.origin.shape if each.origin.size == each.size else (each.size,)


def _bound(values: Array, shape: Shape) -> Array | float | None:
    common = compact(values)
    if isinstance(common, float):
        return None if np.isinf(common) else common
    return values.reshape(shape)
