"""Read a loss with a parabola for each coordinate, and the transforms that keep it that simple."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, PerEntry, spread
from talweg.functions.losses import Square
from talweg.functions.piecewise import Abs
from talweg.reformulate.affine import Affine, weights_of
from talweg.reformulate.model import Declined, Model
from talweg.reformulate.sparsity.counts import Counts, coordinates_of
from talweg.reformulate.steps.point import Ray
from talweg.reformulate.terms import Terms

#: How far from orthogonal rows may be. Some tabulated wavelet filters are right to only 1e-11.
_ORTHOGONAL = 1e-9
#: Differences have few entries in a row, even as they are stored.
_MOST_STORED = 4


class Parabolas(NamedTuple):
    """The sum of weights * (x - centres)**2 + l1 * abs(x), within bounds, plus a constant."""

    centres: Array
    weights: Array
    lower: Array
    upper: Array
    l1: Array

    def minimiser(self) -> Array:
        pull = self.l1 / (2 * np.where(self.weights > 0, self.weights, np.inf))
        shrunk = np.sign(self.centres) * np.maximum(abs(self.centres) - pull, 0.0)
        return np.clip(shrunk, self.lower, self.upper)

    def rise(self, start: Array, end: Array) -> Array:
        """How much each term grows from `start` to `end`."""
        squares = self.weights * (end - start) * ((end - self.centres) + (start - self.centres))
        inside = (self.lower <= end) & (end <= self.upper)
        return np.where(inside, squares + self.l1 * (abs(end) - abs(start)), np.inf)

    def slopes(self, x: Array, labels: Array) -> Array:
        """Of the distances. At a kink, the one that best balances the terms with its label."""
        return 2 * self.weights * (x - self.centres)


class Wedges(Parabolas):
    """The same with absolute distances, and no L1 term."""

    def rise(self, start: Array, end: Array) -> Array:
        return self.weights * (abs(end - self.centres) - abs(start - self.centres))

    def slopes(self, x: Array, labels: Array) -> Array:
        slopes, spare = self.weights * np.sign(x - self.centres), self.weights * (x == self.centres)
        totals, room = np.bincount(labels, slopes), np.bincount(labels, spare)
        return slopes - spare * np.clip(totals / np.where(room > 0, room, np.inf), -1, 1)[labels]


class FlatMap(NamedTuple):
    """The linear part of a form without calls, on the flat coordinates."""

    form: Affine
    model: Model

    def apply(self, x: Array) -> Array:
        return Ray(self.model, x).of(self.form)

    def adjoint(self, y: Array) -> Array:
        x, layout = np.zeros(self.model.layout.size), self.model.layout
        for variable, linear in self.form.terms.items():
            x[layout.span(variable)] = linear.adjoint(y)  # type: ignore[arg-type]
        return x

    def gram(self, weights: PerEntry, x: Array) -> Array:
        return self.adjoint(weights * self.apply(x))


def diagonal_of(product: Callable[[Array], Array], size: int) -> Array | None:
    """The entries of a semidefinite map, if it is diagonal; a random vector would show if not."""
    diagonal = product(np.ones(size))
    if not (np.isfinite(diagonal).all() and diagonal.min() >= 0):
        return None
    roots = np.sqrt(diagonal)
    probe = np.random.default_rng(0).uniform(-1, 1, size) / np.where(roots > 0, roots, 1.0)
    return (
        diagonal if (abs(product(probe) - diagonal * probe) <= _ORTHOGONAL * roots).all() else None
    )


def parabolas(model: Model) -> Parabolas:
    terms, size = model.remember(Terms), model.layout.size
    squares = all(isinstance(term.function, Square) for term in terms.losses)
    if terms.conditions or terms.others or terms.groups is not None or not squares:
        raise Declined("the rest of the model is not a sum of squares within bounds")
    l1, ridge, lower, upper, _ = terms.separable
    weights, pull = ridge / 2, np.zeros(size)
    for term in terms.losses:
        argument, flat = term.argument, FlatMap(term.argument, model)
        if (found := coordinates_of(argument, model)) is not None:
            diagonal = np.bincount(found[0], term.weights * found[1] ** 2, size)
        elif argument.size < sum(variable.size for variable in argument.terms):
            diagonal = None
        else:
            diagonal = diagonal_of(partial(flat.gram, term.weights), size)
        if diagonal is None:
            raise Declined("the design's columns are not orthogonal")
        weights, pull = weights + diagonal, pull - flat.adjoint(term.weights * argument.offset)
    for variable, linear in terms.linear:
        pull[model.layout.span(variable)] -= weights_of(linear) / 2
    if pull[weights == 0].any():
        raise Declined("a coordinate has a linear term and no square")
    return Parabolas(pull / np.where(weights > 0, weights, np.inf), weights, lower, upper, l1)


def wedges(model: Model) -> Wedges | None:
    """The model, if it is one absolute distance for each coordinate, within bounds."""
    terms = model.remember(Terms)
    more = terms.conditions or terms.losses or terms.linear or terms.separable[:2].any()
    if more or terms.groups is not None or len(terms.others) != 1:
        return None
    ((call, weights),) = terms.others
    found = coordinates_of(call.args[0], model) if isinstance(call.function, Abs) else None
    if found is None or not (used := weights * found[1] != 0).any():
        return None
    places, factors, offset = (
        each[used] for each in (*found, spread(call.args[0].offset, len(used)))
    )
    if np.bincount(places).max() > 1:
        return None
    centres, slopes, l1 = np.zeros((3, model.layout.size))
    centres[places], slopes[places] = -offset / factors, weights[used] * abs(factors)
    return Wedges(centres, slopes, terms.separable[2], terms.separable[3], l1)


class Chains(NamedTuple):
    """Coordinates in `order`. Item items[i] joins entry i to the one before, or is -1."""

    order: Array
    items: Array


def chains(counts: Counts) -> Chains:
    """The counted rows, if they are differences of neighbours along chains that do not meet."""
    rows, size = counts.rows, counts.model.layout.size
    stored = sum(linear.stored_size() for linear in rows.terms.values())
    other = Declined("what is counted is not the jumps along a line")
    if counts.grouped or not 0 < rows.size < size or spread(rows.offset, 1).any():
        raise other
    if stored > max(_MOST_STORED * rows.size, 1e7):
        raise other
    matrix = counts.matrix
    if (np.diff(matrix.indptr) != 2).any() or (matrix.data[::2] != -matrix.data[1::2]).any():
        raise other
    before, after = matrix.indices[::2], matrix.indices[1::2]
    if max(np.bincount(before).max(), np.bincount(after).max()) > 1:
        raise other
    order, items = np.arange(size), np.full(size, -1)
    items[after] = np.arange(rows.size)
    if (after != before + 1).any():
        from scipy.sparse.csgraph import connected_components

        labels = connected_components(abs(matrix.T) @ abs(matrix), directed=False)[1]
        order = np.argsort(labels, kind="stable")
    return Chains(order, items[order])
