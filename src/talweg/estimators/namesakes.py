"""scikit-learn's other linear models. Arguments that only choose its solver have no effect."""

import math
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from talweg import regression
from talweg.errors import ModelError
from talweg.estimators.base import LinearClassifier, LinearRegressor, Penalised, arguments
from talweg.regression import Data, Fit, Specification
from talweg.regression.results import Start, side_by_side
from talweg.regression.specification import check_number


@arguments
class QuantileRegressor(LinearRegressor, Penalised):
    """Minimise the mean pinball loss + alpha |w|_1."""

    _: KW_ONLY
    quantile: float = 0.5
    alpha: float = 1.0
    solver: str = "highs"
    solver_options: Any = None

    _fixed: ClassVar = {"loss": "quantile", "penalty": "l1"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        return tags


@arguments
class PoissonRegressor(LinearRegressor, Penalised):
    """Minimise half the mean Poisson deviance + alpha times an elastic net, under a log link."""

    _: KW_ONLY
    alpha: float = 1.0
    l1_ratio: float = 0.0
    solver: str = "lbfgs"
    max_iter: int = 100
    tol: float = 1e-4
    warm_start: bool = False
    verbose: int = 0

    _fixed: ClassVar = {"loss": "poisson", "penalty": "elasticnet"}

    def _store(self, found: Fit) -> None:
        super()._store(found)
        self.solver_ = found.method

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of the deviance that is explained."""
        from sklearn.metrics import d2_tweedie_score

        return d2_tweedie_score(y, self.predict(X, offset), sample_weight=sample_weight, power=1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


@arguments
class _Margins(LinearClassifier, Penalised):
    """Minimise C times the sum of the losses, plus the penalty."""

    _: KW_ONLY
    C: float = 1.0
    tol: float = 1e-4
    intercept_scaling: float = 1
    verbose: int = 0
    random_state: Any = None

    def _alpha(self, data: Data) -> float:
        if self.C != math.inf:
            check_number(self.C, "C", strictly=True)
        return 1 / (self.C * data.total_weight)


@arguments
class LogisticRegression(_Margins):
    """Minimise C times the log loss + l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2.

    More than two classes make it multinomial. As in scikit-learn, `solver="liblinear"` penalises
    the intercept too, and a `penalty` overrides `l1_ratio`. Give `C` or `alpha`, which is 1 / C.
    """

    penalty: str | None = "deprecated"
    _: KW_ONLY
    alpha: float = 1.0
    l1_ratio: float | None = 0.0
    dual: bool = False
    solver: str = "lbfgs"
    max_iter: int = 100
    warm_start: bool = False
    n_jobs: int | None = None

    _fixed: ClassVar = {"loss": "logistic"}

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings() | {"l1_ratio": self.l1_ratio or 0.0}
        if self.penalty not in ("deprecated", None, "l1", "l2", "elasticnet"):
            raise ModelError(f"There is no penalty {self.penalty!r} here. Use `Classifier`.")
        if self.penalty == "deprecated":
            settings["penalty"] = "none" if self.C == math.inf or not self.alpha else "elasticnet"
        if self.solver == "liblinear" and self.fit_intercept:
            settings["intercept_scaling"] = self.intercept_scaling
        return settings

    def _alpha(self, data: Data) -> float:
        check_number(self.alpha, "alpha")
        if self.alpha != 1 and self.C != 1:
            raise ModelError("Give `C` or `alpha`, not both: each is one over the other.")
        return self.alpha * super()._alpha(data)

    def _store(self, found: Fit) -> None:
        super()._store(found)
        self.solver_ = found.method
        self.n_iter_: Any = np.array([self.n_iter_], np.int32)


@arguments
class LinearSVC(_Margins):
    """Minimise C times the hinge loss, or its square, + |w|^2 / 2 or |w|_1.

    As in scikit-learn, the intercept over `intercept_scaling` is penalised like a coefficient.
    """

    penalty: str = "l2"
    loss: str = "squared_hinge"
    _: KW_ONLY
    dual: Any = "auto"
    multi_class: str = "ovr"
    max_iter: int = 1000

    def _settings(self) -> dict[str, Any]:
        choices = {
            "penalty": ("l1", "l2"),
            "loss": ("hinge", "squared_hinge"),
            "multi_class": ("ovr", "crammer_singer"),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise ModelError(f"`{name}` is one of {allowed}, not {getattr(self, name)!r}.")
        settings = super()._settings()
        if self.multi_class == "crammer_singer":
            settings |= {"loss": "crammer_singer", "penalty": "l2"}
        return settings | {"intercept_scaling": self.intercept_scaling if self.fit_intercept else 1}

    def _alpha(self, data: Data) -> float:
        # Two opposite vectors have half the squared length of their difference.
        is_halved = self.multi_class == "crammer_singer" and data.class_count == 2
        return super()._alpha(data) / (1 + is_halved)

    def _store(self, found: Fit) -> None:
        super()._store(found)
        self.intercept_ = self.intercept_ if self.fit_intercept else 0.0

    def _weighs_rows(self, data: Data) -> bool:
        return data.class_count == 2 or self.multi_class != "ovr"

    def _solve(self, model: Specification, data: Data, start: Start) -> Fit:
        if self.class_weight is None or self._weighs_rows(data):
            return super()._solve(model, data, start)
        # Against the rest, liblinear applies only the weight of the class that is singled out.
        fits = []
        for label, weight in enumerate(self._by_class(data)):
            part = data.against_rest(label).weighted_by_class(np.array([1.0, weight]))
            fits.append(regression.fit(model, part, self._alpha(part)))
        return side_by_side(fits)
