"""A solution on its way back from a reduced model, with the derivatives that multipliers need.

A derivative that the solution does not determine is NaN, and so is all that follows from it.
"""

from collections.abc import Mapping

import numpy as np

from talweg.arrays import Array, spread
from talweg.expressions.leaves import Variable
from talweg.functions.base import Elementwise, Function
from talweg.functions.losses import Softplus
from talweg.functions.piecewise import Abs, Max, Nonzero, Pinball, Pos
from talweg.functions.reductions import LogSumExp, Norm, segment_lengths
from talweg.linear.maps import Selection
from talweg.linear.rounding import term_sizes, without_rounding
from talweg.reformulate.affine import Affine, Call, Source
from talweg.reformulate.model import Model
from talweg.reformulate.quadratic import QuadraticForm

#: An argument this near to a kink, relative to its largest entry, may be there but for rounding.
_NEAR = 1e-7


class Values:
    """The values of a model's variables, and through them of its normal forms."""

    def __init__(self, model: Model, flat: Array) -> None:
        self.known: dict[Source, Array] = {
            variable: flat[model.layout.span(variable)] for variable in model.layout.variables
        }
        self._forms: dict[Affine, Array] = {}  # Each may have cost a pass over the data.

    def __getitem__(self, source: Source) -> Array:
        if source not in self.known:
            assert isinstance(source, Call)
            self.known[source] = self._of_call(source)
        return self.known[source]

    def _of_call(self, call: Call) -> Array:
        read = self.beyond_rounding if isinstance(call.function, Nonzero) else self.of
        return call.value(*map(read, call.args))

    def beyond_rounding(self, form: Affine) -> Array:
        """The form's value, with zero wherever its terms cancel to within their rounding error."""
        sizes = (term_sizes(linear, abs(self[source])) for source, linear in form.terms.items())
        return without_rounding(self.of(form), sum(sizes, np.abs(form.offset)))

    def of(self, form: Affine) -> Array:
        if form not in self._forms:
            self._forms[form] = self._linear_part(form) + form.offset
        return self._forms[form]

    def _linear_part(self, form: Affine) -> Array:
        parts = (linear.apply(self[source]) for source, linear in form.terms.items())
        return sum(parts, np.zeros(form.size))

    def flat(self, model: Model) -> Array:
        return np.concatenate([self[variable] for variable in model.layout.variables])


class Ray(Values):
    """A direction. A form's value is its rate of growth far along it."""

    def _of_call(self, call: Call) -> Array:
        if isinstance(call.function, Abs | Pos | Pinball | Max | Norm):
            return super()._of_call(call)
        if isinstance(call.function, Softplus):
            return np.maximum(self.of(call.args[0]), 0.0)
        return np.zeros(call.size)  # A call that grew faster than linearly would end the ray.

    def of(self, form: Affine) -> Array:
        return self._linear_part(form)


class Point(Values):
    """Values and multipliers that solve `model`. The inverses of steps add to both."""

    def __init__(
        self, model: Model, flat: Array, multipliers: Array, slopes: Mapping[Call, Array]
    ) -> None:
        super().__init__(model, flat)
        self.model, self.multipliers = model, multipliers.copy()
        self._solved, self._slopes = multipliers, slopes
        #: For a call that a step rewrote, the call that took its place.
        self.successors: dict[Call, Call] = {}
        self._tangents: dict[Call, Array] = {}

    def gradient(self, model: Model, variable: Variable) -> Array:
        """The Lagrangian's derivative with respect to `variable`, at the multipliers so far."""
        return self._backward(model, self.multipliers, variable)[variable]

    def _backward(
        self, model: Model, multipliers: Array, target: Source, held: tuple[Call, ...] = ()
    ) -> dict[Source, Array]:
        """Differentiate with respect to `target` and the calls above it, but not through `held`."""
        above: dict[Source, None] = {target: None}
        for call in model.calls:
            if any(source in above for arg in call.args for source in arg.terms):
                above[call] = None
        weights: dict[Source, Array] = {source: np.zeros(source.size) for source in above}

        def pass_down(form: Affine, weight: Array) -> None:
            for source, linear in form.terms.items():
                if source in above and weight.any():
                    weights[source] += linear.adjoint(weight)

        pass_down(model.objective, np.ones(1))
        for excess, _, first_row, _ in model.conditions:
            pass_down(excess, multipliers[first_row : first_row + excess.size])
        for source in reversed(above):
            if isinstance(source, Call) and source is not target and source not in held:
                for arg in source.args:
                    pass_down(arg, self.slope(source, weights[source]))
        return weights

    def slope(self, call: Call, weights: Array) -> Array:
        """The derivative of weights @ call with respect to the call's argument."""
        weights = _per_entry(call, weights)
        if not weights.any():
            return weights
        return np.where(weights == 0, 0.0, weights * self._tangent(call))

    def _tangent(self, call: Call) -> Array:
        """The derivative of a call; at a kink, the subgradient that makes the point optimal."""
        solved = call
        while solved in self.successors:
            solved = self.successors[solved]
        if solved in self._tangents:
            return self._tangents[solved]
        calls = self.model.calls
        if solved in self._slopes:
            weights = self._backward(self.model, self._solved, solved)[solved]
            weights = _per_entry(solved, weights)
            self._tangents[solved] = self._slopes[solved] / np.where(weights == 0, np.inf, weights)
        elif solved in calls and (variable := _penalised(solved)) is not None:
            self._balance(variable)
        else:
            # A solver stops near the kinks of a loss, not on them, so not even the side is known.
            kinked = _pieces(solved.function) or isinstance(solved.function, Max)
            nested = any(solved in arg.terms for each in calls for arg in each.args)
            near = np.inf if kinked and solved in calls and not nested else _NEAR
            self._tangents[solved] = _derivative(solved, self.of(call.args[0]), near)
        return self._tangents[solved]

    def _balance(self, variable: Variable) -> None:
        """Choose the tangents of a variable's penalties so that the Lagrangian is stationary."""
        model = self.model
        penalties = [
            call
            for call in model.calls
            if _penalised(call) is variable and call not in self._slopes
        ]
        for call in penalties:  # Anything that meets them before they are chosen is undetermined.
            self._tangents[call] = np.full(call.args[0].size, np.nan)
        weights = self._backward(model, self._solved, variable, tuple(penalties))
        unbalanced = weights[variable] + self._pressure_of_bounds(variable)
        kinks = []
        for call in penalties:
            linear = call.args[0].terms[variable]
            assert isinstance(linear, Selection)
            tangent = _derivative(call, self.of(call.args[0]), _NEAR)
            free, force = np.isnan(tangent), _per_entry(call, weights[call]) * linear.scale
            tangent[free] = 0.0
            unbalanced[linear.positions()] += force * tangent
            self._tangents[call] = tangent
            kinks.append((call, linear.positions(), free & (force != 0), force))
        # Entries take all they can, which leaves the least to groups and to declared bounds.
        for call, places, free, force in sorted(kinks, key=lambda k: k[0].starts is not None):
            wanted = np.where(free, -unbalanced[places] / np.where(free, force, 1.0), 0.0)
            if pieces := _pieces(call.function):
                chosen = np.clip(wanted, *pieces)
            else:
                chosen = wanted / _per_entry(call, np.maximum(call.value(wanted), 1.0))
            self._tangents[call] += chosen
            unbalanced[places] += force * chosen

    def _pressure_of_bounds(self, variable: Variable) -> Array | float:
        """The part of the Lagrangian's derivative that comes from constraints kept in the box."""
        box, span = self.model.box, self.model.layout.span(variable)
        if box is None:
            return 0.0
        rows = box.rows[:, span]
        owned = rows >= 0
        owned[1] &= rows[1] != rows[0]  # An equality sets both sides, but counts once.
        return np.where(owned, self._solved[rows] * box.scales[:, span], 0.0).sum(axis=0)


def _per_entry(call: Call, values: Array) -> Array:
    """Values of a call's entries, repeated for the entries of its argument."""
    size = call.args[0].size
    if call.starts is not None:
        return values.repeat(segment_lengths(call.starts, size))
    return np.broadcast_to(values, size)


def _pieces(function: Function) -> tuple[float, float] | None:
    """The slopes to the left and right of zero, if the function is linear on each side."""
    if isinstance(function, Pinball):
        return function.quantile - 1, function.quantile
    if isinstance(function, Abs | Pos):
        return -1.0 if isinstance(function, Abs) else 0.0, 1.0
    return None


def _penalised(call: Call) -> Variable | None:
    """The variable, if the call has its kinks at values of that variable's own entries."""
    if not (_pieces(call.function) or call.function == Norm(2.0)) or len(call.args[0].terms) != 1:
        return None
    ((source, linear),) = call.args[0].terms.items()
    if isinstance(source, Variable) and type(linear) is Selection:
        return source if np.bincount(linear.positions()).max() == 1 else None
    return None


def _derivative(call: Call, u: Array, near: float) -> Array:
    """The derivative of a call at the argument `u`, or NaN within `near` of a kink."""
    function = call.function
    if isinstance(function, Elementwise) and function.facts.smooth:
        return spread(function.derivative(u, function.value(u)), len(u))
    if isinstance(function, QuadraticForm):
        return 2 * (function.matrix @ u)
    if isinstance(function, LogSumExp):
        return np.exp(u - _per_entry(call, call.value(u)))
    reach = near * max(abs(u).max(), np.abs(call.args[0].offset).max())
    if pieces := _pieces(function):
        return np.where(abs(u) > reach, np.where(u < 0, *pieces), np.nan)
    if function == Norm(2.0):
        lengths = _per_entry(call, call.value(u))
        return u / np.where(lengths > reach, lengths, np.nan)
    if isinstance(function, Max) and call.starts is not None:
        leads = 1.0 - (u < _per_entry(call, call.value(u)) - reach)
        return np.where(_per_entry(call, np.add.reduceat(leads, call.starts)) == 1, leads, np.nan)
    return spread(np.nan, len(u))
