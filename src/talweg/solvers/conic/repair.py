"""Move nearly feasible duals until their residual is rounding error, so that they prove a bound.

Each step is the least change that cancels the residual. A dual may move freely along its cone's
boundary, and towards it only in proportion to its distance. The quadratic takes its share through
the anchor, and the box takes whatever presses on a nearby bound.
"""

from collections.abc import Callable

import numpy as np

from talweg.arrays import Array
from talweg.forms.cones import congruence, triangle, unpack
from talweg.forms.conic_certificate import BALANCED
from talweg.solvers.conic.program import Program, flush
from talweg.solvers.conic.saddle import Combinations, Saddle


def admissible(program: Program, duals: Array) -> Array:
    """The duals, moved into their cone."""
    duals = np.where(np.isinf(np.where(duals > 0, program.high, program.low)), 0.0, duals)
    if program.curved.size:
        duals[program.flat :] = program.curved.into_dual(duals[program.flat :])
    return duals


def repair(
    program: Program, x: Array, duals: Array, stop: Callable[[], bool], *, plain: bool = False
) -> tuple[Array, Array]:
    """An anchor and duals. They are only a proposal, like any other.

    With `plain`, a semidefinite dual moves as if it had room in every direction. That keeps the
    equations sparse, and serves if the residual is below its least eigenvalue.
    """
    anchor, duals = x.copy(), admissible(program, duals)
    held = np.ones(program.width, bool)
    for dust in (0.0, 1e-24, 1e-13, 1e-13, 1e-11, 1e-11):
        gradient = program.gradient(anchor, duals)
        room = np.where(gradient > 0, x - program.lower, program.upper - x)
        held &= room <= abs(gradient)
        wrong = ~held & (abs(gradient) > BALANCED / 2 * program.gradient_terms(anchor, duals))
        if not wrong.any() or not np.isfinite(gradient).all() or stop():
            break
        free, moves = (~held).nonzero()[0], _moves(program, duals, plain).operator()
        saddle = Saddle(program.quadratic, moves @ program.matrix, 0, free, 1e-14)
        before = abs(duals), abs(anchor)
        for _ in range(3):
            shift, amounts = saddle.solve(-gradient[free], np.zeros(0))
            duals = duals + amounts @ moves
            if program.curvature is not None:
                anchor[free] += shift
            gradient = program.gradient(anchor, duals)
        if not np.isfinite(gradient).all():
            return x, np.zeros(program.height)
        # What a step all but cancels is meant to be zero, which no number of steps would reach.
        duals[abs(duals) < 1e-4 * before[0]] = 0.0
        anchor[abs(anchor) < 1e-4 * before[1]] = 0.0
        duals = admissible(program, flush(duals, dust))
    return anchor, duals


def _moves(program: Program, duals: Array, plain: bool) -> Combinations:
    """The directions in which the duals may move, each as long as the square root of its room."""
    flat, curved = program.flat, program.curved
    moves, z = Combinations(program.height), duals[flat:]
    live = duals[:flat].nonzero()[0]
    equal = (program.low == program.high)[live]
    moves.add((live, np.sqrt(np.where(equal, np.maximum(abs(duals[live]), 1.0), abs(duals[live])))))
    if curved.round:
        heads, radii, owners = flat + curved.heads, curved.radii(z), curved.owners
        tops = duals[heads]
        along, slopes = np.sqrt(tops)[owners], z[curved.tails] / (tops[owners] + 1e-300)
        moves.add((flat + curved.tails, along), (heads[owners], along * slopes))
        moves.add((heads, np.sqrt(np.maximum(tops - radii, 0.0))))
    if len(curved.exponential):
        first, (u, v, w) = flat + curved.exponential, curved.triples(z, curved.exponential)
        ratio = np.where(u < 0, -u / w, 0.0)
        log = np.where(u < 0, np.log(ratio), 0.0)
        moves.add((first, np.sqrt(-u)), (first + 1, -log * np.sqrt(-u)))
        moves.add((first + 2, np.sqrt(w)), (first + 1, -ratio * np.sqrt(w)))
        moves.add((first + 1, np.sqrt(np.maximum(v - u + u * log, 0.0))))
    if len(curved.power):
        first, (u, v, w) = flat + curved.power, curved.triples(z, curved.power)
        for k, side, share in ((0, u, curved.exponents), (1, v, 1 - curved.exponents)):
            moves.add((first + k, np.sqrt(side)), (first + 2, share * w / np.sqrt(side + 1e-300)))
        moves.add((first + 2, np.sqrt(np.maximum(curved.power_reach(u, v) - abs(w), 0.0))))
    for rows, order in curved.matrices:
        if plain:
            moves.add((flat + np.arange(rows.start, rows.stop), np.sqrt(abs(z[rows]).max())))
            continue
        # In the basis of its eigenvectors, entry (i, j) has the room of the larger eigenvalue.
        values, vectors = np.linalg.eigh(unpack(z[rows], order))
        i, j, factors = triangle(order)
        lengths = factors * np.sqrt(np.maximum(values[j], 0.0))
        moves.add_block(flat + rows.start, congruence(vectors[:, i] * lengths, vectors[:, j]))
    return moves
