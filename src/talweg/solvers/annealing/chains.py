"""One run of Metropolis chains, from hot to frozen."""

import math
from collections.abc import Callable
from numbers import Real

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.solvers.annealing.landscape import Landscape, spread
from talweg.solvers.annealing.moves import Moves
from talweg.solvers.driver import Driver

#: Chains whose energies agree to this share have nothing left to tell apart.
_ROUNDING = 1e-13


class Chains:
    """Their energy is the objective plus `penalty` times the infeasibility."""

    def __init__(self, landscape: Landscape, moves: Moves, points: Array, driver: Driver) -> None:
        self.landscape, self.moves, self.driver = landscape, moves, driver
        self.place(points)
        self.penalty = spread(self.objectives) or 1.0
        self.temperature, self.steps = math.inf, 0
        #: How much the energies varied in the last stage.
        self.spread = spread(self.energies)

    def place(self, points: Array) -> None:
        self.points = points
        self.objectives, self.infeasibilities = self.landscape.measure(points)
        #: How many stages in a row have seen only one energy.
        self.level_stages = 0

    @property
    def energies(self) -> Array:
        return self._energies(self.objectives, self.infeasibilities)

    def _energies(self, objectives: Array, infeasibilities: Array | None) -> Array:
        if infeasibilities is None:
            return objectives
        return objectives + self.penalty * infeasibilities

    @property
    def leader(self) -> Array:
        return self.points[self.energies.argmin()].copy()

    def keep(self, chosen: Array) -> None:
        self.points, self.objectives = self.points[chosen], self.objectives[chosen]
        if self.infeasibilities is not None:
            self.infeasibilities = self.infeasibilities[chosen]

    def cool(self, pace: float, stages_left: int) -> None:
        """Lower the temperature, and replace chains that are too high for it by copies of others.

        The inverse temperature rises by `pace` over the energies' spread, so cooling slows down
        where the chains have most to choose between, whatever the objective's unit. It also falls
        fast enough to be near zero when no stages are left.
        """
        energies, coldness = self.energies, 1 / self.temperature
        if np.isinf(lowest := energies.min()) or not (self.spread or coldness):
            return
        if not coldness:
            rise = (pace or 1.0) / self.spread
        else:
            rise = pace / self.spread if self.spread else 0.0
            if len(energies) < 4:  # Too few to trust their spread.
                rise = min(rise, pace * coldness)
            rise = max(rise, 4 * coldness / stages_left)
        self.temperature = max(1 / (coldness + rise), 1e-300)
        weights = np.cumsum(np.exp((lowest - energies) * rise))
        if np.isfinite(weights[-1]):
            marks = (np.arange(len(energies)) + self.driver.random.random()) / len(energies)
            self.keep(np.searchsorted(weights, marks * weights[-1]))

    def walk(self, steps: int, schedule: Callable[[int], float] | None = None) -> None:
        """One stage. It ends early at a limit."""
        moves, driver = self.moves, self.driver
        moves.prepare(self.points, steps)
        # A rise below temperature * -log(uniform) has probability exp(-rise / temperature).
        allowances = driver.random.standard_exponential((steps, len(self.points)))
        accepted, visited = np.zeros(allowances.shape, bool), np.zeros(allowances.shape)
        energies = self.energies
        for step in range(steps):
            if schedule is not None:
                self.temperature = _scheduled(schedule, self.steps)
            proposals = moves.propose(self.points, step)
            objectives, infeasibilities = self.landscape.measure(proposals)
            proposed = self._energies(objectives, infeasibilities)
            # A chain never enters the region where the model is undefined, but may wander in it.
            ceiling = energies + min(self.temperature, 1e300) * allowances[step]
            moving = np.less_equal(proposed, ceiling, out=accepted[step])
            np.copyto(self.points, proposals, where=moving[:, None])
            np.copyto(self.objectives, objectives, where=moving)
            if self.infeasibilities is not None and infeasibilities is not None:
                np.copyto(self.infeasibilities, infeasibilities, where=moving)
            energies = visited[step] = self.energies
            self.steps += 1
            if schedule is not None:
                self.record()
            if driver.limit_reached():
                return
        moves.learn(accepted)
        self.spread = spread(visited if len(energies) < 16 else energies)
        is_level = self.spread <= _ROUNDING * abs(energies.min())
        self.level_stages = self.level_stages + 1 if is_level else 0
        self._enforce()
        if schedule is None:
            self.record()

    def _enforce(self) -> None:
        """Raise the penalty while the chains are further from feasible than heat explains."""
        if self.infeasibilities is not None:
            heat = (self.landscape.constraints + 1) * self.temperature
            if heat < self.penalty * np.median(self.infeasibilities) < 1e200:
                self.penalty *= 2

    def record(self) -> None:
        """The best feasible point so far or, until there is one, the leading chain's."""
        landscape = self.landscape
        if landscape.best is not None:
            self.driver.record(landscape.lowest, x=landscape.best)
        else:
            self.driver.record(float(self.objectives[self.energies.argmin()]), x=self.leader)

    def is_frozen(self, precision: float) -> bool:
        return self.level_stages >= 5 or self.moves.is_frozen(self.leader, precision)


def _scheduled(schedule: Callable[[int], float], step: int) -> float:
    temperature = schedule(step)
    if not (isinstance(temperature, Real) and float(temperature) >= 0):
        raise ModelError(
            f"`temperature({step})` returned {temperature!r}; it has to be a number, at least 0."
        )
    return float(temperature)
