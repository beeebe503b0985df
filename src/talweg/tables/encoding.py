"""How a table's columns become those of a design matrix, in fitting and again in prediction."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from talweg.tables.frames import from_frame
from talweg.tables.table import (
    BLANK,
    Labels,
    Places,
    SparseColumns,
    Table,
    TableError,
    as_labels,
    gaps,
    listing,
    quoted,
    refuse_repeats,
)

#: A matrix of more entries than this is sparse, if under a tenth of them can be nonzero.
_MOST_DENSE = 20_000_000


class Feature(NamedTuple):
    """A column of the table: a number, or a category with an indicator for each of `levels`."""

    name: str
    levels: tuple[str, ...] | None = None
    #: A known level that has no indicator.
    reference: str | None = None
    #: What stands in for a missing number, where that is asked for.
    mean: float = 0.0

    @classmethod
    def category(cls, name: str, labels: Iterable[str], drop_first: bool) -> Self:
        levels = sorted_levels(labels)
        reference = levels.pop(0) if drop_first and levels else None
        return cls(name, tuple(levels), reference)

    @property
    def names(self) -> list[str]:
        if self.levels is None:
            return [self.name]
        return [f"{self.name}={level or '(blank)'}" for level in self.levels]


@dataclass(frozen=True)
class Encoding:
    """Wherever this takes a table, it takes a `Table` or a data frame."""

    features: tuple[Feature, ...]

    @classmethod
    def learn(cls, table: Any, *, drop_first: bool = False) -> Self:
        """Levels are sorted, and a blank is a level of its own, the last."""
        table = table if isinstance(table, Table) else from_frame(table)
        names = list(table.columns)
        if isinstance(table.columns, SparseColumns):
            means = table.columns.select(names).mean(axis=0).tolist()
            pairs = zip(names, means, strict=True)
            return cls(tuple(Feature(name, mean=mean) for name, mean in pairs))
        features = []
        for name in names:
            if isinstance(table[name], Labels):
                features.append(Feature.category(name, as_labels(table[name]).used(), drop_first))
            else:
                values = table.numbers(name)
                values = values[~np.isnan(values)]
                features.append(Feature(name, mean=float(values.mean()) if len(values) else 0.0))
        encoding = cls(tuple(features))
        refuse_repeats(encoding.names)
        return encoding

    @cached_property
    def columns(self) -> list[str]:
        """Those of the table."""
        return [feature.name for feature in self.features]

    @cached_property
    def numeric(self) -> list[str]:
        return [feature.name for feature in self.features if feature.levels is None]

    @cached_property
    def names(self) -> list[str]:
        """One for each column of the matrix, such as "carat" or "cut=Ideal"."""
        return [name for feature in self.features for name in feature.names]

    @cached_property
    def groups(self) -> NDArray[np.intp]:
        """For each column of the matrix, the position in `columns` of the one it came from."""
        widths = [len(feature.names) for feature in self.features]
        return np.repeat(np.arange(len(widths)), widths)

    def transform(
        self, table: Any, *, fill: bool = False, allow_unseen: bool = False, is_part: bool = False
    ) -> Any:
        """The design matrix, with columns found by name: dense, unless it is large and empty.

        `fill` puts the mean in place of a missing number. `allow_unseen` gives a new category no
        indicator. Otherwise both are errors. What `is_part` of a longer table counts as large.
        """
        table = table if isinstance(table, Table) else from_frame(table, self.columns)
        table.require(self.columns)
        if isinstance(table.columns, SparseColumns) and self.numeric == self.columns:
            matrix = table.columns.select(self.columns)
            return matrix if 4 * matrix.nnz < np.prod(matrix.shape) else matrix.toarray(order="F")
        numbers = {name: table.numbers(name) for name in self.numeric}
        if not fill:
            table.refuse_gaps(self.numeric)
        if not allow_unseen and (places := self.describe_unseen(table)):
            raise TableError(f"The fit never saw {places}.", "unseen")
        entries, first = [], 0
        for feature in self.features:
            if feature.levels is None:
                values = numbers[feature.name]
                entries.append((slice(None), first, np.where(gaps(values), feature.mean, values)))
            else:
                labels = as_labels(table[feature.name])
                known = {level: first + at for at, level in enumerate(feature.levels)}
                columns = labels.spread([known.get(level, -1) for level in labels.levels])
                rows: Any = np.flatnonzero(columns >= 0)
                entries.append((rows, columns[rows].astype(np.intp), np.ones(len(rows))))
            first += len(feature.names)
        return _assembled(entries, (len(table), first), 0 if is_part else _MOST_DENSE)

    def unseen(self, table: Table) -> dict[str, tuple[list[str], NDArray[np.bool_]]]:
        """For each column that has new categories: which they are, and in which rows."""
        found = {}
        for name, levels, reference, _ in self.features:
            if levels is None:
                continue
            labels, known = as_labels(table[name]), {*levels, reference}
            if new := [level for level in labels.used() if level not in known]:
                found[name] = new, labels.spread([level not in known for level in labels.levels])
        return found

    def describe_unseen(self, table: Table) -> str:
        found = self.unseen(table).items()
        return listing(
            [unseen_in_words(name, new, Places.of(table.rows[rows])) for name, (new, rows) in found]
        )

    def with_constant(self) -> Self:
        """For a model with no intercept: the first category gets its reference level back."""
        features = list(self.features)
        for at, (name, levels, reference, _) in enumerate(features):
            if reference is not None:
                features[at] = Feature(name, (reference, *(levels or ())))
                break
        return type(self)(tuple(features))

    def to_json(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "mean": mean}
            if levels is None
            else {"name": name, "levels": list(levels), "reference": reference}
            for name, levels, reference, mean in self.features
        ]

    @classmethod
    def from_json(cls, entries: Any) -> Self:
        """Raises ValueError for anything that `to_json` could not have written."""
        features = []
        for entry in entries:
            match entry:
                case {"name": str(name), "mean": float(mean) | int(mean)} if np.isfinite(mean):
                    features.append(Feature(name, mean=mean))
                case {"name": str(name), "levels": [*levels], "reference": str() | None} if all(
                    isinstance(level, str) for level in levels
                ):
                    features.append(Feature(name, tuple(levels), entry["reference"]))
                case _:
                    raise ValueError(f"column {len(features) + 1} is not described properly")
        encoding = cls(tuple(features))
        refuse_repeats(encoding.columns)
        refuse_repeats(encoding.names)
        return encoding


def unseen_in_words(name: str, levels: Iterable[str], places: Places) -> str:
    shown = listing([quoted(level) if level else "a blank" for level in levels])
    return f"{shown} in column {quoted(name)} ({places})"


def sorted_levels(labels: Iterable[str]) -> list[str]:
    """Numbers by value, then words, then the blank."""

    def order(level: str) -> tuple[int, float, str]:
        if level.removeprefix("-").replace(".", "", 1).isdecimal():
            return 0, float(level), level
        return 1 + (level == BLANK), 0.0, level

    return sorted(labels, key=order)


def _assembled(entries: list[tuple[Any, Any, Any]], shape: tuple[int, int], most_dense: int) -> Any:
    """A matrix from the rows, columns and values of each feature."""
    if shape[0] * shape[1] <= most_dense or shape[1] <= 10 * len(entries):
        matrix = np.zeros(shape, order="F")
        for rows, columns, values in entries:
            matrix[rows, columns] = values
        return matrix
    from scipy import sparse

    every = np.arange(shape[0])
    parts = [np.broadcast_arrays(every[rows], columns, values) for rows, columns, values in entries]
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csc_array((values, (rows, columns)), shape=shape)
