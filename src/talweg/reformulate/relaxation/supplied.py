"""Replacements that the user supplies: find their terms, and look for a point that refutes them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.expressions import data
from talweg.expressions.expression import VARIABLE, Expression, in_order
from talweg.expressions.leaves import Variable, as_expression
from talweg.reformulate.model import Model
from talweg.reformulate.relaxation.intervals import Intervals
from talweg.reformulate.surgery import successors
from talweg.results.result import Values

Point = dict[int, Array]
#: So many points are sampled, or fewer of a model so large that they would hold `_MOST_NUMBERS`.
_POINTS, _FEWEST_POINTS, _MOST_NUMBERS = 400, 20, 2e7


class Samples:
    """Points within the variables' bounds: the feasible ones, if inequalities leave enough."""

    def __init__(self, model: Model, objective: Expression, values: Mapping[int, Array]) -> None:
        self._model, self._objective = model, objective
        constraints = model.layout.constraints
        self._nodes = in_order([objective, *(each.excess for each in constraints)])
        cost = sum(node.size + 2000 for node in self._nodes)
        count = int(np.clip(_MOST_NUMBERS / cost, _FEWEST_POINTS, _POINTS))
        points = [
            {**values, **Values(model.layout.slots, x)}
            for x in _drawn(Intervals(model).limits, count)
        ]
        inequalities = [each.excess for each in constraints if not each.is_equality]
        feasible = [p for p in points if all((_value(e, p) <= 0).all() for e in inequalities)]
        self.points = feasible if len(feasible) >= _FEWEST_POINTS else points

    def places(self, term: Any, replacement: Any) -> dict[int, Expression]:
        """The replacement, by the id of each node that is `term` or is written just like it."""
        found = []
        if isinstance(term, Expression) and term.flags & VARIABLE:
            found = [node for node in self._nodes if node is term or self._alike(node, term)]
        if not found:
            raise ModelError(
                f"`{term}` is not a term of this problem. Keep the expression that the problem "
                "was written with, and use that same one as the key in `terms`."
            )
        new = as_expression(replacement, f"The replacement for `{term}`")
        if new.shape not in ((), term.shape):
            raise ModelError(
                f"`{term}` has shape {term.shape}, but its replacement `{new}` has shape "
                f"{new.shape}. Give them the same shape."
            )
        if strangers := self._strangers(new):
            raise ModelError(
                f"The replacement `{new}` has the variable `{strangers[0]}`, which is not in the "
                "problem. Write it in the problem's own variables."
            )
        # Being variable, it takes the term's place even under nodes that need a variable.
        if new.shape != term.shape or not new.flags & VARIABLE:
            anchor = next(n for n in in_order([term]) if isinstance(n, Variable))
            new = new + np.zeros(term.shape) * anchor.sum()
        return {id(node): new for node in found}

    def refutation(self, places: dict[int, Expression]) -> str:
        """How the replacement fails to relax the problem at some point; empty if at none."""
        constraints = self._model.layout.constraints
        new = successors([self._objective, *(each.excess for each in constraints)], places)
        goal = "raises" if self._model.sense > 0 else "lowers"
        checks = [(self._objective, self._model.sense, f"{goal} the objective")]
        for each in constraints:
            signs = (1.0, -1.0)[: 1 + each.is_equality]
            checks += [(each.excess, sign, f"tightens `{each}`") for sign in signs]
        terms = [node for node in self._nodes if id(node) in places]
        for point in self.points:
            # A change within the rounding of the term itself is none.
            if all(_close(_value(t, point), _value(places[id(t)], point)) for t in terms):
                continue
            for root, sign, fault in checks:
                if id(root) in new:
                    before, after = (sign * _value(e, point) for e in (root, new[id(root)]))
                    excused = before + 1e-12 * abs(before)
                    if (np.isfinite(before) & ~(after <= excused)).any():
                        return f"it {fault} at {self._described(point)}"
        return ""

    def _strangers(self, expression: Expression) -> list[Variable]:
        variables = [node for node in in_order([expression]) if isinstance(node, Variable)]
        return [each for each in variables if each.key not in self._model.layout.slots]

    def _alike(self, node: Expression, term: Expression) -> bool:
        if node.notation[0] != term.notation[0] or node.shape != term.shape:
            return False
        return (
            str(node) == str(term)
            and not self._strangers(term)
            and all(
                np.array_equal(_value(node, point), _value(term, point), equal_nan=True)
                for point in self.points[:_FEWEST_POINTS]
            )
        )

    def _described(self, point: Point) -> str:
        return ", ".join(
            f"{each.name} = {np.array2string(point[each.key], precision=4, threshold=6)}"
            for each in self._model.layout.variables[:4]
        )


def _value(expression: Expression, point: Point) -> Array:
    return data.dense(expression.evaluate(point))


def _close(a: Array, b: Array) -> bool:
    return bool(np.allclose(a, b, rtol=1e-12, atol=0.0))


def _drawn(limits: Array, count: int) -> Iterator[Array]:
    """Points inside, on faces and with zeros; where there is no bound, of every magnitude."""
    lower, upper = limits
    random, size = np.random.default_rng(0), len(lower)
    nearest = np.clip(0.0, lower, upper)
    for turn in range(count):
        reach = 10 ** (random.uniform(-12, 12) if turn % 2 else random.uniform(-1, 2))
        low = np.where(np.isfinite(lower), lower, nearest - reach)
        high = np.where(np.isfinite(upper), upper, nearest + reach)
        x = random.uniform(np.minimum(low, high), high)
        if turn % 5 == 4:
            x = nearest + (x - nearest) * 10 ** random.uniform(-6, 0)
        kind = random.integers(4, size=size) * (turn % 3 == 0)
        yield np.choose(kind, [x, low, high, nearest])
