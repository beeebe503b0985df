"""Statuses, and the evidence behind them."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import EPSILON

#: The rounding error allowed to a sum, as a share of its terms.
ROUNDING = 16 * EPSILON
#: Predictions may be this much smaller than their terms; larger coefficients excuse nothing more.
MOST_CANCELLATION = 1e8


class Status(StrEnum):
    """What has been shown. Each compares equal to its name in lower case."""

    OPTIMAL = "optimal"
    LOCAL = "local"
    STATIONARY = "stationary"
    BEST_FOUND = "best_found"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    UNATTAINED = "unattained"
    LIMIT = "limit"
    FAILED = "failed"

    def __repr__(self) -> str:
        return repr(self.value)


#: The statuses of a feasible point that a method has finished with.
SOLVED = Status.OPTIMAL, Status.LOCAL, Status.STATIONARY, Status.BEST_FOUND
#: The statuses that show nothing, so that another method is worth a try.
UNFINISHED = Status.LIMIT, Status.FAILED


@dataclass(frozen=True)
class Certificate:
    """Evidence recomputed from the user's data."""

    kind: str
    #: No feasible point does better than this.
    bound: float
    #: |objective - bound| / |objective|, not counting rounding error in the objective's terms.
    gap: float
    #: The worst constraint row's violation, relative to the size of its terms.
    violation: float = 0.0
    #: From a local route, which has no bound: the other KKT residuals, relative to their terms.
    stationarity: float | None = None
    complementarity: float | None = None

    def __str__(self) -> str:
        if self.stationarity is not None:
            return (
                f"{self.kind}: stationarity {self.stationarity:.1e}, "
                f"violation {self.violation:.1e}, complementarity {self.complementarity:.1e}"
            )
        return (
            f"{self.kind}: bound {self.bound:.10g}, relative gap {self.gap:.1e}, "
            f"violation {self.violation:.1e}"
        )


@dataclass(frozen=True, kw_only=True)
class SampledCertificate(Certificate):
    """For an expectation: its value at the solution, estimated on batches with no say in it."""

    interval: tuple[float, float]
    confidence: float
    standard_error: float
    batches: int

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"{self.kind}: {100 * self.confidence:g}% confidence, {low:.7g} to {high:.7g}, "
            f"from {self.batches:,} fresh batches"
        )


class Iterate(NamedTuple):
    """One line of a result's history. `gap` is NaN where it was not worth computing."""

    iteration: int
    seconds: float
    objective: float
    gap: float


def relative_gap(difference: Any, objective: Any, rounding: Any) -> Any:
    """`difference` as a share of the objective, not counting `rounding`. So 0 / 0 is zero."""
    return np.maximum(difference - rounding, 0.0) / np.maximum(abs(objective), rounding + 5e-324)
