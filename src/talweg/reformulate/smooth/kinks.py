"""Rewrite the functions that have kinks, exactly, with extra variables and smooth constraints.

    abs, pos, pinball   u == rise - fall, both nonnegative; the function is linear in the two
    max                 a variable that no entry exceeds
    norm                u == length * heading, with heading in the unit ball

These only bound the function from above, which is exact where the model pushes it down. Elsewhere
a kink is first left as it is, since most minima do not lie on it. A thorough rewriting adds
rise * fall <= 0 instead, which is always exact but harder to solve.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, spread
from talweg.derivatives.base import Differentiable, Evaluation
from talweg.expressions.leaves import Variable
from talweg.forms.optimality import Verdict, judge
from talweg.forms.optimality.asymptotes import BLUR
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.functions.elementary import Times
from talweg.functions.losses import Square
from talweg.functions.piecewise import Abs, Max, Pinball, Pos
from talweg.functions.reductions import Norm, segment_lengths
from talweg.linear.maps import Entries, Selection
from talweg.reformulate.affine import Affine, Call, call, combine
from talweg.reformulate.curvature import Convexity, revised, stays_off_zero
from talweg.reformulate.model import Declined, Layout, Model, is_bound, limits
from talweg.reformulate.smooth.lowering import differentiable
from talweg.reformulate.smooth.pressure import Pressure, branched, pressures, unfolded
from talweg.results.certificate import Status
from talweg.solvers.driver import Driver

_REWRITTEN = Abs, Pos, Pinball, Max, Norm


def kinks_of(model: Model) -> list[Call]:
    """The calls that can be rewritten. Raises `Declined` if there is another that is not smooth."""
    for each in model.calls:
        if not (each.function.facts.smooth or isinstance(each.function, _REWRITTEN)):
            raise Declined(
                f"`{each.origin}` is not smooth, and unlike abs, max and the vector norms "
                f"{each.function.name} has no smooth equivalent"
            )
    return [
        each
        for each in model.calls
        if isinstance(each.function, _REWRITTEN) and not stays_off_zero(each)
    ]


class Lift(NamedTuple):
    """Some entries of a kink: their argument as written, and the variables that replace them."""

    kind: str
    argument: Affine
    starts: Array
    variables: tuple[Variable, ...]
    #: The first of the form's constraint rows that tie the variables to the argument.
    row: int

    @property
    def owners(self) -> Array:
        return np.arange(len(self.starts)).repeat(segment_lengths(self.starts, self.argument.size))

    def tight(self, u: Array) -> list[Array]:
        """The variables' values at which the rewriting equals the function of `u`."""
        if self.kind == "split":
            return [np.maximum(u, 0.0), np.maximum(-u, 0.0)]
        if self.kind == "ceiling":
            return [np.maximum.reduceat(u, self.starts)]
        lengths = Norm().value(u, self.starts)
        return [lengths, u / np.where(lengths > 0, lengths, 1.0)[self.owners]]


class Smoothed:
    """A model as a `Smooth` whose first variables and rows are the model's own."""

    def __init__(self, model: Model, *, thorough: bool = False) -> None:
        convexity = model.remember(Convexity)
        (self.model, self._branched), self.thorough = branched(convexity.model), thorough
        #: Whether a thorough rewriting would differ.
        self.partial = False
        self.lifts: list[Lift] = []
        self._ties: list[tuple[Affine, bool]] = []
        self._new: dict[Call, Affine] = {}
        conditions = self.model.conditions
        self._stated = self._row_count = sum(each.excess.size for each in conditions)
        for each, pressure in pressures(self.model, convexity, kinks_of(self.model)).items():
            self._new[each] = self._rewritten(
                each if pressure.up.any() else unfolded(each), pressure
            )
        rows = [(self._substituted(c.excess), c.is_equality) for c in conditions] + self._ties
        extra = [variable for lift in self.lifts for variable in lift.variables]
        self.layout = Layout([*model.layout.variables, *extra], ())
        bounds = np.repeat([[-np.inf], [np.inf]], self.layout.size, axis=1)
        bounds[:, : model.layout.size] = limits(model)
        for lift in self.lifts:
            for variable in lift.variables[: {"split": 2, "ceiling": 0, "polar": 1}[lift.kind]]:
                bounds[0, self.layout.span(variable)] = 0.0
        forms = [self._substituted(self.model.objective), *(form for form, _ in rows)]
        kinds = np.array([kind for _, kind in rows], bool).repeat([form.size for form, _ in rows])
        self.form = Smooth(differentiable(forms, self.layout), kinds, *bounds)

    def _substituted(self, form: Affine) -> Affine:
        changed = [each for each in form.calls if each in self._new]
        if not changed:
            return form
        kept = {source: linear for source, linear in form.terms.items() if source not in self._new}
        parts = [self._new[each].mapped(form.terms[each]) for each in changed]
        return combine(
            [(1.0, part) for part in (Affine(kept, form.offset, form.size), *parts)], form.size
        )

    def _rewritten(self, each: Call, pressure: Pressure) -> Affine:
        function, args = each.function, tuple(map(self._substituted, each.args))
        if not isinstance(function, _REWRITTEN):
            return Affine.of(Call(function, args, each.origin, each.starts))
        starts = np.arange(each.size) if each.starts is None else each.starts
        lengths, (down, up) = segment_lengths(starts, args[0].size), pressure
        easy, hard = down & ~up, up & (lengths <= 2)
        if isinstance(function, Norm):
            # The polar form is less convex than the norm, so it is kept for where zero is likely.
            easy, hard = easy & (function.order == 2), np.zeros(each.size, bool)
            penalty = each not in self._constrained and not (args[0].has_offset or args[0].calls)
            if not (self.thorough or penalty):
                self.partial |= bool(easy.any())
                easy = hard
        if not self.thorough:
            self.partial |= bool(hard.any())
            hard = np.zeros(each.size, bool)
        parts = []
        for chosen in easy, hard, ~(easy | hard) & (down | up | self._is_argument(each)):
            if not chosen.any():
                continue
            index = None if chosen.all() else np.flatnonzero(chosen.repeat(lengths))
            written, argument = each.args[0].take(index), args[0].take(index)
            own = lengths[chosen].cumsum() - lengths[chosen]
            if chosen is easy or chosen is hard:
                part = self._lifted(each, written, argument, own, exact=chosen is hard)
            else:
                own_starts = None if each.starts is None else own
                part = Affine.of(Call(function, (argument,), each.origin, own_starts))
            parts.append(part if index is None else _gathered(part, chosen.nonzero()[0], each.size))
        return combine([(1.0, part) for part in parts], each.size)

    def _is_argument(self, each: Call) -> bool:
        """If so, even entries that nothing uses need a value within the next function's domain."""
        return each in self._arguments

    @cached_property
    def _constrained(self) -> set[Call]:
        return set(revised(self.model, Affine({}, 0.0, 1), self.model.conditions).calls)

    @cached_property
    def _arguments(self) -> set[Call]:
        return {inner for each in self.model.calls for arg in each.args for inner in arg.calls}

    def _lifted(
        self, each: Call, written: Affine, u: Affine, starts: Array, *, exact: bool
    ) -> Affine:
        function, origin, count = each.function, each.origin, len(starts)
        if isinstance(function, Norm):
            lift, (length, heading) = self._lift("polar", written, starts, count, u.size)
            self._tie(_minus(u, call(Times(), origin, length.take(lift.owners), heading)), True)
            self._tie(
                _gathered(call(Square(), origin, heading), lift.owners, count).shifted(-1.0), False
            )
            return length
        if isinstance(function, Max) and not exact:
            lift, (ceiling,) = self._lift("ceiling", written, starts, count)
            self._tie(_minus(u, ceiling.take(lift.owners)), False)
            return ceiling
        parts = []
        if isinstance(function, Max):  # max(a, b) is a + pos(b - a).
            last = starts + segment_lengths(starts, u.size) - 1
            parts.append((1.0, u.take(starts)))
            written, u = (_minus(form.take(last), form.take(starts)) for form in (written, u))
            function = Pos()
        _, (rise, fall) = self._lift("split", written, np.arange(count), count, count)
        self._tie(_minus(u, _minus(rise, fall)), True)
        if exact:
            self._tie(call(Times(), origin, rise, fall), False)
        assert isinstance(function, Abs | Pos | Pinball)
        slopes = function.value(np.array([1.0, -1.0])).tolist()
        return combine([*parts, (slopes[0], rise), (slopes[1], fall)], count)

    def _lift(
        self, kind: str, written: Affine, starts: Array, *sizes: int
    ) -> tuple[Lift, list[Affine]]:
        variables = tuple(Variable(size) for size in sizes)
        self.lifts.append(Lift(kind, written, starts, variables, self._row_count))
        return self.lifts[-1], [Affine.of(variable) for variable in variables]

    def _tie(self, excess: Affine, is_equality: bool) -> None:
        self._ties.append((excess, is_equality))
        self._row_count += excess.size

    @cached_property
    def _written(self) -> Differentiable:
        forms = [self.model.objective, *(lift.argument for lift in self.lifts)]
        return differentiable(forms, self.model.layout)

    def extended(self, x: Array) -> Array:
        """The model's own coordinates of `x`, followed by the extra variables' true values."""
        parts, taken = [x[: self.model.layout.size]], 1
        values = self._written.at(parts[0]).value
        for lift in self.lifts:
            parts += lift.tight(values[taken : taken + lift.argument.size])
            taken += lift.argument.size
        return np.concatenate(parts)

    def restored(self, answer: LocalAnswer) -> LocalAnswer:
        """With the objective and multipliers as written, and variables exactly on their kinks."""
        if answer.x is None:
            return answer
        x = answer.x.copy()
        for lift in self.lifts:
            if lift.kind != "ceiling" and is_bound(lift.argument):
                ((variable, linear),) = lift.argument.terms.items()
                assert isinstance(variable, Variable)
                assert isinstance(linear, Selection)
                first, second = (x[self.layout.span(each)] for each in lift.variables)
                on_kink = (first + second if lift.kind == "split" else first[lift.owners]) == 0
                kinks = spread(-lift.argument.offset / linear.scale + 0.0, len(on_kink))
                x[self.layout.positions(variable, linear.index)[on_kink]] = kinks[on_kink]
        x = np.clip(x, self.form.lower, self.form.upper)
        objective = self._written.at(x[: self.model.layout.size]).value[0]
        multipliers = answer.multipliers
        if multipliers is not None:
            end, multipliers = self._stated, multipliers.copy()
            multipliers[self._branched] += multipliers[end - len(self._branched) : end]
        return answer._replace(x=x, objective=float(objective), multipliers=multipliers)

    def judge(self, point: Evaluation, multipliers: Array, driver: Driver) -> Verdict:
        """A verdict on the model as written, for which a minimum of the rewriting is not enough."""
        for _ in range(3):
            x, limits = self._settled(point.x, multipliers)
            form = replace(self.form, lower=limits[0], upper=limits[1])
            point = form.rows.at(x)
            verdict = judge(form, point, multipliers, driver.tol, expired=driver.out_of_time)
            if verdict.status == Status.LIMIT:
                return verdict
            if self._were_idle(verdict, limits) and self._is_faithful(verdict.point):
                return verdict
            point, multipliers = verdict.point, verdict.multipliers
        return verdict._replace(status=Status.LIMIT, message="The kinks at this point are unclear.")

    def _is_faithful(self, point: Evaluation) -> bool:
        """Whether the objective is the written one. Among huge terms, any tie looks met."""
        size = self.model.layout.size
        written = self._written.at(point.x[:size]).value[0]
        if (error := abs(written - point.value[0])) <= BLUR * abs(written):
            return True
        origin = np.clip(0.0, self.form.lower[:size], self.form.upper[:size])
        return not 0 < BLUR * self._written.at(origin).magnitudes()[0] < error

    def _were_idle(self, verdict: Verdict, limits: Array) -> bool:
        """Whether holding them hid no descent, now that the judge has refined the point."""
        x = verdict.point.x
        for lift in self.lifts:
            if lift.kind == "ceiling":
                continue
            first, second = map(self.layout.span, lift.variables)
            if lift.kind == "split":
                hidden = (limits[1, first] == 0) | (limits[1, second] == 0)
                hidden &= x[first] + x[second] == 0
            else:
                pull = verdict.multipliers[lift.row : lift.row + lift.argument.size]
                weight = verdict.prices[first] + np.add.reduceat(pull * x[second], lift.starts)
                resists = (x[first] == 0) & (lift.tight(pull)[0] < (1 + 1e-9) * weight)
                hidden = np.isfinite(limits[1, second][lift.starts]) & ~resists
            if hidden.any():
                return False
        return True

    def _settled(self, x: Array, multipliers: Array) -> tuple[Array, Array]:
        """The point with its extra variables tight, and bounds that hold those which are idle.

        Off a kink, rise or fall is idle. A norm of zero heads where the model pulls hardest.
        """
        tight, limits = self.extended(x), np.array([self.form.lower, self.form.upper])
        for lift in self.lifts:
            if lift.kind == "ceiling":
                continue
            first, second = map(self.layout.span, lift.variables)
            if lift.kind == "split":
                on_kink = x[first] + x[second] == 0
                tight[first][on_kink] = tight[second][on_kink] = 0.0
                limits[1, first][tight[second] > 0] = limits[1, second][tight[first] > 0] = 0.0
            else:
                pull = lift.tight(multipliers[lift.row : lift.row + lift.argument.size])[1]
                tight[first][x[first] == 0] = 0.0
                held = (tight[first] == 0)[lift.owners]
                tight[second][held] = limits[:, second][:, held] = pull[held]
        return tight, limits


def _minus(left: Affine, right: Affine) -> Affine:
    return combine([(1.0, left), (-1.0, right)], left.size)


def _gathered(form: Affine, rows: Array, size: int) -> Affine:
    """Each entry of `form` added to its own one of `size` rows."""
    return form.mapped(Entries(rows, np.arange(form.size), np.ones(form.size), (size, form.size)))
