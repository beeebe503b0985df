"""The route for total variation and the fused lasso on a chain, under a squared loss."""

import numpy as np

from talweg.arrays import Array
from talweg.reformulate import chain
from talweg.reformulate.model import Model
from talweg.results.certificate import Status
from talweg.routes.plan import Outcome, Plan, unfinished
from talweg.solvers import chain as engine
from talweg.solvers.driver import Driver


class TautString(Plan):
    name = "taut-string"
    algorithm = "a taut string or dynamic programming, exact in linear time"

    def __init__(self, model: Model) -> None:
        self.model, self.form = model, chain.lower(model)

    def recognised(self) -> str:
        form = self.form
        name = "fused lasso" if np.any(form.l1) else "total variation denoising"
        bounds = "" if form.limits is None else " with bounds"
        return f"{name}{bounds}, on a chain of {len(form.offset):,} samples"

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        x = engine.solve(self.form)
        answer = self.form.certify(x)
        if not np.isfinite(answer.objective + answer.gap):
            return Outcome.failed("The objective overflows. Write the data in larger units.")
        driver.record(answer.objective, answer.gap, x)
        multipliers = np.zeros(self.model.layout.row_count)
        if self.model.box is not None and answer.prices is not None:
            self.model.box.add_multipliers(multipliers, answer.prices)
        certified = answer.gap <= driver.tol
        return Outcome(
            Status.OPTIMAL if certified else Status.LIMIT,
            answer.objective,
            answer.bound,
            answer.gap,
            entries=x,
            multipliers=multipliers,
            message="" if certified else unfinished(driver, answer.gap),
        )
