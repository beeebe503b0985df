"""Proximal Newton steps on a smooth loss over blocks, one pass to a step.

A pass gives the gradient at the new point; the Hessian, unless the last one will do; and the
certificate, unless the point is sure to be passed by.
"""

from dataclasses import dataclass

import numpy as np

from talweg.arrays import Array
from talweg.forms.block_duality import BlockSurvey, Damping, Dual, Evaluation, Falling, Totals
from talweg.forms.blockwise import BlockComposite, SmoothRows
from talweg.forms.composite import Composite, Point
from talweg.forms.duality import FEASIBLE
from talweg.forms.recession import DRIFTING, SATURATED
from talweg.functions.penalty import Strength
from talweg.results.certificate import ROUNDING
from talweg.solvers.blockwise.model import Hessian, Proposal
from talweg.solvers.blockwise.requests import Request, Steps
from talweg.solvers.blockwise.sample import Sample
from talweg.solvers.blockwise.separation import find_direction
from talweg.solvers.driver import Driver

_MOST_STEPS = 150
#: Steps that gain nothing, after which only rounding error is left.
_PATIENCE = 3
#: The coefficients are wanted to these shares of the tolerance: if a pass is cheap, and if not.
_ACCURACIES, _CHEAP_ENTRIES = (1e-3, 1e-2), 1e7
#: Rows for each coefficient that estimate the first Hessian well enough.
_ROWS_FOR_ESTIMATE = 8000
#: A Hessian is kept while the point has moved less than this, relatively, since it was formed.
_STILL = 1e-2
#: A step is taken on the sample's own loss if that rises faster than a quadratic by this share.
_BENT = 0.15
#: The shares of a step that are tried, all in one pass, once the whole step has failed.
_LENGTHS = np.concatenate([[1.0, 0.7, 0.5, 0.35], 0.25 * 0.4 ** np.arange(29), [0.0]])


@dataclass(frozen=True)
class _Search:
    """The loss at each of the `_LENGTHS` along a step."""

    x: Array
    step: Array

    merge = staticmethod(np.add)

    def __call__(self, rows: SmoothRows) -> Array:
        design, loss, _ = rows
        u, change = loss.argument(design.apply(self.x)), loss.scale * design.apply(self.step)
        return np.array([loss.value(u + length * change) for length in _LENGTHS])


class Fit:
    """One fit, in the sample's centred coordinates. Its `result` is always the best so far."""

    def __init__(
        self, form: BlockComposite, sample: Sample, strength: Strength, x: Array, driver: Driver
    ) -> None:
        self.form, self.sample, self.strength, self.driver = form, sample, strength, driver
        self.x, self.point = x, Point(np.arange(len(x)), x, np.nan, -np.inf, np.inf)
        #: The objective and the gap after each step, and how many of those the driver has heard.
        self.history: list[tuple[float, float]] = []
        self.reported = 0
        self.separated: tuple[Falling, ...] = ()
        self.direction: Array | None = None
        self.damping, self.as_factor = Damping(), sample.is_ill_conditioned
        self.hessian: Hessian | None = None
        penalty = form.penalty
        self.may_recede = sample.recedes and bool(
            (penalty.unpenalised & (np.isinf(penalty.lower) | np.isinf(penalty.upper))).any()
        )
        #: Whether rows may be receding; or may already have, too far for a step to show it.
        self.is_drifting = self.is_saturated = False
        #: Whether even the most cautious step has gained nothing.
        self.is_stuck = False

    def steps(self) -> Steps[None]:
        """Minimise; and while rows prove to be separated, minimise again without them."""
        yield from self._begin()
        while np.isfinite(self.point.objective) and (found := (yield from self._minimise())):
            self.direction = found[0] if self.direction is None else self.direction
            self.separated, self.damping = (*self.separated, found[1]), Damping()
            yield from self._restart(self.x)

    def result(self) -> Point:
        """In the form's own coordinates."""
        point = self.point._replace(values=self.sample.centring.moved(self.point.values, -1.0))
        if point.gap <= self.driver.tol and (self.is_drifting or self.is_saturated):
            point = point._replace(gap=np.inf)  # There may be no minimiser.
        if self.direction is None:
            return point
        direction = self.sample.centring.moved(self.direction, -1.0)
        return point._replace(direction=direction / abs(direction).max())

    def _begin(self) -> Steps[None]:
        """From `x`, unless the sample has misled so far that the origin is better."""
        penalty, sample, start = self.form.penalty, self.sample, self.x
        stride = 1 if sample.is_coupled else self.form.count // (_ROWS_FOR_ESTIMATE * len(start))
        yield from self._rough_start(stride) if stride > 1 else self._restart(start)
        origin = sample.origin(penalty, self.driver)
        at_origin = sample.objective(origin, penalty, self.strength)
        if not self._value(start, self.totals.loss) <= at_origin + abs(at_origin):
            # An outlier that the sample lacks can also do this, and then the start is still best.
            x = yield from self._searched(origin, start)
            if self._distance(x, start) > 1e-9:
                yield from self._restart(x)

    def _rough_start(self, stride: int) -> Steps[None]:
        """The curvature changes so much over the first step that an estimate does as well."""
        x, task = self.x, Evaluation(self.x, self.damping, self.as_factor, None)
        proposal = Proposal(x, None, Dual(x, np.zeros(len(x)), x, self.damping))
        totals = yield from self._evaluate(proposal, with_hessian=True, stride=stride)
        thinned, sampled = totals.hessian, task(self.sample.rows).hessian
        assert thinned is not None
        assert sampled is not None
        # Even strides can miss a rare column, which the sample was drawn to include.
        is_sound = np.allclose(thinned.lengths(), sampled.lengths(), rtol=0.2, atol=0.0)
        self._accept(proposal, totals._replace(hessian=thinned if is_sound else sampled), True)

    def _restart(self, x: Array) -> Steps[None]:
        proposal = Proposal(x, None, Dual(x, np.zeros(len(x)), x, self.damping))
        self._accept(proposal, (yield from self._evaluate(proposal, with_hessian=True)))

    def _minimise(self) -> Steps[tuple[Array, Falling] | None]:
        """Returns a direction and the rows that it separates, if it finds them."""
        tol, stalls, drifts, last = self.driver.tol, 0, 0, np.inf
        accuracy = tol * _ACCURACIES[self.form.count * len(self.x) > _CHEAP_ENTRIES]
        for _ in range(_MOST_STEPS):
            if (hessian := self.hessian) is None or self.is_stuck:
                return None
            numbers = self.strength, self.x, self.totals.gradient
            proposal = hessian.propose(self.form, *numbers, self.driver)
            if self._violation(proposal.x) > FEASIBLE or not np.isfinite(proposal.x).all():
                return None
            distance = self._distance(proposal.x, self.x)
            is_unnoticed = self._promised(proposal.x) <= self._noise()
            stalls = stalls + 1 if is_unnoticed and not distance < last / 2 else 0
            is_settled = self.point.gap <= tol and not self.is_drifting
            if is_settled and distance > accuracy and not stalls:
                is_last_step = 2 * distance**2 <= accuracy * last < np.inf
                is_settled = is_last_step and self._glide(proposal.x)
            is_last = is_settled or stalls >= _PATIENCE
            drifts = drifts + 1 if self.is_drifting else 0
            if found := (yield from self._separation(drifts, is_last)):
                return found
            if is_last:
                return None
            can_refactor = not (self.as_factor or self.sample.is_coupled)
            if stalls and hessian.root.inverse is not None and can_refactor:
                # A Gram matrix may have hidden a direction that matters.
                self.as_factor, stalls = True, 0
                yield from self._restart(self.x)
            else:
                yield from self._step(hessian, proposal, is_quick=distance < last / 8)
                last = distance
        return None

    def _separation(self, drifts: int, is_last: bool) -> Steps[tuple[Array, Falling] | None]:
        """Looking costs passes, so as rows go on drifting it is done ever more rarely."""
        if (evidence := self.totals.evidence) is None:
            return None
        is_complete = evidence.highest < 0
        is_due = (drifts >= 4 and not drifts & (drifts - 1)) or (drifts and is_complete)
        if not (is_due or (is_last and (drifts or self.is_saturated))):
            return None
        falling = Falling(self.x, 0.0 if is_complete else SATURATED, self.last_step)
        found = yield from find_direction(self.form, falling, self.sample.peaks, self.separated)
        self.is_saturated = False
        return found

    def _step(self, hessian: Hessian, proposal: Proposal, is_quick: bool) -> Steps[None]:
        # Where curvatures jump, only a fresh Hessian keeps the dual vector in range.
        keeps = is_quick and self.sample.recedes and not any(hessian.damping)
        keeps &= not hessian.is_estimate and self._distance(proposal.x, hessian.at) < _STILL
        share, radius = hessian.damping
        radius = radius and min(0.1 * self._radius(proposal.x), radius / 2)
        self.damping = Damping(share / 100 if share > 1e-7 else 0.0, radius)
        proposal = proposal._replace(x=self._bent(hessian, proposal.x))
        totals = yield from self._evaluate(proposal, not keeps)
        gained = self._value(self.x, self.totals.loss) - self._value(proposal.x, totals.loss)
        enough = gained >= 1e-2 * self._promised(proposal.x) - self._noise()
        if not (enough or self._violation(self.x) > FEASIBLE):
            x = yield from self._searched(self.x, proposal.x)
            self.is_stuck = share == 1 and np.array_equal(x, self.x)
            if self.sample.recedes or self._radius(x) < 1e-3 * self._radius(proposal.x):
                share = min(30 * share + 1e-3, 1.0)
            self.damping, proposal = Damping(share, self._radius(x)), proposal._replace(x=x)
            totals = yield from self._evaluate(proposal, with_hessian=True)
        self._accept(proposal, totals)

    def _bent(self, hessian: Hessian, target: Array) -> Array:
        """Remote rows can make a step overshoot. The sample has those, and shows a better one."""
        sample, step, penalty = self.sample, target - self.x, self.form.penalty
        is_far = len(self.history) <= 4 and self._distance(target, self.x) > _STILL
        is_seen = not (sample.is_coupled or sample.is_saturated or self.separated)
        if not (is_far and is_seen) or penalty.grouped:
            return target
        actual, modelled = sample.bends(self.x, step)
        exact = step @ hessian.curvature.apply(step) / 2
        is_bent = actual - modelled > max(_BENT * modelled, self._noise())
        if not (is_bent and exact / 2 < modelled < 2 * exact):
            return target
        x = sample.corrected(self.x, self.totals.gradient, penalty, self.strength, self.driver)
        is_sound = 0 < self._promised(x) < 5 * self._promised(target)
        return x if is_sound and self._violation(x) <= FEASIBLE else target

    def _glide(self, target: Array) -> bool:
        """Take a last, tiny step without a pass, if the loss provably cannot bend much along it.

        The gap is charged for as much as it can.
        """
        evidence, point = self.totals.evidence, self.point
        if evidence is None or self.is_saturated:
            return False
        reach = abs(target - self.x) @ np.sqrt(evidence.columns)
        doubt, room = evidence.bend * reach**2 / 2, min(self.driver.tol - point.gap, 1e-8)
        if not (reach <= evidence.leeway and doubt <= room * abs(point.objective)):
            return False
        objective = point.objective - self._promised(target) / 2
        gap = point.gap + doubt / abs(objective)
        self.point = point._replace(values=target, objective=objective, gap=gap)
        return True

    def _evaluate(self, proposal: Proposal, with_hessian: bool, stride: int = 1) -> Steps[Totals]:
        driver, hessian = self.driver, self.hessian
        is_early = len(self.history) < 2 and self.sample.design.count < self.form.count / 2
        is_early &= not self.history or self._distance(proposal.x, self.x) > _STILL / 10
        is_early |= hessian is not None and hessian.is_estimate
        # A solve that may be cut short needs some bound at every point.
        is_wanted = (
            not is_early or driver.max_iter or driver.callback or driver.time_left() < np.inf
        )
        damping = self.damping if with_hessian else None
        dual = proposal.dual if is_wanted else None
        task = Evaluation(proposal.x, damping, self.as_factor, dual, stride)
        totals: Totals = yield Request(task, self.separated)
        return totals

    def _searched(self, x: Array, target: Array) -> Steps[Array]:
        losses = yield Request(_Search(x, target - x), self.separated)
        points = x + _LENGTHS[:, None] * (target - x)
        values = losses + self.form.penalty.value(points, self.strength)
        return np.asarray(points[np.where(np.isnan(values), np.inf, values).argmin()])

    def _accept(self, proposal: Proposal, totals: Totals, is_estimate: bool = False) -> None:
        form, sample, x, evidence = self.form, self.sample, proposal.x, totals.evidence
        self.x, self.last_step, self.totals = x, proposal.dual.step, totals
        if (curvature := totals.hessian) is not None:
            self.hessian = None
            if np.isfinite(curvature.matrix).all():
                self.hessian = Hessian(curvature, curvature.root(), x, self.damping, is_estimate)
        constant = form.constant + totals.constant
        point = Point(np.arange(len(x)), x, self._value(x, totals.loss) + constant, -np.inf, np.inf)
        if evidence is not None:
            whole = Composite(*sample.rows[:2], form.penalty, constant, form.equalities)
            survey = BlockSurvey(whole, x, self.strength, proposal.multipliers, totals)
            point = survey.points(1, *survey.certify(self.driver.tol, thorough=True))[0]
        self.point = point._replace(violation=self._violation(x))
        if evidence is not None and self.may_recede:
            # Before any step, nothing is known of drift.
            is_untried = (
                not self.last_step.any() and totals.gradient[form.penalty.unpenalised].any()
            )
            self.is_drifting = bool(evidence.drift < DRIFTING or is_untried)
            self.is_saturated = evidence.lowest < SATURATED and (
                self.hessian is None
                or self.hessian.has_flat_direction(form.penalty.unpenalised, sample.lengths)
            )
        self.history.append((point.objective, np.nan if evidence is None else point.gap))

    def _value(self, x: Array, loss: float) -> float:
        return float(loss + self.form.penalty.value(x[None], self.strength)[0])

    def _promised(self, target: Array) -> float:
        """What a step would gain if the loss were linear."""
        linear = self.totals.gradient @ (target - self.x)
        return self._value(self.x, 0.0) - self._value(target, linear)

    def _noise(self) -> float:
        """The rounding error of the objective, with that of the predictions."""
        terms = abs(self.x) @ self.sample.lengths * self.totals.steepness**0.5
        return float(4 * ROUNDING * (self.totals.magnitude + abs(self._value(self.x, 0.0)) + terms))

    def _distance(self, x: Array, other: Array) -> float:
        """The largest difference, as a share of the largest coefficient, in the loss's units."""
        sizes = self.sample.peaks * np.maximum(abs(x), abs(other))
        return float((self.sample.peaks * abs(x - other)).max() / (sizes.max() or 1.0))

    def _radius(self, target: Array) -> float:
        """How far a step moves a typical row, if curvatures jump and that is beyond rounding."""
        design, loss, _ = self.sample.rows
        if self.sample.recedes or self._distance(target, self.x) < 1e-9:
            return 0.0
        return float(np.mean(abs(loss.scale * design.apply(target - self.x))))

    def _violation(self, x: Array) -> float:
        return float(self.form.equalities.violation(x)) if self.form.equalities else 0.0
