"""Lower a model's sorted terms to a `Composite`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array, PerEntry, compact, spread
from talweg.forms.composite import Composite
from talweg.functions.equalities import Equalities
from talweg.functions.groups import GroupPenalty
from talweg.functions.losses import Softplus, Square
from talweg.functions.penalty import Penalty
from talweg.functions.softmax import Softmax
from talweg.functions.weighted import Loss, Stacked
from talweg.linear import algebra
from talweg.linear.design import Design
from talweg.linear.maps import Selection, assemble
from talweg.linear.matrices import Dense, Matrix, Sparse
from talweg.linear.outputs import PerOutput
from talweg.reformulate import affine
from talweg.reformulate.affine import weights_of
from talweg.reformulate.design import Block, blocks_of, per_output, share_scale, split_intercept
from talweg.reformulate.model import Declined
from talweg.reformulate.terms import LossTerm, Terms

#: The most constraint rows, and entries in them, that the working-set engine carries densely.
_MOST_ROWS, _MOST_ENTRIES = 300, 2e7
#: With constraints, the most coefficients that are sure to need a place in a Gram matrix.
_MOST_DENSE = 2000
#: The most entries in the Gram matrices of all the groups.
_MOST_GROUP_ENTRIES = 5e7
_NO_ROWS = np.zeros(0, int)


def check(terms: Terms) -> None:
    """Decline what a `Composite` cannot hold, before any work on the data."""
    for call, _ in terms.others[:1]:
        if inner := call.args[0].calls:
            raise Declined(f"`{call.origin}` is applied to the nonlinear `{inner[0].origin}`")
        raise Declined(f"`{call.origin}` is neither a smooth loss nor a penalty on coefficients")
    if not (terms.losses or terms.ridges):
        raise Declined("the objective has no smooth loss")
    if len(terms.losses) > 1 and any(isinstance(t.function, Softmax) for t in terms.losses):
        raise Declined("a multinomial loss is added to another")
    rows = 0
    for condition in terms.conditions:
        rows += condition.excess.size
        if condition.excess.calls:
            raise Declined(f"`{condition.constraint}` is not linear")
        # With as many rows as coefficients, the constraints are the problem, not a side of it.
        if rows > min(_MOST_ROWS, terms.layout.size) or rows * terms.layout.size > _MOST_ENTRIES:
            raise Declined("there are more than a few linear constraints")
    if rows and terms.layout.size > _MOST_DENSE:
        l1, _, lower, upper, _ = terms.separable
        kinked = (l1 > 0) | (lower == 0) | (upper == 0)
        kinked |= terms.groups is not None and terms.groups[0] > 0
        if np.count_nonzero(~kinked) > _MOST_DENSE:
            raise Declined("with constraints, too many coefficients have no reason to be zero")
    if terms.groups is not None:
        inside = terms.groups[0] > 0
        limits = terms.separable[2:4, inside]
        if limits[np.isfinite(limits)].any():
            raise Declined("a coefficient in a group has a bound other than zero")
        if (np.bincount(terms.groups[1].astype(int)) ** 2.0).sum() > _MOST_GROUP_ENTRIES:
            raise Declined("a group is too large")


class Centring(NamedTuple):
    """The form of A @ W + c holds (A - centre) @ W + (c + centre @ W): W's entries, then c's."""

    centre: Array

    def moved(self, values: Array, sign: float) -> Array:
        """Coordinates moved to the form's origin, or with a negative sign back to the model's."""
        rows = values.reshape(len(self.centre) + 1, -1).copy()
        rows[-1] += sign * self.centre @ rows[:-1]
        return rows.ravel()


@dataclass(frozen=True)
class Lowered:
    """A `Composite` whose coordinate i is the model's `positions[i]`.

    Positions past the model's are slacks. The intercept is the model's coordinate times `level`,
    the value in its constant column. `rows` are the constraint rows that the equalities stand for.
    """

    form: Composite
    positions: Array
    level: float
    rows: Array
    centring: Centring | None = None

    def to_model(self, values: Array) -> Array:
        """Undo `level`, in values that end with the intercept's; and `centring`, in all values."""
        if self.centring is not None:
            return self.centring.moved(values, -1.0)
        return values if self.level == 1 else np.append(values[:-1], values[-1] / self.level)

    def from_model(self, x: Array) -> Array:
        values = np.append(x, np.zeros(len(self.positions) - len(x)))[self.positions]
        values[-1] *= self.level
        return values if self.centring is None else self.centring.moved(values, 1.0)


def _merged(losses: list[LossTerm]) -> LossTerm:
    if len(losses) == 2 and all(isinstance(term.function, Softplus) for term in losses):
        first, second = losses
        if affine.same(first.argument.scaled(-1.0), second.argument):  # Cross-entropy.
            return first._replace(weights=first.weights + second.weights, tilt=-second.weights)
    if len(losses) == 1:
        return losses[0]
    function = losses[0].function
    if any(term.function != function for term in losses):
        function = Stacked([(term.function, term.argument.size) for term in losses])
    weights = np.concatenate([term.weights for term in losses])
    return LossTerm(function, weights, affine.concatenate([term.argument for term in losses]))


def _absorb_linear(terms: Terms, linear: Array, blocks: list[Block], usable: Array) -> Array | None:
    """Add the linear terms to `linear`, except a part tilt @ (design @ x), whose tilt is returned.

    As part of the loss, a likelihood's `y @ (A @ x)` costs no pass over A and cancels nothing.
    """
    layout, main = terms.layout, blocks[0]
    sizes, tilt = np.zeros(len(linear)), None
    for variable, whole in terms.linear:
        for part in whole.parts if isinstance(whole, algebra.Sum) else [whole]:
            row, *rest = algebra.factors_of(part)
            inner = rest[1].index if len(rest) == 2 and type(rest[1]) is Selection else None
            if (
                rest
                and algebra.same(per_output(rest[0]) or rest[0], main.matrix)
                and (len(rest) == 1 or algebra.same(rest[1], Selection(variable.size, inner)))
                and np.array_equal(layout.positions(variable, inner), main.positions)
                and not (weights := weights_of(row))[~usable].any()
            ):
                tilt = weights if tilt is None else tilt + weights
            else:
                weights = weights_of(part)
                linear[layout.span(variable)] += weights
                sizes[layout.span(variable)] += abs(weights)
    if tilt is not None:
        for block in blocks[1:]:
            linear[block.positions] -= block.matrix.adjoint(tilt)
            sizes[block.positions] += abs(block.matrix.adjoint(abs(tilt)))
    linear[abs(linear) <= 4 * EPSILON * len(usable) ** 0.5 * sizes] = 0.0
    return tilt


def lower(terms: Terms, coefficients: slice | Array | None = None) -> Lowered:
    """Batches of rows have to share their coordinates. For them, name the `coefficients`: none of
    those is then taken for the intercept, and no data is moved to another origin.
    """
    # With nothing else to fit, the squares of coefficients are the loss.
    function, weights, argument, tilt = _merged(terms.losses or terms.ridges)
    count, constant = argument.size, terms.constant
    scale, blocks = share_scale(blocks_of(argument, terms.layout))
    offset, separable = argument.offset, terms.separable
    if terms.linear or not terms.losses:
        separable = separable.copy()
        separable[1] *= bool(terms.losses)
    if weights.min() == 0:  # A row without weight must not overflow either.
        scale, offset = scale * (weights > 0), offset * (weights > 0)

    tilted = bool(terms.linear)
    if tilted:
        scales = spread(scale, count)
        found = _absorb_linear(terms, separable[4], blocks, scales != 0)
        if found is not None:
            found = found / np.where(scales == 0, np.inf, scales)
            tilt, constant = tilt + found, constant - float(np.sum(found * offset))
        tilted = bool(separable[4].any())
    target: PerEntry = 0.0
    if not isinstance(tilt, float):
        target = -tilt / np.where(weights == 0, np.inf, weights)
        if isinstance(function, Softplus):
            # softplus(u) - u is softplus(-u), which neither cancels nor hides separable rows.
            flipped = abs(target - 1) <= 4 * EPSILON
            signs = 1.0 - 2.0 * flipped  # On labels in no order, `where` is several times slower.
            scale, offset, target = scale * signs, offset * signs, target * ~flipped
        target = compact(target)
    if isinstance(function, Softmax):
        target = np.where(weights > 0, target, 1 / function.outputs)
        _check_multinomial(function, blocks, target, scale)

    free = separable[0] + separable[1] == 0
    if terms.groups is not None:
        if (separable[4] * terms.groups[0]).any():
            raise Declined("a coefficient in a group has a linear term")
        separable, free = np.vstack([separable, terms.groups]), free & (terms.groups[0] == 0)
    if np.count_nonzero(free):
        free &= (separable[2] == -np.inf) & (separable[3] == np.inf) & (separable[4] == 0)
    equalities, rows = None, _NO_ROWS
    if terms.conditions:
        curved = separable[1] > 0
        curved[np.concatenate([block.positions for block in blocks])] = True
        if not curved.all():
            raise Declined("there are constraints, and a variable that is in no loss")
        equalities, rows, separable = _equalities(terms, separable)
        free &= ~equalities.matrix[:, : len(free)].any(axis=0)
    centring = None
    if coefficients is not None:
        free[coefficients] = False
    # Without a penalty, the shortest of many minimisers would depend on the origin.
    if (
        len(blocks) == 2
        and equalities is None
        and coefficients is None
        and not (isinstance(function, Square) and free.all())
    ):
        centring = _centre_outputs(blocks, free)
    design, positions, level = arrange(blocks, free, separable.shape[1])

    in_order = (positions[1:] > positions[:-1]).all()
    penalty = (Penalty if terms.groups is None else GroupPenalty)(
        separable if in_order else separable.take(positions, axis=1),
        ridged=bool(terms.ridges and terms.losses),
        bounded=bool(terms.bounded or terms.conditions) and bool(np.isfinite(separable[2:4]).any()),
        tilted=tilted,
    )
    loss = Loss(function, compact(weights), scale, offset, target)
    form = Composite(design, loss, penalty, constant, equalities and equalities.select(positions))
    return Lowered(form, positions, level, rows, centring)


def _centre_outputs(blocks: list[Block], free: Array) -> Centring | None:
    """With an intercept for each output, replace data far from the origin by a centred copy."""
    if sum(len(block.positions) for block in blocks) != len(free):
        return None
    main, ones = (block.matrix for block in blocks)
    if not (isinstance(main, PerOutput) and isinstance(ones, PerOutput)):
        return None
    constant = (
        ones.shape[1] == ones.outputs == main.outputs
        and isinstance(ones.data, Dense)
        and (ones.data.array == 1).all()
    )
    if not (constant and isinstance(main.data, Dense) and free[blocks[1].positions].all()):
        return None
    centre, squares = main.data.take_rows(slice(256)).moments(1.0, centred=True)
    if not ((min(main.data.shape[0], 256) * centre**2 > 4 * squares) & (squares > 0)).any():
        return None
    centre = main.data.means(1.0)
    centred = PerOutput.of(Dense(main.data.array - centre), main.outputs)
    blocks[0] = blocks[0]._replace(matrix=centred)
    return Centring(centre)


def _check_multinomial(
    function: Softmax, blocks: list[Block], target: Array, scale: PerEntry
) -> None:
    shape = (-1, function.outputs)
    scales = spread(scale, len(target)).reshape(shape)
    alike = all(isinstance(b.matrix, PerOutput) and b.matrix.outputs == shape[1] for b in blocks)
    if not alike or (scales != scales[:, :1]).any():
        raise Declined("the classes of a log-sum-exp do not share one design")
    sums = target.reshape(shape).sum(axis=1)
    if target.min() < 0 or (abs(sums - 1) > 1e-13).any():
        raise Declined("a log-sum-exp is not paired with labels that sum to one")


class Columns(NamedTuple):
    """A design, the flat coordinate of each of its columns, and the intercept column's value."""

    design: Design
    positions: Array
    level: float


def arrange(blocks: list[Block], free: Array, size: int) -> Columns:
    """A design on all `size` coordinates. A constant column on a `free` one is its intercept."""
    intercept, level = [], 1.0
    if np.count_nonzero(free) and (split := split_intercept(blocks, free)):
        blocks, position, level = split
        intercept = [np.array([position])]
    matrices, places = [block.matrix for block in blocks], [block.positions for block in blocks]
    if sum(map(len, places)) + len(intercept) < size:  # Coordinates that the rows do not depend on.
        places.append(np.setdiff1d(np.arange(size), np.concatenate(places + intercept)))
        matrices.append(_zeros(matrices[0], len(places[-1])))
    return Columns(Design(matrices, bool(intercept)), np.concatenate(places + intercept), level)


def _zeros(beside: Matrix, columns: int) -> Matrix:
    if isinstance(beside, PerOutput):
        first = np.zeros(columns, int)
        return PerOutput(_zeros(beside.data, columns), beside.outputs, np.arange(columns), first)
    rows = beside.shape[0]
    shape = (rows, columns)
    return Sparse(sp.csc_array(shape)) if rows * columns > 1e5 else Dense(np.zeros(shape))


def _equalities(terms: Terms, separable: Array) -> tuple[Equalities, Array, Array]:
    """The conditions, their rows in the model, and the penalty's rows with the slacks added."""
    layout, blocks, first = terms.layout, [], 0
    for condition in terms.conditions:
        blocks += [
            (first, layout.slots[variable.key].start, linear)  # type: ignore[union-attr]
            for variable, linear in condition.excess.terms.items()
        ]
        first += condition.excess.size
    sizes = [condition.excess.size for condition in terms.conditions]
    rows = np.concatenate([c.first_row + np.arange(c.excess.size) for c in terms.conditions])
    target = -np.concatenate([spread(c.excess.offset, c.excess.size) for c in terms.conditions])
    loose = np.repeat([not condition.is_equality for condition in terms.conditions], sizes)
    entries = assemble(blocks, (first, layout.size))
    places = entries.rows * layout.size + entries.columns
    matrix = np.bincount(places, entries.values, first * layout.size).reshape(first, -1)
    kept = target < np.inf
    if not (kept.any() and np.isfinite(matrix).all() and np.isfinite(target[kept]).all()):
        raise Declined("a constraint is not finite")
    slacks = np.eye(first)[np.ix_(kept, loose & kept)]
    added = np.zeros((len(separable), slacks.shape[1]))
    added[3], added[6:] = np.inf, layout.size + np.arange(slacks.shape[1])
    matrix = np.hstack([matrix[kept], slacks])
    equalities = Equalities(matrix, target[kept], np.arange(matrix.shape[1]) >= layout.size)
    return equalities, rows[kept], np.hstack([separable, added])
