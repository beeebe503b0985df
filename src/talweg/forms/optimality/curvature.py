"""The Lagrangian's curvature on a face: dense, sparse, or known by its products alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from talweg.arrays import Array, PerEntry
from talweg.forms.optimality.face import Face
from talweg.forms.optimality.tangent import Saddle, Tangent, largest, reciprocal, scaled
from talweg.linear.compressed import by_row
from talweg.linear.lengthy import decomposed
from talweg.linear.ordering import fills_in

_MOST_PRODUCTS = 5000


@cache
def _table() -> Array:
    random = np.random.default_rng(0)
    return random.choice([-1.0, 1.0], 4099) * random.uniform(0.6, 1.0, 4099)


@cache
def _upper_triangle(size: int) -> Array:
    return np.triu(np.ones((size, size)))


def scatter(size: int, draw: int = 0) -> Array:
    """Numbers near 1 and -1 that follow no pattern, the same on every call."""
    if size + draw * 61 <= len(_table()):
        return _table()[draw * 61 : draw * 61 + size]
    random = np.random.default_rng(draw)
    return random.choice([-1.0, 1.0], size) * random.uniform(0.6, 1.0, size)


class Curvature(ABC):
    """Splits the steps along a face into *stiff* ones, of clearly positive curvature, and others.

    A step of unit size along a direction from here changes a quadratic objective by about 1.
    """

    #: Directions that are not stiff, and one of negative curvature if any was seen.
    flat: list[Array]
    negative: Array | None = None
    #: False if some directions could not be examined.
    complete = True

    @abstractmethod
    def newton(self, gradient: Array) -> Array:
        """The step along stiff directions that cancels `gradient`."""

    @abstractmethod
    def mixture(self) -> Array:
        """A direction with about a unit step along every stiff one."""

    @abstractmethod
    def components(self, gradient: Array) -> Array:
        """The slopes along the directions that `mixture` is made of."""

    @abstractmethod
    def demote(self, error: Callable[[Array], Array], gradient: Array) -> None:
        """Count as flat the directions along which curvature is not steady.

        `error(direction)` is the error of the quadratic model's gradient, per unit of step.
        """


def curvature_on(
    face: Face, tangent: Tangent | None, held: Array, expired: Callable[[], bool]
) -> Curvature:
    if isinstance(face.hessian, np.ndarray):
        return _Dense(face, tangent, held)
    if face.hessian is None or (tangent is None and fills_in(face.hessian)):
        return _Implicit(face, tangent, held, expired)
    return _Sparse(face, tangent, held)


class _Dense(Curvature):
    """Pivoted Cholesky factors. Eigenvectors would mix coordinates that have nothing in common."""

    def __init__(self, face: Face, tangent: Tangent | None, held: Array) -> None:
        hessian, free = face.hessian, None
        if tangent is not None:
            basis = tangent.basis()
            terms = ((abs(hessian) @ abs(basis)) * abs(basis)).sum(axis=0)
            basis *= np.sqrt(reciprocal(terms))
            reduced = basis.T @ hessian @ basis
        else:
            scales = face.lengths / face.unit**0.5
            if held.any():
                free = np.flatnonzero(~held)
                hessian, scales = hessian[free][:, free], scales[free]
            reduced = hessian * scales * scales[:, None]
        size, self.flat = len(reduced), []
        if not size:
            self.stiff = np.zeros((len(held), 0))
            return
        least = max(1e-11, face.precision**0.7)
        factor, order, rank, _ = lapack.dpstrf(reduced, tol=least)
        rank = rank if reduced.diagonal().max() > least else 0
        order -= 1
        triangle = factor * _upper_triangle(size) if size <= 64 else np.triu(factor)
        if rank < size:
            triangle[rank:] = np.eye(size)[rank:]
        # Its columns are conjugate directions, the stiff ones first.
        inverse = np.empty((size, size))
        inverse[order] = lapack.dtrtri(triangle)[0]
        if tangent is not None:
            directions = basis @ inverse
        elif free is None:
            directions = inverse * scales[:, None]
        else:
            directions = np.zeros((len(held), size))
            directions[free] = inverse * scales[:, None]
        self.stiff = directions[:, :rank]
        if rank < size:
            self.flat = list(directions[:, rank:].T)
            rest = inverse[:, rank:].T @ reduced @ inverse[:, rank:]
            balance = np.sqrt(reciprocal(largest(rest, 0)))
            balance *= np.sqrt(reciprocal(largest(rest * balance * balance[:, None], 0)))
            values, vectors = decomposed(
                np.linalg.eigh, np.nan_to_num(rest * balance * balance[:, None])
            )
            if values[0] < -1e-8:
                lowest = balance * vectors[:, 0]
                self.negative = directions[:, rank:] @ (lowest / abs(lowest).max())

    def newton(self, gradient: Array) -> Array:
        return -(self.stiff @ (gradient @ self.stiff))

    def mixture(self) -> Array:
        return self.stiff @ scatter(self.stiff.shape[1])

    def components(self, gradient: Array) -> Array:
        return gradient @ self.stiff

    def demote(self, error: Callable[[Array], Array], gradient: Array) -> None:
        steady, end, count = np.ones(self.stiff.shape[1], bool), self.stiff.shape[1], 12
        while end:
            # The weakest come last. Once they are set aside, one mixture may clear all the others.
            for k in range(max(end - count, 0), end):
                steady[k] = abs(error(self.stiff[:, k]) @ self.stiff[:, k]) <= 0.1
            end, count = max(end - count, 0), 2 * count
            rest = self.stiff[:, :end]
            if end and abs(error(rest @ scatter(end)) @ rest).max() <= 0.1:
                break
        self.flat += list(self.stiff[:, ~steady].T)
        self.stiff = self.stiff[:, steady]


class _Large(Curvature):
    """With no basis of the face, the weakest directions are found from random starts."""

    def __init__(self, face: Face, tangent: Tangent | None, held: Array) -> None:
        self.face, self.tangent, self.flat = face, tangent, []
        self.free = ~held
        self.scales = face.lengths * self.free / face.unit**0.5

    def _project(self, vector: Array) -> Array:
        return vector if self.tangent is None else self.tangent.project(vector)

    def _times(self, vector: Array) -> Array:
        return self.scales * self.face.product(self.scales * vector)

    def mixture(self) -> Array:
        return self.scales * self._project(scatter(len(self.scales)) * self.free)

    def components(self, gradient: Array) -> Array:
        return gradient * self.scales

    def demote(self, error: Callable[[Array], Array], gradient: Array) -> None:
        mixture = self.mixture()
        errors = np.maximum(*(abs(self.components(error(side * mixture))) for side in (1, -1)))
        unsteady = ~(errors <= 0.1)
        if unsteady.any():
            worst = np.argsort(-np.nan_to_num(errors, nan=np.inf))[: unsteady.sum()]
            picks = np.unique(worst[np.linspace(0, len(worst) - 1, 4).astype(int)])
            vectors = [self.components(gradient) * unsteady, scatter(len(errors), 1) * unsteady]
            vectors += [np.eye(1, len(errors), pick)[0] for pick in picks]
            projected = [self._project(vector) for vector in vectors if vector.any()]
            self.flat += [self.scales * v / np.linalg.norm(v) for v in projected if v.any()]


class _Sparse(_Large):
    """The inertia of the KKT matrix counts the directions of negative curvature."""

    def __init__(self, face: Face, tangent: Tangent | None, held: Array) -> None:
        super().__init__(face, tangent, held)
        top = scaled(face.hessian, self.scales, self.scales)
        diagonal = top.diagonal() + held
        rows = sp.csr_array((0, len(held))) if tangent is None else tangent.rows
        self.saddle = Saddle(diagonal, top, rows)
        least = shift = max(1e-13, face.precision**0.8)
        # Eliminating a constraint multiplies rounding errors by the inverse of its slack.
        doubt = least if tangent is None else max(least, 1e-7)
        ceiling = 10 * (by_row(np.add, top, abs(top.data)) + held).max() + 1
        while not self._factorise(shift, 1e-8) and shift <= ceiling:
            if shift == doubt and rows.shape[0] > 1000:
                # A long chain of rows is nearly dependent, and the usual slack would set it free.
                firm = min(rows.shape[0] / 30, 1e3)
                shifts = np.where(abs(diagonal) < 1e-8, 1e-8 * firm, doubt)
                if self._factorise(shifts, 1e-8 / firm):
                    break
            shift = doubt if shift < doubt else max(8 * shift, 1e-6)
        least = min(shift, doubt)
        self.passes = 3 if shift == least else 0
        for draw in range(3):
            vector = scatter(len(held), draw) * self.free
            for _ in range(3 if shift == least else 40):
                vector = self.saddle.solve(vector, None, 0)[: len(held)] * self.free
                vector /= np.linalg.norm(vector) or 1.0
            vector = self._project(vector)
            length = np.linalg.norm(vector)
            lowest = vector @ self._times(vector)
            if length < 0.1 or (shift == least and lowest > 10 * least):
                break
            self.flat.append(self.scales * vector)
            if lowest < 0:
                self.negative = self.flat[-1]
                break
        self.complete = shift == least or self.negative is not None or bool(length < 0.1)

    def _factorise(self, shift: PerEntry, slack: float) -> bool:
        """Whether the shifted curvature is positive along the rows."""
        try:
            return self.saddle.factorise(shift, slack).negatives() == self.saddle.count
        except np.linalg.LinAlgError:
            return False

    def newton(self, gradient: Array) -> Array:
        solution = self.saddle.solve(-gradient * self.scales, None, self.passes)
        return self.scales * solution[: len(gradient)]


class _Implicit(_Large):
    """Conjugate gradients are Lanczos steps: from a random target they cannot converge without
    meeting any direction of low curvature that there is."""

    def __init__(
        self, face: Face, tangent: Tangent | None, held: Array, expired: Callable[[], bool]
    ) -> None:
        super().__init__(face, tangent, held)
        self.expired = expired
        _, weakest, self.complete = self._solve(scatter(len(held)) * self.free, 1e-4)
        if weakest is not None:
            self.flat.append(self.scales * weakest)
            if weakest @ self._times(weakest) < 0:
                self.negative = self.flat[-1]

    def _solve(self, target: Array, accuracy: float) -> tuple[Array, Array | None, bool]:
        """The solution, a direction that is not stiff if one is met, and whether it finished."""
        residual = self._project(target)
        solution, direction = np.zeros(len(target)), residual
        size, goal = residual @ residual, accuracy * abs(target).max()
        for _ in range(_MOST_PRODUCTS):
            if size <= goal**2:
                return solution, None, True
            image, square = self._project(self._times(direction)), direction @ direction
            bend = direction @ image
            if not bend > max(1e-11, self.face.precision**0.7) * square:
                return solution, direction / square**0.5, True
            solution = solution + size / bend * direction
            residual = residual - size / bend * image
            previous, size = size, residual @ residual
            direction = residual + size / previous * direction
            if self.expired():
                break
        return solution, None, False

    def newton(self, gradient: Array) -> Array:
        return self.scales * self._solve(-gradient * self.scales, 1e-3)[0]
