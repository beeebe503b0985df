"""What the routes that search the whole region share."""

from typing import ClassVar

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.reformulate.model import limits
from talweg.reformulate.smooth.start import defined_start
from talweg.results.certificate import UNFINISHED
from talweg.routes.local.plan import LocalPlan
from talweg.routes.plan import Outcome
from talweg.solvers.driver import Driver
from talweg.solvers.exploration import NOWHERE_DEFINED


class ExploringPlan(LocalPlan):
    automatic: ClassVar[bool] = False
    #: Those that it descends with, in the order to try them.
    plans: list[LocalPlan]

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        """A start outside the model's domain is an error only if no other point is inside."""
        point, fault = self.completed(start)
        answer = self.search(point, driver)
        if fault is not None and answer.message == NOWHERE_DEFINED:
            raise fault
        return self.outcome(answer)

    def completed(self, start: Array | None) -> tuple[Array, ModelError | None]:
        """A whole point within the bounds, and the error that says why, if it cannot be used."""
        try:
            return defined_start(self.model, start), None
        except ModelError as fault:
            point = np.zeros(self.model.layout.size) if start is None else np.nan_to_num(start)
            return np.clip(point, *limits(self.model)), fault

    def descend(self, _: Smooth, start: Array, driver: Driver) -> LocalAnswer:
        """As in a plain solve, a plan that cannot finish hands over to the next."""
        answers = []
        for plan in self.plans:
            driver.history = []
            answers.append(answer := plan.search(start, driver))
            if answer.status not in UNFINISHED:
                return answer
            if driver.limit_reached():
                break
        return min(answers, key=lambda each: (each.x is None, each.violation, each.objective or 0))
