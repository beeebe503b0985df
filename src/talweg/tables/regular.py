"""The quick way to read a piece of delimited text whose rows are all regular.

DuckDB parses the numbers that programs write. Any other column is left as text, and any other
piece to `grid`, so that the result is the same as if Python's `csv` had read it all.
"""

from collections.abc import Collection, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from talweg.tables import cells, grid
from talweg.tables.database import connection
from talweg.tables.sheet import Options

_SOURCE = """read_csv($path, auto_detect = false, header = false, compression = 'none',
    delim = $separator, quote = '"', escape = '"', new_line = '\\n', columns = $columns,
    hive_partitioning = false)"""
#: DuckDB reads 1_000 and +-1 as numbers.
_NOT_IN_NUMBERS = ("_", "+-")


class Dialect(NamedTuple):
    separator: str
    #: The decimal mark, unless it is in doubt.
    mark: str | None


def read(
    content: bytes,
    dialect: Dialect,
    written: list[str],
    rows: NDArray[np.intp],
    options: Options,
    only: Collection[str],
    text: Collection[str],
) -> dict[str, NDArray[Any]] | None:
    """The columns `only` of UTF-8 text, as numbers or else as text; None if a row is irregular."""
    import duckdb

    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    is_cut = any(rows[0] <= row <= rows[-1] for row in options.skipped_rows)
    if is_cut or _is_irregular(content, dialect):
        return None
    names = options.names(written)
    wanted = [at for at, name in enumerate(names) if not name or name in only]
    if not wanted:
        return None
    tried = [at for at in wanted if names[at] and names[at] not in text]
    with TemporaryDirectory() as folder:
        copy = Path(folder, "piece.csv")
        copy.write_bytes(content)
        types = {f"c{at}": "varchar" for at in range(len(names))}
        given = {"path": str(copy), "separator": dialect.separator, "columns": types}

        def select(expressions: list[str]) -> list[Any]:
            named = ", ".join(f"{each} as r{at}" for at, each in enumerate(expressions))
            found = connection().execute(f"select {named} from {_SOURCE}", given).fetchnumpy()
            return list(found.values())

        def numbers(positions: list[int]) -> list[Any]:
            number = _number(content, dialect, options)
            return [number.replace("@@", f"c{at}") for at in positions]

        def texts(positions: list[int]) -> list[str]:
            return [f"coalesce(c{at}, '')" for at in positions]

        try:
            worded = [at for at in wanted if at not in tried]
            found = select(numbers(tried) + texts(worded))
            columns = dict(zip(tried + worded, found, strict=True))
            if failed := [at for at in tried if np.ma.is_masked(columns[at])]:
                columns |= zip(failed, select(texts(failed)), strict=True)
            columns = {at: _stripped(column) for at, column in columns.items()}
            if len(found[0]) != len(rows):
                return None
            cells_joined = f"trim(concat({', '.join(types)}), ' \t')"
            if _may_be_empty(columns.values()) and select([f"{cells_joined} = ''"])[0].any():
                return None
        except duckdb.Error:
            return None
    for at in wanted:
        if not names[at] and columns[at].any():
            grid.pass_over_unnamed(at, any(names[:at]), columns[at], rows, options)
    return {names[at]: columns[at] for at in wanted if names[at]}


def _stripped(column: Any) -> NDArray[Any]:
    if column.dtype == float:
        return np.asarray(column)
    return np.fromiter(map(str.strip, np.asarray(column)), object, len(column))


def _may_be_empty(columns: Iterable[NDArray[Any]]) -> bool:
    """Whether some row has nothing in any of these columns."""
    rows: Any = True
    for column in columns:
        rows = rows & (np.isnan(column) if column.dtype == float else column == "")
        if not rows.any():
            return False
    return True


def _is_irregular(content: bytes, dialect: Dialect) -> bool:
    """Whether it has padding that DuckDB would read differently, or may end in a row of totals."""
    is_padded = b'"' in content and b"  " in content and b'  "' in content
    if dialect.separator == " ":
        is_padded = content.startswith(b" ") or b"  " in content or b"\n " in content
    last = content[-100_000:].rstrip().rpartition(b"\n")[2]
    return is_padded or b"total" in last.partition(dialect.separator.encode())[0].lower()


def _number(content: bytes, dialect: Dialect, options: Options) -> str:
    """SQL for the number in the cell @@: NaN if it is missing, and null if it is not plain."""
    foreign = [*_NOT_IN_NUMBERS, *(["."] if dialect.mark != "." else [])]
    # A search for the first byte alone is far quicker, and mostly settles it.
    present = [each for each in foreign if each[0].encode() in content and each.encode() in content]
    value = (
        "try_cast(replace(@@, ',', '.') as double)"
        if dialect.mark == ","
        else "try_cast(@@ as double)"
    )
    if present:
        tests = " or ".join(f"contains(@@, '{each}')" for each in present)
        value = f"if({tests}, null, {value})"
    cell, gap = "trim(coalesce(@@, ''), ' \t')", "'nan'::double"
    value = f"coalesce({value}, if(lower({cell}) in {_literals(cells.MISSING)}, {gap}, null))"
    if options.missing_words:
        value = f"if({cell} in {_literals(options.missing_words)}, {gap}, {value})"
    return value


def _literals(words: Collection[str]) -> str:
    """In hexadecimal, so that no word can be taken for SQL."""
    codes = (word.encode(errors="replace").hex() for word in sorted(words))
    return "(" + ", ".join(f"decode(from_hex('{code}'))" for code in codes) + ")"
