"""A piecewise-linear loss of affine rows, plus a separable penalty; and its duality gap.

Row i costs max(low[i] * u[i], high[i] * u[i]), where u = rows @ x + offset. That is the most that
y[i] * u[i] can be for a dual variable y[i] in the box from low[i] to high[i]:

    |u|: [-1, 1]    pos(u): [0, 1]    pinball: [q - 1, q]    u <= 0: [0, inf]    u == 0: [-inf, inf]

As in `forms/duality.py`, the gap is a sum of Fenchel-Young gaps, none of them negative, and a
balance of the dual vector within the rounding of its own dot product counts.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.functions.penalty import UNSCALED, Penalty
from talweg.linear.tiles import Tiled
from talweg.results.certificate import MOST_CANCELLATION, ROUNDING, relative_gap

#: A constraint is met if it misses by no more than this share of its terms.
MET = 1e-13
#: Rounding is excused up to this multiple of that in the rows that hold data.
_MOST_BEYOND_DATA = 1e3


class Peak(NamedTuple):
    """A maximum, as a coordinate `level` with a linear cost, which `rows` may not exceed."""

    level: int
    rows: slice
    #: A value that the maximum is known never to go under.
    floor: float


class Answer(NamedTuple):
    """A point and a dual vector, with what the certificate found."""

    x: Array
    duals: Array
    #: What the bounds hold back: positive at a lower bound, negative at an upper one.
    prices: Array
    objective: float
    bound: float
    gap: float
    violation: float
    #: The violation beyond rounding, against a size that no shift of the data can inflate.
    breach: float
    #: How much of the gap rounding in the constraints could explain. It excuses nothing.
    blur: float
    #: The duals prove the bound once they are multiplied by this. The prices have been.
    scale: float = 1.0

    @property
    def error(self) -> float:
        return max(self.gap, self.violation, self.breach)


@dataclass(frozen=True)
class Piecewise:
    """Every box holds zero, and one with a single infinite end is [0, inf]."""

    rows: Tiled
    offset: Array
    low: Array
    high: Array
    penalty: Penalty
    constant: float = 0.0
    peaks: tuple[Peak, ...] = ()

    @cached_property
    def hard(self) -> Array:
        """Which rows are constraints, those of the peaks included."""
        return self.high == np.inf

    @cached_property
    def stated(self) -> Array:
        """Which rows are constraints that a point can violate."""
        stated = self.hard.copy()
        for peak in self.peaks:
            stated[peak.rows] = False
        return stated

    @cached_property
    def free(self) -> Array:
        """Which coordinates have no kink, no ridge and no bound."""
        penalty = self.penalty
        return penalty.unpenalised & (penalty.lower == -np.inf) & (penalty.upper == np.inf)

    @cached_property
    def weights(self) -> Array:
        """The width of each finite box; a peak's weight shared among its rows; otherwise zero."""
        weights = np.where(self.hard, 0.0, self.high - self.low)
        for level, rows, _ in self.peaks:
            weights[rows] = self.penalty.linear[level] / (rows.stop - rows.start)
        return weights

    def objective(self, x: Array, u: Array) -> float:
        """At a point whose rows are `u`, whatever its levels and its constraints' violations."""
        peaks = sum(self.penalty.linear[level] * u[rows].max() for level, rows, _ in self.peaks)
        return float(self._slopes(u) @ u + peaks + self.penalty.value(x, UNSCALED) + self.constant)

    def _slopes(self, u: Array) -> Array:
        return np.where(self.hard, 0.0, np.where(u > 0, self.high, self.low))

    def certify(self, x: Array, duals: Array) -> Answer:
        """Judge any point by any dual vector, after putting each into its box."""
        penalty = self._floored_penalty
        x, duals = np.clip(x, penalty.lower, penalty.upper), np.clip(duals, self.low, self.high)
        u = self.rows.apply(x) + self.offset
        for level, rows, _ in self.peaks:
            excess = u[rows].max()
            x[level] = max(x[level] + excess, penalty.lower[level])
            u[rows] -= excess
        slopes = self._slopes(u)
        costs = slopes * u
        objective = float(costs.sum() + penalty.value(x, UNSCALED) + self.constant)

        # A dual that should be zero carries the rounding error of a typical one.
        typical = abs(duals[self.weights > 0]).sum() / (self.weights.sum() or 1.0)
        terms, forces = self.rows.magnitudes(x, abs(duals) + typical * self.weights)
        pull = self.rows.adjoint(duals)
        # Most duals take one of two values, so the errors of a long sum do not average out.
        rounding = ROUNDING + EPSILON * len(u) ** 0.5
        gradient = self._forgiven(x, pull, rounding * (forces + abs(penalty.linear)))

        difference, best = np.inf, 1.0
        scales = (penalty.dual_scale(x, gradient, UNSCALED, to_kinks=k)[0] for k in (False, True))
        for scale in np.unique([*scales, 0.0]):
            by_row = costs - scale * duals * u
            by_coordinate = max(penalty.fenchel_gap(x, gradient, UNSCALED, scale), 0.0)
            # Only a violated constraint has a negative term, and it is charged, not credited.
            if (total := abs(by_row).sum() + by_coordinate) < difference:
                difference, best = total, float(scale)
        prices = self.penalty.bound_prices(x, best * pull, UNSCALED)

        visible = abs(self.offset) + abs(u)
        sizes = np.minimum(terms, MOST_CANCELLATION * visible.max()) + abs(self.offset)
        added_up = self._objective_terms(u, slopes, sizes)
        if _MOST_BEYOND_DATA * (objective - difference - self.constant) > objective - self.constant:
            # The fit is not perfect, so its duals show which weights are needlessly large.
            added_up = min(added_up, _MOST_BEYOND_DATA * abs(duals) @ sizes)
        noise = ROUNDING / 4 * added_up
        noise += ROUNDING * (abs(objective) + abs(x) @ abs(penalty.linear) + abs(self.constant))
        gap = float(relative_gap(difference, objective, noise))
        violation, breach = violations(
            u, terms + abs(self.offset), self.stated, self.low, self.rows.spans
        )
        priced = ROUNDING / 4 * (abs(duals) * self.stated) @ sizes
        blur = float(relative_gap(priced, objective, noise))
        if not np.isfinite(objective + gap):
            gap = np.inf
        bound = float(objective - difference)
        return Answer(x, duals, prices, objective, bound, gap, violation, breach, blur, best)

    def _objective_terms(self, u: Array, slopes: Array, sizes: Array) -> float:
        """The size of what the losses add up. Duals have no say, because they can diverge."""
        at_kink = abs(u) <= ROUNDING * sizes
        costs = np.where(at_kink & ~self.hard, self.weights, abs(slopes)) * sizes
        total, data = costs.sum(), costs @ (self.offset != 0)
        # A huge weight on a penalty magnifies rounding that a better point would not have.
        total = min(total, _MOST_BEYOND_DATA * data) if data else total
        for level, rows, _ in self.peaks:
            total += self.penalty.linear[level] * sizes[rows][at_kink[rows]].max(initial=0.0)
        return float(total)

    @cached_property
    def _floored_penalty(self) -> Penalty:
        """A floor under a level changes no solution, but lets a scaled dual vector give a bound."""
        if not self.peaks:
            return self.penalty
        terms = self.penalty.terms.copy()
        for level, _, floor in self.peaks:
            terms[2, level] = floor
        return Penalty(terms, ridged=self.penalty.ridged, bounded=True, tilted=True)

    def _forgiven(self, x: Array, gradient: Array, slack: Array) -> Array:
        """The gradient, exactly balanced wherever it is within `slack` of that."""
        penalty = self.penalty
        imbalance = penalty.imbalance(x, gradient, UNSCALED)
        balanced = np.where(penalty.unpenalised, -penalty.linear, gradient - imbalance)
        return np.where((abs(imbalance) <= slack) & (imbalance != 0), balanced, gradient)


def violations(
    u: Array, sizes: Array, stated: Array, low: Array, spans: list[slice]
) -> tuple[float, float]:
    """An answer's `violation` and `breach`, over the bands of rows that are `stated` constraints.

    A far-off mean swells a row's terms and not its value. So beyond rounding, a miss is judged
    against the slack of the rows beside it, if any is clearly slack.
    """
    violation = breach = 0.0
    for span in spans:
        if not stated[span].any():
            continue
        excess = np.where(low[span] < 0, abs(u[span]), u[span])
        shares = excess / np.maximum(sizes[span], 5e-324)
        violation = np.maximum(violation, worst := shares.max())
        if worst > MET:
            slack = -shares[shares < -100 * worst]
            breach = max(breach, (worst - MET) / (np.median(slack) if len(slack) else worst))
    return float(violation), float(breach)
