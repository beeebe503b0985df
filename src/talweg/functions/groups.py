"""A penalty that also holds the Euclidean lengths of disjoint groups of coordinates."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.functions.penalty import Penalty, Strength


class GroupPenalty(Penalty):
    """`terms` has two more rows: the weight on each coordinate's group, and that group's label.

    A coordinate outside every group has weight zero and a label of its own. Those inside have no
    linear term, and no bound but zero. Group weights scale with the L1 factor. Selections take
    whole groups.
    """

    grouped = True

    def __init__(self, terms: Array, **flags: bool) -> None:
        super().__init__(terms, **flags)
        self.weights, self.labels = terms[5:]
        self.kinks = self.l1 + self.weights

    @cached_property
    def _segments(self) -> tuple[Array | None, Array, Array]:
        """An order that makes the groups consecutive, their starts, and each coordinate's group."""
        labels = self.labels
        begins = np.ones(len(labels), bool)
        begins[1:] = labels[1:] != labels[:-1]
        starts = begins.nonzero()[0]
        ranked = np.sort(labels[starts])
        if (ranked[1:] != ranked[:-1]).all():
            return None, starts, begins.cumsum() - 1
        _, group, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        return np.argsort(group, kind="stable"), sizes.cumsum() - sizes, group

    @property
    def starts(self) -> Array:
        """Where each group begins, in a selection made by `whole_groups`."""
        return self._segments[1]

    def sums(self, values: Array) -> Array:
        """For each coordinate, the sum of `values` over its group."""
        order, starts, group = self._segments
        if not len(starts):
            return values
        ordered = values if order is None else values.take(order, axis=-1)
        return np.add.reduceat(ordered, starts, axis=-1).take(group, axis=-1)

    def lengths(self, x: Array) -> Array:
        return np.sqrt(self.sums(x * x))

    def directions(self, x: Array) -> Array:
        """The gradient of the groups' lengths; zero in a group that is zero."""
        return x / (self.lengths(x) + 1e-300)

    def whole_groups(self, chosen: Array) -> Array:
        order, starts, group = self._segments
        wanted = np.zeros(len(starts), bool)
        wanted[group[chosen]] = True
        return wanted[group].nonzero()[0] if order is None else order[wanted[group[order]]]

    def holding_factor(self, x: Array, gradient: Array) -> float:
        least = super().holding_factor(x, gradient)  # Right for groups of one.
        if not least:
            return least
        strength, grouped = Strength(np.full((1, 1), least), 0.0), gradient * (self.weights > 0)
        return least / self.dual_scale(x[None], grouped[None], strength, to_kinks=True).item()

    def interior(self, x: Array) -> Array:
        return super().interior(x) & ((self.weights == 0) | (self.sums(abs(x)) > 0))

    def kink_slopes(self, x: Array) -> Array:
        return super().kink_slopes(x) + self.weights * self.directions(x)

    def hessian(self, x: Array, strength: Strength) -> tuple[Array, Callable[[Array], Array]]:
        lengths, units = self.lengths(x), self.directions(x)
        bend = strength.l1 * self.weights / np.where(lengths > 0, lengths, np.inf)
        diagonal = bend + strength.l2 * self.l2
        return diagonal, lambda step: diagonal * step - bend * units * self.sums(units * step)

    def hessian_matrix(self, x: Array, strength: Strength, chosen: Array) -> Array:
        """The whole Hessian, on the `chosen` interior coordinates."""
        diagonal = self.hessian(x, strength)[0][chosen]
        units, labels = self.directions(x)[chosen], self.labels[chosen]
        bent = (diagonal - strength.l2 * self.l2[chosen]) * units
        return np.diag(diagonal) - np.outer(bent, units) * (labels[:, None] == labels)

    def bound_prices(self, x: Array, gradient: Array, strength: Strength) -> Array:
        # A group's length has no slope in a coordinate that is zero, unless all of them are.
        flags = {"ridged": self.ridged, "bounded": self.bounded, "tilted": self.tilted}
        return Penalty(self.terms[:5], **flags).bound_prices(x, gradient, strength)

    def _pull(self, gradient: Array) -> Array:
        """The gradient's magnitude, where no sign constraint holds it back."""
        if not self.bounded:
            return abs(gradient)
        return np.maximum(gradient * (self.lower < 0), -gradient * (self.upper > 0))

    def value(self, x: Array, strength: Strength) -> Any:
        lengths = strength.l1 * self.weights * self.directions(x) * x
        return super().value(x, strength) + lengths.sum(axis=-1)

    def pressure(self, gradient: Array, strength: Strength) -> Array:
        excess = np.maximum(self._pull(gradient) / strength.l1 - self.l1, 0.0)
        order, starts, group = self._segments
        squares = np.add.reduceat((excess if order is None else excess[:, order]) ** 2, starts, 1)
        pressure = np.sqrt(squares.max(axis=0))[group] + self.l1
        if self.weights[:-1].all():  # At worst the last coordinate joins a working set early.
            return pressure
        return np.where(self.weights > 0, pressure, super().pressure(gradient, strength))

    def imbalance(self, x: Array, gradient: Array, strength: Strength) -> Array:
        weights = strength.l1 * self.weights
        excess = super().imbalance(x, gradient + weights * self.directions(x), strength)
        absorbed = np.minimum(weights / (self.lengths(excess) + 1e-300), 1.0)
        return np.where(self.sums(abs(x)) > 0, excess, excess * (1 - absorbed))

    @cached_property
    def _ungrouped(self) -> Penalty:
        """The other coordinates' penalty, with those in groups pinned at zero."""
        terms = self.terms[:5] * 1.0
        terms[:, self.weights > 0] = 0.0
        return Penalty(terms, ridged=self.ridged, bounded=True, tilted=self.tilted)

    def dual_scale(self, x: Array, gradient: Array, strength: Strength, *, to_kinks: bool) -> Array:
        scale = self._ungrouped.dual_scale(x, gradient, strength, to_kinks=to_kinks)
        # A ridge inside a group counts as part of the loss, so its slope is scaled too.
        pull = self._pull(gradient + strength.l2 * self.l2 * x) / strength.l1 * (self.weights > 0)
        # The excess length is convex in the scale: tangents approach the limit from above, and a
        # chord to the origin lands safely below it.
        scales = np.ones(pull.shape)
        for _ in range(6 if self.l1.any() else 0):
            excess = np.maximum(scales * pull - self.l1, 0.0)
            length = self.lengths(excess)
            surplus = length - self.weights
            if not (surplus > 1e-13 * self.weights).any():
                break
            scales -= np.where(surplus > 0, surplus * length / self.sums(excess * pull), 0.0)
        scales *= np.fmin(
            self.weights / self.lengths(np.maximum(scales * pull - self.l1, 0.0)), 1.0
        )
        return np.minimum(scale, scales.min(axis=-1, keepdims=True, initial=1.0))

    def fenchel_gap(self, x: Array, gradient: Array, strength: Strength, scale: Array) -> Any:
        inside = self.weights > 0
        ridge = strength.l2 * self.l2 * x
        slopes = strength.l1 * self.kink_slopes(x) + scale * (gradient + ridge)
        gaps = (slopes + (1 - scale) ** 2 / 2 * ridge) * x
        return gaps @ inside + self._ungrouped.fenchel_gap(x * ~inside, gradient, strength, scale)
