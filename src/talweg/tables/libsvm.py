"""The LIBSVM format: on each line a label, and then index:value for each nonzero."""

import math
import re
from array import array

import numpy as np

from talweg.tables.sheet import Options, Sheet
from talweg.tables.table import SparseColumns, TableError, quoted, refuse_repeats

_START = re.compile(r"^[ \t]*[-+.\deE]+[ \t]+(qid:\d+[ \t]+)?\d+:[-+.\deE]+(\s|$)", re.MULTILINE)
_HEADER = re.compile(r"^[ \t]*[^-+.\d\s#]", re.MULTILINE)
_FEATURE = re.compile(r"x(0|[1-9]\d{0,17})")


def is_libsvm(text: str) -> bool:
    """A date and a time could pass for a line of it, but not the header above them."""
    start = _START.search(text, 0, 100_000)
    return start is not None and not _HEADER.search(text, 0, start.start())


def read_libsvm(text: str, options: Options) -> Sheet:
    """Index 7 is the column x7. One that is wanted but never occurs is zero throughout."""
    from scipy import sparse

    rows, starts, indices, values = [], [0], array("q"), array("d")
    for number, line in enumerate(text.splitlines(), 1):
        fields = line.partition("#")[0].split()
        if not fields or number in options.skipped_rows:
            continue
        entries = _entries(fields, number)
        indices.extend(entries)
        values.extend(entries.values())
        rows.append(number)
        starts.append(len(values))
    if not rows:
        raise TableError("The file is empty.")
    wanted = [int(match[1]) for name in options.wanted if (match := _FEATURE.fullmatch(name))]
    used = np.union1d(indices, np.array(wanted, np.int64))
    matrix = sparse.csr_array(
        (values, np.searchsorted(used, indices), starts), shape=(len(rows), len(used))
    )
    label = "label" if _FEATURE.fullmatch(options.label) else options.label
    names = options.names([label, *(f"x{index}" for index in used[1:])])
    refuse_repeats(names)
    return Sheet(SparseColumns(names, matrix.tocsc()), np.array(rows), options)


def _entries(fields: list[str], number: int) -> dict[int, float]:
    """By index, with the label at -1."""
    entries: dict[int, float] = {}
    for field in fields:
        if field.startswith("qid:"):
            continue
        index, _, digits = field.partition(":") if entries else ("-1", "", field)
        try:
            position, value = int(index), float(digits)
        except ValueError:
            position, value = 0, math.nan
        if not (math.isfinite(value) and -1 <= position < 2**62) or position in entries:
            expected = "a new index, a colon and a finite number" if entries else "a numeric label"
            raise TableError(
                f"Row {number} has {quoted(field)} where LIBSVM has {expected}.", "row"
            )
        entries[position] = value
    return entries
