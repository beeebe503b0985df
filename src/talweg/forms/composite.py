"""loss(design @ x) + penalty(x) + constant, perhaps subject to a few linear equalities."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from talweg.arrays import Array
from talweg.functions.equalities import Equalities
from talweg.functions.penalty import UNSCALED, Penalty, Strength
from talweg.functions.weighted import Loss
from talweg.linear.design import Design

#: A batch of one, at the penalty's own weights.
AS_WRITTEN = Strength(np.ones((1, 1)), np.ones((1, 1)))


@dataclass(frozen=True)
class Composite:
    """The design's intercept, if it has one, has no penalty, no bounds and is in no equality."""

    design: Design
    loss: Loss
    penalty: Penalty
    constant: float = 0.0
    equalities: Equalities | None = None

    def value(self, x: Array) -> float:
        u = self.loss.argument(self.design.apply(x))
        return float(self.loss.value(u) + self.penalty.value(x, UNSCALED) + self.constant)

    def restrict(self, features: Array) -> "Restriction":
        coordinates = self.design.with_intercept(features)
        return Restriction(
            features,
            coordinates,
            self.design.select(features),
            self.penalty.select(coordinates),
            self.equalities and self.equalities.select(coordinates),
        )

    def whole(self) -> "Restriction":
        coordinates = np.arange(self.design.width)
        features = coordinates[: self.design.features]
        return Restriction(features, coordinates, self.design, self.penalty, self.equalities)


class Restriction(NamedTuple):
    """Some features of a form, with its intercept. The other coordinates are zero."""

    features: Array
    coordinates: Array
    design: Design
    penalty: Penalty
    equalities: Equalities | None


class Point(NamedTuple):
    """A solver's answer on a `Composite`, with what the certificate found."""

    coordinates: Array
    values: Array
    objective: float
    bound: float
    gap: float
    #: `Penalty.bound_prices` of every coordinate, where there are bounds.
    prices: Array | None = None
    #: Along this the objective falls for ever, towards `objective`.
    direction: Array | None = None
    #: Those of the equalities, and the worst one's relative violation.
    multipliers: Array | None = None
    violation: float = 0.0

    def dense(self, width: int) -> Array:
        x = np.zeros(width)
        x[self.coordinates] = self.values
        return x
