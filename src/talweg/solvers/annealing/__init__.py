"""Simulated annealing, on many chains at once."""

from talweg.solvers.annealing.search import solve
from talweg.solvers.annealing.settings import Annealing

__all__ = ["Annealing", "solve"]
