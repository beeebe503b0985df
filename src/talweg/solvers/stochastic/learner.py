"""Compiled SGD and Adam on the rows of a linear model, which may arrive a batch at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array, pick, spread
from talweg.forms.composite import Composite
from talweg.functions.kinked import Kinked
from talweg.functions.losses import SmoothLoss
from talweg.functions.softmax import Softmax
from talweg.functions.weighted import Loss
from talweg.kernels import stochastic as kernels
from talweg.linear.outputs import diagonal_of
from talweg.solvers.stochastic.averaging import TailAverage
from talweg.solvers.stochastic.rows import Rows, Slope, Spread, inverse
from talweg.solvers.stochastic.settings import Stochastic

#: The first step, as a share of that which would fit an average row.
_STEP = 0.5
#: Steps begin to shrink after this many for each feature, on smooth losses and on kinked ones.
_HOLD, _HOLD_KINKED = 30, 5
#: The number of rows on which curvature is estimated within a pass.
_PROBED = 300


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


class _Plan(NamedTuple):
    """The arguments of `Rows.run` for one pass."""

    origin: Array
    steps: Array
    frequencies: Array
    terms: Array
    order: Array
    #: An average row's curvature in the metric of the steps: about the number of features.
    load: float


class Learner:
    """All that is kept between passes. It holds no data, and pickles."""

    def __init__(self, x: Array, settings: Stochastic, random: np.random.Generator) -> None:
        self.x, self.settings, self.random, self.average = x, settings, random, TailAverage()
        self.is_adam = settings.algorithm == "adam"
        self.batch = settings.batch_size or (
            32 if settings.prescribed else 8 if self.is_adam else 1
        )
        self.columns = Spread()
        self.moments: Array | None = None
        #: The rows met and those stepped on; then, for each column, those that had an entry in it.
        self.count, self.visited = 0, 0
        self.filled: Any = 0.0
        self.visits: Any = 0.0
        self.weight = 0.0
        #: The mean squared slope over the span of Adam's memory, and the weight gathered in it.
        self.noise = np.zeros(2)
        #: The direction of the largest curvature, as far as it has been found.
        self.heading: Any = None
        #: The loss's mean second derivative, of late.
        self.curvature = 0.0
        #: A learning rate that would be stable, for a message.
        self.stable: float | None = None

    @property
    def point(self) -> Array:
        return self.average.point if self.settings.average and self.visited else self.x

    def credit(self, count: int) -> None:
        """Count the start as the outcome of so many rows, which later ones do not outweigh."""
        self.average.add(self.x, count)
        self.visited += count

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
        loss, slope, batch = form.loss, slope_of(form.loss.function), min(self.batch, rows.count)
        assert slope is not None
        u = loss.argument(form.design.apply(self.x if self.is_adam else self.point))
        self._note_curvature(loss, u, rows.count / self.count)
        # Scaled so that each row estimates the loss of all that have been met.
        plan = self._plan(form, rows, u, self.count * weight / self.weight, rate)
        if self.is_adam and self.moments is None:
            layout: Any = "C" if rows.is_sparse else "F"
            self.moments = np.zeros((len(rows.table), 4), order=layout)
        hold = plan.load * batch * (_HOLD_KINKED if isinstance(loss.function, Kinked) else _HOLD)
        order, done, planned = plan.order, 0, self.curvature
        while done < len(order) and not (done and interrupted()):
            # Steps are constant within a stretch, and so is the weight of its points in the mean.
            length = batch * int(max(self.visited / 2, 3 * plan.load, 200) / batch + 1)
            stretch, factor = order[done : done + length], 1.0
            if rate is None:
                if done:  # Early on, the residuals change much within a pass.
                    self._note_curvature(*_on_rows(loss, rows, stretch[:_PROBED], self.x), 0.2)
                progress = np.interp(done + len(stretch) / 2, (0, len(order)), span)
                factor = (1 - progress) / np.sqrt(1 + self.visited / hold)
                factor *= planned / self.curvature if planned else 1.0
            self.x, mean = rows.run(
                self.x,
                form.penalty.linear,
                plan.origin,
                factor * plan.steps,
                plan.frequencies,
                plan.terms,
                slope,
                stretch,
                batch,
                interrupted,
                moments=self.moments,
                betas=self.settings.betas,
            )
            self.average.add(mean, len(stretch))
            self.visited, done = self.visited + len(stretch), done + length

    def _plan(
        self, form: Composite, rows: Rows, u: Array, share: float, rate: float | None
    ) -> _Plan:
        loss, batch = form.loss, min(self.batch, rows.count)
        is_centred = rows.is_full & (self.filled[:-1] == self.count) & rows.has_intercept
        origin, squares = self.columns.about(is_centred & (rate is None))
        squares = np.append(squares, self.columns.mass) / self.weight
        metric, copies = 1.0 * rows.is_used, np.ones(rows.count, int)
        if rate is None:
            # Scaling a rare column to unit length would leave little of each step for the others.
            scaled = self.curvature * squares * np.sqrt(inverse(self.filled / self.count))
            metric *= inverse(scaled + rows.ridge) * (squares > 0)
        load = self.curvature * float(squares @ metric.max(axis=0)) or 1.0
        if rate is None:  # A row that would overshoot is taken in several smaller steps.
            curvatures = np.maximum(_row_curvatures(loss, u), self.curvature)
            lengths = rows.lengths(metric, origin)
            loads = share * rows.heaviest(loss.curvature_weights * curvatures) * lengths
            copies = np.clip(np.ceil(loads / (2 * load)), 1, self.count).astype(int)
        order = self.random.permutation(np.arange(rows.count).repeat(copies))
        order = np.resize(order, -(-len(order) // batch) * batch)  # The last batch is a full one.
        self.visits = self.visits + rows.visits(1.0 * copies)
        frequencies = np.minimum(self.visits / self.visits[-1], 1.0)
        # The penalty is applied at each step, so the rows are scaled to match.
        weights = loss.slope_weights * (share * copies.mean() / copies).repeat(rows.outputs)
        terms = rows.new_terms()
        terms[:, kernels.WEIGHT], terms[:, kernels.TARGET] = weights, loss.target
        terms[:, kernels.SCALE], terms[:, kernels.OFFSET] = loss.scale, loss.offset
        if rate is not None:
            if not (self.is_adam or self.visited):
                self.stable = 1 / load
            return _Plan(origin, rate * metric, frequencies, terms, order, load)

        coherence = self._coherence(form, rows, metric, origin) if batch > 1 else 0.0
        rate = _STEP / (load / batch + coherence)
        if loss.function.saturation == 0:  # An exponential has no safe step, so limit each.
            reach = rate / batch * lengths.repeat(rows.outputs) * np.abs(loss.scale)
            terms[:, kernels.LIMIT] = 2 * np.sqrt(1 + self.visited / load) / reach
        if self.is_adam:  # It will divide by the gradient's typical size, so multiply by that.
            noise = np.mean((weights * (loss.function.derivatives(u)[0] - loss.target)) ** 2)
            kept = self.settings.betas[1] ** (len(order) / batch)
            self.noise += (1 - kept) * (np.array([noise, 1.0]) - self.noise)
            variances = self.noise[0] / self.noise[1] * squares / squares[-1] / batch
            metric *= np.sqrt(variances * inverse(np.minimum(frequencies * batch, 1.0)))
        return _Plan(origin, rate * metric, frequencies, terms, order, load)

    def _note_curvature(self, loss: Loss, u: Array, share: float) -> None:
        """Update `curvature` from some rows, which are this `share` of all that have been met."""
        weights = spread(loss.curvature_weights, len(u))
        share = min(4 * share, 1.0) if self.curvature else 1.0
        if not weights.any():
            return
        if isinstance(loss.function, Kinked):
            # A geometric mean, which one tiny residual moves little.
            if mean := loss.function.safe_curvature(u[weights > 0]):
                self.curvature = float(mean**share * self.curvature ** (1 - share))
            return
        # With a row at zero among them, a few rows that fit well cannot pass for flat.
        safe = spread(loss.function.safe_curvature(np.append(u, 0.0)), len(u) + 1)[:-1]
        mean = max(weights @ _row_curvatures(loss, u), weights @ safe / 4) / weights.sum()
        if mean < np.inf:
            self.curvature += share * (mean - self.curvature)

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


def _row_curvatures(loss: Loss, u: Array) -> Array:
    each = spread(diagonal_of(loss.function.derivatives(u)[1]), len(u))
    if isinstance(loss.function, Softmax):
        outputs = loss.function.outputs
        return (2 * each * (1 - each)).reshape(-1, outputs).max(axis=1).repeat(outputs)
    # The mean of a count is heading for its target.
    return np.maximum(each, loss.target) if loss.function.saturation == 0 else each


def _on_rows(loss: Loss, rows: Rows, chosen: Array, x: Array) -> tuple[Loss, Array]:
    """The loss of some rows, and its argument at `x`."""
    index = (chosen[:, None] * rows.outputs + np.arange(rows.outputs)).ravel()
    parts = (pick(each, index) for each in (loss.weights, loss.scale, loss.offset, loss.target))
    own, values = Loss(loss.function, *parts), rows.by_slot(x)
    predictions = rows.matrix.take_rows(chosen).apply(values[:, :-1]) + values[:, -1:]
    return own, own.argument(predictions.T.ravel())
