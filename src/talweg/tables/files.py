"""Reading delimited text, Excel, Parquet and LIBSVM. The content shows the format, not the name."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from talweg.tables import grid
from talweg.tables.libsvm import is_libsvm, read_libsvm
from talweg.tables.sheet import Options, Sheet
from talweg.tables.table import TableError, listing, quoted, refuse_repeats, spelled

#: Of two that suit a file equally, the earlier is less likely to be there by chance.
_SEPARATORS = "\t;|, "
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PARQUET_NUMBERS = {"float", "double", "decimal"} | {
    sign + size
    for sign in ("", "u")
    for size in ("tinyint", "smallint", "integer", "bigint", "hugeint")
}


def read(content: bytes, options: Options) -> Sheet:
    if content.startswith(b"PAR1") and b"\0" in content[:1000]:
        return _read_parquet(content, options)
    if content.startswith(_WORKBOOKS):
        return _read_workbook(content, options)
    import charset_normalizer

    encodings = [options.encoding] if options.encoding else _ENCODINGS
    readings = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=np.inf)
    # Its own ranking looks for prose, and may pass over valid UTF-8 in a table of numbers.
    decoded = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)
    if decoded is None:
        raise TableError(
            f"The file is not Excel, Parquet, or text in {', '.join(encodings)}.", "encoding"
        )
    text = str(decoded).replace("\0", "")  # Fixed-width exports pad with it.
    if options.separator is None and is_libsvm(text):
        return read_libsvm(text, options)
    separator = options.separator or _separator(text[:1_000_000], options)
    # Semicolons are the custom where 1.234 is over a thousand.
    return grid.from_rows(_records(text, separator), options, None if separator == ";" else ".")


def _records(text: str, separator: str, strict: bool = True) -> Iterator[list[str]]:
    """Strictly, since a quote that is left open would swallow the rows below it."""
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")  # Any kind of line end.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    number = 0
    try:
        for number, record in enumerate(reader, 1):  # noqa: B007
            yield record
    except csv.Error as fault:
        if strict:
            raise TableError(
                f"Row {number + 1} has a quote that is not closed at the end of its cell "
                f"({fault}). Close it, and double any quote within a quoted cell."
            ) from None


def _separator(text: str, options: Options) -> str:
    """The one that reveals the wanted names, and cuts the most rows into equally many cells."""

    def merit(separator: str) -> tuple[int, bool, int]:
        head = [row for row in islice(_records(text, separator, False), grid.HEAD) if row]
        [(width, agreeing)] = Counter(map(len, head)).most_common(1) or [(0, 0)]
        found = (grid.count_wanted(row, options) for row in head if len(row) >= width)
        return max(found, default=0), width > 1, agreeing

    return max(_SEPARATORS, key=merit)


def _read_workbook(content: bytes, options: Options) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = book.sheet_names
        shown = listing([quoted(name) for name in names], 12)
        if options.sheet is not None and options.sheet not in names:
            raise TableError(f"There is no sheet {quoted(options.sheet)}. The sheets are {shown}.")
        chosen = names if options.sheet is None else [options.sheet]
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in chosen)
        filled = (sheet for sheet in sheets if sheet.height)
        sheet = max(filled, key=lambda sheet: _count_wanted(sheet, options), default=None)
        rows = [] if sheet is None else sheet.to_python(skip_empty_area=False)
    except CalamineError as fault:
        raise TableError(f"The file cannot be read as a workbook: {fault}.") from None
    if sheet is not None and options.sheet is None and len(names) > 1:
        options.note(f"Read sheet {quoted(sheet.name)}, of {shown}.")
    mark = options.decimal or "."
    return grid.from_rows(([_cell_text(cell, mark) for cell in row] for row in rows), options, ".")


def _count_wanted(sheet: Any, options: Options) -> int:
    head = sheet.to_python(nrows=grid.HEAD)
    return max(grid.count_wanted(map(str, row), options) for row in head)


def _cell_text(cell: Any, mark: str) -> str:
    """A true number is written so that it cannot be taken for thousands: 1.234 as 1.2340."""
    if not isinstance(cell, float):
        return str(cell)
    text = spelled(cell)
    return text.replace(".", mark) + "0" * (1 < abs(cell) < 1000 and text[-4:-3] == ".")


def _read_parquet(content: bytes, options: Options) -> Sheet:
    """DuckDB reads a copy, since it would take the user's file name for a pattern or a URL."""
    import duckdb

    offline: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with TemporaryDirectory() as folder, duckdb.connect(config=offline) as database:
        copy = Path(folder, "table.parquet")
        copy.write_bytes(content)
        try:
            relation = database.read_parquet(str(copy))
            casts = [
                f"coalesce(#{at}::double, 'nan'::double) as c{at}"
                if kind.id in _PARQUET_NUMBERS
                else f"coalesce(trim(#{at}::varchar), '') as c{at}"
                for at, kind in enumerate(relation.types, 1)
            ]
            written, arrays = relation.columns, relation.project(", ".join(casts)).fetchnumpy()
        except duckdb.Error as fault:
            cause = str(fault).splitlines()[0].replace(str(copy), "")
            raise TableError(f"The file cannot be read as Parquet: {cause}") from None
    names, columns = options.names(written), [np.asarray(each) for each in arrays.values()]
    refuse_repeats(names)
    rows = np.setdiff1d(np.arange(len(columns[0])) + 1, np.fromiter(options.skipped_rows, int))
    if not len(rows):
        raise TableError("The file has no rows of data.")
    kept = {
        name: column[rows - 1]
        for name, column in zip(names, columns, strict=True)
        if not name.startswith("__index_level_")  # The row labels of pandas.
    }
    return Sheet(kept, rows, options)
