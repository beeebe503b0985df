"""A specification and its data, written as a `Problem`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.expressions.constraints import Constraint
from talweg.expressions.data import check_finite
from talweg.expressions.leaves import Parameter, Variable, as_expression
from talweg.problem import Problem
from talweg.regression import terms
from talweg.regression.blocks import BlockData
from talweg.regression.data import Data
from talweg.regression.specification import Specification
from talweg.results.result import Result

#: In this unit, the intercept has no say in which least-squares solution is the shortest.
WEIGHTLESS_UNIT = 2.0**100


def separate_problems(model: Specification, data: Data) -> list[Data]:
    """One for each output, or for each class against the rest; none if the data is one problem."""
    if data.y.ndim == 2:
        return [data.output(column) for column in range(data.y.shape[1])]
    if model.classifies and not model.joins_classes and data.class_count > 2:
        return [data.against_rest(label) for label in range(data.class_count)]
    return []


class Formulation:
    """The variables are the intercept and the coefficients of the columns as they are penalised."""

    def __init__(self, model: Specification, data: Data, scales: Array | None = None) -> None:
        """`scales` are those to standardise by, if not the data's own."""
        self.model, self.data = model, data
        classes = data.class_count if model.classifies else 0
        self.outputs = (classes,) if classes > 2 else ()
        self._check()
        self.is_penalised = model.penalty != "none" and bool(
            np.any(terms.factors_of(model, data.width))
        )
        self.scales = None
        if model.standardize and self.is_penalised:
            scales = data.scales(model.intercept) if scales is None else scales
            data, self.scales = data.standardised(scales), self._by_row(scales)
        self.bounds = self._bound(model.lower, "lower"), self._bound(model.upper, "upper")
        lower, upper = (
            bound if bound is None or self.scales is None else bound * self.scales
            for bound in self.bounds
        )
        shape = (data.width, *self.outputs)
        self.coefficients = Variable(shape, name="coefficients", lower=lower, upper=upper)
        self.intercept = Variable(self.outputs, name="intercept") if model.intercept else None
        is_plain = model.loss == "squared" and not (self.is_penalised or model.is_restricted)
        self.unit = WEIGHTLESS_UNIT if is_plain else 1.0

        arrays: dict[str, Any] = vars(data)
        if isinstance(data, BlockData):
            blocks = data.with_indicators() if self.outputs else data
            arrays = {name: as_expression(each, name) for name, each in blocks.arrays.items()}
        X, y, weights, offset = arrays["X"], arrays["y"], *map(arrays.get, ("weights", "offset"))
        scores = X @ self.coefficients
        if self.intercept is not None:
            scores = scores + (self.unit * self.intercept if is_plain else self.intercept)
        if offset is not None:
            scores = scores + offset
        losses = (terms.class_losses if self.outputs else terms.row_losses)(model, scores, y)
        shares = (1.0 if weights is None else weights) / self.data.total_weight
        self.loss = terms.weighted_sum(shares, losses)
        self.constraints = list(self._constraints(model.constraints))

    def _check(self) -> None:
        data = self.data
        if data.offset is not None and data.offset.shape[1:] != self.outputs:
            needed = (data.count, *self.outputs)
            raise ModelError(f"The offset has shape {data.offset.shape}, but needs {needed}.")
        if isinstance(data, BlockData):  # Its first pass looks for NaN.
            if self.model.loss == "poisson" and (least := data.least_response) < 0:
                raise ModelError(f"The Poisson loss needs y >= 0, but y holds {least:g}.")
            return
        check_finite(data.X, "X")
        if self.model.loss == "poisson" and data.y.min() < 0:
            row = int(data.y.argmin())
            raise ModelError(f"The Poisson loss needs y >= 0, but y[{row}] is {data.y[row]:g}.")

    def _by_row(self, values: Array) -> Array:
        return values[:, None].repeat(*self.outputs, axis=1) if self.outputs else values

    def _bound(self, given: Any, name: str) -> Array | None:
        if given is None:
            return None
        return self._by_row(terms.for_each_column(given, name, self.data.width))

    def _constraints(self, given: Any) -> Iterator[Any]:
        if given is None:
            return
        natural = self.coefficients if self.scales is None else self.coefficients / self.scales
        for each in given if isinstance(given, list | tuple) else [given]:
            if callable(each):
                yield each(natural)
            elif all(hasattr(each, name) for name in ("A", "lb", "ub")):
                for column in [natural[:, k] for k in range(*self.outputs or (0,))] or [natural]:
                    yield from _between(each, column)
            else:
                raise ModelError(
                    f"{each!r} is not a constraint. Give a scipy.optimize.LinearConstraint, or a "
                    "function such as `lambda coef: coef.sum() == 1`."
                )

    def problem(self, alpha: Any, extra: Any = None) -> Problem:
        """`alpha` is a number or a parameter, and `extra` a further term of the objective."""
        objective, constraints = self.loss if extra is None else self.loss + extra, self.constraints
        if self.is_penalised:
            size = terms.penalty(self.model, self.data, self.coefficients, self.intercept)
            if self.model.penalty == "subset":
                constraints = [*constraints, size <= alpha]
            elif isinstance(alpha, Parameter) or alpha > 0:
                objective = objective + alpha * size
        return Problem(minimize=objective, subject_to=constraints)

    def start(self, coefficients: Array, intercept: Any) -> dict[Variable, Any] | None:
        if coefficients.shape != self.coefficients.shape:
            return None
        scaled = coefficients if self.scales is None else coefficients * self.scales
        return {self.coefficients: scaled} | (
            {} if self.intercept is None else {self.intercept: intercept / self.unit}
        )

    def read(self, result: Result, alpha: float) -> tuple[Array, Any]:
        """The coefficients in the data's units, and the intercept."""
        model, coefficients = self.model, result[self.coefficients]
        intercept = np.zeros(self.outputs)[()] if self.intercept is None else result[self.intercept]
        intercept = intercept * self.unit
        if self.scales is not None:
            coefficients /= self.scales
            coefficients = np.clip(coefficients, *self.bounds)  # Division may round past them.
        if self.outputs:  # Adding a number to every class's score changes nothing.
            is_free = not self.is_penalised or alpha == 0
            if model.intercept_scaling is None or is_free:
                intercept -= intercept.mean()
            if is_free and not model.is_restricted:
                coefficients -= coefficients.mean(axis=1, keepdims=True)
        return coefficients, intercept


def _between(constraint: Any, coefficients: Any) -> Iterator[Constraint]:
    matrix = sp.csr_array(constraint.A) if sp.issparse(constraint.A) else constraint.A
    if matrix.shape[1] != coefficients.size:
        raise ModelError(
            f"A constraint has {matrix.shape[1]} columns, but there are {coefficients.size} "
            "coefficients. The intercept is not among them."
        )
    lower, upper = constraint.lb, constraint.ub
    if (rows := lower == upper).any():
        yield matrix[rows] @ coefficients == lower[rows]
    if (rows := (lower != upper) & (lower != -np.inf)).any():
        yield matrix[rows] @ coefficients >= lower[rows]
    if (rows := (lower != upper) & (upper != np.inf)).any():
        yield matrix[rows] @ coefficients <= upper[rows]
