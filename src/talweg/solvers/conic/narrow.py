"""Forms that show up a conflict which is narrower than the libraries' tolerances."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.forms.conic import Cones, Conic
from talweg.forms.conic_certificate import Dual, Judge
from talweg.results.certificate import ROUNDING

#: Limits this many times further off than the worst violation have no part in it.
_FAR = 1e5


def magnified(judge: Judge, x: Array) -> tuple[Conic, Array, Array] | None:
    """The flat rows and bounds near `x`, with `x` as their origin; those rows' numbers and signs.

    The limits that remain are of the size of the violation, so scaling makes it an ordinary one.
    Moving the origin leaves a Farkas proof as it is. Each row is loosened by its rounding error,
    or redundant equalities would seem to conflict. None if every row holds to rounding.
    """
    form, zero, flat = judge.form, judge.form.cones.zero, judge.flat
    x = np.clip(x, form.lower, form.upper)
    slacks, terms = (form.offset - judge.matrix @ x)[:flat], judge.terms(x)[:flat]
    misses = np.append(abs(slacks[:zero]), -slacks[zero:]) / (terms + 5e-324)
    if not (worst := misses.max(initial=0.0)) > ROUNDING:
        return None
    # A coordinate near zero may move as far as the rows that it enters would notice.
    entries, sizes = judge.entries.where(judge.entries.rows < flat), abs(x)
    np.maximum.at(sizes, entries.columns, terms[entries.rows] / abs(entries.values))
    reach = _FAR * worst * sizes
    rows = ((np.arange(flat) < zero) | (slacks <= (judge.sizes @ reach)[:flat])).nonzero()[0]
    signs, rows = np.repeat([-1.0, 1.0], [zero, len(rows)]), np.append(rows[:zero], rows)
    lower, upper = form.lower - x, form.upper - x
    near = replace(
        without_objective(form),
        matrix=sp.csc_array(sp.diags_array(signs) @ form.matrix[rows]),
        offset=signs * slacks[rows] + ROUNDING / 2 * terms[rows],
        cones=Cones(0, len(rows)),
        lower=np.where(-lower <= reach, lower, -np.inf),
        upper=np.where(upper <= reach, upper, np.inf),
        stated=form.stated[rows],
    )
    return near, rows, signs


def elastic(form: Conic, stretches: Array) -> Conic:
    """Minimise a new first coordinate, at least -1, that loosens each row by its stretch.

    This has an interior even if `form` has none, so Newton's method can finish it. If its optimum
    is positive, its duals refute `form`.
    """
    return replace(
        form,
        quadratic=None,
        linear=np.append(1.0, np.zeros(len(form.linear))),
        constant=0.0,
        matrix=sp.hstack([sp.csc_array(-stretches[:, None]), form.matrix], format="csc"),
        lower=np.append(-1.0, form.lower),
        upper=np.append(np.inf, form.upper),
        unknowns=form.unknowns + 1,
        complete=lambda x: np.append(x[0], form.complete(x[1:])),
    )


def reweighted(form: Conic, proof: Dual) -> tuple[Conic, Array]:
    """Factors on the members of a linear `proof` that leave it one; and those members' rows.

    At a vertex of this form the members that are left are a minimal conflict (Gleeson and Ryan).
    """
    rows, pressed = proof.duals.nonzero()[0], proof.prices.nonzero()[0]
    weights, prices = proof.duals[rows], proof.prices[pressed]
    corner = np.where(prices > 0, form.lower[pressed], form.upper[pressed])
    bounds = sp.csc_array(
        (-prices, (pressed, np.arange(len(prices)))), (len(form.lower), len(prices))
    )
    balance = sp.hstack([form.matrix[rows].T @ sp.diags_array(weights), bounds])
    margins = np.append(-weights * form.offset[rows], prices * corner)
    offset, count = np.append(np.zeros(len(form.lower)), margins.sum()), len(margins)
    matrix = sp.vstack([balance, sp.csr_array(margins[None])], format="csc")
    box, stated = (np.zeros(count), np.full(count, np.inf)), np.ones(len(offset), bool)
    cones = Cones(len(offset))
    return Conic(
        None, np.ones(count), 0.0, matrix, offset, cones, *box, count, stated, np.copy
    ), rows


def without_objective(form: Conic) -> Conic:
    return replace(form, quadratic=None, linear=np.zeros(len(form.linear)), constant=0.0)
