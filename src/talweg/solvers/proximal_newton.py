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


class ProximalNewton:
    def __init__(self, form: Composite, driver: Driver) -> None:
        self.loss, self.driver = form.loss, driver
        self.model: QuadraticModel | None = None
        #: Entries read by coordinate descent on columns, for each problem that it solved.
        self.column_work = 0.0
        #: How far the curvature leans from the true one towards the safe one, from 0 to 1.
        self.damping = 0.0
        self.may_sample = not form.loss.is_quadratic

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

    def solve(self, x: Array, strengths: Strength, threshold: float, reduction: float) -> Array:
        """One row for each of the `strengths`, each started from the last."""
        model, loss, design = self.model, self.loss, self.part.design
        assert model is not None
        solutions = np.empty((len(strengths.l1), len(x)))
        pairs = zip(strengths.l1.ravel().tolist(), strengths.l2.ravel().tolist(), strict=True)
        u = loss.argument(design.apply(x))
        if loss.is_quadratic:
            model.anchor(x, design.adjoint(loss.dual(u + u)))
        for row, pair in enumerate(pairs):
            if loss.is_quadratic:
                x = model.minimise(Strength(*pair), threshold, reduction)
            else:
                x, u = self._newton(model, x, u, Strength(*pair), threshold, reduction)
            solutions[row] = x
        if isinstance(model, ColumnModel):
            self.column_work, model.work = model.work / len(solutions), 0.0
        return solutions

    def _newton(
        self,
        model: QuadraticModel,
        x: Array,
        u: Array,
        strength: Strength,
        threshold: float,
        reduction: float,
    ) -> tuple[Array, Array]:
        loss, design, penalty = self.loss, self.part.design, self.part.penalty
        loss_value, penalty_value = loss.value(u), penalty.value(x, strength)
        previous = np.inf
        for _ in range(_MOST_STEPS):
            slopes, curvatures = loss.function.derivatives(u)
            gradient = design.adjoint(loss.dual(slopes))
            sampled = self._set_curvature(model, u, curvatures)
            model.anchor(x, gradient)
            exact = isinstance(model, GramModel) and model.size < 200
            target = model.minimise(strength, threshold / 4, 0.0 if exact else 1e-3)
            step = target - x
            change = loss.scale * design.apply(step)
            target_penalty = penalty.value(target, strength)
            promised = penalty_value - target_penalty - gradient @ step
            rounding = 64 * EPSILON * (abs(loss_value) + abs(penalty_value))

            length, before = 1.0, loss_value + penalty_value
            while True:
                trial = u + change
                trial_loss = loss.value(trial)
                if trial_loss + target_penalty <= before - 1e-2 * length * promised + rounding:
                    break
                length, step, change = length / 4, step / 4, change / 4
                if length < 1e-40 or not (target != x).any():
                    self.damping = 1.0
                    return x, u
                target = x + step
                target_penalty = penalty.value(target, strength)
            x, u, loss_value, penalty_value = target, trial, trial_loss, target_penalty
            self.damping = (
                self.damping / 10 if length == 1 else min(max(30 * self.damping, 1e-3), 1)
            )

            # The step's size in the model's norm measures what is left without cancellation.
            decrement = float(loss.total(curvatures * change * change)) / length**2
            if promised > rounding:
                decrement = max(decrement, promised)
            if previous == np.inf:
                threshold = max(threshold, reduction * decrement)
            if sampled and (length < 1 or decrement > previous / 2):
                self.may_sample = False
            remaining = (
                decrement * min(decrement / previous, 1.0) if previous < np.inf else decrement
            )
            if remaining <= threshold or rounding > decrement > previous / 2:
                break
            if self.driver.out_of_time():
                break
            previous = decrement
        return x, u

    def _set_curvature(self, model: QuadraticModel, u: Array, curvatures: PerEntry) -> bool:
        """Returns whether only a sample of the rows was used."""
        loss, count = self.loss, len(u)
        if self.damping > 1e-12 or not np.all(curvatures):
            safe = loss.function.safe_curvature(u)
            curvatures = curvatures + max(self.damping, 1e-10) * (safe - curvatures)
        weights = loss.curvature_weights * curvatures
        rows = _SAMPLED_ROWS * model.size
        if isinstance(model, GramModel) and self.may_sample and 2000 < rows < count / 3:
            sample = np.sort(np.random.default_rng(0).choice(count, rows, replace=False))
            model.set_curvature(weights, sample)
            if model.gram.diagonal()[: model.size].all():
                return True
            self.may_sample = False
        model.set_curvature(weights)
        return False
