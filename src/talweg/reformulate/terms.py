"""Sort a model's objective into losses, penalties on coefficients, and the rest."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, PerEntry, spread
from talweg.expressions.leaves import Variable
from talweg.functions.losses import SmoothLoss, Square
from talweg.functions.piecewise import Abs
from talweg.functions.reductions import LogSumExp, Norm, segment_lengths
from talweg.functions.softmax import Softmax
from talweg.linear import algebra
from talweg.linear.maps import LinearMap, Selection
from talweg.reformulate.affine import Affine, Call, weights_of
from talweg.reformulate.design import as_selection, per_output
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.quadratic import QuadraticForm


class LossTerm(NamedTuple):
    """The sum of weights * function(argument) + tilt * argument."""

    function: SmoothLoss
    weights: Array
    argument: Affine
    tilt: PerEntry = 0.0


def _run_length(source: Call) -> int:
    """How many outputs each sample has, if the call reduces the rows of data @ W + c; else zero."""
    argument = source.args[0]
    outputs = argument.size // source.size
    shared = [per_output(algebra.split_scale(linear)[1]) for linear in argument.terms.values()]
    regular = np.array_equal(source.starts, np.arange(0, argument.size, outputs))  # type: ignore[arg-type]
    return outputs if regular and any(m and m.outputs == outputs for m in shared) else 0


class Terms:
    """An objective, sorted. Each route decides which parts, and which `conditions`, it takes."""

    keeps_unweighted = False

    def __init__(self, model: Model) -> None:
        self.layout, self.conditions = model.layout, model.conditions
        #: Smooth losses of affine arguments.
        self.losses: list[LossTerm] = []
        #: The squares of coefficients. They are also in `separable`, and are not in `losses`.
        self.ridges: list[LossTerm] = []
        self.linear: list[tuple[Variable, LinearMap]] = []
        #: Every other call, with its weights, none of them negative.
        self.others: list[tuple[Call, Array]] = []
        #: On the flat coordinates, the rows of a `Penalty`; the linear one is left at zero.
        self.separable = np.zeros((5, model.layout.size))
        #: If there are groups, the two further rows of a `GroupPenalty`.
        self.groups: Array | None = None
        self.bounded = model.box is not None
        if model.box is None:
            self.separable[2], self.separable[3] = -np.inf, np.inf
        else:
            lower, upper = self.separable[2:4] = model.box.limits
            if not ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
                raise Declined("some bounds contradict each other")
        self.constant = float(np.sum(model.objective.offset)) if model.objective.has_offset else 0.0
        self._sort(model.objective)

    def _sort(self, objective: Affine) -> None:
        for source, linear in objective.terms.items():
            if not isinstance(source, Call):
                self.linear.append((source, linear))
                continue
            function, argument, weights = source.function, source.args[0], weights_of(linear)
            lightest = weights.min()
            if lightest <= 0 and not (weights.any() or self.keeps_unweighted):
                continue
            if isinstance(function, QuadraticForm) and (
                squares := function.as_squares(argument, source.origin)
            ):
                self._sort(squares.mapped(linear))
            elif lightest < 0:
                raise Declined(f"`{source.origin}` has a negative weight")
            elif argument.calls:
                self.others.append((source, weights))
            elif isinstance(function, SmoothLoss):
                is_ridge = isinstance(function, Square) and self._add_penalty(source, weights)
                term = LossTerm(function, weights, argument)
                (self.ridges if is_ridge else self.losses).append(term)
            elif isinstance(function, LogSumExp) and (outputs := _run_length(source)):
                self.losses.append(LossTerm(Softmax(outputs), weights.repeat(outputs), argument))
            elif not (
                self._add_penalty(source, weights)
                if isinstance(function, Abs)
                else function == Norm(2.0) and self._add_groups(source, weights)
            ):
                self.others.append((source, weights))

    @staticmethod
    def _coefficients(source: Call) -> tuple[Variable, Selection] | None:
        """The argument, if it is just entries of one variable, each times a number."""
        argument = source.args[0]
        if len(argument.terms) != 1 or argument.has_offset:
            return None
        ((variable, linear),) = argument.terms.items()
        assert isinstance(variable, Variable)
        if type(linear) is Selection:
            return variable, linear
        # A square of any other map is a loss, so only a kink is worth looking into.
        selection = None if isinstance(source.function, Square) else as_selection(linear)
        return None if selection is None else (variable, selection)

    def _add_penalty(self, source: Call, weights: Array) -> bool:
        if (found := self._coefficients(source)) is None:
            return False
        variable, linear = found
        row = int(isinstance(source.function, Square))
        if row or not linear.is_identity:
            weights = weights * (2 * linear.scale**2 if row else abs(linear.scale))
        if linear.index is not None:
            weights = np.bincount(linear.index, weights, variable.size)
        self.separable[row, self.layout.span(variable)] += weights
        return True

    def _add_groups(self, source: Call, weights: Array) -> bool:
        """Norms of slices are groups, if they overlap nowhere and scale each slice evenly."""
        if (found := self._coefficients(source)) is None or source.starts is None:
            return False
        variable, linear = found
        sizes = segment_lengths(source.starts, linear.shape[0])
        scales = abs(spread(linear.scale, linear.shape[0]))
        each = weights.repeat(sizes) * scales
        used = each > 0
        places = self.layout.positions(variable, linear.index)
        labels = places[source.starts].repeat(sizes)[used]
        places = places[used]
        groups = self.groups
        if groups is None:
            groups = np.array([np.zeros(self.layout.size), np.arange(self.layout.size)])
        even = (scales == scales[source.starts].repeat(sizes)).all()
        if not even or groups[0, places].any() or np.bincount(places).max(initial=0) > 1:
            return False
        groups[:, places] = each[used], labels
        self.groups = groups
        return True

    def scaled_penalties(self, base: "Terms") -> tuple[bool, bool] | None:
        """Whether a parameter scales the kinks, and the ridge; None if it does anything else.

        These are the terms with the parameter at one, and `base` those with it at zero.
        """
        alike = (
            self.constant == base.constant
            and np.array_equal(self.separable[2:], base.separable[2:])
            and algebra.same([m for _, m in self.linear], [m for _, m in base.linear])
            and len(self.losses) == len(base.losses)
            and all(
                a.argument is b.argument and algebra.same(a[:2], b[:2])
                for a, b in zip(self.losses, base.losses, strict=True)
            )
            and [call for call, _ in self.others] == [call for call, _ in base.others]
            and algebra.same([w for _, w in self.others], [w for _, w in base.others])
        )
        kinks = not algebra.same([self.separable[0], self.groups], [base.separable[0], base.groups])
        ridge = not np.array_equal(self.separable[1], base.separable[1])
        if kinks and (base.separable[0].any() or base.groups is not None):
            return None
        if not alike or not (kinks or ridge) or (ridge and base.separable[1].any()):
            return None
        return kinks, ridge


def scales_kinks(one: Model, zero: Model) -> bool:
    """Whether a parameter, at one and at zero in these, is a factor on the L1 and group weights."""
    scales = one.remember(Terms).scaled_penalties(Terms(zero))
    return scales is not None and scales[0]
