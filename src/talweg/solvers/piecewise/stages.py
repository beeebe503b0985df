"""Run the interior point, and say when its iterate is worth certifying."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError

from talweg.arrays import EPSILON, Array
from talweg.forms.piecewise import Piecewise
from talweg.interrupts import Overdue
from talweg.solvers.driver import Driver
from talweg.solvers.piecewise import finish
from talweg.solvers.piecewise.interior import InteriorPoint
from talweg.solvers.piecewise.standard import Standard

_MOST_STEPS = 200
#: So many steps without halving the gap or the infeasibility mean that there is no solution.
_PATIENCE = 25
_DIVERGED = 1e20
#: A rough answer leaves this share of the first point's gap and infeasibility.
_ROUGH = 0.02


class Proposal(NamedTuple):
    x: Array
    duals: Array
    converged: bool = True
    #: Whether it should be right to rounding, so that a gap which is merely small is a bad sign.
    exact: bool = False


def proposals(
    form: Piecewise, driver: Driver, start: Array | None = None, *, rough: bool = False
) -> Iterator[Proposal]:
    """Ever better answers. The last are the final iterate's, however far off that is."""
    problem = Standard(form, start)
    iterate = InteriorPoint(problem)
    first = iterate.complementarity
    best, idle, gap = np.full(3, np.inf), 0, np.inf
    for _ in range(_MOST_STEPS):
        previous = iterate.heading
        try:
            iterate.step()
        except (LinAlgError, Overdue):
            break
        objective = iterate.objective()
        gap = iterate.complementarity / max(abs(objective), 1e6 * EPSILON * first)
        driver.record(objective, gap)
        left = np.append(iterate.infeasibility, iterate.complementarity / first)
        halved = left < best / 2
        best, idle = np.where(halved, left, best), 0 if halved.any() else idle + 1
        if driver.limit_reached() or idle > _PATIENCE or not left[-1] < _DIVERGED:
            break
        if rough and left.max() < _ROUGH:
            yield Proposal(*problem.restore(iterate.x, iterate.y))
        if gap > 1e-3 or iterate.infeasibility.max() > 1e-3:
            continue
        if gap < 1e-8 or (previous == iterate.heading).all():
            if finish.is_affordable(iterate):
                if exact := finish.finish(iterate):
                    yield Proposal(*exact, exact=True)
            elif gap < driver.tol:
                yield Proposal(*problem.restore(finish.snapped(iterate)[0], iterate.balanced()))
        if gap < 1e-14:
            break
    duals, converged = iterate.balanced(), max(gap, *iterate.infeasibility) < driver.tol
    for x in finish.snapped(iterate)[0], iterate.x:
        yield Proposal(*problem.restore(x, duals), converged)
