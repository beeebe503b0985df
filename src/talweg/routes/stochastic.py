"""The route for sums over rows, taken a few rows at a time. It is used only when asked for."""

from collections.abc import Mapping
from functools import cache
from typing import ClassVar

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.functions.kinked import Kinked
from talweg.functions.penalty import UNSCALED
from talweg.reformulate import batches, composite
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.smooth.lowering import differentiable
from talweg.reformulate.smooth.start import defined_start
from talweg.results.certificate import Status
from talweg.routes.conflicts import evident_conflict
from talweg.routes.fitting import WorkingSet
from talweg.routes.local.plan import LocalPlan
from talweg.routes.plan import Outcome
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method
from talweg.solvers.stochastic.settings import NAMED, VARIANCE_REDUCED, Stochastic
from talweg.solvers.stochastic.stepper import Plane, Stepper
from talweg.solvers.stochastic.watch import Diverged, Watch

#: A general sum is by default cut into at most this many batches, and takes about so many steps.
_MOST_BATCHES, _STEPS = 200, 6000
_UNPROVED = "Stochastic steps do not prove a minimum. More `epochs` come closer to one."


class _LinearFit(WorkingSet):
    """Reads answers as that route does, and leaves separable data to it."""

    def __init__(self, model: Model) -> None:
        self.model, self.terms = model, batches.linear_terms(model)
        self.lowered = composite.lower(self.terms)
        self.form = self.lowered.form
        self.is_smooth = not any(isinstance(term.function, Kinked) for term in self.terms.losses)

    def placed(self, x: Array) -> Array:
        return self._on_model(self.lowered.to_model(x))


class StochasticRoute(LocalPlan):
    name = "stochastic"
    methods: ClassVar[Mapping[str, Method]] = NAMED
    automatic = False

    def __init__(self, model: Model, method: Method | None = None) -> None:
        super().__init__(model)
        assert isinstance(method, Stochastic)
        self.fit: _LinearFit | None = None
        self.conflict = evident_conflict(model, {})
        if self.conflict is not None:
            self.settings = method.using("sgd")
        elif method.is_expectation:
            self.settings = method.using("sgd" if method.prescribed else "sample-average")
        else:
            self.settings = self._choose(method)
        self.name, self.algorithm = str(self.settings.algorithm), self.settings.description()

    def _choose(self, method: Stochastic) -> Stochastic:
        from talweg.solvers.stochastic.learner import slope_of

        try:
            fit, obstacle = _LinearFit(self.model), "the loss has a kink"
        except Declined as reason:
            fit, obstacle = None, str(reason)
        if fit and fit.is_smooth and not method.prescribed:
            method = method.using("svrg")
        if method.algorithm in VARIANCE_REDUCED:
            if not (fit and fit.is_smooth):
                raise Declined(f'{obstacle}. {method.algorithm!r} cannot take that: use "sgd"')
        elif fit is None or slope_of(fit.form.loss.function) is None:
            self.sum, self.plane = batches.FiniteSum(self.model), batches.plane_of(self.model)
            return method.using("sgd" if method.prescribed else "adam")
        self.fit = fit
        return method.using("sgd")

    def recognised(self) -> str:
        if self.conflict is not None:
            return "constraints that contradict each other"
        if self.settings.is_expectation:
            return "an expectation over batches of random data"
        return self.fit.recognised() if self.fit else f"a sum over {self.sum.count:,} rows"

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        if self.settings.is_expectation:
            raise ModelError(
                "A `sampler` or a `stream` serves one `problem.solve`, over variables that are "
                "arrays. For a path, call `solve` with `parameters` for each value."
            )
        if self.conflict is not None:
            return Outcome.infeasible(self.conflict)
        try:
            if self.fit is None:
                return self._general(start, driver)
            return self._linear(self.fit, start, driver)
        except Diverged as cause:
            return Outcome.failed(str(cause))

    def _linear(self, fit: _LinearFit, start: Array | None, driver: Driver) -> Outcome:
        from talweg.solvers.stochastic import epochs, variance_reduced
        from talweg.solvers.stochastic.judging import Judge

        form, lowered = fit.form, fit.lowered
        x = np.zeros(self.model.layout.size) if start is None else np.nan_to_num(start)
        x = np.clip(lowered.from_model(x), form.penalty.lower, form.penalty.upper)

        if self.settings.algorithm in VARIANCE_REDUCED:
            point = variance_reduced.solve(form, x, self.settings, driver, fit.placed)
            outcome = fit.outcome(point, driver)
            if outcome.status == Status.LIMIT and not driver.limit_reached():
                return outcome._replace(message=_slow(outcome.gap))
            return outcome
        x, value = epochs.solve(form, x, self.settings, driver, fit.placed)
        if not fit.is_smooth:
            return self._found(fit.placed(x), value, driver)
        judge = Judge(form, driver.tol)
        point = judge.point(x)
        if judge.is_separable:
            return fit.solve(None, driver)
        outcome = fit.outcome(point, driver)
        if outcome.status == Status.LIMIT and not self._is_cut_short(driver):
            return outcome._replace(status=Status.BEST_FOUND, message=_UNPROVED, multipliers=None)
        return outcome

    def _general(self, start: Array | None, driver: Driver) -> Outcome:
        settings, total, penalty = self.settings, self.sum, self.sum.penalty
        x = within(self.plane, defined_start(self.model, start), penalty.lower, penalty.upper)
        if x is None:
            return Outcome.failed(NO_POINT)
        size = settings.batch_size or max(32, -(-total.count // _MOST_BATCHES))
        # The batches are fixed, because differentiating one costs as much as several steps on it.
        parts = np.array_split(driver.random.permutation(total.count), -(-total.count // size))
        batch = cache(lambda index: total.batch(parts[index], len(parts)))
        whole = differentiable([total.objective], self.model.layout)

        def value_at(x: Array) -> float:
            return float(whole.at(x).value[0] + penalty.value(x, UNSCALED))

        stepper = Stepper(x, settings, self.plane)
        watch = Watch(settings, x, value_at(x), float(whole.at(x).magnitudes()[0]))
        epochs = settings.epochs or max(20, _STEPS // len(parts))
        for epoch in range(epochs):
            rate = settings.rate(epoch) if settings.prescribed else None
            for index in driver.random.permutation(len(parts)):
                left = 1 - stepper.count / (epochs * len(parts))
                if not np.isfinite(stepper.step(batch(index), penalty, rate, left)):
                    raise Diverged(settings, epoch)
                if driver.out_of_time():
                    break
            x = np.clip(stepper.point, penalty.lower, penalty.upper)
            value, last = value_at(x), value_at(stepper.x)
            if not value <= last:  # Where the objective is not convex, a mean may be no good.
                x, value = stepper.x, last
            watch.see(x, value, epoch)
            driver.record(value, x=x)
            if driver.limit_reached():
                break
        if stepper.is_running_away and watch.has_plunged:
            raise Diverged(settings, len(driver.history) - 1)
        return self._found(*watch.best(), driver)

    def _is_cut_short(self, driver: Driver) -> bool:
        return bool(driver.limit_reached()) and len(driver.history) != self.settings.epochs

    def _found(self, x: Array, value: float, driver: Driver) -> Outcome:
        outcome = Outcome(Status.BEST_FOUND, value, -np.inf, np.inf, x, kind="best point seen")
        if self._is_cut_short(driver):
            return outcome._replace(status=Status.LIMIT, message=driver.stop_message())
        return outcome._replace(message=_UNPROVED)


NO_POINT = "No point within the bounds meets the constraint."


def within(plane: Plane | None, x: Array, lower: Array, upper: Array) -> Array | None:
    """A point near `x` that meets the plane too, if there is one."""
    if plane is None:
        return x
    miss = plane.normal @ x + plane.offset
    if miss == 0 or (miss < 0 and not plane.is_equality):
        return x
    # Each coordinate takes an even share of the miss, or as much of it as its bounds allow.
    heading = -np.sign(miss * plane.normal)
    room = np.where(
        heading == 0, 0.0, abs((np.where(heading > 0, upper, lower) - x) * plane.normal)
    )
    room = np.minimum(room, abs(miss))
    if room.sum() < abs(miss) * (1 - 1e-12):
        return None
    moves = heading * room * (abs(miss) / room.sum()) / np.where(room > 0, abs(plane.normal), 1.0)
    return np.clip(x + moves, lower, upper)


def _slow(gap: float) -> str:
    return (
        f"Progress ended at a relative gap of {gap:.1e}. Raise `epochs`, or leave `method` out: "
        "nearly dependent columns slow stochastic steps, and not the default route."
    )
