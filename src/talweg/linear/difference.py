"""Differences of neighbours in a vector, without a list of entries."""

import math
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.linear.maps import Entries, LinearMap


class Difference(LinearMap):
    def __init__(self, size: int, order: int) -> None:
        self.order, self.shape = order, (size - order, size)

    def apply(self, x: Array) -> Array:
        return np.diff(x, self.order)

    def adjoint(self, y: Array) -> Array:
        return (-1.0) ** self.order * np.diff(np.pad(y, self.order), self.order)

    def matrix(self) -> Any:
        return self.entries().matrix()

    def entries(self) -> Entries:
        return listed_differences(np.arange(self.shape[1]), self.order, 0)

    def stored_size(self) -> float:
        return self.shape[0] * (self.order + 1)


def listed_differences(positions: Array, order: int, axis: int) -> Entries:
    """Differences along an axis of an array whose flat `positions` are given."""
    windows = np.lib.stride_tricks.sliding_window_view(positions, order + 1, axis)
    stencil = [(-1.0) ** (order - k) * math.comb(order, k) for k in range(order + 1)]
    count = windows.size // (order + 1)
    rows = np.arange(count).repeat(order + 1)
    return Entries(rows, windows.ravel(), np.tile(stencil, count), (count, positions.size))
