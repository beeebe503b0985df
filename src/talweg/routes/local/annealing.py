"""Simulated annealing, for any model that can be evaluated. It is used only when asked for."""

from collections.abc import Mapping
from typing import ClassVar

from talweg.arrays import Array
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.functions.reductions import Norm, segment_lengths
from talweg.reformulate.model import Model
from talweg.reformulate.smooth.lowering import lower
from talweg.results.certificate import Iterate, Status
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
        self.has_tips = _has_only_tips(model)
        finish = "newton" if self.has_tips else None
        self.plans = list(local_plans(model, finish, {})) if method.finish else []
        if self.plans:
            self.algorithm += f", finished by {self.plans[0].name}"

    def recognised(self) -> str:
        return "a model that may have many local minima"

    def descend(self, form: Smooth, start: Array, driver: Driver) -> LocalAnswer:
        """A descent that settles at a tip is over: probing around it would outlast the search."""
        previous = start

        def has_settled(_: Iterate, x: Array | None) -> bool:
            nonlocal previous
            if x is None:
                return False
            is_still = (abs(x - previous) <= 1e-10 * (abs(x) + abs(x - start))).all()
            previous = x
            return bool(is_still and form.rows.at(x).kink())

        if self.has_tips:
            driver.callback = has_settled
        answer = super().descend(form, start, driver)
        return answer._replace(status=Status.STATIONARY) if driver.stopped else answer

    def search(self, start: Array, driver: Driver) -> LocalAnswer:
        model, finish = self.model, self.descend if self.plans else None
        cost = model.layout.size + sum(arg.size for call in model.calls for arg in call.args)
        cost += sum(condition.excess.size for condition in model.conditions)
        return annealing.solve(model.remember(lower), start, self.settings, driver, finish, cost)


def _has_only_tips(model: Model) -> bool:
    """Whether its kinks are single points: lengths of vectors with an entry for each unknown."""
    kinks = [each for each in model.calls if not each.function.facts.smooth]
    return (
        bool(kinks)
        and not model.conditions
        and all(
            each.function == Norm()
            and each.starts is not None
            and segment_lengths(each.starts, each.args[0].size).min() >= model.layout.size
            for each in kinks
        )
    )
