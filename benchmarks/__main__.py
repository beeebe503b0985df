"""Time talweg against specialist solvers and print a Markdown table."""

import argparse
import sys
from contextlib import closing
from statistics import geometric_mean

from benchmarks.peers import PEERS
from benchmarks.race import Entry, Workers, race
from benchmarks.report import duration, machine, table
from benchmarks.rows import ROWS, select


def describe(entry: Entry) -> str:
    if entry.peer is None:
        measured = [duration(entry.seconds), entry.status] if entry.status else []
        return ", ".join(filter(None, [*measured, entry.fault]))
    return entry.fault or f"{duration(entry.seconds)} ({entry.peer.setting}, tol {entry.tol:g})"


def fastest(entries: list[Entry]) -> Entry:
    return min(entries, key=lambda entry: (bool(entry.fault), entry.seconds))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("substring", nargs="*", help="run the rows whose name contains one")
    parser.add_argument("--only-talweg", action="store_true", help="leave the peers out")
    arguments = parser.parse_args()
    peers = [] if arguments.only_talweg else PEERS
    libraries = sorted({peer.library for peer in peers})

    lines, ratios, versions = [], [], {}
    with closing(Workers()) as workers:
        for name, task in select(arguments.substring):
            print(name, file=sys.stderr)
            ours, theirs = race(task, peers, workers)
            for entry in [ours, *theirs]:
                library = entry.peer.library if entry.peer else "talweg"
                note = f" ({entry.peer.setting})" if entry.peer else ""
                note = note if entry.fault else f", {entry.support} nonzeros"
                print(f"  {library}: {describe(entry)}{note}", file=sys.stderr)
                if entry.version:
                    versions[library] = entry.version
            cells = [name, describe(ours)]
            for library in libraries:
                entries = [e for e in theirs if e.peer and e.peer.library == library]
                cells.append(describe(fastest(entries)) if entries else "")
            if theirs and not ours.fault and not fastest(theirs).fault:
                ratios.append(fastest(theirs).seconds / ours.seconds)
                cells.append(f"**{ratios[-1]:.2f}x**")
            elif peers:
                cells.append("")
            lines.append(cells)
    if not lines:
        parser.error("no row to run; the rows are:\n  " + "\n  ".join(ROWS))

    print(
        table(["Work", "talweg", *libraries, *(["Speed-up"] if peers else [])], lines), end="\n\n"
    )
    if ratios:
        mean, counted = geometric_mean(ratios), f"{len(ratios)} of {len(lines)} rows"
        print(f"Geometric mean speed-up over the fastest peer: **{mean:.2f}x** ({counted}).\n")
    print(", ".join([machine(), *(f"{name} {number}" for name, number in versions.items())]))


if __name__ == "__main__":
    main()
