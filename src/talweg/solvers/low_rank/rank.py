"""Minimise a form with a rank: by one decomposition where that is exact, or else by a search."""

import numpy as np

from talweg.arrays import as_dense
from talweg.forms.low_rank.fit import Point
from talweg.forms.low_rank.nuclear import Answer, Nuclear
from talweg.forms.low_rank.ranked import Ranked
from talweg.linear.lengthy import decomposed
from talweg.linear.low_rank import LowRank
from talweg.solvers.driver import Driver
from talweg.solvers.low_rank import nuclear
from talweg.solvers.low_rank.alternating import Alternation
from talweg.solvers.low_rank.nuclear import Report
from talweg.solvers.low_rank.regression import Squares

#: Ranks are compared once a sweep gains less than this share.
_ROUGH = 1e-3
#: The search for a rank ends after this many in a row that are no better.
_WORSE = 2
#: A rank that leaves less than this share of the constraints' squares gets a thorough search.
_NEARLY = 1e-2
#: A problem is small if its rows times its rank are at most this.
_SMALL = 30_000
#: Further searches: how slowly the ridge fades, and the spare directions; -1 adds one at a time.
_RETRIES = (0.85, -1), (0.9, 2), (0.95, 0)


def truncate(form: Ranked, squares: Squares) -> Answer:
    """The best fitted values of each rank are the target's leading singular triplets.

    A nuclear norm only shrinks those, provided that `squares.is_denoising`.
    """
    left, values, right = squares.spectrum()
    shrinkage = form.weight / squares.values[0] if form.weight else 0.0
    kept = np.maximum(values - shrinkage, 0.0)
    gains = kept**2 / 2
    losses = (
        squares.floor + np.append(gains[::-1].cumsum()[::-1], 0.0) + np.sum(values**2 / 2 - gains)
    )
    ranks = np.arange(len(losses))
    if form.is_constrained:
        losses = np.where(losses <= form.allowance, form.fit.constant, np.inf)
    totals = (losses + form.price * ranks)[: form.most + 1]
    rank = int(totals.argmin())
    point = squares.point(left[:, :rank] * kept[:rank], right[:, :rank])
    # The limit's multiplier is what one more rank would gain.
    binds = rank == form.most < len(gains) and not form.is_constrained
    pressure = max(float(gains[rank]) - form.price, 0.0) if binds else 0.0
    return form.judge(point, form.fit.slopes(form.fit.rows(point)), float(totals[rank]), pressure)


def search(form: Ranked, start: Point | None, driver: Driver, report: Report) -> Answer:
    def record(point: Point, value: float) -> bool:
        assert isinstance(point.matrix, LowRank)
        loss = form.fit.constant if form.is_constrained else value
        driver.record(loss + form.price * point.matrix.rank, x=report(point))
        return bool(driver.limit_reached())

    fit, fine = form.fit, driver.tol / 100
    turns = Alternation(form.losses, form.weight, record)
    origin = turns.grown(fit.origin(), 0, fine) if fit.effects.shape[1] else fit.origin()
    if form.is_constrained:
        return _least_rank(form, turns, origin, driver)

    def total(point: Point) -> float:
        assert isinstance(point.matrix, LowRank)
        return turns.value(point) + form.price * point.matrix.rank

    floor, best = fit.dual_value(0 * fit.offset), origin
    if form.weight:  # Without the rank the model is convex, and its solution may do.
        relaxed = nuclear.solve(Nuclear(fit, form.weight), start, driver, report)
        floor, answer = relaxed.bound, form.judge(relaxed.point, relaxed.duals, relaxed.bound)
        if answer.error <= driver.tol:
            return answer
        start = start or relaxed.point
    if form.price:
        point, worse = origin, 0
        for rank in range(1, form.most + 1):
            if worse > _WORSE or floor + form.price * rank >= total(best) or driver.limit_reached():
                break
            point = turns.grown(point, 1, _ROUGH)
            best, worse = (point, 0) if total(point) < total(best) else (best, worse + 1)
        best = turns.refined(best, fine)
    elif form.most:
        best = min(origin, _at_rank(turns, origin, form.most, driver), key=total)
    if start is not None:
        best = min(best, turns.grown(_truncated(start, form.most), 0, fine), key=total)
    duals = np.clip(turns.slopes(best)[0], *fit.box)
    # Either the matrix is zero, or its rank is paid for at least once.
    zero = floor if len(origin.effects) else turns.value(origin)
    return form.judge(best, duals, min(zero, floor + form.price) if form.most else zero)


def _at_rank(turns: Alternation, origin: Point, rank: int, driver: Driver) -> Point:
    """A small problem is searched in several ways, until two agree or one leaves nothing."""
    fit, fine = turns.fit, driver.tol / 100
    best = turns.grown(origin, rank, fine)
    floor = fit.dual_value(0 * fit.offset)
    nothing = floor + 1e-20 * (turns.value(origin) - floor)
    for fading, spare in _RETRIES if len(fit.offset) * rank <= _SMALL else ():
        if (least := turns.value(best)) <= nothing or driver.limit_reached():
            break
        turns.fading = fading
        point = origin
        if spare < 0:
            for _ in range(rank):
                point = turns.grown(point, 1, _ROUGH)
        else:
            point = turns.grown(origin, min(rank + spare, *fit.reader.shape), _ROUGH)
        point = turns.grown(_truncated(point, rank), 0, fine)
        best = min(best, point, key=turns.value)
        if abs(turns.value(point) - least) <= driver.tol * (least - floor):
            break
    return best


def _least_rank(form: Ranked, turns: Alternation, origin: Point, driver: Driver) -> Answer:
    """Raise the rank until the constraints are met."""
    duals, point, initial = np.zeros(len(form.fit.offset)), origin, turns.value(origin)
    needs_one = not len(point.effects) and turns.value(point) > form.allowance
    bound = form.fit.constant + form.price * needs_one
    for rank in range(form.most + 1):
        point = turns.grown(point, 1, _ROUGH) if rank else point
        if form.allowance < turns.value(point) < _NEARLY * initial:
            point = min(point, _at_rank(turns, origin, rank, driver), key=turns.value)
        if turns.value(point) <= form.allowance:
            answer = form.judge(point, duals, bound)
            if answer.objective <= form.fit.constant + form.price * rank:
                return answer
        if driver.limit_reached():
            break
    return form.judge(point, duals, bound)


def _truncated(start: Point, most: int) -> Point:
    left, values, right = decomposed(np.linalg.svd, as_dense(start.matrix), full_matrices=False)
    rank = min(most, int(np.count_nonzero(values > 1e-12 * values[0])))
    roots = np.sqrt(values[:rank])
    return Point(LowRank(left[:, :rank] * roots, right[:rank].T * roots), start.effects)
