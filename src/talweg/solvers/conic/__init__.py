"""Solve a `Conic` with HiGHS, PIQP or Clarabel, and claim only what its certificate shows."""

from talweg.solvers.conic.verdict import solve

__all__ = ["solve"]
