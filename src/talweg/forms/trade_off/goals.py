"""What picks one point of a trade-off curve, and the certificate of the problem as written."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.forms.duality import FEASIBLE
from talweg.forms.trade_off.curve import Curve, Fit
from talweg.forms.trade_off.residuals import residual_bound, row_terms
from talweg.results.certificate import ROUNDING, relative_gap


class Answer(NamedTuple):
    x: Array
    objective: float
    bound: float
    gap: float
    violation: float
    #: Those of the condition's rows, and `Penalty.bound_prices` where there are bounds.
    multipliers: Array | float
    prices: Array | None

    @property
    def is_feasible(self) -> bool:
        return self.violation <= FEASIBLE

    def meets(self, tol: float) -> bool:
        return self.gap <= tol and self.is_feasible


@dataclass(frozen=True)
class Goal(ABC):
    curve: Curve
    #: A term of the objective that the curve's form leaves out.
    constant: float

    #: `miss` is about linear in this power of the weight, and for a lasso piecewise linear.
    power: ClassVar[int] = 2

    def objective(self, fit: Fit) -> float:
        return fit.size + self.constant

    def ceiling(self, fit: Fit) -> float:
        """A weight that the goal's is not above, from a fit whose weight is too large."""
        return fit.weight

    @abstractmethod
    def miss(self, fit: Fit) -> float:
        """Positive where the weight is too large, and negative where it is too small."""

    @abstractmethod
    def share(self, fit: Fit) -> float:
        """The part of a penalised fit's objective that this problem's gap is measured against."""

    @abstractmethod
    def certify(self, fit: Fit, guide: Fit, tol: float) -> Answer:
        """Judge `fit`. Its dual vector comes from `guide`: itself, unless its weight is zero."""


@dataclass(frozen=True)
class Budget(Goal):
    """Minimise the loss, or its square root, subject to size <= limit.

    At any weight, no feasible loss is under the penalised minimum less weight * limit.
    """

    limit: float
    #: Whether the objective is the root of the loss, and the constraint is on that of the size.
    rooted_loss: bool = False
    rooted_size: bool = False

    power = 1

    def objective(self, fit: Fit) -> float:
        return (math.sqrt(fit.loss) if self.rooted_loss else fit.loss) + self.constant

    def miss(self, fit: Fit) -> float:
        if self.curve.trades_ridge and self.limit:  # The secular equation's nearly linear form.
            return math.sqrt(self.limit / fit.size) - 1 if fit.size else math.inf
        return self.limit - fit.size

    def share(self, fit: Fit) -> float:
        return abs(fit.loss) / (abs(fit.loss) + fit.weight * fit.size or 1.0)

    def certify(self, fit: Fit, guide: Fit, tol: float) -> Answer:
        curve, multiplier = self.curve, fit.weight
        (fit,) = curve.fits([fit.weight], fit.x[None])
        point = curve.survey(fit, tol * self.share(fit) / 2)
        charge = fit.weight * self.limit if fit.weight else 0.0
        # Budget left over widens the gap, and budget overspent is charged at the same price.
        difference = point.gap * abs(point.objective)
        difference += max(abs(charge - fit.weight * fit.size) - ROUNDING * charge, 0.0)
        objective, bound, prices = fit.loss, min(point.bound - charge, fit.loss), point.prices
        violation = max(fit.size - self.limit, 0.0) / (fit.size or 1.0)
        if self.rooted_size and fit.weight:
            root = math.sqrt(self.limit)
            multiplier = 2 * (fit.weight * root or curve.dual_length(curve.pull(fit.x)))
        if self.rooted_loss:
            objective, bound = math.sqrt(objective), math.sqrt(max(bound, 0.0))
            slope = 0.5 / objective if objective and bound else 0.0
            difference = difference / (objective + bound) if objective else 0.0
            multiplier, prices = slope * multiplier, None if prices is None else slope * prices
        objective, bound = objective + self.constant, bound + self.constant
        gap = float(relative_gap(difference, objective, 0.0))
        return Answer(fit.x, objective, bound, gap, violation, multiplier, prices)


class _OnResiduals(Goal):
    """A goal whose loss is quadratic, and whose certificate is a `residual_bound`."""

    def certify(self, fit: Fit, guide: Fit, tol: float) -> Answer:
        dual = guide.u * (2 / guide.weight) if guide.weight else np.zeros(len(guide.u))
        answer = self._judge(fit, dual, None)
        if answer.gap > tol and guide.weight and answer.is_feasible:
            return min(answer, self._judge(fit, dual, guide.x), key=lambda each: each.gap)
        return answer

    @abstractmethod
    def _judge(self, fit: Fit, dual: Array, face: Array | None) -> Answer: ...


@dataclass(frozen=True)
class Level(_OnResiduals):
    """Minimise the size, subject to a quadratic loss <= radius**2."""

    radius: float
    #: Whether the constraint is on the root of the loss.
    rooted_loss: bool = True

    def miss(self, fit: Fit) -> float:
        return fit.loss - self.radius**2

    def ceiling(self, fit: Fit) -> float:
        return fit.weight * self.radius / math.sqrt(fit.loss)  # Residuals fall no faster than it.

    def share(self, fit: Fit) -> float:
        return fit.weight * fit.size / (fit.loss + fit.weight * fit.size or 1.0)

    def _judge(self, fit: Fit, dual: Array, face: Array | None) -> Answer:
        curve, radius = self.curve, self.radius
        proof = residual_bound(curve, fit.x, dual, face)
        price, length = curve.length(proof.dual), curve.length(proof.u)
        difference = proof.gap + price * radius - curve.form.loss.total(proof.dual * proof.u)
        objective, excess = proof.size + self.constant, max(length - radius, 0.0)
        noise = ROUNDING * (proof.size + abs(self.constant) + price * proof.terms)
        gap = float(relative_gap(max(difference, 0.0) + price * excess, objective, noise))
        violation = max(excess - ROUNDING * proof.terms, 0.0) / (radius or proof.terms or 1.0)
        multiplier = price
        if price and not self.rooted_loss:  # At radius zero, a square has no multiplier.
            multiplier = price / (2 * radius) if radius else math.inf
        bound = objective - max(difference, 0.0)
        return Answer(fit.x, objective, bound, gap, violation, multiplier, proof.prices)


@dataclass(frozen=True)
class Interpolation(_OnResiduals):
    """Minimise the size, subject to u == 0. The loss's weights only condition the rows."""

    def miss(self, fit: Fit) -> float:
        return fit.loss

    def ceiling(self, fit: Fit) -> float:
        return 0.0

    def share(self, fit: Fit) -> float:
        return 1.0

    def _judge(self, fit: Fit, dual: Array, face: Array | None) -> Answer:
        curve = self.curve
        proof = residual_bound(curve, fit.x, dual, face)
        multipliers = curve.form.loss.weights * proof.dual
        objective = proof.size + self.constant
        terms = row_terms(curve.form, proof, fit.x)
        noise = ROUNDING * (proof.size + abs(self.constant) + abs(multipliers) @ terms)
        gap = float(relative_gap(proof.gap + abs(multipliers) @ abs(proof.u), objective, noise))
        bound = objective - max(proof.gap - float(multipliers @ proof.u), 0.0)
        violation = float((abs(proof.u) / (terms + 1e-300)).max())
        return Answer(fit.x, objective, bound, gap, violation, multipliers, proof.prices)


@dataclass(frozen=True)
class RootLoss(_OnResiduals):
    """Minimise sqrt(loss) + size, for a quadratic loss. There weight == 2 * sqrt(loss)."""

    def objective(self, fit: Fit) -> float:
        return math.sqrt(fit.loss) + fit.size + self.constant

    def miss(self, fit: Fit) -> float:
        return fit.weight**2 - 4 * fit.loss

    def ceiling(self, fit: Fit) -> float:
        return 2 * math.sqrt(fit.loss)

    def share(self, fit: Fit) -> float:
        return 0.5

    def _judge(self, fit: Fit, dual: Array, face: Array | None) -> Answer:
        curve = self.curve
        if fit.loss and not dual.any():  # No finite weight is too large: the size is at its least.
            dual = fit.u / math.sqrt(fit.loss)
        proof = residual_bound(curve, fit.x, dual, face, longest=1.0)
        length = curve.length(proof.u)
        difference = max(proof.gap + length - curve.form.loss.total(proof.dual * proof.u), 0.0)
        objective = length + proof.size + self.constant
        noise = ROUNDING * (proof.size + abs(self.constant) + proof.terms)
        gap = float(relative_gap(difference, objective, noise))
        return Answer(fit.x, objective, objective - difference, gap, 0.0, np.zeros(0), proof.prices)
