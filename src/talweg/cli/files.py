"""The command's inputs and outputs. A name is a path on this machine, and nothing else."""

import os
import secrets
import shutil
import sys
from argparse import Namespace
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from talweg.cli.terminal import note
from talweg.errors import ModelError
from talweg.tables import Table
from talweg.tables.dataset import Dataset
from talweg.tables.files import read
from talweg.tables.folder import would_read
from talweg.tables.sheet import Options, Sheet
from talweg.tables.workers import Workers


def read_sheet(options: Namespace, wanted: Collection[str], label: str) -> Sheet:
    """All of one file."""
    if os.path.isdir(options.file):
        raise ModelError(f"{options.file} is a folder, but `{options.command}` reads one file.")
    if options.file == "-" and sys.stdin.isatty():
        note("Reading the table from the keyboard. End it with Ctrl-D.")
    content = sys.stdin.buffer.read() if options.file == "-" else Path(options.file).read_bytes()
    return read(content, _reading(options, wanted, label))


def open_dataset(
    options: Namespace, wanted: Collection[str], label: str, workers: Workers
) -> Dataset:
    reading = _reading(options, wanted, label)
    if options.file == "-":
        dataset = Dataset(reading, workers, read_sheet(options, wanted, label))
    else:
        dataset = Dataset.at(options.file, reading, workers)
    if dataset.sheet is not None and options.scheduler is not None:
        raise ModelError(
            "--scheduler needs files of Parquet, or of delimited text in UTF-8, that the workers "
            "can read. Standard input, workbooks and LIBSVM are read whole, without it."
        )
    return dataset


def _reading(options: Namespace, wanted: Collection[str], label: str) -> Options:
    return Options(
        wanted=frozenset(wanted),
        label=label,
        separator=options.separator,
        decimal=options.decimal,
        encoding=options.encoding,
        sheet=options.sheet,
        has_header=not options.no_header,
        skipped_rows=frozenset(options.skip_rows),
        missing_words=frozenset(options.na),
        renamed=dict(options.rename),
        note=note,
    )


def without_gaps(table: Table, names: Sequence[str]) -> Table:
    """The rows that have all these columns, with a note of the rest."""
    if not (gaps := table.gaps(names)):
        return table
    lacking = np.any(list(gaps.values()), axis=0)
    note_dropped(len(table) - lacking.sum(), len(table), table.describe_gaps(names))
    return table.take(~lacking)


def note_dropped(kept: int, rows: int, places: str) -> None:
    if not kept:
        raise ModelError(f"No row is complete: values are missing from {places}.")
    if kept < rows:
        note(f"Left out {rows - kept:,} of {rows:,} rows, for values missing from {places}.")


def check_outputs(outputs: Sequence[str | None], inputs: Sequence[str]) -> None:
    """Before any work: each can be written, and is neither an input nor another output."""
    sources = [_standard_input() if name == "-" else os.stat(name) for name in inputs]
    taken = set()
    for name in (name for name in outputs if name is not None):
        path = Path(os.path.realpath(name))
        if path.exists() and any(each and os.path.samestat(path.stat(), each) for each in sources):
            raise ModelError(f"Writing {name} would overwrite an input. Choose another name.")
        if folders := [each for each in inputs if would_read(each, path)]:
            raise ModelError(
                f"{name} would become part of the table in {folders[0]}. Write it elsewhere."
            )
        if path in taken:
            raise ModelError(f"Two outputs would both be written to {name}.")
        if path.is_dir() or not path.parent.is_dir():
            cause = "it is a folder" if path.is_dir() else "its folder does not exist"
            raise ModelError(f"Cannot write {name}: {cause}.")
        taken.add(path)


def _standard_input() -> os.stat_result | None:
    try:
        return os.fstat(sys.stdin.fileno())
    except OSError:
        return None


def write(name: str, content: bytes | Iterable[bytes]) -> None:
    """All or nothing: a file that was there stays whole until the new one is."""
    parts = [content] if isinstance(content, bytes) else content
    if os.path.exists(name) and not os.path.isfile(name):  # A pipe or a device.
        with open(name, "wb") as stream:
            stream.writelines(parts)
        return
    path = Path(os.path.realpath(name))
    draft = path.with_name(f".talweg-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            stream.writelines(parts)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    except OSError as fault:
        raise OSError(fault.errno, fault.strerror, name) from None
    finally:
        if draft.exists():
            draft.unlink()
