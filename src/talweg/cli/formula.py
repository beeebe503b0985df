"""Formulas such as `y ~ a*exp(-b*x) + c`: parsed into steps on a stack, and never run as Python."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from talweg.cli.arguments import MOST_LENGTH, MOST_NESTING
from talweg.errors import ModelError
from talweg.tables.cells import tidy


def _special(name: str) -> Callable[[Any], Any]:
    def call(argument: Any) -> Any:
        from scipy import special

        return getattr(special, name)(argument)

    return call


class Call(NamedTuple):
    function: Callable[..., Any]
    count_of_arguments: int = 1


_UNARY = "abs arctan cos cosh exp log log10 log2 sin sinh sqrt tan tanh"
FUNCTIONS = {name: Call(getattr(np, name)) for name in _UNARY.split()} | {
    "atan": Call(np.arctan),
    "ln": Call(np.log),
    "erf": Call(_special("erf")),
    "sigmoid": Call(_special("expit")),
    "max": Call(np.maximum, 2),
    "min": Call(np.minimum, 2),
}
_SUMS = {"+": operator.add, "-": operator.sub}
_PRODUCTS = {"*": operator.mul, "/": operator.truediv}
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"
    r"|(?P<name>[^\W\d][\w.]*|`[^`]+`)|(?P<sign>\*\*|\S)"
)


class Side(NamedTuple):
    """One side of a formula, in postfix order: numbers, names, and calls on what precedes them."""

    text: str
    steps: list[np.float64 | str | Call]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(step for step in self.steps if isinstance(step, str)))

    def value(self, bindings: Mapping[str, Any]) -> Any:
        stack: list[Any] = []
        for step in self.steps:
            if isinstance(step, Call):
                first = len(stack) - step.count_of_arguments
                stack[first:] = [step.function(*stack[first:])]
            else:
                stack.append(bindings[step] if isinstance(step, str) else step)
        return stack[0]


def parse(formula: str) -> tuple[Side, Side]:
    """The response and the model."""
    if len(formula) > MOST_LENGTH:
        raise ModelError(
            f"The formula has {len(formula):,} characters; the limit is {MOST_LENGTH}."
        )
    parser = _Parser(tidy(formula))
    response = parser.side()
    parser.expect("~", 'an operator or "~", as in "y ~ a*x + b"')
    model = parser.side()
    parser.expect("", "an operator (write 2*x for a product, and x^2 for a power)")
    return response, model


class _Parser:
    """Recursive descent. Powers bind tightest and group from the right, so -x^2 is -(x^2)."""

    def __init__(self, text: str) -> None:
        self.text, self.depth = text, 0
        self.tokens = list(_TOKEN.finditer(text))[::-1]
        self.steps: list[np.float64 | str | Call] = []

    @property
    def ahead(self) -> str:
        return self.tokens[-1][0] if self.tokens else ""

    @property
    def position(self) -> int:
        return self.tokens[-1].start() if self.tokens else len(self.text)

    def fail(self, expected: str) -> NoReturn:
        found = f"has {self.ahead!r} at character {self.position + 1}" if self.tokens else "ends"
        raise ModelError(f"The formula {found}, where it needs {expected}.")

    def expect(self, token: str, expected: str) -> None:
        if self.ahead != token:
            self.fail(expected)
        del self.tokens[-1:]

    def side(self) -> Side:
        first, self.steps = self.position, []
        self.sum()
        return Side(self.text[first : self.position].strip(), self.steps)

    def chain(self, operators: Mapping[str, Any], operand: Callable[[], None]) -> None:
        operand()
        while self.ahead in operators:
            function = operators[self.tokens.pop()[0]]
            operand()
            self.steps.append(Call(function, 2))

    def sum(self) -> None:
        self.chain(_SUMS, lambda: self.chain(_PRODUCTS, self.factor))

    def factor(self) -> None:
        if self.depth > MOST_NESTING:
            raise ModelError(f"The formula is nested too deeply; the limit is {MOST_NESTING}.")
        self.depth += 1
        if self.ahead in _SUMS:
            is_negated = self.tokens.pop()[0] == "-"
            self.factor()
            self.steps += [Call(operator.neg)] * is_negated
        else:
            self.operand()
            if self.ahead in ("^", "**"):
                self.tokens.pop()
                self.factor()
                self.steps.append(Call(operator.pow, 2))
        self.depth -= 1

    def operand(self) -> None:
        if not self.tokens or (self.tokens[-1].lastgroup == "sign" and self.ahead != "("):
            self.fail("a number, a name or a bracket")
        token = self.tokens.pop()
        if token.lastgroup == "number":
            self.steps.append(np.float64(token[0]))
        elif token[0] == "(":
            self.sum()
            self.expect(")", 'an operator or ")"')
        elif self.ahead == "(":
            self.call(token[0])
        else:
            self.steps.append(np.float64(np.pi) if token[0] == "pi" else token[0].strip("`"))

    def call(self, name: str) -> None:
        if name not in FUNCTIONS:
            raise ModelError(
                f"The formula calls {name!r}, which is none of {', '.join(sorted(FUNCTIONS))}. "
                "For a product, write a*(b + c)."
            )
        self.tokens.pop()
        self.sum()
        for _ in range(FUNCTIONS[name].count_of_arguments - 1):
            self.expect(",", f"a comma and another argument of {name}")
            self.sum()
        self.expect(")", 'an operator or ")"')
        self.steps.append(FUNCTIONS[name])
