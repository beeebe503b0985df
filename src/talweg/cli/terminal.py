"""What people read. Names come from files, so none reaches the screen with its control codes."""

import io
import json
import math
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

#: Control codes, line separators, and the marks that reverse the direction of text.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def prepare() -> None:
    """A name that the terminal's encoding lacks is spelled out, instead of ending the run.

    Redirected output is data, and is UTF-8 in any locale.
    """
    sys.stdout = sys.stdout or io.StringIO()  # It is None if it was closed.
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda control: ascii(control[0])[1:-1], text)


def say(message: str) -> None:
    print(f"talweg: {printable(message)}", file=sys.stderr)


def note(message: str) -> None:
    say(f"note: {message}")


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )


def show_table(rows: Iterable[Sequence[str]], *, numeric: bool = False) -> None:
    """Aligned columns. If `numeric`, those after the first are flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = []
        for at, (cell, width) in enumerate(zip(row, widths, strict=True)):
            space = " " * (width - _width(cell))
            padded.append(space + cell if numeric and at else cell + space)
        print("  ".join(padded).rstrip())


def as_json(document: Any) -> str:
    return json.dumps(finite(document), indent=2)


def finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: finite(each) for key, each in value.items()}
    if isinstance(value, list):
        return [finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
