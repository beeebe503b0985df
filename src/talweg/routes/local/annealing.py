"""Simulated annealing, for any model that can be evaluated. It is used only when asked for."""

from collections.abc import Mapping
from typing import ClassVar

from talweg.arrays import Array
from talweg.forms.smooth import LocalAnswer
from talweg.reformulate.model import Model
from talweg.reformulate.smooth.lowering import lower
from talweg.routes.local.choice import local_plans
from talweg.routes.local.exploring import ExploringPlan
from talweg.solvers import annealing
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method


class AnnealingRoute(ExploringPlan):
    name, algorithm = "annealing", "simulated annealing"
    methods: ClassVar[Mapping[str, Method]] = {name: annealing.Annealing()}

    def __init__(self, model: Model, method: Method | None = None) -> None:
        super().__init__(model)
        assert isinstance(method, annealing.Annealing)
        self.settings = method
        self.plans = list(local_plans(model, None, {})) if method.finish else []
        if self.plans:
            self.algorithm += f", finished by {self.plans[0].name}"

    def recognised(self) -> str:
        return "a model that may have many local minima"

    def search(self, start: Array, driver: Driver) -> LocalAnswer:
        model, finish = self.model, self.descend if self.plans else None
        cost = model.layout.size + sum(arg.size for call in model.calls for arg in call.args)
        cost += sum(condition.excess.size for condition in model.conditions)
        return annealing.solve(model.remember(lower), start, self.settings, driver, finish, cost)
