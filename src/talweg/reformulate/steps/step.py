"""What the steps share: a variable gives way to a formula in the others."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, compact, spread
from talweg.expressions.leaves import Variable
from talweg.functions.base import Sign
from talweg.functions.elementary import Identity
from talweg.functions.losses import Square
from talweg.functions.piecewise import Abs, Max
from talweg.linear import algebra
from talweg.linear.maps import LinearMap, Selection
from talweg.reformulate import affine, idioms
from talweg.reformulate.affine import Affine, Call, Source
from talweg.reformulate.curvature import coefficient_signs
from talweg.reformulate.model import Condition, Model
from talweg.reformulate.steps.point import Point


class Solved(NamedTuple):
    """Constraint `rows`, each rearranged as scale * (variable[entry] - value)."""

    value: Affine
    entries: Array
    scale: Array
    rows: Array

    def take(self, index: Array) -> "Solved":
        if np.array_equal(index, np.arange(self.value.size)):
            return self
        return Solved(self.value.take(index), *(part[index] for part in self[1:]))


@dataclass(frozen=True)
class Step:
    """From `before` to the equivalent `after`, by putting `formula` in place of `variable`.

    The two models number their constraint rows alike.
    """

    name: str
    before: Model
    after: Model
    variable: Variable
    formula: Affine
    #: The conditions that gave the formula.
    used: Sequence[Condition]
    successors: dict[Call, Call]
    #: Sets the multipliers of `used`, at a point that has the variable's value.
    restore_multipliers: Callable[[Point], None]

    def __str__(self) -> str:
        shown = ", ".join(f"`{condition.constraint}`" for condition in self.used[:2])
        more = f" and {len(self.used) - 2:,} more" * (len(self.used) > 2)
        return f"{self.name} `{self.variable.name}`, using {shown}{more}"


def coefficients(condition: Condition, variable: Variable) -> Selection | None:
    """How a variable enters a condition, if that is only by one entry in each row."""
    excess = condition.excess
    linear = excess.terms.get(variable)
    if type(linear) is not Selection or np.count_nonzero(linear.scale == 0):
        return None
    if any(depends(call, variable) for call in excess.calls):
        return None
    return linear if np.isfinite(excess.offset).all() else None


def depends(call: Call, variable: Variable) -> bool:
    pending, seen = [call], {call}
    while pending:
        for arg in pending.pop().args:
            if variable in arg.terms:
                return True
            pending += (unseen := [inner for inner in arg.calls if inner not in seen])
            seen.update(unseen)
    return False


def solve_for(variable: Variable, conditions: Sequence[Condition]) -> Solved:
    """Rearrange conditions for which `coefficients` holds."""
    rests, entries, scales, rows = [], [], [], []
    for excess, _, first_row, _ in conditions:
        terms = dict(excess.terms)
        linear = terms.pop(variable)
        assert isinstance(linear, Selection)
        rests.append(Affine(terms, excess.offset, excess.size))
        entries.append(linear.positions())
        scales.append(spread(linear.scale, excess.size))
        rows.append(np.arange(first_row, first_row + excess.size))
    scale = np.concatenate(scales)
    value = affine.concatenate(rests).scaled(compact(-1 / scale))
    return Solved(value, np.concatenate(entries), scale, np.concatenate(rows))


def is_nonnegative(form: Affine) -> bool:
    """Whether the form visibly is, whatever the variables' values."""

    def holds(source: Source) -> bool:
        if not isinstance(source, Call):
            return False
        if isinstance(source.function, Max):
            return is_nonnegative(source.args[0])
        return source.function.facts_given(Sign.UNKNOWN).sign == Sign.NONNEGATIVE

    return bool(np.min(form.offset) >= 0) and all(
        holds(source) and -1 not in coefficient_signs(linear)
        for source, linear in form.terms.items()
    )


class Substitution:
    """Rewrites a model's forms with `formula` in place of `variable`."""

    def __init__(self, model: Model, variable: Variable, formula: Affine) -> None:
        self.images: dict[Source, Affine] = {variable: formula}
        self.successors: dict[Call, Call] = {}
        for call in model.calls:
            args = tuple(map(self, call.args))
            if any(new is not old for new, old in zip(args, call.args, strict=True)):
                self.images[call] = self._image(call, args)

    def _image(self, call: Call, args: tuple[Affine, ...]) -> Affine:
        if isinstance(call.function, Square):  # The square of a hinge, or of a norm, is smooth.
            return idioms.power(args[0], 2.0, call.origin)
        if isinstance(call.function, Abs) and is_nonnegative(args[0]):
            self.successors[call] = Call(Identity(), args, call.origin)
            return args[0]
        self.successors[call] = Call(call.function, args, call.origin, call.starts)
        return Affine.of(self.successors[call])

    def __call__(self, form: Affine) -> Affine:
        if self.images.keys().isdisjoint(form.terms):
            return form
        # Unlike `affine.combine`, this never stacks calls, which the way back has to find again.
        maps: dict[Source, list[LinearMap]] = defaultdict(list)
        offset = form.offset
        for source, linear in form.terms.items():
            if source in self.images:
                image = self.images[source].mapped(linear)
                offset = offset + image.offset
                for inner, composed in image.terms.items():
                    maps[inner].append(composed)
            else:
                maps[source].append(linear)
        return Affine({s: algebra.add(parts) for s, parts in maps.items()}, offset, form.size)

    def conditions(self, model: Model, used: Iterable[Condition]) -> list[Condition]:
        """The model's other conditions, rewritten."""
        gone = {condition.first_row for condition in used}
        kept = (condition for condition in model.conditions if condition.first_row not in gone)
        return [condition._replace(excess=self(condition.excess)) for condition in kept]
