"""Put a triangular factor's few rows in place of each sum of squares over row blocks.

Every point has the same sum on both, so what is left is the same model, small enough for any route:
the sum may be under a root or in a constraint, and beside any penalty.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.expressions import atoms, shaping
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import Expression, in_order
from talweg.expressions.leaves import Constant, Variable
from talweg.expressions.nodes import Apply, written
from talweg.functions.reductions import Norm
from talweg.reformulate.blockwise import Dataset, smooth_rows
from talweg.reformulate.by_rows import ByRows
from talweg.reformulate.model import Declined, Layout
from talweg.reformulate.terms import Terms
from talweg.solvers.blockwise import obstacle

#: R, r and c such that the rows add up to |R @ x + r|**2 + c.
Factor = tuple[Array, Array, float]


class Condensed:
    """Making it reads no data, and declines unless each total is a sum of squares or a length."""

    def __init__(self, rows: ByRows, known: Mapping[int, Any]) -> None:
        self.rows, self.known = rows, known
        self.datasets: list[Dataset] = []
        for total in rows.sums:
            variables = {n.key: n for n in in_order([total]) if isinstance(n, Variable)}
            layout = Layout(list(variables.values()), ())
            if total.size > 1 or obstacle(layout.size):
                raise Declined
            squares = atoms.sum_squares(total.args[0]) if self._is_length(total) else total
            dataset = Dataset(layout, [(squares, 1.0)], known, rows.sweeper)
            terms = dataset.stand_in().remember(Terms)
            if not terms.losses or terms.linear or terms.constant:
                raise Declined
            smooth_rows(terms, np.arange(layout.size), is_quadratic=True)
            self.datasets.append(dataset)

    def _is_length(self, total: Expression) -> bool:
        settings = [self.known.get(id(arg)) for arg in total.args]
        return isinstance(total, Apply) and total.function(settings) == Norm(2.0)

    def written(self, factors: list[Factor]) -> tuple[Expression, list[Constraint]]:
        """The objective and the constraints, given a factor for each of the `datasets`."""
        rows = self.rows
        new: dict[int, Expression] = {}
        for total, dataset, factor in zip(rows.sums, self.datasets, factors, strict=True):
            matrix, offset, least = factor
            matrix, layout = np.pad(matrix, ((0, 1), (0, 0))), dataset.total.layout
            residuals = sum(
                (matrix[:, layout.span(each)] @ each.ravel() for each in layout.variables),
                start=Constant(np.append(offset, np.sqrt(max(least, 0.0))), f"`{total}`"),
            )
            size = (atoms.norm2 if self._is_length(total) else atoms.sum_squares)(residuals)
            size = shaping.reshape(size, total.shape) if total.shape else size
            new[id(total)] = written(size, *total.notation[:1], *total.notation[1])
        return rows.written(self.known, new)
