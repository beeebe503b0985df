"""Well-scaled models, in kinds that between them reach every route."""

from dataclasses import replace

import numpy as np

from . import atoms, sides
from .atoms import KINKED, SMOOTH
from .data import coefficients, design, numbers, pick, response, strength, weights
from .model import Constraint, Model, Term, rows
from .solved import planted


def _losses(atom, matrix, point, rng):
    """The terms of a loss, on data that `point` roughly explains."""
    fitted, weight = matrix @ point, weights(rng, len(matrix)) if atom.entrywise else 1.0
    observed = response(rng, fitted)
    if atom in (atoms.LOGISTIC, atoms.HINGE, atoms.SQUARED_HINGE):
        signs = np.where(observed > 0, -1.0, 1.0)[:, None]
        return [Term(atom, signs * matrix, float(atom is not atoms.LOGISTIC), weight)]
    if atom is atoms.EXP:
        counts = rng.poisson(np.exp(np.clip(fitted, -2, 2)))
        return [Term(atom, matrix, 0.0, weight), Term(atoms.LINEAR, matrix, 0.0, -weight * counts)]
    return [Term(atom, matrix, -observed, weight, pick(rng, 0.125, 0.5, 0.75))]


def _regression(rng, atom, most=None):
    """A model with a loss; and the rows that read its coefficients."""
    height, width = rng.integers(1, 25), rng.integers(1, (most or 8) + 1)
    if most is None and rng.random() < 0.1:
        height, width = pick(rng, (80, 12), (12, 60))
    matrix, has_intercept = design(rng, height, width), rng.random() < 0.5
    point = coefficients(rng, width + has_intercept)
    model = Model([(int(width),), ()][: 1 + has_intercept], point, has_intercept=has_intercept)
    model.terms = _losses(atom, np.c_[matrix, np.ones((height, int(has_intercept)))], point, rng)
    if len(model.terms) == 1 and atom.entrywise and rng.random() < 0.04:
        model.copies = 100
    return model, np.eye(model.size)[:width]


def _penalty(model, picker, rng, *choices):
    atom, weight = pick(rng, *choices), strength(rng)
    if atom is atoms.GROUPS:
        model.is_uniform = True
        length = next(size for size in (3, 2, len(picker)) if len(picker) % size == 0)
        return Term(atom, picker, 0.0, weight, shape=(-1, length))
    return Term(atom, picker, 0.0, weight * (weights(rng, len(picker)) if atom.entrywise else 1))


def squares(rng):
    model, picker = _regression(rng, atoms.SQUARE)
    if rng.random() < 0.4:
        model.terms.append(_penalty(model, picker, rng, atoms.SQUARE))
    if rng.random() < 0.15:
        model.terms.append(Term(atoms.LINEAR, numbers(rng, 1, model.size)))
    return sides.some(model, rng, bounded=0.1, constrained=0.1)


def penalised(rng):
    model, picker = _regression(rng, pick(rng, *SMOOTH))
    for _ in range(pick(rng, 0, 1, 1, 1, 2)):
        choices = atoms.ABS, atoms.ABS, atoms.SQUARE, atoms.GROUPS
        model.terms.append(_penalty(model, picker, rng, *choices))
    return sides.some(model, rng)


def trade_off(rng):
    kind = pick(rng, "ball", "ball", "pursuit", "denoising", "root")
    model, picker = _regression(rng, pick(rng, *SMOOTH) if kind == "ball" else atoms.SQUARE)
    size = _penalty(model, picker, rng, atoms.ABS, atoms.ABS, atoms.NORM, atoms.GROUPS)
    loss = model.terms[0]
    root = replace(loss, atom=atoms.NORM, weight=1.0)
    if kind == "ball":
        model.planted = model.planted / pick(rng, 1, 4)
        sides.limit(model, size, rng)
    else:
        model.terms, model.copies = [root, size] if kind == "root" else [size], 1
    if kind == "pursuit":
        model.constraints.append(rows(loss.matrix, -loss.matrix @ model.planted, is_equality=True))
    if kind == "denoising":
        sides.limit(model, pick(rng, loss, root), rng)
    return sides.some(model, rng, bounded=0.15, constrained=0.03, conflicting=0.03)


def piecewise(rng):
    model, picker = _regression(rng, pick(rng, *KINKED))
    if model.terms[0].atom is atoms.HINGE and rng.random() < 0.4:
        model.constraints.append(rows(model.terms[0].matrix, 1.0))
        model.terms, model.is_feasible, model.copies = [Term(atoms.SQUARE, picker)], False, 1
        return model
    for _ in range(pick(rng, 0, 1, 1, 2)):
        model.terms.append(_penalty(model, picker, rng, atoms.ABS, atoms.SQUARE))
    return sides.some(model, rng)


def _seen(rng, size):
    """The rows that read all the entries, or only some."""
    seen = rng.random(size) < pick(rng, 1, 1, 0.7)
    seen[rng.integers(size)] = True
    return np.eye(size)[seen]


def _steps(rng, size):
    return coefficients(rng, size)[np.cumsum(rng.random(size) < 0.25) % size]


def signals(rng):
    size = int(rng.integers(5, 30))
    model, identity = Model([(size,)], _steps(rng, size), is_uniform=True), np.eye(size)
    matrix = _seen(rng, size) if rng.random() < 0.85 else design(rng, rng.integers(3, 30), size)
    loss = atoms.SQUARE if rng.random() < 0.5 else pick(rng, *SMOOTH, *KINKED[:3])
    model.terms = _losses(loss, matrix, model.planted, rng)
    if rng.random() < 0.15:
        model.terms.append(_penalty(model, identity, rng, atoms.ABS, atoms.SQUARE))
    starts = rng.integers(size, size=size)
    edges = identity[starts] - identity[(starts + rng.integers(1, size, size)) % size]
    transform = pick(rng, edges, *(np.diff(identity, order, axis=0) for order in (1, 1, 1, 2, 3)))
    penalty = _penalty(model, transform, rng, atoms.ABS)
    if rng.random() < 0.15 and loss in (atoms.SQUARE, atoms.ABS, atoms.HUBER):
        model.terms.append(sides.rigid(penalty, rng))
        return model
    model.terms.append(penalty)
    return sides.some(model, rng, constrained=0.1, conflicting=0.04)


def _restoration(model, penalty, matrix, rng):
    """A loss plus the penalty, or the penalty alone under a constraint on the fit."""
    atom = pick(rng, *[atoms.SQUARE] * 3, atoms.ABS, atoms.HUBER, atoms.NORM)
    (loss,) = _losses(atom, matrix, model.planted, rng)
    model.terms = [penalty]
    match pick(rng, "sum", "sum", "sum", "exact", "close"):
        case "sum":
            model.terms.insert(0, loss)
        case "exact":
            model.constraints.append(rows(matrix, -matrix @ model.planted, is_equality=True))
        case "close":
            sides.limit(model, replace(loss, atom=atoms.NORM, weight=1.0), rng)
    return sides.some(model, rng, bounded=0.2, constrained=0.05, conflicting=0.02)


def images(rng):
    atom = pick(rng, atoms.ISOTROPIC, atoms.ANISOTROPIC, atoms.WAVELET)
    shape = (pick(rng, 8, 16),) if atom is atoms.WAVELET else pick(rng, (3, 3), (2, 5), (4, 5))
    size = int(np.prod(shape))
    model = Model([shape], _steps(rng, size), is_uniform=True)
    blur = (2 * np.eye(size) + np.eye(size, k=1) + np.eye(size, k=-1)) / 4
    penalty = Term(atom, np.eye(size), 0.0, strength(rng), shape=shape)
    return _restoration(model, penalty, blur if rng.random() < 0.15 else _seen(rng, size), rng)


def matrices(rng):
    height, width, rank = (int(each) for each in rng.integers([2, 2, 1], [5, 5, 3]))
    truth = numbers(rng, height, rank, grid=2) @ numbers(rng, rank, width, grid=2)
    model = Model([truth.shape], truth.ravel(), is_uniform=True)
    left = pick(rng, np.eye(height), design(rng, rng.integers(2, 9), height))
    matrix = np.kron(left, np.eye(width))
    size = Term(atoms.NUCLEAR, np.eye(truth.size), 0.0, strength(rng), shape=truth.shape)
    if rng.random() < 0.55:
        return _restoration(model, size, pick(rng, matrix, _seen(rng, truth.size)), rng)
    is_whole = rng.random() < 0.8
    matrix = matrix if is_whole else _seen(rng, truth.size)
    observed = response(rng, matrix @ model.planted)
    model.terms = [Term(atoms.SQUARE, matrix, -observed)]
    if is_whole:  # The best fit of each rank, by Eckart and Young's theorem.
        fit = np.linalg.lstsq(left, observed.reshape(-1, width), rcond=1e-10)[0]
        right = np.linalg.svd(left @ fit)[2]
        model.witnesses = [(fit @ right[:k].T @ right[:k]).ravel() for k in range(width + 1)]
    return _counted(model, replace(size, atom=atoms.RANK), rank, rng)


def _counted(model, count, most, rng):
    if rng.random() < 0.5:
        model.terms.append(count)
    else:
        model.constraints.append(Constraint(replace(count, weight=1.0), float(most)))
    return model


def counts(rng):
    if rng.random() < 0.5:
        loss = atoms.SQUARE if rng.random() < 0.8 else pick(rng, atoms.ABS, atoms.HUBER)
        model, counted = _regression(rng, loss, 7 if loss is atoms.SQUARE else 3)
    else:
        size = int(rng.integers(2, 8))
        model = Model([(size,)], _steps(rng, size), is_uniform=True)
        loss = atoms.ABS if size <= 4 and rng.random() < 0.5 else atoms.SQUARE
        model.terms = _losses(loss, _seen(rng, size), model.planted, rng)
        counted = np.diff(np.eye(size), pick(rng, 0, 1), axis=0)
    if rng.random() < 0.2:
        model.terms.append(_penalty(model, np.eye(model.size)[model.spans[0]], rng, atoms.SQUARE))
    count = Term(atoms.COUNT, counted, 0.0, strength(rng))
    _counted(model, count, np.count_nonzero(counted @ model.planted), rng)
    # Under constraints, each support is a solve for the reference; a conflict needs none.
    few = 0.2 * (len(counted) <= 3)
    return sides.some(model, rng, bounded=few, constrained=few, conflicting=0.04)


def programs(rng):
    """Linear, quadratic and conic programs, which may be unbounded."""
    size = int(rng.integers(1, 8))
    model = Model([(size,)], coefficients(rng, size))
    model.terms = [Term(atoms.LINEAR, design(rng, 1, size))]
    curved = atoms.SQUARE, atoms.NORM, atoms.LARGEST, atoms.EXP, atoms.HUBER, atoms.ABS
    for role in "objective", "limit":
        if rng.random() < 0.4:
            matrix = design(rng, rng.integers(1, 2 * size + 1), size)
            offset = numbers(rng, len(matrix)) - matrix @ model.planted
            term = Term(pick(rng, *curved), matrix, offset, setting=0.5)
            model.terms.append(term) if role == "objective" else sides.limit(model, term, rng)
    for _ in range(rng.integers(3)):
        sides.linear(model, rng, 2 * size)
    return sides.some(model, rng, bounded=0.6, conflicting=0.2)


def entropies(rng):
    """Mixture weights on many rows, maximum entropy, and multinomial regression."""
    size, kind = int(rng.integers(2, 6)), pick(rng, "mixture", "entropy", "multinomial")
    if kind == "multinomial":
        height = rng.integers(3, 15)
        matrix = np.kron(design(rng, height, size), np.eye(3))
        labels = np.eye(3)[rng.integers(3, size=height)]
        model = Model([(size, 3)], np.zeros(3 * size), is_uniform=True)
        model.terms = [Term(atoms.MULTINOMIAL, matrix, setting=labels, shape=(-1, 3))]
        choices = atoms.ABS, atoms.SQUARE, atoms.GROUPS
        model.terms += [_penalty(model, np.eye(3 * size), rng, *choices)] * (rng.random() < 0.8)
        return sides.some(model, rng, bounded=0.1, constrained=0.1)
    model = Model([(size,)], rng.integers(1, 9, size) / 8, lower=np.zeros(size))
    if kind == "mixture":
        densities = abs(design(rng, 20, size)) + 2**-6
        model.terms, model.copies = [Term(atoms.BARRIER, densities, 0.0, weights(rng, 20))], 100
    else:
        model.terms = [Term(atoms.ENTROPY, np.eye(size))]
    if rng.random() < 0.3:
        model.terms.append(Term(atoms.LINEAR, abs(numbers(rng, 1, size)) + 1, 0.0, pick(rng, 1, 4)))
    else:
        total = -model.planted.sum(keepdims=True)
        model.constraints.append(rows(np.ones(size), total, is_equality=True))
    return sides.some(model, rng, bounded=0, conflicting=0.12)


RECIPES = (
    squares,
    penalised,
    trade_off,
    piecewise,
    signals,
    images,
    matrices,
    counts,
    programs,
    entropies,
    planted,
)
SUMS_OVER_ROWS = squares, penalised, penalised, piecewise
