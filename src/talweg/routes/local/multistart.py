"""Any local route, from many starts. It is used only when asked for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.forms.smooth import LocalAnswer
from talweg.reformulate.given_start import starting_point
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.smooth.lowering import lower
from talweg.results.result import Result
from talweg.routes.local.annealing import AnnealingRoute
from talweg.routes.local.choice import DESCENDING, Routes, local_plans
from talweg.routes.local.exploring import ExploringPlan
from talweg.solvers import multistart
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method

_REPEATABLE: Routes = (*DESCENDING, AnnealingRoute)


class MultistartRoute(ExploringPlan):
    name, algorithm = "multistart", "a local method from many starts"
    methods: ClassVar[Mapping[str, Method]] = {name: multistart.Multistart()}

    def __init__(self, model: Model, method: Method | None = None) -> None:
        super().__init__(model)
        assert isinstance(method, multistart.Multistart)
        self.settings = method
        declined: dict[str, str] = {}
        self.plans = list(local_plans(model, method.method, declined, _REPEATABLE))
        if not self.plans and declined:
            raise Declined("; ".join(f"for {name}, {why}" for name, why in declined.items()))
        if not self.plans:
            names = dict.fromkeys(
                name for each in _REPEATABLE for name in (each.name, *each.methods)
            )
            raise ModelError(
                f"Multistart repeats a local method, and {method.method!r} is not one. "
                f"Choose from {', '.join(map(repr, names))}, or leave `method` out."
            )
        self.algorithm = f"{self.plans[0].name} from many starts"

    def recognised(self) -> str:
        return self.plans[0].recognised()

    def search(self, start: Array, driver: Driver) -> LocalAnswer:
        settings = self.settings
        if isinstance(settings.starts, tuple):
            settings = replace(settings, starts=[self._flat(each) for each in settings.starts])
        return multistart.solve(self.model.remember(lower), start, settings, driver, self.descend)

    def _flat(self, start: Any) -> Any:
        if isinstance(start, Mapping | Result):
            return self.completed(starting_point(self.model.layout, start))[0]
        return start
