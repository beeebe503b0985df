"""Recognise squares, L1 terms and first differences of one vector, at little cost in memory."""

import numpy as np

from talweg.arrays import Array, PerEntry, compact, spread
from talweg.forms.chain import Chain
from talweg.functions.losses import Square
from talweg.functions.piecewise import Abs
from talweg.linear import algebra
from talweg.linear.difference import Difference
from talweg.linear.maps import LinearMap, Selection
from talweg.reformulate.affine import Affine, Call, common_weight, weights_of
from talweg.reformulate.design import as_selection
from talweg.reformulate.model import Declined, Model

_NOT_A_CHAIN = "the objective is not squared misses of one vector plus its total variation"
#: A larger matrix is left to the routes that take any transform.
_MOST_ENTRIES = 1e8


def lower(model: Model) -> Chain:
    if model.conditions or len(model.layout.variables) > 1:
        raise Declined("there are constraints other than bounds, or several variables")
    squares: list[tuple[Affine, LinearMap, LinearMap]] = []
    kinks: list[tuple[LinearMap, LinearMap]] = []
    for call, row in model.objective.terms.items():
        if type(call) is not Call or call.depth > 1 or len(call.args[0].terms) != 1:
            raise Declined(_NOT_A_CHAIN)
        argument = call.args[0]
        (linear,) = argument.terms.values()
        if type(call.function) is Square:
            squares.append((argument, linear, row))
        elif type(call.function) is Abs and not argument.has_offset:
            kinks.append((linear, row))
        else:
            raise Declined(_NOT_A_CHAIN)
    if not squares or all(type(linear) is Selection for linear, _ in kinks):
        raise Declined(_NOT_A_CHAIN)
    fits = [
        (argument.offset, _entrywise(linear), _weights(row)) for argument, linear, row in squares
    ]

    size = model.layout.size
    l1: PerEntry = 0.0
    edges: PerEntry = 0.0
    for linear, row in kinks:
        if type(linear) is Selection:
            l1 = l1 + _gathered(linear, _weights(row) * _magnitude(linear.scale))
        else:
            edges = edges + _edges(linear, _weights(row))
    limits = None if model.box is None else model.box.limits
    if limits is not None and not (limits[1] - limits[0] >= 0).all():
        raise Declined("some bounds contradict each other")
    offset, weights, rest = _one_square(fits, size)
    return Chain(offset, weights, edges, l1, limits, rest + float(np.sum(model.objective.offset)))


def _weights(row: LinearMap) -> PerEntry:
    common = common_weight(row)
    weights = compact(weights_of(row)) if common is None else common
    if np.min(weights) < 0:
        raise Declined("a term has a negative weight")
    return weights


def _magnitude(scale: PerEntry) -> PerEntry:
    return abs(scale) if isinstance(scale, float) else np.abs(scale)


def _entrywise(linear: LinearMap) -> Selection:
    selection = linear if type(linear) is Selection else as_selection(linear)
    if selection is None:
        raise Declined("the loss mixes the coordinates")
    return selection


def _gathered(selection: Selection, values: PerEntry) -> PerEntry:
    """The sum of the rows' values on each coordinate."""
    count, size = selection.shape
    if selection.index is None:
        return values
    return np.bincount(selection.index, spread(values, count), size)


def _edges(linear: LinearMap, weights: PerEntry) -> PerEntry:
    """The weight on each pair of neighbours, if every row is a multiple of such a difference."""
    scale, core = algebra.split_scale(linear)
    if type(core) is Difference and core.order == 1:
        return weights * _magnitude(scale)
    count, size = linear.shape
    is_short = np.count_nonzero(linear.adjoint(np.eye(1, count)[0])) <= 2
    if not is_short or linear.stored_size() > _MOST_ENTRIES or size < 2:
        raise Declined("the penalty is not on differences of neighbours")
    matrix = linear.entries().matrix()
    matrix.eliminate_zeros()
    lengths = np.diff(matrix.indptr)
    columns, entries = matrix.indices, matrix.data
    if not (
        ((lengths == 2) | (lengths == 0)).all()
        and (columns[1::2] - columns[::2] == 1).all()
        and (entries[1::2] == -entries[::2]).all()
    ):
        raise Declined("the penalty is not on differences of neighbours")
    sizes = abs(entries[::2]) * spread(weights, count)[lengths > 0]
    return compact(np.bincount(columns[::2], sizes, size - 1).astype(float))


def _one_square(
    fits: list[tuple[PerEntry, Selection, PerEntry]], size: int
) -> tuple[Array, PerEntry, float]:
    """All the squares as weights @ (x + offset)**2 / 2 + a constant."""
    offset, selection, weights = fits[0]
    if len(fits) == 1 and selection.index is None and np.all(selection.scale):
        offset = offset if selection.is_identity else offset / selection.scale
        return np.ascontiguousarray(spread(offset, size)), 2 * weights * selection.scale**2, 0.0
    masses, moments = np.zeros(size), np.zeros(size)
    for offset, selection, weights in fits:
        masses += _gathered(selection, weights * selection.scale**2)
        moments += _gathered(selection, weights * selection.scale * offset)
    centre = moments / np.where(masses > 0, masses, np.inf)
    rest = sum(np.sum(w * (offset - each.apply(centre)) ** 2) for offset, each, w in fits)
    return centre, 2 * masses, float(rest)
