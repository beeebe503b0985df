"""Solve a `Composite` on a working set, by minimising quadratic models of its loss."""

import numpy as np

from talweg.arrays import EPSILON, Array, PerEntry
from talweg.forms.composite import Composite, Restriction
from talweg.functions.penalty import Strength
from talweg.linear.matrices import Sparse
from talweg.solvers.driver import Driver
from talweg.solvers.quadratic_models import ColumnModel, GramModel, QuadraticModel

#: Newton steps between looks at the whole problem, which may show that there is no minimiser.
_MOST_STEPS = 25
#: The largest working set whose Gram matrix is formed.
_GRAM_SIZE = 5000
#: Rows for each feature that estimate a Hessian well enough to gain about a digit a step.
_SAMPLED_ROWS = 80

#: What is already known at the start: the loss's argument and, perhaps, its gradient.
Known = tuple[Array, Array | None]


class ProximalNewton:
    def __init__(self, form: Composite, driver: Driver) -> None:
        self.loss, self.driver = form.loss, driver
        self.model: QuadraticModel | None = None
        #: Entries read by coordinate descent on columns, for each problem that it solved.
        self.column_work = 0.0
        #: How far the curvature leans from the true one towards the safe one, from 0 to 1.
        self.damping = 0.0
        self.may_sample = not form.loss.is_quadratic
        #: Idle features leave once the rest are under this share; a kept Gram matrix is worth more.
        self.thrift = 0.75 if form.loss.is_quadratic else 1.0

    def _prefers_gram(self, part: Restriction) -> bool:
        matrix = part.design.blocks[0]
        count, size = matrix.shape
        if size > _GRAM_SIZE:
            return False
        if isinstance(matrix, Sparse):
            stored = matrix.stored_size()
            cost = size**3 / 100 + min(10 * stored * (1 + stored / count), count * size**2 / 30)
            return cost < max(self.column_work, 10 * stored, 2e5)
        return (
            size <= max(3 * count, 600) or count * size**2 / 30 + size**3 / 100 < self.column_work
        )

    def move_to(self, part: Restriction, kept: Array) -> None:
        """Take a new working set, which begins with the positions `kept` of the last."""
        self.part, model, loss = part, self.model, self.loss
        gram = self._prefers_gram(part)
        if gram and loss.is_quadratic and isinstance(model, GramModel):
            model.follow(part, kept)
            return
        self.model = (GramModel if gram else ColumnModel)(part, self.driver)
        if loss.is_quadratic:
            self.model.set_curvature(2 * loss.curvature_weights)

    def reconsider(self) -> None:
        """Stay on the working set, but change to its Gram matrix if descent has been slow."""
        if isinstance(self.model, ColumnModel) and self._prefers_gram(self.part):
            self.move_to(self.part, np.arange(0))

    def solve(
        self, x: Array, known: Known, strengths: Strength, threshold: float, reduction: float
    ) -> Array:
        """One row for each of the `strengths`, each started from the last."""
        model, loss, design = self.model, self.loss, self.part.design
        assert model is not None
        solutions = np.empty((len(strengths.l1), len(x)))
        pairs = zip(strengths.l1.ravel().tolist(), strengths.l2.ravel().tolist(), strict=True)
        u, gradient = known
        if loss.is_quadratic:
            model.anchor(x, design.adjoint(loss.dual(u + u)) if gradient is None else gradient)
        for row, pair in enumerate(pairs):
            if self.driver.out_of_time():
                pass
            elif loss.is_quadratic:
                x = model.minimise(Strength(*pair), threshold, reduction)
            else:
                if row > 1:
                    x, u = self._predict(x, u, solutions[row - 2], strengths, row)
                x, u = self._newton(model, x, u, Strength(*pair), threshold, reduction)
            solutions[row] = x
        if isinstance(model, ColumnModel):
            self.column_work, model.work = model.work / len(solutions), 0.0
        return solutions

    def _predict(
        self, x: Array, u: Array, earlier: Array, strengths: Strength, row: int
    ) -> tuple[Array, Array]:
        """Continue the line through the last two solutions, which saves a Newton step."""
        first, second, third = np.log((strengths.l1 * strengths.l2)[row - 2 : row + 1, 0]).tolist()
        if not 0 > third - second > max(2 * (second - first), -0.3):
            return x, u
        guess = x + (third - second) / (second - first) * (x - earlier)
        guess *= guess * x > 0
        penalty = self.part.penalty
        if penalty.bounded:
            np.clip(guess, penalty.lower, penalty.upper, out=guess)
        return guess, self.loss.argument(self.part.design.apply(guess))

    def _newton(
        self,
        model: QuadraticModel,
        x: Array,
        u: Array,
        strength: Strength,
        threshold: float,
        reduction: float,
    ) -> tuple[Array, Array]:
        loss, design = self.loss, self.part.design
        slopes, curvatures = loss.function.derivatives(u)
        # A small Gram matrix is solved exactly for the cost of forming it.
        inexactness = 0.0 if isinstance(model, GramModel) and model.size < 200 else 1e-3
        previous = np.inf
        for _ in range(_MOST_STEPS):
            gradient = design.adjoint(loss.dual(slopes))
            curvatures, sampled = self._set_curvature(model, u, curvatures)
            model.anchor(x, gradient)
            target = model.minimise(strength, threshold / 4, inexactness)
            change = loss.scale * design.apply(target - x)

            # The step's size, and how far the model's slopes miss at its end, in the model's norm.
            # Neither suffers the cancellation that a difference of objectives would.
            trial, expected = u + change, curvatures * change
            decrement = loss.total(expected * change)
            trial_slopes, trial_curvatures = loss.function.derivatives(trial)
            error = trial_slopes - slopes - expected
            remaining = loss.total(error * error / curvatures)
            if sampled or inexactness:
                rate = max(min(decrement / previous, 1.0), 0.02 if sampled else inexactness)
                remaining += decrement * rate
            if previous == np.inf:
                threshold = max(threshold, reduction * decrement)
            if sampled and decrement > previous / 2:
                self.may_sample = False

            if remaining > decrement / 8 or not remaining >= 0:
                length = self._line_search(x, target, u, change, gradient, strength)
                self.damping = self.damping / 10 if length == 1 else min(30 * self.damping + 1e-3, 1)
                if length == 0 or (remaining > decrement > previous / 2 and decrement < threshold):
                    break
                if length < 1:
                    target, trial = x + length * (target - x), u + length * change
                    trial_slopes, trial_curvatures = loss.function.derivatives(trial)
                    remaining = decrement
            else:
                self.damping /= 10
            x, u, slopes, curvatures = target, trial, trial_slopes, trial_curvatures
            if min(remaining, decrement) <= threshold or self.driver.out_of_time():
                break
            previous = decrement
        return x, u

    def _line_search(
        self, x: Array, target: Array, u: Array, change: Array, gradient: Array, strength: Strength
    ) -> float:
        """A share of the step that lowers the objective enough, or zero."""
        loss, penalty, step = self.loss, self.part.penalty, target - x
        loss_value, penalty_value = loss.value(u), penalty.value(x, strength)
        promised = penalty_value - penalty.value(target, strength) - gradient @ step
        allowed = loss_value + penalty_value + 64 * EPSILON * (abs(loss_value) + abs(penalty_value))
        length = 1.0
        while length > 1e-40:
            value = loss.value(u + length * change) + penalty.value(x + length * step, strength)
            if value <= allowed - 1e-2 * length * promised:
                return length
            length /= 2 if length > 0.1 else 8
        return 0.0

    def _set_curvature(
        self, model: QuadraticModel, u: Array, curvatures: PerEntry
    ) -> tuple[PerEntry, bool]:
        """Returns the curvatures that the model took, and whether only for a sample of the rows."""
        loss, count = self.loss, len(u)
        if self.damping > 1e-12 or np.count_nonzero(curvatures) < count:
            safe = loss.function.safe_curvature(u)
            curvatures = curvatures + max(self.damping, 1e-10) * (safe - curvatures)
        weights = loss.curvature_weights * curvatures
        rows = _SAMPLED_ROWS * model.size
        if 2000 < rows < count / 3 and self.may_sample and isinstance(model, GramModel):
            # Rows are drawn in proportion to their weight, at even steps from a random start.
            cumulative = np.cumsum(weights)
            marks = (np.arange(rows) + np.random.default_rng(0).random(rows)) / rows
            sample = cumulative.searchsorted(marks * cumulative[-1])
            model.set_curvature(float(cumulative[-1]) / rows, sample)
            if model.gram.diagonal()[: model.size].all():
                return curvatures, True
            self.may_sample = False
        model.set_curvature(weights)
        return curvatures, False
