"""Models that are built around their solution, so that no other solver is needed."""

from dataclasses import replace

import numpy as np

from . import atoms
from .atoms import KINKED, SMOOTH
from .data import design, numbers, pick, strength
from .model import Model, Term

DERIVATIVES = {
    "square": lambda u, _: 2 * u,
    "huber": lambda u, delta: np.clip(u, -delta, delta),
    "logistic": lambda u, _: 1 / (1 + np.exp(-u)),
    "exp": lambda u, _: np.exp(u),
    "squared hinge": lambda u, _: 2 * np.maximum(u, 0),
}


def planted(rng):
    """Fits large enough to be screened or sampled, whose optimality conditions hold by design."""
    atom = pick(rng, *SMOOTH[1:], *KINKED[:3], atoms.ABS)
    shapes = (60, 30), (200, 10), (40, 200), (400, 100), (6000, 8), (80, 700), (1500, 300)
    height, width = shapes[rng.choice(len(shapes), p=[0.2, 0.2, 0.2, 0.15, 0.12, 0.1, 0.03])]
    point = numbers(rng, width + 1) * (rng.random(width + 1) < min(0.7, height / width / 8))
    # Rows come in pairs of opposite sign, so that their slopes do not pull on the intercept.
    argument, signs = numbers(rng, height // 2).repeat(2), np.tile([1.0, -1.0], height // 2)
    loss = Term(atom, np.zeros((height, 1)), setting=0.75)
    if atom in KINKED:
        argument[: 2 * pick(rng, 1, 2) * np.count_nonzero(point)] = 0
    slopes = signs * _slopes(loss, argument, rng.uniform(0.1, 0.9, height // 2).repeat(2))
    l1, l2 = (strength(rng) * (rng.random() < chance) for chance in (0.7, 0.4))
    within = rng.uniform(-1, 1, width) * pick(rng, 0.5, 1)
    pull = l1 * np.where(point[:-1] == 0, within, np.sign(point[:-1])) + 2 * l2 * point[:-1]
    matrix = design(rng, height, width) * (rng.random((height, width)) < pick(rng, 1, 1, 0.1))
    matrix[abs(slopes).argmax()] += 2**-3
    movable = (matrix != 0) * slopes[:, None]
    movable[abs(slopes).argmax()] = slopes[abs(slopes).argmax()]
    matrix -= movable * (slopes @ matrix + pull) / (slopes @ movable)
    matrix = signs[:, None] * np.c_[matrix, np.ones(height)]
    picker = np.eye(width + 1)[:-1]
    terms = [replace(loss, matrix=matrix, offset=argument - matrix @ point)]
    terms += [Term(a, picker, 0.0, w) for a, w in ((atoms.ABS, l1), (atoms.SQUARE, l2)) if w]
    return Model([(width,), ()], point, terms, has_intercept=True, is_solved=True)


def _slopes(term, argument, shares):
    """Subgradients, which at a kink lie the given share of the way from the left slope."""
    if term.atom not in KINKED:
        return DERIVATIVES[term.atom.name](argument, term.setting)
    left, right = -term.costs(np.array(-1.0)), term.costs(np.array(1.0))
    return left + (right - left) * np.where(argument == 0, shares, argument > 0)
