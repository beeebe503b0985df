"""What is differentiated: entrywise formulas, joined by linear maps.

A node has `size` entries, and a node of one entry broadcasts. Where a formula needs a linear map of
other formulas, that is an `Intermediate`: it is computed a level earlier, and read like a variable.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from talweg.arrays import Array, PerEntry
from talweg.functions.base import Elementwise, Entrywise
from talweg.functions.products import MatrixProduct
from talweg.functions.spectral import OfMatrix
from talweg.linear.maps import LinearMap
from talweg.linear.matrices import Dense

_serials = itertools.count()


class Node:
    """`serial` orders a node after its `inputs`; `ports` are the leaves under it."""

    __slots__ = ("inputs", "level", "ports", "serial", "size")

    def __init__(self, inputs: "tuple[Node, ...]", size: int = 1) -> None:
        self.inputs, self.serial, self.size, self.level = inputs, next(_serials), size, 0
        self.ports: frozenset[Port] = frozenset().union(*[each.ports for each in inputs])
        for each in inputs:
            self.size, self.level = max(self.size, each.size), max(self.level, each.level)


class Port(Node):
    """linear @ source, or design @ linear @ source. With no map, the source's entry `index`."""

    __slots__ = ("design", "index", "linear", "source")

    def __init__(
        self,
        source: Hashable,
        linear: LinearMap | None,
        design: Dense | None = None,
        index: int = 0,
    ) -> None:
        super().__init__((), 1 if linear is None else (design or linear).shape[0])
        self.source, self.linear, self.design, self.index = source, linear, design, index
        self.ports, self.level = frozenset([self]), level_of(source)


class Combined(Node):
    """offset + the sum of scales * inputs."""

    __slots__ = ("offset", "scales")

    def __init__(self, terms: list[tuple[PerEntry, Node]], offset: PerEntry) -> None:
        self.scales, self.offset = [scale for scale, _ in terms], offset
        size = max(1 if isinstance(each, float) else len(each) for each in [offset, *self.scales])
        super().__init__(tuple(node for _, node in terms), size)


class Applied(Node):
    __slots__ = ("function",)

    def __init__(self, function: Elementwise | Entrywise, *inputs: Node) -> None:
        super().__init__(inputs)
        self.function = function


@dataclass(eq=False)
class Rows:
    """offset + linear maps of sources + linear maps of nodes, which are its `exits`."""

    size: int
    offset: PerEntry = 0.0
    linear: list[tuple[LinearMap, Hashable]] = field(default_factory=list)
    exits: list[tuple[LinearMap, Node]] = field(default_factory=list)

    @property
    def level(self) -> int:
        levels = [level_of(source) for _, source in self.linear]
        return max([*levels, *(node.level for _, node in self.exits)], default=0)


class Intermediate:
    """A vector that is read like a variable."""

    def __init__(self, size: int, level: int) -> None:
        self.size, self.level = size, level


class Stored(Intermediate):
    def __init__(self, rows: Rows) -> None:
        super().__init__(rows.size, rows.level + 1)
        self.rows = rows


class Held(Intermediate):
    """A function of `source`, along its last axis, whose derivative is taken as zero.

    It shifts the exponents of a log-sum-exp, or marks the entries that set a maximum.
    """

    def __init__(
        self, function: Callable[[Array], Array], source: Stored, size: int, kink: str = ""
    ) -> None:
        super().__init__(size, source.level + 1)
        #: `kink` names the function that has one wherever this value jumps.
        self.function, self.source, self.kink = function, source, kink


class Spectral(Intermediate):
    def __init__(self, function: OfMatrix, source: Stored) -> None:
        super().__init__(1, source.level + 1)
        self.function, self.source = function, source


class Multiplied(Intermediate):
    def __init__(self, function: MatrixProduct, left: Stored, right: Stored) -> None:
        super().__init__(function.size, max(left.level, right.level) + 1)
        self.function, self.left, self.right = function, left, right


class Quadratic(Intermediate):
    """source @ matrix @ source, for a dense symmetric matrix."""

    def __init__(self, matrix: Array, source: Stored) -> None:
        super().__init__(1, source.level + 1)
        self.matrix, self.source = matrix, source


def level_of(source: Hashable) -> int:
    return source.level if isinstance(source, Intermediate) else 0


def in_order(roots: Iterable[Node]) -> list[Node]:
    """Every node under `roots`, once, after its inputs."""
    found = set(roots)
    pending = list(found)
    while pending:
        for each in pending.pop().inputs:
            if each not in found:
                found.add(each)
                pending.append(each)
    return sorted(found, key=lambda node: node.serial)
