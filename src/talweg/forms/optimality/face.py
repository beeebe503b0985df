"""First-order facts about a point: its scales, the constraints that bind and their multipliers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.derivatives.base import Evaluation
from talweg.forms.optimality.tangent import Tangent, largest, reciprocal, scaled
from talweg.forms.smooth import Smooth
from talweg.linear.compressed import QuickRows
from talweg.results.certificate import ROUNDING

#: Up to this many variables, sparse matrices are treated as dense.
_DENSE_SIZE = 150
#: A Hessian that is larger or dearer than this is used through its products alone.
_MOST_ENTRIES, _MOST_GRADIENTS = 1e7, 3500
_EMPTY = np.zeros(0)


def share(part: Array, whole: Array) -> float:
    """The largest ratio, where 0 / 0 is zero."""
    return float((abs(part) / (whole + 5e-324)).max(initial=0.0))


class Face:
    """The smooth piece of the feasible set that a point lies on.

    Constraints whose multipliers are clearly not zero are *held*. Those that are met with a
    multiplier near zero are *weak*: a direction of descent may leave them, on one side.
    """

    def __init__(
        self, form: Smooth, point: Evaluation, guess: Array | None, tol: float, hessian: Any
    ) -> None:
        self.form, self.point, self.x, self.tol = form, point, point.x, tol
        self.count = len(form.is_equality)
        #: The relative error of first derivatives.
        self.precision: float = form.rows.precision
        self.weights = np.ones(self.count + 1)
        self.weights[1:] = 0.0 if guess is None else guess
        self.magnitudes = point.magnitudes()
        self.jacobian: Any = None
        self.hessian: Any = None
        self.tangent: Tangent | None = None
        self._tangent_rows = _EMPTY
        self.violation = self.complementarity = 0.0
        self.held_rows = self.weak_rows = np.zeros(self.count, bool)
        self.row_sizes = _EMPTY

        self.at_lower, self.at_upper = self.x <= form.lower, self.x >= form.upper
        # First, because finite differences refine their gradient on the way.
        self._take_hessian(hessian)
        self.slope = point.gradient(np.eye(1, self.count + 1)[0] if self.count else self.weights)
        #: Infinitely steep into a bound, as sqrt(x) is at zero.
        self.walls = np.zeros(form.size, bool)
        if form.bounded and not np.isfinite(self.slope).all():
            self.walls = self.at_lower & (self.at_upper | (self.slope == np.inf))
            self.walls |= self.at_upper & (self.slope == -np.inf)
        self.gradient = self.residual = self._finite(self.slope)
        self.prices = np.zeros(form.size)
        if self.count:
            self.jacobian = self.row_jacobian(point)
            self.steepness = abs(self.jacobian)
        self.defined = bool(np.isfinite(self.gradient.sum() + point.value[0]))
        if self.count and self.defined:
            self.defined = not np.isnan(point.value).any() and np.isfinite(self.steepness.sum())
        if self.defined:
            self._measure()
            self.defined = self.energy < np.inf
        if self.defined:
            self.lengths = self._lengths()
            self.held = self.weak = self.walls
            if self.count:
                self._bind_rows(self._blinded())
            elif form.bounded:
                self._bind_bounds(abs(self.gradient))

    def _finite(self, gradient: Array) -> Array:
        return np.where(self.walls, 0.0, gradient) if self.form.bounded else gradient

    def gradient_at(self, point: Evaluation, weights: Array | None = None) -> Array:
        """The Lagrangian's gradient at another point."""
        return self._finite(point.gradient(self.weights if weights is None else weights))

    def row_jacobian(self, point: Evaluation) -> Any:
        """The constraints' Jacobian, dense if the Hessian is."""
        jacobian = point.jacobian()[1:]
        if isinstance(self.hessian, np.ndarray):
            jacobian = jacobian if isinstance(jacobian, np.ndarray) else jacobian.toarray()
            return np.where(self.walls, 0.0, jacobian)
        return QuickRows.of(jacobian)

    def _take_hessian(self, hessian: Any) -> None:
        """Sets `hessian` (None if it is too large), `product` and `diagonal`."""
        rows, size = self.form.rows, self.form.size
        if hessian is None and (
            size <= _DENSE_SIZE
            or (rows.hessian_entries() <= _MOST_ENTRIES and rows.hessian_cost() <= _MOST_GRADIENTS)
        ):
            hessian = self.point.hessian(self.weights)
        self.product: Callable[[Array], Array]
        if hessian is None:
            self.hessian, self.product = None, self.point.hessian_product(self.weights)
            known = self.point.hessian_diagonal(self.weights)
            self.diagonal = (
                _estimated_diagonal(self.product, self.x) if known is None else abs(known)
            )
            self.curved = bool(np.isfinite(self.diagonal.sum()))
            self.diagonal = np.nan_to_num(self.diagonal, posinf=0.0)
            return
        if not isinstance(hessian, np.ndarray):
            hessian = hessian.toarray() if size <= _DENSE_SIZE else QuickRows.of(hessian)
        #: Whether the second derivatives exist, leaving aside coordinates on a bound.
        self.curved = True
        if not np.isfinite(hessian.sum()):
            inside = ~(self.at_lower | self.at_upper)
            self.curved = bool(np.isfinite(hessian[inside][:, inside].sum()))
            hessian = hessian.copy()
            entries = hessian if isinstance(hessian, np.ndarray) else hessian.data
            entries[~np.isfinite(entries)] = 0.0
        self.hessian, self.product = hessian, hessian.dot
        self.diagonal = abs(hessian.diagonal())

    def _measure(self) -> None:
        """Sets the scales of the objective, on which every tolerance rests."""
        self.magnitude = float(self.magnitudes[0])
        #: What the objective would change by if each coordinate changed by its own size.
        self.stiffness = float((self.diagonal * self.x) @ self.x)
        self.energy = self.magnitude + self.stiffness + float(abs(self.gradient) @ abs(self.x))
        self.unit = self.energy / self.form.size or 1.0
        self.noise = self.rounding(self.magnitude, self.stiffness)

    @staticmethod
    def rounding(magnitude: float, stiffness: float) -> float:
        """The objective's error: from its terms, and from the last bits of the coordinates."""
        return ROUNDING * (magnitude + ROUNDING * stiffness) + 1e-290

    def _lengths(self) -> Array:
        """For each coordinate, a move that changes the objective or a constraint appreciably."""
        lengths = self.unit**0.5 / np.sqrt(self.diagonal)
        if self.count:
            steepness = self.steepness
            sizes = np.nan_to_num(self.magnitudes[1:], posinf=0.0)
            self.row_sizes = sizes + steepness @ abs(self.x)
            reach = largest(scaled(steepness, reciprocal(self.row_sizes), np.ones(len(self.x))), 0)
            sized = (self.row_sizes > 0) @ steepness > 0
            by_rows = np.where(sized, 1 / reach, np.inf)
            # Rows whose terms are all but zero say little, if the objective says otherwise.
            by_objective = np.minimum(lengths, self.unit / abs(self._finite(self.slope)))
            by_rows[(by_objective > 1e8 * by_rows) & (by_objective < np.inf)] *= 1e6
            lengths = np.minimum(lengths, by_rows)
            lengths = np.maximum(lengths, np.where(sized, abs(self.x), 0.0))
        if not np.isfinite(lengths.sum()):
            fallback = np.where(self.gradient != 0, self.unit / abs(self.gradient), abs(self.x))
            fallback = np.where((fallback > 0) & (fallback < 1e150), fallback, 1.0)
            lengths = np.where(np.isfinite(lengths), lengths, fallback)
        for _ in range(3 if self.count else 0):
            # A coordinate at rounding distance from zero would otherwise seem to touch nothing.
            rows = scaled(steepness, np.ones(self.count), lengths)
            felt = largest(scaled(rows, reciprocal(largest(rows, 1)), np.ones(len(lengths))), 0)
            felt = np.maximum(felt, lengths * np.sqrt(self.diagonal / self.unit))
            if not ((0 < felt) & (felt < 1e-4)).any():
                break
            lengths = lengths * reciprocal(np.minimum(1e3 * felt, 1.0))
        return lengths

    def _bind_bounds(self, terms: Array) -> None:
        """Split the Lagrangian's gradient into prices and a residual."""
        gradient = self.gradient
        priced = (self.at_lower & (gradient > 0)) | (self.at_upper & (gradient < 0))
        self.prices = np.where(priced, gradient, 0.0)
        self.residual = gradient - self.prices
        self.pressed = abs(gradient) > self._doubt(terms)
        self.held = priced & self.pressed
        self.held |= self.walls | (self.at_lower & self.at_upper)
        self.weak = (self.at_lower | self.at_upper) & ~self.held

    def _doubt(self, terms: Array) -> Array:
        """How much of each entry of the gradient could be due to a slightly misplaced point."""
        floor = 1e3 * self.precision * self.unit / self.lengths
        return min(self.tol, 1e-6) * (terms + self.diagonal * abs(self.x)) + floor

    def _blinded(self) -> Array:
        """The rows whose gradients point anywhere at all, and are taken as zero.

        So does that of (x - a) * (y - b) == 0 within rounding error of its fork.
        """
        x, form = self.x, self.form
        step = 1e-8 * x * (2 + np.sin(np.arange(len(x))))
        step[(x + step < form.lower) | (x + step > form.upper)] *= -1
        beside = np.clip(x + step, form.lower, form.upper)
        point, step = form.rows.at(beside), beside - x
        blind = abs(point.tangent(step)[1:] - self.jacobian @ step) > self.steepness @ abs(step)
        if blind.any():
            steady = self.steepness > abs(self.row_jacobian(point) - self.jacobian)
            blind &= steady.sum(axis=1) == 0
            self.jacobian = scaled(self.jacobian, 1.0 * ~blind, np.ones(len(x)))
            self.steepness = abs(self.jacobian)
        # The multiplier of a row with no gradient is arbitrary, and would swamp the Hessian.
        return blind | (self.steepness.sum(axis=1) == 0)

    def _bind_rows(self, blind: Array) -> None:
        values, equal = self.point.value[1:], self.form.is_equality
        self.violation = share(np.where(equal, values, np.maximum(values, 0.0)), self.row_sizes)
        met = equal | (values >= -min(self.tol, 1e-6) * self.row_sizes)
        guess = self.weights[1:].copy()
        # A row whose multiplier outweighs its slack is one that an interior method was closing on.
        spans = self.steepness @ self.lengths
        met |= (-values < 1e-4 * spans) & (-values * self.unit < guess * spans**2)
        multipliers = np.where(met & ~blind, guess, 0.0)
        if not self._balances(multipliers):
            multipliers = self._signed_multipliers(met, multipliers)
        self.weights = np.concatenate([[1.0], multipliers])
        self.gradient = self.residual = self.gradient + multipliers @ self.jacobian
        terms = abs(self._finite(self.slope)) + abs(multipliers) @ self.steepness
        if (abs(multipliers - guess) > 1e-8 * abs(multipliers)).any():
            self._take_hessian(None if self.hessian is None else self.point.hessian(self.weights))
            self._measure()
            self.lengths = self._lengths()
        self._bind_bounds(terms)
        force = largest(scaled(self.jacobian, multipliers, 1 / self._doubt(terms)), 1)
        self.held_rows = equal | (force > 1)
        self.weak_rows = met & ~self.held_rows
        priced = float(abs(multipliers) @ self.row_sizes)
        self.noise += ROUNDING * priced
        slack = np.where(met & ~equal, values, 0.0)
        self.complementarity = float(abs(slack) @ abs(multipliers)) / (self.energy + priced or 1.0)
        self._hold(self.held_rows, self.held)

    def _hold(self, rows: Array, held: Array) -> None:
        self.tangent, self._tangent_rows = self.tangent_to(rows, held), rows.copy()

    def tangent_to(self, rows: Array, held: Array) -> Tangent | None:
        if not rows.any():
            return None
        lengths, known = np.where(held, 0.0, self.lengths), self.tangent
        if known and (rows == self._tangent_rows).all() and (known.lengths == lengths).all():
            return known
        return Tangent(
            self.jacobian if rows.all() else self.jacobian[rows],
            lengths,
            self.precision,
            self.row_sizes[rows],
        )

    def _balances(self, multipliers: Array) -> bool:
        """Whether they need no refining. Where rows are dependent, that could only spoil signs."""
        if (multipliers[~self.form.is_equality] < 0).any():
            return False
        left = self.gradient + multipliers @ self.jacobian
        priced = (self.at_lower & (left > 0)) | (self.at_upper & (left < 0))
        # A bound can cancel a multiplier of any size, which must not excuse the other coordinates.
        left[priced] = 0.0
        terms = (abs(self.gradient) + abs(multipliers) @ self.steepness * ~priced) * self.lengths
        return bool((abs(left) * self.lengths <= 1e-11 * terms + 10 * EPSILON * terms.max()).all())

    def _signed_multipliers(self, met: Array, guess: Array) -> Array:
        """The multipliers that best cancel the gradient, none of them with a wrong sign."""
        rows, held = met.copy(), self.at_lower | self.at_upper
        unequal, pinned = ~self.form.is_equality, self.at_lower & self.at_upper
        for attempt in range(8):
            multipliers = np.where(rows, guess, 0.0)
            self._hold(rows, held)
            for _ in range(3):  # To cancel a huge guess loses digits, which another pass regains.
                if self.tangent is None:
                    break
                change = self.tangent.multipliers(self.gradient + multipliers @ self.jacobian)
                multipliers[rows] += change
                if not (abs(change) > 1e3 * abs(multipliers[rows])).any():
                    break
            prices = (self.gradient + multipliers @ self.jacobian) * self.lengths
            wrong_prices = held & ~pinned & (np.where(self.at_lower, prices, -prices) < 0)
            wrong_prices &= abs(prices) > EPSILON * self.unit
            wrong_rows = unequal & (multipliers < 0)
            if not (wrong_rows.any() or wrong_prices.any()):
                break
            if not attempt and rows.any() and isinstance(self.jacobian, np.ndarray):
                return self._nonnegative_multipliers(met)
            rows, held = rows & ~wrong_rows, held & ~wrong_prices
        return np.where(unequal, np.maximum(multipliers, 0.0), multipliers)

    def _nonnegative_multipliers(self, met: Array) -> Array:
        """Where gradients are dependent, a wrong sign may be one choice among many."""
        from scipy.optimize import nnls

        rows = self.jacobian[met] * self.lengths
        scales, equal = reciprocal(largest(rows, 1)), self.form.is_equality[met]
        rows, identity = rows * scales[:, None], np.eye(len(self.x))
        columns = np.vstack([rows, -rows[equal], -identity[self.at_lower], identity[self.at_upper]])
        target = -self.gradient * self.lengths / self.unit
        sizes = nnls(columns.T, target, maxiter=50 * len(columns))[0]
        own = sizes[: len(rows)]
        own[equal] -= sizes[len(rows) : len(rows) + np.count_nonzero(equal)]
        multipliers = np.zeros(self.count)
        multipliers[met] = own * scales * self.unit
        return multipliers

    def landing(self) -> Array | None:
        """The step onto bounds that are a hair away and pressed against, if there are any."""
        if not self.form.bounded:
            return None
        way = np.where(self.gradient > 0, self.form.lower, self.form.upper) - self.x
        steep, gap = abs(self.gradient), abs(way)
        near = (gap * steep <= 1e-8 * self.unit) & (gap * self.diagonal < 1e-3 * steep)
        near &= self.pressed & (0 < gap) & (gap <= 1e-6 * self.lengths)
        return np.where(near, way, 0.0) if near.any() else None

    def kink(self) -> str:
        """A function with a kink here, unless the bounds leave only one smooth side of it."""
        name = self.point.kink()
        inward = self.at_lower * 1.0 - self.at_upper if name else _EMPTY
        if not inward.any():
            return name
        gaps = inward * np.where(self.x == 0, 1e-100, 1e-8 * abs(self.x))
        shares = np.random.default_rng(0).random(len(gaps))
        for factors in 1 + shares, 2 - shares:
            inside = self.form.rows.at(self.x + gaps * factors)
            jump = abs(self.gradient_at(inside) - self.gradient) * abs(inward)
            if (
                inside.kink()
                or not (jump <= 1e-3 * (abs(self.prices) + self.unit / self.lengths)).all()
            ):
                return name
        return ""

    def reduced(self, gradient: Array) -> Array:
        """What is left of a gradient once the held rows have cancelled what they can."""
        if self.tangent is None:
            return gradient
        weights = np.zeros(self.count)
        weights[self.held_rows] = self.tangent.multipliers(gradient)
        return gradient + weights @ self.jacobian

    def stationarity(self) -> float:
        return share(self.residual, abs(self._finite(self.slope)) + self.unit / self.lengths)


def _estimated_diagonal(product: Callable[[Array], Array], x: Array) -> Array:
    """Scales that give the Hessian rows of about equal length, from products with random signs."""
    random = np.random.default_rng(0)
    lengths = np.where(x != 0, abs(x), 1.0)
    for sweep in range(24):
        signs = random.choice([-1.0, 1.0], (1 + sweep // 12, len(x))) * random.uniform(1, 2, len(x))
        sizes = lengths * np.mean([abs(product(lengths * row)) for row in signs], axis=0)
        lengths = lengths * reciprocal(sizes) ** 0.5
    return np.where(sizes == 0, 0.0, np.where(np.isfinite(sizes), lengths**-2.0, np.nan))
