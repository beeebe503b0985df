"""Solve a range of seeded models, and check every claim. Exits with 1 if any is false."""

import argparse
import sys
import time
from collections import Counter
from contextlib import closing

from .families import FAMILIES
from .harness import Worker


def table(counts):
    routes, statuses = (sorted(set(names)) for names in zip(*counts, strict=True))
    rows = [["", *statuses]]
    rows += [[route, *(counts[route, status] or "." for status in statuses)] for route in routes]
    return "\n".join(f"{name:<18}" + "".join(f"{n:>12}" for n in cells) for name, *cells in rows)


def main():
    parser = argparse.ArgumentParser("python -m tests.claims", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds")
    parser.add_argument("--family", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--unfinished", action="store_true", help="also list `limit` and `failed`")
    parser.add_argument("--patience", type=float, default=120, help="seconds that make a hang")
    options = parser.parse_args()

    counts, faulty, began = Counter(), 0, time.perf_counter()
    with closing(Worker(options.patience)) as worker:
        for seed in range(options.first, options.first + options.count):
            family = options.family[seed % len(options.family)]
            verdicts = worker.trial(family, seed)
            counts.update((verdict.route, str(verdict.status)) for verdict in verdicts)
            faulty += any(verdict.faults for verdict in verdicts)
            for verdict in verdicts:
                if verdict.faults or (options.unfinished and verdict.is_unfinished):
                    heading = f"{seed} --family {family}: {verdict.route}, {verdict.status}"
                    print(f"{heading}. {verdict.note}", *verdict.faults, sep="\n    ", flush=True)
                    break
    print(table(counts))
    print(f"{options.count:,} models, {faulty} at fault, in {time.perf_counter() - began:.0f} s")
    return int(faulty > 0)


if __name__ == "__main__":
    sys.exit(main())
