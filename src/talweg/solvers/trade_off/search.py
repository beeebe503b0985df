"""A safeguarded secant method on the weight, which tries a few weights at a time.

The answer is not the last fit but a point on the chord between the two that bracket the goal. It
meets the condition to rounding error however wide the bracket, and for a lasso it is exact as soon
as the two have the same signs.
"""

import math
from itertools import pairwise

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.forms.trade_off.curve import Curve, Fit
from talweg.forms.trade_off.goals import Answer, Budget, Goal
from talweg.solvers.driver import Driver
from talweg.solvers.trade_off.chord import on_chord
from talweg.solvers.trade_off.tracing import Tracer

#: Factors by which a round moves the weight when no secant says how far. The second is for when
#: the goal is known to lie farther still, and the third for a ridge, which costs the same anywhere.
_SHORT_STRIDE, _SAFE_STRIDE, _LONG_STRIDE = 4.0, 16.0, 1e3
#: The weights in a batch where they share work, and where they do not.
_MANY, _FEW = 6, 2
#: About how much the curve's slope changes: over a unit of the weight's logarithm, and at kinks.
_BEND, _KINK = 0.5, 0.05
#: The widest and narrowest batches, in the logarithm of the weight.
_WIDEST, _NARROWEST = 0.3, 1e-8
#: Across a bracket this narrow a chord is as good as the curve: on one face, and over a kink.
_SMOOTH_WIDTH, _KINKED_WIDTH = 1e-4, 1e-6
#: The tolerances to ask of an engine. Rougher fits would not lie in order along the curve.
_LOOSEST, _FINEST = 1e-6, 1e-12
#: Rounds whose fits may fail their own certificates, and rounds in all, before this gives up.
_PATIENCE, _MOST_ROUNDS = 4, 50


class OutOfReach(Exception):
    """No point of the curve meets the goal. The message says why."""


def solve(goal: Goal, start: Array | None, driver: Driver) -> Answer:
    """The certified answer, or else the best that was found."""
    tracer = Tracer(goal.curve, driver)
    found = tracer.smallest()
    if found is None or not math.isfinite(found[0].weight):
        raise OutOfReach("the fit has no minimum even with every penalised coefficient zero")
    smallest, pull = found
    if goal.miss(smallest) > 0 and smallest.weight:
        return _Search(goal, tracer, smallest).run(start, pull)
    answer = goal.certify(smallest, smallest._replace(weight=0.0), driver.tol)
    driver.record(answer.objective, answer.gap)
    if not answer.is_feasible:
        raise OutOfReach("no fit meets the constraint")
    return answer


class _Search:
    def __init__(self, goal: Goal, tracer: Tracer, smallest: Fit) -> None:
        self.goal, self.curve, self.tracer, self.driver = goal, goal.curve, tracer, tracer.driver
        #: The fits nearest the goal on each side of it, the nearest last.
        self.above: list[Fit] = [smallest]
        self.below: list[Fit] = []
        #: The bracket's width after each round.
        self.widths: list[float] = []
        #: From this support on, a round costs about what the unpenalised fit does, which may show
        #: that a budget is slack or that a level is out of reach.
        design = self.curve.form.design
        decisive = isinstance(goal, Budget) or design.count > design.width
        self.crowd = min(design.count, design.features) / 2 if decisive else math.inf

    def run(self, start: Array | None, pull: float) -> Answer:
        driver, goal, failures = self.driver, self.goal, 0
        answers: list[Answer] = []
        weights, nearest = self._opening(start, pull)
        for _ in range(_MOST_ROUNDS):
            tol = max(min(driver.tol, _LOOSEST) * (goal.share(nearest) or 1.0) / 4, _FINEST)
            fits, gap = self.tracer.at(weights, nearest.x, tol)
            self._admit(fits)
            answer = self._between() if self._is_settled() else self._near_zero()
            if answer is None:
                driver.record(goal.objective(self.above[-1]))
            else:
                driver.record(answer.objective, answer.gap)
                if answer.meets(driver.tol):
                    return answer
                answers = [min([answer, *answers], key=_rank)]
            failures += not gap <= max(tol, driver.tol)
            if failures >= _PATIENCE or self.widths[-1] < 3 * _NARROWEST or driver.limit_reached():
                break
            weights = self._next_weights()
            known = self.above[-1:] + self.below[-1:]
            nearest = min(known, key=lambda fit: abs(math.log(fit.weight / weights[0])))
        return min([*answers, self._between()], key=_rank)

    def _opening(self, start: Array | None, pull: float) -> tuple[Array, Fit]:
        """The first weights, and the fit to start them from."""
        curve, smallest = self.curve, self.above[0]
        warm = None if start is None else _as_fit(curve, start)
        if warm is not None and math.sqrt(EPSILON) * pull < _pull_of(curve, warm) < pull:
            guess = self._secant(warm, smallest) or warm.weight
            step = min(max(math.log(guess / warm.weight), -_WIDEST * 3), _WIDEST * 3)
            weights = self._batch(warm.weight * math.exp(step), max(abs(step), 0.01))
            if len(weights):
                return weights, warm
        if curve.trades_ridge and isinstance(self.goal, Budget):
            enough = pull / math.sqrt(self.goal.limit)  # Exact for a linear loss.
            self.above = [smallest._replace(weight=max(smallest.weight, 2 * enough))]
            return self._batch(enough / 2, math.log(2)), smallest
        return self._descent(), smallest

    def _admit(self, fits: list[Fit]) -> None:
        """Narrow the bracket. The weights decrease, and all lie inside it."""
        count = next((i for i, fit in enumerate(fits) if not self.goal.miss(fit) > 0), len(fits))
        self.above = (self.above + fits[:count])[-2:]
        short = [fit for fit in fits[count:] if self.goal.miss(fit) <= 0]
        self.below = (self.below + short[::-1])[-2:]
        low = self.below[-1].weight if self.below else 0.0
        self.widths.append(math.log(self.above[-1].weight / low) if low else math.inf)

    def _is_settled(self) -> bool:
        """Whether a narrower bracket could not improve the answer."""
        width = self.widths[-1]
        if self.below and (self.curve.is_piecewise_linear or width < _SMOOTH_WIDTH):
            return width < _KINKED_WIDTH or not self._changes(self.below[-1], self.above[-1])
        return False

    def _between(self) -> Answer:
        """The answer on the bracket's chord or, for want of one, at its upper end."""
        fit = self.above[-1]
        if self.below and math.isfinite(self.goal.miss(fit)):
            fit = on_chord(self.goal, self.below[-1], fit)
        return self.goal.certify(fit, fit, self.driver.tol)

    def _near_zero(self) -> Answer | None:
        """If the last two fits point past weight zero, the answer at or near that end."""
        goal, tol = self.goal, self.driver.tol
        if self.below or len(self.above) < 2:
            return None
        earlier, last = self.above
        if self._secant(earlier, last) > last.weight / 100:
            return None
        end, used = None, np.count_nonzero(last.x)
        if self._changes(earlier, last) <= used / 50:
            end = self.tracer.weightless(last, earlier)
        elif used > self.crowd:
            end, self.crowd = self.tracer.unpenalised(last), math.inf
        if end is None:
            return None
        if goal.miss(end) < 0:
            fit = on_chord(goal, end, last)
            answer = goal.certify(fit, fit if fit.weight else last, tol)
            on_curve = not (self.curve.trades_ridge or self._changes(fit, last))
            return answer if on_curve or answer.gap <= _FINEST else None
        answer = goal.certify(end, last, tol)
        if goal.miss(end) > 0 and not answer.is_feasible and self.curve.survey(end, tol).gap <= tol:
            raise OutOfReach("even the closest fit does not meet the constraint")
        return answer

    def _changes(self, first: Fit, second: Fit) -> int:
        return int(np.count_nonzero(self.curve.face(first.x) != self.curve.face(second.x)))

    def _secant(self, first: Fit, second: Fit) -> float:
        """The weight at which the line through these two meets the goal, or zero if none does."""
        power, one, other = self.goal.power, self.goal.miss(first), self.goal.miss(second)
        if one == other or not math.isfinite(one - other):
            return 0.0
        ratio = (one - other * (first.weight / second.weight) ** power) / (one - other)
        return second.weight * float(max(ratio, 0.0) ** (1 / power))

    def _next_weights(self) -> Array:
        low, high = self.below[-1].weight if self.below else 0.0, self.above[-1].weight
        estimates = [
            (self._error(guess, first, second), guess)
            for first, second in pairwise(self.above + self.below[::-1])
            if low < (guess := self._secant(first, second)) < high
        ]
        error, guess = min(estimates, default=(math.inf, 0.0))
        if not self.below and guess < (descent := self._descent())[-1]:
            return descent
        slow = len(self.widths) > 3 and self.widths[-1] > self.widths[-4] / 2
        if self.below and (slow or not guess):
            step = min(self.widths[-1] / 2, math.log(_LONG_STRIDE))
            return self._batch(low * math.exp(step), step / 3)
        if self.tracer.factorises and error > _SMOOTH_WIDTH / 2:
            return np.array([guess])
        weights = self._batch(guess, min(max(error, _NARROWEST), _WIDEST))
        return weights if len(weights) else np.array([guess])

    def _error(self, guess: float, *fits: Fit) -> float:
        """How far a secant through these two may be out, in the logarithm of the weight."""
        near, far = sorted(abs(math.log(guess / fit.weight)) for fit in fits)
        return near * (_BEND * far + _KINK * bool(self._changes(*fits)))

    def _descent(self) -> Array:
        """The longest step down. With kinks, a weight far too small is dear to fit."""
        last = self.above[-1]
        ceiling = max(self.goal.ceiling(last), last.weight / _SAFE_STRIDE)
        stride = last.weight / (_LONG_STRIDE if self.curve.trades_ridge else _SHORT_STRIDE)
        return min(stride, ceiling) * np.array([2.0, 1.0])

    def _batch(self, centre: float, reach: float) -> Array:
        """Decreasing weights inside the bracket, within `reach` of `centre` in the logarithm."""
        count = _MANY if self.tracer.shares_work else _FEW
        weights = centre * np.exp(np.linspace(reach, -reach, count))
        low = self.below[-1].weight if self.below else 0.0
        return weights[(low < weights) & (weights < self.above[-1].weight)]


def _rank(answer: Answer) -> tuple[bool, float]:
    """Feasible answers come first, and then those with the smallest gap."""
    return not answer.is_feasible, answer.gap


def _as_fit(curve: Curve, x: Array) -> Fit | None:
    """`x` with the weight at which it is nearest to being stationary, if there is one."""
    penalty = curve.form.penalty
    x = np.clip(x, penalty.lower, penalty.upper)
    moving = x * penalty.interior(x)
    slopes = penalty.l2 * x if curve.trades_ridge else penalty.kink_slopes(x)
    weight = -(curve.pull(x) @ moving) / (slopes @ moving)
    return curve.fits([weight], x[None])[0] if 0 < weight < np.inf else None


def _pull_of(curve: Curve, fit: Fit) -> float:
    """The `dual_length` of the loss's slope at a fit on the curve."""
    return fit.weight * (math.sqrt(fit.size) if curve.trades_ridge else 1.0)
