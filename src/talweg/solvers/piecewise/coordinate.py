"""Dual coordinate ascent on a piecewise-linear loss."""

from collections.abc import Iterator

import numpy as np

from talweg.forms.piecewise import Piecewise
from talweg.solvers.driver import Driver
from talweg.solvers.dual_ascent import Ascent, Costs
from talweg.solvers.piecewise.balance import balanced
from talweg.solvers.piecewise.stages import Proposal

_MOST_FREE = 20


def applies(form: Piecewise) -> bool:
    """Whether every coordinate has just a ridge, apart from a few that are free."""
    penalty = form.penalty
    plain = not (form.peaks or penalty.bounded or penalty.l1.any())
    return plain and penalty.ridged and int(form.free.sum()) <= _MOST_FREE


def proposals(form: Piecewise, most_passes: float, driver: Driver) -> Iterator[Proposal]:
    """Each answer that seems to meet the tolerance, and the last one whatever its gap."""
    count, free = form.rows.shape[0], np.flatnonzero(form.free)
    everything = np.arange(count), np.ones(count)
    squares = (form.rows.take_columns(free).dense_rows(*everything) ** 2).sum(axis=0)
    costs = Costs(form.offset, form.low, form.high, constant=form.constant)
    ascent = Ascent(form.rows.sparse_rows(*everything), costs, form.penalty, free, squares)
    for x, duals in ascent.proposals(most_passes, driver):
        yield Proposal(x, balanced(form, duals))
