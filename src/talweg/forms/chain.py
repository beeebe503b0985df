"""Total variation or the fused lasso on a chain, under a squared loss; and its duality gap."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, PerEntry, spread
from talweg.results.certificate import ROUNDING, relative_gap


class Answer(NamedTuple):
    objective: float
    bound: float
    gap: float
    #: What the bounds hold back: positive at a lower bound, negative at an upper one.
    prices: Array | None = None


@dataclass(frozen=True)
class Chain:
    """weights @ (x + offset)**2 / 2 + l1 @ |x| + edges @ |diff(x)| + constant, within `limits`."""

    offset: Array
    weights: PerEntry
    edges: PerEntry
    l1: PerEntry
    limits: Array | None
    constant: float

    @cached_property
    def is_plain(self) -> bool:
        """Whether every sample has weight, and there is neither an L1 term nor a bound."""
        return self.limits is None and not np.any(self.l1) and bool(np.all(self.weights))

    @property
    def plain_arrays(self) -> tuple[Array, Array, Array]:
        return self.offset, np.atleast_1d(self.weights), np.atleast_1d(self.edges)

    @cached_property
    def closed_edges(self) -> Array:
        """A weight for the edge after each sample, which is zero after the last."""
        return np.append(spread(self.edges, len(self.offset) - 1), 0.0)

    @cached_property
    def hull(self) -> tuple[float, float]:
        """An interval that holds some solution, since clipping to it raises no term."""
        seen = -self.offset[spread(self.weights, len(self.offset)) > 0]
        if np.any(self.l1) or not len(seen):
            seen = np.append(seen, 0.0)
        if self.limits is None:
            return seen.min(), seen.max()
        return min(seen.min(), self.limits[1].min()), max(seen.max(), self.limits[0].max())

    def certify(self, x: Array) -> Answer:
        """Judge a point that is within the limits. The duals are worked out from it."""
        from talweg.kernels.chain import plain_gap

        prices = None
        if self.is_plain:
            objective, difference, terms = plain_gap(*self.plain_arrays, x)
        else:
            objective, difference, terms, prices = self._gap(x)
        noise = ROUNDING / 4 * terms + ROUNDING * (objective + abs(self.constant))
        objective += self.constant
        gap = float(relative_gap(difference, objective, noise))
        return Answer(objective, objective - difference, gap, prices)

    def _gap(self, x: Array) -> tuple[float, float, float, Array | None]:
        from talweg.kernels.chain import chain_duals

        weights, l1, misses = self.weights, self.l1, x + self.offset
        gradient = weights * misses
        least, most = gradient + np.where(x > 0, l1, -l1), gradient + np.where(x < 0, -l1, l1)
        (lower, upper), prices = self.hull, None
        if self.limits is None:
            duals = chain_duals(least, most, self.closed_edges, x)
            forces = np.diff(duals, prepend=0.0)
        else:
            at_lower, at_upper = x == self.limits
            ranges = np.where(at_lower, -np.inf, least), np.where(at_upper, np.inf, most)
            forces = np.diff(chain_duals(*ranges, self.closed_edges, x), prepend=0.0)
            push = np.clip(forces, least, most) - forces
            prices = np.where(np.where(push > 0, at_lower, at_upper), push, 0.0)
            lower, upper = np.maximum(self.limits[0], lower), np.minimum(self.limits[1], upper)
        # Each sample's own cost, less its force times x, is least here. 0 / 0 is a tie.
        above, below = ((forces - side * l1) / weights - self.offset for side in (1, -1))
        best = np.clip(np.fmax(above, np.fmin(below, 0.0)), lower, upper)
        gaps = (x - best) * (weights * (misses + (best + self.offset)) / 2 - forces)
        gaps += l1 * (abs(x) - abs(best))
        jumps, edges = abs(np.diff(x)), self.closed_edges[:-1]
        lasso = float(np.sum(l1 * abs(x)))
        objective = gradient @ misses / 2 + lasso + edges @ jumps
        terms = abs(gradient) @ abs(x) + lasso + (edges * (jumps > 0)) @ abs(x[1:])
        return float(objective), float(abs(gaps).sum()), float(terms), prices
