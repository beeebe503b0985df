"""What a point, a dual vector or a ray proves about a `Conic`, recomputed from its data.

For duals z in the dual cone, the Lagrangian f(x) + z @ (A @ x - b) is at most f on the feasible
set. It is convex, so it lies above its tangent at any `anchor`, and the least value of that
tangent on the box bounds the optimum. That value is finite only if every entry of the gradient
presses on a finite bound, or is zero to within the rounding of its own terms.
"""

import math
from typing import NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.forms.cones import Curved
from talweg.forms.conic import Conic
from talweg.forms.entries import Entries
from talweg.forms.rotated import Rotated
from talweg.linear.rounding import closest_point
from talweg.results.certificate import MOST_CANCELLATION, ROUNDING, relative_gap

#: An entry of a gradient, or of a ray's image, is zero if it is this small a share of its terms.
BALANCED = 256 * EPSILON
#: A point with a larger violation is not accepted before a conflict has been looked for.
SUSPECT = 64 * EPSILON
#: Rounding in the objective is excused up to this share of the bound's terms.
_MOST_EXCUSED = 1e-10
#: If this share of a point is feasible too, the constraints do not account for its size.
_SHRUNK = 1e-6
#: The most entries in the rows of a conflict for which a closest point is found.
_MOST_FITTED = 1e6


class Primal(NamedTuple):
    """The model at a point of its box."""

    #: All coordinates, each term at its true value.
    x: Array
    objective: float
    violation: float
    #: How far each stated row is from holding.
    excess: Array


class Dual(NamedTuple):
    """A lower bound, and the multipliers that prove it."""

    bound: float
    duals: Array
    prices: Array
    #: The sum of the magnitudes of the bound's terms.
    terms: float = 0.0


def closest(form: Conic, duals: Array, prices: Array, corner: Array) -> Array | None:
    """The point, at the priced bounds, that best meets the priced flat rows, if those are few."""
    rows = duals[: form.cones.zero + form.cones.nonnegative].nonzero()[0]
    members = form.matrix.tocsr()[rows]
    free = np.setdiff1d(members.indices, prices.nonzero()[0])
    if not 0 < len(rows) * len(free) <= _MOST_FITTED:
        return None
    x, weights, targets = corner.copy(), duals[rows], form.offset[rows] - members @ corner
    x[free] = closest_point(weights[:, None] * members[:, free].toarray(), weights * targets)
    return x


class Judge:
    """Checks proposals against one form. Call it with NumPy's floating-point warnings off."""

    def __init__(self, form: Conic) -> None:
        self.form = form
        self.entries = Entries.of(form.matrix)
        self.matrix = self.entries.operator()
        self.sizes = abs(self.matrix)
        self.transpose, self.transposed_sizes = self.matrix.T, self.sizes.T
        self.curvature = None if form.quadratic is None else Entries.of(form.quadratic)
        if self.curvature is not None and len(self.curvature.values):
            self.quadratic = self.curvature.operator()
            self.quadratic_sizes = abs(self.quadratic)
        else:
            self.curvature = None
        self.flat = form.cones.zero + form.cones.nonnegative
        self.curved = Curved(form.cones)
        self.rotated = Rotated(self.curved, form.offset)

    def objective(self, x: Array) -> float:
        slope = self.form.linear
        if self.curvature is not None:
            slope = slope + self.quadratic @ x / 2
        return float(slope @ x + self.form.constant)

    def primal(self, x: Array) -> Primal:
        """Only the user's coordinates of `x` are read, and they are first put inside the box."""
        form, count = self.form, self.form.unknowns
        x = np.minimum(np.maximum(x[:count], form.lower[:count]), form.upper[:count])
        x = form.complete(x + 0.0)  # Adding zero turns -0.0 into 0.0.
        objective = self.objective(x)
        if not math.isfinite(objective):  # Any term that is not finite spreads, as 0 * inf does.
            return Primal(x, math.inf, math.inf, np.zeros(len(form.offset)))
        excess = self._excess(self.matrix @ x - form.offset) * form.stated
        shares = excess / (self.terms(x) + 5e-324)
        return Primal(x, objective, float(np.maximum.reduce(shares, initial=0.0)), excess)

    def excused(self, primal: Primal, tol: float) -> Primal:
        """The point, not counting violations that rounding in its coordinates could cause.

        A coordinate is known as well as the sharpest of the rows that it meets with equality
        resolves it, and exactly if there is none. The excess is still priced in the gap.
        """
        (rows, columns, values, (_, width)), terms = self.entries, self.terms(primal.x)
        met = self.form.stated & (abs(self.matrix @ primal.x - self.form.offset) < tol * terms)
        kept, sizes = met[rows], np.full(width, np.inf)
        np.minimum.at(sizes, columns[kept], terms[rows[kept]] / abs(values[kept]))
        errors = np.where(sizes < np.inf, ROUNDING * sizes, 0.0)
        allowance = self.sizes @ np.maximum(errors, self._responses(primal.x))
        shares = np.maximum(primal.excess - allowance, 0.0) / (terms + 5e-324)
        return primal._replace(violation=float(shares.max(initial=0.0)))

    def _excess(self, residual: Array) -> Array:
        zero = self.form.cones.zero
        excess = np.maximum(residual, 0.0)
        excess[:zero] = abs(residual[:zero])
        return excess

    def terms(self, x: Array) -> Array:
        """For each row, the sum of the magnitudes of its terms."""
        return self.sizes @ abs(x) + abs(self.form.offset)

    def _into_dual_cone(self, duals: Array) -> tuple[Array, Array]:
        """The duals, moved into their cone, and their magnitudes."""
        zero, flat = self.form.cones.zero, self.flat
        duals = duals + 0.0
        duals[zero:flat] = np.maximum(duals[zero:flat], 0.0)
        if not self.curved.size:
            return duals, abs(duals)
        duals[flat:] = self.curved.into_dual(duals[flat:])
        return duals, np.concatenate((abs(duals[:flat]), self.curved.magnitudes(duals[flat:])))

    def _press(self, gradient: Array, terms: Array) -> tuple[Array, Array]:
        """The gradient without its rounding error, and the corner of the box that it presses on."""
        prices = np.where(abs(gradient) <= BALANCED * terms, 0.0, gradient)
        corner = np.where(prices > 0, self.form.lower, self.form.upper)
        corner[prices == 0] = 0.0
        return prices, corner

    def dual(self, anchor: Array, duals: Array) -> Dual:
        """The bound that `duals` prove, which is -inf if their residual cannot be absorbed."""
        form = self.form
        duals, magnitudes = self._into_dual_cone(duals)
        self.rotated.narrow(magnitudes, duals)
        gradient = form.linear + self.transpose @ duals
        terms = abs(form.linear) + self.transposed_sizes @ magnitudes
        bound = form.constant - self.rotated.priced(duals)
        size = abs(form.constant) + abs(form.offset) @ abs(duals)
        if self.curvature is not None:
            bend, bend_terms = self.quadratic @ anchor, self.quadratic_sizes @ abs(anchor)
            gradient += bend
            terms += bend_terms
            size += abs(anchor) @ bend_terms / 2
            bound -= anchor @ bend / 2
        prices, corner = self._press(gradient, terms)
        bound += prices @ corner
        size += abs(prices) @ abs(corner)
        # What was taken for rounding, or lost to it, is charged at the size of the point itself.
        # But a bound with no terms holds at every scale, and a charge would be all of the gap.
        if size:
            bound += np.minimum((gradient - prices) * anchor, 0.0).sum()
            bound -= EPSILON / 2 * terms @ abs(anchor)
        return Dual(float(bound) if math.isfinite(bound) else -math.inf, duals, prices, float(size))

    def gap(self, primal: Primal, dual: Dual, tol: float) -> float:
        """The relative gap, with violations priced. Rounding is excused only if it misses `tol`."""
        difference = abs(primal.objective - dual.bound) + abs(dual.duals) @ primal.excess
        if not math.isfinite(difference):
            return math.inf
        if difference <= tol * abs(primal.objective):
            return float(difference and difference / abs(primal.objective))
        rounding = self._excusable(primal.x, dual, tol)
        return float(relative_gap(difference, primal.objective, rounding))

    def _excusable(self, x: Array, dual: Dual, tol: float) -> float:
        """The objective's rounding error, but not what comes of a needlessly large point."""
        rounding = self._rounding(x, dual)
        if dual.terms:
            return min(rounding, _MOST_EXCUSED * dual.terms)
        # A bound of plain zero gives no scale. A far smaller point does, if it is feasible.
        small = self.primal(_SHRUNK * x)
        if small.violation > tol:
            return rounding
        least = self.primal(0 * x)
        forced = self._rounding(least.x, dual) if math.isfinite(least.objective) else 0.0
        return min(rounding, _MOST_EXCUSED * abs(small.objective) + forced)

    def _responses(self, x: Array) -> Array:
        """A term is known no better than it responds to rounding in the user's coordinates."""
        form, responses = self.form, np.zeros(len(x))
        if form.unknowns < len(x):
            own = x[: form.unknowns]
            nudge = ROUNDING * own * np.sign(np.sin(np.arange(1.0, len(own) + 1) ** 2))
            for moved in (own + nudge, own - nudge):
                change = abs(form.complete(moved) - x)
                responses = np.maximum(responses, np.where(np.isfinite(change), change, 0.0))
            responses[: form.unknowns] = 0.0
        return responses

    def _rounding(self, x: Array, dual: Dual) -> float:
        """The rounding error in the objective: of its sum, and of each coordinate that enters."""
        form, (rows, columns, values, (_, width)) = self.form, self.entries
        errors = np.maximum(ROUNDING * abs(x), self._responses(x))
        # Nor is a coordinate known better than the rows that hold it in place, on average.
        weights, row_errors = (
            abs(dual.duals)[rows],
            self.sizes @ errors + ROUNDING * self.rotated.data,
        )
        held = np.bincount(columns, weights * row_errors[rows], width)
        grip = np.bincount(columns, weights * abs(values), width) + abs(dual.prices)
        errors = np.maximum(errors, np.where(grip > 0, held / grip, 0.0))
        at_kink = (abs(x) <= errors) & (np.arange(width) >= form.unknowns)
        costs = abs(form.linear) * errors
        total = ROUNDING * abs(form.constant) + costs[~at_kink].sum()
        if self.curvature is not None:
            total += (abs(x) + errors / 2) @ (self.quadratic_sizes @ errors)
        # Under a huge weight, the error of terms at their kinks would hide all the others.
        others = self.objective(x) - form.linear[at_kink] @ x[at_kink]
        return float(total + costs[at_kink].sum() if abs(others) <= total else total)

    def refutation(self, duals: Array, near: Array | None = None) -> Dual | None:
        """Farkas's proof that no point is feasible, if `duals` give one: 0 >= bound > 0.

        A point `near` to meeting the rows shows how large their rounding error really is: less
        than is allowed without one, or far more if their terms cancel.
        """
        duals, magnitudes = self._into_dual_cone(duals)
        gradient = self.transpose @ duals
        prices, corner = self._press(gradient, self.transposed_sizes @ magnitudes)
        margin = prices @ corner - self.form.offset @ duals
        terms = abs(prices) @ abs(corner) + abs(self.form.offset) @ magnitudes
        doubt = 4 * BALANCED * terms if near is None else 0.0
        if doubt < margin < MOST_CANCELLATION * doubt:
            near = closest(self.form, duals, prices, corner)
        if near is not None:
            terms += (self.sizes @ abs(near)) @ magnitudes
            doubt = max(doubt, SUSPECT * terms + abs(gradient - prices) @ abs(near))
        return Dual(float(margin), duals, prices) if margin > doubt else None

    def is_ray(self, direction: Array) -> bool:
        """Whether every feasible point stays so along `direction`, while the objective falls."""
        form, flat, lengths = self.form, self.flat, abs(direction)
        blocking = np.where(direction > 0, form.upper, form.lower)[direction != 0]
        falls = form.linear @ direction < -4 * BALANCED * (abs(form.linear) @ lengths)
        if not falls or np.isfinite(blocking).any():
            return False
        if self.curvature is not None:
            bend = abs(self.quadratic @ direction)
            if (bend > BALANCED * (self.quadratic_sizes @ lengths)).any():
                return False
        image, errors = self.matrix @ direction, BALANCED * (self.sizes @ lengths)
        holds = bool((self._excess(image) <= errors)[:flat].all())
        return holds and self.curved.contains(-image[flat:], errors[flat:])
