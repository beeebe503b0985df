"""Regain feasibility: damped Newton steps on the sum of the rows' squared residuals."""

from collections.abc import Callable

import numpy as np

from talweg.solvers.driver import Driver
from talweg.solvers.primal_dual.program import Newton, Program, Trial, longest

_MOST_STEPS = 300
#: The barrier's share of the sum of squares, at first and when the search gives up.
_FIRST_SHARE, _LAST_SHARE = 1e-2, 1e-7


def restore(
    program: Program, now: Trial, suffices: Callable[[Trial], bool], driver: Driver
) -> tuple[Trial, bool]:
    """A point that `suffices`, or else one near which none is less infeasible; and which it is."""
    rows, count = program.inequalities, max(len(now.gaps), 1)
    unit, first = program.scales.objective, now.infeasibility
    softness = program.scales.rows**2 * first / unit
    share, damping, duals = _FIRST_SHARE, 1e-2, None

    def cost(trial: Trial) -> float:
        return unit * trial.infeasibility * trial.infeasibility / (2 * first)

    for _ in range(_MOST_STEPS):
        if driver.limit_reached() or share < _LAST_SHARE or not now.infeasibility:
            break
        point, barrier = now.point, share * cost(now) / count
        central = barrier / now.gaps
        duals = central if duals is None else np.clip(duals, central / 1e6, central * 1e6)
        weights, multipliers = np.r_[0.0, now.residual / softness], np.zeros(len(softness) + 1)
        multipliers[1:][rows] = duals[program.bounds :]
        jacobian = point.jacobian()
        derivatives = multipliers @ jacobian, jacobian, point.hessian(weights)
        newton = Newton(program, now.gaps, duals, derivatives, softness)
        if not newton.system.convexify(damping):
            break
        step = newton.step(barrier, now.residual - softness * multipliers[1:], rough=True)
        slope = weights @ (jacobian @ step.x) + weights[1:][rows] @ step.gaps[program.bounds :]
        slope -= central @ step.gaps
        length, merit = longest(now.gaps, step.gaps, 0.99), cost(now) - barrier * now.room
        gain = 0.0
        for cuts in range(30):
            trial = program.moved(now, step, length)
            gain = merit - (cost(trial) - barrier * trial.room)
            if gain >= -1e-4 * length * slope > 0:
                now, damping = trial, max(damping * (4.0 if cuts else 0.2), 1e-12)
                duals = duals + longest(duals, step.duals, 0.99) * step.duals
                break
            length /= 2
        driver.record(now.objective, x=now.point.x)
        if suffices(now):
            return now, True
        if not gain > 0.1 * share * cost(now):
            share /= 10
    return now, False
