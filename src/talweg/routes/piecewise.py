"""The route for piecewise-linear losses and hard margins."""

from dataclasses import replace

import numpy as np

from talweg.arrays import Array
from talweg.forms.piecewise import Answer
from talweg.linear.matrices import Sparse
from talweg.reformulate import piecewise
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.terms import scales_kinks
from talweg.results.certificate import Status
from talweg.routes.conflicts import conflict_of
from talweg.routes.grids import Family, Span
from talweg.routes.plan import Outcome, Plan, described, unfinished
from talweg.solvers import piecewise as engine
from talweg.solvers.driver import Driver
from talweg.solvers.piecewise.conflict import contradiction

LOSSES = {
    "abs": "least absolute deviations",
    "pinball": "quantile regression",
    "pos": "hinge loss",
    "norm": "minimax fit",
    "max": "minimax fit",
}
_NO_SOLUTION = "The interior point found no solution: the problem may be infeasible or unbounded."


def outcome_of(answer: Answer, model: Model, lowered: piecewise.Lowered, driver: Driver) -> Outcome:
    size, certified = model.layout.size, answer.error <= driver.tol
    multipliers = lowered.multipliers(answer.scale * answer.duals, model.layout.row_count)
    if model.box is not None:
        model.box.add_multipliers(multipliers, answer.prices[:size])
    return Outcome(
        Status.OPTIMAL if certified else Status.LIMIT,
        answer.objective,
        answer.bound,
        answer.gap,
        entries=answer.x[:size],
        multipliers=multipliers,
        violation=answer.violation,
        message="" if certified else unfinished(driver, answer.error),
    )


class InteriorPoint(Plan):
    name = "interior-point"
    algorithm = "predictor-corrector with an exact finish, or coordinate ascent, on boxed duals"

    def __init__(self, model: Model) -> None:
        self.model = model
        self.kinks = piecewise.Kinks(model)
        self.lowered = piecewise.lower(self.kinks)
        self.form = self.lowered.form
        if reason := engine.obstacle(self.form):
            raise Declined(reason)

    def recognised(self) -> str:
        calls, penalty = [call for call, _ in self.kinks.terms.others], self.form.penalty
        names = dict.fromkeys(LOSSES[call.function.name] for call in calls)
        name = " plus ".join(names) or "hard margin"
        name = f"{penalty.kind}-penalised {name}" if penalty.kind else name
        features = {"bounds": penalty.bounded, "constraints": calls and self.model.conditions}
        data = max((band[0].matrix for band in self.form.rows.bands), key=lambda m: m.stored_size())
        return described(name, features, data.shape, isinstance(data, Sparse))

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        answer = engine.solve(self.form, driver)
        certified = answer.error <= driver.tol
        infeasible = max(answer.violation, answer.breach) > driver.tol
        stuck = not driver.limit_reached() and (infeasible or answer.gap > 1e-2)
        if not certified and (stuck or not np.isfinite(answer.objective)):
            return self._without_solution()
        outcome = outcome_of(answer, self.model, self.lowered, driver)
        return outcome._replace(slopes=self.lowered.slopes(answer.scale * answer.duals))

    def _without_solution(self) -> Outcome:
        layout = self.model.layout
        if (proof := contradiction(self.form)) is None:
            return Outcome.failed(_NO_SOLUTION)
        weights = self.lowered.multipliers(proof.duals, layout.row_count)
        conflict = conflict_of(self.model, weights, proof.at_bounds[:, : layout.size])
        return Outcome.infeasible(conflict)

    def span(self, family: Family) -> Span | None:
        """From the least factor that holds the penalty at zero, if the duals there are unique."""
        if not scales_kinks(family.one, family.zero):
            return None
        penalty, driver = self.form.penalty, Driver(1e-6, progress=False)
        answer = engine.solve(replace(self.form, penalty=penalty.pinned()), driver)
        if not answer.error <= driver.tol:
            raise Declined("there is no solution with every penalised coefficient zero")
        # At the factor itself, a piecewise-linear fit may tie with one that is not zero.
        factor = penalty.holding_factor(answer.x, self.form.rows.adjoint(answer.duals))
        return Span((1 + 1e-4) * factor, 1e-2)
