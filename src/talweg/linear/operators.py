"""Linear maps that are applied without being written out."""

import math
from functools import cached_property, reduce
from typing import Any

import numpy as np

from talweg.arrays import EPSILON, Array, Shape
from talweg.errors import ModelError
from talweg.linear.maps import Entries, LinearMap, Selection

#: An adjoint may be this far off, relatively: the operator may work in single precision.
_ADJOINT_ERROR = 1e-5
#: A convolution with more multiplications for each entry goes by Fourier transforms.
_MOST_TAPS = 100
_LANCZOS_STEPS = 24


class Operator(LinearMap):
    """A SciPy `LinearOperator`. Like a data matrix, it takes a batch of vectors as rows."""

    def __init__(self, operator: Any) -> None:
        self.operator = operator
        self.shape = operator.shape

    def _products(self, product: Any, batch: Array) -> Array:
        """The user's functions get copies, and may reuse the arrays that they return."""
        try:
            rows = [np.array(product(np.array(row, float))) for row in np.atleast_2d(batch)]
        except NotImplementedError:
            raise ModelError(
                f"The {self.shape} LinearOperator has no adjoint. Give it an `rmatvec` function."
            ) from None
        if np.iscomplexobj(rows[0]):
            raise ModelError(
                f"The {self.shape} LinearOperator returns complex numbers. Make `matvec` join the "
                "real and imaginary parts end to end, and `rmatvec` return the real part."
            )
        return np.asarray(rows, float).reshape(*batch.shape[:-1], -1)

    def apply(self, x: Array) -> Array:
        return self._products(self.operator.matvec, x)

    def adjoint(self, y: Array) -> Array:
        return self._products(self._checked_adjoint, y)

    @cached_property
    def is_single_precision(self) -> bool:
        """Whatever type it returns: then it fails to be linear beyond about seven digits."""
        x = np.random.default_rng(0).standard_normal(self.shape[1])
        image = self.apply(x)
        return bool(np.linalg.norm(self.apply(3 * x) / 3 - image) > 1e-10 * np.linalg.norm(image))

    @cached_property
    def _checked_adjoint(self) -> Any:
        """`rmatvec`, once it has passed the dot-product test. Every certificate rests on it."""
        random = np.random.default_rng(0)
        x, y = random.standard_normal(self.shape[1]), random.standard_normal(self.shape[0])
        forward, back = self.apply(x), self._products(self.operator.rmatvec, y)
        if not (np.isfinite(forward).all() and np.isfinite(back).all()):
            raise ModelError(f"The {self.shape} LinearOperator returns NaN or infinity.")
        size = np.linalg.norm(forward) + np.linalg.norm(back)
        if abs(forward @ y - x @ back) > _ADJOINT_ERROR * size:
            raise ModelError(
                f"The `rmatvec` of the {self.shape} LinearOperator is not the adjoint of its "
                f"`matvec`: for random x and y, matvec(x) @ y is {forward @ y:.8g} but "
                f"x @ rmatvec(y) is {x @ back:.8g}. Check its scaling and its boundaries."
            )
        return self.operator.rmatvec


class AlongAxis(LinearMap):
    """A matrix applied along the middle axis of an array of shape (before, columns, after)."""

    def __init__(self, inner: LinearMap, before: int, after: int) -> None:
        self.inner, self.before, self.after = inner, before, after
        self.shape = (before * inner.shape[0] * after, before * inner.shape[1] * after)

    def _along(self, product: Any, vector: Array) -> Array:
        batch = vector.reshape(self.before, -1, self.after).swapaxes(1, 2)
        mapped = product(batch.reshape(self.before * self.after, -1))
        return mapped.reshape(self.before, self.after, -1).swapaxes(1, 2).ravel()

    def apply(self, x: Array) -> Array:
        return self._along(self.inner.apply, x)

    def adjoint(self, y: Array) -> Array:
        return self._along(self.inner.adjoint, y)

    def matrix(self) -> Any:
        return self.entries().matrix()

    def entries(self) -> Entries:
        inner, (height, width) = self.inner.entries(), self.inner.shape
        before, after = np.arange(self.before)[:, None, None], np.arange(self.after)
        rows = (before * height + inner.rows[:, None]) * self.after + after
        columns = (before * width + inner.columns[:, None]) * self.after + after
        values = np.tile(inner.values.repeat(self.after), self.before)
        return Entries(rows.ravel(), columns.ravel(), values, self.shape)

    def stored_size(self) -> float:
        return self.before * self.after * self.inner.stored_size()


class CumulativeSum(LinearMap):
    def __init__(self, length: int) -> None:
        self.shape = (length, length)

    def apply(self, x: Array) -> Array:
        return x.cumsum(axis=-1)

    def adjoint(self, y: Array) -> Array:
        return y[..., ::-1].cumsum(axis=-1)[..., ::-1]


class Convolution(LinearMap):
    """The full convolution of an array of shape `source` with a kernel of as many axes."""

    def __init__(self, kernel: Array, source: Shape) -> None:
        self.kernel, self.source = kernel, source
        self.target = tuple(n + k - 1 for n, k in zip(source, kernel.shape, strict=True))
        self.shape = (math.prod(self.target), math.prod(source))

    @cached_property
    def _passes(self) -> list[tuple[Array, Array]]:
        """Filters on the flat target, as places and weights; none if transforms are quicker.

        A kernel that is an outer product, as a Gaussian is, takes one short pass for each axis.
        """
        kernel = self.kernel.astype(float)
        peak = np.unravel_index(abs(kernel).argmax(), kernel.shape)
        factors = [kernel]
        if kernel.ndim > 1 and kernel[peak]:
            at_peak = [slice(i, i + 1) for i in peak]
            lines = [
                kernel[(*at_peak[:axis], slice(None), *at_peak[axis + 1 :])]
                / (kernel[peak] if axis else 1.0)
                for axis in range(kernel.ndim)
            ]
            if abs(reduce(np.multiply, lines) - kernel).sum() <= 8 * EPSILON * abs(kernel).sum():
                factors = lines
        if not 0 < sum(map(np.count_nonzero, factors)) <= _MOST_TAPS:
            return []
        return [(np.ravel_multi_index(f.nonzero(), self.target), f[f != 0]) for f in factors]

    @cached_property
    def _spectrum(self) -> tuple[list[int], Array]:
        from scipy import fft

        lengths = [fft.next_fast_len(n, real=True) for n in self.target]
        return lengths, fft.rfftn(self.kernel.astype(float), lengths)

    def _by_transforms(self, array: Array, kept: Shape, *, reverse: bool) -> Array:
        from scipy import fft

        lengths, spectrum = self._spectrum
        product = fft.rfftn(array, lengths)
        product *= spectrum.conj() if reverse else spectrum
        return fft.irfftn(product, lengths, overwrite_x=True)[tuple(map(slice, kept))].ravel()

    def apply(self, x: Array) -> Array:
        from talweg.kernels.filters import correlate

        array = np.asarray(x, float).reshape(self.source)
        if not self._passes:
            return self._by_transforms(array, self.target, reverse=False)
        # The target's margins keep the rows of the flat array from running into each other.
        lead = sum(places[-1] for places, _ in self._passes)
        flat = np.zeros(lead + self.shape[0])
        flat[lead:].reshape(self.target)[tuple(map(slice, self.source))] = array
        for places, weights in self._passes:
            flat = correlate(flat, places[-1] - places, weights, len(flat) - places[-1])
        return flat

    def adjoint(self, y: Array) -> Array:
        from talweg.kernels.filters import correlate

        flat = np.require(y, float, ["C", "W"])
        if not self._passes:
            return self._by_transforms(flat.reshape(self.target), self.source, reverse=True)
        for places, weights in self._passes:
            flat = correlate(flat, places, weights, len(flat) - places[-1])
        steps = [flat.itemsize * math.prod(self.target[a + 1 :]) for a in range(len(self.target))]
        return np.ndarray(self.source, float, flat, strides=steps).ravel()

    def matrix(self) -> Any:
        taps = self.kernel.nonzero()
        corners = np.ravel_multi_index(np.indices(self.source, sparse=True), self.target).ravel()
        rows = np.add.outer(np.ravel_multi_index(taps, self.target), corners).ravel()
        columns = np.tile(np.arange(len(corners)), len(taps[0]))
        return Entries(rows, columns, self.kernel[taps].repeat(len(corners)), self.shape).matrix()

    def stored_size(self) -> float:
        return float(self.kernel.size) * self.shape[1]


def spectral_norm(linear: LinearMap) -> float:
    """The largest singular value, or a little more, by Lanczos iteration."""
    if type(linear) is Selection:
        return math.sqrt(linear.adjoint(linear.apply(np.ones(linear.shape[1]))).max())
    if getattr(linear, "is_isometry", False):
        return 1.0
    if type(linear) is Convolution and linear.kernel.min() >= 0:
        return float(linear.kernel.sum())
    vector = np.random.default_rng(0).standard_normal(linear.shape[1])
    vector /= np.linalg.norm(vector)
    previous, coupling = vector, 0.0
    reduced = np.zeros((_LANCZOS_STEPS + 1, _LANCZOS_STEPS))
    for k in range(_LANCZOS_STEPS):
        image = linear.adjoint(linear.apply(vector)) - coupling * previous
        reduced[k, k] = vector @ image
        image -= reduced[k, k] * vector
        reduced[k + 1, k] = coupling = float(np.linalg.norm(image))
        if not coupling > 1e-8 * reduced[0, 0]:
            break
        previous, vector = vector, image / coupling
    if not np.isfinite(reduced).all():
        return math.nan
    return 1.02 * math.sqrt(np.linalg.eigvalsh(reduced[:-1])[-1])
