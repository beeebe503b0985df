"""The mean of the later iterates, when it is not known how many there will be."""

from typing import Any

from talweg.arrays import Array


class TailAverage:
    """A weighted mean of the last half to three quarters of the points that were added."""

    def __init__(self) -> None:
        self.total = 0.0
        #: The mean and the weight of two windows, each about as long as all that came before it.
        self.older: tuple[Any, float] = (0.0, 0.0)
        self.newer: tuple[Any, float] = (0.0, 0.0)

    def add(self, point: Array, weight: float) -> None:
        if self.newer[1] >= self.total / 2:
            self.older, self.newer = self.newer, (0.0, 0.0)
        self.total += weight
        self.newer = _merged(self.newer, (point, weight))

    @property
    def point(self) -> Array:
        return _merged(self.older, self.newer)[0]


def _merged(first: tuple[Any, float], second: tuple[Any, float]) -> tuple[Array, float]:
    weight = first[1] + second[1]
    if not first[1]:
        return second
    return first[0] + (second[0] - first[0]) * (second[1] / weight), weight
