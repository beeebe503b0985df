"""From a guess of the knots to the exact solution, mending the guess where it proves wrong."""

from collections.abc import Iterator

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.solvers.driver import Driver
from talweg.solvers.generalised.interior import Scaled

#: A dual this far outside its box, of width one, has left it.
_OUTSIDE = 1e-12
_MOST_STEPS = 12
#: The finish gives up after this many guesses in a row that are no better than the best.
_PATIENCE = 3


def finish(
    problem: Scaled, x: Array, y: Array, heading: Array, mean: float, rounds: int, driver: Driver
) -> tuple[Array, Array, Array] | None:
    """The point, its duals and their heading; None if no consistent guess is found.

    `heading` says which end of its box each dual is at, or zero. `mean` is the complementarity of
    a row, which sets how stiffly rows are held.
    """
    form, heading, fewest, patience = problem.form, heading.copy(), np.inf, _PATIENCE
    sizes = problem.units * (form.kinks.absolute.apply(abs(x)) + abs(form.offset))
    u = problem.rows(x)
    loose = 1e-2 * max(mean, 1e-9 * problem.size) / (problem.size + abs(u)) ** 2
    stiff = 1 / (problem.softness + 1e-4 * mean)
    for _ in range(rounds):
        held = heading == 0
        y = np.where(held, y, np.where(heading > 0, problem.high, problem.low))
        for point in _on_face(problem, x, y, u, held, np.where(held, stiff, loose)):
            x, y, u = point
            crossed = heading * (u - problem.softness * y) < -4 * EPSILON * sizes
            excess = np.maximum(y - problem.high, problem.low - y)
            outside = excess > _OUTSIDE
            wrong = int(np.count_nonzero(crossed | outside))
            # One orthogonal solve is accurate enough to refute a guess.
            if 0 < wrong < fewest and problem.system.is_orthogonal and problem.is_quadratic:
                break
        if not wrong:
            return x, y, heading
        fewest, patience = (wrong, _PATIENCE) if wrong < fewest else (fewest, patience - 1)
        if not patience or not np.isfinite(x).all() or driver.out_of_time():
            break
        if form.kinks.counts.max() > 2:
            # Duals of high differences are smooth: one knot at the top of a run mends all of it.
            padded = np.pad(excess, 1, constant_values=-np.inf)
            is_top = (excess >= padded[:-2]) & (excess >= padded[2:])
            outside &= is_top | (form.kinks.counts <= 2)
        heading[crossed] = 0
        heading[outside] = np.where(y > problem.high, 1, -1)[outside]
    return None


def _on_face(
    problem: Scaled, x: Array, y: Array, u: Array, held: Array, weights: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Newton's iterates, with rows held stiffly at their kinks, or loosely where they are.

    Neither is absolute, so what the face leaves undetermined hardly moves.
    """
    before = np.inf
    for count in range(_MOST_STEPS):
        if not count or problem.lag > 1e-9:
            problem.follow(x)
            problem.factor(weights)
        step = problem.solve(problem.force(x, y), y, (u - problem.softness * y) * held)
        x, y = x + step.x, y + step.y * held
        u = problem.rows(x)
        yield x, y, u
        change = np.sqrt(problem.firmness @ step.x**2)
        is_settled = change <= 4 * EPSILON * np.sqrt(problem.firmness @ x**2) or change > before / 2
        if count and is_settled and problem.lag < 1e-6:
            return
        before = change


def recedes(problem: Scaled, x: Array) -> bool:
    """Whether rows whose loss has flattened out can move on together, at no cost to the others."""
    form, smooth = problem.form, problem.form.smooth
    if not np.any(smooth.function.recedes):
        return False
    fitted = smooth.argument(x)
    bends = np.asarray(smooth.function.derivatives(fitted)[1])
    usual = bends.max() if smooth.function.saturation == 0 else 1.0
    flat = (bends <= 1e-5 * usual) & smooth.function.recedes
    if not flat.any():
        return False
    lengths = form.kinks.squared.apply(np.ones(len(x)))
    curvatures = np.where(flat, 1.0, 1e8)
    firmness = smooth.design.squared.adjoint(np.ones(len(flat)))
    firmness = np.where(firmness > 0, firmness, firmness.mean())
    # A one-sided row stands in the way only if the point is pressing on it.
    u = form.kinks.apply(x) + form.offset
    blocks = (lengths > 0) & (form.high > 0) & ((form.low < 0) | (u > -np.sqrt(lengths)))
    weights = np.where(blocks, 1e24 * firmness.mean() / lengths, 0.0)
    problem.system.factor(weights, curvatures, firmness)
    move = problem.system.solve(smooth.design.adjoint(flat * np.sign(fitted)), 0 * weights)[0]
    return bool(abs(smooth.design.apply(move))[flat].max() > 0.1)
