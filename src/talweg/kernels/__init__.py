"""Compiled loops. Import a kernel's module where it is first used: numba is slow to load.

Kernels take arrays and scalars only, which is what numba's disk cache can store, and live in the
file of their callees, because the cache does not notice changes in other files. Inner loops count
in unsigned integers: the test for a negative index would stop them from vectorising.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from talweg.kernels.cache import CheckedCache

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, but infinities keep their meaning: bounds are often infinite.
_REORDER = {"reassoc", "contract"}


def _compile(function: F, **options: Any) -> F:
    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    compiled = numba.njit(**options)(function)
    with suppress(RuntimeError):  # Neither the installation nor the user's cache is writable.
        compiled._cache = CheckedCache(function)  # As `cache=True` would, with numba's own class.
    return cast(F, compiled)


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
