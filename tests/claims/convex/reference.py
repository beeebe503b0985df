"""Good points of a well-scaled model, from Clarabel through CVXPY and from enumeration."""

import itertools
import warnings
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.linalg

from . import atoms

_ACCURACY = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}


class Found(NamedTuple):
    point: np.ndarray
    #: Its value in NumPy, plus a generous price for what it violates.
    value: float
    #: Whether that is the minimum, to the solver's accuracy.
    is_least: bool


def _expression(term, z):
    argument = cp.reshape(term.matrix @ z + term.offset, term.shape, order="C")
    return cp.sum(cp.multiply(term.weight, term.atom.cvxpy(argument, term.setting)))


class _Program:
    """The convex part of a model. A rigid term is a constraint."""

    def __init__(self, model):
        self.model, self.z = model, cp.Variable(model.size)
        self.kept = [each for each in model.constraints if not each.term.atom.is_count]
        self.sides = [self._side(each) for each in self.kept]
        self.lower, self.upper = (np.full(model.size, end) for end in (model.lower, model.upper))
        self.others = [term.matrix @ self.z == 0 for term in model.terms if term.is_rigid]
        for sign, ends in (-1, self.lower), (1, self.upper):
            if (finite := np.isfinite(ends)).any():
                self.others.append(sign * self.z[finite] <= sign * ends[finite])
        terms = [term for term in model.terms if not (term.is_rigid or term.atom.is_count)]
        self.objective = cp.Minimize(sum(_expression(term, self.z) for term in terms))

    def _side(self, constraint):
        if not constraint.is_linear:
            return _expression(constraint.term, self.z) <= constraint.limit
        excess = constraint.term.matrix @ self.z + constraint.term.offset
        return excess == 0 if constraint.is_equality else excess <= 0

    def problem(self, *extra):
        return cp.Problem(self.objective, [*self.sides, *self.others, *extra])

    def solve(self, problem, zeros=None):
        """What was found, or else CVXPY's status. The rows in `zeros` are made exactly zero."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                problem.solve(cp.CLARABEL, warm_start=False, **_ACCURACY)
            except cp.SolverError:
                return "failed"
        if self.z.value is None:
            return problem.status
        point = np.clip(self.z.value, self.lower, self.upper)
        misses = [each.violation(point) for each in self.kept]
        if any(np.max(miss) > 1e-7 for miss in misses):
            return "failed"
        prices = [1 + 4 * abs(side.dual_value) for side in self.sides]
        value = sum(np.sum(price * miss) for price, miss in zip(prices, misses, strict=True))
        value += _value(self.model, point, zeros)
        if len(self.others) + len(self.sides) > 0 or zeros is not None:
            value += 1e-9 * (1 + abs(value))  # For the violations that have no price above.
        return Found(point, value, problem.status == "optimal" and abs(point).max() < 1e3)


def _value(model, point, zeros):
    return sum(
        term.weight * np.sum(~zeros) if term.atom is atoms.COUNT else term.value(point)
        for term in model.terms
        if not term.is_rigid
    )


def best(model):
    """The best point found, or else "infeasible" or "failed"."""
    if model.is_solved:
        return Found(model.planted, model.value(model.planted), True)
    if any(term.atom is atoms.RANK for term in model.all_terms):
        return "failed"
    if not model.is_convex:
        found = list(_each_support(model))
        points = [each for each in found if isinstance(each, Found)]
        is_complete = all(each == "infeasible" or getattr(each, "is_least", 0) for each in found)
        least = min(points, key=lambda each: each.value, default=None)
        return "failed" if least is None else least._replace(is_least=is_complete)
    program = _Program(model)
    found = program.solve(program.problem())
    if isinstance(found, str) and found != "infeasible":
        found = program.solve(program.problem(cp.abs(program.z) <= 2e3))
        return found._replace(is_least=False) if isinstance(found, Found) else "failed"
    return found


def _each_support(model):
    count = next(term for term in model.all_terms if term.atom is atoms.COUNT)
    most = min((c.limit for c in model.constraints if c.term is count), default=np.inf)
    choices = map(np.array, itertools.product([True, False], repeat=len(count.matrix)))
    choices = [zeros for zeros in choices if most == np.inf or np.sum(~zeros) == most]
    others = [term for term in model.all_terms if term is not count]
    if all(term.atom is atoms.SQUARE for term in others) and np.isinf(model.lower).all():
        roots = [np.sqrt(term.weight * np.ones(len(term.matrix))) for term in others]
        stacked = [np.c_[term.matrix, term.offset + np.zeros(len(term.matrix))] for term in others]
        system = np.concatenate(roots)[:, None] * np.vstack(stacked)
        for zeros in choices:
            basis = scipy.linalg.null_space(count.matrix * zeros[:, None])
            inverse = scipy.linalg.pinv(system[:, :-1] @ basis, atol=1e-10)
            point = -basis @ inverse @ system[:, -1]
            yield Found(point, _value(model, point, zeros), True)
        return
    program, held = _Program(model), cp.Parameter(len(count.matrix))
    problem = program.problem(cp.multiply(held, count.matrix @ program.z) == 0)
    for zeros in choices:
        held.value = zeros.astype(float)
        yield program.solve(problem, zeros)
