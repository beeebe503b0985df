"""What the normal form forgets: how an objective adds up its observations."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, PerEntry, compact
from talweg.expressions.data import dense
from talweg.expressions.expression import VARIABLE, Expression
from talweg.expressions.leaves import Variable
from talweg.expressions.nodes import Apply, Combination, Mapped, MatMul
from talweg.functions.elementary import Divide, Times
from talweg.functions.special import LogDensity
from talweg.linear.matrices import Dense
from talweg.reformulate.affine import Affine, weights_of
from talweg.reformulate.normalise import Analysis, Forms


class Summand(NamedTuple):
    """factor * sum(weights * node), in the minimised objective."""

    node: Expression
    factor: float
    weights: PerEntry = 1.0

    @property
    def scale(self) -> float:
        """The number in front of the sum, apart from weights that are data."""
        return abs(self.factor * (self.weights if isinstance(self.weights, float) else 1.0))


class Spelling:
    """An objective as a sum of sums over arrays, and of single terms."""

    def __init__(self, analysis: Analysis, objective: Expression, sense: float, forms: Forms):
        self.analysis, self.objective, self.sense, self.forms = analysis, objective, sense, forms

    @cached_property
    def summands(self) -> list[Summand]:
        found, factors = [], {id(self.objective): self.sense}
        for node in reversed(self.analysis.order):
            if factor := factors.get(id(node)):
                if parts := self._multiples(node):
                    for coefficient, part in parts:
                        factors[id(part)] = factors.get(id(part), 0.0) + factor * coefficient
                else:
                    found.append(self._summand(node, factor))
        return found

    def observations(self) -> float | None:
        """Their number, if the sums that can run over them agree on it."""
        unknowns = sum(variable.size for variable in self.analysis.variables)
        sizes = {each.node.size for each in self.summands if each.node.size > unknowns}
        return float(sizes.pop()) if len(sizes) == 1 else None

    def outer_factor(self) -> float:
        """The magnitude of the number that multiplies the whole objective."""
        summand = self._summand(*self._peeled(self.objective, 1.0))
        return abs(self._peeled(summand.node, summand.scale)[1])

    def _peeled(self, node: Expression, factor: float) -> tuple[Expression, float]:
        while len(parts := self._multiples(node)) == 1:
            factor, node = factor * parts[0][0], parts[0][1]
        return node, factor

    def _multiples(self, node: Expression) -> list[tuple[float, Expression]]:
        """A node as a sum of multiples of others, less any constant; empty if it is not that."""
        varying = [bool(arg.flags & VARIABLE) for arg in node.args]
        if type(node) is Combination:
            pairs = zip(node.coefficients, node.args, strict=True)
            return [pair for pair, varies in zip(pairs, varying, strict=True) if varies]
        if type(node) is Apply and node.make in (Times, Divide) and not all(varying):
            fixed = node.args[varying[0]]
            if fixed.size == 1 and (node.make is Times or varying[0]):
                number = dense(self.forms[id(fixed)]).item()
                return [(number if node.make is Times else 1 / number, node.args[varying[1]])]
        return []

    def _summand(self, node: Expression, factor: float) -> Summand:
        if type(node) is Mapped and type(node.linear) is Dense:
            return Summand(node.args[0], factor, compact(weights_of(node.linear)))
        if type(node) is MatMul:
            for fixed, varying in node.args, node.args[::-1]:
                if not fixed.flags & VARIABLE:
                    return Summand(varying, factor, compact(dense(self.forms[id(fixed)]).ravel()))
        return Summand(node, factor)

    def densities(self) -> tuple[list[tuple[Affine, Array]], bool]:
        """The terms from tw.stats that the objective adds up, each with its weights in the
        log-likelihood; and whether they are all of the objective.
        """
        forms, reached = dict(self.forms), {id(self.objective)}
        stand_ins, above = {}, []
        for node in reversed(self.analysis.order):
            if id(node) not in reached or not node.flags & VARIABLE:
                continue
            if type(node) is Apply and node.make is LogDensity:
                stand_in = Variable(node.size)
                stand_ins[stand_in], forms[id(node)] = forms[id(node)], Affine.of(stand_in)
            else:
                above.append(node)
                reached.update(map(id, node.args))
        if not stand_ins:
            return [], False
        terms = self.analysis.update(forms, above[::-1], {})[id(self.objective)].terms
        found = [
            (form, -self.sense * weights_of(terms[stand_in]))
            for stand_in, form in stand_ins.items()
            if stand_in in terms
        ]
        return found, len(found) == len(terms)


def is_close(a: float, b: float, tolerance: float = 1e-9) -> bool:
    return bool(abs(a - b) <= tolerance * np.abs(b))
