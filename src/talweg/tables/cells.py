"""What the text in a cell means: a number as people write it, a missing value, or a label."""

import re
import unicodedata
from collections.abc import Collection
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from talweg.arrays import Array
from talweg.tables.table import BLANK, Labels

#: Among numbers, in any case. Among labels these are words like any other.
MISSING = frozenset({BLANK, "na", "n/a", "nan", "null", "#n/a", "<na>"})
MARKS = (".", ",")
_SAMPLE = 2000
_OTHER = {".": ",", ",": "."}
_USUALLY_MISSING = frozenset({BLANK, "NA", "NaN", "nan"})
_PLAIN = {mark: re.compile(f"[0-9{mark}eE+-]*") for mark in MARKS}
_ASCII = str.maketrans("\u2212\uff0d\uff0e\xa0\u202f\u2009\u2019", "--.   '")
_CURRENCY = "[$€£¥₹]"
#: After a number: a sign, any short word after a space, or a common measure without one.
_SUFFIX = rf"{_CURRENCY}|%|°[CF]?|(?<= )[^\W\d][\w/]{{0,7}}|[kcm]?[gm]|m?[sl]|lbs?|ft"
_UNIT = re.compile(rf"([+-]?)({_CURRENCY}?) ?([+-]?[\d.,' ]*\d) ?({_SUFFIX}|)")
#: Negative numbers in accounts: (12) and 12.50-, but not the grade 2-.
_DEBT = re.compile(r"\(([^()+-]+)\)|([^+-]*[.,]\d+)-")


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+"
    digits = rf"(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[+-]?(?:(?:{digits})(?:e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)


_NUMBER = {mark: _pattern(mark, other) for mark, other in _OTHER.items()}
_TO_PYTHON = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


class Reading(NamedTuple):
    """A column taken as numbers, under one decimal mark."""

    values: Array
    #: The cells that are neither numbers nor missing.
    is_word: NDArray[np.bool_]
    unit: str = ""


def tidy(text: str) -> str:
    """One spelling for what looks the same."""
    return unicodedata.normalize("NFC", text).strip()


def folded(text: str) -> str:
    """A column's name, without its case, spaces and underscores."""
    return "".join(tidy(text).casefold().replace("_", " ").split())


def label(text: str) -> str:
    """Formats spell whole numbers and truth values in their own ways; a label has only one."""
    text = tidy(text)
    if text.lower() in ("true", "false"):
        return text.lower()
    whole = re.fullmatch(r"(-?\d+)\.0", text)
    return whole[1] if whole else text


def skeleton(text: str) -> str:
    """What is left of a label without its case, width, inner spaces and full stop."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def is_number(text: str, mark: str) -> bool:
    return bool(_NUMBER[mark].fullmatch(text.translate(_ASCII)))


def has_unit(text: str) -> bool:
    return bool(_split_unit(text)[1])


def _split_unit(text: str) -> tuple[str, str]:
    text = text.translate(_ASCII)
    if text.endswith((")", "-")) and (debt := _DEBT.fullmatch(text)):
        text = f"-{debt[1] or debt[2]}"
    parts = _UNIT.fullmatch(text) if len(text) < 50 else None
    return (parts[1] + parts[3], parts[2] + parts[4]) if parts else (text, "")


def plain_readings(
    cells: list[str], marks: Collection[str], missing: Collection[str]
) -> dict[str | None, Reading]:
    """The quick way, for numbers as programs write them, whose decimal mark is not in doubt."""
    absent, is_present = _USUALLY_MISSING.union(missing), np.ones(len(cells), bool)
    if not absent.isdisjoint(cells):
        is_present = np.array([cell not in absent for cell in cells])
        cells = list(compress(cells, is_present))
    joined = "".join(cells)
    mark = next((mark for mark in MARKS if mark in joined), None)
    if not _PLAIN[mark or "."].fullmatch(joined):
        return {}
    if mark and (mark not in marks or all(is_number(cell, _OTHER[mark]) for cell in cells)):
        return {}
    values = np.full(len(is_present), np.nan)
    try:
        values[is_present] = _floats([c.replace(",", ".") for c in cells] if mark == "," else cells)
    except ValueError:
        return {}
    return {mark: Reading(values, np.zeros(len(values), bool))}


def _floats(cells: list[str]) -> Array:
    if 2 * len(set(cells[:_SAMPLE])) >= len(cells[:_SAMPLE]):
        return np.array(cells, float)
    repeated = Labels.of(cells)  # Looking a number up is quicker than parsing it again.
    return repeated.spread(np.array(repeated.levels, float))


def read_numbers(cells: Labels, mark: str, missing: Collection[str]) -> Reading:
    """A unit is taken off if every number has the same one. As in a spreadsheet, 5% is 0.05."""
    present = {
        at: _split_unit(text)
        for at, text in enumerate(cells.levels)
        if text.lower() not in MISSING and text not in missing
    }
    numbers = {at: parts for at, parts in present.items() if _NUMBER[mark].fullmatch(parts[0])}
    units = {unit for _, unit in numbers.values()}
    shared = units.pop() if len(units) == 1 else ""
    values, is_word = np.full(len(cells.levels), np.nan), np.zeros(len(cells.levels), bool)
    is_word[list(present)] = True
    for at, (digits, unit) in numbers.items():
        if unit == shared:
            values[at], is_word[at] = float(digits.translate(_TO_PYTHON[mark])), False
    scaled = values / 100 if shared == "%" else values
    return Reading(cells.spread(scaled), cells.spread(is_word), shared)
