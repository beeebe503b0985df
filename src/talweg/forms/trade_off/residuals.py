"""A lower bound on the size that is linear in the residuals, so holds for any norm of them.

A dual vector y that the kinks can absorb gives, at every point x' within the bounds,

    size(x') + <y, u(x')> >= size(x) + <y, u(x)> - gap,

where the gap is a sum of Fenchel-Young gaps. Unlike a penalised fit's own bound, this does not
need y to be a multiple of u(x), which is zero when the fit interpolates.
"""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, spread
from talweg.forms.composite import AS_WRITTEN, Composite, Restriction
from talweg.forms.trade_off.curve import Curve
from talweg.linear.normal_equations import factorise
from talweg.results.certificate import ROUNDING


class ResidualBound(NamedTuple):
    """The inequality above. Inner products and lengths are weighted as the loss is."""

    part: Restriction
    size: float
    u: Array
    dual: Array
    gap: float
    #: The length of the terms that `u` adds up, which sets its rounding error.
    terms: float
    prices: Array | None


def residual_bound(
    curve: Curve, x: Array, dual: Array, face: Array | None, longest: float = np.inf
) -> ResidualBound:
    """From the data, with `dual` mended until it is valid and at most `longest`.

    At a small weight the residuals that `dual` comes from are mostly rounding error. It can then be
    made to meet the optimality conditions wherever `face`, a point of the curve, is off its kinks.
    """
    form, loss, penalty = curve.form, curve.form.loss, curve.form.penalty
    part = form.restrict(curve.support(x))
    u = loss.argument(part.design.apply(x[part.coordinates]))
    _, size = curve.measure(part.penalty, x[part.coordinates], u)
    if face is None:
        dual, gradient = _balanced(curve, dual, x, penalty.unpenalised)
    else:
        dual, gradient = _balanced(curve, dual, face, (face != 0) | penalty.unpenalised)

    gap, scale = np.inf, 0.0
    cap = longest / curve.length(dual) if dual.any() else 1.0
    for to_kinks in (False, True) if penalty.bounded else (False,):
        trial = penalty.dual_scale(x[None], gradient[None], AS_WRITTEN, to_kinks=to_kinks)
        trial = np.minimum(trial, cap)
        trial_gap = penalty.fenchel_gap(x[None], gradient[None], AS_WRITTEN, trial).item()
        if trial_gap < gap:
            gap, scale = max(trial_gap, 0.0), trial.item()
    prices = None
    if penalty.bounded:
        prices = penalty.bound_prices(x[None], scale * gradient[None], AS_WRITTEN)[0]
    return ResidualBound(part, size, u, scale * dual, gap, curve.shares(part, x)[1], prices)


def _balanced(curve: Curve, dual: Array, x: Array, chosen: Array) -> tuple[Array, Array]:
    """`dual`, moved until `x` is stationary on the chosen coordinates, and its gradient."""
    form, loss, features = curve.form, curve.form.loss, curve.form.design.features
    if not (chosen.any() and dual.any()):
        return dual, form.design.adjoint(loss.dual(dual))
    wanted = -form.penalty.kink_slopes(x)
    if len(free := np.flatnonzero(chosen & form.penalty.interior(x))):
        design = form.design.select(free[free < features])
        for solver in factorise(design, loss.curvature_weights).refinements():
            step = solver.solve(None, wanted[free] - design.adjoint(loss.dual(dual)))
            dual = dual + loss.scale * design.apply(step)
    gradient = form.design.adjoint(loss.dual(dual))
    # A balance within the rounding of its own dot product counts.
    index = chosen.nonzero()[0]
    lengths = form.design.select(index[index < features]).column_norms(loss.curvature_weights)
    forgiven = index[abs(gradient - wanted)[index] <= ROUNDING * curve.length(dual) * lengths]
    gradient[forgiven] = wanted[forgiven]
    return dual, gradient


def row_terms(form: Composite, bound: ResidualBound, x: Array) -> Array:
    """For each entry of `u`, the sum of the magnitudes of its terms."""
    design, values = bound.part.design, abs(x[bound.part.coordinates])
    terms = abs(design.matrix().matrix()) @ values[: design.features]
    terms = abs(form.loss.scale) * (terms + values[design.features :].sum())
    return terms + abs(spread(form.loss.offset, design.count))
