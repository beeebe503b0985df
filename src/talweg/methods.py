"""Algorithms with their settings, for `problem.solve(method=...)`."""

from talweg.solvers.descent.settings import (
    BFGS,
    LBFGS,
    ConjugateGradient,
    Descent,
    GradientDescent,
    Newton,
)

__all__ = [
    "BFGS",
    "LBFGS",
    "ConjugateGradient",
    "Descent",
    "GradientDescent",
    "Newton",
]
