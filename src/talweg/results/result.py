"""The outcome of one solve."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from talweg.arrays import Array, Shape
from talweg.errors import ModelError, NoValueError
from talweg.results.certificate import Certificate, Iterate, Status
from talweg.results.conflict import Conflict
from talweg.results.text import preformatted, table
from talweg.results.traffic import Traffic


class Slot(NamedTuple):
    """Where a variable, or a constraint's rows, lie in a flat vector."""

    name: str
    start: int
    size: int
    shape: Shape


@dataclass(frozen=True, eq=False)
class Values(Mapping[int, Array]):
    """Arrays by key, stored as some entries of one flat vector: a path's zeros take no memory."""

    slots: Mapping[int, Slot]
    entries: Array
    #: Where the entries lie; None if they are all there.
    positions: Array | None = None

    def __getitem__(self, key: int) -> Array:
        _, start, size, shape = self.slots[key]
        if self.positions is None:
            return self.entries[start : start + size].reshape(shape).copy()
        values = np.zeros(size + 1)  # The last place collects the entries of other keys.
        if len(self.slots) == 1:
            values[self.positions] = self.entries
        else:
            values[np.minimum((self.positions - start).astype(np.uintp), size)] = self.entries
        return values[:size].reshape(shape)

    def flat(self) -> Array:
        """Every array, end to end."""
        return np.concatenate([self[key] for key in self.slots], axis=None)

    def __iter__(self) -> Iterator[int]:
        return iter(self.slots)

    def __len__(self) -> int:
        return len(self.slots)


class _Lookup(dict[int, Array]):
    """Parameter values, and behind them the variables'."""

    def __init__(self, parameters: Mapping[int, Array], variables: Values) -> None:
        super().__init__(parameters)
        self.variables = variables

    def __missing__(self, key: int) -> Array:
        return self.variables[key]


def value_of(expression: Any, values: Values, parameters: Mapping[int, Array]) -> Any:
    if getattr(expression, "key", None) in values.slots:
        return values[expression.key][()]
    if not hasattr(expression, "evaluate"):
        raise TypeError(
            f"A result is indexed by a variable or an expression, not {expression!r}. "
            "For a constraint, use result.multiplier(constraint)."
        )
    value = expression.evaluate(_Lookup(parameters, values))
    return np.array(value, float)[()] if isinstance(value, np.ndarray) else value


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What a solve showed. `result[expression]` is the value of any expression at the solution."""

    status: Status
    #: The route that produced the answer.
    method: str
    certificate: Certificate
    history: tuple[Iterate, ...]
    #: Why the status is not `optimal`, and which routes were tried before this one.
    message: str = ""
    _objective: float | None = None
    _values: Values | None = None
    _parameters: Mapping[int, Array] = field(default_factory=dict)
    _multipliers: Values | None = None
    _direction: Values | None = None
    _conflict: Conflict | None = None
    #: An `inference.fit.Fit`, which works out statistics on request.
    _inference: Any = None
    #: For data in row blocks: the passes over it, and the bytes that were read and sent.
    traffic: Traffic | None = None

    def _missing(self, what: str) -> NoValueError:
        return NoValueError(f"There is no {what}: the status is {self.status!r}. {self.message}")

    @property
    def objective(self) -> float:
        """The objective's value; for `unattained` and `unbounded`, the value that it approaches."""
        if self._objective is None:
            raise self._missing("objective value")
        return self._objective

    @property
    def conflict(self) -> Conflict:
        """For `infeasible`: a minimal set of constraints that cannot all hold, with their rows."""
        if self._conflict is None:
            raise self._missing("conflict")
        return self._conflict

    @property
    def iterations(self) -> int:
        return self.history[-1].iteration if self.history else 0

    def __getitem__(self, expression: Any) -> Any:
        if self._values is None:
            raise self._missing("solution")
        return value_of(expression, self._values, self._parameters)

    def multiplier(self, constraint: Any) -> Any:
        """The Lagrange multiplier nu of `constraint`, in f + nu * h, with -f when maximising.

        For an inequality h is the smaller side minus the larger, so nu >= 0. For an equality it is
        the expression minus the constant, or else left minus right.
        """
        if self._multipliers is None:
            raise self._missing("multiplier")
        if getattr(constraint, "key", None) not in self._multipliers.slots:
            raise NoValueError(
                f"`{constraint}` is not a constraint of the solved problem. Keep the object that "
                "was passed in `subject_to`, and pass that same one."
            )
        return self._multipliers[constraint.key][()]

    def direction(self, variable: Any) -> Any:
        """For `unattained` and `unbounded`: a variable's part of a ray that improves for ever."""
        if self._direction is None:
            raise self._missing("improving ray")
        if getattr(variable, "key", None) not in self._direction.slots:
            raise NoValueError(f"`{variable}` is not a variable of the solved problem.")
        return self._direction[variable.key][()]

    @contextmanager
    def _fit(self, what: str) -> Iterator[Any]:
        try:
            if self._inference is None:
                raise NoValueError("this is not the result of a statistical fit")
            yield self._inference
        except NoValueError as reason:
            raise NoValueError(f"There is no {what}: {str(reason).rstrip('.')}.") from None

    def assuming(self, kind: str) -> Self:
        """The same result, with its objective declared to be of one `kind`.

        "least_squares": squared residuals, whose variance is to be estimated.
        "chi_square": the sum of (residual / sigma)**2, with sigma known.
        "likelihood": exactly the log-likelihood, or its negative.
        "sandwich": any sum of losses over independent observations.
        """
        with self._fit("fit") as fit:
            return replace(self, _inference=fit.assuming(kind))

    def standard_error(self, expression: Any) -> Any:
        """For least squares and likelihoods: the standard error of each entry of any expression.

        Where that is not valid, as at an active bound, `NoValueError` says why.
        """
        with self._fit("standard error") as fit:
            root = fit.root(self, [expression])
        return np.linalg.norm(root, axis=1).reshape(getattr(expression, "shape", -1))[()]

    def covariance(self, *expressions: Any) -> Array:
        """The covariance of the expressions' entries, end to end; by default, of the variables'."""
        with self._fit("covariance") as fit:
            root = fit.root(self, expressions)
        return root @ root.T

    def correlation(self, *expressions: Any) -> Array:
        """`covariance`, scaled to a diagonal of ones. It is NaN for entries that cannot vary."""
        covariance = self.covariance(*expressions)
        errors = np.sqrt(covariance.diagonal())
        errors = np.where(errors > 0, errors, np.nan)
        return np.clip(covariance / errors / errors[:, None], -1.0, 1.0)

    def confidence_interval(
        self, expression: Any, level: float = 0.95, *, method: str = "wald"
    ) -> tuple[Any, Any]:
        """The lower and upper limits of each entry.

        A "wald" interval is a multiple of the standard error each way. A "profile" interval holds
        the values that a refit does not reject: it is slower, and right for skewed estimates too.
        """
        if method not in ("wald", "profile"):
            raise ModelError(f'`method` is "wald" or "profile", not {method!r}.')
        with self._fit("confidence interval") as fit:
            if method == "profile":
                lower, upper = fit.profile(self, expression, level)
                shape = getattr(expression, "shape", -1)
                return lower.reshape(shape)[()], upper.reshape(shape)[()]
            quantile = fit.quantile(self, level)
        width = quantile * self.standard_error(expression)
        listed = isinstance(expression, list | tuple)
        centre = np.ravel([self[each] for each in expression]) if listed else self[expression]
        return centre - width, centre + width

    @property
    def log_likelihood(self) -> float:
        """At the estimate. For least squares, that of normal errors."""
        with self._fit("log-likelihood") as fit:
            value = fit.estimate(self).log_likelihood
            if isinstance(value, str):
                raise NoValueError(value)
        return float(value)

    @property
    def degrees_of_freedom(self) -> float:
        """The number of observations less that of free parameters."""
        return self._observations("number of degrees of freedom") - self._parameters_fitted(False)

    @property
    def aic(self) -> float:
        """Akaike's criterion. A variance that least squares estimates counts as a parameter."""
        return -2 * self.log_likelihood + 2 * self._parameters_fitted(True)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, counting parameters as `aic` does."""
        price = math.log(self._observations("BIC"))
        return -2 * self.log_likelihood + price * self._parameters_fitted(True)

    def _parameters_fitted(self, with_variance: bool) -> int:
        estimate = self._inference.estimate(self)
        return estimate.free + (with_variance and estimate.studentised)

    def _observations(self, what: str) -> float:
        with self._fit(what) as fit:
            if (count := fit.estimate(self).observations) is None:
                raise NoValueError("the objective does not show how many observations there are")
        return count

    def __getstate__(self) -> dict[str, Any]:
        fit = self._inference
        return vars(self) | {"_inference": None if fit is None else fit.detached(self)}

    def __copy__(self) -> Self:
        return self

    def __repr__(self) -> str:
        lines = [("status", str(self.status))]
        if self._objective is not None:
            lines.append(("objective", f"{self._objective:.10g}"))
        seconds = self.history[-1].seconds if self.history else 0.0
        lines.append(("method", f"{self.method}, {self.iterations} iterations, {seconds:.3g} s"))
        lines.append(("certificate", str(self.certificate)))
        if self.traffic is not None:
            lines.append(("data", str(self.traffic)))
        if self.message:
            lines.append(("note", self.message))
        if self._conflict is not None:
            lines.append(("conflict", str(self._conflict)))
        if self._values is not None:
            slots = list(self._values.slots.items())
            lines += [(slot.name, self._summary(key)) for key, slot in slots[:10]]
            if len(slots) > 10:
                lines.append(("...", f"{len(slots) - 10} more variables"))
        return table(lines)

    def _summary(self, key: int) -> str:
        assert self._values is not None
        return _summary(self._values[key])

    def _repr_html_(self) -> str:
        return preformatted(repr(self))


def _summary(values: Array) -> str:
    text = np.array2string(values, precision=6, threshold=12, edgeitems=3, max_line_width=84)
    if values.size <= 12:
        return text
    return f"{text} ({np.count_nonzero(values):,} of {values.size:,} nonzero)"
