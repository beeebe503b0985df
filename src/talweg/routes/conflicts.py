"""Name the rows and bounds of a proof of infeasibility in the user's terms."""

import numpy as np

from talweg.arrays import Array
from talweg.expressions.constraints import Constraint
from talweg.loading import importing
from talweg.reformulate.model import Model
from talweg.results.certificate import Status
from talweg.results.conflict import Conflict
from talweg.routes.plan import Outcome, Plan
from talweg.solvers.driver import Driver


def conflict_of(model: Model, weights: Array, at_bounds: Array) -> Conflict:
    """`weights` has one entry for each row; `at_bounds`, two rows, for lower and upper bounds."""
    layout, box = model.layout, model.box
    members: list[tuple[Constraint, Array]] = []
    if box is not None:
        weights = weights.copy()
        box.add_multipliers(weights, at_bounds[0])
        box.add_multipliers(weights, -at_bounds[1])
        declared = np.where(box.rows < 0, at_bounds, 0.0)
        for variable in layout.variables:
            own = declared[:, layout.span(variable)]
            for side, relation, bound in (0, ">=", variable.lower), (1, "<=", variable.upper):
                if bound is not None and own[side].any():
                    constraint = Constraint(variable, relation, bound)
                    members.append((constraint, own[side].reshape(variable.shape)))
    stated = []
    for constraint in layout.constraints:
        _, start, size, shape = layout.rows[constraint.key]
        if weights[start : start + size].any():
            stated.append((constraint, weights[start : start + size].reshape(shape)))
    members = stated + members
    return Conflict(tuple(each for each, _ in members), tuple(each for _, each in members))


def evident_conflict(model: Model, false_rows: dict[int, float]) -> Conflict | None:
    """A conflict that takes no solver to find: a row that is false, or bounds that cross."""
    if model.box is None and not false_rows:
        return None
    weights, at_bounds = np.zeros(model.layout.row_count), np.zeros((2, model.layout.size))
    if false_rows:
        row = min(false_rows)
        weights[row] = false_rows[row]
        return conflict_of(model, weights, at_bounds)
    assert model.box is not None
    lower, upper = model.box.limits
    for sides, empty in (0, lower == np.inf), (1, upper == -np.inf), (slice(None), lower > upper):
        if empty.any():
            at_bounds[sides, empty.argmax()] = 1.0
            return conflict_of(model, weights, at_bounds)
    return None


def unless_conflicting(outcome: Outcome, route: Plan, driver: Driver) -> Outcome:
    """A faster route's outcome, unless its small violation hides a conflict of linear rows."""
    if outcome.status != Status.OPTIMAL or not outcome.violation:
        return outcome
    with importing:
        from talweg.routes.conic import hidden_conflict
    return hidden_conflict(outcome, route, driver) or outcome
