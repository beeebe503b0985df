"""Find where the best fit with one quantity held fixed has become significantly worse."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Protocol

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError, NoValueError
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import Expression
from talweg.forms.implicit import States
from talweg.inference.estimate import Estimate, Solution
from talweg.inference.reading import Likelihood, Reading, Squares
from talweg.reformulate.model import Layout, Model
from talweg.reformulate.normalise import Analysis, Forms
from talweg.reformulate.smooth.lowering import differentiable
from talweg.results.certificate import Status
from talweg.results.result import Result

_MOST_FITS = 60
#: A profile that is still low this many times further out than Wald's limit never rises enough.
_ENDLESS = 1e8
_TOLERANCE = 1e-7
_SETTLED = Status.OPTIMAL, Status.LOCAL, Status.STATIONARY


class Source(Protocol):
    """The problem that was solved."""

    goal: Expression
    sense: float
    analysis: Analysis
    layout: Layout
    states: States | None

    def model(self, forms: Forms) -> Model: ...

    def refit(self, held: Constraint, values: Mapping[int, Array], start: Array) -> Result: ...


class Held:
    """The fits that hold one quantity at some multiple of `width` from its estimate."""

    def __init__(
        self,
        source: Source,
        result: Result,
        solution: Solution,
        entry: Expression,
        width: float,
        drift: Array,
        rise: Callable[[Array], float],
    ) -> None:
        self.source, self.result, self.solution = source, result, solution
        self.entry, self.width, self.drift, self.rise = entry, width, drift, rise
        self.centre = float(result[entry])
        self.solved = {0.0: solution.x}

    def limit(self) -> float:
        bound = self._bound()
        reach = (bound - self.centre) / self.width
        distance = crossing(self._height, reach)
        return bound if distance == reach else self.centre + distance * self.width

    def _bound(self) -> float:
        """The end of the quantity's range, if it is a coordinate."""
        form = Analysis([self.entry]).run(self.result._parameters)[id(self.entry)]
        if not form.calls:
            slopes = differentiable([form], self.source.layout).at(self.solution.x)
            toward = slopes.gradient(np.ones(1))
            box = self.solution.form
            ends = np.where(toward * self.width > 0, box.upper, box.lower)
            return float(toward[toward != 0] @ ends[toward != 0] + np.sum(form.offset))
        return math.copysign(math.inf, self.width)

    def _height(self, distance: float) -> float | None:
        nearest = min(self.solved, key=lambda each: abs(each - distance))
        near = self.solved[nearest]
        drift = (near - self.solution.x) / nearest if nearest else self.drift
        held = self.entry == self.centre + distance * self.width
        for start in near + (distance - nearest) * drift, near:
            with suppress(ModelError):  # The model is not defined there.
                refit = self.source.refit(held, self.result._parameters, start)
                if refit._values is not None and refit.status in _SETTLED:
                    self.solved[distance] = refit._values.flat()
                    break
        else:
            return None
        rise = self.rise(self.solved[distance])
        if rise < -1e-3:
            raise NoValueError(
                f"there is a better fit with `{held}`, so the estimate is only a local optimum"
            )
        return math.sqrt(max(rise, 0.0))


def significant_rise(
    solution: Solution, reading: Reading, estimate: Estimate, quantile: float
) -> Callable[[Array], float]:
    """How much worse a point is than the solution, where one is the edge of the interval."""
    if isinstance(reading, Likelihood):
        rows, best = solution.form.rows, solution.point.value[0]
        return lambda x: 2 * (rows.at(x).value[0] - best) / reading.unit / quantile**2
    if not isinstance(reading, Squares):
        raise NoValueError('a profile needs a likelihood or least squares. Use method="wald"')
    residuals = differentiable(reading.residuals, solution.model.layout)
    least = np.square(residuals.at(solution.x).value).sum()
    variance = 1.0 if reading.known_variance else least / (residuals.shape[0] - estimate.free)
    return lambda x: (np.square(residuals.at(x).value).sum() - least) / variance / quantile**2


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
