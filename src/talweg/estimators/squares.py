"""scikit-learn's least-squares models. Arguments that only choose its solver have no effect."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from talweg.errors import ModelError
from talweg.estimators.base import LinearRegressor, Penalised, arguments
from talweg.estimators.validated import Validated
from talweg.linear.threads import own_threads
from talweg.regression import Data, Fit, Specification
from talweg.regression.results import Start


@arguments
class _Squares(LinearRegressor):
    _: KW_ONLY
    positive: bool = False
    copy_X: bool = True


@arguments
class LinearRegression(_Squares):
    """Minimise |y - X w - c|^2. Of many minimisers, it gives the one with the shortest w."""

    _: KW_ONLY
    tol: float = 1e-6
    n_jobs: int | None = None

    _is_multi_output = True

    def _solve(self, model: Specification, data: Data, start: Start) -> Fit:
        with own_threads:
            found = super()._solve(model, data, start)
            if not (self.positive or sp.issparse(data.X)):
                self.singular_ = data.singular_values(model.intercept)
                self.rank_ = int(np.count_nonzero(self.singular_ > 1e-6 * self.singular_[0]))
        return found


@arguments
class _Shrunk(_Squares, Penalised):
    _: KW_ONLY
    tol: float = 1e-4
    random_state: Any = None

    def _store(self, found: Fit) -> None:
        super()._store(found)
        if self.coef_.ndim == 2 and len(self.coef_) == 1:
            self.coef_ = self.coef_[0]


@arguments
class Ridge(_Shrunk):
    """Minimise |y - X w - c|^2 + alpha |w|^2. `alpha` may have a value for each output."""

    alpha: Any = 1.0
    _: KW_ONLY
    max_iter: int | None = None
    solver: str = "auto"

    _fixed: ClassVar = {"penalty": "l2"}
    _is_multi_output = True

    def _alpha(self, data: Data) -> Any:
        alpha = np.squeeze(self.alpha)
        if alpha.dtype.kind not in "fiu" or (alpha < 0).any():
            raise ModelError(f"`alpha` has to be a number, at least 0, not {self.alpha!r}.")
        return alpha[()] / data.total_weight

    def _store(self, found: Fit) -> None:
        super()._store(found)
        self.solver_ = found.method


@arguments
class _Sparse(_Shrunk):
    _: KW_ONLY
    max_iter: int = 1000
    precompute: Any = False
    selection: str = "cyclic"

    _fixed: ClassVar = {"penalty": "elasticnet"}

    def _store(self, found: Fit) -> None:
        super()._store(found)
        self.dual_gap_ = max(found.objective - found.certificate.bound, 0.0)

    @property
    def sparse_coef_(self) -> Any:
        return sp.csr_array(np.atleast_2d(self.coef_))


@arguments
class Lasso(_Sparse):
    """Minimise |y - X w - c|^2 / (2 n) + alpha |w|_1."""

    alpha: float = 1.0
    _: KW_ONLY
    warm_start: bool = False

    _fixed: ClassVar = {"penalty": "l1"}
    _is_multi_output = True

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        check_input: bool = True,
        *,
        offset: Any = None,
    ) -> Any:
        """The input is checked whatever `check_input` says, since that costs next to nothing."""
        return self._fit(X, y, sample_weight, offset)


@arguments
class ElasticNet(Lasso):
    """Minimise |y - X w - c|^2 / (2 n) + alpha (l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2)."""

    _: KW_ONLY
    l1_ratio: float = 0.5

    _fixed: ClassVar = {"penalty": "elasticnet"}


@arguments
class _SparseCV(Validated, _Sparse):
    _: KW_ONLY
    eps: float = 1e-3
    precompute: Any = "auto"
    verbose: Any = False

    @property
    def mse_path_(self) -> Any:
        return np.squeeze(self.cv_errors_)


@arguments
class LassoCV(_SparseCV):
    """`Lasso`, with alpha chosen by cross-validation."""


@arguments
class ElasticNetCV(_SparseCV):
    """`ElasticNet`, with alpha chosen by cross-validation, and `l1_ratio` too if it is a list."""

    _: KW_ONLY
    l1_ratio: Any = 0.5
