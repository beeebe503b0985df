"""The values of alpha to try, simplest model first."""

from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.expressions.data import check_finite
from talweg.expressions.leaves import Parameter
from talweg.regression import terms
from talweg.regression.blocks import BlockData
from talweg.regression.data import Data
from talweg.regression.formulation import Formulation, separate_problems
from talweg.regression.specification import Specification, check_number

#: Larger subsets are slow to search, and seldom chosen.
_LARGEST_SUBSET = 20
_GROWING_LINEARLY = ("absolute", "quantile", "epsilon_insensitive")


def grid(model: Specification, data: Data, alphas: Any, count: int, ratio: float | None) -> Array:
    """The given `alphas` in order, or else `count` from the largest useful one to `ratio` of it."""
    if alphas is not None:
        values = np.sort(np.asarray(alphas, float), axis=None)
        if not (len(values) and values[0] >= 0 and np.isfinite(values[-1])):
            raise ModelError(f"`alphas` needs finite numbers, none negative, not {alphas!r}.")
        return values if model.penalty == "subset" else values[::-1].copy()
    if not isinstance(count, Integral) or count < 1:
        raise ModelError(f"The number of alphas has to be whole and at least 1, not {count!r}.")
    if model.penalty == "none" or not np.any(terms.factors_of(model, data.width)):
        return np.zeros(1)
    if model.penalty == "subset":
        groups = terms.groups_of(model, data.width)[1].max() + 1
        return np.arange(min(groups, data.count // 2, count - 1, _LARGEST_SUBSET) + 1.0)
    if callable(model.penalty):
        raise ModelError("A penalty of your own has no default grid. Pass the values as `alphas`.")
    is_ridge = model.penalty in ("l2", "elasticnet") and terms.l1_share(model) == 0
    if ratio is None:
        ratio = 1e-7 if is_ridge else 1e-2 if data.count < data.width else 1e-4
    check_number(ratio, "eps", strictly=True)
    parts = separate_problems(model, data) or [data]
    largest = max((_largest_ridge if is_ridge else _largest)(model, part) for part in parts)
    # Where no alpha moves a coefficient from zero, as for a constant response, any will do.
    return np.sort((largest or 1.0) * np.geomspace(1.0, ratio, count))[::-1].copy()


def _largest(model: Specification, data: Data) -> float:
    """The least alpha that zeroes every coefficient; failing that, the one for a plainer model."""
    free = replace(model, lower=None, upper=None, constraints=None)
    plainer = replace(free, penalty="l1")
    for each in (model, free, plainer, replace(plainer, loss="squared", classifies=False)):
        alpha = Parameter(1.0, name="alpha")
        problem = Formulation(each, data).problem(alpha)
        with suppress(ModelError):
            return float(problem.path(alpha, count=1, progress=False).values[0])
    return 0.0


def _largest_ridge(model: Specification, data: Data) -> float:
    """No ridge makes a coefficient zero; this one shrinks each about a thousandfold."""
    if not isinstance(data, BlockData):
        check_finite(data.X, "X")
    variances = 1.0 if model.standardize else data.scales(model.intercept) ** 2
    factors = np.broadcast_to(terms.factors_of(model, data.width), data.width)
    curvature = 1.0
    if model.loss == "poisson":
        curvature = float(data.response.means[0])
    elif model.loss in _GROWING_LINEARLY and not data.response.is_constant[0]:
        curvature = 1 / float(data.response.scales(True)[0])
    return 1e3 * curvature * float((variances / np.where(factors > 0, factors, np.inf)).max())
