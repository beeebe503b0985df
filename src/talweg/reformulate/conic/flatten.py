"""Write a model's nested calls as batches of rows over one vector of coordinates."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.functions.base import Function, OfArray, Sign, evaluate
from talweg.linear.maps import ranges
from talweg.reformulate.affine import Affine, Call
from talweg.reformulate.conic.rows import Rows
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

    @property
    def owners(self) -> Array:
        """For each row of the arguments, the value that it goes into."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    def value(self, z: Array) -> Array:
        args = [arg.at(z) for arg in self.args]
        return evaluate(self.function, args, self.lengths.cumsum() - self.lengths)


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
        self.used = np.zeros(self.width, bool)

    def rows(self, forms: Sequence[Affine]) -> Rows:
        """The forms, one after another. Models written in loops have thousands."""
        offset = np.zeros(sum(form.size for form in forms))
        rows, columns, values, corners, first = [], [], [], [], 0
        for form in forms:
            for source, linear in form.terms.items():
                entries = linear.entries()
                rows.append(entries.rows)
                columns.append(entries.columns)
                values.append(entries.values)
                start = (
                    self.starts[source] if isinstance(source, Call) else self.slots[source.key][1]
                )
                corners.append((first, start, len(entries.values)))
            offset[first : first + form.size] = form.offset
            first += form.size
        if not corners:
            return Rows.constant(offset, len(offset))
        tops, lefts, counts = np.array(corners).T
        flat = Rows(
            np.concatenate(rows) + tops.repeat(counts),
            np.concatenate(columns) + lefts.repeat(counts),
            np.concatenate(values),
            offset,
        )
        return flat if flat.values.all() else flat.keeping(flat.values != 0)

    def use(self, rows: Rows) -> Rows:
        self.used[rows.columns] = True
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
        if not used.all():
            args = [arg[np.flatnonzero(used.repeat(lengths))] for arg in args]
        return Batch(first.function, columns[used], tuple(map(self.use, args)), lengths[used], sign)
