"""The range of a function of one number over intervals, and the lines that bound it there.

Both rest on a table of where each function turns or changes curvature. Between two such points it
is monotone, and convex or concave, so that its least value against any line can be found exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array, spread
from talweg.functions import elementary, losses, piecewise, special
from talweg.functions.base import Elementwise, Function

_QUARTER = math.pi / 2
_HALVINGS = 50
#: Beyond this, rounding blurs where a periodic function turns.
_FARTHEST_PERIOD = 1e8


class Outline(NamedTuple):
    """A function's domain, and where in it the slope or the curvature may change sign."""

    least: float = -math.inf
    most: float = math.inf
    turns: tuple[float, ...] = (0.0,)


_PLAIN: tuple[type, ...] = (
    *(losses.Square, losses.Exp, losses.Softplus, losses.Huber, losses.SquaredHinge),
    *(piecewise.Abs, piecewise.Pos, piecewise.Pinball, elementary.Sigmoid, special.Expm1),
)
_BY_NAME = {
    **dict.fromkeys(["sin", "cos", "tan", "arctan", "tanh", "erf", "erfc", "erfcx"], Outline()),
    **dict.fromkeys(["sinh", "arcsinh", "cbrt", "ndtr", "log_ndtr", "i0", "i1"], Outline()),
    **dict.fromkeys(["arcsin", "arccos", "arctanh"], Outline(-1.0, 1.0)),
    "arccosh": Outline(1.0),
    "ndtri": Outline(0.0, 1.0, (0.5,)),
}
#: These have poles among the negative numbers. The gamma function is least at the turn.
_RIGHT_OF_POLES = dict.fromkeys(["gamma", "gammaln", "psi"], Outline(turns=(1.4616321449683623,)))


def outline(function: Function) -> Outline | None:
    """None for a function that is not in the table."""
    if isinstance(function, elementary.Transcendental):
        return _BY_NAME.get(function.ufunc) or _RIGHT_OF_POLES.get(function.ufunc)
    if isinstance(function, elementary.Power):
        return Outline(0.0) if function.exponent % 1 else Outline()
    if isinstance(function, elementary.Log | elementary.XLogX):
        return Outline(0.0, turns=(1 / math.e,))
    return Outline() if isinstance(function, _PLAIN) else None


class Graph:
    """A function that has an outline, over one interval for each entry."""

    def __init__(self, function: Elementwise, lower: Array, upper: Array) -> None:
        shape = outline(function)
        assert shape is not None
        self.function, name = function, getattr(function, "ufunc", "")
        # Zero is signed so that a pole at an end is approached from inside.
        lower = np.clip(lower, shape.least, shape.most) + 0.0
        upper = -(0.0 - np.clip(upper, shape.least, shape.most))
        upper = np.where(lower == upper, lower, upper)
        if name in ("sin", "cos", "tan"):
            far = np.maximum(-lower, upper) > _FARTHEST_PERIOD
            lower, upper = np.where(far, -np.inf, lower), np.where(far, np.inf, upper)
        self.lower, self.upper = lower, upper
        self.periodic = name in ("sin", "cos")
        self.has_pole = np.zeros(len(lower), bool)
        turns = np.array(shape.turns)[:, None]
        if self.periodic or name == "tan":
            # Against a line, a periodic function is least in its first period or its last.
            steps = np.arange(5)[:, None]
            first, last = np.ceil(lower / _QUARTER) + steps, np.floor(upper / _QUARTER) - steps
            turns = np.concatenate([first, last]) * _QUARTER
        if name == "tan":
            self.has_pole = ~(np.floor(lower / math.pi + 0.5) == np.floor(upper / math.pi + 0.5))
            self.has_pole |= np.isinf(upper - lower)
        elif name in _RIGHT_OF_POLES:
            self.has_pole = lower < 0
        elif isinstance(function, elementary.Power) and function.exponent < 0:
            self.has_pole = (lower < 0) & (upper > 0)
        inner = np.where(turns <= lower, lower, np.where(turns >= upper, upper, turns))
        #: The ends of the pieces, in order: one column for each entry.
        self.knots = np.sort(np.vstack([lower, inner, upper]), axis=0)

    def range(self) -> tuple[Array, Array]:
        values = self._value(self.knots)
        least, most = values.min(axis=0), values.max(axis=0)
        if isinstance(self.function, elementary.XLogX | losses.Softplus):
            least = np.fmin.reduce(values, axis=0)  # Their formulas may give NaN at infinity.
        edge = 1.0 if self.periodic else np.inf
        least = np.where(np.isnan(least) | self.has_pole, -edge, least)
        return least, np.where(np.isnan(most) | self.has_pole, edge, most)

    def lines(self, side: int, levels: int) -> tuple[Array, Array, Array]:
        """Entries, slopes and intercepts of lines below the graph (`side` 1) or above it (-1).

        The first is parallel to the chord. Each further level is parallel to the chords between
        the points touched so far, which closes in on the envelope from outside.
        """
        entries = np.flatnonzero(np.isfinite(self.upper - self.lower) & (self.lower < self.upper))
        entries = entries[~self.has_pole[entries]]
        left, right = self.lower[entries], self.upper[entries]
        width, found = self.upper - self.lower, []
        ends = np.concatenate([left, right])
        tangents = np.tile(entries, 2), side * self._slope(ends)
        for _ in range(levels):
            start = side * self._value(left)
            slopes = (side * self._value(right) - start) / (right - left)
            middle = side * self._slope((left + right) / 2)
            slopes = np.where(np.isfinite(slopes), slopes, middle)  # An end may be at infinity.
            intercepts, touched = self._support(side, entries, slopes)
            found.append((entries, slopes, intercepts))
            split = np.minimum(touched - left, right - touched) > 1e-4 * width[entries]
            entries = np.tile(entries[split], 2)
            left = np.concatenate([left[split], touched[split]])
            right = np.concatenate([touched[split], right[split]])
        intercepts, touched = self._support(side, *tangents)
        # A tangent at an end is of use where the graph bends away from it.
        useful = (abs(touched - ends) <= 1e-6 * width[tangents[0]]) & np.isin(
            tangents[0], found[min(1, levels - 1)][0]
        )
        found.append((tangents[0][useful], tangents[1][useful], intercepts[useful]))
        entries, slopes, intercepts = map(np.concatenate, zip(*found, strict=True))
        kept = np.isfinite(slopes) & np.isfinite(intercepts)
        return entries[kept], side * slopes[kept], side * intercepts[kept]

    def _support(self, side: int, entries: Array, slopes: Array) -> tuple[Array, Array]:
        """A lower bound, tight to rounding, on side * f(u) - slope * u; and where it is least."""
        knots = self.knots[:, entries]
        points, gaps = [knots], [side * self._value(knots) - slopes * knots]
        left, right = knots[:-1].copy(), knots[1:].copy()
        # A piece with a minimum inside is convex. Slopes are read just inside, past any kink.
        inside = np.nextafter(left, right), np.nextafter(right, left)
        falls, rises = (side * self._slope(end) - slopes for end in inside)
        dips = ~(falls >= 0) & ~(rises <= 0) & (left < right)  # NaN counts as a dip.
        a, b, slope = left[dips], right[dips], np.broadcast_to(slopes, dips.shape)[dips]
        for _ in range(_HALVINGS if len(a) else 0):
            middle = (a + b) / 2
            falling = side * self._slope(middle) < slope
            a, b = np.where(falling, middle, a), np.where(falling, b, middle)
        # The tangent at either end of the last bracket lies below the piece.
        floors = [
            side * self._value(end) - slope * end - abs(side * self._slope(end) - slope) * (b - a)
            for end in (a, b)
        ]
        dipped = np.full(dips.shape, np.inf)
        dipped[dips], left[dips] = np.fmax(*floors), a
        gap, point = np.vstack([*gaps, dipped]), np.vstack([*points, left])
        best = gap.argmin(axis=0), np.arange(len(entries))
        rounding = 4 * EPSILON * (abs(gap[best]) + 2 * abs(slopes * point[best]))
        return gap[best] - rounding, point[best]

    def _value(self, u: Array) -> Array:
        return self.function.value(u.ravel()).reshape(u.shape)

    def _slope(self, u: Array) -> Array:
        flat = u.ravel()
        slope = self.function.derivative(flat, self.function.value(flat))
        return spread(slope, flat.size).astype(float).reshape(u.shape)
