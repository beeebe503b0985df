"""Recognise smooth losses of linear predictions, plus an elastic net and bounds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array, PerEntry, compact, spread
from talweg.expressions.leaves import Variable
from talweg.forms.composite import Composite
from talweg.functions.losses import SmoothLoss, Softplus, Square
from talweg.functions.penalty import Penalty
from talweg.functions.piecewise import Abs
from talweg.functions.weighted import Loss, Stacked
from talweg.linear import algebra
from talweg.linear.design import Design
from talweg.linear.maps import LinearMap, Selection
from talweg.linear.matrices import Dense, Sparse
from talweg.reformulate import affine
from talweg.reformulate.affine import Affine, Call, weights_of
from talweg.reformulate.design import Block, as_selection, blocks_of, share_scale, split_intercept
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.quadratic import QuadraticForm


class LossTerm(NamedTuple):
    """The sum of weights * function(argument) + tilt * argument."""

    function: SmoothLoss
    weights: Array
    argument: Affine
    tilt: PerEntry = 0.0


class Terms:
    """A model's objective, sorted into losses and a separable rest on the flat coordinates."""

    def __init__(self, model: Model) -> None:
        if model.conditions:
            raise Declined(f"`{model.conditions[0].constraint}` is not a bound on a variable")
        self.layout = model.layout
        self.losses: list[LossTerm] = []
        self.linear: list[tuple[Variable, LinearMap]] = []
        #: Rows l1, l2, lower, upper, linear.
        self.separable = np.zeros((5, model.layout.size))
        self.separable[2], self.separable[3] = (
            (-np.inf, np.inf) if model.box is None else model.box.limits
        )
        self.bounded = model.box is not None
        if self.bounded and not self._box_is_usable():
            raise Declined("some bounds contradict each other")
        self.constant = float(np.sum(model.objective.offset)) if model.objective.has_offset else 0.0
        self.ridges: list[LossTerm] = []
        self._sort(model.objective)
        if not self.losses:  # With nothing else to fit, the squares are the loss.
            self.losses, self.ridges, self.separable[1] = self.ridges, [], 0.0
        if not self.losses:
            raise Declined("the objective has no smooth loss")

    def _box_is_usable(self) -> bool:
        lower, upper = self.separable[2:4]
        return bool(((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all())

    def _sort(self, objective: Affine) -> None:
        for source, linear in objective.terms.items():
            if not isinstance(source, Call):
                self.linear.append((source, linear))
                continue
            function, argument, weights = source.function, source.args[0], weights_of(linear)
            lightest = weights.min()
            if lightest <= 0 and not weights.any():
                continue
            if isinstance(function, QuadraticForm) and (
                squares := function.as_squares(argument, source.origin)
            ):
                self._sort(squares.mapped(linear))
                continue
            if not isinstance(function, SmoothLoss | Abs):
                raise Declined(
                    f"`{source.origin}` is neither a smooth loss nor an L1 or L2 penalty"
                )
            if lightest < 0:
                raise Declined(f"`{source.origin}` has a negative weight")
            if inner := argument.calls:
                raise Declined(
                    f"`{source.origin}` is applied to `{inner[0].origin}`, which is not linear"
                )
            is_penalty = isinstance(function, Abs | Square) and self._add_penalty(source, weights)
            if isinstance(function, SmoothLoss):
                (self.ridges if is_penalty else self.losses).append(
                    LossTerm(function, weights, argument)
                )
            elif not is_penalty:
                raise Declined(
                    f"`{source.origin}` has kinks elsewhere than at a coefficient's zero"
                )

    def _add_penalty(self, source: Call, weights: Array) -> bool:
        argument = source.args[0]
        if len(argument.terms) != 1 or argument.has_offset:
            return False
        ((variable, linear),) = argument.terms.items()
        row = int(isinstance(source.function, Square))
        if type(linear) is not Selection:
            # A square of any other map is a loss, so only a kink is worth looking into.
            if row or (selection := as_selection(linear)) is None:
                return False
            linear = selection
        assert isinstance(variable, Variable)
        if row or not linear.is_identity:
            weights = weights * (2 * linear.scale**2 if row else abs(linear.scale))
        if linear.index is not None:
            weights = np.bincount(linear.index, weights, variable.size)
        self.separable[row, self.layout.span(variable)] += weights
        return True

    def same_apart_from_penalty(self, other: "Terms") -> bool:
        return (
            self.constant == other.constant
            and np.array_equal(self.separable[2:], other.separable[2:])
            and algebra.same([m for _, m in self.linear], [m for _, m in other.linear])
            and len(self.losses) == len(other.losses)
            and all(
                a.argument is b.argument and algebra.same(a[:2], b[:2])
                for a, b in zip(self.losses, other.losses, strict=True)
            )
        )


@dataclass(frozen=True)
class Lowered:
    """A `Composite` whose coordinate i is the model's `positions[i]`.

    The intercept is the model's coordinate times `level`, the value in its constant column.
    """

    form: Composite
    positions: Array
    level: float

    def to_model(self, values: Array) -> Array:
        """Undo `level`, in values that end with the intercept's."""
        return values if self.level == 1 else np.append(values[:-1], values[-1] / self.level)

    def from_model(self, x: Array) -> Array:
        values = x[self.positions]
        values[-1] *= self.level
        return values


def _merged(losses: list[LossTerm]) -> LossTerm:
    if len(losses) == 2 and all(isinstance(term.function, Softplus) for term in losses):
        first, second = losses
        if affine.same(first.argument.scaled(-1.0), second.argument):  # Cross-entropy.
            return first._replace(weights=first.weights + second.weights, tilt=-second.weights)
    if len(losses) == 1:
        return losses[0]
    function = losses[0].function
    if any(term.function != function for term in losses):
        function = Stacked([(term.function, term.argument.size) for term in losses])
    weights = np.concatenate([term.weights for term in losses])
    return LossTerm(function, weights, affine.concatenate([term.argument for term in losses]))


def _absorb_linear(terms: Terms, blocks: list[Block], usable: Array) -> Array | None:
    """Put linear terms into `separable`, except a part tilt @ (design @ x), whose tilt is returned.

    As part of the loss, a likelihood's `y @ (A @ x)` costs no pass over A and cancels nothing.
    """
    linear, layout, main = terms.separable[4], terms.layout, blocks[0]
    sizes, tilt = np.zeros(len(linear)), None
    for variable, whole in terms.linear:
        for part in whole.parts if isinstance(whole, algebra.Sum) else [whole]:
            row, *rest = algebra.factors_of(part)
            inner = rest[1].index if len(rest) == 2 and type(rest[1]) is Selection else None
            if (
                rest
                and algebra.same(rest[0], main.matrix)
                and (len(rest) == 1 or algebra.same(rest[1], Selection(variable.size, inner)))
                and np.array_equal(layout.positions(variable, inner), main.positions)
                and not (weights := weights_of(row))[~usable].any()
            ):
                tilt = weights if tilt is None else tilt + weights
            else:
                weights = weights_of(part)
                linear[layout.span(variable)] += weights
                sizes[layout.span(variable)] += abs(weights)
    if tilt is not None:
        for block in blocks[1:]:
            linear[block.positions] -= block.matrix.adjoint(tilt)
            sizes[block.positions] += abs(block.matrix.adjoint(abs(tilt)))
    linear[abs(linear) <= 4 * EPSILON * len(usable) ** 0.5 * sizes] = 0.0
    return tilt


def lower(terms: Terms) -> Lowered:
    function, weights, argument, tilt = _merged(terms.losses)
    size, count, constant = terms.layout.size, argument.size, terms.constant
    scale, blocks = share_scale(blocks_of(argument, terms.layout))
    offset, separable = argument.offset, terms.separable
    if weights.min() == 0:  # A row without weight must not overflow either.
        scale, offset = scale * (weights > 0), offset * (weights > 0)

    tilted = bool(terms.linear)
    if tilted:
        scales = spread(scale, count)
        found = _absorb_linear(terms, blocks, scales != 0)
        if found is not None:
            found = found / np.where(scales == 0, np.inf, scales)
            tilt, constant = tilt + found, constant - float(np.sum(found * offset))
        tilted = bool(separable[4].any())
    target: PerEntry = 0.0
    if not isinstance(tilt, float):
        target = -tilt / np.where(weights == 0, np.inf, weights)
        if isinstance(function, Softplus):
            # softplus(u) - u is softplus(-u), which neither cancels nor hides separable rows.
            flipped = abs(target - 1) <= 4 * EPSILON
            signs = np.where(flipped, -1.0, 1.0)
            scale, offset, target = scale * signs, offset * signs, np.where(flipped, 0.0, target)
        target = compact(target)

    bounded = terms.bounded and bool(np.isfinite(separable[2:4]).any())
    intercept, level = [], 1.0
    free = separable[0] + separable[1] == 0
    if np.count_nonzero(free):
        free &= (separable[2] == -np.inf) & (separable[3] == np.inf) & (separable[4] == 0)
        if split := split_intercept(blocks, free):
            blocks, position, level = split
            intercept = [np.array([position])]
    matrices, places = [block.matrix for block in blocks], [block.positions for block in blocks]
    if sum(map(len, places)) + len(intercept) < size:  # Coordinates that no loss depends on.
        places.append(np.setdiff1d(np.arange(size), np.concatenate(places + intercept)))
        shape = (count, len(places[-1]))
        matrices.append(
            Sparse(sp.csc_array(shape)) if count * shape[1] > 1e5 else Dense(np.zeros(shape))
        )
    positions = np.concatenate(places + intercept)
    ridged = bool(terms.ridges)
    penalty = Penalty(
        separable if (positions[1:] > positions[:-1]).all() else separable.take(positions, axis=1),
        ridged=ridged,
        bounded=bounded,
        tilted=tilted,
    )
    loss = Loss(function, compact(weights), scale, offset, target)
    return Lowered(
        Composite(Design(matrices, bool(intercept)), loss, penalty, constant), positions, level
    )
