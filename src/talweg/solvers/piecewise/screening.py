"""Solve a tall problem through a few small ones, on the rows that are near their kinks.

At any point, a row's cost is the line that it lies on there, plus a correction that stays zero
until the row crosses its kink. The lines add up to one linear term. Of the corrections, a round
keeps those of the nearest rows, and a weighted sample of the rest, which gives the small problem
the curvature of the whole. Its solution is the next point. Once no row that was left out or
reweighted has crossed, that is the solution of the whole problem.

A constraint cannot be sampled: each round adds the most violated ones, and they stay.
"""

from collections.abc import Iterator

import numpy as np

from talweg.arrays import Array
from talweg.forms.piecewise import Piecewise
from talweg.functions.penalty import Penalty
from talweg.solvers.driver import Driver
from talweg.solvers.piecewise import stages
from talweg.solvers.piecewise.stages import Proposal

_MOST_ROUNDS = 12


def pays(form: Piecewise, driver: Driver) -> bool:
    # A round that is not the last gives no useful bound, so there must be room for them all.
    unhurried = driver.max_iter is None or driver.max_iter > _MOST_ROUNDS
    soft = int(np.count_nonzero(~form.hard))
    kept = min(soft, _soft_budget(form)) + min(len(form.hard) - soft, 2 * _hard_budget(form))
    return unhurried and form.rows.shape[0] > max(4 * kept, 5000)


def _soft_budget(form: Piecewise) -> int:
    count, width = form.rows.shape
    return int(max(20 * width, 2.5 * (count * width) ** 0.5))


def _hard_budget(form: Piecewise) -> int:
    return 8 * form.rows.shape[1] + 100


def proposals(form: Piecewise, driver: Driver) -> Iterator[Proposal]:
    """At most one. It gives up if a small problem has no solution, or if the rounds run out."""
    soft, hard = np.flatnonzero(form.weights * ~form.hard), np.flatnonzero(form.hard)
    soft_budget, hard_budget = _soft_budget(form), _hard_budget(form)
    count, reach = len(form.offset), _reach(form)
    random = np.random.default_rng(0)
    chances, slopes = np.zeros(count), np.zeros(count)
    chances[soft] = _in_proportion((reach * form.weights)[soft], soft_budget)
    for span in form.rows.spans:
        if form.hard[span.start]:
            lots = random.random(span.stop - span.start)
            chances[span] = lots < _in_proportion(reach[span], hard_budget)

    x, u, rough, before = None, form.offset, True, np.inf
    for _ in range(_MOST_ROUNDS):
        chosen = np.flatnonzero(random.random(count) < chances)
        small = _small_problem(form, chosen, chances[chosen], slopes)
        inner = driver.inner()
        found = next(stages.proposals(small, inner, x, rough=rough))
        moved = form.rows.apply(found.x) + form.offset
        driver.record(form.objective(found.x, moved))
        ends = np.where(moved > 0, form.high, form.low)
        crossed = (ends != slopes) & (chances < 1)
        if driver.limit_reached() or not (rough or crossed.any()):
            duals = slopes.copy()
            duals[chosen] += found.duals
            yield found._replace(duals=duals)
            return
        if not np.isfinite(moved).all() or (x is None and not found.converged):
            return

        if x is not None:  # Rows with leverage give themselves away by how far they move.
            movement = abs(moved - u)
            reach = np.fmax(reach, movement * (reach.sum() / movement.sum()))
        crossings = int(crossed[soft].sum()) if found.converged else np.inf
        if crossings > before / 2:
            soft_budget *= 2
        if crossings <= before:  # After an overshoot the point stays, and only the rows change.
            x, u, slopes[soft], before = found.x, moved, ends[soft], crossings
            rough = crossings > soft_budget / 4 or int(crossed[hard].sum()) > hard_budget
        distance = u / reach
        chances[soft] = _by_nearness(abs(distance[soft]), soft_budget, 1 if rough else 2)
        waiting = hard[chances[hard] == 0]
        first = max(len(waiting) - hard_budget // 2, 0)
        if len(waiting):
            chances[waiting[np.argpartition(distance[waiting], first)[first:]]] = 1.0


def _reach(form: Piecewise) -> Array:
    """How far a typical change of the point moves each row. Rows of rare features move most."""
    count, width = form.rows.shape
    columns = form.rows.magnitudes(np.zeros(width), np.ones(count))[1]
    reach = form.rows.magnitudes(1 / np.where(columns > 0, columns, np.inf), np.zeros(count))[0]
    return np.maximum(reach, 1e-12 / count)


def _in_proportion(importance: Array, budget: int) -> Array:
    if len(importance) <= budget:
        return np.ones(len(importance))
    return np.minimum(budget * importance / importance.sum(), 1.0)


def _by_nearness(distance: Array, budget: int, decay: float) -> Array:
    """Certainty for the nearest rows, then chances that fall as a power of the distance."""
    if len(distance) <= budget:
        return np.ones(len(distance))
    nearest = budget // 2 if decay > 1 else budget // 4
    limit = np.partition(distance, nearest)[nearest]
    return np.fmax(np.fmin(limit / distance, 1.0) ** decay, 0.05 * budget / len(distance))


def _small_problem(form: Piecewise, chosen: Array, chances: Array, slopes: Array) -> Piecewise:
    terms, lines = form.penalty.terms.copy(), slopes[chosen]
    if slopes.any():
        terms[4] += form.rows.adjoint(slopes)
    peaks = [
        peak._replace(rows=slice(*np.searchsorted(chosen, (peak.rows.start, peak.rows.stop))))
        for peak in form.peaks
    ]
    return Piecewise(
        form.rows.take_rows(chosen),
        form.offset[chosen],
        (form.low[chosen] - lines) / chances,
        (form.high[chosen] - lines) / chances,
        Penalty(terms, ridged=form.penalty.ridged, bounded=form.penalty.bounded, tilted=True),
        form.constant + slopes @ form.offset,
        tuple(peaks),
    )
