"""Read a low-rank model's other terms, constraints and bounds as blocks of rows with costs."""

from dataclasses import dataclass, replace

import numpy as np

from talweg.arrays import Array, PerEntry, compact, spread
from talweg.expressions.leaves import Variable
from talweg.forms.low_rank.costs import Ball, Boxed, Cost, Curved, Length
from talweg.functions.base import Function
from talweg.functions.losses import Huber, SmoothLoss, Square, SquaredHinge
from talweg.functions.piecewise import Abs, Max, Pinball, Pos
from talweg.functions.reductions import Norm
from talweg.linear.maps import Selection
from talweg.reformulate.affine import Affine, Call, unwrap, weights_of
from talweg.reformulate.design import as_selection
from talweg.reformulate.low_rank.spectrum import Spectrum
from talweg.reformulate.model import Condition, Declined, Model


@dataclass(frozen=True, eq=False)
class Piece:
    argument: Affine
    cost: Cost
    #: The call or the constraint that it comes from; None for bounds.
    owner: Call | Condition | None
    #: Which of the owner's rows these are. For bounds, which entries of the variable.
    kept: Array
    #: For a ball, its constraint's multiplier over the length of the duals.
    rate: float = 0.0


class Pieces:
    def __init__(self, model: Model, spectrum: Spectrum) -> None:
        self.spectrum = spectrum
        self.listed: list[Piece] = []
        self.constant = float(np.sum(model.objective.offset))
        #: The objective's linear part, which has yet to be folded into a loss.
        self.linear = Affine({}, 0.0, 1)
        for source, linear in model.objective.terms.items():
            if not isinstance(source, Call):
                self.linear.terms[source] = linear
            elif source not in spectrum.calls:
                self._add_term(source, weights_of(linear))
        self.linear = spectrum.substituted(self.linear)
        self.constant += float(np.sum(self.linear.offset))
        limits = {limit.row for limit in spectrum.nuclear.limits + spectrum.rank.limits}
        for condition in model.conditions:
            if not condition.excess.calls:
                self._add_constraint(condition.excess, condition.is_equality, condition)
            elif condition.excess.calls[0].function in (Abs(), Max()):
                self._add_band(condition)
            elif condition.first_row not in limits:
                self._add_ball(condition)
        if model.box is not None:
            self._add_bounds(model)

    def _live(self, form: Affine, weights: Array) -> tuple[Affine, Array, Array]:
        """The weighted rows that vary, their numbers, and the numbers of the constant ones."""
        if form.calls:
            raise Declined(f"`{form.calls[0].origin}` is inside another function")
        terms = {
            source: linear if type(linear) is Selection else as_selection(linear) or linear
            for source, linear in form.terms.items()
        }
        varies = np.zeros(form.size, bool)
        for linear in terms.values():
            varies |= linear.scale != 0 if type(linear) is Selection else True
        kept, fixed = (
            np.flatnonzero(varies & (weights > 0)),
            np.flatnonzero(~varies & (weights > 0)),
        )
        live = Affine(terms, form.offset, form.size).take(kept if len(kept) < form.size else None)
        return self.spectrum.substituted(live), kept, fixed

    def _add_term(self, call: Call, weights: Array) -> None:
        function, written = call.function, call.args[0]
        if not weights.any():
            return
        if weights.min() < 0:
            raise Declined(f"`{call.origin}` has a negative weight")
        if function == Norm(2.0) and call.size == 1:
            argument, kept, fixed = self._live(written, np.ones(written.size))
            if spread(written.offset, written.size)[fixed].any():
                argument, kept = self.spectrum.substituted(written), np.arange(written.size)
            cost: Cost = Length(-float(weights[0]), float(weights[0]))
        elif isinstance(function, SmoothLoss | Abs | Pos | Pinball):
            argument, kept, fixed = self._live(written, weights)
            values = function.value(spread(written.offset, written.size)[fixed])
            self.constant += float(weights[fixed] @ values)
            cost = _cost(function, weights[kept])
        else:
            raise Declined(f"`{call.origin}` is not a loss that it knows")
        if len(kept):
            self.listed.append(Piece(argument, cost, call, kept))

    def _add_constraint(self, excess: Affine, is_equality: bool, owner: Condition) -> None:
        offset = spread(excess.offset, excess.size)
        argument, kept, fixed = self._live(excess, offset != -np.inf)
        broken = offset[fixed].any() if is_equality else (offset[fixed] > 0).any()
        if (
            broken
            or not np.isfinite(offset[kept]).all()
            or (is_equality and np.isinf(offset).any())
        ):
            raise Declined("a constraint can never hold")
        if len(kept):
            self.listed.append(
                Piece(argument, Boxed(-np.inf if is_equality else 0.0, np.inf), owner, kept)
            )

    def _add_band(self, condition: Condition) -> None:
        """abs(u) <= limit, or the same of its largest entry, as two sets of linear rows."""
        excess, call = condition.excess, condition.excess.calls[0]
        linear, inner = excess.terms[call], call.args[0]
        if isinstance(call.function, Max):
            found = unwrap(inner)
            if not (
                found
                and found.function == Abs()
                and np.all(found.scale == 1)
                and not inner.has_offset
            ):
                raise Declined(f"`{call.origin}` is not the largest of some absolute values")
            inner = found.inner
        plain = (
            len(excess.terms) == 1 and not condition.is_equality and call.size in (1, inner.size)
        )
        if not (
            plain
            and type(linear) is Selection
            and linear.index is None
            and np.all(linear.scale > 0)
        ):
            raise Declined(f"the constraint on `{call.origin}` is not an upper limit")
        scale, offset = (compact(spread(part, call.size)) for part in (linear.scale, excess.offset))
        before = len(self.listed)
        for sign in (1.0, -1.0):
            self._add_constraint(inner.scaled(sign * scale).shifted(offset), False, condition)
        if call.size == 1:
            self.listed[before:] = [replace(p, kept=0 * p.kept) for p in self.listed[before:]]

    def _add_ball(self, condition: Condition) -> None:
        excess, call = condition.excess, condition.excess.calls[0]
        is_norm = call.function == Norm(2.0) and call.size == 1
        plain = excess.size == len(excess.terms) == 1 and not condition.is_equality
        if not (plain and (is_norm or isinstance(call.function, Square))):
            raise Declined(f"the constraint on `{call.origin}` is not a limit on a sum of squares")
        weights, written = weights_of(excess.terms[call]), call.args[0]
        limit = -float(np.sum(excess.offset))
        if weights.min() < 0 or limit <= 0:
            raise Declined(f"the constraint on `{call.origin}` leaves no room")
        scaled = written.scaled(float(weights[0]) if is_norm else compact(np.sqrt(weights)))
        argument, kept, fixed = self._live(scaled, np.ones(written.size))
        rest = spread(scaled.offset, scaled.size)[fixed]
        room = (limit**2 if is_norm else limit) - rest @ rest
        if room <= 0:
            raise Declined(f"the constraint on `{call.origin}` leaves no room")
        radius = float(np.sqrt(room))
        if len(kept) and radius < np.inf:
            rate = (limit if is_norm else 0.5) / radius
            self.listed.append(Piece(argument, Ball(radius), condition, kept, rate))

    def _add_bounds(self, model: Model) -> None:
        variable = self.spectrum.variable
        for other in model.layout.variables:
            if other is not variable and np.isfinite(model.limits(other)).any():
                raise Declined(f"`{other.name}` has bounds")
        lower, upper = model.limits(variable)
        if not ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
            raise Declined("some bounds contradict each other")
        pinned = lower == upper
        for chosen, ends, cost in (
            (pinned, lower, Boxed(-np.inf, np.inf)),
            (~pinned & (lower > -np.inf), lower, Boxed(-np.inf, 0.0)),
            (~pinned & (upper < np.inf), upper, Boxed(0.0, np.inf)),
        ):
            if len(kept := np.flatnonzero(chosen)):
                argument = Affine.of(variable).take(kept).shifted(-ends[kept])
                self.listed.append(Piece(self.spectrum.substituted(argument), cost, None, kept))


def _cost(function: Function, weights: Array) -> Cost:
    weight: PerEntry = compact(weights) if len(weights) else 1.0
    match function:
        case Square():
            return Boxed(-np.inf, np.inf, 0.5 / weights)
        case SquaredHinge():
            return Boxed(0.0, np.inf, 0.5 / weights)
        case Huber(delta=delta):
            return Boxed(-delta * weight, delta * weight, 1 / weights)
        case Pos():
            return Boxed(0.0, weight)
        case Pinball(quantile=quantile):
            return Boxed((quantile - 1) * weight, quantile * weight)
        case SmoothLoss():
            return curved(function, weights, np.zeros(len(weights)))
    return Boxed(-weight, weight)


def curved(loss: SmoothLoss, weights: Array, tilt: Array) -> Curved:
    low, high = (weights * end + tilt for end in loss.slope_range())
    return Curved(loss, weights, tilt, low, high)


@dataclass(frozen=True, eq=False)
class Absorbed:
    """A sparse variable that lay under an L1 penalty and in one piece, one entry to a row.

    Minimising over it only confines that piece's duals to a box, so the engines never see it.
    """

    variable: Variable
    penalty: Piece
    host: Piece
    #: How it entered the host's rows.
    selection: Selection

    def entries(self, u: Array) -> Array:
        """Its best value, given the host's rows without it."""
        cost = self.host.cost
        assert isinstance(cost, Ball | Boxed)
        softness = cost.softness(u) if isinstance(cost, Ball) else cost.softness
        left = 0.0 if softness is None else np.clip(u, softness * cost.low, softness * cost.high)
        values = np.zeros(self.variable.size)
        values[self.selection.positions()] = (left - u) / self.selection.scale + 0.0
        return values


def absorb(pieces: Pieces, variable: Variable) -> Absorbed | None:
    """Take the variable out of the pieces, if it is of that kind."""
    uses = [piece for piece in pieces.listed if variable in piece.argument.terms]
    if len(uses) != 2 or variable in pieces.linear.terms:
        return None
    penalty, host = sorted(uses, key=lambda piece: len(piece.argument.terms))
    own, selection, cost = (
        penalty.argument.terms[variable],
        host.argument.terms[variable],
        host.cost,
    )
    if not (
        isinstance(penalty.owner, Call)
        and isinstance(penalty.owner.function, Abs)
        and len(penalty.argument.terms) == 1 < len(host.argument.terms)
        and not penalty.argument.has_offset
        and isinstance(cost, Ball | Boxed)
        and np.isinf(cost.low).all()
        and np.isinf(cost.high).all()
        and type(own) is Selection
        and type(selection) is Selection
        and np.all(selection.scale)
        and np.bincount(selection.positions()).max() == 1
    ):
        return None
    each = spread(penalty.cost.high, own.shape[0]) * np.abs(own.scale)
    prices = np.bincount(own.positions(), each, variable.size)
    ends = compact(prices[selection.positions()] / np.abs(selection.scale))
    if isinstance(cost, Ball) and not np.all(ends):
        return None
    terms = {source: m for source, m in host.argument.terms.items() if source is not variable}
    argument = Affine(terms, host.argument.offset, host.argument.size)
    boxed = replace(host, argument=argument, cost=replace(cost, low=-ends, high=ends))
    pieces.listed = [boxed if p is host else p for p in pieces.listed if p is not penalty]
    return Absorbed(variable, penalty, boxed, selection)
