"""What a route offers, and what it hands back."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.forms.smooth import Expansion
from talweg.reformulate.affine import Call
from talweg.reformulate.model import Model
from talweg.results.certificate import UNFINISHED, Status
from talweg.results.conflict import Conflict
from talweg.routes.grids import Family, Span
from talweg.solvers.driver import Driver

#: The name of the route for data in row blocks.
BY_BLOCKS = "row-blocks"
CONFLICT = "No point satisfies the constraints in `result.conflict`."


class Outcome(NamedTuple):
    """A route's answer for the minimised model, on its flat coordinates and constraint rows."""

    status: Status
    objective: float | None
    bound: float
    gap: float
    entries: Array | None = None
    #: Where `entries` lie, the other coordinates being zero; None if they are all there.
    positions: Array | None = None
    multipliers: Array | None = None
    direction: Array | None = None
    violation: float = 0.0
    kind: str = "duality gap"
    message: str = ""
    conflict: Conflict | None = None
    #: For calls with kinks: the Lagrangian's derivative with respect to each one's argument.
    slopes: Mapping[Call, Array] | None = None
    #: From a local route: the stationarity and complementarity residuals.
    residuals: tuple[float, float] | tuple[()] = ()
    #: Derivatives that standard errors would otherwise take again.
    expansion: Expansion | None = None

    def point(self, size: int) -> Array:
        """All `size` coordinates."""
        x = np.zeros(size)
        x[slice(None) if self.positions is None else self.positions] = self.entries
        return x

    @property
    def doubt(self) -> str:
        """Why another route should be tried, as the end of a sentence; empty if it need not be."""
        if self.status not in UNFINISHED:
            return ""
        gap = f", at a relative gap of {self.gap:.1e}" if self.gap < math.inf else ""
        return f"failed its certificate{gap}"

    @staticmethod
    def failed(cause: str) -> "Outcome":
        return Outcome(Status.FAILED, None, -math.inf, math.inf, message=cause)

    @staticmethod
    def infeasible(conflict: Conflict, message: str = CONFLICT) -> "Outcome":
        outcome = Outcome(Status.INFEASIBLE, None, math.inf, 0.0, kind="proof of infeasibility")
        return outcome._replace(message=message, conflict=conflict)


class Plan(ABC):
    """Made from a model; making it raises `Declined` if the route does not apply."""

    name: str
    algorithm: str
    model: Model
    #: Whether a NaN or an infinity in a design matrix is sure to make it end as `failed`.
    fails_on_nan: ClassVar[bool] = False
    #: Whether it fills in the entries of a start that are NaN. Other plans are given zeros there.
    completes_start: ClassVar[bool] = False
    #: Whether the model is too large for the routes after this one, so that its answer stands.
    is_last = False

    @abstractmethod
    def recognised(self) -> str:
        """The model, in a statistician's or an optimiser's words."""

    @abstractmethod
    def solve(self, start: Array | None, driver: Driver) -> Outcome: ...

    def too_costly(self) -> str:
        """Why the route should take this model only if it is named; empty if it may anyway."""
        return ""

    def can_mend(self, x: Array) -> bool:
        """Whether a point near `x` is plainly feasible, so that no conflict need be sought."""
        return False

    def span(self, family: Family) -> Span | None:
        """For the plan of `family.one`. None unless the parameter is a weight that it knows."""
        return None


def described(name: str, features: dict[str, Any], shape: tuple[int, int], sparse: bool) -> str:
    """A model's name, with those of its `features` that are present, and its data."""
    extras = ", ".join(feature for feature, present in features.items() if present)
    data = f"{'sparse' if sparse else 'dense'} {shape[0]:,} x {shape[1]:,} data"
    return f"{name}{' with ' + extras if extras else ''}, on {data}"


def unfinished(driver: Driver, gap: float) -> str:
    """Why a point is not certified."""
    if limit := driver.limit_reached():
        return f"Stopped at {limit}, with a relative gap of {gap:.1e}. Raise the limit to go on."
    return (
        f"Rounding error stopped progress at a relative gap of {gap:.1e}. "
        "Loosen `tol`, or remove nearly dependent columns."
    )
