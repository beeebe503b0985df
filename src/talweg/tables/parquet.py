"""Parquet: a whole file, or a run of its rows."""

import glob
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from talweg.tables.database import connection
from talweg.tables.sheet import Options, Sheet
from talweg.tables.table import TableError, refuse_repeats

_NUMBERS = {"float", "double", "decimal"} | {
    sign + size
    for sign in ("", "u")
    for size in ("tinyint", "smallint", "integer", "bigint", "hugeint")
}
#: The cells in a piece. One of text counts as several, since it becomes a Python string.
PIECE_CELLS, _TEXT_CELLS = 4_000_000, 8


def is_parquet(start: bytes) -> bool:
    return start.startswith(b"PAR1") and b"\0" in start[:1000]


@dataclass(frozen=True)
class ParquetRows:
    path: str
    above: int = 0
    #: None is all the rest.
    count: int | None = None

    def sheet(self, options: Options, only: Collection[str] | None, text: Collection[str]) -> Sheet:
        """Numbers stay numbers, whatever `text` says: they have no spelling to preserve."""
        with _opened(self.path) as relation:
            positions = _positions(relation, options)
            names = [name for name in positions if only is None or name in only]
            casts = [_cast(relation, positions[name]) for name in names] or ["0"]
            if self.count is not None:
                relation = self._own_rows(relation, self.count)
            columns = list(
                map(np.asarray, relation.project(", ".join(casts)).fetchnumpy().values())
            )
        rows = np.arange(len(columns[0])) + self.above + 1
        if options.skipped_rows:
            is_kept = ~np.isin(rows, list(options.skipped_rows))
            rows, columns = rows[is_kept], [column[is_kept] for column in columns]
        if not len(rows):
            raise TableError("The file has no rows of data.", "empty")
        return Sheet(dict(zip(names, columns, strict=False)), rows, options)

    def _own_rows(self, relation: Any, count: int) -> Any:
        """DuckDB's numbering of the rows is quicker than a limit, unless a column has its name."""
        if "file_row_number" in map(str.lower, relation.columns):
            return relation.limit(count, self.above)
        return relation.filter(f"file_row_number between {self.above} and {self.above + count - 1}")


def read_content(content: bytes, options: Options) -> Sheet:
    with TemporaryDirectory() as folder:
        copy = Path(folder, "table.parquet")
        copy.write_bytes(content)
        return ParquetRows(str(copy)).sheet(options, None, ())


def cut(path: str, options: Options) -> tuple[list[str], list[ParquetRows]]:
    """The columns, and runs of rows of a size that is comfortable in memory."""
    with _opened(path) as relation:
        names, count = list(_positions(relation, options)), len(relation)
        width = sum(1 if kind.id in _NUMBERS else _TEXT_CELLS for kind in relation.types)
    pieces = -(-count // max(PIECE_CELLS // width, 1))
    step = -(-count // pieces) if count else 1
    return names, [ParquetRows(path, above, step) for above in range(0, count, step)]


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import duckdb

    # DuckDB would take a name for a pattern or a URL.
    literal = glob.escape(os.path.abspath(path))
    try:
        yield connection().read_parquet(literal, hive_partitioning=False)
    except duckdb.Error as fault:
        cause = str(fault).splitlines()[0].replace(os.path.abspath(path), "")
        raise TableError(f"The file cannot be read as Parquet: {cause}") from None


def _positions(relation: Any, options: Options) -> dict[str, int]:
    names = options.names(relation.columns)
    refuse_repeats(names)
    # The others are the row labels of pandas.
    return {name: at for at, name in enumerate(names) if not name.startswith("__index_level_")}


def _cast(relation: Any, at: int) -> str:
    if relation.types[at].id in _NUMBERS:
        return f"coalesce(#{at + 1}::double, 'nan'::double) as c{at}"
    return f"coalesce(trim(#{at + 1}::varchar), '') as c{at}"
