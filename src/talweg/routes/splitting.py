"""The route for images, volumes and operators that are too large to write out."""

import math

import numpy as np

from talweg.arrays import Array
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.split.lowering import Lowering
from talweg.reformulate.split.recognition import recognise
from talweg.results.certificate import Status
from talweg.routes.plan import Outcome, Plan, unfinished
from talweg.solvers import splitting as engine
from talweg.solvers.driver import Driver

#: The routes that factorise may follow this one up to so many unknowns, and entries in all maps.
_MOST_FACTORISED, _MOST_ENTRIES = 20_000, 1e6
#: Steps before giving way to them.
_STEPS_BEFORE_HANDING_OVER = 20_000
#: With no route to follow and no limit given: steps times unknowns, and the range of the steps.
_MOST_WORK, _STEP_RANGE = 1e10, (4000, 100_000)


class Splitting(Plan):
    name = "splitting"
    algorithm = "matrix-free primal-dual steps, with a repair of the dual point"

    def __init__(self, model: Model) -> None:
        self.model, self.kind = model, recognise(model)
        self.lowered = Lowering(model)
        self.form = form = self.lowered.form
        entries = sum(term.linear.stored_size() for term in form.terms)
        self.is_last = form.size > _MOST_FACTORISED or entries > _MOST_ENTRIES
        if not form.terms:
            raise Declined("every term under a map has a weight of zero")

    def recognised(self) -> str:
        variables = self.model.layout.variables
        shape = variables[0].shape if len(variables) == 1 else (self.form.size,)
        bounds = " with bounds" if self.lowered.box is not None else ""
        return f"{self.kind}{bounds}, on {' x '.join(f'{n:,}' for n in shape)} unknowns"

    def can_mend(self, x: Array) -> bool:
        return self.is_last  # The search for a hidden conflict would write the maps out.

    def _patience(self, driver: Driver) -> float:
        if not self.is_last:
            return _STEPS_BEFORE_HANDING_OVER
        if driver.time_limit is not None or driver.max_iter is not None:
            return math.inf
        return float(np.clip(_MOST_WORK / self.form.size, *_STEP_RANGE))

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        with np.errstate(over="ignore", invalid="ignore"):
            answer = engine.solve(self.form, start, driver, self._patience(driver))
        if answer is None:
            return Outcome.failed("The objective overflows. Rescale the data.")
        certified = answer.error <= driver.tol
        return Outcome(
            Status.OPTIMAL if certified else Status.LIMIT,
            answer.survey.objective,
            answer.bound,
            answer.gap,
            entries=answer.x,
            multipliers=self.lowered.multipliers(answer.x, answer.duals),
            violation=answer.survey.violation,
            message="" if certified else _unfinished(answer, driver),
            slopes=self.lowered.slopes(answer.duals) if len(self.model.layout.rows) else None,
        )


def _unfinished(answer: engine.Answer, driver: Driver) -> str:
    message = (
        f"Progress was too slow to go on from a relative gap of {answer.gap:.1e}. "
        "Loosen `tol`, or give a `time_limit` to allow more steps."
    )
    if driver.limit_reached():
        message = unfinished(driver, answer.gap)
    if (violation := answer.survey.violation) > driver.tol:
        message += f" The constraints are violated by {violation:.1e}, and may conflict."
    return message
