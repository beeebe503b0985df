"""Recognise an objective as a sum of squares and robust losses of residuals."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, PerEntry, compact, spread
from talweg.forms.residuals import Residuals, RobustRows
from talweg.functions import robust
from talweg.functions.elementary import Log, Log1p, SquareOver, Transcendental
from talweg.functions.losses import Exp, Huber, Square, SquaredHinge
from talweg.functions.reductions import Norm
from talweg.functions.robust import RobustLoss
from talweg.linear.maps import Entries, Selection
from talweg.reformulate.affine import Affine, Call, ratio, unwrap, weights_of
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.quadratic import QuadraticForm
from talweg.reformulate.smooth.lowering import differentiable, limits


class Block(NamedTuple):
    """The sum of weights * loss(residuals) + constant. No loss means a square."""

    residuals: Affine
    loss: RobustLoss | None
    weights: PerEntry
    constant: PerEntry = 0.0


class SumOfLosses(NamedTuple):
    """The objective is constant + the blocks' sum, or constant + its square root if `rooted`."""

    blocks: list[Block]
    constant: float
    rooted: bool = False

    def objective(self, total: float) -> float:
        return self.constant + (math.sqrt(total) if self.rooted else total)

    def lower(self, model: Model) -> Residuals:
        rows = [_scaled(b.residuals, np.sqrt(b.weights)) for b in self.blocks if b.loss is None]
        first, others = sum(each.size for each in rows), []
        for residuals, loss, weights, _ in self.blocks:
            if loss is not None:
                rows.append(residuals)
                others.append(RobustRows(slice(first, first + residuals.size), loss, weights))
                first += residuals.size
        function = differentiable(rows, model.layout)
        return Residuals(function, limits(model), tuple(others), self.objective)


def recognise(model: Model) -> SumOfLosses:
    objective = model.objective
    constant = float(spread(objective.offset, 1)[0])
    if len(objective.terms) == 1:
        ((source, linear),) = objective.terms.items()
        if type(source) is Call and source.size == 1 and source.function == Norm(2.0):
            if (weight := float(weights_of(linear)[0])) > 0:
                return SumOfLosses([Block(source.args[0], None, weight**2)], constant, rooted=True)
    blocks = list(_blocks(objective))
    if not blocks:
        raise Declined("the objective has no residuals")
    for block in blocks:
        if not isinstance(block.constant, float) or block.constant:
            constant += float(spread(block.constant, block.residuals.size).sum())
    return SumOfLosses(blocks, constant)


def _blocks(objective: Affine) -> Iterator[Block]:
    for source, linear in objective.terms.items():
        weights = compact(weights_of(linear))
        if isinstance(weights, float) and weights == 0:
            continue
        if not isinstance(source, Call):
            raise Declined(f"the objective has a linear term in `{source.name}`")
        if isinstance(source.function, QuadraticForm) and (
            squares := source.function.as_squares(source.args[0], source.origin)
        ):
            yield from _blocks(squares.mapped(linear))
        elif (block := as_block(source, weights)) is None:
            raise Declined(f"`{source.origin}` is not a square or a robust loss of residuals")
        elif _least(block.weights) < 0:
            raise Declined(f"`{source.origin}` has a negative weight")
        else:
            yield block


def as_block(source: Call, weights: PerEntry) -> Block | None:
    """weights @ source, if it is a known loss. The block's weights may be negative."""
    function, argument = source.function, source.args[0]
    if isinstance(function, Square):
        return Block(argument, None, weights)
    if isinstance(function, Huber):
        delta = function.delta
        return Block(_scaled(argument, 1 / delta), robust.HuberLoss(), weights * delta**2 / 2)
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
        return Block(_scaled(inner, np.sqrt(-scale)), robust.WelschLoss(), -height, height)
    if not _least(scale) > 0:
        return None
    if function == Transcendental("arctan") and not np.any(offset):
        return Block(_scaled(inner, np.sqrt(scale)), robust.ArctanLoss(), weights)
    offset = offset + isinstance(function, Log1p)
    if not _least(offset) > 0:
        return None
    residuals = _scaled(inner, np.sqrt(scale / offset))
    if isinstance(function, Log | Log1p):
        return Block(residuals, robust.CauchyLoss(), weights, weights * np.log(offset))
    if isinstance(function, SquareOver) and (factor := ratio(argument, inner)) is not None:
        return Block(residuals, robust.GemanMcClureLoss(), weights * factor**2 / scale)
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
            residuals = _scaled(_tidied(pairs.take(own)), 1 / width)
            return Block(residuals, robust.SoftL1Loss(), weights * width / 2, weights * width)
    return None


def _tidied(form: Affine) -> Affine:
    """Without the indexing that interleaving and taking apart again leaves behind."""
    terms = dict(form.terms)
    for source, linear in terms.items():
        if type(linear) is Selection and np.array_equal(linear.index, np.arange(source.size)):
            terms[source] = Selection(source.size, None, compact(spread(linear.scale, form.size)))
    return Affine(terms, form.offset, form.size)


def _least(values: PerEntry) -> float:
    return values if isinstance(values, float) else float(values.min())


def _scaled(form: Affine, scale: Array | float) -> Affine:
    if isinstance(scale, float):
        return form if scale == 1 else form.scaled(float(scale))
    return form.scaled(scale)
