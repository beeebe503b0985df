"""A `Smooth` as the interior-point method sees it, and Newton's step for its barrier problem.

Each finite bound and each inequality has a positive gap, with a dual variable that prices it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Evaluation
from talweg.forms.smooth import Smooth
from talweg.solvers.primal_dual.scales import Scales, chains, measure
from talweg.solvers.primal_dual.system import NewtonSystem


class Trial(NamedTuple):
    point: Evaluation
    #: Those of the bounds, then the inequalities' slacks.
    gaps: Array
    #: Each row's value plus its slack, and the norm of these on the rows' scales.
    residual: Array
    infeasibility: float
    objective: float
    #: The sum of the gaps' logarithms.
    room: float

    def merit(self, barrier: float) -> float:
        return self.objective - barrier * self.room


class Step(NamedTuple):
    x: Array
    multipliers: Array
    gaps: Array
    duals: Array


class Program:
    def __init__(self, form: Smooth, point: Evaluation, expired: Callable[[], bool]) -> None:
        self._expired = expired
        self.form, lower, upper = form, form.lower, form.upper
        self.fixed = lower >= upper
        below = np.flatnonzero((lower > -np.inf) & ~self.fixed)
        above = np.flatnonzero((upper < np.inf) & ~self.fixed)
        #: For each bound: its variable, 1 if it is a lower one or else -1, and its value.
        self.places = np.concatenate([below, above])
        self.signs = np.repeat([1.0, -1.0], [len(below), len(above)])
        self.limits = np.concatenate([lower[below], upper[above]])
        self.bounds = len(self.places)
        #: Inequalities with an infinite right-hand side.
        self.void = (point.value[1:] == -np.inf) & ~form.is_equality
        self.inequalities = np.flatnonzero(~(form.is_equality | self.void))
        self.absent = np.concatenate([self.fixed, self.void])
        self._system: NewtonSystem | None = None
        jacobian = point.jacobian()
        self._chains = chains(form, jacobian)
        self.rescale(point, jacobian, afresh=True)
        self._first_lengths = self.scales.variables

    def rescale(self, point: Evaluation, jacobian: Any, *, afresh: bool = False) -> None:
        """Unless `afresh`, lengths shrink only so far: they would chase a variable to zero."""
        least = 0.0 if afresh else self._least
        self.scales: Scales = measure(self.form, point, jacobian, self._chains, least)
        if afresh:
            self._least: Array = self.scales.variables / 100

    def gap_scales(self) -> Array:
        scales = self.scales
        return np.concatenate([scales.variables[self.places], scales.rows[self.inequalities]])

    def system(self, hessian: Any, jacobian: Any) -> NewtonSystem:
        """The one system of the solve, whose pattern is analysed once."""
        if self._system is None:
            self._system = NewtonSystem(hessian, jacobian, self._expired)
        return self._system

    @property
    def is_sturdy(self) -> bool:
        return self._system is None or self._system.is_sturdy

    def least_squares(self, point: Evaluation, jacobian: Any, absent: Array) -> NewtonSystem | None:
        """The system, factored with the squared length of the step in place of a Hessian."""
        system = self._system or self.system(point.hessian(np.ones(len(point.value))), jacobian)
        metric = self.scales.objective / self.scales.variables**2
        system.load(None, jacobian, metric, np.zeros(len(self.void)), absent, self.scales)
        return system if system.factor() else None

    def at(self, x: Array) -> Evaluation:
        form = self.form
        return form.rows.at(np.minimum(np.maximum(x, form.lower), form.upper))

    def values(self, point: Evaluation) -> Array:
        return np.where(self.void, 0.0, point.value[1:])

    def clearances(self, point: Evaluation) -> Array:
        """What the gaps would be if they were read off the point."""
        distances = self.signs * (point.x[self.places] - self.limits)
        return np.concatenate([distances, -point.value[1:][self.inequalities]])

    def on_variables(self, per_bound: Array) -> Array:
        return np.bincount(self.places, per_bound, len(self.fixed)).astype(float, copy=False)

    def trial(self, point: Evaluation, gaps: Array) -> Trial:
        """The infeasibility is infinite outside the domain. `gaps` is taken over."""
        residual, rows = self.values(point), self.inequalities
        if len(rows):
            # A slack that can grow to meet its row lowers both the merit and the infeasibility.
            slacks = gaps[self.bounds :]
            np.maximum(slacks, -residual[rows], out=slacks)
            residual[rows] += slacks
        scaled, objective = residual / self.scales.rows, float(point.value[0])
        infeasibility, room = math.sqrt(scaled @ scaled), float(np.log(gaps).sum())
        if not math.isfinite(infeasibility + objective + room):
            infeasibility = objective = math.inf
        return Trial(point, gaps, residual, infeasibility, objective, room)

    def moved(self, start: Trial, step: Step, length: float) -> Trial:
        return self.trial(self.at(start.point.x + length * step.x), start.gaps + length * step.gaps)

    def growth(self, x: Array) -> float:
        """The largest variable, in the length that it had at the start."""
        return float((abs(x) / self._first_lengths).max())

    def reach(self, move: Array) -> float:
        """The largest move of a variable, in its own lengths."""
        return float((abs(move) / self.scales.variables).max())


class Newton:
    """The linearised conditions of the barrier problem. `gradient` leaves out the bounds' prices.

    The multiplier of an inequality is the dual variable of its slack.
    """

    def __init__(
        self,
        program: Program,
        gaps: Array,
        duals: Array,
        derivatives: tuple[Array, Any, Any],
        softness: Array | float = 0.0,
    ) -> None:
        self.program, self.gaps, self.duals = program, gaps, duals
        self.gradient, jacobian, hessian = derivatives
        bounds, self._ratios = program.bounds, duals / gaps
        give = np.zeros(len(program.void)) + softness
        give[program.inequalities] += 1 / self._ratios[bounds:]
        stiffness = program.on_variables(self._ratios[:bounds])
        self.system = program.system(hessian, jacobian)
        self.system.load(hessian, jacobian, stiffness, give, program.absent, program.scales)

    def step(self, target: Array | float, residual: Array, *, rough: bool = False) -> Step:
        """Towards gaps * duals == target, and the removal of `residual`."""
        program, gaps, ratios = self.program, self.gaps, self._ratios
        bounds, rows, wanted = program.bounds, program.inequalities, target / gaps
        primal = program.on_variables(program.signs * wanted[:bounds]) - self.gradient
        dual, changes = -residual, wanted - self.duals
        dual[rows] -= changes[bounds:] / ratios[bounds:]
        move, multipliers = self.system.solve(primal, dual, rough=rough)
        distances, prices = program.signs * move[program.places], multipliers[rows]
        slacks = (changes[bounds:] - prices) / ratios[bounds:]
        changes[:bounds] -= ratios[:bounds] * distances
        changes[bounds:] = prices
        return Step(move, multipliers, np.concatenate([distances, slacks]), changes)


def longest(values: Array, changes: Array, share: float) -> float:
    """The longest step, up to 1, that takes at most `share` of each positive value."""
    fall = -float((changes / values).min(initial=0.0))
    return share / fall if fall > share else 1.0
