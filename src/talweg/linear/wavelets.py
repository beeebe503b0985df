"""The discrete wavelet transform, as a linear map."""

import math
from functools import cached_property, reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, Shape
from talweg.errors import ModelError
from talweg.linear.maps import LinearMap


class Wavelet(LinearMap):
    """The periodic transform along every axis, laid out as by `pywt.coeffs_to_array`.

    Each axis is first padded with zeros to a multiple of 2**level. That keeps an orthogonal
    wavelet's transform an isometry at any size, which repeating the last sample would not.
    """

    def __init__(self, source: Shape, name: str, level: int | None) -> None:
        import pywt  # type: ignore[import-untyped, unused-ignore]

        if name not in pywt.wavelist(kind="discrete"):
            raise ModelError(
                f"There is no discrete wavelet {name!r}. Try 'haar', 'db4' or 'sym8'; "
                "pywt.wavelist(kind='discrete') lists them all."
            )
        wavelet = pywt.Wavelet(name)
        deepest = max(1, (max(source) - 1).bit_length())
        if level is None:
            level = max(1, pywt.dwt_max_level(min(source), wavelet))
        elif not isinstance(level, int | np.integer) or not 1 <= level <= deepest:
            raise ModelError(
                f"wavelet of shape {source} needs a whole `level` from 1 to {deepest}, not {level}."
            )
        self.source, self.name, self.level = source, name, int(level)
        self.target = tuple(n + -n % 2**self.level for n in source)
        self.shape = (math.prod(self.target), math.prod(source))
        #: Whether the adjoint undoes the map. The filters of "dmey" only approximate that.
        self.is_isometry = bool(wavelet.orthogonal) and name != "dmey"

    @cached_property
    def _filters(self) -> tuple[Array, Array]:
        import pywt

        wavelet = pywt.Wavelet(self.name)
        return np.array(wavelet.dec_lo), np.array(wavelet.dec_hi)

    def _corners(self) -> list[tuple[slice, ...]]:
        """The block that each level transforms, finest first."""
        return [tuple(slice(n >> k) for n in self.target) for k in range(self.level)]

    def apply(self, x: Array) -> Array:
        import pywt

        array = np.zeros(self.target)
        array[tuple(map(slice, self.source))] = x.reshape(self.source)
        for corner in self._corners():
            for axis in range(array.ndim):
                halves = pywt.dwt(array[corner], self.name, "periodization", axis)
                array[corner] = np.concatenate(halves, axis)
        return array.ravel()

    def adjoint(self, y: Array) -> Array:
        import pywt

        # Synthesis with the analysis filters reversed. Only if orthogonal is that the inverse.
        low, high = self._filters
        transposed = pywt.Wavelet(filter_bank=(low, high, low[::-1], high[::-1]))
        array = y.reshape(self.target).astype(float)
        for corner in reversed(self._corners()):
            for axis in range(array.ndim):
                coarse, fine = np.split(array[corner], 2, axis)
                array[corner] = pywt.idwt(coarse, fine, transposed, "periodization", axis)
        return array[tuple(map(slice, self.source))].ravel()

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
            step = reduce(sp.kron, map(self._step, block.shape))
            inside, outside = identity[block.ravel()], np.ones(size)
            outside[block] = 0.0
            product = sp.diags_array(outside) @ product + inside.T @ (step @ (inside @ product))
        return sp.csr_array(product)

    def stored_size(self) -> float:
        per_column = self.level * (2.0 * len(self._filters[0])) ** len(self.source)
        return self.shape[1] * min(per_column, self.shape[0])
