"""What the general route needs when orthogonality is only one of the constraints."""

from collections.abc import Callable

import numpy as np

from talweg.arrays import Array
from talweg.forms.orthogonal import Frame
from talweg.reformulate.model import Model, limits
from talweg.reformulate.orthogonal.constraints import orthogonality
from talweg.results.certificate import UNFINISHED, Status
from talweg.routes.plan import Outcome
from talweg.solvers.driver import Driver


def over_frames(
    model: Model, start: Array | None, solve: Callable[[Array | None], Outcome], driver: Driver
) -> Outcome:
    """Solve from independent columns, and again with each square matrix reflected.

    Where columns are dependent, as at zero, so are the constraints' gradients. And no path leads
    from one sign of a determinant to the other.
    """
    frames = [
        frame
        for frame, *_, impossible in model.remember(orthogonality).frames
        if frame.is_orthogonal and frame.shape[1] > 1 and not len(impossible)
    ]
    if not frames:
        return solve(start)
    x = np.full(model.layout.size, np.nan) if start is None else start.copy()
    for frame in frames:
        if np.linalg.matrix_rank(np.nan_to_num(x[frame.places])) < frame.shape[1]:
            x[frame.places] = _independent(model, frame, x[frame.places], driver.random)
    best = solve(x)
    for frame in frames:
        for column in (-1, 0) if frame.is_square else ():
            if driver.limit_reached() or best.status == Status.UNBOUNDED:
                return best
            mirrored = (x if best.entries is None else best.entries).copy()
            mirrored[frame.places[:, column]] *= -1
            best = min(best, solve(mirrored), key=_rank)
    return best


def _independent(model: Model, frame: Frame, given: Array, random: np.random.Generator) -> Array:
    columns = frame.nearest(given / frame.lengths, random) * frame.lengths
    # Signs that a bound forbids would be clipped to zero.
    lower, upper = limits(model)[:, frame.places]
    return np.where(lower >= 0, abs(columns), np.where(upper <= 0, -abs(columns), columns))


def _rank(outcome: Outcome) -> tuple[bool, float]:
    unfinished = outcome.status in UNFINISHED
    return unfinished, np.inf if outcome.objective is None else outcome.objective
