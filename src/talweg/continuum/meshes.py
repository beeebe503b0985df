"""Piecewise polynomials on the unit interval, and on products of it.

A mesh has k collocation points in each piece. A function whose highest derivative is of order m
has degree k - 1 + m, and its lower derivatives are continuous. Its m-th derivative is then fixed by
its values at the collocation points, so no oscillation can hide between them; and an equation of
order m at those points, with m boundary conditions, leaves nothing free.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.polynomial import legendre

from talweg.arrays import Array
from talweg.linear.maps import Entries, LinearMap


@cache
def _roots(count: int, right: int, left: int) -> Array:
    """The roots of a Jacobi polynomial: the inner points of a rule that also uses the ends."""
    from scipy.special import roots_jacobi

    return roots_jacobi(count, right, left)[0] if count else np.zeros(0)


@cache
def _rule(count: int, radau: bool) -> tuple[Array, Array]:
    """Gauss's points and weights on [-1, 1], or Radau's, which include the right end."""
    if not radau:
        return legendre.leggauss(count)
    points = np.append(_roots(count - 1, 1, 0), 1.0)
    return points, np.linalg.solve(legendre.legvander(points, count - 1).T, 2 * np.eye(count)[0])


def _legendre(points: Array, degree: int, order: int) -> Array:
    """A derivative of each Legendre polynomial, in columns."""
    values = legendre.legvander(points, max(degree - order, 0))
    return values @ _differentiation(degree, order) if order else values


@cache
def _differentiation(degree: int, order: int) -> Array:
    return legendre.legder(np.eye(degree + 1), order)


@dataclass(frozen=True, eq=False)
class Mesh:
    #: The ends of the pieces, from 0 to 1.
    edges: Array
    count: int
    #: Radau's points damp stiff components, as Gauss's do not.
    radau: bool

    @cached_property
    def widths(self) -> Array:
        return np.diff(self.edges)

    def spread(self, local: Array) -> Array:
        """The same points of [-1, 1] in every piece, a row for each."""
        share = (1 + local) / 2
        return self.edges[:-1, None] * (1 - share) + self.edges[1:, None] * share

    def quadrature(self, extra: int = 0) -> tuple[Array, Array]:
        """The collocation points and their weights, or a rule with `extra` points in each piece."""
        points, weights = _rule(self.count + extra, self.radau and not extra)
        return self.spread(points).ravel(), np.outer(self.widths / 2, weights).ravel()

    def thorough_quadrature(self) -> tuple[Array, Array]:
        """One more point in each piece, and in the outer ones a rule that is exact for 1 / sqrt(t).

        An optimiser exploits a rule that underestimates a singular integrand, on any mesh.
        """
        mesh = self if len(self.widths) > 1 else self.split(2)
        points, weights = (each.reshape(len(mesh.widths), -1)[1:-1] for each in mesh.quadrature(1))
        roots, shares = _rule(3 * self.count, False)
        near, shares = (1 + roots) ** 2 / 4, shares * (1 + roots) / 2
        first, last = mesh.widths[0], mesh.widths[-1]
        return (
            np.concatenate([first * near, points, 1 - last * near[::-1]], axis=None),
            np.concatenate([first * shares, weights, last * shares[::-1]], axis=None),
        )

    def split(self, parts: Array | int) -> "Mesh":
        """With each piece cut into so many equal ones."""
        marks = np.append(0, np.broadcast_to(parts, len(self.widths)).cumsum())
        return Mesh(np.interp(np.arange(marks[-1] + 1), marks, self.edges), self.count, self.radau)


@cache
def _shape_functions(count: int, radau: bool, smoothness: int) -> tuple[Array, Array]:
    """A piece's inner nodes, and the Legendre series that are one at a single coefficient."""
    if not smoothness:
        inner = _rule(count, radau)[0]
    else:  # Radau's points are nodes where they can be, which makes values there single entries.
        inner = _roots(
            count - smoothness, smoothness, 0 if radau and smoothness == 1 else smoothness
        )
    degree = count - 1 + smoothness
    left, right = (
        [_legendre(np.array([end]), degree, order) for order in range(smoothness)]
        for end in (-1, 1)
    )
    return inner, np.linalg.inv(np.vstack([*left, _legendre(inner, degree, 0), *right]))


class Basis:
    """The coefficients are `smoothness` derivatives at each edge, and values at nodes between."""

    def __init__(self, mesh: Mesh, smoothness: int) -> None:
        self.mesh, self.smoothness = mesh, smoothness
        self.degree = mesh.count - 1 + smoothness
        self.size = len(mesh.widths) * mesh.count + smoothness
        self._inner, self._series = _shape_functions(mesh.count, mesh.radau, smoothness)
        ends = np.arange(smoothness)
        self._orders = np.concatenate([ends, np.zeros(len(self._inner), int), ends])

    @cached_property
    def nodes(self) -> Array:
        """The place of each coefficient."""
        local = np.append(np.full(self.smoothness, -1.0), self._inner)
        return np.append(self.mesh.spread(local), np.ones(self.smoothness))

    @property
    def is_value(self) -> Array:
        return np.resize(self._orders[: self.mesh.count] == 0, self.size)

    def rows(self, shares: Array, order: int = 0) -> tuple[Array, Array]:
        """For each point, the coefficients that a derivative there depends on, and their factors.

        A point on an edge belongs to the piece that ends there.
        """
        mesh = self.mesh
        piece = np.clip(mesh.edges.searchsorted(shares) - 1, 0, len(mesh.widths) - 1)
        half = mesh.widths[piece] / 2
        local = (shares - mesh.edges[piece]) / half - 1
        factors = _legendre(local, self.degree, order) @ self._series
        if not order:
            # At a node the value is exactly one coefficient, so a condition on it is a bound.
            first = piece * mesh.count
            nearest = factors.argmax(axis=1)
            at_node = (self.nodes[first + nearest] == shares) & (self._orders[nearest] == 0)
            factors[at_node] = np.eye(self.degree + 1)[nearest[at_node]]
        if order or self.smoothness > 1:
            factors *= half[:, None] ** (self._orders - order)
        return piece[:, None] * mesh.count + np.arange(self.degree + 1), factors

    @cached_property
    def interpolation(self) -> tuple[Array, Any]:
        """Points, and the matrix that takes a function's values there to its coefficients."""
        if self.smoothness <= 1:
            return self.nodes, sp.eye_array(self.size, format="csr")
        width, pieces = self.degree + 1, len(self.mesh.widths)
        local = np.concatenate([[-1.0], _roots(width - 2, 1, 1), [1.0]])
        own = np.linalg.inv(_legendre(local, self.degree, 0) @ self._series)
        blocks = own / ((self.mesh.widths[:, None] / 2) ** self._orders)[:, :, None]
        piece, row, column = np.indices(blocks.shape).reshape(3, -1)
        rows = piece * self.mesh.count + row
        shares = width / np.bincount(rows)[rows]  # Two pieces share the coefficients at an edge.
        listed = Entries(
            rows, piece * width + column, blocks.ravel() * shares, (self.size, pieces * width)
        )
        return self.mesh.spread(local).ravel(), listed.matrix()


def evaluation(
    bases: Sequence[Basis], shares: Sequence[Array], orders: Sequence[int], copies: int
) -> LinearMap:
    """From coefficients of shape (copies, *sizes) to a derivative's values, (copies, points)."""
    columns, factors = bases[0].rows(shares[0], orders[0])
    count, size = len(columns), bases[0].size
    for basis, own, order in zip(bases[1:], shares[1:], orders[1:], strict=True):
        inner, further = basis.rows(own, order)
        columns = (columns[:, :, None] * basis.size + inner[:, None]).reshape(count, -1)
        factors = (factors[:, :, None] * further[:, None]).reshape(count, -1)
        size *= basis.size
    rows, within = factors.nonzero()
    shift = np.arange(copies)[:, None]
    listed = (rows + count * shift).ravel(), (columns[rows, within] + size * shift).ravel()
    values = np.tile(factors[rows, within], copies)
    return Entries(*listed, values, (copies * count, copies * size)).simplified()
