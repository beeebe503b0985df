"""Bounds and constraints around a model's planted point: tight, slack, redundant or in conflict."""

from dataclasses import replace

import numpy as np

from .atoms import ABS, NORM, SQUARE
from .data import design, numbers, pick
from .model import Constraint, Term, rows


def _slack(rng, count):
    return abs(numbers(rng, count, grid=4)) * (rng.random(count) < 0.6)


def _picker(model):
    """The rows that read the first variable."""
    return np.eye(model.size)[model.spans[0]]


def bounds(model, rng):
    picker = _picker(model)
    count, point = len(picker), picker @ model.planted
    lower = pick(rng, np.full(count, min(point.min(), 0)), point - _slack(rng, count))
    upper = pick(rng, None, np.full(count, point.max()), point + _slack(rng, count))
    if rng.random() < 0.5:
        model.constraints.append(rows(-picker, lower))
        model.constraints += [] if upper is None else [rows(picker, -upper)]
        return
    others = np.full(model.size - count, np.inf)
    model.lower = np.append(lower, -others)
    model.upper = np.inf if upper is None else np.append(upper, others)


def linear(model, rng, most=3):
    picker, count = _picker(model), rng.integers(1, most + 1)
    matrix = pick(rng, design(rng, count, len(picker)), np.ones((1, len(picker)))) @ picker
    if rng.random() < 0.25:
        matrix = np.vstack([matrix, matrix.sum(axis=0)])
    is_equality = rng.random() < 0.4
    offset = -matrix @ model.planted - (0 if is_equality else _slack(rng, len(matrix)))
    model.constraints.append(rows(matrix, offset, is_equality=is_equality))


def limit(model, term, rng):
    """A limit on a term, which the planted point meets."""
    value = term.value(model.planted)
    # A limit of zero on squares has no multiplier.
    room = pick(rng, 1 + 2**-10, 1.25, 4) * value or float(term.atom.degree == 2)
    model.constraints.append(Constraint(term, room))


def conflict(model, rng):
    """Rows that add up to 0 <= -margin, bounds that cross, or a ball that misses a plane."""
    picker, kind = _picker(model), pick(rng, "rows", "rows", "rows", "ball", "crossed", "constant")
    if kind in ("crossed", "constant"):
        margin, row = 2.0 ** rng.integers(-20, 2), picker[[-1]] * (kind == "crossed")
        level = row @ model.planted
        model.constraints += [rows(row, -level), rows(-row, level + margin)]
    elif kind == "ball":
        margin, atom = 2.0 ** rng.integers(-10, 2), pick(rng, NORM, SQUARE, ABS)
        ball = Term(atom, picker, -picker @ model.planted)
        plane = rows(-picker[0], np.array([model.planted[0] + 1 + margin]))
        model.constraints += [Constraint(ball, 1.0), plane]
    else:
        margin = 2.0 ** pick(rng, rng.integers(-10, 2), rng.integers(-44, -10))
        matrix = design(rng, rng.integers(1, 4), len(picker)) @ picker
        total = matrix.sum(axis=0)
        first = rows(matrix, -matrix @ model.planted, is_equality=rng.random() < 0.3)
        model.constraints += [first, rows(-total, np.array([total @ model.planted + margin]))]
    model.conflict, model.is_feasible = (2, margin), False


def some(model, rng, *, bounded=0.25, constrained=0.2, conflicting=0.06):
    """The model, with each kind of constraint at the given chance."""
    for add, chance in (bounds, bounded), (linear, constrained), (conflict, conflicting):
        if rng.random() < chance:
            add(model, rng)
    return model


def rigid(term, rng):
    return replace(term, weight=10.0 ** rng.integers(7, 15), is_rigid=True)
