"""The last resort for a convex model: descend to its minimum, and prove a bound from there."""

import numpy as np

from talweg.arrays import Array
from talweg.forms.conic_certificate import Dual, Judge
from talweg.reformulate import conic
from talweg.reformulate.model import Declined
from talweg.results.certificate import Status
from talweg.routes.conic import floor
from talweg.routes.plan import Outcome, Plan
from talweg.solvers.conic import solve
from talweg.solvers.driver import Driver


class Descended(Plan):
    """A local plan. Its point has the true sizes, which cones of high powers need to be told."""

    completes_start = True

    def __init__(self, local: Plan) -> None:
        self.local, self.model = local, local.model
        self.name, self.algorithm = local.name, local.algorithm

    def recognised(self) -> str:
        return self.local.recognised()

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        outcome = self.local.solve(start, driver)
        self.name = self.local.name  # It now says which method got there.
        if outcome.entries is None or outcome.status not in (Status.LOCAL, Status.STATIONARY):
            return outcome
        try:
            form = conic.lower(self.model, outcome.entries).form
        except Declined:
            return outcome
        with np.errstate(all="ignore"):
            judge = Judge(form)
            primal = judge.primal(outcome.entries)
            dual = Dual(floor(self.model), np.zeros(len(form.offset)), np.zeros(len(form.lower)))
            # A point that is only stationary may lie far out on a tail, level with the floor.
            if outcome.status != Status.LOCAL or judge.gap(primal, dual, driver.tol) > driver.tol:
                answer = solve(form, driver.inner())
                if outcome.status != Status.LOCAL and answer.status != Status.OPTIMAL:
                    return outcome
                dual = dual._replace(bound=answer.bound)
            gap = judge.gap(primal, dual, driver.tol)
        if not gap <= driver.tol:
            return outcome
        return outcome._replace(
            status=Status.OPTIMAL,
            bound=min(dual.bound, primal.objective),
            gap=gap,
            kind="duality gap",
            message="",
            residuals=(),
        )
