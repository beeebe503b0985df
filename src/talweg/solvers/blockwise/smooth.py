"""Fits and paths with a smooth loss that is not a square: all their fits share each pass."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from talweg.arrays import Array
from talweg.forms.blockwise import BlockComposite, Interrupted
from talweg.forms.composite import AS_WRITTEN, Point
from talweg.functions.penalty import Strength
from talweg.linear.outputs import diagonal_of
from talweg.solvers.blockwise import small
from talweg.solvers.blockwise.newton import Fit
from talweg.solvers.blockwise.requests import Request, Steps, serve
from talweg.solvers.blockwise.sample import Sample
from talweg.solvers.driver import Driver

#: The most entries in all the Hessians that one pass adds up.
_MOST_ENTRIES = 2e6


class Smooth:
    def __init__(self, form: BlockComposite, driver: Driver) -> None:
        self.form, self.driver, self.sample = form, driver, Sample(form)

    def solve(self, strengths: Strength, start: Array | None) -> Iterator[Point]:
        for fit in self._finished(self.form, strengths, start, self.driver):
            yield fit.result()

    def _starts(
        self, form: BlockComposite, strengths: Strength, given: Array | None
    ) -> list[Array]:
        sample, penalty = self.sample, form.penalty
        starts = sample.fits(penalty, strengths, self.driver)
        if given is not None:
            given = sample.centring.moved(np.clip(given, penalty.lower, penalty.upper), 1.0)
            first = strengths.part(slice(1))
            best, other = (sample.objective(x, penalty, first) for x in (starts[0], given))
            # Even the answer does this much worse on a sample than the sample's own fit.
            if other - best <= 3 * len(given) / sample.design.count * abs(best):
                return [given, *starts[1:]]
        return sample.refined(starts, penalty, strengths, self.driver)

    def _finished(
        self, form: BlockComposite, strengths: Strength, start: Array | None, driver: Driver
    ) -> Iterator[Fit]:
        """The fits in order. The driver hears of the steps of the first that is unfinished."""
        starts = self._starts(form, strengths, start)
        window = max(int(_MOST_ENTRIES / len(starts[0]) ** 2), 1)
        fits: dict[int, Fit] = {}
        running: dict[int, tuple[Steps[None], Request]] = {}
        for index in range(len(starts)):
            while index not in fits or index in running:
                for later in range(index + len(fits), min(index + window, len(starts))):
                    strength = strengths.part(slice(later, later + 1))
                    fits[later] = Fit(form, self.sample, strength, starts[later], driver)
                    steps = fits[later].steps()
                    running[later] = steps, next(steps)
                try:
                    if driver.out_of_time() and index:
                        raise Interrupted
                    requests = [request for _, request in running.values()]
                    answers = serve(form.sweep, requests, self.sample.centring)
                except Interrupted:
                    running.clear()
                    break
                for (key, (steps, _)), answer in zip(list(running.items()), answers, strict=True):
                    try:
                        running[key] = steps, steps.send(answer)
                    except StopIteration:
                        del running[key]
                    if len(fits[key].history) >= (driver.max_iter or np.inf):
                        running.pop(key, None)
                _report(fits[index], driver)
                if driver.limit_reached():
                    running.pop(index, None)
            _report(fits[index], driver)
            yield fits.pop(index)

    def holding_factor(self) -> float | None:
        form, inner = self.form, small.inner_driver(self.driver, 1e-6)
        pinned = replace(form, penalty=form.penalty.pinned())
        fit = next(self._finished(pinned, AS_WRITTEN, None, inner))
        if fit.direction is not None or not fit.point.gap < np.inf:
            return None
        gradient = fit.totals.gradient
        if form.equalities is not None and fit.point.multipliers is not None:
            gradient = gradient + fit.point.multipliers @ form.equalities.matrix
        # The margin keeps the first fit at zero, although its intercept is found iteratively.
        return (1 + 1e-7) * form.penalty.holding_factor(fit.x, gradient)

    def column_curvatures(self) -> Array:
        design, loss = self.sample.design, self.sample.loss
        weights = loss.curvature_weights * np.ones(design.count)
        curvatures = diagonal_of(loss.function.derivatives(np.zeros(design.count))[1])
        return design.matrix().moments(weights * np.maximum(curvatures, 0.25), centred=False)[1]


def _report(fit: Fit, driver: Driver) -> None:
    for objective, gap in fit.history[fit.reported :]:
        driver.record(objective, gap)
    fit.reported = len(fit.history)
