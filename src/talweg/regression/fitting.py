"""Fit a model at one alpha, or along a path of them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError, NoValueError, UnsupportedModelError
from talweg.expressions import atoms
from talweg.expressions.leaves import Parameter
from talweg.loading import importing
from talweg.regression import shortcut, terms
from talweg.regression.blocks import BlockData
from talweg.regression.data import Data
from talweg.regression.formulation import Formulation, separate_problems
from talweg.regression.grid import grid
from talweg.regression.results import Fit, Fits, Start, side_by_side, warn_unproved
from talweg.regression.specification import Specification, check_number
from talweg.results.certificate import Status
from talweg.results.result import Result

#: The ridge on standardised coefficients that stands in for a minimiser at infinity.
_SLIGHT_RIDGE = 1e-9
_SEPARABLE = (
    "The data is separable, at least in part, so the loss has no minimiser. The coefficients come "
    "from a fit with a very slight ridge: they predict, but their sizes mean nothing. "
    "Add a penalty, or bounds."
)


def fit(model: Specification, data: Data, alpha: Any = 0.0, start: Start = None) -> Fit:
    """Warns unless the fit is proved optimal, and raises `ModelError` if there is none.

    With several outputs, `alpha` may have a value for each.
    """
    refuse_beyond_blocks(model, data)
    if not isinstance(data, BlockData) and (together := shortcut.fit_outputs(model, data, alpha)):
        return together
    if parts := separate_problems(model, data):
        if np.shape(alpha) not in ((), (len(parts),)):
            raise ModelError(
                f"There are {len(parts)} outputs, but alpha has shape {np.shape(alpha)}."
            )
        alphas = np.broadcast_to(alpha, len(parts)).tolist()
        is_known = start is not None and start[0].shape[1:] == (len(parts),)
        starts = (
            zip(start[0].T, start[1], strict=True) if start and is_known else [None] * len(parts)
        )
        found = side_by_side(list(map(partial(_fit, model, {}), parts, alphas, starts)))
    else:
        found = _fit(model, {}, data, alpha, start)
    warn_unproved([(found.status, found.message)])
    return found


def path(
    model: Specification,
    data: Data,
    alphas: Any = None,
    count: int = 100,
    ratio: float | None = None,
) -> Fits:
    """Fits from the simplest model on: at `alphas`, or at `count` values that span `ratio`."""
    refuse_beyond_blocks(model, data)
    fits = quiet_path(model, data, grid(model, data, alphas, count, ratio))
    warn_unproved(fits.doubts, " on the path")
    return fits


def quiet_path(model: Specification, data: Data, alphas: Array) -> Fits:
    if parts := [quiet_path(model, each, alphas) for each in separate_problems(model, data)]:
        doubts = [doubt for part in parts for doubt in part.doubts]
        return Fits(alphas, lambda i: side_by_side([part[i] for part in parts]), doubts)
    written, alpha = Formulation(model, data), Parameter(1.0, name="alpha")
    if not written.is_penalised:
        only = _fit(model, {}, data, 0.0, None)
        return Fits(alphas, lambda i: replace(only, alpha=alphas[i]), [(only.status, only.message)])
    results = list(written.problem(alpha).path(alpha, alphas, **_options(model)))
    doubtful = {
        i: _read(written, result, alphas[i])
        for i, result in enumerate(results)
        if result.status != Status.OPTIMAL
    }
    return Fits(
        alphas,
        lambda i: doubtful.get(i % len(alphas)) or _read(written, results[i], alphas[i]),
        [(each.status, each.message) for each in doubtful.values()],
    )


def refuse_beyond_blocks(model: Specification, data: Data) -> None:
    """Before any pass is spent on them, and in the specification's own terms."""
    if not isinstance(data, BlockData):
        return
    outputs = data.class_count if model.joins_classes and data.class_count > 2 else 1
    if model.loss == "crammer_singer" and outputs > 1:
        cause = f"the loss {model.loss!r} takes two classes there, and these are {outputs}"
    elif model.penalty in ("l0", "subset") and model.loss != "squared":
        cause = f"the penalty {model.penalty!r} takes only the squared loss there"
    else:
        with importing:
            from talweg.solvers.blockwise import obstacle
        cause = obstacle((data.width + model.intercept) * outputs)
    if cause:
        raise UnsupportedModelError(f"This model cannot be fitted by blocks of rows: {cause}.")


def _options(model: Specification) -> dict[str, Any]:
    return {name: getattr(model, name) for name in ("tol", "time_limit", "max_iter", "progress")}


def _fit(
    model: Specification, factorised: dict[float, Any], data: Data, alpha: float, start: Start
) -> Fit:
    check_number(alpha, "alpha")
    is_short = not isinstance(data, BlockData) and shortcut.applies(model, data)
    if is_short and (found := shortcut.fit(model, data, alpha, start, factorised)):
        return found
    written = Formulation(model, data)
    given = None if start is None else written.start(*start)
    return _read(written, written.problem(alpha).solve(start=given, **_options(model)), alpha)


def _read(written: Formulation, result: Result, alpha: float) -> Fit:
    try:
        point, message = written.read(result, alpha), result.message
    except NoValueError:
        if result.status not in (Status.UNATTAINED, Status.LIMIT):
            raise ModelError(
                f"There is no fit: the status is {result.status!r}. {result.message}"
            ) from None
        point, message = written.read(_steadied(written, alpha), alpha), _SEPARABLE
    evidence = result.status, result.objective, result.certificate
    coefficients, intercept = point
    return Fit(
        coefficients, intercept, float(alpha), *evidence, message, result.method, result.iterations
    )


def _steadied(written: Formulation, alpha: float) -> Result:
    """A finite point near the infimum, whatever the units of the columns."""
    model, scales = written.model, written.data.scales(written.model.intercept)
    weights = scales**2 if written.scales is None else 1.0
    ridge = terms.weighted_sum(_SLIGHT_RIDGE * weights, atoms.square(written.coefficients))
    options = _options(replace(model, max_iter=None))
    result = written.problem(alpha, ridge).solve(**options)
    if result.status == Status.UNATTAINED and written.intercept is not None:
        # A class has no rows, or every count is zero.
        ridge += _SLIGHT_RIDGE * atoms.sum_squares(written.intercept)
        result = written.problem(alpha, ridge).solve(**options)
    return result
