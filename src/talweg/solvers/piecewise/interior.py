"""Mehrotra's predictor-corrector method, for a dual variable in a box on each row."""

from abc import ABC, abstractmethod
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from talweg.arrays import Array
from talweg.solvers.piecewise.newton import Newton, Step, factorise
from talweg.solvers.piecewise.standard import Standard

#: An equality resists as a row would at its kink, with this many times a usual dual as room.
_EQUALITY_ROOM = 1e3
#: It has less room, down to a usual dual's, rather than yield by less than this share of a row's
#: size: a stiffer one would round the other rows out of Newton's equations.
_LEAST_YIELD = 1e-8
#: The share of the way to the boundary that a step goes: less, when the iterate is off centre.
_LEAST_REACH, _MOST_REACH = 0.9, 0.9995


class Boxes(Protocol):
    """Rows apply(x) + offset, scaled so that each dual's box is one wide, or endless."""

    start: Array
    offset: Array
    low: Array
    high: Array
    size: Any

    def apply(self, x: Array) -> Array: ...


class Equations(Protocol):
    def solve(self, pull: Array, y: Array, u: Array) -> Step: ...


P = TypeVar("P", bound=Boxes)


class Barrier(ABC, Generic[P]):
    """The iterate. `room` and `slack` are as in `kernels/barrier.py`."""

    def __init__(self, problem: P) -> None:
        self.problem = problem
        self.x, self.u = problem.start.copy(), problem.apply(problem.start) + problem.offset
        self.equalities = np.flatnonzero(problem.low == -np.inf)
        self.room = _centred_room(self.u / problem.size, problem.high == np.inf)
        self.y = problem.low + self.room[0]
        self.y[self.equalities], self.room[0, self.equalities] = 0.0, np.inf
        self.slack = problem.size / self.room
        self.resistance = (self.slack / self.room).sum(axis=0)
        self.pairs = int(np.count_nonzero(self.slack))
        #: The sum of room * slack, which is the duality gap once the iterate is feasible.
        self.complementarity = self.pairs * problem.size
        #: The share that is left of the first point's primal, and dual, infeasibility.
        self.infeasibility = np.ones(2)
        #: Whether each dual is heading for its lower end (-1), its upper end (1) or neither.
        self.heading = np.zeros(len(self.u), np.int8)
        self._work = np.empty((2, *self.room.shape))

    @abstractmethod
    def _linearised(self) -> tuple[Equations, Array, Array]:
        """Newton's equations here, factored; the smooth terms' gradient; and the rows."""

    @abstractmethod
    def _is_coupled(self) -> bool:
        """Whether curvature ties the point to the duals, so that both take one step length."""

    def step(self) -> None:
        from talweg.kernels.barrier import advance, correct, longest_steps, slack_steps

        problem, room, slack = self.problem, self.room, self.slack
        target, slack_step = self._work
        mean = self.complementarity / self.pairs
        if len(self.equalities):
            largest = np.clip(abs(self.y).max(), _EQUALITY_ROOM**-2, 1.0)
            resistance = np.clip(_LEAST_YIELD * problem.size, mean / _EQUALITY_ROOM**2, mean)
            self.resistance[self.equalities] = resistance / largest**2
        newton, pull, u = self._linearised()

        step = newton.solve(pull, self.y, u)
        target[:] = 0.0
        in_primal, in_dual, in_both = slack_steps(room, slack, target, step.y, slack_step)
        primal, dual = self._lengths(*longest_steps(room, slack, step.y, slack_step))
        change = primal * in_primal + dual * in_dual + primal * dual * in_both
        centring = min(max(1 + change / self.complementarity, 0.0), 1.0) ** 3
        # The predictor takes all of a room or all of its slack: a test that no units can sway.
        self.heading = (2 * step.y > room[1]).view(np.int8) - (-2 * step.y > room[0]).view(np.int8)

        shifted = np.empty(len(self.u))
        correct(room, step.y, slack_step, centring * mean, u, target, shifted)
        step = newton.solve(pull, self.y, shifted)
        slack_steps(room, slack, target, step.y, slack_step)
        primal, dual = longest_steps(room, slack, step.y, slack_step)
        reach = min(max(1 - centring, _LEAST_REACH), _MOST_REACH)
        primal, dual = self._lengths(reach * primal, reach * dual)

        self.x += primal * step.x
        self.u += primal * step.u
        self.y += dual * step.y
        self.infeasibility *= 1 - primal, 1 - dual
        self.complementarity = advance(
            room, slack, step.y, slack_step, primal, dual, self.resistance
        )

    def _lengths(self, primal: float, dual: float) -> tuple[float, float]:
        if self._is_coupled():
            primal = dual = min(primal, dual)
        return min(primal, 1.0), min(dual, 1.0)


class InteriorPoint(Barrier[Standard]):
    """On dense factors."""

    newton: Newton | None = None

    def _linearised(self) -> tuple[Equations, Array, Array]:
        self.newton = factorise(self.problem, self.resistance)
        return self.newton, self.problem.linear + self.problem.ridge * self.x, self.u

    def _is_coupled(self) -> bool:
        return self.problem.penalty.ridged

    def objective(self) -> float:
        problem, soft = self.problem, self.problem.high < np.inf
        slopes = np.where(soft, problem.low + (self.u > 0), 0.0)
        smooth = self.x @ (problem.linear + problem.ridge * self.x / 2)
        return float(slopes @ self.u + smooth + problem.constant)

    def balanced(self) -> Array:
        """The duals, moved by Newton's equations until they balance the free columns."""
        problem, y = self.problem, self.y
        pull = problem.linear + problem.ridge * self.x
        if self.newton is None:
            return y
        for _ in range(3):
            step = self.newton.solve(pull, y, np.zeros(len(y)))
            y, pull = np.clip(y + step.y, problem.low, problem.high), pull + problem.ridge * step.x
        return y


def _centred_room(u: Array, hard: Array) -> Array:
    """Rooms with 1 / room[1] - 1 / room[0] = u in a box of width one, and akin to it in others."""
    near = 2 / (2 + abs(u) + np.hypot(u, 2))
    room = np.where(u > 0, (1 - near, near), (near, 1 - near))
    room[0, hard], room[1, hard] = 1 / (1 + np.maximum(-u[hard], 0.0)), np.inf
    return room
