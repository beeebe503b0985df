"""Solve a `Conic` with HiGHS, PIQP or Clarabel, and claim only what its certificate shows."""

from talweg.solvers.conic.infimum import solve
from talweg.solvers.conic.verdict import conflict_near

__all__ = ["conflict_near", "solve"]
