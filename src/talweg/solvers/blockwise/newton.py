"""Proximal Newton steps on a smooth loss over blocks, one pass to a step.

A pass gives the gradient at the new point, its certificate, and the Hessian unless the last will
do. The engines for memory minimise the quadratic model, on a square root of that Hessian.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.forms.block_duality import BlockSurvey, Damping, Dual, Evaluation, Falling, Totals
from talweg.forms.blockwise import BlockComposite, SmoothRows
from talweg.forms.composite import Composite, Point
from talweg.forms.duality import FEASIBLE
from talweg.forms.recession import DRIFTING, SATURATED
from talweg.functions.penalty import Strength
from talweg.linear.curvature import Curvature, Root
from talweg.results.certificate import ROUNDING
from talweg.solvers import working_set
from talweg.solvers.blockwise import separation, small
from talweg.solvers.blockwise.requests import Request, Steps
from talweg.solvers.blockwise.sample import Sample
from talweg.solvers.driver import Driver

_MOST_STEPS = 150
#: Steps that gain nothing, after which only rounding error is left.
_PATIENCE = 3
#: The coefficients are wanted to this share of the tolerance.
_ACCURACY = 2e-3
#: A Hessian is kept while the point has moved less than this, relatively, since it was formed.
_STILL = 3e-4
#: The shares of a step that are tried, all in one pass, once the whole step has failed.
_LENGTHS = np.concatenate([[0.7, 0.5, 0.35], 0.25 * 0.4 ** np.arange(29), [0.0]])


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


class _Hessian(NamedTuple):
    curvature: Curvature
    root: Root
    at: Array
    damping: Damping


class _Proposal(NamedTuple):
    x: Array
    multipliers: Array | None
    dual: Dual


class Fit:
    """One fit, in the sample's centred coordinates. `point` is always the best so far."""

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
        self.hessian: _Hessian | None = None
        penalty = form.penalty
        self.may_recede = sample.recedes and bool(
            (penalty.unpenalised & (np.isinf(penalty.lower) | np.isinf(penalty.upper))).any()
        )

    def steps(self) -> Steps[None]:
        """Minimise; and while rows prove to be separated, minimise again without them."""
        yield from self._begin()
        while np.isfinite(self.point.objective) and (found := (yield from self._minimise())):
            self.direction = found[0] if self.direction is None else self.direction
            self.separated, self.damping = (*self.separated, found[1]), Damping()
            yield from self._restart(self.x)

    def _begin(self) -> Steps[None]:
        """From `x`, unless the sample has misled so far that the origin is better."""
        penalty, start = self.form.penalty, self.x
        yield from self._restart(start)
        origin = self.sample.origin(penalty, self.driver)
        at_origin = self.sample.objective(origin, penalty, self.strength)
        if not self._value(start, self.totals.loss) <= at_origin + abs(at_origin):
            yield from self._restart((yield from self._searched(origin, start)))

    def _restart(self, x: Array) -> Steps[None]:
        proposal = _Proposal(x, None, Dual(x, np.zeros(len(x)), x, self.damping))
        self._accept(proposal, (yield from self._evaluate(x, True, proposal.dual)))
        self.rank = len(self.hessian.root.factor) if self.hessian else 0

    def _minimise(self) -> Steps[tuple[Array, Falling] | None]:
        """Returns a direction and the rows that it separates, if it finds them."""
        tol, stalls, drifts, last = self.driver.tol, 0, 0, np.inf
        for _ in range(_MOST_STEPS):
            if self.hessian is None:
                return None
            proposal = self._propose(self.hessian)
            if self._violation(proposal.x) > FEASIBLE or not np.isfinite(proposal.x).all():
                return None
            distance, evidence = self._distance(proposal.x, self.x), self.totals.evidence
            drifting = self.may_recede and evidence is not None and evidence.drift < DRIFTING
            drifts = drifts + 1 if drifting else 0
            unnoticed = self._promised(proposal.x) <= self._noise()
            stalls = stalls + 1 if unnoticed and not distance < last / 2 else 0
            settled = distance <= _ACCURACY * tol or stalls > 0
            is_last = stalls >= _PATIENCE or (settled and self.point.gap <= tol)
            if self.may_recede and evidence is not None:
                hidden = is_last and evidence.lowest < SATURATED and self._has_flat_direction()
                # Looking costs passes, so it is done ever more rarely.
                is_due = drifts >= 4 and not drifts & (drifts - 1)
                if (
                    is_due
                    or (drifting and evidence.highest < 0)
                    or (is_last and (drifting or hidden))
                ):
                    level = 0.0 if evidence.highest < 0 else SATURATED
                    falling = Falling(self.x, level, self.proposal.dual.step)
                    search = separation.find_direction
                    peaks = self.sample.peaks
                    if found := (yield from search(self.form, falling, peaks, self.separated)):
                        return found
            if is_last:
                return None
            if stalls and not (self.as_factor or self.sample.is_coupled) and self._is_faint():
                self.as_factor, stalls = True, 0
                yield from self._restart(self.x)
                continue
            yield from self._step(proposal, unnoticed and stalls > 0)
            last = distance
        return None

    def _has_flat_direction(self) -> bool:
        """Whether some unpenalised direction is felt only by rows that weigh next to nothing."""
        assert self.hessian is not None
        free, factor = self.form.penalty.unpenalised, self.hessian.root.factor
        lengths = np.where(self.sample.lengths, self.sample.lengths, 1.0)
        values = np.linalg.svd((factor / lengths)[:, free], compute_uv=False)
        return bool(len(values) < np.count_nonzero(free) or values[-1] < 1e-4 * max(values[0], 1))

    def _is_faint(self) -> bool:
        """Whether a Gram matrix may have hidden a direction that matters."""
        return self.hessian is not None and self.hessian.root.inverse is not None

    def _step(self, proposal: _Proposal, is_stalled: bool) -> Steps[None]:
        assert self.hessian is not None
        # Where curvatures jump, only a fresh Hessian keeps the dual vector in range.
        keeps = self.sample.recedes and not (is_stalled or any(self.hessian.damping))
        keeps = keeps and self._distance(proposal.x, self.hessian.at) < _STILL
        share, radius = self.hessian.damping
        radius = radius and 0.1 * self._radius(proposal.x)
        self.damping = Damping(share / 100 if share > 1e-7 else 0.0, radius)
        totals = yield from self._evaluate(proposal.x, not keeps, proposal.dual)
        gained = self._value(self.x, self.totals.loss) - self._value(proposal.x, totals.loss)
        enough = gained >= 1e-2 * self._promised(proposal.x) - self._noise()
        if not (enough or self._violation(self.x) > FEASIBLE):
            x = yield from self._searched(self.x, proposal.x)
            if self.sample.recedes or self._radius(x) < 1e-3 * self._radius(proposal.x):
                share = min(30 * share + 1e-3, 1.0)
            self.damping, proposal = Damping(share, self._radius(x)), proposal._replace(x=x)
            totals = yield from self._evaluate(proposal.x, True, proposal.dual)
        self._accept(proposal, totals)

    def _radius(self, target: Array) -> float:
        """How far a step moves a typical row, if curvatures jump and that is beyond rounding."""
        design, loss = self.sample.design, self.sample.loss
        if self.sample.recedes or self._distance(target, self.x) < 1e-9:
            return 0.0
        return float(np.mean(abs(loss.scale * design.apply(target - self.x))))

    def _evaluate(self, x: Array, with_hessian: bool, dual: Dual) -> Steps[Totals]:
        task = Evaluation(x, self.damping if with_hessian else None, self.as_factor, dual)
        totals: Totals = yield Request(task, self.separated)
        return totals

    def _searched(self, x: Array, target: Array) -> Steps[Array]:
        losses = yield Request(_Search(x, target - x), self.separated)
        points = x + _LENGTHS[:, None] * (target - x)
        values = losses + self.form.penalty.value(points, self.strength)
        return np.asarray(points[np.where(np.isnan(values), np.inf, values).argmin()])

    def _accept(self, proposal: _Proposal, totals: Totals) -> None:
        form, tol = self.form, self.driver.tol
        self.proposal, self.x, self.totals = proposal, proposal.x, totals
        if (curvature := totals.hessian) is not None:
            self.hessian = None
            if np.isfinite(curvature.matrix).all():
                self.hessian = _Hessian(curvature, curvature.root(), self.x, self.damping)
        rest = form.penalty, form.constant + totals.constant, form.equalities
        whole = Composite(self.sample.design, self.sample.loss, *rest)
        numbers = self.strength, proposal.multipliers, totals, self.sample.lengths
        survey = BlockSurvey(whole, self.x, *numbers)
        point = survey.points(1, *survey.certify(tol, thorough=True))[0]
        point = point._replace(violation=self._violation(self.x))
        if point.violation > FEASIBLE or (point.gap <= tol and self._is_in_doubt()):
            point = point._replace(gap=np.inf)
        self.point = point
        self.history.append((point.objective, point.gap))

    def _is_in_doubt(self) -> bool:
        """Whether rows may still be receding, perhaps too far off for the Hessian to show it."""
        evidence, hessian = self.totals.evidence, self.hessian
        if not self.may_recede or evidence is None:
            return False
        if hessian is None or not self.proposal.dual.step.any():
            return bool(self.totals.gradient.any())
        faded = evidence.lowest < SATURATED and len(hessian.root.factor) < self.rank
        return evidence.drift < DRIFTING or (faded and not self.form.penalty.kinks.any())

    def _propose(self, hessian: _Hessian) -> _Proposal:
        """The model's minimiser, and a step that balances the model's gradient more exactly."""
        form, x, gradient, strength = self.form, self.x, self.totals.gradient, self.strength
        penalty, ridge = form.penalty, strength.l2[0] * form.penalty.l2
        if small.is_plain(form):
            root = hessian.curvature.root(ridge) if ridge.any() else hessian.root
            step = -root.solve(gradient + penalty.linear + ridge * x)
            return _Proposal(x + step, None, Dual(x, step, hessian.at, hessian.damping))
        factor, residual = hessian.root.factor, hessian.root.residual(gradient)
        rows = small.squares(factor, residual - factor @ x, 0.5)
        inner = small.inner_driver(self.driver, 1e-11)
        inner.max_iter = 100
        model = Composite(*rows, penalty, 0.0, form.equalities)
        point = next(working_set.solve(model, strength, x, inner))
        target = point.dense(len(x))
        if form.equalities is not None and point.multipliers is not None:
            gradient = gradient + point.multipliers @ form.equalities.matrix
        step, interior = target - x, penalty.interior(target)
        # A penalty may be what holds a direction, so those that the loss barely feels are left.
        firmness = 1e-8 * hessian.curvature.lengths() ** 2
        for eligible, ridge in (penalty.l2 == 0, firmness), (penalty.unpenalised, 0 * firmness):
            if len(chosen := np.flatnonzero(eligible & interior)):
                slope = gradient + hessian.curvature.apply(step)
                imbalance = penalty.imbalance(target[None], slope[None], strength)[0]
                root = hessian.curvature.select(chosen).root(ridge[chosen])
                step[chosen] -= root.solve(imbalance[chosen])
        return _Proposal(target, point.multipliers, Dual(x, step, hessian.at, hessian.damping))

    def _value(self, x: Array, loss: float) -> float:
        return float(loss + self.form.penalty.value(x[None], self.strength)[0])

    def _promised(self, target: Array) -> float:
        """What a step would gain if the loss were linear."""
        return self._value(self.x, 0.0) - self._value(
            target, self.totals.gradient @ (target - self.x)
        )

    def _noise(self) -> float:
        """The rounding error of the objective, with that of the predictions."""
        terms = abs(self.x) @ self.sample.lengths * self.totals.steepness**0.5
        return float(4 * ROUNDING * (self.totals.magnitude + abs(self._value(self.x, 0.0)) + terms))

    def _distance(self, x: Array, other: Array) -> float:
        """The largest difference, as a share of the largest coefficient, in the loss's units."""
        sizes = self.sample.peaks * np.maximum(abs(x), abs(other))
        return float((self.sample.peaks * abs(x - other)).max() / (sizes.max() or 1.0))

    def _violation(self, x: Array) -> float:
        return float(self.form.equalities.violation(x)) if self.form.equalities else 0.0

    def result(self) -> Point:
        """In the form's own coordinates."""
        point = self.point._replace(values=self.sample.moved(self.x, -1.0))
        if self.direction is None:
            return point
        direction = self.sample.moved(self.direction, -1.0)
        return point._replace(direction=direction / abs(direction).max())
