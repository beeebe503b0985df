"""Minimise a form with a nuclear norm: when to look at the gap, to prove it, and to stop."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from talweg.arrays import Array
from talweg.forms.low_rank.fit import Point
from talweg.forms.low_rank.nuclear import Answer, Nuclear
from talweg.linear.low_rank import LowRank
from talweg.solvers.driver import Driver
from talweg.solvers.low_rank import regression
from talweg.solvers.low_rank.splitting import Splitting

#: Steps between looks at the gap. Each look is an iteration of the history.
_STEPS = 10
#: A matrix of at most this many entries is solved to this gap, if that comes quickly.
_SMALL, _FINE = 2500, 1e-11
#: The search is given up after this many looks in which the gap has not halved.
_PATIENCE = 300

#: A point on the model's coordinates, for a callback.
Report = Callable[[Point], Array | None]


def solve(form: Nuclear, start: Point | None, driver: Driver, report: Report) -> Answer:
    squares = regression.recognise(form.fit)
    if squares is None:
        return _iterate_centred(form, start, driver, report)
    if squares.is_denoising:
        point = squares.shrunk(form.threshold)
        answer = form.certify(point, form.fit.slopes(form.fit.rows(point)))
        if answer.error <= driver.tol:
            driver.record(answer.objective, answer.gap, report(point))
            return answer
    return _iterate(
        Nuclear(squares.compressed(), form.weight, form.radius),
        start and Point(start.matrix, np.zeros(0)),
        driver,
        lambda point: report(squares.completed(point.matrix)),
        lambda point, duals: form.certify(squares.completed(point.matrix), squares.duals(duals)),
    )


def _iterate_centred(form: Nuclear, start: Point | None, driver: Driver, report: Report) -> Answer:
    """Measure the effects from their own fit, so that data far from the origin costs nothing."""
    if not form.fit.effects.shape[1]:
        return _iterate(form, start, driver, report, form.certify)
    centre = form.fit.centred(1 / form.loads)

    def moved(point: Point) -> Point:
        return Point(point.matrix, point.effects + centre.effects)

    return _iterate(
        replace(form, fit=replace(form.fit, offset=form.fit.rows(centre))),
        start and Point(start.matrix, start.effects - centre.effects),
        driver,
        lambda point: report(moved(point)),
        lambda point, duals: form.certify(moved(point), duals),
    )


def _iterate(
    form: Nuclear,
    start: Point | None,
    driver: Driver,
    report: Report,
    certify: Callable[[Point, Array], Answer],
) -> Answer:
    search, reader = Splitting(form, start), form.fit.reader
    fine = _FINE if reader.shape[0] * reader.shape[1] <= _SMALL else np.inf
    target, best, finish = driver.tol, None, _Finish()
    looks, next_balance, record, record_look = 0, 1, np.inf, 0
    while True:
        for _ in range(_STEPS):
            search.advance()
            if driver.out_of_time():
                break
        looks += 1
        point, duals = search.point, search.duals
        norm = search.subspace.norm_along(reader.adjoint(duals))
        estimate = form.estimate(point, search.rows, duals, norm)
        driver.record(estimate.objective, estimate.error, report(point))
        if estimate.error < record / 2:
            record, record_look = estimate.error, looks
        ends = driver.limit_reached() or looks > record_look + max(_PATIENCE, record_look)
        if ends or estimate.error <= target:
            assert isinstance(point.matrix, LowRank)
            remaining = max(estimate.error / fine, form.roughness(point.matrix, search.rows, duals))
            if ends or not finish.is_worthwhile(remaining, looks):
                answer = certify(point, duals)
                best = answer if best is None or answer.error < best.error else best
                if ends or best.error <= driver.tol or finish.is_hopeless():
                    return best
                target = estimate.error * float(np.clip(driver.tol / answer.error, 0.1, 0.7))
                search.subspace.widen()
        if looks >= next_balance and estimate.error > 1e-11:
            search.rebalance()
            next_balance = looks + 1 + looks // 8


class _Finish:
    """Past the tolerance, steps go on while they promise rounding level soon.

    That is what lets a matrix have its exact rank and also lie exactly on its kinks and bounds.
    """

    def __init__(self) -> None:
        self.first: tuple[float, int] | None = None
        self.proofs = 0

    def is_worthwhile(self, remaining: float, looks: int) -> bool:
        """`remaining` is the factor by which the errors have yet to fall."""
        if remaining <= 1:
            return False
        self.first = initial, began = self.first or (remaining, looks)
        budget, spent = 2 * began + 20, looks - began
        on_course = np.log(remaining) <= np.log(initial) * (1 - spent / budget)
        return spent < budget and (spent <= 3 + began // 8 or bool(on_course))

    def is_hopeless(self) -> bool:
        """Count a failed proof."""
        self.proofs += 1
        return self.proofs > 30
