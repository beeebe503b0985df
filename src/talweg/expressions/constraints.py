"""Comparisons of expressions."""

import copy
from typing import Any

from talweg.expressions import arithmetic
from talweg.expressions.expression import VARIABLE, Expression
from talweg.expressions.leaves import Symbol, new_key
from talweg.expressions.nodes import Combination


class Constraint:
    """`left <= right`, `left >= right` or `left == right`, entry by entry.

    It means `excess <= 0` or `excess == 0`, and its multiplier belongs to `excess`.
    """

    __slots__ = ("excess", "key", "left", "name", "relation", "right")

    def __init__(self, left: Expression, relation: str, right: Expression) -> None:
        self.left, self.relation, self.right = left, relation, right
        self.key = new_key()
        self.name: str | None = None
        shape = arithmetic.joint_shape(left, relation, right)
        constant_first = right.flags & VARIABLE and not left.flags & VARIABLE
        if relation in (">=", ">") or (relation == "==" and constant_first):
            left, right = right, left
        self.excess = Combination(shape, (left, right), (1.0, -1.0), "{} - {}")

    @property
    def is_equality(self) -> bool:
        return self.relation == "=="

    def named(self, name: str) -> "Constraint":
        """The same constraint, called `name` in printed models and explanations."""
        renamed = copy.copy(self)
        renamed.name = name
        return renamed

    def __bool__(self) -> bool:
        left, right = self.left, self.right
        symbols = isinstance(left, Symbol) and isinstance(right, Symbol)
        if self.is_equality and symbols and hash(left) == hash(right):
            return True  # A dictionary is comparing a symbol with its unpickled twin.
        raise TypeError(
            f"`{self}` is a constraint, and neither true nor false until the problem is solved. "
            "Put it in `subject_to`, write `a <= x <= b` as two constraints, and use tw.maximum, "
            "tw.minimum or abs in place of `if`, `max` and `min`."
        )

    def __repr__(self) -> str:
        formula = f"{self.left} {self.relation} {self.right}"
        return formula if self.name is None else f"{self.name}: {formula}"


def compare(left: Any, relation: str, right: Any) -> Constraint:
    # An infinite side of an inequality is the usual way to leave some rows free.
    left, right = arithmetic.operands(left, relation, right, infinite=relation != "==")
    return Constraint(left, relation, right)
