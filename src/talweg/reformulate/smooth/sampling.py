"""A sum of losses on a sample of its rows, which costs only what those rows cost."""

import numpy as np

from talweg.arrays import Array, pick
from talweg.functions.base import OfArray
from talweg.linear import algebra
from talweg.linear.maps import LinearMap, Selection
from talweg.reformulate.affine import Affine, Call, Source
from talweg.reformulate.smooth.residuals import Block, SumOfLosses

#: A sample has at least this many rows, and this many for each coordinate.
_FEWEST_ROWS, _ROWS_EACH = 2_000, 200
#: Sampling pays if it leaves at most one row in this many.
_THINNING = 8
#: Deeper calls come from a recurrence, in which a row depends on those before it.
_DEEPEST = 50


def sampled(losses: SumOfLosses, size: int) -> SumOfLosses | None:
    """None if no block is long enough, or the rows of a long one cannot be computed apart."""
    count = max(_FEWEST_ROWS, _ROWS_EACH * size)
    blocks = list(losses.blocks)
    long = [i for i, block in enumerate(blocks) if block.residuals.size >= _THINNING * count]
    for position in long:
        residuals, loss, weights, _ = blocks[position]
        # One row from each stretch covers sorted data evenly, and cannot lock on to a period.
        edges = np.arange(count + 1) * residuals.size // count
        index = np.random.default_rng(position).integers(edges[:-1], edges[1:])
        if (rows := _rows(residuals, index, {})) is None:
            return None
        blocks[position] = Block(rows, loss, pick(weights, index) * (residuals.size / count))
    return losses._replace(blocks=blocks) if long else None


def _rows(form: Affine, index: Array, known: dict[Call, Call]) -> Affine | None:
    """form.take(index), with the index pushed into the arguments of its calls."""
    terms: dict[Source, LinearMap] = {}
    for source, linear in form.terms.items():
        if type(source) is not Call or source.size <= len(index):
            terms[source] = algebra.compose(Selection(form.size, index), linear)
            continue
        entrywise = source.starts is None and not isinstance(source.function, OfArray)
        if not (entrywise and type(linear) is Selection) or source.depth > _DEEPEST:
            return None
        if linear.index is not None:
            part = _call(source, linear.index[index], {})
        elif (part := known.get(source) or _call(source, index, known)) is not None:
            known[source] = part
        if part is None:
            return None
        terms[part] = Selection(len(index), None, pick(linear.scale, index))
    return Affine(terms, pick(form.offset, index), len(index))


def _call(source: Call, index: Array, known: dict[Call, Call]) -> Call | None:
    args = [rows for arg in source.args if (rows := _rows(arg, index, known)) is not None]
    complete = len(args) == len(source.args)
    return Call(source.function, tuple(args), source.origin) if complete else None
