"""Prove a form infeasible, and reduce the proof to a minimal set of the user's constraints."""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.forms.conic import Cones, Conic
from talweg.forms.conic_certificate import SUSPECT, Dual, Judge
from talweg.solvers.conic.attempts import Attempt, Budget, attempts
from talweg.solvers.conic.backends import BRIEF
from talweg.solvers.conic.evidence import Evidence
from talweg.solvers.conic.narrow import elastic, magnified, reweighted, without_objective
from talweg.solvers.conic.presolve import Presolved
from talweg.solvers.conic.program import Claim, flush
from talweg.solvers.conic.repair import admissible

#: With no time limit, the reduction gives up once its programs have had this many nonzeros in all.
#: Work is counted rather than timed, so that every run gives the same conflict.
_PATIENCE = 10_000_000


class Refutation(NamedTuple):
    proof: Dual
    backend: str
    #: Whether no member can be dropped.
    minimal: bool


def contradiction(judge: Judge, presolved: Presolved) -> Refutation | None:
    """A conflict between two limits on one quantity, or in a row with no entries."""
    form = judge.form
    for j in (form.lower > form.upper).nonzero()[0][:1]:
        # Both bounds take part, but a coordinate has only one price to show it.
        prices = np.zeros(len(form.lower))
        prices[j] = 1.0
        margin = float(form.lower[j] - form.upper[j])
        return Refutation(Dual(margin, np.zeros(len(form.offset)), prices), "presolve", True)
    for duals in presolved.contradictions():
        if proof := judge.refutation(duals):
            return Refutation(proof, "presolve", bool(form.stated[duals != 0].all()))
    return None


def refute(form: Conic, budget: Budget) -> Refutation | None:
    """A checked proof that no point is feasible, if one can be found."""
    flat = form.cones.zero + form.cones.nonnegative
    rows = np.ones(len(form.offset), bool)
    if flat < len(rows) and (found := _refute_part(form, np.arange(len(rows)) < flat, budget)[0]):
        return found  # The simplex method's proofs are the smaller and the more exact.
    return _refute_part(form, rows, budget)[0]


def _refute_part(form: Conic, kept: Array, budget: Budget) -> tuple[Refutation | None, bool]:
    """Refute the kept rows, which include all the curved cones or none.

    Failing that, say whether a library found them feasible.
    """
    zero, flat = form.cones.zero, form.cones.zero + form.cones.nonnegative
    cones = form.cones if kept[flat:].any() else Cones()
    part = replace(
        without_objective(form),
        matrix=form.matrix[kept.nonzero()[0]],
        offset=form.offset[kept],
        stated=form.stated[kept],
        cones=cones._replace(zero=int(kept[:zero].sum()), nonnegative=int(kept[zero:flat].sum())),
    )
    judge = Judge(part)
    found, x = _search(judge, budget)
    if found is None and judge.curved.size:
        found = _refute_stretched(judge, x, budget)
    elif found is None and x is not None:
        found = refute_near(judge, x, budget)
    if found is None:
        return None, x is not None
    duals = np.zeros(len(kept))
    duals[kept] = found.proof.duals
    return found._replace(proof=found.proof._replace(duals=duals)), False


def _search(judge: Judge, budget: Budget) -> tuple[Refutation | None, Array | None]:
    """A proof, or else a point that a library takes for feasible, or neither."""
    presolved = Presolved(judge)
    if found := contradiction(judge, presolved):
        return found, None
    for attempt in attempts(presolved, budget):
        if attempt.proposal.claim is Claim.SOLVED and attempt.proposal.x is not None:
            return None, attempt.point(attempt.proposal.x)
        if found := _checked(judge, attempt, budget):
            break
    return found, None


def refute_near(judge: Judge, x: Array, budget: Budget) -> Refutation | None:
    """A conflict among the flat rows that `x` all but satisfies, however narrow it is."""
    for _ in range(3):
        if (view := magnified(judge, x)) is None:
            break
        near, rows, signs = view
        found, step = _search(Judge(near), budget)
        if found:
            duals = np.bincount(rows, signs * found.proof.duals, len(judge.form.offset))
            proof = judge.refutation(duals, x)
            return found._replace(proof=proof) if proof else None
        if step is None:
            break
        x = np.clip(x, judge.form.lower, judge.form.upper) + step
    return None


def _refute_stretched(judge: Judge, x: Array | None, budget: Budget) -> Refutation | None:
    """A narrow conflict through curved cones, from the least stretch that makes the rows hold."""
    form = judge.form
    if budget.exhausted() or (x is not None and judge.primal(x).violation <= SUSPECT):
        return None
    sizes = abs(form.offset) if x is None else judge.terms(x)
    stretches = np.where(sizes > 0, sizes, sizes.max(initial=0.0)) * form.stated
    stretches[: form.cones.zero] = 0.0
    stretched = Judge(elastic(form, stretches))
    evidence = Evidence(stretched, budget)
    for attempt in islice(attempts(Presolved(stretched), budget), 2):
        evidence.weigh(attempt)
        if evidence.dual is not None and (proof := judge.refutation(evidence.dual.duals)):
            return Refutation(proof, attempt.backend, False)
        if evidence.proved:
            break
    return None


def _checked(judge: Judge, attempt: Attempt, budget: Budget) -> Refutation | None:
    program, ray = attempt.program, attempt.proposal.duals
    if ray is None or not ray.any():
        return None
    ray, origin = ray / abs(ray).max(), np.zeros(program.width)
    for share, mend in ((1e-12, False), (1e-7, True), (1e-12, True), (0.0, True)):
        duals = admissible(program, flush(ray, share))
        if mend:
            # The repair leaves to the box what presses on a bound that the point is at.
            gradient = program.gradient(origin, duals)
            corner = np.where(gradient > 0, program.lower, program.upper)
            corner[np.isinf(corner)] = 0.0
            duals = budget.repaired(program, corner, duals)[1]
        if proof := judge.refutation(attempt.duals(origin, duals)):
            # A simplex ray writes one limit in terms of independent others, so it needs them all.
            plain = bool(judge.form.stated[proof.duals != 0].all())
            return Refutation(proof, attempt.backend, attempt.proposal.vertex and plain)
    return None


def _at_vertex(form: Conic, found: Refutation, budget: Budget) -> Refutation:
    """An interior point's proof uses every member that it can; simplex drops the spare ones."""
    if found.minimal or found.proof.duals[form.cones.zero + form.cones.nonnegative :].any():
        return found
    judge = Judge(form)
    search, rows = reweighted(form, found.proof)
    factors = Evidence(Judge(search), budget)
    for attempt in islice(attempts(Presolved(factors.judge), budget), 2):
        factors.weigh(attempt)
        if factors.primal is not None:
            duals = found.proof.duals.copy()
            duals[rows] *= factors.primal.x[: len(rows)]
            if proof := judge.refutation(duals):
                plain = bool(form.stated[duals != 0].all())
                return Refutation(proof, found.backend, attempt.proposal.vertex and plain)
    return found


def minimise(form: Conic, found: Refutation, budget: Budget) -> Refutation:
    """Drop members while the rest stay infeasible: the lightest first, and many at a time."""
    height, width = len(form.offset), len(form.lower)
    own = np.arange(width) < form.unknowns
    optional = np.concatenate((form.stated, own, own))
    needed, undecided = np.zeros((2, len(optional)), bool)
    spent, batch = 0, len(optional)
    found = _at_vertex(form, found, budget)
    while not found.minimal:
        duals, prices = found.proof.duals, found.proof.prices
        weights = np.concatenate((abs(duals), np.maximum(prices, 0), np.maximum(-prices, 0)))
        members = optional & (weights > 0)
        doubtful = (members & ~needed).nonzero()[0]
        if not len(doubtful):
            return found._replace(minimal=not (members & undecided).any())
        if budget.exhausted() or (budget.driver.time_limit is None and spent > _PATIENCE):
            break
        batch = max(min(batch, len(doubtful) // 2), 1)
        dropped = doubtful[weights[doubtful].argsort()[:batch]]
        kept = members | ~optional
        kept[dropped] = False
        lower = np.where(kept[height : height + width], form.lower, -np.inf)
        upper = np.where(kept[height + width :], form.upper, np.inf)
        rest = replace(form, lower=lower, upper=upper)
        spent += BRIEF + form.matrix.nnz * np.count_nonzero(kept[:height]) // max(height, 1)
        smaller, feasible = _refute_part(rest, kept[:height], budget)
        if smaller:
            found, batch = smaller, 2 * batch
        elif batch > 1:
            batch //= 2
        else:
            needed[dropped], undecided[dropped] = True, not feasible
    return found
