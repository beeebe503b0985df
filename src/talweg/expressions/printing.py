"""Expressions as text, in the notation that built them."""

from talweg.expressions import data
from talweg.expressions.expression import Expression
from talweg.expressions.leaves import Constant, Symbol
from talweg.expressions.nodes import Combination

_SUM, _PRODUCT, _NEGATION, _POWER, _PRIMARY = range(5)
#: Long formulas are cut to this many terms of a sum, and this many nodes in all.
_MOST_TERMS, _MOST_NODES = 8, 120


def text(expression: Expression) -> str:
    return _Printer().write(expression, _SUM)


def _precedence(template: str) -> int:
    if template in ("{} + {}", "{} - {}"):
        return _SUM
    if any(symbol in template for symbol in (" * ", " / ", " @ ")):
        return _PRODUCT
    return {"-{}": _NEGATION, "{}**{}": _POWER}.get(template, _PRIMARY)


class _Printer:
    def __init__(self) -> None:
        self.budget = _MOST_NODES

    def write(self, node: Expression, context: int) -> str:
        """The node's text, bracketed if it binds less tightly than `context`."""
        if isinstance(node, Symbol):
            return node.name
        if isinstance(node, Constant):
            number = data.describe(node.value)
            return f"({number})" if number[0] == "-" and context > _POWER else number
        self.budget -= 1
        if self.budget < 0:
            return "..."
        template, operands = node.notation
        precedence = _precedence(template)
        if precedence == _SUM:
            body = self._write_sum(node)
        else:
            contexts = self._contexts(template, precedence, len(operands))
            body = template.format(*map(self.write, operands, contexts))
        return f"({body})" if precedence < context else body

    @staticmethod
    def _contexts(template: str, precedence: int, count: int) -> list[int]:
        if precedence == _PRIMARY:  # An index or .T binds tightly; a call brackets by itself.
            return [_PRIMARY if template.startswith("{}") else _SUM] * count
        if precedence == _POWER:
            return [_PRIMARY, _NEGATION]
        return [precedence if template.startswith("{}") else precedence + 1, precedence + 1]

    def _write_sum(self, node: Expression) -> str:
        terms = []
        while isinstance(node, Combination) and _precedence(node.notation[0]) == _SUM:
            terms.append((node.notation[0][2:5], node.args[1]))
            node = node.args[0]
        shown = terms[:-_MOST_TERMS:-1]
        body = self.write(node, _SUM) + "".join(s + self.write(t, _PRODUCT) for s, t in shown)
        hidden = len(terms) - len(shown)
        return f"{body} + ... ({hidden} more terms)" if hidden else body
