"""Fit a curve whose function can only be called."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.curves.losses import Loss
from talweg.curves.task import KINKED, Task
from talweg.derivatives.black_box import BlackBox
from talweg.errors import ModelError, NoValueError
from talweg.forms.deviations import Absolute, Largest
from talweg.forms.residuals import Misfit, Residuals, RobustRows
from talweg.forms.smooth import LocalAnswer
from talweg.inference import covariance
from talweg.inference.estimate import Estimate, of_residuals
from talweg.inference.fit import Fit
from talweg.reformulate.model import Layout
from talweg.results.certificate import Certificate, Status
from talweg.results.result import Result, Values
from talweg.routes.local.black_box import solve_black_box
from talweg.solvers import gauss_newton
from talweg.solvers.driver import Driver
from talweg.solvers.gauss_newton import kinked
from talweg.solvers.specks import searched

_GAUSS_NEWTON = "gauss-newton"


class Called:
    """The function as a black box, with derivatives from finite differences."""

    def __init__(self, task: Task) -> None:
        self.task, self.layout = task, Layout(task.variables, ())
        if not np.isfinite(prediction := task.setup.prediction).all():
            raise ModelError(
                f"At the start, the model's prediction is not finite at index "
                f"{np.isfinite(prediction).argmin()}. Start where the model is defined."
            )

    def fit(self, loss: Loss, scale: float, start: Array, driver: Driver) -> tuple[Result, Any]:
        task, count = self.task, self.task.observations.count
        limits, rows = task.setup.limits, self._rows(start, driver.out_of_time)
        task.watch(driver, self.layout)
        estimate: Estimate | str = KINKED
        if loss.is_squares or loss.function:
            robust = (
                [RobustRows(slice(0, count), loss.function, 1.0, scale)] if loss.function else []
            )
            form = Residuals(rows, limits, tuple(robust))
            answer, name = self._solve(form, start, driver)
            if driver.out_of_time() and answer.status == Status.FAILED:
                objective = form.report(form.at(start).total)
                answer = LocalAnswer(Status.LIMIT, start, objective, message=driver.stop_message())
            try:
                estimate = self._estimate(form, answer)
            except NoValueError as reason:
                estimate = str(reason)
        elif not loss.is_kinked or task.method not in (None, _GAUSS_NEWTON):
            raise ModelError(
                "The model cannot be traced, so it cannot be fitted with this loss and method. "
                "Write it with NumPy's functions and without branching on the parameters."
            )
        else:
            ones, name = np.ones(count), _GAUSS_NEWTON
            summed = Absolute(rows, limits, -ones, ones)
            deviations = Largest(rows, limits, 0.0) if loss.name == "minimax" else summed
            search = partial(kinked.solve, deviations)
            answer = searched(search, start, Residuals(rows, limits).smooth, driver)
        numbers = answer.violation, answer.stationarity, answer.complementarity
        result = Result(
            answer.status,
            name,
            Certificate("KKT conditions", -np.inf, np.inf, *numbers),
            driver.next_problem(),
            answer.message,
            answer.objective,
            None if answer.x is None else Values(self.layout.slots, answer.x),
            _inference=Fit.known(estimate),
        )
        return result, None if answer.x is None else task.predict(answer.x)

    def _rows(self, start: Array, expired: Callable[[], bool] = lambda: False) -> BlackBox:
        task, (lower, upper) = self.task, self.task.setup.limits

        def residuals(flat: Array) -> Any:
            # Past the limit nothing new is called, so that a long set of differences ends at once.
            if expired() and (flat != start).any():
                return np.full(task.observations.count, np.nan)
            return task.observations.residuals(task.predict(flat))

        return BlackBox(residuals, (task.observations.count, len(start)), lower, upper, start)

    def _solve(self, form: Residuals, start: Array, driver: Driver) -> tuple[LocalAnswer, str]:
        method = self.task.method
        if method not in (None, _GAUSS_NEWTON):
            return solve_black_box(form.smooth(), start, method, driver)
        answer = searched(partial(gauss_newton.solve, form), start, form.smooth, driver)
        if answer.status == Status.LIMIT and method is None and not driver.limit_reached():
            history, driver.history = driver.history, []
            other, name = solve_black_box(form.smooth(), start, None, driver)
            if other.status == Status.LOCAL:
                return other, name
            driver.history = history
        return answer, _GAUSS_NEWTON

    def _estimate(self, form: Residuals, answer: LocalAnswer) -> Estimate:
        if answer.status != Status.LOCAL or answer.x is None:
            raise NoValueError(f"the status is {answer.status!r}. {answer.message}")
        names, (lower, upper) = self.task.setup.curve.names, form.limits
        for side, limit in ("lower", lower), ("upper", upper):
            if (active := (answer.x == limit) & (lower < upper)).any():
                raise NoValueError(
                    f"`{names[active.argmax()]}` is at its {side} bound, so the estimate is not "
                    "normally distributed"
                )
        # New differences, because the search may have left steps that suit some other point.
        form = Residuals(self._rows(answer.x), form.limits, form.robust)
        point, free = form.at(answer.x), lower < upper
        held = None if free.all() else np.eye(len(free))[~free]
        columns = point.linear.columns
        lengths = np.linalg.norm(columns[:, free], axis=0)
        # Differences cannot tell dependent columns from nearly dependent ones.
        if not lengths.all() or np.linalg.cond(columns[:, free] / lengths) > 0.01 / form.precision:
            raise NoValueError(
                "the information matrix is singular: the data does not determine every parameter"
            )
        if form.robust:
            return _sandwich(point, held)
        return of_residuals(columns, point.residuals, self.task.absolute_sigma, held)


def _sandwich(point: Misfit, held: Array | None) -> Estimate:
    root = covariance.from_information(point.curvature, held)
    scores = point.pulls[:, None] * point.linear.columns @ root
    count, free = scores.shape
    if count <= free:
        raise NoValueError("there are no degrees of freedom")
    root = root @ covariance.triangular_factor(scores).T * (count / (count - free)) ** 0.5
    return Estimate(root, "the objective is not read as a likelihood", free, count)
