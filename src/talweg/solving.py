"""From a problem and parameter values, through the routes, to results."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from talweg import routes
from talweg.arrays import Array
from talweg.errors import ModelError, UnsupportedModelError
from talweg.expressions import data
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import Expression
from talweg.expressions.leaves import Parameter, Variable
from talweg.reformulate.curvature import Convexity
from talweg.reformulate.model import Declined, Layout, Model
from talweg.reformulate.normalise import Analysis, Forms
from talweg.results.certificate import Certificate, Status
from talweg.results.result import Result, Values
from talweg.routes.fitting import PenaltyPath, WorkingSet
from talweg.routes.plan import Outcome
from talweg.solvers.driver import Driver

Start = Result | Mapping[Variable, Any] | None


class Statement:
    """A problem's expressions, and what can be worked out from them once for every solve."""

    def __init__(
        self, objective: Expression, sense: float, constraints: tuple[Constraint, ...]
    ) -> None:
        self.objective, self.sense, self.constraints = objective, sense, constraints
        self.analysis = Analysis([objective, *(constraint.excess for constraint in constraints)])
        self.layout = Layout(self.analysis.variables, constraints)
        if not self.layout.size:
            raise ModelError(f"There is nothing to choose: `{objective}` has no tw.Variable in it.")

    def check(self, parameter: Any) -> None:
        if not isinstance(parameter, Parameter) or parameter.key not in self.analysis.parameters:
            known = ", ".join(p.name for p in self.analysis.parameters.values()) or "none"
            raise ModelError(
                f"`{parameter}` is not a parameter of this problem, whose parameters are: {known}. "
                "Pass the tw.Parameter object that the model was written with."
            )

    def values(self, parameters: Mapping[Parameter, Any] | None) -> dict[int, Array]:
        if not isinstance(parameters, Mapping | None):
            raise ModelError("`parameters` is a dictionary, such as {mu: 0.3}.")
        values = {}
        for parameter, value in (parameters or {}).items():
            self.check(parameter)
            values[parameter.key] = parameter.fit(value, f"The value of `{parameter.name}`")
        return values

    def result(
        self, outcome: Outcome, method: str, values: dict[int, Array], driver: Driver
    ) -> Result:
        layout, sense, history = self.layout, self.sense, driver.next_problem()
        if sense < 0:
            history = tuple(line._replace(objective=-line.objective) for line in history)
        entries, multipliers, direction = outcome.entries, outcome.multipliers, outcome.direction
        return Result(
            outcome.status,
            method,
            Certificate(outcome.kind, sense * outcome.bound, outcome.gap, outcome.violation),
            history,
            outcome.message,
            None if outcome.objective is None else sense * outcome.objective,
            None if entries is None else Values(layout.slots, entries, outcome.positions),
            values,
            None if multipliers is None else Values(layout.rows, multipliers),
            None if direction is None else Values(layout.slots, direction),
            outcome.conflict,
        )


class Instance:
    """A statement at given parameter values."""

    def __init__(
        self, statement: Statement, values: dict[int, Array], forms: Forms | None = None
    ) -> None:
        self.statement, self.values = statement, values
        self.forms = statement.analysis.run(values) if forms is None else forms
        self.model = Model(
            statement.layout,
            self.forms,
            statement.objective,
            statement.sense,
            statement.constraints,
        )

    def solve(self, method: str | None, start: Start, driver: Driver) -> Result:
        """Try the routes in turn, until one's certificate holds or a limit is reached."""
        declined: dict[str, str] = {}
        tried: list[tuple[str, Outcome]] = []
        x = starting_point(self.statement.layout, start)
        for plan in routes.plans(self.model, method, declined):
            if not plan.fails_on_nan:
                self.statement.analysis.check_designs()
            outcome = plan.solve(x, driver)
            if plan.fails_on_nan and outcome.status == Status.FAILED:
                self.statement.analysis.check_designs()
            tried.append((plan.name, outcome))
            if outcome.status not in (Status.LIMIT, Status.FAILED) or driver.limit_reached():
                break
        if not tried:
            self.statement.analysis.check_designs()
            reasons = [f"{name} declined, because {reason}." for name, reason in declined.items()]
            if obstacle := self.model.remember(Convexity).obstacle:
                reasons.insert(0, f"It cannot be shown convex: {obstacle}.")
            raise UnsupportedModelError("\n".join(["No route can solve this model.", *reasons]))
        name, outcome = tried[-1]
        if outcome.status in (Status.LIMIT, Status.FAILED):
            name, outcome = min(tried, key=lambda each: (each[1].entries is None, each[1].gap))
        if others := [other for other, _ in tried if other != name]:
            note = f"Also tried, without a certificate: {', '.join(others)}."
            outcome = outcome._replace(message=f"{outcome.message} {note}".strip())
        return self.statement.result(outcome, name, self.values, driver)


def starting_point(layout: Layout, start: Start) -> Array | None:
    given = {v.key: v.start for v in layout.variables if v.start is not None}
    if isinstance(start, Result):
        given |= {key: value for key, value in (start._values or {}).items() if key in layout.slots}
    elif isinstance(start, Mapping):
        for variable, value in start.items():
            if not isinstance(variable, Variable) or variable.key not in layout.slots:
                raise ModelError(
                    f"`start` names `{variable}`, which is not a variable of this problem."
                )
            given[variable.key] = variable.fit(value, f"The start of `{variable.name}`")
    elif start is not None:
        raise ModelError("`start` is an earlier Result, or a dictionary such as {x: values}.")
    if not given:
        return None
    return np.concatenate([given.get(v.key, np.zeros(v.shape)).ravel() for v in layout.variables])


class Sweep:
    """A statement as a function of one parameter. Only what that touches is worked out again."""

    def __init__(
        self,
        statement: Statement,
        parameter: Parameter,
        values: dict[int, Array],
        method: str | None,
    ) -> None:
        statement.check(parameter)
        self.statement, self.parameter, self.values, self.method = (
            statement,
            parameter,
            values,
            method,
        )
        self.dependents, self.is_affine = statement.analysis.dependents(parameter)
        self.forms: Forms | None = None

    def at(self, value: Array) -> Instance:
        values, analysis = self.values | {self.parameter.key: value}, self.statement.analysis
        forms = None if self.forms is None else analysis.update(self.forms, self.dependents, values)
        instance = Instance(self.statement, values, forms)
        self.forms = instance.forms
        return instance

    @cached_property
    def penalty_path(self) -> PenaltyPath | str:
        """The way to solve all values together, or why there is none."""
        statement = self.statement
        limits: list[object] = [constraint.excess for constraint in statement.constraints]
        limits += [bound for v in statement.layout.variables for bound in (v.lower, v.upper)]
        simple = self.is_affine and set(map(id, limits)).isdisjoint(map(id, self.dependents))
        if self.parameter.shape or not simple or self.method not in (None, WorkingSet.name):
            return "the parameter is not simply a factor on a penalty"
        try:
            return PenaltyPath(self.at(np.ones(())).model, self.at(np.zeros(())).model)
        except Declined as reason:
            return str(reason)

    def grid(self, count: int, ratio: float | None) -> Array:
        if isinstance(self.penalty_path, str):
            raise ModelError(
                f"There is no default grid for `{self.parameter.name}`: {self.penalty_path}. "
                "Pass the values: problem.path(parameter, values)."
            )
        self.statement.analysis.check_designs()
        return self.penalty_path.grid(count, ratio)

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
        if not isinstance(self.penalty_path, str):
            order = np.argsort(-grid, kind="stable")[: np.count_nonzero(grid > 0)].tolist()
            x = starting_point(self.statement.layout, start)
            for i, outcome in zip(
                order, self.penalty_path.solve(grid[order], x, driver), strict=False
            ):
                retry = (
                    outcome.status in (Status.LIMIT, Status.FAILED) and not driver.limit_reached()
                )
                if outcome.status == Status.FAILED and not results:
                    self.statement.analysis.check_designs()
                values = self.values | {self.parameter.key: grid[i]}
                result = self.statement.result(outcome, WorkingSet.name, values, driver)
                if retry:
                    start = result
                else:
                    results[i] = result
        for i in range(len(grid)):
            if i not in results:
                results[i] = self.at(grid[i, ...]).solve(self.method, start, driver)
            start = results[i]
        grid.flags.writeable = False
        return tuple(results[i] for i in range(len(grid)))
