"""Rows that are never in memory together. Whatever is asked of them takes a pass."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.linear.row_blocks import RowBlocks, as_row_blocks
from talweg.linear.sweeps import Sweeper
from talweg.regression.condensing import condensed, merged
from talweg.regression.data import Data, Summary
from talweg.regression.moments import Moments

_FIELDS = ("X", "y", "weights", "offset")
#: The first row's number, and a block's arrays by name.
BlockTask = Callable[[int, dict[str, Any]], Any]


def data_of(X: Any, y: Any, weights: Any = None, offset: Any = None, classes: Any = None) -> Data:
    """In blocks, if any of the arrays is a Dask array or a large memory map."""
    given = X, y, weights, offset
    held = [None if each is None else as_row_blocks(each) for each in given]
    if not any(held):
        return Data(*given, classes)
    X, y, weights, offset = (a or _in_memory(b) for a, b in zip(held, given, strict=True))
    return BlockData(X, y, weights, offset, classes)


def _in_memory(values: Any) -> RowBlocks | None:
    if values is None:
        return None
    return RowBlocks.from_array(sp.csr_array(values) if sp.issparse(values) else np.asarray(values))


@dataclass(frozen=True, eq=False)
class BlockData(Data):
    """Its arrays are `RowBlocks`."""

    y: Any
    weights: Any = None
    offset: Any = None
    #: A few rows with the same weight, means and covariances, once they are known.
    summary: Data | None = None

    def __post_init__(self) -> None:
        if self.X.ndim != 2 or 0 in self.X.shape:
            raise ModelError(f"X has shape {self.X.shape}, but needs at least one row and column.")
        for name, array in self.arrays.items():
            if array.shape[:1] != (self.count,) or array.ndim > 2 - (name == "weights"):
                raise ModelError(f"X has {self.count} rows, but {name} has shape {array.shape}.")

    @property
    def arrays(self) -> dict[str, RowBlocks]:
        return {name: array for name in _FIELDS if (array := getattr(self, name)) is not None}

    @cached_property
    def sweeper(self) -> Sweeper:
        return Sweeper(list(self.arrays.values()), roles=list(self.arrays))

    def reduce(
        self,
        task: Callable[[Data], Summary],
        combine: Callable[[Summary, Summary], Summary] = operator.add,
    ) -> Summary:
        """The task sees only rows that have weight."""
        run = partial(_on_block, task, list(self.arrays), self.classes)
        if (found := self.sweeper.reduce(run, partial(either_or_both, combine))) is None:
            raise ModelError("Give one weight for each row; weights cannot all be zero.")
        return found

    def changed(self, change: BlockTask, **shapes: tuple[int, ...]) -> Self:
        """With the arrays that `change` makes of each block, whose rows have these `shapes`."""
        old = {name: array.shape[1:] for name, array in self.arrays.items()}
        new = old | shapes
        run = partial(_changed, change, list(old), list(new))
        arrays: Any = self.sweeper.mapped(run, list(new.values()))
        return replace(self, summary=None, **dict(zip(new, arrays, strict=True)))

    def summarised(self) -> Self:
        if self.summary is not None:
            return self
        return replace(self, summary=self.reduce(condensed, merged))

    @cached_property
    def _moments(self) -> tuple[Moments, Moments]:
        """Of the columns, and of the response."""
        if self.summary is not None and self.offset is None:
            return _moments(self.summary)
        return self.reduce(_moments, _pairwise_sums)

    @cached_property
    def total_weight(self) -> float:
        return float(self.count) if self.weights is None else self._moments[1].weight

    @cached_property
    def class_count(self) -> int:
        return self.classes or self.reduce(operator.attrgetter("class_count"), max)

    @property
    def class_totals(self) -> Array:
        return replace(self, classes=self.class_count).reduce(operator.attrgetter("class_totals"))

    @property
    def response(self) -> Moments:
        return self._moments[1]

    @cached_property
    def least_response(self) -> float:
        return Sweeper([self.y], roles=["y"]).reduce(_least, min)

    def scales(self, centred: bool) -> Array:
        return self._moments[0].scales(centred)

    def singular_values(self, centred: bool) -> Array:
        single = self.output(0) if self.y.ndim == 2 else self
        summary = single.summarised().summary
        assert summary is not None
        values = summary.singular_values(centred)[: min(self.X.shape)]
        return np.pad(values, (0, min(self.X.shape) - len(values)))

    def standardised(self, scales: Array) -> Self:
        return self.changed(partial(_scaled, scales))

    def weighted_by_class(self, factors: Array) -> Self:
        if self.y.is_stored and (self.weights is None or self.weights.is_stored):
            weights = factors[self.y.array.astype(int)]
            weights *= 1.0 if self.weights is None else self.weights.array
            return replace(self, weights=RowBlocks.from_array(weights), summary=None)
        return self.changed(partial(_weighted_by_class, factors), weights=())

    def output(self, column: int) -> Self:
        return self._single(partial(_output, column))

    def against_rest(self, label: int) -> Self:
        return replace(self._single(partial(_against_rest, label)), classes=2)

    def with_indicators(self) -> Self:
        """With a column of the response for each class."""
        return self.changed(partial(_indicators, self.class_count), y=(self.class_count,))

    def _single(self, change: BlockTask) -> Self:
        return self.changed(change, y=(), **({} if self.offset is None else {"offset": ()}))

    def paged(self) -> Data | None:
        """The same rows as ordinary arrays, if they are all in memory or in mapped files."""
        if not all(each.is_stored for each in self.arrays.values()):
            return None
        return Data(
            **{name: each.array for name, each in self.arrays.items()}, classes=self.classes
        )


def either_or_both(combine: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    """Combine two results, of which either may be None."""
    if first is None or second is None:
        return second if first is None else first
    return combine(first, second)


def weighty_rows(arrays: dict[str, Any], classes: int | None, chosen: Any = True) -> Data | None:
    """Those of a block's `chosen` rows that have weight, if any do."""
    if (weights := arrays.get("weights")) is not None:
        chosen = chosen & (weights != 0)
    if not np.any(chosen):
        return None
    data = Data(**arrays, classes=classes)
    return data if np.all(chosen) else data.take(np.flatnonzero(chosen))


def reweighted(arrays: dict[str, Any], factors: Array) -> dict[str, Any]:
    return {"weights": factors * arrays.get("weights", 1.0)}


def _on_block(
    task: Callable[[Data], Any], names: list[str], classes: int | None, _: int, *arrays: Any
) -> Any:
    data = weighty_rows(dict(zip(names, arrays, strict=True)), classes)
    return None if data is None else task(data)


def _changed(
    change: BlockTask, old: list[str], new: list[str], first: int, *arrays: Any
) -> tuple[Any, ...]:
    named = dict(zip(old, arrays, strict=True))
    named |= change(first, named)
    return tuple(named[name] for name in new)


def _moments(data: Data) -> tuple[Moments, Moments]:
    return Moments.of(data.matrix, data.shares, data.total_weight), data.response


def _least(_: int, y: Array) -> float:
    return float(y.min())


def _pairwise_sums(first: Any, second: Any) -> Any:
    return tuple(map(operator.add, first, second))


def _scaled(scales: Array, _: int, arrays: dict[str, Any]) -> dict[str, Any]:
    return {"X": Data(arrays["X"], arrays["y"]).standardised(scales).X}


def _weighted_by_class(factors: Array, _: int, arrays: dict[str, Any]) -> dict[str, Any]:
    return reweighted(arrays, factors[arrays["y"].astype(int)])


def _output(column: int, _: int, arrays: dict[str, Any]) -> dict[str, Any]:
    wide = (name for name in ("y", "offset") if name in arrays and arrays[name].ndim == 2)
    return {name: arrays[name][:, column] for name in wide}


def _indicators(classes: int, _: int, arrays: dict[str, Any]) -> dict[str, Any]:
    return {"y": arrays["y"][:, None] == np.arange(classes)}


def _against_rest(label: int, first: int, arrays: dict[str, Any]) -> dict[str, Any]:
    return _output(label, first, arrays) | {"y": arrays["y"] == label}
