"""A vector or a matrix whose rows are read a block at a time, and never held all at once."""

import operator
import sys
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np

from talweg.arrays import Array, Shape
from talweg.errors import ModelError, UnsupportedModelError
from talweg.linear.maps import LinearMap
from talweg.linear.pages import mapped_bytes
from talweg.linear.recipes import Remote, Step, cut, joined

#: A memory map of fewer bytes is treated as any other array.
LARGE_FILE = 2**27


@dataclass(frozen=True, eq=False, repr=False)
class RowBlocks(LinearMap):
    """Block i has `lengths[i]` rows, and is the value of `recipes[i]`."""

    shape: Any
    lengths: Sequence[int]
    recipes: Sequence[Any]
    #: The Dask graphs that hold the recipes' keys.
    graphs: tuple[Mapping[Any, Any], ...] = ()
    #: Where to read: on a `distributed` client, here (False), or on any active client (None).
    client: Any = None
    #: For messages, what each block is called.
    names: Sequence[str] | None = None
    #: The Dask array or memory map that this stands for, if any.
    array: Any = None

    @staticmethod
    def from_readers(
        readers: Sequence[Any],
        lengths: Sequence[int],
        shapes: Sequence[Shape],
        names: Sequence[str] | None = None,
    ) -> tuple["RowBlocks", ...]:
        """One for each of the arrays that a reader returns; their rows have the given `shapes`.

        A reader is a function of no arguments, or a Dask `Delayed`.
        """
        readers, lengths = list(readers), list(lengths)
        if len(readers) != len(lengths) or not all(
            isinstance(length, int | np.integer) and length >= 0 for length in lengths
        ):
            raise ModelError(
                f"`lengths` has to hold one whole number of rows for each of the {len(readers)} "
                "readers."
            )
        if not all(isinstance(shape, tuple | list) and len(shape) < 2 for shape in shapes):
            raise ModelError(
                f"`shapes` is {shapes}, but has to hold, for each array that a reader returns, "
                "(columns,) for a matrix or () for a vector."
            )
        if not all(map(callable, readers)):
            raise ModelError("Each reader has to be a function that returns a tuple of arrays.")
        graphs = tuple(each.__dask_graph__() for each in readers if is_dask(each))
        reads = [Remote(each.key) if is_dask(each) else Step(each) for each in readers]
        return fields(reads, lengths, shapes, graphs=graphs, names=names)

    @staticmethod
    def from_dask(array: Any) -> "RowBlocks":
        """Unknown chunk sizes are found at once, which takes a pass over the array."""
        if np.isnan(array.shape).any():
            array = array[...].copy().compute_chunk_sizes()
        keys = [row if array.ndim == 2 else [row] for row in array.__dask_keys__()]
        recipes = [Step(joined, 1, *map(Remote, row)) for row in keys]
        shape, lengths = (tuple(map(int, each)) for each in (array.shape, array.chunks[0]))
        return RowBlocks(shape, lengths, recipes, (array.__dask_graph__(),), array=array)

    @staticmethod
    def from_array(array: Any) -> "RowBlocks":
        """Of an array in memory or in a mapped file, as one block that can be cut anywhere."""
        return RowBlocks(array.shape, [array.shape[0]], [array], client=False, array=array)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_stored(self) -> bool:
        return self.array is not None and not self.graphs

    @cached_property
    def edges(self) -> list[int]:
        return [0, *accumulate(map(int, self.lengths))]

    def between(self, first: int, last: int, tasks: dict[Any, Any]) -> Any:
        """The recipe for a range of rows. Any Dask tasks that it needs are added to `tasks`."""
        if self.is_stored:
            return self.array[first:last]
        edges, parts = self.edges, []
        for i in range(bisect_right(edges, first) - 1, bisect_left(edges, last)):
            recipe, length = self.recipes[i], self.lengths[i]
            ends = max(first - edges[i], 0), min(last - edges[i], length)
            if ends[0] == ends[1]:
                continue
            if ends == (0, length):
                parts.append(recipe)
            elif self.array is None:
                parts.append(Step(cut, *ends, recipe))
            else:  # Cut where the chunk lies, so that only the rows wanted travel.
                keys = [f"talweg-cut-{uuid.uuid4().hex}" for _ in recipe.args[1:]]
                for key, chunk in zip(keys, recipe.args[1:], strict=True):
                    tasks[key] = (partial(cut, *ends), chunk.key)
                parts.append(Step(joined, 1, *map(Remote, keys)))
        return parts[0] if len(parts) == 1 else Step(joined, 0, *parts)

    def apply(self, x: Array) -> Array:
        from talweg.linear.sweeps import Sweeper  # It works on these.

        return Sweeper([self], allows_nan=True).collect(partial(_product, x))

    def adjoint(self, y: Array) -> Array:
        from talweg.linear.sweeps import Sweeper

        return Sweeper([self, y], allows_nan=True).reduce(_transposed_product)

    def matrix(self) -> Any:
        raise UnsupportedModelError(
            f"{self} is held in blocks, which are never collected unasked. Used in this way it "
            "has to be in memory: call .compute() on a Dask array that fits."
        )

    def __repr__(self) -> str:
        return f"blocks({'x'.join(map(str, self.shape))})"

    def __getstate__(self) -> dict[str, Any]:
        # A connection cannot be pickled.
        return vars(self) | {"client": False if self.client is False else None}


def fields(
    reads: Sequence[Any], lengths: Sequence[int], shapes: Sequence[Shape], **where: Any
) -> tuple[RowBlocks, ...]:
    """From recipes for tuples of arrays, one `RowBlocks` for each place in the tuples."""
    count = int(sum(lengths))
    return tuple(
        RowBlocks(
            (count, *map(operator.index, shape)),
            lengths,
            [Step(_field, place, len(shapes), read) for read in reads],
            **where,
        )
        for place, shape in enumerate(shapes)
    )


def _field(place: int, count: int, arrays: Any) -> Any:
    arrays = arrays if isinstance(arrays, tuple | list) else (arrays,)
    if len(arrays) != count:
        raise ModelError(f"The reader returned {len(arrays)} arrays, but `shapes` lists {count}.")
    return arrays[place]


def _product(x: Array, _: int, rows: Any) -> Array:
    return rows @ x


def _transposed_product(_: int, rows: Any, y: Array) -> Array:
    return rows.T @ y


def is_dask(value: Any) -> bool:
    is_collection: Callable[[Any], bool] | None
    is_collection = getattr(sys.modules.get("dask"), "is_dask_collection", None)
    return is_collection is not None and is_collection(value)


def is_large_file(value: Any) -> bool:
    return mapped_bytes(value) >= LARGE_FILE


def as_row_blocks(value: Any) -> RowBlocks | None:
    """For a Dask array, frame or series, and for a large memory map."""
    if isinstance(value, RowBlocks):
        return value
    if not is_dask(value):
        return RowBlocks.from_array(np.asarray(value)) if is_large_file(value) else None
    if hasattr(value, "to_dask_array"):
        value = value.astype(float).to_dask_array(lengths=True)
    elif hasattr(value, "dims"):  # A labelled array.
        value = value.data
    return RowBlocks.from_dask(value) if getattr(value, "ndim", 0) in (1, 2) else None
