"""Least squares with any penalty, or a whole path, from one pass over the blocks.

The pass finds the means and the centred triangular factor of the design and the response, on which
every coefficient vector has the same loss as on the data. As in `solvers/compression.py`, the gap
is charged for the error of a Cholesky factor. Where that would show, a second pass uses QR.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from talweg.arrays import EPSILON, Array, spread
from talweg.forms.block_centring import far_centres, probe, shifted
from talweg.forms.block_rows import over_pieces
from talweg.forms.blockwise import BlockComposite, SmoothRows
from talweg.forms.composite import AS_WRITTEN, Composite, Point
from talweg.forms.duality import Survey
from talweg.functions.penalty import Penalty, Strength
from talweg.linear.curvature import Curvature, upper_factor
from talweg.linear.design import Design
from talweg.linear.matrices import Dense
from talweg.linear.normal_equations import cholesky
from talweg.linear.outputs import PerOutput
from talweg.results.certificate import ROUNDING
from talweg.solvers import least_squares
from talweg.solvers.blockwise import small
from talweg.solvers.driver import Driver

#: The relative error in a sum of squares, and so in the coefficients, that a Gram matrix may cause.
_ALLOWED = 1e-9


class Moments(NamedTuple):
    """Of the design's columns and then the response. The means are `shift` plus `mean`."""

    weight: float
    shift: Array
    mean: Array
    scatter: Curvature
    #: What the loss holds besides the weighted squares of the residuals.
    constant: float

    @staticmethod
    def of(rows: SmoothRows, is_factor: bool) -> "Moments":
        design, loss, constant = rows
        count, weights = design.count, loss.curvature_weights
        each, response = spread(weights, count), spread(loss.response(count), count)
        if loss.has_target or not each.all():
            constant += loss.value(loss.argument(response.copy()))
        blocks = [b.written_out if isinstance(b, PerOutput) else b for b in design.blocks]
        blocks += [Dense(np.ones((count, 1)))] * design.intercept + [Dense(response[:, None])]
        shift = far_centres(probe(Design(blocks, False), each))
        whole = Curvature.of(shifted(Design(blocks, True), shift), weights, is_factor)
        if is_factor:  # With the ones first, the other rows of the factor are centred.
            factor = upper_factor(np.roll(whole.matrix, 1, axis=1))
            weight, sums, scatter = factor[0, 0] ** 2, factor[0, 0] * factor[0, 1:], factor[1:, 1:]
        else:
            weight, sums = whole.matrix[-1, -1], whole.matrix[-1, :-1]
            scatter = whole.matrix[:-1, :-1] - np.outer(sums, sums / (weight or 1.0))
        mean = sums / (weight or 1.0)
        return Moments(weight, shift, mean, whole._replace(matrix=scatter), constant)

    def merged(self, other: "Moments") -> "Moments":
        if other.weight > self.weight:
            return other.merged(self)
        weight = self.weight + other.weight
        share = other.weight / (weight or 1.0)
        apart = (other.shift - self.shift) + (other.mean - self.mean)
        scatter = self.scatter.merged(other.scatter)
        scatter = scatter.with_rows(np.sqrt(self.weight * share) * apart[None])
        constant = self.constant + other.constant
        return Moments(weight, self.shift, self.mean + share * apart, scatter, constant)


def _measure(form: BlockComposite, allowed: float) -> tuple[Moments, float]:
    """Moments whose scatter is a factor, and the relative error in any sum of squares."""
    moments = over_pieces(form.sweep, partial(Moments.of, is_factor=False), Moments.merged)
    scatter = moments.scatter
    if not np.isfinite(scatter.matrix).all():
        return moments, np.inf
    present = np.flatnonzero(scatter.matrix.diagonal())
    factor, condition = np.zeros((len(present), len(scatter.matrix))), 0.0
    try:
        if len(present):
            worst = allowed / (8 * EPSILON)
            factor[:, present], condition = cholesky(scatter.select(present).matrix, worst)
    except la.LinAlgError:
        return over_pieces(form.sweep, partial(Moments.of, is_factor=True), Moments.merged), 0.0
    return moments._replace(scatter=Curvature(factor, True, 0)), 8 * EPSILON * condition


class Squares:
    def __init__(self, form: BlockComposite, driver: Driver) -> None:
        self.form, self.driver = form, driver
        self.moments, self.error = _measure(form, min(driver.tol / 100, _ALLOWED))
        self.centre = self.moments.shift + self.moments.mean
        self.width = len(self.centre) - 1
        constant = (self.moments.scatter.lengths() == 0) & (self.centre != 0)
        found = np.flatnonzero(constant[:-1] & small.free_coordinates(form))
        self.intercept = int(found[-1]) if len(found) else None

    def factor(self, centred: bool = False) -> tuple[Array, Array, float]:
        """R, r and c such that the squares add up to |R @ x + r|**2 + c. R has independent rows.

        If `centred`, that is with the best intercept.
        """
        level = np.sqrt(self.moments.weight) * self.centre
        whole = self.moments.scatter if centred else self.moments.scatter.with_rows(level[None])
        columns, offset = whole.select(np.arange(self.width)), -whole.matrix[:, -1]
        root = columns.root(blur=ROUNDING * abs(level[:-1]))
        if len(root.factor) < np.count_nonzero(columns.lengths()):
            assert root.inverse is not None
            basis = np.linalg.qr(columns.matrix @ root.inverse.T)[0]
            factor, inside = basis.T @ columns.matrix, offset @ basis
            outside = offset - basis @ inside
        else:
            present = np.append(np.flatnonzero(columns.lengths()), self.width)
            upper = upper_factor(whole.matrix[:, present])
            factor = np.zeros((len(present) - 1, self.width))
            factor[:, present[:-1]] = upper[: len(factor), :-1]
            inside, outside = np.split(-upper[:, -1], [len(factor)])
        return factor, inside, float(outside @ outside)

    def _small(self) -> tuple[Composite, Array]:
        """The problem on the factor, and its coordinates: all but an intercept."""
        form, kept = self.form, np.arange(self.width)
        centred = self.intercept is not None and self.width > 1
        factor, offset, least = self.factor(centred)
        # Of many minimisers, the shortest is measured with its intercept.
        if len(factor) < self.width - 1 and small.is_plain(form) and not form.penalty.l2.any():
            factor, offset, least = self.factor()
        elif centred:
            kept = kept[kept != self.intercept]
        # As a row, the least residual sets the scale of the engines' tolerances.
        rows = np.pad(factor[:, kept], ((0, 1), (0, 0))), np.append(offset, least**0.5)
        return Composite(
            *small.squares(*rows, 1.0),
            form.penalty.select(kept),
            form.constant + self.moments.constant,
            form.equalities and form.equalities.select(kept),
        ), kept

    def solve(self, strengths: Strength, start: Array | None) -> Iterator[Point]:
        driver, everything = self.driver, np.arange(self.width)
        if self.error == np.inf:
            nowhere = Point(everything, np.zeros(self.width), np.nan, -np.inf, np.inf)
            yield from [nowhere] * len(strengths.l1)
            return
        form, kept = self._small()
        # A small problem is cheap, so its coefficients are found to nearly every digit.
        inner = small.inner_driver(driver, min(driver.tol, 1e-10))
        inner.max_iter = driver.max_iter
        if small.is_plain(self.form):
            forms = (replace(form, penalty=_scaled(form.penalty, l2)) for l2 in strengths.l2[:, 0])
            points: Iterator[Point] = (least_squares.solve(each, 1.0, inner) for each in forms)
        else:
            first = None if start is None else start[kept]
            points = small.minimisers(form, strengths, first, inner, self.form.count)
        for point in points:
            allowance = self.error * float(np.sum(form.loss.offset**2))
            allowance = min(allowance, self.error * abs(point.objective - form.constant))
            gap = point.gap + (allowance / abs(point.objective) if allowance else 0.0)
            x, prices = np.zeros((2, self.width))
            x[kept], prices[kept] = point.dense(len(kept)), _or_zero(point.prices)
            if len(kept) < self.width:
                unexplained = self.centre[-1] - self.centre[:-1] @ x
                x[self.intercept] = unexplained / self.centre[self.intercept]
            for iterate in inner.next_problem()[:-1]:
                driver.record(iterate.objective, iterate.gap)
            driver.record(point.objective, gap)
            yield point._replace(
                coordinates=everything,
                values=x,
                bound=point.bound - allowance,
                gap=gap,
                prices=None if point.prices is None else prices,
            )

    def holding_factor(self) -> float | None:
        form, _ = self._small()
        pinned = replace(form, penalty=form.penalty.pinned())
        inner = small.inner_driver(self.driver, 1e-9)
        point = next(small.minimisers(pinned, AS_WRITTEN, None, inner, self.form.count))
        if not point.gap < np.inf:
            return None
        x = point.dense(form.design.width)
        multipliers = None if point.multipliers is None else point.multipliers[None]
        survey = Survey(form, form.whole(), x[None], AS_WRITTEN, multipliers=multipliers)
        return form.penalty.holding_factor(x, survey.gradient[0])

    def column_curvatures(self) -> Array:
        squares = self.moments.scatter.lengths()[:-1] ** 2
        if self.intercept is None:
            squares += self.moments.weight * self.centre[:-1] ** 2
        return 2 * squares


def _scaled(penalty: Penalty, ridge: float) -> Penalty:
    terms = penalty.terms.copy()
    terms[1] *= ridge
    return penalty.with_terms(terms)


def _or_zero(values: Array | None) -> Array | float:
    return 0.0 if values is None else values
