"""The immutable expression graph, and the NumPy syntax that builds it."""

from talweg.expressions import (
    arithmetic,
    atoms,
    constraints,
    copying,
    dispatch,
    fields,
    printing,
    rows,
    shaping,
)

__all__ = [
    "arithmetic",
    "atoms",
    "constraints",
    "copying",
    "dispatch",
    "fields",
    "printing",
    "rows",
    "shaping",
]
