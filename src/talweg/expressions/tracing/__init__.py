"""Turn a plain NumPy function into an expression, and check that it is the same function."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.expressions.expression import Expression
from talweg.expressions.leaves import Variable, as_expression
from talweg.expressions.tracing.disguise import disguised, revealed
from talweg.expressions.tracing.sandbox import Sandbox

#: Entry by entry, a trace of more unknowns than this costs more than it saves.
_MOST_ENTRIES = 2000


class Trace:
    """`expression` is `function(*variables, *args)`. Points hold the variables end to end."""

    def __init__(
        self,
        function: Callable[..., Any],
        variables: Sequence[Variable],
        args: tuple[Any, ...],
        expression: Expression,
    ) -> None:
        self.function, self.variables, self.args = function, variables, args
        self.expression = expression
        #: The largest value seen. Near a zero, the two may differ by its rounding error.
        self._size = 0.0
        self._last: tuple[Array, Array] | None = None

    def holds_at(self, x: Array, value: Any = None) -> bool:
        """Whether the function agrees with the expression. Its own exceptions are passed on."""
        traced = self.traced(x)
        if value is None:
            value = self.function(*(part.copy()[()] for part in self._split(x)), *self.args)
        real = np.asarray(value)
        if real.dtype.kind not in "fiub" or real.size != traced.size:
            return False
        real, size = real.ravel(), float(abs(traced).max())
        self._size = max(self._size, size if size < np.inf else 0.0)
        error = abs(real - traced)
        close = error <= 1e-10 * np.minimum(abs(real), abs(traced)) + 1e-14 * self._size
        close |= (real == traced) | (np.isnan(real) & np.isnan(traced))
        if close.all():
            return True
        # Where terms cancel, as in a constraint that is met, the order of a sum shows. That is
        # allowed as much as a change of the point's last few digits would make.
        with np.errstate(all="ignore"):
            change = abs(self.traced(x * (1 + 1e-6 * _irregular(len(x)))) - traced)
        return bool((close | (error <= 1e-7 * np.nan_to_num(change, posinf=0.0))).all())

    def holds_around(self, x: Array, lower: Any, upper: Any, count: int = 2) -> bool:
        """The same at nearby points within the bounds, where the expression is defined."""
        for draw in range(count):
            shares = 0.004 + 0.02 * _irregular(len(x), draw)
            step = shares * np.where(x != 0, abs(x), 1e-2) * (draw + 1)
            near = np.minimum(
                np.maximum(np.where(x + step < upper, x + step, x - step), lower), upper
            )
            if np.isfinite(self.traced(near)).all() and not self.holds_at(near):
                return False
        return True

    def _split(self, x: Array) -> Iterator[Array]:
        taken = 0
        for variable in self.variables:
            yield x[taken : taken + variable.size].reshape(variable.shape)
            taken += variable.size

    def traced(self, x: Array) -> Array:
        """The expression's entries at `x`. The last are kept: a long graph is slow to evaluate."""
        if self._last is None or self._last[0] is not x:
            values = {v.key: part for v, part in zip(self.variables, self._split(x), strict=True)}
            self._last = x, np.asarray(self.expression.evaluate(values), float).ravel()
        return self._last[1]


def trace(
    function: Callable[..., Any],
    variables: Sequence[Variable],
    start: Array,
    lower: Any,
    upper: Any,
    *,
    args: tuple[Any, ...] = (),
    part: int | None = None,
    value: Any = None,
    entrywise: bool = True,
    real: Callable[..., Any] | None = None,
) -> Trace | None:
    """A trace that agrees with `function` at `start` and near it, or None.

    Call `holds_at` on the answer too. `value` is the function's at `start`, if that is known.
    `entrywise` allows the slow last resort, an array of scalar expressions. `real` is what to
    call on numbers, if that is a wrapper of `function`, and `part` picks one of several outputs.
    """
    ways: list[Callable[[Variable], Any]] = [lambda variable: variable, disguised]
    if entrywise and len(start) <= _MOST_ENTRIES:
        ways.append(_entries)
    with np.errstate(all="ignore"):
        for way in ways:
            try:
                sandbox = Sandbox(entrywise=way is _entries)
                if not isinstance(function, type) and hasattr(type(function).__call__, "__code__"):
                    function = function.__call__  # type: ignore[operator]
                output = sandbox.copy(function)(*map(way, variables), *sandbox.copy(args))
                output = output if part is None else output[part]
                expression = as_expression(revealed(output), "The function's value")
                found = Trace(real or function, variables, args, expression)
                found.traced(start)
            except Exception:
                # Whatever is wrong with the function itself shows when it is given numbers.
                continue
            if found.holds_at(start, value) and found.holds_around(start, lower, upper):
                return found
    return None


def _irregular(size: int, draw: int = 0) -> Array:
    """Numbers between 0 and 1 that follow no simple pattern."""
    return (np.arange(size) + 1 + 7 * draw) * 0.6180339887 % 1


def _entries(variable: Variable) -> Any:
    entries = np.empty(variable.shape, object)
    for index in np.ndindex(variable.shape):
        entries[index] = variable[index[0] if len(index) == 1 else index] if index else variable
    return entries if variable.shape else variable
