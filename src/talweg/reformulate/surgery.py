"""Take an expression apart as it was written, and put it together with other parts."""

import copy
from collections.abc import Container, Mapping
from functools import reduce
from operator import or_

from talweg.expressions.expression import NEW_AXIS, VARIABLE, Expression, in_order
from talweg.expressions.nodes import Apply, MatMul
from talweg.functions.elementary import Divide, Times, XLogY


def summands_of(objective: Expression, whole: Container[int] = ()) -> list[tuple[int, Expression]]:
    """The terms of a sum, each with its sign. Sums whose ids are in `whole` count as one term."""
    found, pending = [], [(1, objective)]
    while pending:
        sign, node = pending.pop()
        last = {"{} + {}": sign, "{} - {}": -sign}.get(node.notation[0])
        if last is None or id(node) in whole:
            found.append((sign, node))
        else:
            pending += [(last, node.args[1]), (sign, node.args[0])]
    return found


def sum_of(summands: list[tuple[int, Expression]]) -> Expression:
    total = summands[0][1]  # The first term has no sign.
    for sign, term in summands[1:]:
        total = total + term if sign > 0 else total - term
    return total


def is_linear(node: Expression) -> bool:
    """Whether the node is affine in those of its arguments that vary."""
    varying = [bool(arg.flags & VARIABLE) for arg in node.args]
    if isinstance(node, MatMul) or (isinstance(node, Apply) and node.make is Times):
        return not all(varying)
    return not isinstance(node, Apply) or (node.make is Divide and not varying[1])


def _is_product(node: Expression) -> bool:
    """Whether it multiplies different unknowns. Splitting x * log(x) would hide its convexity."""
    multiplies = isinstance(node, MatMul) or getattr(node, "make", None) in (Times, Divide, XLogY)
    return multiplies and len({id(arg) for arg in node.args if arg.flags & VARIABLE}) == 2


def affine_arguments(term: Expression) -> list[Expression]:
    """The affine operands of the nonlinear functions that the term was written with."""
    curved: set[int] = set()
    for node in in_order([term]):
        if node.flags & VARIABLE and (
            not is_linear(node) or any(id(arg) in curved for arg in node.args)
        ):
            curved.add(id(node))
    found: dict[int, Expression] = {}
    seen, pending = set(), [term]
    while pending:
        node = pending.pop()
        operands = node.notation[1]
        # An atom such as norm1 is one function to the user, though its last node is a sum.
        composite = list(map(id, operands)) != list(map(id, node.args))
        if id(node) not in curved or id(node) in seen or (_is_product(node) and not composite):
            continue
        seen.add(id(node))
        pending += reversed(operands)
        if composite or not is_linear(node):
            found |= {id(e): e for e in operands if e.flags & VARIABLE and id(e) not in curved}
    return list(found.values())


def with_parts(node: Expression, parts: Mapping[int, Expression]) -> Expression:
    """A copy of one node with other arguments in place of some, which are given by id."""
    twin = copy.copy(node)
    template, operands = node.notation
    twin.args = tuple(parts.get(id(arg), arg) for arg in node.args)
    twin.notation = template, tuple(parts.get(id(each), each) for each in operands)
    inherited = reduce(or_, (arg.flags for arg in twin.args))
    twin.flags = inherited & ~NEW_AXIS | node.flags & NEW_AXIS
    return twin


def successors(
    roots: list[Expression], replacements: Mapping[int, Expression]
) -> dict[int, Expression]:
    """By id, what each node becomes if it is replaced or has a replaced node under it."""
    new: dict[int, Expression] = {}
    for node in in_order(roots):
        if id(node) in replacements:
            new[id(node)] = replacements[id(node)]
        elif any(id(arg) in new for arg in node.args):
            new[id(node)] = with_parts(node, new)
    return new


def replaced(term: Expression, replacements: Mapping[int, Expression]) -> Expression:
    """A copy of the term with other nodes in place of some, which are given by id."""
    return successors([term], replacements).get(id(term), term)
