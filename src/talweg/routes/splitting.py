"""The route for images, volumes and operators that are too large to write out."""

import math

import numpy as np

from talweg.arrays import Array
from talweg.forms.split.form import UNEVEN
from talweg.forms.split.terms import Rows
from talweg.linear.maps import Selection
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.split.lowering import Lowering
from talweg.reformulate.split.recognition import recognise
from talweg.results.certificate import Status
from talweg.routes.grids import Family, Span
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
        is_smooth = all(isinstance(t, Rows) and np.all(t.cost.give) for t in form.terms)
        if (
            is_smooth
            and not self.is_last
            and np.all(np.isinf(form.cost.high) | (form.cost.high == 0))
        ):
            raise Declined("every penalty under a map has a weight of zero")
        if not self.is_last and form.evenness < UNEVEN:
            raise Declined("the unknowns are in units too different for one step length")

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
        if certified and answer.bound == self.form.constant:  # Duals of zero proved that.
            answer = answer._replace(duals=[np.zeros_like(each) for each in answer.duals])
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

    def span(self, family: Family) -> Span | None:
        """From a value that holds the penalties that it weights at zero.

        Under a far larger one, the duals show how much of it they need.
        """
        for factor in 1e6 ** np.arange(1.0, 8.0):
            form, doubled = (Splitting(family.at(value)).form for value in (factor, 2 * factor))
            terms, twins = ([Rows(Selection(f.size), f.cost), *f.terms] for f in (form, doubled))
            sizes = np.array([[term.typical_dual() for term in each] for each in (terms, twins)])
            weighted = np.isfinite(sizes[0]) & (sizes[1] > 1.99 * sizes[0])
            if not weighted.any():
                return None
            answer = engine.solve(form, None, Driver(1e-4, progress=False), _STEP_RANGE[0])
            if answer is None:
                break
            duals = [-form.pull(answer.duals), *answer.duals]
            needed = max(terms[k].excess(duals[k]) for k in np.flatnonzero(weighted))
            if needed < 0.99:
                return Span(float(1.05 * needed * factor), 1e-4)
        raise Declined("there is no solution with every penalty zero")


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
