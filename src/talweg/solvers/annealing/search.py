"""The whole search: how much work to do, the runs that do it, and the local finish."""

import math
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.results.certificate import Status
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
    counted,
    is_same_minimum,
)

#: A call of a Python function costs about as much as computing this many entries of an array.
CALL_COST = 2_000.0
#: Relative strides at which a run hands over to the finish, and at which it ends without one.
_COARSE, _FINE = 1e-3, 1e-10
P = dict(slow=0.5, fast=3.0, chains=32, few=8, stage=1.0, grow=0.6, more=1.2, scan=64, most=3000)
#: The first run's pace of cooling, while chains hop between basins and once they have stopped.
#: No search is planned to compute more entries than this.
_MOST_ENTRIES = 2e9


class Budget(NamedTuple):
    chains: int
    #: The steps at one temperature.
    stage: int
    #: Evaluations: before the first number the search does not end, and at the second it does.
    least: float
    most: float

    @staticmethod
    def of(settings: Annealing, size: int, cost: float) -> "Budget":
        effort, is_cheap = settings.effort, cost < CALL_COST and settings.is_adaptive
        lavishness = min(CALL_COST / cost, 10) if is_cheap else 1
        most = effort * lavishness * P["most"] * (size + 1)
        most = min(most, effort * max(_MOST_ENTRIES / max(cost, size), 10_000))
        # A step has a fixed cost, in which time this many cheap points can be evaluated.
        chains = (
            np.clip(3 * CALL_COST / cost, P["few"], P["chains"] * max(20 / size, 1))
            if is_cheap
            else P["few"]
        )
        chains = settings.chains or (round(chains) if settings.is_adaptive else 1)
        most = chains * settings.steps if settings.steps else most
        # Leave room for a hundred temperatures, however large the problem.
        stage = min(
            max(P["stage"] * size, 4, 40 / chains),
            most / chains / 100,
            BLOCK_ENTRIES * 4 / (chains * size),
        )
        least = min(most / 4, effort * lavishness * 4_000) if effort <= 1 else most / 4
        return Budget(chains, math.ceil(stage), least, most)


def solve(
    form: Smooth,
    start: Array,
    settings: Annealing,
    driver: Driver,
    finish: LocalSolver | None = None,
    cost: float = CALL_COST,
) -> LocalAnswer:
    """`cost` is that of one point's evaluation, in entries of an array: cheap ones are lavished."""
    with np.errstate(all="ignore"):
        start = np.clip(start, form.lower, form.upper)
        size = max(int((form.lower < form.upper).sum()), 1)
        findings = Findings(form, driver, finish if settings.finish else None)
        return _Search(start, settings, Budget.of(settings, size, cost), findings).solve()


class _Search:
    """Runs, each slower than the last, until two agree on the best point or the budget is spent."""

    def __init__(
        self, start: Array, settings: Annealing, budget: Budget, findings: Findings
    ) -> None:
        self.start, self.settings, self.budget, self.findings = start, settings, budget, findings
        self.form, self.driver = findings.form, findings.driver
        self.sampler = Sampler(self.form, self.driver)
        self.landscape = Landscape(self.sampler)
        self.region = Region(self.form.lower, self.form.upper)
        #: Evaluations spent on Metropolis steps.
        self.spent = 0
        self.typical = 0.0

    def solve(self) -> LocalAnswer:
        findings, ends = self.findings, []
        if self.settings.neighbour is None:
            self.region = Region.around(self.start, self.sampler)
        if not self.region.width.any():
            findings.descend(self.start)
            return findings.report("The bounds leave only one point.")
        while True:
            before = self.spent
            ends.append(self.run(len(ends)))
            agreeing = sum(
                is_same_minimum(findings.best, end, self.region, self.typical) for end in ends
            )
            if (
                not self.settings.is_adaptive
                or self.driver.limit_reached()
                or findings.best.status == Status.UNBOUNDED
                or (agreeing > 1 and self.spent >= self.budget.least)
                or 2 * self.spent - before > self.budget.most
            ):
                break
        if self.landscape.best is not None and findings.is_beaten_by(self.landscape.lowest):
            findings.descend(self.landscape.best)
            agreeing = sum(
                is_same_minimum(findings.best, end, self.region, self.typical) for end in ends
            )
        P["runs"] = f"{len(ends)} {self.sampler.evaluations // 1000}k"
        work = counted(self.sampler.evaluations, "evaluation")
        reached = f"{max(agreeing, 1)} of {counted(len(ends), 'run')} reached this value"
        return findings.report(f"{reached}, in {work}.")

    def run(self, number: int) -> LocalAnswer:
        """Anneal new chains, and give the lowest point that they lead to."""
        chains, findings = self.begin(number), self.findings
        pace = P["slow"] * max(P["grow"] ** max(number - 1, 0), 0.1)
        centre = self.anneal(chains, pace, _COARSE)
        end = findings.descend(chains.leader)
        if end.status not in VERIFIED and end.status != Status.UNBOUNDED:
            self.anneal(chains, P["slow"], _FINE)
            end = lowest(end, findings.descend(chains.leader))
        if not self.settings.is_adaptive or end.x is None:
            return end
        end = lowest(end, findings.descend(centre))
        for _ in range(10):
            if end.x is None or (point := self.scan(end)) is None:
                break
            end = lowest(end, findings.descend(point))
        return end

    def begin(self, number: int) -> Chains:
        random, count, settings = self.driver.random, self.budget.chains, self.settings
        if settings.chains is None and settings.steps is None:
            count = round(count * min(P["more"] ** max(number - 1, 0), 4))
        moves: Moves
        if settings.neighbour is None:
            moves = AdaptiveMoves(self.form, self.region, random)
            points = self.region.sample(count, random)
        else:
            moves = GivenMoves(settings.neighbour, self.form, random)
            points = np.tile(self.start, (count, 1))
        if number == 0:
            points[0] = self.start
        chains = Chains(self.landscape, moves, points, self.driver)
        if np.isfinite(size := abs(chains.objectives).min()):
            self.typical = min(self.typical, size) if number else size
        return chains

    def anneal(self, chains: Chains, pace: float, precision: float) -> Array:
        """Cool until frozen. Gives the chains' recent mean, at the stage when it most beat them.

        Warm chains on a rugged funnel surround its bottom, though none of them may ever visit it.
        """
        schedule, count = self.settings.temperature, len(chains.points)
        centre = mean = chains.points.mean(axis=0)
        advantage = 0.0
        while self.spent < self.budget.most and not self.driver.limit_reached():
            if schedule is None:
                chains.cool(pace if chains.moves.hopping else P["fast"] * pace)
            steps = min(self.budget.stage, math.ceil((self.budget.most - self.spent) / count))
            chains.walk(steps, schedule)
            self.spent += steps * count
            if self.settings.is_adaptive and chains.moves.hopping:
                mean = mean + pace * (chains.points.mean(axis=0) - mean)
                mean = np.clip(mean, self.form.lower, self.form.upper)
                gain = np.median(chains.objectives) - self.landscape.measure(mean[None])[0][0]
                if gain > advantage:
                    centre, advantage = mean, gain
            if self.settings.neighbour is None and schedule is None and chains.is_frozen(precision):
                break
        return np.clip(centre, self.form.lower, self.form.upper)

    def scan(self, end: LocalAnswer) -> Array | None:
        """A lower point, if sweeping one coordinate at a time across the region finds one.

        A frozen chain can leave a few coordinates in the wrong basin, which leaps seldom repair.
        """
        assert end.x is not None and end.objective is not None
        point, level, random = end.x[: self.form.size].copy(), end.objective, self.driver.random
        count = int(
            min(P["scan"] * self.budget.chains / 8, 256, self.budget.most / (20 * len(point)))
        )
        for place in np.flatnonzero(self.region.width) if count else ():
            if self.driver.limit_reached():
                break
            points = np.tile(point, (count, 1))
            shares = (np.arange(count) + random.random()) / count
            line = self.region.lower[place] + shares * self.region.width[place]
            points[:, place] = np.minimum(line, self.region.upper[place])
            objectives, infeasibilities = self.landscape.measure(points)
            if infeasibilities is not None:
                objectives[infeasibilities > 0] = np.inf
            if objectives.min() < level:
                point, level = points[objectives.argmin()], objectives.min()
        return point if is_lower(level, end.objective) else None
