"""What a table holds, in a summary that adds up over its pieces."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from talweg.tables.encoding import Encoding, Feature
from talweg.tables.table import (
    BLANK,
    Labels,
    Places,
    SparseColumns,
    Table,
    as_labels,
    columns_in_words,
    refuse_repeats,
)


@dataclass
class Census:
    rows: int = 0
    #: For each column of numbers: their sum, how many there are, and where any are missing.
    sums: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    gaps: dict[str, Places] = field(default_factory=dict)
    #: For each column of labels, where each level is.
    levels: dict[str, dict[str, Places]] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, categorical: Collection[str], file: str = "") -> Self:
        census, names = cls(len(table)), list(table.columns)
        if isinstance(table.columns, SparseColumns):
            census.sums = dict(zip(names, table.columns.matrix.sum(axis=0).tolist(), strict=True))
            census.counts, names = dict.fromkeys(names, len(table)), list(categorical)
        for name in names:
            if name in categorical or isinstance(table[name], Labels):
                census.levels[name] = as_labels(table[name]).places(table.rows, file)
                continue
            values = table[name]
            assert not isinstance(values, Labels)
            if (is_gap := np.isnan(values)).any():
                census.gaps[name], values = Places.of(table.rows[is_gap], file), values[~is_gap]
            with np.errstate(
                all="ignore"
            ):  # Numbers that overflow are refused where they are used.
                census.sums[name], census.counts[name] = float(values.sum()), len(values)
        return census

    def add(self, other: Self) -> None:
        self.rows += other.rows
        for name, total in other.sums.items():
            self.sums[name] = self.sums.get(name, 0.0) + total
            self.counts[name] = self.counts.get(name, 0) + other.counts[name]
        add_places(self.gaps, other.gaps)
        for name, levels in other.levels.items():
            add_places(self.levels.setdefault(name, {}), levels)

    def describe_gaps(self, names: Iterable[str]) -> str:
        """Where numbers or labels are missing from these columns; nothing if they are whole."""
        found = (
            (name, self.levels.get(name, {}).get(BLANK, self.gaps.get(name))) for name in names
        )
        return columns_in_words({name: places for name, places in found if places})

    def encoding(self, names: Iterable[str], drop_first: bool) -> Encoding:
        """The one that `Encoding.learn` would find in the whole table."""
        features = (
            Feature.category(name, self.levels[name], drop_first)
            if name in self.levels
            else Feature(name, mean=self.sums[name] / max(self.counts[name], 1))
            for name in names
        )
        encoding = Encoding(tuple(features))
        refuse_repeats(encoding.names)
        return encoding


def add_places(total: dict[str, Places], more: dict[str, Places]) -> None:
    for key, places in more.items():
        total[key] = total[key] + places if key in total else places
