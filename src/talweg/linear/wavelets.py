"""The discrete wavelet transform, as a linear map."""

import math
from functools import cached_property, reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, Shape
from talweg.errors import ModelError
from talweg.linear.maps import LinearMap
from talweg.linear.threads import over_blocks


class Wavelet(LinearMap):
    """The periodic transform along `axes`, or all of them, laid out as by `pywt.coeffs_to_array`.

    Each axis is first padded with zeros to a multiple of 2**level. That keeps an orthogonal
    wavelet's transform an isometry at any size, which repeating the last sample would not.
    """

    def __init__(
        self, source: Shape, name: str, level: int | None, axes: tuple[int, ...] | None = None
    ) -> None:
        import pywt  # type: ignore[import-untyped, unused-ignore]

        if not isinstance(name, str) or name not in pywt.wavelist(kind="discrete"):
            raise ModelError(
                f"There is no discrete wavelet {name!r}. Try 'haar', 'db4' or 'sym8'; "
                "pywt.wavelist(kind='discrete') lists them all."
            )
        wavelet = pywt.Wavelet(name)
        self.axes = tuple(range(len(source))) if axes is None else axes
        lengths = [source[axis] for axis in self.axes]
        deepest = max(1, (max(lengths) - 1).bit_length())
        if level is None:
            level = max(1, pywt.dwt_max_level(min(lengths), wavelet))
        elif not isinstance(level, int | np.integer) or not 1 <= level <= deepest:
            raise ModelError(
                f"wavelet of shape {source} needs a whole `level` from 1 to {deepest}, not {level}."
            )
        self.source, self.name, self.level = source, name, int(level)
        self.target = tuple(
            n + -n % 2**self.level * (axis in self.axes) for axis, n in enumerate(source)
        )
        self.shape = (math.prod(self.target), math.prod(source))
        #: Whether the adjoint undoes the map. The filters of "dmey" only approximate that.
        self.is_isometry = bool(wavelet.orthogonal) and name != "dmey"

    @cached_property
    def _filters(self) -> Array:
        import pywt

        wavelet = pywt.Wavelet(self.name)
        return np.array([wavelet.dec_lo, wavelet.dec_hi])

    def _corners(self) -> list[tuple[slice, ...]]:
        """The block that each level transforms, finest first."""
        return [
            tuple(slice(n >> k if axis in self.axes else n) for axis, n in enumerate(self.target))
            for k in range(self.level)
        ]

    def _pass(self, step: Any, source: Array) -> Array:
        out, (before, length, after) = np.empty(source.shape), source.shape
        over_blocks(
            lambda share: step(out, source, self._filters, share.start, share.stop),
            before if after == 1 else length // 2,
            source.size * self._filters.size,
        )
        return out

    def _level(self, step: Any, block: Array) -> Array:
        shape, block = block.shape, np.require(block, float, ["C", "W"])
        for axis in self.axes:
            block = self._pass(step, block.reshape(math.prod(shape[:axis]), shape[axis], -1))
        return block.reshape(shape)

    def apply(self, x: Array) -> Array:
        from talweg.kernels.filters import analyse

        array = x.reshape(self.source)
        if self.target != self.source:
            array = np.pad(array, [(0, n) for n in np.subtract(self.target, self.source)])
        array = self._level(analyse, array)
        for corner in self._corners()[1:]:
            array[corner] = self._level(analyse, array[corner])
        return array.ravel()

    def adjoint(self, y: Array) -> Array:
        """Only for an orthogonal wavelet is it the inverse."""
        from talweg.kernels.filters import synthesise

        array = y.reshape(self.target).astype(float)
        for corner in self._corners()[:0:-1]:
            array[corner] = self._level(synthesise, array[corner])
        return self._level(synthesise, array)[tuple(map(slice, self.source))].ravel()

    def _step(self, length: int) -> Any:
        """One level along one axis."""
        taps = len(self._filters[0])
        columns = (np.arange(0, length, 2)[:, None] + taps // 2 - np.arange(taps)) % length
        values = np.repeat(self._filters, length // 2, axis=0).ravel()
        places = np.arange(length).repeat(taps), np.tile(columns.ravel(), 2)
        return sp.csr_array((values, places), (length, length))

    def matrix(self) -> Any:
        size = self.shape[0]
        positions, identity = np.arange(size).reshape(self.target), sp.eye_array(size, format="csr")
        product = identity[:, positions[tuple(map(slice, self.source))].ravel()]
        for corner in self._corners():
            block = positions[corner]
            steps = [
                self._step(n) if axis in self.axes else sp.eye_array(n)
                for axis, n in enumerate(block.shape)
            ]
            step = reduce(sp.kron, steps)
            inside, outside = identity[block.ravel()], np.ones(size)
            outside[block] = 0.0
            product = sp.diags_array(outside) @ product + inside.T @ (step @ (inside @ product))
        return sp.csr_array(product)

    def stored_size(self) -> float:
        per_column = self.level * (2.0 * len(self._filters[0])) ** len(self.axes)
        return self.shape[1] * min(per_column, self.shape[0])
