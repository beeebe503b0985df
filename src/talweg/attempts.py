"""Run a plan within the time limit, and choose among the answers of several."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.interrupts import Overdue, enforced
from talweg.reformulate.model import Model
from talweg.reformulate.steps.point import Values
from talweg.reformulate.steps.reduction import Reduction, worst_violation
from talweg.results.certificate import UNFINISHED, Iterate, Status
from talweg.routes.conflicts import evident_conflict, unless_conflicting
from talweg.routes.plan import Outcome, Plan
from talweg.routes.reduced import restored
from talweg.solvers.driver import Driver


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
            doubt = outcome.doubt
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
