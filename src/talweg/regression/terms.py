"""Losses and penalties by name. Each loss takes expressions, to fit, and numbers, to score."""

from typing import Any

import numpy as np

from talweg.arrays import Array, PerEntry, compact
from talweg.errors import ModelError
from talweg.expressions import atoms, shaping
from talweg.regression.data import Data
from talweg.regression.specification import Specification


def row_losses(model: Specification, scores: Any, y: Array) -> Any:
    """Each row's loss, from one score a row. Numbers may come as several fits' scores, stacked."""
    if model.classifies:
        y = 2 * y - 1
    match model.loss:
        case "squared":
            return atoms.square(scores - y) / 2
        case "absolute":
            return atoms.abs(scores - y)
        case "huber":
            return atoms.huber(scores - y, model.delta)
        case "quantile":
            return atoms.pinball(y - scores, model.quantile)
        case "epsilon_insensitive":
            return atoms.pos(atoms.abs(scores - y) - model.epsilon)
        case "poisson":  # Half the deviance, so that a perfect fit costs nothing.
            return atoms.exp(scores) - y * scores + poisson_constants(y)
        case "logistic":
            return atoms.softplus(-y * scores)
        case "hinge" | "crammer_singer":
            return atoms.pos(1 - y * scores)
        case "squared_hinge":
            return atoms.square(atoms.pos(1 - y * scores))
    assert callable(model.loss)
    losses = model.loss(scores, y)
    if np.shape(losses) != scores.shape:
        raise ModelError(
            f"The loss gave shape {np.shape(losses)}, but has to give one value for each score. "
            "Leave out the sum."
        )
    return losses


def poisson_constants(counts: Any) -> Any:
    if not isinstance(counts, np.ndarray):  # In blocks.
        return atoms.xlogy(counts, counts) - counts
    return counts * (np.log(np.where(counts > 0, counts, 1.0)) - 1)


def class_losses(model: Specification, scores: Any, y: Array) -> Any:
    """Each row's loss, from a score for each class. In blocks, `y` has an indicator for each."""
    if y.ndim == 2:
        return atoms.log_sum_exp(scores, axis=1) - shaping.sum(y * scores, axis=1)
    rows, labels = np.arange(len(y)), y.astype(int)
    if model.loss == "logistic":
        return atoms.log_sum_exp(scores, axis=1) - scores[rows, labels]
    is_own = labels[:, None] == np.arange(scores.shape[1])
    if model.loss == "crammer_singer":
        return atoms.max(scores + (1.0 - is_own), axis=1) - scores[rows, labels]
    return shaping.sum(row_losses(model, scores, is_own), axis=1)


def weighted_sum(weights: PerEntry, values: Any) -> Any:
    """`weights` has one number, or one for each row of `values`."""
    if isinstance(weights, float):
        return shaping.sum(values) if weights == 1 else weights * shaping.sum(values)
    return weights @ values if values.ndim == 1 else shaping.sum(weights[:, None] * values)


def for_each_column(values: Any, name: str, width: int) -> Array:
    array = np.asarray(values, float)
    if array.shape not in ((), (width,)) or np.isnan(array).any():
        raise ModelError(
            f"`{name}` needs one number, or one for each of the {width} columns, and no NaN. "
            f"It has shape {array.shape}."
        )
    return np.broadcast_to(array, width)


def factors_of(model: Specification, width: int) -> PerEntry:
    if model.factors is None:
        return 1.0
    factors = for_each_column(model.factors, "penalty_factors", width)
    if factors.min() < 0 or factors.max() == np.inf:
        raise ModelError("Penalty factors have to be finite and at least 0.")
    return compact(factors)


def groups_of(model: Specification, width: int) -> tuple[Array, Array, Array]:
    """The penalised columns, the number of each one's group, and each one's factor."""
    labels = np.arange(width) if model.groups is None else np.asarray(model.groups)
    if labels.shape != (width,) or (labels != labels).any():
        raise ModelError(
            f"`groups` needs a label for each of the {width} columns. It has shape {labels.shape}."
        )
    factors = np.broadcast_to(factors_of(model, width), width)
    columns = np.flatnonzero(factors)
    return columns, np.unique(labels[columns], return_inverse=True)[1], factors[columns]


def l1_share(model: Specification) -> float:
    return {"l1": 1.0, "l2": 0.0, "group": 0.0}.get(str(model.penalty), float(model.l1_ratio))


def penalty(model: Specification, data: Data, coefficients: Any, intercept: Any) -> Any:
    """The term that alpha multiplies, or limits."""
    if callable(model.penalty):
        return model.penalty(coefficients)
    if model.penalty in ("l0", "subset"):
        return _count(model, data.width, coefficients)
    share, factors = l1_share(model), factors_of(model, data.width)
    parts: list[tuple[PerEntry, Any]] = [(factors, coefficients)]
    if model.intercept and model.intercept_scaling is not None:
        parts.append((1.0, intercept / model.intercept_scaling))
    terms = [weighted_sum(share * each, atoms.abs(part)) for each, part in parts if share > 0]
    if share < 1 and model.penalty in ("group", "sparse_group"):
        terms.append((1 - share) * _group_lengths(model, data.width, coefficients))
    elif share < 1:
        terms += [weighted_sum((1 - share) / 2 * each, atoms.square(part)) for each, part in parts]
    return sum(terms[1:], terms[0])


def _group_lengths(model: Specification, width: int, coefficients: Any) -> Any:
    columns, groups, factors = groups_of(model, width)
    weights = np.sqrt(np.bincount(groups, factors**2))
    chosen = coefficients if len(columns) == width else coefficients[columns]
    return atoms.group_norm(chosen, groups.repeat(chosen.size // len(groups)), weights)


def _count(model: Specification, width: int, coefficients: Any) -> Any:
    """The number of groups in use, each counted at the mean of its factors."""
    columns, groups, factors = groups_of(model, width)
    sizes = np.bincount(groups)
    counts = [
        factors[groups == group].mean()
        * atoms.norm0(atoms.norm2(coefficients[columns[groups == group]].reshape(-1)))
        for group in np.flatnonzero(sizes > 1)
    ]
    if (alone := sizes[groups] == 1).any():
        rows = coefficients if alone.sum() == width else coefficients[columns[alone]]
        rows = rows if rows.ndim == 1 else atoms.norm2(rows, axis=1)
        counts.append(weighted_sum(compact(factors[alone]), atoms.norm0(rows[:, None], axis=1)))
    return sum(counts[1:], counts[0])
