"""The rows of every group: `ROWS[name]()` builds a row's task."""

import sys
from collections.abc import Iterator, Sequence

from benchmarks.groups import convex, family, fits
from benchmarks.task import Task

GROUPS = {"fits": fits.ROWS, "convex": convex.ROWS, "family": family.ROWS}
ROWS = {name: row for rows in GROUPS.values() for name, row in rows.items()}


def select(substrings: Sequence[str], group: str) -> Iterator[tuple[str, Task]]:
    """The group's rows whose "group: name" contains any of the substrings; all if none is given."""
    for name, build in GROUPS[group].items():
        if substrings and not any(s.lower() in f"{group}: {name}".lower() for s in substrings):
            continue
        try:
            task = build()
        except FileNotFoundError as missing:
            print(f"Skipped {name}: no {missing.filename} (see TALWEG_DATA).", file=sys.stderr)
        else:
            yield name, task
