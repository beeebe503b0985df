"""A problem with counts, restricted to the nonzeros and the ranks that a relaxed point has."""

import numpy as np

from talweg.arrays import Array
from talweg.expressions import data
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import VARIABLE, Expression, in_order
from talweg.expressions.leaves import Constant, Variable
from talweg.expressions.nodes import Apply
from talweg.functions.piecewise import Nonzero
from talweg.functions.spectral import Rank
from talweg.reformulate.relaxation.rewriting import restated
from talweg.reformulate.surgery import replaced, successors
from talweg.results.result import Result

#: An entry, or a singular value, this much smaller than the largest is a solver's zero.
_NEGLIGIBLE_ENTRY, _NEGLIGIBLE_SINGULAR_VALUE = 1e-9, 1e-6


def _is_count(node: Expression) -> bool:
    if not (isinstance(node, Apply) and node.flags & VARIABLE and len(node.args) == 1):
        return False
    return isinstance(node.make(), Nonzero | Rank)


def _is_rank(node: Expression) -> bool:
    return isinstance(node, Apply) and isinstance(node.make(), Rank)


class Restriction:
    """Which entries, or singular values, of each counted expression may be nonzero.

    Where constraints limit the counts, the largest that fit are kept.
    """

    def __init__(
        self, objective: Expression, constraints: tuple[Constraint, ...], relaxed: Result
    ) -> None:
        self._objective, self._constraints = objective, constraints
        self._roots = [objective, *(each.excess for each in constraints)]
        self.counts = [node for node in in_order(self._roots) if _is_count(node)]
        self.has_rank = any(map(_is_rank, self.counts))
        sizes = [_sizes(node, relaxed) for node in self.counts]
        self._kept = [each > 0 for each in sizes]
        new = successors(self._roots, self._fixed(self._kept))
        #: The constraints in which nothing but counts varies.
        self._budgets = [
            each
            for each in constraints
            if not new.get(id(each.excess), each.excess).flags & VARIABLE and id(each.excess) in new
        ]
        self.trimmed = not self._fits(self._kept, relaxed)
        if self.trimmed:
            self._trim(sizes, relaxed)

    def problem(self, point: Result, *, by_rows: bool) -> tuple[Expression, list[Constraint]]:
        """The objective and constraints. A matrix keeps its columns' span at `point`, or rows'."""
        new = successors(self._roots, self._fixed(self._kept))
        budgets = {each.key for each in self._budgets}
        constraints = [restated(c, new) for c in self._constraints if c.key not in budgets]
        objective = new.get(id(self._objective), self._objective)
        for node, kept in zip(self.counts, self._kept, strict=True):
            u = new.get(id(node.args[0]), node.args[0])
            if kept.all():
                continue
            if not kept.any():
                constraints.append(u == 0)
            elif not _is_rank(node):
                constraints.append(u[~kept.reshape(u.shape)] == 0)
            else:
                left, _, right = np.linalg.svd(point[node.args[0]], full_matrices=False)
                rank, (rows, columns) = int(kept.sum()), u.shape
                if by_rows:
                    constraints.append(u == Variable((rows, rank), name="factor") @ right[:rank])
                else:
                    constraints.append(
                        u == left[:, :rank] @ Variable((rank, columns), name="factor")
                    )
        present = in_order([objective, *(each.excess for each in constraints)])
        keys = {node.key for node in present if isinstance(node, Variable)}
        for node in in_order(self._roots):
            if isinstance(node, Variable) and node.key not in keys:
                objective = objective + 0 * node.sum()
        return objective, constraints

    def is_met(self, point: Result) -> bool:
        """Whether the limits on counts hold at a solution of the restricted problem."""
        return point._values is None or self._fits(self._present(point), point, exactly=True)

    def objective_at(self, point: Result) -> float:
        """The original objective. What the restriction holds at zero counts as zero."""
        return float(np.sum(point[replaced(self._objective, self._fixed(self._present(point)))]))

    def _present(self, point: Result) -> list[Array]:
        present = []
        for node, kept in zip(self.counts, self._kept, strict=True):
            if _is_rank(node):
                present.append(kept & (np.arange(len(kept)) < point[node]))
            else:
                present.append(kept & (np.ravel(point[node]) != 0))
        return present

    def _fixed(self, kept: list[Array]) -> dict[int, Expression]:
        return {
            id(node): Constant(
                float(own.sum()) if _is_rank(node) else own.reshape(node.shape) * 1.0, "A count"
            )
            for node, own in zip(self.counts, kept, strict=True)
        }

    def _fits(self, kept: list[Array], point: Result, *, exactly: bool = False) -> bool:
        """Whether no count is too large; or `exactly`, whether none is too small either."""
        fixed = self._fixed(kept)
        empty = self._fixed([own & False for own in kept])
        for each in self._budgets:
            excess, unused = (
                data.dense(replaced(each.excess, counts).evaluate(point._parameters))
                for counts in (fixed, empty)
            )
            if each.is_equality:
                excess = abs(excess) if exactly else np.where(unused > 0, -excess, excess)
            elif not exactly:
                excess = np.minimum(excess, excess - unused)  # A least count is not a budget.
            if (excess > 1e-12 * abs(unused)).any():
                return False
        return True

    def _trim(self, sizes: list[Array], point: Result) -> None:
        """Admit entries from the largest down, in runs as long as fit."""
        flat = np.concatenate(sizes)
        waiting = np.argsort(-flat, kind="stable")[: np.count_nonzero(flat)]
        kept = np.zeros(len(flat), bool)
        self._kept = np.split(kept, np.cumsum([len(each) for each in sizes])[:-1])  # Views.
        run = 1
        while len(waiting):
            kept[waiting[:run]] = True
            if self._fits(self._kept, point):
                waiting, run = waiting[run:], 2 * run
            else:
                kept[waiting[:run]] = False
                waiting, run = (waiting[1:], 1) if run == 1 else (waiting, run // 2)

    def __str__(self) -> str:
        return ", ".join(
            f"`{node.args[0]}` has rank {kept.sum()}"
            if _is_rank(node)
            else f"`{node.args[0]}` has {kept.sum():,} of {kept.size:,} entries nonzero"
            for node, kept in list(zip(self.counts, self._kept, strict=True))[:6]
        )


def _sizes(node: Expression, point: Result) -> Array:
    """The magnitudes of what the node counts, with zero for those that are negligible."""
    value = np.asarray(point[node.args[0]])
    if _is_rank(node):
        sizes, negligible = np.linalg.svd(value, compute_uv=False), _NEGLIGIBLE_SINGULAR_VALUE
    else:
        sizes, negligible = abs(value).ravel(), _NEGLIGIBLE_ENTRY
        # A variable's zeros are exact if it has any, and then a small entry is one in other units.
        if isinstance(node.args[0], Variable) and not sizes.all():
            negligible = 0.0
    return np.where(sizes > negligible * sizes.max(), sizes, 0.0)
