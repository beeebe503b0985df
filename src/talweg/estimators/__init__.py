"""Linear models as scikit-learn estimators, each with a certificate."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError('talweg.estimators needs scikit-learn: pip install "talweg[sklearn]"')

from talweg.estimators.general import (
    BestSubset,
    BestSubsetCV,
    Classifier,
    ClassifierCV,
    GroupLasso,
    GroupLassoCV,
    Regressor,
    RegressorCV,
    SparseGroupLasso,
    SparseGroupLassoCV,
)
from talweg.estimators.namesakes import (
    LinearSVC,
    LogisticRegression,
    PoissonRegressor,
    QuantileRegressor,
)
from talweg.estimators.squares import (
    ElasticNet,
    ElasticNetCV,
    Lasso,
    LassoCV,
    LinearRegression,
    Ridge,
)

__all__ = [
    "BestSubset",
    "BestSubsetCV",
    "Classifier",
    "ClassifierCV",
    "ElasticNet",
    "ElasticNetCV",
    "GroupLasso",
    "GroupLassoCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LinearSVC",
    "LogisticRegression",
    "PoissonRegressor",
    "QuantileRegressor",
    "Regressor",
    "RegressorCV",
    "Ridge",
    "SparseGroupLasso",
    "SparseGroupLassoCV",
]
