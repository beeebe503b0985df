"""Models that scikit-learn lacks: groups, subsets, and any loss with any penalty."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

from talweg.estimators.base import LinearClassifier, LinearRegressor, Penalised, arguments
from talweg.estimators.incremental import IncrementalClassifier, IncrementalRegressor
from talweg.estimators.validated import Validated
from talweg.regression import Data
from talweg.regression.specification import check_number


@arguments
class _Grouped(Penalised):
    _: KW_ONLY
    groups: Any = None
    tol: float = 1e-6
    max_iter: int | None = None
    time_limit: float | None = None


@arguments
class _GroupedSquares(LinearRegressor, _Grouped):
    _: KW_ONLY
    positive: bool = False

    _fixed: ClassVar = {"penalty": "group"}


@arguments
class GroupLasso(IncrementalRegressor, _GroupedSquares):
    """Minimise |y - X w - c|^2 / (2 n) + alpha times the sum of sqrt(size of g) |w_g|."""

    alpha: float = 1.0
    _: KW_ONLY
    warm_start: bool = False


@arguments
class GroupLassoCV(Validated, _GroupedSquares):
    """`GroupLasso`, with alpha chosen by cross-validation."""


@arguments
class SparseGroupLasso(GroupLasso):
    """`GroupLasso`, with the share `l1_ratio` of its penalty replaced by |w|_1."""

    _: KW_ONLY
    l1_ratio: float = 0.5

    _fixed: ClassVar = {"penalty": "sparse_group"}


@arguments
class SparseGroupLassoCV(GroupLassoCV):
    """`SparseGroupLasso`, with alpha chosen by cross-validation, and `l1_ratio` if it is a list."""

    _: KW_ONLY
    l1_ratio: Any = 0.5

    _fixed: ClassVar = {"penalty": "sparse_group"}


@arguments
class BestSubset(_GroupedSquares):
    """Least squares on the best `k` columns or groups. Those of penalty factor 0 come free."""

    k: int = 5

    _fixed: ClassVar = {"penalty": "subset"}

    def _alpha(self, data: Data) -> Any:
        check_number(self.k, "k")
        return self.k


@arguments
class BestSubsetCV(Validated, _GroupedSquares):
    """`BestSubset`, with `k_` chosen by cross-validation. `alphas` may list the sizes to try."""

    _fixed: ClassVar = {"penalty": "subset"}

    @property
    def k_(self) -> int:
        return int(self.alpha_)


@arguments
class _General(_Grouped):
    loss: Any = "squared"
    penalty: Any = "l2"
    _: KW_ONLY
    l1_ratio: Any = 0.5
    lower: Any = None
    upper: Any = None
    constraints: Any = None


@arguments
class _GeneralRegressor(LinearRegressor, _General):
    _: KW_ONLY
    quantile: float = 0.5
    delta: float = 1.0
    epsilon: float = 0.0


@arguments
class Regressor(IncrementalRegressor, _GeneralRegressor):
    """Minimise the mean `loss` + alpha times `penalty`, within bounds and `constraints`."""

    penalty: Any = None
    alpha: float = 1.0
    _: KW_ONLY
    warm_start: bool = False


@arguments
class RegressorCV(Validated, _GeneralRegressor):
    """`Regressor`, with alpha chosen by the loss on held-out rows."""


@arguments
class Classifier(IncrementalClassifier, _General):
    """Minimise the mean `loss` + alpha times `penalty`, within bounds and `constraints`.

    With more than two classes the logistic loss is multinomial, and others fit each class against
    the rest.
    """

    loss: Any = "logistic"
    alpha: float = 1e-2
    _: KW_ONLY
    warm_start: bool = False


@arguments
class ClassifierCV(Validated, LinearClassifier, _General):
    """`Classifier`, with alpha chosen by the loss on held-out rows."""

    loss: Any = "logistic"
