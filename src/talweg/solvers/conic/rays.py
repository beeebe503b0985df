"""Look for a direction along which the objective falls for ever."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.forms.cones import triangle
from talweg.forms.conic import Cones, Conic
from talweg.forms.conic_certificate import BALANCED, Judge
from talweg.solvers.conic.attempts import Budget, attempts
from talweg.solvers.conic.narrow import without_objective
from talweg.solvers.conic.polish import polish
from talweg.solvers.conic.presolve import Presolved
from talweg.solvers.conic.program import Claim, flush


def find_ray(judge: Judge, budget: Budget) -> Array | None:
    """A checked ray, on all coordinates."""
    falling = _falling(judge.form, judge.form.linear, [])
    cones, forms = falling.cones, [falling]
    if (cones.exponential or cones.power) and (cones.second_order or cones.semidefinite):
        forms.insert(0, _flattened(falling, symmetric=False))
    if judge.curved.size:
        forms.insert(0, _flattened(falling))
    for form in forms:
        for direction in candidates(form, budget):
            if judge.is_ray(direction):
                return direction
    return None


def can_vanish(judge: Judge, signs: Array, budget: Budget, pinned: Array | None) -> bool:
    """Whether one of the curved rows, times its sign, can fall for ever at no cost.

    That would leave its cone slack at a minimiser, so if the cone has a price there is none.
    The `pinned` rows are known not to move along such a ray, which makes the search far smaller.
    """
    form = judge.form
    if budget.exhausted():
        return False
    slope = -(judge.transpose @ np.concatenate((np.zeros(judge.flat), signs)))
    search = _flattened(_falling(form, slope, [sp.csc_array(form.linear[None])]), pinned=pinned)
    checker = Judge(replace(form, linear=slope))
    return any(
        checker.is_ray(direction)
        and form.linear @ direction <= BALANCED * (abs(form.linear) @ abs(direction))
        for direction in candidates(search, budget)
    )


def _falling(form: Conic, slope: Array, level: list[Any]) -> Conic:
    """The feasible directions with slope @ d == -1 that the quadratic and `level` do not see."""
    directions = recession(form, [sp.csc_array(slope[None]), *level])
    directions.offset[0] = -1.0
    return directions


def recession(form: Conic, level: Sequence[Any] = ()) -> Conic:
    """The feasible directions that `level`, whose rows come first, and the quadratic do not see."""
    blocks = [*level, form.quadratic, form.matrix]
    matrix = sp.vstack([block for block in blocks if block is not None], format="csc")
    offset = np.zeros(matrix.shape[0])
    return replace(
        without_objective(form),
        matrix=matrix,
        offset=offset,
        cones=form.cones._replace(zero=form.cones.zero + len(offset) - len(form.offset)),
        lower=np.where(np.isfinite(form.lower), 0.0, -np.inf),
        upper=np.where(np.isfinite(form.upper), 0.0, np.inf),
        stated=np.zeros(len(offset), bool),
    )


def _flattened(form: Conic, *, symmetric: bool = True, pinned: Array | None = None) -> Conic:
    """Put an orthant inside each curved cone in its place: simplex rays are exact.

    Without `symmetric`, the second-order and semidefinite cones stay as they are. `pinned`
    marks, among the last rows, some that are to be zero.
    """
    cones = form.cones
    # A row is to be zero, or to have a sign, or (2) to stay in its cone.
    round_ = [np.arange(length) == 0 for length in cones.second_order]
    square = [triangle(side)[2] == 1 for side in cones.semidefinite]
    if not symmetric:
        round_, square = ([np.full(len(part), 2) for part in parts] for parts in (round_, square))
    triples = [np.tile([-1, 0, 1], cones.exponential), np.tile([1, 1, 0], len(cones.power))]
    flat = [np.zeros(cones.zero), np.ones(cones.nonnegative)]
    signs = np.concatenate([*flat, *round_, *triples, *square])
    if pinned is not None:
        signs[len(signs) - len(pinned) :][pinned] = 0
    order = abs(signs).argsort(kind="stable")
    matrix = (sp.diags_array(np.where(signs < 0, -1.0, 1.0)) @ form.matrix).tocsc()[order]
    kept = Cones(int((signs == 0).sum()), int((abs(signs) == 1).sum()))
    if not symmetric:
        kept = kept._replace(second_order=cones.second_order, semidefinite=cones.semidefinite)
    return replace(form, matrix=matrix, offset=form.offset[order], cones=kept)


def candidates(form: Conic, budget: Budget) -> Iterator[Array]:
    """Solutions of `form`, cleaned in several ways, for the caller to check."""
    presolved = Presolved(Judge(form))
    for attempt in (
        () if len(presolved.crossed) else islice(attempts(presolved, budget, ray=True), 3)
    ):
        claim, x, duals = attempt.proposal.claim, attempt.proposal.x, attempt.proposal.duals
        if claim is Claim.INFEASIBLE:
            return
        if x is None or duals is None:
            continue
        program = attempt.program
        for share in (1e-13, 1e-7):
            yield attempt.point(program.clip(flush(x, share)))
        if polished := polish(program, x, duals, 1e-9, budget.out_of_time):
            yield attempt.point(program.clip(flush(polished.x, 1e-13)))
