"""The problem as the libraries and the polish see it."""

from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.forms.cones import Curved
from talweg.forms.entries import Entries


class Program:
    """Minimise x @ P @ x / 2 + linear @ x, in a box, with low <= A @ x <= high.

    On the last rows, those of `curved`, high - A @ x lies in a cone instead. The dual of any other
    row is positive at `high` and negative at `low`. Entries go column by column.
    """

    def __init__(
        self,
        curvature: Entries | None,
        linear: Array,
        entries: Entries,
        sides: tuple[Array, Array],
        box: tuple[Array, Array],
        curved: Curved,
    ) -> None:
        self.curvature, self.linear, self.entries, self.curved = curvature, linear, entries, curved
        (self.low, self.high), (self.lower, self.upper) = sides, box
        self.height, self.width = entries.shape
        self.flat = self.height - curved.size
        self.nonzeros = len(entries.values) + (0 if curvature is None else len(curvature.values))

    @cached_property
    def matrix(self) -> Any:
        return self.entries.operator()

    @cached_property
    def quadratic(self) -> Any:
        return None if self.curvature is None else self.curvature.operator()

    def gradient(self, x: Array, duals: Array) -> Array:
        """Of the Lagrangian, without the prices of the box."""
        gradient = self.linear + duals @ self.matrix
        return gradient if self.curvature is None else gradient + self.quadratic @ x

    def gradient_terms(self, x: Array, duals: Array) -> Array:
        magnitudes = abs(duals)
        if self.curved.size:
            magnitudes[self.flat :] = self.curved.magnitudes(duals[self.flat :])
        terms = abs(self.linear) + magnitudes @ abs(self.matrix)
        return terms if self.curvature is None else terms + abs(self.quadratic) @ abs(x)

    def clip(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.lower), self.upper)


class Claim(Enum):
    """What a library says of its result."""

    SOLVED = auto()
    INFEASIBLE = auto()
    UNBOUNDED = auto()
    UNFINISHED = auto()


class Proposal(NamedTuple):
    """A library's result. For `INFEASIBLE`, `duals` is its ray, if it has one."""

    claim: Claim
    #: The library's own word for the outcome.
    outcome: str
    x: Array | None = None
    duals: Array | None = None
    iterations: int = 0
    #: Whether it comes from a simplex basis.
    vertex: bool = False


def flush(values: Array, share: float, unit: float = 0.0) -> Array:
    """Zero the entries below `share` of the largest, or of `unit` if that is larger."""
    sizes = abs(values)
    return np.where(sizes <= share * np.maximum.reduce(sizes, initial=unit), 0.0, values)
