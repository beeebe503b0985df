"""Bounds on refits that have not been made, from the squares in a convex objective.

If the squares are |R @ x + d|**2 and x* is the best point of a convex set, then at any other point
of it the objective is higher by at least |R @ (x - x*)|**2.
"""

import math

import numpy as np

from talweg.arrays import Array
from talweg.functions.losses import Square
from talweg.reformulate.model import Declined
from talweg.reformulate.sparsity.counts import Counts
from talweg.reformulate.sparsity.separable import FlatMap
from talweg.reformulate.terms import Terms
from talweg.solvers.sparsity.supports import Foresight, Trial

#: With more unknowns or entries, or nearly dependent columns, nothing is foreseen.
_MOST_UNKNOWNS, _MOST_ENTRIES, _LEAST_PIVOT = 150, 2e7, 1e-5


def foresight(counts: Counts) -> Foresight | None:
    from scipy.linalg.lapack import dgeqrf, dtrtri

    size = counts.model.layout.size
    if counts.coordinates is None or counts.grouped or size > _MOST_UNKNOWNS:
        return None
    try:
        terms = counts.rest.remember(Terms)
    except Declined:
        return None
    squares = [each for each in terms.losses + terms.ridges if isinstance(each.function, Square)]
    if not squares or sum(each.argument.size for each in squares) * size > _MOST_ENTRIES:
        return None
    blocks = [
        np.sqrt(weights) * [FlatMap(argument, counts.model).apply(unit) for unit in np.eye(size)]
        for _, weights, argument, _ in squares
    ]
    factor = np.asarray(np.linalg.qr(np.hstack(blocks).T, mode="r"))
    lengths = np.linalg.norm(factor, axis=0)
    columns, (places, values, _) = factor / np.where(lengths > 0, lengths, 1.0), counts.coordinates

    def foresee(trial: Trial, allowed: Array) -> tuple[float, Array]:
        moves = lengths > 0
        moves[places[~allowed]] = False
        count, floors = np.count_nonzero(moves), np.zeros(size)
        if not math.isfinite(trial.loss - trial.bound) or trial.answer.entries is None:
            return trial.bound, np.full(len(allowed), trial.bound)
        distances = np.zeros(size)
        distances[places] = (trial.answer.entries[places] - values) * lengths[places]
        joint = 0.0
        if count < len(columns) + allowed.all():
            triangle = dgeqrf(np.column_stack([columns[:, moves], columns @ (distances * ~moves)]))[
                0
            ]
            joint = triangle[count, count] ** 2 if count < len(columns) else 0.0
            if count and abs(triangle.diagonal()[:count]).min() > _LEAST_PIVOT:
                inverse = np.triu(dtrtri(triangle[:count, :count])[0])
                refitted = distances[moves] + inverse @ triangle[:count, count]
                floors[moves] = refitted**2 / np.einsum("ij,ij->i", inverse, inverse)
        # The trial's point is within this distance of the best one.
        error = math.sqrt(max(trial.loss - trial.bound, 0.0))
        rises = np.maximum(np.sqrt(joint + np.append(floors[places], 0.0)) - error, 0.0) ** 2
        bounds = trial.bound + rises * (1 - 1e-6)
        return bounds[-1], bounds[:-1]

    return foresee
