"""Sparse L D L' factors of a symmetric matrix that need not be definite, with its inertia."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.interrupts import detached
from talweg.linear.lengthy import LONG_FACTORS

#: A pattern that was factored in this time is not worth a thread when it comes again.
_BRIEF_SECONDS = 0.1


class SparseLDL:
    """Pivots are ordered for sparsity alone, so the matrix should be quasi-definite or near it.

    `upper` is the upper triangle in CSC form, with every diagonal entry stored.
    """

    def __init__(self, upper: Any) -> None:
        import qdldl

        self._is_long, began = upper.shape[0] > LONG_FACTORS, time.perf_counter()
        try:
            self._solver = self._run(qdldl.Solver, upper)
        except (RuntimeError, ValueError):
            raise np.linalg.LinAlgError("A pivot is zero.") from None
        self._is_long &= time.perf_counter() - began > _BRIEF_SECONDS

    def _run(self, factorise: Callable[..., Any], upper: Any) -> Any:
        upper = upper if type(upper) is sp.csc_matrix else sp.csc_matrix(upper)
        if self._is_long:
            return detached(factorise, upper, upper=True)
        return factorise(upper, upper=True)

    def refactor(self, upper: Any) -> None:
        """New values on the same pattern. A zero pivot shows in `negatives`."""
        self._run(self._solver.update, upper)

    def negatives(self) -> int:
        """How many eigenvalues are negative; -1 if the factorisation broke down."""
        pivots = self._solver.factors()[1]
        if not (np.isfinite(pivots).all() and pivots.all()):
            return -1
        return int(np.count_nonzero(pivots < 0))

    def solve(self, target: Array) -> Array:
        return self._solver.solve(target)
