"""CVXPY's constraints, written so that talweg's multipliers are CVXPY's dual values.

A rule takes the CVXPY constraint and its arguments. It returns one constraint for each of CVXPY's
dual variables, in their order, and then any others. A cone holds a copy of its argument: the
multiplier of `copy == argument` is the dual point, which that of one inequality cannot give.
"""

from collections.abc import Callable
from typing import Any

from talweg.bridges.cvxpy.atoms import relative_entropy, semidefinite, varies
from talweg.expressions import arithmetic, atoms
from talweg.expressions.constraints import Constraint, compare
from talweg.expressions.leaves import Variable


def _equality(node: Any, left: Any, right: Any) -> list[Constraint]:
    # With the constant first, talweg's multiplier would belong to right - left.
    if not varies(left):
        left, right = arithmetic.subtract(left, right), 0.0
    return [compare(left, "==", right)]


def _second_order(node: Any, radius: Any, x: Any) -> list[Constraint]:
    copy = Variable(node.args[1].shape)
    lengths = atoms.norm2(copy, node.axis if copy.ndim > 1 else None)
    return [compare(lengths.reshape(node.args[0].shape), "<=", radius), copy == x]


def _exponential(node: Any, *args: Any) -> list[Constraint]:
    x, y, z = copies = [Variable(arg.shape) for arg in node.args]
    ties = [copy == arg for copy, arg in zip(copies, args, strict=True)]
    return [*ties, x + relative_entropy(y, z) <= 0]


def _semidefinite(node: Any, x: Any) -> list[Constraint]:
    copy = Variable(x.shape)
    return [copy == x, semidefinite(copy)]


RULES: dict[str, Callable[..., list[Constraint]]] = {
    "Equality": _equality,
    "Inequality": lambda node, left, right: [compare(left, "<=", right)],
    "Zero": lambda node, x: [compare(x, "==", 0.0)],
    "NonNeg": lambda node, x: [compare(x, ">=", 0.0)],
    "NonPos": lambda node, x: [compare(x, "<=", 0.0)],
    "SOC": _second_order,
    "ExpCone": _exponential,
    "PSD": _semidefinite,
}
#: Constraints whose sides broadcast against each other.
BROADCASTING = frozenset(["Equality", "Inequality"])
