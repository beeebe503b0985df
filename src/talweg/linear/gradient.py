"""Differences between the neighbouring entries of an array."""

import math
from typing import Any

import numpy as np

from talweg.arrays import Array, Shape
from talweg.linear.maps import Entries, LinearMap


class Gradient(LinearMap):
    """Forward differences along `axes`, zero past the last entry. A point's lie side by side."""

    def __init__(self, source: Shape, axes: tuple[int, ...]) -> None:
        self.source, self.axes = source, axes
        self.shape = (math.prod(source) * len(axes), math.prod(source))

    def strides(self) -> Array:
        """How far apart neighbours are along each axis, in the flat array."""
        return np.array([math.prod(self.source[axis + 1 :]) for axis in self.axes])

    def live(self) -> Array:
        """For each axis, which points have a next neighbour."""
        live = np.ones((len(self.axes), *self.source), bool)
        for own, axis in zip(live, self.axes, strict=True):
            own.swapaxes(0, axis)[-1] = False
        return live.reshape(len(self.axes), -1)

    def apply(self, x: Array) -> Array:
        out = np.zeros((*self.source, len(self.axes)))
        for k, axis in enumerate(self.axes):
            along = np.asarray(x, float).reshape(self.source).swapaxes(0, axis)
            np.subtract(along[1:], along[:-1], out=out[..., k].swapaxes(0, axis)[:-1])
        return out.ravel()

    def adjoint(self, y: Array) -> Array:
        out = np.zeros(self.source)
        for k, axis in enumerate(self.axes):
            own = y.reshape(*self.source, -1)[..., k].swapaxes(0, axis)[:-1]
            along = out.swapaxes(0, axis)
            along[1:] += own
            along[:-1] -= own
        return out.ravel()

    def entries(self) -> Entries:
        points, axes = self.live().T.nonzero()
        columns = np.stack([points, points + self.strides()[axes]], axis=1).ravel()
        rows = (points * len(self.axes) + axes).repeat(2)
        return Entries(rows, columns, np.tile([-1.0, 1.0], len(points)), self.shape)

    def matrix(self) -> Any:
        return self.entries().matrix()

    def stored_size(self) -> float:
        return 2.0 * self.shape[0]


class Stencil(LinearMap):
    """scales[a] * (x[i + strides[a]] - x[i]) where live[a, i], else zero; one a after another."""

    def __init__(self, strides: Array, scales: Array, live: Array) -> None:
        self.strides, self.scales, self.live = strides, scales, live
        self.shape = (live.size, live.shape[1])

    def apply(self, x: Array) -> Array:
        out = np.zeros(self.live.shape)
        for row, stride, scale in zip(out, self.strides, self.scales, strict=True):
            row[:-stride] = scale * (x[stride:] - x[:-stride])
        out *= self.live
        return out.ravel()

    def adjoint(self, y: Array) -> Array:
        out, rows = np.zeros(self.shape[1]), y.reshape(self.live.shape) * self.live
        for row, stride, scale in zip(rows, self.strides, self.scales, strict=True):
            out -= scale * row
            out[stride:] += scale * row[:-stride]
        return out

    def stored_size(self) -> float:
        return 2.0 * self.shape[0]
