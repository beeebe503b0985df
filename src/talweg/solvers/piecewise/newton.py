"""Newton's equations of the interior point, factored on whichever side is shorter.

ridge * dx + M.T @ (y + dy) = -pull,    M @ dx - resistance * dy = -u
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, lapack

from talweg.arrays import EPSILON, Array
from talweg.linear.lengthy import dpotrf
from talweg.solvers.piecewise.standard import Standard


class Step(NamedTuple):
    x: Array
    u: Array
    y: Array


class Newton(ABC):
    def __init__(self, problem: Standard, resistance: Array) -> None:
        self.problem, self.weights = problem, 1 / resistance
        pin_weights = problem.pins.factors * self.weights[problem.count :]
        self.diagonal = problem.ridge + problem.pinned(pin_weights)

    @abstractmethod
    def solve(self, pull: Array, y: Array, u: Array) -> Step: ...


def factorise(problem: Standard, resistance: Array) -> Newton:
    count, width = problem.matrix.shape
    return (_ByColumn if width <= count else _ByRow)(problem, resistance)


class Cholesky:
    """Of a matrix that may be singular to rounding: then its diagonal is raised a little."""

    def __init__(self, gram: Array) -> None:
        diagonal = gram.diagonal()
        diagonal = np.where(diagonal > 0, diagonal, 1.0)
        for lift in 4 * EPSILON * 100.0 ** np.arange(6):
            np.fill_diagonal(gram, diagonal * (1 + lift))
            self.factor, failed = dpotrf(gram.T, lower=True, clean=False)
            if not failed:
                return
        raise LinAlgError("Newton's equations are not positive definite.")

    def solve(self, right_side: Array) -> Array:
        if not right_side.size:
            return right_side
        return lapack.dpotrs(self.factor, right_side, lower=True)[0]


class _ByColumn(Newton):
    def __init__(self, problem: Standard, resistance: Array) -> None:
        super().__init__(problem, resistance)
        gram = problem.matrix.gram(self.weights[: problem.count])
        gram[np.diag_indices(len(gram))] += self.diagonal
        self.factor = Cholesky(gram)

    def solve(self, pull: Array, y: Array, u: Array) -> Step:
        dx = self.factor.solve(-pull - self.problem.adjoint(y + self.weights * u))
        du = self.problem.apply(dx)
        return Step(dx, du, self.weights * (du + u))


class _ByRow(Newton):
    """Eliminates the coordinates that have a diagonal, and solves for the free ones apart."""

    def __init__(self, problem: Standard, resistance: Array) -> None:
        super().__init__(problem, resistance)
        matrix = problem.matrix
        self.free = np.flatnonzero(self.diagonal == 0)
        self.give = 1 / np.where(self.diagonal > 0, self.diagonal, np.inf)
        if len(resistance) == problem.count:  # Without pins, every step has the same one.
            gram = problem.row_gram.copy()
        else:
            gram = matrix.transposed().gram(self.give)
        gram[np.diag_indices(len(gram))] += resistance[: problem.count]
        self.factor = Cholesky(gram)
        self.free_columns = matrix.select(self.free).rows(slice(None))
        self.free_solved = self.factor.solve(self.free_columns)
        self.free_factor = Cholesky(self.free_columns.T @ self.free_solved)

    def solve(self, pull: Array, y: Array, u: Array) -> Step:
        problem, matrix = self.problem, self.problem.matrix
        rows, pins = slice(problem.count), slice(problem.count, None)
        pull = pull + problem.adjoint(y) + problem.pinned(self.weights[pins] * u[pins])
        dy = self.factor.solve(u[rows] - matrix.apply(self.give * pull))
        free_step = self.free_factor.solve(-pull[self.free] - dy @ self.free_columns)
        dy += self.free_solved @ free_step
        dx = -self.give * (pull + matrix.adjoint(dy))
        dx[self.free] = free_step
        du = problem.apply(dx)
        return Step(dx, du, np.append(dy, self.weights[pins] * (du[pins] + u[pins])))
