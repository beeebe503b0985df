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
from talweg.solvers.stochastic.settings import Stochastic

__all__ = [
    "BFGS",
    "LBFGS",
    "Annealing",
    "ConjugateGradient",
    "Descent",
    "GradientDescent",
    "Multistart",
    "Newton",
    "Stochastic",
]
