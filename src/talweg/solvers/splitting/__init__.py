"""Matrix-free splitting: maps are only applied, so memory is a small multiple of the unknowns."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.forms.split.form import Split, Survey
from talweg.solvers.driver import Driver
from talweg.solvers.splitting.iteration import Iteration
from talweg.solvers.splitting.repair import GRACE, Repair

#: A problem with no more unknowns goes on past an ordinary tolerance, for at most these steps.
_SMALL, _ORDINARY, _FINE, _FINE_STEPS = 1100, 1e-6, 1e-10, 2500
#: Steps between two surveys: no fewer, or this share of those so far, or at most this much work.
_FEWEST_STEPS, _ROUND_SHARE, _ROUND_WORK = 15, 0.12, 1e8
#: Levelling x is tried once the gap is within this factor of the goal, or after this many steps.
_NEAR, _SLOW = 30, 150
#: The duals are repaired once the rest of the gap is within this share of the goal.
_PROMISING = 0.5


class Answer(NamedTuple):
    x: Array
    survey: Survey
    #: The best bound so far, which need not be the survey's.
    bound: float
    duals: list[Array]

    @property
    def gap(self) -> float:
        return self.survey.gap(self.bound)

    @property
    def error(self) -> float:
        return max(self.gap, self.survey.violation)


def solve(form: Split, start: Array | None, driver: Driver, patience: float) -> Answer | None:
    """Iterate until the gap closes, a limit is reached, or `patience` steps have been taken.

    There is no answer if the numbers overflow.
    """
    if not form.terms:
        x = np.clip(np.broadcast_to(form.cost.centre, form.size), form.lower, form.upper)
        survey = form.survey(x, [])
        return Answer(x, survey, survey.bound, [])
    method, best, repaired = Iteration(form, start), None, 0
    polishes = form.size <= _SMALL and driver.tol <= _ORDINARY
    while True:
        steps = min(_ROUND_SHARE * method.count, _ROUND_WORK / form.size)
        method.run(max(_FEWEST_STEPS, int(steps)), driver)
        goal = min(driver.tol, _FINE) if polishes and method.count < _FINE_STEPS else driver.tol
        best, hoped = _surveyed(method, best, goal, driver)
        if not np.isfinite(best.survey.objective):
            return None
        promising = max(best.survey.gap(hoped), best.survey.violation) < _PROMISING * goal
        if promising and best.gap > goal and method.count > 1.25 * repaired:
            best, repaired = _repaired(method, best, goal, driver), method.count
        driver.record(best.survey.objective, best.gap, best.x)
        if best.error <= goal:
            return best
        if method.count >= patience or driver.limit_reached():
            if best.gap > max(10 * best.survey.gap(hoped), driver.tol):
                return _repaired(method, best, np.inf, driver)
            return best


def _surveyed(
    method: Iteration, best: Answer | None, goal: float, driver: Driver
) -> tuple[Answer, float]:
    """The best point and bound so far, and the bound that a repair of the duals might give."""
    form, x, duals = method.form, method.x, method.duals
    pull = form.pull(duals)
    survey = plain = form.survey(x, duals, pull)
    bound = max(form.constant if best is None else best.bound, plain.bound)
    points = [] if best is None else [(best.x, best.survey)]
    is_near = plain.gap(plain.hoped) < _NEAR * goal
    levels = method.count > _SLOW or (is_near and method.variation is not None)
    if levels and not driver.out_of_time():
        flat = form.flattened(x, duals)
        points.append((flat, form.survey(flat, duals, pull)))
    for point, other in points:
        # An infeasible point is priced by duals that have since moved, so only a new one competes.
        is_stale = other.violation > 0 and best is not None and point is best.x
        is_better = other.objective + other.priced <= survey.objective + survey.priced
        if is_better and not is_stale and other.violation <= max(survey.violation, goal):
            x, survey = point, other
    return Answer(x.copy() if x is method.x else x, survey, bound, duals), plain.hoped


def _repaired(method: Iteration, best: Answer, goal: float, driver: Driver) -> Answer:
    """`best`, with the bound from repaired duals if that is better."""
    repair, form = Repair(method, driver), method.form
    steps = max(30, 1.2 * method.count)
    if goal == np.inf:  # The solve is over, and any true bound will do.
        steps = min(method.count / 4 + 20, 500)
    affordable = (driver.time_left() + GRACE) / 4 * method.count / method.seconds
    accuracy = 0.2 * min(goal, driver.tol)
    imbalance = repair.slacken(accuracy, int(max(2, min(steps, affordable))))
    survey = form.survey(method.x, repair.duals)
    bound, could_close = survey.bound, max(imbalance / 2, best.survey.gap(survey.hoped)) < goal
    if could_close and best.survey.gap(bound) > min(goal, driver.tol):
        repair.balance(max(300, method.count // 2))
        bound = max(bound, form.survey(method.x, repair.duals).bound)
    return best._replace(bound=bound, duals=repair.duals) if bound > best.bound else best
