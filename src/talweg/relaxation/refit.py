"""From a relaxed point to a feasible point of the original, with a status that it has earned."""

import math
from dataclasses import replace

import numpy as np

from talweg.errors import NoValueError
from talweg.reformulate.relaxation.restriction import Restriction
from talweg.results.certificate import SOLVED, Certificate, Status, relative_gap
from talweg.results.result import Result, Values
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method
from talweg.solving import Instance, Statement

#: A matrix is refitted in the span of its columns and of its rows in turn, at most so many times.
_MOST_TURNS = 20


def refit(
    original: Statement,
    relaxed: Result,
    only_counts: bool,
    method: Method | str | None,
    driver: Driver,
) -> Result:
    """`only_counts` says that the relaxed point satisfies every constraint without a count."""
    if relaxed._values is None:
        raise NoValueError(
            f"There is no point to refit from: the relaxation's status is {relaxed.status!r}. "
            f"{relaxed.message}"
        )
    restriction = Restriction(original.objective, original.constraints, relaxed)
    if restriction.counts:
        usable = only_counts and relaxed.status == Status.OPTIMAL and not restriction.trimmed
        found = _restricted(original, restriction, relaxed, method, driver)
        return _on_support(original, restriction, found, relaxed if usable else None)
    result = Instance(original, dict(relaxed._parameters)).solve(method, relaxed, driver)
    note = "It was refitted from the relaxation's point."
    return replace(result, message=f"{result.message} {note}".strip())


def _restricted(
    original: Statement,
    restriction: Restriction,
    relaxed: Result,
    method: Method | str | None,
    driver: Driver,
) -> Result:
    sense = original.sense
    found, point = None, relaxed
    for turn in range(_MOST_TURNS if restriction.has_rank else 1):
        objective, constraints = restriction.problem(point, by_rows=turn % 2 == 1)
        statement = Statement(objective, sense, tuple(constraints))
        result = Instance(statement, dict(relaxed._parameters)).solve(method, point, driver)
        if found is not None and result.status not in SOLVED:
            break
        gain = math.inf if found is None else sense * (found.objective - result.objective)
        found = point = result if gain > 0 else point
        if result.status not in SOLVED or gain <= driver.tol * abs(result.objective):
            break
        if driver.stopped or driver.out_of_time():
            break
    assert found is not None
    return found


def _on_support(
    original: Statement, restriction: Restriction, found: Result, feasible: Result | None
) -> Result:
    """The restricted problem's result as one of the original. `feasible` is a fall-back."""
    sense = original.sense
    note = f"It was refitted on what the relaxation found: {restriction}."
    if found.status not in SOLVED and feasible and found.status != Status.UNBOUNDED:
        found, note = feasible, f"It is the relaxation's own point: {restriction}."
    nothing = Certificate("none", -sense * math.inf, math.inf, found.certificate.violation)
    if found.status == Status.INFEASIBLE or not restriction.is_met(found):
        message = (
            f"No feasible point has what the relaxation found: {restriction}. That does not show "
            "the original infeasible: solve it directly."
        )
        return Result(Status.FAILED, found.method, nothing, found.history, message)
    if found._values is None:
        message = f"{found.message} {note}"
        return replace(found, certificate=nothing, message=message, _inference=None)
    status = Status.BEST_FOUND if found.status in SOLVED else Status.LIMIT
    values, change = restriction.snapped(found)
    entries = np.concatenate([values[key] for key in original.layout.slots], axis=None)
    point = replace(found, _values=Values(original.layout.slots, entries))
    return Result(
        status,
        found.method,
        replace(nothing, kind="best point seen", violation=max(nothing.violation, change)),
        found.history,
        f"{found.message} {note}" if status == Status.LIMIT else note,
        restriction.objective_at(point),
        point._values,
        found._parameters,
    )


def with_bound(result: Result, bound: float, sense: float, tol: float) -> Result:
    """A result of the original, with a proved bound attached: `optimal` if it meets that."""
    certificate = result.certificate
    if result.status == Status.OPTIMAL or result.status not in (*SOLVED, Status.LIMIT):
        return result
    if result._objective is None or not math.isfinite(bound):
        return replace(result, message=f"{result.message} The relaxation proves no bound.")
    if sense * certificate.bound > sense * bound:
        return result
    gap = float(relative_gap(sense * (result.objective - bound), result.objective, 0.0))
    certificate = replace(certificate, bound=bound, gap=gap)
    status: Status = result.status
    message = result.message
    if result.status in SOLVED and gap <= tol and certificate.violation <= tol:
        status, message = Status.OPTIMAL, "The refit meets the relaxation's proved bound."
        certificate = Certificate("relaxation", bound, gap, certificate.violation)
    else:
        message += f" The relaxation proves a bound of {bound:.10g}, a relative gap of {gap:.1e}."
    return replace(result, status=status, certificate=certificate, message=message)
