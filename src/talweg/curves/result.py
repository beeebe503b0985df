"""What `curve_fit` returns: a `Result` that knows its parameters' names and can predict."""

import math
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from talweg.arrays import Array
from talweg.curves import report
from talweg.curves.curve import Curve, numbers
from talweg.curves.observations import predictors
from talweg.curves.report import Summary
from talweg.derivatives.black_box import BlackBox
from talweg.errors import ModelError, NoValueError
from talweg.expressions.leaves import Variable
from talweg.results.result import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CurveFit(Result):
    """Wherever a `Result` takes an expression, this also takes a parameter's name or position."""

    #: The parameters by name, for writing derived quantities.
    variables: Mapping[str, Variable]
    summary: Summary
    _curve: Curve

    def _expression(self, key: Any) -> Any:
        if isinstance(key, list | tuple):
            return [self._expression(each) for each in key]
        if not isinstance(key, str | int | np.integer):
            return key
        if key in self.variables:
            return self.variables[key]  # type: ignore[index]
        names = self.names
        if isinstance(key, str) and key not in names:
            raise KeyError(f"There is no parameter {key!r}. They are: {', '.join(names)}.")
        if not isinstance(key, str) and not -len(names) <= key < len(names):
            raise IndexError(f"There is no parameter {key}: there are {len(names)}.")
        position = names.index(key) if isinstance(key, str) else int(key) % len(names)
        slot = next(each for each in self._curve.slots if position < each.start + each.size)
        variable = self.variables[slot.name]
        return variable.ravel()[position - slot.start] if slot.shape else variable

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self.values[key]
        return super().__getitem__(self._expression(key))

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "A curve fit cannot be unpacked. SciPy's `popt` and `pcov` are result.values and "
            "result.covariance()."
        )

    @property
    def names(self) -> list[str]:
        """One for each entry of `values`."""
        return self._curve.names

    @property
    def values(self) -> Array:
        """Every parameter, in the order in which the model takes them."""
        return np.concatenate([self[each] for each in self.variables.values()], axis=None)

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: self[variable] for name, variable in self.variables.items()}

    def standard_error(self, expression: Any = None) -> Any:
        """Of a parameter or a derived quantity; by default, of each of `values`."""
        if expression is None:
            return np.sqrt(self.covariance().diagonal())
        return super().standard_error(self._expression(expression))

    def covariance(self, *expressions: Any) -> Array:
        """Of some parameters or derived quantities; by default, of `values`."""
        return super().covariance(*self._expression(expressions or list(self.variables)))

    def confidence_interval(
        self, expression: Any, level: float = 0.95, *, method: str = "wald"
    ) -> tuple[Any, Any]:
        return super().confidence_interval(self._expression(expression), level, method=method)

    @property
    def residuals(self) -> Array:
        """y less the fitted values, unweighted."""
        if self.summary.residuals is None:
            raise self._missing("residual")
        return self.summary.residuals.copy()

    @property
    def chi_square(self) -> float:
        """The sum of the squared, weighted residuals, whatever the loss."""
        if self.summary.residuals is None:
            raise self._missing("chi-square")
        return self.summary.chi_square

    @property
    def reduced_chi_square(self) -> float:
        if (freedom := self.summary.points - self.summary.free) < 1:
            raise NoValueError("There is no reduced chi-square: no degree of freedom is left.")
        return self.chi_square / freedom

    @property
    def r_squared(self) -> float:
        """The share of the weighted variation about the mean that the fit explains."""
        if not self.summary.spread:
            raise NoValueError("There is no R squared: `y` is constant.")
        return 1 - self.chi_square / self.summary.spread

    def predict(self, x: Any) -> Any:
        """The fitted model at any predictors."""
        return self._curve.numbers(predictors(x), self.values)[()]

    def prediction_error(self, x: Any) -> Any:
        """The standard error of `predict(x)`, by the delta method."""
        with self._fit("standard error") as fit:
            root = fit.root(self, list(self.variables.values()))
        x, values = predictors(x), self.values
        predict = partial(self._curve.numbers, x)
        shape, (lower, upper) = predict(values).shape, self.summary.limits
        box = BlackBox(predict, (math.prod(shape), len(values)), lower, upper, values)
        with np.errstate(all="ignore"):
            jacobian = box.at(values).jacobian()
        return np.linalg.norm(jacobian @ root, axis=1).reshape(shape)[()]

    def confidence_band(self, x: Any, level: float = 0.95) -> tuple[Any, Any]:
        """At each x, lower and upper limits for the true curve."""
        return self._band(x, level, 0.0)

    def prediction_band(self, x: Any, level: float = 0.95, *, sigma: Any = None) -> tuple[Any, Any]:
        """At each x, lower and upper limits for a new observation.

        After a fit with uneven weights, `sigma` gives the new points' own, on the fit's scale.
        """
        if sigma is None and self.summary.sigma is None:
            raise ModelError(
                "The fitted points had errors of different sizes, so that of a new one is not "
                "known. Pass it as `sigma`; for a weight, that is 1 / sqrt(weight)."
            )
        own = self.summary.sigma if sigma is None else numbers(sigma, "`sigma`")
        return self._band(x, level, self.summary.noise * own)  # type: ignore[operator]

    def _band(self, x: Any, level: float, noise: Any) -> tuple[Any, Any]:
        error = np.hypot(self.prediction_error(x), noise)
        centre, width = self.predict(x), self._inference.quantile(self, level) * error
        return centre - width, centre + width

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        try:
            pickle.dumps(self._curve.function)
        except (pickle.PicklingError, AttributeError, TypeError):
            state["_curve"] = self._curve._replace(function=_left_behind)
        return state

    def __repr__(self) -> str:
        if self._values is None or math.isnan(self.summary.chi_square):
            return super().__repr__()
        return report.text(self)


def _left_behind(*_: Any, **__: Any) -> NoReturn:
    raise NoValueError(
        "There is no prediction: the model was a lambda or a local function, which pickling left "
        "behind. Define it at the top level of a module, or call it with result.parameters."
    )
