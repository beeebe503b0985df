"""Points of a trade-off curve: at given weights, and at its two ends."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.forms.composite import AS_WRITTEN, Composite, Point
from talweg.forms.trade_off.curve import Curve, Fit
from talweg.functions.groups import GroupPenalty
from talweg.functions.weighted import Loss
from talweg.linear.matrices import Sparse
from talweg.results.certificate import ROUNDING
from talweg.solvers import compression, least_squares, working_set
from talweg.solvers.driver import Driver

#: A residual, or one coordinate's term in it, under this share of all its terms is rounding error.
_NEGLIGIBLE = 1e-12
#: A coefficient that is heading for less than this share of itself is on its way to zero.
_VANISHING = 0.05
#: Designs with fewer entries cost little, whichever engine fits them.
_SMALL = 1e5


class Tracer:
    def __init__(self, curve: Curve, driver: Driver) -> None:
        self.curve, self.driver = curve, driver
        form, design = curve.form, curve.form.design
        large, sparse = design.stored_size() > _SMALL, isinstance(design.blocks[0], Sparse)
        # A ridge keeps every feature, so a working set would save nothing.
        self.compresses = curve.trades_ridge and large and compression.pays(form, 12)
        #: Whether each weight takes its own factorisation, which no start can shorten.
        self.factorises = _is_least_squares(form) and not (self.compresses or (large and sparse))
        #: Whether more weights in one call cost little, because they share a Gram matrix.
        self.shares_work = curve.is_piecewise_linear or self.compresses
        self.engine: working_set.WorkingSet | None = None

    def at(self, weights: Array, start: Array, tol: float) -> tuple[list[Fit], float]:
        """The fits at these decreasing weights, and the worst of their relative gaps."""
        points = list(self._solve(weights, start, self.driver.inner(tol)))
        x = np.array([point.dense(len(start)) for point in points])
        return self.curve.fits(weights, x), max(point.gap for point in points)

    def _solve(self, weights: Array, start: Array, driver: Driver) -> Iterator[Point]:
        form, strengths = self.curve.form, self.curve.strength(weights)
        if self.compresses:
            yield from compression.solve(form, strengths, start, driver)
        elif self.factorises:
            for weight in weights:
                terms = form.penalty.terms.copy()
                terms[1] *= weight
                yield least_squares.solve(
                    replace(form, penalty=form.penalty.with_terms(terms)), 1.0, driver
                )
        else:
            self.engine = self.engine or working_set.WorkingSet(form, start, driver)
            self.engine.driver.tol = driver.tol
            yield from self.engine.solve(strengths)

    def smallest(self) -> tuple[Fit, float] | None:
        """The end where the size is least, and the curve's `dual_length` there, if it exists."""
        curve, penalty = self.curve, self.curve.form.penalty
        x = np.clip(np.zeros(len(curve.traded)), penalty.lower, penalty.upper)
        found = self._refitted(x, np.flatnonzero(~curve.traded[: curve.form.design.features]))
        if found is None:
            return None
        fit, _ = self._end(found)
        form = curve.form
        if form.loss.is_quadratic and not (form.loss.has_target or penalty.tilted or fit.u.any()):
            return fit, 0.0  # The slope is rounding error.
        weight = length = curve.dual_length(curve.pull(fit.x))
        if curve.trades_ridge and length:  # It only nears this end; here, to within rounding.
            weight = length / (EPSILON * form.loss.magnitude(fit.u)) * length
        return fit._replace(weight=weight), length

    def weightless(self, last: Fit, earlier: Fit) -> Fit | None:
        """The end at weight zero, supposing that no more coordinates move before it."""
        curve, penalty = self.curve, self.curve.form.penalty
        x = last.x + (last.x - earlier.x) * (last.weight / (earlier.weight - last.weight))
        if not curve.trades_ridge:
            overlaps, squares = x * last.x, last.x * last.x
            if isinstance(penalty, GroupPenalty):  # Without L1 terms, a group vanishes whole.
                overlaps = np.where(penalty.l1, overlaps, penalty.sums(overlaps))
                squares = np.where(penalty.l1, squares, penalty.sums(squares))
            x[curve.traded & (overlaps <= _VANISHING * squares)] = 0.0
        x = np.clip(x, penalty.lower, penalty.upper)
        # Refitting a coordinate that a bound holds would leave it a rounding error short of it.
        held = (last.x == earlier.x) & ((x == penalty.lower) | (x == penalty.upper))
        for _ in range(3):
            moving = ((x != 0) | ~curve.traded | curve.trades_ridge) & ~held
            found = self._refitted(x, np.flatnonzero(moving[: curve.form.design.features]))
            if found is None:
                return None
            fit, x = self._end(found)
            if np.array_equal(x[curve.traded], found[curve.traded]):
                return fit._replace(x=x)
        return fit

    def unpenalised(self, last: Fit) -> Fit | None:
        """A minimiser of the loss alone. Where there are many, it need not be the curve's end."""
        found = self._refitted(last.x, np.arange(self.curve.form.design.features))
        return None if found is None else self._end(found)[0]

    def _end(self, x: Array) -> tuple[Fit, Array]:
        """`x` as a fit at weight zero. If it interpolates, also `x` without its specks."""
        curve, form = self.curve, self.curve.form
        (fit,) = curve.fits([0.0], x[None])
        if not form.loss.is_quadratic or form.loss.has_target:
            return fit, x
        part = form.restrict(curve.support(x))
        each, terms = curve.shares(part, x)
        if not curve.length(fit.u) <= _NEGLIGIBLE * terms:
            return fit, x
        u, cleaned = np.zeros(len(fit.u)), x.copy()
        # Penalised specks are followed by another fit, so they can be larger than the others.
        speck = terms * np.where(part.penalty.kinks > 0, _NEGLIGIBLE, ROUNDING)
        cleaned[part.coordinates[each <= speck]] = 0.0
        loss, _ = curve.measure(part.penalty, x[part.coordinates], u)
        cleaned = np.clip(cleaned, form.penalty.lower, form.penalty.upper)
        return fit._replace(u=u, loss=loss), cleaned

    def _refitted(self, x: Array, features: Array) -> Array | None:
        """From `x`, a minimiser of the loss over these features and the intercept, if any."""
        form = self.curve.unweighted
        part, loss = form.restrict(form.penalty.whole_groups(features)), form.loss
        if not len(part.coordinates):
            return x
        driver, start = self.driver.inner(self.driver.tol / 100), x[part.coordinates]
        small = Composite(part.design, loss, part.penalty)
        # Of many least-squares fits, the one nearest `x` is the shortest correction to it.
        corrects = _is_least_squares(small) and not (part.penalty.ridged or part.penalty.tilted)
        origin = x.copy()
        if not corrects:
            origin[part.coordinates] = 0.0
        if origin.any():
            offset = self.curve.fits([0.0], origin[None])[0].u
            small = replace(
                small, loss=Loss(loss.function, loss.weights, loss.scale, offset, loss.target)
            )
        if _is_least_squares(small):
            point = least_squares.solve(small, 1.0, driver)
        else:
            warm = start if start.any() else None
            point = next(working_set.solve(small, AS_WRITTEN, warm, driver))
        origin[part.coordinates] += point.dense(len(start))
        return origin if point.direction is None and np.isfinite(point.objective) else None


def _is_least_squares(form: Composite) -> bool:
    penalty = form.penalty
    bounded = penalty.bounded and np.isfinite(penalty.terms[2:4]).any()
    return form.loss.is_quadratic and not (bounded or penalty.kinks.any())
