"""Delimited text of any length, cut between records into pieces that are read separately."""

import codecs
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from talweg.tables import cells, files, grid, regular
from talweg.tables.grid import Header
from talweg.tables.libsvm import is_libsvm
from talweg.tables.sheet import Options, Sheet
from talweg.tables.table import TableError, refuse_repeats

PIECE_BYTES = 2**23
_LONGEST_RECORD = 2**25
#: Those in which quotes and line ends are the bytes that they are in ASCII.
_ENCODINGS = ("utf_8", "cp1252")
_QUOTE, _SPACE, _FEED, _RETURN = b'" \n\r'


@dataclass(frozen=True)
class TextRows:
    path: str
    start: int
    stop: int
    count: int
    header: Header
    separator: str
    #: The decimal marks that the file's first rows show.
    marks: frozenset[str]
    #: The columns in which they show words, where it would be a waste to look for numbers.
    worded: frozenset[str]
    is_last: bool = False

    def sheet(self, options: Options, only: Collection[str], text: Collection[str]) -> Sheet:
        """With at least the columns `only`, and those of `text` as they are written."""
        with open(self.path, "rb") as stream:
            stream.seek(self.start)
            content = stream.read(self.stop - self.start)
        if len(content) < self.stop - self.start:
            raise TableError("The file became shorter while it was being read.")
        content = _in_utf8(content, options)
        separator, header, usual = self.separator, self.header, files.usual_mark(self.separator)
        rows = np.arange(self.count) + header.above + 1
        marks = {options.decimal} if options.decimal else self.marks or {usual}
        dialect = regular.Dialect(separator, next(iter(marks)) if len(marks) == 1 else None)
        columns = regular.read(
            content, dialect, header.written, rows, options, only, {*text, *self.worded}
        )
        if columns is not None:
            return Sheet(columns, rows, options, usual, self.marks)
        records = files.records(content.decode(), separator, above=header.above)
        sheet = grid.from_rows(records, options, usual, header, self.is_last)
        return replace(sheet, known_marks=self.marks)


def cut(
    path: str, start: bytes, is_whole: bool, options: Options
) -> tuple[list[str], list[TextRows]] | None:
    """The columns and pieces of a file that begins with `start`; None if it cannot be cut."""
    is_wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start[:4]
    if is_wide or (options.encoding and not "\n".encode(options.encoding).endswith(b"\n")):
        return None
    lines = start[: max(start.rfind(b"\n"), start.rfind(b"\r")) + 1]
    head = _in_utf8(start if is_whole or not lines else lines, options).decode()
    separator = files.find_separator(head, options)
    if not separator.isascii() or (options.separator is None and is_libsvm(head)):
        return None
    records = list(islice(files.records(head, separator, False), 2 * grid.HEAD))
    header = grid.find_header(records, options)
    names = [name for name in options.names(header.written) if name]
    refuse_repeats(names)
    marks, worded = _first_impressions(records[header.above :], header, options)
    pieces: list[TextRows] = []
    with open(path, "rb") as stream:
        stream.seek(len(codecs.BOM_UTF8) * start.startswith(codecs.BOM_UTF8))
        first, seen = stream.tell(), 0
        for ends in _record_ends(stream, separator):
            if skipped := min(max(header.above - seen, 0), len(ends)):
                first = int(ends[skipped - 1])
            if count := len(ends) - skipped:
                below = header._replace(above=seen + skipped)
                pieces.append(
                    TextRows(path, first, int(ends[-1]), count, below, separator, marks, worded)
                )
            first, seen = int(ends[-1]), seen + len(ends)
    return names, [*pieces[:-1], *(replace(last, is_last=True) for last in pieces[-1:])]


def _first_impressions(
    records: list[list[str]], header: Header, options: Options
) -> tuple[frozenset[str], frozenset[str]]:
    """The decimal marks that some rows show, and the columns in which they have words."""

    def is_word(cell: str) -> bool:
        is_missing = cell.lower() in cells.MISSING or cell in options.missing_words
        return not (is_missing or any(cells.is_number(cell, mark) for mark in cells.MARKS))

    try:
        sheet = grid.from_rows(records, replace(options, note=lambda _: None), None, header, False)
    except TableError:  # The piece that holds the fault will report it.
        return frozenset(), frozenset()
    worded = (name for name, column in sheet.columns.items() if any(map(is_word, column[:10])))
    return sheet.marks_shown, frozenset(worded)


def _in_utf8(content: bytes, options: Options) -> bytes:
    if content.isascii() and b"\0" not in content:
        return content
    return files.decoded(content, options, _ENCODINGS).encode()


def _record_ends(stream: BinaryIO, separator: str) -> Iterator[NDArray[np.intp]]:
    """For each piece, the positions in the file at which its records end."""
    rest, offset, seen = b"", stream.tell(), 0
    while more := stream.read(PIECE_BYTES):
        content = rest + more
        ends = _ends_within(content, separator)
        if len(more) < PIECE_BYTES and len(content) > ends.max(initial=0):
            ends = np.append(ends, len(content))
        if len(ends):
            yield offset + ends
        elif len(content) > _LONGEST_RECORD:
            raise files.open_quote(seen + 1, "the row does not end")
        length = ends.max(initial=0)
        rest, offset, seen = content[length:], offset + length, seen + len(ends)
    if rest:
        yield np.array([offset + len(rest)])


def _ends_within(content: bytes, separator: str) -> NDArray[np.intp]:
    """The positions just after the line ends that are outside quoted cells."""
    codes = np.frombuffer(content, np.uint8)
    is_end = codes == _FEED
    if b"\r" in content:
        is_end[:-1] |= (codes[:-1] == _RETURN) & ~is_end[1:]
    ends = np.flatnonzero(is_end)
    if b'"' in content:
        ends = ends[np.searchsorted(_active_quotes(content, separator), ends) % 2 == 0]
    return ends + 1


def _active_quotes(content: bytes, separator: str) -> NDArray[np.intp]:
    """Those that open and close cells. Within a cell that is not quoted, as in 5", one is text."""
    codes = np.frombuffer(content + b"\n", np.uint8)  # What comes before the first byte, too.
    quotes = np.flatnonzero(codes == _QUOTE)
    before = quotes - 1
    padded = np.arange(len(quotes) if separator != " " else 0)
    while len(padded := padded[codes[before[padded]] == _SPACE]):
        before[padded] -= 1
    starts_cell = np.isin(codes[before], [ord(separator), _FEED, _RETURN])
    if (starts_cell | (codes[quotes - 1] == _QUOTE))[::2].all():
        return quotes
    active: list[int] = []
    for at, can_open in zip(quotes.tolist(), starts_cell.tolist(), strict=True):
        if can_open or len(active) % 2 or active[-1:] == [at - 1]:
            active.append(at)
    return np.array(active, np.intp)
