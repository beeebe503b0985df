"""Compiled SGD and Adam on the rows of a linear model, which may arrive a batch at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.arrays import Array, spread
from talweg.forms.composite import Composite
from talweg.functions.kinked import Kinked
from talweg.functions.losses import SmoothLoss
from talweg.functions.penalty import Strength
from talweg.functions.softmax import Softmax
from talweg.kernels import stochastic as kernels
from talweg.linear.outputs import diagonal_of
from talweg.solvers.driver import Driver
from talweg.solvers.stochastic.averaging import TailAverage
from talweg.solvers.stochastic.rows import Rows, Slope, Spread, inverse, least_penalty
from talweg.solvers.stochastic.settings import Stochastic
from talweg.solvers.stochastic.watch import Watch

#: The first step, as a share of that which would fit an average row.
_STEP = 0.5
#: Steps begin to shrink after this many for each feature, on smooth losses and on kinked ones.
_HOLD, _HOLD_KINKED = 30, 5
#: Unless `epochs` is given, about this many rows are visited, within these numbers of epochs.
_VISITS, _FEWEST_EPOCHS, _MOST_EPOCHS = 1_000_000, 20, 1000
_ONCE = Strength(1.0, 1.0)


def slope_of(function: SmoothLoss) -> Slope | None:
    """None if the kernel cannot work out this loss's derivative."""
    if isinstance(function, Softmax):
        return Slope(kernels.SOFTMAX)
    if function.saturation is not None:
        return Slope(kernels.ODDS, (function.saturation,))
    if function.steepness is None:
        return None
    low, high = map(float, function.slope_range())
    flat = function.flat if isinstance(function, Kinked) else 0.0
    return Slope(kernels.RAMP, (function.steepness, low, high, flat))


class Learner:
    """All that is kept between passes. It holds no data, and pickles."""

    def __init__(self, x: Array, settings: Stochastic, random: np.random.Generator) -> None:
        self.x, self.settings, self.random, self.average = x, settings, random, TailAverage()
        self.is_adam = settings.algorithm == "adam"
        self.batch = settings.batch_size or (32 if self.is_adam or settings.prescribed else 1)
        self.columns, self.moments = Spread(), None
        #: The rows met, in all and with an entry in each column; and the steps' worth of rows.
        self.count, self.filled, self.visited = 0, 0.0, 0
        self.visits: Any = 0.0
        self.weight = 0.0
        #: The direction of the largest curvature, as far as it has been found.
        self.heading: Any = None
        #: The loss's mean second derivative, of late.
        self.curvature = 0.0
        #: A learning rate that would be stable, for a message.
        self.stable: float | None = None

    @property
    def point(self) -> Array:
        return self.average.point if self.settings.average and self.visited else self.x

    def meet(self, form: Composite, rows: Rows, weight: float = 1.0) -> None:
        """Take in new rows, whose loss is a mean that stands for this much `weight`."""
        weights = rows.heaviest(spread(form.loss.curvature_weights, form.design.count))
        self.columns.add(rows, weights * weight)
        self.count += rows.count
        self.filled = self.filled + rows.visits(np.ones(rows.count))
        self.weight += weight

    def advance(
        self,
        form: Composite,
        rows: Rows,
        rate: float | None = None,
        weight: float = 1.0,
        span: tuple[float, float] = (0.0, 0.0),
        interrupted: Callable[[], bool] = bool,
    ) -> None:
        """One pass over rows that have been met, at a prescribed `rate` or with automatic steps.

        If the run has a known end, at which those reach zero, this pass is that `span` of it.
        """
        loss, size, slope = form.loss, form.design.count, slope_of(form.loss.function)
        assert slope is not None
        u = loss.argument(form.design.apply(self.point))
        slopes, curvatures = self._derivatives(form, u, rows.outputs)
        # Scaled so that each row estimates the loss of all that have been met.
        share = self.count * weight / self.weight
        stiffness = share * rows.heaviest(loss.curvature_weights * curvatures)
        batch = min(self.batch, rows.count)
        is_centred = rows.is_full & (self.filled[:-1] == self.count) & rows.has_intercept
        origin, squares = self.columns.about(is_centred & (rate is None))
        squares = np.append(squares, self.columns.mass) / self.weight
        if rate is None:
            # Scaling a rare column to unit length would leave little of each step for the others.
            scaled = self.curvature * squares * np.sqrt(inverse(self.filled / self.count))
            metric = inverse(scaled + rows.ridge) * (squares > 0) * rows.is_used
        else:
            metric = 1.0 * rows.is_used
        load = self.curvature * float(squares @ metric.max(axis=0)) or 1.0
        copies = np.ones(rows.count, int)
        if rate is None:  # A row that would overshoot is taken in several smaller steps.
            lengths = rows.lengths(metric, origin)
            copies = np.clip(np.ceil(stiffness * lengths / (2 * load)), 1, self.count).astype(int)
        order = self.random.permutation(np.arange(rows.count).repeat(copies))
        self.visits = self.visits + rows.visits(1.0 * copies)
        frequencies = np.minimum(self.visits / self.visits[-1], 1.0)
        # The penalty is applied at each step, so the rows are scaled to match.
        factors = (share * len(order) / rows.count / copies).repeat(rows.outputs)
        terms = rows.new_terms()
        terms[:, kernels.WEIGHT] = loss.slope_weights * factors
        terms[:, kernels.SCALE], terms[:, kernels.OFFSET] = loss.scale, loss.offset
        terms[:, kernels.TARGET] = loss.target
        self.stable = None if self.is_adam else 1 / load
        if rate is None:
            rate = _STEP / (
                load / batch + (batch > 1) * self._coherence(form, rows, metric, origin)
            )
            if loss.function.saturation == 0:  # An exponential has no safe step, so limit each.
                reach = rate / batch * lengths.repeat(rows.outputs) * abs(spread(loss.scale, size))
                terms[:, kernels.LIMIT] = 2 * np.sqrt(1 + self.visited / load) / reach
            if self.is_adam:  # It divides by the gradient's typical size, which is this.
                noise = np.mean((terms[:, kernels.WEIGHT] * (slopes - loss.target)) ** 2)
                seen = np.maximum(frequencies * batch, 1e-300)
                metric *= np.sqrt(noise * squares / squares[-1] / batch / np.minimum(seen, 1.0))
            hold = load * (_HOLD_KINKED if isinstance(loss.function, Kinked) else _HOLD) * batch
        else:
            hold, span = np.inf, (0.0, 0.0)
        if self.is_adam and self.moments is None:
            layout: Any = "C" if rows.is_sparse else "F"
            self.moments = np.zeros((len(rows.table), 4), order=layout)

        done = 0
        while done < len(order) and not (self.visited and interrupted()):
            # Steps are constant within a stretch, and so is the weight of its points in the mean.
            length = batch * int(max(self.visited / 2, 3 * load, 200) / batch + 1)
            stretch = order[done : (done := done + length)]
            progress = np.interp(min(done, len(order)) - len(stretch) / 2, (0, len(order)), span)
            steps = metric * (rate * (1 - progress) / np.sqrt(1 + self.visited / hold))
            self.x, mean = rows.run(
                *(self.x, form.penalty.linear, origin, steps, frequencies, terms, slope),
                *(stretch, batch, interrupted),
                moments=self.moments,
                betas=self.settings.betas,
            )
            self.average.add(mean, len(stretch))
            self.visited += len(stretch)

    def _derivatives(self, form: Composite, u: Array, outputs: int) -> tuple[Array, Array]:
        """The rows' slopes, and curvatures for them that are seldom too small."""
        loss = form.loss
        slopes, exact = loss.function.derivatives(u)
        weights = spread(loss.curvature_weights, len(u))
        each = spread(diagonal_of(exact), len(u))
        if isinstance(loss.function, Softmax):
            each = (2 * each * (1 - each)).reshape(-1, loss.function.outputs).max(axis=1)
            each = each.repeat(loss.function.outputs)
        elif loss.function.saturation == 0:  # The mean of a count is heading for its target.
            each = np.maximum(each, loss.target)
        weights = weights / (weights.sum() or 1.0)
        share = min(4 * len(u) / max(self.count * outputs, 1), 1.0) if self.curvature else 1.0
        if isinstance(loss.function, Kinked):
            # A geometric mean, which one tiny residual moves little.
            if mean := loss.function.safe_curvature(u[weights > 0]):
                self.curvature = float(mean**share * self.curvature ** (1 - share))
        else:  # With a row at zero among them, a few rows that fit well cannot pass for flat.
            safe = spread(loss.function.safe_curvature(np.append(u, 0.0)), len(u) + 1)[:-1]
            if (mean := max(weights @ each, weights @ safe / 4)) < np.inf:
                self.curvature += share * (mean - self.curvature)
        return slopes, np.maximum(each, self.curvature)

    def _coherence(self, form: Composite, rows: Rows, metric: Array, origin: Array) -> float:
        """The largest curvature of the whole loss in the metric, which limits steps on batches."""
        if self.heading is None:
            self.heading = self.random.standard_normal(rows.width + 1)
        weights = rows.heaviest(spread(form.loss.curvature_weights, form.design.count))
        root, largest = np.sqrt(metric.max(axis=0)), 0.0
        for _ in range(1 if self.visited else 6):
            x = root * self.heading / (np.linalg.norm(self.heading) or 1.0)
            y = self.curvature * weights * (rows.matrix.apply(x[:-1]) + x[-1] - origin @ x[:-1])
            self.heading = root * np.append(rows.matrix.adjoint(y) - origin * y.sum(), y.sum())
            largest = float(np.linalg.norm(self.heading))
        return largest


def solve(
    form: Composite,
    start: Array,
    settings: Stochastic,
    driver: Driver,
    placed: Callable[[Array], Array],
) -> tuple[Array, float]:
    """The best point of all the epochs, and its objective. `placed` is for the driver."""
    rows, learner = Rows(form.design, form.penalty), Learner(start, settings, driver.random)
    learner.meet(form, rows)
    penalty, loss = form.penalty, form.loss

    def measure(x: Array) -> tuple[float, float]:
        u, cost = loss.argument(form.design.apply(x)), penalty.value(x, _ONCE)
        return float(loss.value(u) + cost + form.constant), float(loss.magnitude(u) + abs(cost))

    _, squares = learner.columns.about(np.zeros(rows.width, bool))
    is_idle = np.tile(np.append(squares == 0, False), rows.outputs)[rows.slots]
    learner.x = np.where(is_idle, least_penalty(penalty, start), start)
    value, size = measure(learner.x)
    watch = Watch(settings, learner.x, value, max(size, measure(0 * start)[1]))
    epochs = settings.epochs or int(np.clip(_VISITS / rows.count, _FEWEST_EPOCHS, _MOST_EPOCHS))
    for epoch in range(epochs):
        rate = settings.rate(epoch) if settings.prescribed else None
        learner.advance(
            form, rows, rate, 1.0, (epoch / epochs, (epoch + 1) / epochs), driver.out_of_time
        )
        x = np.clip(learner.point, penalty.lower, penalty.upper)
        value = measure(x)[0]
        watch.see(x, value, epoch, learner.stable)
        driver.record(value, x=placed(x))
        if driver.limit_reached():
            break
    x, value = watch.best(learner.stable)
    if settings.average:
        for other in learner.x, _settled(form, x, learner.curvature):
            if (lower := measure(other)[0]) < value:
                x, value = other, lower
    return x, value


def _settled(form: Composite, x: Array, curvature: float) -> Array:
    """Noise keeps iterates off their kinks and bounds. Put there those that are pushed to one."""
    loss, penalty = form.loss, form.penalty
    if not (penalty.bounded or penalty.kinks.any()):
        return x
    slopes = loss.function.derivatives(loss.argument(form.design.apply(x)))[0]
    gradient = form.design.adjoint(loss.dual(slopes))
    stiffness = curvature * form.design.column_norms(loss.curvature_weights) ** 2
    for end in penalty.lower, penalty.upper, np.clip(0.0, penalty.lower, penalty.upper):
        there = np.where(np.isfinite(end), end, x)
        # The gradient that each coordinate would have there, if the others stayed.
        is_held = penalty.imbalance(there, gradient + stiffness * (there - x), _ONCE) == 0
        x = np.where(is_held, there, x)
    return x
