"""`talweg predict`: a saved model's predictions, one for each row."""

import codecs
import csv
import io
import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np

from talweg import regression
from talweg.cli import files, model_file, terminal
from talweg.cli.cluster import workers_at
from talweg.cli.model_file import Model
from talweg.errors import ModelError
from talweg.tables import Table, TableError
from talweg.tables.cells import is_number
from talweg.tables.census import add_places
from talweg.tables.encoding import unseen_in_words
from talweg.tables.sheet import Sheet
from talweg.tables.table import (
    Places,
    columns_in_words,
    listing,
    refuse_repeats,
    spelled,
)

#: Output waits in memory up to this many characters, and then on disk, until all of it is ready.
_BUFFER = 2**22
#: The new categories of a column are counted up to this many.
_MOST_COUNTED = 100_000
_BETWEEN_ENTRIES = ",\n    "


def run(options: Namespace) -> int:
    files.check_outputs([options.output], [options.model, options.file])
    model = model_file.load(options.model)
    if options.probabilities and model.loss != "logistic":
        raise ModelError(f"--probabilities needs the logistic loss, but this one is {model.loss}.")
    job = _Predicting(
        model, options.keep, options.missing, options.unseen, options.probabilities, options.json
    )
    refuse_repeats(job.headings)
    with ExitStack() as stack:
        workers = stack.enter_context(workers_at(options.scheduler))
        dataset = files.open_dataset(options, job.only, model.target, workers)
        dataset.require(job.only)
        drafts = [
            stack.enter_context(SpooledTemporaryFile(_BUFFER, "w+", encoding="utf-8", newline=""))
            for _ in (job.headings if options.json else ["all"])
        ]
        oddities, is_ascii, joint = _Oddities(), "".join(job.headings).isascii(), ""
        for texts, found in (report for _, report in dataset.visit(job) if report):
            oddities.add(found)
            for draft, text in zip(drafts, texts, strict=True):
                draft.write(joint + text)
                is_ascii &= text.isascii()
            joint = _BETWEEN_ENTRIES * options.json
        oddities.note(options)
        output = (_as_json if options.json else _as_csv)(job.headings, drafts)
        if options.output is None:
            for text in output:
                sys.stdout.writelines(text.splitlines(keepends=True))
        else:
            # Without the mark, Excel misreads accents.
            mark = codecs.BOM_UTF8 * (not (is_ascii or options.json))
            files.write(options.output, chain([mark], map(str.encode, output)))
    return 0


@dataclass
class _Oddities:
    """By column: where numbers are missing, and which new categories are where."""

    gaps: dict[str, Places] = field(default_factory=dict)
    unseen: dict[str, Places] = field(default_factory=dict)
    levels: dict[str, dict[str, None]] = field(default_factory=dict)

    def add(self, other: "_Oddities") -> None:
        add_places(self.gaps, other.gaps)
        add_places(self.unseen, other.unseen)
        for name, levels in other.levels.items():
            if len(known := self.levels.setdefault(name, {})) < _MOST_COUNTED:
                known |= levels

    def note(self, options: Namespace) -> None:
        if self.gaps:
            outcome = "No prediction" if options.missing == "drop" else "The fit's mean stands in"
            terminal.note(f"{outcome} for values missing from {columns_in_words(self.gaps)}.")
        if self.unseen:
            outcome = "No prediction" if options.unseen == "drop" else "The baseline stands in"
            places = [
                unseen_in_words(name, self.levels[name], rows) for name, rows in self.unseen.items()
            ]
            terminal.note(f"{outcome} for {listing(places)}.")


@dataclass(frozen=True)
class _Predicting:
    """A `Job` that reports a piece's output: as CSV, or as the entries of each JSON list."""

    model: Model
    keep: list[str]
    missing: str
    unseen: str
    probabilities: bool
    is_json: bool

    @property
    def only(self) -> list[str]:
        return [*self.model.encoding.columns, *self.keep]

    @property
    def text(self) -> set[str]:
        return {*self._categorical, *self.keep}

    @property
    def headings(self) -> list[str]:
        classes = (self.model.classes or []) * self.probabilities
        return [*self.keep, "prediction", *(f"probability_{label}" for label in classes)]

    @property
    def _categorical(self) -> set[str]:
        return set(self.model.encoding.columns).difference(self.model.encoding.numeric)

    def __call__(self, sheet: Sheet, file: str) -> tuple[None, tuple[list[str], _Oddities]]:
        encoding, found = self.model.encoding, _Oddities()
        numeric = set(encoding.numeric)
        table = sheet.table(encoding.columns, numeric=numeric, categorical=self._categorical)
        design = encoding.transform(
            table, fill=self.missing != "error", allow_unseen=self.unseen != "error"
        )
        dropped = np.zeros(len(table), bool)
        for name, rows in table.gaps(encoding.numeric).items():
            found.gaps[name] = Places.of(table.rows[rows], file)
            dropped |= rows & (self.missing == "drop")
        for name, (levels, rows) in encoding.unseen(table).items():
            found.unseen[name] = Places.of(table.rows[rows], file)
            found.levels[name] = dict.fromkeys(levels)
            dropped |= rows & (self.unseen == "drop")
        columns = [sheet.columns[name].tolist() for name in self.keep]
        columns += self._predictions(design, table, dropped)
        if not self.is_json:
            return None, ([_csv(columns)], found)
        separators = _BETWEEN_ENTRIES, ""
        lists = [json.dumps(terminal.finite(each), separators=separators) for each in columns]
        return None, ([text[1:-1] for text in lists], found)

    def _predictions(self, design: Any, table: Table, dropped: Any) -> list[list[Any]]:
        """A dropped row keeps its place, with None, so that the output lines up with the file."""
        model = self.model
        with np.errstate(all="ignore"):
            linear = regression.scores(design, model.coefficients, model.intercept)
            values = regression.predict(model.loss, design, model.coefficients, model.intercept)
        overflows = ~np.isfinite(np.column_stack([linear, values])).all(axis=1) & ~dropped
        if overflows.any():
            raise TableError(
                f"The prediction is too large to represent in {table.where(overflows)}."
            )
        columns = [np.array(model.classes)[values] if model.classes else values]
        if self.probabilities:
            columns += list(regression.probabilities(linear).T)
        return [np.ma.array(column, mask=dropped).tolist() for column in columns]


def _contents(draft: IO[str]) -> Iterator[str]:
    draft.seek(0)
    return iter(lambda: draft.read(_BUFFER), "")


def _as_csv(headings: list[str], drafts: Sequence[IO[str]]) -> Iterator[str]:
    yield _csv([[name] for name in headings])
    yield from _contents(drafts[0])


def _as_json(headings: list[str], drafts: Sequence[IO[str]]) -> Iterator[str]:
    for at, (name, draft) in enumerate(zip(headings, drafts, strict=True)):
        yield f"{',' if at else '{'}\n  {json.dumps(name)}: [\n    "
        yield from _contents(draft)
        yield "\n  ]"
    yield "\n}\n"


def _csv(columns: Iterable[list[Any]]) -> str:
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerows(zip(*(map(_cell, column) for column in columns), strict=True))
    return stream.getvalue()


def _cell(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which marks it as text."""
    if not isinstance(value, str):
        return spelled(value)
    text = terminal.printable(value)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not is_number(text, ".")
    return f"'{text}" if is_formula else text
