"""numba's disk cache, for processes that share it and disks that fail."""

from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class CheckedCache(FunctionCache):  # type: ignore[misc]
    """Whatever cannot be read is compiled again, and whatever cannot be written is not kept."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # numba's own method first imports its whole compiler, which takes longer than the rest
            # of a small fit's process. Machine code needs only the runtime that allocates arrays.
            rtsys.initialize(context)
            compiled = self._load_overload(signature, context)
        except Exception:  # A damaged pickle can raise nearly anything.
            with suppress(OSError):
                self.flush()
            return None
        # Two processes that compile a kernel for different types can pick the same file name.
        asked = tuple(getattr(signature, "args", signature))
        return compiled if compiled is not None and compiled.signature.args == asked else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)
