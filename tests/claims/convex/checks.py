"""Test each claim of a result. A fault needs a witness, so a weak reference raises no alarm."""

from dataclasses import replace

import numpy as np

import talweg as tw

from . import reference
from .atoms import LINEAR
from .model import ROUNDING, Term, rows
from .reference import Found

#: A conflict that is this share of its terms is plain in double precision.
NARROWEST = 3e-14
#: What the other solver's minimum may be out by, beside data of size one.
_SOLVER_ERROR = 1e-6


def faults(stated, written, result, tol):
    twin, status = stated.twin, result.status
    if status == "failed":
        return
    if status == "infeasible":
        if twin.is_feasible:
            yield "The planted point is feasible."
        yield from _conflict(stated, written, result.conflict)
        return
    found = "infeasible" if twin.conflict else reference.best(twin)
    if status in ("unbounded", "unattained"):
        yield from _ray(stated, written, result, found)
    else:
        try:
            x = written.flat(result.__getitem__)
        except tw.NoValueError:
            if status != "limit":
                raise
            return
        yield from _value(stated, written, result, x, found, tol)
        if status != "limit":
            yield from _feasibility(stated, x, found, tol)
        if status == "optimal" and twin.constraints and twin.is_convex and not twin.conflict:
            yield from _multipliers(stated, written, result, x, tol)


def _least_known(twin, found):
    """The least value at any point that is known to be feasible."""
    points = [twin.planted, *twin.witnesses] if twin.is_feasible else []
    points = [z for z in points if not any(np.any(c.violation(z)) for c in twin.constraints)]
    values = [twin.value(z) + sum(term.rounding(z, abs(z)) for term in twin.terms) for z in points]
    if isinstance(found, Found):
        z = found.point
        values.append(
            found.value + sum(t.rounding(z, abs(z)) for t in twin.terms if not t.is_rigid)
        )
    return min(values, default=np.inf)


def _value(stated, written, result, x, found, tol):
    model, reach, sense = stated.model, stated.reach(x), written.sense
    objective, bound = sense * result.objective, sense * result.certificate.bound
    errors = [term.rounding(x, reach) for term in model.terms]
    value, leeway = model.value(x), 1e-10 * abs(objective) + sum(errors)
    if written.definitions:  # A variable that stands for a term is only as close as its constraint.
        looseness = 1 + min(result.certificate.violation, tol) / ROUNDING
        leeway = sum(term.rounding(x, looseness * reach) for term in model.terms) + tol * abs(value)
    if not (abs(objective - value) <= leeway or (written.definitions and result.status == "limit")):
        yield f"The objective is {objective:.12g}, but the point's value is {value:.12g}."
    # A huge weight excuses nothing: some doubles lie exactly at its kinks.
    rounding = sum(e for e, term in zip(errors, model.terms, strict=True) if not term.is_rigid)
    known = stated.factor * _least_known(stated.twin, found)
    if not bound <= known + 1e-9 * abs(known) + rounding:
        yield f"The bound is {bound:.12g}, but a feasible point has {known:.12g}."
    if result.status == "local" and objective > known + 1e3 * tol * abs(known) + rounding:
        yield f"The model is convex, and a point has {known:.12g}, not {objective:.12g}."
    if result.status != "optimal":
        return
    if not abs(objective - bound) <= tol * abs(objective) + rounding:
        yield f"The objective {objective:.12g} is not within tol of its bound {bound:.12g}."
    if isinstance(found, Found) and found.is_least:
        error = (tol + _SOLVER_ERROR) * abs(known) + _SOLVER_ERROR * stated.factor
        if objective < known - 10 * error - rounding:
            yield f"The objective {objective:.12g} is below the minimum, {known:.12g}."


def _feasibility(stated, x, found, tol):
    model, reach = stated.model, stated.reach(x)
    if not ((model.lower <= x) & (x <= model.upper)).all():
        yield "A bound does not hold exactly."
    for number, each in enumerate(model.constraints):
        if not np.all(each.violation(x) <= each.allowance(x, reach, tol)):
            yield f"Constraint {number} is violated by {np.max(each.violation(x)):.3g}."
    if model.conflict:
        count, margin = model.conflict
        members = zip(model.constraints[-count:], stated.row_factors[-count:], strict=True)
        terms = sum(np.sum(each.term.sizes(x) / factors) for each, factors in members)
        if margin > NARROWEST * terms:
            yield f"The constraints conflict, by {margin / terms:.1e} of their terms."
    elif found == "infeasible" and not model.is_feasible:
        z = stated.twin_point(x)
        if any(np.max(each.violation(z)) > 1e-6 for each in stated.twin.constraints):
            yield "The constraints conflict."


def _multipliers(stated, written, result, x, tol):
    """No point nearby may take the Lagrangian below the objective."""
    twin, z = stated.twin, stated.twin_point(x)
    terms, constant, force = list(twin.terms), 0.0, 1.0
    for each, own, factors in zip(
        twin.constraints, written.constraints, stated.row_factors, strict=True
    ):
        prices = result.multiplier(own) * factors / stated.factor
        if not np.isfinite(prices).all() or (not each.is_equality and np.any(prices < 0)):
            yield f"The multipliers of `{own}` are {result.multiplier(own)}."
            return
        terms.append(replace(each.term, weight=prices * each.term.weight))
        constant -= np.sum(prices) * each.limit
        force += 1e-6 * np.sum(abs(prices))
    near = {"lower": np.maximum(twin.lower, z - 1), "upper": np.minimum(twin.upper, z + 1)}
    found = reference.best(replace(twin, terms=terms, constraints=[], **near))
    objective = written.sense * result.objective / stated.factor
    rounding = sum(term.rounding(x, stated.reach(x)) for term in stated.model.terms) / stated.factor
    if isinstance(found, Found):
        least = found.value + constant
        if least < objective - 10 * max(tol, 1e-6) * (abs(objective) + force) - rounding:
            yield f"The Lagrangian falls from {objective:.9g} to {least:.9g}, in the twin's units."


def _ray(stated, written, result, found):
    twin, direction = stated.twin, stated.twin_direction(written.flat(result.direction))
    if twin.conflict:
        if twin.conflict[1] > 1e3 * NARROWEST * (1 + abs(stated.origin).max()):
            yield "The constraints conflict."
        return
    if not abs(direction).max() > 0:
        yield "The ray is zero."
        return
    start = twin.planted
    back, near, far = (start + step * direction / abs(direction).max() for step in (-1e2, 0.1, 1e4))
    misses = [np.max(each.violation(far)) for each in twin.constraints]
    if max([*misses, np.max(twin.lower - far), np.max(far - twin.upper)]) > 1e-4:
        yield "The ray leaves the feasible set."
    error = 1e-4 + 1e-12 * abs(twin.value(near))
    if not twin.value(far) < min(twin.value(back), twin.value(near) + error):
        yield "The objective does not keep falling along the ray."
    if not isinstance(found, Found):
        return
    infimum = written.sense * result.objective / stated.factor
    error = 10 * _SOLVER_ERROR * (1 + abs(found.value))
    if infimum > found.value + error:
        yield f"The infimum is {infimum:.9g}, but a point has {found.value:.9g}."
    if found.is_least and min(twin.value(far), found.value) > infimum + 100 * error:
        yield f"The infimum is {infimum:.9g}, but the least value is {found.value:.9g}."


def _conflict(stated, written, conflict):
    """Linear members must add up to a falsehood with none to spare. Others go to the solver."""
    twin, members = stated.twin, []
    places = {each.key: i for i, each in enumerate(written.constraints)}
    for own in conflict:
        weights = np.ravel(conflict.weights(own))
        if (i := places.get(own.key)) is not None:
            member, factors = twin.constraints[i], stated.row_factors[i]
        elif own.key in {each.key for each in written.definitions}:
            yield f"The conflict includes `{own}`, which only defines a variable."
            return
        else:  # A bound of the first variable. It is a lower one if a low point violates it.
            picker = np.eye(twin.size)[twin.spans[0]]
            is_lower = ">=" in str(own)
            ends = picker @ np.nan_to_num(
                twin.lower if is_lower else twin.upper, posinf=0, neginf=0
            )
            member = rows(-picker, ends) if is_lower else rows(picker, -ends)
            factors = picker @ stated.units
        used = weights != 0
        if member.is_linear:
            offset = np.broadcast_to(member.term.offset, used.shape)[used]
            term = Term(LINEAR, member.term.matrix[used], offset, (weights * factors)[used])
            member = replace(member, term=term)
        members.append(member)
    if not members:
        yield "The conflict is empty."
    elif all(each.is_linear for each in members):
        yield from _farkas(members)
    else:
        free = {
            "lower": -np.inf,
            "upper": np.inf,
            "terms": [Term(LINEAR, np.zeros((1, twin.size)))],
        }
        found = reference.best(replace(twin, constraints=members, **free))
        if isinstance(found, Found) and (not twin.conflict or twin.conflict[1] > 1e-5):
            yield "A point satisfies every member of the conflict."


def _farkas(members):
    matrix = np.vstack([each.term.matrix for each in members])
    offset = np.concatenate([each.term.offset for each in members])
    weights = np.concatenate([each.term.weight for each in members])
    if any((each.term.weight < 0).any() for each in members if not each.is_equality):
        yield "An inequality has a negative weight in the conflict."
    if abs(weights @ matrix).max() > 1e-9 * (abs(weights) @ abs(matrix)).max():
        yield "The conflict's rows do not cancel."
    elif not weights @ offset > 0:
        yield "The conflict's rows add up to something true."
    elif np.linalg.matrix_rank(matrix) < len(matrix) - 1:
        yield "The conflict has a row to spare."
