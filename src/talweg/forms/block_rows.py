"""Cutting, shifting and joining the rows of a smooth fit, where their block is held."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, pick, spread
from talweg.forms.blockwise import SmoothRows, Sweep
from talweg.functions.losses import SmoothLoss
from talweg.functions.weighted import Loss, Stacked
from talweg.linear.design import Design
from talweg.linear.matrices import Dense, Matrix, Sparse

Summary = TypeVar("Summary")

#: Entries in a piece of a block: it stays in cache while it is read several times.
_PIECE_ENTRIES = 2**19
#: The rows from which a typical value of each column is taken.
_PROBES = 63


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
    return SmoothRows(rows_of(design, index), Loss(function, *numbers))


def rows_of(design: Design, index: Array | slice) -> Design:
    return Design([block.take_rows(index) for block in design.blocks], design.intercept)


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
    numbers = [
        np.concatenate([spread(getattr(part.loss, name), part.design.count) for part in parts])
        for name in ("weights", "scale", "offset", "target")
    ]
    matrix = one_above_another([_written_out(part.design) for part in parts])
    target = numbers[3] if numbers[3].any() else 0.0
    return SmoothRows(Design([matrix], False), Loss(function, *numbers[:3], target))


def _written_out(design: Design) -> Any:
    if isinstance(design.blocks[0], Dense):
        return design.rows(slice(None))
    ones = np.ones((design.count, int(design.intercept)))
    return sp.hstack([sp.csr_array(m) for m in (design.matrix().matrix(), ones)], format="csr")


def one_above_another(arrays: list[Any]) -> Matrix:
    if any(map(sp.issparse, arrays)):
        return Sparse(sp.vstack([sp.csr_array(array) for array in arrays], format="csr"))
    return Dense(np.vstack(arrays))


def probe(design: Design, weights: Array) -> Array:
    """A few rows, evenly spaced by weight."""
    cumulative = np.cumsum(weights)
    marks = (np.arange(_PROBES) + 0.5) / _PROBES
    index = np.minimum(cumulative.searchsorted(marks * cumulative[-1]), len(weights) - 1)
    return rows_of(design, index).rows(slice(None))


def far_centres(rows: Array) -> Array:
    """The median of each column that is far from the origin for its spread; otherwise zero.

    Unlike a mean, a median leaves a constant column exactly zero and an indicator sparse.
    """
    centre = np.partition(rows, len(rows) // 2, axis=0)[len(rows) // 2]
    return np.where(abs(centre) > 3 * abs(rows - centre).mean(axis=0), centre, 0.0)


def shifted(design: Design, centre: Array) -> Design:
    """With `centre` taken from each row of the features."""
    blocks, end = [], 0
    for block in design.blocks:
        start, end = end, end + block.shape[1]
        if not (shift := centre[start:end]).any():
            blocks.append(block)
        elif isinstance(block, Dense):
            blocks.append(Dense(block.matrix() - shift))
        else:
            ones = sp.csr_array(np.ones((design.count, 1)))
            blocks.append(Sparse(sp.csr_array(block.matrix()) - ones @ sp.csr_array(shift[None])))
    return Design(blocks, design.intercept)
