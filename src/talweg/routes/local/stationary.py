"""The route to a stationary point that need not be a minimum, such as that of an action."""

from talweg.arrays import Array
from talweg.forms.smooth import LocalAnswer
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.smooth.lowering import lower
from talweg.routes.local.plan import LocalPlan
from talweg.solvers import stationary
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method


class StationaryRoute(LocalPlan):
    name = "stationary"
    algorithm = "damped Newton steps towards a zero of the Lagrangian's gradient"
    automatic = False

    def __init__(self, model: Model, method: Method | None = None) -> None:
        super().__init__(model, method)
        for condition in model.conditions:
            if not condition.is_equality:
                raise Declined(
                    f"`{condition.constraint}` is an inequality. Make it hold, or drop it"
                )

    def recognised(self) -> str:
        return f"a stationary point{' under equalities' if self.model.conditions else ''}"

    def search(self, start: Array, driver: Driver) -> LocalAnswer:
        return stationary.solve(self.model.remember(lower), start, driver)
