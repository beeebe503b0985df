"""A fit that takes its rows a batch at a time, and keeps none of them."""

from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.reformulate import batches, composite
from talweg.reformulate.given_start import starting_point
from talweg.reformulate.model import Declined
from talweg.regression.data import Data
from talweg.regression.formulation import Formulation, separate_problems
from talweg.regression.results import Fit, Start, side_by_side
from talweg.regression.specification import Specification, check_number
from talweg.results.certificate import Status
from talweg.routes.plan import Outcome
from talweg.solvers.driver import Driver
from talweg.solvers.stochastic.settings import Stochastic
from talweg.solving import Instance


def _kind(model: Specification) -> tuple[Any, ...]:
    names = (None if callable(each) else each for each in (model.loss, model.penalty))
    return *names, model.intercept, model.standardize, model.is_restricted


class Online:
    """Averaged proximal SGD on the mean loss of all the rows so far. It pickles."""

    def __init__(self, model: Specification, start: Start = None, count: int = 0) -> None:
        """`count` is the number of rows that the `start` was fitted to."""
        self.count = count
        self.kind, self.start, self.batches = _kind(model), start, 0
        #: A learner for each separate problem, and the scales that `standardize` divides by.
        self.learners: list[Any] = []
        self.scales: Array | None = None

    def suits(self, model: Specification) -> bool:
        """Whether what has been learnt is in the terms of this model."""
        return _kind(model) == self.kind

    def update(self, model: Specification, data: Data, alpha: float) -> Fit:
        """One pass over these rows. The objective of the `Fit` is that on them."""
        check_number(alpha, "alpha")
        if data.count == 1:  # The maps of a single row are multiplied out, which hides the design.
            data = data.take(np.zeros(2, int)).reweighted(np.full(2, 0.5))
        parts = separate_problems(model, data)
        with np.errstate(all="ignore"):
            fits = [
                self._update(model, part, alpha, index, bool(parts))
                for index, part in enumerate(parts or [data])
            ]
        self.batches += 1
        return side_by_side(fits) if parts else fits[0]

    def _update(
        self, model: Specification, data: Data, alpha: float, index: int, is_part: bool
    ) -> Fit:
        from talweg.solvers.stochastic.learner import Learner, slope_of
        from talweg.solvers.stochastic.rows import Rows

        written = Formulation(model, data, self.scales)
        if written.scales is not None and self.scales is None:
            self.scales = data.scales(model.intercept)
        statement = written.problem(alpha)._statement
        try:
            terms = batches.linear_terms(Instance(statement, {}).model)
            lowered = composite.lower(terms, statement.layout.span(written.coefficients))
            if slope_of(lowered.form.loss.function) is None:
                raise Declined("the loss is not one of the named ones")
        except Declined as reason:
            raise ModelError(
                f"`partial_fit` cannot take this model: {reason}. Use `fit`."
            ) from None
        form, x = lowered.form, np.zeros(statement.layout.size)
        if index == len(self.learners):
            if self.start is not None:
                own = (np.asarray(each)[..., index] if is_part else each for each in self.start)
                x = starting_point(statement.layout, written.start(*own))  # type: ignore[assignment]
            random = np.random.default_rng(index)
            self.learners.append(Learner(lowered.from_model(x), Stochastic("sgd"), random))
            if self.start is not None and self.count:
                self.learners[index].credit(self.count)
        learner, rows = self.learners[index], Rows(form.design, form.penalty)
        learner.meet(form, rows, data.total_weight)
        learner.advance(form, rows, weight=data.total_weight)

        point = np.clip(learner.point, form.penalty.lower, form.penalty.upper)
        value = form.value(point)
        x[lowered.positions] = lowered.to_model(point)
        outcome = Outcome(Status.BEST_FOUND, value, -np.inf, np.inf, x, kind="best point seen")
        result = statement.result(outcome, "sgd", {}, Driver(model.tol))
        coefficients, intercept = written.read(result, alpha)
        evidence = result.status, value, result.certificate
        return Fit(coefficients, intercept, alpha, *evidence, "", "sgd", self.batches + 1)
