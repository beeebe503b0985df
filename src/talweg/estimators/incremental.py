"""`partial_fit`, for estimators that can learn from one batch of rows at a time."""

from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_array, column_or_1d

from talweg.errors import ModelError
from talweg.estimators.base import LinearClassifier, LinearModel, LinearRegressor
from talweg.estimators.columns import design, learn_encoding
from talweg.regression import Data, Fit, Specification
from talweg.regression.online import Online
from talweg.regression.results import Start


def _takes_batches(estimator: Any) -> bool:
    settings = vars(estimator) | estimator._fixed
    loss, penalty = settings.get("loss"), settings.get("penalty")
    unusable = ("l0", "subset", "best_subset", "crammer_singer")
    if settings.get("constraints") is not None or loss in unusable or penalty in unusable:
        raise AttributeError(
            "`partial_fit` takes bounds, but no `constraints`, subsets or Crammer-Singer loss."
        )
    return True


class _Incremental(LinearModel):
    def _solve(self, model: Specification, data: Data, start: Start) -> Fit:
        self.__dict__.pop("_online", None)  # After `fit`, batches go on from its coefficients.
        self._fitted_rows = data.count
        return super()._solve(model, data, start)

    def _partial_fit(self, X: Any, y: Any, weights: Any, offset: Any) -> Self:
        if y is None:
            raise ModelError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        settings, is_first = self._settings(), not hasattr(self, "coef_")
        if is_first:
            self.encoding_ = learn_encoding(
                X, self.fit_intercept and self._is_unpenalised(settings)
            )
        X = design(self, X, fitting=is_first)
        model, data = self._specification(settings), self._batch(X, y, weights, offset)
        online = self.__dict__.get("_online")
        if is_first or online is None or not online.suits(model):
            online = Online(
                model, self._start(), 0 if online else vars(self).get("_fitted_rows", 0)
            )
        found = online.update(model, data, self._alpha(data))
        self.status_, self.certificate_ = found.status, found.certificate
        self.objective_, self.n_iter_ = found.objective, found.iterations
        self._store(found)
        self._online = online
        return self

    def _batch(self, X: Any, y: Any, weights: Any, offset: Any) -> Data:
        return self._data(X, y, weights, offset, fitting=False)


class IncrementalRegressor(_Incremental, LinearRegressor):
    @available_if(_takes_batches)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """One pass of averaged SGD over these rows, going on from the last call or from `fit`."""
        return self._partial_fit(X, y, sample_weight, offset)


class IncrementalClassifier(_Incremental, LinearClassifier):
    @available_if(_takes_batches)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> Self:
        """One pass of averaged SGD over these rows. The first call lists all the `classes`."""
        if not hasattr(self, "coef_"):
            if classes is None:
                raise ModelError(
                    "classes must be passed on the first call to partial_fit, since a batch may "
                    "lack some. Write classes=np.unique(y), for the y of all the batches."
                )
            if len(listed := unique_labels(classes)) < 2:
                raise ModelError(f"A classifier needs two classes, but `classes` is {listed}.")
            self.classes_ = listed
        elif classes is not None and not np.array_equal(self.classes_, unique_labels(classes)):
            raise ModelError(
                f"`classes={classes}` is not the same as on the last call: {self.classes_}."
            )
        if isinstance(self.class_weight, str):
            raise ModelError(
                f"class_weight={self.class_weight!r} needs all the rows at once. Give a dictionary "
                "of weights, from sklearn.utils.class_weight.compute_class_weight on a sample."
            )
        return self._partial_fit(X, y, sample_weight, offset)

    def _batch(self, X: Any, y: Any, weights: Any, offset: Any) -> Data:
        y = column_or_1d(y, warn=True)
        if y.dtype.kind == "f":
            check_array(y, ensure_2d=False, input_name="y", estimator=self)
        if y.dtype.kind not in "iubU":
            check_classification_targets(y)
        if len(unknown := np.setdiff1d(y, self.classes_)):
            raise ModelError(f"y holds {unknown}, which `classes` does not: {self.classes_}.")
        codes = np.searchsorted(self.classes_, y)
        weights = np.full(len(y), weights, float) if np.ndim(weights) == 0 and weights else weights
        data = Data(X, codes, weights, offset, len(self.classes_))
        if self.class_weight is None:
            return data
        return data.reweighted(
            np.array([self.class_weight.get(c, 1.0) for c in self.classes_])[codes]
        )
