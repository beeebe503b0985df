"""CVXPY's constants, parameters and variables, with their attributes."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.bridges.cvxpy.atoms import semidefinite, unsupported
from talweg.errors import ModelError, UnsupportedModelError
from talweg.expressions import shaping
from talweg.expressions.constraints import Constraint, compare
from talweg.expressions.expression import Expression
from talweg.expressions.leaves import Variable

_NOT_REAL = ("integer", "boolean", "complex", "imag", "hermitian")


def plain_data(value: Any) -> Any:
    """A float, an array or a sparse array, over the same memory."""
    if np.iscomplexobj(value):
        raise unsupported("a complex constant or parameter")
    if sp.issparse(value):
        if value.ndim != 2:
            return value.toarray()
        return sp.csr_array(value) if value.format == "csr" else sp.csc_array(value)
    return np.asarray(value) if np.ndim(value) else float(value)


def parameter_value(parameter: Any) -> Any:
    value = parameter.value_sparse if parameter.attributes["sparsity"] else parameter.value
    if value is None:
        raise ModelError(f"The CVXPY parameter `{parameter.name()}` has no value. Set `.value`.")
    return plain_data(value)


def variable(original: Any, bounds: list[Any]) -> tuple[Expression, list[Constraint]]:
    """The variable, given its translated `bounds`, and the constraints that its attributes add."""
    name, has = original.name(), original.attributes
    for kind in _NOT_REAL:
        if has[kind] is not False and np.size(has[kind]):
            raise UnsupportedModelError(
                f"The CVXPY variable `{name}` is declared `{kind}`, but talweg's variables are "
                "real and continuous. Drop the attribute, or use one of CVXPY's solvers."
            )
    signs = [0.0 if has["nonneg"] or has["pos"] else None]
    signs += [0.0 if has["nonpos"] or has["neg"] else None]
    limits = [_unless_infinite(bound) for bound in bounds] or [None, None]
    places = _places(original)
    if places is None and signs == [None, None]:
        return Variable(original.shape, name=name, lower=limits[0], upper=limits[1]), []

    shape = original.shape if places is None else int(places.max()) + 1
    x: Expression = Variable(shape, name=name, lower=signs[0], upper=signs[1])
    if places is not None:
        x = (x if places.min() >= 0 else shaping.concatenate([x, 0.0]))[places]
    sides = zip((">=", "<="), limits, strict=True)
    constraints = [compare(x, relation, limit) for relation, limit in sides if limit is not None]
    if has["PSD"] or has["NSD"]:
        constraints.append(semidefinite(x if has["PSD"] else -x))
    return x, constraints


def _unless_infinite(bound: Any) -> Any:
    return None if isinstance(bound, float | np.ndarray) and np.isinf(bound).all() else bound


def _places(original: Any) -> Any:
    """For a structured matrix, the unknown that each entry holds, or -1 where it is zero."""
    has, shape = original.attributes, original.shape
    free: tuple[Any, ...]
    is_symmetric = has["symmetric"] or has["PSD"] or has["NSD"]
    if is_symmetric:
        free = (..., *np.triu_indices(shape[-1]))
    elif has["diag"]:
        free = (..., *np.diag_indices(shape[-1]))
    elif has["sparsity"]:
        free = tuple(original.sparse_idx)
    else:
        return None
    places = np.full(shape, -1)
    places[free] = np.arange(places[free].size).reshape(places[free].shape)
    return np.maximum(places, places.swapaxes(-1, -2)) if is_symmetric else places
