"""What the global searches share: where to look, how to sample it, and which answer is better."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.forms.optimality import violation
from talweg.forms.smooth import LocalAnswer, Smooth
from talweg.results.certificate import Status
from talweg.solvers.driver import Driver

#: Descends from a point of a form.
LocalSolver = Callable[[Smooth, Array, Driver], LocalAnswer]

VERIFIED = Status.LOCAL, Status.STATIONARY
NOTHING = LocalAnswer(Status.FAILED, None, None, violation=np.inf)
NOWHERE_DEFINED = (
    "The model is NaN or infinite at every point tried. "
    "Give a start at which it is defined, or bounds around its domain."
)
#: Under a time limit, the clock is read after about this many seconds of evaluations.
_GLANCE_SECONDS = 0.05
#: Probes of an unbounded coordinate grow by this factor, this many times each way from its size.
_RUNG, _RUNGS = 4.0, 24
_MOST_PROBED = 200
#: The most numbers in one array of points.
BLOCK_ENTRIES = 2**20


def check_count(value: Any, name: str, other: str = "") -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise ModelError(f"`{name}` has to be a whole number, at least 1{other}, not {value!r}.")


class Sampler:
    """Evaluates many points of a form, counting them and keeping to the time limit."""

    def __init__(self, form: Smooth, driver: Driver) -> None:
        self.form, self.driver = form, driver
        self.evaluations = 0
        self._batch = 1

    def values(self, points: Array) -> Array:
        """One row for each point. Those that there was no time for are NaN."""
        rows, driver = self.form.rows, self.driver
        if driver.time_limit is None:
            self.evaluations += len(points)
            return rows.values(points)
        values, done = np.full((len(points), rows.shape[0]), np.nan), 0
        while done < len(points) and not (self.evaluations and driver.out_of_time()):
            batch, began = points[done : done + self._batch], time.perf_counter()
            values[done : done + len(batch)] = rows.values(batch)
            done += len(batch)
            self.evaluations += len(batch)
            if len(batch) == self._batch and time.perf_counter() - began < _GLANCE_SECONDS:
                self._batch *= 2
        return values


class Region(NamedTuple):
    """A finite box to sample: the bounds, or where there are none, the start's surroundings."""

    lower: Array
    upper: Array

    @staticmethod
    def around(start: Array, sampler: Sampler) -> "Region":
        form = sampler.form
        is_open = _is_open(form)
        radius = np.where(is_open, 2 * abs(start), 0.0)
        # Each probe evaluates a whole point, so a large problem has only some coordinates probed.
        most = max(min(BLOCK_ENTRIES // (2 * form.size), _MOST_PROBED), 1)
        if len(probed := np.flatnonzero(is_open)):
            probed = probed[:: math.ceil(len(probed) / most)]
            radius[probed] = np.maximum(radius[probed], 2 * _reach(start, probed, sampler))
        # Where nothing hints at a coordinate's size, it is taken to be like the others.
        known = radius[radius > 0]
        radius[radius == 0] = np.median(known) if len(known) else 1.0
        return Region(
            np.where(is_open, np.maximum(form.lower, start - radius), form.lower),
            np.where(is_open, np.minimum(form.upper, start + radius), form.upper),
        )

    @property
    def width(self) -> Array:
        return self.upper - self.lower

    def widened(self, form: Smooth) -> "Region":
        """Several times as wide where there are no bounds, since its size there is a guess."""
        margin = np.where(_is_open(form), 3 * self.width, 0.0)
        return Region(
            np.maximum(self.lower - margin, form.lower), np.minimum(self.upper + margin, form.upper)
        )

    def sizes(self, point: Array) -> Array:
        """What a small change of each coordinate is small against, even in a far too wide box."""
        width = self.width
        shares = np.divide(abs(point), width, out=np.ones(len(point)), where=width > 0)
        # A coordinate that happens to lie near zero is not therefore finer than the others.
        return width * np.clip(shares, max(np.median(shares), 1e-4), None).clip(max=1)

    def is_same_point(self, one: LocalAnswer, other: LocalAnswer) -> bool:
        if one.x is None or other.x is None:
            return False
        here, there = one.x[: len(self.lower)], other.x[: len(self.lower)]
        return bool((abs(here - there) <= 1e-4 * self.sizes(here)).all())

    def sample(self, count: int, random: np.random.Generator) -> Array:
        """A Latin hypercube: each coordinate has one point in each of `count` equal slices."""
        slices = random.permuted(np.tile(np.arange(count), (len(self.lower), 1)), axis=1).T
        shares = (slices + random.random(slices.shape)) / count
        return np.minimum(self.lower + shares * self.width, self.upper, order="C")


def _is_open(form: Smooth) -> Array:
    """Which coordinates lack a bound. By a widespread convention, 1e20 stands for infinity."""
    return np.isinf(form.upper - form.lower) | (form.lower == -1e20) | (form.upper == 1e20)


def _reach(start: Array, coordinates: Array, sampler: Sampler) -> Array:
    """How far each coordinate has to move to matter, in its own unit; zero if it never does.

    A probe lengthens until every row that it moves has changed by its own size, or levelled off.
    """
    form = sampler.form
    origin = sampler.values(start[None])[0]
    if not np.isfinite(origin).all():
        return np.zeros(len(coordinates))
    # A row whose terms cancel at the start is as large as they are; at zero it has no size.
    sizes = np.fmax(abs(origin), form.rows.at(start).magnitudes())
    moved, signs = np.tile(coordinates, 2), np.repeat([-1.0, 1.0], len(coordinates))
    lengths = np.where(start[moved] == 0, _RUNG**-_RUNGS, abs(start[moved]))
    reach, largest = np.zeros(len(moved)), np.zeros((len(moved), len(origin)))
    stalls, going = np.zeros(len(moved), int), np.arange(len(moved))
    has_size = (0 < sizes) & (sizes < np.inf)
    for _ in range(2 * _RUNGS if has_size.any() else 0):
        places = moved[going]
        targets = start[places] + signs[going] * lengths[going]
        inside = (form.lower[places] <= targets) & (targets <= form.upper[places])
        if not len(going := going[inside]):
            break
        points = np.tile(start, (len(going), 1))
        points[np.arange(len(going)), places[inside]] = targets[inside]
        changes = abs(sampler.values(points) - origin) / np.where(has_size, sizes, np.inf)
        is_open = largest[going] < 1
        grew = (is_open & (changes > 1.5 * largest[going]) & (changes > 1e-9)).any(axis=1)
        is_defined = np.isfinite(changes).all(axis=1)
        reach[going] = np.where(grew & is_defined, lengths[going], reach[going])
        stalls[going] = np.where(grew | (reach[going] == 0), 0, stalls[going] + 1)
        largest[going] = np.fmax(largest[going], changes)
        settled = (largest[going] >= 1) | (largest[going] == 0)
        finished = (reach[going] > 0) & settled.all(axis=1)
        going = going[is_defined & ~finished & (stalls[going] < 2)]
        lengths *= _RUNG
    return reach.reshape(2, -1).max(axis=0)


class InnerDriver(Driver):
    """For a local solve within a search: it shares only the clock and the random numbers.

    Its time is also up once it has called a black box `most_calls` times.
    """

    def __init__(
        self, outer: Driver, form: Smooth, max_iter: int | None = None, most_calls: float = math.inf
    ) -> None:
        super().__init__(outer.tol, outer.time_limit, max_iter, progress=False)
        self.started, self.random = outer.started, outer.random
        self._rows, self._last_call = form.rows, form.rows.calls() + most_calls

    @staticmethod
    def on_trial(outer: Driver, form: Smooth) -> "InnerDriver":
        """Enough for most descents, but not for one that creeps along an endless valley."""
        return InnerDriver(outer, form, 200 + 5 * form.size, 300 * (form.size + 5))

    def out_of_time(self) -> bool:
        return self._rows.calls() > self._last_call or super().out_of_time()

    def limit_reached(self) -> str:
        is_spent = self._rows.calls() > self._last_call
        return "its share of the evaluations" if is_spent else super().limit_reached()


def checked(form: Smooth, point: Array, tol: float) -> LocalAnswer:
    """A point as it stands: `best_found` if it is feasible, and otherwise `failed`."""
    evaluation = form.rows.at(point)
    if not np.isfinite(evaluation.value).all():
        return NOTHING
    missed = violation(form, evaluation)
    status = Status.BEST_FOUND if missed <= tol else Status.FAILED
    return LocalAnswer(status, point, float(evaluation.value[0]), violation=missed)


def is_same_level(one: LocalAnswer, other: LocalAnswer, typical: float) -> bool:
    """Whether two answers are equally low. `typical` is the objective's size away from minima."""
    if one.objective is None or other.objective is None:
        return False
    rounding = 1e-15 * typical if np.isfinite(typical) else 0.0
    return bool(abs(one.objective - other.objective) <= 1e-9 * abs(one.objective) + rounding)
