"""A model as a sum over rows, which a stochastic method takes a few at a time."""

import copy

import numpy as np

from talweg.arrays import Array, compact, spread
from talweg.derivatives.base import Differentiable
from talweg.functions.groups import GroupPenalty
from talweg.functions.kinked import Kinked
from talweg.functions.penalty import Penalty
from talweg.functions.piecewise import Abs, Pinball, Pos
from talweg.functions.reductions import Norm
from talweg.linear.matrices import Dense
from talweg.reformulate import affine, composite
from talweg.reformulate.affine import Affine, Call, weights_of
from talweg.reformulate.model import Declined, Model, is_bound
from talweg.reformulate.pruning import Pruning
from talweg.reformulate.smooth.lowering import differentiable
from talweg.reformulate.terms import LossTerm, Terms
from talweg.solvers.stochastic.stepper import Plane


def linear_terms(model: Model) -> Terms:
    """The model as losses of linear predictions, which may have kinks, and a penalty."""
    if model.conditions:
        raise Declined(f"`{model.conditions[0].constraint}` is not a bound")
    terms = copy.copy(model.remember(Terms))
    found = [(other, _as_loss(*other)) for other in terms.others]
    terms.losses = terms.losses + [loss for _, loss in found if loss is not None]
    terms.others = [other for other, loss in found if loss is None]
    composite.check(terms)
    return terms


def _as_loss(call: Call, weights: Array) -> LossTerm | None:
    function, argument = call.function, call.args[0]
    if not argument.calls:
        if isinstance(function, Pinball):
            return LossTerm(Kinked(function.quantile - 1, function.quantile), weights, argument)
        if isinstance(function, Abs | Pos):
            return LossTerm(Kinked(-1.0 * isinstance(function, Abs), 1.0), weights, argument)
    elif isinstance(function, Pos) and (wrapped := affine.unwrap(argument)):
        scales = spread(wrapped.scale, argument.size)
        if isinstance(wrapped.function, Abs) and not wrapped.inner.calls and scales.min() > 0:
            flat = compact(-wrapped.offset / scales)
            if isinstance(flat, float) and flat >= 0:
                return LossTerm(Kinked(-1.0, 1.0, flat), weights * scales, wrapped.inner)
    return None


def split_penalty(model: Model) -> tuple[Affine, Penalty]:
    """The objective without its L1 and group terms, and a penalty of those and the bounds."""
    objective, kinks = model.objective, {}
    for call in objective.calls:
        is_kink = isinstance(call.function, Abs) or call.function == Norm(2.0)
        if is_kink and is_bound(call.args[0]) and weights_of(objective.terms[call]).min() >= 0:
            kinks[call] = objective.terms[call]
    part = copy.copy(model)
    part.objective = Affine(dict(kinks), 0.0, 1)  # type: ignore[arg-type]
    terms = Terms(part)
    rows, taken = terms.separable, set(kinks) - {call for call, _ in terms.others}
    if terms.groups is not None:
        limits = rows[2:4, terms.groups[0] > 0]
        if limits[np.isfinite(limits)].any():  # There is no proximal map for both at once.
            taken = {call for call in taken if isinstance(call.function, Abs)}
        else:
            rows = np.vstack([rows, terms.groups])
    rest = {source: linear for source, linear in objective.terms.items() if source not in taken}
    kind = GroupPenalty if len(rows) > 5 else Penalty
    penalty = kind(rows, ridged=False, bounded=terms.bounded, tilted=False)
    return Affine(rest, objective.offset, 1), penalty


def plane_of(model: Model) -> Plane | None:
    """The one linear constraint that steps can be projected onto, if there is one."""
    if not model.conditions:
        return None
    (excess, is_equality, _, constraint), *others = model.conditions
    if others or excess.size > 1 or excess.calls:
        raise Declined(
            f"`{others[0].constraint if others else constraint}` is more than stochastic steps can "
            "keep to: they take bounds and one linear constraint"
        )
    normal = np.zeros(model.layout.size)
    for variable, linear in excess.terms.items():
        normal[model.layout.span(variable)] = weights_of(linear)  # type: ignore[arg-type]
    return Plane(normal, float(np.sum(excess.offset)), is_equality)


class FiniteSum:
    """An objective whose long sums, of any functions, run over the same `count` rows."""

    def __init__(self, model: Model) -> None:
        self.layout = model.layout
        self.objective, self.penalty = split_penalty(model)
        sums = [call for call in self.objective.calls if call.size > 1 and _has_data(call)]
        if not sums:
            raise Declined("the objective is not a sum over rows. Leave `method` out")
        # A sum with several terms a row, one for each output or unit, is a multiple of the rows.
        longest = max(call.size for call in sums)
        lengths = [call.size for call in sums if longest % call.size == 0]
        self.count = min(length for length in lengths if length**2 >= longest)
        self.weights = {
            call: weights_of(self.objective.terms[call])
            for call in sums
            if call.size % self.count == 0
        }

    def batch(self, rows: Array, factor: float) -> Differentiable:
        """The objective with only these `rows` in its sums, each counted `factor` times."""
        objective, pruning = self.objective, Pruning()
        rest = {each: row for each, row in objective.terms.items() if each not in self.weights}
        parts = [(1.0, Affine(rest, objective.offset, 1))]
        for call, weights in self.weights.items():
            each = call.size // self.count
            entries = (np.sort(rows)[:, None] * each + np.arange(each)).ravel()
            parts.append(
                (factor, pruning.call(call, entries).mapped(Dense(weights[entries][None])))
            )
        return differentiable([affine.combine(parts, 1)], self.layout)


def _has_data(call: Call) -> bool:
    """Whether it is more than a penalty on each coefficient."""
    argument = call.args[0]
    if len(call.args) > 1 or not is_bound(argument):
        return True
    return argument.size > next(iter(argument.terms)).size
