"""Solve the user's functions as a traced model, or else as black boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.bridges.scipy.functions import Function, Limited
from talweg.derivatives.base import Differentiable
from talweg.derivatives.stacked import Stacked
from talweg.errors import ModelError, UnsupportedModelError
from talweg.expressions.arithmetic import matmul
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import VARIABLE
from talweg.expressions.leaves import Variable
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.reformulate.model import Declined
from talweg.reformulate.smooth.lowering import lower as lowered
from talweg.reformulate.smooth.start import undefined_part
from talweg.results.certificate import Status
from talweg.results.result import Result
from talweg.routes.local.black_box import solve_black_box
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method
from talweg.solving import Instance, Statement


class Solution(NamedTuple):
    """`answer.multipliers` follow the constraints' rows. Row 0 of `rows` is the objective."""

    answer: LocalAnswer
    method: str
    rows: Differentiable | None
    #: talweg's own result, if the functions were traced.
    result: Result | None = None


class Traced:
    """The model that the traces add up to. `complete` is False if some function has none."""

    def __init__(self, objective: Function, constraints: Sequence[Limited]) -> None:
        self.region, self.constraints = objective.region, constraints
        start, lower, upper = self.region
        self.variable = Variable(
            len(start),
            name="x",
            lower=lower if np.isfinite(lower).any() else None,
            upper=upper if np.isfinite(upper).any() else None,
            start=start,
        )
        self.traces, self.complete = [], True
        for function in objective, *(each.function for each in constraints if each.matrix is None):
            if (found := function.traced(self.variable)) is None:
                self.complete = False
                break
            self.traces.append(found)

    def holds_at(self, x: Array, objective: Array) -> bool:
        first, *others = self.traces
        return first.holds_at(x, objective) and all(each.holds_at(x) for each in others)

    def _statement(self) -> tuple[Statement, list[Constraint]]:
        x, traces = self.variable, iter(self.traces)
        goal = next(traces).expression.reshape(())
        conditions = []
        for each in self.constraints:
            values = next(traces).expression if each.matrix is None else matmul(each.matrix, x)
            for sign, equal in (-1, True), (-1, False), (1, False):
                if (chosen := (each.signs == sign) & (each.is_equality == equal)).any():
                    side, level = values.ravel()[each.entries[chosen]], each.levels[chosen]
                    conditions.append(
                        -side == -level if equal else side >= level if sign < 0 else side <= level
                    )
        if not any(each.flags & VARIABLE for each in (goal, *(c.excess for c in conditions))):
            goal = goal + 0.0 * x.sum()
        return Statement(goal, 1.0, tuple(conditions)), conditions

    def undefined_part(self) -> str:
        return undefined_part(Instance(self._statement()[0], {}).model, self.region.start)

    def solve(self, method: Method | str | None, driver: Driver, watched: bool) -> Solution:
        """Routes for convex models have no iterates to show, so `watched` rules them out."""
        statement, conditions = self._statement()
        instance = Instance(statement, {})
        if watched and method is None:
            method = "primal-dual" if conditions else "descent"
            try:
                result = instance.solve(method, None, driver)
            except UnsupportedModelError:
                result = instance.solve("primal-dual", None, driver)
        else:
            result = instance.solve(method, None, driver)
        driver.history = list(result.history)
        x = multipliers = None
        if result._values is not None:
            x = np.clip(result[self.variable], *self.region[1:])
        if result._multipliers is not None:
            multipliers = np.concatenate([[], *map(result.multiplier, conditions)])
        answer = LocalAnswer(result.status, x, None, multipliers, message=result.message)
        try:
            rows = instance.model.remember(lowered).rows
        except (Declined, ModelError):
            rows = None
        return Solution(answer, result.method, rows, result)


def undefined(fault: str) -> Solution:
    message = f"{fault} at `x0`. Give a start at which every function is defined."
    return Solution(LocalAnswer(Status.FAILED, None, None, message=message), "", None)


def solve_untraced(
    objective: Function,
    constraints: Sequence[Limited],
    start: Array,
    method: Method | str | None,
    driver: Driver,
    max_calls: float,
) -> Solution:
    functions = [objective, *(each.function for each in constraints if each.matrix is None)]
    reached: list[str] = []

    def spent() -> bool:
        if not reached and (driver.out_of_time() or objective.calls >= max_calls):
            reached.append(driver.limit_reached() or f"maxfev={max_calls:g}")
            driver.time_limit = 0.0
        return bool(reached)

    for function in functions:
        function.spent = spent
        function.drops_wrong_derivatives(start)
    while True:
        boxes = [objective.black_box(), *(c.black_box() for c in constraints if len(c.entries))]
        rows = Stacked(boxes) if len(boxes) > 1 else boxes[0]
        is_equality = np.concatenate([np.zeros(0, bool), *(c.is_equality for c in constraints)])
        form = Smooth(rows, is_equality, *objective.region[1:])
        answer, name = solve_black_box(form, start, method, driver)
        if answer.x is None or driver.limit_reached():
            break
        start = answer.x
        if not any([function.drops_wrong_derivatives(start) for function in functions]):  # noqa: C419
            break
    if reached:
        message = f"Stopped at {reached[0]}. Raise the limit to go on."
        answer = LocalAnswer(Status.LIMIT, answer.x, None, message=message)
    return Solution(answer, name, boxes[0])
