"""Which routes to try, on which form of a model, and whose answer to report."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from talweg import routes
from talweg.arrays import Array
from talweg.interrupts import Overdue, enforced
from talweg.loading import importing
from talweg.reformulate.model import Model
from talweg.reformulate.nonconvexity import is_plainly_nonconvex
from talweg.reformulate.split.recognition import large_image
from talweg.reformulate.steps.point import Values
from talweg.reformulate.steps.reduction import Reduction, worst_violation
from talweg.results.certificate import Iterate, Status
from talweg.routes.conflicts import evident_conflict, unless_conflicting
from talweg.routes.plan import Outcome, Plan
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method

UNFINISHED = Status.LIMIT, Status.FAILED
#: The route for every convex model. It gains nothing from a reduction, and loses sparsity by one.
_GENERAL = "conic"
#: Local routes take over a convex model of up to this size, if its gap is left wider than this.
_SMALL, _ROUGH_GAP = 1000, 1e-4


class Attempt(NamedTuple):
    """One route's answer to the model as written."""

    route: str
    outcome: Outcome
    history: list[Iterate]
    #: Why another route should be tried, as the end of a sentence; empty if the answer stands.
    doubt: str
    #: Whether a limit cut it short, or no other route could afford the model.
    ran_out: bool

    @staticmethod
    def of(plan: Plan, reduction: Reduction | None, x: Array | None, driver: Driver) -> "Attempt":
        driver.history = []  # Each route counts its own iterations, also towards `max_iter`.
        if not plan.completes_start:
            x = zero_filled(x)
        start = x if reduction is None else reduction.start(x)
        outcome = in_time(plan, start, driver)
        if reduction is None:
            doubt = _uncertified(outcome)
        else:
            outcome, doubt = restored(outcome, reduction, driver.tol)
        ran_out = outcome.status in UNFINISHED and (plan.is_last or bool(driver.limit_reached()))
        return Attempt(plan.name, outcome, driver.history, doubt, ran_out)


def in_time(plan: Plan, start: Array | None, driver: Driver) -> Outcome:
    """The plan's outcome, with no step left to run far past the time limit."""
    if (conflict := evident_conflict(plan.model, {})) is not None:
        return Outcome.infeasible(conflict)
    driver.latest = None
    try:
        with enforced(driver.time_left()):
            return unless_conflicting(plan.solve(start, driver), plan, driver)
    except Overdue:
        return cut_short(plan.model, driver)
    except np.linalg.LinAlgError as fault:  # As on numbers that overflow. Another route may cope.
        return Outcome.failed(f"A factorisation broke down: {str(fault).rstrip('.')}.")


def cut_short(model: Model, driver: Driver) -> Outcome:
    """What is left when a long step has been given up: the last point, if any, and no bound."""
    outcome = Outcome(Status.LIMIT, None, -np.inf, np.inf, message=driver.stop_message())
    if driver.latest is None or len(driver.latest) < model.layout.size:
        return outcome
    x = driver.latest[: model.layout.size].copy()
    if model.box is not None:
        x = x.clip(*model.box.limits)
    point = Values(model, x)
    objective = float(point.of(model.objective)[0])
    if not np.isfinite(objective):
        return outcome
    violation = worst_violation(model.conditions, point)
    return outcome._replace(objective=objective, entries=x, violation=violation)


def zero_filled(start: Array | None) -> Array | None:
    return None if start is None else np.nan_to_num(start)


def candidates(
    model: Model, method: Method | str | None, declined: dict[str, str], attempts: Sequence[Attempt]
) -> Iterator[tuple[Plan, Reduction | None]]:
    """Plans in the order to try them, given the `attempts` so far; each with its steps, if any."""
    routes.check(method)
    accepted = False
    if method is None or method in list(routes.ROUTES):
        for candidate in _global_candidates(model, method, declined, attempts):
            accepted = True
            yield candidate
    if accepted and not (method is None and _may_descend(model, attempts)):
        return
    with importing:
        from talweg.routes.local.choice import DESCENDING, local_plans
    offered = DESCENDING if accepted else routes.local_routes()
    for plan in local_plans(model, method, {} if accepted else declined, offered):
        yield plan, None


def _may_descend(model: Model, attempts: Sequence[Attempt]) -> bool:
    """Cones suit high powers badly. Where they show next to nothing, Newton's method often can."""
    is_plain = not model.conditions and model.layout.size <= _SMALL
    return is_plain and all(
        each.outcome.status in UNFINISHED and not each.outcome.gap <= _ROUGH_GAP
        for each in attempts
    )


def _global_candidates(
    model: Model, method: Method | str | None, declined: dict[str, str], attempts: Sequence[Attempt]
) -> Iterator[tuple[Plan, Reduction | None]]:
    reduction = Reduction(model) if model.conditions else None
    forms = [model, reduction.model] if reduction and reduction.steps else [model]
    if method is None and all(map(is_plainly_nonconvex, forms)):
        return
    if reduction is None or not reduction.steps:
        for plan in routes.plans(model, method, declined):
            yield plan, None
        return
    for name in takewhile(_GENERAL.__ne__, routes.ROUTES):
        # Once the reduced model has been settled, what is missing has to come from the written one.
        if method in (None, name) and all(each.outcome.status in UNFINISHED for each in attempts):
            for plan in routes.plans(reduction.model, name, {}):
                yield plan, reduction
    accepted = False
    for plan in routes.plans(model, method, declined):
        accepted = True
        yield plan, None
    if accepted or method not in (None, _GENERAL) or (method is None and large_image(model)):
        return
    # c(x) + s == 0 is convex only once reduced. Slacks come first, as they keep every multiplier.
    for steps in Reduction(model, slacks_only=True), reduction:
        for plan in routes.plans(steps.model, _GENERAL, {}):
            yield plan, steps
            return


def restored(outcome: Outcome, reduction: Reduction, tol: float) -> tuple[Outcome, str]:
    """A reduced model's outcome as one of the written model, and any doubt about it."""
    doubt = _uncertified(outcome)
    if outcome.status in (Status.INFEASIBLE, Status.UNBOUNDED):
        doubt = f"found a reduced form of the model {outcome.status}"
        note = f"That was shown after these steps: {'; '.join(map(str, reduction.steps))}."
        outcome = outcome._replace(message=f"{outcome.message} {note}".strip())
    if outcome.direction is not None:
        outcome = outcome._replace(direction=reduction.ray(outcome.direction))
    if outcome.entries is None:
        return outcome._replace(multipliers=None, slopes=None), doubt
    x = outcome.entries
    if outcome.positions is not None:
        x = np.zeros(reduction.model.layout.size)
        x[outcome.positions] = outcome.entries
    point = reduction.point(x, outcome.multipliers, outcome.slopes or {})
    entries = point.flat(reduction.written)
    if not np.isfinite(entries).all():
        outcome = Outcome.failed("An eliminated variable has no finite value at the solution.")
        return outcome, _uncertified(outcome)
    determined = bool(np.isfinite(point.multipliers).all())
    outcome = outcome._replace(
        entries=entries,
        positions=None,
        multipliers=point.multipliers if determined else None,
        violation=reduction.violation(point),
        slopes=None,
    )
    if outcome.status in (Status.OPTIMAL, Status.LIMIT):
        outcome = outcome._replace(objective=float(point.of(reduction.written.objective)[0]))
    if outcome.status == Status.OPTIMAL and outcome.violation > tol:
        cause = f"The constraints as written are violated by {outcome.violation:.1e}."
        return outcome._replace(status=Status.LIMIT, message=cause), "left a constraint violated"
    if not (doubt or determined):
        doubt = "solved a reduced form of the model, which does not determine the multipliers"
        outcome = outcome._replace(message=f"The route {doubt}.")
    return outcome, doubt


def _uncertified(outcome: Outcome) -> str:
    if outcome.status not in UNFINISHED:
        return ""
    if outcome.gap < np.inf:
        return f"failed its certificate, at a relative gap of {outcome.gap:.1e}"
    return "failed its certificate"


def best(attempts: list[Attempt], tol: float) -> Attempt:
    """The attempt to report, with a message that says what became of the others."""
    chosen = attempts[-1]
    if len(attempts) == 1:
        return chosen
    if chosen.doubt:
        chosen = min(attempts, key=lambda each: _shortfall(each.outcome, tol))
    notes = [f"The {each.route} route {each.doubt}." for each in attempts if each is not chosen]
    message = " ".join([chosen.outcome.message, *notes, f"This answer is from {chosen.route}."])
    return chosen._replace(outcome=chosen.outcome._replace(message=message.strip()))


def _shortfall(outcome: Outcome, tol: float) -> tuple[float, ...]:
    unfinished, infeasible = outcome.status in UNFINISHED, outcome.violation > tol
    gap = outcome.gap if outcome.gap < np.inf else np.inf  # NaN would not sort.
    objective = np.inf if outcome.objective is None else outcome.objective
    return unfinished, outcome.entries is None, infeasible, gap, objective
