"""Convex replacements for counts: of nonzero entries, and of nonzero singular values."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import Array, compact
from talweg.expressions import atoms
from talweg.expressions.expression import Expression

#: Bounds more lopsided than this are treated as symmetric, since their two slopes would cancel.
_LOPSIDED = 1e6


class Replacement(NamedTuple):
    expression: Expression
    description: str
    is_bound: bool = True


def for_nonzeros(u: Expression, ends: Array, surely_nonzero: Array) -> Replacement:
    """The convex envelope of `u != 0` between the `ends`: zero at zero, and one at each end."""
    if np.isinf(ends).any():
        return Replacement(atoms.abs(u), "the L1 norm", is_bound=False)
    reach = np.maximum([-ends[0], ends[1]], 0.0)
    widest = reach.max(axis=0)
    reach = np.where(reach * _LOPSIDED < widest, widest, reach)
    down, up = np.where((reach > 0) & (surely_nonzero == 0), 1 / reach, 0.0)

    def numbers(values: Array) -> Array | float:
        common = compact(values)
        return common if isinstance(common, float) else values.reshape(u.shape)

    envelope = atoms.abs(u).__rmul__(numbers((up + down) / 2))
    if (up != down).any():
        envelope = envelope + u.__rmul__(numbers((up - down) / 2))
    if surely_nonzero.any():
        envelope = envelope + numbers(surely_nonzero)
    return Replacement(envelope, "the L1 norm, scaled by the bounds")


def for_rank(matrix: Expression, largest: float) -> Replacement:
    """The convex envelope of the rank, where no singular value exceeds `largest`."""
    norm = atoms.nuclear_norm(matrix)
    if np.isinf(largest):
        return Replacement(norm, "the nuclear norm", is_bound=False)
    description = f"the nuclear norm over {largest:.6g}, which no singular value exceeds"
    return Replacement(norm / largest if largest > 0 else 0 * norm, description)
