"""SVRG and SAGA, for any smooth loss with separable or group penalties and bounds.

Each iteration takes one exact gradient, and then steps on sampled rows. A row's slope is followed
along its tangent from where that gradient was taken, so the kernel needs to know no loss, and rows
can be drawn in proportion to their present curvature. A line search on the true objective makes
that safe, even for losses whose curvature has no bound.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array, spread
from talweg.forms.composite import AS_WRITTEN, Composite, Point
from talweg.functions.penalty import UNSCALED
from talweg.kernels import stochastic as kernels
from talweg.linear.outputs import Coupled
from talweg.solvers import working_set
from talweg.solvers.driver import Driver
from talweg.solvers.stochastic.judging import Judge
from talweg.solvers.stochastic.rows import Rows, Slope, Spread, inverse, least_penalty
from talweg.solvers.stochastic.settings import Stochastic

#: Unless `epochs` or `max_iter` is given, it gives up after so many passes and visits to rows.
_MOST_EPOCHS, _MOST_VISITS = 2000, 1e7
#: The range of the step, as a share of that which would put an average row's model at its minimum.
#: The more steps an iteration has for each feature, the more it gains from quiet ones.
_SHORTEST, _LONGEST = 0.4, 1.0
#: The share of draws that ignore curvature.
_UNIFORM = 0.1
#: The first iteration takes this many steps for each feature. For each row, none takes fewer than
#: would cost as much as its gradient, or more than the last of these.
_FIRST_STEPS, _FEWEST_STEPS, _MOST_STEPS = 30, 0.25, 3
#: An iteration is slow if it gains this share of what the one before did, and less than this share
#: of the objective: until then, more steps would only follow the tangents more closely.
_SLOW, _CLOSE = 0.25, 0.03
#: Features under this share of the pressure that would move them are left out of the steps.
_NEAR = 0.8
#: A feature that expects fewer visits than this may have had none.
_RARE_VISITS = 3
_PATIENCE = 12
#: Steps fade within an iteration, which takes the noise out of its last point.
_FADES = 1.0, 0.6, 0.3, 0.1
#: The change in the rows' curvature at which their chances are worked out again.
_STALE = 0.7


class _Place(NamedTuple):
    x: Array
    predictions: Array
    value: float


def solve(
    form: Composite,
    start: Array,
    settings: Stochastic,
    driver: Driver,
    placed: Callable[[Array], Array],
) -> Point:
    """`placed` puts a point on the model's coordinates, for the driver."""
    return _Search(form, settings, driver).solve(start, placed)


class _Sampling:
    """The metric of the steps and each row's chance. They cost three passes, and so are reused."""

    def __init__(self, rows: Rows, stiffness: Array) -> None:
        self.stiffness, columns = stiffness, Spread().add(rows, stiffness)
        self.origin, squares = columns.about(rows.is_full & rows.has_intercept)
        squares = np.append(squares, columns.mass)
        self.squares = (squares * rows.is_used).ravel()[rows.slots]
        self.metric = inverse(squares + rows.ridge) * (squares > 0) * rows.is_used
        #: The coordinates that no row feels, which steps would never move.
        self.is_idle = self.metric.ravel()[rows.slots] == 0
        self.lengths = rows.lengths(self.metric, self.origin)
        loads = stiffness * self.lengths
        self.chances = loads * ((1 - _UNIFORM) / (loads.sum() or 1.0)) + _UNIFORM / rows.count
        self.frequencies = np.minimum(rows.visits(self.chances), 1.0)

    def suits(self, stiffness: Array) -> bool:
        """Whether no row would overshoot at this curvature, and few are drawn in vain."""
        loads, before = stiffness * self.lengths, self.stiffness * self.lengths
        total = loads.sum()
        is_safe = (loads <= 3.5 * total * self.chances).all()
        return bool(is_safe and abs(loads - before).sum() <= _STALE * total)


class _Search:
    def __init__(self, form: Composite, settings: Stochastic, driver: Driver) -> None:
        self.form, self.settings, self.driver = form, settings, driver
        self.part = form.whole()
        self.rows: Rows | None = None
        self.sampling: _Sampling | None = None
        #: The share of the loss's safe curvature under which a row's is not allowed to fall.
        self.damping = 1.0
        self.steps, self.epochs = 0, 0.0

    def solve(self, start: Array, placed: Callable[[Array], Array]) -> Point:
        form, driver, judge = self.form, self.driver, Judge(self.form, self.driver.tol)
        most = np.inf if driver.max_iter else max(_MOST_EPOCHS, _MOST_VISITS / form.design.count)
        most = self.settings.epochs or most
        best = here = self._at(start)
        if not np.isfinite(here.value):  # Perhaps only the user's start overflows.
            best = here = self._at(np.clip(0.0, form.penalty.lower, form.penalty.upper))
        if not np.isfinite(here.value):
            return Point(np.arange(len(start)), start, np.nan, -np.inf, np.inf)
        previous_gain, awaited, momentum, stalls, least_gap = np.inf, driver.tol, 0, 0, np.inf
        while True:
            found = self._iterate(here)
            gain, size = best.value - found.value, abs(found.value - form.constant)
            noise = 8 * EPSILON * (size + abs(form.constant))
            is_slow = _SLOW * previous_gain < gain < _CLOSE * size or gain <= noise
            at_most = self.steps >= _MOST_STEPS * self._rows().count
            self.steps *= 2 if is_slow and not at_most else 1
            momentum = momentum + 1 if is_slow and at_most and gain > -noise else 0
            # The next iteration's gain, which is the error of this one.
            foreseen = gain * (gain / previous_gain if 0 < gain < previous_gain < np.inf else 1.0)
            previous_gain, earlier = max(gain, 0.0), best
            best = here = found if gain > -noise else best

            count = len(driver.history) + 1
            ends = count == driver.max_iter or self.epochs >= most or driver.out_of_time()
            is_small = foreseen <= max(awaited * size, noise)
            point = None
            # A fit without a minimiser never gains little, so it is also checked now and then.
            if is_small or ends or (judge.may_recede and count >= 8 and count.bit_count() == 1):
                point = judge.point(best.x, stalled=stalls > 1)
                if judge.is_separable:
                    return next(working_set.solve(form, AS_WRITTEN, best.x, driver))
                if is_small and point.gap:
                    awaited = abs(foreseen) / (size or 1.0) * max(driver.tol / point.gap, 1e-4)
            if gain > noise:
                stalls = 0
            elif point is not None and point.gap < 0.9 * least_gap:
                stalls, least_gap = 0, point.gap
            else:
                stalls += 1
            driver.record(best.value, np.nan if point is None else point.gap, placed(best.x))
            if driver.limit_reached() or ends or stalls >= _PATIENCE:
                return point or judge.point(best.x, stalled=True)
            if point is not None and point.gap <= driver.tol:
                return point
            if momentum > 1:
                here = self._ahead(best, earlier, (momentum - 1) / (momentum + 2))

    def _at(self, x: Array, predictions: Array | None = None) -> _Place:
        form, part = self.form, self.part
        if predictions is None:
            predictions = part.design.apply(x[part.coordinates])
        value = form.loss.value(form.loss.argument(predictions.copy()))
        return _Place(
            x, predictions, float(value + form.penalty.value(x, UNSCALED) + form.constant)
        )

    def _ahead(self, place: _Place, earlier: _Place, share: float) -> _Place:
        """Nesterov's extrapolation, over whole iterations. Zeros stay where they are."""
        penalty = self.form.penalty
        x = np.where(place.x == 0, 0.0, place.x + share * (place.x - earlier.x))
        ahead = self._at(np.clip(x, penalty.lower, penalty.upper))
        return ahead if np.isfinite(ahead.value) else place

    def _rows(self) -> Rows:
        self.rows = self.rows or Rows(self.part.design, self.part.penalty)
        return self.rows

    def _choose_features(self, x: Array, gradient: Array) -> None:
        """Leave out features that are firmly zero, if that saves half the work."""
        form, count = self.form, self.form.design.features
        penalty, pressure = form.penalty, form.penalty.pressure(gradient[None], UNSCALED)
        needed = ((x != 0) | (pressure > penalty.kinks) | (penalty.kinks == 0))[:count]
        near = needed | (pressure > _NEAR * penalty.kinks)[:count]
        near[:1] |= not near.any()
        features, held = penalty.whole_groups(np.flatnonzero(near)), self.part.features
        needed[held] = False
        if needed.any() or 2 * len(features) < len(held):
            self.part = form.restrict(features) if 2 * len(features) < count else form.whole()
            self.rows = self.sampling = None

    def _iterate(self, here: _Place) -> _Place:
        loss = self.form.loss
        u = loss.argument(here.predictions.copy())
        slopes, curvatures = loss.function.derivatives(u)
        gradient = self.form.design.adjoint(loss.dual(slopes))
        self._choose_features(here.x, gradient)
        x = here.x.copy()
        chosen = self.part.coordinates
        x[chosen] = self._pass(x[chosen], gradient[chosen], here.predictions, u, curvatures)
        whole = found = self._at(x)
        share, noise = 1.0, 8 * EPSILON * (abs(here.value) + abs(self.form.constant))

        def along(share: float) -> _Place:
            change = whole.predictions - here.predictions
            return self._at(here.x + share * (x - here.x), here.predictions + share * change)

        while not found.value <= here.value + noise:
            share /= 2
            if share < 1e-30:
                found = here
                break
            found = along(share)
        self.damping = max(self.damping / 30, 1e-6) if share == 1 else min(self.damping * 32, 1.0)
        # Far from the minimum, a tangent overstates how soon a flattening loss stops falling.
        is_far = here.value - found.value > 1e-3 * abs(here.value - self.form.constant)
        while 1 <= share < 20 and is_far and not (loss.is_quadratic or self.form.penalty.bounded):
            if not (further := along(share := 1.4 * share)).value < found.value:
                break
            found = further
        return found

    def _pass(
        self, x: Array, gradient: Array, predictions: Array, u: Array, curvatures: Any
    ) -> Array:
        """The point that steps on sampled rows reach, in the coordinates of `part`."""
        loss, penalty, rows = self.form.loss, self.part.penalty, self._rows()
        terms, floor = rows.new_terms(), self.damping * loss.function.safe_curvature(u)
        if isinstance(curvatures, Coupled):
            slope = Slope(kernels.CONTRAST)
            curvatures = Coupled(
                np.maximum(curvatures.diagonal, floor / rows.outputs), rows.outputs
            )
            terms[:, kernels.TARGET] = shares = curvatures.shares.ravel()
            weights = loss.curvature_weights * curvatures.diagonal
            stiffness = rows.heaviest(2 * weights * (1 - shares))
        else:
            slope = Slope(kernels.RAMP, (1.0, -np.inf, np.inf, 0.0))
            weights = spread(loss.curvature_weights * np.maximum(curvatures, floor), len(u))
            stiffness = rows.heaviest(weights * np.ones(len(u)))
        if self.sampling is None or not self.sampling.suits(stiffness):
            self.sampling = _Sampling(rows, stiffness)
        origin, metric, chances = self.sampling.origin, self.sampling.metric, self.sampling.chances
        total = float(stiffness @ self.sampling.lengths)

        batch = min(self.settings.batch_size or 1, rows.count)
        self.steps = self.steps or int(
            np.clip(_FIRST_STEPS * total, _FEWEST_STEPS * rows.count, rows.count)
        )
        draws = max(self.steps, 200) * batch
        self.epochs += min(draws / rows.count, _MOST_STEPS)
        each = chances.repeat(rows.outputs)
        is_saga = self.settings.algorithm == "saga"
        terms[:, kernels.WEIGHT], terms[:, kernels.CHANCE] = weights / each, each * is_saga
        step = np.clip(
            5 * np.sqrt(total / max(self.steps, 200)), _SHORTEST, _LONGEST - 0.3 * is_saga
        )
        terms[:, kernels.OFFSET] = -predictions
        last, _ = rows.run(
            x,
            gradient + penalty.linear,
            origin,
            metric * (step / max(total, 1.0)),
            self.sampling.frequencies,
            terms,
            slope,
            _drawn(chances, draws, is_saga, self.driver.random),
            batch,
            self.driver.out_of_time,
            fades=_FADES,
            averages=False,
            renews=is_saga,
        )
        if rows.is_sparse and not penalty.grouped:
            # The rare features of rows that were not drawn step on the exact gradient alone.
            visits = np.tile(draws * self.sampling.frequencies, rows.outputs)[rows.slots]
            missed = (last == x) & (visits < _RARE_VISITS) & ~self.sampling.is_idle
            last[missed] = least_penalty(penalty, x, gradient, self.sampling.squares)[missed]
        if (is_idle := self.sampling.is_idle).any():
            moves = rows.by_slot(np.where(is_idle, least_penalty(penalty, x) - x, 0.0))
            moves[:, -1] -= moves[:, :-1] @ origin
            last += moves.ravel()[rows.slots]
        return last


def _drawn(chances: Array, count: int, independently: bool, random: np.random.Generator) -> Array:
    """Rows in a random order. Unless they are drawn `independently`, as SAGA's memory needs, each
    comes within one of the number of times that it is expected, so that errors cancel.
    """
    if independently:
        counts = random.multinomial(count, chances / chances.sum())
    else:
        edges = (chances.cumsum() * (count / chances.sum()) + random.random()).astype(int)
        counts = np.diff(edges, prepend=0)
    return random.permutation(np.arange(len(chances)).repeat(counts))
