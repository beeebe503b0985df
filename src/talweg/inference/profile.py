"""Find where the best fit with one quantity held fixed has become significantly worse."""

import math
from collections.abc import Callable

from talweg.errors import NoValueError

_MOST_FITS = 60
#: A profile that is still low this many times further out than Wald's limit never rises enough.
_ENDLESS = 1e8
_TOLERANCE = 1e-7


def crossing(height: Callable[[float], float | None], reach: float) -> float:
    """The distance at which `height` reaches one, or `reach` if it does not before that.

    Both are in units of Wald's half-width: for a quadratic objective, height(d) is d. The height
    is None where there is no fit, as outside the model's domain.
    """
    low, high, wall = (0.0, 0.0), None, math.inf
    distance, last = min(1.0, reach), low
    for _ in range(_MOST_FITS):
        level = height(distance)
        if level is None:
            wall = distance
        elif abs(level - 1) <= _TOLERANCE:
            return distance
        elif level > 1:
            high = distance, level
        elif distance >= min(reach, _ENDLESS):
            return reach
        else:
            low = distance, level
        end = min(wall, high[0] if high else math.inf)
        if end - low[0] <= _TOLERANCE * low[0]:
            if high and high[0] <= wall and high[1] - low[1] < 1e-3:
                return end
            break
        guess = math.nan
        if level is not None:
            if level != last[1]:
                guess = distance + (1 - level) * (distance - last[0]) / (level - last[1])
            last = distance, level
        if end < math.inf:
            distance = guess if low[0] < guess < end else (low[0] + end) / 2
        else:  # Each fit starts from the last, so the steps are kept short.
            distance = min(guess if distance < guess < 4 * distance else 4 * distance, reach)
    raise NoValueError(
        "the fits that hold it fixed fail, or jump to another optimum, before the interval ends. "
        "If its range is limited, declare that as a bound"
    )
