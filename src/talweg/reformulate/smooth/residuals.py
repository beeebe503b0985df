"""Recognise an objective as a sum of squares and robust losses of residuals."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, PerEntry, compact, spread
from talweg.expressions.leaves import Variable
from talweg.forms.residuals import Residuals, RobustRows
from talweg.functions import robust
from talweg.functions.elementary import Log, Log1p, SquareOver, Transcendental
from talweg.functions.losses import Exp, Huber, Square, SquaredHinge
from talweg.functions.piecewise import Abs
from talweg.functions.reductions import Norm
from talweg.functions.robust import RobustLoss
from talweg.linear.maps import Entries, Selection
from talweg.reformulate.affine import Affine, Call, ratio, unwrap, weights_of
from talweg.reformulate.model import Declined, Layout, Model, is_bound, limits
from talweg.reformulate.quadratic import QuadraticForm
from talweg.reformulate.smooth.lowering import differentiable


class Block(NamedTuple):
    """The sum of weights * scale**2 * loss(residuals / scale) + constant. No loss is a square."""

    residuals: Affine
    loss: RobustLoss | None
    weights: PerEntry
    scale: PerEntry = 1.0
    constant: PerEntry = 0.0


class SumOfLosses(NamedTuple):
    """The objective is constant + the blocks' sum, or constant + its square root if `rooted`."""

    blocks: list[Block]
    constant: float
    rooted: bool = False
    #: The weights of an L1 penalty on the flat coordinates, which is part of the sum.
    l1: Array | None = None

    def objective(self, total: float) -> float:
        return self.constant + (math.sqrt(total) if self.rooted else total)

    def lower(self, model: Model) -> Residuals:
        rows = [_scaled(b.residuals, np.sqrt(b.weights)) for b in self.blocks if b.loss is None]
        first, others = sum(each.size for each in rows), []
        for residuals, loss, weights, scale, _ in self.blocks:
            if loss is not None:
                rows.append(residuals)
                span = slice(first, first := first + residuals.size)
                others.append(RobustRows(span, loss, weights, scale))
        function = differentiable(rows, model.layout)
        return Residuals(function, limits(model), tuple(others), self.objective, self.l1)


def recognise(model: Model) -> SumOfLosses:
    constant = float(spread(model.objective.offset, 1)[0])
    terms = list(weighted_terms(model.objective))
    blocks, l1 = [], np.zeros(model.layout.size)
    for source, weights in terms:
        if len(terms) == source.size == 1 and source.function == Norm(2.0) and _least(weights) > 0:
            return SumOfLosses([Block(source.args[0], None, weights**2)], constant, rooted=True)
        if _least(weights) >= 0 and _add_l1(l1, source, weights, model.layout):
            continue
        if (block := _as_block(source, weights)) is None:
            raise Declined(f"`{source.origin}` is not a square or a robust loss of residuals")
        if _least(block.weights) < 0:
            raise Declined(f"`{source.origin}` has a negative weight")
        blocks.append(block)
        if not isinstance(block.constant, float) or block.constant:
            constant += float(spread(block.constant, block.residuals.size).sum())
    if not blocks:
        raise Declined("the objective has no residuals")
    return SumOfLosses(blocks, constant, l1=l1 if np.count_nonzero(l1) else None)


def weighted_terms(objective: Affine) -> Iterator[tuple[Call, PerEntry]]:
    """The calls that the objective adds up, with quadratic forms as sums of squares."""
    for source, linear in objective.terms.items():
        weights = compact(weights_of(linear))
        if isinstance(weights, float) and weights == 0:
            continue
        if not isinstance(source, Call):
            raise Declined(f"the objective has a linear term in `{source.name}`")
        if isinstance(source.function, QuadraticForm) and (
            squares := source.function.as_squares(source.args[0], source.origin)
        ):
            yield from weighted_terms(squares.mapped(linear))
        else:
            yield source, weights


def _add_l1(l1: Array, source: Call, weights: PerEntry, layout: Layout) -> bool:
    """Add the weights to `l1`, if the call is the magnitude of some coordinates."""
    if not (isinstance(source.function, Abs) and is_bound(source.args[0])):
        return False
    if source.args[0].has_offset:
        return False
    ((variable, linear),) = source.args[0].terms.items()
    assert isinstance(variable, Variable)
    assert isinstance(linear, Selection)
    np.add.at(l1, layout.positions(variable, linear.index), weights * np.abs(linear.scale))
    return True


def _as_block(source: Call, weights: PerEntry) -> Block | None:
    """weights @ source, if it is a known loss. The block's weights may be negative."""
    function, argument = source.function, source.args[0]
    if isinstance(function, Square):
        return Block(argument, None, weights)
    if isinstance(function, Huber):
        return Block(argument, robust.HuberLoss(), weights / 2, float(function.delta))
    if isinstance(function, SquaredHinge):
        return Block(argument, robust.OneSidedLoss(), weights)
    if function == Norm(2.0):
        return _soft_l1(source, weights)
    wrapped = unwrap(source.args[-1])
    if wrapped is None or not isinstance(wrapped.function, Square):
        return None
    _, inner, scale, offset = wrapped
    if isinstance(function, Exp) and _least(-scale) > 0:
        height = weights * np.exp(offset)
        return Block(inner, robust.WelschLoss(), height * scale, (-scale) ** -0.5, height)
    if not _least(scale) > 0:
        return None
    if function == Transcendental("arctan") and not np.any(offset):
        return Block(inner, robust.ArctanLoss(), weights * scale, scale**-0.5)
    offset = offset + isinstance(function, Log1p)
    if not _least(offset) > 0:
        return None
    width = (offset / scale) ** 0.5
    if isinstance(function, Log | Log1p):
        return Block(
            inner, robust.CauchyLoss(), weights / width**2, width, weights * np.log(offset)
        )
    if isinstance(function, SquareOver) and (factor := ratio(argument, inner)) is not None:
        return Block(inner, robust.GemanMcClureLoss(), weights * factor**2 / offset, width)
    return None


def _soft_l1(source: Call, weights: PerEntry) -> Block | None:
    """sqrt(c**2 + r**2), which the normal form holds as the norms of pairs."""
    pairs, starts = source.args[0], source.starts
    if starts is None or not np.array_equal(starts, np.arange(0, pairs.size - 1, 2)):
        return None
    if pairs.size % 2:
        return None
    for own, other in (starts, starts + 1), (starts + 1, starts):
        fixed = pairs.take(other)
        width = compact(abs(spread(fixed.offset, fixed.size)))
        is_constant = all(type(m) is Entries and not m.values.any() for m in fixed.terms.values())
        if is_constant and _least(width) > 0:
            residuals = _tidied(pairs.take(own))
            return Block(
                residuals, robust.SoftL1Loss(), weights / width / 2, width, weights * width
            )
    return None


def _tidied(form: Affine) -> Affine:
    """Without the indexing that interleaving and taking apart again leaves behind."""
    terms = dict(form.terms)
    for source, linear in terms.items():
        if type(linear) is Selection and np.array_equal(linear.positions(), np.arange(source.size)):
            terms[source] = Selection(source.size, None, compact(spread(linear.scale, form.size)))
    return Affine(terms, form.offset, form.size)


def _least(values: PerEntry) -> float:
    return values if isinstance(values, float) else float(values.min())


def _scaled(form: Affine, scale: Array | float) -> Affine:
    if isinstance(scale, float):
        return form if scale == 1 else form.scaled(float(scale))
    return form.scaled(scale)
