"""Read the outcome of a reduced model as one of the model that was written."""

import numpy as np

from talweg.reformulate.steps.reduction import Reduction
from talweg.results.certificate import Status
from talweg.routes.plan import Outcome


def restored(outcome: Outcome, reduction: Reduction, tol: float) -> tuple[Outcome, str]:
    """A reduced model's outcome as one of the written model, and any doubt about it."""
    doubt = outcome.doubt
    if outcome.status in (Status.INFEASIBLE, Status.UNBOUNDED):
        doubt = f"found a reduced form of the model {outcome.status}"
        note = f"That was shown after these steps: {'; '.join(map(str, reduction.steps))}."
        outcome = outcome._replace(message=f"{outcome.message} {note}".strip())
    if outcome.direction is not None:
        outcome = outcome._replace(direction=reduction.ray(outcome.direction))
    if outcome.entries is None:
        return outcome._replace(multipliers=None, slopes=None), doubt
    x = outcome.point(reduction.model.layout.size)
    point = reduction.point(x, outcome.multipliers, outcome.slopes or {})
    entries = point.flat(reduction.written)
    if not np.isfinite(entries).all():
        outcome = Outcome.failed("An eliminated variable has no finite value at the solution.")
        return outcome, outcome.doubt
    determined = bool(np.isfinite(point.multipliers).all())
    outcome = outcome._replace(
        entries=entries,
        positions=None,
        multipliers=point.multipliers if determined else None,
        violation=reduction.violation(point),
        slopes=None,
    )
    if outcome.status in (Status.OPTIMAL, Status.LIMIT):
        reduced, objective = outcome.objective, float(point.of(reduction.written.objective)[0])
        outcome = outcome._replace(objective=objective)
        miss = abs(objective - outcome.bound)
        if reduced and abs(reduced - outcome.bound) <= tol * abs(reduced) < miss / 2:
            cause = "Rounding in the eliminated variables has raised the objective."
            outcome = outcome._replace(status=Status.LIMIT, gap=miss / max(abs(objective), miss))
            return outcome._replace(message=cause), "lost its accuracy in restoring the variables"
    if outcome.status == Status.OPTIMAL and outcome.violation > tol:
        cause = f"The constraints as written are violated by {outcome.violation:.1e}."
        return outcome._replace(status=Status.LIMIT, message=cause), "left a constraint violated"
    if not (doubt or determined):
        doubt = "solved a reduced form of the model, which does not determine the multipliers"
        outcome = outcome._replace(message=f"The route {doubt}.")
    return outcome, doubt
