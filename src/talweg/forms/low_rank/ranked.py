"""A fit with a price on its matrix's rank, or a limit; and how an answer is judged."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from talweg.arrays import EPSILON, Array, as_dense
from talweg.forms.low_rank.costs import Ball, Boxed, Cost
from talweg.forms.low_rank.fit import Fit, Point
from talweg.forms.low_rank.nuclear import Answer
from talweg.linear.lengthy import decomposed
from talweg.results.certificate import ROUNDING, relative_gap


def is_constraint(cost: Cost) -> bool:
    is_hard = isinstance(cost, Ball) or (isinstance(cost, Boxed) and cost.softness is None)
    return is_hard and bool(np.isinf(cost.high - cost.low).any())


@dataclass(frozen=True, eq=False)
class Ranked:
    """The fit's rows are all losses, or else all equalities, or else one ball."""

    fit: Fit
    price: float
    most: int
    #: Of a nuclear norm.
    weight: float = 0.0

    @cached_property
    def is_constrained(self) -> bool:
        return is_constraint(self.fit.blocks[0][1])

    @cached_property
    def losses(self) -> Fit:
        """What a search at one rank minimises: for constraints, half their sum of squares."""
        if not self.is_constrained:
            return self.fit
        count = len(self.fit.offset)
        squares: Cost = Boxed(-np.inf, np.inf, np.ones(count))
        return replace(self.fit, blocks=[(slice(0, count), squares)], constant=0.0)

    @cached_property
    def allowance(self) -> float:
        """The most that `losses` may be where the constraints hold."""
        cost, offset = self.fit.blocks[0][1], self.fit.offset
        if isinstance(cost, Ball):
            return cost.radius**2 / 2
        return float((64 * ROUNDING) ** 2 * (offset @ offset))

    def judge(self, point: Point, duals: Array, bound: float, pressure: float = 0.0) -> Answer:
        """The objective as NumPy would compute it, beside a bound that the caller has proved."""
        fit = self.fit
        point = Point(fit.clipped(as_dense(point.matrix)), point.effects)
        values = decomposed(np.linalg.svd, as_dense(point.matrix), compute_uv=False)
        rank = int(np.count_nonzero(values > values[0] * max(fit.reader.shape) * EPSILON))
        u = fit.rows(point)
        sizes = self.price * rank + self.weight * float(np.sum(values))
        objective = fit.value(u) + sizes
        rounding = fit.rounding(u, fit.slopes(u)) + ROUNDING * sizes
        gap = float(relative_gap(objective - bound, objective, rounding))
        violation = max(
            fit.violation(point, u), max(rank - self.most, 0) / max(rank + self.most, 1)
        )
        return Answer(
            point, duals, float(objective), min(bound, objective), gap, violation, pressure
        )
