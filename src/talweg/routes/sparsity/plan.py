"""What the routes for `norm0` share: a status from a point and a bound."""

import math

import numpy as np

from talweg import routes
from talweg.arrays import Array
from talweg.reformulate.model import Model
from talweg.reformulate.sparsity.counts import Counts, weighs_counts
from talweg.reformulate.steps.point import Values
from talweg.results.certificate import ROUNDING, Status, relative_gap
from talweg.routes.conflicts import conflict_of, evident_conflict
from talweg.routes.grids import Family, Span
from talweg.routes.plan import Outcome, Plan, unfinished
from talweg.solvers.driver import Driver

_UNPROVED = "A better support may exist."
_FURTHER = ' To search further, give a `time_limit` or method="branch-and-bound".'


def gap_between(objective: float, bound: float, rounding: float = 0.0) -> float:
    if not math.isfinite(objective - bound):
        return math.inf
    with np.errstate(over="ignore"):
        return float(relative_gap(objective - bound, objective, rounding))


class CountingPlan(Plan):
    #: How its bound comes about.
    kind: str

    def __init__(self, model: Model) -> None:
        self.model, self.counts = model, model.remember(Counts)

    def described(self, name: str) -> str:
        budget = self.counts.budget
        parts = ["a penalty"] * bool(budget.costs.any()) + ["a limit"] * bool(self.counts.limits)
        things = "groups" if self.counts.grouped else "entries"
        counted = f"the nonzeros among {self.counts.size:,} {things}"
        return f"{name}, with {' and '.join(parts)} on {counted}"

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        impossible = self.counts.limit_rows[self.counts.capacity < 0]
        if (conflict := evident_conflict(self.model, dict.fromkeys(impossible, 1.0))) is not None:
            return Outcome.infeasible(conflict)
        return self.search(start, driver)

    def search(self, start: Array | None, driver: Driver) -> Outcome:
        raise NotImplementedError

    def span(self, family: Family) -> Span | None:
        if weighs_counts(family.one) and not weighs_counts(family.zero):
            return Span(self.largest_useful_price(), 1e-4)
        # A weight that holds an L1 penalty at zero does so beside the counts too.
        one, zero = self.counts.rest, family.zero.remember(Counts).rest
        found = routes.span(Family(one, zero, lambda value: Counts(family.at(value)).rest))
        return found if isinstance(found, Span) else None

    def largest_useful_price(self) -> float:
        """A factor on the counts' weights at which no item is worth its cost."""
        raise NotImplementedError

    def too_few(self, at_bounds: Array) -> Outcome:
        """The one limit that binds conflicts with these bounds."""
        weights = np.zeros(self.model.layout.row_count)
        weights[self.counts.limit_rows[self.counts.binds]] = 1.0
        return Outcome.infeasible(conflict_of(self.model, weights, at_bounds))

    def loss(self, x: Array) -> float:
        """The objective without its counts."""
        return float(Values(self.model, x).of(self.counts.rest.objective)[0])

    def rounding(self, x: Array) -> float:
        """How much the loss moves with the last digits of `x`. For a perfect fit, entirely."""
        nudges = ROUNDING * np.random.default_rng(0).uniform(-4, 4, (2, len(x)))
        with np.errstate(all="ignore"):
            changes = np.array([self.loss(x + x * each) for each in nudges]) - self.loss(x)
        return float(abs(changes[np.isfinite(changes)]).max(initial=0.0))

    def judged(
        self,
        x: Array,
        loss: float,
        bound: float,
        driver: Driver,
        rounding: float = 0.0,
        stopped: bool = False,
    ) -> Outcome:
        """The nonzeros are counted afresh from `x`. `stopped`: a limit cut the plan short."""
        active, budget = self.counts.active(x), self.counts.budget
        objective = loss + float(budget.costs @ active)
        if not math.isfinite(objective):
            return Outcome.failed("The objective overflows.")
        if not budget.allows(active):
            return Outcome.failed("Rounding error leaves more nonzeros than the limit allows.")
        bound = min(bound, objective)
        gap = gap_between(objective, bound, rounding)
        status, message = Status.OPTIMAL, ""
        if gap > driver.tol and stopped:
            status, message = Status.LIMIT, unfinished(driver, gap)
        elif gap > driver.tol:
            status, message = Status.BEST_FOUND, _UNPROVED + _FURTHER * (driver.time_limit is None)
        multipliers = np.zeros(self.model.layout.row_count)
        outcome = Outcome(status, objective, bound, gap, x, multipliers=multipliers)
        return outcome._replace(kind=self.kind, message=message)
