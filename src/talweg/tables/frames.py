"""A pandas or Polars frame as a `Table`, through narwhals."""

import sys
from collections.abc import Collection
from typing import Any

import numpy as np

from talweg.tables.table import (
    BLANK,
    Column,
    Labels,
    Table,
    TableError,
    quoted,
    refuse_repeats,
    spelled,
)


def is_frame(data: Any) -> bool:
    if not sys.modules.keys() & {"pandas", "polars", "pyarrow"}:
        return False
    from narwhals.dependencies import is_into_dataframe

    return is_into_dataframe(data)


def from_frame(frame: Any, only: Collection[str] | None = None) -> Table:
    """Numbers and booleans are numeric; text and categorical types are labels. Rows count from 0.

    Columns that are not in `only` are left out, unless one that is wanted is absent.
    """
    import narwhals

    if narwhals.dependencies.is_pandas_like_dataframe(frame):
        refuse_repeats([str(name) for name in frame.columns])
    frame = narwhals.from_native(frame, eager_only=True)
    keys = {str(key): at for at, key in enumerate(frame.columns)}
    names = only if only is not None and keys.keys() >= set(only) else keys
    columns = {name: _column(name, frame[:, keys[name]]) for name in names}
    return Table(columns, np.arange(len(frame)))


def _column(name: str, series: Any) -> Column:
    import narwhals

    kind = series.dtype
    if kind.is_temporal() or kind.is_nested():
        raise TableError(
            f"Column {quoted(name)} is of type {kind}. Turn it into numbers or text, or drop it."
        )
    is_null = series.is_null().to_numpy()
    present = series.filter(~series.is_null()) if is_null.any() else series
    if kind.is_numeric() or kind == narwhals.Boolean:
        return _with_gaps(present.to_numpy(), is_null)
    values = present.to_list()
    if kind in (narwhals.Categorical, narwhals.Enum, narwhals.String):
        return _labels(values, is_null)
    # A column of Python objects may hold anything.
    is_number = np.array([not isinstance(value, str) for value in values], bool)
    if not is_number.any():
        return _labels(values, is_null)
    if not is_number.all():
        odd = int(is_number.argmin() if is_number.mean() >= 0.5 else is_number.argmax())
        raise TableError(
            f"Column {quoted(name)} mixes text with other values: row "
            f"{np.flatnonzero(~is_null)[odd]} holds {values[odd]!r}. Correct it, or give the "
            "column a categorical type."
        )
    try:
        return _with_gaps(values, is_null)
    except (TypeError, ValueError):
        raise TableError(f"Column {quoted(name)} holds neither numbers nor text.") from None


def _with_gaps(values: Any, is_null: Any) -> Column:
    column = np.full(len(is_null), np.nan)
    column[~is_null] = values
    return column


def _labels(values: list[Any], is_null: Any) -> Labels:
    present = Labels.of(values)
    codes = np.full(len(is_null), len(present.levels))
    codes[~is_null] = present.codes
    levels = [*map(spelled, present.levels), BLANK]
    return Labels(levels, codes).renamed(levels)
