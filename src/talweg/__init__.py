"""Write an optimisation model in NumPy syntax; get a certified answer, fast."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from talweg import loading

__version__ = "0.1.0"

if TYPE_CHECKING:
    from talweg.public import *  # noqa: F403
else:
    # The library loads when a name is first used, so that the command loads only what it needs.

    def __getattr__(name):
        if name.isidentifier() and not name.startswith("_") and find_spec(f"talweg.{name}"):
            return import_module(f"talweg.{name}")
        is_hidden = name.startswith("_") and name != "__all__"
        if is_hidden or name not in ("__all__", *loading.load("public").__all__):
            raise AttributeError(f"module 'talweg' has no attribute {name!r}")
        return globals().setdefault(name, getattr(loading.load("public"), name))

    def __dir__():
        return sorted({*__getattr__("__all__"), *globals()})
