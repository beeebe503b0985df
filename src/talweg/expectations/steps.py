"""SGD and Adam on an expectation, given the model of each batch in turn."""

from collections.abc import Iterator

import numpy as np

from talweg.arrays import Array
from talweg.functions.penalty import UNSCALED
from talweg.reformulate import batches, composite
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.smooth.lowering import differentiable
from talweg.solvers.driver import Driver
from talweg.solvers.stochastic.settings import Stochastic
from talweg.solvers.stochastic.stepper import Stepper
from talweg.solvers.stochastic.watch import Diverged, Watch


def linear_fit(model: Model) -> composite.Lowered | None:
    """The batch as several rows of a linear model, if the compiled steps can take it."""
    try:
        terms = batches.linear_terms(model)
        # Only a number can be the intercept of every batch.
        is_array = np.repeat([v.size > 1 for v in model.layout.variables], _sizes(model))
        lowered = composite.lower(terms, is_array)
    except Declined:
        return None
    from talweg.solvers.stochastic.learner import slope_of

    form = lowered.form
    is_random = bool(terms.losses) and form.design.count > 1 and not form.penalty.tilted
    return lowered if is_random and slope_of(form.loss.function) else None


def _sizes(model: Model) -> list[int]:
    return [variable.size for variable in model.layout.variables]


def by_rows(
    models: Iterator[Model], x: Array, settings: Stochastic, most: int, driver: Driver
) -> Array:
    """Compiled steps on each row of each batch. There are at `most` so many batches."""
    from talweg.solvers.stochastic.learner import Learner
    from talweg.solvers.stochastic.rows import Rows

    learner, layout = None, None
    for number, model in enumerate(models):
        if (lowered := linear_fit(model)) is None:
            raise Declined(f"Batch {number + 1} makes a model of another kind than the first")
        form, own = (
            lowered.form,
            (lowered.level, lowered.form.design.intercept, lowered.positions.tobytes()),
        )
        if learner is None or own != layout:  # A column was constant only by chance.
            learner, layout = Learner(lowered.from_model(x), settings, driver.random), own
        value = form.value(learner.point)
        rows, span = Rows(form.design, form.penalty), (number / most, (number + 1) / most)
        learner.meet(form, rows)
        learner.advance(form, rows, span=span, interrupted=driver.out_of_time)
        x = np.empty(len(x))
        x[lowered.positions] = lowered.to_model(learner.point)
        driver.record(value, x=x)
    return x


def by_batches(
    first: Model, models: Iterator[Model], x: Array, settings: Stochastic, most: int, driver: Driver
) -> Array:
    """One step on each batch."""
    here = differentiable([first.objective], first.layout).at(x)
    watch = Watch(settings, x, float(here.value[0]), float(here.magnitudes()[0]))
    stepper = Stepper(x, settings, batches.plane_of(first))
    for number, model in enumerate(models):
        objective, penalty = batches.split_penalty(model)
        rate = settings.rate(number) if settings.prescribed else None
        value = penalty.value(stepper.x, UNSCALED)
        function = differentiable([objective], model.layout)
        value += stepper.step(function, penalty, rate, 1 - number / most)
        watch.see_batch(value, number)
        driver.record(value, x=stepper.point)
    watch.best()
    if stepper.is_running_away and watch.has_plunged:
        raise Diverged(settings, stepper.count - 1)
    return stepper.point
