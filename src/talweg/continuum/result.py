"""The result of a problem over functions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from talweg.arrays import Array, Shape
from talweg.continuum.discretisation import Discretisation, Imposed
from talweg.continuum.lifting import Points
from talweg.continuum.meshes import evaluation
from talweg.errors import ModelError, NoValueError
from talweg.expressions.expression import CONTINUOUS, Expression
from talweg.expressions.fields import (
    Domain,
    Function,
    checked_domain,
    domain_of,
    keys_of,
    named,
    together,
)
from talweg.results.certificate import UNFINISHED
from talweg.results.result import Result


class Solution:
    """A function at a result. Call it with a number or an array for each coordinate.

    The points' axes come first in what it returns, and then those of one value.
    """

    def __init__(self, result: "FunctionResult", name: str, domain: Domain, shape: Shape) -> None:
        self._result, self.name, self.domain, self.shape = result, name, domain, shape

    def at(self, points: Points) -> Array:
        """Of shape (*shape, points)."""
        raise NotImplementedError

    @cached_property
    def limits(self) -> tuple[tuple[float, float], ...]:
        """The ends of each axis."""
        ends = ([float(self._result[end]) for end in axis.ends] for axis in self.domain)
        return tuple((lower, upper) for lower, upper in ends)

    @property
    def mesh(self) -> tuple[Array, ...]:
        """Along each axis, the ends of the polynomial pieces."""
        meshes = self._result.discretisation.meshes
        pairs = zip(self.domain, self.limits, strict=True)
        return tuple(np.interp(meshes[axis.key].edges, (0, 1), ends) for axis, ends in pairs)

    def __call__(self, *coordinates: Any) -> Any:
        if len(coordinates) != len(self.domain):
            raise ModelError(
                f"`{self.name}` is a function of {named(self.domain)}, but was given "
                f"{len(coordinates)} arguments."
            )
        axes = zip(self.domain, coordinates, self.limits, strict=True)
        shares = together(
            [a.shares(own, f"A point of `{self.name}`", ends) for a, own, ends in axes]
        )
        flat = dict(zip((a.key for a in self.domain), shares.reshape(len(shares), -1), strict=True))
        values = np.moveaxis(self.at(Points(flat, shares[0].size)), -1, 0)
        return values.reshape(shares.shape[1:] + self.shape)[()]

    def __repr__(self) -> str:
        spans = " x ".join(f"[{lower:.6g}, {upper:.6g}]" for lower, upper in self.limits)
        return f"{self.name} on {spans}: call it with values of {named(self.domain)}"


class Field(Solution):
    """The value of an expression."""

    def __init__(self, result: "FunctionResult", expression: Expression, domain: Domain) -> None:
        super().__init__(result, str(expression), domain, expression.shape)
        self._expression = expression

    def at(self, points: Points) -> Array:
        expression, lifting = self._expression, self._result.discretisation.lifting()
        values = self._result[lifting.at(expression, points)]
        if isinstance(expression, Function):  # Between nodes a polynomial may overshoot a bound.
            for bound, clamp in (expression.lower, np.maximum), (expression.upper, np.minimum):
                if bound is not None:
                    values = clamp(values, self._result[lifting.at(bound, points)])
        return values

    @property
    def error(self) -> float:
        """An estimate of the largest discretisation error: see `result.discretisation_error`."""
        return float(np.max(self._result.discretisation_error(self._expression)))


class Density(Solution):
    """The multiplier of a pointwise constraint, per unit of length or area."""

    def __init__(self, result: "FunctionResult", name: str, imposed: Imposed, rows: Array) -> None:
        super().__init__(result, name, imposed.domain, rows.shape[:-1])
        along = list(imposed.along())
        values = np.zeros((*self.shape, np.prod([len(shares) for shares in along])))
        values[..., imposed.kept] = rows
        values = values.reshape(*self.shape, *map(len, along))
        axes = zip(imposed.bases, along, self.limits, strict=True)
        for axis, (basis, shares, (lower, upper)) in enumerate(axes, len(self.shape)):
            points, weights = basis.mesh.quadrature(1)
            measure = (upper - lower) * evaluation([basis], [points], [0], 1).adjoint(weights)
            own = np.moveaxis(values, axis, -1)[..., shares.searchsorted(basis.nodes)]
            values = np.moveaxis(own / measure, -1, axis)
        self._bases, self._values = imposed.bases, values

    def at(self, points: Points) -> Array:
        shares = [points.shares[axis.key] for axis in self.domain]
        linear = evaluation(self._bases, shares, [0] * len(shares), int(np.prod(self.shape)))
        return linear.apply(self._values.ravel()).reshape(*self.shape, -1)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FunctionResult(Result):
    """Its status and certificate speak of the discretised problem."""

    discretisation: Discretisation
    #: Gives the same problem's result on another mesh, from this one.
    _compared: "Callable[[FunctionResult], FunctionResult]"
    _other: "list[FunctionResult]" = field(default_factory=list)

    def _plain(self, expression: Any) -> Any:
        if isinstance(expression, list | tuple):
            return list(map(self._plain, expression))
        if not (isinstance(expression, Expression) and expression.flags & CONTINUOUS):
            return expression
        if domain := checked_domain(expression):
            raise ModelError(f"`{expression}` varies with {named(domain)}. Call it at some points.")
        return self.discretisation.lifting().plain(expression)

    def __getitem__(self, expression: Any) -> Any:
        if isinstance(expression, Expression) and expression.flags & CONTINUOUS:
            if self._values is None:
                raise self._missing("solution")
            own = keys_of(domain_of(expression))
            declared = (each.domain for each in self.discretisation.survey.functions.values())
            domain = next((each for each in declared if keys_of(each) == own), None)
            if domain := domain or checked_domain(expression):
                return Field(self, expression, domain)
        return super().__getitem__(self._plain(expression))

    def multiplier(self, constraint: Any) -> Any:
        """For a pointwise constraint, the function nu in f + integral(nu * h)."""
        rows = super().multiplier(constraint)
        if (imposed := self.discretisation.imposed.get(constraint.key)) is None:
            return rows
        return Density(self, f"the multiplier of {constraint}", imposed, rows)

    def direction(self, variable: Any) -> Any:
        space = self.discretisation.spaces.get(getattr(variable, "key", 0))
        return super().direction(variable if space is None else space.coefficients)

    def standard_error(self, expression: Any) -> Any:
        return super().standard_error(self._plain(expression))

    def covariance(self, *expressions: Any) -> Array:
        return super().covariance(*map(self._plain, expressions))

    def confidence_interval(self, expression: Any, *args: Any, **options: Any) -> tuple[Any, Any]:
        return super().confidence_interval(self._plain(expression), *args, **options)

    def discretisation_error(self, expression: Any = None) -> Any:
        """How far an expression, by default the objective, moves when every piece is halved.

        For a function that is the largest change at any point. It takes one more solve, unless the
        mesh has been refined already; then it is the change in the last halving.
        """
        own = self.objective if expression is None else self[expression]
        if not self._other:
            self._other.append(self._compared(self))
        other = self._other[0]
        if other._values is None or other.status in UNFINISHED:
            raise NoValueError(
                f"The error is unknown: on a finer mesh the status is {other.status!r}. "
                f"{other.message}"
            )
        if not isinstance(own, Solution):
            return abs(own - (other.objective if expression is None else other[expression]))
        points = self.discretisation.lifting().collocation(own.domain, extra=3)
        return abs(own.at(points) - other[expression].at(points)).max(axis=-1)

    def _summary(self, key: int) -> str:
        for function, space in self.discretisation.spaces.items():
            if space.coefficients.key == key:
                return repr(self[self.discretisation.survey.functions[function]])
        return super()._summary(key)
