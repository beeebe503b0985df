"""Over-relaxed primal-dual steps, whose lengths follow the iterates."""

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.forms.split.form import Split
from talweg.forms.split.terms import Rows, Term, packed
from talweg.forms.split.variation import WORK_PER_POINT, Variation
from talweg.linear.maps import Selection
from talweg.linear.threads import over_blocks
from talweg.solvers.driver import Driver

_RELAXATION = 1.9
#: Steps are adapted each time that their count has grown by this factor, so ever more rarely.
_EPOCH, _SHORTEST_EPOCH = 1.3, 5
#: After this many steps the iterates may be circling, and every so many of them are averaged.
_EARLY, _SAMPLED = 300, 5
#: Until then, duals are favoured by this factor over steps that move them and x equally far.
_EARLY_BIAS = 1.4
#: No term's stiffness falls below this share of the largest.
_LEAST_SHARE = 1e-3
#: Nor does any start at more than this multiple of the least.
_MOST_CONTRAST = 300
_NO_DIFFERENCES = np.zeros((0, 0)), (np.zeros(0, int), np.zeros(0), np.zeros((0, 0), np.uint8))


def _first_point(form: Split) -> Array:
    """The data where coordinates have some, or else a back-projection of a term's."""
    fixed = np.broadcast_to(form.lower == form.upper, form.size)
    x, known = np.where(fixed, form.lower, form.cost.centre), fixed | form.has_cost
    if x[known].any():
        x[~known] = x[known].mean()
        return x
    for term in form.terms:
        if np.any(term.centre):
            data = np.broadcast_to(term.centre, term.linear.shape[0])
            used = 1.0 if term.is_constraint else term.room(data, 0.0)
            back = term.linear.adjoint(used * data)
            if length := np.linalg.norm(used * term.linear.apply(back)):
                return back * (np.linalg.norm(back) / length) ** 2
    return x


def _guessed_stiffness(term: Term, norm: float, distance: float) -> float:
    """Its duals over the distance that x may have to go, or else a share of its curvature."""
    stiffness = norm * term.typical_dual() / distance
    if isinstance(term, Rows) and np.any(term.cost.give):
        return min(stiffness, 0.1 * norm**2 / float(np.mean(term.cost.give)))
    return stiffness


class Iteration:
    """The method of Chambolle and Pock, with one step length for x and one for each term.

    A term's stiffness is its step times its squared norm, and the step for x is one over their sum.
    """

    def __init__(self, form: Split, start: Array | None) -> None:
        #: The steps so far, and the time that they took.
        self.count, self.seconds, self.form = 0, 0.0, form
        self.x = np.clip(_first_point(form), form.lower, form.upper)
        self.duals = [np.zeros(term.linear.shape[0]) for term in form.terms]
        self.norms = np.array([term.norm for term in form.terms])
        self.stiffness = self._first_stiffness()
        if start is not None:
            self.x = np.clip(start, form.lower, form.upper)
        self.ahead, self._no_pull = np.empty(form.size), packed(0.0)
        #: The term whose adjoint is compiled into the step on x.
        self.variation = next((term for term in form.terms if isinstance(term, Variation)), None)
        self._marked = [np.empty_like(part) for part in self._state()]
        self._mark()

    def _first_stiffness(self) -> Array:
        form = self.form
        spread, size = np.linalg.norm(self.x - self.x.mean()), np.linalg.norm(self.x)
        distance = 0.2 * float(spread if spread > 1e-12 * size else size or 1.0)
        own = _guessed_stiffness(Rows(Selection(form.size), form.cost), 1.0, distance)
        guesses = np.array([own, *(_guessed_stiffness(t, t.norm, distance) for t in form.terms)])
        known = np.isfinite(guesses) & (guesses > 0)
        if not known.any():
            return np.ones(len(form.terms))
        # However heavy a penalty is, its duals only have to answer the other terms'.
        guesses = np.minimum(guesses, _MOST_CONTRAST * guesses[known].min())
        return np.where(known, guesses, guesses[known].mean())[1:]

    def _state(self) -> list[Array]:
        return [self.x, *self.duals]

    def _mark(self) -> None:
        """Begin an epoch."""
        self._epoch_began = self.count
        for kept, part in zip(self._marked, self._state(), strict=True):
            kept[:] = part
        self._sums: list[Array] = []
        self._samples = 0

    def run(self, steps: int, driver: Driver) -> None:
        """The last step is not relaxed, which leaves x and the duals within their domains."""
        started = driver.elapsed()
        for left in range(steps, 0, -1):
            if self.count >= max(_EPOCH * self._epoch_began, self._epoch_began + _SHORTEST_EPOCH):
                self._end_epoch()
            is_last = left == 1 or driver.out_of_time()
            self._step(1.0 if is_last else _RELAXATION)
            self.count += 1
            if self.count > _EARLY and not self.count % _SAMPLED:
                self._sums = self._sums or [np.zeros_like(part) for part in self._state()]
                for total, part in zip(self._sums, self._state(), strict=True):
                    total += part
                self._samples += 1
            if is_last:
                break
        self.seconds += driver.elapsed() - started

    def _step(self, relaxation: float) -> None:
        self.descend(self.duals, 0.99 / self.stiffness.sum(), relaxation, 1.0)
        self.ascend(self.duals, self.stiffness, relaxation)

    def descend(self, duals: list[Array], step: float, relaxation: float, momentum: float) -> None:
        """Move x by `relaxation` times a proximal step, and `ahead` by 1 + `momentum` times it."""
        from talweg.kernels.splitting import descend

        form, pull, differences = self.form, self._no_pull, _NO_DIFFERENCES
        for term, own in zip(form.terms, duals, strict=True):
            if term is self.variation:
                differences = term.by_direction(own), term.stencil
            elif pull is self._no_pull:
                pull = packed(term.linear.adjoint(own))
            else:
                pull = pull + term.linear.adjoint(own)
        given = self.x, self.ahead, pull, *differences, form.pixels, step, relaxation, momentum
        work = WORK_PER_POINT * form.size
        over_blocks(lambda share: descend(*given, share.start, share.stop), form.size, work)

    def ascend(self, duals: list[Array], stiffness: Array, relaxation: float) -> None:
        for term, own, step in zip(self.form.terms, duals, stiffness / self.norms**2, strict=True):
            term.ascend(own, self.ahead, step, relaxation)

    def _distances(self, other: list[Array]) -> Array:
        return np.array([np.linalg.norm(a - b) for a, b in zip(self._state(), other, strict=True)])

    def _unrest(self, state: list[Array]) -> float:
        """The squared length of a step from `state`, in the method's own metric."""
        self.x, *self.duals = (part.copy() for part in state)
        self._step(1.0)
        weights = np.r_[self.stiffness.sum(), self.norms**2 / self.stiffness]
        return float(weights @ self._distances(state) ** 2)

    def _end_epoch(self) -> None:
        """Restart from the epoch's average, if that is nearer to rest.

        Then move each stiffness towards the ratio of how far its duals and x have gone.
        """
        if self._samples:
            for total in self._sums:
                total /= self._samples
            self.x, *self.duals = min(self._state(), self._sums, key=self._unrest)
        distances = self._distances(self._marked)
        moved, changes = distances[0], distances[1:]
        if moved > 16 * EPSILON * np.linalg.norm(self.x) and changes.any():
            wanted = self.norms * changes / moved * (_EARLY_BIAS if self.count < _EARLY else 1.0)
            self.stiffness *= np.clip(wanted / self.stiffness, 1e-2, 1e2) ** 0.5
            self.stiffness = np.maximum(self.stiffness, _LEAST_SHARE * self.stiffness.max())
        self._mark()
