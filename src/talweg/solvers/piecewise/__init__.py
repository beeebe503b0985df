"""The engine for piecewise-linear losses: it proposes points, and the form's certificate judges."""

from collections.abc import Iterator

import numpy as np

from talweg.forms.piecewise import Answer, Piecewise
from talweg.solvers.driver import Driver
from talweg.solvers.piecewise import columns, coordinate, screening, stages
from talweg.solvers.piecewise.balance import balanced
from talweg.solvers.piecewise.stages import Proposal
from talweg.solvers.piecewise.standard import is_dense

#: The longest side of Newton's equations, for dense and for sparse data.
_DENSE_SIDE, _SPARSE_SIDE = 12_000, 5_000
#: Sparse rows with fewer entries than this usually have a sparse factor, which is far cheaper.
_THIN_ROWS = 4
#: Coordinate ascent is tried first if the interior point would cost more passes than this.
_FEW_PASSES, _MOST_PASSES = 200, 20_000
#: An exact finish with a larger error than this has probably guessed a row wrongly.
_EXACT = 1e-11
#: A converged answer has a gap this large only if its duals had to be scaled away.
_UNBALANCED = 0.5


def obstacle(form: Piecewise) -> str:
    """Why this engine would be slow, or an empty string."""
    if _can_factor(form) or _should_sweep(form) or _should_grow(form):
        return ""
    count, width = form.rows.shape
    return f"the {count:,} x {width:,} matrix of rows is too large or too sparse for a dense factor"


def solve(form: Piecewise, driver: Driver) -> Answer:
    """The best answer found. It is not certified if the problem is infeasible or unbounded."""
    answers = []
    for proposal in _proposals(form, driver):
        answer = form.certify(proposal.x, proposal.duals)
        if proposal.converged and answer.gap > _UNBALANCED:
            answer = form.certify(proposal.x, balanced(form, proposal.duals))
        if answer.error <= (
            min(_EXACT + answer.blur, driver.tol) if proposal.exact else driver.tol
        ):
            return answer
        answers.append(answer)
    return min(answers, key=lambda answer: (answer.error > driver.tol) * answer.error)


def _proposals(form: Piecewise, driver: Driver) -> Iterator[Proposal]:
    can_factor = _can_factor(form)
    if _should_sweep(form):
        passes = _passes_to_factor(form) if can_factor else _MOST_PASSES
        yield from coordinate.proposals(form, passes, driver)
    elif _should_grow(form):
        most = form.rows.shape[1] // 3 if can_factor else _SPARSE_SIDE
        yield from columns.proposals(form, most, driver)
    elif screening.pays(form, driver):
        yield from screening.proposals(form, driver)
    if can_factor and not (driver.history and driver.limit_reached()):
        yield from stages.proposals(form, driver)


def _can_factor(form: Piecewise) -> bool:
    count, width = form.rows.shape
    free = int(np.count_nonzero(form.free))
    if is_dense(form):
        # Free columns that the losses leave dependent are dropped, unless a constraint has them.
        return max(min(count, width), free if form.stated.any() else 0) <= _DENSE_SIDE
    side = max(min(count, width), free)
    return side <= (300 if _is_thin(form) else _SPARSE_SIDE)


def _is_thin(form: Piecewise) -> bool:
    return form.rows.stored_size() < _THIN_ROWS * form.rows.shape[0]


def _should_grow(form: Piecewise) -> bool:
    return not _is_thin(form) and columns.applies(form)


def _should_sweep(form: Piecewise) -> bool:
    return not is_dense(form) and _passes_to_factor(form) > _FEW_PASSES and coordinate.applies(form)


def _passes_to_factor(form: Piecewise) -> float:
    """The interior point's work, in passes over sparse data: BLAS is some 30 times as fast."""
    side, stored = min(form.rows.shape), max(form.rows.stored_size(), 1)
    return 20 * (stored / max(form.rows.shape) / 4 + side**3 / 90 / stored)
