"""Find the matrix whose singular values a model penalises or limits."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, pick, spread
from talweg.expressions.leaves import Variable
from talweg.functions.spectral import NuclearNorm, OfMatrix, Rank
from talweg.linear import algebra
from talweg.linear.maps import Selection
from talweg.reformulate import affine
from talweg.reformulate.affine import Affine, Call, weights_of
from talweg.reformulate.model import Declined, Model


class Limit(NamedTuple):
    """A constraint `scale * (call - size) <= 0`, and its row."""

    call: Call
    size: float
    scale: float
    row: int


class Measure:
    """How a model uses one function of the matrix."""

    def __init__(self, model: Model, kind: type[OfMatrix]) -> None:
        def mine(form: Affine) -> dict[Call, float]:
            calls = [call for call in form.calls if type(call.function) is kind]
            return {c: float(weights_of(form.terms[c])[0]) for c in calls if form.size == 1}

        #: The calls in the objective, with their weights.
        self.penalties = mine(model.objective)
        self.weight = sum(self.penalties.values(), 0.0)
        self.limits: list[Limit] = []
        for excess, is_equality, row, _ in model.conditions:
            for call, scale in mine(excess).items():
                if is_equality or scale <= 0 or len(excess.terms) > 1:
                    raise Declined(f"the constraint on `{call.origin}` is not an upper limit")
                self.limits.append(Limit(call, -float(np.sum(excess.offset)) / scale, scale, row))
        self.tightest = min(self.limits, key=lambda limit: limit.size, default=None)
        self.most = np.inf if self.tightest is None else self.tightest.size
        self.calls = [*self.penalties, *(limit.call for limit in self.limits)]


class Spectrum:
    """The matrix is a variable, perhaps with its entries reordered, scaled and shifted."""

    def __init__(self, model: Model) -> None:
        if not any(type(call.function) in (NuclearNorm, Rank) for call in model.calls):
            raise Declined("there is no nuclear norm or rank")
        self.nuclear, self.rank = Measure(model, NuclearNorm), Measure(model, Rank)
        self.calls = self.nuclear.calls + self.rank.calls
        if not self.calls:
            raise Declined("a nuclear norm or rank is inside another function")
        if min(self.nuclear.weight, self.rank.weight) < 0:
            raise Declined("a nuclear norm or rank has a negative weight")
        first = self.calls[0]
        assert isinstance(first.function, OfMatrix)
        self.shape, self.argument = first.function.shape, first.args[0]
        for call in self.calls[1:]:
            if vars(call.function) != vars(first.function) or not affine.same(
                call.args[0], self.argument
            ):
                raise Declined("it has the singular values of more than one matrix")
        variable, linear = next(iter(self.argument.terms.items()))
        if not (
            len(self.argument.terms) == 1
            and type(variable) is Variable
            and type(linear) is Selection
            and linear.shape[0] == variable.size
            and np.all(linear.scale)
            and (linear.index is None or np.bincount(linear.index).max() == 1)
        ):
            raise Declined(f"the matrix in `{first.origin}` is not one whole variable")
        self.variable = variable
        order = None if linear.index is None else np.argsort(linear.index)
        scale = linear.scale if order is None else pick(linear.scale, order)
        self.forward, self.backward = linear, Selection(variable.size, order, 1 / scale)

    def of_variable(self, entries: Array) -> Array:
        return (self.forward.apply(entries) + self.argument.offset).reshape(self.shape)

    def to_variable(self, matrix: Array) -> Array:
        flat = matrix.ravel()
        return self.backward.apply(
            flat - self.argument.offset if self.argument.has_offset else flat
        )

    def substituted(self, form: Affine) -> Affine:
        """The form, with the variable standing for the matrix."""
        linear = form.terms.get(self.variable)
        if linear is None:
            return form
        linear, offset = algebra.compose(linear, self.backward), form.offset
        if self.argument.has_offset:
            offset = offset - linear.apply(spread(self.argument.offset, self.variable.size))
        return Affine(form.terms | {self.variable: linear}, offset, form.size)
