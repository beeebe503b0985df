"""What all distributions share: checks on the observations, and censoring."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from talweg.arrays import Array, Shape
from talweg.errors import ModelError
from talweg.expressions import arithmetic, atoms, data, shaping
from talweg.expressions.expression import PARAMETER, VARIABLE, Expression
from talweg.expressions.leaves import as_expression
from talweg.expressions.nodes import Apply, Concatenation, written
from talweg.functions.special import Checked, LogDensity
from talweg.functions.special_tails import LogBetween
from talweg.stats import links


class Distribution(ABC):
    """A family at given parameters, which broadcast against each other and the observations.

    Each method returns an expression with one entry for each observation, or numbers if nothing is
    unknown. Subclasses hold their parameters in the attributes that `parameters` names.
    """

    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]]
    discrete: bool = False
    #: The observations that have a density, for messages.
    support: str = "finite"

    @abstractmethod
    def _logpdf(self, y: Any) -> Any: ...

    @abstractmethod
    def _log_tail(self, y: Any, upper: bool) -> Any:
        """log P(Y > y), or log P(Y <= y), where neither probability is zero."""

    def _range(self) -> tuple[Any, Any]:
        """The least and the greatest value."""
        return -math.inf, math.inf

    def _has_density(self, y: Array) -> Any:
        least, greatest = self._range()
        if self.discrete:
            return (y >= least) & (y <= greatest) & (y == np.floor(y))
        return (y > least) & (y < greatest)

    def _right_censored(self, y: Array, observed: Array) -> Any:
        """A formula for both kinds of row at once, if there is one; it saves splitting the data."""
        return None

    def logpdf(self, y: Any, *, right_censored: Any = None, left_censored: Any = None) -> Any:
        """The log-density of each observation; for counts, the log-probability.

        Where the mask `right_censored` is true, only `Y >= y` is known; where `left_censored` is,
        only `Y <= y`.
        """
        if right_censored is not None or left_censored is not None:
            y = self._numbers(y, "An observation")
            left, right = _mask(left_censored, "left", y), _mask(right_censored, "right", y)
            links.require(~(left & right), y, "An observation", "is censored on both sides")
            return self.log_interval(np.where(left, -np.inf, y), np.where(right, np.inf, y))
        y = self._observed(y, counts_may_change=True)
        if isinstance(y, np.ndarray):
            self._check_support(y)
        elif not y.flags & VARIABLE:
            y = Apply(y.shape, partial(Checked, self._check_support), (y,), "{}")
        return self._marked(self._logpdf(y), self._shape(y), "logpdf")

    logpmf = logpdf

    def logcdf(self, y: Any) -> Any:
        """log P(Y <= y)."""
        if isinstance(y := self._observed(y), Expression):
            return self._marked(self._log_tail(y, False), self._shape(y), "logcdf")
        return self._between(np.array(-np.inf), y, np.zeros((), bool), "logcdf")

    def logsf(self, y: Any) -> Any:
        """log P(Y > y)."""
        if isinstance(y := self._observed(y), Expression):
            return self._marked(self._log_tail(y, True), self._shape(y), "logsf")
        return self._between(y, np.array(np.inf), np.zeros((), bool), "logsf")

    def log_interval(self, lower: Any, upper: Any) -> Any:
        """log P(lower <= Y <= upper). An end may be infinite; equal ends give `logpdf`."""
        lower, upper = self._numbers(lower, "`lower`", True), self._numbers(upper, "`upper`", True)
        self._shape(lower, upper)
        links.require(lower <= upper, lower, "`lower`", "has to be at most `upper`")
        exact = lower == upper
        self._check_support(upper, ~exact)
        below = np.ceil(lower) - 1 if self.discrete else lower
        return self._between(below, upper, exact, "log_interval")

    def pdf(self, y: Any) -> Any:
        return np.exp(self.logpdf(y))

    pmf = pdf

    def cdf(self, y: Any) -> Any:
        return np.exp(self.logcdf(y))

    def sf(self, y: Any) -> Any:
        return np.exp(self.logsf(y))

    def _between(self, lower: Array, upper: Array, exact: Array, method: str) -> Any:
        """log P(lower < Y <= upper), or where `exact` the log-density at `upper`."""
        shape = self._shape(lower, upper)
        if self.discrete:
            lower, upper = np.floor(lower), np.floor(upper)
        possible = exact | self._is_possible(lower, upper)
        ends = np.where(np.isfinite(upper), upper, lower)
        links.require(possible, ends, "A limit", f"leaves {self.name} no probability at all")
        stretched = (np.broadcast_to(each, shape) for each in (lower, upper, exact))
        return self._marked(self._log_between(*stretched), shape, method)

    def _is_possible(self, lower: Array, upper: Array) -> Any:
        least, greatest = self._range()
        return (lower < upper) & (lower < greatest) & (upper > least - self.discrete)

    def _log_between(self, lower: Array, upper: Array, exact: Array) -> Any:
        least, greatest = self._range()
        from_below = ~exact & (lower <= least - self.discrete)
        to_above = ~exact & (upper >= greatest)
        lifetimes = exact.any() and (exact | to_above).all() and (lower > least).all()
        if lifetimes and (joint := self._right_censored(lower, exact)) is not None:
            return joint

        def formula(kind: int, part: Self, pick: Callable[[Array], Array]) -> Any:
            low, high = pick(lower), pick(upper)
            if kind == 0:
                tails = [part._log_tail(end, side) for side in (False, True) for end in (low, high)]
                return atoms.entrywise(LogBetween, "log_interval", *tails)
            if kind == 4:
                return part._logpdf(high)
            return 0.0 if kind == 3 else part._log_tail(low if kind == 2 else high, kind == 2)

        return self._by_kind(from_below + 2 * to_above + 4 * exact, formula)

    def _by_kind(self, kinds: Array, formula: Callable[[int, Self, Any], Any]) -> Any:
        """Apply to each kind of row its own formula, which may be undefined for the others."""
        if (kinds == kinds.flat[0]).all():
            return formula(int(kinds.flat[0]), self, lambda values: values)
        parts, places, filled = [], np.empty(kinds.size, np.intp), 0
        for kind in np.unique(kinds):
            rows = np.flatnonzero(kinds == kind)

            def pick(values: Any, rows: Array = rows) -> Any:
                return links.take(values, kinds.shape, rows)

            parts.append(_stretched(formula(int(kind), self._part(pick), pick), rows.shape))
            places[rows] = filled + np.arange(len(rows))
            filled += len(rows)
        return shaping.rearranged(Concatenation(tuple(parts)), places.reshape(kinds.shape), "...")

    def _part(self, pick: Callable[[Any], Any]) -> Self:
        """The distribution of some of the observations."""
        part = copy.copy(self)
        for name in self.parameters:
            setattr(part, name, pick(getattr(self, name)))
        return part

    def _values(self) -> Sequence[Any]:
        return [getattr(self, name) for name in self.parameters]

    def _shape(self, *observations: Any) -> Shape:
        """The shape of the answer. A column against a row is refused, as it is in arithmetic."""
        joint = Expression((), (), "")
        for each in *self._values(), *observations:
            if not isinstance(each, Expression):
                each = Expression(each.shape, (), data.describe(each))
            shape = arithmetic.joint_shape(joint, self.name, each)
            if shape != joint.shape:
                joint = each if shape == each.shape else Expression(shape, (), "the parameters")
        return joint.shape

    def _observed(self, y: Any, counts_may_change: bool = False) -> Any:
        y = as_expression(y, f"An observation of {self.name}")
        if y.flags & (VARIABLE | PARAMETER):
            if self.discrete and (y.flags & VARIABLE or not counts_may_change):
                raise ModelError(f"The counts of {self.name} have to be data, not `{y}`.")
        elif not (y.in_blocks and counts_may_change):
            y = self._numbers(y.evaluate({}), "An observation")
        self._shape(y)
        return y

    def _numbers(self, values: Any, role: str, infinite: bool = False) -> Array:
        role = f"{role} of {self.name}"
        return data.dense(data.take(values, role, infinite=infinite, copy=True)[0])

    def _check_support(self, y: Array, exempt: Any = False) -> None:
        holds = exempt | self._has_density(y)
        rule = f"has to be {self.support}. Drop such rows, or treat them as censored"
        links.require(holds, y, f"An observation of {self.name}", rule)

    def _marked(self, terms: Any, shape: Shape, method: str) -> Any:
        terms = _stretched(terms, shape)
        if (values := links.known(terms)) is not None:
            return np.array(values)[()]
        shown = [as_expression(each, "A parameter") for each in self._values()]
        template = f"{self._template()}.{method}(...)"
        return written(Apply(shape, LogDensity, (terms,), ""), template, *shown)

    def _template(self) -> str:
        """The printed form, with a place for each of `_values`."""
        return f"{self.name}({', '.join(name + '={}' for name in self.parameters)})"

    def __repr__(self) -> str:
        return self._template().format(*self._values())


def _stretched(terms: Any, shape: Shape) -> Expression:
    terms = as_expression(terms, "A log-probability")
    if terms.shape == shape:
        return terms
    return shaping.rearranged(terms, np.broadcast_to(terms.positions(), shape), "{}")


def _mask(mask: Any, side: str, y: Array) -> Array:
    if mask is None:
        return np.zeros(y.shape, bool)
    role = f"`{side}_censored`"
    values = shaping.fixed_array(mask, role)
    if values.shape not in ((), y.shape):
        raise ModelError(
            f"{role} has shape {values.shape}, but the observations have shape {y.shape}."
        )
    links.require((values == 0) | (values == 1), values, role, "has to be true or false")
    return np.broadcast_to(values == 1, y.shape)
