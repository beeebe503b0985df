"""Pickle and copy graphs that are too deep for recursion.

A node has everything under it pickled first, from the leaves up. Each of those then finds its
arguments in the pickler's memo, and what was shared stays shared.
"""

import threading
import weakref
from typing import Any, TypeVar

from talweg.expressions.expression import Expression, in_order

E = TypeVar("E", bound=Expression)

_thread = threading.local()


class _Listed:
    """The nodes handed to one pickler. Only its memo holds this, so the two end together."""

    def __init__(self) -> None:
        self.ids: set[int] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


def reduced(node: Expression) -> tuple[Any, ...]:
    listed = _thread.listed() if hasattr(_thread, "listed") else None
    if not node.args or (listed is not None and id(node) in listed.ids):
        return _blank, (type(node),), node.__getstate__()
    if listed is None:
        listed = _Listed()
        _thread.listed = weakref.ref(listed)
    ids = listed.ids
    below = in_order([node], stop=lambda each: id(each) in ids)
    ids.update(map(id, below))
    return _blank, (type(node), listed, below[:-1]), node.__getstate__()


def _blank(kind: type[E], *_: Any) -> E:
    return object.__new__(kind)


def shallow(node: E) -> E:
    twin = _blank(type(node))
    attributes, slots = node.__getstate__()  # type: ignore[misc]
    for name, value in ((attributes or {}) | slots).items():  # type: ignore[has-type]
        setattr(twin, name, value)
    return twin
