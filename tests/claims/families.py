"""Every family of models. A family draws a model from a generator, solves it and judges it."""

from . import convex
from .verdict import Family

#: Seeds go to these in turn.
FAMILIES: dict[str, Family] = {**convex.FAMILIES}
