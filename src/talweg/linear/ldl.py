"""Sparse L D L' factors of a symmetric matrix that need not be definite, with its inertia."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array


class SparseLDL:
    """Pivots are ordered for sparsity alone, so the matrix should be quasi-definite or near it.

    `upper` is the upper triangle in CSC form, with every diagonal entry stored.
    """

    def __init__(self, upper: Any) -> None:
        import qdldl

        try:
            self._solver = qdldl.Solver(sp.csc_matrix(upper), upper=True)
        except (RuntimeError, ValueError):
            raise np.linalg.LinAlgError("A pivot is zero.") from None

    def refactor(self, upper: Any) -> None:
        """New values on the same pattern. A zero pivot shows in `negatives`."""
        self._solver.update(
            upper if type(upper) is sp.csc_matrix else sp.csc_matrix(upper), upper=True
        )

    def negatives(self) -> int:
        """How many eigenvalues are negative; -1 if the factorisation broke down."""
        pivots = self._solver.factors()[1]
        if not (np.isfinite(pivots).all() and pivots.all()):
            return -1
        return int(np.count_nonzero(pivots < 0))

    def solve(self, target: Array) -> Array:
        return self._solver.solve(target)
