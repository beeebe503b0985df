"""A whole problem in normal form, with its variables laid out in one flat vector."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from talweg.arrays import Array, spread
from talweg.expressions import data
from talweg.expressions.constraints import Constraint
from talweg.expressions.expression import Expression
from talweg.expressions.leaves import Variable
from talweg.linear.maps import Selection
from talweg.reformulate.affine import Affine, Call, calls_under
from talweg.reformulate.normalise import Forms, broadcast
from talweg.results.result import Slot

T = TypeVar("T")

_UNBOUNDED = np.array([[-np.inf], [np.inf]])
_MANY_BOUNDS = 10_000


class Declined(Exception):
    """A route cannot take this model. The message says why."""


class Layout:
    """The places of a problem's variables, and of its constraints' rows."""

    def __init__(self, variables: list[Variable], constraints: Sequence[Constraint]) -> None:
        self.variables, self.slots, self.size = variables, {}, 0
        for variable in variables:
            self.slots[variable.key] = Slot(variable.name, self.size, variable.size, variable.shape)
            self.size += variable.size
        self.constraints, self.rows, self.row_count = constraints, {}, 0
        for constraint in constraints:
            excess = constraint.excess
            self.rows[constraint.key] = Slot("", self.row_count, excess.size, excess.shape)
            self.row_count += excess.size

    def without(self, variable: Variable) -> "Layout":
        """The other variables, closed up. Rows keep their numbers."""
        layout = Layout([other for other in self.variables if other.key != variable.key], ())
        layout.constraints = self.constraints
        layout.rows, layout.row_count = self.rows, self.row_count
        return layout

    def span(self, variable: Variable) -> slice:
        start = self.slots[variable.key].start
        return slice(start, start + variable.size)

    def positions(self, variable: Variable, index: Array | None = None) -> Array:
        start = self.slots[variable.key].start
        return np.arange(start, start + variable.size) if index is None else start + index


class Condition(NamedTuple):
    """excess <= 0, or == 0. Its rows are numbered from `first_row` among the problem's."""

    excess: Affine
    is_equality: bool
    first_row: int
    constraint: Constraint


class Box(NamedTuple):
    """Bounds on every coordinate. `rows` and `scales` say which constraint row gave each, or -1."""

    limits: Array
    rows: Array
    scales: Array

    @staticmethod
    def declared(limits: Array) -> "Box":
        """Bounds that no constraint gave."""
        return Box(limits, np.full(limits.shape, -1), np.ones(limits.shape))

    def tighten(
        self, places: Array, rows: Array, scales: Array, offsets: Array, equalities: Array | bool
    ) -> None:
        """Add the constraint rows scales * x[places] + offsets <= 0, or == 0."""
        values = -offsets / scales + 0.0
        sides = [(scales < 0, np.maximum), (scales > 0, np.minimum)]
        for side, (applies, tighter) in enumerate(sides):
            applies |= equalities
            tighter.at(self.limits[side], places[applies], values[applies])
            sets = applies & (values == self.limits[side, places])
            self.rows[side, places[sets]] = rows[sets]
            self.scales[side, places[sets]] = scales[sets]

    def add_multipliers(self, multipliers: Array, prices: Array) -> None:
        """Credit each price, positive at a lower bound, to the row that set that bound."""
        for side, pressed in enumerate((prices > 0, prices < 0)):
            owned = pressed & (self.rows[side] >= 0)
            multipliers[self.rows[side, owned]] -= prices[owned] / self.scales[side, owned]


class Model:
    """Minimise `objective`, subject to `conditions` and to `box`, if there is one."""

    def __init__(
        self,
        layout: Layout,
        forms: Forms,
        objective: Expression,
        sense: float,
        constraints: Sequence[Constraint],
    ) -> None:
        self.layout, self.sense = layout, sense
        self._derived: dict[object, Any] = {}
        self.objective = broadcast(objective, forms, (), 1)
        if sense < 0:
            self.objective = self.objective.scaled(-1.0)
        self.conditions: list[Condition] = []
        bounds: list[Condition] = []
        for constraint in constraints:
            node = constraint.excess
            excess = broadcast(node, forms, node.shape, node.size)
            first_row = layout.rows[constraint.key].start
            condition = Condition(excess, constraint.is_equality, first_row, constraint)
            (bounds if is_bound(excess) else self.conditions).append(condition)
        declared = any(v.lower is not None or v.upper is not None for v in layout.variables)
        self.box = _box(layout, forms, bounds) if bounds or declared else None

    def without(
        self, variable: Variable, objective: Affine, conditions: list[Condition], box: Box | None
    ) -> "Model":
        """A model of the other variables. `box` is on this model's coordinates."""
        model = copy.copy(self)
        vars(model).pop("calls", None)
        model.layout, model._derived = self.layout.without(variable), {}
        model.objective, model.conditions, model.box = objective, conditions, None
        if box is not None:
            rest = Box(*(np.delete(part, self.layout.span(variable), axis=1) for part in box))
            if (rest.limits != _UNBOUNDED).any():
                model.box = rest
        return model

    def limits(self, variable: Variable) -> Array:
        """A variable's lower and upper bounds, as two rows."""
        if self.box is None:
            return np.broadcast_to(_UNBOUNDED, (2, variable.size))
        return self.box.limits[:, self.layout.span(variable)]

    def credit_bounds(self, variable: Variable, multipliers: Array, prices: Array) -> None:
        """`Box.add_multipliers`, for the prices of one variable's bounds."""
        if self.box is not None:
            own = Box(*(part[:, self.layout.span(variable)] for part in self.box))
            own.add_multipliers(multipliers, prices)

    def remember(self, derive: Callable[["Model"], T], key: object = None) -> T:
        """derive(self), worked out once for all the routes that need it."""
        key = key or derive
        if key not in self._derived:
            self._derived[key] = derive(self)
        return self._derived[key]

    @cached_property
    def calls(self) -> list[Call]:
        """Every call, after those in its arguments."""
        return calls_under([self.objective, *(each.excess for each in self.conditions)])


def is_bound(excess: Affine) -> bool:
    if len(excess.terms) != 1:
        return False
    ((source, linear),) = excess.terms.items()
    if type(source) is not Variable or type(linear) is not Selection:
        return False
    return bool(linear.scale if isinstance(linear.scale, float) else linear.scale.all())


def _box(layout: Layout, forms: Forms, bounds: list[Condition]) -> Box:
    limits = _UNBOUNDED.repeat(layout.size, axis=1)
    for variable in layout.variables:
        for side, bound in enumerate((variable.lower, variable.upper)):
            if bound is not None:
                value = np.broadcast_to(data.dense(forms[id(bound)]), variable.shape)
                limits[side, layout.span(variable)] = value.ravel()
    box = Box.declared(limits)
    if not bounds:
        return box
    listed = []
    for excess, is_equality, first_row, _ in bounds:
        ((source, linear),) = excess.terms.items()
        assert isinstance(source, Variable)
        assert isinstance(linear, Selection)
        size = excess.size
        places, rows = layout.positions(source, linear.index), first_row + np.arange(size)
        numbers = spread(linear.scale, size), spread(excess.offset, size)
        listed.append((places, rows, *numbers, np.full(size, is_equality)))
        if size > _MANY_BOUNDS:  # Joining long arrays would save no time, and doubles the memory.
            box.tighten(*listed.pop())
    if listed:
        box.tighten(*map(np.concatenate, zip(*listed, strict=True)))
    return box


def limits(model: Model) -> Array:
    """The lower and upper bounds of every coordinate, as two rows."""
    if model.box is not None:
        return model.box.limits
    return np.repeat([[-np.inf], [np.inf]], model.layout.size, axis=1)
