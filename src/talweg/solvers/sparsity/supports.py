"""A search over supports that knows a model only through its refits."""

import heapq
import math
from collections.abc import Callable, Iterator
from itertools import combinations, count
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.forms.sparsity import Budget
from talweg.solvers.driver import Driver

#: How many of the weakest members and of the most promising outsiders are tried in swaps.
_WINDOW = 5
#: The most refits that a descent takes.
_MOST_REFITS = 1000


class Trial(NamedTuple):
    """A refit with some items held at zero. Neither number includes the items' costs."""

    #: Infinite if there is no feasible point to show.
    loss: float
    bound: float
    active: Array
    #: Roughly, what each active item is worth and what each held one promises, in like units.
    sizes: Array
    promise: Array
    answer: Any = None


#: Given the allowed items, and a trial to start from.
Refit = Callable[[Array, Trial | None], Trial]

#: From a trial, bounds on the loss with fewer items allowed, and with each one more left out.
Foresight = Callable[[Trial, Array], tuple[float, Array]]


class Stopped(Exception):
    """A limit has been reached."""


class SupportSearch:
    """Keeps the `best` trial that the budget allows, its `value`, and a `bound` on any other's."""

    def __init__(
        self,
        budget: Budget,
        refit: Refit,
        driver: Driver,
        report: Callable[["SupportSearch"], None],
    ) -> None:
        self.budget, self.refit, self.driver, self.report = budget, refit, driver, report
        self.size, self.refits = len(budget.costs), 0
        self.best: Trial | None = None
        self.value, self.bound = math.inf, -math.inf
        #: The error in `value`, which `report` may set.
        self.rounding = 0.0
        #: Whether it is time to settle for the best that the search has.
        self.has_done_enough: Callable[[], bool] = lambda: False
        self._seen: dict[bytes, Trial] = {}

    def value_of(self, trial: Trial) -> float:
        allowed = self.budget.allows(trial.active)
        return trial.loss + float(self.budget.costs @ trial.active) if allowed else math.inf

    def offer(self, trial: Trial) -> None:
        if (value := self.value_of(trial)) < self.value:
            self.best, self.value = trial, value
            self.report(self)

    def fit(self, allowed: Array, near: Trial | None = None) -> Trial:
        key = np.packbits(allowed).tobytes()
        if key not in self._seen:
            is_over = self.best is not None and self.has_done_enough()
            if is_over or (self.refits and self.driver.limit_reached()):
                raise Stopped
            if len(self._seen) * self.size > 1e6:
                self._seen.clear()
            self.refits += 1
            self._seen[key] = self.refit(allowed, near)
            self.offer(self._seen[key])
        return self._seen[key]

    def strongest(self, scores: Array, kept: Array | None = None, most: float = math.inf) -> Array:
        """To `kept`, add up to `most` items of positive score, best first, while there is room."""
        chosen = np.zeros(self.size, bool) if kept is None else kept.copy()
        left = self.budget.capacity - self.budget.usage @ chosen
        for item in np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > 0)]:
            usage = self.budget.usage[:, item]
            if most > 0 and not chosen[item] and (usage <= left).all():
                chosen[item], left, most = True, left - usage, most - 1
        return chosen

    def thinned(self, trial: Trial) -> Trial:
        """Drop the weakest items, a few at a time, until the budget allows the rest."""
        while trial.loss < math.inf and not self.budget.allows(trial.active):
            surplus = (
                trial.active & ~self.strongest(trial.sizes + trial.active * 5e-324)
            ).nonzero()[0]
            weakest = surplus[np.argsort(trial.sizes[surplus])]
            members = self._ranked(trial)[:_WINDOW]
            for dropped in weakest[: (len(weakest) + 2) // 3], *members[:, None]:
                smaller = self.fit(_changed(trial.active, dropped), trial)
                if smaller.loss < math.inf and smaller.active.sum() < trial.active.sum():
                    trial = smaller
                    break
            else:
                break
        return trial

    def descend(self, trial: Trial) -> None:
        """Take the first move that helps, until none does."""
        last = self.refits + _MOST_REFITS
        while trial.loss < math.inf and self.refits < last:
            value = self.value_of(trial)
            goal = value - 1e-9 * abs(value) if abs(value) < math.inf else value
            trials = (self.fit(allowed, trial) for allowed in self._moves(trial))
            if (better := next((t for t in trials if self.value_of(t) < goal), None)) is None:
                return
            trial = better

    def _ranked(self, trial: Trial) -> Array:
        """The active items, weakest first."""
        members = trial.active.nonzero()[0]
        return members[np.argsort(trial.sizes[members], kind="stable")]

    def _moves(self, trial: Trial) -> Iterator[Array]:
        budget, active, members = self.budget, trial.active, self._ranked(trial)
        outsiders = (~active).nonzero()[0]
        outsiders = outsiders[np.argsort(-trial.promise[outsiders], kind="stable")]
        window = self.size if self.size <= 3 * _WINDOW else _WINDOW
        batch = len(members) // 3
        if batch > 1:
            yield self.strongest(trial.promise * ~active, active, batch)
        for item in outsiders[budget.room_for(active)[outsiders]][:window]:
            yield _changed(active, [item])
        paying = members[budget.costs[members] > 0]
        while batch > 1 and len(paying):
            yield _changed(active, paying[:batch])
            batch //= 2
        for item in paying[: 4 * window]:
            yield _changed(active, [item])
        # Let several in at once, and see which of them all the refit finds weakest.
        for extra in {min(len(outsiders), each) for each in (1, 2, _WINDOW, len(members))} - {0}:
            wider = self.fit(_changed(active, outsiders[:extra]), trial)
            yield self.strongest(wider.sizes, most=len(members))
        pairs = np.ndindex(min(window, len(members)), min(window, len(outsiders)))
        for leaving, entering in sorted(pairs, key=sum):
            if budget.allows(swapped := _changed(active, [members[leaving], outsiders[entering]])):
                yield swapped

    def try_all(self) -> None:
        """Where refits prove nothing: every support, but those that a larger free one contains."""
        for size in range(self.budget.most_items() + 1):
            for items in combinations(range(self.size), size):
                allowed = _changed(np.zeros(self.size, bool), list(items))
                grows = self.budget.room_for(allowed) & (self.budget.costs == 0)
                if self.budget.allows(allowed) and not grows.any():
                    self.fit(allowed)

    def branch_and_bound(
        self, most_refits: float, share: float, foresee: Foresight | None = None
    ) -> None:
        """A node's bound is the refit without its dropped items, plus its chosen ones' cost."""
        last, none, ticket = self.refits + most_refits, np.zeros(self.size, bool), count(1)
        nodes: list[tuple[float, int, Array, Array]] = [(self.bound, 0, none, ~none)]
        closed = math.inf
        while nodes and self.refits < last and self.value > -math.inf:
            self.bound = min(closed, nodes[0][0])
            bound, _, chosen, allowed = heapq.heappop(nodes)
            reached, branches = self._dive(bound, chosen, allowed, share, foresee)
            closed = min(closed, reached)
            for bound, chosen, allowed in branches:
                if self._is_beaten(bound, share):
                    closed = min(closed, bound)
                    continue
                heapq.heappush(nodes, (bound, -(number := next(ticket)), chosen, allowed))
                if not number % 64:
                    self.report(self)
        self.bound = min(closed, nodes[0][0]) if nodes else closed

    def _dive(
        self, bound: float, chosen: Array, allowed: Array, share: float, foresee: Foresight | None
    ) -> tuple[float, list[tuple[float, Array, Array]]]:
        """Choose the strongest item again and again: a bound there, and the branches without it."""
        budget, near, closed = self.budget, None, math.inf
        branches: list[tuple[float, Array, Array]] = []
        while not self._is_beaten(bound, share):
            undecided = allowed & budget.room_for(chosen)
            allowed, spent = chosen | undecided, float(budget.costs @ chosen)
            if (
                near := self._refit_unless_beaten(allowed, near, spent, share, foresee)
            ).answer is None:
                return min(closed, max(bound, near.bound + spent)), branches
            bound = max(bound, near.bound + spent)
            if self._is_beaten(bound, share) or not undecided.any():
                break
            if cheapest := budget.costs[undecided].min():  # Nothing is added, or something is paid.
                alone = self._refit_unless_beaten(chosen, near, spent, share, foresee)
                closed = min(closed, max(bound, alone.bound + spent))
                bound = max(bound, near.bound + spent + cheapest)
            without = foresee(near, allowed)[1] if foresee else np.full(self.size, near.bound)
            ranked = undecided.nonzero()[0]
            ranked = ranked[np.lexsort((-near.sizes[ranked], -without[ranked]))]
            left = budget.capacity - budget.usage @ chosen
            # Once the strongest items overfill the budget, one of them has to go.
            overfull = (budget.usage[:, ranked].cumsum(axis=1) > left[:, None]).any(axis=0)
            if overfull.any():
                bound = max(bound, without[ranked[overfull.argmax()]] + spent + cheapest)
            dropped = max(bound, without[ranked[0]] + spent + cheapest)
            branches.append((dropped, chosen, _changed(allowed, ranked[:1])))
            chosen = _changed(chosen, ranked[:1])
        return min(closed, bound), branches

    def _refit_unless_beaten(
        self,
        allowed: Array,
        near: Trial | None,
        spent: float,
        share: float,
        foresee: Foresight | None,
    ) -> Trial:
        """Without a refit, the trial has only a bound, and no answer."""
        if near and foresee and (near.active & ~allowed).any():
            bound = foresee(near, allowed)[0]
            if self._is_beaten(bound + spent, share):
                return near._replace(loss=math.inf, bound=bound, answer=None)
        return self.fit(allowed, near)

    def _is_beaten(self, bound: float, share: float) -> bool:
        return bound == math.inf or bound >= self.value - share * abs(self.value) - self.rounding


def _changed(marked: Array, items: Any) -> Array:
    changed = marked.copy()
    changed[items] = ~marked[items]
    return changed
