"""The rows of every group: `ROWS[name]()` builds a row's task."""

import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

#: The files of `groups/`, in the order of their tables. Each has a dictionary `ROWS`.
NAMES = [
    "fits",
    "convex",
    "family",
    "constrained",
    "likelihoods",
    "descent",
    "curves",
    "annealing",
    "signals",
    "manifolds",
    "subsets",
    "images",
    "matrices",
    "estimators",
    "untuned",
    "command",
    "dynamics",
    "stochastic",
    "scale",
]
GROUPS = {name: import_module(f"benchmarks.groups.{name}").ROWS for name in NAMES}
ROWS = {name: row for rows in GROUPS.values() for name, row in rows.items()}
assert len(ROWS) == sum(map(len, GROUPS.values())), "two rows have the same name"


def select(substrings: Sequence[str], group: str) -> Iterator[tuple[str, Any]]:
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
