"""From a level's input vector to the values of its ports, and back."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from talweg.arrays import Array, spread
from talweg.derivatives.graph import Port
from talweg.linear.blocks import Blocks, Piece, term_sizes
from talweg.linear.maps import Selection


class Ports:
    """`gather` lays the ports end to end, single numbers first; a design is applied afterwards."""

    def __init__(self, ports: Iterable[Port], starts: Mapping[Hashable, int], width: int) -> None:
        self.listed = sorted(set(ports), key=lambda p: (p.size > 1, p.linear is not None, p.serial))
        self.number = {port: i for i, port in enumerate(self.listed)}
        #: For the ports that are one coordinate each, which.
        self.coordinates = [starts[p.source] + p.index for p in self.listed if p.linear is None]
        length = len(self.coordinates)
        pieces: list[Piece] = []
        if length:
            pieces.append((0, 0, Selection(width, np.array(self.coordinates))))
        #: Where each port lies in the gathered vector.
        self.spans = [slice(i, i + 1) for i in range(length)]
        for port in self.listed[length:]:
            assert port.linear is not None
            pieces.append((length, starts[port.source], port.linear))
            self.spans.append(slice(length, length + port.linear.shape[0]))
            length += port.linear.shape[0]
        self.gather = Blocks(pieces, (length, width))
        self.singles = sum(port.size == 1 for port in self.listed)
        spans = list(zip(self.spans, self.listed, strict=True))
        self._wide = [(span, port.design) for span, port in spans[self.singles :]]

    def read(self, x: Array) -> list[Any]:
        gathered = self.gather.apply(x)
        values: list[Any] = list(gathered[: self.singles]) if self.singles else []
        for span, design in self._wide:
            values.append(gathered[span] if design is None else design.apply(gathered[span]))
        return values

    def read_rows(self, points: Array) -> list[Array]:
        gathered = self.gather.apply_to_rows(points)
        return [
            gathered[:, span] if port.design is None else port.design.apply(gathered[:, span])
            for span, port in zip(self.spans, self.listed, strict=True)
        ]

    def term_sizes(self, sizes: Array) -> list[Any]:
        gathered = self.gather.term_sizes(sizes)
        values: list[Any] = list(gathered[: self.singles])
        for span, design in self._wide:
            values.append(gathered[span] if design is None else term_sizes(design, gathered[span]))
        return values

    def adjoint(self, values: list[Any]) -> Array:
        gathered = np.empty(self.gather.shape[0])
        if self.singles:
            gathered[: self.singles] = values[: self.singles]
        for (span, design), value in zip(self._wide, values[self.singles :], strict=True):
            if design is not None:
                value = design.adjoint(spread(value, design.shape[0]))
            gathered[span] = value
        return self.gather.adjoint(gathered)

    def breadth(self, number: int) -> float:
        """About how many coordinates each gathered entry of a port depends on."""
        linear = self.listed[number].linear
        return 1.0 if linear is None else linear.stored_size() / linear.shape[0]
