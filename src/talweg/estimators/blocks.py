"""Dask arrays and large memory maps as an estimator's input."""

from collections.abc import Callable
from copy import copy
from functools import partial, wraps
from numbers import Integral
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted

from talweg.errors import ModelError, UnsupportedModelError
from talweg.linear.row_blocks import RowBlocks, as_row_blocks, is_dask, is_large_file
from talweg.linear.sweeps import Sweeper
from talweg.regression import BlockData
from talweg.regression.dealing import Consecutive

Method = TypeVar("Method", bound=Callable[..., Any])


def is_in_blocks(value: Any) -> bool:
    return isinstance(value, RowBlocks) or is_dask(value) or is_large_file(value)


def block_design(estimator: Any, X: Any, *, fitting: bool) -> RowBlocks:
    """Records the columns, or checks them, as `validate_data` would without reading any rows."""
    names = list(getattr(X, "columns", ()))
    if words := [name for name in names if X.dtypes[name].kind not in "fiub"]:
        raise ModelError(
            f"Column {words[0]!r} of the Dask frame is not numeric. Encode it first, with "
            "`categorize` and `get_dummies`, or give the files to `talweg fit`."
        )
    blocks = as_row_blocks(X)
    if blocks is None or blocks.ndim != 2:
        raise ModelError("X needs two dimensions: a row for each sample, and a column a feature.")
    if fitting:
        estimator.n_features_in_ = blocks.shape[1]
        vars(estimator).pop("feature_names_in_", None)
        if names and all(isinstance(name, str) for name in names):
            estimator.feature_names_in_ = np.array(names, object)
    elif blocks.shape[1] != estimator.n_features_in_:
        raise ModelError(
            f"X has {blocks.shape[1]} columns, but the fit was to {estimator.n_features_in_}."
        )
    elif names and names != list(getattr(estimator, "feature_names_in_", names)):
        raise ModelError("X has to have the columns of the fit, by name and in the same order.")
    return blocks


def numbered_classes(y: Any) -> tuple[Any, Any]:
    """The classes of a Dask vector, and lazily the number of each row's."""
    import dask.array as da

    if hasattr(y, "to_dask_array"):
        is_numeric = y.dtype.kind in "fiub"
        y = y.astype(getattr(y.dtype, "numpy_dtype", y.dtype) if is_numeric else object)
        y = y.to_dask_array(lengths=True)
    classes = da.unique(y).compute()
    if (
        classes.dtype.kind == "f"
        and not (np.isfinite(classes) & (classes == classes.round())).all()
    ):
        raise ModelError("y holds NaN or fractions, but has to hold the labels of classes.")
    return classes, y.map_blocks(partial(np.searchsorted, classes), meta=np.empty(0, np.intp))


def block_folds(cv: Any, data: BlockData, classifies: bool, groups: Any) -> Any:
    """A number of folds needs no list of rows. A splitter makes its own, which takes memory."""
    if cv is None or isinstance(cv, Integral):
        return Consecutive(5 if cv is None else int(cv), classifies)
    if is_dask(groups) or not data.y.is_stored:
        raise UnsupportedModelError(
            "A splitter lists the rows, and needs `y` and `groups` in memory. Call .compute() on "
            "them, or give `cv` as a number."
        )
    y = data.y.array
    return list(check_cv(cv, y, classifier=classifies).split(np.empty((len(y), 0)), y, groups))


def by_blocks(method: Method) -> Method:
    """Let a method that predicts give a Dask array for one, and read a memory map in blocks."""

    @wraps(method)
    def predicting(estimator: Any, X: Any, offset: Any = None) -> Any:
        if not (is_in_blocks(X) or is_dask(offset)):
            return method(estimator, X, offset)
        check_is_fitted(estimator)
        if estimator.encoding_ is not None:
            raise ModelError(
                "The fit was to a frame with categories, so X has to be one, in memory."
            )
        arrays = [block_design(estimator, X, fitting=False) if is_in_blocks(X) else X]
        arrays += [] if offset is None else [as_row_blocks(offset) or offset]
        plain = copy(estimator)  # A later fit is not to change what is computed later still.
        vars(plain).pop("feature_names_in_", None)
        task = partial(_on_block, plain, method.__name__)
        sweeper = Sweeper(arrays, roles=["X", "offset"][: len(arrays)])
        if not (is_dask(X) or is_dask(offset)):
            return sweeper.collect(task)
        example = task(0, np.zeros((1, estimator.n_features_in_)))
        return sweeper.lazily(task, example.shape[1:]).map_blocks(np.asarray, meta=example[:0])

    return cast(Method, predicting)


def _on_block(estimator: Any, method: str, _: int, X: Any, offset: Any = None) -> Any:
    # A block that still looked like a large file would be cut up again.
    return getattr(estimator, method)(np.array(X) if is_large_file(X) else X, offset)
