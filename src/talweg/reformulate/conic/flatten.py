"""Write a model's nested calls as batches of rows over one vector of coordinates."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, PerEntry
from talweg.functions.base import Function, OfArray, Sign, evaluate
from talweg.linear import algebra
from talweg.linear.maps import Entries, LinearMap, Selection, assemble, ranges
from talweg.reformulate.affine import Affine, Call
from talweg.reformulate.conic.blocks import Block
from talweg.reformulate.conic.rows import Rows
from talweg.reformulate.conic.stages import SMALL, differences, steps_of
from talweg.reformulate.curvature import Convexity


class Batch(NamedTuple):
    """The coordinates `columns` stand for function(*args)."""

    function: Function
    columns: Array
    args: tuple[Rows, ...]
    #: How many rows of the arguments go into each value.
    lengths: Array
    #: What is known of the first argument, where the function's shape depends on it.
    sign: Sign
    #: The calls, and which rows of their arguments, taken end to end, are in use.
    calls: list[Call]
    kept: Array

    @property
    def owners(self) -> Array:
        """For each row of the arguments, the value that it goes into."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    def value(self, z: Array) -> Array:
        args = [arg.at(z) for arg in self.args]
        return evaluate(self.function, args, self.lengths.cumsum() - self.lengths)


class Stage(NamedTuple):
    """The coordinates `columns` are then(argument), and are so where `equation` is zero."""

    columns: Array
    equation: Rows
    argument: Rows
    then: LinearMap | None

    def value(self, z: Array) -> Array:
        return self.argument.at(z) if self.then is None else self.then.apply(self.argument.at(z))


class _Piece(NamedTuple):
    """A map with its rows scaled, and the row and column of its first entry."""

    linear: LinearMap
    scale: PerEntry
    top: int
    left: int


def _gathered(pieces: list[_Piece], offset: Array) -> Rows:
    blocks, listed = [], []
    for linear, scale, top, left in pieces:
        if type(linear) in (Selection, Entries) or linear.stored_size() < SMALL:
            entries = linear.entries()
            unscaled = isinstance(scale, float) and scale == 1
            listed.append((top, left, entries if unscaled else algebra.scaled(scale, entries)))
        else:
            blocks.append(Block.of(linear.matrix(), scale, top, left))
    flat = assemble(listed, (len(offset), 0))
    rows = Rows(flat.rows, flat.columns, flat.values, offset, blocks)
    return rows if flat.values.all() else rows.without(flat.values == 0)


class Flattener:
    """Gives each entry of each call a column, after those of the user's variables."""

    def __init__(self, convexity: Convexity) -> None:
        model = convexity.model
        self.convexity, self.slots = convexity, model.layout.slots
        self.width = model.layout.size
        self.starts: dict[Call, int] = {}
        for each in model.calls:
            self.starts[each] = self.width
            self.width += each.size
        #: For the columns of the variables and calls, whether any row in use has them.
        self.used = np.zeros(self.width, bool)
        #: The named steps of linear maps. Their columns follow those of the calls.
        self.stages: list[Stage] = []

    def rows(self, forms: Sequence[Affine]) -> Rows:
        """The forms, one after another. Models written in loops have thousands."""
        offset = np.zeros(sum(form.size for form in forms))
        pieces, first = [], 0
        for form in forms:
            for source, linear in form.terms.items():
                if isinstance(source, Call):
                    pieces.append(_Piece(linear.entries(), 1.0, first, self.starts[source]))
                elif linear.stored_size() < SMALL:
                    pieces.append(_Piece(linear, 1.0, first, self.slots[source.key].start))
                else:
                    for scale, part in algebra.parts_of(linear):
                        last, start = self._staged(part, self.slots[source.key].start)
                        pieces.append(_Piece(last, scale, first, start))
            offset[first : first + form.size] = form.offset
            first += form.size
        return _gathered(pieces, offset)

    def _staged(self, linear: LinearMap, start: int) -> tuple[LinearMap, int]:
        """Name the map's steps; give what remains of it, and the first column that this reads."""
        steps, last = steps_of(linear)
        for first, then in steps:
            size = first.shape[0]
            argument = _gathered([_Piece(first, 1.0, 0, start)], np.zeros(size))
            start, self.width = self.width, self.width + size
            undone = Selection(size) if then is None else differences(then)
            equation = _gathered([_Piece(undone, 1.0, 0, start)], np.zeros(size)) - argument
            self.stages.append(Stage(np.arange(start, self.width), equation, argument, then))
        return last, start

    def use(self, rows: Rows) -> Rows:
        columns = rows.columns
        self.used[columns[columns < len(self.used)] if self.stages else columns] = True
        return rows

    def batches(self) -> list[Batch]:
        """The entries of calls on which the rows in use depend, innermost first.

        An entry that nothing uses must not get a cone: that would impose its domain.
        """
        alike: dict[tuple[int, Hashable, Sign], list[Call]] = defaultdict(list)
        for each in self.starts:
            kind = each if isinstance(each.function, OfArray) else each.function
            alike[each.depth, kind, self.convexity.shapes[each].argument_sign].append(each)
        outermost_first = sorted(alike, key=lambda key: -key[0])
        batches = [self._batch(alike[key], key[2]) for key in outermost_first]
        return [batch for batch in reversed(batches) if batch is not None]

    def _batch(self, calls: list[Call], sign: Sign) -> Batch | None:
        first = calls[0]
        columns = ranges(*np.array([(self.starts[each], each.size) for each in calls]).T)
        used = self.used[columns]
        if not used.any():
            return None
        args = [self.rows([each.args[i] for each in calls]) for i in range(len(first.args))]
        if first.starts is not None:
            sizes = np.array([(each.args[0].size, each.size) for each in calls]).T
            shifts = (sizes[0].cumsum() - sizes[0]).repeat(sizes[1])
            starts = np.concatenate([each.starts for each in calls]) + shifts
            lengths = np.append(starts[1:], args[0].size) - starts
        else:
            lengths = np.full(len(columns), args[0].size // len(columns))
        kept = used.repeat(lengths)
        in_use = tuple(self.use(arg[kept.nonzero()[0]]) for arg in args)
        return Batch(first.function, columns[used], in_use, lengths[used], sign, calls, kept)
