"""The working-set engine: a smooth loss with an elastic net and bounds, alone or along a path.

Each iteration solves on a few features, for the next few penalties, and then checks all the
features for all those penalties in one matrix product. Features that fail the check join the set.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from talweg.arrays import EPSILON, Array, spread
from talweg.forms import recession
from talweg.forms.composite import AS_WRITTEN, Composite, Point, Restriction
from talweg.forms.duality import Balance, Survey
from talweg.functions.penalty import Strength
from talweg.interrupts import Overdue
from talweg.solvers import continuation, dense_squares, head_start
from talweg.solvers.driver import Driver
from talweg.solvers.models.choice import GRAM_SIZE
from talweg.solvers.models.columns import ColumnModel
from talweg.solvers.proximal_newton import Known, ProximalNewton

#: Progress, as a share of the objective, under which only rounding is left.
_FINEST = 1e-30
#: Designs with fewer entries are solved to `_EXACT`, whatever the tolerance: it costs little.
_SMALL, _EXACT = 2e4, 1e-21
#: So are those whose Hessian takes fewer multiplications than this: it costs one more step.
_NARROW_SUM = 1e7
#: Multiplications that take as long as Python needs for an iteration.
_OVERHEAD = 2e6
#: While many features are still joining, a solve only cuts its first sweep's progress by this.
_ROUGH = 1e-3
#: Features under this share of the pressure that would move them do not join early.
_NEAR = 0.7
#: Iterations without any gain after which the engine gives up.
_PATIENCE = 3


def solve(
    form: Composite, strengths: Strength, start: Array | None, driver: Driver
) -> Iterator[Point]:
    """A point for each row of `strengths`, which should run from strong to weak.

    The driver's history is that of the point just yielded.
    """
    if start is None and strengths is AS_WRITTEN and not _is_narrow(form):
        start = head_start.likely_support(form)
    return WorkingSet(form, start, driver).solve(strengths)


def _is_narrow(form: Composite) -> bool:
    """Whether carrying every feature costs less than one more iteration would."""
    design = form.design
    if design.is_sparse or form.penalty.grouped:
        return False
    models = 1 if form.loss.is_quadratic else 5
    return models * (design.count + 2 * design.width) * design.width**2 < _OVERHEAD


class WorkingSet:
    """The engine for one form. Each `solve` goes on from the set and the point of the last."""

    def __init__(self, form: Composite, start: Array | None, driver: Driver) -> None:
        self.form, self.driver = form, driver
        design, penalty = form.design, form.penalty
        self.newton = ProximalNewton(form, driver)
        self.pass_size = design.stored_size()
        is_narrow_sum = design.count * design.width**2 < _NARROW_SUM and not form.loss.is_quadratic
        self.exact = self.pass_size < _SMALL or is_narrow_sum
        self.tried_gram = self.exact or not form.loss.is_quadratic

        # Features that zero cannot hold, for want of a kink or a bound there, never leave.
        self.permanent = penalty.kinks[: design.features] == 0
        self.thresholds = penalty.kinks[: design.features] + 1e-100
        x = np.zeros(design.width) if start is None else start
        if penalty.bounded:
            x = np.clip(x, penalty.lower, penalty.upper)
            self.permanent &= ((penalty.lower != 0) & (penalty.upper != 0))[: design.features]
            self.permanent |= ((penalty.lower > 0) | (penalty.upper < 0))[: design.features]
        if form.equalities is not None:
            self.permanent |= form.equalities.is_slack[: design.features]
        self.is_narrow = _is_narrow(form)
        if self.is_narrow:
            self.permanent[:] = True
        features = penalty.whole_groups((self.permanent | (x[: design.features] != 0)).nonzero()[0])
        is_whole = len(features) == design.features and not penalty.grouped
        self.part = form.whole() if is_whole else form.restrict(features)
        self.x = x[self.part.coordinates]
        if start is None and design.intercept and not form.loss.is_quadratic:
            self.x = self._cold_start()
        self.has_unpenalised = bool(np.count_nonzero(penalty.unpenalised[: design.features]))
        self.receding = None
        if np.count_nonzero(form.loss.function.recedes) and penalty.unconfined.any():
            self.receding = form.loss.receding_rows(design.count)

        # As many features may join at once as cost about one pass over the data.
        if design.is_sparse:
            self.intake, self.spare, self.widest = 50 + int(7 * design.features**0.5), 50, 8
        else:
            overhead = 2e5 / design.count  # Python's, in columns.
            self.intake = int((6 if penalty.grouped else 2) * (design.features + overhead) ** 0.5)
            self.spare = int(overhead**0.5 / (1 if form.loss.is_quadratic else 2))
            room = max(design.stored_size() / 64, 2**18) / (design.count + design.width)
            self.widest = int(min(max(room, 1), 50))

    def solve(self, strengths: Strength) -> Iterator[Point]:
        self.strengths, self.total, self.done = strengths, len(strengths.l1), 0
        self.lookahead = min(self.widest, 16)
        self._forget_stalls()
        #: The progress at which a restricted solve stops, as a share of the objective.
        self.accuracy = _EXACT if self.exact else min(self.driver.tol, 1e-3) ** 2 / 100
        if not (self.exact or np.count_nonzero(self.form.penalty.kinks)):
            self.accuracy = self.driver.tol * 1e-4  # Without kinks, the gap is of second order too.
        if point := self._from_gram():
            yield point
            return
        if not self.exact:
            with suppress(Overdue):
                yield from self._head_start()
        if self.done == self.total:
            return
        first = self.strengths.part(slice(self.done, self.done + 1))
        survey = Survey(self.form, self.part, self.x[None], first)
        if not survey.is_finite:  # Perhaps only the user's start overflows.
            self.x = self._cold_start()
            survey = Survey(self.form, self.part, self.x[None], first)
        if not survey.is_finite:
            left = self.total - self.done
            yield from [Point(self.part.coordinates, self.x, np.nan, -np.inf, np.inf)] * left
            return
        index, rough, overdue = 0, bool(self.total == 1), False
        while self.done < self.total:
            if point := self._from_gram(survey):
                yield point
                return
            strengths = self.strengths.part(slice(self.done, self.done + self.lookahead))
            try:
                if not overdue:
                    x, multipliers, rough = self._advance(survey, index, strengths, rough)
            except Overdue:  # The model is half made, so the point is certified as it stands.
                if self.form.equalities is not None:
                    raise
                overdue = True
            if overdue:
                x, multipliers = np.tile(self.x, (len(strengths.l1), 1)), None
            survey = Survey(
                self.form, self.part, x, strengths, self._balance(rough), None, multipliers
            )
            if rough and len(survey.violators) and not self._last_iteration():
                self.driver.record(float(survey.objective[0]))
                self.x = x[0]
                continue
            points = self._judge(survey, rough)
            for point in points:
                self.driver.record(point.objective, point.gap)
                yield point
                self.done += 1
            index, rough = min(len(points), len(x) - 1), False
            self.x = x[index]
            wanted = self.lookahead * 3 // 2 + 1 if len(points) == len(x) else len(points) + 1
            self.lookahead = min(max(wanted, self.lookahead * 2 // 3), self.widest)

    def _advance(
        self, survey: Survey, index: int, strengths: Strength, rough: bool
    ) -> tuple[Array, Array | None, bool]:
        """Revise the set and solve on it: points, multipliers, and whether they are rough."""
        joined = self._revise(survey, index, float(strengths.l1[-1, 0]))
        rough = rough and joined > int(np.count_nonzero(self.x)) / (
            4 if self.form.penalty.grouped else 8
        )
        rough = rough and not self.newton.is_cheap(self.pass_size)
        size = abs(survey.loss_value[index]) + abs(survey.penalty_value[index])
        known = self._known(survey, index)
        survey.part = self.part  # It is done with, and would keep the last set's columns in memory.
        solved = self.newton.solve(self.x, known, strengths, self.accuracy * size, _ROUGH * rough)
        return *solved, rough

    def _from_gram(self, survey: Survey | None = None) -> Point | None:
        """On tall data, once many features are in use, it is quicker to take them all."""
        form, strengths = self.form, self.strengths
        if self.tried_gram or strengths is not AS_WRITTEN or self._last_iteration():
            return None
        support = int(np.count_nonzero(self.x))
        if survey is not None and support > max(0.9 * len(self.x), 1):  # Most violators will stay.
            support += len(survey.violators) // 3
        if not dense_squares.pays(form.design, support):
            return None
        self.tried_gram = True
        return dense_squares.solve(form, self.driver)

    def _head_start(self) -> Iterator[Point]:
        """The leading answers that a quicker method finds. The engine goes on from its last try."""
        form, driver = self.form, self.driver
        if small := self._condensed:
            inner = driver.inner(driver.tol / 2)
            for near in solve(small, self.strengths, None, inner):
                inner.next_problem()
                if not (point := self._try(near.values, form.restrict(near.coordinates))):
                    return
                yield point
                self.done += 1
        elif self.part.design is form.design and (
            improve := head_start.descent_for(form, self.total, driver)
        ):
            if self.strengths is AS_WRITTEN:
                for x, slopes in islice(head_start.by_duals(form, driver), _PATIENCE):
                    if point := self._try(x, self.part, slopes[None]):
                        yield point
                        self.done += 1
                        return
            factors, earlier = self.strengths.l2[:, 0], self.x
            for factor, share in zip(factors, continuation.shares(factors), strict=True):
                x, earlier = self.x + share * (self.x - earlier), self.x
                for tol in driver.tol, driver.tol / 100:
                    found = improve(x, factor, tol)
                    if found is None or (point := self._try(x := found, self.part)):
                        break
                if found is None or not point:
                    return
                yield point
                self.done += 1

    @cached_property
    def _condensed(self) -> Composite | None:
        return None if self.form.equalities else head_start.condensed(self.form)

    def _try(self, x: Array, part: Restriction, slopes: Array | None = None) -> Point | None:
        """Move to a point that another method proposes, and return it if it is the next answer."""
        strength = self.strengths.part(slice(self.done, self.done + 1))
        balance = self._balance(rough=False)
        survey = Survey(self.form, part, x[None], strength, balance, slopes=slopes)
        if not survey.is_finite:
            return None
        self.x, self.part, self.newton.model = x, part, None
        for point in self._judge(survey, rough=False, is_trial=True):
            self.driver.record(point.objective, point.gap)
            return point
        return None

    def _cold_start(self) -> Array:
        """The point nearest zero, with the intercept that centres the loss's argument."""
        penalty, loss, design = self.part.penalty, self.form.loss, self.part.design
        x = np.clip(np.zeros(design.width), penalty.lower, penalty.upper)
        if design.intercept and not loss.is_quadratic:
            scale = spread(loss.scale, design.count)
            x[-1] = -(scale @ loss.argument(design.apply(x))) / (scale @ scale or 1.0)
        return x

    def _known(self, survey: Survey, index: int) -> Known:
        """For a quadratic loss, the survey's gradient is exact once the intercept has moved too."""
        plain = survey.balance == Balance.INTERCEPT and survey.multipliers is None
        if not (self.form.loss.is_quadratic and plain):
            return survey.u[index], None
        if self.form.design.intercept:
            self.x = self.x.copy()
            self.x[-1] += survey.intercept_step[index]
        return survey.u[index], survey.gradient[index].take(self.part.coordinates)

    def _forget_stalls(self) -> None:
        #: Iterations that gained nothing, and those that gained nothing in the gap.
        self.stalls, self.unproved = 0, 0.0
        self.best = (np.inf, np.inf)

    def _last_iteration(self) -> bool:
        driver = self.driver
        return driver.out_of_time() or len(driver.history) + 1 >= (driver.max_iter or np.inf)

    def _balance(self, rough: bool) -> Balance:
        if self.stalls > 1:
            return Balance.MOVING
        # Newton's method balances a quadratic loss to rounding by itself, in one more iteration.
        needed = self.stalls or not self.form.loss.is_quadratic or self._last_iteration()
        needed = needed or (self.is_narrow and self.total == 1)
        if self.has_unpenalised and needed and (not rough or self._last_iteration()):
            return Balance.UNPENALISED
        return Balance.INTERCEPT

    def _revise(self, survey: Survey, index: int, weakest: float) -> int:
        """Let the features under most pressure join, and idle ones leave. Returns how many had to.

        `weakest` is the smallest L1 factor that the next solve will reach.
        """
        form, features = self.form, self.part.features
        if self.is_narrow and len(self.part.design.blocks) == 1:  # None can join or leave.
            self.newton.reconsider()
            if self.newton.model is None:
                self.newton.move_to(self.part, features, rough=False)
            return 0
        count, factors = form.design.features, survey.strength.l1[:, 0]
        pressure = survey.pressure
        if weakest < factors[-1]:
            # Gradients are piecewise linear along a path: see where they are heading.
            ahead, earlier = survey.gradient[-1:], len(factors) // 3
            if factors[earlier] > factors[-1]:
                share = (factors[-1] - weakest) / (factors[earlier] - factors[-1])
                ahead = ahead + min(share, 3.0) * (ahead - survey.gradient[earlier])
            pressure = np.maximum(pressure, form.penalty.pressure(ahead, Strength(weakest, 1.0)))
        urgency = pressure[:count] / self.thresholds
        inside = urgency[features]
        urgency[features] = 0.0
        infeasible = survey.multipliers is not None and survey.violations[index] > 1e-3
        if infeasible and 0 < urgency.max() <= 1:  # Its multipliers have no size, only a direction.
            urgency *= 2 / urgency.max()
        violators = int(np.count_nonzero(urgency > 1))
        self.newton.reconsider()
        if not violators and self.newton.model is not None and weakest >= factors[-1]:
            return 0

        used = survey.x[index, : len(features)] != 0
        support = int(np.count_nonzero(used))
        # Groups need no Gram matrix, so their set may grow fast while nearly all of it is in use.
        growth = 1.5 if form.penalty.grouped and support > 0.9 * len(features) else 0.5
        margin = support // 10 if self.total == 1 else 0  # A path has `ahead` to look to.
        intake = min(
            violators * 3 // 2 + self.spare + margin,
            max(self.intake, int(growth * support)),
        )
        if form.equalities is not None:  # They need a Gram matrix; past its limit, we stall.
            intake = min(intake, max(GRAM_SIZE - len(features), 0))
        # So few features cost less to carry than a second iteration does to start.
        bar = 0.0 if self.exact and self.total == 1 and count <= self.spare else _NEAR
        joining = (urgency > bar).nonzero()[0]
        if len(joining) > intake:
            order = urgency[joining].argpartition(len(joining) - intake - 1)
            bar = min(urgency[joining[order[-intake - 1]]], 0.95)
            joining = np.sort(joining[order[len(order) - intake :]])

        kept = np.arange(len(features))
        if not (self.stalls or infeasible):
            # Features near the bar stay, so that none leaves and returns for ever.
            stays = (inside > 0.95 * bar) | used | self.permanent[features]
            if form.penalty.grouped:
                stays[self.part.penalty.whole_groups(stays.nonzero()[0])] = True
            if np.count_nonzero(stays) < self.newton.thrift * len(features):
                kept = stays.nonzero()[0]
        joining = form.penalty.whole_groups(joining)
        self.part = form.restrict(np.concatenate((features[kept], joining)))
        self.x = np.concatenate((self.x[kept], np.zeros(len(joining)), self.x[len(features) :]))
        self.newton.move_to(self.part, kept, self.total == 1 and violators > support)
        return violators

    def _judge(self, survey: Survey, rough: bool, is_trial: bool = False) -> list[Point]:
        """The leading points of the batch that are finished. Otherwise, tighten the next solve."""
        driver, tol = self.driver, self.driver.tol
        last = self._last_iteration()
        thorough = self.has_unpenalised or self.stalls > 0 or last
        bounds, gaps = survey.certify(tol, thorough=thorough)
        finished = gaps <= tol
        complete = np.ones(len(gaps), bool)
        if len(survey.violators):
            outside = self.form.penalty.select(survey.violators)
            gradient = survey.gradient[:, survey.violators]
            pull = outside.imbalance(np.zeros(gradient.shape), gradient, survey.strength)
            complete = ~(abs(pull) > 1e-10 * survey.strength.l1 * outside.kinks).any(axis=1)
        if self.exact and not (self.stalls or last):
            finished &= complete & (not rough)
        if self.receding is not None:
            finished &= ~recession.is_drifting(survey, self.receding)
            found = recession.find_direction(survey, 0, self.receding)
            if found is not None and found.direction is not None:
                return self._unattained(survey, found.direction, found.rows)
            finished &= found is None
        count = len(gaps) if finished.all() else int(finished.argmin())
        if is_trial:
            return survey.points(count, bounds, gaps)
        if count:
            self._forget_stalls()
        elif last or self.stalls >= _PATIENCE or self.unproved >= 10 * _PATIENCE:
            # Out of time, the remaining points are reported as they stand.
            count = len(gaps) if driver.out_of_time() else 1
            gaps = np.where(finished | (gaps > tol), gaps, np.inf)
            self._forget_stalls()
        else:
            driver.record(float(survey.objective[0]), float(gaps[0]))
            objective, gap = self.best
            gained = survey.objective[0] < objective - 8 * EPSILON * abs(survey.objective[0])
            if survey.multipliers is not None:  # An infeasible point's objective is no yardstick.
                gained = not complete[0]
            self.stalls = 0 if gaps[0] < gap / 2 else self.stalls + (not gained)
            self.unproved = 0 if gaps[0] < gap / 2 else self.unproved + (1 if complete[0] else 0.1)
            self.best = min(objective, survey.objective[0]), min(gap, gaps[0])
        cut_short = rough or (self.newton.model is not None and self.newton.model.exhausted)
        descends = isinstance(self.newton.model, ColumnModel) and not self.exact
        if count > 1 and descends and gaps[:count].max() < tol / 8:
            self.accuracy = min(8 * self.accuracy, tol**1.7)  # There is room to spare.
        if count < len(gaps) and complete[count] and not cut_short:
            self.accuracy = max(
                self.accuracy * min(max((tol / gaps[count]) ** 2, 1e-6), 1) / 10, _FINEST
            )
            self.newton.shortcuts &= self.accuracy > 1e-8 * tol**2 and self.total == 1
        return survey.points(count, bounds, gaps)

    def _unattained(self, survey: Survey, direction: Array, rows: Array) -> list[Point]:
        """The infimum is the minimum without the separated rows, at any penalty."""
        form, driver = replace(self.form, loss=self.form.loss.without_rows(rows)), self.driver
        strengths = self.strengths.part(slice(self.done, self.done + len(survey.x)))
        inner = driver.inner()
        return [p._replace(direction=direction) for p in solve(form, strengths, None, inner)]
