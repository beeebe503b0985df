"""An interval around each entry of any part of a model, from the bounds on its variables."""

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, spread
from talweg.expressions.constraints import Constraint
from talweg.expressions.leaves import Variable
from talweg.functions.base import Elementwise, Sign
from talweg.functions.elementary import Times
from talweg.functions.envelopes import Graph, outline
from talweg.functions.losses import Square
from talweg.functions.piecewise import Abs, Max, Nonzero, Pos
from talweg.functions.reductions import LogSumExp, Norm, segment_lengths
from talweg.functions.spectral import LambdaMax, NuclearNorm, Rank, SpectralNorm
from talweg.linear.maps import Entries, LinearMap, Selection
from talweg.reformulate.affine import Affine, Call, Source, calls_under, same
from talweg.reformulate.model import Model
from talweg.reformulate.quadratic import MOST_ENTRIES
from talweg.reformulate.relaxation.expansions import expansion

#: Bounds are passed on from constraint to constraint this many times, and this deep into each.
_ROUNDS = 4


class Intervals:
    """Ranges that hold at every feasible point. Each is an array of two rows: lower and upper.

    Where a variable has no bound of its own, one that a constraint implies is used.
    """

    def __init__(self, model: Model) -> None:
        self._layout = model.layout
        self.limits = _everything(model.layout.size) if model.box is None else model.box.limits
        self.limits, self._missing = self.limits.copy(), np.isinf(self.limits)
        self._ranges: dict[Call, Array] = {}
        self._expansions: dict[Call, Affine | None] = {}
        #: Matrices, each with a shape, if that matters, and a limit on its largest singular value.
        self._spectral: list[tuple[Affine, tuple[int, int] | None, float]] = []
        #: The constraints that gave a bound.
        self.used: dict[int, Constraint] = {}
        for _ in range(_ROUNDS):
            missing = np.isinf(self.limits).sum()
            for excess, is_equality, _, constraint in model.conditions:
                for form in (excess, excess.scaled(-1.0))[: 1 + is_equality]:
                    if (missing or form.calls) and self._limit(form, np.zeros(form.size), _ROUNDS):
                        self.used[constraint.key] = constraint
            self._ranges = {}
            if np.isinf(self.limits).sum() in (0, missing):
                break

    def of(self, form: Affine) -> Array:
        total = np.tile(spread(form.offset, form.size), (2, 1)).astype(float)
        for source, linear in form.terms.items():
            ends = self.of_source(source)
            if (entries := _listed(linear, ends)) is None:
                return _everything(form.size)
            parts = np.sort(entries.values * ends[:, entries.columns], axis=0)
            total += [np.bincount(entries.rows, part, form.size) for part in parts]
        return np.where(np.isnan(total), _everything(form.size), total)

    def of_source(self, source: Source) -> Array:
        if isinstance(source, Variable):
            return self.limits[:, self._layout.span(source)]
        if source not in self._ranges:
            for each in [*calls_under(source.args, self._ranges), source]:
                ends = np.array(self._range(each), float).reshape(2, -1)
                self._ranges[each] = np.where(np.isnan(ends), _everything(each.size), ends)
        return self._ranges[source]

    def expansion(self, each: Call) -> Affine | None:
        if each not in self._expansions:
            self._expansions[each] = expansion(each)
        return self._expansions[each]

    def largest_singular_value(self, form: Affine, shape: tuple[int, int]) -> float:
        """A bound on it: that of the entries' magnitudes, unless a constraint gives a lower one."""
        sizes = abs(self.of(form)).max(axis=0).reshape(shape)
        own = float(np.linalg.norm(sizes, 2)) if np.isfinite(sizes).all() else np.inf
        for matrix, its_shape, limit in self._spectral:
            if its_shape in (None, shape) and same(matrix, form):
                own = min(own, limit)
        return own

    def unbounded_in(self, form: Affine) -> list[Variable]:
        """The variables under `form` that lack a bound."""
        forms = [form, *(arg for each in calls_under([form]) for arg in each.args)]
        found = {s.key: s for each in forms for s in each.terms if isinstance(s, Variable)}
        return [each for each in found.values() if np.isinf(self.of_source(each)).any()]

    def _range(self, each: Call) -> Array | tuple[Array | float, Array | float]:
        function, ends = each.function, self.of(each.args[0])
        if isinstance(function, Nonzero):
            # A bound that is within rounding of zero may be zero.
            margin = 1e-9 * abs(ends).max(axis=0)
            return (ends[0] > margin) | (ends[1] < -margin), (ends[0] != 0) | (ends[1] != 0)
        if isinstance(function, Rank):
            return 0.0, min(function.shape)
        if isinstance(function, Elementwise) and outline(function):
            return Graph(function, *ends).range()
        if isinstance(function, Times):
            corners = (ends[:, None] * self.of(each.args[1])).reshape(4, -1)
            corners[np.isnan(corners)] = 0.0  # Zero times any number.
            return corners.min(axis=0), corners.max(axis=0)
        if isinstance(function, Max):
            return each.value(ends[0]), each.value(ends[1])
        if isinstance(function, SpectralNorm | NuclearNorm | LambdaMax):
            most = self.largest_singular_value(each.args[0], function.shape)
            count = min(function.shape) if isinstance(function, NuclearNorm) else 1
            return -most if isinstance(function, LambdaMax) else 0.0, count * most
        spelt = self.expansion(each)
        ends = _everything(each.size) if spelt is None else self.of(spelt)
        if function.facts.sign == Sign.NONNEGATIVE:
            ends = np.maximum(ends, 0.0)
        return ends

    def _limit(self, form: Affine, ceiling: Array, depth: int) -> bool:
        """Learn from `form <= ceiling`, and say whether anything was learnt."""
        terms, learnt = [], False
        room, size = ceiling - form.offset, form.size
        open_ended = np.zeros(size)
        for source, linear in form.terms.items():
            ends = self.of_source(source)
            if (entries := _listed(linear, ends)) is None:
                return False
            least = (entries.values * ends[:, entries.columns]).min(axis=0)
            infinite = np.isinf(least)
            least[infinite] = 0.0
            room = room - np.bincount(entries.rows, least, size)
            open_ended += np.bincount(entries.rows, infinite, size)
            terms.append((source, entries, least, infinite))
        for source, entries, least, infinite in terms:
            limits = (room[entries.rows] + least) / entries.values
            usable = (open_ended[entries.rows] == infinite) & np.isfinite(limits)
            implied = _everything(source.size)
            for side, tighter in enumerate((np.maximum, np.minimum)):
                own = usable & ((entries.values > 0) == side)
                tighter.at(implied[side], entries.columns[own], limits[own])
            if isinstance(source, Variable):
                span = self._layout.span(source)
                ends = self.limits[:, span]
                better = self._missing[:, span] & [implied[0] > ends[0], implied[1] < ends[1]]
                ends[better] = implied[better]
                learnt |= bool(better.any())
            elif depth and np.isfinite(implied[1]).any():
                learnt |= self._limit_argument(source, implied[1], depth - 1)
        return learnt

    def _limit_argument(self, each: Call, ceiling: Array, depth: int) -> bool:
        function, argument = each.function, each.args[0]
        spectral = isinstance(function, SpectralNorm | NuclearNorm) or (
            function == Norm(2.0) and each.size == 1
        )
        if spectral:
            self._spectral.append((argument, getattr(function, "shape", None), float(ceiling[0])))
        if each.starts is not None:
            ceiling = ceiling.repeat(segment_lengths(each.starts, argument.size))
        elif spectral:
            ceiling = ceiling.repeat(argument.size)
        if isinstance(function, Square):
            ceiling = np.sqrt(np.maximum(ceiling, 0.0))
        if isinstance(function, Max | LogSumExp | Pos):
            return self._limit(argument, ceiling, depth)
        if not (spectral or isinstance(function, Abs | Square | Norm)):
            return False
        learnt = [self._limit(argument.scaled(sign), ceiling, depth) for sign in (1.0, -1.0)]
        return spectral or any(learnt)


def _everything(size: int) -> Array:
    return np.array([[-np.inf], [np.inf]]).repeat(size, axis=1)


def _listed(linear: LinearMap, ends: Array) -> Entries | None:
    """A map's nonzero entries, each once; None if there are too many to be worth writing out."""
    if isinstance(linear, Selection):
        entries = linear.entries()
    else:
        most = MOST_ENTRIES if np.isfinite(ends).any() else 1e5
        if not isinstance(linear, Entries) and linear.stored_size() > most:
            return None
        listed = sp.coo_array(linear.matrix())
        entries = Entries(listed.row, listed.col, listed.data.astype(float), linear.shape)
    kept = entries.values != 0
    return Entries(entries.rows[kept], entries.columns[kept], entries.values[kept], linear.shape)
