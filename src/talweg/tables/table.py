"""Named columns of numbers or labels, whatever they were read from."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from talweg.arrays import Array
from talweg.errors import ModelError

#: The label of a cell that holds nothing.
BLANK = ""
_LISTED = 5
#: Sums of the squares of larger numbers overflow.
_LARGEST = 1e150


class TableError(ModelError):
    """A fault in a table. `kind` lets an interface add the option of its own that mends it."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind

    def within(self, file: str) -> "TableError":
        return TableError(f"In {file}: {self}", self.kind) if file else self


def listing(items: Sequence[Any], most: int = _LISTED) -> str:
    shown = ", ".join(str(item) for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


@dataclass(frozen=True)
class Places:
    """Some rows of a table: how many, and the file and number of the first few."""

    count: int = 0
    first: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(cls, rows: NDArray[np.intp], file: str = "") -> Self:
        return cls(len(rows), tuple((file, row) for row in rows[:_LISTED].tolist()))

    def __add__(self, other: Self) -> Self:
        first = sorted(self.first + other.first)[:_LISTED]
        return type(self)(self.count + other.count, tuple(first))

    def __str__(self) -> str:
        phrases = []
        for file, places in groupby(self.first, lambda place: place[0]):
            rows = [row for _, row in places]
            phrases.append(
                f"row{'s' * (len(rows) > 1)} {listing(rows)}" + f" of {file}" * bool(file)
            )
        more = self.count - len(self.first)
        return "; ".join(phrases) + f" and {more:,} more" * bool(more)


def rows_in_words(rows: NDArray[np.intp]) -> str:
    return str(Places.of(rows))


def columns_in_words(places: Mapping[str, Places]) -> str:
    return listing([f"column {quoted(name)} ({rows})" for name, rows in places.items()])


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


@dataclass(frozen=True)
class Labels:
    """A column of categories: row i holds `levels[codes[i]]`. A level may go unused."""

    levels: Sequence[str]
    codes: NDArray[np.intp]

    @classmethod
    def of(cls, cells: Sequence[str]) -> Self:
        positions = {level: at for at, level in enumerate(dict.fromkeys(cells))}
        codes = np.fromiter(map(positions.__getitem__, cells), np.intp, len(cells))
        return cls(list(positions), codes)

    def renamed(self, names: Iterable[str]) -> Self:
        """With a new name for each level. Levels of the same name become one."""
        merged = self.of(list(names))
        return type(self)(merged.levels, merged.codes[self.codes])

    def used(self) -> list[str]:
        return [self.levels[at] for at in np.flatnonzero(np.bincount(self.codes)).tolist()]

    def places(self, rows: NDArray[np.intp], file: str = "") -> dict[str, Places]:
        """Where each level in use is, given the number of every row."""
        counts = np.bincount(self.codes)
        narrow = self.codes.astype(np.min_scalar_type(len(counts)))  # Sorted in linear time.
        runs = np.split(rows[np.argsort(narrow, kind="stable")], counts.cumsum()[:-1])
        found = zip(self.levels, runs, strict=False)
        return {level: Places.of(run, file) for level, run in found if len(run)}

    def spread(self, values: Any) -> Any:
        """A value for each row, from one for each level."""
        return np.asarray(values)[self.codes]

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, codes=self.codes[rows])

    def __len__(self) -> int:
        return len(self.codes)


#: Among numbers, NaN marks a missing value.
Column = Array | Labels


def spelled(value: Any) -> str:
    """The label of a value. 3 and 3.0 are one category, since a gap turns integers into floats."""
    if isinstance(value, float | np.floating):
        return BLANK if np.isnan(value) else repr(float(value) + 0.0).removesuffix(".0")
    return BLANK if value is None else str(value)


def as_labels(column: Column) -> Labels:
    if isinstance(column, Labels):
        return column
    values, codes = np.unique(column, return_inverse=True)
    return Labels([spelled(value) for value in values], codes)


def gaps(column: Column) -> NDArray[np.bool_]:
    if isinstance(column, Labels):
        return column.spread([level == BLANK for level in column.levels])
    return np.isnan(column)


class SparseColumns(Mapping[str, Array]):
    """The finite columns of a sparse matrix, made dense only one at a time."""

    def __init__(self, names: Iterable[str], matrix: Any) -> None:
        self.positions = {name: at for at, name in enumerate(names)}
        self.matrix = matrix

    def select(self, names: Iterable[str]) -> Any:
        return self.matrix[:, [self.positions[name] for name in names]]

    def __getitem__(self, name: str) -> Array:
        return self.select([name]).toarray().ravel()

    def __contains__(self, name: object) -> bool:
        return name in self.positions

    def __iter__(self) -> Iterator[str]:
        return iter(self.positions)

    def __len__(self) -> int:
        return len(self.positions)


@dataclass(frozen=True)
class Table:
    columns: Mapping[str, Column]
    #: What each row is called in a message: its place in the frame, or in the file.
    rows: NDArray[np.intp]

    @classmethod
    def stacked(cls, tables: Sequence[Self]) -> Self:
        """One above another. A column has to be of the same kind in all of them."""
        if len(tables) == 1:
            return tables[0]
        columns = {name: _stacked([each[name] for each in tables]) for name in tables[0].columns}
        return cls(columns, np.concatenate([each.rows for each in tables]))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Column:
        self.require([name])
        return self.columns[name]

    def require(self, names: Iterable[str]) -> None:
        if absent := [name for name in names if name not in self.columns]:
            raise unknown_columns(absent, list(self.columns))

    def take(self, rows: Any) -> Self:
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[rows])

    def where(self, chosen: NDArray[np.bool_]) -> str:
        return rows_in_words(self.rows[chosen])

    def numbers(self, name: str) -> Array:
        """A column that has to be numeric. It may have gaps, but nothing infinite."""
        column = self[name]
        if isinstance(column, Labels):
            if (is_text := ~gaps(column)).any():
                first = column.levels[column.codes[is_text.argmax()]]
                raise TableError(
                    f"Column {quoted(name)} has to hold numbers, but has text such as "
                    f"{quoted(first)} in {self.where(is_text)}.",
                    "text",
                )
            return np.full(len(self), np.nan)
        if (is_huge := abs(column) > _LARGEST).any():
            size = "infinite" if np.isinf(column[is_huge]).all() else f"beyond {_LARGEST:g}"
            raise TableError(f"Column {quoted(name)} is {size} in {self.where(is_huge)}.")
        return column

    def gaps(self, names: Iterable[str]) -> dict[str, NDArray[np.bool_]]:
        """For each of these columns that has missing values, the rows in which it has."""
        if isinstance(self.columns, SparseColumns):
            return {}
        return {name: missing for name in names if (missing := gaps(self[name])).any()}

    def describe_gaps(self, names: Iterable[str]) -> str:
        """Where values are missing from these columns; nothing if they are whole."""
        found = self.gaps(names).items()
        return columns_in_words({name: Places.of(self.rows[rows]) for name, rows in found})

    def refuse_gaps(self, names: Iterable[str], kind: str = "missing") -> None:
        if places := self.describe_gaps(names):
            raise missing_values(places, kind)


def _stacked(columns: list[Any]) -> Column:
    if not isinstance(columns[0], Labels):
        return np.concatenate(columns)
    levels: list[str] = []
    codes = []
    for column in columns:
        codes.append(column.codes + len(levels))
        levels += column.levels
    return Labels(levels, np.concatenate(codes)).renamed(levels)


def missing_values(places: str, kind: str = "missing") -> TableError:
    return TableError(f"Values are missing (blank or NaN) from {places}.", kind)


def unknown_columns(absent: Sequence[str], present: Sequence[str]) -> TableError:
    folded = {name.casefold(): name for name in present}
    close = difflib.get_close_matches(absent[0].casefold(), folded, 1, 0.7)
    return TableError(
        f"There is no column {listing([quoted(name) for name in absent])}. "
        + (f"Is it {quoted(folded[close[0]])}? " if close else "")
        + f"The columns are {listing([quoted(name) for name in present], 12)}.",
        "column",
    )


def refuse_repeats(names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise TableError(f"Two columns are named {quoted(name)}. Rename one of them.")
        seen.add(name)
