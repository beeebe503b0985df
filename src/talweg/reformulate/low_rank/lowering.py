"""Stack a low-rank model's pieces into a `Fit`, and map its points and duals back."""

from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, as_dense, spread
from talweg.forms.low_rank.costs import Ball, Boxed, Curved
from talweg.forms.low_rank.fit import Fit, Limits, Point
from talweg.linear.low_rank import Measuring, Reader, Sampling, reciprocal
from talweg.linear.maps import Selection, assemble
from talweg.reformulate.affine import Affine, Call, weights_of
from talweg.reformulate.low_rank.pieces import Piece, Pieces, absorb, curved
from talweg.reformulate.low_rank.spectrum import Spectrum
from talweg.reformulate.model import Declined, Model
from talweg.results.certificate import ROUNDING

#: The maps of the other variables are written out, if that takes at most this many entries.
_MOST_ENTRIES = 1e8


class Lowered:
    def __init__(self, model: Model) -> None:
        self.model, self.spectrum = model, model.remember(Spectrum)
        self.variable = self.spectrum.variable
        pieces = Pieces(model, self.spectrum)
        others = [each for each in model.layout.variables if each is not self.variable]
        self.absorbed = [found for each in others if (found := absorb(pieces, each))]
        gone = [each.variable.key for each in self.absorbed]
        self.effects = [each for each in others if each.key not in gone]
        self.cuts = list(accumulate((each.size for each in self.effects), initial=0))
        if not any(self.variable in piece.argument.terms for piece in pieces.listed):
            # The engines need a row that reads the matrix. This one costs nothing.
            first = np.zeros(1, np.intp)
            pieces.listed.append(
                Piece(Affine.of(self.variable).take(first), Boxed(0.0, 0.0), None, first)
            )
        if pieces.linear.terms:
            self._fold_linear(pieces)
        ends = accumulate((piece.argument.size for piece in pieces.listed), initial=0)
        self.spans = dict(zip(pieces.listed, (slice(*e) for e in pairwise(ends)), strict=True))
        self.fit = Fit(
            self._reader(),
            self._effects(),
            np.concatenate([spread(p.argument.offset, p.argument.size) for p in self.spans]),
            [(span, piece.cost) for piece, span in self.spans.items()],
            pieces.constant,
            self._limits(),
        )

    def _fold_linear(self, pieces: Pieces) -> None:
        """Write the linear term as a tilt of a loss's rows, as the labels of a likelihood are."""
        wanted = {source: weights_of(linear) for source, linear in pieces.linear.terms.items()}
        if not any(each.any() for each in wanted.values()):
            return
        for position, piece in enumerate(pieces.listed):
            cost, terms = piece.cost, piece.argument.terms
            linear = terms.get(self.variable)
            if not isinstance(cost, Curved) or type(linear) is not Selection:
                continue
            shares = cost.weights * linear.scale
            totals = linear.adjoint(shares)
            tilt = (
                shares * (wanted.get(self.variable, 0.0) * reciprocal(totals))[linear.positions()]
            )
            if not set(wanted) <= set(terms) or any(
                (
                    abs(m.adjoint(tilt) - wanted.get(s, 0.0))
                    > 64 * ROUNDING * abs(m.adjoint(abs(tilt)))
                ).any()
                for s, m in terms.items()
            ):
                continue
            cost = curved(cost.loss, cost.weights, tilt)
            slack = ROUNDING * abs(tilt)
            if np.all(cost.low <= slack) and np.all(cost.high >= -slack):
                pieces.listed[position] = replace(piece, cost=cost)
                pieces.constant -= float(np.sum(tilt * piece.argument.offset))
                return
        raise Declined("its linear term is not part of a likelihood of the matrix's entries")

    def _reader(self) -> Reader:
        size, shape = self.variable.size, self.spectrum.shape
        maps: list[Any] = [
            piece.argument.terms.get(self.variable)
            or Selection(size, np.zeros(piece.argument.size, np.intp), 0.0)
            for piece in self.spans
        ]
        if any(type(each) is not Selection for each in maps):
            return Measuring(shape, maps)
        places = np.concatenate([each.positions() for each in maps])
        return Sampling(shape, places, np.concatenate([spread(m.scale, m.shape[0]) for m in maps]))

    def _effects(self) -> Any:
        blocks = [
            (span.start, column, piece.argument.terms[variable])
            for piece, span in self.spans.items()
            for variable, column in zip(self.effects, self.cuts, strict=False)
            if variable in piece.argument.terms
        ]
        if sum(linear.stored_size() for _, _, linear in blocks) > _MOST_ENTRIES:
            raise Declined("the maps of its other variables are too large to write out")
        shape = sum(piece.argument.size for piece in self.spans), self.cuts[-1]
        return assemble(blocks, shape).matrix() if blocks else sp.csr_array(shape)

    def _limits(self) -> Limits | None:
        """What the constraints on single entries say, however they were written."""
        listed = []
        for piece in self.spans:
            cost, argument = piece.cost, piece.argument
            linear = argument.terms.get(self.variable)
            alone = type(cost) is Boxed and cost.softness is None and len(argument.terms) == 1
            if alone and type(linear) is Selection and np.isinf(cost.high - cost.low).all():
                ends = spread(-argument.offset / linear.scale + 0.0, argument.size)
                below, above = np.isinf(cost.low), np.isinf(cost.high)
                lower = np.where(np.where(linear.scale > 0, below, above), ends, -np.inf)
                upper = np.where(np.where(linear.scale > 0, above, below), ends, np.inf)
                listed.append((linear.positions(), lower, upper))
        if not listed:
            return None
        places, lower, upper = map(np.concatenate, zip(*listed, strict=True))
        places, slots = np.unique(places, return_inverse=True)
        limits = Limits(places, np.full(len(places), -np.inf), np.full(len(places), np.inf))
        np.maximum.at(limits.lower, slots, lower)
        np.minimum.at(limits.upper, slots, upper)
        if (limits.lower > limits.upper).any():
            raise Declined("the constraints on some entry contradict each other")
        return limits

    def point(self, x: Array | None) -> Point | None:
        if x is None:
            return None
        span = self.model.layout.span
        effects = np.concatenate([np.zeros(0), *(x[span(each)] for each in self.effects)])
        return Point(self.spectrum.of_variable(x[span(self.variable)]), effects)

    def entries(self, point: Point) -> Array:
        """The model's flat coordinates."""
        model, matrix = self.model, as_dense(point.matrix)
        values = {self.variable.key: self.spectrum.to_variable(matrix)}
        if model.box is not None:  # A change of variable may have rounded.
            values[self.variable.key] = np.clip(
                values[self.variable.key], *model.limits(self.variable)
            )
        for variable, ends in zip(self.effects, pairwise(self.cuts), strict=True):
            values[variable.key] = point.effects[slice(*ends)]
        for each in self.absorbed:
            u = self.fit.rows(Point(matrix, point.effects))[self.spans[each.host]]
            values[each.variable.key] = each.entries(u)
        listed = [values[variable.key] for variable in model.layout.variables]
        return listed[0] if len(listed) == 1 else np.concatenate(listed)

    def ray(self, effects: Array) -> Array:
        """A change in the effects alone, on the model's flat coordinates."""
        layout = self.model.layout
        ray = np.zeros(layout.size)
        ray[np.concatenate([layout.positions(each) for each in self.effects])] = effects
        return ray

    def multipliers(self, duals: Array) -> tuple[Array, dict[Call, Array]]:
        """Of the constraints other than those on the spectrum; and the slopes of the losses."""
        model = self.model
        multipliers, slopes = np.zeros(model.layout.row_count), {}
        if not len(multipliers):
            return multipliers, {}
        for piece, span in self.spans.items():
            owner, own = piece.owner, duals[span]
            if owner is None:
                prices = np.bincount(piece.kept, -own, self.variable.size)
                model.credit_bounds(self.variable, multipliers, prices)
            elif isinstance(owner, Call):
                if not isinstance(piece.cost, Curved):
                    slopes[owner] = np.bincount(piece.kept, own, owner.args[0].size)
            elif isinstance(piece.cost, Ball):
                multipliers[owner.first_row] = piece.rate * np.linalg.norm(own)
            else:
                np.add.at(multipliers, owner.first_row + piece.kept, own)
        for each in self.absorbed:
            penalty, linear = each.penalty, each.penalty.argument.terms[each.variable]
            assert isinstance(penalty.owner, Call)
            assert isinstance(linear, Selection)
            shares = spread(penalty.cost.high * np.sign(linear.scale), linear.shape[0])
            pull = -each.selection.adjoint(duals[self.spans[each.host]])
            own = shares * (pull * reciprocal(linear.adjoint(shares)))[linear.positions()]
            slopes[penalty.owner] = np.bincount(penalty.kept, own, penalty.owner.args[0].size)
        return multipliers, slopes
