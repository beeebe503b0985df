"""A problem over functions, on one mesh, as an ordinary statement."""

import copy
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from talweg.arrays import Array
from talweg.continuum.lifting import Lifting, Points, Space, grid
from talweg.continuum.meshes import Basis
from talweg.continuum.survey import Meshes, Survey, uses_in
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import CONTINUOUS, Expression, in_order
from talweg.expressions.fields import Domain, Function, Interval, Sample
from talweg.expressions.leaves import Constant, Variable
from talweg.expressions.nodes import Concatenation
from talweg.expressions.shaping import rearranged
from talweg.reformulate.affine import Affine
from talweg.reformulate.normalise import Analysis


class Imposed(NamedTuple):
    """Where a pointwise constraint holds: at the `kept` points of a grid over its domain."""

    domain: Domain
    #: Along each axis: the basis whose nodes are the points, and whether both ends are added.
    bases: tuple[Basis, ...]
    with_ends: tuple[bool, ...]
    kept: Array | slice

    def along(self) -> Iterator[Array]:
        for basis, ends in zip(self.bases, self.with_ends, strict=True):
            yield np.unique([0.0, *basis.nodes, 1.0]) if ends else basis.nodes


class Discretisation:
    """Functions become variables, and pointwise constraints become rows."""

    def __init__(self, survey: Survey, meshes: Meshes) -> None:
        self.survey, self.meshes = survey, meshes
        self.spaces: dict[int, Space] = {}
        #: By the key of each pointwise constraint.
        self.imposed: dict[int, Imposed] = {}
        lifting = self.lifting()
        for key, function in survey.functions.items():
            pairs = zip(function.domain, survey.smoothness[key], strict=True)
            bases = tuple(Basis(meshes[axis.key], order) for axis, order in pairs)
            shape = (*function.shape, *(basis.size for basis in bases))
            lower = _bound(function.lower, -np.inf, function, bases, lifting)
            upper = _bound(function.upper, np.inf, function, bases, lifting)
            coefficients = Variable(shape, name=function.name, lower=lower, upper=upper)
            self.spaces[key] = Space(coefficients, bases)

    def lifting(self) -> Lifting:
        return Lifting(self.meshes, self.spaces)

    def expressions(self) -> tuple[Expression, tuple[Constraint, ...]]:
        """The objective and the constraints, which keep their keys and print as they did."""
        survey, lifting = self.survey, self.lifting()
        twins = [copy.copy(constraint) for constraint in survey.constraints]
        corners: set[Hashable] = set()
        pairs = zip(twins, survey.domains, strict=True)
        # Values come before slopes, so that they get the corners.
        for twin, domain in sorted(pairs, key=lambda pair: _order_of(pair[0].excess)):
            if domain:
                points = self._points(twin, domain, lifting, corners)
                twin.excess = lifting.at(twin.excess, points)  # type: ignore[assignment]
            else:
                twin.excess = lifting.plain(twin.excess)  # type: ignore[assignment]
        return lifting.plain(survey.objective), tuple(twins)

    def _points(
        self, constraint: Constraint, domain: Domain, lifting: Lifting, corners: set[Hashable]
    ) -> Points:
        """As many points as the constraint's least smooth term has coefficients."""
        spare = [self._spare_smoothness(constraint.excess, axis) for axis in domain]
        bases = tuple(
            Basis(self.meshes[a.key], int(n == 1)) for a, n in zip(domain, spare, strict=True)
        )
        imposed = Imposed(domain, bases, tuple(n > 1 for n in spare), slice(None))
        points = grid(domain, imposed.along()) if any(spare) else lifting.collocation(domain)
        edges = [node for node in in_order([constraint.excess]) if _is_edge(node)]
        if constraint.is_equality and len(domain) == 1 and edges and spare[0]:
            # Two edges meet at a corner, which has room for only one of their conditions.
            ((key, shares),), kept = points.shares.items(), np.ones(points.total, bool)
            for end in 0, -1:
                place = frozenset(
                    [(key, shares[end]), (edges[0].axes[0].key, edges[0].shares.item())]
                )
                there = lifting.at(constraint.excess, Points({key: shares[[end]]}, 1))
                claim = place, self._components(there)
                kept[end] = claim not in corners
                corners.add(claim)
            imposed, points = (
                imposed._replace(kept=kept),
                Points({key: shares[kept]}, int(kept.sum())),
            )
        self.imposed[constraint.key] = imposed
        return points

    def _spare_smoothness(self, expression: Expression, axis: Interval) -> int:
        """How many more derivatives along `axis` every function in the expression could take."""
        spare = [
            smoothness - order
            for function, orders in uses_in(expression)
            for own, smoothness, order in zip(
                function.domain, self.survey.smoothness[function.key], orders, strict=True
            )
            if own.key == axis.key
        ]
        return min(spare, default=0)

    def _components(self, expression: Expression) -> Hashable:
        """The entries of functions that an expression involves."""
        sizes = {
            space.coefficients.key: int(np.prod([basis.size for basis in space.bases]))
            for space in self.spaces.values()
        }
        found: set[tuple[int, int]] = set()
        pending: list[Any] = [Analysis([expression]).run({})[id(expression)]]
        while pending:
            form = pending.pop()
            for source, linear in form.terms.items() if type(form) is Affine else ():
                if not isinstance(source, Variable):
                    pending += source.args
                elif source.key in sizes:
                    found |= {
                        (source.key, i) for i in linear.entries().columns // sizes[source.key]
                    }
        return frozenset(found)

    def coefficients(self, function: Function, values: Any) -> Array:
        """Those that interpolate `values(points)`, an array of shape (*function.shape, points)."""
        rules = [basis.interpolation for basis in self.spaces[function.key].bases]
        found = values(grid(function.domain, (shares for shares, _ in rules)))
        found = found.reshape(*function.shape, *(len(shares) for shares, _ in rules))
        for axis, (_, matrix) in enumerate(rules, function.ndim):
            front = np.moveaxis(found, axis, 0)
            mapped = matrix @ front.reshape(len(front), -1)
            found = np.moveaxis(mapped.reshape(-1, *front.shape[1:]), 0, axis)
        return found

    def given(
        self, function: Function, values: Expression, parameters: Mapping[int, Array]
    ) -> Array:
        """The coefficients of known `values`."""

        def at(points: Points) -> Array:
            found = self.lifting().at(values, points).evaluate(parameters)
            return np.broadcast_to(found, (*function.shape, points.total))

        return self.coefficients(function, at)


def _order_of(expression: Expression) -> int:
    return max((sum(orders) for _, orders in uses_in(expression)), default=0)


def _is_edge(node: Expression) -> TypeGuard[Sample]:
    return type(node) is Sample and node.shares.size == 1 and node.shares.item() in (0, 1)


def _bound(
    bound: Expression | None,
    absent: float,
    function: Function,
    bases: tuple[Basis, ...],
    lifting: Lifting,
) -> Expression | None:
    """A function's bound holds at its nodes. The coefficients that are slopes have none."""
    if bound is None:
        return None
    points = grid(function.domain, (basis.nodes for basis in bases))
    if bound.flags & CONTINUOUS:
        bound = lifting.at(bound, points)
        positions = bound.positions()
    else:
        positions = bound.positions()[..., None]
    sizes = tuple(basis.size for basis in bases)
    is_value = np.logical_and.reduce(np.meshgrid(*(b.is_value for b in bases), indexing="ij"))
    positions = np.broadcast_to(positions, (*function.shape, points.total))
    positions = np.where(is_value, positions.reshape(*function.shape, *sizes), bound.size)
    listed = Concatenation((bound, Constant(absent, "No bound", infinite=True)))
    return rearranged(listed, positions, "{}")
