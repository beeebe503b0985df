"""The route for sums of squares and robust losses of nonlinear residuals."""

from functools import cached_property

import numpy as np

from talweg.arrays import Array
from talweg.forms.residuals import Residuals
from talweg.forms.smooth import LocalAnswer
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.smooth.residuals import recognise
from talweg.reformulate.smooth.sampling import sampled
from talweg.routes.local.plan import LocalPlan
from talweg.solvers import gauss_newton
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method


class GaussNewtonRoute(LocalPlan):
    name = "gauss-newton"
    algorithm = "Levenberg-Marquardt in a trust region, with geodesic acceleration"

    def __init__(self, model: Model, method: Method | None = None) -> None:
        super().__init__(model, method)
        if model.conditions:
            raise Declined(f"`{model.conditions[0].constraint}` is not a bound")
        if model.box is not None and np.greater(*model.box.limits).any():
            raise Declined("some bounds contradict each other")
        self.losses = model.remember(recognise)

    def recognised(self) -> str:
        blocks = self.losses.blocks
        names = [f"{b.loss.name} regression" if b.loss else "least squares" for b in blocks]
        bounds = "" if self.model.box is None else " with bounds"
        count = sum(block.residuals.size for block in blocks)
        return f"nonlinear {' plus '.join(dict.fromkeys(names))}{bounds}, on {count:,} residuals"

    @cached_property
    def form(self) -> Residuals:
        return self.losses.lower(self.model)

    @cached_property
    def sample(self) -> Residuals | None:
        losses = sampled(self.losses, self.model.layout.size)
        return None if losses is None else losses.lower(self.model)

    def search(self, start: Array, driver: Driver) -> LocalAnswer:
        # Steps on a sample are not iterations of the problem, so they could not be counted.
        sample = self.sample if driver.max_iter is None else None
        answer = gauss_newton.solve(self.form, start, driver, sample)
        if self.losses.rooted and answer.prices is not None and answer.objective is not None:
            root = answer.objective - self.losses.constant
            answer = answer._replace(prices=answer.prices / (2 * root or 1.0))
        return answer
