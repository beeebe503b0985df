"""Split a model over data in blocks into its sums over the rows, and a part that has no rows."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from talweg.arrays import Array, Shape
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import PARAMETER, VARIABLE, Expression, in_order
from talweg.expressions.leaves import Constant, Parameter, Variable
from talweg.expressions.nodes import Combination
from talweg.expressions.rows import Columns, NotByRows, RowFormula, RowGraph, is_held
from talweg.functions.special import Checked
from talweg.linear.sweeps import Sweeper
from talweg.reformulate.affine import Affine, weights_of
from talweg.reformulate.model import Declined, Layout, Model
from talweg.reformulate.normalise import Analysis
from talweg.reformulate.surgery import successors

STAND_IN_ROWS = 8


def made_up(shapes: list[Shape]) -> list[Array]:
    """Rows of these shapes. Shares can be weights, labels, counts or the odds of classes."""
    random = np.random.default_rng(0)
    arrays = [random.uniform(0.25, 0.75, (STAND_IN_ROWS, *shape)) for shape in shapes]
    return [a / a.sum(axis=1, keepdims=True) if a[0].size > 1 else a for a in arrays]


def first_rows(rows: Sweeper) -> Any:
    """A few real rows, for a model that made-up ones do not suit. It reads one block."""
    return rows.reduce(_first_rows, _earlier, share=0.0)


def _first_rows(_: int, *arrays: Any) -> list[Any]:
    return [each[np.arange(STAND_IN_ROWS) % each.shape[0]] for each in arrays]


def _earlier(left: Any, _: Any) -> Any:
    return left


class ByRows:
    """A problem's expressions, with a symbol in place of each total over the rows.

    `sweeper` makes the passes for totals of data alone, such as a sum of weights.
    """

    def __init__(
        self,
        layout: Layout,
        objective: Expression,
        sense: float,
        extra: Callable[[Any], bool],
        sweeper: Callable[..., Sweeper],
    ) -> None:
        self.layout, self.objective, self.sense, self.sweeper = layout, objective, sense, sweeper
        self.roots = [objective, *(each.excess for each in layout.constraints)]
        self.graph = graph = RowGraph(self.roots, extra)
        for written, root in zip([objective, *layout.constraints], self.roots, strict=True):
            if id(root) in graph.long:
                raise NotByRows(f"`{written}` is a constraint on every row")
        #: The totals that depend on a variable, and the other values that are read by blocks.
        self.sums = [node for node in graph.totals if node.flags & VARIABLE]
        self.numbers = [node for node in graph.totals if not node.flags & VARIABLE]
        self.numbers += [n for n in graph.order if is_held(n) and id(n) not in graph.long]
        self.symbols: dict[int, Any] = {
            id(node): Parameter(np.zeros(node.shape), name=str(node)) for node in self.numbers
        }
        self.symbols |= {id(node): Variable(node.shape, name=str(node)) for node in self.sums}
        self.rest, self.constraints = self.replaced(self.symbols)
        self.analysis = Analysis(
            [self.rest, *(c.excess for c in self.constraints), *layout.variables]
        )
        self._settled: dict[int, Any] = {}

    def replaced(self, nodes: Mapping[int, Expression]) -> tuple[Expression, list[Constraint]]:
        """The objective and the constraints, with other nodes in place of some."""
        new = successors(self.roots, nodes)
        constraints = list(map(copy.copy, self.layout.constraints))
        for each in constraints:
            each.excess = cast(Combination, new.get(id(each.excess), each.excess))
        return new.get(id(self.objective), self.objective), constraints

    def written(
        self, known: Mapping[int, Any], sums: Mapping[int, Expression]
    ) -> tuple[Expression, list[Constraint]]:
        """A model in memory, given by id what is to stand for each of the sums."""
        numbers = {id(node): Constant(known[id(node)], f"`{node}`") for node in self.numbers}
        return self.replaced({**numbers, **sums})

    def stand_in(self, known: Mapping[int, Any]) -> tuple[Expression, list[Constraint]]:
        """The model on a few rows, made up unless they are checked: enough to describe it."""
        columns = Columns()
        formulas = {id(node): RowFormula(node, known, columns) for node in self.sums}
        arrays = made_up([array.shape[1:] for array in columns.arrays])
        if any(
            getattr(getattr(n, "make", None), "func", None) is Checked for n in self.graph.order
        ):
            arrays = first_rows(self.sweeper(columns.arrays, roles=columns.roles))
        return self.written(known, {key: each.over(arrays) for key, each in formulas.items()})

    def known(self, values: Mapping[int, Array]) -> dict[int, Any]:
        """By id, the value of each node that has neither rows nor variables."""
        known = self.graph.known(values, self.sweeper, VARIABLE, self._settled)
        self._settled = {
            id(node): known[id(node)] for node in self.numbers if not node.flags & PARAMETER
        }
        return known

    def moves_rows(self, parameter: Parameter) -> bool:
        """Whether a total depends on the parameter."""
        return any(getattr(n, "key", None) == parameter.key for n in in_order(self.graph.totals))

    def model(
        self, values: Mapping[int, Array], known: Mapping[int, Any]
    ) -> tuple[Model, list[float]]:
        """The model without its `sums`, and the factor on each in the objective to be minimised."""
        unknowns = [self.symbols[id(node)] for node in self.sums]
        constrained = set(map(id, in_order(c.excess for c in self.constraints)))
        for unknown in unknowns:
            if id(unknown) in constrained:
                raise Declined(f"`{unknown}` is in a constraint")
        given = {self.symbols[id(node)].key: known[id(node)] for node in self.numbers}
        forms = self.analysis.run({**values, **given})
        model = Model(self.layout, forms, self.rest, self.sense, self.constraints)
        for call in model.calls:
            for unknown in unknowns:
                if any(unknown in arg.terms for arg in call.args):
                    raise Declined(f"`{unknown}` is inside `{call.origin}`, not simply added")
        terms = dict(model.objective.terms)
        factors = []
        for unknown in unknowns:
            if unknown.size > 1:
                raise Declined(f"`{unknown}` is not one number")
            factors.append(float(weights_of(terms.pop(unknown))[0]) if unknown in terms else 0.0)
        model.objective = Affine(terms, model.objective.offset, 1)
        return model, factors
