"""Change the free coordinates so that they explain what they can of the other columns.

With an intercept, that is centring. It costs the penalty nothing, because no other coordinate
changes, and it removes the ill conditioning of far-off means and dependent columns.
"""

import numpy as np
import scipy.linalg as la
from scipy.linalg import blas

from talweg.arrays import EPSILON, Array
from talweg.linear.matrices import Dense
from talweg.linear.normal_equations import cholesky, triangular_factor

#: Free columns are made orthonormal when their Gram matrix has a condition number over this.
_FAIR_CONDITION = 1e5
#: A column is explained by others when no more than this share of its length is left.
_DEPENDENT = 128 * EPSILON


class Decoupling:
    """The change for the rows matrix @ x + offset and the cost linear @ x, made to them in place.

    The new x[basis] is factor @ x[basis] + explained @ (x[others], 1). The first `leading` rows
    decide it, and `lengths` are their columns'. Only the `needed` coordinates remain.
    """

    def __init__(
        self, matrix: Array, offset: Array, linear: Array, free: Array, leading: int, lengths: Array
    ) -> None:
        top, below, candidates = slice(leading), slice(leading, None), np.flatnonzero(free)
        chosen, self.factor, gram = _independent(_columns(matrix, candidates)[top])
        self.basis = candidates[chosen]
        self.others = others = np.delete(np.arange(len(free)), self.basis)
        basis = _columns(matrix, self.basis)
        if gram is None:
            matrix[:, self.basis] = basis = _divided(basis, self.factor)
            linear[self.basis] = _divided(linear[None, self.basis], self.factor)[0]
            gram = basis[top].T @ basis[top]

        products = basis[top].T @ _columns(matrix, others)[top], offset[top] @ basis[top]
        self.explained = np.linalg.solve(gram, np.column_stack(products))
        shares, left = self.explained[:, :-1], np.empty(len(others))
        offset -= basis @ self.explained[:, -1]
        linear[others] -= linear[self.basis] @ shares
        #: What the change adds to the objective's constant.
        self.constant = -float(linear[self.basis] @ self.explained[:, -1])
        for first in range(0, len(others), 16):
            part = slice(first, first + 16)
            rest = matrix[:, others[part]] - np.dot(shares[:, part].T, basis.T).T
            matrix[:, others[part]], left[part] = rest, np.linalg.norm(rest[top], axis=0)

        # What is left of a dependent column is rounding error, which must not pass for data.
        spent = others[(left <= _DEPENDENT * lengths[others]) | free[others]]
        share_errors = np.outer(gram.diagonal() ** -0.5, _DEPENDENT * lengths[spent])
        matrix[top, spent] = 0.0
        matrix[below, spent] *= abs(matrix[below, spent]) > abs(basis[below]) @ share_errors
        linear[spent] *= abs(linear[spent]) > abs(linear[self.basis]) @ share_errors
        idle = spent[free[spent]]
        if (constraints := matrix[below, idle]).any():  # Those that a constraint needs must stay.
            norms = np.linalg.norm(constraints, axis=1, keepdims=True)
            idle = np.delete(idle, _independent(constraints / (norms + (norms == 0)))[0])
        self.needed = np.delete(np.arange(len(free)), idle)
        self.matrix = _columns(matrix, self.needed)

    def apply(self, point: Array) -> Array:
        x = point.copy()
        x[self.basis] = self.factor @ point[self.basis] + self._explained_part(point)
        return x[self.needed]

    def invert(self, x: Array) -> Array:
        point = np.zeros(len(self.basis) + len(self.others))
        point[self.needed] = x
        own = point[self.basis] - self._explained_part(point)
        point[self.basis] = _divided(own[None], self.factor, transposed=True)[0]
        return point

    def _explained_part(self, point: Array) -> Array:
        return self.explained @ np.append(point[self.others], 1.0)


def _columns(rows: Array, index: Array) -> Array:
    """The chosen columns; a view, if they are consecutive."""
    if len(index) and (np.diff(index) == 1).all():
        return rows[:, index[0] : index[-1] + 1]
    return rows[:, index]


def _independent(columns: Array) -> tuple[Array, Array, Array | None]:
    """Columns that span the rest, and the triangular factor that makes them orthonormal.

    If they need none, that is the identity, and their Gram matrix comes with it.
    """
    count, width = columns.shape
    if width <= count:
        gram = Dense(columns).gram(1.0)
        try:
            cholesky(gram, _FAIR_CONDITION)
        except la.LinAlgError:
            pass
        else:
            return np.arange(width), np.eye(width), gram
    factor = triangular_factor(lambda block: columns[block], count, width)
    lengths = np.linalg.norm(factor, axis=0)
    lengths[lengths == 0] = 1.0
    factor, order = la.qr(factor / lengths, mode="r", pivoting=True, check_finite=False)
    rank = np.count_nonzero(abs(factor.diagonal()) > _DEPENDENT)
    return order[:rank], factor[:rank, :rank] * lengths[order[:rank]], None


def _divided(rows: Array, factor: Array, *, transposed: bool = False) -> Array:
    """rows @ inv(factor). Only by substitution is the error a rounding of the rows themselves."""
    return blas.dtrsm(1.0, factor, rows, side=1, trans_a=transposed) if len(factor) else rows
