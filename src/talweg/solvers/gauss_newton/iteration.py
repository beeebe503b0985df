"""The Levenberg-Marquardt iteration, with a second-order correction of each step."""

import math
from collections.abc import Callable

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.forms.residuals import Misfit
from talweg.solvers.gauss_newton import separable
from talweg.solvers.gauss_newton.large import LargeSystems
from talweg.solvers.gauss_newton.region import Step, Subproblem
from talweg.solvers.gauss_newton.systems import DenseGram, DenseSystem

#: A step's bend is the length of its correction over its own. These are the aim and the limit.
_AIMED_BEND, _MOST_BEND = 0.25, 0.5
#: A step may not leave a parameter with less than this share of its squared influence.
_EVAPORATED, _MOST_EVAPORATIONS = 1e-3, 6
#: After this many steps held back by the region, linear parameters are projected out.
_SLOW_STEPS = 10
#: The rounding error in the sum, as a share of its terms.
_NOISE = 4 * EPSILON
_MOST_TRIALS = 200


class Iteration:
    """Carries the point and the trust region from one step to the next."""

    def __init__(self, point: Misfit, accuracy: float, out_of_time: Callable[[], bool]) -> None:
        """It ends when a full step promises to remove less than `accuracy` of the sum."""
        self.form, self.accuracy, self.out_of_time = point.form, accuracy, out_of_time
        linear = point.linear
        self.large = LargeSystems(linear, out_of_time) if linear.is_large else None
        self.restart(point)

    @property
    def can_project(self) -> bool:
        return separable.linear_coordinates(self.point) is not None

    def restart(self, point: Misfit, *, project: bool = False) -> None:
        self.point, self.limits, linear = point, self.form.limits, point.linear
        #: The largest that each column's sum of squares, and each coordinate's square, have been.
        self.squares, self.sizes = np.maximum(linear.squares, 1e-300), point.x**2
        self.radius = math.sqrt(max(self.squares.dot(self.sizes), point.total))
        self.damping, self.last_promise = 0.0, math.inf
        #: Whether to use the exact Hessian; steps before it may be tried; the next such wait.
        self.exact, self.wait, self.patience = False, 0, 1
        self.slow_steps = _SLOW_STEPS if project else 0
        self.projected: Array | None = None

    def advance(self) -> bool:
        """Take a step, unless the point is as good as steps can make it."""
        if self.slow_steps == _SLOW_STEPS:
            self._begin_projecting()
        point = self.point
        linear = point.linear
        if point.total == 0:
            return False
        if self.form.precision > EPSILON:
            # A black box takes these from its latest differences, which a wild trial would spoil.
            self.form.term_sizes(point.rows)
        metric = self._metric()
        part, slope = self.form.around(point), linear.slope
        if part is not self.form:
            self.limits, slope = part.limits, slope + part.tilt
        room = self.limits - point.x if part.bounded else None
        if self.exact:
            system = self.large.exact(point) if self.large else DenseSystem(point.curvature)
            if system and self._search(Subproblem(system, slope, metric, room)):
                return True
            if self.exact and system:
                return False
            self._give_up_exact()
        system = self.large.gram(linear) if self.large else DenseGram(linear)
        return self._search(Subproblem(system, slope, metric, room))

    def _give_up_exact(self) -> None:
        if self.exact:
            self.exact, self.wait, self.patience = False, self.patience, 2 * self.patience

    def _begin_projecting(self) -> None:
        self.slow_steps += 1
        self.projected = separable.linear_coordinates(self.point)
        if self.projected is not None:
            self.point = separable.refitted(self.point, self.projected)
            self.squares = np.maximum(self.point.linear.squares, 1e-300)
            self.radius, self.damping = math.sqrt(self.point.total), 0.0

    def _metric(self) -> Array:
        """A step is long if it changes the residuals much, or a parameter by its own size.

        Without the second, a parameter with little influence would be thrown far away.
        """
        point = self.point
        self.squares = np.maximum(self.squares, point.linear.squares)
        if self.large:
            return self.squares
        self.sizes = np.maximum(self.sizes, point.x * point.x)
        relative = point.total / self.sizes
        relative[relative > 1e290] = 0.0
        metric = np.maximum(self.squares, relative)
        if self.projected is not None:
            metric[self.projected] = 1e-12 * point.linear.squares[self.projected] + 1e-300
        return metric

    def _search(self, problem: Subproblem) -> bool:
        """Shrink the region until a step is good enough to take."""
        point, shrunk, evaporations = self.point, False, 0
        for _ in range(_MOST_TRIALS):
            step = problem.step(self.radius, self.damping)
            if step is None or not math.isfinite(step.promise) or self.out_of_time():
                self._give_up_exact()
                return False
            self.damping = step.damping
            if step.is_full and step.promise <= self.accuracy * point.total:
                return False
            if step.damping and not shrunk and step.promise < 1e-10 * point.total:
                self.radius *= 100  # Too short a step to tell anything by.
                continue
            if not step.promise > 0:
                return False
            trial = self._moved(step.change, problem.room)
            if math.isnan(trial.total) and self._keep_signs(problem, step, trial):
                shrunk = True
                continue
            gain = (point.total - trial.total) / step.promise
            doubtful = not abs(gain - 1) < 0.5 and self.form.may_hide(point, step.promise)
            if doubtful and step.promise <= _NOISE * point.terms:
                return self._polish(step, trial)
            trial, bend = self._corrected(problem, step, trial, gain)
            first_gain, gain = gain, (point.total - trial.total) / step.promise
            if not bend <= _MOST_BEND:
                shrink = min(max(_AIMED_BEND / bend, 0.1), 0.5) if bend < math.inf else 0.25
            elif not gain > 1e-4:
                shrink = 0.4
            elif not self._is_usable(trial):
                shrink = 0.25
            elif evaporations < _MOST_EVAPORATIONS and self._has_evaporated(trial):
                shrink, evaporations = 0.25, evaporations + 1
            else:
                self._accept(step, trial, gain, bend)
                # Gauss-Newton's error falls by |gain - 1| a step, where residuals are large.
                slow = trial.total > 0.9 * point.total and abs(first_gain - 1) > 0.05
                self.exact |= slow and bend < 0.1 and self.wait <= 0 and self.form.has_hessian
                return True
            self.radius, self.damping, shrunk = shrink * step.length, self.damping / shrink, True
        return False

    def _keep_signs(self, problem: Subproblem, step: Step, trial: Misfit) -> bool:
        """Restrain the coordinates that changed sign, which is the usual way out of a domain.

        Shortening the whole step would stop the others too, as these near zero.
        """
        x = self.point.x
        crossed = x * trial.x < 0
        stiff = (step.length / (0.7 * x[crossed])) ** 2
        if not (crossed.any() and np.isfinite(stiff).all()):
            return False
        problem.metric = problem.metric.copy()
        problem.metric[crossed], self.radius = stiff, step.length
        return True

    def _moved(self, change: Array, room: Array | None) -> Misfit:
        x = self.point.x + change
        if room is not None:
            lower, upper = self.limits
            x = np.where(change <= room[0], lower, np.where(change >= room[1], upper, x))
            x = np.clip(x, lower, upper)
        trial = self.form.at(x)
        return trial if self.projected is None else separable.refitted(trial, self.projected)

    def _corrected(
        self, problem: Subproblem, step: Step, trial: Misfit, gain: float
    ) -> tuple[Misfit, float]:
        """The trial point, moved to undo what the linear model missed if that helps; and the bend.

        This is geodesic acceleration, with the trial itself as the second difference.
        """
        if not (math.isfinite(trial.total) and step.length):
            return trial, math.inf
        if self.projected is not None or (step.is_full and abs(gain - 1) < 0.01):
            return trial, 0.0
        if self.large and gain > 0.75:
            return trial, _AIMED_BEND / 2
        linear = self.point.linear
        miss = trial.residuals - self.point.residuals
        miss -= linear.columns @ step.change
        if linear.weights is not None:
            miss *= linear.weights
        correction = step.solve(linear.adjoint(miss))
        bend = problem.length(correction) / step.length
        if gain < 0.75 and 1e-3 < bend <= _MOST_BEND:
            other = self._moved(step.change - correction, problem.room)
            if other.total < trial.total:
                return other, bend
        return trial, bend

    def _is_usable(self, trial: Misfit) -> bool:
        if not math.isfinite(trial.linear.squares.sum()):
            return False
        projected = self.projected
        return projected is None or not separable.have_crossed(self.point, trial, projected)

    def _has_evaporated(self, trial: Misfit) -> bool:
        """Whether the step has gone so far that a parameter has stopped mattering.

        The sum may well be lower there, but no derivative would lead back from such a plateau.
        """
        point = self.point
        least = _EVAPORATED * min(trial.total / point.total, 1.0)
        if self.large or not np.count_nonzero(trial.linear.squares < least * point.linear.squares):
            return False
        return not ((trial.x == self.limits) & (trial.x != point.x)).any()

    def _accept(self, step: Step, trial: Misfit, gain: float, bend: float) -> None:
        if gain < 0.25:
            self.radius = 0.4 * step.length
        elif gain > 0.7:
            most = 2.0 if abs(gain - 1) > 0.01 else 4.0
            growth = max(_AIMED_BEND / bend, 1.0) if bend * most > _AIMED_BEND else most
            self.radius = max(self.radius, growth * step.length)
            self.damping /= growth
        self.point, self.last_promise = trial, step.promise
        self.wait -= 1
        self.slow_steps += not step.is_full

    def _polish(self, step: Step, trial: Misfit) -> bool:
        """Where rounding hides the fall in the sum, take full steps for as long as they shrink."""
        point = self.point
        if not (step.is_full and step.promise < 0.8 * self.last_promise):
            return False
        if not (trial.total <= point.total + _NOISE * point.terms and self._is_usable(trial)):
            return False
        self.point, self.last_promise = trial, step.promise
        return True
