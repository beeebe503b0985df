"""The route for every convex model: lower it to cones, and read the solver's answer back."""

from functools import cached_property

import numpy as np

from talweg.arrays import Array
from talweg.forms.conic import ConicAnswer
from talweg.reformulate import conic
from talweg.reformulate.model import Model
from talweg.results.certificate import Status
from talweg.results.conflict import Conflict
from talweg.routes.conflicts import conflict_of, evident_conflict
from talweg.routes.plan import Outcome, Plan
from talweg.solvers.driver import Driver

_CONFLICT = "The constraints in result.conflict cannot all hold. Loosen or drop one of them."
_DOMAIN = (
    "No point lies in the domain of every function: the argument of a logarithm, a root or a "
    "fractional power cannot be made positive, or a matrix symmetric."
)
_UNBOUNDED = (
    "The objective improves without limit along result.direction(variable). "
    "A constraint or a bound is probably missing, or a sign is wrong."
)


class ConeProgram(Plan):
    name = "conic"
    algorithm = "interior point or simplex on a scaled cone program, then polished"

    def __init__(self, model: Model) -> None:
        self.model = model
        model.remember(conic.check)

    @cached_property
    def lowered(self) -> conic.Lowered:
        return conic.lower(self.model)

    def recognised(self) -> str:
        form = self.lowered.form
        cones = form.cones
        kinds = {
            "second-order": cones.second_order,
            "exponential": cones.exponential,
            "power": cones.power,
            "semidefinite": cones.semidefinite,
        }
        if present := [kind for kind, count in kinds.items() if count]:
            name = f"{' and '.join(present)} cone program".replace("definite cone", "definite")
        else:
            name = "linear program" if form.quadratic is None else "quadratic program"
        rows, columns = form.matrix.shape
        return f"{name}, on a {rows:,} x {columns:,} matrix with {form.matrix.nnz:,} nonzeros"

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        from talweg.solvers.conic import solve

        lowered = self.lowered
        if (conflict := evident_conflict(self.model, lowered.false_rows)) is not None:
            return _infeasible(conflict)
        answer = solve(lowered.form, driver)
        unproved = answer.status in (Status.LIMIT, Status.FAILED) and not driver.limit_reached()
        if unproved and lowered.guessed and answer.x is not None:
            again = solve(conic.lower(self.model, near=answer.x).form, driver)
            if again.status not in (Status.LIMIT, Status.FAILED) or again.gap < answer.gap:
                answer = again
        return self._outcome(answer)

    def _outcome(self, answer: ConicAnswer) -> Outcome:
        model, lowered = self.model, self.lowered
        multipliers = np.zeros(model.layout.row_count)
        if answer.duals is not None:
            multipliers[lowered.rows] = answer.duals[lowered.form.stated]
        prices = np.zeros(model.layout.size) if answer.prices is None else answer.prices
        if answer.status == Status.INFEASIBLE:
            return _infeasible(conflict_of(model, multipliers, np.maximum([prices, -prices], 0.0)))
        if model.box is not None:
            model.box.add_multipliers(multipliers, prices)
        unbounded = answer.status == Status.UNBOUNDED
        return Outcome(
            answer.status,
            answer.objective,
            answer.bound,
            answer.gap,
            entries=answer.x,
            multipliers=None if answer.duals is None or answer.x is None else multipliers,
            direction=answer.direction,
            violation=answer.violation,
            kind="improving ray" if unbounded else "duality gap",
            message=_UNBOUNDED if unbounded else answer.message,
        )


def _infeasible(conflict: Conflict) -> Outcome:
    message = _CONFLICT if conflict else _DOMAIN
    kind = "proof of infeasibility"
    return Outcome(
        Status.INFEASIBLE, None, np.inf, 0.0, kind=kind, message=message, conflict=conflict
    )
