"""The table within a grid of text: below any title, and without its empty rows and columns."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from talweg.tables import cells
from talweg.tables.sheet import Options, Sheet
from talweg.tables.table import TableError, quoted, refuse_repeats, rows_in_words

#: The header is among this many rows at the top.
HEAD = 200
_BLOCK = 500  # Rows that are packed at one time.
_TOTALS = {"total", "totals", "grand total"}


def count_wanted(row: Iterable[str], options: Options) -> int:
    return len(options.spellings.intersection(map(cells.folded, row)))


class Header(NamedTuple):
    """The names as they are written, and how many rows come before the data."""

    written: list[str]
    above: int


def find_header(records: Iterable[Sequence[str]], options: Options) -> Header:
    """From the first rows of a file."""
    grid, _ = _packed(records)
    filled = grid.astype(bool)
    rows = _kept_rows(filled, 0, options)
    if options.has_header:
        return _header(grid, rows, options)
    width = np.flatnonzero(filled[rows].any(axis=0))[-1] + 1
    return Header([f"x{at + 1}" for at in range(width)], 0)


def from_rows(
    records: Iterable[Sequence[str]],
    options: Options,
    usual_mark: str | None,
    header: Header | None = None,
    is_last: bool = True,
) -> Sheet:
    """A whole file, or a part that lies below `header`. Rows are numbered as in a spreadsheet."""
    written, above = header or ([], 0)
    grid, lengths = _packed(records, len(written))
    filled = grid.astype(bool)
    rows = _kept_rows(filled, above, options)
    if header is not None:
        written = written + [""] * (grid.shape[1] - len(written))
    elif options.has_header:
        written, top = _header(grid, rows, options)
        if not len(rows := rows[rows >= top]):
            raise TableError("The file has a header, but no rows of data below it.", "empty")
    else:
        written = [f"x{at + 1}" if used.any() else "" for at, used in enumerate(filled[rows].T)]
    span, numbers = slice(rows[0], rows[-1] + 1), rows + above + 1
    if len(empty := np.flatnonzero(~filled[span].any(axis=1))):
        options.note(f"Skipped empty {rows_in_words(empty + numbers[0])}.")
    names = options.names(written)
    refuse_repeats([name for name in names if name])
    body, filled = grid[span if len(rows) == span.stop - span.start else rows], filled[rows]
    for at, name in enumerate(names):
        if not name and filled[:, at].any():
            pass_over_unnamed(at, any(names[:at]), body[:, at], numbers, options)
    if is_last:
        _refuse_total(body, numbers)
    last = max((at for at, name in enumerate(names) if name), default=0)
    if len(short := numbers[lengths[rows] <= last]):
        options.note(
            f"There are too few cells in {rows_in_words(short)}: the last ones count as blank."
        )
    columns = {name: body[:, at] for at, name in enumerate(names) if name}
    return Sheet(columns, numbers, options, usual_mark)


def _kept_rows(filled: NDArray[np.bool_], above: int, options: Options) -> NDArray[np.intp]:
    rows = np.flatnonzero(filled.any(axis=1))
    rows = rows[~np.isin(rows + above + 1, list(options.skipped_rows))]
    if not len(rows):
        raise TableError("The file is empty.", "empty")
    return rows


def _header(grid: NDArray[Any], rows: NDArray[np.intp], options: Options) -> Header:
    if top := _header_position(grid[rows[:HEAD]], options):
        options.note(f"Skipped {rows_in_words(rows[:top] + 1)} above the header.")
    return Header(grid[rows[top]].tolist(), int(rows[top]) + 1)


def _packed(
    records: Iterable[Sequence[str]], least_width: int = 0
) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Stripped cells in an array, with short rows filled out; and how long each row was."""
    records, blocks = iter(records), []
    lengths: list[int] = []
    while block := list(islice(records, _BLOCK)):
        sizes = list(map(len, block))
        lengths += sizes
        if min(sizes) < (width := max(sizes)):
            block = [[*row, *[""] * (width - len(row))] for row in block]
        stripped = np.fromiter(map(str.strip, chain.from_iterable(block)), object)
        blocks.append(stripped.reshape(len(block), width))
    grid, first = np.full((len(lengths), max([least_width, *lengths])), "", object), 0
    for packed in blocks:
        grid[first : first + len(packed), : packed.shape[1]] = packed
        first += len(packed)
    return grid, np.array(lengths)


def _header_position(head: NDArray[Any], options: Options) -> int:
    """The first row with the most of the wanted names, and wider than a title if there is a tie.

    A row with numbers is data if a row as wide above it has none, whatever names it holds.
    """
    widths = (head != "").sum(axis=1)
    is_wide = 2 * widths > np.median(widths)
    merits, widest_of_words = [], 0
    for row, width, wide in zip(head.tolist(), widths, is_wide, strict=True):
        has_numbers = any(cells.is_number(cell, ".") for cell in row)
        is_data = has_numbers and width <= widest_of_words
        merits.append((0 if is_data else count_wanted(row, options), wide))
        widest_of_words = max(widest_of_words, 0 if has_numbers else width)
    return merits.index(max(merits))


def pass_over_unnamed(
    at: int, follows_names: bool, column: NDArray[Any], rows: NDArray[np.intp], options: Options
) -> None:
    """pandas and R write their row labels first, under no name. Elsewhere, a row is broken."""
    if not follows_names:
        options.note(f"Column {at + 1} has no name, so it is taken for row labels and left out.")
        return
    is_filled = column != ""
    raise TableError(
        f"Column {at + 1} has no name in the header, but holds values such as "
        f"{quoted(column[is_filled.argmax()])} in {rows_in_words(rows[is_filled])}. Name the "
        "column, or put quotes around values that contain the separator.",
        "row",
    )


def _refuse_total(body: NDArray[Any], rows: NDArray[np.intp]) -> None:
    first = body[-1, 0]
    if cells.skeleton(first).rstrip(":") in map(cells.skeleton, _TOTALS) and (
        (body[:, 0] == first).sum() == 1 < len(body)
    ):
        raise TableError(f"Row {rows[-1]} starts with {quoted(first)}: it sums up the rest.", "row")
