"""The route for equations that determine all but a few unknowns, as a kinetic model's do."""

from contextlib import suppress

import numpy as np

from talweg.arrays import Array
from talweg.forms.implicit import Implicit, ImplicitAt, States
from talweg.forms.residuals import Residuals
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.functions.piecewise import Abs, Max, Pinball
from talweg.reformulate import affine
from talweg.reformulate.affine import Affine
from talweg.reformulate.model import Declined, Model, limits
from talweg.reformulate.smooth.lowering import differentiable, lower
from talweg.reformulate.smooth.residuals import SumOfLosses, recognise
from talweg.results.certificate import Status
from talweg.routes.local.plan import LocalPlan
from talweg.routes.plan import Outcome
from talweg.solvers import gauss_newton
from talweg.solvers.descent import loop
from talweg.solvers.driver import Driver
from talweg.solvers.gauss_newton.lifted import lifted_fit

#: A fit that leaves this share of the data's variation may have lost step with an oscillation.
_POOR = 0.1
_FIRMNESSES = 3.0, 30.0, 300.0
_KINKED = "The objective has kinks, which this route cannot follow. Leave `method` out."
_UNSOLVED = "Newton's method found no solution of the equations from this start."


class EliminationRoute(LocalPlan):
    name = "elimination"
    algorithm = "Newton's method for the states, inside a search over the other unknowns"

    def __init__(self, model: Model, split: States, observed: Array | None = None) -> None:
        """`observed` is a further start, whose states pass through the observations."""
        super().__init__(model)
        self.split, self.observed, self.limits = split, observed, limits(model)
        self.losses: SumOfLosses | None = None
        with suppress(Declined):
            losses = recognise(model)
            if losses.l1 is None and all(block.loss is None for block in losses.blocks):
                self.losses = losses

    def recognised(self) -> str:
        states, free, _ = self.split
        return f"equations for {len(states):,} states, with {len(free):,} other unknowns"

    def outcome(self, answer: LocalAnswer) -> Outcome:
        outcome = super().outcome(answer)
        linear = not any(each.excess.calls for each in self.model.conditions)
        if answer.status != Status.LOCAL or len(self.split.free) or not linear:
            return outcome
        assert answer.objective is not None
        kind = "the only feasible point"
        return outcome._replace(status=Status.OPTIMAL, bound=answer.objective, gap=0.0, kind=kind)

    def search(self, start: Array, driver: Driver) -> LocalAnswer:
        model, split = self.model, self.split
        if self.losses is None:
            rows = model.remember(lower).rows
        else:
            equations = [each.excess for each in model.conditions]
            rows = differentiable([*self._squares(), *equations], model.layout)
        form, callback = Implicit(rows, split, driver.out_of_time), driver.callback

        def whole(free: Array | None) -> Array:
            x = (start if form.base is None else form.base.point.x).copy()
            x[split.free] = x[split.free] if free is None else free
            return x

        if callback is not None:
            driver.callback = lambda line, free: callback(line, whole(free))
        try:
            with np.errstate(all="ignore"):
                return self._search(form, start, driver)
        finally:
            driver.callback = callback

    def _search(self, form: Implicit, start: Array, driver: Driver) -> LocalAnswer:
        bounds = self.limits[:, self.split.free]
        if (first := self._first(form, start, driver)) is None:
            if driver.limit_reached():
                message = driver.stop_message()
                objective = self._objective(form.rows.at(start).value[: form.shape[0]])
                return LocalAnswer(Status.LIMIT, start, objective, violation=1.0, message=message)
            return LocalAnswer(Status.FAILED, start, None, violation=1.0, message=_UNSOLVED)
        form.base = first
        if not len(first.x):  # A solution at which the equations are regular has none beside it.
            regular = np.isfinite(first.linear.correction(first.point)).all()
            status, objective = (
                Status.LOCAL if regular else Status.LIMIT,
                self._objective(first.value),
            )
            driver.record(objective)
            answer = LocalAnswer(status, first.x, objective, stationarity=0.0)
        elif any(
            isinstance(each.function, Abs | Pinball | Max) for each in self.model.objective.calls
        ):
            # Its minimum lies on a kink, which the general route handles once the equations hold.
            answer = LocalAnswer(Status.LIMIT, first.x, float(first.value[0]), message=_KINKED)
        elif self.losses is None:
            answer = loop.solve(Smooth(form, np.zeros(0, bool), *bounds), first.x, None, driver)
        else:
            fit = Residuals(form, bounds, report=self.losses.objective)
            answer = gauss_newton.solve(fit, first.x, driver)
        last = form.base if answer.x is None else form.at(answer.x)
        assert isinstance(last, ImplicitAt)
        if answer.x is None or not last.defined or answer.direction is not None:
            message = answer.message or _UNSOLVED
            return LocalAnswer(Status.FAILED, last.point.x, None, violation=1.0, message=message)
        return self._completed(answer, last, driver.tol)

    def _objective(self, values: Array) -> float:
        return self.losses.objective(float(values @ values)) if self.losses else float(values[0])

    def _first(self, form: Implicit, start: Array, driver: Driver) -> ImplicitAt | None:
        """The lowest of the solutions at the start's free coordinates, and at better ones."""
        free, observed = self.split.free, self.observed
        if observed is None or not (self.losses and len(free)):
            return form.settled(start)
        fitted, arrived = lifted_fit(form, observed, self.limits[:, free], driver)
        found = [form.settled(fitted)]
        if start[free].any() or not (arrived and found[0]):
            found.append(form.settled(start))
        best, variation = _lowest(found), _variation(form, observed)
        if best is None or best.value @ best.value > _POOR * variation:
            relaxed = self._relaxed(form, observed, variation, driver)
            best = _lowest(
                [best, form.settled(lifted_fit(form, relaxed, self.limits[:, free], driver)[0])]
            )
        return best

    def _relaxed(self, form: Implicit, x: Array, variation: float, driver: Driver) -> Array:
        """Fit with the equations as penalties that grow, so that the data keeps the states in step.

        A weak penalty compares the model with the data over short stretches of time only.
        """
        model, states = self.model, self.split.states
        lengths = np.zeros(len(x))
        lengths[states] = self.split.lengths(x)
        lengths[states] += (lengths[states] == 0) * lengths.max()
        sizes = (abs(form.rows.at(x).jacobian()) @ lengths)[form.shape[0] :]
        weights = np.sqrt(variation / len(states)) / sizes
        equations = affine.concatenate([each.excess for each in model.conditions])
        for firmness in _FIRMNESSES if variation and np.isfinite(weights).all() else ():
            rows = [*self._squares(), equations.scaled(firmness * weights)]
            penalised = Residuals(differentiable(rows, model.layout), self.limits)
            if not driver.limit_reached():
                x = gauss_newton.rough_fit(penalised, x, driver, steps=25).x
        return x

    def _squares(self) -> list[Affine]:
        assert self.losses is not None
        return [block.residuals.scaled(np.sqrt(block.weights)) for block in self.losses.blocks]

    def _completed(self, answer: LocalAnswer, last: ImplicitAt, tol: float) -> LocalAnswer:
        """The answer on every coordinate, with the equations checked as they were written."""
        point, states, count = last.point, self.split.states, len(last.value)
        weights = np.ones(1) if self.losses is None else 2 * last.value
        if self.losses and self.losses.rooted:
            weights = weights / (2 * np.linalg.norm(last.value) or 1.0)
        weights = last.linear.completed(weights)
        x = np.clip(point.x, *self.limits)
        prices = np.where((x == self.limits).any(axis=0), point.gradient(weights), 0.0)
        prices[states] = 0.0
        rows = point if np.array_equal(x, point.x) else last.form.rows.at(x)
        # A state that has faded away is still known only to the rounding of its greatest size.
        lengths = abs(x)
        lengths[states] += 1e-6 * self.split.lengths(x)
        sizes = rows.magnitudes() + abs(last.linear.jacobian) @ lengths
        unmet = float((abs(rows.value) / (sizes + 1e-300))[count:].max())
        answer = answer._replace(x=x, multipliers=weights[count:], prices=prices, violation=unmet)
        if not unmet <= tol:
            message = f"Within the bounds, the equations are violated by {unmet:.1e} of their size."
            return answer._replace(status=Status.LIMIT, message=message)
        return answer


def _lowest(found: list[ImplicitAt | None]) -> ImplicitAt | None:
    return min(filter(None, found), key=lambda each: each.value @ each.value, default=None)


def _variation(form: Implicit, x: Array) -> float:
    """The sum of squares if each state stayed at its mean."""
    runs = form.split.runs
    counts = np.diff(runs, append=len(x))
    residuals = form.rows.at((np.add.reduceat(x, runs) / counts).repeat(counts)).value
    return float(np.square(residuals[: form.shape[0]]).sum())
