"""The route for piecewise-linear losses and hard margins."""

from dataclasses import replace

import numpy as np

from talweg.arrays import Array
from talweg.functions.penalty import Penalty
from talweg.linear.matrices import Sparse
from talweg.reformulate import piecewise
from talweg.reformulate.model import Declined, Model
from talweg.results.certificate import Status
from talweg.routes.conflicts import conflict_of
from talweg.routes.plan import Outcome, Plan, unfinished
from talweg.solvers import piecewise as engine
from talweg.solvers.driver import Driver
from talweg.solvers.piecewise.conflict import contradiction

_LOSSES = {
    "abs": "least absolute deviations",
    "pinball": "quantile regression",
    "pos": "hinge loss",
    "norm": "minimax fit",
    "max": "minimax fit",
}
_CONFLICT = "No point satisfies the constraints in `result.conflict`."
_NO_SOLUTION = "The interior point found no solution: the problem may be infeasible or unbounded."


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
        names = dict.fromkeys(_LOSSES[call.function.name] for call in calls)
        name = " plus ".join(names) or "hard margin"
        kinds = {(1, 0): "L1", (0, 1): "L2", (1, 1): "elastic-net"}
        if kind := kinds.get((penalty.l1.any(), penalty.l2.any())):
            name = f"{kind}-penalised {name}"
        features = {"bounds": penalty.bounded, "constraints": calls and self.model.conditions}
        extras = " and ".join(feature for feature, present in features.items() if present)
        data = max((band[0].matrix for band in self.form.rows.bands), key=lambda m: m.stored_size())
        storage = "sparse" if isinstance(data, Sparse) else "dense"
        shape = f"{data.shape[0]:,} x {data.shape[1]:,}"
        return f"{name}{' with ' + extras if extras else ''}, on {storage} {shape} data"

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        model, lowered, size = self.model, self.lowered, self.model.layout.size
        answer = engine.solve(self.form, driver)
        certified = answer.error <= driver.tol
        stuck = not driver.limit_reached() and (answer.violation > driver.tol or answer.gap > 1e-2)
        if not certified and (stuck or not np.isfinite(answer.objective)):
            return self._without_solution()
        multipliers = lowered.multipliers(answer.duals, model.layout.row_count)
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
            slopes=lowered.slopes(answer.duals),
        )

    def _without_solution(self) -> Outcome:
        layout = self.model.layout
        if (proof := contradiction(self.form)) is None:
            return Outcome(Status.FAILED, None, -np.inf, np.inf, message=_NO_SOLUTION)
        weights = self.lowered.multipliers(proof.duals, layout.row_count)
        conflict = conflict_of(self.model, weights, proof.at_bounds[:, : layout.size])
        outcome = Outcome(Status.INFEASIBLE, None, np.inf, 0.0, kind="proof of infeasibility")
        return outcome._replace(message=_CONFLICT, conflict=conflict)

    def largest_useful_l1(self) -> float:
        """A factor on the L1 weights that holds every penalised coefficient nearest to zero.

        It is the least such factor if the duals there are unique, and NaN if there is no solution.
        """
        penalty = self.form.penalty
        penalised, terms = penalty.l1 > 0, penalty.terms.copy()
        terms[2:4, penalised] = np.clip(0.0, penalty.lower, penalty.upper)[penalised]
        pinned = Penalty(terms, ridged=penalty.ridged, bounded=True, tilted=penalty.tilted)
        driver = Driver(1e-6, progress=False)
        answer = engine.solve(replace(self.form, penalty=pinned), driver)
        if not answer.error <= driver.tol:
            return np.nan
        x, gradient = answer.x, self.form.rows.adjoint(answer.duals) + penalty.linear
        room = np.where(gradient > 0, x > penalty.lower, x < penalty.upper) & penalised
        return float((abs(gradient[room]) / penalty.l1[room]).max(initial=0.0))
