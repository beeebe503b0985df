"""Counts that need no search: thresholding, and the Potts model."""

from functools import partial

import numpy as np

from talweg.arrays import Array, spread
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.sparsity.separable import FlatMap, chains, diagonal_of, parabolas, wedges
from talweg.reformulate.steps.point import Values
from talweg.results.certificate import ROUNDING, Status
from talweg.routes.plan import Outcome
from talweg.routes.sparsity.plan import CountingPlan
from talweg.solvers.driver import Driver
from talweg.solvers.sparsity import frames, segments
from talweg.solvers.sparsity.effort import ALWAYS

#: The most entries in the table from which a limited number of jumps is traced back.
_MOST_STARTS = 5e8


class _Separable(CountingPlan):
    #: Whether it also takes absolute distances.
    takes_wedges = False

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        if not self.counts.budget.is_plain():
            raise Declined("the limit is not on a plain count")
        absolute = wedges(self.counts.rest) if self.takes_wedges else None
        self.absolute = absolute is not None
        self.distances = absolute or self.counts.rest.remember(parabolas)

    def exact(self, x: Array, active: Array, driver: Driver, excess: float = 0.0) -> Outcome:
        """At a point that is within `excess` of the best, if only `active` items are."""
        loss = self.loss(x)
        bound = loss + float(self.counts.budget.costs @ active) - excess
        outcome = self.judged(x, loss, bound, driver, stopped=bool(driver.limit_reached()))
        if outcome.multipliers is not None and len(outcome.multipliers) > len(self.counts.capacity):
            of_bounds, of_zeros = self.prices(x, active)
            if self.model.box is not None:
                self.model.box.add_multipliers(outcome.multipliers, of_bounds)
            outcome = outcome._replace(slopes=self.counts.slopes(of_zeros))
        if outcome.objective is not None and not driver.history:
            driver.record(outcome.objective, outcome.gap, x)
        return outcome

    def prices(self, x: Array, active: Array) -> tuple[Array, Array]:
        """With the support fixed: of the bounds, and of holding the other rows at zero."""
        raise NotImplementedError


class Thresholding(_Separable):
    name, kind = "thresholding", "closed form"
    algorithm = "keep the entries that gain more than they cost"
    is_padded = False

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        counts, (_, weights, lower, upper, l1) = self.counts, self.distances
        if counts.coordinates is not None:
            return
        if l1.any() or np.isfinite([lower, upper]).any() or not weights.all():
            raise Declined("a transform is counted, and there are bounds, L1 terms or gaps")
        rows = self.rows = FlatMap(counts.rows, model)
        lengths = diagonal_of(lambda y: rows.apply(rows.adjoint(y) / weights), counts.rows.size)
        if lengths is None or not lengths.all():
            self._check_padded()
            self.is_padded, lengths = True, np.full(counts.size, 1 / weights[0])
        self.lengths = lengths

    def _check_padded(self) -> None:
        """Decline all but a tall isometry, with too many rows for branch and bound."""
        counts, rows, weights = self.counts, self.rows, self.distances.weights
        plain = not (counts.grouped or counts.rows.has_offset or np.ptp(weights))
        if plain and counts.size > max(len(weights), ALWAYS):
            ones = diagonal_of(partial(rows.gram, 1.0), len(weights))
            if ones is not None and np.allclose(ones, 1.0, rtol=1e-9, atol=0.0):
                return
        raise Declined("the counted transform is not orthogonal")

    def recognised(self) -> str:
        transformed = self.counts.coordinates is None
        return self.described("denoising" + " under an orthogonal transform" * transformed)

    def gains(self) -> Array:
        """What each item saves by being active."""
        counts, x = self.counts, self.distances.minimiser()
        if counts.coordinates is None:
            gains = Values(self.model, x).beyond_rounding(counts.rows) ** 2 / self.lengths
        else:
            held = counts.settled(x, np.zeros(counts.size, bool))
            gains = self.distances.rise(x, held)[counts.coordinates[0]]
        return np.bincount(counts.owners, gains, counts.size)

    def largest_useful_price(self) -> float:
        costs, gains = self.counts.budget.costs, self.gains()
        priced = (costs > 0) & np.isfinite(gains)
        return float((gains[priced] / costs[priced]).max(initial=0.0)) * (1 + ROUNDING)

    def search(self, start: Array | None, driver: Driver) -> Outcome:
        counts, x, gains = self.counts, self.distances.minimiser(), self.gains()
        active = counts.budget.most_gainful(gains)
        if self.is_padded:
            bound = self.loss(x) + gains @ ~active + counts.budget.costs @ active
            return self._padded(x, float(bound), driver)
        if counts.coordinates is None:
            return self.exact(self._projected(x, active[counts.owners]), active, driver)
        if (np.isinf(gains) & ~active).any():
            return self._conflict(gains)
        return self.exact(counts.settled(x, active), active, driver)

    def prices(self, x: Array, active: Array) -> tuple[Array, Array]:
        (centres, weights, lower, upper, l1), counts = self.distances, self.counts
        if counts.coordinates is None:
            return np.zeros(len(x)), 2 * self.rows.apply(centres - x) / self.lengths
        slopes = 2 * weights * (x - centres)
        slopes += np.where(x == 0, np.clip(-slopes, -l1, l1), l1 * np.sign(x))
        of_bounds = np.where(np.where(slopes > 0, x == lower, x == upper), slopes, 0.0)
        places, _, factors = counts.coordinates
        return of_bounds, (of_bounds - slopes)[places] / factors

    def _padded(self, centres: Array, bound: float, driver: Driver) -> Outcome:
        """The `bound` is what thresholding would give, if any coefficients could be had."""
        budget = self.counts.budget._replace(costs=self.counts.budget.costs * self.lengths)
        fits = frames.sparse_fits(self.rows, centres, budget)
        outcomes = [self.judged(x, self.loss(x), bound, driver) for x in fits]
        best = min(outcomes, key=lambda each: np.inf if each.objective is None else each.objective)
        if best.status != Status.BEST_FOUND:
            return best
        message = "Thresholding is exact only at sizes that the transform need not pad."
        return best._replace(message=message, kind="closed form of a relaxation")

    def _projected(self, centres: Array, kept: Array) -> Array:
        rows, weights = self.rows, self.distances.weights
        offset = spread(self.counts.rows.offset, len(kept))
        wanted = np.where(kept, rows.apply(centres), -offset)
        # Built up from zero where it can be, so that its errors are relative to what is kept.
        x = centres * (len(kept) < len(centres))
        for _ in range(3):
            x = x + rows.adjoint((wanted - rows.apply(x)) / self.lengths) / weights
        active = np.bincount(self.counts.owners, kept) > 0
        return self.counts.settled(x, active) if (self.counts.active(x) & ~active).any() else x

    def _conflict(self, gains: Array) -> Outcome:
        """The bounds that keep one item too many from zero."""
        counts, (_, _, lower, upper, _) = self.counts, self.distances
        assert counts.coordinates is not None
        places, values, _ = counts.coordinates
        usage = counts.budget.usage[0]
        sides = np.array([lower[places] > values, upper[places] < values])
        barred = (sides.any(axis=0) & (usage[counts.owners] > 0)).nonzero()[0]
        barred = barred[np.unique(counts.owners[barred], return_index=True)[1]]
        barred = barred[: int(counts.budget.capacity[0] / usage.max()) + 1]
        at_bounds = np.zeros((2, len(lower)))
        at_bounds[:, places[barred]] = sides[:, barred]
        return self.too_few(at_bounds)


class Segmentation(_Separable):
    name, kind = "segmentation", "dynamic programme"
    algorithm = "dynamic programming over the last jump, with functional pruning"
    takes_wedges = True

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        if self.distances.l1.any():
            raise Declined("there is an L1 penalty")
        self.order, self.items = chains(self.counts)
        budget = self.counts.budget
        self.most = int(budget.capacity[0] / budget.usage.max()) if len(budget.usage) else 0
        if self.most * len(self.order) > _MOST_STARTS:
            raise Declined("the table of jumps would not fit in memory")
        self.samples = np.array([part[self.order] for part in self.distances[:4]])

    def recognised(self) -> str:
        return self.described("a piecewise constant fit (the Potts model)")

    def largest_useful_price(self) -> float:
        """No jump saves more than all of them together."""
        costs, x = self.counts.budget.costs, np.empty(len(self.order))
        x[self.order] = segments.levels(
            self.samples, self.absolute, (self.items < 0) | (costs[self.items] == 0)
        )
        saved = self.distances.rise(self.distances.minimiser(), x).sum()
        return float(saved / costs[costs > 0].min()) * (1 + 1e-9)

    def search(self, start: Array | None, driver: Driver) -> Outcome:
        samples, budget, joined = self.samples, self.counts.budget, self.items >= 0
        prices = np.where(joined, budget.costs[self.items], 0.0)
        counted = joined & (budget.usage.sum(axis=0)[self.items] > 0)
        constant = self.loss(self.distances.centres) if len(budget.usage) else 0.0
        jumps, is_best = segments.best_jumps(
            samples,
            self.absolute,
            prices,
            counted,
            self.most,
            driver,
            lambda cost: driver.record(cost + constant),
        )
        if jumps is None and is_best:
            return self.too_few(self._clashing_bounds(samples, counted))
        jumps = ~joined if jumps is None else jumps
        x, active = np.empty(len(jumps)), np.zeros(self.counts.size, bool)
        x[self.order], active[self.items[jumps & joined]] = (
            segments.levels(samples, self.absolute, jumps),
            True,
        )
        if (x < self.distances.lower).any():
            return Outcome.failed(f"Stopped at {driver.limit_reached()}, before any feasible fit.")
        excess = 0.0
        if not is_best:
            excess = self.distances.rise(self.distances.minimiser(), x).sum() + prices @ jumps
        return self.exact(x, active, driver, float(excess))

    def prices(self, x: Array, active: Array) -> tuple[Array, Array]:
        """A segment's whole slope is the price of the first bound that holds it."""
        distances = type(self.distances)(*(part[self.order] for part in self.distances))
        lower, upper = distances.lower, distances.upper
        levels, labels = x[self.order], ((self.items < 0) | active[self.items]).cumsum()
        pulls = distances.slopes(levels, labels)
        slopes = np.bincount(labels, pulls)[labels]
        pressed = np.where(slopes > 0, levels == lower, levels == upper).nonzero()[0]
        pressed = pressed[np.unique(labels[pressed], return_index=True)[1]]
        prices = np.zeros(len(x))
        prices[self.order[pressed]] = slopes[pressed]
        of_zeros = np.zeros(self.counts.size + 1)
        of_zeros[self.items[1:]] = (pulls - prices[self.order]).cumsum()[:-1]
        return prices, of_zeros[:-1] / self.counts.matrix.data[1::2]

    def _clashing_bounds(self, samples: Array, counted: Array) -> Array:
        """Pairs of bounds that each force a jump, one more than is allowed."""
        lower, upper = samples[2:]
        at_bounds, highest, lowest, jumps = np.zeros((2, len(lower))), 0, 0, 0
        for i in range(len(lower)):
            highest = i if not counted[i] or lower[i] >= lower[highest] else highest
            lowest = i if not counted[i] or upper[i] <= upper[lowest] else lowest
            if lower[highest] > upper[lowest] and jumps <= self.most:
                at_bounds[[0, 1], self.order[[highest, lowest]]] = 1.0
                highest, lowest, jumps = i, i, jumps + 1
        return at_bounds
