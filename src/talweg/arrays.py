"""The array type and the rounding unit that every layer shares."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
#: One number for every entry, or one for each.
PerEntry: TypeAlias = Array | float
Shape: TypeAlias = tuple[int, ...]

EPSILON = float(np.finfo(np.float64).eps)


def compact(values: Array) -> PerEntry:
    """The common value of a vector whose entries are all equal, or else the vector."""
    first = values[0]
    return float(first) if first == values[-1] and not np.count_nonzero(values != first) else values


def pick(values: PerEntry, index: Any) -> PerEntry:
    """The chosen entries; a single number stands for them all."""
    return values if isinstance(values, float) else values[index]


def spread(values: PerEntry, size: int) -> Array:
    """One value for each of `size` entries."""
    return np.full(size, values) if isinstance(values, float) else values


def as_dense(matrix: Any) -> Array:
    """An array, from an array or a matrix that has `toarray`."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
