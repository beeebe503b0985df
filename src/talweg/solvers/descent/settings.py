"""The descent methods that a user can ask for. Each steps to x - rate * D @ gradient."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from talweg.errors import ModelError
from talweg.solvers.method import Method

#: The factor on the learning rate, as a function of decay * iteration.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda age: 1.0,
    "inverse": lambda age: 1 / (1 + age),
    "inverse-sqrt": lambda age: 1 / math.sqrt(1 + age),
    "exponential": lambda age: math.exp(-age),
}


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


@dataclass(frozen=True)
class DescentMethod(Method):
    route: ClassVar[str] = "descent"

    def description(self) -> str:
        return "iterative descent with a line search"

    def _require(self, setting: str, holds: bool, what: str) -> None:
        if not holds:
            raise ModelError(
                f"The `{setting}` of {type(self).__name__} has to be {what}, "
                f"not {getattr(self, setting)!r}."
            )


@dataclass(frozen=True, kw_only=True)
class Rated(DescentMethod):
    """A method whose step lengths may be prescribed. If they are not, a line search finds them."""

    learning_rate: float | None = None
    schedule: str | Callable[[int], float] | None = None
    decay: float = 0.01

    def __post_init__(self) -> None:
        rate, schedule = self.learning_rate, self.schedule
        self._require(
            "learning_rate",
            rate is None or (_is_number(rate) and rate > 0),
            "a positive number, or None for a line search (a function goes in `schedule`)",
        )
        self._require(
            "schedule",
            schedule in SCHEDULES
            if isinstance(schedule, str)
            else schedule is None or callable(schedule),
            f"a function of the iteration's number or one of {', '.join(map(repr, SCHEDULES))}",
        )
        self._require("decay", _is_number(self.decay) and self.decay >= 0, "a number, at least 0")
        if isinstance(schedule, str) and rate is None:
            raise ModelError(f"The schedule {schedule!r} needs a `learning_rate` to begin from.")

    @property
    def prescribed(self) -> bool:
        return self.learning_rate is not None or self.schedule is not None

    def description(self) -> str:
        return (
            "iterative descent at a prescribed rate" if self.prescribed else super().description()
        )

    def rate(self, iteration: int) -> float:
        """The prescribed length of a step. The first is number 0."""
        rate = 1.0 if self.learning_rate is None else float(self.learning_rate)
        if self.schedule is None:
            return rate
        if isinstance(self.schedule, str):
            return rate * SCHEDULES[self.schedule](self.decay * iteration)
        factor = self.schedule(iteration)
        if isinstance(factor, np.ndarray) and not factor.ndim:
            factor = factor.item()
        if not (_is_number(factor) and factor >= 0):
            raise ModelError(
                f"`schedule({iteration})` has to return a number, at least 0, not {factor!r}."
            )
        return rate * float(factor)


@dataclass(frozen=True)
class GradientDescent(Rated):
    """x - learning_rate * gradient, or a line search along the gradient if no rate is given.

    `schedule` multiplies the rate of step k = 0, 1, ...: it is a function of k, or "inverse" for
    1 / (1 + decay * k), "inverse-sqrt" for the root of that, or "exponential" for exp(-decay * k).
    With `momentum`, the gradient is replaced by v = momentum * v + gradient.
    """

    name: ClassVar[str] = "gradient-descent"

    learning_rate: float | None = None
    schedule: str | Callable[[int], float] | None = None
    momentum: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        valid = _is_number(self.momentum) and 0 <= self.momentum < 1
        self._require("momentum", valid, "at least 0 and less than 1")


@dataclass(frozen=True)
class Newton(Rated):
    """D is the inverse of the Hessian, whose diagonal is raised where it is not positive definite.

    With `matrix_free`, steps come from conjugate gradients on Hessian products; by default they do
    if the Hessian is too large. `learning_rate` and `schedule` are those of `GradientDescent`.
    """

    name: ClassVar[str] = "newton"

    matrix_free: bool | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("matrix_free", self.matrix_free in (None, True, False), "True, False or None")


@dataclass(frozen=True)
class BFGS(DescentMethod):
    """D is a dense estimate of the Hessian's inverse, learnt from the changes of the gradient."""

    name: ClassVar[str] = "bfgs"


@dataclass(frozen=True)
class LBFGS(DescentMethod):
    """BFGS from the last `memory` steps alone, in time and space proportional to the unknowns."""

    name: ClassVar[str] = "lbfgs"

    memory: int = 10

    def __post_init__(self) -> None:
        whole = isinstance(self.memory, Integral) and not isinstance(self.memory, bool)
        self._require("memory", whole and 1 <= self.memory <= 1000, "a whole number from 1 to 1000")


@dataclass(frozen=True)
class ConjugateGradient(DescentMethod):
    """Nonlinear conjugate gradients, by Polak and Ribière's formula with restarts."""

    name: ClassVar[str] = "conjugate-gradient"


@dataclass(frozen=True, eq=False)
class Descent(Rated):
    """D is your own positive definite `matrix`, or a function of the point that returns it.

    It may be dense, sparse, a `LinearOperator`, or a vector that stands for a diagonal. The point
    is one flat vector, with the variables in the order of `problem.variables`. `learning_rate` and
    `schedule` are those of `GradientDescent`.
    """

    name: ClassVar[str] = "descent"

    matrix: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        usable = callable(self.matrix) or hasattr(self.matrix, "shape")
        usable = usable or isinstance(self.matrix, list | tuple | Real)
        self._require("matrix", usable, "a matrix, or a function of the point that returns one")


#: The strings that stand for default settings.
NAMED: dict[str, DescentMethod] = {
    method.name: method
    for method in (GradientDescent(), Newton(), BFGS(), LBFGS(), ConjugateGradient())
}
