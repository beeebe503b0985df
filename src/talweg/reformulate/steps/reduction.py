"""Apply steps for as long as one applies, and carry an answer back through them."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from talweg.arrays import Array
from talweg.expressions.leaves import Variable
from talweg.functions.base import Sign
from talweg.functions.piecewise import Nonzero
from talweg.functions.spectral import OfMatrix
from talweg.linear.rounding import term_sizes
from talweg.reformulate.affine import Call, Source
from talweg.reformulate.model import Condition, Model
from talweg.reformulate.steps.definitions import eliminate_definition, eliminate_slack
from talweg.reformulate.steps.epigraphs import eliminate_epigraph
from talweg.reformulate.steps.point import Point, Ray, Values
from talweg.reformulate.steps.step import Step

#: Each step reads the whole model, so with more variables than this it is left as written.
_MOST_VARIABLES = 64
#: Calls nested deeper than this come from a recurrence, which no step would simplify.
_DEEPEST = 32
#: A map with more entries than this is not written out to measure a violation.
_MOST_WRITTEN = 1e7


class Reduction:
    """A model as `written`, and the equivalent `model` without its auxiliary variables."""

    def __init__(self, written: Model, *, slacks_only: bool = False) -> None:
        self.written = self.model = written
        self.steps: list[Step] = []
        while step := _next_step(self.model, slacks_only):
            self.steps.append(step)
            self.model = step.after

    @property
    def eliminated(self) -> list[tuple[str, int]]:
        """Each step's name and the key of its variable."""
        return [(step.name, step.variable.key) for step in self.steps]

    def start(self, x: Array | None) -> Array | None:
        return None if x is None else Values(self.written, x).flat(self.model)

    def point(self, x: Array, multipliers: Array | None, slopes: Mapping[Call, Array]) -> Point:
        """The solution of the written model. Multipliers that cannot be recovered are NaN."""
        unknown = np.full(self.written.layout.row_count, np.nan)
        point = Point(self.model, x, unknown if multipliers is None else multipliers, slopes)
        counts = any(isinstance(call.function, Nonzero) for call in self.model.calls)
        read = point.beyond_rounding if counts else point.of
        for step in reversed(self.steps):
            limits = step.before.limits(step.variable)
            point.known[step.variable] = np.clip(read(step.formula), *limits)
            point.successors |= step.successors
            step.restore_multipliers(point)
        return point

    def ray(self, direction: Array) -> Array:
        ray = Ray(self.model, direction)
        for step in reversed(self.steps):
            ray.known[step.variable] = ray.of(step.formula)
        return ray.flat(self.written)

    def violation(self, point: Point) -> float:
        """The worst relative violation of a written row. Rows that defined a variable have none."""
        remaining = {condition.first_row for condition in self.model.conditions}
        checked = [each for each in self.written.conditions if each.first_row in remaining]
        return worst_violation(checked, point)


def worst_violation(conditions: list[Condition], point: Values) -> float:
    return max((_violation(condition, point) for condition in conditions), default=0.0)


def _violation(condition: Condition, point: Values) -> float:
    excess = condition.excess
    values = point.of(excess)
    rows = np.flatnonzero(values if condition.is_equality else values > 0)
    if not len(rows):
        return 0.0
    sizes = np.abs(np.broadcast_to(excess.offset, values.shape)[rows])
    if any(linear.stored_size() > _MOST_WRITTEN for linear in excess.terms.values()):
        for source, linear in excess.terms.items():
            sizes = sizes + term_sizes(linear, abs(point[source]))[rows]
    else:
        for source, linear in excess.take(rows).terms.items():
            sizes = sizes + abs(linear.matrix()) @ abs(point[source])
    return float((abs(values[rows]) / sizes).max())


def _next_step(model: Model, slacks_only: bool) -> Step | None:
    """Slacks go first, as they hide epigraphs; then those, as their kinks say which copy stays."""
    variables = model.layout.variables
    if not model.conditions or not 1 < len(variables) <= _MOST_VARIABLES:
        return None
    if any(call.depth > _DEEPEST for call in model.calls):
        return None
    uses: dict[Source, list[Condition]] = defaultdict(list)
    for condition in model.conditions:
        for source in condition.excess.terms:
            uses[source].append(condition)
    candidates = [variable for variable in variables if variable in uses]
    costed = model.objective.terms
    for variable in sorted(candidates, key=costed.__contains__):  # The truest slacks are free.
        if step := eliminate_slack(model, variable, uses[variable]):
            return step
    if slacks_only:
        return None
    kinks = [call for call in model.calls if not call.function.facts_given(Sign.UNKNOWN).smooth]
    kinked = {source for call in kinks for source in call.args[0].terms}
    # Rounding in a matrix worked out from other variables would spoil its rank.
    spectral = {s for c in kinks if isinstance(c.function, OfMatrix) for s in c.args[0].terms}

    def reluctance(variable: Variable) -> tuple[int, bool, int, bool]:
        # Routes want kinks and bounds on a variable's own entries. And an intercept can pass for an
        # epigraph variable, but it is small and seldom has a cost.
        bounded = bool(np.isfinite(model.limits(variable)).any())
        held = (variable in kinked) + (variable in spectral)
        return held, variable not in costed, -variable.size, bounded

    candidates.sort(key=reluctance)
    for eliminate in eliminate_epigraph, eliminate_definition:
        for variable in candidates:
            if step := eliminate(model, variable, uses[variable]):
                return step
    return None
