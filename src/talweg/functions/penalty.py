"""The separable part of a fit: an elastic net and a linear term, inside a box."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array


class Strength(NamedTuple):
    """Positive factors on the L1 and L2 weights: two numbers, or two columns for a batch."""

    l1: Any
    l2: Any

    @staticmethod
    def along(values: Array, scales: tuple[bool, bool]) -> "Strength":
        """A batch in which those of the two that a parameter `scales` take its `values`."""
        return Strength(
            *(values[:, None] if each else np.ones((len(values), 1)) for each in scales)
        )

    def part(self, index: Any) -> "Strength":
        return Strength(self.l1[index], self.l2[index])


#: The weights as they are, for one point.
UNSCALED = Strength(1.0, 1.0)


class Penalty:
    """The sum of l1 * |x| + l2 * x**2 / 2 + linear * x, for lower <= x <= upper.

    `terms` holds those five as rows. The flags say which can matter. Methods take batches as rows.
    """

    grouped = False

    def __init__(self, terms: Array, *, ridged: bool, bounded: bool, tilted: bool) -> None:
        self.terms, self.ridged, self.bounded, self.tilted = terms, ridged, bounded, tilted
        self.l1, self.l2, self.lower, self.upper, self.linear = terms[:5]
        #: The `pressure` that moves each coordinate from zero.
        self.kinks = self.l1

    def with_terms(self, terms: Array) -> "Penalty":
        return type(self)(terms, ridged=self.ridged, bounded=self.bounded, tilted=self.tilted)

    def select(self, coordinates: Array) -> "Penalty":
        return self.with_terms(self.terms.take(coordinates, axis=1))

    @cached_property
    def unpenalised(self) -> Array:
        return self.kinks + self.l2 == 0

    @cached_property
    def unconfined(self) -> Array:
        """Which coordinates neither a penalty nor their bounds keep from running to infinity."""
        return self.unpenalised & (np.isinf(self.lower) | np.isinf(self.upper))

    @property
    def kind(self) -> str:
        """Its name among statisticians; empty if it penalises nothing."""
        if self.grouped:
            return "sparse-group" if self.l1.any() else "group"
        return ("", "L1", "L2", "elastic-net")[int(self.l1.any()) + 2 * int(self.l2.any())]

    def pinned(self) -> "Penalty":
        """The same, with every coordinate that has a kink held at its nearest to zero."""
        terms, kinked = self.terms[:5].copy(), self.kinks > 0
        terms[2:4, kinked] = np.clip(0.0, self.lower, self.upper)[kinked]
        return Penalty(terms, ridged=self.ridged, bounded=True, tilted=self.tilted)

    def holding_factor(self, x: Array, gradient: Array) -> float:
        """The least factor on the kinks that keeps a `pinned` minimiser `x` where it is."""
        slope = gradient + self.linear
        room = np.where(slope > 0, x > self.lower, x < self.upper) & (self.kinks > 0)
        return float((abs(slope[room]) / self.kinks[room]).max(initial=0.0))

    def whole_groups(self, chosen: Array) -> Array:
        """These coordinates and any that have to come with them, group by group."""
        return chosen

    def kink_slopes(self, x: Array) -> Array:
        """The gradient of the terms with kinks, on the `interior` coordinates."""
        return self.l1 * np.sign(x)

    def hessian(self, x: Array, strength: Strength) -> tuple[Array, Callable[[Array], Array]]:
        """On the `interior` coordinates: the Hessian's diagonal, roughly, and its product."""
        ridge = strength.l2 * self.l2
        return ridge, lambda direction: ridge * direction

    def interior(self, x: Array) -> Array:
        """Which coordinates are at no kink and no bound."""
        return (self.lower < x) & (x < self.upper) & ((x != 0) | (self.l1 == 0))

    def value(self, x: Array, strength: Strength) -> Any:
        weights = strength.l1 * abs(x) * self.l1
        if self.ridged:
            weights += strength.l2 / 2 * x * x * self.l2
        if self.tilted:
            weights += x * self.linear
        return np.add.reduce(weights, axis=-1)

    def pressure(self, gradient: Array, strength: Strength) -> Array:
        """For each coordinate, the batch's strongest pull away from zero, over the L1 factor."""
        pull = (gradient + self.linear if self.tilted else gradient) / strength.l1
        if not self.bounded:
            np.abs(pull, out=pull)
            return pull[0] if len(pull) == 1 else pull.max(axis=0)
        return np.maximum(pull.max(axis=0) * (self.lower < 0), -pull.min(axis=0) * (self.upper > 0))

    def imbalance(self, x: Array, gradient: Array, strength: Strength) -> Array:
        """The shortest element of gradient + subdifferential: zero just where x is optimal."""
        slope = gradient + self.linear + strength.l2 * self.l2 * x
        l1 = strength.l1 * self.l1
        low = np.where(x <= self.lower, -np.inf, np.where(x > 0, l1, -l1))
        high = np.where(x >= self.upper, np.inf, np.where(x < 0, -l1, l1))
        return slope + np.minimum(np.maximum(-slope, low), high)

    def bound_prices(self, x: Array, gradient: Array, strength: Strength) -> Array:
        """What the bounds hold back: positive at a lower bound, negative at an upper one."""
        boundless = self.terms.copy()
        boundless[2], boundless[3] = -np.inf, np.inf
        push = self.with_terms(boundless).imbalance(x, gradient, strength)
        return np.where(np.where(push > 0, x <= self.lower, x >= self.upper), push, 0.0)

    def dual_scale(self, x: Array, gradient: Array, strength: Strength, *, to_kinks: bool) -> Array:
        """The largest t <= 1, for each row, that leaves `fenchel_gap` finite at that scale.

        `to_kinks` also keeps the pull on L1 terms within their weights where a ridge or a bound
        would have absorbed it, which is better when that ridge is slight or that bound far off.
        """
        room = strength.l1 * self.l1
        if self.tilted:
            room = room - np.sign(gradient) * self.linear
        if self.ridged or self.bounded:
            held = (self.l2 > 0) | np.isfinite(np.where(gradient > 0, self.lower, self.upper))
            room = np.where(held & (self.l1 == 0) if to_kinks else held, np.inf, room)
        ratios = room / abs(gradient)  # 0 / 0 is no limit, and fmin passes over it.
        scale = np.fmin.reduce(ratios, axis=-1, keepdims=True, initial=1.0)
        return np.maximum(scale, 0.0) if self.tilted else scale

    def fenchel_gap(self, x: Array, gradient: Array, strength: Strength, scale: Array) -> Any:
        """value(x) + scale * gradient @ x, less its minimum over x."""
        l1, gradient = strength.l1 * self.l1, scale * gradient
        if not (self.ridged or self.bounded or self.tilted):
            return np.add.reduce(l1 * abs(x) + gradient * x, axis=-1)
        l2, slope = strength.l2 * self.l2, gradient + self.linear
        excess = abs(slope) - l1
        escapes = excess > 4 * EPSILON * (l1 + abs(self.linear))
        best = np.where(escapes, -np.sign(slope) * excess / l2, 0.0)
        best = np.minimum(np.maximum(best, self.lower), self.upper)
        gaps = l1 * (abs(x) - abs(best)) + (x - best) * (slope + l2 * (x + best) / 2)
        return np.where(np.isfinite(best), gaps, np.inf).sum(axis=-1)
