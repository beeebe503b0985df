"""Recognise a model that a penalised fit solves at the right weight, and lower it to that fit.

    loss(x)        subject to  size(x) <= s      a budget; the loss may also be norm2(residuals)
    size(x)        subject to  norm2(r) <= v     a level; or sum_squares(r) <= v, or r == 0
    norm2(r) + size(x)                           a root loss

The size is a sum of L1 and group norms. A budget may also be on norm2(x) or on sum_squares(x).
"""

import copy
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, spread
from talweg.forms.composite import Composite
from talweg.forms.trade_off.curve import Curve
from talweg.forms.trade_off.goals import Budget, Goal, Interpolation, Level, RootLoss
from talweg.functions.losses import Square
from talweg.functions.reductions import Norm
from talweg.functions.weighted import Loss
from talweg.linear.maps import Selection
from talweg.linear.matrices import Dense
from talweg.reformulate import affine, composite
from talweg.reformulate.affine import Affine, Call, weights_of
from talweg.reformulate.model import Condition, Declined, Model
from talweg.reformulate.terms import Terms

#: Equality rows whose squared lengths differ by more than this are weighted to be alike.
_UNEVEN_ROWS = 100.0


class TradeOff(NamedTuple):
    goal: Goal
    lowered: composite.Lowered
    #: The model's rows that the goal's multipliers belong to.
    rows: Array


def lower(model: Model) -> TradeOff:
    conditions = model.conditions
    rooted = _residual_norm(model)
    if not conditions:
        if rooted is None:
            raise Declined("there is no constraint, and the loss is not a Euclidean norm")
        return _root_loss(model, rooted)
    if all(each.is_equality and not each.excess.calls for each in conditions):
        return _interpolation(model)
    (condition, *others) = conditions
    excess = condition.excess
    if others or condition.is_equality or excess.size > 1 or len(excess.calls) < len(excess.terms):
        raise Declined("the constraints are not one limit on a norm or on a sum of squares")
    objective = model.remember(Terms)
    if rooted is None and not objective.losses:
        return _level(model, condition)
    return _budget(model, condition, rooted)


def _residual_norm(model: Model) -> Call | None:
    """The objective's one term that is neither smooth nor a penalty, if it is a Euclidean norm."""
    others = model.remember(Terms).others
    if not others:
        return None
    call = others[0][0]
    if len(others) > 1 or not _is_length(call) or call not in model.objective.terms:
        raise Declined(f"`{call.origin}` is not a smooth loss, a penalty or one Euclidean norm")
    return call


def _is_length(call: Call) -> bool:
    return call.function == Norm(2.0) and call.size == 1 and not call.args[0].calls


def _squares(argument: Affine, weight: float, like: Call | Condition) -> Affine:
    origin = like.origin if isinstance(like, Call) else like.constraint.excess
    weights = Dense(np.full((1, argument.size), weight))
    return Affine({Call(Square(), (argument,), origin): weights}, 0.0, 1)


def _squared(form: Affine, norm: Call) -> Affine:
    """`form` without its offset, and with the square of its term in `norm` for that term."""
    weight = weights_of(form.terms[norm]).item()
    if not weight > 0:
        raise Declined(f"`{norm.origin}` does not have a positive weight")
    rest = {source: linear for source, linear in form.terms.items() if source is not norm}
    return Affine(rest | _squares(norm.args[0], weight * weight, norm).terms, 0.0, 1)


def _limited(condition: Condition) -> tuple[Affine, float, bool]:
    """The condition as form <= limit, and whether it had to be squared for that."""
    excess = condition.excess
    limit = -spread(excess.offset, 1).item() + 0.0
    if not 0 <= limit < math.inf:
        raise Declined(f"the limit in `{condition.constraint}` is negative or infinite")
    if len(excess.calls) == 1 and _is_length(excess.calls[0]):
        return _squared(excess, excess.calls[0]), limit * limit, True
    return Affine(excess.terms, 0.0, 1), limit, False


def _terms(model: Model, *parts: Affine) -> Terms:
    """The sum of `parts` as an objective, with the model's bounds and no other constraint."""
    penalised = copy.copy(model)
    penalised.objective = affine.combine([(1.0, part) for part in parts], 1)
    penalised.conditions = []
    return Terms(penalised)


def _has_kinks(terms: Terms) -> bool:
    return terms.groups is not None or bool(terms.separable[0].any())


def _only_kinks(terms: Terms) -> bool:
    return _has_kinks(terms) and not (terms.losses or terms.ridges or terms.linear or terms.others)


def _lowered(model: Model, *parts: Affine) -> composite.Lowered:
    terms = _terms(model, *parts)
    composite.check(terms)
    return composite.lower(terms)


def _root_loss(model: Model, norm: Call) -> TradeOff:
    terms = model.remember(Terms)
    if terms.losses or terms.ridges or terms.linear:
        raise Declined(f"`{norm.origin}` comes with terms other than L1 and group penalties")
    lowered = _lowered(model, _squared(model.objective, norm))
    curve = Curve(lowered.form)
    goal: Goal = RootLoss(curve, terms.constant)
    if not _has_kinks(terms):
        goal = Budget(curve, terms.constant, 0.0, rooted_loss=True)
    return TradeOff(goal, lowered, np.zeros(0, int))


def _budget(model: Model, condition: Condition, norm: Call | None) -> TradeOff:
    objective, (size, limit, squared) = model.remember(Terms), _limited(condition)
    spent = _terms(model, size)
    trades_ridge = bool(spent.ridges)
    if spent.losses or spent.others or trades_ridge == _has_kinks(spent):
        raise Declined(f"`{condition.constraint}` is not a limit on one norm of coefficients")
    if objective.ridges if trades_ridge else _has_kinks(objective):
        raise Declined(f"the objective has a penalty of the same kind as `{condition.constraint}`")
    loss, constant = model.objective, 0.0
    if norm is not None:
        if len(loss.terms) > 1:
            raise Declined(f"`{norm.origin}` comes with both other terms and a constraint")
        loss, constant = _squared(loss, norm), objective.constant
    lowered = _lowered(model, loss, size)
    curve = Curve(lowered.form, trades_ridge)
    goal = Budget(curve, constant, limit, rooted_loss=norm is not None, rooted_size=squared)
    if trades_ridge and not (lowered.form.penalty.ridged and curve.traded.any()):
        raise Declined("the objective has no smooth loss")
    return TradeOff(goal, lowered, np.array([condition.first_row]))


def _size(model: Model) -> tuple[Affine, float]:
    """The objective and its constant, which has to be all that it holds besides kinks."""
    terms = model.remember(Terms)
    if not _only_kinks(terms):
        raise Declined("the objective is neither a smooth loss under a budget nor a sparse norm")
    return Affine(model.objective.terms, 0.0, 1), terms.constant


def _level(model: Model, condition: Condition) -> TradeOff:
    (size, constant), (loss, limit, squared) = _size(model), _limited(condition)
    fitted = _terms(model, loss)
    squares = all(isinstance(term.function, Square) for term in fitted.losses)
    if not (fitted.losses and squares) or fitted.ridges or _has_kinks(fitted):
        raise Declined(f"`{condition.constraint}` is not a limit on the squares of residuals")
    lowered = _lowered(model, loss, size)
    goal = Level(Curve(lowered.form), constant, math.sqrt(limit), rooted_loss=squared)
    return TradeOff(goal, lowered, np.array([condition.first_row]))


def _interpolation(model: Model) -> TradeOff:
    size, constant = _size(model)
    conditions = model.conditions
    for condition in conditions:
        maps = condition.excess.terms.values()
        # Such a fit is as dense as its rows are many, as in least absolute deviations.
        if not maps or any(type(m) is Selection and m.shape[1] >= m.shape[0] > 1 for m in maps):
            raise Declined(f"`{condition.constraint}` defines a variable instead of measuring it")
    residuals = affine.concatenate([condition.excess for condition in conditions])
    lowered = _lowered(model, _squares(residuals, 1.0, conditions[0]), size)
    rows = np.concatenate([c.first_row + np.arange(c.excess.size) for c in conditions])
    return TradeOff(Interpolation(Curve(_with_even_rows(lowered.form)), constant), lowered, rows)


def _with_even_rows(form: Composite) -> Composite:
    """An equality's units mean nothing, but they would set the conditioning of its square."""
    loss, design = form.loss, form.design
    squares = sum(block.transposed().moments(1.0, centred=False)[1] for block in design.blocks)
    squares = loss.scale**2 * spread(squares, design.count)
    present = squares > 0
    if not squares.max() > _UNEVEN_ROWS * squares[present].min(initial=np.inf):
        return form
    weights = 1 / np.where(present, squares, squares.max())
    return replace(form, loss=Loss(loss.function, weights, loss.scale, loss.offset))
