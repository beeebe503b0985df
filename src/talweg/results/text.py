"""The layout of reports and messages."""

import html
from collections.abc import Sequence


def table(lines: Sequence[tuple[str, str]]) -> str:
    """Labels and texts in two columns."""
    width = max(len(label) for label, _ in lines) + 2
    return "\n".join(
        label.ljust(width) + text.replace("\n", "\n" + " " * width) for label, text in lines
    )


def preformatted(text: str) -> str:
    """Text for a notebook. Names are the user's, so they are escaped."""
    return f"<pre>{html.escape(text)}</pre>"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
