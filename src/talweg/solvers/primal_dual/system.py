"""Newton's equations: scaled, shifted until they describe a minimum, and solved with refinement."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.solvers.primal_dual.matrices import DenseSaddle, Solve, SparseSaddle, is_dense
from talweg.solvers.primal_dual.scales import Scales, row_lengths

_FIRST_SHIFT, _LEAST_SHIFT, _MOST_SHIFT = 1e-4, 1e-14, 1e30
#: Residuals, relative to the right-hand side, at which to stop refining and to try another way.
_ACCURATE, _POOR = 1e-9, 1e-4
_REFINEMENTS = 12


class NewtonSystem:
    """[[H + diag(stiffness), J.T], [J, -diag(give)]] @ (dx, dy) = sides, in the user's units."""

    def __init__(self, hessian: Any, jacobian: Any, expired: Callable[[], bool]) -> None:
        self._expired = expired
        dense = is_dense(hessian, jacobian)
        self.matrix = DenseSaddle(jacobian) if dense else SparseSaddle(hessian, jacobian)
        self.variables, self.rows = jacobian.shape[1], jacobian.shape[0] - 1
        #: The multiple of the identity that was added to the scaled H: now, and when last needed.
        self.shift = self._last_shift = 0.0
        self._signs = np.repeat([1.0, -1.0], [self.variables, self.rows])
        #: How many factorisations are to pass before pivoting is tried again.
        self._abstain = 0
        self._pivoted: Solve | None = None

    def load(
        self,
        hessian: Any,
        jacobian: Any,
        stiffness: Array,
        give: Array,
        absent: Array,
        scales: Scales,
    ) -> None:
        """The variables and rows that are `absent` get no step. No Hessian stands for zero."""
        count, lengths = self.variables, scales.variables
        metric = scales.objective / lengths**2
        curvature = stiffness if hessian is None else stiffness + hessian.diagonal()
        yielding = 1 / np.sqrt(np.fmax(metric, abs(curvature)))
        norms = row_lengths(jacobian, np.where(absent[:count], 0.0, yielding))[1:] ** 2
        usual = scales.rows**2 / scales.objective
        natural = np.concatenate([metric, np.where(norms > 1e-24 * usual, norms, usual)])
        diagonal = np.concatenate([curvature, -give])
        squares = np.where(absent, 0.0, 1 / np.maximum(natural, abs(diagonal)))
        self._scales, self._unit = np.sqrt(squares), natural * squares
        self._diagonal = np.where(absent, self._signs, diagonal * squares)
        self.matrix.fill(hessian, jacobian, self._scales)

    def factor(self, shift: float = 0.0) -> bool:
        """Whether H, so shifted, is positive definite along the rows."""
        count, (primal, dual) = self.variables, self.matrix.regularisation
        diagonal = self._diagonal.copy()
        if shift:
            diagonal[:count] += shift * self._unit[:count]
        regularised = diagonal.copy()
        regularised[count:] -= dual * self._unit[count:]
        if primal:
            regularised[:count] += primal * self._unit[:count] * (abs(diagonal[:count]) < primal)
        self.shift, self._abstain = shift, self._abstain - 1
        self._pivoted = None
        negative = self.matrix.factor(diagonal, regularised)
        self.singular = negative < 0
        # Too few can only come of rounding in the rows' pivots, which no shift would mend.
        return 0 <= negative <= self.rows

    def convexify(self, least: float = 0.0) -> bool:
        """Factor with about the smallest shift from `least` up that makes the step a descent."""
        if self.factor(least):
            return True
        last = self._last_shift
        shift = max(last / 3 if last else _FIRST_SHIFT, _LEAST_SHIFT, 4 * least)
        while not self.factor(shift):
            shift *= 8 if last else 30
            if shift > _MOST_SHIFT or self._expired():
                return False
        self._last_shift = shift
        return True

    @property
    def is_sturdy(self) -> bool:
        """Whether the latest factors were found with pivoting."""
        return isinstance(self.matrix, DenseSaddle) or self._pivoted is not None

    def solve(
        self, primal: Array, dual: Array, *, rough: bool = False, pivots: bool = True
    ) -> tuple[Array, Array]:
        """The step is NaN if it would need `pivots` that are not allowed."""
        side = np.concatenate([primal, dual]) * self._scales
        step = self._solved(side, _POOR if rough else _ACCURATE, pivots) * self._scales
        return step[: self.variables], step[self.variables :]

    def _solved(self, side: Array, accuracy: float, pivots: bool) -> Array:
        matrix = self.matrix
        solution, error = self._refined(self._pivoted or matrix.solve, side, accuracy)
        if error <= _POOR:
            return solution
        if not pivots:
            return np.full(len(side), np.nan)
        if self._pivoted is None and self._abstain <= 0 and not self._expired():
            if pivoted := matrix.pivoted(1e-20 * self._signs):
                solution, error = self._refined(pivoted, side, accuracy)
                if error <= _POOR:
                    self._pivoted = pivoted
                    return solution
            self._abstain = 5
        # The rows contradict each other. Asking only for what can be had keeps dy from exploding.
        solution = matrix.solve(side)
        side[self.variables :] = matrix.times(solution)[self.variables :]
        return matrix.solve(side)

    def _refined(self, solve: Solve, side: Array, accuracy: float) -> tuple[Array, float]:
        """A solution and its relative residual, by conjugate residuals with `solve` as a guide.

        Plain refinement would stall on the few slow modes that regularisation distorts.
        """
        times, size = self.matrix.times, _norm(side)
        solution = solve(side)
        residual = side - times(solution)
        error = _norm(residual)
        earlier: list[tuple[Array, Array]] = []
        while error > accuracy * size and len(earlier) < _REFINEMENTS:
            move = solve(residual)
            image = times(move)
            for old_move, old_image in earlier:
                share = image @ old_image
                move, image = move - share * old_move, image - share * old_image
            length = _norm(image)
            if not length > 1e-14 * _norm(move):
                break
            earlier.append((move / length, image / length))
            trial = solution + (residual @ image) / length**2 * move
            residual = side - times(trial)
            previous, error = error, min(error, _norm(residual))
            if error < previous:
                solution = trial
            if not error < (0.5 if error <= _POOR * size else 0.999) * previous:
                break
        return solution, error / size if size else 0.0


def _norm(vector: Array) -> float:
    return math.sqrt(vector @ vector)
