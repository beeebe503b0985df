"""SGD and Adam over all the rows of a linear model, for a set number of epochs."""

from collections.abc import Callable

import numpy as np

from talweg.arrays import Array
from talweg.forms.composite import Composite
from talweg.functions.penalty import UNSCALED
from talweg.solvers.driver import Driver
from talweg.solvers.stochastic.learner import Learner
from talweg.solvers.stochastic.rows import Rows, least_penalty
from talweg.solvers.stochastic.settings import Stochastic
from talweg.solvers.stochastic.watch import Watch

#: Unless `epochs` is given, about this many rows are visited, within these numbers of epochs.
_VISITS, _FEWEST_EPOCHS, _MOST_EPOCHS = 1_000_000, 20, 1000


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
        u, cost = loss.argument(form.design.apply(x)), penalty.value(x, UNSCALED)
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
        is_held = penalty.imbalance(there, gradient + stiffness * (there - x), UNSCALED) == 0
        x = np.where(is_held, there, x)
    return x
