"""The trade-off curve: the minimisers of loss + weight * size, as the weight varies."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array, spread
from talweg.forms.composite import Composite, Point, Restriction
from talweg.forms.duality import Balance, Survey
from talweg.functions.groups import GroupPenalty
from talweg.functions.penalty import UNSCALED, Penalty, Strength
from talweg.results.certificate import MOST_CANCELLATION


class Fit(NamedTuple):
    """A point on or near the curve. `u` is the loss's argument there."""

    weight: float
    x: Array
    u: Array
    loss: float
    size: float


@dataclass(frozen=True)
class Curve:
    """The size is the form's ridge, or else its kinks. The loss is all the rest of the form."""

    form: Composite
    trades_ridge: bool = False

    @cached_property
    def traded(self) -> Array:
        """Which coordinates count towards the size."""
        return (self.form.penalty.l2 if self.trades_ridge else self.form.penalty.kinks) > 0

    @cached_property
    def is_piecewise_linear(self) -> bool:
        form = self.form
        return form.loss.is_quadratic and not (self.trades_ridge or form.penalty.grouped)

    @cached_property
    def unweighted(self) -> Composite:
        """The form at weight zero."""
        penalty = self.form.penalty
        terms = penalty.terms[: None if self.trades_ridge else 5].copy()
        terms[int(self.trades_ridge)] = 0.0
        kind = type(penalty) if self.trades_ridge else Penalty
        ridged = penalty.ridged and not self.trades_ridge
        rest = kind(terms, ridged=ridged, bounded=penalty.bounded, tilted=penalty.tilted)
        return replace(self.form, penalty=rest)

    def strength(self, weights: Any) -> Strength:
        """A batch, with a row for each weight."""
        column = np.array(weights, float).reshape(-1, 1)
        ones = np.ones(column.shape)
        return Strength(ones, column) if self.trades_ridge else Strength(column, ones)

    def support(self, x: Array) -> Array:
        """The features that `x`, a point or a batch, uses, and those that the size ignores."""
        used = (np.atleast_2d(x).any(axis=0) | ~self.traded)[: self.form.design.features]
        return self.form.penalty.whole_groups(used.nonzero()[0])

    def face(self, x: Array) -> Array:
        """A code for each coordinate. The curve is smooth while none changes."""
        penalty = self.form.penalty
        signs = np.where(penalty.l1 > 0, np.sign(x), (x != 0) & (penalty.kinks > 0))
        return signs + 4 * (x >= penalty.upper) - 4 * (x <= penalty.lower)

    def measure(self, penalty: Penalty, x: Array, u: Array) -> tuple[float, float]:
        """The loss and the size, where `x` is on the coordinates of `penalty`."""
        loss = self.form.loss.value(u) + self.form.constant
        if self.trades_ridge:
            return float(loss + penalty.value(x, Strength(1.0, 0.0))), float(x * x @ penalty.l2) / 2
        if penalty.ridged or penalty.tilted:
            loss += penalty.value(x, Strength(0.0, 1.0))
        return float(loss), float(penalty.kink_slopes(x) @ x)

    def fits(self, weights: Any, x: Array) -> list[Fit]:
        """One for each weight and row of `x`."""
        part = self.form.restrict(self.support(x))
        values = x[:, part.coordinates]
        arguments = self.form.loss.argument(part.design.apply(values))
        return [
            Fit(float(weight), whole, u, *self.measure(part.penalty, own, u))
            for weight, whole, own, u in zip(weights, x, values, arguments, strict=True)
        ]

    def pull(self, x: Array) -> Array:
        """The loss's slope on the traded coordinates, less what bounds and fixed kinks absorb."""
        part = self.form.restrict(self.support(x))
        loss = self.form.loss
        slopes, _ = loss.function.derivatives(loss.argument(part.design.apply(x[part.coordinates])))
        gradient = self.form.design.adjoint(loss.dual(slopes))
        return self.unweighted.penalty.imbalance(x, gradient, UNSCALED) * self.traded

    def dual_length(self, pull: Array) -> float:
        """For kinks, a weight that holds `pull`. For a ridge, weight * sqrt(size) at its limit."""
        penalty = self.form.penalty
        if self.trades_ridge:
            return float(np.sqrt((pull**2 / penalty.l2)[self.traded].sum() / 2))
        ratios = abs(pull) / penalty.l1
        if isinstance(penalty, GroupPenalty):
            ratios = np.where(penalty.weights > 0, penalty.lengths(pull) / penalty.weights, ratios)
        return float(ratios[self.traded].max(initial=0.0))

    def survey(self, fit: Fit, tol: float) -> Point:
        """The certificate of `fit` as a minimiser of loss + weight * size."""
        form = self.form if fit.weight else self.unweighted
        part, strength = form.restrict(self.support(fit.x)), self.strength(fit.weight or 1.0)
        x, points = fit.x[None, part.coordinates], []
        for balance in Balance:  # Each takes more work than the last.
            survey = Survey(form, part, x, strength, balance)
            points += survey.points(1, *survey.certify(0.0, thorough=True))
            if points[-1].gap <= tol:
                break
        return min(points, key=lambda point: point.gap)

    def length(self, u: Array) -> float:
        """The norm whose square is a quadratic loss."""
        return float(np.sqrt(self.form.loss.total(u * u)))

    def shares(self, part: Restriction, x: Array) -> tuple[Array, float]:
        """The `length` of each coordinate's term in `u`, and that of all the terms together."""
        loss = self.form.loss
        each = abs(x[part.coordinates]) * part.design.column_norms(loss.curvature_weights)
        offset = self.length(spread(loss.offset, part.design.count))
        return each, min(float(each.sum()), MOST_CANCELLATION * offset) + offset
