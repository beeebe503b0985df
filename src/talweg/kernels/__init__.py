"""Compiled loops. Import a kernel's module where it is first used: numba is slow to load.

Kernels take arrays and scalars only, which is what numba's disk cache can store, and live in the
file of their callees, because the cache does not notice changes in other files. Inner loops count
in unsigned integers: the test for a negative index would stop them from vectorising.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, but infinities keep their meaning: bounds are often infinite.
_REORDER = {"reassoc", "contract"}


def _compile(function: F, **options: Any) -> F:
    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Neither the installation nor the user's cache folder is writable.
        return cast(F, numba.njit(**options)(function))


def kernel(function: F) -> F:
    """Compile a function that Python calls."""
    return _compile(function, fastmath=_REORDER)


def exact_kernel(function: F) -> F:
    """Compile a function whose every rounding must happen as written."""
    return _compile(function)


def helper(function: F) -> F:
    """Compile a function that only kernels call, and that allocates nothing.

    Counting references to its arrays would cost as much as the work on a short column.
    """
    options = {"fastmath": _REORDER, "error_model": "numpy", "forceinline": True, "_nrt": False}
    return cast(F, register_jitable(**options)(function))
