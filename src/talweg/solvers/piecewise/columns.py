"""Solve a wide L1-penalised problem on a growing set of columns, with the others held at zero.

The duals of each small problem price every column. Once none outside the set is pulled harder than
its L1 weight, the small problem's solution is that of the whole.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from talweg.arrays import Array
from talweg.forms.piecewise import Piecewise
from talweg.functions.penalty import UNSCALED
from talweg.solvers.driver import Driver
from talweg.solvers.piecewise import stages
from talweg.solvers.piecewise.stages import Proposal

#: A round adds this many columns, or half as many as there are already.
_LEAST_GROWTH = 100
#: With fewer columns to leave out than this, or more that must stay, the rounds do not pay.
_LEAST_OPTIONAL, _MOST_REQUIRED = 2000, 500
#: A column pulled by this share of its weight joins too, as it is likely to be wanted next.
_NEARLY = 0.8


def applies(form: Piecewise) -> bool:
    """Margins alone do not qualify, because a few columns seldom meet them."""
    optional = int(np.count_nonzero(_optional(form)))
    required = form.rows.shape[1] - optional
    return optional >= _LEAST_OPTIONAL and required <= _MOST_REQUIRED and bool(form.weights.any())


def proposals(form: Piecewise, most_columns: int, driver: Driver) -> Iterator[Proposal]:
    """At least one. It gives up if a small problem has no solution, or if the set grows too big."""
    chosen, rough = ~_optional(form), True
    pulls = _pulls(form, np.sign(form.offset) * form.weights, chosen)
    while True:
        growth = max(_LEAST_GROWTH, int(chosen.sum()) // 2)
        strongest = np.argsort(-pulls)[:growth]
        chosen[strongest[: max(np.count_nonzero(pulls > _NEARLY), 1)]] = True
        index = np.flatnonzero(chosen)
        inner = driver.inner()
        for found in stages.proposals(_small_problem(form, index), inner, rough=rough):
            x = np.zeros(len(chosen))
            x[index] = found.x
            driver.record(form.objective(x, form.rows.apply(x) + form.offset))
            pulls = _pulls(form, found.duals, chosen)
            wanted = int(np.count_nonzero(pulls > 1))
            last = bool(driver.limit_reached()) or not found.converged
            last |= bool(wanted) and len(index) + min(wanted, growth) > most_columns
            if last or not (rough or wanted):
                yield found._replace(x=x)
            if last:
                return
            if rough or wanted:
                break
        else:
            return
        rough = rough and bool(wanted > growth / 4)


def _optional(form: Piecewise) -> Array:
    penalty = form.penalty
    return (penalty.l1 > 0) & (penalty.lower <= 0) & (penalty.upper >= 0)


def _pulls(form: Piecewise, duals: Array, chosen: Array) -> Array:
    """The pull on each column that is left out, as a share of its L1 weight."""
    pressure = form.penalty.pressure(form.rows.adjoint(duals)[None], UNSCALED)
    return np.divide(pressure, form.penalty.l1, out=np.full(len(chosen), -np.inf), where=~chosen)


def _small_problem(form: Piecewise, index: Array) -> Piecewise:
    peaks = tuple(peak._replace(level=int(index.searchsorted(peak.level))) for peak in form.peaks)
    rows, penalty = form.rows.take_columns(index), form.penalty.select(index)
    return replace(form, rows=rows, penalty=penalty, peaks=peaks)
