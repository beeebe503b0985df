"""Take in the user's numbers, and refuse those that cannot mean anything."""

import math
import sys
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.linear.pages import mapped_bytes
from talweg.linear.row_blocks import RowBlocks, as_row_blocks, is_dask
from talweg.linear.threads import over_blocks

#: Smaller arrays are copied, because people reuse a buffer in a loop. Larger ones are borrowed.
COPY_BYTES = 2**20
_LARGEST = float(np.finfo(float).max)
#: Dask tries an operator on an empty copy of the series, and gives the other side no other turn.
_DASK_ADVICE = " A Dask series cannot be left of an operator: write `series.values` there."


def is_operator(value: Any) -> bool:
    return hasattr(value, "matvec") and hasattr(value, "rmatvec")


def describe(value: Any) -> str:
    """Data by its kind and shape, for messages and printed models."""
    if isinstance(value, RowBlocks):
        return repr(value)
    if not value.shape:
        return f"{float(value):.6g}"
    if isinstance(value, np.ndarray) and value.ndim == 1 and 0 < len(value) <= 4:
        return "[" + ", ".join(f"{float(entry):.6g}" for entry in value) + "]"
    kind = "sparse" if sp.issparse(value) else "operator" if is_operator(value) else "array"
    return f"{kind}({'x'.join(map(str, value.shape))})"


def take(value: Any, role: str, *, infinite: bool = False, copy: bool = False) -> tuple[Any, bool]:
    """The data as an array, sparse matrix or operator, and whether it is borrowed.

    `role` names it in messages. Borrowed data is left for `check_finite` at each solve.
    """
    if (
        type(value) in (int, float, np.float64) and abs(value) < _LARGEST
    ):  # The commonest data, in loops.
        return np.array(float(value)), False
    if type(value) is not np.ndarray:
        if value is None:
            raise ModelError(f"{role} is None. Give a number, an array or an expression.")
        if hasattr(value, "evaluate"):
            raise ModelError(f"{role}, `{value}`, has to be plain data. Give numbers.")
        if is_operator(value):
            return value, True
        if is_dask(value) and not hasattr(type(value), "ndim"):
            raise ModelError(f"{role} is not an array. Wrap it with dask.array.from_delayed.")
        if is_dask(value) and not value.ndim:
            value = value.compute()
        elif is_dask(value) or isinstance(value, RowBlocks):
            return _in_blocks(value, role, copy), True
        if np.ma.is_masked(value):
            raise ModelError(f"{role} has masked entries. Drop them, or use `.filled(value)`.")
        if not sp.issparse(value):
            value = _as_array(value, role)
        elif value.ndim == 1:
            value = value.toarray()
        elif value.format not in ("csr", "csc"):
            value, copy = value.tocsc(), True
    if value.dtype.kind not in "fiub":
        raise ModelError(f"{role} holds {value.dtype} values. Convert them to real numbers.")
    if 0 in value.shape:
        raise ModelError(
            f"{role} is empty: its shape is {value.shape}. Check the filter or file it came from."
            + _DASK_ADVICE * ("dask.dataframe" in sys.modules)
        )
    stored = value if type(value) is np.ndarray else value.data
    # A short column of a mapped file is spread over all its pages.
    if not copy and (
        stored.nbytes > COPY_BYTES or (stored.base is not None and _is_spread(stored))
    ):
        return value, True
    value = value.astype(float)
    check_finite(value, role, infinite=infinite)
    return value, False


def _is_spread(array: Array) -> bool:
    return mapped_bytes(array) > COPY_BYTES


def require_in_memory(value: Any, role: str) -> None:
    if is_dask(value) or isinstance(value, RowBlocks):
        raise ModelError(
            f"{role} has to be in memory, but is held in blocks, which are never collected "
            "unasked. If it fits in memory, call .compute() on it."
        )


def _in_blocks(value: Any, role: str, copy: bool) -> RowBlocks:
    if copy or value.ndim > 2:
        require_in_memory(value, role if copy else f"{role}, with more than two axes,")
    try:
        blocks = as_row_blocks(value)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{role} is not an array of numbers ({error}).") from None
    assert blocks is not None
    if blocks.array is not None and blocks.array.dtype.kind not in "fiub":
        raise ModelError(f"{role} holds {blocks.array.dtype} values. Convert them to real numbers.")
    if 0 in blocks.shape:
        raise ModelError(
            f"{role} is empty: its shape is {blocks.shape}. Check the filter or file it came from."
        )
    return blocks


def _as_array(value: Any, role: str) -> Array:
    try:
        array = np.asarray(value)
        # Data frames with mixed or nullable columns arrive as objects.
        return array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"{role} is not an array of numbers ({error}). Encode text, fill or drop missing "
            "values, and give every row the same length."
        ) from None


def is_finite(value: Any) -> bool:
    """A quick test, which can also fail on finite values too large to square."""
    stored = value.data if sp.issparse(value) else value
    if not isinstance(stored, np.ndarray | np.floating) or stored.dtype.kind != "f":
        return True
    return math.isfinite(_sum_of_squares(stored) if stored.ndim else stored)


def check_finite(value: Any, role: str, *, infinite: bool = False) -> None:
    """Refuse NaN, and infinities unless they are allowed, naming the first."""
    if is_finite(value):
        return
    stored = value.data if sp.issparse(value) else value
    bad = np.isnan(stored) if infinite else ~np.isfinite(stored)
    if not bad.any():
        return
    first = int(bad.argmax())
    if stored is value:
        position = np.unravel_index(first, value.shape)
    else:
        position = tuple(axis[first] for axis in value.tocoo().coords)
    what = "NaN" if np.isnan(stored.flat[first]) else "an infinite value"
    if not position:
        raise ModelError(f"{role} is {what}. Give a finite number.")
    raise ModelError(
        f"{role}, {describe(value)}, holds {what} at index {[int(i) for i in position]} "
        f"({bad.sum()} such in all). Drop or fill those entries first."
    )


def _sum_of_squares(array: Any) -> float:
    """The cheapest pass that any NaN or infinity survives."""
    if array.nbytes <= COPY_BYTES:
        flat = array.ravel("K")
        # On longer vectors BLAS wakes its threads, which costs far more than the sum.
        return float(np.vdot(flat, flat) if len(flat) <= 8192 else np.einsum("i,i", flat, flat))
    rows = array.T if array.flags.f_contiguous else array

    def squares(block: slice) -> Array:
        flat = rows[block].ravel()
        return np.vdot(flat, flat) * np.ones(1)

    block = None if rows.flags.c_contiguous else max(1, 2**16 * len(rows) // rows.size)
    return float(over_blocks(squares, len(rows), rows.size, block)[0])


def dense(value: Any) -> Array:
    """Data as an array of doubles."""
    if not isinstance(value, np.ndarray):
        if isinstance(value, RowBlocks):
            value.matrix()  # It refuses.
        if is_operator(value):
            raise ModelError("A LinearOperator can only multiply: write tw.matmul(operator, x).")
        if sp.issparse(value):
            value = value.toarray()
    return np.asarray(value, float)
