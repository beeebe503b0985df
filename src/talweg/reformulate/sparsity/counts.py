"""Take the counts of nonzeros out of a model."""

import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from talweg.arrays import EPSILON, Array, spread
from talweg.expressions.leaves import Variable
from talweg.forms.sparsity import Budget
from talweg.functions.losses import Square
from talweg.functions.piecewise import Abs, Nonzero
from talweg.functions.reductions import Norm, segment_lengths
from talweg.linear.maps import Selection, assemble, ranges
from talweg.reformulate import affine
from talweg.reformulate.affine import Affine, Call, Source, weights_of
from talweg.reformulate.curvature import revised
from talweg.reformulate.design import as_selection
from talweg.reformulate.model import Box, Condition, Declined, Model, limits
from talweg.reformulate.steps.point import Values


def is_count(source: Source) -> bool:
    return type(source) is Call and type(source.function) is Nonzero


def has_counts(model: Model) -> bool:
    forms = model.objective, *(each.excess for each in model.conditions)
    return any(is_count(source) for form in forms for source in form.terms)


def weighs_counts(model: Model) -> bool:
    return any(is_count(s) and weights_of(m).any() for s, m in model.objective.terms.items())


class _Items(NamedTuple):
    """Entry i of `rows` belongs to item owners[i]. `weights` has a row for each form it is in."""

    rows: Affine
    owners: Array
    weights: Array


class Coordinates(NamedTuple):
    """Rows that are factors * (x[places] - values)."""

    places: Array
    values: Array
    factors: Array


class Counts:
    """A model as the `rest`, plus a `budget` for items. An item is active unless its rows are zero.

    Usually an item is one entry of `rows`, but it may be a group: `owners` gives each row's item.
    """

    def __init__(self, model: Model) -> None:
        if not has_counts(model):
            raise Declined("there is no `norm0` term")
        self.model = model
        self.limits = [c for c in model.conditions if any(map(is_count, c.excess.terms))]
        others = [c for c in model.conditions if not any(map(is_count, c.excess.terms))]
        terms = {s: m for s, m in model.objective.terms.items() if not is_count(s)}
        self.rest = revised(model, Affine(terms, model.objective.offset, 1), others)
        for inner in filter(is_count, self.rest.calls):
            raise Declined(f"`{inner.origin}` is inside another function")
        for excess, is_equality, _, constraint in self.limits:
            if is_equality or not all(map(is_count, excess.terms)):
                raise Declined(f"`{constraint}` is not of the form norm0(...) <= constant")
        forms = [model.objective, *(each.excess for each in self.limits)]
        calls = list(dict.fromkeys(s for form in forms for s in form.calls if is_count(s)))
        self.calls, self.origin = calls, calls[0].origin
        self.rows, self.owners, weights = _merged([_items(call, forms) for call in calls], model)
        #: For every row of the `limits`; the budget leaves out those that cannot be reached.
        self.capacity = -np.concatenate([spread(f.offset, f.size) for f in forms])[1:]
        capacity = self.capacity + 4 * EPSILON * abs(self.capacity)
        rows = [each.first_row + np.arange(each.excess.size) for each in self.limits]
        self.limit_rows = np.concatenate([np.zeros(0, int), *rows])
        self.binds = binds = weights[1:].sum(axis=1) > capacity
        self.budget = Budget(weights[0], weights[1:][binds], capacity[binds])
        matters = (weights[0] > 0) | self.budget.usage.any(axis=0)
        if not (matters.any() or self.limits):
            raise Declined("`norm0` has no weight")
        if not matters.all():
            kept = matters[self.owners].nonzero()[0]
            self.rows, self.owners = self.rows.take(kept), (matters.cumsum() - 1)[self.owners[kept]]
            self.budget = Budget(
                weights[0, matters], self.budget.usage[:, matters], capacity[binds]
            )
        self.size = len(self.budget.costs)
        self.grouped = self.rows.size > self.size

    @cached_property
    def coordinates(self) -> Coordinates | None:
        """The rows, if each has a coordinate of its own and no other."""
        found = coordinates_of(self.rows, self.model)
        if found is None or np.bincount(found[0]).max(initial=0) > 1 or not found[1].all():
            return None
        return Coordinates(found[0], -self.rows.offset / found[1] + 0.0, found[1])

    @cached_property
    def matrix(self) -> sp.csr_array:
        """The rows, on the flat coordinates."""
        layout, terms = self.model.layout, self.rows.terms.items()
        placed = [(0, layout.span(v).start, linear) for v, linear in terms if type(v) is Variable]
        matrix = assemble(placed, (self.rows.size, layout.size)).matrix()
        matrix.eliminate_zeros()
        return matrix

    def per_item(self, values: Array) -> Array:
        """The length of each item's part of `values`, which has an entry for each row."""
        return np.sqrt(np.bincount(self.owners, values**2, self.size))

    def active(self, x: Array) -> Array:
        nonzero = Values(self.model, x).beyond_rounding(self.rows) != 0
        return np.bincount(self.owners, nonzero, self.size) > 0

    def slopes(self, prices: Array) -> dict[Call, Array]:
        """An `Outcome`'s, given the multipliers of holding the rows at zero."""
        whole = len(self.calls) == 1 and self.calls[0].args[0] is self.rows
        return {self.calls[0]: prices} if whole else {}

    def restricted(self, allowed: Array, objective: Affine) -> Model | None:
        """The rest, with the other items held at zero by new rows; None if bounds object."""
        held = (~allowed[self.owners]).nonzero()[0]
        model = revised(self.rest, objective, self.rest.conditions)
        if not len(held):
            return model
        first, model.layout = model.layout.row_count, copy.copy(model.layout)
        model.layout.row_count += len(held)
        if self.coordinates is None:
            zeros = Condition(self.rows.take(held), True, first, self.origin == 0)
            model.conditions = [*model.conditions, zeros]
            return model
        places, values, factors = (each[held] for each in self.coordinates)
        bounds = limits(model)
        box = model.box or Box(bounds, np.full(bounds.shape, -1), np.ones(bounds.shape))
        room = np.array([values - bounds[0, places], bounds[1, places] - values])
        if (room < 0).any():
            return None
        model.box = box = Box(*(part.copy() for part in box))
        box.limits[:, places] = values
        box.rows[:, places] = np.where(room > 0, first + np.arange(len(held)), box.rows[:, places])
        box.scales[:, places] = np.where(room > 0, factors, box.scales[:, places])
        return model

    def settled(self, x: Array, allowed: Array) -> Array:
        """The point, moved by a solver's error so that the other items are zero."""
        held, x = (~allowed[self.owners]).nonzero()[0], x.copy()
        if self.coordinates is not None:
            x[self.coordinates[0][held]] = self.coordinates[1][held]
            return x
        rows, offset = self.matrix[held], spread(self.rows.offset, self.rows.size)[held]
        if (np.diff(rows.indptr) == 2).all() and not (offset.any() or rows.sum(axis=1).any()):
            return _levelled(x, rows.indices.reshape(-1, 2), limits(self.model))
        for attempt in range(4):
            if not (self.active(x) & ~allowed).any():
                break
            if attempt % 2:  # Where x itself should vanish, its errors are all the terms there are.
                x[rows.indices[abs(x[rows.indices]) <= 1e-13 * abs(x).max()]] = 0.0
            else:
                x = np.clip(x - _shortest(rows, rows @ x + offset), *limits(self.model))
        return x


def _levelled(x: Array, pairs: Array, bounds: Array) -> Array:
    """With copies of one number on each set of coordinates that the pairs join."""
    from scipy.sparse.csgraph import connected_components

    graph = sp.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(x), len(x)))
    labels = connected_components(graph, directed=False)[1]
    levels = np.empty(labels.max() + 1)
    levels[labels] = x
    np.maximum.at(levels, labels, bounds[0])
    np.minimum.at(levels, labels, bounds[1])
    return levels[labels]


def _shortest(rows: sp.csr_array, values: Array) -> Array:
    from scipy.sparse.linalg import lsmr

    lengths = np.sqrt(rows.multiply(rows).sum(axis=1))
    scale = 1 / np.where(lengths > 0, lengths, np.inf)
    rows, values = sp.diags_array(scale) @ rows, scale * values
    if np.prod(rows.shape) <= 1e6:
        return np.linalg.lstsq(rows.toarray(), values)[0]
    return lsmr(rows, values, atol=1e-12, btol=1e-12, conlim=0, maxiter=2000)[0]


def coordinates_of(form: Affine, model: Model) -> tuple[Array, Array] | None:
    """If each row has just one of the flat coordinates: which, and its factor."""
    places, factors = np.zeros(form.size, np.intp), np.zeros(form.size)
    for variable, linear in form.terms.items():
        if type(variable) is not Variable:
            return None
        simple = linear if linear.stored_size() <= form.size else as_selection(linear)
        if simple is None:
            return None
        entries = simple.entries()
        kept = entries.values != 0
        rows = entries.rows[kept]
        if factors[rows].any() or np.bincount(rows).max(initial=0) > 1:
            return None
        places[rows] = model.layout.positions(variable, entries.columns[kept])
        factors[rows] = entries.values[kept]
    return places, factors


def _items(call: Call, forms: list[Affine]) -> _Items:
    blocks = []
    for form in forms:
        if (linear := form.terms.get(call)) is None:
            blocks.append(np.zeros((form.size, call.size)))
        else:
            matrix = weights_of(linear)[None] if form.size == 1 else linear.matrix()
            blocks.append(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())
    weights = np.vstack(blocks)
    if weights.min() < 0:
        raise Declined(f"`{call.origin}` has a negative weight or a lower limit")
    rows, owners = call.args[0], np.arange(call.size)
    while (
        rows.calls
    ):  # A sum of lengths, magnitudes or squares is zero only if all their entries are.
        (inner, linear), *more = rows.terms.items()
        known = type(inner) is Call and isinstance(inner.function, Abs | Square | Norm)
        if more or rows.has_offset or not known or (entries := linear.entries()).values.min() < 0:
            raise Declined(f"`{call.origin}` counts something that is not affine")
        assert isinstance(inner, Call)
        used = entries.values > 0
        owners, index = owners[entries.rows[used]], entries.columns[used]
        if inner.starts is not None:
            lengths = segment_lengths(inner.starts, inner.args[0].size)[index]
            owners, index = owners.repeat(lengths), ranges(inner.starts[index], lengths)
        order = np.argsort(owners, kind="stable")
        rows, owners = inner.args[0].take(index[order]), owners[order]
    return _Items(rows, owners, weights * (np.bincount(owners, minlength=call.size) > 0))


def _merged(parts: list[_Items], model: Model) -> _Items:
    """All the items, with those that are counted more than once made one."""
    distinct: list[_Items] = []
    for part in parts:
        for i, (rows, owners, weights) in enumerate(distinct):
            alike = weights.shape == part.weights.shape and np.array_equal(owners, part.owners)
            if alike and affine.same(rows, part.rows):
                distinct[i] = _Items(rows, owners, weights + part.weights)
                break
        else:
            distinct.append(part)
    shifts = np.cumsum([0] + [part.weights.shape[1] for part in distinct])
    owners = np.concatenate([p.owners + by for p, by in zip(distinct, shifts, strict=False)])
    rows = affine.concatenate([part.rows for part in distinct])
    weights = np.hstack([part.weights for part in distinct])
    if all(type(linear) is Selection and linear.is_identity for linear in rows.terms.values()):
        return _Items(rows, owners, weights)
    single = np.array_equal(owners, np.arange(shifts[-1]))
    if not single or rows.has_offset or (found := coordinates_of(rows, model)) is None:
        return _Items(rows, owners, weights)
    if found[1].all() and np.bincount(found[0]).max() == 1:
        return _Items(rows, owners, weights)
    _, first, twins = np.unique(np.where(found[1] == 0, -1, found[0]), True, True)
    totals = np.array([np.bincount(twins, row * (found[1] != 0)) for row in weights])
    return _Items(rows.take(first), np.arange(len(first)), totals)
