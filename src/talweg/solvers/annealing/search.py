"""The whole search: runs of annealing, each followed by a local finish."""

import math

import numpy as np

from talweg.arrays import Array
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.results.certificate import Status
from talweg.results.text import counted
from talweg.solvers.annealing.budget import CALL_COST, Budget
from talweg.solvers.annealing.chains import Chains
from talweg.solvers.annealing.findings import Findings, is_lower, lowest
from talweg.solvers.annealing.landscape import Landscape
from talweg.solvers.annealing.moves import AdaptiveMoves, GivenMoves, Moves
from talweg.solvers.annealing.settings import Annealing
from talweg.solvers.driver import Driver
from talweg.solvers.exploration import (
    BLOCK_ENTRIES,
    VERIFIED,
    LocalSolver,
    Region,
    Sampler,
    is_same_level,
)

#: Relative strides at which a run hands over to the finish, and at which it ends without one.
_COARSE, _FINE = 1e-3, 1e-10
#: The pace of cooling in the first two runs. Each later run halves it, down to the second number.
_FIRST_PACE, _SLOWEST_PACE = 0.8, 0.05
#: Each stage in which no chain changes basin multiplies the pace by this, up to the second number.
_HASTE, _FASTEST_PACE = 1.3, 4.0
#: Factors on the first penalty, for runs in turn. A mild one lets chains cross between feasible
#: islands, but can lure them to an infeasible minimum and leave them at the nearest shore.
_STRICTNESS = 30.0, 1.0, 300.0
_SWEEPS = 5


def solve(
    form: Smooth,
    start: Array,
    settings: Annealing,
    driver: Driver,
    finish: LocalSolver | None = None,
    cost: float = CALL_COST,
) -> LocalAnswer:
    """One iteration is one temperature. `cost` is an evaluation's, in entries of an array."""
    with np.errstate(all="ignore"):
        start = np.clip(start, form.lower, form.upper)
        size = max(int((form.lower < form.upper).sum()), 1)
        findings = Findings(form, driver, finish if settings.finish else None)
        return _Search(start, settings, Budget.of(settings, size, cost), findings).solve()


class _Search:
    """Ever slower runs, until they agree on the best point or the budget is spent."""

    def __init__(
        self, start: Array, settings: Annealing, budget: Budget, findings: Findings
    ) -> None:
        self.start, self.settings, self.budget, self.findings = start, settings, budget, findings
        self.form, self.driver = findings.form, findings.driver
        self.sampler = Sampler(self.form, self.driver)
        self.landscape = Landscape(self.sampler)
        #: The user's own neighbourhood needs none, and may not allow the points that probe for one.
        self.region = (
            Region(start, start) if settings.neighbour else Region.around(start, self.sampler)
        )
        #: Where each run ended, the evaluations that they took, and the objective's size at first.
        self.ends: list[LocalAnswer] = []
        self.spent, self.typical = 0, math.inf

    def solve(self) -> LocalAnswer:
        findings, budget = self.findings, self.budget
        if (self.form.lower == self.form.upper).all():
            findings.descend(self.start)
            return findings.report("The bounds leave only one point.")
        while True:
            before = self.spent
            self.ends.append(self.run())
            if (
                not self.settings.is_adaptive
                or self.driver.limit_reached()
                or findings.best.status == Status.UNBOUNDED
                or (self.spent >= budget.least and self.is_confirmed())
                or budget.most - self.spent < (self.spent - before) / 2
            ):
                break
        findings.conclude(self.landscape.best, self.landscape.lowest)
        runs = f"{max(len(self.winners()), 1)} of {counted(len(self.ends), 'run')}"
        work = counted(self.sampler.evaluations, "evaluation")
        return findings.report(f"{runs} reached this value, in {work} besides the finish.")

    def winners(self) -> list[LocalAnswer]:
        best = self.findings.best
        return [
            end
            for end in self.ends
            if end.status != Status.FAILED
            and (is_same_level(best, end, self.typical) or self.region.is_same_point(best, end))
        ]

    def is_confirmed(self) -> bool:
        """Equal values are weaker evidence than equal points: many minima may share one."""
        winners = self.winners()
        twins = sum(self.region.is_same_point(self.findings.best, end) for end in winners)
        return twins >= 2 or len(winners) >= 3

    def run(self) -> LocalAnswer:
        """Anneal new chains, and give the lowest point that they lead to."""
        chains, descend, budget = self.begin(), self.findings.descend, self.budget
        if not self.settings.is_adaptive:
            self.anneal(chains, 0.0, 0.0, budget.most)
            return descend(chains.leader)
        pace = max(_FIRST_PACE / 2 ** min(max(len(self.ends) - 1, 0), 10), _SLOWEST_PACE)
        centre = self.anneal(chains, pace, _COARSE, budget.most)
        end = descend(chains.leader)
        if end.status in VERIFIED and any(self.region.is_same_point(end, old) for old in self.ends):
            return end  # An earlier run has tried all that follows from here.
        if centre is not None:
            end = lowest(end, descend(centre))
        for _ in range(_SWEEPS):
            if (point := self.sweep(end)) is None:
                break
            end = lowest(end, descend(point))
        if end.x is not None and end.status not in (*VERIFIED, Status.UNBOUNDED):
            # No finish applies, as at a jump. Cooling on does its work.
            if end.status != Status.FAILED:
                chains.place(np.tile(end.x, (len(chains.points), 1)))
            overtime = 1.25 if self.settings.steps is None else 1.0
            self.anneal(chains, _FIRST_PACE, _FINE, overtime * budget.most)
            # A finish that has just failed from a feasible point is not tried again.
            again = descend if end.status == Status.FAILED else self.findings.take
            end = lowest(end, again(chains.leader))
        return end

    def begin(self) -> Chains:
        random, count, neighbour = self.driver.random, self.budget.chains, self.settings.neighbour
        moves: Moves
        if neighbour is None:
            region = self.region.widened(self.form) if len(self.ends) % 2 else self.region
            moves = AdaptiveMoves(self.form, region, random)
            points = region.sample(count, random)
        else:
            moves = GivenMoves(neighbour, self.form, random)
            points = np.tile(self.start, (count, 1))
        if not self.ends:
            points[0] = self.start
        chains = Chains(self.landscape, moves, points, self.driver)
        chains.penalty *= _STRICTNESS[len(self.ends) % len(_STRICTNESS)]
        self.typical = min(self.typical, abs(chains.objectives).min())
        return chains

    def anneal(self, chains: Chains, pace: float, precision: float, until: float) -> Array | None:
        """Cool until frozen. Gives the chains' recent mean, at the stage when it most beat them.

        Warm chains on a rugged funnel surround its bottom, though none of them may ever visit it.
        """
        schedule, count, stage = self.settings.temperature, len(chains.points), self.budget.stage
        mean, centre, advantage = chains.points.mean(axis=0), None, 0.0
        while self.spent < until and not self.driver.limit_reached():
            steps_left, calm = math.ceil((until - self.spent) / count), chains.moves.calm_stages
            if schedule is None:
                hastened = min(pace * _HASTE ** min(calm, 50), _FASTEST_PACE)
                chains.cool(hastened, math.ceil(steps_left / stage))
            chains.walk(min(stage, steps_left), schedule)
            self.spent += min(stage, steps_left) * count
            if not self.settings.is_adaptive:
                continue
            if chains.is_frozen(precision):
                break
            if not chains.moves.calm_stages:
                mean = mean + min(pace, 0.5) * (chains.points.mean(axis=0) - mean)
                mean = np.clip(mean, self.form.lower, self.form.upper)
                gain = np.median(chains.objectives) - self.landscape.measure(mean[None])[0][0]
                if gain > advantage:
                    centre, advantage = mean, gain
        return centre

    def sweep(self, end: LocalAnswer) -> Array | None:
        """A lower point, if moving one coordinate at a time across the region finds one.

        A frozen chain can leave a few coordinates in the wrong basin, which leaps seldom repair.
        """
        form, region, budget = self.form, self.region, self.budget
        count = min(8 * budget.chains, 256, BLOCK_ENTRIES // form.size)
        count = min(count, int(budget.most / (20 * form.size)))
        if end.x is None or end.objective is None or form.is_equality.any() or not count:
            return None
        point, level = end.x[: form.size], end.objective
        for place in np.flatnonzero(region.width):
            if self.driver.limit_reached():
                break
            points = np.tile(point, (count + 3, 1))
            shares = (np.arange(count) + self.driver.random.random()) / count
            low, high = region.lower[place], region.upper[place]
            # Minima often lie exactly at an end or at zero, which no random draw would hit.
            points[:, place] = np.r_[low + shares * (high - low), low, high, 0].clip(low, high)
            objectives, infeasibilities = self.landscape.measure(points)
            self.spent += len(points)
            if infeasibilities is not None:
                objectives[infeasibilities > 0] = np.inf
            if objectives.min() < level:
                point, level = points[objectives.argmin()].copy(), objectives.min()
        return point if is_lower(level, end.objective) else None
