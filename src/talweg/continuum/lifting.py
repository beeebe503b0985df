"""Evaluate an expression of functions at many points at once, as an ordinary expression.

A node that varies over a domain gains a last axis, with an entry for each point.
"""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array, Shape, pick
from talweg.continuum.meshes import Basis, Mesh, evaluation
from talweg.continuum.survey import Meshes, uses_in
from talweg.errors import ModelError
from talweg.expressions.expression import CONTINUOUS, NEW_AXIS, Expression, in_order
from talweg.expressions.fields import Domain, Integral, Interval, Known, Sample, domains, unknown_of
from talweg.expressions.leaves import Constant, Symbol, Variable
from talweg.expressions.nodes import Apply, Combination, Concatenation, Mapped, MatMul, written
from talweg.expressions.shaping import rearranged
from talweg.functions.elementary import Power, Raise, Times
from talweg.linear.maps import Entries, LinearMap, Selection
from talweg.linear.matrices import Dense


class Points(NamedTuple):
    """By the key of each axis, how far along it each of `total` points lies."""

    shares: Mapping[int, Array]
    total: int

    def times(self, inner: "Points") -> "Points":
        """Every pair of points, with those of `inner` changing fastest."""
        shares = {key: own.repeat(inner.total) for key, own in self.shares.items()}
        shares |= {key: np.tile(own, self.total) for key, own in inner.shares.items()}
        return Points(shares, self.total * inner.total)


NOWHERE = Points({}, 1)


def grid(domain: Domain, along: Iterable[Array]) -> Points:
    points = NOWHERE
    for axis, shares in zip(domain, along, strict=True):
        points = points.times(Points({axis.key: shares}, len(shares)))
    return points


class Space(NamedTuple):
    """A function on a mesh: the variable of its coefficients, and its basis along each axis."""

    coefficients: Variable
    bases: tuple[Basis, ...]


class Lifting:
    """It remembers what it has built, so that expressions share their common parts."""

    def __init__(self, meshes: Meshes, spaces: Mapping[int, Space]) -> None:
        self.meshes, self.spaces = meshes, spaces
        self._domains: dict[int, Domain] = {}
        self._plain: dict[int, Expression] = {}
        self._lifted: dict[tuple[Any, int], Expression] = {}
        self._grids: dict[Any, Points] = {}
        self._alive: list[Any] = []  # An id stays unique only while its object lives.

    def points(self, key: Any, make: Callable[[], Points]) -> Points:
        if key not in self._grids:
            self._grids[key] = make()
        return self._grids[key]

    def mesh(self, axis: Interval) -> Mesh:
        if axis.key not in self.meshes:
            raise ModelError(f"`{axis}` is not an Interval of the solved problem.")
        return self.meshes[axis.key]

    def collocation(self, domain: Domain, extra: int = 0) -> Points:
        rules = (self.mesh(axis).quadrature(extra)[0] for axis in domain)
        return self.points((extra, *(axis.key for axis in domain)), lambda: grid(domain, rules))

    def plain(self, root: Expression) -> Expression:
        """`root`, which varies with no coordinate, with its integrals and samples worked out."""
        self._prepare(root)
        return self._plain.get(id(root), root)

    def at(self, root: Expression, points: Points) -> Expression:
        """`root` at each point, of shape (*root.shape, points.total)."""
        self._prepare(root)
        return self._everywhere(root, points)

    def _prepare(self, root: Expression) -> None:
        self._alive.append(root)
        self._domains |= domains([root])
        for node in in_order([root]):
            if node.flags & CONTINUOUS and not (
                id(node) in self._domains or id(node) in self._plain
            ):
                if isinstance(node, Integral | Sample):
                    twin = _reshaped(self._bound(node, NOWHERE), node.shape)
                else:
                    twin = copy.copy(node)
                    twin.args = tuple(self._plain.get(id(arg), arg) for arg in node.args)
                    twin.flags = node.flags & NEW_AXIS
                    for arg in twin.args:
                        twin.flags |= arg.flags
                twin.notation = node.notation
                self._plain[id(node)] = twin

    def _everywhere(self, root: Expression, points: Points) -> Expression:
        self._alive.append(points)

        def is_end(node: Expression) -> bool:
            return id(node) not in self._domains or isinstance(node, Integral | Sample)

        for node in in_order([root], stop=is_end):
            if id(node) in self._domains and (key := _key(node, points)) not in self._lifted:
                twin = self._lifted[key] = self._lift(node, points)
                name = (
                    node.name.replace("{", "{{").replace("}", "}}")
                    if isinstance(node, Symbol)
                    else ""
                )
                twin.notation = (name, ()) if name else node.notation
        return _stretched(self._operand(root, points), (*root.shape, points.total))

    def _operand(self, node: Expression, points: Points) -> Expression:
        """The node at the points; if it is the same at all, with a last axis that broadcasts."""
        if id(node) in self._domains:
            return self._lifted[_key(node, points)]
        plain = self._plain.get(id(node), node)
        return _reshaped(plain, (*node.shape, 1)) if node.shape else plain

    def _lift(self, node: Expression, points: Points) -> Expression:
        count, shape = points.total, (*node.shape, points.total)
        if isinstance(node, Symbol):
            return self._leaf(node, points)
        if isinstance(node, Integral | Sample):
            return self._bound(node, points)
        if type(node) is MatMul:
            return self._product(node, points)
        if type(node) is Apply:
            return self._applied(node, points)
        args = tuple(self._operand(arg, points) for arg in node.args)
        if type(node) is Combination:
            return Combination(shape, args, node.coefficients, "")
        if type(node) is Mapped:
            return Mapped(shape, args[0], _at_each(node.linear, count), "")
        parts = (
            _stretched(new, (*old.shape, count)) for old, new in zip(node.args, args, strict=True)
        )
        return _reshaped(Concatenation(tuple(parts)), shape)

    def _leaf(self, node: Symbol, points: Points) -> Expression:
        if type(node) is Interval:
            shares, (lower, upper) = points.shares[node.key], node.limits or node.ends
            return _reshaped(Constant(1 - shares, "") * lower + Constant(shares, "") * upper)
        if type(node) is Known:
            return _reshaped(_known_values(node, points))
        function, orders = unknown_of(node) or (node, ())
        if function.key not in self.spaces:
            raise ModelError(f"`{function}` is not a function of the solved problem.")
        coefficients, bases = self.spaces[function.key]
        domain = self._domains[id(node)]
        linear = evaluation(bases, [points.shares[axis.key] for axis in domain], orders, node.size)
        values: Expression = Mapped((*node.shape, points.total), coefficients, linear, "{}")
        for axis, order in zip(domain, orders, strict=True):
            if order:
                values = values / _length(axis) ** order
        return values

    def _bound(self, node: Integral | Sample, points: Points) -> Expression:
        field, count = node.args[0], points.total
        if isinstance(node, Sample):
            shares = node.shares.reshape(len(node.axes), -1)
            own = Points(
                dict(zip((a.key for a in node.axes), shares, strict=True)), shares.shape[1]
            )
            values = self._everywhere(field, points.times(own))
            order = np.moveaxis(values.positions().reshape(field.size, count, -1), 2, 0)
            return rearranged(values, order.reshape(*node.shape, count), "")
        own, weights = self._quadrature(field, node.axes)
        values = self._everywhere(field, points.times(own) if points.shares else own)
        sums = node.size * count
        linear: LinearMap = Dense(weights[None])
        if sums > 1:
            places = np.arange(values.size)
            linear = Entries(
                places // own.total, places, np.tile(weights, sums), (sums, values.size)
            )
        total: Expression = Mapped((*node.shape, count), values, linear, "{}")
        for axis in node.axes:
            total = total * _length(axis)
        return total

    def _quadrature(self, field: Expression, axes: Domain) -> tuple[Points, Array]:
        """The collocation points, where controls and equations live, unless they miss too much."""
        uses, meshes = uses_in(field), [self.mesh(axis) for axis in axes]
        spaces = [self.spaces[function.key] for function, _ in uses if function.key in self.spaces]
        continuous = all(basis.smoothness for space in spaces for basis in space.bases)
        if len(axes) == 1 and continuous and not meshes[0].radau:
            shares, weights = meshes[0].thorough_quadrature()
            return self.points(("thorough", axes[0].key), lambda: grid(axes, [shares])), weights
        # On a rectangle, a gradient at the collocation points alone would miss a chequerboard.
        extra = int(any(len(orders) > 1 and any(orders) for _, orders in uses))
        product = math.prod(np.ix_(*(mesh.quadrature(extra)[1] for mesh in meshes)))
        return self.collocation(axes, extra), np.ravel(product)

    def _product(self, node: MatMul, points: Points) -> Expression:
        left, right = node.args
        count, shape, inner = points.total, (*node.shape, points.total), right.shape[0]
        if id(left) not in self._domains:
            matrix, columns = self._plain.get(id(left), left), self._operand(right, points)
            return _reshaped(matrix @ _reshaped(columns, (inner, columns.size // inner)), shape)
        a = _reshaped(self._operand(left, points), (left.size // inner, inner, 1, count))
        b = self._operand(right, points)
        b = _reshaped(b, (inner, right.size // inner, b.shape[-1]))
        products = Apply((a.shape[0], inner, b.shape[1], count), Times, (a, b), "")
        return _reshaped(written(products, "{} * {}", left, right).sum(axis=1), shape)

    def _applied(self, node: Apply, points: Points) -> Expression:
        count, shape = points.total, (*node.shape, points.total)
        operands, settings = node.args[: node.arity], node.args[node.arity :]
        args = tuple(self._operand(arg, points) for arg in operands)
        if any(id(setting) in self._domains for setting in settings):
            if node.make is not Power:
                raise ModelError(f"The settings of `{node}` cannot vary from point to point.")
            return Apply(shape, Raise, (*args, self._operand(settings[0], points)), "")
        settings = tuple(self._plain.get(id(setting), setting) for setting in settings)
        if node.starts is None:
            if node.arity == 1 and operands[0].shape != node.shape:
                raise ModelError(f"`{node}` is a function of a whole matrix, and cannot vary.")
            return Apply(shape, node.make, args, "", settings)
        size = operands[0].size
        by_point = rearranged(args[0], args[0].positions().reshape(size, count).T, "{}")
        starts = np.add.outer(size * np.arange(count), node.starts).ravel()
        reduced = Apply((count, node.size), node.make, (by_point,), "", settings, starts)
        reduced.notation = node.notation
        return rearranged(reduced, reduced.positions().T.reshape(shape), "")


def _key(node: Expression, points: Points) -> tuple[Any, int]:
    use = unknown_of(node)
    return id(node) if use is None else (use[0].key, use[1]), id(points)


def _length(axis: Interval) -> Any:
    lower, upper = axis.limits or axis.ends
    return upper if type(lower) is Constant and lower.value == 0 else upper - lower


def _reshaped(node: Expression, shape: Shape | None = None) -> Expression:
    return Mapped(node.shape if shape is None else shape, node, Selection(node.size), "{}")


def _stretched(node: Expression, shape: Shape) -> Expression:
    if node.shape == shape:
        return node
    return rearranged(node, np.broadcast_to(node.positions(), shape), "{}")


def _at_each(linear: LinearMap, count: int) -> LinearMap:
    """The map applied to the values at each of `count` points."""
    each, shape = np.arange(count), (linear.shape[0] * count, linear.shape[1] * count)

    def spaced(positions: Array) -> Array:
        return np.add.outer(positions * count, each).ravel()

    if type(linear) is Selection:
        scale = pick(linear.scale, np.arange(shape[0]) // count)
        return Selection(shape[1], None if linear.index is None else spaced(linear.index), scale)
    listed = linear.entries()
    return Entries(spaced(listed.rows), spaced(listed.columns), listed.values.repeat(count), shape)


def _known_values(node: Known, points: Points) -> Expression:
    coordinates = []
    for axis in node.domain:
        if axis.limits is None:
            raise ModelError(f"`{node}` needs an Interval whose ends are numbers.")
        shares = points.shares[axis.key]
        coordinates.append(axis.limits[0] * (1 - shares) + axis.limits[1] * shares)
    values, shape = np.asarray(node.function(*coordinates)), (points.total, *node.shape)
    if values.shape not in (shape, node.shape, ()):
        raise ModelError(
            f"`{node}` gave shape {values.shape} for {points.total} points, but needs {shape}."
        )
    return Constant(np.moveaxis(np.broadcast_to(values, shape), 0, -1), f"The value of `{node}`")
