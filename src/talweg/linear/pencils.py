"""The lowest eigenvalues of a symmetric matrix in a metric, and proofs that none lies lower."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array, as_dense
from talweg.linear.lengthy import dpotrf
from talweg.linear.ordering import fills_in
from talweg.linear.semidefinite import symmetric_lu

Solve = Callable[[Array], Array]

#: The longest side of a matrix that is worth writing out, and that can be.
_SMALL_SIDE, LONGEST_DENSE_SIDE = 200, 5000
#: Reducing a dense matrix with a longer side takes more than about a second.
_LONG_SIDE = 2800
_MOST_SHIFTS = 8
_CHANCE_OF_A_MISS = 1e-12


def definite_solver(matrix: Any) -> Solve | None:
    """Division by a symmetric matrix; None unless that is positive definite."""
    if not (matrix.diagonal() > 0).all():
        return None
    if sp.issparse(matrix):
        try:
            return symmetric_lu(matrix).solve
        except np.linalg.LinAlgError:
            return None
    factor, failed = dpotrf(matrix.T, lower=True, clean=False)
    return None if failed else partial(la.cho_solve, (factor, True), check_finite=False)


def symmetric_solver(matrix: Any) -> tuple[Solve, int] | None:
    """Division by a sparse symmetric matrix, and how many of its eigenvalues are negative."""
    try:
        factors = symmetric_lu(matrix, definite=False)
    except np.linalg.LinAlgError:
        return None
    return factors.solve, int(np.count_nonzero(factors.U.diagonal() < 0))


class Metric:
    """The inner product u @ matrix @ v. Making one raises `LinAlgError` if it is none."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, diagonal = matrix, matrix.diagonal()
        count = matrix.count_nonzero() if sp.issparse(matrix) else np.count_nonzero(matrix)
        self.is_diagonal = count == len(diagonal) and bool((diagonal > 0).all())
        self.is_identity = self.is_diagonal and bool((diagonal == 1).all())
        self._column = diagonal[:, None]
        self._solve = None if self.is_diagonal else definite_solver(matrix)
        if not (self.is_diagonal or self._solve):
            raise np.linalg.LinAlgError("The metric is not positive definite.")

    def times(self, columns: Array) -> Array:
        if self.is_diagonal:
            return columns if self.is_identity else self._column * columns
        return self.matrix @ columns

    def solve(self, columns: Array) -> Array:
        if self._solve is None:
            return columns if self.is_identity else columns / self._column
        return self._solve(columns)

    def orthonormal(self, columns: Array) -> Array:
        """The nearest orthonormal columns to some that are far from dependent."""
        for _ in range(3):
            values, vectors = np.linalg.eigh(columns.T @ self.times(columns))
            values = np.maximum(values, EPSILON * values[-1])
            columns = columns @ ((vectors / np.sqrt(values)) @ vectors.T)
            if values[-1] < 4 * values[0]:
                break
        return columns

    def basis(self, columns: Array) -> Array:
        """As many orthonormal columns, whose span holds these, dependent or not."""
        root = np.sqrt(self._column)
        basis = la.qr(root * columns, mode="economic", check_finite=False)[0] / root
        return basis if self.is_diagonal else self.orthonormal(basis)


class Pencil:
    """matrix - shift * metric, for any shift. It is sparse only if its factors are."""

    def __init__(self, matrix: Any, metric: Metric) -> None:
        self.matrix, self.metric, self.side = matrix, metric, matrix.shape[0]
        self.is_sparse = (
            sp.issparse(matrix)
            and sp.issparse(metric.matrix)
            and self.side > _SMALL_SIDE
            and not fills_in(sp.csr_array(abs(matrix) + abs(metric.matrix)))
        )
        self.can_factor = self.is_sparse or self.side <= LONGEST_DENSE_SIDE

    @cached_property
    def _aligned(self) -> tuple[Any, Array, Array]:
        """The matrix and the metric's entries on one pattern, and where its diagonal lies."""
        both = sp.csc_array(self.matrix + 1j * self.metric.matrix)
        both.sort_indices()
        pattern = sp.csc_array((both.data.real.copy(), both.indices, both.indptr), both.shape)
        columns = np.arange(self.side).repeat(np.diff(both.indptr))
        return pattern, both.data.imag.copy(), np.flatnonzero(both.indices == columns)

    def shifted(self, shift: float, diagonal: Array | float = 0.0) -> Any:
        if self.is_sparse:
            pattern, masses, on_diagonal = self._aligned
            values = pattern.data - shift * masses
            values[on_diagonal] += diagonal
            return sp.csc_array((values, pattern.indices, pattern.indptr), pattern.shape)
        shifted = np.array(as_dense(self.matrix))
        if self.metric.is_diagonal:
            diagonal = diagonal - shift * self.metric.matrix.diagonal()
        else:
            shifted -= shift * as_dense(self.metric.matrix)
        shifted.flat[:: self.side + 1] += diagonal
        return shifted

    @cached_property
    def _absolute(self) -> Any:
        return abs(self.matrix)

    @cached_property
    def floors(self) -> Array:
        """The left ends of Gershgorin's discs, which bound the spectrum in a diagonal metric."""
        diagonal = self.matrix.diagonal()
        ends = diagonal + abs(diagonal) - self._absolute.sum(axis=1)
        return ends / self.metric.matrix.diagonal()

    @cached_property
    def size(self) -> float:
        """About that of the largest eigenvalue."""
        return float((self._absolute.sum(axis=1) / self.metric.matrix.diagonal()).max()) or 1.0

    def term_sizes(self, vectors: Array) -> Array:
        """For each column, the size of the terms of its quadratic form."""
        return np.einsum("ij,ij->j", abs(vectors), self._absolute @ abs(vectors))

    def ritz(self, basis: Array) -> tuple[Array, Array]:
        """The best eigenpairs in the span of some orthonormal columns."""
        values, turn = np.linalg.eigh(basis.T @ (self.matrix @ basis))
        return values, basis @ turn

    def lowest(self, count: int, expired: Callable[[], Any]) -> tuple[Array, Array] | None:
        """Eigenvalues in rising order, with orthonormal vectors; None if they were not found."""
        if self.is_sparse and 4 * count < self.side:
            vectors = self._by_inversion(count, expired)
        elif self._only_multiplies(count):
            vectors = self._by_products(count, expired)
        else:
            # LAPACK's reduction cannot be interrupted.
            is_long = self.side > max(_LONG_SIDE, 50 * count)
            vectors = self._by_inversion(count, expired) if is_long else None
            if vectors is None and not (is_long and expired()):
                vectors = self._by_reduction(count)
        return None if vectors is None else self.ritz(self.metric.orthonormal(vectors))

    def _by_reduction(self, count: int) -> Array:
        metric = None if self.metric.is_identity else as_dense(self.metric.matrix)
        wanted = None if 4 * count > self.side else (0, count - 1)
        return la.eigh(as_dense(self.matrix), metric, subset_by_index=wanted)[1][:, :count]

    def _only_multiplies(self, count: int) -> bool:
        return not self.can_factor and 4 * count < self.side

    def _by_products(self, count: int, expired: Callable[[], Any]) -> Array | None:
        from scipy.sparse import linalg

        def operator(multiply: Solve) -> Any:
            def checked(vector: Array) -> Array:
                if expired():
                    raise TimeoutError
                return multiply(vector.reshape(-1, 1))

            return linalg.LinearOperator(self.matrix.shape, checked, dtype=float)

        # ARPACK's test is relative to each eigenvalue, so they are moved away from zero.
        metric = self.metric
        moved = operator(lambda v: self.matrix @ v / self.size - 2 * metric.times(v))
        options = {"v0": np.random.default_rng(0).standard_normal(self.side), "tol": 1e-14}
        if not metric.is_identity:
            options |= {"M": operator(metric.times), "Minv": operator(metric.solve)}
        try:
            width = min(self.side, 3 * count + 30)
            return linalg.eigsh(moved, count, which="SA", ncv=width, **options)[1]
        except (TimeoutError, linalg.ArpackError):
            return None

    def _by_inversion(self, count: int, expired: Callable[[], Any]) -> Array | None:
        """Lanczos on the inverse, from a shift below the spectrum that moves up to its end."""
        from scipy.sparse import linalg

        matrix, metric, size = self.matrix, self.metric, self.size
        shift = float(self.floors.min())
        margin = 64 * EPSILON * size
        while (solve := definite_solver(self.shifted(shift - margin))) is None:
            margin = max(4 * margin, 1e-3 * abs(shift), 1e-8 * size)
            if expired() or not margin < 1e12 * size:
                return None
        shift -= margin
        start = np.random.default_rng(0).standard_normal(self.side)

        def inverse(target: Array) -> Array:
            if expired():
                raise TimeoutError
            return size * solve(target)  # type: ignore[misc]

        def run(count: int, **options: Any) -> Any:
            # ARPACK's tests are not free of units, so it is given a matrix of size one.
            operator = linalg.LinearOperator(matrix.shape, inverse, dtype=float)
            mass = None if metric.is_identity else metric.matrix
            options |= {"sigma": shift / size, "OPinv": operator, "v0": start}
            return linalg.eigsh(matrix / size, count, mass, **options)

        try:
            for attempt in range(_MOST_SHIFTS):
                try:
                    return run(count, maxiter=6 + 4 * attempt**2, tol=1e-13)[1]
                except linalg.ArpackNoConvergence:
                    end = size * float(run(1, tol=1e-2)[0][0])
                nearer = end - 0.03 * (end - shift)
                if better := definite_solver(self.shifted(nearer)):
                    shift, solve = nearer, better
        except (TimeoutError, linalg.ArpackError):
            pass
        return None

    def is_above(
        self, values: Array, vectors: Array, margin: float, expired: Callable[[], Any]
    ) -> bool:
        """Whether the lowest eigenvalues are at least `values - margin`, one by one.

        They are if lifting the given eigenpairs to the last one leaves nothing below it.
        """
        if self._only_multiplies(len(values)):
            return self._is_above_by_products(values, vectors, margin, expired)
        shifted = self.shifted(values[-1] - margin)
        lift = self.metric.times(vectors) * np.sqrt(values[-1] - values)
        if not self.is_sparse:
            shifted += lift @ lift.T
            return definite_solver(shifted) is not None
        if (factors := symmetric_solver(shifted)) is None:
            return False
        # By Haynsworth's formula, the lift removes as many negative eigenvalues as this has.
        solved = factors[0](lift)
        small = np.eye(len(values)) + (lift.T @ solved + solved.T @ lift) / 2
        if not np.isfinite(small).all():
            return False
        return factors[1] == int(np.count_nonzero(np.linalg.eigvalsh(small) < 0))

    def _is_above_by_products(
        self, values: Array, vectors: Array, margin: float, expired: Callable[[], Any]
    ) -> bool:
        """Conjugate gradients on the lifted matrix, from a random right side.

        While they meet only positive curvature, the residual cannot shrink along an eigenvector
        below the shift. So one is missed only if the right side had next to none of it.
        """
        metric, shift = self.metric, values[-1] - margin / 2
        normals = metric.times(vectors)
        errors = self.matrix @ vectors - normals * values
        if not np.linalg.eigvalsh(errors.T @ metric.solve(errors))[-1] <= (margin / 2) ** 2:
            return False
        residual = np.random.default_rng(1).standard_normal((self.side, 1))
        residual *= np.sqrt(metric.matrix.diagonal())[:, None]
        direction = metric.solve(residual)
        size = float(np.vdot(residual, direction))
        enough = size * _CHANCE_OF_A_MISS**2 / self.side
        for _ in range(5 * self.side):
            image = self.matrix @ direction - shift * metric.times(direction)
            image += normals @ (2 * self.size * (normals.T @ direction))
            curvature = float(np.vdot(direction, image))
            if not curvature > 0 or expired():
                return False
            residual = residual - size / curvature * image
            scaled = metric.solve(residual)
            previous, size = size, float(np.vdot(residual, scaled))
            if size <= enough:
                return True
            direction = scaled + size / previous * direction
        return False
