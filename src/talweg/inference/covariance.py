"""Invert a fit's information, or show that it has no inverse.

Each function returns a root F of the covariance F @ F.T. The variance of a combination is then a
sum of squares, which loses no digits however strongly the estimates are correlated.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array
from talweg.errors import NoValueError
from talweg.expressions.data import dense
from talweg.linear import normal_equations

#: Up to this inflation of the variances, a Cholesky factor keeps nine digits.
_WELL_CONDITIONED = 1e7
#: With columns of length one, a smaller singular value cannot be told from rounding error.
_LEAST_SINGULAR_VALUE = 1e-13


class Singular(NoValueError):
    """The fit does not worsen along some direction, in which the `coordinates` move most."""

    def __init__(self, message: str, coordinates: Any = ()) -> None:
        super().__init__(message)
        self.coordinates = coordinates


def _singular(direction: Array) -> Singular:
    moved = np.flatnonzero(abs(direction) >= 0.1 * abs(direction).max())
    return Singular("the information matrix is singular", moved)


def from_jacobian(jacobian: Any, constraints: Any = None) -> Array:
    """A root of the inverse of J.T @ J, on the directions that `constraints` maps to zero."""
    gram = _finite(dense(jacobian.T @ jacobian))
    scale, basis = _coordinates(gram, constraints)
    root = _inverse_cholesky(_restricted(gram, scale, basis))
    if root is None:
        factor = triangular_factor(jacobian) / scale
        _, values, turn = np.linalg.svd(factor if basis is None else factor @ basis)
        if len(values) < len(turn) or values[-1] <= _LEAST_SINGULAR_VALUE:
            raise _singular(_expanded(turn[-1], basis))
        root = turn.T / values
    return _expanded(root, basis) / scale[:, None]


def from_information(
    information: Any, constraints: Any = None, product: Callable[[Array], Array] | None = None
) -> Array:
    """A root of the inverse of a symmetric matrix, on the directions that `constraints` allows.

    Writing out X.T @ W @ X squares the condition number of X. A `product` that multiplies by the
    factors in turn does not, and is used to win back the digits.
    """
    information = _finite(dense(information))
    scale, basis = _coordinates(information, constraints)
    restricted = _restricted(information, scale, basis)
    if (root := _inverse_cholesky(restricted)) is not None:
        return _expanded(root, basis) / scale[:, None]
    values, root = np.linalg.eigh(restricted)
    root, least = _expanded(root, basis), _LEAST_SINGULAR_VALUE
    if product is not None:
        rough = root / np.sqrt(np.maximum(abs(values), 4 * EPSILON)) / scale[:, None]
        whitened = _finite(np.array([product(column.copy()) for column in rough.T]) @ rough)
        values, turn = np.linalg.eigh((whitened + whitened.T) / 2)
        root, least = scale[:, None] * rough @ turn, (10 * least) ** 2
    curvatures = values / np.einsum("ij,ij->j", root, root)
    if curvatures.min() <= least:
        raise _singular(root[:, curvatures.argmin()])
    return root / np.sqrt(values) / scale[:, None]


def triangular_factor(matrix: Any) -> Array:
    """At most a square of rows with the Gram matrix of a dense or sparse `matrix`."""
    rows = sp.csr_array(matrix) if sp.issparse(matrix) else matrix
    return normal_equations.triangular_factor(lambda block: dense(rows[block]), *matrix.shape)


def tangents(constraints: Array) -> Array:
    """An orthonormal basis of the null space. Coordinates that cannot move have zero rows."""
    lengths = np.linalg.norm(constraints, axis=1)
    _, values, turn = np.linalg.svd(constraints[lengths > 0] / lengths[lengths > 0, None])
    basis = turn[np.count_nonzero(values > 100 * _LEAST_SINGULAR_VALUE) :].T
    return basis * (np.linalg.norm(basis, axis=1) > 16 * EPSILON)[:, None]


def multipliers(constraints: Array, gradient: Array) -> Array:
    """The weights of the constraints' rows that cancel `gradient`, whatever their units."""
    scaled = _finite(constraints)
    rows, columns = map(np.ones, scaled.shape)
    for _ in range(8):
        across, down = (np.sqrt(abs(scaled).max(axis)) for axis in (1, 0))
        across, down = np.where(across > 0, across, 1.0), np.where(down > 0, down, 1.0)
        scaled, rows, columns = scaled / across[:, None] / down, rows * across, columns * down
    return np.linalg.lstsq(scaled.T, -_finite(gradient) / columns)[0] / rows


def _finite(matrix: Array) -> Array:
    if not np.isfinite(matrix).all():
        raise NoValueError("the derivatives at the estimate are not finite")
    return matrix


def _coordinates(information: Array, constraints: Any) -> tuple[Array, Array | None]:
    """Scales that remove the coordinates' units, and the feasible directions in those scales."""
    scale = np.sqrt(abs(information.diagonal()))
    if constraints is None:
        return np.where(scale > 0, scale, 1.0), None
    constraints = _finite(dense(constraints))
    # A coordinate that only constraints mention takes its unit from those that it is tied to.
    while not scale.all():
        known = scale > 0
        lengths = np.linalg.norm(constraints[:, known] / scale[known], axis=1)
        tied = constraints[np.ix_(lengths > 0, ~known)] / lengths[lengths > 0, None]
        scale[~known] = np.linalg.norm(tied, axis=0) if tied.any() else 1.0
    return scale, tangents(constraints / scale)


def _restricted(matrix: Array, scale: Array, basis: Array | None) -> Array:
    scaled = matrix / scale / scale[:, None]
    return scaled if basis is None else basis.T @ scaled @ basis


def _expanded(root: Array, basis: Array | None) -> Array:
    return root if basis is None else basis @ root


def _inverse_cholesky(matrix: Array) -> Array | None:
    """None unless the matrix, whose entries are of size one, is well conditioned."""
    from scipy.linalg import lapack

    if not len(matrix):
        return matrix
    factor, failed = lapack.dpotrf(matrix, clean=True)
    if failed:
        return None
    root = lapack.dtrtri(factor)[0]
    return root if np.einsum("ij,ij->i", root, root).max() <= _WELL_CONDITIONED else None
