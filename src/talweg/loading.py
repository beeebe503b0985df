"""Import the parts of talweg that a model needs, when it first needs them."""

import os
import threading
from importlib import import_module
from typing import Any

#: Held around an import inside a function. Threads that enter a package by different modules can
#: wait for each other's import locks, and Python then hands one a module that is half made.
importing = threading.RLock()
if hasattr(os, "register_at_fork"):  # Nor may a child inherit one.
    os.register_at_fork(
        before=importing.acquire,
        after_in_parent=importing.release,
        after_in_child=importing.release,
    )


def load(module: str) -> Any:
    """A module, by its name within talweg."""
    with importing:
        return import_module(f"talweg.{module}")
