"""Solve a model on one support, by whichever of the other routes takes it."""

import math
from collections.abc import Iterator

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.functions.piecewise import Abs
from talweg.linear.matrices import Dense
from talweg.reformulate import affine
from talweg.reformulate.affine import Affine
from talweg.reformulate.curvature import Convexity, revised
from talweg.reformulate.design import blocks_of
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.smooth.start import defined_start
from talweg.reformulate.sparsity.counts import Counts
from talweg.reformulate.steps.point import Values
from talweg.results.certificate import UNFINISHED, Status
from talweg.routes.conflicts import unless_conflicting
from talweg.routes.local.choice import local_plans
from talweg.routes.plan import Outcome, Plan
from talweg.solvers.driver import Driver
from talweg.solvers.sparsity.effort import aside
from talweg.solvers.sparsity.supports import Trial

_BOUNDED = Status.OPTIMAL, Status.LIMIT, Status.INFEASIBLE, Status.UNATTAINED
#: Preparing a refit costs about as much as this many of its iterations.
_SETTING_UP = 10


def is_convex(model: Model) -> bool:
    return not model.remember(Convexity).obstacle


def plans(model: Model, convex: bool) -> Iterator[Plan]:
    from talweg import routes  # Which lists the routes that call this.

    return routes.plans(model, None, {}) if convex else local_plans(model, None, {})


class Refits:
    """A `Refit`. Each trial's answer is an `Outcome`, on the model's own coordinates and rows."""

    def __init__(self, counts: Counts, start: Array | None, driver: Driver) -> None:
        self.counts, self.driver, rest = counts, driver, counts.rest
        self.convex, self.lengths = is_convex(rest), _row_lengths(counts)
        #: Where an item that comes back begins, since zero is often a saddle of a nonlinear model.
        self.start = start if self.convex else _defined(rest, start)
        #: The iterations of every refit, each weighed by the model's size. The smallest counts one.
        self.work = 0.0
        forms = [each.excess for each in rest.conditions] + [a for c in rest.calls for a in c.args]
        stored = sum(linear.stored_size() for form in forms for linear in form.terms.values())
        self._iteration_work = 1 + stored / 2e5 + (rest.layout.size + counts.rows.size) / 200
        self.objective = rest.objective
        if self.convex and not rest.objective.terms and counts.size:
            # Any feasible point will do, so ask for one that is likely to be sparse.
            self.objective = self._l1_norm(self.lengths)

    def _l1_norm(self, weights: Array) -> Affine:
        return affine.call(Abs(), self.counts.origin, self.counts.rows).mapped(Dense(weights[None]))

    def shrunk(self, thresholds: Array) -> Array:
        """The items' sizes when an L1 penalty takes about `thresholds` off each."""
        rest, weights = self.counts.rest, 2 * thresholds[self.counts.owners] * self.lengths
        objective = affine.combine([(1.0, rest.objective), (1.0, self._l1_norm(weights))], 1)
        outcome = self._solved(revised(rest, objective, rest.conditions), None)
        if outcome.entries is None:
            return np.zeros(self.counts.size)
        sizes = self.sizes(outcome.point(rest.layout.size))
        return sizes * (sizes > 1e-3 * thresholds)

    def __call__(self, allowed: Array, near: Trial | None) -> Trial:
        counts, none = self.counts, np.zeros(self.counts.size)
        if (model := counts.restricted(allowed, self.objective)) is None:
            return Trial(math.inf, math.inf, allowed, none, none)
        outcome = self._solved(model, self._start(allowed, near))
        is_stand_in = self.objective is not counts.rest.objective
        constant = float(np.sum(counts.rest.objective.offset))
        bound = outcome.bound if self.convex and outcome.status in _BOUNDED else -math.inf
        if is_stand_in and outcome.status != Status.INFEASIBLE:
            bound = constant
        if outcome.status in (Status.UNATTAINED, Status.UNBOUNDED):
            assert outcome.objective is not None
            sizes = none if outcome.direction is None else self.sizes(outcome.direction)
            return Trial(outcome.objective, bound, allowed, sizes, none, outcome)
        if (
            outcome.entries is None
            or outcome.objective is None
            or outcome.violation > self.driver.tol
        ):
            return Trial(math.inf, bound, allowed, none, none, outcome)
        x = counts.settled(outcome.point(model.layout.size), allowed)
        own = counts.model.layout.row_count
        prices, multipliers = np.zeros(counts.rows.size), outcome.multipliers
        if multipliers is not None:
            prices[~allowed[counts.owners]], multipliers = multipliers[own:], multipliers[:own]
        loss = constant if is_stand_in else outcome.objective
        if is_stand_in:
            multipliers = np.zeros(own)
        slopes = {**(outcome.slopes or {}), **counts.slopes(prices * (not is_stand_in))}
        outcome = outcome._replace(
            entries=x, positions=None, multipliers=multipliers, slopes=slopes
        )
        promise = counts.per_item(prices / self.lengths)
        return Trial(loss, bound, counts.active(x), self.sizes(x), promise, outcome)

    def sizes(self, x: Array) -> Array:
        counts = self.counts
        return counts.per_item(Values(counts.model, x).of(counts.rows) * self.lengths)

    def _start(self, allowed: Array, near: Trial | None) -> Array | None:
        if near is None or near.answer is None or near.answer.entries is None:
            return self.start
        x, counts = near.answer.point(self.counts.model.layout.size), self.counts
        if not self.convex and self.start is not None and counts.coordinates is not None:
            entering = counts.coordinates[0][(allowed & ~near.active)[counts.owners]]
            x[entering] = self.start[entering]
        return x

    def _solved(self, model: Model, start: Array | None) -> Outcome:
        outcomes = [Outcome.failed("No route takes the model on this support.")]
        if start is not None and model.box is not None:
            start = np.clip(start, *model.box.limits)
        for plan in plans(model, self.convex):
            driver = aside(self.driver, self.driver.tol / 4)
            try:
                outcome = unless_conflicting(plan.solve(start, driver), plan, driver)
            except ModelError as undefined:  # As the logarithm of an entry that is held at zero.
                return Outcome.failed(str(undefined))
            self.work += (len(driver.history) + _SETTING_UP) * self._iteration_work
            if outcome.status not in UNFINISHED or driver.out_of_time():
                return outcome
            outcomes.append(outcome)
        return min(outcomes[::-1], key=lambda each: (each.entries is None, each.gap))


def _defined(model: Model, start: Array | None) -> Array:
    try:
        return defined_start(model, start)
    except ModelError:  # Zeros may only stand for variables that were given no start.
        return defined_start(model, None if start is None else np.where(start, start, np.nan))


def _row_lengths(counts: Counts) -> Array:
    """For ranking: about how much a unit change in each counted row moves the data terms."""
    rest = counts.rest
    forms = [arg for call in rest.calls for arg in call.args]
    squares = np.zeros(rest.layout.size)
    for form in forms or [condition.excess for condition in rest.conditions]:
        linear = Affine(
            {s: m for s, m in form.terms.items() if s not in form.calls}, 0.0, form.size
        )
        try:
            for scale, matrix, places in blocks_of(linear, rest.layout) if linear.terms else ():
                squares[places] += matrix.moments(scale**2, centred=False)[1]
        except Declined:
            continue
    squares[squares == 0] = squares.max() or 1.0
    spans = counts.matrix.multiply(counts.matrix) @ (1 / squares)
    return 1 / np.sqrt(np.where(spans > 0, spans, 1.0))
