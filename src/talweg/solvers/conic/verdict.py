"""From the libraries' proposals to a status that has been proved."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from talweg.arrays import Array
from talweg.forms.conic import Conic, ConicAnswer
from talweg.forms.conic_certificate import SUSPECT, Judge
from talweg.interrupts import Overdue
from talweg.results.certificate import Status
from talweg.solvers.conic.attempts import Attempt, Budget, attempts
from talweg.solvers.conic.conflict import Refutation, contradiction, minimise, refute, refute_near
from talweg.solvers.conic.evidence import TIGHT, Evidence
from talweg.solvers.conic.narrow import without_objective
from talweg.solvers.conic.presolve import Presolved
from talweg.solvers.conic.program import Claim
from talweg.solvers.conic.rays import can_vanish, find_ray
from talweg.solvers.driver import Driver

#: The violation that is left by a library where there may be no polish.
_UNPOLISHED = 1e-7
#: How many more proposals a tighter point is worth.
_MORE_ATTEMPTS = 3
UNBOUNDED_MESSAGE = (
    "The objective improves without limit along result.direction(variable). "
    "A constraint or a bound is probably missing, or a sign is wrong."
)


def verdict(form: Conic, budget: Budget) -> ConicAnswer:
    """Try libraries, accuracies and units until a certificate holds or nothing is left to try."""
    with np.errstate(all="ignore"):  # Infinities and NaNs fail the certificate by themselves.
        judge = Judge(form)
        presolved = Presolved(judge)
        if len(presolved.crossed) and (found := contradiction(judge, presolved)):
            return _infeasible(form, found, budget)

        evidence = Evidence(judge, budget)
        try:
            return _pursued(presolved, evidence)
        except Overdue:
            budget.overdue = True
            return _best(evidence, budget)


def _pursued(presolved: Presolved, evidence: Evidence) -> ConicAnswer:
    judge, budget = evidence.judge, evidence.budget
    form, driver = judge.form, budget.driver
    doubted = fading = False
    inside: Evidence | None = None
    proposals = attempts(presolved, budget, own=True)
    for count, attempt in enumerate(proposals):
        if hopeful := attempt.proposal.claim in (Claim.SOLVED, Claim.UNFINISHED):
            evidence.weigh(attempt)
            if (falling := _fading(attempt, evidence)) is not None:
                fading = fading or can_vanish(judge, falling, budget, _pinned(attempt, evidence))
                evidence.receding |= fading
        driver.record(evidence.primal.objective if evidence.primal else math.nan, evidence.gap)
        if evidence.proved and (found := _hidden_conflict(evidence)):
            return _infeasible(form, found, budget)
        if evidence.proved and not evidence.receding and _is_loose(evidence):
            return _tightened(evidence, proposals)._replace(fading=fading)
        if evidence.proved or (evidence.receding and evidence.feasible):
            break
        # Whatever the library said, a point or bound that stays missing may not exist.
        complete = evidence.feasible and math.isfinite(evidence.gap) and not _is_loose(evidence)
        if not (doubted or complete) and (count or not hopeful):
            doubted = True
            if answer := _without_optimum(evidence, budget):
                return answer
            if judge.curved.size and math.isfinite(evidence.gap) and not evidence.feasible:
                inside = _feasible_point(evidence, budget)
        if inside is not None and inside.primal is not None and inside.feasible:
            evidence.draw_towards(inside.primal.x)
            if evidence.proved and not _is_loose(evidence):
                break
    if not evidence.proved and (found := _overlooked_conflict(evidence)):
        return _infeasible(form, found, budget)
    if doubted and not (evidence.feasible or budget.exhausted()):
        evidence.excuse_rounding()
    return _best(evidence, budget)._replace(fading=fading)


def conflict_near(form: Conic, x: Array, driver: Driver) -> ConicAnswer | None:
    """`infeasible`, if the linear rows that the user's point `x` all but satisfies conflict."""
    with np.errstate(all="ignore"):
        budget = Budget(driver)
        found = refute_near(Judge(form), form.complete(x), budget)
        return _infeasible(form, found, budget) if found else None


def _hidden_conflict(evidence: Evidence) -> Refutation | None:
    primal = evidence.primal
    if primal is None or primal.violation <= SUSPECT or not math.isfinite(primal.violation):
        return None
    return refute_near(evidence.judge, primal.x, evidence.budget)


def _overlooked_conflict(evidence: Evidence) -> Refutation | None:
    """A point that has run far off meets conflicting rows to within their rounding."""
    form, budget = evidence.judge.form, evidence.budget
    if not form.stated.any() or budget.exhausted():
        return None
    return _hidden_conflict(evidence) or (refute(form, budget) if evidence.feasible else None)


def _is_loose(evidence: Evidence) -> bool:
    """Whether the point misses a row by more than a finished solve would."""
    judge, primal = evidence.judge, evidence.primal
    if primal is None or (judge.curved.matrices and primal.violation <= _UNPOLISHED):
        return False
    return primal.violation > TIGHT


def _tightened(loose: Evidence, proposals: Iterator[Attempt]) -> ConicAnswer:
    """A share `tol` of terms that cancel can be a large miss, so look for a better verdict."""
    judge, budget = loose.judge, loose.budget
    if found := refute(judge.form, budget):
        return _infeasible(judge.form, found, budget)
    tight = Evidence(judge, budget, leeway=TIGHT)
    for attempt in islice(proposals, _MORE_ATTEMPTS):
        if attempt.proposal.claim in (Claim.SOLVED, Claim.UNFINISHED):
            tight.weigh(attempt)
        if tight.proved:
            return _best(tight, budget)
    if limit := budget.exhausted():
        cause = f"Stopped at {limit}, before the point's violation could be mended."
        return _best(loose, budget)._replace(status=Status.LIMIT, message=cause)
    if not tight.feasible or tight.primal is None or loose.dual is None:
        return _best(loose, budget)
    # If the two disagree, the violation may be what bought the lower objective.
    agree = judge.gap(tight.primal, loose.dual, loose.tol) <= loose.tol
    return _best(loose if agree else tight, budget)


def _fading(attempt: Attempt, evidence: Evidence) -> Array | None:
    """Find terms like exp(-u) and u**-2 that have a price, though their value is near 0.

    Gives the sign of each curved row whose fall would shrink such a term further.
    """
    program, x, duals = attempt.program, attempt.proposal.x, attempt.proposal.duals
    exponential, power = program.curved.exponential, program.curved.power
    if x is None or duals is None or not len(exponential) + len(power):
        return None
    priced = duals[program.flat :] > 1e-6 * abs(duals).max(initial=1.0)
    if evidence.proved and evidence.dual is not None:
        # Balanced duals rule out a free fall of any exponent on which they put a real price.
        u, _, w = program.curved.triples(evidence.dual.duals[evidence.judge.flat :], exponential)
        priced[exponential + 2] &= -u < 1e-9 * w
    best, signs = evidence.primal, np.zeros(program.curved.size)
    # The polish may have run much further than the library did.
    for point in [x] if best is None else [x, best.x / attempt.units.columns]:
        slacks = (program.high - program.matrix @ point)[program.flat :]
        _, one, value = program.curved.triples(slacks, exponential)
        signs[exponential[priced[exponential + 2] & (value < 1e-6 * one)]] = 1.0
        value, base, one = program.curved.triples(slacks, power)
        signs[power[priced[power] & (value < 1e-6 * base) & (value < 1e-3 * one)] + 1] = -1.0
    return signs if signs.any() else None


def _pinned(attempt: Attempt, evidence: Evidence) -> Array | None:
    """Rows on which balanced duals put a real price: no ray that costs nothing can move them."""
    if not evidence.proved or evidence.dual is None:
        return None
    judge, duals = evidence.judge, abs(evidence.dual.duals)
    # A price is real if it is a fair share of the terms of some entry of the gradient.
    rows, columns, values, _ = judge.entries
    terms = abs(judge.form.linear) + judge.transposed_sizes @ duals
    loads, costs = duals[rows] * abs(values), terms[columns]
    largest = (terms * attempt.units.columns).max(initial=0.0)
    real = (loads > 1e-6 * costs) & (loads * attempt.units.columns[columns] > 1e-9 * largest)
    return np.bincount(rows[real], minlength=len(duals)) > 0


def _without_optimum(evidence: Evidence, budget: Budget) -> ConicAnswer | None:
    """`infeasible` or `unbounded`, if either can be proved."""
    judge, form = evidence.judge, evidence.judge.form
    if (not evidence.feasible or _is_loose(evidence)) and (found := refute(form, budget)):
        return _infeasible(form, found, budget)
    if evidence.gap < 1e-2:  # A bound far from any point may be only the rounding in huge duals.
        return None
    if (ray := find_ray(judge, budget)) is None:
        return None
    start = evidence if evidence.feasible else _feasible_point(evidence, budget)
    if start.primal is None or not start.feasible:
        return None
    if found := _overlooked_conflict(evidence):
        return _infeasible(form, found, budget)
    direction = ray[: form.unknowns]
    return ConicAnswer(
        *(Status.UNBOUNDED, -math.inf, -math.inf, math.inf, start.primal.violation),
        x=start.primal.x[: form.unknowns],
        direction=direction / (abs(direction).max(initial=0.0) or 1.0) + 0.0,
        backend=start.backend,
        message=UNBOUNDED_MESSAGE,
    )


def _feasible_point(evidence: Evidence, budget: Budget) -> Evidence:
    judge = Judge(without_objective(evidence.judge.form))
    found = Evidence(judge, budget)
    for attempt in attempts(Presolved(judge), budget):
        found.weigh(attempt)
        if found.feasible:
            break
    return found


def _infeasible(form: Conic, found: Refutation, budget: Budget) -> ConicAnswer:
    (_, duals, prices, _), backend, minimal = minimise(form, found, budget)
    prices = prices[: form.unknowns]
    largest = abs(np.concatenate((duals[form.stated], prices))).max(initial=0.0) or 1.0
    message = "No point satisfies the constraints in `result.conflict`."
    return ConicAnswer(
        *(Status.INFEASIBLE, None, math.inf, math.inf),
        duals=duals / largest,
        prices=prices / largest,
        backend=backend,
        message=message + " Some of them may not be needed." * (not minimal),
    )


def _best(evidence: Evidence, budget: Budget) -> ConicAnswer:
    primal, dual, count = evidence.primal, evidence.dual, evidence.judge.form.unknowns
    bound, gap = -math.inf if dual is None else dual.bound, evidence.gap
    status, message = Status.OPTIMAL, ""
    if evidence.receding:
        # Rounding in the duals is charged at the size of the point, which here has no limit.
        status, bound, gap = Status.LIMIT, -math.inf, math.inf
        message = "The objective keeps improving as the point recedes; it may have no optimum."
    elif not evidence.proved:
        limit, tried = budget.exhausted(), "; ".join(dict.fromkeys(budget.log))
        status = (
            Status.LIMIT if limit or evidence.feasible or gap <= evidence.tol else Status.FAILED
        )
        missing = "bound within the tolerance" if evidence.feasible else "feasible point"
        message = f"Stopped at {limit}." if limit else f"No {missing} could be verified ({tried})."
    if primal is None or status is Status.FAILED:
        return ConicAnswer(status, None, bound, math.inf, math.inf, message=message)
    return ConicAnswer(
        *(status, primal.objective, min(bound, primal.objective), gap, primal.violation),
        x=primal.x[:count],
        duals=None if dual is None else dual.duals,
        prices=None if dual is None else dual.prices[:count],
        backend=evidence.backend,
        message=message,
    )
