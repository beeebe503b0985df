"""Reading delimited text, Excel, Parquet and LIBSVM. The content shows the format, not the name."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from talweg.tables import grid, parquet
from talweg.tables.libsvm import is_libsvm, read_libsvm
from talweg.tables.sheet import Options, Sheet
from talweg.tables.table import TableError, listing, quoted, spelled

#: Of two that suit a file equally, the earlier is less likely to be there by chance.
_SEPARATORS = "\t;|, "
_ENCODINGS = ("utf_8", "utf_16", "cp1252")
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COMPRESSED = (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


def read(content: bytes, options: Options) -> Sheet:
    if parquet.is_parquet(content):
        return parquet.read_content(content, options)
    if content.startswith(WORKBOOKS):
        return _read_workbook(content, options)
    refuse_compressed(content)
    text = decoded(content, options)
    if options.separator is None and is_libsvm(text):
        return read_libsvm(text, options)
    separator = find_separator(text[:1_000_000], options)
    return grid.from_rows(records(text, separator), options, usual_mark(separator))


def refuse_compressed(start: bytes) -> None:
    if start.startswith(_COMPRESSED):
        raise TableError("The file is compressed. Unpack it first.")


def decoded(content: bytes, options: Options, usual: tuple[str, ...] = _ENCODINGS) -> str:
    import charset_normalizer

    encodings = [options.encoding] if options.encoding else list(usual)
    readings = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=np.inf)
    # Its own ranking looks for prose, and may pass over valid UTF-8 in a table of numbers.
    best = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)
    if best is None:
        raise TableError(
            f"The file is not Excel, Parquet, or text in {', '.join(encodings)}.", "encoding"
        )
    return str(best).replace("\0", "")  # Fixed-width exports pad with it.


def usual_mark(separator: str) -> str | None:
    """Semicolons are the custom where 1.234 is over a thousand."""
    return None if separator == ";" else "."


def records(text: str, separator: str, strict: bool = True, above: int = 0) -> Iterator[list[str]]:
    """Strictly, since a quote that is left open would swallow the rows below it."""
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")  # Any kind of line end.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    number = above
    try:
        for number, record in enumerate(reader, above + 1):  # noqa: B007
            yield record
    except csv.Error as fault:
        if strict:
            raise open_quote(number + 1, str(fault)) from None


def open_quote(row: int, cause: str) -> TableError:
    return TableError(
        f"Row {row} has a quote that is not closed at the end of its cell "
        f"({cause}). Close it, and double any quote within a quoted cell."
    )


def find_separator(text: str, options: Options) -> str:
    """The one that reveals the wanted names, and cuts the most rows into equally many cells."""

    def merit(separator: str) -> tuple[int, bool, int]:
        head = [row for row in islice(records(text, separator, False), grid.HEAD) if row]
        [(width, agreeing)] = Counter(map(len, head)).most_common(1) or [(0, 0)]
        found = (grid.count_wanted(row, options) for row in head if len(row) >= width)
        return max(found, default=0), width > 1, agreeing

    return options.separator or max(_SEPARATORS, key=merit)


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
