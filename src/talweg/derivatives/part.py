"""A function compiled from a graph: one that can be a layer of a larger one."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Differentiable, Evaluation

#: A Hessian with more entries than this does not fit in memory, with the indices that build it.
_MOST_ENTRIES = 1e8
#: A kink within this share of each coordinate counts as being at the point.
_NEAR = 1e-9


class Part(Differentiable):
    #: Whether any of its functions has a kink.
    has_corners: bool

    @abstractmethod
    def at(self, x: Array) -> "PartAt": ...

    @abstractmethod
    def jacobian_entries(self) -> float: ...

    @abstractmethod
    def jacobian_pattern(self) -> Any:
        """A matrix that is positive wherever the Jacobian can be nonzero."""

    @abstractmethod
    def hessian_pattern(self) -> Any: ...

    @abstractmethod
    def gradient_work(self) -> float:
        """In additions of two numbers, roughly."""

    @abstractmethod
    def hessian_work(self) -> float: ...


def cost_of(part: Part) -> float:
    if part.hessian_entries() > _MOST_ENTRIES:
        return np.inf
    return part.hessian_work() / part.gradient_work()


class PartAt(Evaluation):
    part: Part

    @abstractmethod
    def term_sizes(self, sizes: Array) -> Array:
        """`magnitudes`, given those of the coordinates."""

    @abstractmethod
    def corners(self) -> Iterator[tuple[str, Any]]:
        """For each function with a kink: its name, and numbers that jump there."""

    def magnitudes(self) -> Array:
        sizes = self.term_sizes(abs(self.x))
        return np.where(np.isfinite(sizes), sizes, abs(self.value))  # A slope may be infinite.

    def kink(self) -> str:
        if not self.part.has_corners:
            return ""
        # Irregular steps, so that they cross a kink whichever way it runs.
        pattern = 1 + np.random.default_rng(0).random(len(self.x))
        step = np.where(self.x == 0, 1e-30, _NEAR * self.x) * pattern
        for side in self.x + step, self.x - step:
            pairs = zip(self.corners(), self.part.at(side).corners(), strict=True)
            for (name, here), (_, there) in pairs:
                reach = 1e-3 * np.minimum(abs(here), abs(there))
                if not np.all((here == there) | (abs(here - there) <= reach)):
                    return name
        return ""
