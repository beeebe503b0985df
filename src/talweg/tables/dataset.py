"""A table as pieces that each fit in memory: a folder of files, a long file, or one sheet."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from talweg.tables import delimited, files, parquet
from talweg.tables.folder import File, files_in
from talweg.tables.sheet import Options, Sheet
from talweg.tables.table import SparseColumns, TableError, listing, quoted, unknown_columns
from talweg.tables.workers import Cluster, Workers

#: The bytes that show a file's format and header.
_START = 2**21
#: A file of a folder that cannot be cut into pieces is read whole, up to this many bytes.
_LARGEST_WHOLE = 2**25
_MOST_NOTES = 20


class Rows(Protocol):
    def sheet(self, options: Options, only: Collection[str], text: Collection[str]) -> Sheet:
        """With at least the columns `only`, and those of `text` as they are written."""


class Job(Protocol):
    """What is done with each piece. It gives something to keep where it is, and a report."""

    @property
    def only(self) -> Collection[str]: ...

    @property
    def text(self) -> Collection[str]: ...

    def __call__(self, sheet: Sheet, file: str) -> tuple[Any, Any]: ...


@dataclass(frozen=True)
class _WholeFile:
    path: str

    def sheet(self, options: Options, only: Collection[str], text: Collection[str]) -> Sheet:
        return files.read(Path(self.path).read_bytes(), options)


@dataclass(frozen=True)
class Piece:
    file: File
    rows: Rows


class _Report(NamedTuple):
    """A fault travels as a value, so that the one shown is the first in the table."""

    result: Any
    notes: list[str]
    fault: TableError | None = None


class Dataset:
    """Either `sheet`, which is all in memory, or `pieces`."""

    def __init__(self, options: Options, workers: Workers, sheet: Sheet | None = None) -> None:
        self.options, self.workers, self.sheet = options, workers, sheet
        self.pieces: list[Piece] = []
        #: The columns of each file that has rows.
        self.files: dict[str, list[str]] = {} if sheet is None else {"": list(sheet.columns)}
        self._noted: set[str] = set()
        self._units: dict[str, tuple[str, str]] = {}

    @classmethod
    def at(cls, path: str, options: Options, workers: Workers) -> Self:
        dataset, is_folder = cls(options, workers), os.path.isdir(path)
        if is_folder:
            if options.skipped_rows:
                raise TableError("Row numbers do not say which file of a folder is meant.", "skip")
            dataset._add(files_in(path, options.note))
        elif isinstance(workers, Cluster) or _is_long(path, options):
            dataset._add([File(os.path.abspath(path))])
        if dataset.pieces:
            return dataset
        if is_folder:
            raise TableError(f"No file in the folder {path} has any rows of data.")
        return cls(options, workers, files.read(Path(path).read_bytes(), options))

    @property
    def columns(self) -> list[str]:
        """Those of the first file."""
        return next(iter(self.files.values()))

    def require(self, names: Collection[str], anywhere: Collection[str] = ()) -> None:
        """Every file has to have `names`, and some file each of `anywhere`."""
        owners = {name: file for file, columns in reversed(self.files.items()) for name in columns}
        if absent := [name for name in dict.fromkeys([*names, *anywhere]) if name not in owners]:
            raise unknown_columns(absent, self.columns)
        for file, columns in self.files.items():
            if absent := sorted(set(names).difference(columns)):
                present = listing([quoted(name) for name in columns], 12)
                raise TableError(
                    f"{file} has no column {listing([quoted(name) for name in absent])}, unlike "
                    f"{owners[absent[0]]}. Its columns are {present}.",
                    "disagree",
                )

    def visit(self, job: Job) -> Iterator[tuple[Any, Any]]:
        """The job's results for each piece, in order: None if it has no rows."""
        if self.sheet is not None:
            yield job(self.sheet, "")
            return
        visits = self.workers.map(partial(_visit, job, self._portable()), self.pieces)
        for piece, (kept, report) in zip(self.pieces, visits, strict=True):
            result, units = self._opened(report, piece.file) or (None, {})
            self._compare(units, piece.file.name)
            yield kept, result

    def _add(self, listed: list[File]) -> None:
        empty = []
        while listed:
            # The first file with rows shows the others which names to look for.
            batch, listed = (listed, []) if self.files else (listed[:1], listed[1:])
            task = partial(_survey, self._portable())
            is_remote = isinstance(self.workers, Cluster)
            reports = self.workers.map(task, batch) if is_remote else map(task, batch)
            for file, (_, report) in zip(batch, reports, strict=True):
                columns, parts = self._opened(report, file) or ([], [])
                if not parts:
                    empty.append(file.name)
                    continue
                added = self.options.names(name for name, _ in file.partition)
                self.files[file.name] = list(dict.fromkeys(columns + added))
                self.pieces += [Piece(file, rows) for rows in parts]
                if added:
                    shown = listing(list(map(quoted, added)))
                    self._note(f"The names of folders give the column {shown}.", File(""))
                if len(self.files) == 1:
                    wanted = frozenset([*self.options.wanted, *self.columns])
                    self.options = replace(self.options, wanted=wanted)
        if empty and self.files:
            self.options.note(f"Passed over {listing(empty)}: no rows of data.")

    def _portable(self) -> Options:
        return replace(self.options, note=print)  # Each task puts its own list in its place.

    def _opened(self, report: _Report, file: File) -> Any:
        for message in report.notes:
            self._note(message, file)
        if (fault := report.fault) is not None:
            if fault.kind == "unreadable" and isinstance(self.workers, Cluster):
                fault = TableError(f"{fault} Every worker has to see it at that path.")
            raise fault.within(file.name)
        return report.result

    def _note(self, message: str, file: File) -> None:
        """Once, for the first file that it is true of."""
        if message in self._noted or len(self._noted) > _MOST_NOTES:
            return
        self._noted.add(message)
        if len(self._noted) > _MOST_NOTES:
            self.options.note("Further notes on reading the table are left out.")
        else:
            self.options.note(f"In {file.name}: {message}" if file.name else message)

    def _compare(self, units: dict[str, str], file: str) -> None:
        for name, unit in units.items():
            first, where = self._units.setdefault(name, (unit, file))
            if unit != first:
                here, there = (f"the unit {quoted(u)}" if u else "no unit" for u in (unit, first))
                earlier = "in earlier rows" if where == file else f"in {where}"
                message = f"Column {quoted(name)} has {here}, but {there} {earlier}."
                raise TableError(f"{message} Write it in one way throughout.").within(file)


def _is_long(path: str, options: Options) -> bool:
    """Whether a file is better read in pieces, and may be."""
    if not os.path.isfile(path):  # A pipe can be read only once.
        return False
    if os.path.getsize(path) > delimited.PIECE_BYTES:
        return True
    with open(path, "rb") as stream:  # Parquet may be compressed a thousandfold.
        return parquet.is_parquet(stream.read(1000)) and len(parquet.cut(path, options)[1]) > 1


def _reported(work: Callable[[Options], tuple[Any, Any]], options: Options) -> tuple[Any, _Report]:
    notes: list[str] = []
    try:
        kept, result = work(replace(options, note=notes.append))
    except TableError as fault:
        return None, _Report(None, notes, None if fault.kind == "empty" else fault)
    except OSError as fault:
        message = f"{fault.filename or 'The file'} cannot be read: {fault.strerror or fault}."
        return None, _Report(None, notes, TableError(message, "unreadable"))
    return kept, _Report(result, notes)


def _survey(options: Options, file: File) -> tuple[None, _Report]:
    return _reported(lambda options: (None, _cut(file, options)), options)


def _cut(file: File, options: Options) -> tuple[list[str], Iterable[Rows]]:
    """The columns and the pieces. There are none for a lone file that has to be read whole."""
    with open(file.path, "rb") as stream:
        start = stream.read(_START + 1)
    files.refuse_compressed(start)
    if parquet.is_parquet(start):
        return parquet.cut(file.path, options)
    if not start.startswith(files.WORKBOOKS) and (
        found := delimited.cut(file.path, start, len(start) <= _START, options)
    ):
        return found
    if not file.name:
        return [], []
    is_small = os.path.getsize(file.path) <= _LARGEST_WHOLE
    sheet = _WholeFile(file.path).sheet(options, (), ()) if is_small else None
    if sheet is None or isinstance(sheet.columns, SparseColumns):
        raise TableError(
            "A folder cannot hold LIBSVM, or large workbooks or UTF-16, which are only read whole. "
            "Save it as Parquet, or as CSV in UTF-8."
        )
    return list(sheet.columns), [_WholeFile(file.path)]


def _visit(job: Job, options: Options, piece: Piece) -> tuple[Any, _Report]:
    def work(options: Options) -> tuple[Any, Any]:
        sheet, partition = piece.rows.sheet(options, job.only, job.text), piece.file.partition
        named = zip(options.names(name for name, _ in partition), partition, strict=True)
        added = {name: np.full(len(sheet.rows), value, object) for name, (_, value) in named}
        sheet = replace(sheet, columns={**added, **sheet.columns})
        kept, result = job(sheet, piece.file.name)
        return kept, (result, sheet.units)

    return _reported(work, options)
