"""Solve a `Composite` on a working set, by minimising quadratic models of its loss."""

import numpy as np

from talweg.arrays import EPSILON, Array, PerEntry, pick
from talweg.forms.composite import Composite, Restriction
from talweg.functions.losses import SquaredHinge
from talweg.functions.penalty import Strength
from talweg.linear.matrices import Sparse
from talweg.linear.outputs import PerOutput, diagonal_of
from talweg.solvers import continuation
from talweg.solvers.driver import Driver
from talweg.solvers.models import choice
from talweg.solvers.models.base import QuadraticModel
from talweg.solvers.models.columns import ColumnModel
from talweg.solvers.models.constrained import Multipliers
from talweg.solvers.models.gram import GramModel
from talweg.solvers.models.groups import GroupModel

#: Newton steps between looks at the whole problem, which may show that there is no minimiser.
_MOST_STEPS = 25
#: Rows for each feature that estimate a Hessian well enough to gain about a digit a step.
_SAMPLED_ROWS = 80
#: The share of its first progress at which coordinate descent returns for a new model.
_INEXACTNESS = 1e-2

#: What is already known at the start: the loss's argument and, perhaps, its gradient.
Known = tuple[Array, Array | None]


class ProximalNewton:
    def __init__(self, form: Composite, driver: Driver) -> None:
        self.loss, self.driver = form.loss, driver
        self.model: QuadraticModel | None = None
        self.multipliers = form.equalities and Multipliers(len(form.equalities.target))
        #: Multiplications that descent on columns has needed for one model, as far as is known.
        self.column_work = 0.0
        #: How far the curvature leans from the true one towards the safe one, from 0 to 1.
        self.damping = 0.0
        #: What `_set_curvature` last returned, while that still predicts the slopes well.
        self.hessian: tuple[PerEntry, bool] | None = None
        #: Whether sampled Hessians and compiled paths may be used; a failure turns them off.
        self.shortcuts = True
        #: Whether the curvature has nearly stopped changing, so that a good estimate will last.
        self.settling = False
        #: Idle features leave once the rest are under this share; a kept Gram matrix is worth more.
        self.thrift = 0.9 if form.loss.is_quadratic and not self.multipliers else 1.0

    def move_to(self, part: Restriction, kept: Array, rough: bool) -> None:
        """Take a new working set, which begins with the positions `kept` of the last."""
        self.part, model, loss, self.hessian = part, self.model, self.loss, None
        matrix = part.design.blocks[0]
        if part.penalty.grouped:
            self.model = GroupModel(part, self.driver, choice.prefers_root(matrix))
        elif not (self.multipliers or choice.prefers_gram(matrix, self.column_work, rough)):
            self.model = ColumnModel(part, self.driver, choice.gram_cost(matrix))
        elif loss.is_quadratic and isinstance(model, GramModel) and not self.multipliers:
            model.follow(part, kept)
            return
        else:
            self.model = GramModel(part, self.driver)
        if loss.is_quadratic:
            self.model.set_curvature(2 * loss.curvature_weights)
            if self.multipliers:
                self.multipliers.attach(self.model)

    def _minimise(
        self, model: QuadraticModel, strength: Strength, threshold: float, reduction: float
    ) -> Array:
        if self.multipliers:
            return self.multipliers.minimise(model, strength, threshold, reduction)
        return model.minimise(strength, threshold, reduction)

    def is_cheap(self, pass_size: float) -> bool:
        """Whether an exact solve costs no more than a pass over the data."""
        design = self.part.design
        cost = (
            8 * design.width**3 if isinstance(self.model, GramModel) else 30 * design.stored_size()
        )
        return self.loss.is_quadratic and cost < pass_size

    def reconsider(self) -> None:
        """Change to the Gram matrix once descent on columns has cost as much."""
        if isinstance(self.model, ColumnModel) and self.model.work > self.model.budget:
            self.column_work = 2 * self.model.work
            self.move_to(self.part, np.arange(0), rough=False)

    def solve(
        self, x: Array, known: Known, strengths: Strength, threshold: float, reduction: float
    ) -> tuple[Array, Array | None]:
        """Points and multipliers: a row for each of the `strengths`, started from the last."""
        model, loss, design = self.model, self.loss, self.part.design
        assert model is not None
        solutions = np.empty((len(strengths.l1), len(x)))
        factors = np.empty((3, len(solutions)))
        factors[0], factors[1] = strengths.l1[:, 0], strengths.l2[:, 0]
        u, gradient = known
        if loss.is_quadratic:
            model.anchor(x, design.adjoint(loss.dual(u + u)) if gradient is None else gradient)
        else:
            factors[2] = continuation.shares(factors[0] * factors[1])
        followed, found = 0, []
        for row, (l1, l2, share) in enumerate(factors.T.tolist()):
            if row < followed:
                continue
            if model.exhausted:
                x = solutions[row] = solutions[row - 1] if row else x
            elif loss.is_quadratic:
                x = solutions[row] = self._minimise(model, Strength(l1, l2), threshold, reduction)
            else:
                if row:
                    self.hessian = self.hessian if model.size > 100 else None
                    last, earlier = solutions[row - 1], solutions[max(row - 2, 0)]
                    x = continuation.predict(self.part.penalty, last, earlier, share)
                    u = loss.argument(design.apply(x))
                x = solutions[row] = self._newton(
                    model, x, u, Strength(l1, l2), threshold, reduction
                )
                if self.shortcuts:
                    followed = continuation.follow(
                        loss, self.part, solutions, row + 1, factors, threshold
                    )
            if self.multipliers:
                found.append(self.multipliers.reported(self.part, x))
        return solutions, np.array(found) if found else None

    def _newton(
        self,
        model: QuadraticModel,
        x: Array,
        u: Array,
        strength: Strength,
        threshold: float,
        reduction: float,
    ) -> Array:
        loss, design = self.loss, self.part.design
        slopes, latest = loss.function.derivatives(u)
        # A small Gram matrix is solved exactly for the cost of forming it.
        has_gram = isinstance(model, GramModel)
        inexactness = 0.0 if has_gram and model.size < 200 else 1e-4 if has_gram else _INEXACTNESS
        if self.multipliers:
            inexactness = 0.0
        # The dearer a new Hessian, the slower the convergence that is tolerated from an old one.
        tolerated = min(max(model.size / 1e4, 1 / 500), 1 / 20)
        extends = not (self.part.penalty.bounded or self.multipliers)
        previous = np.inf
        for _ in range(_MOST_STEPS):
            gradient = design.adjoint(loss.dual(slopes))
            curvatures, sampled = self.hessian = self.hessian or self._set_curvature(
                model, u, latest
            )
            model.anchor(x, gradient)
            target = self._minimise(model, strength, threshold / 4, inexactness)
            change = loss.scale * design.apply(target - x)

            # The step's size, and how far the model's slopes miss at its end, in the model's norm.
            # Neither suffers the cancellation that a difference of objectives would.
            trial, expected = u + change, curvatures * change
            decrement = loss.total(expected * change)
            trial_slopes, latest = loss.function.derivatives(trial)
            error = trial_slopes - slopes - expected
            remaining = loss.total(error * error / diagonal_of(curvatures))
            stale = not (has_gram and remaining < decrement * tolerated)
            self.settling = remaining < decrement / 25
            trusted = remaining <= decrement / 8 and not (sampled and previous < decrement * 4)
            if sampled or inexactness:
                rate = min(decrement / previous, 1.0) if sampled else 0.0
                remaining += decrement * max(rate, 0.02 if sampled else inexactness)
            if previous == np.inf:
                threshold = max(threshold, reduction * decrement)
            if sampled and previous / 2 < decrement:
                self.shortcuts, stale = False, True
            if stale:
                self.hessian = None

            # Where the loss flattens, as a logistic one does, the step falls short by this share.
            shortfall = -loss.total(error * change) / decrement if stale else 0.0
            length = 1.0
            if shortfall > 0.1 and extends and remaining > threshold:
                length, trusted = 1 / max(1 - shortfall, 0.4), False
            if not trusted:
                length = self._line_search(x, target, u, change, gradient, strength, length)
            self.damping = self.damping / 10 if length >= 1 else min(30 * self.damping + 1e-3, 1)
            if length == 0:
                break
            if length != 1:
                target, trial = x + length * (target - x), u + length * change
                trial_slopes, latest = loss.function.derivatives(trial)
                remaining = decrement
            x, u, slopes = target, trial, trial_slopes
            if min(remaining, decrement) <= threshold or model.exhausted:
                break
            previous = decrement
        return x

    def _line_search(
        self,
        x: Array,
        target: Array,
        u: Array,
        change: Array,
        gradient: Array,
        strength: Strength,
        length: float,
    ) -> float:
        """A multiple of the step, at most `length`, that lowers the objective enough, or zero."""
        loss, step = self.loss, target - x

        def rest(point: Array) -> float:
            value = self.part.penalty.value(point, strength)
            return value + self.multipliers.merit(self.part, point) if self.multipliers else value

        loss_value, penalty_value = loss.value(u), rest(x)
        promised = penalty_value - rest(target) - gradient @ step
        allowed = loss_value + penalty_value + 64 * EPSILON * (abs(loss_value) + abs(penalty_value))
        while length > 1e-40:
            value = loss.value(u + length * change) + rest(x + length * step)
            if value <= allowed - 1e-2 * length * promised:
                return length
            length = 1.0 if length > 1 else length / (2 if length > 0.1 else 8)
        return 0.0

    def _set_curvature(
        self, model: QuadraticModel, u: Array, curvatures: PerEntry
    ) -> tuple[PerEntry, bool]:
        """Returns the curvatures that the model took, and whether only for a sample of the rows."""
        loss, count = self.loss, len(u)
        diagonal = diagonal_of(curvatures)
        support = self._support_vectors(model, diagonal)
        if support is not None:
            self.damping = 0.0  # It would swamp the ridge, and leave Newton's method crawling.
        if self.damping > 1e-12 or np.count_nonzero(diagonal) < count:
            safe = loss.function.safe_curvature(u)
            diagonal = diagonal + max(self.damping, 1e-10) * (safe - diagonal)
            curvatures = loss.function.like(diagonal)
        weights = loss.curvature_weights * curvatures
        rows = _SAMPLED_ROWS * model.size
        if (
            2000 < rows < count / 3
            and self.shortcuts
            and isinstance(model, GramModel)
            and not (self.multipliers or isinstance(model.matrix, PerOutput))
        ):
            # Rows are drawn in proportion to their weight, at even steps from a random start.
            rows //= 1 if self.settling else 3
            cumulative = np.cumsum(weights)
            marks = (np.arange(rows) + np.random.default_rng(0).random(rows)) / rows
            sample = cumulative.searchsorted(marks * cumulative[-1])
            model.set_curvature(float(cumulative[-1]) / rows, sample)
            if model.gram.diagonal()[: model.size].all():
                return curvatures, True
            self.shortcuts = False
        if support is not None and 0 < len(support) < 0.7 * count:
            model.set_curvature(pick(weights, support), support)
        else:
            model.set_curvature(weights)
        if self.multipliers:
            self.multipliers.attach(model)
        return curvatures, False

    def _support_vectors(self, model: QuadraticModel, curvatures: PerEntry) -> Array | None:
        """For a ridged squared hinge on large sparse data: the only rows that matter nearby."""
        design = self.part.design
        applies = (
            isinstance(self.loss.function, SquaredHinge)
            and isinstance(model, ColumnModel)
            and model.smooth
            and isinstance(design.blocks[0], Sparse)
            and self.part.penalty.l2[: design.features].all()
        )
        return np.flatnonzero(curvatures) if applies else None
