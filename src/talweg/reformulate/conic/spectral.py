"""Semidefinite descriptions of functions of a matrix, whose entries `u` are in C order."""

import numpy as np
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array
from talweg.forms.cones import is_semidefinite
from talweg.reformulate.conic.program import Program
from talweg.reformulate.conic.rows import Rows

#: Mirrored coefficients closer than this, relative to their variable's largest, differ by rounding.
_ASYMMETRY = 1024 * EPSILON


def _upper_triangle(program: Program, u: Rows, side: int) -> tuple[Array, Array, Rows]:
    """Require that the matrix is symmetric, and give its upper triangle."""
    whole = sp.hstack([u.matrix(program.width), sp.csr_array(u.offset[:, None])], format="csr")
    i, j = np.triu_indices(side, 1)
    skew = (whole[i * side + j] - whole[j * side + i]).tocoo()
    real = abs(skew.data) > _ASYMMETRY * abs(whole).max(axis=0).toarray().ravel()[skew.col]
    if real.any():
        skew.data[~real] = 0.0
        skew = skew.tocsr()[np.unique(skew.row[real])]
        program.zero.append(Rows.from_matrix(skew[:, :-1], skew[:, [-1]].toarray().ravel()))
    i, j = np.triu_indices(side)
    return i, j, 0.5 * (u[i * side + j] + u[j * side + i])


def _corner(u: Rows, shape: tuple[int, int]) -> tuple[Array, Array, Rows]:
    """The matrix as the upper right block of a symmetric one."""
    i, j = np.divmod(np.arange(u.size), shape[1])
    return i, j + shape[0], u


def bound_eigenvalues(program: Program, t: Rows, u: Rows, side: int) -> None:
    """t * I - U is semidefinite."""
    i, j, upper = _upper_triangle(program, u, side)
    diagonal = t[np.zeros(side, np.intp)].added_into(np.flatnonzero(i == j), len(i))
    program.semidefinite(side, (i, j, diagonal - upper))

    def largest(z: Array) -> Array:
        """A positive value that is only rounding error would wholly violate `<= 0`."""
        value, matrix = z[t.columns], np.empty((side, side))
        matrix[i, j] = matrix[j, i] = upper.at(z)
        return np.zeros(1) if value[0] > 0 and is_semidefinite(-matrix) else value

    program.define(t.columns, largest)


def bound_singular_values(program: Program, t: Rows, u: Rows, shape: tuple[int, int]) -> None:
    """[[t * I, U], [U.T, t * I]] is semidefinite."""
    i = np.arange(sum(shape))
    program.semidefinite(len(i), (i, i, t[np.zeros_like(i)]), _corner(u, shape))


def bound_nuclear_norm(program: Program, t: Rows, u: Rows, shape: tuple[int, int]) -> None:
    """[[V, U], [U.T, W]] is semidefinite, with a trace of at most 2 * t."""
    side = sum(shape)
    i, j = np.triu_indices(side)
    in_blocks = (i < shape[0]) == (j < shape[0])
    i, j = i[in_blocks], j[in_blocks]

    def blocks(z: Array) -> Array:
        matrix = u.at(z).reshape(shape)
        if not np.isfinite(matrix).all():
            return np.full(len(i), np.nan)
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        vectors = np.vstack([left, right.T])
        return ((vectors * values) @ vectors.T)[i, j]

    entries = program.new(len(i), blocks)
    program.semidefinite(side, (i, j, entries), _corner(u, shape))
    trace = entries[np.flatnonzero(i == j)].added_into(np.zeros(side, np.intp), 1)
    program.nonnegative.append(2.0 * t - trace)


def pivots(program: Program, u: Rows, side: int) -> Rows:
    """Numbers whose product is at most det(U), and can reach it.

    They are the diagonal D of a lower triangular Z with [[U, Z], [Z.T, D]] semidefinite.
    """
    i, j = np.tril_indices(side)

    def triangle(z: Array) -> Array:
        matrix = u.at(z).reshape(side, side)
        try:
            factor = np.linalg.cholesky((matrix + matrix.T) / 2)
        except np.linalg.LinAlgError:
            return np.full(len(i), np.nan)
        return (factor * factor.diagonal())[i, j]

    entries = program.new(len(i), triangle)
    diagonal, last = entries[np.flatnonzero(i == j)], side + np.arange(side)
    upper = _upper_triangle(program, u, side)
    program.semidefinite(2 * side, upper, (i, side + j, entries), (last, last, diagonal))
    return diagonal
