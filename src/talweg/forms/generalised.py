"""The generalised lasso: smooth losses and kinks, each of its own rows; and its duality gap.

A kink's row u costs the most that y * u - softness * y**2 / 2 can be for a dual y in a box. Without
softness these are the rows of `forms/piecewise.py`; with it, Huber's loss or a squared hinge. L1
terms and bounds are rows too, so duals give a bound just when their forces balance.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.forms.piecewise import violations
from talweg.functions.losses import SmoothLoss
from talweg.linear.row_stack import RowStack
from talweg.results.certificate import MOST_CANCELLATION, ROUNDING, relative_gap

#: However large the duals, rounding excuses no imbalance above this share of the data's force.
_MOST_IMBALANCE = 1e-5
#: A perfect fit is excused blur up to this share of what the data would cost with no fit at all.
_MOST_BLUR = 1e-10


class Smooth(NamedTuple):
    """The sum of weights * function(design @ x + offset)."""

    function: SmoothLoss
    weights: Array
    design: RowStack
    offset: Array

    def argument(self, x: Array) -> Array:
        return self.design.apply(x) + self.offset


class Duals(NamedTuple):
    """The kinks' duals are `coarse + fine`; `slopes` are the smooth function's.

    Under differences of a high order, duals dwarf the forces that they exert: one double apiece
    would not hold them closely enough.
    """

    coarse: Array
    fine: Array
    slopes: Array


class Answer(NamedTuple):
    x: Array
    duals: Array
    objective: float
    bound: float
    gap: float
    violation: float
    breach: float
    #: What rows cost for being a rounding error away from their kinks. `gap` leaves it out,
    #: since no more steps would remove it. `Generalised.whole_gap` does not.
    blur: float

    @property
    def error(self) -> float:
        return max(self.gap, self.violation, self.breach)


@dataclass(frozen=True)
class Generalised:
    """smooth + the cost of kinks @ x + offset + linear @ x + constant."""

    smooth: Smooth
    kinks: RowStack
    offset: Array
    low: Array
    high: Array
    softness: Array
    linear: Array
    constant: float
    #: The bounds on x, which are also among the kinks; None if there are none.
    limits: Array | None

    @cached_property
    def hard(self) -> Array:
        """Which rows are constraints."""
        return (self.high == np.inf) & (self.softness == 0)

    def slopes(self, u: Array) -> Array:
        """The dual at which each row's cost is reached; zero for a constraint."""
        slopes = np.where(self.hard, 0.0, np.where(u > 0, self.high, self.low))
        if self.softness.any():
            inside = np.clip(u / self.softness, self.low, self.high)
            slopes = np.where(self.softness > 0, inside, slopes)
        return slopes

    def certify(self, x: Array, duals: Duals) -> Answer:
        """Judge any point by any duals, after putting each into its box."""
        smooth, function = self.smooth, self.smooth.function
        x = x if self.limits is None else np.clip(x, *self.limits)
        u, fitted = self.kinks.exact_apply(x) + self.offset, smooth.argument(x)
        slopes, losses = self.slopes(u), function.value(fitted)
        costs = slopes * (u - self.softness * slopes / 2)
        objective = float(costs.sum() + smooth.weights @ losses + self.linear @ x + self.constant)

        terms = self.kinks.absolute.apply(abs(x)) + abs(self.offset)
        # Rounding can leave a row this far from its kink. Together, such rows are excused only
        # what one rounding of each term would cost, the least error bound of any evaluation.
        blurred = (abs(u) <= ROUNDING / 4 * terms) & ~self.hard
        blur = min(costs @ blurred, EPSILON / 2 * (abs(slopes) * terms) @ blurred)
        unexcused = costs @ blurred - blur
        noise = self._noise(x, fitted, abs(slopes) * terms * ~blurred, objective - blur)
        trials = [self._balanced(duals, terms)]
        if not self.linear.any():
            trials.append((np.zeros(len(u)), np.zeros(len(fitted))))
        difference, gap = np.inf, np.inf
        prices = np.clip(duals.coarse + duals.fine, self.low, self.high)
        for y, v in filter(None, trials):
            by_kink = costs - y * (u - self.softness * y / 2)
            by_loss = smooth.weights @ (losses + function.conjugate(v) - v * fitted)
            # Only a violated constraint has a negative term, and it is charged, not credited.
            total = abs(by_kink).sum() + max(by_loss, 0.0)
            firm = abs(by_kink) @ ~blurred + abs((by_kink - costs) @ blurred) + max(by_loss, 0.0)
            firm += unexcused
            if (share := relative_gap(min(total, firm), objective - blur, noise)) < gap:
                difference, gap = total, float(share)
            if gap < ROUNDING:
                prices = prices if y.any() else y
                break
        misses = violations(u, terms, self.hard, self.low, self.kinks.spans)
        return Answer(
            x, prices, objective, float(objective - difference), gap, *misses, float(blur)
        )

    def whole_gap(self, answer: Answer) -> float:
        """The gap with the blur counted, unless it is all that is left of a perfect fit."""
        if not (blur := answer.blur):
            return answer.gap
        smooth = self.smooth
        costs = self.slopes(self.offset) * self.offset
        unfitted = costs.sum() + smooth.weights @ smooth.function.value(smooth.offset)
        is_perfect = abs(answer.bound) <= blur <= _MOST_BLUR * unfitted
        return answer.gap + (0.0 if is_perfect else blur / max(abs(answer.objective), blur))

    def _noise(self, x: Array, fitted: Array, kink_terms: Array, objective: float) -> float:
        """The rounding error in the objective's own terms."""
        smooth = self.smooth
        visible = (abs(smooth.offset) + abs(fitted)).max(initial=0.0)
        sizes = np.minimum(smooth.design.absolute.apply(abs(x)), MOST_CANCELLATION * visible)
        errors = ROUNDING / 4 * (sizes + abs(smooth.offset))
        slopes, curvatures = smooth.function.derivatives(fitted)
        noise = smooth.weights @ (errors * (abs(slopes) + curvatures * errors))
        rest = abs(objective) + abs(x) @ abs(self.linear) + abs(self.constant)
        return float(noise + EPSILON / 2 * kink_terms.sum() + ROUNDING * rest)

    def _balanced(self, given: Duals, terms: Array) -> tuple[Array, Array] | None:
        """The duals, once a coordinate's own loss has taken up its imbalance; None if any stays."""
        smooth = self.smooth
        duals = np.clip(given.coarse, self.low, self.high)
        fine = np.clip(given.fine, self.low - duals, self.high - duals)
        pull = self.kinks.exact_adjoint(duals) + self.kinks.adjoint(fine) + self.linear
        duals, slopes = duals + fine, np.clip(given.slopes, *smooth.function.slope_range())
        rows, columns, stiffness = self._own_losses
        if len(rows):
            imbalance = pull + smooth.design.adjoint(smooth.weights * slopes)
            slopes[rows] -= imbalance[columns] / stiffness
            slopes = np.clip(slopes, *smooth.function.slope_range())
        imbalance = abs(pull + smooth.design.adjoint(smooth.weights * slopes))
        data = smooth.design.absolute.adjoint(abs(smooth.weights * slopes)) + abs(self.linear)
        # A dual that should be zero carries the rounding error of a typical one.
        typical = np.minimum(abs(duals).mean(), self.high - self.low)
        if self.hard.any():  # A constraint's dual has units of its own, which its terms show.
            alike = np.mean(abs(duals) * terms) / np.where(terms > 0, terms, np.inf)
            typical = np.where(self.hard, np.minimum(typical, alike), typical)
        forces = data + self.kinks.absolute.adjoint(abs(duals) + typical)
        slack = (ROUNDING + EPSILON * (len(duals) + len(slopes)) ** 0.5) * forces
        data += self.kinks.absolute.adjoint(abs(duals) * (self.offset != 0))
        if data.any():
            slack = np.minimum(slack, _MOST_IMBALANCE * data.max())
        return (duals, slopes) if (imbalance <= slack).all() else None

    @cached_property
    def _own_losses(self) -> tuple[Array, Array, Array]:
        """For coordinates with a smooth row to themselves: it, them, and its weighted entry."""
        rows, columns, entries = self.smooth.design.short_rows(1)
        chosen = np.full(len(self.linear), -1)
        chosen[columns[:, 0]] = np.arange(len(rows))
        chosen = chosen[chosen >= 0]
        weights = self.smooth.weights[rows[chosen]]
        return rows[chosen], columns[chosen, 0], weights * entries[chosen, 0]
