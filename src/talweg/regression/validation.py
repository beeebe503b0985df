"""Choose alpha by the loss on held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.linear.threads import own_threads
from talweg.regression import fitting, terms
from talweg.regression.blocks import BlockData
from talweg.regression.data import Data
from talweg.regression.folds import Folds, divide
from talweg.regression.grid import grid
from talweg.regression.prediction import scores
from talweg.regression.results import Fit, Fits, warn_unproved
from talweg.regression.specification import Specification

#: The most coefficients, or scores, that are held at once while scoring a path.
_BATCH = 4_000_000
#: Errors that differ by less than this share are equal, as on a path that stays at one vertex.
_TIE = 1e-12


@dataclass(frozen=True, eq=False)
class Validation:
    """`errors` has a row for each alpha, simplest model first, and a column for each fold."""

    model: Specification
    folds: Folds
    alphas: Array
    errors: Array
    rule: str

    @cached_property
    def chosen(self) -> int:
        means = self.errors.mean(axis=1)
        least = means.min()
        best = int(np.argmax(means <= least + _TIE * abs(least)))
        if self.rule == "min" or len(self.folds) < 2 or not np.isfinite(means[best]):
            return best
        standard_error = self.errors[best].std(ddof=1) / len(self.folds) ** 0.5
        return int(np.argmax(means <= means[best] + standard_error))

    @property
    def alpha(self) -> float:
        return float(self.alphas[self.chosen])

    @cached_property
    def fit(self) -> Fit:
        """At `alpha`, on all the rows, which are also what it is certified on."""
        start = None
        if self.folds.parts and self.model.penalty not in ("none", "l2", "l0", "subset"):
            near = fitting.quiet_path(self.model, self.folds.whole, np.array([self.alpha]))[0]
            start = near.coefficients, near.intercept
        return fitting.fit(self.model, self.folds.data, self.alpha, start)

    @cached_property
    def path(self) -> Fits:
        """On all the rows."""
        return fitting.path(self.model, self.folds.data, self.alphas)


def cross_validate(
    model: Specification,
    data: Data,
    folds: Any = 5,
    alphas: Any = None,
    count: int = 100,
    ratio: float | None = None,
    rule: str = "min",
    seed: int | None = 0,
    jobs: int | None = None,
    on_fold: Callable[[], Any] | None = None,
) -> Validation:
    """Fit a path to each fold's other rows, and score it by the mean loss on that fold.

    `folds` is whatever `divide` takes, or an earlier validation's `folds`.
    The rule "min" takes the least mean error, and "1se" the simplest model within one standard
    error of that. `jobs` is joblib's `n_jobs`. The squared loss is scored as the squared error.
    """
    from joblib import Parallel, delayed

    if rule not in ("min", "1se"):
        raise ModelError(f'`rule` is "min" or "1se", not {rule!r}.')
    if data.y.ndim > 1:
        raise ModelError("Cross-validation takes one output at a time. Give y as a vector.")
    if model.classifies:
        data = replace(data, classes=data.class_count)
    if not isinstance(folds, Folds):
        fitting.refuse_beyond_blocks(model, data)
        folds = divide(model, data, folds, seed)
    values, sent = grid(model, folds.whole, alphas, count, ratio), folds.lightest()
    tasks = (delayed(_score_fold)(model, sent, fold, values) for fold in range(len(folds)))
    # Each pass over blocks is already spread, and is directed from here.
    backend = "sequential" if isinstance(sent.data, BlockData) else None
    scored = Parallel(jobs, backend, prefer="threads", return_as="generator")(tasks)
    columns, doubts = [], []
    for errors, unproved in scored:
        columns.append(errors)
        doubts += unproved
        if on_fold is not None:
            on_fold()
    warn_unproved(doubts, " in cross-validation")
    return Validation(model, folds, values, np.column_stack(columns), rule)


def _score_fold(model: Specification, folds: Folds, fold: int, alphas: Array) -> tuple[Array, Any]:
    fits = fitting.quiet_path(model, folds.training(fold), alphas)
    test = folds.held_out(fold)
    sent = list(fits) if isinstance(test, BlockData) else fits
    totals = test.reduce(partial(_total_losses, model, sent))
    # A row of no weight may overflow, which leaves NaN.
    found = np.nan_to_num(totals[:-1] / totals[-1], nan=np.inf, posinf=np.inf)
    return found * (2 if model.loss == "squared" else 1), fits.doubts


def _total_losses(model: Specification, fits: Fits | list[Fit], test: Data) -> Array:
    """Each fit's weighted sum of losses, and last the sum of the weights."""
    is_multiclass = model.classifies and test.class_count > 2
    step = 1 if is_multiclass else max(1, _BATCH // max(test.X.shape))
    errors = []
    with own_threads, np.errstate(over="ignore"):
        for first in range(0, len(fits), step):
            batch = [fits[i] for i in range(first, min(first + step, len(fits)))]
            if is_multiclass:
                linear = scores(test.X, batch[0].coefficients, batch[0].intercept, test.offset)
                losses = terms.class_losses(model, linear, test.y)[None]
            else:
                losses = terms.row_losses(model, _stacked_scores(test, batch), test.y)
            errors.append(np.average(losses, axis=1, weights=test.weights))
        return np.append(np.concatenate(errors), 1.0) * test.total_weight


def _stacked_scores(test: Data, batch: Sequence[Fit]) -> Array:
    """A row for each fit, from just the columns that any of them uses."""
    X, coefficients = test.X, np.array([fit.coefficients for fit in batch])
    used = np.flatnonzero(coefficients.any(axis=0))
    if 2 * len(used) < test.width:
        X, coefficients = X[:, used], coefficients[:, used]
    linear = scores(X, coefficients.T, np.array([fit.intercept for fit in batch])).T
    return linear if test.offset is None else linear + test.offset
