"""Starting values for the coefficients of functions."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from talweg.arrays import Array, spread
from talweg.continuum.discretisation import Discretisation
from talweg.continuum.lifting import Points, Space
from talweg.continuum.marching import Trajectory
from talweg.continuum.meshes import Basis
from talweg.continuum.result import FunctionResult
from talweg.errors import ModelError
from talweg.expressions.fields import Function
from talweg.expressions.leaves import Variable
from talweg.reformulate.affine import Affine
from talweg.reformulate.given_start import Start
from talweg.reformulate.model import Declined, Model, limits
from talweg.reformulate.smooth.residuals import recognise
from talweg.results.result import Result
from talweg.solving import Instance


def on_mesh(
    start: Start,
    discretisation: Discretisation,
    instance: Instance,
    marched: Trajectory | None = None,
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
        if marched is not None:
            along = partial(_along, marched.shares, marched.values[key])
            given[variable] = discretisation.coefficients(function, along)
        elif key in earlier and isinstance(start, Result):
            given[variable] = discretisation.coefficients(function, start[function].at)
        elif values is not None:
            given[variable] = discretisation.given(function, values, instance.values)
        elif (joined := _joined(function, discretisation, instance)) is not None:
            given[variable] = joined
    return given


def _along(shares: Array, rows: Array, points: Points) -> Array:
    from scipy.interpolate import PchipInterpolator

    (places,) = points.shares.values()
    return PchipInterpolator(shares, rows, axis=1)(np.minimum(places, shares[-1]))


def at_observations(x: Array, discretisation: Discretisation, model: Model) -> Array | None:
    """The flat point with observed functions drawn through their data; None if none is observed."""
    try:
        blocks = recognise(model).blocks
    except Declined:
        return None
    (lower, upper), moved = limits(model), x.copy()
    for variable, (basis,) in discretisation.spaces.values():
        own = model.layout.positions(variable).reshape(-1, basis.size)
        found = [_observations(block.residuals, variable, basis) for block in blocks]
        entries, shares, data = np.hstack(found)
        for entry in np.unique(entries).astype(int):
            pinned = (lower == upper)[own[entry]] & basis.is_value
            times = np.concatenate([shares[entries == entry], basis.nodes[pinned]])
            values = np.concatenate([data[entries == entry], lower[own[entry, pinned]]])
            times, copies = np.unique(times, return_inverse=True)
            means = np.bincount(copies, values) / np.bincount(copies)
            places, matrix = basis.interpolation
            moved[own[entry]] = matrix @ np.interp(places, times, means)
    return None if np.array_equal(moved, x) else np.clip(moved, lower, upper)


def _observations(residuals: Affine, variable: Variable, basis: Basis) -> Array:
    """For each residual that is one value less a number: the entry, the place and the number."""
    if len(residuals.terms) != 1 or variable not in residuals.terms:
        return np.zeros((3, 0))
    listed, count = residuals.terms[variable].entries(), residuals.size
    entries, within = np.divmod(listed.columns, basis.size)
    # Polynomials reproduce 1 and t, so a row's action on those shows its weight and its place.
    factors = listed.values * basis.is_value[within]
    weight, places, total, spread_out = (
        np.bincount(listed.rows, each, count)
        for each in (factors, factors * basis.nodes[within], abs(factors), factors * entries)
    )
    entry = np.zeros(count)
    entry[listed.rows] = entries
    plain = (abs(weight) > 0.1 * total) & (abs(spread_out - entry * weight) <= 1e-9 * total)
    data = -spread(residuals.offset, count)
    return np.array([entry[plain], *(each[plain] / weight[plain] for each in (places, data))])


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
