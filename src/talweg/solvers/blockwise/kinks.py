"""Absolute, quantile and hinge losses over blocks, through small problems in memory.

As in `solvers/piecewise/screening.py`, a round keeps the rows that are near their kinks and a
weighted sample of the rest. Here one pass both prices the last round's point and draws the next
round's rows, and no block remembers anything in between.

Where more rows are tied at their kinks than a round can hold, as with counts or repeated rows, the
duals of all of them follow one clipped linear rule. That is the form of the shortest dual vector.
"""

import operator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from talweg.arrays import Array
from talweg.forms.block_kinks import (
    Drawn,
    FirstDraw,
    Odds,
    Rise,
    Screen,
    Screened,
    View,
    joined,
    reduced,
)
from talweg.forms.blockwise import BlockPiecewise, Interrupted, KinkedRows
from talweg.forms.composite import AS_WRITTEN, Composite
from talweg.forms.piecewise import Answer
from talweg.functions.losses import Huber
from talweg.functions.penalty import Penalty
from talweg.functions.weighted import Loss
from talweg.linear.design import Design
from talweg.results.certificate import MOST_CANCELLATION, ROUNDING, relative_gap
from talweg.solvers import piecewise, working_set
from talweg.solvers.blockwise.small import inner_driver
from talweg.solvers.driver import Driver

_MOST_ROUNDS = 40
#: Rounds in a row that may gain nothing: once within the tolerance, and otherwise.
_LINGER, _PATIENCE = 2, 8
#: A gap this small shows that the point is the very vertex.
_EXACT = 1e-13
_MOST_ENTRIES = 6e6
#: The share of its terms by which a slope has to be negative.
_BEYOND_ROUNDING = 1e-10


def solve_piecewise(form: BlockPiecewise, driver: Driver) -> Answer:
    """Its duals are those of the rows of `form.rest`."""
    return _Rounds(form, driver).solve()


def improving_ray(form: BlockPiecewise, x: Array) -> Array | None:
    """The heading of a point that has run away, if a pass proves that it falls for ever."""
    rest, penalty = form.rest, form.rest.penalty
    if not (penalty.linear.any() and np.isfinite(x).all()) or rest.hard.any():
        return None
    is_open = np.isinf(np.where(x > 0, penalty.upper, penalty.lower)) & (penalty.l2 == 0)
    if not (ray := x * is_open).any():
        return None
    ray /= abs(ray).max()
    rise = Rise(ray)
    slope, size = form.sweep(rise, operator.add) + rise(
        0, KinkedRows(rest.rows, rest.offset, rest.low, rest.high)
    )
    kinks = penalty.l1 @ abs(ray)
    size += kinks + abs(penalty.linear) @ abs(ray)
    return ray if slope + kinks + penalty.linear @ ray < -_BEYOND_ROUNDING * size else None


def largest_useful_piecewise_l1(form: BlockPiecewise, driver: Driver) -> float | None:
    """The least factor on the kinks that makes all their coefficients zero, if one does."""
    penalty = form.rest.penalty
    rounds = _Rounds(replace(form, rest=replace(form.rest, penalty=penalty.pinned())), driver)
    if not (answer := rounds.solve()).error <= driver.tol:
        return None
    # At the factor itself, a piecewise-linear fit may tie with one that is not zero.
    return (1 + 1e-4) * penalty.holding_factor(answer.x, rounds.gradient)


class _Rounds:
    def __init__(self, form: BlockPiecewise, driver: Driver) -> None:
        self.form, self.driver, width = form, driver, len(form.rest.penalty.l1)
        self.most = max(_MOST_ENTRIES / width, 5 * width)
        self.budget = min(max(2.5 * (form.count * width) ** 0.5, 20 * width, 1000), self.most)
        zeros, duals = np.zeros(width), np.zeros(len(form.rest.offset))
        #: The best point so far, with the best bound and the duals that gave it.
        self.best = Answer(zeros, duals, zeros, np.nan, -np.inf, np.inf, 0.0, 0.0, 0.0)
        #: The product of those duals with the rows.
        self.gradient = zeros

    def solve(self) -> Answer:
        with suppress(Interrupted):
            self._run()
        return self.best

    def _run(self) -> None:
        form, driver = self.form, self.driver
        self.first = screened = form.sweep(FirstDraw(self.budget / form.count), Screened.merged)
        drawn = joined(screened.drawn)
        view = View(self.best.x, screened.forces, (), 0.0, np.zeros(len(self.best.x)))
        idle, is_fresh = 0, True
        for seed in range(1, _MOST_ROUNDS):
            found = self._small(screened, drawn, view)
            if not (np.isfinite(found.x).all() and found.violation <= driver.tol):
                if np.isnan(self.best.objective):
                    self.best = found._replace(duals=self.best.duals, bound=-np.inf, gap=np.inf)
                return
            trial = self._view_at(found, drawn, view)
            odds = self._odds(trial, drawn, 1.0 if is_fresh else 2.0)
            latest = form.sweep(Screen(trial, odds, seed), Screened.merged)
            gap, objective = self.best.gap, self.best.objective
            is_kept = self._judge(found, latest)
            driver.record(self.best.objective, self.best.gap)
            fell = not self.best.objective >= objective - self._noise(found.x)
            idle = 0 if fell or self.best.gap < gap / 2 else idle + 1
            patience = _LINGER if self.best.gap <= driver.tol else _PATIENCE
            if self.best.gap <= _EXACT or idle >= patience or driver.limit_reached():
                return
            if idle > 1 or not is_kept:
                self.budget = min(2 * self.budget, self.most)
            if not is_kept:  # After an overshoot the point stays, and only the rows change.
                trial = view._replace(moves=trial.moves)
                odds = self._odds(trial, drawn, 1.0)
                latest = form.sweep(Screen(trial, odds, seed), Screened.merged)
            view, screened, drawn, is_fresh = trial, latest, joined(latest.drawn), False

    def _small(self, screened: Screened, drawn: Drawn, view: View) -> Answer:
        """The solution on the drawn rows. It also raises the bound, if it can."""
        rest, tol = self.form.rest, min(self.driver.tol, 1e-9)
        weighted = reduced(rest, self.first, screened, drawn, drawn.chances)
        found = piecewise.solve(weighted, inner_driver(self.driver, tol))
        relaxed = reduced(rest, self.first, screened, drawn, 1.0)
        proofs = [relaxed.certify(found.x, found.duals)]
        if proofs[0].gap > _EXACT and screened is not self.first and _sampled_ties(view, drawn):
            proofs.append(piecewise.solve(relaxed, inner_driver(self.driver, tol)))
        for proof in proofs:
            if proof.bound >= self.best.bound:
                duals = proof.duals[len(drawn.offset) :]
                self.best = self.best._replace(
                    bound=proof.bound, duals=duals, prices=proof.prices, scale=proof.scale
                )
                self.gradient = relaxed.rows.adjoint(proof.duals) + screened.tilt
        return found

    def _judge(self, found: Answer, screened: Screened) -> bool:
        """Whether the point is no worse than the best, in which case it takes its place."""
        rest, x = self.form.rest, found.x
        own = rest.objective(x, rest.rows.apply(x) + rest.offset)
        objective = own + screened.cost + screened.constant
        is_kept = np.isnan(self.best.objective) or (
            objective <= self.best.objective + self._noise(self.best.x)
        )
        if is_kept:
            self.best = self.best._replace(
                x=x, objective=objective, violation=found.violation, breach=found.breach
            )
        best = self.best
        noise = self._noise(best.x)
        gap = float(relative_gap(abs(best.objective - best.bound), best.objective, noise))
        self.best = best._replace(gap=gap if np.isfinite(gap) else np.inf)
        return bool(is_kept)

    def _noise(self, x: Array) -> float:
        """The rounding error in the objective's terms."""
        first, objective = self.first, float(np.nan_to_num(abs(self.best.objective)))
        terms = min(abs(x) @ first.forces, MOST_CANCELLATION * (first.offsets + objective))
        constants = abs(first.constant) + abs(self.form.rest.constant)
        return float(ROUNDING * ((terms + first.offsets) / 4 + objective + constants))

    def _view_at(self, found: Answer, drawn: Drawn, view: View) -> View:
        rows, x, forces = drawn.matrix, found.x, view.forces
        weights = (drawn.high - drawn.low) / drawn.chances
        moves = view.moves
        if not np.isnan(self.best.objective):
            move = x - view.x
            # Should no drawn row move, the others may have moved by this much.
            total = weights @ abs(rows.apply(move)) + 1e-3 * abs(move) @ forces
            moves = (*moves[-2:], move / total) if total > 0 else moves
        view = view._replace(x=x, moves=moves)
        u, reach = rows.apply(x) + drawn.offset, view.reach(rows)
        offsets = (abs(drawn.offset) / reach)[drawn.offset != 0]
        typical = np.median(offsets) if len(offsets) else 0.0
        view = view._replace(
            blur=1e-13 * (np.count_nonzero(forces) * (abs(x) * forces).max() + typical)
        )
        if _sampled_ties(view, drawn):
            duals = drawn.lines + drawn.chances * found.duals[: len(u)]
            view = view._replace(lean=self._lean(view, drawn, duals))
        return view

    def _lean(self, view: View, drawn: Drawn, duals: Array) -> Array:
        """The rule under which the tied rows pull as they do with these duals: a Huber fit."""
        reach, widths = view.reach(drawn.matrix), drawn.high - drawn.low
        tied = view.distances(drawn.matrix.apply(view.x) + drawn.offset, reach) == 0
        index = np.flatnonzero(tied & (widths > 0))
        middles, targets = ((drawn.low + drawn.high) / 2 / widths)[index], (duals / widths)[index]
        weights = (widths * reach / drawn.chances)[index]
        targets = np.clip(targets - middles, -0.5, 0.5)
        loss = Loss(Huber(0.5), weights, 1 / reach[index], -middles, targets)
        design = Design([drawn.matrix.bands[0][0].matrix.take_rows(index)], intercept=False)
        terms = np.zeros((5, design.width))
        terms[2], terms[3] = -np.inf, np.inf
        form = Composite(design, loss, Penalty(terms, ridged=False, bounded=False, tilted=False))
        inner = inner_driver(self.driver, 1e-9)
        inner.max_iter = 3
        lean = next(working_set.solve(form, AS_WRITTEN, view.lean, inner)).dense(design.width)
        return lean if np.isfinite(lean).all() else view.lean

    def _odds(self, view: View, drawn: Drawn, decay: float) -> Odds:
        """Odds that should draw the budget's worth of rows, going by those of the last draw."""
        reach = view.reach(drawn.matrix)
        distances = view.distances(drawn.matrix.apply(view.x) + drawn.offset, reach)
        importance, tied = (drawn.high - drawn.low) * reach, distances == 0
        stands_for = 1 / drawn.chances
        is_crowd = stands_for[tied].sum() > self.budget / 2 and _sampled_ties(view, drawn)
        for_ties = self.budget / 2 / (stands_for @ (importance * tied)) if is_crowd else 1e300
        others = np.sort(distances[~tied])
        low, high = (others[0] / 1e3, others[-1]) if len(others) else (0.0, 0.0)
        for _ in range(30):
            odds = Odds(low**0.5 * high**0.5, decay, for_ties, self.budget)
            expected = (stands_for * ~tied) @ odds.chances(distances, importance)
            low, high = (low, odds.limit) if expected > self.budget else (odds.limit, high)
        return odds


def _sampled_ties(view: View, drawn: Drawn) -> bool:
    """Whether more rows that stand for others are tied than a vertex explains."""
    u = drawn.matrix.apply(view.x) + drawn.offset
    tied = view.distances(u, view.reach(drawn.matrix)) == 0
    return bool(np.count_nonzero(tied) > len(view.x) and (drawn.chances[tied] < 1).any())
