"""Algorithms with their settings, for `problem.solve(method=...)`."""

from talweg.solvers.annealing import Annealing
from talweg.solvers.descent.settings import (
    BFGS,
    LBFGS,
    ConjugateGradient,
    Descent,
    GradientDescent,
    Newton,
)
from talweg.solvers.multistart import Multistart

__all__ = [
    "BFGS",
    "LBFGS",
    "Annealing",
    "ConjugateGradient",
    "Descent",
    "GradientDescent",
    "Multistart",
    "Newton",
]
