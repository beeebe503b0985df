"""The routes for a smooth loss with separable penalties, and their paths."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.forms.composite import AS_WRITTEN, Point
from talweg.forms.duality import FEASIBLE, Survey
from talweg.functions.losses import Square
from talweg.functions.penalty import Strength
from talweg.linear.ordering import is_stencil
from talweg.linear.outputs import diagonal_of
from talweg.reformulate import composite
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.terms import Terms
from talweg.results.certificate import Status
from talweg.routes.conflicts import unless_conflicting
from talweg.routes.grids import NOT_A_FACTOR, Family, Span
from talweg.routes.plan import Outcome, Plan, described, unfinished
from talweg.solvers import compression, least_squares, working_set
from talweg.solvers.driver import Driver

SEPARABLE = (
    "The objective falls for ever along result.direction(variable), so no finite estimate is "
    "valid: the data is separable, at least in part. Add an L1 or L2 penalty, or bounds."
)


class CompositePlan(Plan):
    """Maps what is found on a `Composite` back to the model."""

    lowered: composite.Lowered

    def _on_model(self, values: Array) -> Array:
        """From the form's coordinates to the model's."""
        placed = np.zeros(len(values))
        placed[self.lowered.positions] = values
        return placed[: self.model.layout.size]

    def _multipliers(self, rows: Array, of_rows: Any, prices: Array | None) -> Array | None:
        if not self.model.layout.row_count:
            return None
        multipliers = np.zeros(self.model.layout.row_count)
        if of_rows is not None:
            multipliers[rows] = of_rows
        if self.model.box is not None and prices is not None:
            self.model.box.add_multipliers(multipliers, self._on_model(prices))
        return multipliers


class _Fit(CompositePlan):
    def __init__(self, model: Model) -> None:
        self.model = model
        self.terms = model.remember(Terms)
        composite.check(self.terms)
        self._check()
        self.lowered = model.remember(lambda _: composite.lower(self.terms), key=composite.Lowered)
        self.form = self.lowered.form

    def _check(self) -> None:
        """Decline, before any work on the data."""

    def recognised(self) -> str:
        design, loss, penalty = self.form.design, self.form.loss, self.form.penalty
        kind, name = penalty.kind, loss.function.model
        if kind and loss.is_quadratic:
            names = {"L1": "lasso", "L2": "ridge regression", "elastic-net": "elastic net"}
            name = names.get(kind, f"{kind} lasso")
        elif kind:
            name = f"{kind}-penalised {name}"
        features = {
            "an intercept": design.intercept,
            "sample weights": not isinstance(loss.weights, float),
            "bounds": self.terms.bounded,
            "linear constraints": self.form.equalities is not None,
            "a linear term": penalty.tilted,
        }
        shape = design.count, self.model.layout.size - design.intercept
        return described(name, features, shape, design.is_sparse)

    def outcome(self, point: Point, driver: Driver) -> Outcome:
        lowered, layout = self.lowered, self.model.layout
        if lowered.centring is not None:
            width = len(lowered.positions)
            point = point._replace(coordinates=np.arange(width), values=point.dense(width))
        numbers = point.objective, point.bound, point.gap
        if point.direction is not None:
            direction = self._on_model(lowered.to_model(point.direction))
            outcome = Outcome(Status.UNATTAINED, *numbers, direction=direction, message=SEPARABLE)
            if point.gap <= driver.tol:
                return outcome
            message = f"{SEPARABLE} Its infimum is not certified. {unfinished(driver, point.gap)}"
            return outcome._replace(status=Status.LIMIT, message=message)
        if not np.isfinite(point.objective):
            return Outcome.failed("The objective overflows.")
        entries, positions = lowered.to_model(point.values), lowered.positions[point.coordinates]
        if self.form.equalities is not None:
            is_own = positions < layout.size  # The others are slacks.
            entries, positions = entries[is_own], positions[is_own]
        multipliers = self._multipliers(lowered.rows, point.multipliers, point.prices)
        solution = entries, positions, multipliers
        outcome = Outcome(Status.OPTIMAL, *numbers, *solution, violation=point.violation)
        if point.gap <= driver.tol:
            return outcome
        return outcome._replace(status=Status.LIMIT, message=unfinished(driver, point.gap))

    def can_mend(self, x: Array) -> bool:
        equalities, penalty, lowered = self.form.equalities, self.form.penalty, self.lowered
        if equalities is None or lowered.centring is not None:
            return False
        return equalities.can_mend(lowered.from_model(x), penalty.lower, penalty.upper)


class LeastSquares(_Fit):
    name = "least-squares"
    algorithm = "Cholesky or QR factorisation with iterative refinement"

    def _check(self) -> None:
        for term in self.terms.losses:
            if not isinstance(term.function, Square):
                raise Declined(f"the loss is {term.function.name}, not a sum of squares")
        if np.count_nonzero(self.terms.separable[0]):
            raise Declined("there is an L1 penalty")
        if self.terms.groups is not None:
            raise Declined("there is a group penalty")
        if self.terms.conditions:
            raise Declined("there are constraints")
        if self.terms.bounded and np.isfinite(self.terms.separable[2:4]).any():
            raise Declined("there are bounds")

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        return self.outcome(least_squares.solve(self.form, self.lowered.level, driver), driver)


class WorkingSet(_Fit):
    name = "working-set"
    algorithm = "proximal Newton on a growing set of features, with an active-set finish"
    fails_on_nan = True

    def _check(self) -> None:
        terms = self.terms
        if terms.groups is not None or terms.separable[0].any():
            return
        maps = [linear for term in terms.losses for linear in term.argument.terms.values()]
        if all(isinstance(term.function, Square) for term in terms.losses) and any(
            map(is_stencil, maps)
        ):
            raise Declined("on differences of neighbours, coordinate descent is slow")

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        start = None if start is None else self.lowered.from_model(start)
        return self.outcome(next(working_set.solve(self.form, AS_WRITTEN, start, driver)), driver)

    def span(self, family: Family) -> Span | None:
        scales = self.terms.scaled_penalties(Terms(family.zero))
        return scales and self.span_of(scales)

    def span_of(self, scales: tuple[bool, bool]) -> Span:
        """For a parameter that `scales` the kinks, the ridge or both."""
        if not scales[0]:
            return Span(self._largest_l2(), 1e-7)
        design = self.form.design
        return Span(self._largest_l1(), 1e-2 if design.count < design.features else 1e-4)

    def _largest_l1(self) -> float:
        """A factor on the L1 and group weights that holds their coefficients nearest to zero."""
        form, driver = self.form, Driver(1e-9, progress=False)
        pinned = replace(form, penalty=form.penalty.pinned())
        point = next(working_set.solve(pinned, AS_WRITTEN, None, driver))
        if point.direction is not None or point.violation > FEASIBLE:
            raise Declined("there is no solution with every penalised coefficient zero")
        x = point.dense(form.design.width)
        multipliers = None if point.multipliers is None else point.multipliers[None]
        survey = Survey(form, form.whole(), x[None], AS_WRITTEN, multipliers=multipliers)
        # The margin keeps the first fit at zero where its intercept is found iteratively.
        margin = 1.0 if form.loss.is_quadratic else 1 + 1e-7
        return margin * form.penalty.holding_factor(x, survey.gradient[0])

    def _largest_l2(self) -> float:
        """No ridge makes a coefficient zero; this factor shrinks each a thousandfold or more."""
        design, loss = self.form.design, self.form.loss
        _, curvatures = loss.function.derivatives(np.zeros(design.count))
        weights = loss.curvature_weights * np.maximum(diagonal_of(curvatures), 0.25)
        squares = design.matrix().moments(weights, design.intercept)[1]
        ridge = self.form.penalty.l2[: design.features]
        return float(1e3 * (squares[ridge > 0] / ridge[ridge > 0]).max(initial=0.0))


class PenaltyPath:
    """The solutions as one parameter scales the L1 weights, the L2 weights or both."""

    def __init__(self, at_one: Model, at_zero: Model) -> None:
        """The model has to be affine in the parameter; these are it at one and at zero."""
        terms = at_one.remember(Terms)
        scales = terms.scaled_penalties(Terms(at_zero))
        if scales is None or (scales[1] and not terms.losses):
            raise Declined(NOT_A_FACTOR)
        self.scales = scales
        self.plan = WorkingSet(at_one)

    def solve(self, values: Array, start: Array | None, driver: Driver) -> Iterator[Outcome]:
        """`values` are positive and decreasing."""
        plan = self.plan
        start = None if start is None else plan.lowered.from_model(start)
        solve = compression.solve if compression.pays(plan.form, len(values)) else working_set.solve
        for point in solve(plan.form, Strength.along(values, self.scales), start, driver):
            yield unless_conflicting(plan.outcome(point, driver), plan, driver)
