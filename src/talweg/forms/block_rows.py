"""Cutting, shifting and joining the rows of a smooth fit, where their block is held."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, pick, spread
from talweg.forms.blockwise import SmoothRows, Sweep
from talweg.functions.losses import SmoothLoss
from talweg.functions.softmax import Softmax
from talweg.functions.weighted import Loss, Stacked
from talweg.linear.design import Design
from talweg.linear.matrices import Dense, Matrix, Sparse
from talweg.linear.outputs import PerOutput

Summary = TypeVar("Summary")

#: Entries in a piece of a block: it stays in cache while it is read several times.
_PIECE_ENTRIES = 2**19


def over_pieces(
    sweep: Sweep,
    task: Callable[[SmoothRows], Summary],
    combine: Callable[[Summary, Summary], Summary],
) -> Summary:
    """One pass, which gives `task` pieces that are small and have one loss function each."""
    return sweep(_OverPieces(task, combine), combine)


@dataclass(frozen=True)
class _OverPieces:
    task: Callable[[SmoothRows], Any]
    combine: Callable[[Any, Any], Any]

    def __call__(self, index: int, rows: SmoothRows) -> Any:
        total = None
        with np.errstate(all="ignore"):
            for piece in pieces(rows, _PIECE_ENTRIES):
                summary = self.task(piece)
                total = summary if total is None else self.combine(total, summary)
        return total


def pieces(rows: SmoothRows, entries: float = np.inf) -> Iterator[SmoothRows]:
    """Consecutive rows with one loss function, and about so many entries if they are dense."""
    design, function = rows.design, rows.loss.function
    runs = [(function, design.count)]
    if isinstance(function, Stacked):
        runs = list(zip(function.functions, function.sizes, strict=True))
    step = design.count
    if isinstance(design.blocks[0], Dense):
        step = int(min(max(entries / design.width, 2 * design.width), step))
    end = 0
    for function, size in runs:
        first, end = end, end + size
        for start in range(first, end, step):
            if min(step, size) == design.count:
                yield rows
            else:
                piece = taken(rows, slice(start, min(start + step, end)), function)
                yield piece._replace(constant=0.0 if start else rows.constant)


def taken(rows: SmoothRows, index: Array | slice, function: SmoothLoss) -> SmoothRows:
    design, loss, _ = rows
    numbers = (pick(each, index) for each in (loss.weights, loss.scale, loss.offset, loss.target))
    if isinstance(function, Softmax) and isinstance(index, np.ndarray):  # They are whole samples.
        matrix, samples = by_output(design), index[:: function.outputs] // function.outputs
        matrix = with_data(matrix, matrix.data.take_rows(samples))
        return SmoothRows(Design([matrix], False), Loss(function, *numbers))
    return SmoothRows(rows_of(design, index), Loss(function, *numbers))


def rows_of(design: Design, index: Array | slice) -> Design:
    return Design([block.take_rows(index) for block in design.blocks], design.intercept)


def by_output(design: Design) -> PerOutput:
    """A multinomial design as one matrix."""
    matrix = design.matrix()
    assert isinstance(matrix, PerOutput)
    return matrix


def with_data(matrix: PerOutput, data: Matrix) -> PerOutput:
    return PerOutput(data, matrix.outputs, matrix.column, matrix.output)


def stacked(parts: list[SmoothRows]) -> SmoothRows:
    """The parts, one above another. An intercept becomes an ordinary column."""
    functions: list[SmoothLoss] = []
    for part in parts:
        if part.loss.function not in functions:
            functions.append(part.loss.function)
    runs = [[part for part in parts if part.loss.function == each] for each in functions]
    sizes = [sum(part.design.count for part in run) for run in runs]
    function = functions[0] if len(runs) == 1 else Stacked(list(zip(functions, sizes, strict=True)))
    parts = [part for run in runs for part in run]
    weights, scale, offset, target = [
        np.concatenate([spread(getattr(part.loss, name), part.design.count) for part in parts])
        for name in ("weights", "scale", "offset", "target")
    ]
    if isinstance(function, Softmax):
        data = one_above_another([by_output(part.design).data.matrix() for part in parts])
        matrix: Matrix = with_data(by_output(parts[0].design), data)
    else:
        matrix = one_above_another([_written_out(part.design) for part in parts])
    loss = Loss(function, weights, scale, offset, target if target.any() else 0.0)
    return SmoothRows(Design([matrix], False), loss)


def _written_out(design: Design) -> Any:
    if isinstance(design.blocks[0], Dense):
        return design.rows(slice(None))
    ones = np.ones((design.count, int(design.intercept)))
    return sp.hstack([sp.csr_array(m) for m in (design.matrix().matrix(), ones)], format="csr")


def one_above_another(arrays: list[Any]) -> Matrix:
    if any(map(sp.issparse, arrays)):
        return Sparse(sp.vstack([sp.csr_array(array) for array in arrays], format="csr"))
    return Dense(np.vstack(arrays))
