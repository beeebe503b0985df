"""The immutable expression graph, and the NumPy syntax that builds it."""

from talweg.expressions import arithmetic, atoms, constraints, dispatch, fields, printing, shaping

__all__ = ["arithmetic", "atoms", "constraints", "dispatch", "fields", "printing", "shaping"]
