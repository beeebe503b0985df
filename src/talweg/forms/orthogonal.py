"""A smooth objective over matrices with orthonormal or unit columns, and free coordinates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Differentiable
from talweg.linear.matrices import Dense
from talweg.linear.pencils import Metric, Pencil
from talweg.linear.wide_gram import pencil_of


@dataclass(frozen=True, eq=False)
class Frame:
    """Coordinates that are a matrix of unit columns, each multiplied by its length."""

    #: The coordinate of each entry.
    places: Array
    lengths: Array
    metric: Metric
    #: Whether the columns are also orthogonal to each other. A single column counts as that.
    is_orthogonal: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.places.shape

    @property
    def is_square(self) -> bool:
        return self.is_orthogonal and self.shape[0] == self.shape[1]

    @cached_property
    def units(self) -> Array:
        """The natural size of each row's entries, as a column."""
        return self.metric.matrix.diagonal()[:, None] ** -0.5

    def paired(self, left: Array, right: Array) -> Array:
        """The part of left.T @ right that the constraints see: symmetric, or only its diagonal."""
        if not self.is_orthogonal:
            return np.einsum("ij,ij->j", left, right)
        product = left.T @ right
        return (product + product.T) / 2

    def mixed(self, columns: Array, pairs: Array) -> Array:
        return columns @ pairs if self.is_orthogonal else columns * pairs

    def restored(self, columns: Array) -> Array:
        """The nearest point of the manifold to one that a tangent step has led to."""
        if self.is_orthogonal:
            return self.metric.orthonormal(columns)
        return columns / np.sqrt(self.paired(columns, self.metric.times(columns)))

    def nearest(self, columns: Array, random: np.random.Generator) -> Array:
        """A point near any matrix. What that leaves open, as zero and NaN do, is drawn."""
        drawn = random.standard_normal(self.shape) * self.units
        drawn = self.metric.basis(drawn) if self.is_orthogonal else self.restored(drawn)
        columns = np.nan_to_num(columns)
        sizes = abs(columns).max(axis=0)
        columns = np.where(sizes > 0, columns / np.where(sizes > 0, sizes, 1.0), drawn)
        columns = columns / np.sqrt(np.einsum("ij,ij->j", columns, self.metric.times(columns)))
        if not self.is_orthogonal:
            return columns
        if np.linalg.eigvalsh(columns.T @ self.metric.times(columns))[0] < 1e-10:
            columns = columns + 1e-3 * drawn
        return self.restored(columns)

    def violation(self, columns: Array) -> float:
        """Relative to the terms of a column's length."""
        pairs = self.paired(columns, self.metric.times(columns))
        terms = np.einsum("ij,ij->j", abs(columns), abs(self.metric.matrix) @ abs(columns))
        target = np.eye(len(pairs)) if self.is_orthogonal else 1.0
        return float(abs(pairs - target).max() / (1 + terms.max()))


@dataclass(frozen=True, eq=False)
class TraceTerm:
    """trace(Y.T @ matrix @ Y @ weights), for a frame's unit columns Y. Both are symmetric."""

    matrix: Any
    #: None for the identity.
    weights: Array | None
    metric: Metric

    def gradient(self, columns: Array) -> Array:
        if isinstance(self.matrix, np.ndarray):  # Its blocks suit a thin product, and threads.
            product = Dense(self.matrix).apply(2 * columns.T).T
        else:
            product = self.matrix @ (2 * columns)
        return product if self.weights is None else product @ self.weights

    @cached_property
    def pencil(self) -> Pencil:
        return pencil_of(self.matrix, self.metric)


@dataclass(frozen=True, eq=False)
class OnManifold:
    """Minimise `constant + rest +` each frame's trace term.

    Solvers work on a *state*: each frame's unit columns in turn, and then the free coordinates.
    """

    frames: tuple[Frame, ...]
    traces: tuple[TraceTerm | None, ...]
    rest: Differentiable | None
    constant: float
    free: Array
    #: Every coordinate; those that are neither in a frame nor free keep this value.
    held: Array

    @cached_property
    def spans(self) -> list[slice]:
        """Of each frame in the state, and last of the free coordinates."""
        ends = np.cumsum([0, *(frame.places.size for frame in self.frames), len(self.free)])
        return list(map(slice, ends[:-1], ends[1:]))

    @cached_property
    def _layout(self) -> tuple[Any, Any]:
        places = np.concatenate([*(frame.places.ravel() for frame in self.frames), self.free])
        scales = [np.broadcast_to(frame.lengths, frame.shape).ravel() for frame in self.frames]
        in_order = np.array_equal(places, np.arange(len(self.held)))
        scale = np.concatenate([*scales, np.ones(len(self.free))])
        return slice(None) if in_order else places, scale

    def blocks(self, state: Array) -> list[Array]:
        """Each frame's part, as a view."""
        return [state[s].reshape(f.shape) for f, s in zip(self.frames, self.spans, strict=False)]

    def coordinates(self, state: Array, *, is_direction: bool = False) -> Array:
        places, scale = self._layout
        if isinstance(places, slice):
            return scale * state
        x = np.zeros(len(self.held)) if is_direction else self.held.copy()
        x[places] = scale * state
        return x

    def state(self, x: Array) -> Array:
        places, scale = self._layout
        return x[places] / scale

    def slopes(self, gradient: Array) -> Array:
        """A gradient with respect to the coordinates, as one with respect to the state."""
        places, scale = self._layout
        return gradient[places] * scale

    def restored(self, state: Array) -> Array:
        """Put a state back on the manifold, in place."""
        for frame, block in zip(self.frames, self.blocks(state), strict=True):
            block[:] = frame.restored(block)
        return state
