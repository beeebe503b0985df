"""Starting values for the coefficients of functions."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.continuum.discretisation import Discretisation
from talweg.continuum.lifting import Points, Space
from talweg.continuum.result import FunctionResult
from talweg.errors import ModelError
from talweg.expressions.fields import Function
from talweg.expressions.leaves import Variable
from talweg.reformulate.given_start import Start
from talweg.results.result import Result
from talweg.solving import Instance


def on_mesh(
    start: Start, discretisation: Discretisation, instance: Instance
) -> dict[Variable, Any]:
    """`start`, with functions interpolated; those that have none join their boundary values."""
    functions, layout = discretisation.survey.functions, instance.statement.layout
    given: dict[Any, Any] = {}
    earlier: Mapping[int, Space] = {}
    if isinstance(start, Result):
        known: Mapping[int, Array] = start._values or {}
        given = {v: known[v.key] for v in layout.variables if v.key in known}
        if known and isinstance(start, FunctionResult):
            earlier = start.discretisation.spaces
    elif isinstance(start, Mapping):
        given = dict(start)
    elif start is not None:
        raise ModelError("`start` is an earlier Result, or a dictionary such as {u: values}.")
    for key, function in functions.items():
        variable = discretisation.spaces[key].coefficients
        values = function.given(given.pop(function, None), "start")
        values = function.start if values is None else values
        if key in earlier and isinstance(start, Result):
            given[variable] = discretisation.coefficients(function, start[function].at)
        elif values is not None:
            given[variable] = discretisation.given(function, values, instance.values)
        elif (joined := _joined(function, discretisation, instance)) is not None:
            given[variable] = joined
    return given


def _joined(function: Function, discretisation: Discretisation, instance: Instance) -> Array | None:
    """Straight lines between the values that conditions fix, which spares the start a jump."""
    variable, bases = discretisation.spaces[function.key]
    lower, upper = instance.model.limits(variable)
    fixed = np.where(lower == upper, lower, np.nan).reshape(variable.shape)
    for axis, basis in enumerate(bases, function.ndim):
        fixed = fixed.compress(basis.is_value, axis)
    if np.isnan(fixed).all():
        return None

    def line(nodes: Array, shares: Array, values: Array) -> Array:
        known = ~np.isnan(values)
        return np.interp(shares, nodes[known], values[known]) if known.any() else np.nan * shares

    for axis, basis in enumerate(bases, function.ndim):
        join = partial(line, basis.nodes[basis.is_value], basis.interpolation[0])
        fixed = np.apply_along_axis(join, axis, fixed)

    def values(points: Points) -> Array:
        return np.nan_to_num(fixed)

    return discretisation.coefficients(function, values)
