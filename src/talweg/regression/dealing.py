"""Which fold each row is in, by rules that a block of rows can apply alone.

A rule is given a class, and a run of its rows by their ranks within the class. Without classes, all
the rows are of class 0.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from talweg.arrays import Array

Whole = NDArray[np.intp]


class Rule(Protocol):
    @property
    def folds(self) -> int: ...

    @property
    def stratifies(self) -> bool: ...

    def deal(self, label: int, ranks: Whole, totals: dict[int, int]) -> Whole:
        """`totals` counts the rows of every class, in the order in which the classes appear."""


@dataclass(frozen=True)
class Shuffled:
    """Each run of as many rows as there are folds is dealt to the folds in a random order."""

    folds: int
    stratifies: bool
    seed: int

    def deal(self, label: int, ranks: Whole, totals: dict[int, int]) -> Whole:
        folds, stream = self.folds, np.random.PCG64([self.seed, label])
        first, runs = int(ranks[0]) // folds, int(ranks[-1]) // folds + 1
        draws = stream.advance(first * folds).random_raw((runs - first, folds))
        dealt = draws.argsort(axis=1).ravel()[ranks - first * folds]
        # The rows that are left over from all the classes go round in turn, to keep folds even.
        earlier = sum(count for other, count in totals.items() if other < label)
        is_left_over = ranks >= totals[label] // folds * folds
        return np.where(is_left_over, (ranks + earlier + self.seed % folds) % folds, dealt)


@dataclass(frozen=True)
class Consecutive:
    """The folds of scikit-learn's `KFold`, or `StratifiedKFold`, without shuffling."""

    folds: int
    stratifies: bool

    def deal(self, label: int, ranks: Whole, totals: dict[int, int]) -> Whole:
        earlier = sum(list(totals.values())[: list(totals).index(label)])
        whole, left_over = divmod(totals[label], self.folds)
        sizes = whole + ((np.arange(self.folds) - earlier) % self.folds < left_over)
        return np.searchsorted(sizes.cumsum(), ranks, side="right")


@dataclass(frozen=True)
class Listed:
    """The fold of every row is given."""

    folds: int
    dealt: Whole
    stratifies = False

    def deal(self, label: int, ranks: Whole, totals: dict[int, int]) -> Whole:
        return self.dealt[ranks]


def counted(rule: Rule, y: Array) -> dict[int, int]:
    """The rows of each class, in the order in which the classes appear."""
    if not rule.stratifies:
        return {0: len(y)}
    labels, firsts, counts = np.unique(y, return_index=True, return_counts=True)
    return {int(labels[at]): int(counts[at]) for at in firsts.argsort()}


def folds_of(rule: Rule, y: Array, above: dict[int, int], totals: dict[int, int]) -> Whole:
    """For a run of rows, when each class has so many rows `above` them."""
    dealt = np.empty(len(y), np.intp)
    for label, count in counted(rule, y).items():
        rows = y == label if rule.stratifies else slice(None)
        dealt[rows] = rule.deal(label, above.get(label, 0) + np.arange(count), totals)
    return dealt
