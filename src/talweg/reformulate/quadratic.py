"""Quadratic forms: u @ matrix @ u."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, spread
from talweg.expressions.expression import Expression
from talweg.functions.base import Curvature, Facts, OfArray, Sign
from talweg.functions.losses import Square
from talweg.linear.matrices import Dense, as_matrix
from talweg.linear.semidefinite import square_root
from talweg.reformulate.affine import Affine, call, combine

#: A product of two maps is multiplied out if none of the three has more entries than this.
MOST_ENTRIES = 2e7


class QuadraticForm(OfArray):
    name = "quadratic form"

    def __init__(self, matrix: Any) -> None:
        matrix = (sp.csr_array if sp.issparse(matrix) else np.asarray)(matrix, dtype=float)
        self.matrix = matrix + matrix.T
        self.matrix /= 2

    def value(self, u: Array) -> float:
        return float(u @ (self.matrix @ u))

    @cached_property
    def root(self) -> tuple[Curvature, Any]:
        """The curvature c and, if that is known, R with matrix = c * R.T @ R."""
        curvature = Curvature.CONVEX if self.matrix.diagonal().min() >= 0 else Curvature.CONCAVE
        root = square_root(self.matrix * float(curvature))
        return Curvature.UNKNOWN if root is None else curvature, root

    def facts_given(self, sign: Sign) -> Facts:
        return Facts(self.root[0], sign=Sign(self.root[0]))

    def as_squares(self, u: Affine, origin: Expression) -> Affine | None:
        """The same scalar as a sum of squares, or minus one, unless the matrix is indefinite."""
        curvature, root = self.root
        if root is None:
            return None
        squares = call(Square(), origin, u.mapped(as_matrix(root)))
        return squares.mapped(Dense(np.full((1, squares.size), float(curvature))))


def expand_product(a: Affine, b: Affine, origin: Expression) -> Affine | None:
    """a @ b as a quadratic form plus an affine part, if both are affine in the same variable."""
    if len(a.terms) != 1 or a.calls or a.terms.keys() != b.terms.keys():
        return None
    ((variable, left),) = a.terms.items()
    right = b.terms[variable]
    if max(left.stored_size(), right.stored_size(), variable.size**2) > MOST_ENTRIES:
        return None
    parts = [quadratic_form(Affine.of(variable), left.matrix().T @ right.matrix(), origin)]
    for fixed, varying in (a, b), (b, Affine(a.terms, 0.0, a.size)):
        if fixed.has_offset:
            parts.append(varying.mapped(Dense(spread(fixed.offset, a.size)[None])))
    return combine([(1.0, part) for part in parts], 1)


def quadratic_form(u: Affine, matrix: Any, origin: Expression) -> Affine:
    diagonal = np.asarray(matrix.diagonal(), float)
    nonzeros = matrix.count_nonzero() if sp.issparse(matrix) else np.count_nonzero(matrix)
    if nonzeros == np.count_nonzero(diagonal):
        return call(Square(), origin, u).mapped(Dense(diagonal[None]))
    return call(QuadraticForm(matrix), origin, u)
