"""One problem at many values of a parameter."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from talweg import routes
from talweg.arrays import Array
from talweg.attempts import zero_filled
from talweg.errors import ModelError
from talweg.expressions import data
from talweg.expressions.constraints import Constraint
from talweg.expressions.leaves import Parameter
from talweg.interrupts import GRACE_SECONDS, until_overdue
from talweg.linear import algebra
from talweg.reformulate import affine
from talweg.reformulate.affine import Affine
from talweg.reformulate.given_start import Start, starting_point
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.normalise import Forms
from talweg.reformulate.steps.reduction import Reduction
from talweg.reformulate.steps.step import depends
from talweg.results.certificate import UNFINISHED, Status
from talweg.results.result import Result
from talweg.routes.fitting import PenaltyPath, WorkingSet
from talweg.routes.grids import NOT_A_FACTOR, Family, Span, default_grid
from talweg.routes.plan import Outcome
from talweg.routes.reduced import restored
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method
from talweg.solving import Instance, Statement


class Sweep:
    """A statement as a function of one parameter. Only what that touches is worked out again."""

    def __init__(
        self,
        statement: Statement,
        parameter: Parameter,
        values: dict[int, Array],
        method: Method | str | None,
    ) -> None:
        statement.analysis.check(parameter)
        routes.check(method)
        self.statement, self.parameter = statement, parameter
        self.values, self.method = values, method
        self.dependents, self.is_affine = statement.analysis.dependents(parameter)
        self.forms: Forms | None = None
        #: The steps that lead to the model of `penalty_path`, if it takes any.
        self.reduction: Reduction | None = None
        #: Set by `penalty_path`, if the objective is affine in the parameter.
        self.family: Family | None = None

    def at(self, value: Array) -> Instance:
        values, analysis = self.values | {self.parameter.key: value}, self.statement.analysis
        forms = None if self.forms is None else analysis.update(self.forms, self.dependents, values)
        instance = Instance(self.statement, values, forms)
        self.forms = instance.forms
        return instance

    def reduced(self, value: float) -> Reduction:
        return Reduction(self.at(np.asarray(value)).model)

    @cached_property
    def penalty_path(self) -> PenaltyPath | str:
        """The way to solve all values together, or why there is none."""
        statement, touched = self.statement, set(map(id, self.dependents))
        bounds = [bound for v in statement.layout.variables for bound in (v.lower, v.upper)]
        moving = [each for each in statement.constraints if id(each.excess) in touched]
        if (
            self.parameter.shape
            or not (self.is_affine and touched.isdisjoint(map(id, bounds)))
            or len(moving) + (id(statement.goal) in touched) > 1
        ):
            return NOT_A_FACTOR
        one, zero = self.reduced(1.0), self.reduced(0.0)
        try:
            if one.steps and one.eliminated == zero.eliminated:
                if not all(_joins_objective(each, one, zero) for each in moving):
                    return NOT_A_FACTOR
                _share_calls(zero.model, one.model)
                self.family = Family(one.model, zero.model, lambda v: self.reduced(v).model)
                with suppress(Declined):
                    path, self.reduction = PenaltyPath(one.model, zero.model), one
                    return path
            if moving:
                return NOT_A_FACTOR
            written = Family(one.written, zero.written, lambda v: self.at(np.asarray(v)).model)
            self.family = self.family or written
            return PenaltyPath(one.written, zero.written)
        except Declined as reason:
            return str(reason)

    def grid(self, count: int, ratio: float | None) -> Array:
        """Geometric values, from the largest useful one down to `ratio` times it."""
        self.statement.analysis.check_designs()
        path = self.penalty_path
        try:
            if isinstance(path, PenaltyPath):
                span: Span | str = path.plan.span_of(path.scales)
            else:
                span = path if self.family is None else routes.span(self.family)
        except Declined as reason:
            span = str(reason)
        return default_grid(self.parameter.name, span, count, ratio)

    def checked(self, values: Iterable[Any]) -> Array:
        listed = values if isinstance(values, np.ndarray) or np.isscalar(values) else list(values)
        grid = data.dense(data.take(listed, "The list of values", copy=True)[0])
        if grid.ndim == 0 or grid.shape[1:] != self.parameter.shape:
            raise ModelError(
                f"The values have shape {grid.shape}, but a path needs a list of values, each of "
                f"the shape of `{self.parameter.name}`, {self.parameter.shape}."
            )
        return grid

    def solve(self, grid: Array, start: Start, driver: Driver) -> tuple[Result, ...]:
        driver.problems = len(grid)
        results: dict[int, Result] = {}
        if self.method in (None, WorkingSet.name) and not isinstance(self.penalty_path, str):
            order = np.argsort(-grid, kind="stable")[: np.count_nonzero(grid > 0)].tolist()
            outcomes = self._outcomes(self.penalty_path, grid[order], start, driver)
            outcomes = until_overdue(outcomes, driver.time_left)
            for i, (outcome, in_doubt) in zip(order, outcomes, strict=False):
                retry = in_doubt and not driver.limit_reached()
                if outcome.status == Status.FAILED and not results:
                    self.statement.analysis.check_designs()
                values = self.values | {self.parameter.key: grid[i]}
                result = self.statement.result(outcome, WorkingSet.name, values, driver)
                if retry:
                    start = result
                else:
                    results[i] = result
        end = math.inf
        for i in range(len(grid)):
            if i not in results:
                instance = self.at(grid[i, ...])
                if isinstance(start, Result) and driver.elapsed() > end:
                    results[i] = instance.carried_over(start, driver)
                else:
                    results[i] = instance.solve(self.method, start, driver)
                if end == math.inf and driver.out_of_time():
                    end = driver.elapsed() + GRACE_SECONDS / 2  # For bounds on the other values.
            start = results[i]
        grid.flags.writeable = False
        return tuple(results[i] for i in range(len(grid)))

    def _outcomes(
        self, path: PenaltyPath, values: Array, start: Start, driver: Driver
    ) -> Iterator[tuple[Outcome, bool]]:
        """The outcome at each value for the model as written, and whether it is in doubt."""
        x = zero_filled(starting_point(self.statement.layout, start))
        if self.reduction is None:
            for outcome in path.solve(values, x, driver):
                yield outcome, outcome.status in UNFINISHED
            return
        solved = path.solve(values, self.reduction.start(x), driver)
        for value, outcome in zip(values, solved, strict=False):
            reduction = self.reduced(value)
            if reduction.eliminated == self.reduction.eliminated:
                # The slopes belong to the calls of the model at one.
                outcome, doubt = restored(outcome._replace(slopes=None), reduction, driver.tol)
                yield outcome, bool(doubt)
            else:
                yield Outcome.failed(NOT_A_FACTOR), True


def _joins_objective(constraint: Constraint, one: Reduction, zero: Reduction) -> bool:
    """Whether a fixed multiple of the constraint moves to the objective, which so stays affine."""
    for step, twin in zip(one.steps, zero.steps, strict=True):
        if any(used.constraint is constraint for used in step.used):
            model, variable = step.before, step.variable
            entering = [each.used[0].excess.terms[variable] for each in (step, twin)]
            return bool(
                sum(variable in each.excess.terms for each in model.conditions) == 1
                and step.used[0].excess.size == variable.size
                and algebra.same(*entering)
                and not any(depends(call, variable) for call in model.calls)
                and set(step.formula.terms) <= set(step.used[0].excess.terms)
                and len(step.after.conditions) < len(model.conditions)
                and (not step.used[0].is_equality or np.isinf(model.limits(variable)).all())
            )
    return False


def _share_calls(model: Model, other: Model) -> None:
    """Steps rebuild calls. Make equal ones identical again, as `PenaltyPath` expects them."""
    mine, theirs = model.objective, other.objective
    if len(mine.terms) == len(theirs.terms):
        terms = {
            twin if affine.same(Affine.of(source), Affine.of(twin)) else source: linear
            for (source, linear), twin in zip(mine.terms.items(), theirs.terms, strict=True)
        }
        if len(terms) == len(mine.terms):
            model.objective = Affine(terms, mine.offset, 1)
