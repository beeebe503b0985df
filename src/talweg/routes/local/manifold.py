"""The route for models whose only constraints make columns orthonormal, or of fixed length."""

from functools import cached_property

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Differentiable
from talweg.errors import ModelError
from talweg.forms.optimality import Verdict, judge, ran_off
from talweg.forms.orthogonal import OnManifold
from talweg.forms.smooth import LocalAnswer
from talweg.functions.reductions import Norm
from talweg.reformulate.model import Declined, Model, limits
from talweg.reformulate.orthogonal.constraints import orthogonality
from talweg.reformulate.orthogonal.objective import (
    Closed,
    closed_form,
    closed_quotient,
    on_manifold,
)
from talweg.reformulate.smooth.lowering import differentiable, lower
from talweg.reformulate.smooth.start import defined_start
from talweg.results.certificate import ROUNDING, Status, relative_gap
from talweg.routes.conflicts import conflict_of
from talweg.routes.local.plan import LocalPlan
from talweg.routes.plan import Outcome
from talweg.solvers.driver import Driver
from talweg.solvers.manifold import closed_forms
from talweg.solvers.manifold.preconditioner import Preconditioner
from talweg.solvers.manifold.region import descend, is_balanced
from talweg.solvers.manifold.search import Search, placed
from talweg.solvers.method import Method

#: With up to this many coordinates, the general judge can afford to look at a point.
_SMALL = 200
_ONE = np.ones(1)


class ManifoldRoute(LocalPlan):
    name = "manifold"
    algorithm = "a closed form if there is one, or else a Riemannian trust region"

    def __init__(self, model: Model, method: Method | None = None) -> None:
        super().__init__(model, method)
        self.written, others = model.remember(orthogonality)
        self.impossible = next((w.impossible for w in self.written if len(w.impossible)), None)
        if self.impossible is not None:
            return
        if others:
            raise Declined(f"`{others[0].constraint}` is not an orthogonality constraint")
        self.quotient = None
        if model.box is None and sum(w.frame.shape[1] for w in self.written) <= 1:
            self.quotient = closed_quotient(model)
        if not (self.written or self.quotient):
            raise Declined("there is no orthogonality constraint")
        lowest, highest = limits(model)
        is_open = (lowest == -np.inf) & (highest == np.inf)
        in_frames = all(is_open[w.frame.places].all() for w in self.written)
        if not (in_frames and (is_open | ((lowest == highest) & np.isfinite(lowest))).all()):
            raise Declined("there are bounds")
        for call in model.calls:
            if not (call.function.facts.smooth or call.function == Norm(2.0)):
                raise Declined(f"`{call.origin}` has a kink")

    @cached_property
    def form(self) -> OnManifold:
        frames = [written.frame for written in self.written]
        if not frames and self.quotient:
            frames = [self.quotient.problem.frame]
        return on_manifold(self.model, frames)

    @cached_property
    def closed(self) -> Closed | None:
        return self.quotient or closed_form(self.model, self.form)

    @cached_property
    def objective(self) -> Differentiable:
        """As it was written. Whatever is reported comes from this."""
        return differentiable([self.model.objective], self.model.layout)

    def recognised(self) -> str:
        if self.impossible is not None:
            return "orthogonality constraints that cannot hold"
        kinds = [
            f"{frame.shape[0]:,} x {frame.shape[1]:,} "
            f"{'orthonormal' if frame.is_orthogonal and frame.shape[1] > 1 else 'unit'} columns"
            for frame in self.form.frames
        ]
        name = self.closed.problem.name if self.closed else "a general objective"
        return f"{name}, on {', '.join(dict.fromkeys(kinds))}"

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        model = self.model
        if self.impossible is not None:
            weights = np.zeros(model.layout.row_count)
            weights[self.impossible] = 1.0
            conflict = conflict_of(model, weights, np.zeros((2, model.layout.size)))
            return Outcome.infeasible(conflict, _why_impossible(len(self.impossible)))
        x = np.full(model.layout.size, np.nan) if start is None else start
        closed = self.closed
        solution = closed and closed_forms.solve(closed.problem, driver.out_of_time)
        if not (closed and solution):
            return self.outcome(self.search(x, driver))
        frame, x = closed.problem.frame, np.zeros(model.layout.size)
        x[frame.places] = solution.columns * frame.lengths
        outcome = self._bounded(self._polished(x, driver), closed, solution, driver)
        if outcome.status == Status.OPTIMAL:
            return outcome
        return self._bounded(self.search(x, driver), closed, solution, driver)

    def _polished(self, x: Array, driver: Driver) -> LocalAnswer:
        form = self.form
        if self.quotient and len(form.free):  # Only scaling all of it leaves a quotient the same.
            frame = form.frames[0]
            part = x[frame.places]
            x = x * frame.lengths / np.vdot(part, frame.metric.times(part)) ** 0.5
        if (point := placed(form, x, driver.random, tries=1)) is None:
            return self._answer(x, Status.LIMIT)
        # Near its hard case, the secular equation gives the value but not every digit of the point.
        is_secular = self.closed and self.closed.problem.name == closed_forms.ON_SPHERE
        if is_secular and not is_balanced(point, 1e-11):
            point = descend(point, Preconditioner(driver.random), driver)[0]
        return self._answer(form.coordinates(point.state), Status.LIMIT)

    def _bounded(
        self, answer: LocalAnswer, closed: Closed, solution: closed_forms.Solution, driver: Driver
    ) -> Outcome:
        """The answer with the closed form's bound, which decides whether it is optimal."""
        outcome = self.outcome(answer)
        if answer.x is None or answer.objective is None or solution.bound == -np.inf:
            return outcome
        bound = min(closed.objective(solution.bound), answer.objective)
        rounding = closed.objective(solution.bound + solution.rounding) - bound
        rounding = max(rounding, 0.0) + ROUNDING * abs(answer.objective)
        gap = float(relative_gap(answer.objective - bound, answer.objective, rounding))
        # A bound above the objective would show that the form was misread.
        excess = closed.objective(solution.bound - 10 * solution.rounding) - answer.objective
        if excess > driver.tol * abs(answer.objective):
            return outcome
        if not (gap <= driver.tol and answer.violation <= driver.tol):
            return outcome._replace(bound=bound, gap=gap)
        if not driver.history:
            driver.record(answer.objective, gap, answer.x)
        return outcome._replace(
            status=Status.OPTIMAL,
            bound=bound,
            gap=gap,
            kind="spectral bound",
            residuals=(),
            message="",
        )

    def search(self, start: Array, driver: Driver) -> LocalAnswer:
        if self.impossible is not None:
            return LocalAnswer(Status.FAILED, None, None, message=_why_impossible(2))
        form = self.form
        if np.isnan(start[form.free]).any():
            start = start.copy()
            for frame in form.frames:
                columns = frame.nearest(start[frame.places] / frame.lengths, driver.random)
                start[frame.places] = columns * frame.lengths
            start[form.free] = _free_start(self.model, start)[form.free]
        if (point := placed(form, start, driver.random)) is None:
            message = "The objective is undefined at every orthonormal point tried."
            return LocalAnswer(Status.FAILED, None, None, message=message)

        def verdict(x: Array) -> Verdict:
            smooth = self.model.remember(lower)
            guess = self._answer(x, Status.LIMIT).multipliers
            return judge(smooth, smooth.rows.at(x), guess, driver.tol, expired=driver.out_of_time)

        is_small = self.model.layout.size <= _SMALL and bool(self.written)
        found = Search(form, driver, verdict if is_small else None).minimum(point)
        x, message = form.coordinates(found.point.state), found.message
        if found.status == Status.LIMIT and found.point.value < -1e20 * point.size:
            smooth, origin = self.model.remember(lower), x.copy()
            origin[form.free] = start[form.free]
            return ran_off(smooth, origin, smooth.rows.at(x))
        if found.status == Status.LIMIT and driver.limit_reached():
            message = driver.stop_message()
        return self._answer(x, found.status, message)

    def _answer(self, x: Array, status: Status, message: str = "") -> LocalAnswer:
        """The objective, multipliers and residuals at a point, from the model as written."""
        model, point = self.model, self.objective.at(x)
        gradient = np.nan_to_num(point.gradient(_ONE))  # A norm has none at a perfect fit.
        residual, multipliers, violation = gradient.copy(), np.zeros(model.layout.row_count), 0.0
        for written in self.written:
            frame = written.frame
            columns = x[frame.places] / frame.lengths
            pressure = frame.paired(columns, gradient[frame.places] * frame.lengths)
            multipliers[written.rows] = written.multipliers(pressure)
            held = frame.mixed(frame.metric.times(columns), pressure)
            residual[frame.places] -= held / frame.lengths
            violation = max(violation, frame.violation(columns))
        own = [multipliers[c.first_row : c.first_row + c.excess.size] for c in model.conditions]
        multipliers, prices = np.concatenate([np.zeros(0), *own]), None
        if model.box is not None:
            is_held = np.equal(*model.box.limits)
            whole = model.remember(lower).rows.at(x).gradient(np.r_[1.0, multipliers])
            prices, residual = np.where(is_held, whole, 0.0), np.where(is_held, 0.0, residual)
        # The gradient itself may vanish, so its terms include its change over the point's length.
        change = np.nan_to_num(point.hessian_product(_ONE)(x))
        terms = float((abs(gradient) + abs(change)) @ abs(x) + abs(point.value[0]))
        stationarity = float(abs(residual) @ abs(x)) / terms if terms else 0.0
        value = float(point.value[0])
        return LocalAnswer(
            status, x, value, multipliers, prices, stationarity, violation, message=message
        )


def _free_start(model: Model, start: Array) -> Array:
    try:
        return defined_start(model, start)
    except ModelError:  # The frames may be at fault, and others are tried later.
        return np.nan_to_num(start, nan=1.0)


def _why_impossible(rows: int) -> str:
    if rows == 1:
        return "A length cannot be negative: see `result.conflict`."
    return (
        "More vectors are to be orthonormal than they have entries: see `result.conflict`. "
        "For a wide X, write X @ X.T == I."
    )
