"""Minimise a loss of a curve's residuals: as an expression if it can be traced, else by calls."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.curves.curve import Curve, Setup
from talweg.curves.losses import Loss
from talweg.curves.observations import Observations
from talweg.derivatives.black_box import BlackBox
from talweg.errors import ModelError, NoValueError
from talweg.expressions.expression import Expression
from talweg.expressions.leaves import Variable, as_expression
from talweg.expressions.tracing import trace
from talweg.expressions.tracing.sandbox import Sandbox
from talweg.forms.deviations import Absolute, Largest
from talweg.forms.residuals import Misfit, Residuals, RobustRows
from talweg.forms.smooth import LocalAnswer
from talweg.inference import covariance
from talweg.inference.estimate import Estimate, of_residuals
from talweg.inference.fit import Fit
from talweg.reformulate.model import Layout
from talweg.results.certificate import Certificate, Iterate, Status
from talweg.results.result import Result, Values
from talweg.results.snapshot import Snapshot
from talweg.routes.local.black_box import solve_black_box
from talweg.solvers import gauss_newton
from talweg.solvers.driver import Driver
from talweg.solvers.gauss_newton import kinked
from talweg.solving import Instance, Statement

#: A trace must agree with the function to this share of the predictions' size.
_AGREEMENT = 1e-9
#: Beyond this many points, finite differences are quicker than an expression for each.
_MOST_TRACED_SINGLY = 100
_GAUSS_NEWTON = "gauss-newton"
_KINKED = "the loss has a kink, so curvature does not give the estimate's spread. Use a bootstrap"


class Task(NamedTuple):
    setup: Setup
    variables: list[Variable]
    x: Any
    observations: Observations
    absolute_sigma: bool
    method: Any
    callback: Callable[..., Any] | None

    def predict(self, flat: Array) -> Array:
        return self.setup.curve.numbers(self.x, flat)

    def flat(self, result: Result) -> Array:
        return np.concatenate([result[each] for each in self.variables], axis=None)

    def watch(self, driver: Driver, layout: Layout) -> None:
        """Have the driver show each iteration to the callback, if there is one."""
        if (callback := self.callback) is None:
            return
        if not callable(callback):
            raise ModelError(f"`callback` has to be a function of one argument, not {callback!r}.")

        def report(line: Iterate, x: Array | None) -> Any:
            point = None if x is None else Values(layout.slots, x[: layout.size].copy())
            return callback(_NamedSnapshot(*line, point, {}))

        driver.callback = report


class _NamedSnapshot(Snapshot):
    def __getitem__(self, name: Any) -> Any:
        if self._values is None or not isinstance(name, str):
            return super().__getitem__(name)
        keys = {slot.name: key for key, slot in self._values.slots.items()}
        return self._values[keys[name]][()]


class UntraceableError(Exception):
    """The function does something that an expression cannot record."""


def _expression(task: Task) -> Expression:
    """Most models just run on variables, and are checked at the answer. Others need coaxing."""
    curve, limits, start, prediction = task.setup
    short = prediction.size <= _MOST_TRACED_SINGLY
    if curve.pointwise and not short:
        raise UntraceableError
    # It has just worked on numbers, so an exception is no fault of the user's.
    with suppress(Exception):
        twin = Sandbox(entrywise=False).copy(curve.function)
        return as_expression(_call(twin, curve, task.x, *task.variables), "The model")
    function = partial(_call, curve.function, curve, task.x)
    found = trace(function, task.variables, start, *limits, value=prediction, entrywise=short)
    if found is None:
        raise UntraceableError
    return found.expression


def _call(function: Callable[..., Any], curve: Curve, x: Any, *values: Any) -> Any:
    return curve._replace(function=function)(x, values)


class Traced:
    """The function, called on variables. Every route and every statistic then applies."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.prediction = _expression(task)
        if self.prediction.shape != task.setup.prediction.shape:
            raise UntraceableError
        self.residuals: Expression = task.observations.residuals(self.prediction)

    def fit(self, loss: Loss, scale: float, start: Array, driver: Driver) -> tuple[Result, Any]:
        """The result, and the function's own prediction there if there is a point."""
        task = self.task
        objective = loss.objective(self.residuals, scale)
        try:
            statement = Statement(objective, 1.0, ())
        except ModelError as error:
            raise UntraceableError from error
        if len(statement.layout.variables) != len(task.variables):
            raise UntraceableError
        instance = Instance(statement, {})
        task.watch(driver, statement.layout)
        given = dict(zip(task.variables, task.setup.curve.split(start), strict=True))
        result = instance.solve(task.method, given, driver)
        if result._values is None:
            return result, None
        prediction = task.predict(task.flat(result))
        if not (loss.is_squares and self._has_sum(prediction, result.objective)):
            mismatch = abs(result[self.prediction] - prediction).max()
            if not mismatch <= _AGREEMENT * abs(prediction).max():
                raise UntraceableError
        if loss.is_kinked:
            return replace(result, _inference=Fit.known(_KINKED)), prediction
        if not loss.is_squares:
            return result.assuming("sandwich"), prediction
        return result.assuming("chi_square" if task.absolute_sigma else "least_squares"), prediction

    def _has_sum(self, prediction: Array, total: float) -> bool:
        residuals = self.task.observations.residuals(prediction)
        return bool(abs(residuals.dot(residuals) - total) <= _AGREEMENT * total)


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
        limits, rows = task.setup.limits, self._rows(start)
        task.watch(driver, self.layout)
        estimate: Estimate | str = _KINKED
        if loss.is_squares or loss.function:
            robust = (
                [RobustRows(slice(0, count), loss.function, 1.0, scale)] if loss.function else []
            )
            form = Residuals(rows, limits, tuple(robust))
            answer, name = self._solve(form, start, driver)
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
            answer = kinked.solve(deviations, start, driver)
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

    def _rows(self, start: Array) -> BlackBox:
        task, (lower, upper) = self.task, self.task.setup.limits

        def residuals(flat: Array) -> Any:
            return task.observations.residuals(task.predict(flat))

        return BlackBox(residuals, (task.observations.count, len(start)), lower, upper, start)

    def _solve(self, form: Residuals, start: Array, driver: Driver) -> tuple[LocalAnswer, str]:
        method = self.task.method
        if method not in (None, _GAUSS_NEWTON):
            return solve_black_box(form.smooth(), start, method, driver)
        answer = gauss_newton.solve(form, start, driver)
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
