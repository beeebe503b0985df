"""Recognise any loss plus norm1(F @ x), and write out its rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, PerEntry, spread
from talweg.expressions.leaves import Variable
from talweg.forms.generalised import Generalised, Smooth
from talweg.functions.losses import Huber, Square, SquaredHinge
from talweg.functions.piecewise import Abs
from talweg.functions.softmax import Softmax
from talweg.functions.weighted import Stacked
from talweg.linear.maps import Selection, assemble
from talweg.linear.row_stack import RowStack
from talweg.reformulate.affine import Affine, Call, weights_of
from talweg.reformulate.model import Declined, Layout, Model
from talweg.reformulate.piecewise import Band, Kinks, constraint_bands, constraint_rows, slopes_of
from talweg.reformulate.terms import LossTerm, Terms

_MOST_ENTRIES = 2e8
#: Rows this short are kept sparse, however few the columns.
_THIN = 8


class Transformed(Kinks):
    """A model's bands, if one of them is norm1(F @ x). Making this declines any other model."""

    def __init__(self, model: Model) -> None:
        self.transforms = [
            call
            for call, _ in model.remember(Terms).others
            if type(call.function) is Abs and _is_transform(call.args[0])
        ]
        super().__init__(model)
        if self.maxima:
            raise Declined("there is a maximum")

    def check(self) -> None:
        if not self.transforms:
            raise Declined("no term is norm1(F @ x)")
        if any(isinstance(term.function, Softmax) for term in self.terms.losses):
            raise Declined("there is a multinomial loss")


def _is_transform(argument: Affine) -> bool:
    """Whether it mixes coordinates and holds no data, unlike a residual."""
    maps = list(argument.terms.values())
    is_entrywise = len(maps) == 1 and type(maps[0]) is Selection
    return not (argument.calls or argument.has_offset or is_entrywise)


class _Rows(NamedTuple):
    matrix: Any
    offset: PerEntry
    low: PerEntry
    high: PerEntry
    softness: PerEntry = 0.0


@dataclass(frozen=True)
class Lowered:
    """The kinks are `bands`, which end with the constraints; then bounds; then the rest."""

    form: Generalised
    bands: list[Band]
    constraint_rows: Array

    def slopes(self, duals: Array) -> dict[Call, Array]:
        return slopes_of(self.bands, self.form.kinks.spans[: len(self.bands)], duals)

    def multipliers(self, duals: Array, model: Model) -> Array:
        multipliers, kinks = np.zeros(model.layout.row_count), self.form.kinks
        end = kinks.spans[len(self.bands) - 1].stop
        multipliers[self.constraint_rows] = duals[end - len(self.constraint_rows) : end]
        if model.box is not None:
            bounds, span = kinks.parts[len(self.bands)], kinks.spans[len(self.bands)]
            model.box.add_multipliers(multipliers, -(duals[span] @ bounds))
        return multipliers


def lower(kinks: Transformed) -> Lowered:
    terms, layout = kinks.terms, kinks.terms.layout
    bands = kinks.sums + constraint_bands(kinks.conditions)
    rows = [_Rows(rows_of(b.argument, layout), b.argument.offset, b.low, b.high) for b in bands]
    rows += _pins(terms)
    losses = []
    for term in terms.losses + terms.ridges:
        if isinstance(term.function, Huber | SquaredHinge):
            rows.append(_soft_rows(term, layout))
        else:
            losses.append(term)
    matrices, *numbers = zip(*rows, strict=True)
    sizes = [matrix.shape[0] for matrix in matrices]
    offset, low, high, softness = (_joined(each, sizes) for each in numbers)
    if not np.isfinite(offset).all():
        raise Declined("a constraint is not finite")
    linear = np.zeros(layout.size)
    for variable, row in terms.linear:
        linear[layout.span(variable)] += weights_of(row)
    limits = terms.separable[2:4] if terms.bounded else None
    smooth, stack = _smooth(losses, layout), RowStack(list(matrices), layout.size)
    form = Generalised(smooth, stack, offset, low, high, softness, linear, terms.constant, limits)
    return Lowered(form, bands, constraint_rows(kinks.conditions))


def _joined(values: Any, sizes: list[int]) -> Array:
    return np.concatenate([np.zeros(0), *map(spread, values, sizes)])


def rows_of(argument: Affine, layout: Layout) -> Any:
    """The map on all coordinates: a NumPy array, or a CSR array without zeros, as suits it."""
    shape = argument.size, layout.size
    placed = []
    for variable, linear in argument.terms.items():
        assert isinstance(variable, Variable)
        placed.append((0, layout.span(variable).start, linear))
    stored = sum(linear.stored_size() for *_, linear in placed)
    if stored > _MOST_ENTRIES:
        raise Declined(f"a {shape[0]:,} x {shape[1]:,} operator is too large to write out")
    full = shape[0] * max(shape[1] / 10, _THIN)
    if stored > full:
        matrix = np.zeros(shape)
        for _, first, linear in placed:
            block = linear.matrix()
            matrix[:, first : first + linear.shape[1]] = (
                block.toarray() if sp.issparse(block) else block
            )
        return matrix if np.count_nonzero(matrix) > full else sp.csr_array(matrix)
    matrix = assemble(placed, shape).matrix()
    matrix.eliminate_zeros()
    return matrix


def _pins(terms: Terms) -> list[_Rows]:
    """The bounds, if the model has any, and the L1 term."""
    l1, _, lower, upper, _ = terms.separable
    pins = []
    if terms.bounded:
        fixed = lower == upper
        below, above = np.flatnonzero(lower > -np.inf), np.flatnonzero((upper < np.inf) & ~fixed)
        signs = np.repeat([-1.0, 1.0], [len(below), len(above)])
        matrix = Selection(len(l1), np.append(below, above), signs).matrix()
        low = np.append(np.where(fixed[below], -np.inf, 0.0), np.zeros(len(above)))
        pins.append(_Rows(matrix, np.append(lower[below], -upper[above]), low, np.inf))
    if len(places := np.flatnonzero(l1)):
        pins.append(_Rows(Selection(len(l1), places).matrix(), 0.0, -l1[places], l1[places]))
    return pins


def _soft_rows(term: LossTerm, layout: Layout) -> _Rows:
    """Losses whose curvature jumps would mislead Newton's method; as boxed duals they do not."""
    function, kept = term.function, np.flatnonzero(term.weights)
    weights, argument = term.weights[kept], term.argument
    low, high = function.slope_range()
    curvature = 1.0 if isinstance(function, Huber) else 2.0
    matrix, offset = rows_of(argument, layout)[kept], spread(argument.offset, argument.size)[kept]
    return _Rows(matrix, offset, low * weights, high * weights, 1 / (curvature * weights))


def _smooth(losses: list[LossTerm], layout: Layout) -> Smooth:
    parts, weights, offsets = [], [], []
    for _, weight, argument, _ in losses:
        matrix, kept = rows_of(argument, layout), weight > 0
        parts.append(matrix if kept.all() else matrix[np.flatnonzero(kept)])
        weights.append(weight[kept])
        offsets.append(spread(argument.offset, argument.size)[kept])
    sizes = list(map(len, weights))
    function = losses[0].function if losses else Square()
    if any(term.function != function for term in losses):
        function = Stacked([(term.function, n) for term, n in zip(losses, sizes, strict=True)])
    design = RowStack(parts, layout.size)
    return Smooth(function, _joined(weights, sizes), design, _joined(offsets, sizes))
