"""What a problem asks of its functions, which settles the kind of mesh; and what it forgot."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from talweg.continuum.meshes import Mesh
from talweg.errors import ModelError
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import Expression, in_order
from talweg.expressions.fields import (
    MOST_POINTS,
    Domain,
    Function,
    Integral,
    Interval,
    Sample,
    checked_domain,
    named,
    unknown_of,
)

Meshes = dict[int, Mesh]
Use = tuple[Function, tuple[int, ...]]

#: By the number of axes: the points in each piece, and the pieces of a first mesh.
_DEGREE, _PIECES = {1: 4, 2: 3}, {1: 12, 2: 5}


def uses_in(expression: Expression) -> list[Use]:
    return [use for use in map(unknown_of, in_order([expression])) if use]


class Survey:
    def __init__(self, objective: Expression, constraints: Sequence[Constraint]) -> None:
        if domain := checked_domain(objective):
            raise ModelError(
                f"The objective `{objective}` varies with {named(domain)}, but has to be one "
                "number. Wrap it in tw.integral, or take its value at a point."
            )
        self.objective, self.constraints = objective, constraints
        self.domains: list[Domain] = [checked_domain(c.excess, c) for c in constraints]
        self.functions: dict[int, Function] = {}
        self.intervals: dict[int, Interval] = {}
        #: For each function, its highest derivative along each axis.
        self.smoothness: dict[int, tuple[int, ...]] = {}
        #: For each interval, the most axes of a domain that it belongs to.
        self.dimensions: dict[int, int] = defaultdict(lambda: 1)
        self._sampled: set[int] = set()
        for node in in_order([objective, *(each.excess for each in constraints)]):
            self._note(node)
        self.dimensions = {key: self.dimensions[key] for key in self.intervals}
        self._radau = {
            axis.key
            for constraint, domain in zip(constraints, self.domains, strict=True)
            for axis in domain
            if constraint.is_equality and highest_order(uses_in(constraint.excess), axis) == 1
        }
        self._check_conditions()

    def _note(self, node: Expression) -> None:
        for axis in (axes := getattr(node, "domain", getattr(node, "axes", ()))):
            self.intervals[axis.key] = axis
            self.dimensions[axis.key] = max(self.dimensions[axis.key], len(axes))
        if use := unknown_of(node):
            function, orders = use
            self.functions[function.key] = function
            known = self.smoothness.get(function.key, orders)
            self.smoothness[function.key] = tuple(map(max, known, orders))
        elif type(node) is Sample:
            self._sampled.update(function.key for function, _ in uses_in(node))

    def first_meshes(self, most_pieces: dict[int, int] | None = None) -> Meshes:
        """The meshes asked for. `most_pieces` limits them, by the number of axes."""
        meshes = {}
        for key, interval in self.intervals.items():
            uses = [(self.functions[f], orders) for f, orders in self.smoothness.items()]
            dimensions = self.dimensions[key]
            count = max(interval.degree or _DEGREE[dimensions], highest_order(uses, interval))
            pieces = -(-interval.points // count) if interval.points else _PIECES[dimensions]
            pieces = min(pieces, most_pieces[dimensions]) if most_pieces else pieces
            fixed = np.unique(np.concatenate([[0.0, 1.0], interval.breaks]))
            parts = np.maximum(np.rint(pieces * np.diff(fixed)), 1).astype(int)
            meshes[key] = Mesh(fixed, count, key in self._radau).split(parts)
        if (points := self.points(meshes)) > MOST_POINTS:
            raise ModelError(
                f"A mesh of {points:,} points is over the limit of {MOST_POINTS:,}. On a rectangle "
                "`points` counts along each side."
            )
        return meshes

    def points(self, meshes: Meshes) -> int:
        """The collocation points of the largest domain."""
        sizes = {key: mesh.count * len(mesh.widths) for key, mesh in meshes.items()}
        domains = [function.domain for function in self.functions.values()]
        return max([*sizes.values(), *(int(np.prod([sizes[a.key] for a in d])) for d in domains)])

    def unanchored(self) -> list[Function]:
        """The functions that are differentiated, but have no condition at any point or edge."""
        loose = [key for key, orders in self.smoothness.items() if any(orders)]
        return [self.functions[key] for key in loose if key not in self._sampled]

    def _check_conditions(self) -> None:
        roots = [self.objective, *(each.excess for each in self.constraints)]
        nodes = in_order(roots)
        uses = [use for use in map(unknown_of, nodes) if use]
        valued = {function.key for function, orders in uses if not any(orders)}
        for key, function in self.functions.items():
            if key not in valued and function.lower is None and function.upper is None:
                raise ModelError(
                    f"Only derivatives of `{function}` appear, so any constant could be added to "
                    f"it. Add a boundary condition, such as {example_condition(function)}."
                )
        if uses_in(self.objective) or any(type(node) is Integral for node in nodes):
            return
        # With nothing to choose between solutions, the conditions have to leave only one.
        if loose := self.unanchored():
            raise ModelError(
                f"The equations for `{loose[0]}` have no boundary or initial condition, so they do "
                f"not determine it. Add one, such as {example_condition(loose[0])}."
            )
        if len(self.intervals) == 1 and all(each.is_equality for each in self.constraints):
            needed = sum(f.size * self.smoothness[key][0] for key, f in self.functions.items())
            pairs = zip(self.constraints, self.domains, strict=True)
            given = sum(each.excess.size for each, domain in pairs if not domain)
            if given < needed:
                raise ModelError(
                    f"The differential equations need {needed} boundary or initial conditions, but "
                    f"there {'is' if given == 1 else 'are'} {given}. Add the rest, or an objective."
                )


def highest_order(uses: Sequence[Use], axis: Interval) -> int:
    pairs = (
        pair for function, orders in uses for pair in zip(function.domain, orders, strict=True)
    )
    return max((order for own, order in pairs if own.key == axis.key), default=0)


def example_condition(function: Function) -> str:
    first, *others = function.domain
    return f"`{function}({', '.join(map(str, [first.ends[0], *others]))}) == 0`"
