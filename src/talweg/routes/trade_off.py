"""The route for constrained and square-root fits: a penalised fit, at a weight that it finds."""

from dataclasses import replace

import numpy as np

from talweg.arrays import Array
from talweg.forms import recession
from talweg.forms.composite import AS_WRITTEN
from talweg.forms.trade_off.goals import Budget, Interpolation, Level, RootLoss
from talweg.reformulate import trade_off
from talweg.reformulate.model import Model
from talweg.reformulate.terms import scales_kinks
from talweg.results.certificate import Status
from talweg.routes.fitting import SEPARABLE, CompositePlan
from talweg.routes.grids import Family, Span
from talweg.routes.plan import Outcome, described, unfinished
from talweg.solvers import working_set
from talweg.solvers.driver import Driver
from talweg.solvers.trade_off import search
from talweg.solvers.trade_off.tracing import Tracer


class TradeOff(CompositePlan):
    name = "trade-off"
    algorithm = "a safeguarded secant search for the weight of a penalised fit"
    fails_on_nan = True

    def __init__(self, model: Model) -> None:
        self.model = model
        self.goal, self.lowered, self.rows = model.remember(trade_off.lower)

    def recognised(self) -> str:
        design, loss = self.lowered.form.design, self.lowered.form.loss
        features = {
            "an intercept": design.intercept,
            "sample weights": not isinstance(loss.weights, float),
            "bounds": self.lowered.form.penalty.bounded,
        }
        return described(self._name(), features, (design.count, design.features), design.is_sparse)

    def _name(self) -> str:
        goal, form = self.goal, self.lowered.form
        groups = f"{form.penalty.kind} " if form.penalty.grouped else ""
        if isinstance(goal, Interpolation):
            return f"{groups}basis pursuit"
        if isinstance(goal, Level):
            return f"{groups}basis pursuit denoising"
        if not isinstance(goal, Budget):
            return f"square-root {groups}lasso"
        if not len(self.rows):
            return form.loss.function.model
        norm = "L2" if goal.curve.trades_ridge else groups.strip() or "L1"
        return f"{norm}-constrained {form.loss.function.model}"

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        lowered = self.lowered
        start = None if start is None else lowered.from_model(start)
        try:
            answer = search.solve(self.goal, start, driver)
        except search.OutOfReach as reason:
            if isinstance(self.goal, Budget) and (outcome := self._unattained(self.goal, driver)):
                return outcome
            message = f"The search for a penalty weight failed: {reason}."
            return Outcome.failed(message)
        if not np.isfinite(answer.objective):
            return Outcome.failed("The objective overflows.")
        optimal = answer.meets(driver.tol)
        return Outcome(
            Status.OPTIMAL if optimal else Status.LIMIT,
            float(answer.objective),
            float(answer.bound),
            answer.gap,
            entries=self._on_model(lowered.to_model(answer.x)),
            multipliers=self._multipliers(self.rows, answer.multipliers, answer.prices),
            violation=answer.violation,
            message="" if optimal else unfinished(driver, answer.gap),
        )

    def span(self, family: Family) -> Span | None:
        if not (isinstance(self.goal, RootLoss) and scales_kinks(family.one, family.zero)):
            return None
        found = Tracer(self.goal.curve, Driver(1e-9, progress=False)).smallest()
        if found is None or not found[0].loss:
            return None
        return Span((1 + 1e-7) * found[1] / self.goal.ceiling(found[0]), 1e-2)

    def _unattained(self, goal: Budget, driver: Driver) -> Outcome | None:
        """Separation by coefficients outside the budget is the same under any penalty."""
        form, inner = goal.curve.form, driver.inner()
        ray = next(working_set.solve(form, AS_WRITTEN, None, inner)).direction
        if ray is None:
            return None
        loss = form.loss.without_rows(recession.separated_rows(form, ray))
        rest = replace(goal, curve=replace(goal.curve, form=replace(form, loss=loss)))
        try:
            answer = search.solve(rest, None, driver)
        except search.OutOfReach:
            return None
        if not answer.meets(driver.tol):
            return None
        numbers = float(answer.objective), float(answer.bound), answer.gap
        direction = self._on_model(self.lowered.to_model(ray))
        return Outcome(Status.UNATTAINED, *numbers, direction=direction, message=SEPARABLE)
