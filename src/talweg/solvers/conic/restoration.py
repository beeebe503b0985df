"""Make rows hold that are far smaller than the rest, and so below any library's tolerance.

A row such as x - y >= 1e-16 is wholly violated at x = y = 0. The least change that mends all such
rows is a linear program, and in units of the largest violation it is an ordinary one.
"""

import numpy as np

from talweg.arrays import Array
from talweg.forms.cones import Curved
from talweg.forms.conic import Cones
from talweg.forms.entries import Entries
from talweg.solvers.conic.attempts import Budget
from talweg.solvers.conic.backends import highs
from talweg.solvers.conic.program import Claim, Program, flush

#: A row may miss its limit by this share of its terms.
_LEEWAY = 1e-12


def _near(limits: Array) -> Array:
    """Limits far beyond any useful change would only cost the simplex method its accuracy."""
    return np.where(abs(limits) > 1e7, limits * np.inf, limits)


def restore(program: Program, x: Array, budget: Budget, movable: Array | None = None) -> Array:
    """A nearby point at which the flat rows hold, relative to their own terms, if one is found."""
    flat, width = program.flat, program.width
    rows, columns, values, _ = program.entries.take_rows(np.arange(flat))
    both_ways = Entries(
        np.tile(rows, 2), np.r_[columns, width + columns], np.r_[values, -values], (flat, 2 * width)
    )
    for _ in range(5):
        x = program.clip(x)
        image, leeway = (program.matrix @ x)[:flat], _LEEWAY * (abs(program.matrix) @ abs(x))[:flat]
        low, high = program.low[:flat] - image - leeway, program.high[:flat] - image + leeway
        unit = np.maximum(low - leeway, -high - leeway).max(initial=0.0)
        if not unit > 0 or budget.exhausted():
            break
        room = np.r_[program.upper - x, x - program.lower] / unit
        if movable is not None:
            room[~np.tile(movable, 2)] = 0.0
        sides, box = (_near(low / unit), _near(high / unit)), (np.zeros(2 * width), _near(room))
        change = Program(None, np.ones(2 * width), both_ways, sides, box, Curved(Cones()))
        proposal = budget.run(highs, change, 1e-10)
        if proposal.claim is not Claim.SOLVED or proposal.x is None:
            break
        moves = flush(proposal.x, 1e-13)
        moved = x + unit * (moves[:width] - moves[width:])
        x = np.where(abs(moved) < 1e-13 * abs(x), 0.0, moved)
    return x
