"""The route for absolute deviations over one unknown scale, as in Laplace's likelihood.

In factor(s) * deviations(x) + rest(s), the best x is the same for every positive factor. So x comes
from a convex fit, and only the smooth problem in s is left to a local method.
"""

import numpy as np

from talweg.arrays import Array, spread
from talweg.functions.elementary import Times
from talweg.functions.piecewise import Abs, Pinball
from talweg.linear.maps import Selection
from talweg.reformulate.affine import Affine, Call, Source, call, combine
from talweg.reformulate.curvature import revised
from talweg.reformulate.model import Box, Declined, Model, limits
from talweg.reformulate.smooth.lowering import differentiable
from talweg.results.certificate import Status
from talweg.routes.local.descent import DescentRoute
from talweg.routes.local.plan import LocalPlan
from talweg.routes.piecewise import InteriorPoint
from talweg.routes.plan import Outcome
from talweg.solvers.driver import Driver
from talweg.solvers.method import Method


class CommonScaleRoute(LocalPlan):
    name = "common-scale"
    algorithm = "an interior point for the deviations, then Newton's method for their scale"

    def __init__(self, model: Model, method: Method | None = None) -> None:
        super().__init__(model, method)
        objective = model.objective
        found = [(each, parts) for each in objective.calls if (parts := _split(each))]
        if model.conditions or len(found) != 1:
            raise Declined("the model is not a sum of absolute deviations over one unknown scale")
        ((term, (deviations, self.factor)),) = found
        self.deviations = deviations.mapped(objective.terms[term])
        others = {source: m for source, m in objective.terms.items() if source is not term}
        self.rest = Affine(others, objective.offset, 1)
        self.fitted = _coordinates(self.deviations, model)
        if (
            self.fitted & (_coordinates(self.rest, model) | _coordinates(self.factor, model))
        ).any():
            raise Declined("the scale of the deviations depends on their coefficients")
        self.inner = InteriorPoint(revised(model, self.deviations, []))
        # This declines unless what is left is smooth.
        DescentRoute(revised(model, combine([(1.0, self.factor), (1.0, self.rest)], 1), []))

    def recognised(self) -> str:
        return f"{self.inner.recognised()}, over an unknown scale"

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        model, inner = self.model, self.inner.solve(None, driver)
        if inner.status != Status.OPTIMAL or inner.entries is None or inner.objective is None:
            return Outcome.failed(f"The deviations could not be minimised. {inner.message}")
        remaining = combine([(inner.objective, self.factor), (1.0, self.rest)], 1)
        reduced, bounds = revised(model, remaining, []), limits(model)
        box = model.box or Box(bounds, np.full(bounds.shape, -1), np.ones(bounds.shape))
        held = np.where(self.fitted, inner.entries, bounds), np.where(self.fitted, -1, box.rows)
        reduced.box = Box(*held, box.scales)
        outer = DescentRoute(reduced).solve(start, driver)
        if outer.entries is None:
            return outer
        (factor,) = differentiable([self.factor], model.layout).at(outer.entries).value
        if not factor > 0:
            return Outcome.failed("The scale of the deviations is not positive.")
        if outer.multipliers is None or inner.multipliers is None:
            return outer
        return outer._replace(multipliers=outer.multipliers + factor * inner.multipliers)


def _split(term: Call) -> tuple[Affine, Affine] | None:
    """The term as deviations times one number, which may be inside abs() or outside."""
    inside = term.args[0]
    if isinstance(term.function, Abs | Pinball) and len(inside.terms) == len(inside.calls) == 1:
        ((product, linear),) = inside.terms.items()
        if inside.has_offset or type(linear) is not Selection or linear.index is not None:
            return None
        assert isinstance(product, Call)
        for residuals, factor in _products(product):
            if not residuals.calls:
                return call(term.function, term.origin, residuals.mapped(linear)), factor
    for deviations, factor in _products(term):
        if deviations.calls and all(
            isinstance(c.function, Abs | Pinball) for c in deviations.calls
        ):
            return deviations, factor
    return None


def _products(term: Call) -> list[tuple[Affine, Affine]]:
    """The ways to read the term as an array times one number."""
    if term.function != Times():
        return []
    ways = []
    for array, factor in term.args, term.args[::-1]:
        if factor.size == 1:
            ways.append((array, factor))
        elif len(factor.terms) == 1 and not factor.has_offset:
            ((source, linear),) = factor.terms.items()
            if type(linear) is Selection and (number := _uniform(source, linear)):
                ways.append((array.scaled(linear.scale), number))
    return ways


def _uniform(source: Source, linear: Selection) -> Affine | None:
    """The one entry that `linear` reads from `source`, or that all those entries equal."""
    positions = linear.positions()
    if (positions == positions[0]).all():
        return Affine.of(source).take(positions[:1])
    if isinstance(source, Call) and len(source.args) == 1 and source.starts is None:
        argument = source.args[0]
        if len(argument.terms) == 1 and np.ptp(spread(argument.offset, argument.size)) == 0:
            ((inner, broadcast),) = argument.terms.items()
            if (
                type(broadcast) is Selection
                and np.ptp(broadcast.scale) == 0
                and _uniform(inner, broadcast)
            ):
                return call(source.function, source.origin, argument.take(positions[:1]))
    return None


def _coordinates(form: Affine, model: Model) -> Array:
    """Those that a form may depend on."""
    used, random = np.zeros(model.layout.size, bool), np.random.default_rng(0)
    pending, seen = [form], set()
    while pending:
        for source, linear in pending.pop().terms.items():
            if not isinstance(source, Call):
                used[model.layout.span(source)] |= (
                    linear.adjoint(random.random(linear.shape[0])) != 0
                )
            elif source not in seen:
                seen.add(source)
                pending += source.args
    return used
