"""Look for a direction in which a fit over blocks falls for ever. See `forms/recession.py`."""

from dataclasses import dataclass

import numpy as np

from talweg.arrays import Array, spread
from talweg.forms.block_duality import Falling, change_along
from talweg.forms.blockwise import BlockComposite, SmoothRows
from talweg.forms.recession import MOVES, rows_that_matter
from talweg.functions.softmax import Softmax
from talweg.linear.curvature import Curvature
from talweg.solvers.blockwise.requests import Request, Steps

_MOST_ROUNDS = 5


@dataclass(frozen=True)
class _Held:
    """The curvature of the rows that have to hold still."""

    falling: Falling

    merge = staticmethod(Curvature.merged)

    def __call__(self, rows: SmoothRows) -> Curvature:
        design, loss, _ = rows
        held = rows_that_matter(loss, design.count) & ~self.falling.among(rows)
        weights = loss.function.like(held * spread(loss.scale, design.count) ** 2)
        return Curvature.of(design, weights, not isinstance(loss.function, Softmax))


@dataclass(frozen=True)
class _Changes:
    """Along a direction: the most and the least that a falling row falls, and any other moves."""

    falling: Falling
    direction: Array

    merge = staticmethod(np.maximum)

    def __call__(self, rows: SmoothRows) -> Array:
        falling, change = self.falling.among(rows), change_along(rows, self.direction)
        held = rows_that_matter(rows.loss, len(change)) & ~falling
        parts = -change[falling], change[falling], abs(change[held])
        return np.array([part.max(initial=-np.inf) for part in parts])


def find_direction(
    form: BlockComposite, falling: Falling, peaks: Array, separated: tuple[Falling, ...]
) -> Steps[tuple[Array, Falling] | None]:
    """The part of `falling.x` that only falling rows can see, if it lowers them all."""
    penalty = form.penalty
    usable = penalty.unconfined & penalty.interior(falling.x) & (penalty.linear == 0)
    for _ in range(_MOST_ROUNDS if usable.any() else 0):
        held: Curvature = yield Request(_Held(falling), separated)
        if form.equalities is not None:  # Scaled to count as much as the data.
            rows, lengths = form.equalities.matrix, held.lengths()
            shares = np.linalg.norm(rows / np.where(lengths > 0, lengths, np.inf), axis=1)
            held = held.with_rows(rows / np.where(shares > 0, shares, 1.0)[:, None])
        while True:
            direction = _unseen(held, falling.x, np.flatnonzero(usable))
            limited = np.isfinite(np.where(direction > 0, penalty.upper, penalty.lower))
            sizes = peaks * abs(direction)
            if not (blocked := limited & (sizes > MOVES**2 * sizes.max())).any():
                break
            usable &= ~blocked
        direction[limited] = 0.0
        if not direction.any():
            return None
        most, highest, moved = yield Request(_Changes(falling, direction), separated)
        # A change within rounding of its terms is that of dependent columns.
        if not most > MOVES**2 * sizes.sum() or moved > MOVES**2 * most:
            return None
        if -highest > max(1e3 * moved, 1e-13 * sizes.sum()):
            return direction, falling
        falling = falling._replace(checks=(*falling.checks, (direction, -MOVES * most)))
    return None


def _unseen(held: Curvature, heading: Array, chosen: Array) -> Array:
    direction = np.zeros(len(heading))
    if len(chosen) and not (root := (held := held.select(chosen)).root()).full_rank:
        direction[chosen] = heading[chosen]
        for _ in range(3):
            direction[chosen] -= root.solve(held.apply(direction[chosen]))
    return direction
