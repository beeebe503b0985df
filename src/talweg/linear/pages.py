"""Memory-mapped arrays. A page that has been read counts as a process's memory until released."""

import mmap
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

#: Reading one byte may map this much around it.
_LARGEST_PAGE = 2**21


def _mapped_file(array: Any) -> "np.memmap[Any, Any] | None":
    """The memory map of which the array is a view, if there is one."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


def mapped_bytes(array: Any) -> int:
    """How much of a file the array's entries are spread over; zero if it is not mapped."""
    if _mapped_file(array) is None:
        return 0
    first, last = byte_bounds(array)
    return last - first


def release(array: Any) -> None:
    """Hand a mapped array's pages back to the system's cache. Its entries stay as they are."""
    file = _mapped_file(array)
    # Changes to a copy-on-write map exist nowhere else, and would be lost.
    if file is None or file.mode == "c" or not hasattr(mmap, "MADV_DONTNEED"):
        return
    pages: Any = file.base
    origin = byte_bounds(np.frombuffer(pages, np.uint8))[0]
    first, last = (address - origin for address in byte_bounds(array))
    first = max(first - _LARGEST_PAGE, 0) // mmap.PAGESIZE * mmap.PAGESIZE
    pages.madvise(mmap.MADV_DONTNEED, first, min(last + _LARGEST_PAGE, len(pages)) - first)
