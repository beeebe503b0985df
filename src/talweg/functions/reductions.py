"""Norms and the log-sum-exp of each segment of a vector."""

from dataclasses import dataclass

import numpy as np

from talweg.arrays import Array
from talweg.errors import ModelError
from talweg.functions.base import Reduction, Sign, Slope, convex


def segment_lengths(starts: Array, size: int) -> Array:
    return np.concatenate((starts[1:], (size,))) - starts


@dataclass(frozen=True)
class Norm(Reduction):
    order: float = 2.0
    name = "norm"
    facts = convex(Slope.AWAY_FROM_ZERO, smooth=False)

    def __post_init__(self) -> None:
        if not self.order >= 1:
            raise ModelError(
                f"norm needs p >= 1 or p = 0, not {self.order}. Write sum(abs(x)**p) instead."
            )

    def value(self, u: Array, starts: Array) -> Array:
        magnitudes = abs(u)
        largest = np.maximum.reduceat(magnitudes, starts)
        # Dividing by the largest entry keeps the powers from overflowing.
        scale = np.where(largest > 0, largest, 1.0).repeat(segment_lengths(starts, len(u)))
        total = np.add.reduceat((magnitudes / scale) ** self.order, starts)
        return largest * total ** (1 / self.order)


class LogSumExp(Reduction):
    name = "log_sum_exp"
    facts = convex(Slope.INCREASING, Sign.UNKNOWN)

    def value(self, u: Array, starts: Array) -> Array:
        largest = np.maximum.reduceat(u, starts)
        shifted = u - largest.repeat(segment_lengths(starts, len(u)))
        return largest + np.log(np.add.reduceat(np.exp(shifted), starts))
