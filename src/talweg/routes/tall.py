"""The route for a smooth convex sum of many terms in few unknowns, such as a likelihood.

A cone for each term would cost far more than Newton's method on the unknowns alone.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from talweg.arrays import Array, PerEntry
from talweg.errors import ModelError
from talweg.expressions.data import dense
from talweg.forms.decrement import largest_fall
from talweg.forms.smooth import LocalAnswer
from talweg.functions.elementary import Log
from talweg.functions.losses import Exp, Softplus, Square
from talweg.loading import importing
from talweg.reformulate.affine import Affine, weights_of
from talweg.reformulate.model import Declined, Layout, Model
from talweg.results.certificate import ROUNDING, Status, relative_gap
from talweg.routes.plan import Outcome, Plan
from talweg.solvers.driver import Driver

#: The sign of the weights under which each function is convex.
_SIGNS: dict[type, float] = {Log: -1.0, Exp: 1.0, Softplus: 1.0, Square: 1.0}
_MOST_UNKNOWNS, _MOST_ROWS = 200, 500
#: With fewer terms than this, or than this many for each unknown, cones are cheap enough.
_FEWEST_TERMS, _TERMS_EACH = 2000, 20


class TallNewton(Plan):
    name = "tall-newton"
    algorithm = "Newton's method, with a bound from the Newton decrement"

    def __init__(self, model: Model) -> None:
        self.model, self.calls = model, model.objective.calls
        size, self.terms = model.layout.size, sum(each.size for each in self.calls)
        if size > _MOST_UNKNOWNS or self.terms < max(_FEWEST_TERMS, _TERMS_EACH * size):
            raise Declined("the objective is not a long sum in few unknowns")
        for each in self.calls:
            sign = _SIGNS.get(type(each.function))
            weights = weights_of(model.objective.terms[each])
            if sign is None or each.args[0].calls or (sign * weights).min() < 0:
                raise Declined(f"`{each.origin}` is not a smooth convex loss of an affine argument")
        excesses = [each.excess for each in model.conditions]
        if any(each.calls for each in excesses) or sum(e.size for e in excesses) > _MOST_ROWS:
            raise Declined("the constraints are not few and linear")
        with importing:
            from talweg.routes.local.descent import DescentRoute
            from talweg.routes.local.primal_dual import PrimalDualRoute
        self.local = (PrimalDualRoute if excesses else DescentRoute)(model)

    def recognised(self) -> str:
        return f"a smooth convex sum of {self.terms:,} terms in {self.model.layout.size} unknowns"

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        with importing:
            from talweg.reformulate.smooth.start import defined_start, undefined_part
        try:
            given = None if start is None or undefined_part(self.model, start) else start
            answer = self.local.search(defined_start(self.model, given), driver)
        except ModelError:
            return Outcome.failed("No starting point was found within the objective's domain.")
        # To prove a model infeasible or unbounded is for the next route.
        if answer.x is None or answer.status not in (Status.LOCAL, Status.STATIONARY, Status.LIMIT):
            return Outcome.failed(answer.message)
        outcome = self.local.outcome(answer)
        if answer.status == Status.LIMIT:
            return outcome
        bound, gap = self._certificate(answer)
        certified = gap <= driver.tol and answer.violation <= driver.tol
        return outcome._replace(
            status=Status.OPTIMAL if certified else Status.LIMIT,
            bound=bound,
            gap=gap,
            kind="duality gap",
            message="" if certified else "The Newton decrement gave no close bound.",
            residuals=(),
        )

    def _certificate(self, answer: LocalAnswer) -> tuple[float, float]:
        """The least that the Lagrangian can be, and the relative gap to it."""
        with importing:
            from talweg.reformulate.smooth.lowering import lower
        form, x = self.model.remember(lower), answer.x
        assert x is not None
        point, weights = form.rows.at(x), np.ones(1)
        if answer.multipliers is not None:
            signed = np.where(form.is_equality, answer.multipliers, answer.multipliers.clip(0))
            weights = np.r_[weights, signed]
        prices = np.zeros(len(x)) if answer.prices is None else answer.prices
        excess = np.r_[point.value[1:], np.where(prices < 0, form.upper, form.lower) - x]
        multipliers = np.r_[weights[1:], prices]
        priced = (multipliers * excess)[multipliers != 0]
        if (known := answer.expansion) is not None:
            gradient, hessian = known.gradient, known.hessian
        else:
            gradient, hessian = point.gradient(weights), dense(point.hessian(weights))
        fall = largest_fall(gradient - prices, hessian, self._arguments(x))
        rounding = ROUNDING * point.magnitudes()[0]
        gap = relative_gap(fall + abs(priced).sum(), point.value[0], rounding)
        return float(point.value[0] + priced.sum() - fall), float(gap)

    def _arguments(self, x: Array) -> Iterator[tuple[Any, PerEntry]]:
        for each in self.calls:
            if not isinstance(each.function, Square):
                used = weights_of(self.model.objective.terms[each]).nonzero()[0]
                argument = each.args[0].take(None if len(used) == each.size else used)
                if len(used):
                    jacobian = _Jacobian(argument, self.model.layout)
                    is_log = isinstance(each.function, Log)
                    yield jacobian, jacobian @ x + argument.offset if is_log else 1.0


class _Jacobian:
    """That of an affine form. It multiplies by each variable's matrix where that lies."""

    def __init__(self, form: Affine, layout: Layout) -> None:
        self.rows, present = form.size, filter(form.terms.__contains__, layout.variables)
        self.parts = [(form.terms[each].matrix(), layout.span(each)) for each in present]

    def __matmul__(self, steps: Array) -> Array:
        total = np.zeros((self.rows, *steps.shape[1:]))
        for matrix, span in self.parts:
            total += matrix @ steps[span]
        return total
