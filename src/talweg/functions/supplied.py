"""A smooth convex loss made from a user's own functions, which are checked at sample points."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from talweg.arrays import EPSILON, Array, PerEntry
from talweg.errors import ModelError
from talweg.functions.base import Facts, Sign, Slope, convex
from talweg.functions.losses import SmoothLoss

Formula = Callable[[Array], Any]

_LENGTHS = np.geomspace(1e-15, 1e15, 1201)
_SAMPLES = np.r_[-_LENGTHS[::-1], 0.0, _LENGTHS]
#: A formula may cancel terms of its own, as sqrt(1 + u * u) - 1 does near zero.
_LEEWAY = 1e3 * EPSILON
#: The error in a conjugate is of second order in that of the point that attains it.
_CLOSE = {"xrtol": 1e-9, "xatol": 1e-30}


def _evaluated(formula: Formula, u: Array) -> Array:
    # A copy, since the engines write over what they get, and a formula may return its argument.
    with np.errstate(all="ignore"):
        return np.array(np.broadcast_to(formula(u), np.shape(u)), float)


@dataclass(frozen=True)
class Supplied(SmoothLoss):
    formula: Formula
    first: Formula
    second: Formula
    recedes: bool  # type: ignore[misc]
    name, model = "a supplied loss", "regression with a supplied loss"

    def value(self, u: Array) -> Array:
        return _evaluated(self.formula, u)

    def derivatives(self, u: Array) -> tuple[Array, PerEntry]:
        return _evaluated(self.first, u), _evaluated(self.second, u)

    @cached_property
    def samples(self) -> Array:
        """Rows of points, values and both derivatives, wherever all are far from overflow."""
        table = np.array([_SAMPLES, self.value(_SAMPLES), *self.derivatives(_SAMPLES)])
        return table[:, (abs(table) < 1e200).all(axis=0)]

    @cached_property
    def facts(self) -> Facts:  # type: ignore[override]
        u, values, slopes, _ = self.samples
        slope = Slope.UNKNOWN
        if slopes.min() >= 0 or slopes.max() <= 0:
            slope = Slope.INCREASING if slopes.min() >= 0 else Slope.DECREASING
        elif (u * slopes >= 0).all():
            slope = Slope.AWAY_FROM_ZERO
        # The least value may lie between samples, unless it is at zero or far out.
        is_known = slope is not Slope.UNKNOWN and values.min() >= 0
        return convex(slope, Sign.NONNEGATIVE if is_known else Sign.UNKNOWN)

    def safe_curvature(self, u: Array) -> PerEntry:
        """That of a chord of the derivative, from where the loss bends most on any one scale."""
        points, _, slopes, curvatures = self.samples
        knee = np.argmax(curvatures / np.maximum(abs(slopes), abs(slopes[len(slopes) // 2 + 1])))
        here, curvature = self.derivatives(u)
        with np.errstate(all="ignore"):
            chords = np.fmax((here - slopes[knee]) / (u - points[knee]), curvature)
        return np.where(chords > 0, chords, curvatures[knee])

    def slope_range(self) -> tuple[PerEntry, PerEntry]:
        slopes = self.samples[2]
        return float(slopes.min()), float(slopes.max())

    def conjugate(self, v: Array) -> Array:
        from scipy.optimize.elementwise import find_root

        # The supremum of u * v - value(u) is where the derivative is v.
        points, _, slopes, _ = self.samples
        above = np.maximum.accumulate(slopes).searchsorted(v).clip(1, len(points) - 1)
        bracket = points[above - 1], points[above]
        with np.errstate(all="ignore"):
            found = find_root(
                lambda u, v: _evaluated(self.first, u) - v, bracket, args=(v,), tolerances=_CLOSE
            )
        return np.where(found.success, found.x * v - self.value(found.x), np.inf)

    def check(self, label: str) -> None:
        """Refuse formulas that disagree with one another, or a loss that is not convex."""
        u, values, slopes, curvatures = self.samples
        if not (abs(u) < 1).sum() == (abs(_SAMPLES) < 1).sum():
            raise ModelError(
                f"{label} and its derivatives have to be finite around zero. Write a function with "
                "a limited domain, such as a logarithm, with talweg's atoms."
            )

        def refuse(wrong: Array, complaint: str) -> None:
            if wrong.any():
                point = min(u[: len(wrong)][wrong], key=lambda each: abs(np.log(abs(each) + 1e-9)))
                raise ModelError(f"Near u = {point:.3g}, {label} {complaint}.")

        near = abs(u) <= 1
        widths, rises, turns = np.diff(u), np.diff(values), np.diff(slopes)
        slope_error = _LEEWAY * (abs(slopes[1:]) + abs(slopes[near]).max())
        value_error = _LEEWAY * (abs(values[1:]) + abs(values[near]).max()) + slope_error * widths
        refuse(turns < -slope_error, "is not convex. Write a nonconvex loss with talweg's atoms")
        between = np.clip(rises, slopes[:-1] * widths, slopes[1:] * widths)
        refuse(abs(rises - between) > value_error, "does not have the `derivative` given")
        # Curvature may jump, or peak between two samples, but not at most of them.
        expected = (curvatures[:-1] + curvatures[1:]) / 2 * widths
        clear = np.maximum(turns, expected) > 1e3 * slope_error
        off = clear & (abs(turns - expected) > 0.05 * turns)
        refuse(off & (2 * off.sum() > clear.sum()), "does not have the `second_derivative` given")
