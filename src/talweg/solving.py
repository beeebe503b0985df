"""From a problem and parameter values, through the routes, to results."""

from collections.abc import Callable, Mapping
from typing import Any

from talweg import routes
from talweg.arrays import Array
from talweg.attempts import Attempt, best, cut_short
from talweg.candidates import candidates
from talweg.errors import ModelError, UnsupportedModelError
from talweg.explanation import Explanation, explain
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import Expression
from talweg.forms.implicit import States
from talweg.inference.fit import Fit
from talweg.interrupts import GRACE_SECONDS, until_overdue
from talweg.reformulate.curvature import Convexity
from talweg.reformulate.given_start import Start, starting_point
from talweg.reformulate.model import Layout, Model
from talweg.reformulate.normalise import Analysis, Forms
from talweg.reformulate.rolling import rolled
from talweg.reformulate.smooth.start import UndefinedStartError
from talweg.results.certificate import Certificate, Iterate, Status
from talweg.results.result import Result, Values
from talweg.results.snapshot import Snapshot
from talweg.routes.plan import Outcome
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method


class Statement:
    """A problem's expressions, and what can be worked out from them once for every solve."""

    def __init__(
        self, objective: Expression, sense: float, constraints: tuple[Constraint, ...]
    ) -> None:
        self.objective, self.sense, self.constraints = objective, sense, constraints
        #: The objective as it is analysed.
        self.goal = rolled(objective)
        self.analysis = Analysis([self.goal, *(constraint.excess for constraint in constraints)])
        self.layout = Layout(self.analysis.variables, constraints)
        #: Set by whoever knows that the equalities determine most of the coordinates.
        self.states: States | None = None
        if not self.layout.size:
            raise ModelError(f"There is nothing to choose: `{objective}` has no tw.Variable in it.")

    def result(
        self,
        outcome: Outcome,
        method: str,
        values: dict[int, Array],
        driver: Driver,
        solved: tuple[Model, Forms] | None = None,
    ) -> Result:
        layout, sense, history = self.layout, self.sense, driver.next_problem()
        if sense < 0:
            history = tuple(line._replace(objective=-line.objective) for line in history)
        entries, multipliers, direction = outcome.entries, outcome.multipliers, outcome.direction
        numbers = sense * outcome.bound, outcome.gap, outcome.violation, *outcome.residuals
        return Result(
            outcome.status,
            method,
            Certificate(outcome.kind, *numbers),
            history,
            outcome.message,
            None if outcome.objective is None else sense * outcome.objective,
            None if entries is None else Values(layout.slots, entries, outcome.positions),
            values,
            None if multipliers is None else Values(layout.rows, multipliers),
            None if direction is None else Values(layout.slots, direction),
            outcome.conflict,
            Fit(self, None, solved, outcome.expansion),
        )

    def model(self, forms: Forms) -> Model:
        return Model(self.layout, forms, self.goal, self.sense, self.constraints)

    def reporter(
        self, values: Mapping[int, Array], callback: Callable[[Snapshot], Any]
    ) -> Callable[[Iterate, Any], Any]:
        return Snapshot.reporter(callback, self.layout.slots, self.sense, values)

    def refit(self, held: Constraint, values: Mapping[int, Array], start: Array) -> Result:
        """Solve under one more constraint on the same variables, from a flat point."""
        statement = Statement(self.objective, self.sense, (*self.constraints, held))
        known = Values(self.layout.slots, start)
        given = {variable: known[variable.key] for variable in self.layout.variables}
        return Instance(statement, dict(values)).solve(None, given, Driver(1e-8, progress=False))


class Instance:
    """A statement at given parameter values."""

    def __init__(
        self, statement: Statement, values: dict[int, Array], forms: Forms | None = None
    ) -> None:
        self.statement, self.values = statement, values
        self.forms = statement.analysis.run(values) if forms is None else forms
        self.model = statement.model(self.forms)

    def solve(self, method: Method | str | None, start: Start, driver: Driver) -> Result:
        """Try the routes in turn, until one's answer stands or a limit is reached."""
        analysis = self.statement.analysis
        declined: dict[str, str] = {}
        attempts: list[Attempt] = []
        x = starting_point(self.statement.layout, start)
        offers = candidates(self.model, method, declined, attempts)
        if driver.time_limit is not None:  # Recognising a model can take a factorisation too.
            offers = until_overdue(offers, driver.time_left)
        for plan, reduction in offers:
            if not plan.fails_on_nan:
                analysis.check_designs()
            try:
                attempts.append(attempt := Attempt.of(plan, reduction, x, driver))
            except UndefinedStartError:
                if not attempts:
                    raise
                break  # The earlier routes needed no start, so their answer stands.
            if plan.fails_on_nan and attempt.outcome.status == Status.FAILED:
                analysis.check_designs()
            if not attempt.doubt or driver.out_of_time() or driver.stopped or attempt.ran_out:
                break
        if not attempts and driver.time_left() < -GRACE_SECONDS:
            driver.latest = None
            return self.statement.result(cut_short(self.model, driver), "none", self.values, driver)
        if not attempts:
            list(routes.plans(self.model, method, declined))  # They may have been passed over.
            analysis.check_designs()
            reasons = [f"{name} declined, because {reason}." for name, reason in declined.items()]
            if obstacle := self.model.remember(Convexity).obstacle:
                reasons.insert(0, f"It cannot be shown convex: {obstacle}.")
            raise UnsupportedModelError("\n".join(["No route can solve this model.", *reasons]))
        chosen = best(attempts, driver.tol)
        driver.history = chosen.history
        # A local route has compiled the derivatives that standard errors need.
        solved = None if chosen.route in routes.ROUTES else (self.model, self.forms)
        return self.statement.result(chosen.outcome, chosen.route, self.values, driver, solved)

    def carried_over(self, earlier: Result, driver: Driver) -> Result:
        """With no time left to solve: an earlier result's point, valued here."""
        driver.latest = None if earlier._values is None else earlier._values.flat()
        outcome = cut_short(self.model, driver)
        return self.statement.result(outcome, earlier.method, self.values, driver)

    def reporter(self, callback: Callable[[Snapshot], Any]) -> Callable[[Iterate, Any], Any]:
        return self.statement.reporter(self.values, callback)

    def explain(self, method: Method | str | None) -> Explanation:
        """The route that `solve` would try first, and the steps that lead to it."""
        _, reduction = next(candidates(self.model, method, {}, []), (None, None))
        if reduction is None:
            return explain(self.model, method)
        rest = explain(reduction.model, method)
        steps = [f"{number}. {step}" for number, step in enumerate(reduction.steps, 1)]
        text = "\n".join(["These exact steps", *steps, "leave this model:", "", rest])
        return rest.reworded(text, constrained=True)
