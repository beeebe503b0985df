"""The search for a support: on least squares directly, and on anything else through refits."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import ClassVar

import numpy as np

from talweg.arrays import Array
from talweg.forms.sparsity import SubsetFit
from talweg.interrupts import Overdue
from talweg.reformulate.model import Declined, Model, limits
from talweg.reformulate.sparsity import subsets
from talweg.reformulate.steps.point import Values
from talweg.reformulate.steps.reduction import worst_violation
from talweg.results.certificate import ROUNDING, Status
from talweg.routes.local.plan import LocalPlan
from talweg.routes.plan import CONFLICT, Outcome
from talweg.routes.sparsity.conflict import least_conflict
from talweg.routes.sparsity.foresight import foresight
from talweg.routes.sparsity.plan import CountingPlan, gap_between
from talweg.routes.sparsity.refits import Refits, is_convex, plans
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method
from talweg.solvers.sparsity.effort import ALWAYS, deadline, subsets_up_to
from talweg.solvers.sparsity.supports import Stopped, SupportSearch, Trial

#: With more items than `ALWAYS` but no more than this, a tree of refits is tried for a while.
_WIDEST, _UNASKED_REFITS = 100, 500
#: A nonconvex model is fitted on every support, if it has no more than this many.
_FEW_SUPPORTS = 200
#: The work of refits after which a search that nobody has asked to go on settles for what it has.
#: It is counted rather than timed, so that every run gives the same answer.
_PATIENCE = 120_000


class SubsetSearch(CountingPlan):
    name, kind = "subset-search", "branch and bound"
    algorithm = "additions, removals and swaps, then branch and bound where it may finish"
    #: Whether branch and bound goes on however long it takes.
    insists = False

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        rest = self.counts.rest
        try:
            self.squares: subsets.Squares | None = subsets.squares_of(rest)
        except Declined:
            self.squares = None
            if not is_convex(rest) and not any(plans(rest, convex=False)):
                raise Declined("no route takes the model without its `norm0`") from None
        # The least-squares search meets every entry of its design before it does anything else.
        self.fails_on_nan = self.lowered is not None  # type: ignore[misc]

    @cached_property
    def lowered(self) -> subsets.Lowered | None:
        """As least squares, without any bounds."""
        with suppress(Declined), np.errstate(invalid="ignore"):
            return self.squares and subsets.lower(self.counts, self.squares)
        return None

    def recognised(self) -> str:
        if self.squares is None:
            convex = is_convex(self.counts.rest)
            return self.described(f"a {'convex' if convex else 'nonlinear'} model")
        if self.squares.ceiling is None:
            return self.described("best-subset least squares")
        return self.described(f"the sparsest {'solution' if self.squares.is_exact else 'fit'}")

    def largest_useful_price(self) -> float:
        """No support saves more than the full one does, and each pays at least the least cost."""
        counts, driver = self.counts, Driver(1e-6, progress=False)
        refit, costs = Refits(counts, None, driver), counts.budget.costs
        empty, full = (refit(allowed, None).loss for allowed in (costs == 0, costs >= 0))
        return (empty - full) / costs[costs > 0].min() * (1 + driver.tol)

    def search(self, start: Array | None, driver: Driver) -> Outcome:
        if self.lowered is None or not self.counts.size:
            return self._by_refits(start, -math.inf, driver)
        with np.errstate(invalid="ignore", over="ignore"):
            if not self.lowered.form.is_finite:
                return Outcome.failed("The squares of the data overflow.")
        if self.lowered.form.ceiling is not None and self.counts.size > ALWAYS:
            # The least L1 norm finds sparse solutions that greedy choices miss.
            relaxed = Refits(self.counts, start, driver)(np.ones(self.counts.size, bool), None)
            if relaxed.answer.status == Status.INFEASIBLE:
                return relaxed.answer
            start = relaxed.answer.entries if relaxed.loss < math.inf else start
        x, bound, outcome = self._by_least_squares(self.lowered, start, driver)
        return outcome or self._by_refits(x, bound, driver)

    def _by_least_squares(
        self, lowered: subsets.Lowered, start: Array | None, driver: Driver
    ) -> tuple[Array, float, Outcome | None]:
        """A point and a bound; and the outcome, unless the point breaks a bound or a constraint."""
        from talweg.solvers.sparsity import swaps, tree

        form, counts = lowered.form, self.counts

        def point(fit: SubsetFit) -> Array:
            allowed = np.zeros(counts.size + 1, bool)
            allowed[lowered.items[fit.support]] = True
            return counts.settled(lowered.to_model(form.solution(fit)), allowed[:-1])

        def report(fit: SubsetFit, bound: float = 0.0) -> None:
            objective = fit.value + lowered.constant
            gap = gap_between(objective, bound + lowered.constant)
            driver.record(objective, gap, point(fit) if driver.callback else None)

        given = np.zeros(counts.size, bool) if start is None else counts.active(start)
        best = swaps.search(
            form, np.append(given, False)[lowered.items].nonzero()[0], driver, report
        )
        stopped, bound = bool(driver.limit_reached()), 0.0
        if not stopped:
            # The tolerance is a share of the whole objective, which a constant may make smaller.
            share = min(1.0, abs(1 + lowered.constant / best.value)) if best.value else 1.0
            share *= min(driver.tol, 1.0) / 4
            best, bound = tree.prove(form, best, self.insists, share, driver, report)
            stopped = bool(driver.limit_reached()) and not driver.out_of_time()
        x, bound = point(best), bound + lowered.constant
        unsettled, (lower, upper) = lowered.to_model(form.solution(best)), limits(self.model)
        outside = ((unsettled < lower) | (unsettled > upper) | (x < lower) | (x > upper)).any()
        violation = worst_violation(counts.rest.conditions, Values(self.model, x))
        if best.value == math.inf or violation > driver.tol or outside:
            return x, bound if best.value < math.inf else -math.inf, None
        rounding = form.rounding(best) * (form.ceiling is None) + ROUNDING * abs(lowered.constant)
        if lowered.is_direct:  # This reads only the columns in use.
            loss = form.squares_at(form.solution(best)) + lowered.constant
        else:
            loss = self.loss(x)
        outcome = self.judged(x, loss, bound, driver, rounding, stopped)
        if self.model.layout.row_count > len(counts.capacity) and form.ceiling is None:
            outcome = outcome._replace(slopes=counts.slopes(lowered.prices(best, counts)))
        elif form.ceiling is not None:
            outcome = outcome._replace(slopes=counts.slopes(np.zeros(counts.size)))
        return x, bound, outcome._replace(violation=violation)

    def _by_refits(self, start: Array | None, bound: float, driver: Driver) -> Outcome:
        refit = Refits(self.counts, start, driver)
        reported: Trial | None = None

        def report(search: SupportSearch) -> None:
            nonlocal reported
            if search.best is not None and math.isfinite(search.value):
                if search.best is not reported and search.best.answer.entries is not None:
                    search.rounding = self.rounding(search.best.answer.entries)
                reported = search.best
                gap = gap_between(search.value, search.bound, search.rounding)
                driver.record(search.value, gap, search.best.answer.entries)

        search = SupportSearch(self.counts.budget, refit, driver, report)
        search.bound, descended = bound, False
        end, will_close = deadline(driver), refit.convex and self.counts.size <= ALWAYS
        most = math.inf if end < math.inf or self.insists or will_close else _PATIENCE
        search.has_done_enough = lambda: refit.work > most or driver.elapsed() > end
        with suppress(Stopped, Overdue):
            if (verdict := self._descend(search, refit, start)) is not None:
                return verdict
            descended = True
            self._prove(search, refit.convex, driver)
        stopped = bool(driver.limit_reached()) and not (descended and driver.out_of_time())
        return self._outcome(search, refit, stopped, driver)

    def _descend(self, search: SupportSearch, refit: Refits, start: Array | None) -> Outcome | None:
        """From the given start, from no items and from all. An outcome only if none is feasible."""
        counts, everything = self.counts, np.ones(self.counts.size, bool)
        if start is not None and refit.convex:
            search.descend(search.fit(search.strongest(refit.sizes(start))))
        has_loss = refit.convex and refit.objective is counts.rest.objective
        if has_loss:
            search.descend(search.fit(~everything))
        if counts.size > _WIDEST and counts.coordinates and search.best is not None:
            return None
        full = search.fit(everything)
        if full.answer.status == Status.INFEASIBLE:
            return full.answer
        search.bound = max(search.bound, full.bound)
        if has_loss and counts.coordinates is None and counts.size > ALWAYS:
            # Dependent rows, such as an image's jumps, help only many at a time: L1 finds those.
            surplus = full.sizes[~search.strongest(full.sizes)].max(initial=0.0)
            thresholds = np.maximum(np.sqrt(counts.budget.costs), surplus)
            starts = [search.strongest(refit.shrunk(thresholds * by)) for by in (2, 1, 0.5, 0.1)]
            search.descend(min(map(search.fit, starts), key=search.value_of))
        else:
            search.descend(search.thinned(full))
        if not refit.convex and refit.start is not None:
            search.descend(search.fit(search.strongest(refit.sizes(refit.start))))
            search.descend(search.fit(~everything))
        return None

    def _prove(self, search: SupportSearch, convex: bool, driver: Driver) -> None:
        size, asked = self.counts.size, self.insists or driver.time_limit is not None
        if not convex:
            if asked or subsets_up_to(size, search.budget.most_items()) <= _FEW_SUPPORTS:
                search.try_all()
        elif asked or size <= _WIDEST:
            most = math.inf if asked or size <= ALWAYS else _UNASKED_REFITS
            search.branch_and_bound(most, min(driver.tol, 1.0) / 2, foresight(self.counts))

    def _outcome(
        self, search: SupportSearch, refit: Refits, stopped: bool, driver: Driver
    ) -> Outcome:
        if search.best is None and search.bound == math.inf:
            conflict, is_minimal = least_conflict(self.counts, driver)
            caveat = " There was no time to show that each of them is needed." * (not is_minimal)
            return Outcome.infeasible(conflict, CONFLICT + caveat)
        if search.best is None:
            cause = f"Stopped at {driver.limit_reached()}" if stopped else "The search ended"
            return Outcome.failed(f"{cause} before it found a support with a feasible point.")
        found: Outcome = search.best.answer
        if found.entries is None:  # The objective falls along a ray on this support.
            closed = search.value <= search.bound + driver.tol * abs(search.value)
            if closed or found.status == Status.UNBOUNDED:
                return found._replace(objective=search.value, bound=search.bound)
            message = f"On the best support found there is no minimiser. {found.message}"
            return Outcome.failed(message)._replace(direction=found.direction)
        # The refit's own gap allows for rounding in its terms.
        is_proved = found.status == Status.OPTIMAL and refit.convex
        rounding = max(search.best.loss - search.best.bound, 0.0) if is_proved else 0.0
        loss = self.loss(found.entries)
        outcome = self.judged(
            found.entries, loss, search.bound, driver, rounding + search.rounding, stopped
        )
        if not refit.convex and outcome.status == Status.BEST_FOUND:
            message = "The model is not convex on a support, so no bound is known."
            outcome = outcome._replace(kind="best point seen", message=message)
        return outcome._replace(
            multipliers=found.multipliers, violation=found.violation, slopes=found.slopes
        )


class BranchAndBound(LocalPlan):
    """The same search, asked to go on until its gap closes."""

    name, algorithm = "branch-and-bound", "additions, removals and swaps, then branch and bound"
    methods: ClassVar[Mapping[str, Method]] = {}
    automatic = False

    def __init__(self, model: Model, method: Method | None = None) -> None:
        super().__init__(model)
        self.plan = SubsetSearch(model)
        self.plan.insists = True

    def recognised(self) -> str:
        return self.plan.recognised()

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        return self.plan.solve(None if start is None else np.nan_to_num(start), driver)
