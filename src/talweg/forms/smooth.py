"""The standard form of a smooth problem, and what a local method hands back."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.derivatives.base import Differentiable
from talweg.results.certificate import Status


@dataclass(frozen=True)
class Smooth:
    """Minimise row 0 of `rows` within bounds. Each later row is == 0 or <= 0."""

    rows: Differentiable
    #: One for each row after the first.
    is_equality: Array
    lower: Array
    upper: Array

    @property
    def size(self) -> int:
        return self.rows.shape[1]

    @cached_property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())


class Expansion(NamedTuple):
    """The objective's gradient and dense Hessian at a minimum, kept if they were dear."""

    x: Array
    value: float
    gradient: Array
    hessian: Array


class LocalAnswer(NamedTuple):
    """A point of a `Smooth`, with what was shown about it. `x` is None if there is no point."""

    status: Status
    x: Array | None
    objective: float | None
    #: One for each constraint row, in f + multipliers @ rows - prices @ x.
    multipliers: Array | None = None
    #: Positive at a lower bound, negative at an upper one, and zero elsewhere.
    prices: Array | None = None
    #: The KKT residuals, each relative to the size of its own terms.
    stationarity: float = np.inf
    violation: float = 0.0
    complementarity: float = 0.0
    message: str = ""
    #: For `unbounded` and `unattained`.
    direction: Array | None = None
    expansion: Expansion | None = None
