"""An estimator's input as a matrix, and its options for each column as arrays."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.estimators.blocks import block_design, is_in_blocks
from talweg.tables import Encoding, from_frame, is_frame


def learn_encoding(X: Any, drop_first: bool) -> Encoding | None:
    """None unless X is a frame with a column that is not numeric."""
    if type(X) is np.ndarray or is_in_blocks(X) or not is_frame(X):
        return None
    import narwhals

    kinds = narwhals.from_native(X).schema.values()
    labelled = narwhals.String, narwhals.Categorical, narwhals.Enum, narwhals.Object
    if not any(kind in labelled or kind.is_temporal() for kind in kinds):
        return None
    encoding = Encoding.learn(X, drop_first=drop_first)
    return None if encoding.numeric == encoding.columns else encoding


def design(estimator: Any, X: Any, *, fitting: bool) -> Any:
    """X as a matrix. A fit looks for NaN itself, in a pass that it has to make anyway."""
    if is_in_blocks(X):
        return block_design(estimator, X, fitting=fitting)
    if fitting and type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2 and X.size:
        # scikit-learn's checks would take as long as a small fit.
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_features_in_ = X.shape[1]
        return X
    encoding = estimator.encoding_
    if encoding is None:
        options = {"accept_sparse": ("csr", "csc"), "dtype": (np.float64, np.float32)}
        return validate_data(estimator, X, reset=fitting, ensure_all_finite=not fitting, **options)
    if not is_frame(X):
        raise ModelError("The fit was to a frame with categorical columns, so X has to be one too.")
    validate_data(estimator, X, reset=fitting, skip_check_array=True)
    table = from_frame(X)
    table.require(encoding.columns)
    if not fitting and (unseen := encoding.describe_unseen(table)):
        warnings.warn(f"The fit never saw {unseen}. No coefficient is added for it.", stacklevel=4)
    return encoding.transform(table, allow_unseen=True)


class Columns:
    """The columns of a fitted estimator's input, and the coefficients that each one has."""

    def __init__(self, estimator: Any) -> None:
        self.encoding, self.count = estimator.encoding_, estimator.n_features_in_
        self.given = getattr(estimator, "feature_names_in_", None)
        #: For each coefficient, its column.
        self.owners = np.arange(self.count) if self.encoding is None else self.encoding.groups

    @property
    def names(self) -> list[str]:
        """Those of the coefficients."""
        if self.encoding is not None:
            return self.encoding.names
        return [f"x{j}" for j in range(self.count)] if self.given is None else list(self.given)

    def _places(self, key: Any, option: str) -> Any:
        """The coefficients of a column, by name or position, or the one of a level."""
        if isinstance(key, int | np.integer) and 0 <= key < self.count:
            return self.owners == key
        if self.encoding is not None and key in self.encoding.columns:
            return self.owners == self.encoding.columns.index(key)
        if key not in (names := self.names):
            raise ModelError(f"`{option}` mentions {key!r}, but X has no such column.")
        return names.index(key)

    def spread(self, values: Any, option: str, default: float) -> Any:
        """A value for each coefficient, from one for each column or a mapping for some."""
        if _is_named(values):
            filled = np.full(len(self.owners), default)
            for key, value in values.items():
                filled[self._places(key, option)] = default if value is None else value
            return filled
        if self.encoding is not None and np.shape(values) == (self.count,):
            return np.asarray(values)[self.owners]
        return values

    def groups(self, given: Any) -> Array | None:
        """From labels, a mapping to labels, or lists of columns. Other columns stand alone."""
        if given is None:
            return None if self.encoding is None else self.owners
        if _is_named(given):
            members: dict[Any, list[Any]] = {}
            for key, label in given.items():
                members.setdefault(label, []).append(key)
            given = list(members.values())
        if not (isinstance(given, list | tuple) and all(np.ndim(each) == 1 for each in given)):
            return self.spread(given, "groups", 0)
        labels = self.owners.copy()
        for label, keys in enumerate(given, self.count):
            for key in keys:
                places = self._places(key, "groups")
                if np.any(labels[places] >= self.count):
                    raise ModelError(f"`groups` lists {key!r} twice, but groups may not overlap.")
                labels[places] = label
        return labels


def _is_named(values: Any) -> bool:
    """Whether it is a mapping, or a pandas series indexed by names."""
    if isinstance(values, Mapping):
        return True
    return hasattr(values, "items") and all(isinstance(key, str) for key, _ in values.items())
