"""Distributions that draw from one of several others."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Self

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.expressions import atoms
from talweg.expressions.expression import Expression
from talweg.expressions.leaves import as_expression
from talweg.functions.elementary import LogAddExp
from talweg.stats import links
from talweg.stats.distribution import Distribution


def _log_sum(logs: Sequence[Any]) -> Any:
    return reduce(lambda a, b: atoms.entrywise(LogAddExp, "logaddexp", a, b), logs)


class mixture(Distribution):
    """One of `components`, chosen with the probabilities `weights`, or the softmax of `logits`.

    Either is a list or vector with one entry for each component; an entry of a list may itself
    have one for each observation. With one entry fewer, the last component has the weight that is
    left, or a logit of zero. Otherwise the weights are divided by their sum.
    """

    name = "mixture"
    parameters = "components", "log_weights"
    support = "possible under one of its components"

    def __init__(
        self, components: Sequence[Distribution], weights: Any = None, *, logits: Any = None
    ) -> None:
        self.components = list(components)
        if not self.components or not all(isinstance(c, Distribution) for c in self.components):
            raise ModelError(
                "mixture takes a list of distributions, such as tw.stats.normal(0, 1)."
            )
        self.discrete = self.components[0].discrete
        if any(each.discrete != self.discrete for each in self.components):
            raise ModelError("A mixture cannot add a count's probability to a density.")
        if (weights is None) == (logits is None):
            raise ModelError("mixture takes exactly one of `weights`, `logits`.")
        count = len(self.components)
        if logits is not None:
            logs = _entries(logits, "`logits` of mixture", count)
            logs += [as_expression(0.0, "")] * (count - len(logs))
            total = _log_sum(logs)
            self.log_weights = [each - total for each in logs]
            return
        shares = _entries(weights, "`weights` of mixture", count)
        if len(shares) < count:
            shares.append(as_expression(1 - sum(shares), "The last weight"))
        else:
            shares = [each / sum(shares) for each in shares]
        self.log_weights = [links.log(links.positive(w, "A weight of mixture")) for w in shares]

    def _values(self) -> Sequence[Any]:
        return [*(value for each in self.components for value in each._values()), *self.log_weights]

    def _template(self) -> str:
        parts = ", ".join(each._template() for each in self.components)
        return f"mixture([{parts}], logits=[{', '.join(['{}'] * len(self.components))}])"

    def _part(self, pick: Callable[[Any], Any]) -> Self:
        return super()._part(
            lambda values: [
                each._part(pick) if isinstance(each, Distribution) else pick(each)
                for each in values
            ]
        )

    def _has_density(self, y: Array) -> Any:
        return reduce(np.logical_or, (each._has_density(y) for each in self.components))

    def _is_possible(self, lower: Array, upper: Array) -> Any:
        return reduce(np.logical_or, (each._is_possible(lower, upper) for each in self.components))

    def _logpdf(self, y: Any) -> Any:
        if isinstance(y, Expression):
            self._observed(y)  # Which components can give a count has to be known now.
            return self._mixed([each._logpdf(y) for each in self.components])
        y = np.broadcast_to(y, self._shape(y))
        return self._log_between(y, y, np.ones(y.shape, bool))

    def _log_tail(self, y: Any, upper: bool) -> Any:
        return self._mixed([each._log_tail(y, upper) for each in self.components])

    def _log_between(self, lower: Array, upper: Array, exact: Array) -> Any:
        """Rows are grouped by which components can have given them."""
        able = [
            np.where(exact, each._has_density(upper), each._is_possible(lower, upper))
            for each in self.components
        ]
        kinds = np.zeros(exact.shape, np.intp)
        for mask in able:
            if not mask.all():
                kinds = np.unique(2 * kinds + mask, return_inverse=True)[1].reshape(exact.shape)

        def formula(_: int, part: Self, pick: Callable[[Array], Array]) -> Any:
            limits = pick(lower), pick(upper), pick(exact)
            pairs = zip(part.components, able, strict=True)
            return part._mixed(
                [c._log_between(*limits) if pick(m).all() else None for c, m in pairs]
            )

        return self._by_kind(kinds, formula)

    def _mixed(self, logs: Sequence[Any]) -> Any:
        pairs = zip(self.log_weights, logs, strict=True)
        return _log_sum([weight + log for weight, log in pairs if log is not None])


def _entries(values: Any, role: str, count: int) -> list[Expression]:
    if not isinstance(values, list | tuple):
        array = as_expression(values, role)
        values = [array[..., i] for i in range(array.shape[-1])] if array.shape else [array]
    if len(values) not in (count, count - 1):
        raise ModelError(
            f"{role} has {len(values)} entries, but there are {count} components. Give one for "
            "each, or for each but the last; put those that differ by observation in a list."
        )
    return [as_expression(each, role) for each in values]
