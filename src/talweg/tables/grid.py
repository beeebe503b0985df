"""The table within a grid of text: below any title, and without its empty rows and columns."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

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


def from_rows(records: Iterable[Sequence[str]], options: Options, usual_mark: str | None) -> Sheet:
    """Rows are numbered as a spreadsheet would number them."""
    grid, lengths = _packed(records)
    filled = grid.astype(bool)
    rows = np.flatnonzero(filled.any(axis=1))
    rows = rows[~np.isin(rows + 1, list(options.skipped_rows))]
    if not len(rows):
        raise TableError("The file is empty.")
    if options.has_header:
        top = _header_position(grid[rows[:HEAD]], options)
        if top:
            options.note(f"Skipped {rows_in_words(rows[:top] + 1)} above the header.")
        written, rows = grid[rows[top]].tolist(), rows[top + 1 :]
        if not len(rows):
            raise TableError("The file has a header, but no rows of data below it.")
    else:
        written = [f"x{at + 1}" if used.any() else "" for at, used in enumerate(filled[rows].T)]
    span = slice(rows[0], rows[-1] + 1)
    if len(empty := np.flatnonzero(~filled[span].any(axis=1))):
        options.note(f"Skipped empty {rows_in_words(empty + rows[0] + 1)}.")
    names = options.names(written)
    refuse_repeats([name for name in names if name])
    body, filled = grid[span if len(rows) == span.stop - span.start else rows], filled[rows]
    for at, name in enumerate(names):
        if not name and filled[:, at].any():
            _pass_over_unnamed(at, any(names[:at]), body[:, at], rows + 1, options)
    _refuse_total(body, rows + 1)
    last = max((at for at, name in enumerate(names) if name), default=0)
    if len(short := rows[lengths[rows] <= last]):
        options.note(
            f"There are too few cells in {rows_in_words(short + 1)}: the last ones count as blank."
        )
    columns = {name: body[:, at] for at, name in enumerate(names) if name}
    return Sheet(columns, rows + 1, options, usual_mark)


def _packed(records: Iterable[Sequence[str]]) -> tuple[NDArray[Any], NDArray[np.intp]]:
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
    grid, first = np.full((len(lengths), max(lengths, default=0)), "", object), 0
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


def _pass_over_unnamed(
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
