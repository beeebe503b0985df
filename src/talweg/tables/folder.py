"""Which files make up the table in a folder, and what their paths add to it."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from talweg.tables.table import BLANK, TableError, listing

#: What people keep beside their data, and what the command itself writes.
_DOCUMENTS = re.compile(
    r"(readme|licen[cs]e|manifest)(\.txt)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|html|pdf|png|svg|jpe?g|json|ya?ml|toml|log|crc|py|r|sh|ipynb)",
    re.IGNORECASE,
)
#: The logs of tables whose folders also hold the files of their earlier versions.
_LOGS = {"_delta_log", ".hoodie"}
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class File(NamedTuple):
    path: str
    #: What messages call it. A file that is the whole table needs no name.
    name: str = ""
    #: The columns and values that folders such as `year=2024` give to all its rows.
    partition: tuple[tuple[str, str], ...] = ()


def files_in(folder: str, note: Callable[[str], None]) -> list[File]:
    """At any depth, in the order of their names, with part-2 before part-10."""
    found, documents = [], []
    for path in _walk(Path(folder), set()):
        inner = path.relative_to(folder)
        if _DOCUMENTS.fullmatch(path.name):
            documents.append(str(inner))
            continue
        pairs = (part.partition("=") for part in inner.parts[:-1])
        partition = tuple(
            (unquote(key), BLANK if value == _NO_VALUE else unquote(value))
            for key, equals, value in pairs
            if key and equals
        )
        found.append(File(os.path.abspath(path), str(path), partition))
    if documents:
        note(f"Passed over {listing(documents)}: not tables.")
    if not found:
        raise TableError(f"There are no tables in the folder {folder}.")
    return found


def would_read(folder: str, path: Path) -> bool:
    """Whether a file at this resolved path would be part of the folder's table."""
    if not (os.path.isdir(folder) and path.is_relative_to(root := os.path.realpath(folder))):
        return False
    parts = path.relative_to(root).parts
    return bool(parts) and not (any(map(_is_hidden, parts)) or _DOCUMENTS.fullmatch(path.name))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _walk(folder: Path, above: set[Path]) -> Iterator[Path]:
    if folder.resolve() in above:  # A link that leads back up.
        return
    for path in sorted(folder.iterdir(), key=_natural_order):
        if path.name in _LOGS:
            raise TableError(
                f"{folder} is a versioned table, and only its log, {path.name}, says which files "
                "are current. Export the table to a folder of plain Parquet."
            )
        if _is_hidden(path.name):
            continue
        if path.is_dir():
            yield from _walk(path, above | {folder.resolve()})
        elif path.is_file() or not path.exists():  # A broken link is an error, once it is read.
            yield path


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], path.name
