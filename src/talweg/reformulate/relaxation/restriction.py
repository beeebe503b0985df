"""A problem with counts, restricted to the nonzeros and the ranks that a relaxed point has."""

import numpy as np

from talweg.arrays import Array
from talweg.expressions import data
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import VARIABLE, Expression, in_order
from talweg.expressions.leaves import Constant, Variable
from talweg.expressions.nodes import Apply, Mapped
from talweg.functions.losses import Square
from talweg.functions.piecewise import Abs, Max, Nonzero
from talweg.functions.reductions import Norm, segment_lengths
from talweg.functions.spectral import Rank
from talweg.reformulate.curvature import coefficient_signs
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
        self.trimmed = bool(self._broken(self._kept, relaxed).any())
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
            if not _is_rank(node):
                constraints.append(_vanishing(u, ~kept))
            elif not kept.any():
                constraints.append(u == 0)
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

    def snapped(self, point: Result) -> tuple[dict[int, Array], float]:
        """The point with counted variables given exact zeros and ranks; and the relative change."""
        assert point._values is not None
        values, change = dict(point._values), 0.0
        for node, kept in zip(self.counts, self._kept, strict=True):
            variable = node.args[0]
            if not isinstance(variable, Variable) or not (old := values[variable.key]).any():
                continue
            if not _is_rank(node):
                values[variable.key] = old * kept.reshape(old.shape) + 0.0
            elif np.linalg.matrix_rank(old) > kept.sum():
                left, singular, right = np.linalg.svd(old, full_matrices=False)
                values[variable.key] = left * (singular * kept) @ right
            change = max(change, abs(values[variable.key] - old).max() / abs(old).max())
        return values, change

    def is_met(self, point: Result) -> bool:
        """Whether the limits on counts hold at a solution of the restricted problem."""
        if point._values is None:
            return True
        return not self._broken(self._present(point), point, exactly=True).any()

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

    def _broken(self, kept: list[Array], point: Result, *, exactly: bool = False) -> Array:
        """The rows of the budgets in which a count is too large; or `exactly`, too small too."""
        fixed, broken = self._fixed(kept), [np.zeros(0, bool)]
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
            broken.append(excess > 1e-12 * abs(unused))
        return np.concatenate(broken, axis=None)

    def _trim(self, sizes: list[Array], point: Result) -> None:
        """Admit entries from the largest down, in runs as long as fit, until every row is full."""
        limited = set(map(id, in_order([each.excess for each in self._budgets])))
        lengths = [len(each) for each in sizes]
        free = np.repeat([id(node) not in limited for node in self.counts], lengths)
        flat = np.concatenate(sizes)
        kept = free & (flat > 0)
        flat[free] = 0.0
        waiting = np.argsort(-flat, kind="stable")[: np.count_nonzero(flat)]
        self._kept = np.split(kept, np.cumsum(lengths)[:-1])  # Views.
        run, full = 1, self._broken(self._kept, point)
        while len(waiting) and not full.all():
            kept[waiting[:run]] = True
            if not (broken := self._broken(self._kept, point)).any():
                waiting, run = waiting[run:], 2 * run
                continue
            kept[waiting[:run]] = False
            if run == 1:
                waiting, full = waiting[1:], full | broken
            run = max(run // 2, 1)

    def __str__(self) -> str:
        return ", ".join(
            f"`{node.args[0]}` has rank {kept.sum()}"
            if _is_rank(node)
            else f"`{node.args[0]}` has {kept.sum():,} of {kept.size:,} entries nonzero"
            for node, kept in list(zip(self.counts, self._kept, strict=True))[:6]
        )


def _vanishing(u: Expression, zero: Array) -> Constraint:
    """That the marked entries are zero. A norm is zero where its argument is, which is linear."""
    while _is_magnitude(u):
        (inner,) = u.args
        if isinstance(u, Mapped):
            zero = u.linear.adjoint(zero * 1.0) > 0
        elif isinstance(u, Apply) and u.starts is not None:
            zero = zero.repeat(segment_lengths(u.starts, inner.size))
        u = inner
    return u == 0 if zero.all() else u[zero.reshape(u.shape)] == 0


def _is_magnitude(u: Expression) -> bool:
    """Whether each entry is zero just where some entries of the one argument all are."""
    if isinstance(u, Mapped):
        return coefficient_signs(u.linear) == {1} and _is_magnitude(u.args[0])
    if not (isinstance(u, Apply) and len(u.args) == 1):
        return False
    function = u.make()
    return isinstance(function, Abs | Square | Norm) or (
        isinstance(function, Max) and _is_magnitude(u.args[0])
    )


def _units(variable: Variable, point: Result) -> Array | float:
    """The size of each entry's bounds, if all have them, so that the order ignores units."""
    if variable.lower is None or variable.upper is None:
        return 1.0
    reach = np.maximum(abs(point[variable.lower]), abs(point[variable.upper]))
    reach = np.broadcast_to(reach, variable.shape).ravel()
    return np.where(reach > 0, reach, 1.0) if np.isfinite(reach).all() else 1.0


def _sizes(node: Expression, point: Result) -> Array:
    """The magnitudes of what the node counts, with zero for those that are negligible."""
    value = np.asarray(point[node.args[0]])
    if _is_rank(node):
        sizes, negligible = np.linalg.svd(value, compute_uv=False), _NEGLIGIBLE_SINGULAR_VALUE
    else:
        sizes, negligible = abs(value).ravel(), _NEGLIGIBLE_ENTRY
        if isinstance(variable := node.args[0], Variable):
            sizes = sizes / _units(variable, point)
            # Its zeros are exact if it has any, and then a small entry is one in other units.
            negligible *= bool(sizes.all())
    return np.where(sizes > negligible * sizes.max(), sizes, 0.0)
