"""Solve a form, and where it has no minimiser, prove what its infimum is."""

import numpy as np

from talweg.forms.conic import Conic, ConicAnswer
from talweg.results.certificate import UNFINISHED, Status
from talweg.solvers.conic.attempts import Budget
from talweg.solvers.conic.horizon import Horizon, horizon
from talweg.solvers.conic.verdict import verdict
from talweg.solvers.driver import Driver

#: The least remainder that counts as positive. Cones are scaled to have values near one.
_POSITIVE = 1e-7
#: What is this small a share of its terms is taken for rounding.
_EXACT = 1e-12
#: An infimum is zero if it is this share of the objective at a point well inside the cones.
_NOTHING = 1e-10
_UNATTAINED = (
    "No point attains the objective's value: it is approached along a path that sets out in "
    "result.direction(variable). Bound that variable, or add a penalty on it."
)
_UNBOUNDED = (
    "The objective improves without limit, though ever more slowly, along a path that sets out in "
    "result.direction(variable). A constraint or a bound is probably missing."
)


def solve(form: Conic, driver: Driver) -> ConicAnswer:
    budget = Budget(driver)
    answer = verdict(form, budget)
    if answer.status not in UNFINISHED:
        return answer
    budget.settle(answer.objective, answer.gap)
    with np.errstate(all="ignore"):
        if budget.out_of_time() or (far := horizon(form, budget)) is None:
            return answer
        quiet = Budget(driver.inner(max_iter=driver.max_iter), budget.spent)
        if (found := _at_horizon(far, quiet)) is None:
            return answer
    direction = far.direction[: form.unknowns]
    return found._replace(direction=direction / (abs(direction).max() or 1.0) + 0.0)


def _at_horizon(far: Horizon, budget: Budget) -> ConicAnswer | None:
    """`unbounded` or `unattained`, if the relaxed form proves either."""
    inside = verdict(far.strict(), budget)
    if inside.x is None or inside.violation > _EXACT or inside.x[0] < _POSITIVE:
        return None
    relaxed = verdict(far.form, budget)
    if relaxed.status == Status.UNBOUNDED:
        return relaxed._replace(x=None, message=_UNBOUNDED)
    infimum, gap = relaxed.objective, relaxed.gap
    if relaxed.duals is None or infimum is None:
        return None
    size = float(abs(far.form.linear) @ abs(inside.x[1:]))
    is_tiny = max(abs(infimum), abs(relaxed.bound)) <= _NOTHING * size
    if is_tiny and relaxed.status != Status.OPTIMAL and relaxed.bound <= 0:
        # An infimum of zero, as on separable data, lies where the cones are degenerate.
        infimum = gap = 0.0
    if gap > budget.driver.tol or relaxed.violation > budget.driver.tol:
        return None
    # A remainder with a price is zero at every minimiser, and its cone then demands more.
    form, prices = far.form, relaxed.duals[far.rows]
    vanishing = prices * (form.offset - form.matrix @ inside.x[1:])[far.rows] > _EXACT * size
    if not (vanishing[far.owners].any() and form.linear.any()):
        return None
    attained = verdict(far.attaining(vanishing), budget)
    margin = max(budget.driver.tol * abs(infimum), _NOTHING * size)
    if not attained.bound > infimum + margin:
        return None
    numbers = infimum, relaxed.bound, gap
    return ConicAnswer(Status.UNATTAINED, *numbers, backend=relaxed.backend, message=_UNATTAINED)
