"""Choose an estimator's alpha by cross-validation."""

from dataclasses import KW_ONLY, replace
from typing import Any, Self

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted

from talweg import regression
from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.estimators.base import Penalised, arguments
from talweg.estimators.blocks import block_folds
from talweg.estimators.columns import design
from talweg.regression import BlockData, Data, Fit, Specification
from talweg.regression.results import Start


@arguments
class Validated(Penalised):
    """`alphas` is a list, or how many to space geometrically down to `eps` times the largest."""

    _: KW_ONLY
    alphas: Any = 100
    eps: float | None = None
    cv: Any = None
    #: "min" takes the least mean error, and "1se" the simplest model within a standard error of it.
    rule: str = "min"
    n_jobs: int | None = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, groups: Any = None
    ) -> Self:
        """`groups` labels the rows, for a splitter such as `GroupKFold`."""
        return self._fit(X, y, sample_weight, offset, groups=groups)

    def _l1_ratios(self) -> list[Any]:
        ratios = np.ravel(getattr(self, "l1_ratio", 1.0)).tolist()
        if not ratios:
            raise ModelError("`l1_ratio` is empty. Give a number, or a list to choose from.")
        return ratios

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"l1_ratio": self._l1_ratios()[0]}

    def _grid(self) -> dict[str, Any]:
        if np.ndim(self.alphas) == 0:
            return {"count": self.alphas, "ratio": self.eps}
        return {"alphas": self.alphas}

    def _solve(self, model: Specification, data: Data, start: Start, groups: Any = None) -> Fit:
        if isinstance(data, BlockData):
            folds = block_folds(self.cv, data, model.classifies, groups)
        else:
            splitter = check_cv(self.cv, data.y, classifier=model.classifies)
            folds = list(splitter.split(data.X, data.y, groups))
        tried, grid = [], self._grid()
        for each in [replace(model, l1_ratio=ratio) for ratio in self._l1_ratios()]:
            options = {"rule": self.rule, "jobs": self.n_jobs, **grid}
            tried.append(regression.cross_validate(each, data, folds, **options))
            folds = tried[0].folds
        best = min(tried, key=lambda validation: validation.errors.mean(axis=1).min())
        self.alpha_, self.alphas_, self.cv_errors_ = best.alpha, best.alphas, best.errors
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = best.model.l1_ratio
        if len(tried) > 1:
            self.cv_errors_ = np.array([validation.errors for validation in tried])
            if "count" in grid:
                self.alphas_ = np.array([validation.alphas for validation in tried])
        return best.fit

    def coefficient_path(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None
    ) -> tuple[Array, Array]:
        """The alphas tried at the chosen `l1_ratio`, and a fit's coefficients for each."""
        check_is_fitted(self)
        ratio = getattr(self, "l1_ratio_", 1.0)
        alphas = self.alphas_
        alphas = alphas if alphas.ndim == 1 else alphas[self._l1_ratios().index(ratio)]
        model = self._specification(self._settings() | {"l1_ratio": ratio})
        data = self._data(design(self, X, fitting=False), y, sample_weight, offset, fitting=False)
        return alphas, np.moveaxis(regression.path(model, data, alphas).coefficients, 1, -1)
