"""What the local routes share: the starting point, and the reading of an answer."""

from collections.abc import Mapping
from functools import partial
from typing import ClassVar

import numpy as np

from talweg.arrays import Array
from talweg.forms.smooth import LocalAnswer
from talweg.reformulate.model import Model, limits
from talweg.reformulate.smooth.lowering import lower
from talweg.reformulate.smooth.start import defined_start
from talweg.results.certificate import Status
from talweg.routes.plan import Outcome, Plan
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method
from talweg.solvers.specks import searched


class LocalPlan(Plan):
    """Making one is cheap: lowering waits for `search`, which may be called from many starts."""

    #: The strings that ask for this route, each with the settings that it stands for.
    methods: ClassVar[Mapping[str, Method]] = {}
    #: Whether it is tried when no `method` is given.
    automatic: ClassVar[bool] = True
    completes_start = True

    def __init__(self, model: Model, method: Method | None = None) -> None:
        self.model = model

    def search(self, start: Array, driver: Driver) -> LocalAnswer:
        """From a point within the bounds. Later coordinates and rows are the route's own."""
        raise NotImplementedError

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        """`start` is NaN where the user gave none."""
        model = self.model
        if start is None or np.isnan(start).any():
            return self.outcome(self.search(defined_start(model, start), driver))
        # The solver evaluates a given start anyway, so that is looked into only if it fails.
        given = np.clip(start, *limits(model))
        if self.automatic:
            answer = searched(self.search, given, partial(model.remember, lower), driver)
        else:
            answer = self.search(given, driver)
        if answer.x is None:
            defined_start(model, start)
        return self.outcome(answer)

    def outcome(self, answer: LocalAnswer) -> Outcome:
        model, size = self.model, self.model.layout.size
        multipliers = None
        if answer.x is not None and (answer.multipliers is not None or not model.conditions):
            multipliers, taken = np.zeros(model.layout.row_count), 0
            for excess, _, first_row, _ in model.conditions:
                assert answer.multipliers is not None
                own = answer.multipliers[taken : taken + excess.size]
                multipliers[first_row : first_row + excess.size] = own
                taken += excess.size
            if model.box is not None and answer.prices is None:
                multipliers = None
            elif model.box is not None and answer.prices is not None:
                model.box.add_multipliers(multipliers, answer.prices[:size])
        return Outcome(
            answer.status,
            answer.objective,
            -np.inf,
            np.inf,
            None if answer.x is None else answer.x[:size],
            multipliers=multipliers,
            direction=None if answer.direction is None else answer.direction[:size],
            violation=answer.violation,
            kind="best point seen" if answer.status == Status.BEST_FOUND else "KKT conditions",
            message=answer.message,
            residuals=(answer.stationarity, answer.complementarity),
        )
