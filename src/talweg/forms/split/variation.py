"""Total variation, as a term whose map is compiled into its steps."""

from functools import cached_property
from typing import Any

import numpy as np

from talweg.arrays import Array, PerEntry
from talweg.forms.split.terms import Measure, Term, packed, range_excess
from talweg.linear.gradient import Stencil
from talweg.linear.threads import over_blocks

#: What a step on one point costs, in the multiplications of a matrix product.
WORK_PER_POINT = 16


class Variation(Term):
    """The sum of radius * length over groups of differences.

    A group holds all directions of `channels` consecutive points, and `radii` has one row. If
    `channels` is zero, each difference stands alone, and `radii` has a row for each direction.
    """

    linear: Stencil

    def __init__(self, linear: Stencil, radii: list[PerEntry], channels: int) -> None:
        self.linear, self.channels = linear, channels
        uniform = all(isinstance(radius, float) for radius in radii)
        self.packed = np.array(
            [packed(r) if uniform else np.broadcast_to(r, linear.shape[1]) for r in radii]
        )
        self.radii = self.packed[:, :1] if uniform else self.packed
        self.stencil: Any = linear.strides, linear.scales, linear.live.view(np.uint8)

    @cached_property
    def norm(self) -> float:
        return 2 * float(np.linalg.norm(self.linear.scales))

    def by_direction(self, duals: Array) -> Array:
        return duals.reshape(self.linear.live.shape)

    def add_adjoint(self, out: Array, duals: Array) -> None:
        from talweg.kernels.splitting import add_adjoint

        add_adjoint(out, self.by_direction(duals), self.stencil)

    def ascend(self, duals: Array, x: Array, step: float, relaxation: float) -> None:
        from talweg.kernels.splitting import ascend_differences

        width = max(self.channels, 1)
        given = self.by_direction(duals), x, self.stencil, self.packed, self.channels

        def share(points: slice) -> None:
            ascend_differences(*given, step, relaxation, points.start * width, points.stop * width)

        over_blocks(share, len(x) // width, WORK_PER_POINT * len(x))

    def measure(self, duals: Array, x: Array) -> Measure:
        from talweg.kernels.splitting import measure_differences

        given = self.by_direction(duals), x, self.stencil, self.packed, self.channels
        return Measure(*measure_differences(*given))

    def _lengths(self, duals: Array) -> Array:
        """For each point, or for each difference if they stand alone: its group's length."""
        rows = self.by_direction(duals)
        if not self.channels:
            return abs(rows)
        squares = np.einsum("ai,ai->i", rows, rows)
        if self.channels > 1:
            squares = squares.reshape(-1, self.channels).sum(axis=1).repeat(self.channels)
        return np.sqrt(squares)[None]

    def excess(self, duals: Array) -> float:
        return range_excess(self._lengths(duals).ravel(), 0.0, self._each_radius().ravel())

    def _each_radius(self) -> Array:
        return np.broadcast_to(self.radii, (len(self.radii), self.linear.shape[1]))

    def room(self, duals: Array, small: float) -> PerEntry:
        return (self.linear.live & (self.radii > 0)).ravel()

    def typical_dual(self) -> float:
        return float(np.sqrt(np.mean(self.radii**2) * self._each_radius().size))

    def flattened(self, duals: Array, x: Array, pinned: Array) -> Array:
        """x, level wherever the duals lie inside their balls, as it is at a solution."""
        from talweg.kernels.splitting import flatten

        joined = self.linear.live & (self._lengths(duals) < (1 - 1e-9) * self.radii)
        return flatten(x, joined, self.linear.strides, pinned)
