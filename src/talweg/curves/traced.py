"""Fit a curve whose function can be traced into an expression."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from talweg.arrays import Array
from talweg.curves.curve import Curve
from talweg.curves.losses import Loss
from talweg.curves.task import KINKED, Task
from talweg.errors import ModelError
from talweg.expressions.expression import Expression
from talweg.expressions.leaves import as_expression
from talweg.expressions.tracing import trace
from talweg.expressions.tracing.sandbox import Sandbox
from talweg.inference.fit import Fit
from talweg.results.result import Result
from talweg.solvers.driver import Driver
from talweg.solving import Instance, Statement

#: A trace must agree with the function to this share of the predictions' size.
_AGREEMENT = 1e-9
#: Beyond this many points, finite differences are quicker than an expression for each.
_MOST_TRACED_SINGLY = 100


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
            return replace(result, _inference=Fit.known(KINKED)), prediction
        if not loss.is_squares:
            return result.assuming("sandwich"), prediction
        return result.assuming("chi_square" if task.absolute_sigma else "least_squares"), prediction

    def _has_sum(self, prediction: Array, total: float) -> bool:
        residuals = self.task.observations.residuals(prediction)
        return bool(abs(residuals.dot(residuals) - total) <= _AGREEMENT * total)
