"""What one pass over the blocks learns about a point, and the duality gap that follows.

In memory, a dual vector is moved until it balances the columns, which takes further products. Here
that move is known beforehand. If the last pass found the gradient g at an anchor, and the Hessian
is H, then the slopes at the anchor, continued along their curvatures for a step d, have the product
g + H @ d with the design. For a Newton step, that is balanced. So the pass that evaluates the new
point can also form this dual vector row by row, and add up its products and Fenchel-Young gaps.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Array, pick, spread
from talweg.forms import recession
from talweg.forms.block_rows import rows_of
from talweg.forms.blockwise import SmoothRows
from talweg.forms.composite import Composite
from talweg.forms.duality import Sizes, Survey, rows_gap
from talweg.functions.losses import Exp, Softplus
from talweg.functions.penalty import Strength
from talweg.functions.weighted import Loss
from talweg.linear.curvature import Curvature
from talweg.linear.outputs import diagonal_of

_NEGLIGIBLE = 1e-20


class Falling(NamedTuple):
    """The receding rows that a `step` lowers or that lie under `level` at `x`, if each of the
    `checks`, a direction and a limit, lowers them past that limit."""

    x: Array
    level: float
    step: Array
    checks: tuple[tuple[Array, float], ...] = ()

    def among(self, rows: SmoothRows) -> Array:
        design, loss, _ = rows
        low = loss.contrast(loss.argument(design.apply(self.x))) < self.level
        chosen = low | (change_along(rows, self.step) < recession.DRIFTING)
        for direction, limit in self.checks:
            chosen &= change_along(rows, direction) < limit
        return np.asarray(chosen & loss.receding_rows(design.count))


def change_along(rows: SmoothRows, direction: Array) -> Array:
    return rows.loss.contrast(rows.loss.scale * rows.design.apply(direction))


def without(rows: SmoothRows, separated: tuple[Falling, ...]) -> SmoothRows:
    for falling in separated:
        rows = rows._replace(loss=rows.loss.without_rows(falling.among(rows)))
    return rows


class Damping(NamedTuple):
    """How the curvatures differ from the true ones, where those have misled Newton's method."""

    #: How far they lean towards the safe ones, from 0 to 1.
    share: float = 0.0
    #: They are averaged over this distance, which is about how far the arguments will move.
    radius: float = 0.0

    def applied(self, loss: Loss, u: Array, slopes: Array, curvatures: Any) -> Any:
        """Every row that has a slope gets some curvature, so that the model has a minimum."""
        function, diagonal = loss.function, diagonal_of(curvatures)
        if not any(self) and np.min(diagonal) > _NEGLIGIBLE:
            return curvatures
        if self.radius:
            above, below = (function.derivatives(u + r)[0] for r in (self.radius, -self.radius))
            diagonal = np.maximum(above - below, 0.0) / (2 * self.radius)
        straight = diagonal < _NEGLIGIBLE * abs(slopes - loss.target)
        shares = np.maximum(self.share, 1e-10 * straight)
        return function.like(diagonal + shares * (function.safe_curvature(u) - diagonal))


class Dual(NamedTuple):
    """The slopes at `anchor`, continued for `step` along the curvatures that `curved_at` has."""

    anchor: Array
    step: Array
    curved_at: Array
    damping: Damping


class Evidence(NamedTuple):
    """Sums over the rows for a `Dual`, and then extremes."""

    products: Array
    #: The rows' gaps: at the dual vector, and at zero.
    gaps: Array
    #: The squares of the lengths of the dual vector, the offsets and the arguments.
    squares: Array
    #: The columns' weighted sums of squares.
    columns: Array
    #: The greatest curvature here, and a limit on it while the arguments, weighted as the columns
    #: are, move no further than `leeway`.
    curvature: float
    bend: float
    leeway: float
    #: Over the receding rows: how far the step lowers any, and the least argument.
    drift: float
    lowest: float
    #: The greatest argument, or infinity if some row does not recede.
    highest: float

    def merged(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.products + other.products,
            self.gaps + other.gaps,
            self.squares + other.squares,
            self.columns + other.columns,
            max(self.curvature, other.curvature),
            max(self.bend, other.bend),
            min(self.leeway, other.leeway),
            min(self.drift, other.drift),
            min(self.lowest, other.lowest),
            max(self.highest, other.highest),
        )


class Totals(NamedTuple):
    loss: float
    constant: float
    magnitude: float
    #: The weighted sum of the squares of the loss's slopes.
    steepness: float
    gradient: Array
    hessian: Curvature | None
    evidence: Evidence | None

    def merged(self, other: "Totals") -> "Totals":
        return Totals(
            self.loss + other.loss,
            self.constant + other.constant,
            self.magnitude + other.magnitude,
            self.steepness + other.steepness,
            self.gradient + other.gradient,
            self.hessian and other.hessian and self.hessian.merged(other.hessian),
            self.evidence and other.evidence and self.evidence.merged(other.evidence),
        )


@dataclass(frozen=True)
class Evaluation:
    """The loss and its gradient at `x`; the Hessian, unless `damping` is None; perhaps a dual."""

    x: Array
    damping: Damping | None
    as_factor: bool
    dual: Dual | None
    #: The Hessian is estimated from one row in this many.
    stride: int = 1

    merge = staticmethod(Totals.merged)

    def __call__(self, rows: SmoothRows) -> Totals:
        design, loss, constant = rows
        u = loss.argument(design.apply(self.x))
        slopes, curvatures = loss.function.derivatives(u)
        value = loss.value(u)
        hessian = None
        if self.damping is not None:
            weights = loss.curvature_weights * self.damping.applied(loss, u, slopes, curvatures)
            thinned = design
            if self.stride > 1:
                thinned = rows_of(design, few := slice(None, None, self.stride))
                weights = design.count / thinned.count * pick(weights, few)
            hessian = Curvature.of(thinned, weights, self.as_factor)
        return Totals(
            value,
            constant,
            loss.magnitude(u) if loss.has_target else value,
            loss.total((slopes - loss.target) ** 2),
            design.adjoint(loss.dual(slopes)),
            hessian,
            self.dual and _evidence(rows, self.dual, u, value, diagonal_of(curvatures)),
        )


def _evidence(rows: SmoothRows, dual: Dual, u: Array, value: float, felt: Any) -> Evidence:
    design, loss, _ = rows
    function, count = loss.function, design.count
    # These repeat the products of earlier passes, and so their rounding errors.
    earlier = loss.argument(design.apply(dual.anchor))
    slopes, _ = derivatives = function.derivatives(earlier)
    if not np.array_equal(dual.curved_at, dual.anchor):
        earlier = loss.argument(design.apply(dual.curved_at))
        derivatives = function.derivatives(earlier)
    change = loss.scale * design.apply(dual.step)
    slopes = slopes + dual.damping.applied(loss, earlier, *derivatives) * change
    low, high = function.slope_range()
    np.clip(slopes, low, high, out=slopes)

    target = spread(loss.target, count if loss.has_target else 1)
    at_zero = np.where((low <= target) & (target <= high), function.conjugate(target), np.inf)
    curved = felt != 0
    squares = (slopes**2 + loss.target**2, curved * spread(loss.offset, count) ** 2, curved * u**2)
    extremes = 0.0, 0.0, np.inf
    if function.recedes:
        receding, contrast = loss.receding_rows(count), loss.contrast(u)
        others = recession.rows_that_matter(loss, count) & ~receding
        extremes = (
            loss.contrast(change).min(where=receding, initial=0.0),
            contrast.min(where=receding, initial=0.0),
            np.inf if others.any() else contrast.max(where=receding, initial=-np.inf),
        )
    return Evidence(
        design.adjoint(loss.dual(slopes)),
        np.array([rows_gap(loss, u, slopes), value + loss.total(at_zero * np.ones(count))]),
        np.array([loss.total(each) for each in squares]),
        design.column_norms(loss.curvature_weights) ** 2,
        float(np.max(felt)),
        *_bend(loss, float(np.max(felt))),
        *extremes,
    )


def _bend(loss: Loss, curvature: float) -> tuple[float, float]:
    if isinstance(loss.function, Exp):  # Within the leeway, no argument moves by over a tenth.
        lightest = np.min(loss.weights, where=np.greater(loss.weights, 0), initial=np.inf)
        return 1.11 * curvature, 0.1 * float(lightest) ** 0.5
    return 0.25 if isinstance(loss.function, Softplus) else np.inf, np.inf


class BlockSurvey(Survey):
    """A `Survey` of one point, whose rows are known only by their `Totals`."""

    def __init__(
        self,
        form: Composite,
        x: Array,
        strength: Strength,
        multipliers: Array | None,
        totals: Totals,
    ) -> None:
        """The rows of `form` are not read."""
        assert totals.evidence is not None
        self.form, self.part, self.x, self.strength = form, form.whole(), x[None], strength
        self.totals, self.evidence = totals, totals.evidence
        self.penalty_value = form.penalty.value(self.x, strength)
        self.objective = totals.loss + self.penalty_value + form.constant
        self.gradient, self.multipliers = self.evidence.products[None], None
        if form.equalities is not None and multipliers is not None:
            self.multipliers = multipliers[None]
            self.gradient = self.gradient + self.multipliers @ form.equalities.matrix

    def _rows_gap(self, scale: Array) -> Any:
        """No more than this, since the gap is convex in the dual vector."""
        shares = np.hstack([scale, 1 - scale])
        return np.where(shares > 0, shares * self.evidence.gaps, 0.0).sum(axis=-1)

    def _sizes(self, coordinates: Array) -> Sizes:
        evidence = self.evidence
        numbers = *np.sqrt(evidence.squares), evidence.curvature, self.totals.magnitude
        return Sizes(np.sqrt(evidence.columns[coordinates]), *np.array(numbers)[:, None])
