"""The duality gap of points on a `Composite`, computed in double precision from its data.

For any dual vector, objective - bound is a sum of Fenchel-Young gaps, one for each row and each
coordinate. None is negative, so adding them cancels nothing, unlike subtracting a dual objective.
The dual vector is the loss's derivative, moved to balance the unpenalised columns and then scaled
until the penalty can absorb it. A balance within the rounding of its own dot product counts.
"""

import math
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array, PerEntry, pick, spread
from talweg.forms.composite import Composite, Point, Restriction
from talweg.functions.penalty import Penalty, Strength
from talweg.functions.weighted import Loss
from talweg.linear.normal_equations import NormalEquations, factorise
from talweg.linear.outputs import Coupled, diagonal_of
from talweg.results.certificate import MOST_CANCELLATION, ROUNDING, relative_gap

#: The relative violation under which an equality counts as met.
FEASIBLE = 1e-9
#: Only differences of a multinomial's scores matter, and beyond this size rounding spoils them.
_LARGEST_SCORE = 1e9


class Balance(IntEnum):
    """On which coordinates the dual vector is moved to meet the optimality conditions."""

    INTERCEPT = 0
    UNPENALISED = 1
    #: Also those off their L1 kinks, for penalties so slight that rounding outweighs them.
    MOVING = 2


class Sizes(NamedTuple):
    """What sets the rounding error at each point of a batch. Lengths are weighted by the loss."""

    #: The lengths of the columns, and of the dual vector.
    columns: Array
    dual: Array
    #: The lengths of the offsets and of the arguments, over the rows that have curvature.
    offset: Array
    argument: Array
    #: The largest curvature, and `Loss.magnitude`.
    curvature: PerEntry
    magnitude: Array


def rows_gap(loss: Loss, u: Array, slopes: Array) -> Any:
    """The rows' Fenchel-Young gaps, added up. It may write over `slopes`."""
    if loss.is_quadratic:
        slopes -= u
        slopes -= u
        return loss.total(slopes * slopes) / 4
    terms = loss.function.value(u) + loss.function.conjugate(slopes) - u * slopes
    if loss.has_target:
        low, high = loss.function.slope_range()
        terms[(slopes < low) | (slopes > high)] = np.inf
    return loss.total(terms)


class Survey:
    """One pass over the data at a batch of points: the rows of `x`, on `part` of the features."""

    def __init__(
        self,
        form: Composite,
        part: Restriction,
        x: Array,
        strength: Strength,
        balance: Balance = Balance.INTERCEPT,
        equations: NormalEquations | None = None,
        multipliers: Array | None = None,
        slopes: Array | None = None,
    ) -> None:
        """`equations` may spare a factorisation: they are those of the columns to balance.

        `multipliers` are the equalities', a row for each point. The dual vector starts from the
        loss's derivatives, unless other `slopes` are given.
        """
        self.multipliers = multipliers
        self.form, self.part, self.x, self.strength, self.balance = form, part, x, strength, balance
        loss = form.loss
        self.u = loss.argument(part.design.apply(x))
        self.loss_value = loss.value(self.u)
        self.penalty_value = part.penalty.value(x, strength)
        self.objective = self.loss_value + self.penalty_value + form.constant
        self.slopes, self.curvatures = loss.function.derivatives(self.u)
        if self.slopes is self.curvatures:  # The slopes are about to be moved in place.
            self.slopes = self.slopes.copy()
        #: For each point once it is certified, the factor on the dual vector that proves it.
        self.scale = np.ones((len(x), 1))
        if slopes is not None:
            self.slopes = slopes
        #: How a Newton step on the balanced coordinates would change `u`.
        self.drift: PerEntry = 0.0
        self.full_rank = True
        if balance != Balance.INTERCEPT:
            self.drift = np.array([self._balance(i, equations) for i in range(len(x))])
        elif form.design.intercept:
            total = loss.curvature_weights * self.curvatures
            total = total * self.u.shape[1] if isinstance(total, float) else total.sum(axis=-1)
            self.intercept_step = loss.dual(self.slopes).sum(axis=-1) / -(total + 1e-300)
            self.drift = loss.scale * self.intercept_step[:, None]
            self.slopes += self.curvatures * self.drift
        balanced = form.design.intercept and balance == Balance.INTERCEPT
        if not (loss.is_quadratic or isinstance(self.drift, float)):
            low, high = loss.function.slope_range()
            moved, self.slopes = self.slopes, np.minimum(np.maximum(self.slopes, low), high)
            balanced = balanced and bool(np.all(total)) and not (moved != self.slopes).any()
        self.gradient = form.design.adjoint(loss.dual(self.slopes))
        if balanced:
            self.gradient[:, -1] = 0.0
        if form.equalities is not None and multipliers is not None:
            self.gradient += multipliers @ form.equalities.matrix

    def _balance(self, index: int, equations: NormalEquations | None) -> Array:
        """Move one row of `slopes` as Newton's method would, and return the change in `u`."""
        loss, penalty, x = self.form.loss, self.part.penalty, self.x[index]
        eligible = penalty.l2 == 0 if self.balance == Balance.MOVING else penalty.unpenalised
        chosen = np.flatnonzero(eligible & penalty.interior(x))
        drift = np.zeros(self.u.shape[1])
        if not len(chosen):
            return drift
        design = self.part.design
        if len(chosen) < design.width:
            design = design.select(chosen[chosen < design.features])
        curvatures = pick(self.curvatures, index)
        equations = equations or factorise(design, loss.curvature_weights * curvatures)
        self.full_rank &= equations.full_rank
        slope = penalty.linear + self.strength.l1[index] * penalty.kink_slopes(x)
        if self.part.equalities is not None and self.multipliers is not None:
            slope += self.multipliers[index] @ self.part.equalities.matrix
        wanted = -slope[chosen]
        slopes = self.slopes[index]
        is_direct = design.is_large and design.count > design.width and not equations.is_iterative
        for solver in equations.refinements():
            step = solver.solve(None, wanted - design.adjoint(loss.dual(slopes)))
            change = loss.scale * design.apply(step)
            moved = curvatures * change
            slopes += moved
            drift += change
            # The solve's error is in proportion to its step, and may be under rounding already.
            if is_direct and moved @ moved < (slopes @ slopes) * (10 * equations.condition) ** -4.0:
                break
        return drift

    @property
    def is_finite(self) -> bool:
        """False after an overflow, or if the data holds a NaN or an infinity anywhere."""
        return math.isfinite(self.objective[0] + np.add.reduce(self.gradient[0]))

    @cached_property
    def violations(self) -> Array:
        equalities = self.part.equalities
        return np.zeros(len(self.x)) if equalities is None else equalities.violation(self.x)

    @cached_property
    def pressure(self) -> Array:
        return self.form.penalty.pressure(self.gradient, self.strength)

    @cached_property
    def violators(self) -> Array:
        """The coordinates outside `part` that some point of the batch should move."""
        penalty = self.form.penalty
        return penalty.whole_groups(self._outside(self.pressure > penalty.kinks))

    def _outside(self, chosen: Array) -> Array:
        chosen[self.part.coordinates] = False
        return chosen.nonzero()[0]

    @cached_property
    def _live(self) -> tuple[Array, Penalty, Array, Array]:
        """The coordinates that can add to the gap: their indices, penalty, values and gradient."""
        coordinates, penalty, x = self.part.coordinates, self.part.penalty, self.x
        others = self.violators
        if penalty.tilted:
            others = self._outside(np.ones(len(self.pressure), bool))
        if len(others):
            coordinates = np.concatenate((others, coordinates))
            penalty = self.form.penalty.select(coordinates)
            x = np.concatenate((np.zeros((len(x), len(others))), x), axis=1)
        return coordinates, penalty, x, self.gradient.take(coordinates, axis=1)

    def _rows_gap(self, scale: Array) -> Any:
        loss = self.form.loss
        slopes = scale * self.slopes
        if loss.has_target:
            slopes += (1 - scale) * loss.target
        gap = rows_gap(loss, self.u, slopes)
        if isinstance(self.curvatures, Coupled):
            scores = abs(self.form.loss.target * self.u).max(axis=-1)
            return np.where(scores > _LARGEST_SCORE, np.inf, gap)
        return gap

    def _gap_at(self, scale: Array, gradient: Array) -> Array:
        _, penalty, x, _ = self._live
        gap = penalty.fenchel_gap(x, gradient, self.strength, scale)
        if (gap < np.inf).any():  # The rows take far longer.
            gap = gap + self._rows_gap(scale)
        if self.part.equalities is not None and self.multipliers is not None:
            gap += abs(self.multipliers * self.part.equalities.residual(self.x)).sum(axis=-1)
        return np.where(gap == gap, np.maximum(gap, 0.0), np.inf)

    def certify(self, tol: float, *, thorough: bool) -> tuple[Array, Array]:
        """A lower bound for each point, and the relative gap.

        Where that misses `tol`, `thorough` spends a pass over the columns to allow for rounding.
        """
        _, penalty, x, gradient = self._live
        self.scale = penalty.dual_scale(x, gradient, self.strength, to_kinks=False)
        # An unpenalised column that is out by rounding allows no scale but zero, tried last below.
        is_blocked = thorough and not np.count_nonzero(self.scale)
        gap = np.full(len(x), np.inf) if is_blocked else self._gap_at(self.scale, gradient)
        relative = relative_gap(gap, self.objective, 0.0)
        if not (relative <= tol).all() and (thorough or penalty.ridged or penalty.bounded):
            noise: Any = 0.0
            if thorough:
                slack, noise = self._rounding()
                imbalance = penalty.imbalance(x, gradient, self.strength)
                # Assigning the balanced value, rather than subtracting, leaves no rounding behind.
                balanced = np.where(penalty.unpenalised, -penalty.linear, gradient - imbalance)
                forgiven = (abs(imbalance) <= slack) & (imbalance != 0)
                gradient = np.where(forgiven, balanced, gradient)
                scales = [
                    penalty.dual_scale(x, gradient, self.strength, to_kinks=False),
                    np.zeros((len(x), 1)),
                ]
            else:
                scales = []
            for scale in [*scales, penalty.dual_scale(x, gradient, self.strength, to_kinks=True)]:
                other = self._gap_at(scale, gradient)
                self.scale = np.where((other < gap)[:, None], scale, self.scale)
                gap = np.minimum(gap, other)
                if (gap <= 1e-3 * tol * abs(self.objective)).all():
                    break
            relative = relative_gap(gap, self.objective, noise)
        if self.part.equalities is not None:  # An infeasible point has earned no gap.
            relative = np.where(self.violations <= FEASIBLE, relative, np.inf)
        self.scale = np.where((relative <= tol)[:, None], self.scale, 1.0)
        return self.objective - gap, relative

    def _sizes(self, coordinates: Array) -> Sizes:
        form, loss = self.form, self.form.loss
        chosen = self.part.design
        if len(coordinates) > chosen.width:
            chosen = form.design.select(coordinates[coordinates < form.design.features])
        curvatures = diagonal_of(self.curvatures)
        felt = curvatures != 0
        return Sizes(
            chosen.column_norms(loss.curvature_weights),
            np.sqrt(loss.total(self.slopes**2 + loss.target**2)),
            np.sqrt(loss.total(felt * spread(loss.offset, chosen.count) ** 2)),
            np.sqrt(loss.total(felt * self.u**2)),
            curvatures if isinstance(curvatures, float) else curvatures.max(axis=-1),
            loss.magnitude(self.u),
        )

    def _rounding(self) -> tuple[Array, Array]:
        """The rounding error of each live coordinate's gradient, and of each objective."""
        coordinates, penalty, x, _ = self._live
        form = self.form
        lengths, dual_length, offset, argument, curvature, magnitude = self._sizes(coordinates)
        slack = ROUNDING * (dual_length[:, None] * lengths + abs(penalty.linear))
        priced = 0.0
        if form.equalities is not None and self.multipliers is not None:
            prices = abs(self.multipliers) @ abs(form.equalities.select(coordinates).matrix)
            slack = slack + ROUNDING * prices
            priced = (prices * abs(x)).sum(axis=-1) * (self.violations <= ROUNDING)

        # A perfect fit leaves the square of the rounding error in its predictions.
        terms = np.minimum(abs(x) @ lengths + offset, MOST_CANCELLATION * (offset + argument))
        sizes = magnitude + abs(x * penalty.linear).sum(-1) + abs(self.penalty_value)
        noise = (
            ROUNDING * (sizes + priced + abs(form.constant))
            + curvature * (ROUNDING * terms) ** 2 / 2
        )
        # An allowance that has overflowed would excuse anything.
        return np.where(slack < np.inf, slack, 0.0), np.where(noise < np.inf, noise, 0.0)

    def points(self, count: int, bounds: Array, gaps: Array) -> list[Point]:
        """The first `count` points of the batch."""
        coordinates, penalty = self.part.coordinates, self.form.penalty
        numbers = zip(self.x, self.objective.tolist(), bounds.tolist(), gaps.tolist(), strict=True)
        points = [Point(coordinates, *row) for row in numbers][:count]
        if self.multipliers is not None:
            multipliers = self.scale * self.multipliers
            found = zip(points, multipliers, self.violations.tolist(), strict=False)
            points = [point._replace(multipliers=m, violation=v) for point, m, v in found]
        if not (penalty.bounded and count):
            return points
        x = np.array([point.dense(len(penalty.l1)) for point in points])
        gradient = self.scale[:count] * self.gradient[:count]
        prices = penalty.bound_prices(x, gradient, self.strength.part(slice(count)))
        return [point._replace(prices=row) for point, row in zip(points, prices, strict=True)]
