"""The one `fit`. Subclasses declare their arguments as fields, and say what those mean."""

import warnings
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from talweg import regression
from talweg.arrays import Array
from talweg.errors import ModelError, UnsupportedModelError
from talweg.estimators.blocks import by_blocks, numbered_classes
from talweg.estimators.columns import Columns, design, learn_encoding
from talweg.linear.row_blocks import is_dask
from talweg.regression import BlockData, Data, Fit, Specification, data_of
from talweg.regression.results import Start
from talweg.regression.specification import check_number

#: Arguments that a `Specification` takes under the same names.
_SHARED = "loss penalty l1_ratio quantile delta epsilon standardize constraints time_limit max_iter"
#: Arguments with a value for each column: the name in a `Specification`, and the default.
_BY_COLUMN = {
    "penalty_factors": ("factors", 1.0),
    "lower": ("lower", -np.inf),
    "upper": ("upper", np.inf),
}
#: The relative gaps that `tol` is kept between. scikit-learn's tolerances measure other things.
_TIGHTEST, _LOOSEST = 1e-10, 1e-6


@dataclass_transform(eq_default=False)
def arguments(cls: Any) -> Any:
    """Write the `__init__` that scikit-learn wants, from the fields of a class and its bases."""
    return dataclass(cls, repr=False, eq=False)


@arguments
class LinearModel(BaseEstimator):  # type: ignore[misc]
    """A `regression.Specification`, with scikit-learn's conventions."""

    _: KW_ONLY
    fit_intercept: bool = True

    #: The parts of the specification that no argument sets.
    _fixed: ClassVar[dict[str, Any]] = {}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """`offset` is added to each row's linear predictor, as a log exposure is to a rate's."""
        return self._fit(X, y, sample_weight, offset)

    def _fit(self, X: Any, y: Any, weights: Any, offset: Any, **options: Any) -> Self:
        if y is None:
            raise ModelError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        settings = self._settings()
        start = self._start() if getattr(self, "warm_start", False) else None
        self.__dict__.pop("coef_", None)  # A fit that fails leaves no stale model behind.
        self.encoding_ = learn_encoding(X, self.fit_intercept and self._is_unpenalised(settings))
        X = design(self, X, fitting=True)
        model = self._specification(settings)
        data = self._data(X, y, weights, offset, fitting=True)
        try:
            found = self._solve(model, data, start, **options)
        except UnsupportedModelError as refusal:
            if not (isinstance(data, BlockData) and (paged := data.paged())):
                raise
            warnings.warn(f"{refusal} The memory map is used whole instead.", stacklevel=3)
            found = self._solve(model, paged, start, **options)
        self.status_, self.certificate_ = found.status, found.certificate
        self.objective_, self.n_iter_ = found.objective, max(found.iterations, 1)
        self._store(found)
        return self

    def _settings(self) -> dict[str, Any]:
        """The fields of the specification, but for those that depend on the columns."""
        given = vars(self)
        settings = {name: given[name] for name in _SHARED.split() if name in given}
        if "tol" in given:
            check_number(given["tol"], "tol")
            settings["tol"] = min(max(given["tol"], _TIGHTEST), _LOOSEST)
        if settings.get("max_iter") == getattr(type(self), "max_iter", None):
            settings.pop("max_iter", None)  # scikit-learn's defaults were set for other algorithms.
        if given.get("positive"):
            settings["lower"] = 0.0
        return settings | self._fixed | {"intercept": bool(self.fit_intercept)}

    @staticmethod
    def _is_unpenalised(settings: dict[str, Any]) -> bool:
        return settings.get("penalty") in (None, "none") and settings.get("lower") is None

    def _specification(self, settings: dict[str, Any]) -> Specification:
        columns, given = Columns(self), vars(self)
        for option, (field, default) in _BY_COLUMN.items():
            if given.get(option) is not None:
                settings[field] = columns.spread(given[option], option, default)
        return Specification(**settings, groups=columns.groups(given.get("groups")))

    def _data(self, X: Any, y: Any, weights: Any, offset: Any, *, fitting: bool) -> Data:
        raise NotImplementedError

    def _alpha(self, data: Data) -> Any:
        """The weight of the penalty beside the mean loss."""
        return getattr(self, "alpha", 0.0)

    def _start(self) -> Start:
        if not hasattr(self, "coef_"):
            return None
        coefficients = self._coefficients()
        return coefficients, np.resize(self.intercept_, coefficients.shape[1:])[()]

    def _solve(self, model: Specification, data: Data, start: Start) -> Fit:
        return regression.fit(model, data, self._alpha(data), start)

    def _store(self, found: Fit) -> None:
        self.coef_: Any = np.ascontiguousarray(found.coefficients.T)
        self.intercept_: Any = found.intercept if self.fit_intercept else 0.0

    def _coefficients(self) -> Array:
        """As the core has them: a row for each column of the design."""
        return (self.coef_.toarray() if sp.issparse(self.coef_) else np.asarray(self.coef_)).T

    def _intercept(self) -> Any:
        return self.intercept_

    def _scores(self, X: Any, offset: Any) -> Array:
        check_is_fitted(self)
        X = design(self, X, fitting=False)
        return regression.scores(X, self._coefficients(), self._intercept(), offset)

    @property
    def named_coef_(self) -> dict[str, Any]:
        """Each coefficient by name. With several outputs or classes, an array of them."""
        check_is_fitted(self)
        values = self._coefficients()
        listed = values.tolist() if values.ndim == 1 else values.copy()
        return dict(zip(Columns(self).names, listed, strict=True))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _weights(given: Any, count: int) -> Any:
    return np.full(count, given, float) if isinstance(given, Real) else given


def _only_column(y: Any) -> Any:
    if y.shape[1:] != (1,):
        raise ModelError(f"y has shape {y.shape}, but has to be a vector.")
    return y.iloc[:, 0] if hasattr(y, "iloc") else y[:, 0]


class LinearRegressor(RegressorMixin, LinearModel):  # type: ignore[misc]
    #: Whether y may have a column for each of several outputs.
    _is_multi_output: ClassVar[bool] = False

    def _data(self, X: Any, y: Any, weights: Any, offset: Any, *, fitting: bool) -> Data:
        if is_dask(y):
            y = y if self._is_multi_output or y.ndim == 1 else _only_column(y)
        elif not (isinstance(y, np.ndarray) and y.ndim == 1 and y.dtype.kind in "fiu"):
            y = check_array(y, ensure_2d=False, dtype=float, input_name="y", estimator=self)
            y = y if self._is_multi_output else column_or_1d(y, warn=True)
        return data_of(X, y, _weights(weights, X.shape[0]), offset)

    def _specification(self, settings: dict[str, Any]) -> Specification:
        model = super()._specification(settings)
        if model.classifies:
            raise ModelError(f"The loss {model.loss!r} is for classes. Use `Classifier`.")
        return model

    def _is_poisson(self) -> bool:
        return str(self._settings().get("loss")).lower() == "poisson"

    @by_blocks
    def predict(self, X: Any, offset: Any = None) -> Array:
        scores = self._scores(X, offset)
        return np.exp(scores) if self._is_poisson() else scores

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._is_multi_output
        tags.target_tags.positive_only = str(getattr(self, "loss", "")) == "poisson"
        return tags


def _is_logistic(classifier: Any) -> bool:
    loss = getattr(classifier, "loss", classifier._fixed.get("loss"))
    return isinstance(loss, str) and Specification(loss).loss == "logistic"


@arguments
class LinearClassifier(ClassifierMixin, LinearModel):  # type: ignore[misc]
    _: KW_ONLY
    class_weight: Any = None

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"classifies": True}

    def _data(self, X: Any, y: Any, weights: Any, offset: Any, *, fitting: bool) -> Data:
        if is_dask(y):
            classes, codes = numbered_classes(y if y.ndim == 1 else _only_column(y))
        else:
            if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "iub"):
                y = column_or_1d(y, warn=True)
                if y.dtype.kind == "f":
                    check_array(y, ensure_2d=False, input_name="y", estimator=self)
                check_classification_targets(y)
            classes = np.unique(y)
            codes = classes.searchsorted(y)
        data = data_of(X, codes, _weights(weights, X.shape[0]), offset, len(classes))
        if len(classes) < 2:
            raise ModelError(f"A classifier needs two classes, but y has one class: {classes[0]}.")
        if fitting:
            self.classes_ = classes
        if self.class_weight is None or not self._weighs_rows(data):
            return data
        return data.weighted_by_class(self._by_class(data))

    def _weighs_rows(self, data: Data) -> bool:
        """Whether a class's weight simply multiplies those of its rows."""
        return True

    def _by_class(self, data: Data) -> Array:
        classes, totals = self.classes_, data.class_totals
        with np.errstate(divide="ignore"):  # "balanced" gives a class of no weight an infinite one.
            weights = compute_class_weight(
                self.class_weight, classes=classes, y=classes, sample_weight=totals
            )
        return np.where(np.isinf(weights), 0.0, weights)

    def _store(self, found: Fit) -> None:
        self.coef_ = np.array(found.coefficients.T, ndmin=2, order="C")
        self.intercept_ = np.atleast_1d(found.intercept)

    def _coefficients(self) -> Array:
        coefficients = super()._coefficients()
        return coefficients[:, 0] if coefficients.shape[1] == 1 else coefficients

    def _intercept(self) -> Any:
        return np.squeeze(self.intercept_)

    @by_blocks
    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """A score for each class; of two classes, only the second's."""
        return self._scores(X, offset)

    @by_blocks
    def predict(self, X: Any, offset: Any = None) -> Array:
        labels = regression.labels(self._scores(X, offset))
        return self.classes_[labels]

    @available_if(_is_logistic)  # type: ignore[untyped-decorator]
    @by_blocks
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        return regression.probabilities(self._scores(X, offset))

    @available_if(_is_logistic)  # type: ignore[untyped-decorator]
    @by_blocks
    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        return regression.log_probabilities(self._scores(X, offset))

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse array."""
        check_is_fitted(self)
        self.coef_ = sp.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        check_is_fitted(self)
        self.coef_ = self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_
        return self


@arguments
class Penalised(LinearModel):
    """The arguments that every penalised estimator has, beyond scikit-learn's."""

    _: KW_ONLY
    penalty_factors: Any = None
    standardize: bool = False
