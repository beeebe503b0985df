"""Solve weighted, ridged least-squares systems by the cheapest method that is accurate."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from scipy.linalg import lapack

from talweg.arrays import EPSILON, Array, PerEntry, compact, pick, spread
from talweg.linear.conjugate_gradients import centred_product, conjugate_gradient, jacobi_diagonal
from talweg.linear.design import Design, is_constant
from talweg.linear.lengthy import decomposed, dpotrf
from talweg.linear.matrices import Sparse
from talweg.linear.ordering import banded_places
from talweg.linear.outputs import Coupled, diagonal_of
from talweg.linear.semidefinite import symmetric_lu
from talweg.linear.threads import over_blocks

#: Refinement gains four digits a step from a Gram matrix whose condition number is under this.
_GRAM_CONDITION = 1e12
#: The longest side of a matrix that is factored densely, for dense and for sparse data.
_DENSE_SIDE, _SPARSE_SIDE = 12_000, 1_500
#: Conjugate gradients whose residual's square grows so much have met a singular system's rounding.
_DIVERGED = 1e9


class NormalEquations(ABC):
    """Minimises |A @ x - rows|**2 / 2 + |x|**2 / 2 - columns @ x, in the norms `weights`, `ridge`.

    One solve may be rough; callers refine. Of many minimisers, it gives the shortest.
    """

    #: An estimate for A with its columns scaled to equal length.
    condition = 1.0
    full_rank = True
    #: Whether `solve` iterates, gaining a few digits for each call, rather than using a factor.
    is_iterative = False

    def __init__(self, design: Design, weights: PerEntry, ridge: Array) -> None:
        self.design, self.weights, self.ridge = design, weights, ridge

    def solve(self, rows: Array | None, columns: Array) -> Array:
        if rows is not None:
            columns = columns + self.design.adjoint(self.weights * rows)
        return self._inverse(columns)

    def refinements(self) -> "list[NormalEquations]":
        """Solvers to apply in turn, to bring A.T @ residual down to rounding error."""
        return [self] * (2 if self.condition < 1e4 else 4)

    @abstractmethod
    def _inverse(self, right_side: Array) -> Array: ...


def factorise(design: Design, weights: PerEntry, ridge: Array | None = None) -> NormalEquations:
    ridge = np.zeros(design.width) if ridge is None else ridge
    if isinstance(weights, Coupled):
        return _coupled(design, weights)
    if min(design.count, design.width) > (_SPARSE_SIDE if design.is_sparse else _DENSE_SIDE):
        with suppress(la.LinAlgError):
            if design.is_sparse and not design.intercept:
                return _SparseGram(design, weights, ridge)
        return _Iterative(design, weights, ridge)
    wide = design.width > design.count
    try:
        return (RowGram if wide else _ColumnGram)(design, weights, ridge)
    except la.LinAlgError:
        with suppress(la.LinAlgError):
            if design.count > 2 * design.width and design.count * design.width**2 > 1e7:
                return _DependentGram(design, weights, ridge)
        rows = design.count + int(np.count_nonzero(ridge))
        side = min(rows, design.width)
        if side * design.width > _DENSE_SIDE**2 or side > max(design.count, _SPARSE_SIDE):
            return _Iterative(design, weights, ridge)
        return _Orthogonal(design, weights, ridge)


def row_inverse(design: Design, weights: PerEntry, ridge: Array) -> Callable[[Array], Array] | None:
    """For wide data with a ridge: the inverse Hessian of the features, if it is accurate enough."""
    try:
        equations = RowGram(design, weights, np.append(ridge, np.zeros(int(design.intercept))))
    except la.LinAlgError:
        return None
    zeros = np.zeros(int(design.intercept))
    return lambda residual: equations.solve(None, np.append(residual, zeros))[: design.features]


def _coupled(design: Design, weights: Any) -> NormalEquations:
    """Such weights make every system singular, so a slight ridge stands in for a pseudo-inverse."""
    squares = design.matrix().moments(weights.diagonal, centred=False)[1]
    ridge = 1e-9 * np.where(squares > 0, squares, 1.0)
    equations: NormalEquations | None = None
    with suppress(la.LinAlgError):
        if design.width <= 3 * _SPARSE_SIDE:
            equations = _ColumnGram(design, weights, ridge)
    equations = equations or _Iterative(design, weights, ridge)
    equations.full_rank, equations.condition = False, 1e5
    return equations


def cholesky(gram: Array, worst_condition: float) -> tuple[Array, float]:
    """Upper R with R.T @ R = gram, and the condition number of `gram` with a unit diagonal."""
    lengths = np.sqrt(np.maximum(gram.diagonal(), 0.0))
    if not lengths.all():
        raise la.LinAlgError("A column is zero.")
    balanced = gram / lengths / lengths[:, None]
    factor, failed = dpotrf(balanced.T)
    reciprocal = 0.0 if failed else lapack.dpocon(factor, abs(balanced).sum(axis=0).max())[0]
    if not reciprocal * worst_condition > 1:
        raise la.LinAlgError("The Gram matrix is too close to singular.")
    return factor * lengths, 1 / reciprocal


def triangular_root(gram: Array, least_damping: float = 1e-12) -> Array:
    """R with R.T @ R = gram, once the diagonal is raised enough to outweigh rounding."""
    diagonal = gram.diagonal().copy()
    for damping in (least_damping, 1e-9, 1e-6, 1e-3, 1.0):
        np.fill_diagonal(gram, np.where(diagonal > 0, diagonal * (1 + damping), 1.0))
        factor, failed = dpotrf(gram.T)
        if not failed:
            return factor * (diagonal > 0)
    return np.diag(np.sqrt(abs(diagonal)))


def triangular_factor(read: Any, count: int, width: int) -> Array:
    """R of the QR factorisation of the `count` rows that `read(block)` gives, block by block."""
    factors: dict[int, Array] = {}
    block = max(8 * width, 2**16 // max(width, 1))

    def reduce(share: slice) -> None:
        factor = np.zeros((0, width))
        for start in range(share.start, share.stop, block):
            rows = read(slice(start, min(start + block, share.stop)))
            factor = _qr(np.vstack([factor, rows]))
        factors[share.start] = factor

    over_blocks(reduce, count, count * width * width / 8 if count > 2 * block else 0)
    ordered = [factors[start] for start in sorted(factors)]
    return ordered[0] if len(ordered) == 1 else _qr(np.vstack(ordered))


def _qr(rows: Array) -> Array:
    return (
        rows if len(rows) <= rows.shape[1] else np.asarray(decomposed(np.linalg.qr, rows, mode="r"))
    )


def weighted_rows(design: Design, weights: PerEntry) -> Any:
    """A reader of blocks of sqrt(weights) * design, the intercept's column included."""

    def read(block: slice) -> Array:
        return np.sqrt(np.reshape(pick(weights, block), (-1, 1))) * design.rows(block)

    return read


class _Centred(NormalEquations):
    """Takes the intercept out by centring the other columns, which also conditions them."""

    def __init__(self, design: Design, weights: PerEntry, ridge: Array) -> None:
        super().__init__(design, weights, ridge)
        self.matrix = design.matrix()
        self.total_weight = float(spread(diagonal_of(weights), design.count).sum())
        self.centre = self.matrix.means(weights) if design.intercept else None
        if not self.total_weight > 0 and design.intercept:
            self.total_weight = np.inf

    def _inverse(self, right_side: Array) -> Array:
        if self.centre is None:
            return self._inverse_centred(right_side)
        x = self._inverse_centred(right_side[:-1] - self.centre * right_side[-1])
        return np.concatenate((x, [right_side[-1] / self.total_weight - self.centre @ x]))

    @abstractmethod
    def _inverse_centred(self, right_side: Array) -> Array: ...


class _ColumnGram(_Centred):
    def __init__(self, design: Design, weights: PerEntry, ridge: Array) -> None:
        super().__init__(design, weights, ridge)
        self.factor = np.zeros((0, 0))
        if not design.features:
            return
        gram = self.matrix.gram(weights, self.centre)
        if self.centre is not None:
            constant = is_constant(self.centre, gram.diagonal(), self.total_weight)
            gram[constant] = gram[:, constant] = 0.0
        gram.flat[:: len(gram) + 1] += ridge[: design.features]
        self.factor, condition = cholesky(gram, _GRAM_CONDITION)
        if self.centre is not None:
            condition *= 1 + (self.total_weight * self.centre**2 / gram.diagonal()).max()
        self.condition = condition**0.5

    def _inverse_centred(self, right_side: Array) -> Array:
        return lapack.dpotrs(self.factor, right_side)[0] if len(right_side) else right_side


class _DependentGram(NormalEquations):
    """For columns that are either clearly independent or exactly dependent, as indicators are.

    A Gram matrix cannot tell exact dependence from near, so each is checked on the data.
    """

    full_rank = False

    def __init__(self, design: Design, weights: PerEntry, ridge: Array) -> None:
        super().__init__(design, weights, ridge)
        each, features = spread(weights, design.count), design.features
        gram = np.zeros((design.width,) * 2)
        gram[:features, :features] = design.matrix().gram(weights)
        if design.intercept:
            gram[-1] = gram[:, -1] = design.adjoint(each)
        gram[np.diag_indices(len(gram))] += ridge
        present = np.flatnonzero(gram.diagonal())
        lengths = np.sqrt(gram.diagonal()[present])
        if not 0 < lengths.max(initial=0.0) < 1e5 * lengths.min(initial=np.inf):
            raise la.LinAlgError("The shortest solution would be inaccurate.")
        balanced = gram[np.ix_(present, present)] / lengths / lengths[:, None]
        factor, order, rank, _ = lapack.dpstrf(balanced.T, tol=1e-7, overwrite_a=True)
        order, lengths = present[order - 1], lengths[order - 1]
        self.kept, self.factor = order[:rank], np.triu(factor[:rank, :rank]) * lengths[:rank]
        self.condition = 10 * rank**0.5 / factor[rank - 1, rank - 1]
        null = -self._basic(gram[order[rank:]])
        null[np.arange(len(null)), order[rank:]] = 1.0
        if not len(null) or design.stored_size() * len(null) > design.count * design.width**2 / 4:
            raise la.LinAlgError("QR is as quick.")
        step = max(1, 2**21 // design.count)
        for first in range(0, len(null), step):
            part = null[first : first + step]
            part -= self._basic(design.adjoint(each * design.apply(part)) + ridge * part)
            left = design.apply(part) ** 2 @ each + part**2 @ ridge
            if not (left <= (16 * EPSILON) ** 2 * (part**2 @ gram.diagonal())).all():
                raise la.LinAlgError("Some columns are only nearly dependent.")
        self.null = np.linalg.qr(null.T)[0]

    def _basic(self, right_sides: Array) -> Array:
        """Solutions that use only the independent columns."""
        x = np.zeros(right_sides.shape)
        if x.size:
            x[..., self.kept] = lapack.dpotrs(self.factor, right_sides[..., self.kept].T)[0].T
        return x

    def _inverse(self, right_side: Array) -> Array:
        x = self._basic(right_side)
        return x - self.null @ (x @ self.null)


class RowGram(NormalEquations):
    """For more columns than rows: factors A @ A.T, and solves for unridged columns apart."""

    def __init__(self, design: Design, weights: PerEntry, ridge: Array) -> None:
        super().__init__(design, weights, ridge)
        self.ridged = self.full_rank = bool(ridge.any())
        self.root = np.sqrt(spread(weights, design.count))
        self.free = np.flatnonzero(ridge == 0) if self.ridged else np.zeros(0, int)
        if len(self.free) > design.count:
            raise la.LinAlgError("The unridged columns are dependent.")
        self.spread = 1 / np.where(ridge > 0, ridge, np.inf) if self.ridged else np.ones(len(ridge))
        matrix = design.matrix()
        gram = matrix.transposed().gram(compact(self.spread[: design.features]))
        if design.intercept:
            gram += self.spread[-1]
        gram *= np.outer(self.root, self.root)
        gram[np.diag_indices(len(gram))] += self.ridged
        self.factor = cholesky(gram, _GRAM_CONDITION)[0]
        if len(self.free):
            chosen = design.select(self.free[self.free < design.features])
            self.free_columns = weighted_rows(chosen, weights)(slice(None))
            self.free_solved = lapack.dpotrs(self.factor, self.free_columns)[0]
            self.free_factor = cholesky(self.free_columns.T @ self.free_solved, _GRAM_CONDITION)[0]

    def solve(self, rows: Array | None, columns: Array) -> Array:
        design = self.design
        image = self.root * design.apply(self.spread * columns)
        target = 0.0 if rows is None else self.root * rows
        if not self.ridged:
            dual = lapack.dpotrs(self.factor, target + lapack.dpotrs(self.factor, image)[0])[0]
            return design.adjoint(self.root * dual)
        x, dual = self._with_dual(target - image, columns)
        if rows is not None:  # A caller's refinement would only repeat the same solve.
            x += self._with_dual(target - self.root * design.apply(x) - dual, 0 * columns)[0]
        return x

    def residuals(self, rows: Array, columns: Array) -> Array:
        """Under a ridge, rows - A @ solution where there is weight, found without subtracting."""
        image = self.design.apply(self.spread * columns)
        dual = self._with_dual(self.root * (rows - image), columns)[1]
        return dual / np.where(self.root > 0, self.root, np.inf)

    def _with_dual(self, right_side: Array, columns: Array) -> tuple[Array, Array]:
        """Under a ridge: the solution and its residuals, for one system or a batch."""
        dual = lapack.dpotrs(self.factor, right_side.T)[0].T
        free_part = columns[..., self.free]
        if len(self.free):
            pull = dual @ self.free_columns + free_part
            free_part = lapack.dpotrs(self.free_factor, pull.T)[0].T
            dual -= free_part @ self.free_solved.T
        x = self.spread * (columns + self.design.adjoint(self.root * dual))
        x[..., self.free] = free_part
        return x, dual

    def _inverse(self, right_side: Array) -> Array:
        return self.solve(None, right_side)


class _Orthogonal(NormalEquations):
    """QR, then the equilibrated factor's singular values, which decide the rank to rounding."""

    def __init__(self, design: Design, weights: PerEntry, ridge: Array) -> None:
        super().__init__(design, weights, ridge)
        factor = triangular_factor(weighted_rows(design, weights), design.count, design.width)
        ridged = np.flatnonzero(ridge)
        ridge_rows = np.zeros((len(ridged), design.width))
        ridge_rows[np.arange(len(ridged)), ridged] = np.sqrt(ridge[ridged])
        factor = np.vstack([factor, ridge_rows])
        lengths = np.hypot.reduce(factor, axis=0, initial=0.0)  # Squares could overflow.
        self.lengths = np.where(lengths > 0, lengths, 1.0)
        _, values, basis = decomposed(np.linalg.svd, factor / self.lengths, full_matrices=False)
        # On data with few distinct values, QR's errors add up over the rows instead of cancelling.
        kept = values > values[0] * EPSILON * (8 + 2 * design.width**0.5 + design.count / 4)
        self.values, self.basis = values[kept], basis[kept] * (lengths > 0)
        self.full_rank = len(self.values) == design.width
        self.condition = values[0] / self.values[-1] if kept.any() else 1.0
        if not self.full_rank:
            # Householder QR copes with rows of very different sizes when the largest come first.
            self.order = np.argsort(-lengths)
            self.row_space = decomposed(
                la.qr, (self.basis * lengths).T[self.order], mode="economic"
            )

    def refinements(self) -> list[NormalEquations]:
        # A step along a weak direction cancels, and leaves new error along the strong ones.
        steps: list[NormalEquations] = [self, self]
        for limit in 1e9, 1e6, 1e3:
            if self.condition > limit:
                steps.append(strong := copy.copy(self))
                strong.values = np.where(self.values * limit > self.values[0], self.values, np.inf)
        return steps

    def _inverse(self, right_side: Array) -> Array:
        coordinates = self.basis @ (right_side / self.lengths) / self.values**2
        if self.full_rank or not len(coordinates):
            return coordinates @ self.basis / self.lengths
        q, r = self.row_space
        x = np.empty(len(right_side))
        x[self.order] = q @ la.solve_triangular(r, coordinates, trans="T", check_finite=False)
        return x


class _SparseGram(NormalEquations):
    """A sparse factorisation, where a narrow band promises little fill, as in smoothing."""

    def __init__(self, design: Design, weights: PerEntry, ridge: Array) -> None:
        super().__init__(design, weights, ridge)
        matrix = design.matrix()
        if not isinstance(matrix, Sparse) or matrix.gram_work() > 12 * matrix.stored_size():
            raise la.LinAlgError("The Gram matrix would fill in.")
        rows = sp.diags_array(np.sqrt(spread(weights, design.count))) @ matrix.matrix()
        gram = (rows.T @ rows + sp.diags_array(ridge)).tocsr()
        places = banded_places(gram)
        band = abs(np.subtract(*(places[axis] for axis in gram.tocoo().coords))).max(initial=0)
        if band > 4 * design.width**0.5:
            raise la.LinAlgError("The factor would fill in.")
        self.factor = symmetric_lu(gram)
        ratios = self.factor.U.diagonal()[self.factor.perm_c] / gram.diagonal()
        if not ratios.min() * _GRAM_CONDITION > 1:
            raise la.LinAlgError("The Gram matrix is too close to singular.")
        self.condition = ratios.min() ** -0.5

    def _inverse(self, right_side: Array) -> Array:
        return self.factor.solve(right_side)


class _Iterative(_Centred):
    """Conjugate gradients, for what is too large to factor."""

    full_rank = False  # Not known to be.
    is_iterative = True

    def __init__(self, design: Design, weights: PerEntry, ridge: Array) -> None:
        super().__init__(design, weights, ridge)
        squares = self.matrix.moments(weights, design.intercept)[1]
        diagonal = jacobi_diagonal(squares, ridge[: design.features])
        present = diagonal > 0
        self.scaling = present / np.where(present, diagonal, 1.0)
        # Scaling columns changes which minimiser is found, so without a ridge it has to be needed.
        self.is_even = not ridge.any() and squares.max() < 1e6 * squares[present].min(
            initial=np.inf
        )
        #: The square of the length of the rows that the right side came from.
        self.source = 0.0

    def solve(self, rows: Array | None, columns: Array) -> Array:
        self.source = 0.0 if rows is None else float(rows @ (self.weights * rows))
        return super().solve(rows, columns)

    def _inverse_centred(self, right_side: Array) -> Array:
        ridge, scaling = self.ridge[: self.design.features], self.scaling

        def product(x: Array) -> Array:
            return centred_product(self.matrix, self.weights, self.centre, x) + ridge * x

        # A slight correction, or one to a dual vector, need not be the shortest.
        if self.is_even and 0 < 1e-12 * self.source < right_side @ (scaling * right_side):
            return conjugate_gradient(product, right_side, np.copy, 0.0, 1e-18, 2000, _DIVERGED)
        rounding = 0.0 if ridge.any() else (4 * EPSILON) ** 2 * self.source
        return conjugate_gradient(
            product, right_side, scaling.__mul__, rounding, 1e-18, 2000, _DIVERGED
        )
