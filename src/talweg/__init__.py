"""Write an optimisation model in NumPy syntax; get a certified answer, fast."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from talweg.public import *  # noqa: F403
else:
    # The library loads when a name is first used, so that the command loads only what it needs.

    def __getattr__(name):
        if name.isidentifier() and not name.startswith("_") and find_spec(f"talweg.{name}"):
            return import_module(f"talweg.{name}")
        if name == "__all__" or not name.startswith("_"):
            public = import_module("talweg.public")
            globals().update({key: getattr(public, key) for key in ["__all__", *public.__all__]})
        if name not in globals():
            raise AttributeError(f"module 'talweg' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return sorted({*__getattr__("__all__"), *globals()})
