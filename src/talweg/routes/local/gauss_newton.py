"""The route for losses of nonlinear residuals: squares, robust losses and deviations."""

from functools import cached_property
from types import MappingProxyType

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Differentiable
from talweg.derivatives.part import Part
from talweg.forms.deviations import Deviations
from talweg.forms.residuals import Residuals
from talweg.forms.smooth import LocalAnswer
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.smooth.deviations import Kinked, kinked_fit
from talweg.reformulate.smooth.lowering import differentiable
from talweg.reformulate.smooth.residuals import SumOfLosses, recognise
from talweg.reformulate.smooth.sampling import sample_of, sampled
from talweg.routes.local.plan import LocalPlan
from talweg.solvers import gauss_newton
from talweg.solvers.driver import Driver
from talweg.solvers.gauss_newton import kinked
from talweg.solvers.method import Method

#: Up to so many coordinates, a Jacobian is no larger than a few copies of the data.
_MANY_COORDINATES, _MOST_ENTRIES = 60, 1e8
#: On wider problems with longer rows than these, gradients alone are quicker.
_WIDE, _LONG_ROWS = 1_000, 100


class _Asked(Method):
    """The route has no settings, but yields less readily when it is asked for."""

    route = name = "gauss-newton"


class GaussNewtonRoute(LocalPlan):
    name = _Asked.name
    methods = MappingProxyType({name: _Asked()})

    def __init__(self, model: Model, method: Method | None = None) -> None:
        super().__init__(model, method)
        if model.conditions:
            raise Declined(f"`{model.conditions[0].constraint}` is not a bound")
        if model.box is not None and np.greater(*model.box.limits).any():
            raise Declined("some bounds contradict each other")
        self.fit: _SmoothFit | _KinkedFit
        try:
            self.fit = _SmoothFit(model, recognise(model))
        except Declined:
            if (found := kinked_fit(model)) is None:
                raise
            self.fit = _KinkedFit(model, found)
        if isinstance(self.fit, _SmoothFit) and (reason := self.fit.obstacle(method is not None)):
            raise Declined(reason)
        self.algorithm = self.fit.algorithm

    def recognised(self) -> str:
        name, count = self.fit.described()
        bounds = "" if self.model.box is None else " with bounds"
        return f"nonlinear {name}{bounds}, on {count:,} residuals"

    def search(self, start: Array, driver: Driver) -> LocalAnswer:
        return self.fit.search(start, driver)


class _SmoothFit:
    algorithm = "Levenberg-Marquardt in a trust region, with geodesic acceleration"

    def __init__(self, model: Model, losses: SumOfLosses) -> None:
        self.model, self.losses = model, losses

    def obstacle(self, asked: bool) -> str:
        """Why the Jacobian would not fit or, unless this route was `asked` for, would not pay."""
        size = self.model.layout.size
        if size <= _MANY_COORDINATES or not isinstance(rows := self.forms[0].rows, Part):
            return ""
        count, entries = rows.shape[0], rows.jacobian_entries()
        # With an L1 penalty, the route that would follow is slower still.
        optional = not asked and size > _WIDE and self.losses.l1 is None
        if entries > _MOST_ENTRIES or (optional and entries > _LONG_ROWS * count):
            return f"the Jacobian would have about {entries:,.0f} entries"
        if optional and entries <= 2 * count < 6 * size:
            return "the terms couple so few unknowns that the Hessian costs less than the Jacobian"
        return ""

    def described(self) -> tuple[str, int]:
        blocks = self.losses.blocks
        names = [f"{b.loss.name} regression" if b.loss else "least squares" for b in blocks]
        names += [] if self.losses.l1 is None else ["an L1 penalty"]
        return " plus ".join(dict.fromkeys(names)), sum(b.residuals.size for b in blocks)

    @cached_property
    def forms(self) -> tuple[Residuals, Residuals | None]:
        """On all the rows, and on a sample."""
        sample = sampled(self.losses, self.model.layout.size)
        return self.losses.lower(self.model), None if sample is None else sample.lower(self.model)

    def search(self, start: Array, driver: Driver) -> LocalAnswer:
        form, sample = self.forms
        answer = gauss_newton.solve(form, start, driver, sample)
        if self.losses.rooted and answer.prices is not None and answer.objective is not None:
            root = answer.objective - self.losses.constant
            answer = answer._replace(prices=answer.prices / (2 * root or 1.0))
        return answer


class _KinkedFit:
    algorithm = "linear programs in a trust region, then Newton's method along the kink"

    def __init__(self, model: Model, found: Kinked) -> None:
        self.model, self.found = model, found

    def described(self) -> tuple[str, int]:
        return self.found.name, self.found.residuals.size

    @cached_property
    def forms(self) -> tuple[Deviations, Differentiable | None]:
        residuals, layout = self.found.residuals, self.model.layout
        index = sample_of(residuals.size, layout.size)
        sample = None if index is None else differentiable([residuals.take(index)], layout)
        return self.found.lower(self.model), sample

    def search(self, start: Array, driver: Driver) -> LocalAnswer:
        form, sample = self.forms
        return kinked.solve(form, start, driver, sample)
