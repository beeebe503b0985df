"""How to come by one block of rows, written down so that it can be done in any process."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp


class Step:
    """function(*args). An argument is another `Step`, a `Remote`, or a plain value."""

    __slots__ = ("args", "function")

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.function, self.args = function, args


class Remote:
    """The value of a key in a Dask graph, which Dask's scheduler has to supply."""

    __slots__ = ("key",)

    def __init__(self, key: Any) -> None:
        self.key = key


def leaves(recipe: Any) -> Iterator[Any]:
    if isinstance(recipe, Step):
        for arg in recipe.args:
            yield from leaves(arg)
    else:
        yield recipe


def follow(recipe: Any, supplied: Mapping[Any, Any], done: dict[int, Any] | None = None) -> Any:
    """The recipe's value. A step that it holds several times, such as a read, is taken once."""
    if isinstance(recipe, Remote):
        return supplied[recipe.key]
    if not isinstance(recipe, Step):
        return recipe
    done = {} if done is None else done
    if id(recipe) not in done:
        done[id(recipe)] = recipe.function(*(follow(arg, supplied, done) for arg in recipe.args))
    return done[id(recipe)]


def as_block(value: Any) -> Any:
    """An array, or a sparse matrix whose rows can be cut. Masked entries become NaN."""
    if hasattr(value, "tocsr"):
        return sp.csr_array(value.tocsr()) if value.ndim == 2 else np.asarray(value.todense())
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.filled(value.astype(float), np.nan)
    return np.asarray(value)


def cut(first: int, last: int, block: Any) -> Any:
    return as_block(block)[first:last]


def joined(axis: int, *parts: Any) -> Any:
    """Blocks one under another, or with axis one side by side."""
    blocks = list(map(as_block, parts))
    if len(blocks) == 1:
        return blocks[0]
    if any(map(sp.issparse, blocks)):
        return (sp.hstack if axis else sp.vstack)(list(map(sp.csr_array, blocks)), format="csr")
    return np.concatenate(blocks, axis)


def together(*values: Any) -> tuple[Any, ...]:
    return values
