"""Importing this module lets a CVXPY problem be solved with `problem.solve(method="talweg")`."""

from talweg.bridges.cvxpy import from_cvxpy, require_cvxpy

require_cvxpy()

from talweg.bridges.cvxpy.solving import register  # noqa: E402

register()

__all__ = ["from_cvxpy"]
