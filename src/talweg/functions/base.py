"""What every function declares about itself."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any, ClassVar

import numpy as np

from talweg.arrays import Array


class Sign(IntEnum):
    """Signs multiply as numbers do."""

    NONNEGATIVE = 1
    NONPOSITIVE = -1
    UNKNOWN = 0


class Curvature(IntEnum):
    """Multiplying by a `Sign` gives the curvature of the scaled function."""

    CONVEX = 1
    CONCAVE = -1
    UNKNOWN = 0


class Slope(Enum):
    INCREASING = "increasing"
    DECREASING = "decreasing"
    AWAY_FROM_ZERO = "increasing with the argument's magnitude"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Facts:
    curvature: Curvature = Curvature.UNKNOWN
    slope: Slope = Slope.UNKNOWN
    sign: Sign = Sign.UNKNOWN
    smooth: bool = True


def convex(slope: Slope, sign: Sign = Sign.NONNEGATIVE, *, smooth: bool = True) -> Facts:
    return Facts(Curvature.CONVEX, slope, sign, smooth)


class Function(ABC):
    name: ClassVar[str]
    facts: ClassVar[Facts] = Facts()

    @property
    def steep(self) -> bool:
        """Whether a derivative can be infinite where the value is not, as a root's is at zero."""
        return False

    def facts_given(self, sign: Sign) -> Facts:
        """What holds where the argument has this sign."""
        return self.facts


@dataclass(frozen=True)
class Elementwise(Function):
    """A function of each entry. Its derivatives are also given the `value` at `u`."""

    @abstractmethod
    def value(self, u: Array) -> Array: ...

    @abstractmethod
    def derivative(self, u: Array, value: Array) -> Any:
        """At a kink, a subgradient. A constant may come as one number."""

    @abstractmethod
    def second_derivative(self, u: Array, value: Array) -> Any: ...


@dataclass(frozen=True)
class Entrywise(Function):
    """A function of the corresponding entries of several arrays, which broadcast."""

    @abstractmethod
    def value(self, *args: Any, **_: Any) -> Array: ...

    @abstractmethod
    def partials(self, *args: Any, **_: Any) -> tuple[Any, ...]:
        """The derivative with respect to each argument."""

    @abstractmethod
    def second_partials(self, *args: Any, **_: Any) -> tuple[Any, ...]:
        """The lower triangle of the Hessian, by rows."""


@dataclass(frozen=True)
class Pairwise(Entrywise):
    """A function of each pair of entries of two arrays. Its curvature is that in both at once."""

    #: How it changes with its second argument, and whether its facts need that to be nonnegative.
    second_slope: ClassVar[Slope] = Slope.UNKNOWN
    needs_positive_second: ClassVar[bool] = False

    @abstractmethod
    def value(self, u: Array, v: Array) -> Array: ...


@dataclass(frozen=True)
class Reduction(Function):
    """One number for each segment of a vector."""

    @abstractmethod
    def value(self, u: Array, starts: Array) -> Array:
        """`starts` holds the first position of each segment."""


class OfArray(Function):
    """One number for a whole vector or matrix, which is passed flat."""

    @abstractmethod
    def value(self, u: Array) -> float: ...


class OfPair(Function):
    """An array computed from the whole of two others. All are flat."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def value(self, u: Array, v: Array) -> Array: ...


def evaluate(function: Function, args: Sequence[Array], starts: Array | None) -> Array:
    """The flat values of any kind of function. Only a reduction reads `starts`."""
    if isinstance(function, Reduction):
        assert starts is not None
        return function.value(args[0], starts)
    if isinstance(function, OfArray):
        return np.array([function.value(args[0]) if np.isfinite(args[0]).all() else np.nan])
    assert isinstance(function, Elementwise | Entrywise | OfPair)
    return function.value(*args)
