"""Divide rows into folds, and stand a few rows in for each where the loss is squared."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError, UnsupportedModelError
from talweg.expressions.data import check_finite
from talweg.linear.threads import own_threads
from talweg.regression import dealing
from talweg.regression.blocks import BlockData, either_or_both, reweighted, weighty_rows
from talweg.regression.condensing import condensed, joined, merged
from talweg.regression.data import Data
from talweg.regression.specification import Specification

#: The rows to fit, and the rows to score.
Split = tuple[Array, Array]
_NO_WEIGHT = "Every fold needs rows of positive weight, both to fit and to score."


class Folds:
    """The folds of some data. Where the loss allows, one pass condenses them for every fit."""

    def __init__(self, data: Data, count: int, parts: Sequence[Data] = ()) -> None:
        self.data, self.count, self.parts = data, count, list(parts)
        #: Stands for all the rows.
        self.whole = joined(parts) if parts else data

    def __len__(self) -> int:
        return self.count

    def training(self, fold: int) -> Data:
        return joined(self.parts[:fold] + self.parts[fold + 1 :])

    def held_out(self, fold: int) -> Data:
        return self.parts[fold]

    def lightest(self) -> "Folds":
        """The same folds, with as little as will do to send to another process."""
        return Folds(self.whole, self.count, self.parts) if self.parts else self


class _ByIndex(Folds):
    def __init__(self, data: Data, found: Sequence[Split]) -> None:
        super().__init__(data, len(found))
        self.found = found

    def training(self, fold: int) -> Data:
        return self.data.take(self.found[fold][0])

    def held_out(self, fold: int) -> Data:
        return self.data.take(self.found[fold][1])


class _ByWeight(Folds):
    """Rows in blocks stay where they are, and those of other folds are given no weight."""

    def __init__(self, data: BlockData, dealer: "_Dealer") -> None:
        super().__init__(data, dealer.rule.folds)
        self.blocks, self.dealer = data, dealer

    def training(self, fold: int) -> Data:
        return self.blocks.changed(partial(self.dealer.weights, fold, False), weights=())

    def held_out(self, fold: int) -> Data:
        return self.blocks.changed(partial(self.dealer.weights, fold, True), weights=())


def divide(model: Specification, data: Data, folds: Any, seed: int | None) -> Folds:
    """`folds` is a number to shuffle into, a `Rule`, or pairs of rows to fit and score."""
    if isinstance(folds, Integral):
        entropy: Any = np.random.SeedSequence(seed).entropy
        folds = dealing.Shuffled(int(folds), model.classifies, entropy)
    is_rule = hasattr(folds, "deal")
    if is_rule and not 2 <= folds.folds <= data.count:
        raise ModelError(
            f"{data.count} rows cannot make {folds.folds} folds. Choose from 2 to that many."
        )
    is_squared = model.loss == "squared" and not model.classifies
    if isinstance(data, BlockData):
        dealer = _Dealer(
            folds if is_rule else _listed(_splits(folds, data.count), data.count), data
        )
        return _condensed_blocks(data, dealer) if is_squared else _ByWeight(data, dealer)
    check_finite(data.X, "X")  # Now, since a fold would number the rows differently.
    if is_rule:
        dealt = dealing.folds_of(folds, data.y, {}, dealing.counted(folds, data.y))
        folds = [(dealt != fold, dealt == fold) for fold in range(folds.folds)]
    found = _splits(folds, data.count)
    weights = np.ones(data.count) if data.weights is None else data.weights
    if not found or not all(weights[part].any() for split in found for part in split):
        raise ModelError(_NO_WEIGHT)
    if not (
        is_squared and _is_worth_condensing(data, len(found)) and _partition(found, data.count)
    ):
        return _ByIndex(data, found)
    with own_threads, np.errstate(all="ignore"):
        return Folds(data, len(found), [condensed(data.take(test)) for _, test in found])


def _splits(pairs: Any, count: int) -> list[Split]:
    rows = np.arange(count)
    return [(rows[train], rows[test]) for train, test in pairs]


def _is_worth_condensing(data: Data, folds: int) -> bool:
    is_tall = data.count > max(2 * folds * (data.width + 2), 1000)
    return is_tall and data.width**2 < 1000 * data.matrix.stored_size() / data.count


def _partition(found: Sequence[Split], count: int) -> bool:
    """Whether each fold is fitted to exactly the rows of the others."""
    covers = [*found, [test for _, test in found]]
    return all((np.bincount(np.concatenate(c), minlength=count) == 1).all() for c in covers)


def _listed(found: Sequence[Split], count: int) -> dealing.Listed:
    if len(found) < 2 or not _partition(found, count):
        raise UnsupportedModelError(
            "Rows in blocks are cross-validated only on folds that hold each row out once, and "
            "fit to all the rest."
        )
    dealt = np.empty(count, np.min_scalar_type(len(found)))
    for fold, (_, test) in enumerate(found):
        dealt[test] = fold
    return dealing.Listed(len(found), dealt)


class _Dealer:
    """Applies a rule to any block. For that it has to know what the blocks above hold."""

    def __init__(self, rule: dealing.Rule, data: BlockData) -> None:
        self.rule = rule
        self.firsts: Sequence[int] = ()
        self.totals: Counter[int] = Counter() if rule.stratifies else Counter({0: data.count})
        self.above: list[dict[int, int]] = []
        if rule.stratifies:
            self.firsts, counts = zip(*data.sweeper.reduce(partial(_count, rule)), strict=True)
            for each in counts:
                self.above.append(dict(self.totals))
                self.totals.update(each)

    def folds(self, first: int, y: Array) -> dealing.Whole:
        is_counted = self.rule.stratifies
        above = self.above[bisect_right(self.firsts, first) - 1] if is_counted else {0: first}
        return dealing.folds_of(self.rule, y, above, self.totals)

    def weights(self, fold: int, is_held_out: bool, first: int, arrays: dict[str, Any]) -> Any:
        return reweighted(arrays, (self.folds(first, arrays["y"]) == fold) == is_held_out)

    def condense(self, names: list[str], first: int, *arrays: Any) -> list[Data | None]:
        named = dict(zip(names, arrays, strict=True))
        dealt = self.folds(first, named["y"])
        parts = (weighty_rows(named, None, dealt == fold) for fold in range(self.rule.folds))
        return [None if part is None else condensed(part) for part in parts]


def _count(rule: dealing.Rule, first: int, X: Any, y: Array, *_: Any) -> list[Any]:
    return [(first, dealing.counted(rule, y))]


def _condensed_blocks(data: BlockData, dealer: _Dealer) -> Folds:
    parts = data.sweeper.reduce(partial(dealer.condense, list(data.arrays)), _merged_folds)
    if None in parts:
        raise ModelError(_NO_WEIGHT)
    return Folds(replace(data, summary=joined(parts)), len(parts), parts)


def _merged_folds(first: list[Data | None], second: list[Data | None]) -> list[Data | None]:
    return list(map(partial(either_or_both, merged), first, second))
