"""A file's columns before anyone has said which are numbers, and the rules that decide it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from talweg.arrays import Array
from talweg.tables import cells
from talweg.tables.cells import MARKS, Reading
from talweg.tables.table import (
    BLANK,
    Column,
    Labels,
    Places,
    SparseColumns,
    Table,
    TableError,
    as_labels,
    quoted,
    rows_in_words,
    unknown_columns,
)


@dataclass(frozen=True)
class Options:
    """How to read a file. Whatever is None is worked out from the file."""

    #: Columns that are looked for. They show which row is the header, and match in any case.
    wanted: Collection[str] = ()
    #: The name of a LIBSVM file's first field.
    label: str = "label"
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    has_header: bool = True
    skipped_rows: Collection[int] = ()
    missing_words: Collection[str] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)
    #: Is told of everything that was left out or interpreted.
    note: Callable[[str], None] = lambda message: None

    @cached_property
    def spellings(self) -> set[str]:
        """What the header may call the wanted columns."""
        return set(map(cells.folded, [*self.wanted, *self.renamed]))

    @property
    def marks(self) -> tuple[str, ...]:
        """Those that may be the decimal one."""
        return MARKS if self.decimal is None else (self.decimal,)

    def names(self, written: Iterable[str]) -> list[str]:
        names = [cells.tidy(name) for name in written]
        names = [self.renamed.get(name, name) for name in names]
        wanted = set(self.wanted)
        absent = {cells.folded(name): name for name in wanted.difference(names)}
        return [name if name in wanted else absent.get(cells.folded(name), name) for name in names]


@dataclass(frozen=True)
class Sheet:
    #: Arrays of text, or of numbers where the format has types.
    columns: Mapping[str, NDArray[Any]]
    rows: NDArray[np.intp]
    options: Options
    #: The decimal mark to assume when nothing in the file shows it, if either is safe to assume.
    usual_mark: str | None = "."
    #: The decimal marks that other rows of the file have shown.
    known_marks: frozenset[str] = frozenset()
    #: The unit that was taken off each column of numbers, as `table` finds them.
    units: dict[str, str] = field(default_factory=dict)

    def table(
        self,
        names: Collection[str],
        *,
        numeric: Collection[str] = (),
        categorical: Collection[str] = (),
        review: bool = True,
    ) -> Table:
        """Some columns, each of the kind that is asked for, or else of the kind that it shows.

        Without `review`, any word makes a column one of labels, for the caller to `review_words`.
        """
        self.require([*names, *categorical])
        if isinstance(self.columns, SparseColumns):
            return Table(self.columns, self.rows)
        columns = {
            name: self._labels(name) if name in categorical else self._typed(name, name in numeric)
            for name in names
        }
        for name, column in columns.items():
            if review and isinstance(column, Labels) and name not in categorical:
                review_words(name, column.places(self.rows), self.options)
            elif not isinstance(column, Labels) and not np.isnan(column).all():
                self.units.setdefault(name, "")
        return Table(columns, self.rows)

    def require(self, names: Iterable[str]) -> None:
        if absent := [name for name in dict.fromkeys(names) if name not in self.columns]:
            raise unknown_columns(absent, list(self.columns))

    def _labels(self, name: str) -> Labels:
        column, missing = self.columns[name], self.options.missing_words
        if column.dtype == float:
            return as_labels(column)
        labels = Labels.of(column.tolist())
        return labels.renamed(
            BLANK if level in missing else cells.label(level) for level in labels.levels
        )

    def _typed(self, name: str, is_numeric: bool) -> Column:
        if self.columns[name].dtype == float:
            return self.columns[name]
        readings = self._readings(name)
        reading = next(iter(readings.values()))
        if reading.is_word.any():
            if not is_numeric:
                return self._labels(name)
            word, rows = self.columns[name][reading.is_word.argmax()], self.rows[reading.is_word]
            raise TableError(
                f"Column {quoted(name)} has to hold numbers, but has text such as {quoted(word)} "
                f"in {rows_in_words(rows)}.",
                "text",
            )
        if len(readings) > 1:
            reading = readings[self._settle_mark(name, readings)]
        if reading.unit:
            self.units[name] = reading.unit
            how = "fractions" if reading.unit == "%" else f"numbers of {quoted(reading.unit)}"
            self.options.note(f"Column {quoted(name)} is read as {how}.")
        return reading.values

    def _readings(self, name: str) -> dict[str | None, Reading]:
        """The best, by decimal mark. There are two for 1,234, and the mark of 12 is None."""
        texts, missing = self.columns[name].tolist(), self.options.missing_words
        marks = self.options.marks
        if plain := cells.plain_readings(texts, marks, missing):
            return plain
        labels = Labels.of(texts)
        readings = {mark: cells.read_numbers(labels, mark, missing) for mark in marks}
        fewest = min(reading.is_word.sum() for reading in readings.values())
        best = [(mark, each) for mark, each in readings.items() if each.is_word.sum() == fewest]
        if len(best) > 1 and not _differ(best[0][1].values, best[1][1].values).any():
            return {None: best[0][1]}
        return dict(best)

    @cached_property
    def marks_shown(self) -> frozenset[str]:
        """The decimal marks of the columns that can be read in one way only."""
        texts = (name for name, column in self.columns.items() if column.dtype != float)
        return self.known_marks | {
            mark
            for readings in map(self._readings, texts)
            for mark, reading in readings.items()
            if mark and len(readings) == 1 and not reading.is_word.any()
        }

    def _settle_mark(self, name: str, readings: Mapping[str | None, Reading]) -> str:
        if len(self.marks_shown) == 1:
            return next(iter(self.marks_shown))
        point, comma = readings["."].values, readings[","].values
        at = _differ(point, comma).argmax()
        text = self.columns[name][at]
        if not self.marks_shown and self.usual_mark and self.usual_mark in text:
            return self.usual_mark
        raise TableError(
            f"In column {quoted(name)}, row {self.rows[at]}, {quoted(text)} may be {point[at]:g} "
            f"or {comma[at]:g}: nothing in the file shows which mark is the decimal one.",
            "decimal",
        )


def review_words(name: str, levels: Mapping[str, Places], options: Options, more: int = 0) -> None:
    """Refuse a column of labels if its words are strays among numbers, of which it has `more`."""
    texts, counts = list(levels), np.array([places.count for places in levels.values()])
    labels = Labels(texts, np.arange(len(texts)))
    readings = (cells.read_numbers(labels, mark, options.missing_words) for mark in options.marks)
    reading = min(readings, key=lambda reading: counts[reading.is_word].sum())
    is_number, has_unit = ~np.isnan(reading.values), np.array(list(map(cells.has_unit, texts)))
    figures, words = counts[is_number | has_unit], counts[reading.is_word & ~has_unit]

    def where(chosen: NDArray[np.bool_]) -> Places:
        return sum(compress(levels.values(), chosen), Places())

    if reading.is_word.any() and (figures.sum() + more >= words.sum() or len(figures) > len(words)):
        raise TableError(
            f"Column {quoted(name)} holds numbers, but has text such as "
            f"{quoted(texts[reading.is_word.argmax()])} in {where(reading.is_word)}.",
            "mixed",
        )
    if is_number.any():
        options.note(
            f"Column {quoted(name)} is mostly text, so its numbers are categories too "
            f"({where(is_number)})."
        )
    # Two spellings may be a slip, or two genotypes: they are kept apart, but not silently.
    commonest: dict[str, str] = {}
    for level in sorted(levels, key=lambda level: -levels[level].count):
        if (twin := commonest.setdefault(cells.skeleton(level), level)) != level:
            options.note(
                f"In column {quoted(name)}, {quoted(level)} ({levels[level]}) is spelled almost "
                f"like {quoted(twin)}. They count as two categories."
            )
            return


def _differ(first: Array, second: Array) -> NDArray[np.bool_]:
    return (first != second) & ~(np.isnan(first) & np.isnan(second))
