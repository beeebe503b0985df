"""The routes for a smooth loss with separable penalties, and their paths."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.forms.composite import AS_WRITTEN, Composite, Point
from talweg.forms.duality import FEASIBLE, Survey
from talweg.functions.penalty import Penalty, Strength
from talweg.linear.outputs import diagonal_of
from talweg.reformulate import composite
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.terms import Terms
from talweg.results.certificate import Status
from talweg.routes.plan import Outcome, Plan, unfinished
from talweg.solvers import compression, least_squares, working_set
from talweg.solvers.driver import Driver

_SEPARABLE = (
    "The objective falls for ever along result.direction(variable), so no finite estimate is "
    "valid: the data is separable, at least in part. Add an L1 or L2 penalty, or bounds."
)


class _Fit(Plan):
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
        kinds = {(1, 0): "L1", (0, 1): "L2", (1, 1): "elastic-net"}
        kind = kinds.get((penalty.l1.any(), penalty.l2.any()))
        if penalty.grouped:
            kind = "sparse-group" if penalty.l1.any() else "group"
        name = loss.function.model if kind is None else f"{kind}-penalised {loss.function.model}"
        if loss.is_quadratic and kind:
            name = {"L1": "lasso", "L2": "ridge regression", "elastic-net": "elastic net"}.get(
                kind, f"{kind} lasso"
            )
        features = {
            "an intercept": design.intercept,
            "sample weights": not isinstance(loss.weights, float),
            "bounds": self.terms.bounded,
            "linear constraints": self.form.equalities is not None,
            "a linear term": penalty.tilted,
        }
        extras = ", ".join(feature for feature, present in features.items() if present)
        storage = "sparse" if design.is_sparse else "dense"
        shape = f"{design.count:,} x {self.model.layout.size - design.intercept:,}"
        return f"{name}{' with ' + extras if extras else ''}, on {storage} {shape} data"

    def outcome(self, point: Point, driver: Driver) -> Outcome:
        lowered, layout = self.lowered, self.model.layout
        if lowered.centring is not None:
            width = len(lowered.positions)
            point = point._replace(coordinates=np.arange(width), values=point.dense(width))
        numbers = point.objective, point.bound, point.gap
        if point.direction is not None and point.gap <= driver.tol:
            direction = self._on_model(lowered.to_model(point.direction))
            return Outcome(Status.UNATTAINED, *numbers, direction=direction, message=_SEPARABLE)
        if point.direction is not None or not np.isfinite(point.objective):
            cause = _SEPARABLE if point.direction is not None else "The objective overflows."
            return Outcome(Status.FAILED, None, -np.inf, np.inf, message=cause)
        entries, positions = lowered.to_model(point.values), lowered.positions[point.coordinates]
        if self.form.equalities is not None:
            entries, positions = (
                entries[positions < layout.size],
                positions[positions < layout.size],
            )
        solution = entries, positions, self._multipliers(point) if layout.row_count else None
        if point.gap <= driver.tol:
            return Outcome(Status.OPTIMAL, *numbers, *solution, violation=point.violation)
        message = unfinished(driver, point.gap)
        return Outcome(
            Status.LIMIT, *numbers, *solution, violation=point.violation, message=message
        )

    def _on_model(self, values: Array) -> Array:
        """From the form's coordinates to the model's."""
        placed = np.zeros(len(values))
        placed[self.lowered.positions] = values
        return placed[: self.model.layout.size]

    def _multipliers(self, point: Point) -> Array:
        multipliers = np.zeros(self.model.layout.row_count)
        if point.multipliers is not None:
            multipliers[self.lowered.rows] = point.multipliers
        if self.model.box is not None and point.prices is not None:
            self.model.box.add_multipliers(multipliers, self._on_model(point.prices))
        return multipliers


class LeastSquares(_Fit):
    name = "least-squares"
    algorithm = "Cholesky or QR factorisation with iterative refinement"

    def _check(self) -> None:
        for term in self.terms.losses:
            if term.function.name != "square":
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

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        start = None if start is None else self.lowered.from_model(start)
        return self.outcome(next(working_set.solve(self.form, AS_WRITTEN, start, driver)), driver)


class PenaltyPath:
    """The solutions as one parameter scales the L1 weights, the L2 weights or both."""

    def __init__(self, at_one: Model, at_zero: Model) -> None:
        """The model has to be affine in the parameter; these are it at one and at zero."""
        terms = at_one.remember(Terms)
        scales = terms.scaled_penalties(Terms(at_zero))
        if scales is None or (scales[1] and not terms.losses):
            raise Declined("the parameter is not simply a factor on a penalty")
        self.scales = scales
        self.plan = WorkingSet(at_one)

    def _strengths(self, values: Array) -> Strength:
        column = values[:, None]
        return Strength(*(column if scales else np.ones(column.shape) for scales in self.scales))

    def solve(self, values: Array, start: Array | None, driver: Driver) -> Iterator[Outcome]:
        """`values` are positive and decreasing."""
        plan = self.plan
        start = None if start is None else plan.lowered.from_model(start)
        solve = compression.solve if compression.pays(plan.form, len(values)) else working_set.solve
        for point in solve(plan.form, self._strengths(values), start, driver):
            yield plan.outcome(point, driver)

    def grid(self, count: int, ratio: float | None) -> Array:
        """Geometric values, from the largest useful one down to `ratio` times it."""
        form = self.plan.form
        design, penalty = form.design, form.penalty
        if self.scales[0]:
            # The margin keeps the first fit at zero where its intercept is found iteratively.
            largest = _largest_useful_l1(form) * (1 if form.loss.is_quadratic else 1 + 1e-7)
            usual = 1e-2 if design.count < design.features else 1e-4
        else:  # No ridge makes a coefficient zero; this one shrinks each a thousandfold or more.
            _, curvatures = form.loss.function.derivatives(np.zeros(design.count))
            weights = form.loss.curvature_weights * np.maximum(diagonal_of(curvatures), 0.25)
            squares = design.matrix().moments(weights, design.intercept)[1]
            ridge = penalty.l2[: design.features]
            largest, usual = 1e3 * (squares[ridge > 0] / ridge[ridge > 0]).max(initial=0.0), 1e-7
        if not 0 < largest < np.inf:
            raise ModelError(
                "No value of the parameter moves a penalised coefficient from zero, so there is no "
                "grid to choose. Check that the response varies, or pass the values."
            )
        return np.geomspace(largest, largest * (ratio or usual), count)


def _largest_useful_l1(form: Composite) -> float:
    """The least factor on the L1 weights that holds every penalised coefficient nearest to zero."""
    penalty = form.penalty
    penalised = penalty.kinks > 0
    terms = penalty.terms[:5].copy()
    terms[2:4, penalised] = np.clip(0.0, penalty.lower, penalty.upper)[penalised]
    pinned = Penalty(terms, ridged=penalty.ridged, bounded=True, tilted=penalty.tilted)
    driver = Driver(1e-9, progress=False)
    point = next(working_set.solve(replace(form, penalty=pinned), AS_WRITTEN, None, driver))
    if point.direction is not None:
        raise ModelError(
            f"There is no path, even with every penalised coefficient zero. {_SEPARABLE}"
        )
    if point.violation > FEASIBLE:
        raise ModelError(
            "The constraints rule out zero, so no weight is the largest. Pass the values."
        )
    x = point.dense(form.design.width)
    multipliers = None if point.multipliers is None else point.multipliers[None]
    survey = Survey(form, form.whole(), x[None], AS_WRITTEN, multipliers=multipliers)
    gradient = survey.gradient[0] + penalty.linear
    room = np.where(gradient > 0, x > penalty.lower, x < penalty.upper) & penalised
    largest = float((abs(gradient[room]) / penalty.kinks[room]).max(initial=0.0))
    if not (penalty.grouped and largest):
        return largest
    strength = Strength(np.full((1, 1), largest), 0.0)
    return (
        largest
        / penalty.dual_scale(x[None], (gradient * room)[None], strength, to_kinks=True).item()
    )
