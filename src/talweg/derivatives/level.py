"""Rows that are linear in an input vector and in entrywise formulas of it.

Most models are one such level.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from talweg.arrays import Array, spread
from talweg.derivatives.assembly import Assembly, Band, Side
from talweg.derivatives.formulas import Formulas, has_corner
from talweg.derivatives.graph import Node, Rows
from talweg.derivatives.part import Part, PartAt, cost_of
from talweg.derivatives.pattern import is_dense
from talweg.derivatives.ports import Ports
from talweg.derivatives.tape import BLOCK, inner
from talweg.linear.blocks import Blocks, Piece
from talweg.linear.maps import Entries, Selection

#: On this many rows, a gradient takes a millisecond or more.
_DEAR = 50_000


class Level(Part):
    """`starts` says where each source begins in the input vector."""

    def __init__(self, parts: Sequence[Rows], starts: Mapping[Hashable, int], width: int) -> None:
        by_size: dict[int, dict[Node, None]] = defaultdict(dict)
        for part in parts:
            for _, node in part.exits:
                by_size[node.size][node] = None
        self.formulas = [Formulas(list(exits)) for exits in by_size.values()]
        self.ports = Ports((p for each in self.formulas for p in each.ports), starts, width)
        self.reads = [[self.ports.number[port] for port in each.ports] for each in self.formulas]
        #: Where each exit lies when they are laid end to end: a position, or a slice.
        self.places: dict[Node, Any] = {}
        first: dict[Node, int] = {}
        length = 0
        for node in (node for each in self.formulas for node in each.exits):
            first[node] = length
            self.places[node] = length if node.size == 1 else slice(length, length + node.size)
            length += node.size
        linear: list[Piece] = []
        exits: list[Piece] = []
        self._uses: dict[Node, list[Piece]] = defaultdict(list)
        count = 0
        for part in parts:
            linear += [(count, starts[source], each) for each, source in part.linear]
            for each, node in part.exits:
                exits.append((count, first[node], each))
                self._uses[node].append(exits[-1])
            count += part.size
        self.shape = count, width
        self.linear = Blocks(linear, self.shape) if linear else None
        self.exits = Blocks(exits, (count, length))
        self.offset = None
        if any(not isinstance(part.offset, float) or part.offset for part in parts):
            self.offset = np.concatenate([spread(part.offset, part.size) for part in parts])
        self.is_long = any(each.is_long for each in self.formulas)
        self._longest = max(by_size, default=1)
        self.is_dear = self._longest >= _DEAR
        self.has_corners = any(has_corner(node) for each in self.formulas for node in each.applied)

    def at(self, x: Array) -> "LevelAt":
        return LevelAt(self, x)

    def values(self, points: Array) -> Array:
        if self.is_long:
            return super().values(points)
        if len(points) > (most := 2 * BLOCK // self._longest):
            chunks = (points[i : i + most] for i in range(0, len(points), most))
            return np.concatenate([self.values(chunk) for chunk in chunks])
        ports = self.ports.read_rows(points)
        exits = np.empty((len(points), self.exits.shape[1]))
        for each, reads in zip(self.formulas, self.reads, strict=True):
            outputs = each.values.run([{}], [ports[i] for i in reads])
            for node, output in zip(each.exits, outputs, strict=True):
                exits[:, self._span(node)] = output
        total = self.exits.apply_to_rows(exits)
        if self.linear is not None:
            total += self.linear.apply_to_rows(points)
        return total if self.offset is None else total + self.offset

    def joined(self, outputs: list[Any]) -> Array:
        """A value for each exit, laid end to end."""
        if len(outputs) == 1 and np.ndim(outputs[0]):
            return outputs[0]
        joined = np.empty(self.exits.shape[1])
        for place, output in zip(self.places.values(), outputs, strict=True):
            joined[place] = output
        return joined

    def _span(self, node: Node) -> slice:
        place = self.places[node]
        return place if node.size > 1 else slice(place, place + 1)

    @cached_property
    def first_pairs(self) -> list[tuple[Node, Any, int, bool]]:
        """For each first derivative: the exit, its place, the port, and if it is broadcast."""
        return [
            (
                node := each.exits[i],
                self.places[node],
                self.ports.number[port],
                port.size < each.size,
            )
            for each in self.formulas
            for i, port in each.first.pairs
        ]

    @cached_property
    def second_pairs(self) -> list[tuple[int, int]]:
        number = self.ports.number
        return [(number[a], number[b]) for each in self.formulas for a, b in each.second.pairs]

    @cached_property
    def _sides(self) -> list[Side]:
        ports = self.ports
        return [
            Side(ports.spans[i], p.design, ports.breadth(i)) for i, p in enumerate(ports.listed)
        ]

    @cached_property
    def _first_bands(self) -> list[Band]:
        sides = {
            node: Side(self._span(node), None, sum(p[2].stored_size() for p in uses) / node.size)
            for node, uses in self._uses.items()
        }
        return [Band(sides[node], self._sides[port]) for node, _, port, _ in self.first_pairs]

    @cached_property
    def _second_bands(self) -> list[Band]:
        return [Band(self._sides[a], self._sides[b]) for a, b in self.second_pairs]

    def jacobian_entries(self) -> float:
        fixed = 0.0 if self.linear is None else self.linear.stored_size()
        return fixed + sum(band.products for band in self._first_bands)

    def _jacobian_assembly(self, bands: list[Band], dense: bool) -> Assembly:
        exits = self.exits.entries()
        left = Entries(exits.columns, exits.rows, exits.values, exits.shape[::-1])
        fixed = (self.linear or Blocks([], self.shape)).entries()
        return Assembly(bands, left, self.ports.gather.entries(), fixed, dense)

    @cached_property
    def jacobian_plan(self) -> tuple[list[tuple[int, slice, Any]], list[int], Assembly | None]:
        """The derivatives that are whole columns of a dense Jacobian; the others, and their way in.

        That is all of a curve fit, which so needs no indices.
        """
        columns, others = [], []
        dense = is_dense(self.shape, 0) or is_dense(self.shape, self.jacobian_entries())
        coordinates = self.ports.coordinates
        for i, (node, _, port, _) in enumerate(self.first_pairs):
            (row, _, linear), *more = self._uses[node]
            plain = dense and node.size > 1 and not more and getattr(linear, "is_identity", False)
            if plain and port < len(coordinates):
                columns.append((i, slice(row, row + node.size), coordinates[port]))
            else:
                others.append(i)
        if columns and not others and self.linear is None:
            return columns, others, None
        return (
            columns,
            others,
            self._jacobian_assembly([self._first_bands[i] for i in others], dense),
        )

    def jacobian_pattern(self) -> Any:
        pattern = self._jacobian_assembly(self._first_bands, dense=False).pattern
        return pattern.matrix(np.ones(pattern.count))

    @cached_property
    def hessian_assembly(self) -> Assembly:
        width, gather = self.shape[1], self.ports.gather.entries()
        diagonal = Selection(width, None, 0.0).entries()
        dense = is_dense((width, width), self.hessian_entries())
        return Assembly(self._second_bands, gather, gather, diagonal, dense, True)

    def hessian_pattern(self) -> Any:
        pattern = self.hessian_assembly.pattern
        return pattern.matrix(np.ones(pattern.count))

    def hessian_entries(self) -> float:
        width = self.shape[1]
        entries = sum(
            band.products * (1 + (band.row != band.column)) for band in self._second_bands
        )
        return min(float(width) ** 2, width + entries)

    def gradient_work(self) -> float:
        designs = [port.design.stored_size() for port in self.ports.listed if port.design]
        steps = [(f.values.length + f.first.routine.length, f.size) for f in self.formulas]
        maps = 4 * self.ports.gather.stored_size() + 2 * sum(designs)
        return maps + sum(length * (size + 1000) for length, size in steps) + 1e4

    def hessian_work(self) -> float:
        work: float = sum(each.second.routine.length * (each.size + 1000) for each in self.formulas)
        for band in self._second_bands:
            work += 10 * band.products
            if band.row.design and band.column.design:
                work += band.row.design.stored_size() * (2 + band.column.length / 10)
        return work + self.hessian_entries()

    def hessian_cost(self) -> float:
        return cost_of(self)


class LevelAt(PartAt):
    def __init__(self, level: Level, x: Array) -> None:
        self.part, self.x = level, x
        self._level = level
        ports, outputs = level.ports.read(x), []
        self._states = [each.new_state() for each in level.formulas]
        for each, reads, state in zip(level.formulas, level.reads, self._states, strict=True):
            outputs += each.values.run(state, [ports[i] for i in reads])
        value = level.exits.apply(level.joined(outputs))
        if level.linear is not None:
            value = value + level.linear.apply(x)
        self.value = value if level.offset is None else value + level.offset
        self._slopes: list[Any] | None = None
        #: Whether the states hold what first derivatives leave for the later stages.
        self._is_prepared = False
        self._last_gradient: tuple[float, Array] | None = None

    def _first(self) -> list[Any]:
        if self._slopes is None:
            pairs = zip(self._level.formulas, self._states, strict=True)
            self._slopes = [
                slope for each, state in pairs for slope in each.run(each.first, state, [])
            ]
            self._is_prepared = True
        return self._slopes

    def _prepare(self) -> None:
        if not self._is_prepared:
            self._first()

    def _second(self, weights: Array) -> list[Any]:
        self._prepare()
        level, bends = self._level, []
        weights = level.exits.adjoint(weights)
        for each, state in zip(level.formulas, self._states, strict=True):
            bends += each.run(each.second, state, [weights[level.places[n]] for n in each.exits])
        return bends

    def gradient(self, weights: Array) -> Array:
        if not self._level.is_long or len(weights) > 1:
            return self._gradient(weights)
        # The solver and the judge both ask for that of a long sum.
        if self._last_gradient is None or self._last_gradient[0] != weights[0]:
            self._last_gradient = weights[0], self._gradient(weights)
        return self._last_gradient[1].copy()

    def _gradient(self, weights: Array) -> Array:
        level = self._level
        on_exits = level.exits.adjoint(weights)
        totals: list[Any] = [0.0] * len(level.ports.listed)
        # Written-out slopes serve many products, but one is quicker without them.
        is_first = level.is_long and not self._is_prepared
        for port, term in self._swept(on_exits) if is_first else self._weighted(on_exits):
            totals[port] = term if type(totals[port]) is float else totals[port] + term
        gradient = level.ports.adjoint(totals)
        return gradient if level.linear is None else gradient + level.linear.adjoint(weights)

    def _weighted(self, on_exits: Array) -> list[tuple[int, Any]]:
        pairs = zip(self._level.first_pairs, self._first(), strict=True)
        return [
            (port, inner(on_exits[place], slope) if broadcast else on_exits[place] * slope)
            for (_, place, port, broadcast), slope in pairs
        ]

    def _swept(self, on_exits: Array) -> list[tuple[int, Any]]:
        """As `_weighted`, from a sweep backward through the long formulas."""
        level = self._level
        terms: list[tuple[int, Any]] = []
        for each, state in zip(level.formulas, self._states, strict=True):
            if not each.is_long:
                each.run(each.first, state, [])
            pulls = each.run(each.backward, state, [on_exits[level.places[n]] for n in each.exits])
            ports = [level.ports.number[port] for port, _ in each.backward.pairs]
            terms += zip(ports, pulls, strict=True)
        self._is_prepared = True
        return terms

    def tangent(self, direction: Array) -> Array:
        level = self._level
        moves, totals = level.ports.read(direction), np.zeros(level.exits.shape[1])
        for (_, place, port, _), slope in zip(level.first_pairs, self._first(), strict=True):
            totals[place] += slope * moves[port]
        tangent = level.exits.apply(totals)
        return tangent if level.linear is None else tangent + level.linear.apply(direction)

    def jacobian(self) -> Any:
        columns, others, assembly = self._level.jacobian_plan
        if assembly is None:
            return self._of_columns(columns)
        slopes = self._first()
        matrix = assembly.matrix([slopes[i] for i in others])
        for i, rows, column in columns:
            matrix[rows, column] += slopes[i]
        return matrix

    def _of_columns(self, columns: list[tuple[int, slice, Any]]) -> Array:
        level = self._level
        is_full = sum(rows.stop - rows.start for _, rows, _ in columns) == math.prod(level.shape)
        matrix = (np.empty if is_full and level.is_long else np.zeros)(level.shape, order="F")
        if self._slopes is not None or not level.is_long:
            slopes = self._first()
            for i, rows, column in columns:
                matrix[rows, column] = slopes[i]
            return matrix
        homes = (matrix[rows, column] for _, rows, column in columns)
        for each, state in zip(level.formulas, self._states, strict=True):
            own = [next(homes) for _ in each.first.pairs]
            for home, slope in zip(own, each.run(each.first, state, [], own), strict=True):
                if slope is not home:
                    home[:] = slope
        self._is_prepared = True
        return matrix

    def hessian(self, weights: Array) -> Any:
        return self._level.hessian_assembly.matrix(self._second(weights))

    def hessian_product(self, weights: Array) -> Callable[[Array], Array]:
        ports = self._level.ports
        terms = []
        for (a, b), bend in zip(self._level.second_pairs, self._second(weights), strict=True):
            for row, column in {(a, b), (b, a)}:
                terms.append((row, column, bend, row < ports.singles <= column))

        def product(direction: Array) -> Array:
            moves = ports.read(direction)
            totals: list[Any] = [0.0] * len(moves)
            for row, column, bend, sums in terms:
                totals[row] += inner(bend, moves[column]) if sums else bend * moves[column]
            return ports.adjoint(totals)

        return product

    def term_sizes(self, sizes: Array) -> Array:
        self._prepare()
        level, outputs = self._level, []
        ports = level.ports.term_sizes(sizes)
        for each, reads, state in zip(level.formulas, level.reads, self._states, strict=True):
            outputs += each.run(each.magnitudes, state, [ports[i] for i in reads])
        total = level.exits.term_sizes(level.joined(outputs))
        if level.linear is not None:
            total += level.linear.term_sizes(sizes)
        return total if level.offset is None else total + abs(level.offset)

    def corners(self) -> Iterator[tuple[str, Any]]:
        self._prepare()
        for each, state in zip(self._level.formulas, self._states, strict=True):
            slopes = each.corners.routine.run(state, [])
            yield from zip((name for name, _ in each.corners.pairs), slopes, strict=True)
