"""Time talweg against other libraries, and print a Markdown table for each group of rows."""

import argparse
import sys
from contextlib import closing
from statistics import geometric_mean

from benchmarks.race import Entry, Workers, race
from benchmarks.report import duration, machine, table
from benchmarks.rows import GROUPS, select

Outcomes = dict[str, tuple[Entry, list[Entry]]]


def library(entry: Entry) -> str:
    return entry.peer.library if entry.peer else "talweg"


def describe(entry: Entry) -> str:
    note = entry.score.note if entry.score else ""
    if entry.peer is None:
        measured = [duration(entry.seconds), entry.status] if entry.version else []
        return ", ".join(filter(None, [*measured, note, entry.fault]))
    setting = entry.peer.setting + f", tol {entry.tol:g}" * (entry.tol > 0)
    return entry.fault or ", ".join(filter(None, [f"{duration(entry.seconds)} ({setting})", note]))


def fastest(entries: list[Entry]) -> Entry:
    return min(entries, key=lambda entry: (bool(entry.fault), entry.seconds))


def log(entry: Entry) -> None:
    setting = f" ({entry.peer.setting})" if entry.peer and entry.fault else ""
    print(f"  {library(entry)}: {describe(entry)}{setting}", file=sys.stderr)


def summary(outcomes: Outcomes) -> str:
    libraries = sorted({library(entry) for _, theirs in outcomes.values() for entry in theirs})
    lines, ratios = [], []
    for name, (ours, theirs) in outcomes.items():
        cells = [name, describe(ours)]
        for column in libraries:
            entries = [entry for entry in theirs if library(entry) == column]
            cells.append(describe(fastest(entries)) if entries else "")
        if theirs and not ours.fault and not fastest(theirs).fault:
            ratios.append(fastest(theirs).seconds / ours.seconds)
            cells.append(f"**{ratios[-1]:.2f}x**")
        elif libraries:
            cells.append("")
        lines.append(cells)
    text = table(["Work", "talweg", *libraries, *(["Speed-up"] if libraries else [])], lines)
    if ratios:
        mean, counted = geometric_mean(ratios), f"{len(ratios)} of {len(lines)} rows"
        text += f"\n\nGeometric mean speed-up over the fastest peer: **{mean:.2f}x** ({counted})."
    return text


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("substring", nargs="*", help="run the rows whose group or name has one")
    parser.add_argument("--only-talweg", action="store_true", help="leave the peers out")
    arguments = parser.parse_args()

    entries: list[Entry] = []
    with closing(Workers()) as workers:
        for group in GROUPS:
            outcomes: Outcomes = {}
            for name, task in select(arguments.substring, group):
                print(name, file=sys.stderr)
                ours, theirs = outcomes[name] = race(name, task, workers, arguments.only_talweg)
                for entry in [ours, *theirs]:
                    entries.append(entry)
                    log(entry)
            if outcomes:
                print(
                    f"### {group.replace('_', ' ').capitalize()}",
                    summary(outcomes),
                    "",
                    sep="\n\n",
                    flush=True,
                )
    if not entries:
        names = [f"{group}: {name}" for group, rows in GROUPS.items() for name in rows]
        parser.error("no row to run; the rows are:\n  " + "\n  ".join(names))
    versions = {library(entry): entry.version for entry in entries if entry.version}
    print(", ".join([machine(), *(f"{name} {number}" for name, number in versions.items())]))


if __name__ == "__main__":
    main()
