"""Factorisations that Ctrl-C and the time limit can cut short. Small ones are called directly."""

import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy.linalg import blas, lapack

from talweg.arrays import Array
from talweg.interrupts import Watch, detached, in_thread
from talweg.linear.threads import over_blocks

T = TypeVar("T")

#: A dense decomposition of a square with this side takes a noticeable part of a second.
_LONG_SIDE = 700
#: So may triangular factors with this side, dense or filled in.
LONG_FACTORS = 2000
_PANEL = 256


def decomposed(function: Callable[..., T], matrix: Any, *args: Any, **options: Any) -> T:
    """function(matrix, ...), from numpy.linalg. Most of SciPy's would hold Python's lock."""
    if matrix.size * min(matrix.shape[-2:]) < _LONG_SIDE**3:
        return function(matrix, *args, **options)
    return detached(function, matrix, *args, **options)


def dpotrf(
    matrix: Array, lower: bool = False, clean: bool = True, overwrite_a: bool = False
) -> tuple[Array, int]:
    """As LAPACK's: the Cholesky factor, and the position of a pivot that is not positive, or 0."""
    side = len(matrix)
    if side <= LONG_FACTORS:
        return lapack.dpotrf(matrix, lower, clean, overwrite_a)
    factor = np.array(matrix, float, order="F", copy=None if overwrite_a else True)
    watch = Watch()
    for first in range(0, side, _PANEL):
        watch()
        if failed := _factor_panel(factor if lower else factor.T, first, clean):
            return factor, first + failed
    return factor, 0


def _factor_panel(factor: Array, first: int, clean: bool) -> int:
    """Work out the next columns of a lower factor, in place."""
    width = min(_PANEL, len(factor) - first)
    own = slice(first, first + width)
    done, below = factor[own, :first], factor[own.stop :]
    corner, failed = lapack.dpotrf(factor[own, own] - done @ done.T, True, True)
    if failed:
        return int(failed)

    def substitute(rows: slice) -> None:
        rest = below[rows, own] - below[rows, :first] @ done.T
        below[rows, own] = blas.dtrsm(1.0, corner, rest.T, lower=True, overwrite_b=True).T

    if len(below):
        over_blocks(substitute, len(below), len(below) * own.stop * width / 16, 8 * _PANEL)
    if clean:
        factor[:first, own], factor[own, own] = 0.0, corner
    else:
        np.copyto(factor[own, own], corner, where=np.tri(width, dtype=bool))
    return 0


def splu(matrix: Any, *args: Any, **options: Any) -> Any:
    """As SciPy's."""
    from scipy.sparse import linalg

    if matrix.shape[0] <= LONG_FACTORS:
        return linalg.splu(matrix, *args, **options)
    return _KeptFactors(lambda: linalg.splu(matrix, *args, **options))


class _KeptFactors:
    """SciPy frees SuperLU's memory only in the thread that took it, so that thread stays."""

    def __init__(self, factorise: Callable[[], Any]) -> None:
        kept: list[Any] = []
        self._kept, released = kept, threading.Lock()
        released.acquire()
        weakref.finalize(self, released.release).atexit = False

        def free() -> None:
            with released:
                kept.clear()

        in_thread(lambda: kept.append(factorise()), free)

    def solve(self, *args: Any) -> Array:
        return self._kept[0].solve(*args)

    def __getattr__(self, name: str) -> Any:
        # An array from the factors would keep them alive beyond their thread.
        part = getattr(self._kept[0], name)
        return part.copy() if isinstance(part, np.ndarray) else part
