"""Look for a direction along which the objective falls for ever."""

from collections.abc import Iterator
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
from talweg.solvers.conic.polish import polish
from talweg.solvers.conic.presolve import Presolved
from talweg.solvers.conic.program import Claim, flush


def find_ray(judge: Judge, budget: Budget) -> Array | None:
    """A checked ray, on all coordinates."""
    recession = _recession(judge.form, judge.form.linear, [])
    forms = [_flattened(recession), recession] if judge.curved.size else [recession]
    for form in forms:
        for direction in _solutions(form, budget):
            if judge.is_ray(direction):
                return direction
    return None


def can_vanish(judge: Judge, exponents: Array, budget: Budget) -> bool:
    """Whether one of these rows of exponential cones can fall for ever, at no cost.

    That would leave its cone slack at a minimiser, so if the cone has a price there is none.
    """
    form = judge.form
    chosen = np.bincount(exponents, minlength=len(form.offset))
    slope = -(judge.transpose @ chosen)
    search = _flattened(_recession(form, slope, [sp.csc_array(form.linear[None])]))
    checker = Judge(replace(form, linear=slope))
    return any(
        checker.is_ray(direction)
        and form.linear @ direction <= BALANCED * (abs(form.linear) @ abs(direction))
        for direction in _solutions(search, budget)
    )


def _recession(form: Conic, slope: Array, level: list[Any]) -> Conic:
    """The feasible directions with slope @ d == -1 that the quadratic and `level` do not see."""
    width = len(form.linear)
    blocks = [sp.csc_array(slope[None]), *level, form.quadratic, form.matrix]
    matrix = sp.vstack([block for block in blocks if block is not None], format="csc")
    offset = np.zeros(matrix.shape[0])
    offset[0] = -1.0
    return replace(
        form,
        quadratic=None,
        linear=np.zeros(width),
        matrix=matrix,
        offset=offset,
        cones=form.cones._replace(zero=form.cones.zero + len(offset) - len(form.offset)),
        lower=np.where(np.isfinite(form.lower), 0.0, -np.inf),
        upper=np.where(np.isfinite(form.upper), 0.0, np.inf),
        stated=np.zeros(len(offset), bool),
    )


def _flattened(form: Conic) -> Conic:
    """Put an orthant inside each curved cone in its place: simplex rays are exact."""
    cones = form.cones
    parts = [np.zeros(cones.zero), np.ones(cones.nonnegative)]
    parts += [np.arange(length) == 0 for length in cones.second_order]
    parts += [np.tile([-1, 0, 1], cones.exponential), np.tile([1, 1, 0], len(cones.power))]
    parts += [triangle(side)[2] == 1 for side in cones.semidefinite]
    signs = np.concatenate(parts)
    order, zero = (signs != 0).argsort(kind="stable"), int((signs == 0).sum())
    matrix = (sp.diags_array(np.where(signs < 0, -1.0, 1.0)) @ form.matrix).tocsc()[order]
    flat = Cones(zero, len(signs) - zero)
    return replace(form, matrix=matrix, offset=form.offset[order], cones=flat)


def _solutions(form: Conic, budget: Budget) -> Iterator[Array]:
    presolved = Presolved(Judge(form))
    for attempt in () if len(presolved.crossed) else islice(attempts(presolved, budget), 3):
        claim, x, duals = attempt.proposal.claim, attempt.proposal.x, attempt.proposal.duals
        if claim is Claim.INFEASIBLE:
            return
        if x is None or duals is None:
            continue
        program = attempt.program
        for share in (1e-13, 1e-7):
            yield attempt.point(program.clip(flush(x, share)))
        if polished := polish(program, x, duals, 1e-9, budget.driver.out_of_time):
            yield attempt.point(program.clip(flush(polished.x, 1e-13)))
