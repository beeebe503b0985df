"""Lower a least-squares model with counts to a `Subsets`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import Array, PerEntry, compact, spread
from talweg.forms.sparsity import SubsetFit, Subsets
from talweg.functions.losses import Square
from talweg.functions.reductions import Norm
from talweg.linear.matrices import Dense, Matrix
from talweg.linear.rounding import without_rounding
from talweg.reformulate import affine
from talweg.reformulate.affine import Affine, weights_of
from talweg.reformulate.composite import arrange
from talweg.reformulate.design import blocks_of, share_scale
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.sparsity.counts import Counts
from talweg.reformulate.terms import Terms

#: The most entries in a dense matrix that a change of coordinates makes.
_MOST_ENTRIES = 2e7
#: Equations hold if this share of their right-hand side is left.
_EXACT = 1e-12


class Squares(NamedTuple):
    """weights @ residual**2 + ridge @ x**2 + linear @ x: an objective, or under a `ceiling`."""

    residual: Affine
    weights: Array
    ridge: Array
    linear: Array
    ceiling: float | None = None
    #: Whether the residual has to vanish, so that its weights are free to choose.
    is_exact: bool = False


def squares_of(rest: Model) -> Squares:
    """The squares of the objective, or if that is a constant, of the constraints. No bounds."""
    size, conditions = rest.layout.size, rest.conditions
    other = Declined("the rest of the model is not least squares")
    if rest.objective.terms:
        terms = rest.remember(Terms)
        losses, (l1, ridge) = terms.losses or terms.ridges, terms.separable[:2]
        if conditions or terms.others or terms.groups is not None or l1.any() or not losses:
            raise other
        if not all(isinstance(term.function, Square) for term in losses):
            raise other
        linear = np.zeros(size)
        for variable, row in terms.linear:
            linear[rest.layout.span(variable)] = weights_of(row)
        residual = affine.concatenate([term.argument for term in losses])
        weights = np.concatenate([term.weights for term in losses])
        return Squares(residual, weights, ridge / 2 * bool(terms.losses), linear)
    none = np.zeros(size)
    if conditions and all(each.is_equality and not each.excess.calls for each in conditions):
        residual = affine.concatenate([each.excess for each in conditions])
        return Squares(residual, np.ones(residual.size), none, none, 0.0, is_exact=True)
    if len(conditions) != 1 or conditions[0].is_equality:
        raise other
    excess = conditions[0].excess
    if excess.size != 1 or len(excess.terms) != 1 or not excess.calls:
        raise other
    (call,), limit = excess.calls, -float(np.sum(excess.offset))
    weights, residual = weights_of(excess.terms[call]), call.args[0]
    if residual.calls or weights.min() < 0 or not 0 <= limit < np.inf:
        raise other
    if call.function == Norm(2.0) and call.size == 1:
        weights, limit = np.full(residual.size, weights[0] ** 2), limit**2
    elif not isinstance(call.function, Square):
        raise other
    return Squares(residual, weights, none, none, limit, is_exact=not limit)


@dataclass(frozen=True)
class Lowered:
    """The model's x[positions] is origin + basis @ solution. Column j is item items[j]."""

    form: Subsets
    constant: float
    positions: Array
    origin: Array
    #: None stands for the identity, but for the intercept's `level`.
    basis: Array | None
    level: float
    items: Array
    #: Whether the form's squares are the model's objective, on the user's own numbers.
    is_direct: bool

    def to_model(self, solution: Array) -> Array:
        x = np.empty(len(self.positions))
        if self.basis is None:
            solution[-1] /= self.level
        x[self.positions] = self.origin + (
            solution if self.basis is None else self.basis @ solution
        )
        return x

    def prices(self, fit: SubsetFit, counts: Counts) -> Array:
        """The multipliers of holding the counted rows at zero."""
        scales, prices = self.form.scales, np.zeros(counts.size + 1)
        prices[self.items] = 2 * self.form.products(fit.residual) / np.where(scales, scales, np.inf)
        prices[self.items[fit.support]] = 0.0
        return prices[:-1] / (1.0 if counts.coordinates is None else counts.coordinates.factors)


def lower(counts: Counts, squares: Squares) -> Lowered:
    budget, layout = counts.budget, counts.model.layout
    if counts.grouped or len(budget.usage) > 1:
        raise Declined("there are groups, or several limits")
    residual, size, places = squares.residual, layout.size, counts.coordinates
    items, origin = np.full(size, -1), np.zeros(size)
    if places is not None:
        items[places[0]], origin[places[0]] = np.arange(counts.size), places[1]
    elif counts.size > size or size * max(size, residual.size) > _MOST_ENTRIES:
        raise Declined("the counted transform cannot serve as coordinates")
    is_plain = places is not None and not (squares.linear.any() or squares.ridge @ abs(origin))
    scale, blocks = share_scale(blocks_of(residual, layout))
    free = (items < 0) & (squares.ridge == 0) & is_plain
    design, positions, level = arrange(blocks, free, size)
    scales, offset = spread(scale, residual.size), spread(residual.offset, residual.size)
    response = -offset / np.where(scales == 0, np.inf, scales)
    matrix, weights = design.matrix(), squares.weights * scales**2
    unfitted = float(squares.weights @ np.where(scales == 0, offset, 0.0) ** 2)
    constant = float(np.sum(counts.rest.objective.offset))
    items, ridge = (each[positions[: design.features]] for each in (items, squares.ridge))
    origin, basis = origin[positions], None
    if not is_plain:
        if matrix.shape[0] * size > _MOST_ENTRIES:
            raise Declined("the design is too large to write out")
        ridged = ridge.nonzero()[0]
        penalised = np.zeros((len(ridged), size))
        penalised[np.arange(len(ridged)), ridged] = 1.0
        dense = np.vstack([matrix.rows(slice(None)), penalised])
        weights, response = np.append(weights, ridge[ridged]), np.append(response, 0.0 * ridged)
        if squares.linear.any():
            shift = _absorbed(squares.linear[positions], dense, weights)
            constant += float(weights @ (shift * (2 * response - shift)))
            response = response - shift
        matrix, ridge = Dense(dense), np.zeros(size)
    if origin.any():
        response = response - matrix.apply(origin[: design.features])
    if places is None:
        basis, origin, items = _coordinates(counts, positions)
        response = response - dense @ origin
        matrix = Dense(without_rounding(dense @ basis, abs(dense) @ abs(basis)))
    ceiling, row_weights = squares.ceiling, compact(weights)
    if ceiling is None:
        constant += unfitted
    elif unfitted > ceiling:
        raise Declined("a row cannot be met")
    else:
        if squares.is_exact:
            row_weights = _balanced(matrix, response, weights > 0, design.intercept)
        noise = _EXACT**2 * float(np.sum(row_weights * response**2))
        ceiling = (ceiling - unfitted) * (1 + _EXACT) + noise
    costs, usage = (
        np.append(each, 0.0)[items] for each in (budget.costs, budget.usage.sum(axis=0))
    )
    limit = float(budget.capacity.sum())
    form = Subsets(
        matrix, row_weights, response, design.intercept, ridge, costs, usage, limit, ceiling
    )
    is_direct = is_plain and ceiling is None and not origin.any()
    return Lowered(form, constant, positions, origin, basis, level, items, is_direct)


def _absorbed(linear: Array, design: Array, weights: Array) -> Array:
    """The s with 2 * design.T @ (weights * s) = linear, which moves that term into the response."""
    roots = np.sqrt(weights)
    rows = design * roots[:, None]
    lengths = np.linalg.norm(rows, axis=0)
    lengths[lengths == 0] = 1.0
    rows, wanted = rows / lengths, linear / lengths / 2
    shift = np.linalg.lstsq(rows.T, wanted)[0]
    if abs(shift @ rows - wanted).max() > _EXACT * abs(wanted).max():
        raise Declined("the linear term is not part of a square")
    return shift / np.where(roots > 0, roots, np.inf)


def _coordinates(counts: Counts, positions: Array) -> tuple[Array, Array, Array]:
    """A basis and an origin in which the first coordinates are the counted rows; their items."""
    from scipy.linalg import lu_factor, lu_solve, qr

    rows = counts.matrix[:, positions].toarray()
    count, size = rows.shape
    balanced = rows / (abs(rows).max(axis=0) + ~rows.any(axis=0))
    balanced /= abs(balanced).max(axis=1, keepdims=True) + ~rows.any(axis=1, keepdims=True)
    triangle, order = qr(balanced, mode="r", pivoting=True)
    if abs(triangle[count - 1, count - 1]) <= 1e-9:
        raise Declined("the counted rows are dependent")
    solved, others = np.sort(order[:count]), order[count:]
    offset = spread(counts.rows.offset, count)
    sides = np.column_stack([np.eye(count), -rows[:, others], -offset])
    basis = np.zeros((size, size + 1))
    basis[solved] = lu_solve(lu_factor(rows[:, solved]), sides)
    basis[others, np.arange(count, size)] = 1.0
    return basis[:, :-1], basis[:, -1], np.append(np.arange(count), np.full(size - count, -1))


def _balanced(matrix: Matrix, response: Array, used: Array, intercept: bool) -> PerEntry:
    """Weights under which equations count alike, whatever their units and their unknowns'."""
    entries = matrix.matrix()
    squares = entries.multiply(entries) if sp.issparse(entries) else entries**2
    extra = np.column_stack([response**2, np.full(len(response), float(intercept))])
    weights = used.astype(float)
    for _ in range(30):
        totals = [weights @ each for each in (squares, extra)]
        first, second = (1 / np.where(each > 0, each, np.inf) for each in totals)
        sums = squares @ first + extra @ second
        previous, weights = weights, used / np.where(sums > 0, sums, np.inf)
        change = weights[weights > 0] / previous[weights > 0]
        if not len(change) or not change.max() > 2 * change.min():
            break
    return weights
